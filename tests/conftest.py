import os
from pathlib import Path

import pytest
from hypothesis import settings

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")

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
def ledger_path(tmp_path, monkeypatch):
    """No test may touch the user's own ledger."""
    path = tmp_path / "ledger.sqlite"
    monkeypatch.setenv("TALLYVEIL_LEDGER", str(path))
    return path


@pytest.fixture(scope="session")
def reference_data():
    """The folder of real studies, which is not part of the repository."""
    folder = Path(os.environ.get("TALLYVEIL_DATA", "unset"))
    if "TALLYVEIL_DATA" not in os.environ:
        pytest.skip("TALLYVEIL_DATA is not set")
    return folder
