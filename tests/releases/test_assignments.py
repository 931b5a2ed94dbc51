"""Files that put finest areas in districts, and the areas that they leave in none."""

import json

import fastexcel
import polars as pl
import pytest
import xlsxwriter
from typer.testing import CliRunner

import tallyveil
from tallyveil.census.geography import areas_of
from tallyveil.cli import app

BLOCKS = [f"44001030100{1000 + number}" for number in range(4)] + ["440030201001000"]
PEOPLE = [10, 20, 30, 40, 0]


@pytest.fixture(scope="module")
def census(tmp_path_factory):
    """A release of five blocks whose counts are the true ones."""
    study = {
        "areas": {"levels": ["block"], "overlays": ["ward"]},
        "records": {"count": "count"},
        "attributes": {"sex": ["female", "male"]},
        "privacy": {"rho": 1e9},
        "measure": {"block": {"share": 1, "tables": {"detailed": 1}}},
    }
    areas = pl.DataFrame({"block": BLOCKS, "ward": ["A", "A", None, "B", None]})
    records = pl.DataFrame({"block": BLOCKS, "sex": "male", "count": PEOPLE})
    out = tmp_path_factory.mktemp("census")
    return tallyveil.release(study, out, areas=areas, records=records, seed=0, estimator="least-squares").folder


@pytest.fixture
def microdata(tmp_path):
    pl.DataFrame({"GEOID": BLOCKS, "CENHISP": 1, "n": PEOPLE}).select(
        pl.col("GEOID").repeat_by("n").explode(empty_as_null=False), CENHISP=1
    ).write_csv(tmp_path / "people.csv")
    return tmp_path / "people.csv"


def plan(path, codes, header="BLOCKID,DISTRICT", blocks=BLOCKS):
    path.write_text("\n".join([header, *(f"{block},{code}" for block, code in zip(blocks, codes, strict=False))]))
    return path


def counts(table):
    return {row[0]: row[1] for row in table.rows()}


def test_a_plain_file_keeps_districts_made_of_nines(census, microdata, tmp_path):
    file = plan(tmp_path / "plan.csv", [1, 9, 99, 999, 1])
    wanted = {"441": 10, "449": 20, "4499": 30, "44999": 40}
    assert counts(tallyveil.tabulate(census, areas=file)) == wanted
    assert counts(tallyveil.districts(census, areas=file)) == wanted
    assert tallyveil.import_census("ppmf", microdata, tmp_path / "out", assign=[file])["unassigned"] == []
    assert counts(tallyveil.tabulate(tmp_path / "out", area="plan")) == wanted


@pytest.mark.parametrize(
    ("name", "heading", "codes", "wanted"),
    [
        ("BlockAssign_ST44_RI_SLDU.txt", "DISTRICT", ["009", "099", "ZZZ", "009", "999"], {"44009": 50, "44099": 20}),
        ("BlockAssign_ST44_RI_SLDL (1).csv", "DISTRICT", [9, 99, "ZZZ", 9, 9], {"44009": 50, "44099": 20}),
        ("BlockAssign_ST44_RI_CD.txt", "DISTRICT", ["09", "00", "ZZ", "09", "ZZ"], {"4409": 50, "4400": 20}),
        ("BlockAssign_ST44_RI_SDELM.txt", "DISTRICT", [999, 999, 99999, "", ""], {"4400999": 30}),
        ("towns.csv", "PLACEFP", [9999, 99999, 99999, 9999, ""], {"4409999": 50}),
        ("renamed.txt", "DISTRICT", ["009", "099", "ZZZ", "009", "ZZZ"], {"44009": 50, "44099": 20}),
        ("CD.csv", "CD", [99, 99, 99, 98, 98], {"4499": 60, "4498": 40}),
        ("letters.csv", "DISTRICT", "XYZZZ", {"44X": 10, "44Y": 20, "44Z": 70}),
        ("from_r.csv", "DISTRICT", [1, 2, "NA", 1, "NA"], {"441": 50, "442": 20}),
        ("from_pandas.csv", "DISTRICT", [1.0, 9.0, "", 1.0, ""], {"441": 50, "449": 20}),
        ("notes.csv", "Remarks,District", ["new,1"] * 5, {"441": 100}),
        ("regions.csv", "DISTRICT", ["EU", "EU", "NA", "NA", "NA"], {"44EU": 30, "44NA": 70}),
    ],
)
def test_a_code_means_none_only_in_the_bureaus_files_and_in_its_whole_width(
    census, tmp_path, name, heading, codes, wanted
):
    assert counts(tallyveil.tabulate(census, areas=plan(tmp_path / name, codes, f"BLOCKID,{heading}"))) == wanted


