"""How the ledger tells data sets and their units of privacy apart."""

import itertools
import sqlite3
from dataclasses import replace
from fractions import Fraction

import numpy as np
import polars as pl
import pytest

import tallyveil
from tallyveil import InputError
from tallyveil.privacy.accounting import PrivacyLoss, PrivacyUnit, totals_by_unit
from tallyveil.privacy.dataset import is_near_copy
from tallyveil.records.identity import dataset_of
from tallyveil.records.loading import read_records
from tallyveil.study.public import load_study

AREAS = pl.DataFrame({"county": [f"C{at // 10}" for at in range(40)], "ward": [f"W{at}" for at in range(40)]})
STUDY = {
    "areas": {"levels": ["county", "ward"]},
    "attributes": {"sex": ["f", "m"], "age": [0, 1, 2]},
    "privacy": {"epsilon": 1},
    "measure": {"ward": {"share": 1, "tables": {"detailed": 1}}},
}


def register(year, people=3000):
    """Each year is another draw from the same rates, and numbers its patients from 0."""
    rng = np.random.default_rng(year)
    ward = rng.choice(40, people, p=np.arange(1, 41) / 820)
    return pl.DataFrame(
        {"ward": AREAS["ward"][ward], "sex": rng.choice(["f", "m"], people), "age": rng.integers(0, 3, people)}
    ).with_columns(person=pl.int_range(people), home=pl.int_range(people) // 3)


@pytest.fixture
def release(tmp_path):
    numbers = itertools.count()

    def run(title, rows, *, again=False, link=None, **sections):
        study = {**STUDY, "title": title, **sections} | ({"link": {"same": "total"}} if link else {})
        out = tmp_path / f"out{next(numbers)}"
        return tallyveil.release(study, out, areas=AREAS, records=rows, again=again, link=link, estimator="topdown")

    return run


def by(identifier, unit, rows):
    return {"records": {"identifier": identifier}, "privacy": {"epsilon": 1, "unit": unit, "max_rows": rows}}


def page_of(result):
    return " ".join(result.page.read_text().replace("&#39;", "'").split())


def test_spending_needs_a_name(tmp_path):
    given, study = {"areas": AREAS, "records": register(0)}, {**STUDY, "title": " ", "queries": {}}
    for spend in (
        lambda: tallyveil.release(study, tmp_path / "out", **given),
        lambda: tallyveil.matrix("sex", study=study, out=tmp_path / "out", **given),
        lambda: tallyveil.query(study, epsilon=1, **given),
        lambda: tallyveil.ledger("approve", study, by="the board", **given),
        lambda: tallyveil.ledger("grant", study, analyst="north", epsilon=1, **given),
    ):
        with pytest.raises(InputError, match="no title, and no dataset"):
            spend()
    assert not (tmp_path / "out").exists()
    assert any("no title" in note for note in tallyveil.check(study, **given)["notes"])
    assert tallyveil.ledger("show", study, **given)["charges"] == []


def test_nearly_the_same_records_are_refused_until_they_are_named_or_declared_distinct(release):
    tallyveil.ledger("approve", {**STUDY, "title": "Cases"}, by="the board", areas=AREAS, records=register(0))
    release("Cases", register(0))
    with pytest.raises(InputError, match='nearly those of the data set "cases"'):
        release("Other", register(0)[1:], again=True)
    with pytest.raises(InputError, match="nearly those"):
        tallyveil.query({**STUDY, "title": "Other", "queries": {}}, epsilon=1, areas=AREAS, records=register(0)[1:])
    notes = tallyveil.check({**STUDY, "title": "Other"}, areas=AREAS, records=register(0)[1:])["notes"]
    assert any("nearly those" in note for note in notes)
    with pytest.raises(InputError, match="the board approved"):
        release("Other", register(0)[1:], again=True, records={"dataset": "cases"})
    assert release("Other", register(0)[1:], records={"distinct_from": ["Cases"]}).statement["dataset"]["releases"] == 1
    assert release("Next year", register(1)).statement["dataset"]["releases"] == 1
    with pytest.raises(InputError, match="the board approved"):  # and not for being like the distinct one
        release("Cases", register(0), again=True)


def test_the_count_of_releases_does_not_change_with_one_person(release, monkeypatch, tmp_path):
    stated = []
    for rows in (register(0), register(0)[1:]):
        monkeypatch.setenv("TALLYVEIL_LEDGER", str(tmp_path / f"{len(rows)}.sqlite"))
        release("Cases", register(0))
        try:
            stated.append(release("Other", rows, again=True).statement["dataset"])
        except InputError:
            stated.append(release("Other", rows, again=True, records={"dataset": "Cases"}).statement["dataset"])
    assert stated[0] == stated[1]
    assert stated[0]["releases"] == 2


def test_a_study_of_other_areas_and_attributes_is_known_by_the_files_columns(tmp_path):
    rows = register(0).with_columns(zone=pl.col("person") % 7, job=pl.col("person") % 2)
    tallyveil.ledger("approve", {**STUDY, "title": "Cases"}, by="the board", areas=AREAS, records=rows)
    other = {**STUDY, "title": "Other", "areas": {"levels": ["zone"]}, "attributes": {"job": [0, 1]}, "measure": {}}
    with pytest.raises(InputError, match='nearly those of the data set "cases"'):
        tallyveil.matrix(
            "job", study=other, out=tmp_path / "out", areas=pl.DataFrame({"zone": range(7)}), records=rows[1:]
        )


def test_a_survey_of_nearly_the_same_rows_is_refused_until_it_is_named(release, tmp_path):
    rows = register(0).with_columns(ill=pl.col("age") > 1)
    release("Cases", rows)
    asked = {"column": "ill", "out": tmp_path / "said.csv", "again": True}
    with pytest.raises(InputError, match='nearly those of the data set "cases"'):
        tallyveil.survey("randomize", rows[1:].select("ill", "ward"), **asked)
    tallyveil.survey("randomize", rows[1:], dataset="Cases", **asked)
    assert release("Cases", rows, again=True).statement["dataset"]["releases"] == 3


def test_an_identifier_that_is_not_on_record_gets_a_total_of_its_own():
    old = PrivacyLoss("epsilon", Fraction(1), "replace", max_rows=3)
    assert len(totals_by_unit([old, replace(old, protects=PrivacyUnit("household", "home"))])) == 2


def sketch(rows, **sections):
    study = load_study({**STUDY, **sections}, AREAS)
    return dataset_of(study, read_records(study, rows)).sketch


@pytest.mark.parametrize("people", [100, 3000, 100_000])
def test_edits_are_recognised_and_other_years_are_not(people):
    rows, few = register(0, people), people // 50
    known = sketch(rows)
    edits = [
        rows[1:],
        rows[few:],
        pl.concat([rows, register(9, few)]),
        pl.concat([rows[few // 2 :], register(9, few // 2)]),
        rows.filter(pl.col("ward") != "W20"),
    ]
    assert [is_near_copy(known, sketch(edit)) for edit in edits] == [True] * 5
    assert is_near_copy(known, sketch(rows[1:], attributes={"sex": ["m", "f", "x"]}))
    assert is_near_copy(known, sketch(rows[1:].rename({"sex": "gender"}), attributes={"gender": ["m", "f"]}))
    assert not any(is_near_copy(known, sketch(register(year, people))) for year in range(1, 8))


def test_a_register_of_residents_a_year_later_is_another_data_set():
    """A fifth of the residents have left, and as many have come."""
    rows = register(0, 20_000)
    assert not is_near_copy(sketch(rows), sketch(pl.concat([rows[4000:], register(1, 4000)])))


@pytest.mark.parametrize(
    ("first", "second"),
    [
        (by("person", "person", 1), by("home", "household", 3)),
        (by("person", "person", 3), by("home", "person", 3)),
        ({}, {"privacy": {"epsilon": 1, "unit": "household"}}),
        ({}, by("home", "household", 3)),
    ],
)
def test_budgets_for_different_units_are_not_added(release, first, second):
    release("Cases", register(0), **first)
    result = release("Cases", register(0), again=True, **second)
    stated = result.statement["dataset"]
    assert (stated["total"], [each["epsilon"] for each in stated["totals"]]) == (None, [1, 1])
    assert "epsilon = 2" not in page_of(result)
    assert "no guarantee for them together" in page_of(result)
    assert "home" not in page_of(result)
    tallyveil.ledger("approve", {**STUDY, "title": "Cases"}, by="us", epsilon=9, areas=AREAS, records=register(0))
    with pytest.raises(InputError, match="different units"):
        release("Cases", register(0), again=True, **second)


def test_budgets_for_one_unit_are_added_whatever_the_cap(release):
    release("Cases", register(0), **by("home", "household", 2))
    (total,) = release("Cases", register(0), again=True, **by("home", "household", 3)).statement["dataset"]["totals"]
    assert (total["epsilon"], total["protects"]) == (2, "all of one household's records")


def test_a_link_to_a_release_of_another_unit_has_no_total(release):
    by_row = release("Rows", register(0))
    linked = release("Rows", register(0), again=True, link=by_row, **by("home", "patient", 3))
    assert linked.statement["link"]["total"] is None
    assert 'class="headline">No one figure' in page_of(linked)
    last = release("Rows", register(0), again=True, link=linked, **by("home", "patient", 3))
    assert [(each["epsilon"], each["protects"]) for each in last.statement["link"]["totals"]] == [
        (1, "one person's record"),
        (2, "all of one patient's records"),
    ]


def test_the_ledger_asks_for_a_full_flush(release, monkeypatch):
    said, connect = [], sqlite3.connect

    def traced(*arguments, **options):
        (database := connect(*arguments, **options)).set_trace_callback(said.append)
        return database

    monkeypatch.setattr(sqlite3, "connect", traced)
    release("Cases", register(0))
    assert said.index("PRAGMA fullfsync = ON") < said.index("COMMIT")
