import shutil
import tomllib
from fractions import Fraction

import numpy as np
import polars as pl
import pytest

import tallyveil
from tallyveil.planning.planner import invented_population
from tallyveil.planning.split import allocate
from tallyveil.releases import outputs
from tallyveil.study.public import load_study
from tallyveil.synthetic.population import synthesize


@pytest.fixture
def county():
    """120 blocks in 6 tracts. Each tract is cut in two by a district line."""
    block = np.arange(120)
    areas = pl.DataFrame(
        {"county": "C", "tract": block // 20, "block": block, "district": (block + 10) // 40, "homes": 20}
    )
    study = {
        "areas": {"levels": ["county", "tract", "block"], "overlays": ["district"], "size": "homes"},
        "records": {"count": "count"},
        "attributes": {"sex": ["f", "m"], "group": ["a", "b", "c"]},
        "privacy": {"rho": 0.1},
        "publish": {"tables": ["total", "sex", "group"], "areas": ["tract", "block", "district"]},
    }
    return study, areas


def expected(result, area, table):
    return next(row["error"] for row in result["expected"] if (row["area"], row["table"]) == (area, table))


def population(study, areas, seed=1):
    loaded = load_study(study, areas)
    return loaded.as_frame(synthesize(loaded, 6000, np.random.default_rng(seed)))


def test_a_plan_is_a_study_that_runs_and_was_made_without_the_records(example, tmp_path):
    example.unplanned()
    shutil.move(example.folder / "records.csv", tmp_path)
    result = tallyveil.plan(example, tmp_path / "plans" / "plan.toml")
    shutil.move(tmp_path / "records.csv", example.folder)
    assert tomllib.loads((tmp_path / "plans/plan.toml").read_text()) == result["study"]
    assert result["rho"] == 0.5
    by_hand = tallyveil.release(tmp_path / "plans/plan.toml", tmp_path / "a", seed=0)
    assert tallyveil.release(example, tmp_path / "b", seed=0).counts.equals(by_hand.counts)
    assert tallyveil.budget(example)["levels"] == result["levels"] == by_hand.statement["levels"]
    with pytest.raises(tallyveil.InputError, match="already exists"):
        tallyveil.plan(example, tmp_path / "plans/plan.toml")


def test_the_records_cannot_be_the_stand_in(example):
    with pytest.raises(tallyveil.InputError, match="stand-in is the confidential records"):
        tallyveil.plan(example, stand_in=example.folder / "records.csv")


@pytest.mark.parametrize("privacy", [{"rho": 0.1}, {"epsilon": 2}])
def test_a_plan_beats_an_even_split_and_predicts_its_errors(county, tmp_path, privacy):
    study, areas = county[0] | {"privacy": privacy}, county[1]
    result, records = tallyveil.plan(study, areas=areas, stand_in=population(study, areas)), population(study, areas, 2)
    tables = dict.fromkeys(["total", "sex", "group", "detailed"], 1)
    even = study | {"measure": {level: {"share": 1, "tables": tables} for level in study["areas"]["levels"]}}
    truth = records.group_by(pl.col("block").cast(int)).agg(true=pl.sum("count")).join(areas, "block")

    def errors(settings, name):
        runs = [
            tallyveil.release(settings, tmp_path / f"{name}{n}", areas=areas, records=records, seed=n) for n in range(6)
        ]
        tables = pl.concat(tallyveil.tabulate(run, area="block").with_columns(run=n) for n, run in enumerate(runs))
        both = tables.cast({"block": int}).join(truth, "block").with_columns(gap=pl.col("count") - pl.col("true"))
        return [both.group_by("run", kind).agg(pl.sum("gap"))["gap"].abs().mean() for kind in ("block", "district")]

    (block, district), (even_block, even_district) = errors(result["study"], "planned"), errors(even, "even")
    assert block < even_block
    assert district < even_district
    assert block == pytest.approx(expected(result, "block", "total"), rel=0.25)


def test_weights_move_accuracy_to_what_is_weighted(county):
    study, areas = county
    plain = tallyveil.plan(study, areas=areas)
    weighted = tallyveil.plan(study | {"publish": study["publish"] | {"weights": {"sex": 30}}}, areas=areas)
    assert expected(weighted, "block", "sex") < 0.9 * expected(plain, "block", "sex")


@pytest.mark.parametrize("cap", ["1/7", 0])
def test_a_cap_holds_for_the_users_own_areas_after_regrouping(county, cap):
    study, areas = county
    result = tallyveil.plan(study | {"plan": {"caps": {"block": cap}}}, areas=areas)
    assert result["within"]["tract"]["share"] == pytest.approx(float(Fraction(cap)), abs=1e-3)
    assert result["within"]["tract"]["share"] <= float(Fraction(cap))
    result["study"]["measure"]["block"] = {"share": 9000, "tables": {"total": 1}}
    with pytest.raises(tallyveil.InputError, match="above its cap"):
        tallyveil.budget(result["study"], areas=areas)


@pytest.mark.parametrize("pure", [False, True])
def test_targets_get_about_the_smallest_budget_that_meets_them(county, tmp_path, pure):
    study, areas = county
    targets = [{"area": "block", "table": "total", "error": 2}, {"area": "tract", "table": "group", "error": 12}]
    study = study | {"privacy": {}, "plan": {"targets": targets}}
    result = tallyveil.plan(study, areas=areas, pure=pure)
    ratios = [expected(result, target["area"], target["table"]) / target["error"] for target in targets]
    assert 0.85 < max(ratios) <= 1
    assert result["definition"] == ("pure" if pure else "zcdp")
    with pytest.raises(tallyveil.InputError, match="no budget"):
        tallyveil.release(study, tmp_path, areas=areas, records=population(result["study"], areas))


def test_an_overlay_gets_a_level_of_its_own_and_output_stays_in_the_users_areas(county, tmp_path):
    study, areas = county
    study["publish"]["weights"] = {"district": 5}
    planned = tallyveil.plan(study, areas=areas)["study"]
    assert {"of": "block", "by": ["district"]} in planned["regroup"].values()
    records = population(study, areas)
    result = tallyveil.release(
        planned | {"title": "County", "privacy": {"rho": 1e9}},
        tmp_path,
        areas=areas,
        records=records,
        measurements=True,
    )
    assert tallyveil.tabulate(result, area="tract")["count"].sum() == records["count"].sum()
    totals = records.group_by("block").agg(pl.sum("count")).sort("block")
    assert tallyveil.tabulate(result, area="block", zeros=False).equals(totals)
    assert "block_set" in pl.read_parquet(result.folder / "measurements").columns


def test_a_very_large_family_is_split_evenly():
    study = {"areas": {"levels": ["block"]}, "attributes": {"sex": ["f", "m"]}, "privacy": {"rho": 1}}
    areas = pl.DataFrame({"block": range(1001)})
    tree = load_study(tallyveil.plan(study, areas=areas)["study"], areas).tree
    assert set(np.bincount(tree.ancestors(1, 2))) == {47, 48}


def test_an_only_child_passes_its_share_up_a_chain(example):
    example.unplanned()
    for level in ("town", "ward", "block"):
        example.append("study.toml", f"[measure.{level}]\nshare = 1\ntables = {{ detailed = 1 }}\npass_on = true\n")
    allocation = allocate(load_study(example))
    thirds = [3 * allocation.profiles[number][0] for number in allocation.profile_of_node]
    assert thirds == [0, 1, 2, 1, 2, 0, 1, 1, 0, 1, 1]  # the root; East and West; 3 wards; 5 blocks
    assert tallyveil.budget(example)["within"]["town"]["share"] == 2 / 3


def test_a_resume_never_plans_again(example, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(outputs, "write_statement", lambda *_: 1 / 0)
        with pytest.raises(ZeroDivisionError):
            tallyveil.release(example.unplanned(), example.out)
    counts = pl.read_parquet(example.out / "private/staging/counts.parquet")
    monkeypatch.setattr("tallyveil.planning.planner.make_plan", None)
    assert tallyveil.release(example, example.out).counts.equals(counts)


@pytest.mark.parametrize(("size", "people"), [("homes", 1_000_000), ("people", 20_000)])
def test_a_large_size_does_not_swell_the_invented_population(size, people):
    settings = {"title": "Cases", "areas": {"levels": ["ward"], "size": size}, "attributes": {"sex": ["f", "m"]}}
    areas = pl.DataFrame({"ward": list(map(str, range(200))), size: 5_000_000})
    assert invented_population(load_study(settings, areas)).sum() == pytest.approx(people, rel=0.02)


def test_a_study_in_which_everything_is_invariant_can_be_planned(tmp_path):
    study = {
        "areas": {"levels": ["ward"]},
        "attributes": {"sex": ["f", "m"]},
        "privacy": {"rho": 1},
        "exact": [{"level": "ward", "table": "sex"}],
    }
    records = pl.DataFrame({"ward": ["a", "a", "b"], "sex": ["f", "m", "m"]})
    areas = records.select("ward").unique()
    assert tallyveil.plan(study, areas=areas)["rho"] == 1
    done = tallyveil.release(study, tmp_path / "out", areas=areas, records=records, seed=0)
    assert done.counts.rows() == [("a", "f", 1), ("a", "m", 1), ("b", "m", 1)]


def test_topdown_measures_every_table_at_every_level_within_the_caps(county, tmp_path):
    study, areas = county
    capped, records = study | {"plan": {"caps": {"block": 0.2}}}, population(study, areas)
    result = tallyveil.release(capped, tmp_path / "out", estimator="topdown", seed=0, areas=areas, records=records)
    levels = result.statement["levels"]
    assert {name: level["share"] for name, level in levels.items()} == {"county": 0.4, "tract": 0.4, "block": 0.2}
    assert all({"sex", "group", "detailed"} <= set(level["tables"]) for level in levels.values())
