import json
import stat

import numpy as np
import polars as pl
import pytest

import tallyveil
from tallyveil import InputError
from tallyveil.disclosure.protection.cell_key import CellKey
from tallyveil.disclosure.protection.methods import METHODS

STUDY = {
    "areas": {"levels": ["town", "ward", "block"], "overlays": ["school"]},
    "attributes": {"sex": ["f", "m"], "age": [5, 20, 40, 70], "group": ["a", "b", "c"]},
    "recodes": {"stage": {"of": "age", "starts": [0, 18]}},
    "publish": {"tables": ["total", "group", "sex*age"]},
    "roles": {"household": "home", "children": {"age": 5}},
}
AREAS = pl.DataFrame(
    {
        "town": "T",
        "ward": [f"W{n // 4}" for n in range(12)],
        "block": [f"B{n:02}" for n in range(12)],
        "school": ["S", "R", None] * 4,
    }
)
KEYS = ["level", "area", "table", "sex", "age", "group"]


def households(seed=0, count=150):
    rng = np.random.default_rng(seed)
    home = np.arange(count).repeat(rng.integers(1, 4, count))
    return pl.DataFrame(
        {
            "block": AREAS["block"].gather(rng.choice(12, count, p=rng.dirichlet(np.ones(12)))[home]),
            "home": home,
            "sex": rng.choice(["f", "m"], len(home)),
            "age": rng.choice([5, 20, 40, 70], len(home)),
            "group": rng.choice(list("abc"), count, p=[0.8, 0.15, 0.05])[home],
        }
    )


@pytest.fixture
def protect(tmp_path):
    def run(method, records=None, study=STUDY, **options):
        out = tmp_path / f"out{len(list(tmp_path.iterdir()))}"
        records = households() if records is None else records
        return tallyveil.protect(study, out, method=method, areas=AREAS, records=records, **options)

    return run


def with_truth(result, records=None):
    """Each published row beside its true count, by plain filters."""
    people = (households() if records is None else records).with_columns(stage=18 * (pl.col("age") >= 18).cast(int))
    people, tables = people.join(pl.read_parquet(result.folder / "areas.parquet"), on="block"), result.tables
    names = [name for name in ("sex", "age", "group", "stage") if name in tables]
    true = [
        len(
            people.filter(**{row["level"]: row["area"]}, **{name: row[name] for name in names if row[name] is not None})
        )
        for row in tables.to_dicts()
    ]
    return tables.with_columns(true=pl.Series(true))


@pytest.mark.parametrize("method", METHODS)
def test_every_method_is_read_by_evaluate_attack_and_audit(protect, tmp_path, method):
    result, given = protect(method, seed=1), {"areas": AREAS, "records": households()}
    assert "not differentially private" in json.loads((result.folder / "protection.json").read_text())["guarantee"]
    assert stat.S_IMODE(result.folder.stat().st_mode) == 0o700
    cells = with_truth(result)
    if "swap" not in method:
        assert cells.filter((pl.col("true") < pl.col("low")) | (pl.col("true") > pl.col("high"))).is_empty()
    attacked = tallyveil.attack(STUDY, tmp_path / "attack", release=result, variability=False, **given)
    assert attacked.figures["cells_not_reproduced"] == 0
    assert not tallyveil.audit(result, time_limit=0).figures["contradictions"]
    if method in ("round", "suppress", "merge"):
        metrics = tallyveil.evaluate(STUDY, result, **given).metrics
        error = metrics.filter(topic="totals", area="ward", size="all", metric="mae")["value"].item()
        wards = cells.filter(level="ward", table="total")
        assert method != "round" or error == pytest.approx((wards["count"] - wards["true"]).abs().mean())


@pytest.mark.parametrize("seed", range(4))
def test_no_small_cell_can_be_worked_out(protect, seed):
    records = households(seed, 90)
    result = protect("suppress", records, seed=seed)
    cells = with_truth(result, records)
    small = cells.filter(pl.col("true").is_between(1, 4))
    assert small["count"].is_null().all()
    assert cells.filter(pl.col("count").is_null()).select("low", "high").unique().rows() == [(1, None)]
    audited = tallyveil.audit(result, solutions=0).cells.join(small, on=KEYS, nulls_equal=True)
    assert audited["finding"].to_list() == ["varies"] * len(small)
    assert result.figures["complementary_cells"] < len(small)


