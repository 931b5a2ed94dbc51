"""A register as a health department keeps it: several rows a patient, its own columns, and an uneven hierarchy."""

import polars as pl
import pytest

import tallyveil
from tallyveil import InputError
from tallyveil.records.loading import read_records
from tallyveil.releases import inputs
from tallyveil.study.public import load_study

AREAS = pl.DataFrame({"county": ["North", "North", "South", "South"], "ward": ["01", "02", "S1", "none"]})


def study(**sections):
    return {
        "title": "Cases",
        "areas": {"levels": ["county", "ward"]},
        "attributes": {"age": ["child", "adult", "unknown"]},
        "privacy": {"rho": 1e9},
        "measure": {"ward": {"share": 1, "tables": {"detailed": 1}}},
        **sections,
    }


def counted(settings, areas=AREAS, **columns):
    loaded = load_study(settings, areas)
    records = read_records(loaded, pl.DataFrame(columns))
    return loaded.as_frame(records.truth).rows(), records


def capped(rows, **privacy):
    return study(records={"identifier": "id"}, privacy={"rho": 1e9, "unit": "patient", "max_rows": rows, **privacy})


BINNED = {
    "age": {"heading": "Years", "edges": [0, 18], "codes": {"90+": "adult", "999": "unknown"}, "other": "unknown"}
}


def test_headings_bins_codes_and_everything_else():
    columns = {**BINNED, "ward": {"heading": "Where", "other": "none"}}
    years = ["0", "17.9", "18", "90+", "999", "-1", None, "not known"]
    rows, records = counted(study(columns=columns), Where=["01"] * 5 + ["s1", "abroad", None], Years=years)
    assert rows == [
        ("01", "child", 2),
        ("01", "adult", 2),
        ("01", "unknown", 1),
        ("S1", "unknown", 1),
        ("none", "unknown", 2),
    ]
    assert [note.partition(", such")[0] for note in records.notes] == [
        'Rows whose ward was taken as "none": 2',
        'Rows whose age was taken as "unknown": 3',
    ]


@pytest.mark.parametrize(
    ("columns", "ward", "years", "message"),
    [
        (BINNED, "01", "1,200", 'Years is "1,200", which is not a number'),
        (BINNED, "01", "old", "No Years in the records is one that the study declares"),
        ({**BINNED, "ward": {"other": "none"}}, "1", "5", 'The list has "01"'),
        ({**BINNED, "ward": {"other": "elsewhere"}}, "01", "5", 'add a row for "elsewhere"'),
        ({"age": {"heading": "Years", "edges": [1, 18], "codes": {"?": "unknown"}}}, "01", "0", "below the first"),
        ({"age": {"heading": "Years", "edges": [0, 18, 65], "other": "unknown"}}, "01", "70", "must name their bins"),
        ({"age": {"heading": "Years", "edges": [0, 18]}}, "01", "5", "must name their bins"),
        ({"age": {"heading": "Years", "edges": [18, 0]}}, "01", "5", "edges must rise"),
        ({"age": {"other": "unknwon"}}, "01", "5", 'Did you mean "unknown"'),
        ({"agee": {}}, "01", "5", 'Did you mean "age"'),
    ],
)
def test_a_misreading_is_never_everything_else(columns, ward, years, message):
    with pytest.raises(InputError, match=message):
        counted(study(columns=columns), ward=[ward], Years=[years])


def test_area_codes_in_another_case_or_as_floats_are_the_same():
    areas = pl.DataFrame({"county": ["7.0", "7.0"], "ward": ["3.0", "4.0"]})
    assert counted(study(), areas, ward=["3", "3.0"], age="child")[0] == [("3", "child", 2)]
    assert counted(study(), ward=["s1", "S1"], age="child")[0] == [("S1", "child", 2)]


