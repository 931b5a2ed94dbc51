"""The examples in the manual run as they are written."""

import inspect
import re
import shlex
from pathlib import Path

import polars as pl
import pytest
import typer.main
from typer.testing import CliRunner

import tallyveil
from tallyveil.cli import app
from tallyveil.study.public import load_study

ROOT = Path(__file__).parents[1]
DOCS = ROOT / "docs"
PAGES = [ROOT / "README.md", *sorted(DOCS.glob("*.md"))]


def examples(page):
    return re.findall(r"```(\w+)\n(.*?)```", (DOCS / page).read_text(encoding="utf-8"), re.DOTALL)


def first_example(page, language):
    return next(text for own, text in examples(page) if own == language)


def commands_in(text):
    lines = text.replace("\\\n", " ").splitlines()
    return [shlex.split(line, comments=True)[1:] for line in lines if line.strip().startswith("tallyveil ")]


@pytest.mark.parametrize(
    ("page", "size", "unusual"),
    [(DOCS / "tutorial.md", "population", True), (ROOT / "tests/stored/0.1.0/tutorial.md", None, False)],
    ids=["current", "released"],
)
def test_the_tutorial_runs(tmp_path, monkeypatch, page, size, unusual):
    monkeypatch.chdir(tmp_path)
    for language, text in examples(page):
        if language == "python":
            exec(text, {})
        elif language == "diff":
            with pytest.raises(tallyveil.InputError, match=r"unconfirmed: attributes\.disease, privacy\.budget"):
                tallyveil.release(".", "out")
            study = Path("study.toml").read_text()
            for old, new in re.findall(r"^-(.*)\n\+(.*)", text, re.MULTILINE):
                assert study.count(old) == 1
                study = study.replace(old, new)
            Path("study.toml").write_text(study)
        for command in commands_in(text):
            assert CliRunner().invoke(app, command, catch_exceptions=False).exit_code == 0
    settings = load_study(".").settings
    assert (settings.privacy.neighbours, settings.areas.size) == ("add-remove", size)
    assert ("disease: measles" in Path("out/private/accuracy.html").read_text(encoding="utf-8")) == unusual
    table = pl.read_csv("wards-by-disease.csv")
    assert table.columns == ["ward", "ward_name", "flu", "measles", "mumps", "rubella", "unknown"]
    kept = pl.read_csv("cases.csv")["Patient"].value_counts()["count"].clip(upper_bound=2).sum()
    assert table.drop("ward", "ward_name").to_numpy().sum() == pytest.approx(kept, abs=200)
    assert len(pl.read_csv("out/private/dropped.csv")) == len(pl.read_csv("cases.csv")) - kept


def test_the_python_example_runs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    exec(first_example("python.md", "python"), {})
    assert tallyveil.tabulate("out").item() == 300


def test_the_example_table_gives_its_hidden_cells_away(tmp_path):
    (tmp_path / "table.csv").write_text(first_example("attacks.md", "csv"))
    assert tallyveil.audit(tmp_path / "table.csv").cells.select("low", "high").rows() == [(1, 1), (1, 1), (25, 25)]


def test_the_example_study_is_valid(tmp_path):
    (tmp_path / "study.toml").write_text(first_example("study-file.md", "toml"))
    (tmp_path / "areas.csv").write_text("town,ward\nEast,E1\nEast,E2\n")
    (tmp_path / "cases.csv").write_text("ward,sex,age\nE1,male,40\n")
    assert tallyveil.check(tmp_path)["cells"] == 232


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_commands_have_the_options_shown_and_links_lead_somewhere(page):
    text = page.read_text(encoding="utf-8")
    for words in commands_in(text):
        command = typer.main.get_command(app)
        while words and words[0] in getattr(command, "commands", {}):
            command = command.commands[words.pop(0)]
        commands = list(getattr(command, "commands", {}).values()) or [command]
        known = {name for each in commands for option in each.params for name in option.opts + option.secondary_opts}
        assert command.name != "options"
        assert {word for word in words if re.match(r"--?[a-z]", word)} <= known
    for file, anchor in re.findall(r"\]\(([^)#:]*)(?:#([^)]*))?\)", text):
        target = (page.parent / file) if file else page
        assert target.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(encoding="utf-8"), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", each.lower()).replace(" ", "-") for each in headings]


def test_the_references_name_every_command_and_function():
    commands, python = ((DOCS / name).read_text(encoding="utf-8") for name in ("commands.md", "python.md"))
    assert [name for name in typer.main.get_command(app).commands if f"`{name}" not in commands] == []
    functions = [name for name in tallyveil.__all__ if inspect.isfunction(getattr(tallyveil, name))]
    assert [name for name in functions if f"`{name}(" not in python] == []
