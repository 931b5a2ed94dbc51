"""Choosing what to measure."""

import os
from os import PathLike
from pathlib import Path
from typing import Any

import tomli_w

from tallyveil.errors import InputError, require_new
from tallyveil.files.reader import TableSource
from tallyveil.files.writer import write_text
from tallyveil.planning.accuracy import accuracy_of
from tallyveil.planning.guarantee import describe_budget
from tallyveil.planning.planner import make_plan
from tallyveil.planning.split import allocate
from tallyveil.progress import progress_bar
from tallyveil.records.read import Records, read_records
from tallyveil.study.public import PublicStudy, StudySource, load_study, records_of
from tallyveil.study.settings import PATHS

NOT_A_STAND_IN = "The stand-in is the confidential records. Settings tuned on them would lie outside the guarantee."


def plan(
    study: StudySource,
    out: str | PathLike[str] | None = None,
    *,
    areas: TableSource | None = None,
    stand_in: TableSource | None = None,
    pure: bool = False,
    progress: bool = False,
) -> dict[str, Any]:
    """Choose the tables to measure and their shares, from public inputs alone. The records are not opened.

    `stand_in` is public data in the layout of the records, such as the last census; without it a population
    is invented. A study with targets and no budget gets the smallest rho that meets them, or with `pure`
    the smallest epsilon. The result has the planned `study`, which `out` also saves, and under `expected` each
    published table's `share`, `error`, `standard_error` and smallest `detectable` excess in each kind of area.
    """
    loaded = load_study(study, areas)
    if pure and (loaded.settings.privacy.has_budget or loaded.settings.privacy.delta):
        raise InputError("--pure is for a study whose [privacy] gives no budget and no delta.")
    if out is not None:
        require_new(Path(out))
    if stand_in is not None and stand_in is records_of(study, None):
        raise InputError(NOT_A_STAND_IN)
    population = None if stand_in is None else read_stand_in(loaded, stand_in).truth
    with progress_bar("Planning", None, progress):
        chosen = make_plan(loaded, population, pure=pure)
    settings = chosen.study.settings.as_written()
    for name, key in PATHS:
        if key in (section := settings.get(name, {})):
            file = (loaded.document.folder / section[key]).resolve()
            section[key] = str(file) if out is None else os.path.relpath(file, Path(out).resolve().parent)
    if out is not None:
        write_text(Path(out), tomli_w.dumps(settings), confidential=False)
    accuracy = accuracy_of(chosen.study, [goal for goal in chosen.errors if goal.published])
    expected = [
        {
            "area": goal.area,
            "table": goal.table.name,
            **own.as_stated(),
            "error": chosen.errors[goal],  # of the released counts, which a simulation can give
            "target": goal.target,
            "detectable_target": goal.detectable_target,
        }
        for goal, own in accuracy.items()
    ]
    return {**describe_budget(chosen.study, allocate(chosen.study)), "expected": expected, "study": settings}


def read_stand_in(study: PublicStudy, source: TableSource) -> Records:
    file = study.settings.records.file
    given = Path(source).resolve() if isinstance(source, str | PathLike) and Path(source).exists() else None
    own = study.document.folder / file if file else None
    if given and own and own.exists() and (own.samefile(given) or given.is_relative_to(own.resolve())):
        raise InputError(NOT_A_STAND_IN)
    return read_records(study, source, role="stand-in")