def test_a_persons_rows_are_chosen_from_their_own_alone_and_not_by_their_values():
    own = {"id": ["a"] * 6, "ward": ["01", "02", "S1"] * 2, "age": ["child"] * 3 + ["adult"] * 3}
    rows, alone = counted(capped(2), **own)
    assert (sum(count for *_, count in rows), len(alone.dropped)) == (2, 4)
    mixed = {
        name: [each for value in values for each in (value, "b" if name == "id" else value)]
        for name, values in own.items()
    }
    among = counted(capped(2), **mixed)[1].dropped.filter(identifier="a")
    assert ((among["line"] + 1) // 2).to_list() == alone.dropped["line"].to_list()
    assert counted(capped(2), **own | {"age": "unknown"})[1].dropped.equals(alone.dropped)


def test_early_rows_are_not_favoured():
    rows, _ = counted(capped(1), id=[f"p{n // 2}" for n in range(2000)], ward="01", age=["child", "adult"] * 1000)
    assert [count for *_, count in rows] == pytest.approx([500, 500], abs=60)


@pytest.mark.parametrize(
    ("ids", "message"),
    [
        (["a", None], "id is blank"),
        (["a1", "A1"], "Spell one person one way"),
        (["7", "007"], "one way"),
        (["1.2E+11", "b"], "shortened"),
    ],
)
def test_identifiers_in_doubt_are_refused(ids, message):
    with pytest.raises(InputError, match=message):
        counted(capped(2), id=ids, ward="01", age="child")


@pytest.mark.parametrize("half", [{"records": {"identifier": "id"}}, {"privacy": {"rho": 1, "max_rows": 2}}])
def test_an_identifier_and_a_cap_go_together(half):
    with pytest.raises(InputError, match="go together"):
        counted(study(**half), id=["a"], ward="01", age="child")


def test_the_noise_and_the_statement_follow_the_cap(tmp_path):
    records = pl.DataFrame({"id": ["secret-7"] * 5 + ["b"], "ward": "01", "age": "child"})
    result = tallyveil.release(capped(3, rho=0.25), tmp_path / "out", areas=AREAS, records=records)
    assert result.statement["levels"]["ward"]["tables"]["detailed"]["variance"] == 9 / 0.25
    assert (result.statement["exact"], result.statement["max_rows"]) == ([], 3)
    assert "all of one patient's records" in result.page.read_text()
    assert pl.read_csv(tmp_path / "out" / "private" / "dropped.csv")["identifier"].to_list() == ["secret-7"] * 2
    assert not any(
        b"secret-7" in file.read_bytes() or b"dropped" in file.read_bytes() for file in result.folder.rglob("*.*")
    )
    assert tallyveil.tabulate(result, interval=0.9)["high"].item() > 0


def test_every_mechanism_follows_the_cap():
    for options in ({}, {"rho": 2}):
        one, three = (tallyveil.matrix("age", study=capped(rows, rho=2), **options)["strategies"] for rows in (1, 3))
        assert three["direct"]["rmse"] == pytest.approx(3 * one["direct"]["rmse"])
        assert three["identity"]["rmse"] == pytest.approx(3 * one["identity"]["rmse"], rel=0.01)
    one, three = (tallyveil.query(capped(rows) | {"queries": {}}, areas=AREAS, quote=True, rho=0.01) for rows in (1, 3))
    assert three.about["standard_error"] == pytest.approx(3 * one.about["standard_error"])


def test_budgets_for_rows_and_for_people_are_never_added(tmp_path):
    given = {"areas": AREAS, "records": pl.DataFrame({"id": ["a", "a"], "ward": "01", "age": "child"})}
    tallyveil.release(study(), tmp_path / "rows", **given)
    with pytest.raises(InputError, match="no bound at all"):
        tallyveil.release(capped(2), tmp_path / "people", **given)
    result = tallyveil.release(capped(2), tmp_path / "people", again=True, **given)
    assert result.statement["dataset"]["total"] is None
    assert "no guarantee for them together" in result.page.read_text()
    with pytest.raises(InputError, match="cannot be added up"):
        tallyveil.query(capped(2) | {"queries": {"cap": 1e12}}, rho=1, **given)


def test_traditional_protections_keep_every_row(tmp_path):
    records = pl.DataFrame({"id": ["a"] * 10, "ward": "01", "age": "child"})
    shown = tallyveil.protect(
        capped(1), tmp_path / "out", method="round", tables="total", areas=AREAS, records=records, seed=0
    )
    assert shown.tables["count"].max() == 10


@pytest.mark.parametrize("section", [{"weight": "w"}, {"count": "PWGTP"}, {"count": "w"}])
def test_survey_weights_are_refused_with_the_reason(section):
    with pytest.raises(InputError, match="moves a count by their weight"):
        counted(study(records=section), ward=["01"], age="child", w=1.5, PWGTP=20)


UNEVEN = pl.DataFrame(
    [
        ("North", "Dales", "N1"),
        ("North", "Dales", "N2"),
        ("City", None, "C1"),
        ("City", None, "C2"),
        ("Isle", None, None),
    ],
    ["county", "district", "ward"],
    orient="row",
)


def test_branches_may_differ_in_depth_once_that_is_declared(tmp_path):
    levels, records = ["county", "district", "ward"], pl.DataFrame({"ward": ["N1", "C1", "C2", "Isle"], "age": "adult"})
    with pytest.raises(InputError, match=r"row 3: district is blank.* uneven = true"):
        tallyveil.check(study(areas={"levels": levels}), areas=UNEVEN, records=records)
    settings = study(areas={"levels": levels, "uneven": True}, measure={})
    result = tallyveil.release(settings, tmp_path / "out", areas=UNEVEN, records=records)
    assert tallyveil.tabulate(result, area="district").rows() == [("City", 2), ("Dales", 1), ("Isle", 1)]
    with pytest.raises(InputError, match="a code of its own"):
        load_study(settings, pl.concat([UNEVEN, pl.DataFrame({"county": ["City"], "district": "City", "ward": "C3"})]))


def test_a_family_too_large_for_memory_is_refused_before_spending(example, monkeypatch, ledger_path):
    monkeypatch.setattr(inputs, "LARGEST_FAMILY", 11)
    with pytest.raises(InputError, match="2 parts at the level of town, with people in 6 cells"):
        tallyveil.release(example, example.out)
    assert not ledger_path.exists()


def test_errors_are_measured_from_every_row(tmp_path):
    settings, records = capped(1), pl.DataFrame({"id": [1, 1, 1, 1, 2], "ward": "01", "age": "adult"})
    given = {"areas": AREAS, "records": records}
    tallyveil.protect(settings, tmp_path / "rounded", method="round", **given)
    result = tallyveil.evaluate(settings, tmp_path / "rounded", simulate="bayes", **given)
    errors = result.metrics.filter(topic="totals", area="ward", size="populated", metric="mae")
    assert dict(errors.select("method", "value").rows()) == {"round": 0, "bayes": 3}
    assert ["inexact" in " ".join(result.summary[name]) for name in ("round", "bayes")] == [False, True]


def test_sorting_and_renaming_do_not_hide_people_with_several_rows_from_the_ledger(tmp_path):
    records = pl.DataFrame({"id": [1, 1, 2, 2], "ward": ["01", "02", "01", "S1"], "age": ["adult", "child"] * 2})
    tallyveil.release(capped(1), tmp_path / "first", areas=AREAS, records=records)
    with pytest.raises(InputError, match="already released"):
        tallyveil.release(capped(1) | {"title": "New"}, tmp_path / "second", areas=AREAS, records=records.reverse())
