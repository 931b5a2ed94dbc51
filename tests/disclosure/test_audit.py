import stat
from itertools import combinations_with_replacement, product
from pathlib import Path
from statistics import mean, median

import numpy as np
import polars as pl
import pytest
from scipy.optimize import linprog

import tallyveil
from tallyveil import InputError
from tallyveil.disclosure.solving import distances, ranges
from tallyveil.study.public import load_study

SEVEN = Path(tallyveil.__file__).parent / "web" / "learn" / "seven-people"
AREAS = pl.DataFrame({"ward": ["W", "W", "V"], "block": ["1", "2", "3"], "zone": ["Z", None, "Z"]})
STUDY = {
    "areas": {"levels": ["ward", "block"], "overlays": ["zone"]},
    "attributes": {"sex": ["f", "m"], "age": [0, 1, 2]},
    "recodes": {"old": {"of": "age", "groups": {"yes": [2]}, "rest": "no"}},
}
UNITS = [
    {**area, "sex": sex, "age": age, "old": "yes" if age == 2 else "no"}
    for area, sex, age in product(AREAS.to_dicts(), "fm", range(3))
]
EVERY = np.array([np.bincount(own, minlength=18) for own in combinations_with_replacement(range(18), 5)])


def table(text):
    header, *rows = (line.split(",") for line in text.split())
    return pl.DataFrame(rows, header, orient="row")


def found(result):
    return result.cells.select("low", "high", "finding").rows()


def meets(row):
    asked = {name: row[name] for name in ("sex", "age", "old") if row[name] is not None}
    asked |= {row["level"]: row["area"]} if row["level"] else {}
    return np.array([all(unit[name] == value for name, value in asked.items()) for unit in UNITS], int)


