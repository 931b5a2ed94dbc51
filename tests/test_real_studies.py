"""Real census counts, scored by a program that shares no code with tallyveil."""

import json
import runpy

import pytest

import tallyveil


@pytest.mark.parametrize("name", ["rhode_island", "guernsey"])
def test_topdown_matches_an_independent_implementation(reference_data, tmp_path, name):
    scorecard, folder = runpy.run_path(str(reference_data / "tools/scorecard.py")), reference_data / "studies" / name
    study, baseline = scorecard["Study"](folder), json.loads((folder / "baseline.json").read_text())
    runs = [tallyveil.release(folder, tmp_path / str(seed), estimator="topdown", seed=seed) for seed in range(5)]
    releases = [study.histogram(run.folder / "counts.parquet") for run in runs]
    assert [scorecard["violations"](study, release) for release in releases] == [[]] * 5
    figures = scorecard["figures"](study, releases)
    assert 0.9 < scorecard["geometric_mean"](scorecard["gains"](figures, baseline).values()) < 1.2
    assert figures["size_bias"] == pytest.approx(baseline["size_bias"], rel=0.25)
    alone = tallyveil.release(folder, tmp_path / "alone", estimator="topdown", seed=0, workers=1)
    assert alone.counts.equals(runs[0].counts)
