"""The `audit` function: what published tables give away, found without any confidential data."""

import json
from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import dataclass, replace
from os import PathLike
from pathlib import Path
from typing import NamedTuple

import polars as pl

from tallyveil.disclosure.attacks.attack import RECONSTRUCTION, SECONDS, VARIABILITY
from tallyveil.disclosure.attacks.audit_page import audit_page
from tallyveil.disclosure.attacks.contradictions import contradictions
from tallyveil.disclosure.attacks.findings import (
    NOTICE,
    SOURCE,
    AuditFigures,
    AuditFindings,
    HowRead,
    SetFindings,
    worst_first,
)
from tallyveil.disclosure.attacks.proofs import COLUMNS, all_solutions, cell_ranges, certain_records, narrowed
from tallyveil.disclosure.attacks.reconstruct import reconstruct
from tallyveil.disclosure.attacks.variability import solution_variability
from tallyveil.disclosure.solving.cp_sat import TimeBudget
from tallyveil.disclosure.tables.columns import PLACES, columns_of
from tallyveil.disclosure.tables.entries import PublisherRules
from tallyveil.disclosure.tables.layouts.discovery import find_tables
from tallyveil.disclosure.tables.layouts.found_table import Hints, quoted
from tallyveil.disclosure.tables.layouts.table_sets import TableSet, group_tables, reading_in_words
from tallyveil.disclosure.tables.own_tables import in_declared_order
from tallyveil.disclosure.tables.parsing import read_published
from tallyveil.disclosure.tables.published import MOST_PEOPLE, Published
from tallyveil.disclosure.tables.selection import PRESETS
from tallyveil.disclosure.tables.writing import require_free_names
from tallyveil.errors import InputError, refuse_any
from tallyveil.files.layout import LAYOUT
from tallyveil.files.publishing import private_folder
from tallyveil.files.reader import TableSource
from tallyveil.files.writer import write_table
from tallyveil.progress import progress_bar
from tallyveil.releases.stored import protection_of, tables_file
from tallyveil.report.notebook import summary_html
from tallyveil.study.public import StudySource, load_study
from tallyveil.study.validation import listed, require_among

REPORT, FIGURES, CELLS, CERTAIN, SOLUTIONS = "audit.html", "audit.json", "cells.csv", "certain.csv", "solutions.csv"
DRAWS = 3
INFERRED = "With no study, the labels in each column were taken to be all that there are."


@dataclass(frozen=True)
class Audit:
    """The result of `audit`. It may show what the tables were meant to hide, so treat it as confidential."""

    figures: AuditFigures
    cells: pl.DataFrame  # the range of each hidden or inexact cell
    certain: pl.DataFrame  # records that are in every solution
    reconstruction: pl.DataFrame  # one solution
    variability: pl.DataFrame
    solutions: pl.DataFrame | None  # several solutions, if the tables are small

    def _repr_html_(self) -> str:
        facts = {"Notice": NOTICE, "Summary": " ".join(self.figures["summary"]), "Report": self.figures["report"]}
        return summary_html("Audit", facts, worst_first(self.cells))


class _AuditedSet(NamedTuple):
    """Tables that count the same records."""

    name: str
    published: Published
    doubts: list[str] | None  # reasons to think that they were misread, or None if tallyveil wrote them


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
    """Find the range of each hidden cell, the records that are certain, and any totals that do not add up.

    What the options leave open about a table's layout is inferred from the table, and the summary says how.

    Args:
        tables: A file or a data frame, wide or long, a list of them, or the output of `protect` or `import sf1`.
        study: Declares the areas and attributes, which are otherwise those that the labels name.
        out: A new folder for the confidential report. By default nothing is written.
        total: Labels that are totals.
        not_total: Labels that only seem to be totals.
        labels: The columns that hold labels.
        together: Whether all the tables, including every sheet of a workbook, count the same records.
        preset: Keep only the tables of "sf1" or "sf1-blocks".
        hidden_at_least: The least that a hidden count can be under the publisher's rules.
        hidden_at_most: The most that a hidden count can be.
        within: How far rounding or noise may have moved each count.
        decimals: The number of decimals to which means and medians were rounded.
        solutions: How many solutions to list, if the tables are small.
        time_limit: Seconds of solving for each stage.
        areas: The public list of areas, in place of the study's.
        progress: Show progress on standard error.

    Raises:
        InputError: An option is faulty, or a table cannot be read or is too large to solve.

    Examples:
        >>> table = pl.DataFrame({"sex": ["f", "m", "Total"], "count": ["x", "7", "9"]})
        >>> tv.audit(table).cells.select("sex", "low", "high", "finding").row(0)
        ('f', 2, 2, 'exposed')
    """
    most = MOST_PEOPLE if hidden_at_most is None else hidden_at_most
    if not 0 <= hidden_at_least <= most <= MOST_PEOPLE:
        raise InputError("Hidden cells must be at least 0, and at most no less than that.")
    faults = {
        "`within=` must be 0 or more.": not 0 <= within <= MOST_PEOPLE,
        "There can be from 0 to 9 decimals.": not 0 <= (decimals or 0) <= 9,
        "From 0 to 1,000 solutions can be listed.": not 0 <= solutions <= 1000,
        "The time limit must be 0 seconds or more.": not time_limit >= 0,
    }
    refuse_any(faults)
    if preset is not None:
        require_among(preset, list(PRESETS), "a preset")
    sources = list(tables) if isinstance(tables, list | tuple) else [tables]
    totals, not_totals = ([each] if isinstance(each, str) else list(map(str, each)) for each in (total, not_total))
    hints = Hints(
        None, PublisherRules(hidden_at_least, hidden_at_most, within, decimals), totals, not_totals, listed(labels)
    )
    with nullcontext(None) if out is None else private_folder(out) as folder:
        with progress_bar("Reading", None, progress):
            files = [tables_file(source) for source in sources]
            declared = study if study is not None else next((file.with_name(LAYOUT) for file in files if file), None)
            if declared is not None:
                hints = replace(hints, study=in_declared_order(load_study(declared, areas)))
            notes = [rule for source in sources if (rule := protection_of(source).get("rule"))]
            sources = [file or source for file, source in zip(files, sources, strict=True)]
            is_own = len(sources) == 1 and bool(files[0] or preset)
            if preset and not is_own:
                raise InputError("A preset takes one folder, that of `import sf1`.")
            if is_own:
                sets, reading = _read_own(sources[0], hints, preset)
            else:
                sets, reading = _read_any(sources, hints, together, time_limit)
        with progress_bar("Solving", None, progress):
            parts = [_examine(each, solutions, time_limit) for each in sets]
        findings = AuditFindings(parts, reading, notes if hints.study else [INFERRED])
        listings = [part.listing() for part in parts]
        result = Audit(
            findings.figures(folder and folder / REPORT),
            findings.cells,
            findings.joined(part.certain for part in parts),
            findings.joined(part.found.published.study.as_frame(part.found.records) for part in parts),
            findings.joined(part.variability for part in parts),
            None if all(each is None for each in listings) else findings.joined(listings),
        )
        if folder:
            _write(folder, result)
            (folder / REPORT).write_text(audit_page(findings), encoding="utf-8")
    return result