def random_tables(rng):
    """Five people, and random cells of theirs: exact, rounded, hidden or absent."""
    truth, blank = EVERY[rng.integers(len(EVERY))], dict.fromkeys(["level", "area", "sex", "age", "old"])
    rows = [{**blank, "count": 5, "low": 5, "high": 5}]
    choices = [[], ["sex"], ["age"], ["old"], ["sex", "old"], ["sex", "age"]]
    for level in ("block", "ward", "zone"):
        own = [choices[at] for at in rng.choice(6, rng.integers(3), replace=False)]
        for names in {tuple(each) for each in own + ([["sex"], ["age"]] if level == "block" else [])}:
            for key in sorted({tuple(unit[name] for name in (level, *names)) for unit in UNITS if unit[level]}):
                rows.append({**blank, "level": level, "area": key[0], **dict(zip(names, key[1:], strict=True))})
    rows[1:] = sorted(rows[1:], key=str)
    for row in rows[1:]:
        true, kind = int(truth @ meets(row)), rng.random()
        row |= {"count": true, "low": true, "high": true}
        if kind < 0.3:
            row |= {"count": None, "low": min(true, 1), "high": None}
        elif kind < 0.4:
            row |= {"count": true // 2 * 2, "low": true // 2 * 2, "high": true // 2 * 2 + 1}
    return rows


def solutions_of(rows):
    sums = EVERY @ np.array([meets(row) for row in rows]).T
    low, high = [row["low"] for row in rows], [9 if row["high"] is None else row["high"] for row in rows]
    return EVERY[((sums >= low) & (sums <= high)).all(axis=1)]


def as_vector(frame):
    counts = {(block, sex, int(age)): n for block, sex, age, n in frame.select("block", "sex", "age", "count").rows()}
    return np.array([counts.get((unit["block"], unit["sex"], unit["age"]), 0) for unit in UNITS])


def audited(rows, **options):
    return tallyveil.audit(pl.DataFrame(rows, infer_schema_length=None), study=STUDY, areas=AREAS, **options)


def true_variability(result, solutions):
    own = as_vector(result.reconstruction)
    farthest = np.abs(solutions - own).reshape(-1, 3, 6).sum(axis=2).max(axis=0)
    wanted = np.minimum(100, 100 * farthest / np.maximum(2 * own.reshape(3, 6).sum(axis=1), 1))
    return np.array([wanted[int(code) - 1] for code in result.variability["block"]])


@pytest.mark.parametrize("seed", range(24))
def test_ranges_records_and_variability_equal_brute_force(seed):
    rows = random_tables(np.random.default_rng(seed))
    solutions, result = solutions_of(rows), audited(rows, solutions=6 * (seed % 2))
    assert (solutions == as_vector(result.reconstruction)).all(axis=1).any()
    assert len(result.cells) == sum(row["low"] != row["high"] for row in rows)
    for cell in result.cells.to_dicts():
        values = solutions @ meets(dict.fromkeys(["sex", "age", "old"]) | cell)
        finding = "exposed" if values.min() == values.max() else "varies"
        assert (cell["low"], cell["high"], cell["finding"], cell["sharp"]) == (
            values.min(),
            values.max(),
            finding,
            True,
        )
    assert as_vector(result.certain).tolist() == solutions.min(axis=0).tolist()
    assert result.variability["at_least"].to_list() == pytest.approx(true_variability(result, solutions))
    assert result.variability["at_most"].to_list() == pytest.approx(true_variability(result, solutions))
    if seed % 2:
        assert result.figures["solutions"] == min(len(solutions), 6)
        assert result.figures["all_solutions"] == (len(solutions) <= 6)


@pytest.mark.parametrize("seed", range(8))
@pytest.mark.parametrize("limit", ["time", "size"])
def test_what_is_cut_short_stays_on_the_safe_side(seed, limit, monkeypatch):
    if limit == "size":
        monkeypatch.setattr(ranges, "MOST_IN_A_PIECE", 6)
        monkeypatch.setattr(distances, "MOST_SHARED", 0)
    rows = random_tables(np.random.default_rng(seed))
    solutions, result = solutions_of(rows), audited(rows, solutions=0, time_limit=0 if limit == "time" else 60)
    for cell in result.cells.to_dicts():
        values = solutions @ meets(dict.fromkeys(["sex", "age", "old"]) | cell)
        assert cell["low"] <= values.min() <= values.max() <= cell["high"]
        assert cell["finding"] != "varies" or values.min() < values.max()
        assert not cell["sharp"] or (cell["low"], cell["high"]) == (values.min(), values.max())
    assert (as_vector(result.certain) <= solutions.min(axis=0)).all()
    assert (result.variability["at_least"].to_numpy() <= true_variability(result, solutions) + 1e-9).all()
    assert (result.variability["at_most"].to_numpy() >= true_variability(result, solutions) - 1e-9).all()


def test_tables_are_not_examined_apart_where_an_impossible_cell_ties_them():
    cells, rule = table("sex,age,count ,,5 f,,2 m,,3 ,0,x ,1,x ,2,x"), {"where": {"sex": "m", "age": [1, 2]}}
    result = tallyveil.audit(cells, study={**STUDY, "impossible": [rule]}, areas=AREAS)
    assert found(result) == [(3, 5, "varies"), (0, 2, "varies"), (0, 2, "varies")]


def test_separate_tables_of_many_wards_are_settled_without_the_solver(tmp_path):
    """The oracle is a linear programme on one table's cells. They form a network, so its ranges are whole."""
    rng, wards = np.random.default_rng(0), pl.DataFrame({"town": "T", "ward": [f"W{at}" for at in range(8)]})
    sizes, odds = {"disease": 9, "band": 12}, 0.6 ** np.arange(9)
    study = {
        "areas": {"levels": ["town", "ward"]},
        "attributes": {name: list(range(size)) for name, size in sizes.items()},
        "publish": {"tables": ["total", "disease", "band"]},
    }
    ward, disease = rng.integers(8, size=1200), rng.choice(9, 1200, p=odds / odds.sum())
    cases = pl.DataFrame({"ward": wards["ward"].gather(ward), "disease": disease, "band": rng.integers(12, size=1200)})
    options = {"method": "suppress", "complements": False, "seed": 0, "areas": wards, "records": cases}
    tallyveil.protect(study, tmp_path / "hidden", **options)
    result = tallyveil.audit(tmp_path / "hidden", time_limit=0)
    truth = np.histogram2d(ward, disease, [range(9), range(10)])[0]
    is_small = (truth > 0) & (truth < 5)
    bounds = np.column_stack([np.where(is_small, end, truth).ravel() for end in (1, 4)])
    margins = np.vstack([np.repeat(np.eye(8), 9, axis=1), np.tile(np.eye(9), 8)])
    is_shown = np.r_[truth.sum(axis=1), truth.sum(axis=0)] >= 5
    shown = {"A_eq": margins[is_shown], "b_eq": margins[is_shown] @ truth.ravel(), "bounds": bounds}
    cells = result.cells.filter(level="ward", table="disease")
    assert len(cells) == is_small.sum() > 15
    for area, value, low, high in cells.select("area", "disease", "low", "high").rows():
        cell = np.eye(72)[9 * int(area[1:]) + value]
        assert (low, high) == (round(linprog(cell, **shown).fun), -round(linprog(-cell, **shown).fun))
    assert result.figures["unknown"] == 0
    assert result.figures["variability"]["at_least"] > 50


def test_a_time_out_is_unknown_and_not_safe():
    cells = table("sex,age,count ,,9 f,,5 m,,4 ,0,x ,1,x ,2,x f,2,0 m,2,0").with_columns(
        mean_age=pl.Series(["0.4"] + [None] * 7)
    )
    assert found(tallyveil.audit(cells, study=STUDY, areas=AREAS))[:2] == [(5, 5, "exposed"), (4, 4, "exposed")]
    hurried = tallyveil.audit(cells, study=STUDY, areas=AREAS, time_limit=0)
    assert found(hurried)[:2] == [(0, 9, "unknown")] * 2
    assert "does not mean safe" in hurried.figures["summary"][0]
    assert "Time ran out" in tallyveil.audit(SEVEN / "table.csv", study=SEVEN, time_limit=0).figures["summary"][1]


def test_two_hidden_cells_of_at_least_one_that_add_to_two_are_found():
    cells = table("kind,count Total,15 a,10 b,3 c,x d,x")
    assert found(tallyveil.audit(cells, hidden_at_least=1)) == [(1, 1, "exposed")] * 2
    assert found(tallyveil.audit(cells)) == [(0, 2, "varies")] * 2


def test_a_hidden_only_child_is_found():
    cells = table("ward,block,count W,,9 W,1,x W,2,x V,,3 V,3,x")
    result = tallyveil.audit(cells, study=STUDY, areas=AREAS)
    assert result.cells.filter(finding="exposed").select("area", "low").rows() == [("3", 3)]
    # With no study, the blocks are seen to nest in the wards.
    assert found(tallyveil.audit(cells)) == [(0, 9, "varies"), (0, 9, "varies"), (3, 3, "exposed")]


def test_with_no_study_a_footnote_is_not_taken_for_a_category():
    with pytest.raises(InputError, match="row 4: there is no figure here"):
        tallyveil.audit(table("kind,count all,5 a,3 b,x Source:register,"))
    assert found(tallyveil.audit(table("kind,count TOTAL.,5 a,3 b,x"))) == [(2, 2, "exposed")]


def test_rounding_can_be_undone():
    assert found(tallyveil.audit(table("kind,count all,10 a,5 b,5 c,5 d,5"), within=2))[0] == (12, 12, "exposed")


def test_bands_and_marks_are_read():
    result = tallyveil.audit(table("kind,count a,<5 b,2-4 c,7+ d,>=2 e,* f,(D) g,.. h,3.0"), hidden_at_least=1)
    assert result.cells.select("low", "high").rows() == [(1, 4), (2, 4), (7, None), (2, None), *[(1, None)] * 3]


def test_the_seven_person_block_has_one_solution():
    result = tallyveil.audit(SEVEN / "table.csv", study=SEVEN, time_limit=600)
    assert (result.figures["solutions"], result.figures["all_solutions"]) == (1, True)
    assert result.reconstruction["age"].to_list() == [8, 18, 24, 30, 36, 66, 84]
    assert result.cells["low"].to_list() == result.cells["high"].to_list() == [2, 1, 2, 1, 1]
    assert result.variability["unique"].item()


@pytest.mark.slow
def test_without_row_4a_it_has_two_that_share_no_record():
    cells = pl.read_csv(SEVEN / "table.csv", infer_schema=False).filter(pl.col("row") != "4A")
    result = tallyveil.audit(cells, study=SEVEN, time_limit=600)
    assert result.figures["all_solutions"]
    ages = result.solutions.group_by("solution").agg(pl.col("age").cast(int))["age"].to_list()
    assert sorted(ages) == [[2, 12, 24, 30, 36, 72, 90], [8, 18, 24, 30, 36, 66, 84]]
    assert (result.variability["at_least"].item(), result.figures["certain_records"]) == (100, 0)


@pytest.mark.parametrize("seed", range(6))
def test_means_medians_and_sums_of_an_attribute_equal_brute_force(seed):
    rng, values = np.random.default_rng(seed), [0, 1, 3, 4, 8, 9]
    truth = rng.choice(values, rng.integers(2, 5)).tolist()
    row = {"count": "2-4", "median_age": median(truth), "mean_age": round(mean(truth), 1), "sum_age": "x"}
    fitting = [
        own
        for size in (2, 3, 4)
        for own in combinations_with_replacement(values, size)
        if median(own) == row["median_age"] and abs(mean(own) - row["mean_age"]) < 0.0500001
    ]
    study = {"areas": {"levels": ["block"]}, "attributes": {"age": values}}
    result = tallyveil.audit(pl.DataFrame([row]), study=study, areas=AREAS.head(1), decimals=1, solutions=100)
    assert result.figures["solutions"] == len(fitting)
    assert result.cells.select("low", "high").rows() == [
        (min(map(f, fitting)), max(map(f, fitting))) for f in (len, sum)
    ]


def test_hidden_payroll_is_bounded_by_its_margins():
    cells = table(
        "town,trade,count,sum_payroll ,,12,1000.5 A,,7,700 B,,5,300.5 ,mills,4,650 ,shops,8,350.5 "
        "A,mills,3,D A,shops,4,D B,mills,1,D B,shops,4,D"
    )
    assert tallyveil.audit(cells).cells.select("low", "high").rows() == [
        (349.5, 650),
        (50, 350.5),
        (0, 300.5),
        (0, 300.5),
    ]


def test_a_mean_gives_a_hidden_amount_away():
    cells = table("firm,count,mean_pay,sum_pay all,5,20,x big,4,,90 small,1,,x")
    assert found(tallyveil.audit(cells, decimals=1)) == [(100, 100, "exposed"), (10, 10, "exposed")]
    assert found(tallyveil.audit(cells)) == [(98, 102, "varies"), (8, 12, "varies")]


def test_no_records_means_no_amount():
    assert found(tallyveil.audit(table("firm,count,sum_pay all,3,50 a,3,x b,x,x")))[-1] == (0, 0, "exposed")


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("kind,count all,15 a,10 b,3 c,1", "the total is 15, but its parts add up to 14"),
        ("kind,count all,3 a,0 b,0", "the total is 3, but all its parts are 0"),
        ("kind,count a,3 a,4 b,1", "kind a is given twice, as at least 4 and as at most 3"),
        ("kind,sum_pay all,10 a,4 b,5", "pay for the total is 10, but its parts add up to 9"),
        ("kind,count,mean_pay all,2,5 a,1,20 b,1,x", "cannot all hold"),
    ],
)
def test_the_sum_that_fails_is_named(text, said):
    (contradiction,) = tallyveil.audit(table(text)).figures["contradictions"]
    assert said in contradiction


