"""What published tables give away, with no confidential data."""

import json
import math
from contextlib import nullcontext
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from tallyveil.arrays import Histograms, entries_of
from tallyveil.attacks.audit_page import NOTICE, AuditFindings, audit_page
from tallyveil.attacks.auditor import COLUMNS, all_solutions, cell_ranges, certain_records, narrowed
from tallyveil.attacks.contradictions import contradictions
from tallyveil.attacks.reconstruct import Reconstruction, reconstruct
from tallyveil.attacks.variability import variability
from tallyveil.errors import refuse_any
from tallyveil.pipeline.attack import RECONSTRUCTION, SECONDS, VARIABILITY
from tallyveil.pipeline.layout import LAYOUT
from tallyveil.pipeline.private import private_folder
from tallyveil.pipeline.protected import in_declared_order, protection_of, tables_file
from tallyveil.progress import progress_bar
from tallyveil.report.files import write_table
from tallyveil.solving.solver import Clock
from tallyveil.study.document import StudySource
from tallyveil.study.reader import TableSource
from tallyveil.study.references import require_among
from tallyveil.study.study import load_study
from tallyveil.tables.choice import PRESETS
from tallyveil.tables.columns import PLACES, inferred_study
from tallyveil.tables.entries import Reading
from tallyveil.tables.published import MOST_PEOPLE
from tallyveil.tables.reading import read_published
from tallyveil.tables.writing import require_free_names

REPORT, FIGURES, CELLS, CERTAIN, SOLUTIONS = "audit.html", "audit.json", "cells.csv", "certain.csv", "solutions.csv"
DRAWS = 3
INFERRED = "With no study, the labels in each column were taken to be all that there are."


@dataclass(frozen=True)
class Audit:
    figures: dict[str, Any]
    cells: pl.DataFrame  # the range of each hidden or inexact cell
    certain: pl.DataFrame  # records that are in every solution
    reconstruction: pl.DataFrame  # one solution
    variability: pl.DataFrame
    solutions: pl.DataFrame | None  # several, for small tables


def audit(
    tables: "TableSource",
    *,
    study: StudySource | None = None,
    out: str | PathLike[str] | None = None,
    preset: str | None = None,
    hidden_at_least: int = 0,
    hidden_at_most: int | None = None,
    within: int = 0,
    decimals: int | None = None,
    solutions: int = 10,
    time_limit: float = SECONDS,
    areas: "TableSource | None" = None,
    progress: bool = False,
) -> Audit:
    """Work out the range of each hidden cell, the records that are certain, and any sum that fails.

    `tables` has a row for each cell, or is the folder of `protect` or `import sf1`. `study` declares its areas and
    attributes, which are otherwise those that the rows name. The other options state the publisher's rules.
    """
    most = MOST_PEOPLE if hidden_at_most is None else hidden_at_most
    refuse_any(
        {
            "Hidden cells must be at least 0, and at most no less than that.": not 0
            <= hidden_at_least
            <= most
            <= MOST_PEOPLE,
            "`within` must be 0 or more.": not 0 <= within <= MOST_PEOPLE,
            "There can be from 0 to 9 decimals.": not 0 <= (decimals or 0) <= 9,
            "From 0 to 1,000 solutions can be listed.": not 0 <= solutions <= 1000,
            "The time limit must be 0 seconds or more.": math.isnan(time_limit) or time_limit < 0,
        }
    )
    if preset is not None:
        require_among(preset, list(PRESETS), "a preset")
    with nullcontext(None) if out is None else private_folder(out) as folder:
        with progress_bar("Reading", None, progress):
            file, about = tables_file(tables), protection_of(tables)
            source = file.with_name(LAYOUT) if file and study is None else study
            layout = inferred_study(tables) if source is None else in_declared_order(load_study(source, areas))
            require_free_names(layout, [*COLUMNS, "solution", *(PLACES if layout.tree.leaves > 1 else ())])
            reading = Reading(hidden_at_least, hidden_at_most, within, decimals)
            published = read_published(file or tables, layout, reading, preset)
        with progress_bar("Solving", None, progress):
            found = reconstruct(published, DRAWS, 0, time_limit)
            clashes = contradictions(found.equations, found.contradictory, time_limit)
            listing = all_solutions(found, solutions, time_limit) if solutions else None
            if listing and listing[1]:
                found = narrowed(found, listing[0])
            findings = AuditFindings(
                found,
                published.missed_by(found.records),
                clashes,
                cell_ranges(found.equations.published, found.contradictory, Clock(time_limit)),
                certain_records(found, time_limit),
                variability(found, time_limit),
                None if listing is None else (len(listing[0]), listing[1]),
                [*filter(None, [about.get("rule")]), *[INFERRED] * (source is None)],
            )
        result = Audit(
            {"report": folder and str(folder / REPORT), **findings.figures()},
            findings.cells,
            findings.certain,
            layout.as_frame(found.records),
            findings.variability,
            None if listing is None else _listing(found, listing[0]),
        )
        if folder:
            _write(folder, result)
            (folder / REPORT).write_text(audit_page(findings), encoding="utf-8")
    return result


def _listing(found: Reconstruction, solutions: list[Histograms]) -> pl.DataFrame:
    places, classes, counts = entries_of(*solutions)
    numbers = pl.Series("solution", np.arange(1, len(solutions) + 1).repeat([each.nnz for each in solutions]))
    labels = [*found.equations.describe_places(places), *found.equations.classes.labels(classes)]
    return pl.DataFrame([numbers, *labels, pl.Series("count", counts)])


def _write(folder: Path, result: Audit) -> None:
    for name, table in ((CELLS, result.cells), (CERTAIN, result.certain), (SOLUTIONS, result.solutions)):
        if table is not None:
            write_table(table, folder / name, confidential=True)
    for name, table in ((RECONSTRUCTION, result.reconstruction), (VARIABILITY, result.variability)):
        table.write_parquet(folder / name, metadata={"notice": NOTICE})
    (folder / FIGURES).write_text(json.dumps(result.figures, indent=2), encoding="utf-8")
