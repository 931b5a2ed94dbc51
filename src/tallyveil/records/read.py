"""Records to histograms, refusing any that the study does not provide for."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from os import PathLike
from pathlib import Path

import numpy as np
import polars as pl

from tallyveil.arrays import Floats, Histograms, Ints, histograms
from tallyveil.errors import InputError
from tallyveil.records.conflicts import Batch, refuse_broken_bounds, refuse_impossible
from tallyveil.spill import gathered
from tallyveil.study.parts import parts_of
from tallyveil.study.reader import TableSource, read_batches, table_files
from tallyveil.study.sheet import MAX_COUNT
from tallyveil.study.study import Study, named_file


@dataclass(frozen=True)
class Records:
    truth: Histograms  # a row for each leaf
    files: list[Path]


@dataclass(frozen=True)
class Rows:
    leaves: Ints
    cells: Ints
    counts: Ints
    numbers: dict[str, Floats]  # not a number where one is missing

    def at(self, rows: slice | Ints) -> "Rows":
        numbers = {name: values[rows] for name, values in self.numbers.items()}
        return Rows(self.leaves[rows], self.cells[rows], self.counts[rows], numbers)


def read_records(
    study: Study, source: "TableSource | None" = None, role: str = "records", scratch: Path | None = None
) -> Records:
    """The study's records, for which `source` can stand in. Those of a large study are kept in `scratch`."""
    source = _source(study, source)
    batches = partial(_batches, study, source, role)
    entries = ((batch.leaves, batch.cells, batch.counts) for batch in batches())
    truth = gathered(entries, parts_of(study).edges, study.schema.size, scratch)
    refuse_broken_bounds(study, truth, batches)
    return Records(truth, _files(source, role))


def read_labelled(
    study: Study, source: "TableSource | None", column: str, *, once: bool
) -> tuple[Ints, Ints, pl.Series]:
    """The leaf, the cell and the value of a further column, for each record one by one.

    A label may be blank. With `once`, no two records may have the same one.
    """
    batches = list(_batches(study, _source(study, source), "records", column))
    leaves, cells = (
        np.concatenate([getattr(b, name).repeat(b.counts) for b in batches]) for name in ("leaves", "cells")
    )
    labels = pl.concat([b.sheet.frame[column].gather(np.arange(len(b.counts)).repeat(b.counts)) for b in batches])
    if once and len(twice := labels.filter(labels.is_duplicated()).drop_nulls()):
        raise InputError(f'The records give the {column} "{twice[0]}" to more than one {study.settings.privacy.unit}.')
    return leaves, cells, labels


def read_rows(
    study: Study, source: "TableSource | None", numbers: list[str], missing: list[str]
) -> tuple[Rows, Records]:
    """The records row by row, with further columns of numbers, which may be blank or a `missing` code."""
    source = _source(study, source)
    batches = (
        (b.leaves, b.cells, b.counts, *(b.sheet.amounts_with_gaps(name, missing) for name in numbers))
        for b in _batches(study, source, "records", *numbers)
    )
    leaves, cells, counts, *amounts = (np.concatenate(column) for column in zip(*batches, strict=True))
    truth = histograms(leaves, cells, counts, (study.tree.leaves, study.schema.size))
    rows = Rows(leaves, cells, counts, dict(zip(numbers, amounts, strict=True)))
    return rows, Records(truth, _files(source, "records"))


def _source(study: Study, given: "TableSource | None") -> TableSource:
    return named_file(study.document, "records", study.settings.records.file) if given is None else given


def _files(source: TableSource, role: str) -> list[Path]:
    return table_files(Path(source), role) if isinstance(source, str | PathLike) else []


def _batches(study: Study, source: TableSource, role: str, *further: str) -> Iterator[Batch]:
    count, finest = study.settings.records.count, study.codes.name
    rows, people, name = 0, 0.0, ""
    for sheet in read_batches(source, [finest, *study.settings.attributes, *filter(None, [count]), *further], role):
        if not count and "count" in map(str.casefold, sheet.headings):
            raise InputError(
                f'{sheet.name} has a column "count", but the study takes each row as one person. '
                'Set count = "count" under [records], or rename the column.'
            )
        leaves = sheet.areas(finest, study.index)
        cells = sheet.cells(study.schema)
        batch = Batch(sheet, leaves, cells, sheet.whole_numbers(count) if count else np.ones(len(cells), np.int64))
        rows, people, name = rows + len(cells), people + batch.counts.sum(dtype=float), sheet.name
        if people > MAX_COUNT:
            raise InputError(f"{name} counts {people:,.0f} people. The limit is {MAX_COUNT:,}.")
        refuse_impossible(study, batch)
        yield batch
    if not rows:
        raise InputError(f"{name} holds no records.")
