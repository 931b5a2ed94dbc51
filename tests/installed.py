"""tallyveil as a stranger gets it. This installs packages, so `make test-install` runs it and `make test` does not."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import httpx
import pytest
from conftest import running

ROOT = Path(__file__).parents[1]
WITH_OBJECTS = """
import tallyveil as tv

study = tv.Study.load("my-study")
trial = study.with_budget(tv.Budget(rho=0.5)).simulate(seed=3, estimator=tv.Bayes())
print(trial.table("sex*age", area="ward", interval=0.9).height)
study.release("out")
print(tv.Release.open("out").table("total").height)
"""


def run(*command, **options):
    return subprocess.run(list(map(str, command)), check=True, stdout=subprocess.PIPE, text=True, **options).stdout


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_an_installed_copy_runs_the_demo_and_the_console(source, tmp_path, monkeypatch):
    run(sys.executable, "-m", "venv", tmp_path / "venv")
    python, program = tmp_path / "venv" / "bin" / "python", tmp_path / "venv" / "bin" / "tallyveil"
    package = f"git+{ROOT.as_uri()}"
    if source == "wheel":
        run(python, "-m", "pip", "wheel", "--no-deps", "--wheel-dir", tmp_path, ROOT)
        (package,) = tmp_path.glob("*.whl")
    run(python, "-m", "pip", "install", "--no-compile", "--constraint", ROOT / "requirements.lock", package)
    (tmp_path / "empty").mkdir()
    monkeypatch.chdir(tmp_path / "empty")
    assert str(tmp_path) in run(python, "-c", "import tallyveil; print(tallyveil.__file__)")
    assert "Accuracy report" in Path(json.loads(run(program, "demo", "--json"))["report"]).read_text(encoding="utf-8")
    shutil.copytree("tallyveil-demo/study", "my-study")
    assert run(python, "-c", WITH_OBJECTS).split() == [str(2 * 100 * 12), "1"]
    run(
        program,
        "init",
        "--areas",
        "tallyveil-demo/study/areas.csv",
        "--records",
        "tallyveil-demo/study/records.csv",
        "--from-records",
        "sex",
    )
    with (
        running("console", "--no-browser", program=program) as (_, address),
        httpx.Client(trust_env=False, timeout=600) as http,
    ):
        assert "The coin survey" in http.get(address).text
        last = http.post(address.replace("/?", "/decide/outcome?"), json={}).text.splitlines()[-1]
        assert json.loads(last)["result"]["figures"]["finest"] == "block"
