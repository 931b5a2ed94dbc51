"""What published tables give away, with no confidential data."""

import json
import math
from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import dataclass, replace
from os import PathLike
from pathlib import Path
from typing import Any, NamedTuple

import polars as pl

from tallyveil.disclosure.attacks.attack import RECONSTRUCTION, SECONDS, VARIABILITY
from tallyveil.disclosure.attacks.audit_page import NOTICE, SOURCE, AuditFindings, audit_page, examine
from tallyveil.disclosure.attacks.proofs import COLUMNS
from tallyveil.disclosure.attacks.reconstruct import reconstruct
from tallyveil.disclosure.tables.columns import PLACES, columns_of
from tallyveil.disclosure.tables.entries import Reading
from tallyveil.disclosure.tables.folders import in_declared_order
from tallyveil.disclosure.tables.layouts.finding import find_tables
from tallyveil.disclosure.tables.layouts.found_table import Hints, quoted
from tallyveil.disclosure.tables.layouts.table_sets import TableSet, group_tables, reading_in_words
from tallyveil.disclosure.tables.published import MOST_PEOPLE, Published
from tallyveil.disclosure.tables.reading import read_published
from tallyveil.disclosure.tables.selection import PRESETS
from tallyveil.disclosure.tables.writing import require_free_names
from tallyveil.errors import InputError, refuse_any
from tallyveil.files.layout import LAYOUT
from tallyveil.files.publishing import private_folder
from tallyveil.files.reader import TableSource
from tallyveil.files.writer import write_table
from tallyveil.progress import progress_bar
from tallyveil.releases.stored import protection_of, tables_file
from tallyveil.study.public import StudySource, load_study
from tallyveil.study.validation import listed, require_among

REPORT, FIGURES, CELLS, CERTAIN, SOLUTIONS = "audit.html", "audit.json", "cells.csv", "certain.csv", "solutions.csv"
INFERRED = "With no study, the labels in each column were taken to be all that there are."


@dataclass(frozen=True)
class Audit:
    figures: dict[str, Any]
    cells: pl.DataFrame  # the range of each hidden or inexact cell
    certain: pl.DataFrame  # records that are in every solution
    reconstruction: pl.DataFrame  # one solution
    variability: pl.DataFrame
    solutions: pl.DataFrame | None  # several, for small tables


class _Read(NamedTuple):
    parts: list[tuple[str, Published, list[str] | None]]  # each one's name, and any doubts unless it is our own
    in_words: list[str]
    figures: dict[str, Any]


