"""Reading protected counts of any origin for the areas of a study, so that they can be compared with the truth."""

from collections.abc import Iterator
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import NamedTuple

import numpy as np
import polars as pl
from scipy.sparse import csr_array

from tallyveil.arrays import Histograms, Ints, first_members
from tallyveil.assess.counts import Counts, Kind
from tallyveil.disclosure.attacks.reconstruct import reconstruct
from tallyveil.disclosure.tables.classes import classes_of
from tallyveil.disclosure.tables.own_tables import is_tables, read_tables_of
from tallyveil.disclosure.tables.published import Cells, Published, Questions, answers, whole_tables
from tallyveil.errors import InputError
from tallyveil.files.reader import TableSource, read_batches, read_headings
from tallyveil.releases.release import Release
from tallyveil.releases.stored import is_release, protection_of
from tallyveil.report.wording import guarantee_in_words
from tallyveil.spill import gathered
from tallyveil.study.public import PublicStudy
from tallyveil.study.schema import Table

SOLVER_SECONDS = 20


class Compared(NamedTuple):
    name: str
    counts: Counts
    notes: list[str]
    design: str = ""  # the settings that runs of one method share, besides their name


def read_compared(study: PublicStudy, source: TableSource, name: str | None) -> Compared:
    """Read a release, published tables or a table of counts. Without a `name`, the source supplies one."""
    if isinstance(source, str | PathLike) and _is_released_counts(source):
        compared = _from_release(study, source, name)
    else:
        file_name = Path(source).name.partition(".")[0] if isinstance(source, str | PathLike) else "counts"
        if is_tables(source):
            compared = _from_tables(study, source, name, file_name)
        else:
            compared = _from_counts(study, source, name or file_name)
    absent = [each for each in study.settings.attributes if compared.counts.table(study.schema.table(each)) is None]
    if absent:
        compared.notes.append(
            f"{compared.name} does not have the study's {', '.join(absent)}, so tables of those are left out for it."
        )
    return compared


def is_published_tables(source: TableSource) -> bool:
    """Whether the source holds published tables, as opposed to counts for every cell of the finest areas."""
    return not _is_released_counts(source) and is_tables(source)


def _is_released_counts(source: TableSource) -> bool:
    return not source.is_protected_tables if isinstance(source, Release) else is_release(source)


def _from_release(study: PublicStudy, source: str | PathLike[str], name: str | None) -> Compared:
    release, where = Release.open(source), "The release" if isinstance(source, Release) else source
    own, statement, finest = release.study, release.statement, study.codes.name
    if own.codes.name != finest:
        raise InputError(f"{where} is by {own.codes.name}, and the study by {finest}.")
    listed = study.leaves_in(own) >= 0
    if not (listed.any() if statement.get("imported") else listed.all()):  # Imported microdata lists no empty areas.
        missing = study.codes[int(listed.argmin())]
        raise InputError(f'{where} has no {finest} "{missing}". Is it a release of this study?')
    counts = release.histograms_for(study)
    design = "" if name else own.settings.model_dump_json(include={"privacy", "measure", "regroup", "exact", "link"})
    name = name or statement["estimator"] or statement["title"] or "release"
    notes = [f"{name}: {guarantee_in_words(statement)}."] if "definition" in statement else []
    if outside := release.scan().select(pl.sum("count")).collect().item() - counts.sum():
        notes.append(f"{name} has {outside:,} records in areas that the study does not list. They are left out.")
    return Compared(name, Counts(own.schema, counts), notes, design)


def _from_tables(study: PublicStudy, source: TableSource, name: str | None, file_name: str) -> Compared:
    published, about = read_tables_of(study, source), protection_of(source)
    fitted = reconstruct(published, 1, 0, SOLVER_SECONDS).records[study.leaves_in(published.study)]
    design, name = "" if name else about.get("rule", ""), name or about.get("method") or file_name
    notes = [f"{name}: {about['rule']} It is not differentially private."] if about else []
    notes.append(
        f"{name} hides {published.hidden:,} of its {published.cells:,} cells. A count that it does not show is "
        "taken from the best fit to those that it does."
    )
    return Compared(name, ShownCounts(study.schema, fitted, study=study, published=published), notes, design)


def _from_counts(study: PublicStudy, source: TableSource, name: str) -> Compared:
    """Read a table in the layout of `counts.parquet`, or with a row for each record. It may break the study's rules."""
    finest, schema = study.codes.name, study.schema
    columns = [finest, *study.settings.attributes]
    has_counts = "COUNT" in read_headings(source, columns, "counts")

    def entries() -> Iterator[tuple[Ints, Ints, Ints]]:
        for sheet in read_batches(source, [*columns, "count"] if has_counts else columns, "counts"):
            cells, leaves = schema.cells_of(sheet), sheet.areas(finest, study.index)
            yield leaves, cells, sheet.whole_numbers("count") if has_counts else np.ones_like(cells)

    counts = Counts(schema, gathered(entries(), np.array([0, study.tree.leaves]), schema.size, None))
    notes = [] if has_counts else [f"{name} has no column called count, so each row is one record."]
    return Compared(name, counts, notes)


@dataclass(frozen=True, kw_only=True)
class ShownCounts(Counts):
    """What a careful reader takes from published tables: each count as shown, or else its best fit.

    `leaves` holds the best fit, in the order of the study's leaves.
    """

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
        counts = shown_or_fitted(self.published, fitted, kind.name, whole_tables(layout.schema, [table]))
        first_leaves = self.study.leaves_in(layout)[first_members(kind.members)]
        return csr_array(counts).astype(np.int64)[layout.area_of(kind.name)[first_leaves]]


def shown_or_fitted(published: Published, fitted: Histograms, kind: str, questions: Questions) -> Cells:
    """Answer the questions with each count that the tables show, and take the others from the `fitted` records."""
    result = answers(published.study, kind, questions, fitted)
    for grid in published.grids:
        if grid.kind == kind:
            among = questions.among(grid.questions)
            own, theirs = np.flatnonzero(among >= 0), among[among >= 0]
            result[:, own] = np.where(grid.is_shown[:, theirs], grid.shown[:, theirs], result[:, own])
    return result