def test_a_contradiction_voids_only_its_own_area():
    cells = table("block,sex,count 1,,5 1,f,2 1,m,4 2,,5 2,f,1 2,m,x 3,,1 3,f,2 3,m,x")
    result = tallyveil.audit(cells, study=STUDY, areas=AREAS)
    assert dict(result.cells.select("area", "finding").rows()) == {"2": "exposed", "3": "contradicted"}
    assert result.certain["block"].unique().to_list() == ["2"]
    assert result.reconstruction.filter(block="1")["count"].sum() in (5, 6)


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("sex,count f,-", "row 1: .* for 0 and others for a hidden cell"),
        ("sex,count f,1.000", "could mean thousands"),
        ("sex,count f,2.5", "not a whole number"),
        ("sex,count f,-2", "leaves no possible value"),
        ("sex,count f,4-1", "leaves no possible value"),
        ("sex,count f,1 q,2", 'row 2: sex is "q"'),
        ("sexx,count f,1", 'Did you mean "sex"'),
        ("level,area,count block,9,1", 'area "9" is not in the list'),
        ("sex,count,median_pay f,1,3", "needs a study that declares pay"),
        ("age,count,mean_sex 1,1,3", "whole number from 0 up"),
        ("sex,count,sum_pay f,1,-3", "must be from 0"),
        ("sex,count", "no cells"),
    ],
)
def test_bad_tables_are_refused(text, said, tmp_path):
    with pytest.raises(InputError, match=said):
        tallyveil.audit(table(text), study=STUDY, areas=AREAS, out=tmp_path / "out")
    assert not (tmp_path / "out").exists()


