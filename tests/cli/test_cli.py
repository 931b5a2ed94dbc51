import inspect
import json
import logging
import pkgutil
import subprocess
import sys
from pathlib import Path

import polars as pl
import pytest
import typer.main

import tallyveil
from tallyveil.cli import app, main
from tallyveil.disclosure.protection.methods import METHODS
from tallyveil.queries import survey
from tallyveil.queries.query_plan import Question
from tallyveil.tradeoffs import brief, choose


def commands_under(group, path=()):
    for name, command in group.commands.items():
        if hasattr(command, "commands"):
            yield from commands_under(command, (*path, name))
        else:
            yield " ".join((*path, name)), command


COMMANDS = dict(commands_under(typer.main.get_command(app)))
# What a command's options end up in, where that is more than the exported function of its name.
RECEIVERS = {
    "import": [tallyveil.import_census],
    "protect": [tallyveil.protect, *METHODS.values()],
    "query": [tallyveil.query, Question],
    "choose study": [brief.brief],
    **{f"choose {name}": [getattr(choose, name)] for name in ("funding", "frontier", "odds")},
    **{f"survey {name}": [tallyveil.survey, getattr(survey, name)] for name in ("design", "randomize", "estimate")},
}


@pytest.fixture
def run(monkeypatch, capfd):
    def run(*arguments):
        monkeypatch.setattr(sys, "argv", ["tallyveil", *map(str, arguments)])
        with pytest.raises(SystemExit) as stop:
            main()
        return stop.value.code, *capfd.readouterr()

    return run


@pytest.mark.parametrize(
    "name", [name for name, each in COMMANDS.items() if "forwarded(" in inspect.getsource(each.callback)]
)
def test_forwarded_options_have_the_names_and_defaults_of_the_function(name):
    receivers = RECEIVERS.get(name) or [getattr(tallyveil, name)]
    keywords = {key: each for receiver in receivers for key, each in inspect.signature(receiver).parameters.items()}
    options = inspect.signature(inspect.unwrap(COMMANDS[name].callback)).parameters
    for option in options.keys() - {"as_json", "sum_of", "mean_of"}:
        default, expected = options[option].default, keywords[option].default
        if isinstance(expected, tuple) and isinstance(default, str):
            expected = ",".join(map(str, expected))
        if default is not None:  # None is not forwarded
            assert (default or None) == (expected or None) or Path(default) == Path(expected), option


@pytest.mark.parametrize("name", COMMANDS)
def test_every_command_and_option_has_help(name):
    assert [each.name for each in (COMMANDS[name], *COMMANDS[name].params) if not (each.help or "").endswith(".")] == []


def test_notes_and_warnings_name_flags(run, example, monkeypatch):
    def check(*arguments, **keywords):
        logging.getLogger("tallyveil.anywhere").warning("Use `allow_unassigned=True`.")
        return {**result, "notes": ["Use `seed=`."]}

    result = tallyveil.check(example.folder)
    monkeypatch.setattr(tallyveil, "check", check)
    _, out, warnings = run("check", example.folder)
    assert (out.splitlines()[-1], warnings) == ("Note: Use --seed.", "Use --allow-unassigned.\n")
    assert json.loads(run("check", example.folder, "--json")[1])["notes"] == ["Use --seed."]


def test_json_is_all_that_is_printed(run, example):
    def result(*arguments):
        status, out, _ = run(*arguments, "--json")
        assert status == 0
        return json.loads(out)

    assert result("check", example.folder)["people"] == 100
    assert result("budget", example.folder / "study.toml")["rho"] == 0.5
    assert result("release", example.folder, "-o", example.out)["folder"] == str(example.out / "public")
    assert result("tabulate", example.out)["rows"] == [{"count": 100}]


