import json
import shutil
import sqlite3
import stat
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from fractions import Fraction

import polars as pl
import pytest

import tallyveil
from tallyveil.privacy.accounting import PrivacyLoss
from tallyveil.privacy.dataset import DataSet
from tallyveil.privacy.ledger import Accountant, Charge
from tallyveil.releases import outputs

BUDGET = PrivacyLoss("rho", Fraction(1, 3), "replace")


def charges():
    return Accountant().account(DataSet("two towns")).charges


def test_a_second_release_needs_a_flag_and_shows_the_total(example, tmp_path, ledger_path):
    first = tallyveil.release(example, example.out)
    assert first.statement["dataset"]["releases"] == 1
    assert stat.S_IMODE(ledger_path.stat().st_mode) == 0o600
    with pytest.raises(tallyveil.InputError, match=r"already released .* total to rho 1 .* `again=True`"):
        tallyveil.release(example, tmp_path / "second")
    assert not (tmp_path / "second").exists()
    assert tallyveil.check(example)["earlier_releases"] == 1
    second = tallyveil.release(example.edit("study.toml", "rho = 0.5", "epsilon = 2"), tmp_path / "second", again=True)
    assert second.statement["dataset"]["total"]["rho"] == 0.5 + 2**2 / 2
    assert "released 2 times" in second.page.read_text()


def renamed_and_saved_anew(example):
    records = pl.read_csv(example.folder / "records.csv", infer_schema=False).reverse()
    records.write_parquet(example.folder / "people.parquet")
    example.edit("study.toml", "records.csv", "people.parquet").edit("study.toml", "Two towns", "Other")
    example.edit("study.toml", '["female", "male"]', '["other", "male", "female"]')


def renamed_with_fewer_attributes(example):
    example.edit("study.toml", "Two towns", "Other").edit("study.toml", 'sex = ["female", "male"]', "")
    example.edit("study.toml", "stage*sex", "stage")


def corrected(example):
    example.edit("records.csv", ",30", ",31").edit("study.toml", "Two towns", "TWO  Towns")


@pytest.mark.parametrize("change", [renamed_and_saved_anew, renamed_with_fewer_attributes, corrected])
def test_a_changed_study_is_still_the_same_data_set(example, tmp_path, change):
    tallyveil.release(example, example.out)
    change(example)
    with pytest.raises(tallyveil.InputError, match="already released"):
        tallyveil.release(example, tmp_path / "second")


def test_other_people_under_another_name_start_afresh(example, tmp_path):
    tallyveil.release(example, example.out)
    example.edit("records.csv", ",30", ",38").edit("records.csv", ",12", ",7").edit("records.csv", ",20", ",24")
    example.edit("study.toml", "[records]", '[records]\ndataset = "next year"')
    assert tallyveil.release(example, tmp_path / "second").statement["dataset"]["releases"] == 1


def test_a_charge_that_links_two_data_sets_joins_them():
    for number, marks in enumerate([["a", "b"], ["c", "d"], ["b", "c"]]):
        Accountant().spend(DataSet(None, marks), Charge(str(number), "", BUDGET), again=True, needs_name=False)
    assert [charge.id for charge in Accountant().account(DataSet(None, ["a"])).charges] == ["0", "1", "2"]
    assert Accountant().account(DataSet(None, ["d"])).charges[0].budget == BUDGET


def test_only_one_of_many_racing_releases_is_the_first():
    def attempt(number):
        try:
            return len(Accountant().spend(DataSet("a"), Charge(str(number), "", BUDGET), again=False)[1].charges)
        except tallyveil.InputError as error:
            return str(error)[:34]

    with ThreadPoolExecutor(12) as pool:
        outcomes = list(pool.map(attempt, range(12)))
    assert sorted(outcomes, key=str) == [1] + ["This data set was already released"] * 11


def test_a_simulation_spends_nothing(example, ledger_path):
    tallyveil.release(example, example.out, seed=1)
    assert not ledger_path.exists()