def test_a_flat_table_that_lost_its_zeros_keeps_its_districts():
    frame = pl.DataFrame({"block": BLOCKS[:3], "CD": ["9", "9.0", "ZZ"], "SLDU": ["9", "99", "ZZZ"], "PLACE": "9999"})
    assert areas_of(frame, {}).select("congressional_district", "senate_district", "place").rows() == [
        ("4409", "44009", "4409999"),
        ("4409", "44099", "4409999"),
        (None, None, "4409999"),
    ]


def test_voting_districts_of_two_counties_stay_apart_in_a_renamed_file(census, tmp_path):
    codes = [f"{block[2:5]},000001" for block in BLOCKS]
    file = plan(tmp_path / "precincts.txt", codes, "BLOCKID,COUNTYFP,DISTRICT")
    assert counts(tallyveil.tabulate(census, areas=file)) == {"44001000001": 100, "44003000001": 0}


def with_merged_cells(path):
    with xlsxwriter.Workbook(path) as book:
        sheet = book.add_worksheet()
        sheet.write_column(0, 0, ["block", *BLOCKS])
        sheet.write_column(0, 1, ["ward", "A"])
        sheet.merge_range(2, 1, 3, 1, "A")
        sheet.merge_range(4, 1, 5, 1, "B")
    return path


SOME = [BLOCKS[0], BLOCKS[1], BLOCKS[3]]
LEFT_OUT = f'No ward covers 2 of the 5 finest areas, with 30 of the 100 people. One is block "{BLOCKS[2]}".'


@pytest.mark.parametrize(
    "make",
    [
        lambda folder: None,
        lambda folder: plan(folder / "own.csv", ["A", "A", "", "B", ""], "block,ward"),
        lambda folder: plan(folder / "own.csv", "AAB", "block,ward", SOME),
        lambda folder: plan(folder / "plan.csv", [1, 1, "", 2, ""]),
        lambda folder: plan(folder / "plan.csv", [1, 1, 2], "GEOID20,District", SOME),
        lambda folder: with_merged_cells(folder / "plan.xlsx"),
    ],
    ids=["overlay", "blanks", "missing rows", "blanks by BLOCKID", "missing rows by GEOID", "merged cells"],
)
def test_areas_in_no_district_are_counted_and_a_plan_with_them_is_refused(census, tmp_path, caplog, make):
    areas = make(tmp_path)
    assert tallyveil.tabulate(census, area="ward", areas=areas)["count"].to_list() == [30, 40]
    with pytest.raises(tallyveil.InputError, match="allow_unassigned") as refusal:
        tallyveil.districts(census, "ward", areas=areas)
    assert str(refusal.value).startswith(LEFT_OUT)
    assert tallyveil.districts(census, "ward", areas=areas, allow_unassigned=True)["population"].to_list() == [30, 40]
    assert caplog.messages == [LEFT_OUT, LEFT_OUT]