def test_the_census_commands_work_together(run, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert round(json.loads(run("budget", "--preset", "pl94-units", "--json")[1])["epsilon"], 2) == 2.47
    assert "Invented 500 people" in run("synth", "--people", 500, "-o", "region")[1]
    assert run("release", "region", "-o", "persons")[0] == 0
    assert run("check", "region/housing-units.toml")[0] == run("budget")[0] == 2
    assert "epsilon = 17.44" in run("release", "region/housing-units.toml", "--link", "persons", "-o", "homes")[1]
    assert "Wrote 500 rows" in run("export", "persons", "--layout", "ppmf", "-o", "ppmf.csv")[1]
    assert "500 records" in run("import", "ppmf", "ppmf.csv", "-o", "back")[1]
    assert run("tabulate", "back", "--area", "state")[1] == "state,count\n01,500\n"


def test_the_accuracy_commands_print_their_figures(run, example):
    assert run("release", example.without_noise().folder, "-o", example.out)[0] == 0
    result = json.loads(run("evaluate", example.folder, f"ours={example.out}", "--json")[1])
    assert {row["value"] for row in result["metrics"] if (row["method"], row["metric"]) == ("ours", "mae")} == {0}
    assert run("evaluate", example.folder, "--epsilons", "1;2", "-o", example.out)[0] == 2
    assert run("tabulate", example.out, "--table", "sex", "--denominator", "total")[1].endswith("male,55,100,0.55\n")
    rows = json.loads(run("districts", example.out, "--area", "town", "--minority", "sex=male", "--json")[1])["rows"]
    assert [row["chance_above_threshold"] for row in rows] == [1, 0]


def test_each_command_prints_its_figures(run, example):
    guarantee = "rho = 0.5 (zCDP, replace neighbours), which gives epsilon = 6.839 at delta = 1e-10"
    assert guarantee in run("check", example.folder)[1]
    assert "block within its town" in run("budget", example.folder)[1]
    _, out, progress = run("release", example.folder, "-o", example.out, "--workers", 2, "--microdata")
    assert guarantee in out
    assert "Estimating" in progress
    assert run("tabulate", example.out)[1] == "count\n100\n"
    assert (
        "Wrote 4 rows"
        in run("tabulate", example.out, "--table", "sex", "--area", "town", "-o", example.out / "t.csv")[1]
    )


@pytest.mark.parametrize("option", [("--estimator", "best"), ("--workers", 0), ("--seed", "x"), ("--unknown",)])
def test_a_bad_option_exits_with_2(run, example, ledger_path, option):
    assert run("release", example.folder, "-o", example.out, *option)[:2] == (2, "")
    assert not ledger_path.exists()


def test_bad_input_exits_with_2_and_no_traceback(run, example):
    status, out, message = run("check", example.edit("records.csv", ",9", ",-9").folder, "--json")
    assert (status, out, message) == (2, "", "records.csv, line 6: count is -9, and cannot be negative.\n")


def test_the_demo_takes_a_new_folder_and_leaves_the_users_ledger_alone(run, tmp_path, monkeypatch, ledger_path):
    monkeypatch.chdir(tmp_path)
    Path("tallyveil-demo").mkdir()
    page = Path(run("demo")[1].splitlines()[-1]).read_text()
    assert not any(Path("tallyveil-demo").iterdir())
    assert "<h3>bayes</h3>" in page.partition("<h3>topdown</h3>")[0] != page
    assert not ledger_path.exists()
    records = pl.read_csv("tallyveil-demo-2/study/records.csv").join(
        pl.read_csv("tallyveil-demo-2/study/areas.csv"), "block"
    )
    assert records["count"].sum() == pytest.approx(100_000, rel=0.02)
    assert records["residence"].n_unique() == 4
    share = (pl.col("count") * (pl.col("group") == "A")).sum() / pl.col("count").sum()
    assert records.group_by("neighbourhood").agg(share)["count"].std() > 0.1


def test_help_loads_no_heavy_library():
    script = "import sys, tallyveil.cli; print([m for m in ('numpy', 'polars', 'pydantic') if m in sys.modules])"
    assert subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout == "[]\n"


def test_no_package_hides_an_exported_function():
    assert not {module.name for module in pkgutil.iter_modules(tallyveil.__path__)} & set(tallyveil.__all__)


def test_the_disclosure_commands_work_together(run, example, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    status, out, _ = run("protect", "study", "--method", "suppress", "--no-complements", "-o", "hidden")
    assert (status, "not differentially private" in out) == (0, True)
    assert "exposed" in run("audit", "hidden")[1]
    assert (
        json.loads(run("attack", "study", "--release", "hidden", "-o", "attack", "--json")[1])["reconstructed"] == 100
    )
    assert "no protection" in run("compare", "study", "--methods", "round", "--epsilons", "", "-o", "compared")[1]
    assert run("attack", "study", "-o", "attack")[0] == 2


def test_the_commands_for_choosing_print_their_figures(run, tmp_path):
    assert round(json.loads(run("choose", "funding", "--eta", 1, "--json")[1])["epsilon"], 3) == 2.528
    assert "$17.87 a student" in run("choose", "funding", "--epsilon", 0.1)[1]
    assert "best epsilon is 2." in run("choose", "frontier", "--group", "all:10:1:2", "--loss-scale", 1)[1]
    assert "at most 73.1 times in 100" in run("choose", "odds", "--epsilon", 1)[1]
    assert "epsilon = 1.099" in run("survey", "design", "--people", 30)[1]
    (tmp_path / "true.csv").write_text("a\n" + "yes\n" * 500)
    assert run("survey", "randomize", tmp_path / "true.csv", "--column", "a", "-o", tmp_path / "said.csv")[0] == 0
    assert "of 500 said yes" in run("survey", "estimate", tmp_path / "said.csv", "--column", "a")[1]
    assert "optimised" in run("matrix", "range(age)", "--domain", "age=20", "--rho", 1)[1]
