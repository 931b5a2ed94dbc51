"""`Study`, `Budget`, `Release` and `Ledger`."""

import ast
import logging
import re
from pathlib import Path

import fastexcel
import pandas as pd
import polars as pl
import pytest
from polars.testing import assert_frame_equal

import tallyveil as tv
from tallyveil.errors import with_flags


@pytest.fixture(autouse=True)
def _in_a_new_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize("estimator", [tv.Bayes(), tv.LeastSquares(), tv.TopDown()], ids=lambda each: each.name)
@pytest.mark.parametrize("is_planned", [True, False])
def test_a_simulation_in_memory_equals_the_one_on_disk(example, estimator, is_planned, ledger_path):
    study = tv.Study.load(example if is_planned else example.unplanned())
    before = set(Path().rglob("*"))
    trial = study.simulate(seed=3, estimator=estimator)
    options = {"interval": 0.9, "unbiased": True, "denominator": "total"}
    table = trial.table("stage*sex", "ward", **options)
    assert set(Path().rglob("*")) == before
    assert not ledger_path.exists()
    stored = study.release("out", seed=3, estimator=estimator)
    assert_frame_equal(trial.counts, stored.counts)
    assert_frame_equal(table, tv.Release.open("out").table("stage*sex", "ward", **options))
    assert trial.statement == stored.statement
    assert table["notice"][0].startswith("Confidential")


def test_a_varied_study_leaves_the_first_alone_and_keeps_its_unit(example):
    study = tv.Study(example).with_settings(privacy={"rho": 0.5, "neighbours": "add-remove", "unit": "patient"})
    pure, approximate = study.with_budget(tv.Budget(epsilon=2)), study.with_budget(tv.Budget(epsilon=2, delta=1e-6))
    study.settings["privacy"]["rho"] = 9
    assert study.budget == tv.Budget(rho=0.5, neighbours="add-remove")
    statement = pure.simulate().statement
    assert (statement["definition"], statement["epsilon"], statement["neighbours"]) == ("pure", 2, "add-remove")
    assert statement["unit"]["one"] == "patient"
    assert tv.budget(approximate)["epsilon"] == pytest.approx(2)
    assert tv.budget(approximate.with_budget(tv.Budget(epsilon=2)))["definition"] == "pure"


def test_a_draft_can_be_simulated_but_not_released():
    draft = tv.Study.example().with_settings(unconfirmed=["privacy.budget", "attributes.sex"])
    assert draft.simulate().table()["count"].item() == 600
    with pytest.raises(tv.InputError, match=r"unconfirmed: attributes\.sex\."):
        draft.with_budget(tv.Budget(rho=1)).release("out")


def test_pandas_in_and_out(example):
    frames = {name: pd.read_csv(example.folder / f"{name}.csv", dtype=str) for name in ("areas", "records")}
    settings = tv.Study(example).settings
    for name in frames:
        (example.folder / f"{name}.csv").unlink()
    study = tv.Study(settings, **frames).with_budget(tv.Budget(rho=1e9))
    table = tv.to_pandas(study.simulate().table("sex"))
    assert table.set_index("sex")["count"].to_dict() == {"female": 45, "male": 55}
    assert tv.to_pandas(pl.DataFrame({"count": [1, None]}))["count"].dtype == "Int64"


def test_every_function_finds_the_records_in_a_study():
    study = tv.Study.example()
    assert tv.check(study)["people"] == 600
    assert tv.attack(study, "attack", variability=False).reconstruction["count"].sum() == 600
    assert Path(tv.matrix("sex", study=study, out="matrix", seed=1)["answers"]).exists()
    assert tv.query(study, rho=1).table["estimate"].item() == pytest.approx(600, abs=10)
    assert "true records" in tv.choose(study, out="brief", epsilons=[1, 2, 4], runs=2)["notes"][0]
    assert "stand-in" in " ".join(tv.compare(study, "compare", methods=[], epsilons=[], stand_in="synthetic").notes)


def test_a_studys_own_records_are_no_stand_in():
    records = pl.DataFrame({"ward": ["E1"], "sex": ["male"], "age": ["adult"]})
    study = tv.Study(tv.Study.example(), records=records)
    for function in (tv.plan, tv.compare, tv.choose):
        with pytest.raises(tv.InputError, match="stand-in is the confidential records"):
            function(study, out="out", stand_in=records)


def test_estimators_with_settings_are_told_apart_in_a_report():
    summary = tv.evaluate(tv.Study.example(), simulate=["bayes", tv.Bayes(sum_weight=2)], out="out").summary
    assert list(summary) == ["bayes", "bayes, sum_weight=2"]


