"""What a spreadsheet has done to a value is refused, and never taken for a blank or for everything else."""

from datetime import date

import pandas as pd
import polars as pl
import pytest
import xlsxwriter

import tallyveil
from tallyveil import InputError
from tallyveil.records.loading import read_records, read_rows
from tallyveil.study.public import load_study
from tallyveil.tradeoffs.economics.funding import read_districts

AREAS = pl.DataFrame({"tract": ["301.10", "302.20", "1E5", "1-2", "1234", "none"]})
BANDS = ["0-4", "5-9", "10-14", "unknown"]
DISTRICTS = pl.DataFrame({"name": ["A", "B"], "eligible": [10, 20], "children": [50, 90]})


def study(values=BANDS, **rule):
    columns = {"tract": {"other": "none"}, "age": {"other": "unknown", **rule}}
    return load_study({"areas": {"levels": ["tract"]}, "attributes": {"age": values}, "columns": columns}, AREAS)


def counted(loaded, records):
    return loaded.as_frame(read_records(loaded, records).truth).rows()


def second_row(tract="301.10", age="0-4", first="0-4"):
    return pl.DataFrame({"tract": ["301.10", tract], "age": [first, age]})


def workbook(path, *rows):
    with xlsxwriter.Workbook(path, {"default_date_format": "d-mmm"}) as book:
        sheet = book.add_worksheet()
        for number, row in enumerate(rows):
            for at, cell in enumerate(row):
                if str(cell).startswith("#"):
                    sheet.write_formula(number, at, "=NA()", None, cell)
                else:
                    sheet.write(number, at, cell)
    return path


@pytest.mark.parametrize(
    "error", ["#N/A", "#DIV/0!", "#NAME?", "#SPILL!", "#NV", "#¡VALOR!", "#\u041d/\u0414", "####", "Err:502"]
)
@pytest.mark.parametrize("column", ["tract", "age"])
def test_an_error_is_not_everything_else(column, error):
    with pytest.raises(InputError, match=f"row 2: {column} is .*, which is a spreadsheet's error"):
        counted(study(), second_row(**{column: error}))


def test_an_error_cell_is_not_a_blank_unless_it_is_declared(tmp_path):
    rows = ["tract", "age", "pay", "unused"], ["301.10", "0-4", 7, "#REF!"], ["301.10", "#N/A", "#DIV/0!", 1]
    path, declared = workbook(tmp_path / "r.xlsx", *rows), study(codes={"#N/A": "5-9"})
    with pytest.raises(InputError, match='row 3: age is "#N/A"'):
        counted(study(), path)
    assert counted(declared, path) == [("301.10", "0-4", 1), ("301.10", "5-9", 1)]
    with pytest.raises(InputError, match='row 3: pay is "#DIV/0!", which is a spreadsheet'):
        read_rows(declared, path, ["pay"], [])
    assert read_rows(declared, path, ["pay"], ["#DIV/0!"])[0].numbers["pay"][0] == 7


def test_an_error_is_not_an_area_a_person_or_a_value_of_a_draft(example, tmp_path):
    with pytest.raises(InputError, match='line 5: school is "#REF!", which is a spreadsheet'):
        load_study(example.edit("areas.csv", "Elm", "#REF!"))
    settings = study().settings.as_written() | {"records": {"identifier": "id"}, "privacy": {"max_rows": 1}}
    with pytest.raises(InputError, match='id is "#N/A"'):
        counted(load_study(settings, AREAS), second_row().with_columns(id=pl.lit("#N/A")))
    for value, cause in {"#N/A": "spreadsheet's error", "9-May": "as dates"}.items():
        with pytest.raises(InputError, match=cause):
            tallyveil.init(tmp_path, areas=AREAS, records=second_row(age=value), from_records="age")
        with pytest.raises(InputError, match=cause):
            tallyveil.init(tmp_path, areas=AREAS, codebook=pl.DataFrame({"attribute": "age", "value": ["0-4", value]}))


@pytest.mark.parametrize(
    ("typed", "meant"),
    [
        ("301.1", "301.10"),
        ("301,1", "301.10"),
        ("100000", "1E5"),
        ("1.00E+05", "1E5"),
        ("1,234", "1234"),
        ('="1234"', "1234"),
        ("2-Jan", "1-2"),
    ],
)
def test_an_area_that_became_a_number_or_a_date_is_named(typed, meant):
    with pytest.raises(InputError, match=f'row 2: .* The list has "{meant}". A spreadsheet may have'):
        counted(study(), second_row(tract=typed))


