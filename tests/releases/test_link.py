from tempfile import TemporaryDirectory

import numpy as np
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import tallyveil
from tallyveil.estimate.constraints.levels import level_rules
from tallyveil.releases.inputs import read_inputs
from tallyveil.study.public import load_study


@pytest.fixture
def town(tmp_path):
    """The studies of some persons and their homes, and a release of the persons."""
    studies = tallyveil.synth(tmp_path / "town", people=6000)["studies"]
    return (
        studies["pl94-persons"],
        studies["housing-units"],
        tallyveil.release(studies["pl94-persons"], tmp_path / "persons"),
    )


def impossible_blocks(persons, units):
    residents = tallyveil.tabulate(persons, "hhgq", "block").filter(hhgq="household")["count"]
    homes = tallyveil.tabulate(units, "h1", "block").filter(h1="occupied")["count"]
    return ((residents > 0) != (homes > 0)).sum() + (homes > residents).sum()


@pytest.mark.parametrize("estimator", ["bayes", "least-squares", "topdown"])
def test_bound_homes_agree_with_persons_and_independent_ones_do_not(town, tmp_path, estimator):
    _, units, persons = town
    bound = tallyveil.release(units, tmp_path / "bound", link=persons, estimator=estimator, seed=0)
    assert impossible_blocks(persons, bound) == 0
    files = {"areas": tmp_path / "town/areas.parquet", "records": tmp_path / "town/housing-units.parquet"}
    alone = {"extends": "pl94-units", "records": {"count": "count"}}
    assert (
        impossible_blocks(persons, tallyveil.release(alone, tmp_path / "alone", estimator=estimator, seed=0, **files))
        > 0
    )
    totals = tallyveil.tabulate(bound, area="block")["count"]
    assert totals.to_list() == pl.read_parquet(files["areas"])["housing_units"].to_list()


def test_bound_homes_need_no_integer_programme(town):
    inputs = read_inputs(load_study(town[1]), link=town[2])
    assert not any(level.needs_look_ahead for level in level_rules(inputs.study, inputs.invariants))


def test_the_statement_composes_both_budgets(town, tmp_path):
    result = tallyveil.release(town[1], tmp_path / "units", link=tmp_path / "persons")
    link = result.statement["link"]
    assert [round(part["epsilon"], 2) for part in (result.statement, link["earlier"], link["total"])] == [
        2.47,
        17.14,
        17.44,
    ]
    page = " ".join(result.page.read_text().split())
    assert 'class="headline">rho = 2.631' in page
    assert "one housing unit's record" in page
    assert str(tmp_path) not in page + (result.folder / "study.toml").read_text()


def test_a_link_that_cannot_be_used_spends_nothing(town, tmp_path):
    persons, units, released = town
    simulated = tallyveil.release(persons, tmp_path / "simulated", seed=0)
    elsewhere = tallyveil.release(
        tallyveil.synth(tmp_path / "other", people=300)["studies"]["pl94-persons"], tmp_path / "far"
    )
    areas = pl.read_parquet(tmp_path / "town/areas.parquet")
    vacant = areas.select("block", h1=pl.lit("vacant"), count=0)
    faults = {
        "Give its folder with `link=`": {},
        "is a simulation": {"link": simulated},
        "the earlier release has no block": {"link": elsewhere},
        "not a finished release": {"link": tmp_path},
        "cannot be squared": {"link": released, "areas": areas.with_columns(housing_units=0), "records": vacant},
    }
    for cause, options in faults.items():
        with pytest.raises(tallyveil.InputError, match=cause):
            tallyveil.release(units, tmp_path / "out", **options)
        assert not (tmp_path / "out").exists()
    assert tallyveil.check(units, link=released)["earlier_releases"] == 0
    with pytest.raises(tallyveil.InputError, match=r"has no \[link\]"):
        tallyveil.check(persons, link=released)


def finer(example, **changes):
    """The example, with the same counts by stage and sex as an earlier release."""
    study = {**load_study(example).document.data, "bounds": [], "link": {"same": "sex*stage"}, **changes}
    return {"study": study, **{name: example.folder / f"{name}.csv" for name in ("areas", "records")}}


def test_a_table_is_the_same_as_the_earlier_one_whatever_the_records_say(example):
    earlier = tallyveil.release(example.edit("study.toml", "0.5", "0.02"), example.out / "a")
    attributes = {"sex": ["male", "female"], "age": [3, 2, 1, 0], "home": ["house", "prison"]}
    later = tallyveil.release(**finer(example, attributes=attributes), out=example.out / "b", link=earlier, again=True)
    first, second = (tallyveil.tabulate(result, "stage*sex", "block").sort(pl.all()) for result in (earlier, later))
    assert first.equals(second)
    last = tallyveil.release(**finer(example), out=example.out / "c", link=later, again=True)
    assert last.statement["link"]["total"]["rho"] == pytest.approx(0.06)


