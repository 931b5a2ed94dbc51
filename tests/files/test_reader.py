import gzip
import io
from datetime import date

import pandas as pd
import polars as pl
import pytest
import xlsxwriter
from conftest import AREAS, RECORDS

import tallyveil
from tallyveil.records.loading import read_records
from tallyveil.study.public import load_study

TEXT = {"schema_overrides": {"block": pl.String}}
CLEAN = pl.read_csv(io.StringIO(RECORDS), **TEXT).sort("block", "home", "age")

SAVED_AS = {
    "byte-order mark": lambda text: "\ufeff" + text,
    "Windows line ends": lambda text: text.replace("\n", "\r\n"),
    "old Mac line ends": lambda text: text.replace("\n", "\r"),
    "no last line end": str.rstrip,
    "semicolons": lambda text: text.replace(",", ";"),
    "tabs": lambda text: text.replace(",", "\t"),
    "spaces": lambda text: text.replace(",", " , "),
    "capitals": str.upper,
    "empty rows": lambda text: text.replace("\n", "\n\n,,,,\n"),
    "title": lambda text: 'The "2020" count, by block\n\n' + text,
    "quotes": lambda text: '"' + text.strip().replace(",", '","').replace("\n", '"\n"') + '"\n',
    "decimals": lambda text: text.replace(",30", ",30.0").replace(",2,", ",2.0,"),
    "extra column": lambda text: text.replace("\n", ',"a, b\nc"\n').replace('"a, b\nc"', "note", 1),
}


def people(example, source=None):
    study = load_study(example)
    return study.as_frame(read_records(study, source).truth)


@pytest.mark.parametrize("way", SAVED_AS)
def test_a_file_as_people_save_it_gives_the_clean_result(example, way):
    (example.folder / "records.csv").write_bytes(SAVED_AS[way](RECORDS).encode())
    assert people(example).equals(CLEAN)


def test_every_format_gives_the_same_result(example, tmp_path):
    (tmp_path / "r.csv.gz").write_bytes(gzip.compress(RECORDS.encode()))
    CLEAN.write_parquet(tmp_path / "r[1].parquet")
    with xlsxwriter.Workbook(tmp_path / "r.xlsx") as book:
        book.add_worksheet("About").write("A1", "Counts by block")
        CLEAN.write_excel(book, "Data", position="B3")
    one_row_a_person = CLEAN.with_columns(count=pl.int_ranges("count")).explode("count").with_columns(count=1.0)
    frames = [CLEAN, CLEAN.lazy(), one_row_a_person, pd.read_csv(io.StringIO(RECORDS), dtype={"block": "category"})]
    frames[-1]["block"] = frames[-1]["block"].cat.rename_categories(lambda code: f"{int(code):03}")
    for source in [*tmp_path.glob("r*"), *frames]:
        assert people(example, source).equals(CLEAN), source


def test_codes_that_pandas_turned_into_floats_are_the_same_codes(example):
    areas = pd.read_csv(io.StringIO(AREAS.replace("Oak", "7").replace("Elm", "8")), dtype={"block": str})
    assert areas["school"].dtype == float
    assert load_study(example, areas).areas["school"].to_list() == ["7", "7", None, "8", "7"]


def test_lines_are_counted_through_titles_gaps_and_values_that_span_lines(example):
    text = 'Title\n\nblock,home,age,sex,count,note\n011,house,0,male,1,"two\nlines"\n\n011,house,0,x,1,\n'
    (example.folder / "records.csv").write_text(text)
    with pytest.raises(tallyveil.InputError, match='line 7: sex is "x"'):
        people(example)


def test_a_workbook_names_the_row_that_excel_shows(example, tmp_path):
    CLEAN.with_columns(pl.col("count").replace(30, -30)).write_excel(tmp_path / "r.xlsx", position="B3")
    with pytest.raises(tallyveil.InputError, match=r"r\.xlsx, row 5: count is -30"):
        people(example, tmp_path / "r.xlsx")


def test_records_above_the_header_are_not_taken_for_a_title(example, tmp_path):
    header, first, *rest = RECORDS.splitlines()
    (tmp_path / "r.csv").write_text("\n".join([first, header, *rest]))
    with pytest.raises(tallyveil.InputError, match="line 1: this looks like data, but the header is on line 2"):
        people(example, tmp_path / "r.csv")