def test_rates_over_another_simulation():
    study = tv.Study.example()
    above, below = study.simulate(1), study.simulate(2)
    table = above.table("sex", "town", denominator=below, interval=0.9)
    assert table["denominator"].equals(below.table("sex", "town")["count"])
    with pytest.raises(tv.InputError, match="in memory"):
        _ = above.page


@pytest.mark.parametrize("method", ["suppress", "round", "random-round", "cell-key", "swap", "merge"])
def test_protected_tables_are_read_as_they_were_published(example, method):
    example.append("records.csv", "112,house,3,male,2\n")
    result = tv.protect(example, "out", method=method, tables="total,stage*sex", levels="town,ward,block,school")
    contents = tv.tabulate("out", all=True, out="all.xlsx")
    assert len(contents) == len(result.tables.select("table", "level").unique())
    book = fastexcel.read_excel("all.xlsx")
    for sheet, name, kind in contents.rows():
        own = result.tables.filter(table=name, level="(whole region)" if kind == "the whole region" else kind)
        counts = book.load_sheet(sheet).to_polars()["count"].cast(pl.Int64)
        assert sorted(counts.drop_nulls()) == sorted(own["count"].drop_nulls())
    kind = "merged_block" if method == "merge" else "block"
    table = tv.Release.open("out").table("stage*sex", kind)
    own = result.tables.filter(table="sex*stage", level=kind).select(pl.col("area").alias(kind), *table.columns[1:])
    assert_frame_equal(table.drop_nulls(), own.drop_nulls(), check_row_order=False, check_column_order=False)
    assert table["count"].has_nulls() == (method == "suppress")


def test_protected_tables_are_never_summed_or_given_intervals(example):
    result = tv.protect(example, "out", method="round", levels="block")
    with pytest.raises(tv.InputError, match=r"sex was not published by block. There is sex\*stage by block"):
        result.table("sex", "block")
    with pytest.raises(tv.InputError, match="no intervals"):
        result.table("stage*sex", "block", interval=0.9)
    with pytest.raises(tv.InputError, match="part of the release"):
        tv.tabulate(result, "stage*sex", "block", out=result.folder / "tables.parquet")
    assert result.table("stage*sex", "block").columns == ["block", "stage", "sex", "count"]


def test_an_approval_in_one_ledger_binds_only_that_ledger():
    study, ledger = tv.Study.example(), tv.Ledger("office.sqlite")
    ledger.approve(study, "the board", tv.Budget(rho=0.25))
    with pytest.raises(tv.InputError, match="the board approved"):
        study.release("out", ledger=ledger)
    study.release("out")
    assert (ledger.show(study)["total"], tv.Ledger().show(study)["total"]["rho"]) == (None, 0.5)


def test_notebooks_show_users_text_as_text_and_no_records():
    records = pl.DataFrame({"ward": ["E1"] * 4321, "sex": "male", "age": "adult"})
    study = tv.Study(tv.Study.example(), records=records).with_settings(title="<script>x</script>")
    shown = study._repr_html_() + repr(study)
    assert "4321" not in shown.replace(",", "")
    for html in (study._repr_html_(), study.simulate()._repr_html_()):
        assert "&lt;script&gt;" in html
        assert "<script>" not in html
    assert "Do not publish" in html


def test_stages_are_logged_with_no_figure_but_their_time(caplog):
    with caplog.at_level(logging.INFO, "tallyveil"):
        tv.Study.example().release("out", microdata=True, measurements=True)
    assert "Estimating..." in caplog.messages
    assert [each for each in caplog.messages if re.search(r"\d", re.sub(r"took \d+\.\d s$", "", each))] == []


def test_errors_name_keywords_and_the_command_line_names_flags():
    assert with_flags("`again=True`, `zeros=False`, `max_rows=`, a=1") == "--again, --no-zeros, --max-rows, a=1"
    for path, tree in sources():
        for error in (each for each in ast.walk(tree) if isinstance(each, ast.Raise) and "cli" not in path.parts):
            assert not re.search(r"\s--[a-z]", ast.unparse(error)), path


def test_only_the_ledger_draws_a_key_for_noise():
    callers = {path.name for path, tree in sources() if "fresh_key()" in ast.unparse(tree)}
    assert callers == {"randomness.py", "ledger.py", "protect.py"}  # protect's key gives no guarantee to charge for


def sources():
    return [(path, ast.parse(path.read_text(encoding="utf-8"))) for path in Path(tv.__file__).parent.rglob("*.py")]
