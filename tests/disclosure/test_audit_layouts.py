"""Tables as offices publish them: totals by any name, wide layouts, and several tables at once."""

import json
from functools import partial

import pandas as pd
import pytest
import xlsxwriter
from typer.testing import CliRunner

import tallyveil
from tallyveil import InputError
from tallyveil.cli import app

audit = partial(tallyveil.audit, solutions=0)


@pytest.fixture
def csv(tmp_path):
    """A file from text with a bar between its lines."""

    def written(text, name="table.csv"):
        (tmp_path / name).write_text(text.replace("|", "\n") + "\n", encoding="utf-8")
        return tmp_path / name

    return written


@pytest.fixture
def workbook(tmp_path):
    def written(sheets):
        with xlsxwriter.Workbook(tmp_path / "tables.xlsx") as book:
            for name, text in sheets.items():
                sheet = book.add_worksheet(name)
                for at, row in enumerate(text.split("|")):
                    sheet.write_row(at, 0, [int(cell) if cell.isdigit() else cell for cell in row.split(",")])
        return tmp_path / "tables.xlsx"

    return written


def found(result):
    """The value of each exposed cell, and the finding for any other."""
    return [low if finding == "exposed" else finding for low, finding in result.cells.select("low", "finding").rows()]


def summary(result):
    return " ".join(result.figures["summary"])


EXPOSING = {
    "grand total": ("sex,count|female,1200|male,x|Grand Total,1203", [3]),
    "all persons": ("sex,count|All persons,1203|female,1200|male,x", [3]),
    "both sexes": ('Sex,Number|Both sexes¹,"1,203"|female,"1,200"|male,x', [3]),
    "arithmetic": ("Kreis;Art;Zahl|A;f;10|A;m;12|A;Insgesamt;22|B;f;30|B;m;x|B;Insgesamt;33", [3]),
    "pivot": ("ward,sex,count|E1,f,10|,m,x|E1 Total,,12|E2,f,7|,m,9|E2 Total,,16|E3,f,x|E3 Total,,3", [2, 3]),
    "German pivot": ("Ort,Art,Zahl|E1,f,10|,m,x|E1 Ergebnis,,12|E2,f,7|,m,9|E2 Ergebnis,,16|Gesamt,,28", [2]),
    "compact pivot": ("Row Labels,Count of id|E1,12|f,10|m,x|E2,16|f,7|m,9|Grand Total,28", [2]),
    "wide pivot": ("Sum of n,Column Labels,,|Row Labels,f,m,Grand Total|E1,10,x,12|E2,7,8,15", [2]),
    "repeated code and name": ("code,ward,k,n|E0,A,0-4,7|,,5+,x|,,Total,9|E1,B,0-4,5|,,5+,6|,,Total,11", [2]),
    "percents": ("sex,count,percent|female,1200,99.8|male,x,0.2|Total,1203,100", [3]),
    "population": ("ward,Einwohner,count|A,5000,12|B,4000,x|Total,9000,15", [3]),
    "codes": ("code,ward,count|E01,A,12|E02,B,x|K04,Total,15", [3]),
    "kind of area": ("type,name,f,m|County,Kent,30,20|Ward,A,12,9|Ward,B,x,6|Ward,C,15,5", [3]),
    "leukaemia": ("type,count|ALL,12|AML,30|CLL,x|Total,45", [3]),
    "regions": ("area,count|Total,100|North,60|a,57|b,x|South,40|c,20|d,20", [3]),
    "regions, wide": ("area,m,f,All|North,30,30,60|a,29,28,57|b,x,x,3|South,21,19,40|c,11,9,20|d,10,10,20", [1, 2]),
    "a hidden district": ("area,f,m|Land,270,260|N,120,110|a,118,107|b,x,x|S,150,150|c,70,70|d,80,80", [2, 3]),
    "flags": ("GEO,Sex,VALUE,STATUS|A,Persons,30,|A,Males,x,x|A,Females,27,", [3]),
    "subtotals": ("area,count|a,57|b,x|North total,60|c,x|d,x|South total,7|Total,67", [3, "varies", "varies"]),
    "wide": ("Cases||Ward,M,F,Total|A,10,x,12|B,x,x,9|C,20,21,41|Total,34,28,62||x = few|Source: us", [2, 4, 5]),
    "two header rows": (",Male,,Female,,Total|Ward,0-4,5+,0-4,5+,|A,10,x,5,6,23|B,7,8,9,10,34|Note: x is hidden.", [2]),
    "headings like rates": ("ward,Working age,Basic rate,Total|A,5,x,7|B,6,6,12", [2]),
    "labels last": ("Total,f,m,ward|12,10,x,A|11,5,6,B", [2]),
    "ages across": ("ward,0,1,2,Total|A,5,x,7,15|B,6,6,6,18", [3]),
    "numbers and percents": (",Male,,Female,,Total|Ward,No.,%,No.,%,|A,10,83.3,x,x,12|B,5,45.5,6,54.5,11", [2]),
    "two breakdowns": ("Who,n|Total,50|Sex,|Male,47|Female,x|Age,|young,20|mid,x|old,x", [3, "varies", "varies"]),
    "one under another": ("Table 1|ward,count|A,10|B,x||Table 2|sex,count|f,6|m,7|Total,13", [3]),
    "side by side": ("ward,count,,sex,count|A,10,,f,6|B,x,,m,7|,,,Total,13", [3]),
}


