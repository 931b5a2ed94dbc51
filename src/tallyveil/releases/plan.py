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
from tallyveil.planning.guarantee import BudgetReport, describe_budget
from tallyveil.planning.planner import make_plan
from tallyveil.planning.split import allocate
from tallyveil.progress import progress_bar
from tallyveil.records.loading import Records, read_records
from tallyveil.study.public import PublicStudy, StudySource, load_study, records_of
from tallyveil.study.settings import PATHS


class PlanReport(BudgetReport):
    """The planned `study`'s settings, and for each published table and kind of area its `expected` accuracy."""

    expected: list[dict[str, Any]]
    study: dict[str, Any]


def plan(
    study: StudySource,
    out: str | PathLike[str] | None = None,
    *,
    areas: TableSource | None = None,
    stand_in: TableSource | None = None,
    pure: bool = False,
    progress: bool = False,
) -> PlanReport:
    """Choose the tables to measure and their shares of the budget. The records are not opened.

    Args:
        study: A `Study`, its settings as a dictionary, or its path. With targets and no budget, it gets the smallest
            rho that meets them.
        out: A new file to save the planned study in.
        areas: A path or a data frame, in place of the study's file of areas.
        stand_in: Public data in the layout of the records, such as the last census. By default one is invented.
        pure: Find the smallest epsilon, in place of a rho.
        progress: Show progress on standard error.

    Raises:
        InputError: The study is faulty, its targets cannot be met, or the stand-in is the confidential records.

    Examples:
        >>> study = tv.Study.example().with_settings(measure=None)
        >>> "ward" in study.with_settings(**tv.plan(study)["study"]).settings["measure"]
        True
    """
    loaded = load_study(study, areas)
    if pure and (loaded.settings.privacy.has_budget or loaded.settings.privacy.delta):
        raise InputError("`pure=True` is for a study whose [privacy] gives no budget and no delta.")
    if out is not None:
        require_new(Path(out))
    records_beside(study, None, stand_in)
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


def records_beside(
    study: StudySource | None, records: TableSource | None, stand_in: TableSource | None
) -> TableSource | None:
    """The records to use. With a stand-in, those inside a `Study` are left unopened, and may not be the stand-in."""
    if stand_in is None:
        return records_of(study, records)
    _require_other(stand_in, records_of(study, None))
    return records


def read_stand_in(study: PublicStudy, source: TableSource) -> Records:
    file = study.settings.records.file
    _require_other(source, study.document.folder / file if file else None)
    return read_records(study, source, role="stand-in")


def _require_other(stand_in: TableSource, records: TableSource | None) -> None:
    is_same = stand_in is records
    if isinstance(stand_in, str | PathLike) and isinstance(records, str | PathLike):
        given, own = Path(stand_in).resolve(), Path(records).resolve()
        is_same = given.exists() and own.exists() and (own.samefile(given) or given.is_relative_to(own))
    if is_same:
        raise InputError(
            "The stand-in is the confidential records. Settings tuned on them would lie outside the guarantee."
        )