def audit(
    tables: TableSource | Sequence[TableSource],
    *,
    study: StudySource | None = None,
    out: str | PathLike[str] | None = None,
    total: str | Sequence[str] = (),
    not_total: str | Sequence[str] = (),
    labels: str | Sequence[str] = (),
    together: bool | None = None,
    preset: str | None = None,
    hidden_at_least: int = 0,
    hidden_at_most: int | None = None,
    within: int = 0,
    decimals: int | None = None,
    solutions: int = 10,
    time_limit: float = SECONDS,
    areas: TableSource | None = None,
    progress: bool = False,
) -> Audit:
    """Work out the range of each hidden cell, the records that are certain, and any sum that fails.

    `tables` is a file or a data frame, a list of them, or the folder of `protect` or `import sf1`. A table may be wide
    or have a row for each cell, and every sheet of a workbook is read. `study` declares the areas and attributes,
    which are otherwise those that the labels name.

    `total` and `not_total` name labels that are totals or are not, and `labels` the columns that hold labels.
    `together` says whether all the tables count the same records. What these leave open is worked out from the
    tables, and the summary says how. The other options state the publisher's rules.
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
    sources = list(tables) if isinstance(tables, list | tuple) else [tables]
    totals, not_totals = ([each] if isinstance(each, str) else list(map(str, each)) for each in (total, not_total))
    hints = Hints(None, Reading(hidden_at_least, hidden_at_most, within, decimals), totals, not_totals, listed(labels))
    with nullcontext(None) if out is None else private_folder(out) as folder:
        with progress_bar("Reading", None, progress):
            files = [tables_file(source) for source in sources]
            declared = study if study is not None else next((file.with_name(LAYOUT) for file in files if file), None)
            if declared is not None:
                hints = replace(hints, study=in_declared_order(load_study(declared, areas)))
            notes = [rule for source in sources if (rule := protection_of(source).get("rule"))]
            sources = [file or source for file, source in zip(files, sources, strict=True)]
            is_own = len(sources) == 1 and bool(files[0] or preset)
            refuse_any({"A preset takes one folder, that of `import sf1`.": preset and not is_own})
            read = _read_own(sources[0], hints, preset) if is_own else _read_any(sources, hints, together, time_limit)
        with progress_bar("Solving", None, progress):
            parts = []
            for name, published, doubts in read.parts:
                has_areas = published.study.tree.leaves > 1
                require_free_names(published.study, [*COLUMNS, SOURCE, "solution", *(PLACES if has_areas else ())])
                part = examine(name, published, solutions, time_limit)
                parts.append(part if doubts is None else part.doubting(doubts))
        findings = AuditFindings(parts, read.in_words, notes if hints.study else [INFERRED])
        listings = [part.listing() for part in parts]
        result = Audit(
            {"report": folder and str(folder / REPORT), **findings.figures(), **read.figures},
            findings.cells,
            findings.joined(part.certain for part in parts),
            findings.joined(part.published.study.as_frame(part.found.records) for part in parts),
            findings.joined(part.variability for part in parts),
            None if all(each is None for each in listings) else findings.joined(listings),
        )
        if folder:
            _write(folder, result)
            (folder / REPORT).write_text(audit_page(findings), encoding="utf-8")
    return result


def _read_own(source: TableSource, hints: Hints, preset: str | None) -> _Read:
    """Tables that tallyveil wrote leave nothing to guess, and may be too large to hold as text."""
    if hints.study is None:
        raise InputError(f'The preset "{preset}" needs the tables that `import sf1` writes.')
    published, columns = read_published(source, hints.study, hints.reading, preset), columns_of(source, hints.study)
    name, labels = (
        Path(source).name if isinstance(source, str | PathLike) else "tables",
        columns.areas + columns.variables,
    )
    totals = [{"column": column, "label": "", "because": "blank"} for column in columns.variables]
    account = {"name": name, "labels": labels, "totals": totals, "left_aside": [], "remarks": [], "group": 1}
    words = f"In {name}, the labels are under {quoted(labels)}. A blank label was taken as a total."
    return _Read([(name, published, None)], [words], {"tables": [account], "without_tables": []})


def _read_any(sources: list[TableSource], hints: Hints, together: bool | None, seconds: float) -> _Read:
    def is_consistent(group: TableSet) -> bool:
        return not reconstruct(group.published(hints.study, hints.reading), 1, 0, seconds).contradictory.any()

    tables, without_tables = find_tables(sources, hints)
    groups = group_tables(tables, hints, together, is_consistent)
    accounts = [{**table.account(), "group": at} for at, group in enumerate(groups, 1) for table in group.tables]
    return _Read(
        [(group.name, group.published(hints.study, hints.reading), group.every_doubt) for group in groups],
        list(reading_in_words(groups, without_tables)),
        {"tables": accounts, "without_tables": without_tables},
    )


def _write(folder: Path, result: Audit) -> None:
    for name, table in ((CELLS, result.cells), (CERTAIN, result.certain), (SOLUTIONS, result.solutions)):
        if table is not None:
            write_table(table, folder / name, confidential=True)
    for name, table in ((RECONSTRUCTION, result.reconstruction), (VARIABILITY, result.variability)):
        table.write_parquet(folder / name, metadata={"notice": NOTICE})
    (folder / FIGURES).write_text(json.dumps(result.figures, indent=2), encoding="utf-8")