@pytest.mark.parametrize(("text", "wanted"), EXPOSING.values(), ids=EXPOSING)
def test_the_totals_of_any_layout_give_hidden_cells_away(csv, text, wanted):
    assert found(audit(csv(text))) == wanted


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("sex,count|Frauen,1200|Männer,x|Insgesamt,1203", '"Insgesamt" under "sex" could be a total'),
        ("ward,sex,count|A,f,x|A,m,x|A,Alle,9|B,f,x|B,m,x|B,Alle,8|Total,f,10|Total,m,x|Total,Alle,17", '"Alle"'),
        ("op,count|Total knee replacement,120|Hip,30|Allergy,x", '"Total knee replacement" under "op" could'),
        ("k,count|Total,50|men,47|women,x|of which pregnant,x", "seems to be part of one"),
        ("sex,count|f,12|m,x", "No total was found"),
        ("k,count,%|a,1200,99.6%|b,x,0.2%|c,x,0.2%|Total,1205,100%", '"%" was not used'),
        ("k,Anzahl,Anteil|a,40,80|b,x,6|c,x,14|Total,50,100", '"Anteil" was not used'),
        ("ward,d,count|A,flu,10|A,mumps,x|A,Total,12|B,flu,7|B,pox,6|B,Total,13", "have no row"),
        ("ward,a,b,c,Total|A,10,x,,12|B,7,8,9,24", "some cells are blank"),
    ],
)
def test_no_cell_is_called_safe_while_the_reading_is_in_doubt(csv, text, said):
    result = audit(csv(text))
    assert set(found(result)) == {"unknown"}
    assert said in summary(result)
    assert "can be worked out exactly" not in summary(result)


def test_real_categories_are_no_totals_and_hidden_percents_tell_nothing(csv):
    text = "op,count,%|Total knee replacement,120,75.0|All other,30,18.8|Allergy,x,x|Hip,x,x|Total,160,100"
    result = audit(csv(text))
    assert result.cells.select("low", "high", "finding").rows() == [(0, 10, "varies")] * 2
    (table,) = result.figures["tables"]
    assert (table["labels"], table["left_aside"]) == (["op"], ["%"])
    assert table["totals"] == [{"column": "op", "label": "Total", "because": "words"}]


def test_a_total_that_is_repeated_above_and_below_is_reported_and_does_not_crash(csv):
    result = audit(csv("ward,f,m|Total,9000,15|A,5000,12|B,x,x|Total,9000,15"))
    assert found(result) == ["contradicted"] * 2
    assert "were taken to head sections" in summary(result)


