"""Reading protected counts of any origin, for the areas of a study.

What a careful reader would take from protected tables: each count as shown, or else its best fit.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import NamedTuple

import numpy as np
import polars as pl
from scipy.sparse import csr_array

from tallyveil.arrays import Histograms, Ints
from tallyveil.assess.counts import Counts, Kind
from tallyveil.disclosure.attacks.reconstruct import reconstruct
from tallyveil.disclosure.tables.classes import classes_of
from tallyveil.disclosure.tables.folders import is_tables, read_tables_of
from tallyveil.disclosure.tables.published import Cells, Published, Questions, answers, whole_tables
from tallyveil.errors import InputError
from tallyveil.files.codes import CodeIndex
from tallyveil.files.layout import AREAS, COUNTS
from tallyveil.files.reader import TableSource, read_batches, read_headings
from tallyveil.releases.stored import is_release, open_release, protection_of, released_entries
from tallyveil.report.wording import guarantee_in_words
from tallyveil.spill import gathered
from tallyveil.study.document import open_document
from tallyveil.study.public import PublicStudy, read_settings
from tallyveil.study.schema import Schema, Table

SOLVER_SECONDS = 20


def filled(published: Published, fitted: Histograms, kind: str, questions: Questions) -> Cells:
    result = answers(published.study, kind, questions, fitted)
    for grid in published.grids:
        if grid.kind == kind:
            among = questions.among(grid.questions)
            own, theirs = np.flatnonzero(among >= 0), among[among >= 0]
            result[:, own] = np.where(grid.is_shown[:, theirs], grid.shown[:, theirs], result[:, own])
    return result


@dataclass(frozen=True, kw_only=True)
class ShownCounts(Counts):
    """`leaves` is the best fit, in the order of the study's leaves."""

    study: PublicStudy
    published: Published
    is_fit = True

    def table(self, table: Table) -> Histograms | None:
        covered = {attribute.axis for attribute in classes_of(self.published).covered}
        return super().table(table) if {variable.axis for variable in table.variables} <= covered else None

    def by_area(self, kind: Kind, table: Table) -> Histograms | None:
        layout = self.published.study
        grids = (grid for grid in self.published.grids if grid.kind == kind.name)
        if not any(table == each for grid in grids for each, _, _ in grid.questions.tables):
            return super().by_area(kind, table)
        fitted = self.leaves[layout.leaves_in(self.study)]
        counts = filled(self.published, fitted, kind.name, whole_tables(layout.schema, [table]))
        first_leaves = self.study.leaves_in(layout)[kind.members.indices[kind.members.indptr[:-1]]]
        return csr_array(counts).astype(np.int64)[layout.area_of(kind.name)[first_leaves]]


class Compared(NamedTuple):
    name: str
    counts: Counts
    notes: list[str]
    design: str = ""  # what runs of one method have in common, besides the name


def read_compared(study: PublicStudy, source: TableSource, name: str | None) -> Compared:
    path = Path(source) if isinstance(source, str | PathLike) else None
    if path and is_release(path):
        return _release(study, path, name)
    plain_name = path.name.partition(".")[0] if path else "counts"
    return _shown(study, source, name, plain_name) if is_tables(source) else _table(study, source, name or plain_name)


def _shown(study: PublicStudy, source: TableSource, name: str | None, plain_name: str) -> Compared:
    published, about = read_tables_of(study, source), protection_of(source)
    fitted = reconstruct(published, 1, 0, SOLVER_SECONDS).records[study.leaves_in(published.study)]
    design, name = "" if name else about.get("rule", ""), name or about.get("method") or plain_name
    counts = ShownCounts(study.schema, fitted, study=study, published=published)
    notes = [
        *([f"{name}: {about['rule']} It is not differentially private."] if about else []),
        f"{name} hides {published.hidden:,} of its {published.cells:,} cells. A count that it does not show is "
        "taken from the best fit to those that it does.",
    ]
    return Compared(name, counts, notes + _lacking(study, counts, name), design)


def _release(study: PublicStudy, path: Path, name: str | None) -> Compared:
    folder, statement = open_release(path)
    (settings, schema), finest = read_settings(open_document(folder)), study.codes.name
    if settings.areas.levels[-1] != finest:
        raise InputError(f"{path} is by {settings.areas.levels[-1]}, and the study by {finest}.")
    listed = (
        CodeIndex(pl.read_parquet(folder / AREAS, columns=[finest], glob=False)[finest]).positions(study.codes) >= 0
    )
    if not (listed.any() if statement.get("imported") else listed.all()):  # microdata lists no empty areas
        raise InputError(
            f'{path} has no {finest} "{study.codes[int(listed.argmin())]}". Is it a release of this study?'
        )
    counts = _counts(study, schema, released_entries(folder, schema, study))
    design = "" if name else settings.model_dump_json(include={"privacy", "measure", "regroup", "exact", "link"})
    name = name or statement["estimator"] or statement["title"]
    notes = [f"{name}: {guarantee_in_words(statement)}."] if "definition" in statement else []
    if (
        outside := pl.scan_parquet(folder / COUNTS, glob=False).select(pl.sum("count")).collect().item()
        - counts.leaves.sum()
    ):
        notes.append(f"{name} has {outside:,} records in areas that the study does not list. They are left out.")
    return Compared(name, counts, notes + _lacking(study, counts, name), design)


def _table(study: PublicStudy, source: TableSource, name: str) -> Compared:
    """In the layout of `counts.parquet`, or with a row a record. It need not keep the study's rules."""
    finest = study.codes.name
    columns = [finest, *study.settings.attributes]
    counted = "COUNT" in read_headings(source, columns, "counts")

    def entries() -> Iterator[tuple[Ints, Ints, Ints]]:
        for sheet in read_batches(source, columns + ["count"] * counted, "counts"):
            cells = study.schema.cells_of(sheet)
            yield (
                sheet.areas(finest, study.index),
                cells,
                sheet.whole_numbers("count") if counted else np.ones_like(cells),
            )

    return Compared(
        name,
        _counts(study, study.schema, entries()),
        [f"{name} has no column called count, so each row is one record."] * (not counted),
    )


def _counts(study: PublicStudy, schema: Schema, entries: Iterator[tuple[Ints, Ints, Ints]]) -> Counts:
    return Counts(schema, gathered(entries, np.array([0, study.tree.leaves]), schema.size, None))


def _lacking(study: PublicStudy, counts: Counts, name: str) -> list[str]:
    absent = [each for each in study.settings.attributes if counts.table(study.schema.table(each)) is None]
    return [f"{name} does not have the study's {', '.join(absent)}, so tables of those are left out for it."] * bool(
        absent
    )