def _read_own(source: TableSource, hints: Hints, preset: str | None) -> tuple[list[_AuditedSet], HowRead]:
    """Read tables that tallyveil wrote. Their layout is known, and they may be too large to hold as text."""
    if hints.study is None:
        raise InputError(f'The preset "{preset}" needs the tables that `import sf1` writes.')
    published, columns = read_published(source, hints.study, hints.reading, preset), columns_of(source, hints.study)
    name = Path(source).name if isinstance(source, str | PathLike) else "tables"
    labels = columns.areas + columns.variables
    totals = [{"column": column, "label": "", "because": "blank"} for column in columns.variables]
    account = {"name": name, "labels": labels, "totals": totals, "left_aside": [], "remarks": [], "group": 1}
    words = f"In {name}, the labels are under {quoted(labels)}. A blank label was taken as a total."
    return [_AuditedSet(name, published, None)], HowRead([words], [account], [])


def _read_any(
    sources: list[TableSource], hints: Hints, together: bool | None, seconds: float
) -> tuple[list[_AuditedSet], HowRead]:
    """Find the tables in sources of any layout, and group those that count the same records."""

    def is_consistent(group: TableSet) -> bool:
        return not reconstruct(group.published(hints.study, hints.reading), 1, 0, seconds).contradictory.any()

    tables, without_tables = find_tables(sources, hints)
    groups = group_tables(tables, hints, together, is_consistent)
    accounts = [{**table.account(), "group": at} for at, group in enumerate(groups, 1) for table in group.tables]
    sets = [_AuditedSet(group.name, group.published(hints.study, hints.reading), group.every_doubt) for group in groups]
    return sets, HowRead(list(reading_in_words(groups, without_tables)), accounts, without_tables)


def _examine(tables: _AuditedSet, solutions: int, seconds: float) -> SetFindings:
    study = tables.published.study
    require_free_names(study, [*COLUMNS, SOURCE, "solution", *(PLACES if study.tree.leaves > 1 else ())])
    found = reconstruct(tables.published, DRAWS, 0, seconds)
    clashes = contradictions(found.equations, found.contradictory, seconds)
    listing = all_solutions(found, solutions, seconds) if solutions else None
    if listing and listing[1]:
        found = narrowed(found, listing[0])
    cells = cell_ranges(found.published, found.contradictory, TimeBudget(seconds))
    certain, variability = certain_records(found, seconds), solution_variability(found, seconds)
    findings = SetFindings(tables.name, found, clashes, cells, certain, variability, listing)
    return findings if tables.doubts is None else findings.doubting(tables.doubts)


def _write(folder: Path, result: Audit) -> None:
    for name, table in ((CELLS, result.cells), (CERTAIN, result.certain), (SOLUTIONS, result.solutions)):
        if table is not None:
            write_table(table, folder / name, confidential=True)
    for name, table in ((RECONSTRUCTION, result.reconstruction), (VARIABILITY, result.variability)):
        table.write_parquet(folder / name, metadata={"notice": NOTICE})
    (folder / FIGURES).write_text(json.dumps(result.figures, indent=2), encoding="utf-8")