def test_the_user_can_name_totals_and_labels(csv, tmp_path):
    file = csv("Nr,Ort,Zahl|7,Aue,1200|9,Bach,x|0,Kreis,1203")
    arguments = ["audit", str(file), "--total", "0", "--labels", "Nr", "--json", "-o", str(tmp_path / "out")]
    figures = json.loads(CliRunner().invoke(app, arguments).stdout)
    assert [(cell["Nr"], cell["low"], cell["high"]) for cell in figures["narrowest"]] == [("9", 3, 3)]
    assert 'Taken as totals: "0" under "Nr". Left aside and not used: "Ort".' in figures["summary"][-1]
    assert "Taken as totals" in (tmp_path / "out" / "audit.html").read_text()
    assert found(audit(file, total="kreis")) == [3]
    by_chance = csv("ward,flu,pox,mumps|A,5,3,2|B,9,x,x|Total,14,x,x")
    assert audit(by_chance).cells["high"].max() == 12
    assert audit(by_chance, not_total="flu").cells["high"].max() is None
    with pytest.raises(InputError, match='Did you mean "flu"'):
        audit(by_chance, total="flux")


def test_a_study_names_the_columns_of_a_wide_table(csv):
    study = {"areas": {"levels": ["ward"]}, "attributes": {"sex": ["f", "m"]}}
    options = {"study": study, "areas": pd.DataFrame({"ward": ["A", "B"]})}
    result = audit(csv("Title|,f,m,Insgesamt|A,10,x,12|B,5,6,11"), **options)
    assert result.cells.select("area", "sex", "low", "high").rows() == [("A", "m", 2, 2)]
    assert found(audit(csv("sex,count,rate|f,10,0.8|m,x,0.2|Grand Total,12,1"), **options)) == [2]
    with pytest.raises(InputError, match="If it is a total, name it"):
        audit(csv("sex,count|f,10|m,x|Insgesamt,12"), **options)


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("f,1200|m,x|Total,1203", "line 1: the table has no header"),
        ("sex,cases|f,1,200|m,x|Total,1,203", 'line 2: "200" stands under no heading'),
        ("ward,f,m|A,1,2|B,-,4|C,5,6", 'line 3: under "f", count is "-"'),
        ("ward,f,m|A,1,few|B,3,few|C,5,6", 'line 2: under "m", count is "few"'),
        ("ward,f,m|A,1.2E+03,2|B,x,4", 'line 2: under "f", count is "1.2E'),
        ("ward,cases|A,lost|B,x|C,5|Total,9", 'line 2: under "cases", count is "lost"'),
    ],
)
def test_what_cannot_be_read_is_refused(csv, text, said):
    with pytest.raises(InputError, match=said):
        audit(csv(text))


TOGETHER = {
    "second table": (["sex,count|f,10|m,12|Total,22", "age,count|young,20|old,x|Total,22"], [2]),
    "nested": (["town,ward,count|E,E1,x|E,E2,20|W,W1,x|W,W2,x", "Town,count|E,22|W,9"], [2, "varies", "varies"]),
    "wide and long": (["ward,f,m,Total|A,x,x,9|B,7,8,15", "sex,count|f,10|m,14"], [3, 6]),
    "hidden otherwise": (["k,count|a,10|b,x|c,x|Total,20", "k,count|a,x|b,7|c,x|Total,20"], [10, 7, 3]),
    "other bands": (["age,count|0-4,x|5-9,20|10-14,x|15+,30|Total,56", "age,count|0-9,22|10+,34"], [2, 4]),
    "continued": (["ward,count|a,10|b,x", "ward,count|c,5|Total,18"], [3]),
    "a sheet of totals": (["k,a,b|A,30,20|B,14,16", "k,a,b|A,x,18|B,7,8", "k,a,b|A,28,2|B,7,8"], [2]),
}


