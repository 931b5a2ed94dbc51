import shutil

import fastexcel
import polars as pl
import pytest

import tallyveil


@pytest.fixture
def exact(example):
    """A release so accurate that it equals the records, with the study and the private folder gone."""
    tallyveil.release(example.without_noise(), example.out)
    shutil.rmtree(example.folder)
    shutil.rmtree(example.out / "private")
    return example.out


def test_a_table_is_complete_and_in_declared_order(exact):
    table = tallyveil.tabulate(exact, "stage*sex", "town")
    assert table.columns == ["town", "stage", "sex", "count"]
    assert table.rows()[:4] == [
        ("East", "child", "female", 16),
        ("East", "child", "male", 0),
        ("East", "adult", "female", 9),
        ("East", "adult", "male", 55),
    ]
    assert table["count"].to_list()[4:] == [0, 0, 20, 0]
    assert tallyveil.tabulate(exact, "stage*sex", "town", zeros=False).equals(table.filter(pl.col("count") > 0))


def test_the_whole_region(exact):
    assert tallyveil.tabulate(exact).rows() == [(100,)]
    assert tallyveil.tabulate(exact / "public", "age").rows() == [(0, 12), (1, 4), (2, 50), (3, 34)]


def test_a_code_that_repeats_comes_with_its_parents(exact):
    assert tallyveil.tabulate(exact, area="ward").rows() == [("East", "1", 71), ("East", "2", 9), ("West", "1", 20)]


def test_a_blank_overlay_is_in_no_area(exact):
    assert tallyveil.tabulate(exact, area="school").rows() == [("Elm", 20), ("Oak", 71)]


def test_detailed_blocks_are_the_counts(exact):
    counts = pl.read_parquet(exact / "public/counts.parquet")
    assert tallyveil.tabulate(exact, "detailed", "block", zeros=False).equals(counts)


def test_areas_of_ones_own(exact, tmp_path):
    plan = tmp_path / "plan.csv"
    plan.write_text("My plan\nblock,zone\n111,A\n011,A\n112,B\n021,\n")
    assert tallyveil.tabulate(exact, areas=plan).to_dicts() == [{"zone": "A", "count": 62}, {"zone": "B", "count": 0}]
    frame = pl.DataFrame({"block": ["012"], "zone": "A", "other": "B"})
    assert tallyveil.tabulate(exact, "total", "other", areas=frame).rows() == [("B", 29)]
    with pytest.raises(tallyveil.InputError, match="which column"):
        tallyveil.tabulate(exact, areas=frame)
    for line, message in {
        "9,A": 'line 3: block "9" is not in the list',
        "011,B": "already on line 2",
        "012,a": "but",
    }.items():
        plan.write_text(f"block,zone\n011,A\n{line}\n")
        with pytest.raises(tallyveil.InputError, match=message):
            tallyveil.tabulate(exact, areas=plan)


@pytest.mark.parametrize("name", ["t.csv", "t.csv.gz", "new/t.parquet"])
def test_a_saved_table_reads_back(exact, tmp_path, name):
    table = tallyveil.tabulate(exact, "sex", "town", out=tmp_path / name)
    assert (pl.read_parquet if name.endswith("parquet") else pl.read_csv)(tmp_path / name).equals(table)


def test_labels_stay_text_in_a_spreadsheet(exact, tmp_path):
    plan = pl.DataFrame({"block": ["011", "012", "021"], "@zone": ["=1+1", "-5", "a,b"]})
    tallyveil.tabulate(exact, areas=plan, out=tmp_path / "t.csv")
    assert (tmp_path / "t.csv").read_text() == "'@zone,count\n-5,29\n'=1+1,42\n\"a,b\",9\n"


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"table": "sexx"}, 'Did you mean "sex"'),
        ({"area": "twn"}, 'Did you mean "town"'),
        ({"out": "table.doc"}, "must end in"),
        ({"out": "out/public/counts.parquet"}, "part of the release"),
    ],
)
def test_bad_requests(exact, monkeypatch, options, message):
    monkeypatch.chdir(exact.parent)
    with pytest.raises(tallyveil.InputError, match=message):
        tallyveil.tabulate(exact, **options)


def test_a_later_format_is_not_misread(exact):
    statement = exact / "public/statement.json"
    statement.write_text(statement.read_text().replace('"format": 2', '"format": 3'))
    with pytest.raises(tallyveil.InputError, match="format 3"):
        tallyveil.tabulate(exact)


def sheets_of(path):
    book = fastexcel.read_excel(path)
    return {name: book.load_sheet(name).to_polars() for name in book.sheet_names}


def test_wide_labelled_tables_in_excel_keep_text_as_text(example, tmp_path):
    example.without_noise().edit("areas.csv", "not for publication", "{=1+1}")
    example.append("study.toml", '[recodes.band]\nof = "age"\nstarts = [0, 2]\n[roles]\nnames = { block = "remark" }\n')
    tallyveil.release(example, example.out)
    table = tallyveil.tabulate(example.out, "band", "block", wide=True, labels=True, out=tmp_path / "t.xlsx")
    assert table.columns == ["block", "remark", "0 to 1", "2 and over"]
    assert table.row(0) == sheets_of(tmp_path / "t.xlsx")["Table"].row(0) == ("011", "{=1+1}", 12, 30)
    both = tallyveil.tabulate(example.out, "sex", wide=True, interval=0.9)
    assert both.select("female", "male (low)", "male (high)").rows() == [(45, 55, 55)]


def test_one_workbook_has_every_published_table_with_intervals_and_the_methods(example, tmp_path, monkeypatch):
    tallyveil.release(example, example.out)
    contents = tallyveil.tabulate(example.out, all=True, out=tmp_path / "all.xlsx")
    sheets = sheets_of(tmp_path / "all.xlsx")
    assert list(sheets) == ["About", "Contents", *contents["sheet"]]
    assert len(contents) == 2 * 5
    about = " ".join(sheets["About"].to_series())
    assert "rho = 0.5" in about
    assert "90% interval" in about
    own = sheets[contents.filter(table="stage*sex", area="town")["sheet"].item()]
    assert own.rows() == tallyveil.tabulate(example.out, "stage*sex", "town", interval=0.9).rows()
    monkeypatch.setattr("tallyveil.releases.tabulation.workbook.MOST_VALUES", 200)
    assert (
        "left out"
        in tallyveil.tabulate(example.out, all=True, out=tmp_path / "few.xlsx")
        .filter(table="stage*sex", area="block")["sheet"]
        .item()
    )


def test_an_earlier_table_is_replaced_but_an_input_never(example, tmp_path):
    tallyveil.release(example, example.out, seed=1)
    (own := tmp_path / "own.csv").write_text("block,area\n011,A\n")
    for _ in range(2):
        tallyveil.tabulate(example.out, areas=own, out=example.folder / "table.csv")
    for name in (own, example.folder / "records.csv", example.folder / "areas.csv"):
        with pytest.raises(tallyveil.InputError, match="is an input"):
            tallyveil.tabulate(example.out, areas=own, out=name)
