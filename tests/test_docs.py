"""The examples in the manual run as they are written."""

import logging
import re
import runpy
import shlex
import tomllib
from pathlib import Path
from xml.etree import ElementTree

import polars as pl
import pytest
import typer.main
from typer.testing import CliRunner

import tallyveil
from tallyveil.cli import app
from tallyveil.study.public import load_study

ROOT = Path(__file__).parents[1]
DOCS = ROOT / "docs"
STORED = ROOT / "tests/stored/0.1.0"
TUTORIAL = DOCS / "tutorials/first-release.md"
MANUAL = sorted(DOCS.rglob("*.md"))
PAGES = [ROOT / "README.md", *MANUAL]


def read(path):
    return path.read_text(encoding="utf-8")


def name_of(page):
    return page.relative_to(ROOT).as_posix()


PYTHON_PAGES = [page for page in [*PAGES, STORED / "python.md"] if page != TUTORIAL and "```python" in read(page)]


def examples(page):
    return re.findall(r"```(\w+)\n(.*?)```", read(DOCS / page), re.DOTALL)


def first_example(page, language):
    return next(text for own, text in examples(page) if own == language)


def commands_in(text):
    lines = text.replace("\\\n", " ").splitlines()
    return [shlex.split(line, comments=True)[1:] for line in lines if line.strip().startswith("tallyveil ")]


@pytest.mark.parametrize(
    ("page", "size", "unusual"),
    [(TUTORIAL, "population", True), (STORED / "tutorial.md", None, False)],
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


@pytest.mark.parametrize("page", PYTHON_PAGES, ids=name_of)
def test_the_python_examples_run(tmp_path, monkeypatch, caplog, page):
    monkeypatch.chdir(tmp_path)
    caplog.set_level(logging.WARNING, "tallyveil")  # so that the level which the guide sets is undone
    names = {}
    for language, text in examples(page):
        if language == "python":
            exec(text, names)
    if page.parent == STORED:
        assert tallyveil.tabulate("out").item() == 300
    elif page.name == "python.md":
        assert len(names["ledger"].show(names["study"])["charges"]) == 1
        assert not Path("second/public").exists()
        assert tallyveil.Release.open("suppressed").table("sex*age", "ward")["count"].has_nulls()


def test_the_notebook_keeps_its_outbreak(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    outbreak = runpy.run_path(str(DOCS / "tutorials/outbreak.py"))["trials"][0.5].sort("count").row(-1, named=True)
    assert outbreak["ward"] == "W17"
    assert outbreak["count"] == pytest.approx(outbreak["truth"], rel=0.2)
    assert "survives the noise" in read(Path("outbreak.svg"))


def test_the_example_table_gives_its_hidden_cells_away(tmp_path):
    (tmp_path / "table.csv").write_text(first_example("reference/audit.md", "csv"))
    assert tallyveil.audit(tmp_path / "table.csv").cells.select("low", "high").rows() == [(1, 1), (1, 1), (25, 25)]


def test_the_example_study_is_valid(tmp_path):
    (tmp_path / "study.toml").write_text(first_example("reference/study-file.md", "toml"))
    (tmp_path / "areas.csv").write_text("town,ward\nEast,E1\nEast,E2\n")
    (tmp_path / "cases.csv").write_text("ward,sex,age\nE1,male,40\n")
    assert tallyveil.check(tmp_path)["cells"] == 232


@pytest.mark.parametrize("page", PAGES, ids=name_of)
def test_commands_have_the_options_shown_and_links_lead_somewhere(page):
    text = read(page)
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
            headings = re.findall(r"^#+ (.*)", read(target), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", each.lower()).replace(" ", "-") for each in headings]


def test_the_index_and_the_site_list_every_page():
    index, site = read(DOCS / "index.md"), read(ROOT / "zensical.toml")
    names = [page.relative_to(DOCS).as_posix() for page in MANUAL if page.name != "index.md"]
    assert [name for name in names if f"]({name})" not in index or f'"{name}"' not in site] == []


def test_the_command_reference_is_up_to_date():
    generated = runpy.run_path(str(ROOT / "tools/command_reference.py"))["page"]()
    assert read(DOCS / "reference/commands.md") == generated, "Run `make docs`."


def test_the_api_reference_lists_every_export():
    listed = re.findall(r"^::: tallyveil\.(\w+)$", read(DOCS / "reference/api.md"), re.MULTILINE)
    assert sorted([*listed, "__version__"]) == sorted(tallyveil.__all__)


def test_the_architecture_shows_every_layer_in_order():
    packages, disclosure = tomllib.loads(read(ROOT / "pyproject.toml"))["tool"]["importlinter"]["contracts"]
    layers = [layer.split(" | ") for layer in packages["layers"]]
    drawn = [each.text for each in ElementTree.parse(DOCS / "architecture.svg").iter() if each.get("class") == "layer"]
    page = read(DOCS / "architecture.md")
    assert [names.split(", ") for names in drawn] == layers
    assert [names.split("`, `") for names in re.findall(r"^\| `(.*?)` \|", page, re.MULTILINE)] == layers
    assert re.search(".*".join(f"`{layer}`" for layer in disclosure["layers"]), page)


@pytest.mark.parametrize("page", ["architecture.md", "privacy.md"])
def test_the_source_files_that_are_named_exist(page):
    names = re.findall(r"`(\w+/[\w/]+\.py)`", read(DOCS / page))
    assert names
    assert [name for name in names if not (ROOT / name).exists() and not (ROOT / "src/tallyveil" / name).exists()] == []