def test_the_report_is_private_and_labels_stay_text(tmp_path):
    tallyveil.audit(table("area,count all,5 =1+1,x <script>,4"), out=tmp_path / "out")
    assert {stat.S_IMODE(path.stat().st_mode) for path in (tmp_path / "out").iterdir()} == {0o600}
    assert "<script>" not in (tmp_path / "out" / "audit.html").read_text()
    assert "'=1+1" in (tmp_path / "out" / "cells.csv").read_text()


@pytest.mark.parametrize(("name", "people"), [("guernsey_2010", 40_087), ("sf1_three_tracts", 99)])
def test_real_sf1_tables_are_reproduced(reference_data, tmp_path, name, people):
    tallyveil.import_census("sf1", reference_data / "data" / name, tmp_path / "sf1")
    records = tallyveil.audit(tmp_path / "sf1", solutions=0).reconstruction
    assert records["count"].sum() == people
    # Counted again by joins, with none of the engine's code.
    schema = load_study(tmp_path / "sf1" / "tables.toml").schema
    for recode in schema.recodes:
        of = schema.attributes[recode.axis]
        records = records.with_columns(
            pl.col(of.name).replace_strict(of.series, recode.series.gather(recode.label_of_value)).alias(recode.name)
        )
    for (level, table_name), cells in pl.read_parquet(tmp_path / "sf1" / "tables.parquet").group_by("level", "table"):
        keys = ["area", *(each for each in table_name.split("*") if each != "total")]
        sums = (
            records.with_columns(area=pl.col("block").str.head(15 if level == "block" else 11))
            .group_by(keys)
            .agg(own=pl.sum("count"))
        )
        both = cells.join(sums, on=keys, how="left")
        assert both["own"].fill_null(0).equals(both["count"]), table_name


