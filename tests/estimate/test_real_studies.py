"""Real census counts, scored by a program that shares no code with tallyveil."""

import json
import runpy

import pytest

import tallyveil

RUNS = {"rhode_island": 2, "guernsey": 5}  # the larger study is the less noisy


@pytest.mark.parametrize("name", ["rhode_island", "guernsey"])
def test_topdown_matches_an_independent_implementation(reference_data, tmp_path, name):
    scorecard, folder = runpy.run_path(str(reference_data / "tools/scorecard.py")), reference_data / "studies" / name
    study, baseline = scorecard["Study"](folder), json.loads((folder / "baseline.json").read_text())
    runs = [
        tallyveil.release(folder, tmp_path / str(seed), estimator="topdown", seed=seed) for seed in range(RUNS[name])
    ]
    releases = [study.histogram(run.folder / "counts.parquet") for run in runs]
    assert [scorecard["violations"](study, release) for release in releases] == [[]] * RUNS[name]
    figures = scorecard["figures"](study, releases)
    assert 0.9 < scorecard["geometric_mean"](scorecard["gains"](figures, baseline).values()) < 1.2
    assert figures["size_bias"] == pytest.approx(baseline["size_bias"], rel=0.25)


@pytest.mark.parametrize(
    ("name", "gain", "bias", "segregation"), [("rhode_island", 1.25, 1.5, 0.02), ("guernsey", 1.75, 4.5, 0.03)]
)
def test_bayes_beats_it_on_the_same_measurements(reference_data, tmp_path, name, gain, bias, segregation):
    scorecard, folder = runpy.run_path(str(reference_data / "tools/scorecard.py")), reference_data / "studies" / name
    study, baseline = scorecard["Study"](folder), json.loads((folder / "baseline.json").read_text())
    runs = [tallyveil.release(folder, tmp_path / str(seed), seed=seed) for seed in range(RUNS[name])]
    figures = scorecard["figures"](study, [study.histogram(run.folder / "counts.parquet") for run in runs])
    gains = scorecard["gains"](figures, baseline)
    assert scorecard["geometric_mean"](gains.values()) > gain
    assert scorecard["worst"](study, gains) > 0.95
    assert max(map(abs, figures["size_bias"].values())) < bias
    assert abs(figures["segregation_error"]) < segregation
    assert tallyveil.release(folder, tmp_path / "alone", seed=0, workers=1).counts.equals(runs[0].counts)