@pytest.mark.parametrize(("texts", "wanted"), TOGETHER.values(), ids=TOGETHER)
def test_the_tables_of_a_workbook_are_audited_together(workbook, texts, wanted):
    result = audit(workbook({"Notes": "Counts under 5 are hidden.", **dict(zip("ABC", texts, strict=False))}))
    assert found(result) == wanted
    assert result.figures["without_tables"] == ['tables.xlsx, sheet "Notes"']


def test_several_files_and_data_frames_are_audited_together(csv):
    files = [csv("ward,count|A,10|B,x", "a.csv"), csv("sex,count|f,6|m,7|Total,13", "b.csv")]
    printed = CliRunner().invoke(app, ["audit", *map(str, files)]).stdout
    assert "1 of 1 hidden" in printed
    assert "a.csv and b.csv were audited together" in printed
    crossed = pd.crosstab(pd.Series(list("AAAB"), name="ward"), pd.Series(list("fmff"), name="sex"), margins=True)
    assert found(audit([csv("ward,count|A,x|B,x"), crossed])) == [3, 1]


@pytest.mark.parametrize(
    ("sheets", "wanted"),
    [
        ({"A": "k,count|a,10|b,x|c,x|Total,15", "B": "k,count|a,11|b,2|c,x|Total,19"}, ["varies", "varies", 6]),
        ({"2022": "k,count|a,x|b,x|Total,15", "2023": "k,count|a,10|b,x|Total,x"}, ["varies"] * 4),
        ({"A": "k,Births|a,x|b,x|Total,15", "B": "k,Deaths|a,10|b,x|Total,x"}, ["unknown"] * 4),
        ({"East": "k,count|a,x|b,x|Total,15", "West": "k,count|c,10|d,x|Total,x"}, ["unknown"] * 4),
        ({"A": "ward,count|A,10|B,30|C,x", "B": "sex,count|f,10|m,14|Total,24"}, ["unknown"]),
    ],
)
def test_tables_of_different_things_are_not_merged(workbook, sheets, wanted):
    result = audit(workbook(sheets))
    assert (found(result), result.figures["contradictions"]) == (wanted, [])
    assert "was audited apart from" in summary(result)
    assert result.cells.columns[0] == "published_in"


def test_the_user_decides_what_goes_together(workbook):
    years = workbook({"2022": "k,count|a,x|b,x|Total,15", "2023": "k,count|a,10|b,x|Total,x"})
    assert found(audit(years, together=True)) == [10, 5, 15]
    alike = workbook({"A": "k,count|a,x|b,x|Total,15", "B": "k,count|a,10|b,x|Total,x"})
    assert found(audit(alike, together=False)) == ["varies"] * 4


def test_our_own_wide_tables_and_workbooks_are_read(example, tmp_path):
    tallyveil.release(example.without_noise(), example.out)
    wide, book = tmp_path / "wide.csv", tmp_path / "all.xlsx"
    for area in ("ward", None):
        tallyveil.tabulate(example.out, "stage*sex", area, wide=True, out=wide)
        assert audit(wide).figures["certain_records"] == 100
    tallyveil.tabulate(example.out, all=True, wide=True, out=book)
    for file in (wide, book):
        result = audit(file, study=example.folder)
        assert (result.figures["contradictions"], result.figures["certain_records"]) == ([], 100)
        assert result.reconstruction.filter(sex="male")["count"].sum() == 55
    assert len(result.figures["tables"]) == 10


def test_a_table_of_sums_alone_has_a_summary(csv):
    assert "3 sums, means or medians and no counts" in summary(audit(csv("trade,sum_pay|Total,10|a,4|b,6")))


def test_two_folders_of_protect_are_audited_together(example, tmp_path):
    options = {"method": "suppress", "seed": 0, "tables": "total", "threshold": 10}
    folders = [tallyveil.protect(example, tmp_path / level, levels=level, **options) for level in ("ward", "town")]
    assert found(audit(folders)) == [9]