def test_the_preset_keeps_the_34_tables(reference_data, tmp_path):
    tallyveil.import_census("sf1", reference_data / "data" / "sf1_three_tracts", tmp_path / "sf1")
    cells = pl.read_parquet(tmp_path / "sf1" / "tables.parquet")
    blocks = tallyveil.audit(tmp_path / "sf1", preset="sf1-blocks", solutions=0).figures
    assert blocks["cells"] == len(cells.filter(level="block"))


def test_a_labelled_table_from_tabulate_can_be_audited(example, tmp_path):
    example.without_noise().append("study.toml", '[recodes.band]\nof = "age"\nstarts = [0, 2]\n')
    example.append("study.toml", '[roles]\nnames = { block = "remark" }\n')
    tallyveil.release(example, example.out)
    tallyveil.tabulate(example.out, "band", "block", labels=True, out=tmp_path / "table.xlsx")
    result = tallyveil.audit(tmp_path / "table.xlsx", study=example.folder)
    assert result.reconstruction.filter(pl.col("age") < 2)["count"].sum() == 16


@pytest.mark.parametrize(
    ("where", "limit", "text", "wanted"),
    [
        ({"sex": "m"}, {"max": 0}, "ward,sex,count W,,9 W,f,x W,m,x", [(9, 9, "exposed"), (0, 0, "exposed")]),
        ({"age": 0}, {"min": 5}, "block,sex,count 1,f,0 1,m,x", [(5, None, "varies")]),
    ],
)
def test_bounds_hold_for_larger_areas_and_other_attributes(where, limit, text, wanted):
    study = {**STUDY, "bounds": [{"where": where, **limit}]}
    assert found(tallyveil.audit(table(text), study=study, areas=AREAS)) == wanted


def test_solutions_without_end_are_never_all_listed():
    assert tallyveil.audit(table("trade,count mills,10 shops,3 mines,x")).figures["all_solutions"] is False
