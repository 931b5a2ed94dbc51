import re
from pathlib import Path

import tallyveil

DOCS = Path(__file__).parents[1] / "docs"


def first_example(page, language):
    return re.search(rf"```{language}\n(.*?)```", (DOCS / page).read_text(encoding="utf-8"), re.DOTALL)[1]


def test_the_python_example_runs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    exec(first_example("commands.md", "python"), {})
    assert tallyveil.tabulate("out").item() == 300


def test_the_example_table_gives_its_hidden_cells_away(tmp_path):
    (tmp_path / "table.csv").write_text(first_example("attacks.md", "csv"))
    assert tallyveil.audit(tmp_path / "table.csv").cells.select("low", "high").rows() == [(1, 1), (1, 1), (25, 25)]


def test_the_example_study_is_valid(tmp_path):
    (tmp_path / "study.toml").write_text(first_example("study-file.md", "toml"))
    (tmp_path / "areas.csv").write_text("town,ward\nEast,E1\nEast,E2\n")
    (tmp_path / "cases.csv").write_text("ward,sex,age\nE1,male,40\n")
    assert tallyveil.check(tmp_path)["cells"] == 232
