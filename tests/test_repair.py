"""Areas that are unlike all the others: an outbreak, a campus and a city."""

import numpy as np
import polars as pl
import pytest

import tallyveil
from tallyveil.estimate.bayes import Bayes
from tallyveil.estimate.repair import repaired
from tallyveil.estimate.residuals import Residuals
from tallyveil.planning.allocate import allocate
from tallyveil.privacy.mechanism import NoisyMeasurements
from tallyveil.privacy.randomness import simulation_key
from tallyveil.records.read import read_records
from tallyveil.study.exact import exact_counts
from tallyveil.study.study import load_study

AREAS = pl.DataFrame({"town": np.arange(60) // 10, "ward": np.arange(60)})
MEASURE = {"ward": {"share": 1, "tables": {"germ": 50, "age": 49, "detailed": 1}}}


def study(privacy, **sections):
    return {
        "areas": {"levels": ["town", "ward"]},
        "records": {"count": "count"},
        "attributes": {"age": list(range(6)), "germ": [0, 1, 2]},
        "privacy": privacy,
        "publish": {"tables": ["total", "age", "germ"]},
        **sections,
    }


def ordinary():
    return np.random.default_rng(0).poisson(np.broadcast_to([150, 10, 0.01], (60, 6, 3)))


def given(counts):
    cells = dict(zip(("ward", "age", "germ"), np.nonzero(counts), strict=True))
    return {"areas": AREAS, "records": pl.DataFrame({**cells, "count": counts[counts > 0]})}


def in_ward(release, table, value, **options):
    return tallyveil.tabulate(release, table, "ward", **options).filter(ward="7", **{table: value}).row(0, named=True)


@pytest.mark.parametrize("privacy", [{"epsilon": 1}, {"rho": 0.1, "neighbours": "add-remove"}])
def test_a_campus_keeps_its_ages(tmp_path, monkeypatch, privacy):
    counts = ordinary()
    counts[7], counts[7, 2, 2] = 0, 1500
    errors = []
    for repairs in (False, True):
        monkeypatch.setattr(Bayes, "repairs", repairs)
        release = tallyveil.release(study(privacy, measure=MEASURE), tmp_path / str(repairs), seed=1, **given(counts))
        errors.append(abs(in_ward(release, "age", 2)["count"] - 1500))
    assert errors[1] < min(40, errors[0] / 2)  # the noise has a standard deviation of up to 6


@pytest.mark.parametrize(("cases", "least"), [(40, 0), (120, 95)])
def test_an_outbreak_is_shown_or_at_least_within_its_interval(tmp_path, cases, least):
    counts, found = ordinary(), []
    counts[7, 3, 2] = cases
    for seed in range(5):
        release = tallyveil.release(
            study({"epsilon": 1.5}, measure=MEASURE), tmp_path / str(seed), seed=seed, **given(counts)
        )
        found.append(in_ward(release, "germ", 2, interval=0.9))
    assert min(each["count"] for each in found) >= least
    assert sum(each["high"] >= cases for each in found) >= 4


def test_a_plan_for_a_tiny_budget_still_finds_the_city(tmp_path):
    counts = ordinary() // 20
    counts[7, :, 0] = 100_000
    release = tallyveil.release(study({"epsilon": 0.01}), tmp_path, seed=1, **given(counts))
    assert tallyveil.tabulate(release, "total", "ward").filter(ward="7")["count"][0] > 550_000


@pytest.mark.parametrize("seed", range(6))
def test_repairs_keep_every_rule_and_their_own_books(seed):
    rules = {
        "exact": [{"level": "town", "table": "age" if seed % 2 else "total"}],
        "impossible": [{"where": {"age": 0, "germ": 1}}],
        "bounds": [{"where": {"germ": 1}, "min": 10, "max": 90}],
    }
    counts, loaded = ordinary(), load_study(study({"rho": 1}, measure=MEASURE, **rules), AREAS)
    counts[:, 0, 1] = 0
    start = read_records(loaded, given(counts)["records"]).truth
    counts[7 * seed], counts[7 * seed, seed] = 0, [0, 0, 900]
    counts[7 * seed + 1, 3, 1] = 400  # which the bound forbids
    truth = type(start)(counts.reshape(60, -1))
    noisy = NoisyMeasurements(truth, loaded.schema, allocate(loaded), simulation_key(seed))
    residuals = Residuals(loaded, noisy, start)
    result = repaired(loaded, residuals, start, loaded.rules.exact)
    assert abs(result - truth)[[7 * seed]].sum() < abs(start - truth)[[7 * seed]].sum() / 2
    assert result.min() == 0
    assert not (result @ ~loaded.rules.possible).any()
    assert not len(loaded.rules.bounds[0].broken_in(result))
    for before, after in zip(exact_counts(loaded, start), exact_counts(loaded, result), strict=True):
        assert not (before.counts != after.counts).nnz
    assert residuals.gaps[-60:] == pytest.approx(Residuals(loaded, noisy, result).gaps[-60:])