def test_the_commands_and_the_workbook_say_who_is_left_out(census, tmp_path):
    for command in (["tabulate"], ["districts", "--allow-unassigned"]):
        words = [*command, str(census), "--area", "ward"]
        plain, as_json = (CliRunner().invoke(app, words + more) for more in ([], ["--json"]))
        assert (plain.stderr.splitlines().count(LEFT_OUT), len(plain.stdout.splitlines())) == (1, 3)
        assert json.loads(as_json.stdout)["unassigned"] == [
            {"kind": "ward", "areas": 2, "count": 30, "example": BLOCKS[2], "note": LEFT_OUT}
        ]
    tallyveil.tabulate(census, all=True, out=tmp_path / "all.xlsx")
    assert LEFT_OUT in fastexcel.read_excel(tmp_path / "all.xlsx").load_sheet("About").to_polars().to_series()


def test_only_empty_blocks_that_the_bureau_marks_need_no_permission(census, tmp_path, caplog):
    bureaus = tmp_path / "BlockAssign_ST44_RI_SLDL.txt"
    assert len(tallyveil.districts(census, areas=plan(bureaus, ["001", "001", "001", "002", "ZZZ"]))) == 2
    assert "1 of the 5 finest areas, with 0 of the 100 people" in caplog.text
    with pytest.raises(tallyveil.InputError, match="with 10 of the 100 people"):
        tallyveil.districts(census, areas=plan(bureaus, ["ZZZ", "001", "001", "002", "002"]))
    with pytest.raises(tallyveil.InputError, match="with 0 of the 100 people"):
        tallyveil.districts(census, areas=plan(tmp_path / "plan.csv", [1, 1, 1, 2, ""]))


def test_a_plan_may_leave_out_areas_where_the_rules_let_nobody_live(example):
    example.without_noise().append("study.toml", '[[bounds]]\nper = "homes"\n')
    rows = pl.read_csv(example.folder / "areas.csv", infer_schema=False)
    rows.with_columns(homes=pl.Series([1, 1, 1, 1, 0])).write_csv(example.folder / "areas.csv")
    release = tallyveil.release(example, example.out, estimator="least-squares")
    wards = pl.DataFrame({"block": ["011", "012", "021", "111"], "district": ["A", "B", "B", "A"]})
    assert counts(tallyveil.districts(release, areas=wards)) == {"A": 62, "B": 38}


def test_an_import_counts_the_people_of_a_state_that_no_file_covers(microdata, tmp_path):
    microdata.write_text(microdata.read_text() + "090010101011000,1\n" * 7)
    file = plan(tmp_path / "plan.csv", [1, "", 1, 2, 2])
    result = tallyveil.import_census("ppmf", microdata, tmp_path / "out", assign=[file])
    assert result["notes"][-1].startswith("No plan covers 2 of the 5 finest areas, with 27 of the 107 people.")


def test_a_row_of_totals_is_no_area(census, tmp_path):
    for header, wanted in (("block,ward", {"1": 60, "2": 40}), ("BLOCKID,DISTRICT", {"441": 60, "442": 40})):
        file = plan(tmp_path / "plan.csv", [1, 1, 1, 2, 2, 7], header, [*BLOCKS, "Grand Total"])
        assert counts(tallyveil.tabulate(census, areas=file)) == wanted


def test_files_that_would_overwrite_a_column_or_each_other_are_refused(microdata, tmp_path):
    years = [plan(tmp_path / f"plan.{year}.csv", [year] * 5) for year in (2012, 2022)]
    for files, cause in ((years, "disagree on block"), ([plan(tmp_path / "county.csv", [1] * 5)], "name is in use")):
        with pytest.raises(tallyveil.InputError, match=cause):
            tallyveil.import_census("ppmf", microdata, tmp_path / "out", assign=files)


def test_a_plan_for_other_blocks_is_refused(census, tmp_path):
    with pytest.raises(tallyveil.InputError, match="from another one"):
        tallyveil.tabulate(census, areas=plan(tmp_path / "plan.csv", [1] * 4, blocks=[*SOME, "440010301009999"]))