@pytest.mark.parametrize("second_header", [True, False])
def test_records_split_over_sheets_are_not_half_read(example, tmp_path, second_header):
    with xlsxwriter.Workbook(tmp_path / "r.xlsx") as book:
        CLEAN.head(3).write_excel(book, "First")
        CLEAN.tail(3).write_excel(book, "Second", include_header=second_header, autofilter=False)
    with pytest.raises(tallyveil.InputError, match='the sheet "Second" seems to hold more of the table in "First"'):
        people(example, tmp_path / "r.xlsx")


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("r.csv", RECORDS.encode("utf-32"), "not text in UTF-8, UTF-16 or Windows-1252"),
        ("r.csv", bytes(range(256)), "not text in UTF-8, UTF-16 or Windows-1252"),
        ("r.csv", RECORDS.encode() * 9 + b"\0", "bytes in it that are not text"),
        ("r.csv", b"", "is empty"),
        ("r.csv", RECORDS.split()[0].encode(), "holds no records"),
        ("r.csv.gz", gzip.compress(RECORDS.encode())[:-12], "cannot be read"),
        ("r.parquet", RECORDS.encode(), "cannot be read as Parquet"),
        ("r.xlsx", RECORDS.encode(), "cannot be read as a workbook"),
    ],
    ids=range(8),
)
def test_a_file_that_cannot_be_read_says_why(example, tmp_path, name, content, message):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(tallyveil.InputError, match=message):
        people(example, tmp_path / name)


def test_accents_and_spaces_match_however_they_are_encoded(example):
    example.edit("study.toml", '"house"', '"caf\u00e9 flat"').edit("records.csv", "house", "cafe\u0301\u00a0flat")
    assert people(example)["home"][0] == "caf\u00e9 flat"


def test_values_that_differ_only_in_case_are_not_guessed(example):
    example.edit("study.toml", '"female", "male"', '"female", "male", "MALE"').edit("records.csv", "2,male", "2,Male")
    with pytest.raises(tallyveil.InputError, match='sex is "Male"'):
        people(example)


@pytest.mark.parametrize(
    "second",
    [
        pl.concat([CLEAN.select("block", born=1990)] * 3),
        CLEAN.tail(3).rename({"sex": "gender"}),
        CLEAN.tail(3).rename(lambda name: name[::-1]).with_columns(x=1),
    ],
)
def test_a_second_sheet_is_known_by_its_values(example, tmp_path, second):
    with xlsxwriter.Workbook(tmp_path / "r.xlsx") as book:
        CLEAN.write_excel(book, "First")
        second.write_excel(book, "Second")
    with pytest.raises(tallyveil.InputError, match='the sheet "Second" seems to hold more'):
        people(example, tmp_path / "r.xlsx")


def test_notes_and_lists_of_codes_may_have_their_own_sheets(example, tmp_path):
    with xlsxwriter.Workbook(tmp_path / "r.xlsx") as book:
        pl.DataFrame({name: ["see", "the manual"] for name in "abcde"}).write_excel(book, "Notes")
        CLEAN.write_excel(book, "Cases")
        CLEAN.select("block", name=pl.lit("High Street")).write_excel(book, "Blocks")
        pl.DataFrame({"version": [1, 2], "by": ["A", "B"]}).write_excel(book, "Log")
        book.add_worksheet("Empty")
    notes = tallyveil.check(example, records=tmp_path / "r.xlsx")["notes"]
    assert notes == [f'The sheet "{name}" of r.xlsx is not read.' for name in ("Notes", "Blocks", "Log")]
    assert people(example, tmp_path / "r.xlsx").equals(people(example))


def test_columns_that_are_not_used_may_hold_anything(example):
    frame = pd.read_csv(io.StringIO(RECORDS), dtype=str).assign(scan=b"\xff", stay=pd.Timedelta(days=2))
    assert people(example, pd.concat([frame, frame["stay"]], axis=1)).equals(people(example))
    assert people(example, CLEAN.with_columns(stay=pl.duration(days=2))).equals(people(example))


def test_a_date_cell_and_a_formula_kept_as_text_match_their_values(example, tmp_path):
    days, clean = {"female": date(2024, 1, 1), "male": date(2024, 1, 2)}, people(example)
    example.edit("study.toml", '"female", "male"', '"2024-01-01", "2024-01-02"').edit("study.toml", "house", "=A")
    records = CLEAN.with_columns(pl.col("sex").replace_strict(days), pl.col("home").replace("house", "'=A"))
    records.write_excel(tmp_path / "r.xlsx")
    relabelled = pl.col("sex").replace_strict(days).cast(pl.String), pl.col("home").replace("house", "=A")
    assert people(example, tmp_path / "r.xlsx").equals(clean.with_columns(relabelled))
