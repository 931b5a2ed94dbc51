"""Requests that would leak, overspend or mislead are refused, and leave everything as it was."""

import stat

import polars as pl
import pytest

import tallyveil as tv
from tallyveil.releases import outputs


@pytest.fixture(autouse=True)
def _in_a_new_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_a_simulation_cannot_take_over_an_unfinished_release(monkeypatch, tmp_path):
    study = tv.Study.example()
    with monkeypatch.context() as patch:
        patch.setattr(outputs, "write_statement", lambda *_: 1 / 0)
        with pytest.raises(ZeroDivisionError):
            study.release("out")
    frozen = (tmp_path / "out/private/frozen.json").read_bytes()
    with pytest.raises(tv.InputError, match="unfinished release"):
        study.release("out", seed=1)
    assert (tmp_path / "out/private/frozen.json").read_bytes() == frozen
    assert study.release("out").statement["dataset"]["releases"] == 1


def test_stored_measurements_give_the_same_counts_in_parts_and_take_no_seed(tmp_path):
    tv.synth("study", people=8000)
    study = tv.Study("study").with_settings(plan={"part": 72})
    first = study.release("first", seed=1, measurements=True)
    assert tv.release(first.folder, "second").counts.equals(first.counts)
    with pytest.raises(tv.InputError, match="already drawn"):
        tv.release(first.folder, "third", seed=2)
    with pytest.raises(tv.InputError, match="already drawn"):
        tv.Study(first.folder).simulate()
    assert not (tmp_path / "third").exists()


@pytest.mark.parametrize(
    ("options", "said"),
    [
        ({"interval": 90}, "from 0.5 to 0.99"),
        ({"per": 0, "denominator": "total"}, "above 0"),
        ({"denominator": "total", "numerator": "events.csv"}, "not both"),
        ({"denominator": "nowhere"}, "neither a table"),
        ({"wide": True, "zeros": False}, "zeros cannot be left out"),
        ({"all": True, "out": "all.csv"}, "ends in .xlsx"),
        ({"all": True, "out": "all.xlsx"}, "own tables and areas"),
    ],
)
def test_a_table_that_makes_no_sense_is_refused(options, said):
    with pytest.raises(tv.InputError, match=said):
        tv.tabulate(tv.Study.example().simulate(), "sex", **options)


def test_a_workbook_refuses_a_faulty_per_as_a_table_does():
    with pytest.raises(tv.InputError, match="above 0"):
        tv.tabulate(tv.Study.example().simulate(), all=True, out="all.xlsx", per=0)


def test_a_damaged_release_names_its_fault():
    release = tv.Study.example().release("out")
    for path in (release.folder / "residuals").iterdir():
        path.unlink()
    with pytest.raises(tv.InputError, match="residuals is missing or empty"):
        tv.tabulate("out", interval=0.9)
    (release.folder / "statement.json").write_text('{"title": ')
    with pytest.raises(tv.InputError, match=r"statement\.json is damaged"):
        tv.Release.open("out")


def test_what_is_saved_from_a_simulation_stays_private(tmp_path):
    trial = tv.Study.example().simulate()
    tv.districts(trial, "town", out="districts.csv")
    tv.tabulate(trial, "sex", out="sex.csv")
    tv.tabulate(trial, all=True, out="all.xlsx")
    for name in ("districts.csv", "sex.csv", "all.xlsx"):
        assert stat.S_IMODE((tmp_path / name).stat().st_mode) == 0o600
    assert pl.read_csv("districts.csv")["notice"][0].startswith("Confidential")


def test_a_matrix_from_a_file_is_answered_by_name(tmp_path):
    (tmp_path / "matrix.csv").write_text("query,a,b,c,d,e,f\nall,1,1,1,1,1,1\nexcess of women,1,1,1,-1,-1,-1\n")
    study = tv.Study.example().with_budget(tv.Budget(rho=1e9))
    women, men = study.simulate().table("sex")["count"]
    answers = pl.read_csv(tv.matrix(study=study, given="matrix.csv", out="out", seed=1)["answers"])
    assert answers["query"].to_list() == ["all", "excess of women"]
    assert answers["estimate"].to_list() == pytest.approx([600, women - men], abs=0.01)


@pytest.mark.parametrize(
    ("step", "options", "said"),
    [
        ("approve", {"by": " "}, "name of whoever"),
        ("grant", {"analyst": "North", "rho": 1}, 'analyst "north" already'),
        ("grant", {"analyst": "south", "epsilon": 1}, "as rho too"),
        ("grant", {"analyst": "south"}, "Give a budget"),
        ("grant", {"rho": 1}, "name the analyst"),
        ("adopt", {"tables": "."}, "does not hold the output of protect"),
        ("show", {"analyst": "north"}, "Nothing else takes one"),
    ],
)
def test_a_faulty_step_changes_nothing_in_the_ledger(step, options, said):
    study = tv.Study.example()
    before = tv.Ledger().grant(study, "north", tv.Budget(rho=0.1)) | {"token": None}
    with pytest.raises(tv.InputError, match=said):
        tv.ledger(step, study, **options)
    assert tv.Ledger().show(study) == before
