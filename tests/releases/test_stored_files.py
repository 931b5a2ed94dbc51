"""Files that tallyveil 0.1.0 made still open, whole."""

import json
import shutil
from pathlib import Path

import polars as pl
import pytest

import tallyveil
from tallyveil import InputError


@pytest.fixture(autouse=True)
def office(tmp_path, monkeypatch):
    shutil.copytree(Path(__file__).parents[1] / "stored/0.1.0", tmp_path, dirs_exist_ok=True)  # with its ledger.sqlite
    monkeypatch.chdir(tmp_path)


def test_the_ledger_keeps_every_entry_and_goes_on_adding():
    account = tallyveil.ledger("show", ".")
    assert [(each["epsilon"], each["analyst"]) for each in account["charges"]] == [
        (1, None),
        (1, None),
        (0.25, "north"),
        (0.25, ""),
        (1, None),
    ]
    assert [(each["by"], each["epsilon"], each["note"]) for each in account["approvals"]] == [
        ("the board", 4.5, "minute 3")
    ]
    assert [(each["analyst"], each["spent"], each["left"]) for each in account["analysts"]] == [("north", 0.25, 0.75)]
    assert tallyveil.release(".", "next", again=True).statement["dataset"]["total"]["epsilon"] == 4.5
    with pytest.raises(InputError, match=r"approval is epsilon 4\.5"):
        tallyveil.query(".", epsilon=0.1)
    with pytest.raises(InputError, match="again=True"):
        tallyveil.survey("randomize", pl.read_csv("survey.csv"), column="ill", out="said.csv")


@pytest.mark.parametrize(
    ("study", "question", "answer"),
    [
        (".", {"table": "sex", "epsilon": 0.25}, [106, 93]),
        (".", {"statistic": "sum", "formula": "pay", "area": "town", "epsilon": 0.25}, [2602.8241, 5674.739]),
        ("untitled.toml", {"table": "sex", "epsilon": 0.5}, [53, 63]),
    ],
)
def test_stored_answers_are_free_to_repeat(study, question, answer):
    found = tallyveil.query(study, **question)
    assert (found.about["is_stored"], found.table["estimate"].to_list()) == (True, answer)


def test_whether_an_old_answer_is_stored_does_not_depend_on_the_records():
    fewer = pl.read_csv("records.csv")[1:]
    with pytest.raises(InputError, match="records as they were"):
        tallyveil.query_desk(".", records=fewer)
    tallyveil.query_desk(".")
    assert tallyveil.query_desk(".", records=fewer).quote(table="sex", epsilon=0.25)["is_stored"]


def test_a_data_set_with_no_name_takes_the_first_that_it_is_given():
    with pytest.raises(InputError, match="no title"):
        tallyveil.query("untitled.toml", epsilon=1)
    Path("untitled.toml").write_text('title = "Visitors"\n' + Path("untitled.toml").read_text())
    assert tallyveil.query("untitled.toml", table="sex", epsilon=0.5).about["is_stored"]
    assert tallyveil.query("untitled.toml", epsilon=1).about["account"]["left"] == 3.5


def test_once_it_has_been_shown_an_old_data_set_is_known_from_near_copies():
    tallyveil.ledger("show", ".")
    Path("study.toml").write_text(Path("study.toml").read_text().replace("Workers", "Other"))
    with pytest.raises(InputError, match='nearly those of the data set "workers"'):
        tallyveil.release(".", "next", records=pl.read_csv("records.csv")[1:])


def test_an_old_data_set_with_no_sketch_is_not_joined_under_a_new_name():
    """An edited copy would pass as new, so joining would let one record change the count of releases."""
    Path("study.toml").write_text(Path("study.toml").read_text().replace("Workers", "Other"))
    with pytest.raises(InputError, match='are those of the data set "workers"'):
        tallyveil.release(".", "next", again=True)


def test_a_release_gives_its_tables_and_intervals_and_can_be_linked_to():
    table = tallyveil.tabulate("release", "sex", "town", interval=0.9)
    assert table["count"].to_list() == [24, 25, 84, 67]
    assert ((table["low"] < table["count"]) & (table["count"] < table["high"])).all()
    Path("study.toml").write_text(Path("study.toml").read_text() + '\n[link]\nsame = "total"\n')
    assert tallyveil.release(".", "next", link="release", again=True).statement["link"]["total"]["epsilon"] == 2


def test_an_unfinished_release_is_finished_at_no_new_cost():
    assert tallyveil.release(".", "unfinished").counts["count"].sum() == 200
    assert tallyveil.ledger("show", ".")["total"]["epsilon"] == 3.5


def test_the_matrix_mechanisms_answers_have_the_same_layout():
    new = tallyveil.matrix("sex", study=".", out="next", again=True)
    old = json.loads(Path("matrix/public/matrix.json").read_text())
    assert (old["format"], old.keys() - new.keys()) == (new["format"], set())
    assert pl.read_csv("matrix/public/answers.csv").columns == pl.read_csv(new["answers"]).columns


def test_protected_tables_are_audited_and_bind_later_runs_once_adopted():
    assert tallyveil.audit("protected").cells["area"].to_list() == ["W00", "W01", "W03"]
    assert len(tallyveil.ledger("adopt", ".", tables="protected")["protections"]) == 1
    with pytest.raises(InputError, match="Keep to suppress, threshold 5"):
        tallyveil.protect(".", "rounded", method="round")
    again = tallyveil.protect(".", "again", method="suppress", tables="total", levels="ward").tables
    assert again.equals(pl.read_parquet("protected/public/tables.parquet"))
