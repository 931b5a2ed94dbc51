"""Records to histograms, refusing any that the study does not provide for."""

from dataclasses import dataclass
from os import PathLike
from pathlib import Path

import numpy as np

from tallyveil.arrays import Histograms, histograms
from tallyveil.errors import InputError
from tallyveil.records.conflicts import refuse_broken_bounds, refuse_impossible
from tallyveil.study.reader import TableSource, read_table
from tallyveil.study.sheet import MAX_COUNT
from tallyveil.study.study import Study, named_file


@dataclass(frozen=True)
class Records:
    truth: Histograms  # a row for each leaf
    file: Path | None


def read_records(study: Study, source: "TableSource | None" = None, role: str = "records") -> Records:
    """The study's records, for which `source` can stand in."""
    settings, finest = study.settings.records, study.codes.name
    if source is None:
        source = named_file(study.document, "records", settings.file)
    columns = [finest, *study.settings.attributes, *filter(None, [settings.count])]
    sheet = read_table(source, columns, role)
    if not settings.count and "count" in map(str.casefold, sheet.headings):
        raise InputError(
            f'{sheet.name} has a column "count", but the study takes each row as one person. '
            'Set count = "count" under [records], or rename the column.'
        )
    if sheet.frame.is_empty():
        raise InputError(f"{sheet.name} holds no records.")
    leaves = sheet.areas(finest, study.codes)
    values = [sheet.values(attribute.name, attribute.labels) for attribute in study.schema.attributes]
    cells = np.ravel_multi_index(values, study.schema.detailed.shape)
    counts = sheet.whole_numbers(settings.count) if settings.count else np.ones(len(cells), np.int64)
    if counts.sum(dtype=float) > MAX_COUNT:
        raise InputError(f"{sheet.name} counts {counts.sum(dtype=float):,.0f} people. The limit is {MAX_COUNT:,}.")
    truth = histograms(leaves, cells, counts, (study.tree.leaves, study.schema.size))
    refuse_impossible(study, sheet, cells, counts)
    refuse_broken_bounds(study, truth, sheet, leaves, cells, counts)
    return Records(truth, Path(source) if isinstance(source, str | PathLike) else None)
