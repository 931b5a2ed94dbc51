import gc
import json
import os
import random
import shutil
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path
from types import SimpleNamespace

import pytest
from hypothesis import settings

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")
gc.set_threshold(200_000)  # as the command line does: Numba's many objects make each collection slow

PROGRAM = Path(sys.executable).with_name("tallyveil")
STUDY = """\
title = "Two towns"

[areas]
file = "areas.csv"
levels = ["town", "ward", "block"]
overlays = ["school"]

[records]
file = "records.csv"
count = "count"

[attributes]
home = ["house", "prison"]
age = { from = 0, to = 3 }
sex = ["female", "male"]

[recodes.stage]
of = "age"
groups = { child = [0, 1] }
rest = "adult"

[privacy]
rho = 0.5

[[impossible]]
where = { home = "prison", stage = "child" }

[[bounds]]
where = { home = "prison" }
per = "prisons"
min = 1

[publish]
tables = ["stage*sex"]
"""
MEASURE = "".join(
    f'[measure.{level}]\nshare = 1\ntables = {{ total = 1, "stage*sex" = 1, detailed = 1 }}\n'
    for level in ("town", "ward", "block")
)
AREAS = """\
town,ward,block,school,prisons,remark
East,1,011,Oak,0,not for publication
East,1,012,Oak,1,
East,2,021,,0,
West,1,111,Elm,0,
West,1,112,Oak,0,
"""
RECORDS = """\
block,home,age,sex,count
011,house,0,female,12
011,house,2,male,30
012,prison,3,male,25
012,house,1,female,4
021,house,3,female,9
111,house,2,female,20
"""


class Example:
    """A small study in a folder, for tests to edit."""

    def __init__(self, folder):
        self.folder, self.out = folder / "study", folder / "out"
        self.folder.mkdir(parents=True)
        for name, text in {"study.toml": STUDY + MEASURE, "areas.csv": AREAS, "records.csv": RECORDS}.items():
            (self.folder / name).write_text(text, encoding="utf-8")

    def edit(self, name, old, new):
        text = (self.folder / name).read_text(encoding="utf-8")
        assert old in text
        (self.folder / name).write_text(text.replace(old, new), encoding="utf-8")
        return self

    def append(self, name, text):
        with (self.folder / name).open("a", encoding="utf-8") as file:
            file.write(text)
        return self

    def unplanned(self):
        return self.edit("study.toml", MEASURE, "")

    def without_noise(self):
        return self.edit("study.toml", "rho = 0.5", "rho = 1e9")

    def __fspath__(self):
        return str(self.folder)


@pytest.fixture
def example(tmp_path):
    return Example(tmp_path)


@pytest.fixture(autouse=True)
def ledger_path(tmp_path, tmp_path_factory, monkeypatch):
    """No test may touch the user's own ledger or cache."""
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path_factory.mktemp("cache")))
    path = tmp_path / "ledger.sqlite"
    monkeypatch.setenv("TALLYVEIL_LEDGER", str(path))
    return path


@pytest.fixture(autouse=True)
def seeded_keys(request, monkeypatch):
    """Keys are the same in every run of a test, so that a failure can be repeated."""
    keys = random.Random(request.node.name)
    monkeypatch.setattr("tallyveil.privacy.randomness.secrets", SimpleNamespace(token_bytes=keys.randbytes))


def pytest_collection_modifyitems(items):
    for item in items:
        if {"browser", "reference_data"} & set(item.fixturenames):
            item.add_marker("slow")


def skip(reason):
    """Under TALLYVEIL_NO_SKIPS, which CI sets, a test that cannot run fails."""
    (pytest.fail if os.environ.get("TALLYVEIL_NO_SKIPS") else pytest.skip)(reason)


@contextmanager
def running(*arguments, program=PROGRAM):
    """A server on a free port of the loopback: its process and its address."""
    command = [program, *arguments, "--port", "0", "--json"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            yield process, json.loads("".join(process.stdout.readline() for _ in range(3)))["address"]
        finally:
            process.kill()


@pytest.fixture(scope="session")
def browser():
    """Chromium, which `.ci/run` installs and requires."""
    from playwright.sync_api import sync_playwright

    if not (path := shutil.which("chromium")):
        skip("chromium is not on the PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path, args=["--disable-quic", "--disable-gpu"])


@pytest.fixture
def page(browser):
    """It fails the test on any error in the browser's console, and on any request that leaves the machine."""
    faults = []

    def watch(route):
        if route.request.url.startswith(("http://127.0.0.1:", "file:")):
            route.continue_()
        else:
            faults.append(route.request.url)
            route.abort()

    with browser.new_context() as context:
        context.route("**/*", watch)
        page = context.new_page()
        page.on("console", lambda message: message.type == "error" and faults.append(message.text))
        page.on("pageerror", faults.append)
        yield page
    assert faults == []


@pytest.fixture(scope="session")
def reference_data():
    """The folder of real studies, which is not part of the repository."""
    if not os.environ.get("TALLYVEIL_DATA"):
        skip("TALLYVEIL_DATA is not set")
    return Path(os.environ["TALLYVEIL_DATA"])