def test_without_complements_the_audit_finds_small_cells(protect):
    result = protect("suppress", complements=False)
    exposed = (
        tallyveil.audit(result, solutions=0)
        .cells.filter(finding="exposed")
        .join(with_truth(result), on=KEYS, nulls_equal=True)
    )
    assert len(exposed) > 5
    assert exposed["low"].equals(exposed["true"])


def test_a_small_cell_that_exact_tables_give_away_is_refused(protect):
    study = {**STUDY, "exact": [{"level": "block", "table": "group"}, {"level": "block", "table": "sex"}]}
    with pytest.raises(InputError, match="No way was found to protect"):
        protect("suppress", households().head(1), study, tables="sex*group")


@pytest.mark.parametrize("method", METHODS)
def test_exact_tables_stay_exact(protect, method):
    cells = with_truth(protect(method, study={**STUDY, "exact": [{"level": "ward", "table": "sex"}]}))
    own = cells.filter(level="ward", table="sex")
    assert len(own) == 6
    assert own["count"].equals(own["true"])


def test_rounding_goes_to_the_nearest_multiple(protect):
    cells = with_truth(protect("round", base=10))
    assert cells["count"].equals((cells["true"] + 5) // 10 * 10)


def test_controlled_rounding_adds_up(protect):
    cells = with_truth(protect("controlled-round", tables="total,group", levels="town,block"))
    assert ((cells["count"] % 5 == 0) & ((cells["count"] - cells["true"]).abs() < 5)).all()
    assert cells.group_by("level", "table").agg(pl.sum("count"))["count"].n_unique() == 1


@pytest.mark.parametrize(("method", "variance"), [("random-round", 6), ("cell-key", 2)])
def test_noise_is_unbiased_and_the_same_for_the_same_records(tmp_path, method, variance):
    areas = pl.DataFrame({"ward": map(str, range(4000)), "block": map(str, range(4000))})
    study = {"areas": {"levels": ["ward", "block"]}, "attributes": {"sex": ["f", "m"]}, "records": {"count": "count"}}
    records = areas.with_columns(sex=pl.lit("f"), count=7)
    tables = tallyveil.protect(study, tmp_path / "out", method=method, areas=areas, records=records, seed=1).tables
    assert tables.filter(sex="m")["count"].max() == 0
    shown = tables.filter(pl.col("sex").ne_missing("m")).group_by("area").agg(pl.col("count").unique())["count"]
    assert shown.list.len().max() == 1
    assert shown.list.first().mean() == pytest.approx(7, abs=0.12)
    assert shown.list.first().var() == pytest.approx(variance, rel=0.08)


def test_the_table_of_cell_key_noise_keeps_its_promises():
    chances, noise = CellKey(deviation=4, variance=3, barred=2).chances(), np.arange(-4, 5)
    shown = np.arange(1, len(chances) + 1)[:, None] + noise
    assert chances.sum(axis=1) == pytest.approx(1)
    assert chances @ noise == pytest.approx(0, abs=1e-5)
    assert (chances @ noise**2 < 3.0001).all()
    assert not chances[(shown < 0) | (shown == 1) | (shown == 2)].any()
    with pytest.raises(InputError, match="without bias"):
        CellKey(deviation=1, barred=3).chances()


@pytest.mark.parametrize("method", ["swap", "suppress", "random-round", "controlled-round", "cell-key"])
def test_a_second_run_shows_nothing_new(protect, ledger_path, tmp_path, method):
    first, second = protect(method), protect(method, households().reverse())
    assert first.folder.name == "public"
    assert first.tables.equals(second.tables)
    assert not first.tables.equals(protect(method, ledger=tmp_path / "elsewhere/ledger.sqlite").tables)
    assert stat.S_IMODE(ledger_path.with_name("protect.key").stat().st_mode) == 0o600


def test_only_the_tables_and_their_meaning_are_public(protect):
    folder = protect("swap", rate=0.25).folder
    assert sorted(path.name for path in folder.parent.rglob("*")) == [
        "areas.parquet",
        "protection.json",
        "public",
        "tables.parquet",
        "tables.toml",
    ]
    assert "0.25" not in (folder / "protection.json").read_text()
    assert "home" not in (folder / "tables.toml").read_text()


def test_swapping_keeps_totals_and_adults_and_moves_whole_households(protect):
    result = protect("swap", rate=0.4, within="ward", tables="stage,group,detailed", levels="ward,block")
    cells = with_truth(result)
    assert cells.filter(
        (pl.col("table") == "stage") | (pl.col("level") == "ward"), pl.col("count") != pl.col("true")
    ).is_empty()
    assert not cells["count"].equals(cells["true"])
    assert result.figures["households_moved"] == 60
    pairs = pl.DataFrame(
        {"block": ["B00", "B00", "B01", "B01"], "home": 1, "sex": "f", "age": 40, "group": list("aabb")}
    )
    moved = protect("swap", pairs, rate=1, tables="group", levels="block").tables.filter(pl.col("count") > 0)
    assert moved.select("area", "group", "count").rows() == [("B00", "b", 2), ("B01", "a", 2)]


def test_targeted_swapping_moves_those_who_stand_out(protect):
    """Each block has one household of group b among twenty."""
    records = pl.DataFrame({"block": AREAS["block"].to_list() * 20, "home": range(240), "sex": "f", "age": 40})
    records = records.with_columns(group=pl.Series(["b"] * 12 + ["a"] * 228), age=pl.Series([20, 70] * 6 + [40] * 228))

    def blocks_changed(method):
        cells = with_truth(protect(method, records, rate=0.1, seed=1, tables="age", levels="block"), records)
        return cells.filter(pl.col("count") != pl.col("true"))["area"].n_unique()

    assert blocks_changed("targeted-swap") >= 8 > 4 >= blocks_changed("swap")


def test_merged_areas_are_large_enough_and_merged_categories_are_gone(protect):
    cells = with_truth(protect("merge", min_size=40, merge="stage", seed=1)).drop_nulls("count")
    assert cells["count"].equals(cells["true"])
    assert set(cells["table"]) == {"total", "group", "sex*stage"}
    assert cells.filter(table="total")["count"].min() >= 40
    assert "block" not in set(cells["level"]) | set(protect("merge", merge="ward").tables["level"])


@pytest.mark.parametrize(
    ("method", "options", "said"),
    [
        ("supress", {}, 'Did you mean "suppress"'),
        ("round", {"rate": 0.1}, "takes no rate"),
        ("round", {"base": 2.5}, "a whole number"),
        ("swap", {"rate": 5}, "from 0.0001 to 1"),
        ("swap", {"within": "block"}, "a level above the finest"),
        ("merge", {"merge": "age"}, "not a recode or a level"),
    ],
)
def test_bad_settings_are_refused(protect, tmp_path, method, options, said):
    with pytest.raises(InputError, match=said):
        protect(method, **options)
    assert not list(tmp_path.glob("out*"))


def test_compare_sets_methods_and_budgets_side_by_side(example):
    result = tallyveil.compare(
        example.folder, example.out, methods="round base=10,swap", epsilons=[0.1, 1000], tables="detailed"
    )
    rows = {(row["method"], row["epsilon"]): row for row in result.figures.to_dicts()}
    assert len(rows) == 3 + 4 * 2
    assert (rows["no protection", None]["error"], rows["no protection", None]["everyone_confirmed_rate"]) == (0, 100)
    assert rows["round base=10", None]["error"] > 5
    for name in ("topdown", "planned", "topdown, exact block totals", "planned, exact block totals"):
        assert rows[name, 1000]["error"] < 1 < rows[name, 0.1]["error"]
        assert rows[name, 1000]["everyone_confirmed_rate"] > rows[name, 0.1]["everyone_confirmed_rate"]
    assert "re-implementation" in result.report.read_text()
    assert stat.S_IMODE(result.report.stat().st_mode) == 0o600
