"""Records to histograms, refusing any that the study does not provide for."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from os import PathLike
from pathlib import Path

import numpy as np

from tallyveil.arrays import Histograms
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


def read_records(
    study: Study, source: "TableSource | None" = None, role: str = "records", scratch: Path | None = None
) -> Records:
    """The study's records, for which `source` can stand in. Those of a large study are kept in `scratch`."""
    if source is None:
        source = named_file(study.document, "records", study.settings.records.file)
    batches = partial(_batches, study, source, role)
    entries = ((batch.leaves, batch.cells, batch.counts) for batch in batches())
    truth = gathered(entries, parts_of(study).edges, study.schema.size, scratch)
    refuse_broken_bounds(study, truth, batches)
    return Records(truth, table_files(Path(source), role) if isinstance(source, str | PathLike) else [])


def _batches(study: Study, source: TableSource, role: str) -> Iterator[Batch]:
    count, finest = study.settings.records.count, study.codes.name
    rows, people, name = 0, 0.0, ""
    for sheet in read_batches(source, [finest, *study.settings.attributes, *filter(None, [count])], role):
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
