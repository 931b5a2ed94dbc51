"""Rates and district plans, from public files alone."""

import shutil

import numpy as np
import polars as pl
import pytest

import tallyveil


@pytest.fixture
def exact(example):
    return tallyveil.release(example.without_noise(), example.out / "exact")


def test_a_share_of_a_coarser_table(exact):
    table = tallyveil.tabulate(exact, "sex", "town", denominator="total", per=100)
    assert table.select("denominator", "rate").rows() == [(80, 31.25), (80, 68.75), (20, 100), (20, 0)]
    assert tallyveil.tabulate(exact, "age", "block", denominator="stage", zeros=False)["rate"].to_list() == [1] * 6
    assert tallyveil.tabulate(exact, area="block", denominator="total")["rate"].to_list() == [1, 1, 1, 1, None]
    for denominator, cause in (("home", "not a sum of cells"), ("nowhere", "neither a table")):
        with pytest.raises(tallyveil.InputError, match=cause):
            tallyveil.tabulate(exact, "sex", denominator=denominator)


def test_a_rate_over_another_release_uses_the_attributes_that_they_share(example, exact):
    study = {
        "title": "Cases",
        "areas": {"levels": ["block"]},
        "attributes": {"sex": ["male", "female"], "illness": ["flu"]},
        "privacy": {"rho": 1e9},
        "measure": {"block": {"share": 1, "tables": {"detailed": 1}}},
    }
    cases = pl.DataFrame({"block": ["011"] * 3 + ["111"], "sex": ["male"] * 3 + ["female"], "illness": "flu"})
    ill = tallyveil.release(study, example.out / "ill", areas=cases.select("block").unique(), records=cases)
    table = tallyveil.tabulate(ill, "illness*sex", "block", denominator=exact, interval=0.9, zeros=False)
    assert table.select("denominator", "rate", "rate_low", "rate_high").rows() == [
        pytest.approx((30, 0.1, 0.1, 0.1), abs=1e-12),
        pytest.approx((20, 0.05, 0.05, 0.05), abs=1e-12),
    ]
    simulated = tallyveil.release(example, example.out / "simulated", seed=0)
    assert "notice" in tallyveil.tabulate(ill, denominator=simulated).columns


def test_a_numerator_of_ones_own_gets_the_counts_interval(example):
    result = tallyveil.release(example, example.out, seed=0)
    deaths = pl.DataFrame({"town": ["East"], "sex": ["Male"], "count": [11]})
    table = tallyveil.tabulate(result, "sex", "town", numerator=deaths, interval=0.9, per=1000)
    assert table["numerator"].to_list() == [0, 11, 0, 0]
    row = table.row(1, named=True)
    assert [row["rate"], row["rate_low"], row["rate_high"]] == pytest.approx(
        [11_000 / row[name] for name in ("count", "high", "low")]
    )
    with pytest.raises(tallyveil.InputError, match='town is "North"'):
        tallyveil.tabulate(result, "sex", "town", numerator=deaths.with_columns(town=pl.lit("North")))


def test_a_plan_on_paper(example, exact):
    shutil.rmtree(example.folder)
    plan = pl.DataFrame({"block": ["011", "012", "021", "111", "112"], "district": ["A", "B", "B", "A", "A"]})
    table = tallyveil.districts(
        exact, areas=plan, tolerance=0.2, minority={"sex": "male"}, among={"stage": "adult"}, threshold=0.7
    )
    assert table.drop("district").to_numpy() == pytest.approx(
        np.array([[62, 0.24, 1, 30 / 50, 0], [38, -0.24, 1, 25 / 34, 1]])
    )


@pytest.fixture(scope="module")
def council(tmp_path_factory):
    """300 districts that are all near both lines, their true counts of two groups, and a release."""
    rng, blocks = np.random.default_rng(0), np.arange(1500)
    counts = rng.poisson(40, (1500, 2))
    areas = pl.DataFrame({"ward": blocks // 25, "block": blocks, "district": (1000 + (blocks + 2) % 1500 // 5)})
    study = {
        "areas": {"levels": ["ward", "block"], "overlays": ["district"]},
        "records": {"count": "count"},
        "attributes": {"group": ["A", "B"]},
        "privacy": {"rho": 0.2},
        "measure": {level: {"share": 1, "tables": {"total": 1, "detailed": 1}} for level in ("ward", "block")},
    }
    records = pl.DataFrame({"block": blocks.repeat(2), "group": ["A", "B"] * 1500, "count": counts.ravel()})
    release = tallyveil.release(study, tmp_path_factory.mktemp("council"), areas=areas, records=records, seed=0)
    return np.roll(counts, 2, axis=0).reshape(300, 5, 2).sum(axis=1), release


def test_the_chances_of_crossing_a_line_come_true_about_as_often_as_they_say(council):
    truth, release = council
    table, people = tallyveil.districts(release, "district", minority={"group": "B"}), truth.sum(axis=1)
    outcomes = {
        "chance_beyond_tolerance": np.abs(people / people.mean() - 1) > 0.05,
        "chance_above_threshold": truth[:, 1] > people / 2,
    }
    for name, happened in outcomes.items():
        chance = table[name].to_numpy()
        for low, high in ((0, 0.1), (0.1, 0.5), (0.5, 0.9), (0.9, 1.01)):
            own = (low <= chance) & (chance < high)
            assert own.sum() > 15
            assert happened[own].mean() == pytest.approx(chance[own].mean(), abs=0.15)


def test_the_interval_of_a_share_holds_the_truth_about_as_often_as_it_says(council):
    truth, release = council
    table = tallyveil.tabulate(release, "group", "district", denominator="total", interval=0.9)
    shares = pl.Series((truth / truth.sum(axis=1, keepdims=True)).ravel())
    assert ((table["rate_low"] <= shares) & (shares <= table["rate_high"])).mean() == pytest.approx(0.9, abs=0.06)