def test_the_charge_comes_before_any_noise(example, monkeypatch):
    def measure(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr("tallyveil.releases.run.NoisyMeasurements", measure)
    with pytest.raises(KeyboardInterrupt):
        tallyveil.release(example, example.out)
    assert len(charges()) == 1


def test_an_unusable_ledger_stops_the_release(example, ledger_path):
    ledger_path.write_text("not a database, though long enough to be mistaken for one")
    with pytest.raises(tallyveil.InputError, match="cannot be used"):
        tallyveil.release(example, example.out)
    ledger_path.unlink()
    with closing(sqlite3.connect(ledger_path)) as database:
        database.execute("PRAGMA user_version = 99")
    with pytest.raises(tallyveil.InputError, match="format 99"):
        tallyveil.release(example, example.out)
    assert not example.out.exists()


@pytest.fixture
def interrupted(example, monkeypatch):
    """The counts of a release that ran out of disk after writing them."""

    def full_disk(*_):
        raise OSError(28, "No space left on device")

    with monkeypatch.context() as patch:
        patch.setattr(outputs, "write_statement", full_disk)
        with pytest.raises(OSError, match="same command"):
            tallyveil.release(example, example.out)
    assert not (example.out / "public").exists()
    return pl.read_parquet(example.out / "private/staging/counts.parquet")


def test_an_interrupted_release_finishes_with_the_same_noise_and_one_charge(example, interrupted):
    key = json.loads((example.out / "private/frozen.json").read_text())["key"]
    assert tallyveil.release(example, example.out).counts.equals(interrupted)
    assert len(charges()) == 1
    assert not [path for path in example.out.rglob("*") if path.is_file() and key.encode() in path.read_bytes()]


@pytest.mark.usefixtures("interrupted")
def test_a_key_left_by_a_crash_after_publishing_is_deleted(example, tmp_path):
    shutil.copy(example.out / "private/frozen.json", tmp_path)
    counts = tallyveil.release(example, example.out).counts
    shutil.copy(tmp_path / "frozen.json", example.out / "private")
    assert tallyveil.release(example, example.out).counts.equals(counts)
    assert not (example.out / "private/frozen.json").exists()


@pytest.mark.usefixtures("interrupted")
@pytest.mark.parametrize(
    ("name", "old", "new", "part"),
    [
        ("records.csv", ",30", ",31", "records"),
        ("study.toml", "0.5", "0.6", "noise scales"),
        ("areas.csv", "West,1,112", "West,2,112", "areas"),
    ],
)
def test_the_same_noise_is_never_put_on_changed_input(example, name, old, new, part):
    with pytest.raises(tallyveil.InputError, match=f"{part}.* changed since it began"):
        tallyveil.release(example.edit(name, old, new), example.out)
    tallyveil.release(example.edit(name, new, old), example.out)
    assert len(charges()) == 1


def test_an_approval_caps_the_total_and_is_cited(example, tmp_path):
    tallyveil.ledger("approve", example.folder, by="the <board>", note="minute 14", rho=1)
    first = tallyveil.release(example, example.out)
    assert "the &lt;board&gt; approved" in first.page.read_text()
    assert "minute 14" not in first.page.read_text() + str(first.statement)
    tallyveil.matrix("sex", study=example.folder, out=tmp_path / "second", again=True)
    with pytest.raises(tallyveil.InputError, match=r"total to rho 1\.5 .* approved on .* is rho 1 "):
        tallyveil.release(example, tmp_path / "third", again=True)
    assert tallyveil.ledger("show", example.folder)["total"]["rho"] == 1
    tallyveil.ledger("approve", example.edit("study.toml", "Two towns", "Renamed").folder, by="the board", rho=1.5)
    assert tallyveil.release(example, tmp_path / "third", again=True).statement["dataset"]["approval"]["rho"] == 1.5


def test_an_approval_of_pure_dp_does_not_cover_zcdp(example):
    tallyveil.ledger("approve", example.folder, by="the board", epsilon=100)
    with pytest.raises(tallyveil.InputError, match=r"is epsilon 100 .* cannot be converted"):
        tallyveil.release(example, example.out)
