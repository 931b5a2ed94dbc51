"""Read records into histograms, refusing any that do not fit the study."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from os import PathLike
from pathlib import Path

import numpy as np
import polars as pl

from tallyveil.arrays import Floats, Histograms, Ints, histograms
from tallyveil.errors import InputError
from tallyveil.files.codes import THOUSANDS_OR_DECIMALS, folded
from tallyveil.files.reader import TableSource, read_batches, table_files
from tallyveil.files.sheet import MAX_COUNT, Sheet
from tallyveil.records.capping import capped
from tallyveil.records.conflicts import Batch, refuse_broken_bounds, refuse_structural_zeros
from tallyveil.records.mapping import ColumnMapper
from tallyveil.spill import gathered
from tallyveil.study.partition import parts_of
from tallyveil.study.public import PublicStudy, named_file
from tallyveil.study.settings import NO_WEIGHTS, WEIGHT


@dataclass(frozen=True)
class Records:
    truth: Histograms  # a row for each leaf
    every_row: Histograms  # like `truth`, but including the rows beyond a person's cap
    people: int  # each counted once, if there is an identifier
    files: list[Path]
    notes: list[str] = field(default_factory=list)  # confidential, and for the curator alone
    dropped: pl.DataFrame | None = None  # the rows beyond a person's cap
    source: TableSource | None = None  # None for synthetic records


@dataclass(frozen=True)
class RecordRows:
    leaves: Ints
    cells: Ints
    counts: Ints
    numbers: dict[str, Floats]  # NaN where a value is missing

    def at(self, rows: slice | Ints) -> RecordRows:
        numbers = {name: values[rows] for name, values in self.numbers.items()}
        return RecordRows(self.leaves[rows], self.cells[rows], self.counts[rows], numbers)


def read_records(
    study: PublicStudy, source: TableSource | None = None, role: str = "records", scratch: Path | None = None
) -> Records:
    """Read the study's records, or `source` in their place. A large study's histograms spill to `scratch`."""
    reading = _RecordReader(study, source, role)
    entries = ((batch.leaves, batch.cells, batch.counts) for batch in reading.batches())
    truth = gathered(entries, parts_of(study).edges, study.schema.size, scratch)
    refuse_broken_bounds(study, truth, reading.batches)
    return reading.records(truth)


def read_labelled(
    study: PublicStudy, source: TableSource | None, column: str, *, once: bool
) -> tuple[Ints, Ints, pl.Series]:
    """Return each record's leaf, its cell, and its label from a further `column`.

    A label may be blank. With `once`, no two records may have the same label.
    """
    batches = list(_RecordReader(study, source, "records").batches(column))
    for batch in batches:
        batch.sheet.refuse_errors(column)
    leaves, cells, counts = _joined(batches)
    labels = pl.concat(batch.sheet.frame[column] for batch in batches).gather(np.arange(len(counts)).repeat(counts))
    if once and len(twice := labels.filter(labels.is_duplicated()).drop_nulls()):
        raise InputError(f'The records give the {column} "{twice[0]}" to more than one record.')
    return leaves.repeat(counts), cells.repeat(counts), labels


def read_with_text(
    study: PublicStudy, source: TableSource | None, columns: Sequence[str], filled: Sequence[str] = ()
) -> tuple[RecordRows, pl.DataFrame]:
    """Read every row, ignoring the cap, with the text of `columns`. A blank in a `filled` column is refused."""
    batches = list(_RecordReader(study, source, "records").all_rows(*columns))
    for batch in batches:
        for column in filled:
            batch.sheet.filled(column)
    return RecordRows(*_joined(batches), {}), pl.concat(batch.sheet.frame[list(columns)] for batch in batches)


def read_rows(
    study: PublicStudy, source: TableSource | None, numbers: list[str], missing: list[str]
) -> tuple[RecordRows, Records]:
    """Read the records row by row, with further columns of `numbers`, which may be blank or a `missing` code."""
    reading = _RecordReader(study, source, "records")
    batches = (
        (b.leaves, b.cells, b.counts, *(b.sheet.amounts_with_gaps(name, missing) for name in numbers))
        for b in reading.batches(*numbers)
    )
    leaves, cells, counts, *amounts = (np.concatenate(column) for column in zip(*batches, strict=True))
    truth = histograms(leaves, cells, counts, (study.tree.leaves, study.schema.size))
    return RecordRows(leaves, cells, counts, dict(zip(numbers, amounts, strict=True))), reading.records(truth)


def source_of(study: PublicStudy, source: TableSource | None) -> TableSource:
    return named_file(study.document, "records", study.settings.records.file) if source is None else source


def _joined(batches: Sequence[Batch]) -> tuple[Ints, Ints, Ints]:
    leaves, cells, counts = map(np.concatenate, zip(*((b.leaves, b.cells, b.counts) for b in batches), strict=True))
    return leaves, cells, counts


class _RecordReader:
    def __init__(self, study: PublicStudy, source: TableSource | None, role: str) -> None:
        self._study, self._role, self._settings = study, role, study.settings.records
        self._source = source_of(study, source)
        self._notes: list[str] = []
        self._dropped: pl.DataFrame | None = None
        self._beyond_cap: Histograms | None = None
        self._people = 0
        if (self._settings.identifier is None) != (study.settings.privacy.max_rows is None):
            raise InputError(
                f"{study.document.place('privacy')}: [records] identifier and [privacy] max_rows go together. "
                "The one says whose each row is, and the other how many of one person's rows to keep."
            )

    def records(self, truth: Histograms) -> Records:
        files = table_files(Path(self._source), self._role) if isinstance(self._source, str | PathLike) else []
        every_row = truth if self._beyond_cap is None else truth + self._beyond_cap
        people = self._people or int(truth.sum())
        return Records(truth, every_row, people, files, self._notes, self._dropped, self._source)

    def batches(self, *further: str) -> Iterator[Batch]:
        identifier, most = self._settings.identifier, self._study.settings.privacy.max_rows
        if identifier and most:
            batches, self._dropped = capped(list(self.all_rows(identifier, *further)), identifier, most)
            leaves, cells, kept = _joined(batches)
            shape, is_dropped = (self._study.tree.leaves, self._study.schema.size), kept == 0
            self._beyond_cap = histograms(leaves[is_dropped], cells[is_dropped], np.ones_like(kept[is_dropped]), shape)
            self._people = folded(pl.concat(batch.sheet.frame[identifier] for batch in batches)).n_unique()
            if len(self._dropped):
                self._notes.append(f"Rows dropped, as no {identifier} may have over {most}: {len(self._dropped):,}.")
            yield from batches
        else:
            yield from self.all_rows(*further)

    def all_rows(self, *further: str) -> Iterator[Batch]:
        columns, rows, people = ColumnMapper(self._study), 0, 0.0
        wanted = dict.fromkeys([*columns.headings.values(), *filter(None, [self._settings.count]), *further])
        for sheet in read_batches(self._source, list(wanted), self._role, unused=columns.needs_unused):
            batch = Batch(sheet, *columns.read(sheet), self._counts(sheet))
            rows, people = rows + len(batch.cells), people + batch.counts.sum(dtype=float)
            if people > MAX_COUNT:
                raise InputError(f"{sheet.name} counts {people:,.0f} people. The limit is {MAX_COUNT:,}.")
            refuse_structural_zeros(self._study, batch)
            yield batch
        if not rows:
            raise InputError(f"{sheet.name} holds no records.")
        weights = (name for name in sheet.headings if name not in wanted and re.search(WEIGHT, name))
        self._notes = [
            *columns.notes(),
            *(f'The sheet "{name}" of {sheet.name} is not read.' for name in sheet.unread),
            *(f'The column "{name}" is not used: counts are unweighted.' for name in weights),
        ]

    def _counts(self, sheet: Sheet) -> Ints:
        if column := self._settings.count:
            try:
                return sheet.whole_numbers(column)
            except InputError as error:
                text = sheet.frame[column].filter(~sheet.frame[column].str.contains(THOUSANDS_OR_DECIMALS))
                has_fractions = (text.cast(pl.Float64, strict=False).fill_nan(None) % 1 > 0).any()
                raise InputError(f"{error}\n{NO_WEIGHTS}." if has_fractions else str(error)) from None
        if "count" in map(str.casefold, sheet.headings):
            raise InputError(
                f'{sheet.name} has a column "count", but the study takes each row as one person. '
                'Set count = "count" under [records], or rename the column.'
            )
        return np.ones(len(sheet.lines), np.int64)