@pytest.mark.parametrize(
    "typed", ["9-May", "May-09", "05. Sep", "09-mai", "09/05/2026", "5/9/26", "2026-05-09", "46151", "5月9日", "Oct-14"]
)
def test_a_band_that_became_a_date_is_named(typed):
    meant = "10-14" if "14" in typed else "5-9"
    for rule in ({}, {"edges": [0, 5, 10]}):
        with pytest.raises(InputError, match=f'row 2: .* The study has "{meant}". .* treated the codes as dates'):
            counted(study(**rule), second_row(age=typed))


def test_a_date_cell_is_not_a_band(tmp_path):
    path = workbook(tmp_path / "r.xlsx", ["tract", "age"], ["301.10", "0-4"], ["301.10", date(2026, 5, 9)])
    with pytest.raises(InputError, match=r"row 3: .* treated the codes as dates"):
        counted(study(), path)


@pytest.mark.parametrize("stray", ["15-19", "99999", "#1", "N/A", "?", "Zone 77"])
def test_an_honest_stray_is_everything_else(stray):
    assert counted(study(), second_row(stray, stray))[1] == ("none", "unknown", 1)


def test_a_date_that_is_not_declared_is_everything_else_if_it_is_written_as_they_are():
    days = study(["2026-01-02", "unknown"])
    assert counted(days, second_row(age="2026-02-01", first="2026-01-02"))[1] == ("301.10", "unknown", 1)
    with pytest.raises(InputError, match="as dates"):
        counted(days, second_row(age="02/01/2026", first="2026-01-02"))


def test_a_point_that_may_mark_thousands_is_not_guessed(tmp_path):
    def spending(*amounts):
        return read_districts(DISTRICTS.with_columns(spending=pl.Series(amounts)), None, None).spending.tolist()

    with pytest.raises(InputError, match=r'row 1: spending is "9\.500", .* whether that is 9\.5 or 9500'):
        spending("9.500", "870")
    assert [spending("9.500", other)[0] for other in ("9.5", "0.125", "1234.567")] == [9.5] * 3
    assert spending("9500,5", "0,125") == [9500.5, 0.125]
    assert spending(9.125, 8.375) == [9.125, 8.375]
    with pytest.raises(InputError, match="or 9500"):
        read_districts(
            workbook(tmp_path / "d.xlsx", [*DISTRICTS.columns, "spending"], ["A", 1, 5, "9.500"]), None, None
        )
    path = workbook(tmp_path / "d.xlsx", [*DISTRICTS.columns, "spending"], ["A", 1, 5, 9.125])
    assert read_districts(path, None, None).spending.tolist() == [9.125]


def test_a_point_in_a_binned_column_is_in_doubt_only_if_the_bin_is():
    values, weights = ["light", "heavy", "unknown"], second_row(first="2.125", age="3.250")
    with pytest.raises(InputError, match=r"whether that is 2\.125 or 2125.* or set most"):
        counted(study(values, edges=[0, 2.5]), weights)
    expected = [("301.10", "light", 1), ("301.10", "heavy", 1)]
    assert counted(study(values, edges=[0, 2.5], most=10), weights) == expected
    with_gap = pd.DataFrame({"tract": "301.10", "age": [2.125, 3.375, None]})
    assert counted(study(values, edges=[0, 2.5]), with_gap)[:2] == expected


def test_a_draft_bins_numbers_with_decimal_commas(tmp_path):
    records = pl.DataFrame({"tract": "1234", "age": [f"{age},5" for age in range(20)]})
    tallyveil.init(tmp_path, areas=AREAS, records=records, from_records="age", edges={"age": [0, 18]})
    assert counted(load_study(tmp_path, AREAS), records) == [("1234", "0 to 17", 18), ("1234", "18 and over", 2)]


def test_a_later_batch_knows_what_an_earlier_one_settled(tmp_path, monkeypatch):
    monkeypatch.setattr("tallyveil.files.reader.BATCH_CHARACTERS", 40)
    (tmp_path / "r.csv").write_text("tract,age,pay\n1234,0-4,0.125\n" + "1234,0-4,9.500\n" * 9)
    assert read_rows(study(), tmp_path / "r.csv", ["pay"], [])[0].numbers["pay"].sum() == 85.625
