"""Areas that are unlike all the others: an outbreak, a campus and a city."""

import numpy as np
import polars as pl
import pytest

import tallyveil
from tallyveil.planning.accuracy import accuracy_of
from tallyveil.planning.goals import published_goals
from tallyveil.planning.planner import planned
from tallyveil.study.public import load_study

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
@pytest.mark.parametrize("seed", range(3))
def test_a_campus_keeps_its_ages_and_its_germs(tmp_path, privacy, seed):
    counts = ordinary()
    counts[7], counts[7, 2, 2] = 0, 1500
    release = tallyveil.release(study(privacy, measure=MEASURE), tmp_path, seed=seed, **given(counts))
    for table in ("age", "germ"):
        assert in_ward(release, table, 2)["count"] == pytest.approx(1500, abs=60)  # the noise's deviation is up to 6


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


@pytest.mark.parametrize(("levels", "sizes", "most"), [(3, (7, 5, 2), 7), (4, (12, 5, 2, 6), 12)])
def test_a_pure_plan_for_a_register_measures_each_attribute_well_in_the_finest_areas(levels, sizes, most):
    """Mean error alone would rather measure the larger areas."""
    codes = {f"level{depth}": 10**4 + np.arange(520) // 6 ** (levels - 1 - depth) for depth in range(levels)}
    attributes = {f"attribute{number}": [f"v{value}" for value in range(size)] for number, size in enumerate(sizes)}
    settings = {
        "areas": {"levels": list(codes)},
        "attributes": attributes,
        "privacy": {"epsilon": 1, "neighbours": "add-remove"},
        "publish": {"tables": ["total", *attributes]},
    }
    plan = planned(load_study(settings, pl.DataFrame(codes)))
    finest = [goal for goal in published_goals(plan) if goal.area == list(codes)[-1] and goal.table.variables]
    assert max(each.standard_error for each in accuracy_of(plan, finest).values()) < most