def test_an_exact_total_that_contradicts_the_earlier_release_is_refused(example):
    earlier = tallyveil.release(example, example.out)
    example.edit("records.csv", ",30", ",31")
    with pytest.raises(tallyveil.InputError, match="same population"):
        tallyveil.check(**finer(example), link=earlier)


def test_soft_bounds_are_mended_and_what_cannot_be_is_counted(example):
    bounds = [{"where": {"home": "prison"}, "per": "prisons", "min": 1, "soft": True}]
    records = pl.read_csv(example.folder / "records.csv", infer_schema=False)
    kept = tallyveil.release(example.without_noise(), example.out / "a", seed=0)
    children = records.with_columns(age=pl.lit("0"), home=pl.lit("house"))
    only_children = tallyveil.release(**finer(example, link={}) | {"records": children}, out=example.out / "b", seed=0)
    for name, earlier, misses in (("c", kept, 0), ("d", only_children, 1)):
        noisy = finer(example, bounds=bounds, privacy={"rho": 1e-4})
        result = tallyveil.release(**noisy, out=example.out / name, link=earlier, seed=0)
        assert result.statement["soft_bounds"] == {"rules": 1, "misses": misses}
        assert set(result.counts.filter(home="prison")["block"]) == (set() if misses else {"012"})


def test_dhc_persons_agrees_with_the_redistricting_release_and_keeps_its_facilities(tmp_path):
    studies = tallyveil.synth(tmp_path / "town", preset="dhc-persons", people=3000, seed=4)["studies"]
    earlier = tallyveil.release(studies["pl94-persons"], tmp_path / "a")
    later = tallyveil.release(studies["dhc-persons"], tmp_path / "b", link=earlier, again=True)
    first, second = (
        tallyveil.tabulate(each, "hhgq*votingage*hispanic*cenrace", "block", zeros=False) for each in (earlier, later)
    )
    assert first.equals(second)
    facilities = (
        pl.read_parquet(tmp_path / "town/areas.parquet").select("block", "^facilities_.*$").unpivot(index="block")
    )
    wanted = facilities.filter(pl.col("value") > 0).select(
        "block", pl.col("variable").str.replace("facilities_", "gq ")
    )
    assert (
        set(later.counts.filter(pl.col("relgq").str.starts_with("gq")).select("block", "relgq").rows())
        == set(wanted.rows())
        != set()
    )
    assert later.statement["soft_bounds"] == {"rules": 24, "misses": 0}
    assert later.statement["link"]["total"]["rho"] == pytest.approx(4.9622 + 2.556226)


@settings(max_examples=40)
@given(st.integers(0, 2**32), st.sampled_from(["bayes", "topdown"]), st.sampled_from([1, 2]))
def test_a_bound_inside_another_is_kept_by_sums_alone(seed, estimator, slack):
    rng = np.random.default_rng(seed)
    counts = rng.poisson(2, (12, 3)) * (rng.random((12, 3)) < 0.7)
    inner, outer = -(-counts[:, 0] // 2), -(-counts[:, :2].sum(axis=1) // slack)
    areas = pl.DataFrame(
        {"town": np.arange(12) // 6, "ward": np.arange(12) // 2, "block": range(12), "inner": inner, "outer": outer}
    )
    study = {
        "areas": {"levels": ["town", "ward", "block"]},
        "records": {"count": "count"},
        "attributes": {"kind": [0, 1, 2]},
        "privacy": {"rho": 0.001},
        "bounds": [
            {"where": {"kind": 0}, "per": "inner", "min": 1, "max": 2},
            {"where": {"kind": [0, 1]}, "per": "outer", "min": 1, "max": slack},
        ],
        "measure": {level: {"share": 1, "tables": {"detailed": 1}} for level in ("town", "ward", "block")},
    }
    records = pl.DataFrame({"block": np.arange(36) // 3, "kind": np.arange(36) % 3, "count": counts.ravel()})
    assert not any(level.needs_look_ahead for level in level_rules(load_study(study, areas), []))
    with TemporaryDirectory() as out:
        released = tallyveil.release(study, out, areas=areas, records=records, seed=seed, estimator=estimator).counts
    result = np.zeros_like(counts)
    result[released["block"].cast(int), released["kind"]] = released["count"]
    assert ((inner <= result[:, 0]) & (result[:, 0] <= 2 * inner)).all()
    assert ((outer <= result[:, :2].sum(axis=1)) & (result[:, :2].sum(axis=1) <= slack * outer)).all()
