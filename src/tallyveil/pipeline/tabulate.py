"""Tables from a finished release. They use only what was released, so they cost no privacy."""

import math
from os import PathLike
from pathlib import Path

import numpy as np
import polars as pl

from tallyveil.arrays import Ints
from tallyveil.errors import InputError
from tallyveil.pipeline.chosen_areas import chosen_areas
from tallyveil.pipeline.layout import AREAS, COUNTS, MICRODATA
from tallyveil.pipeline.released import open_release
from tallyveil.report.files import write_table
from tallyveil.study.reader import TableSource
from tallyveil.study.schema import Table
from tallyveil.study.study import Study, load_study

MAX_ROWS = 200_000_000


def tabulate(
    release: str | PathLike[str],
    table: str = "total",
    area: str | None = None,
    *,
    areas: "TableSource | None" = None,
    interval: float | None = None,
    denominator: str | PathLike[str] | None = None,
    numerator: "TableSource | None" = None,
    per: float = 1,
    zeros: bool = True,
    out: str | PathLike[str] | None = None,
    progress: bool = False,
) -> pl.DataFrame:
    """A table of a release in long form: the area, the table's attributes and `count`.

    `area` is a level or an overlay; with none, the table is for the whole region. `areas` assigns finest
    areas to areas of your own, in the column `area`. An `interval` such as 0.9 adds `low` and `high`.
    A `denominator`, which is a coarser table or another release, adds each count's `rate` for every `per`. So does
    a `numerator` of your own, over the counts. `out` also saves the table, as CSV or Parquet.
    """
    if interval is not None and not 0.5 <= interval <= 0.99:
        raise InputError(f"The interval is {interval:g}. It must be from 0.5 to 0.99, such as 0.9.")
    if (denominator is not None and numerator is not None) or not 0 < per < math.inf:
        raise InputError("A rate takes a denominator or a numerator, but not both, and a per that is above 0.")
    folder, statement = open_release(Path(release))
    if out is not None and Path(out).resolve() in ((folder / name).resolve() for name in (COUNTS, AREAS, MICRODATA)):
        raise InputError(f"{out} is part of the release. Choose another name.")
    study, notice = load_study(folder), statement["notice"]
    wanted = study.schema.table(table)
    chosen = chosen_areas(study, wanted, area, areas)
    rows, count = _count(study, wanted, chosen.of_leaf, pl.scan_parquet(folder / COUNTS, glob=False))
    if zeros or numerator is not None:
        rows, count = _with_zeros(rows, count, chosen.number * wanted.size)
    number, cell = np.divmod(rows, wanted.size)
    labels = [*(column.gather(number) for column in chosen.listed), *wanted.labels(cell)]
    result = pl.DataFrame([*labels, pl.Series("count", count)])
    if interval or denominator is not None or numerator is not None:
        from tallyveil.pipeline import rates, uncertainty  # slow to import

        counts = uncertainty.Uncertain(folder, study, statement, progress)
        if denominator is not None or numerator is not None:
            rates.require_room(result)
        below = None if denominator is None else rates.Denominator(counts, wanted, denominator)
        events = None if numerator is None else rates.read_numerator(numerator, labels)
        if interval:
            low, high = counts.intervals(chosen.members, wanted, interval)
            result = result.with_columns(low=low.ravel()[rows], high=high.ravel()[rows])
        if below:
            result, notice = result.hstack(below.rates(chosen.members, interval, per)[rows]), notice or below.notice
        if events is not None:
            result = rates.over_counts(result, events, per)
    if notice:
        result = result.with_columns(notice=pl.lit(notice))
    if out is not None:
        write_table(result, Path(out), confidential=bool(notice))
    return result


def _count(study: Study, table: Table, area_of_leaf: Ints, counts: pl.LazyFrame) -> tuple[Ints, Ints]:
    """The non-zero rows, numbered by area and then in each variable's declared order, and their counts."""
    row = pl.col(study.codes.name).replace_strict(study.codes, area_of_leaf, return_dtype=pl.Int64)
    for variable in table.variables:
        values = study.schema.attributes[variable.axis].series
        label = pl.col(values.name).replace_strict(values, variable.label_of_value, return_dtype=pl.Int64)
        row = row * len(variable.labels) + label
    sums = counts.select("count", row=row).filter(pl.col("row") >= 0).group_by("row").sum().sort("row").collect()
    return sums["row"].to_numpy(), sums["count"].to_numpy()


def _with_zeros(rows: Ints, counts: Ints, size: int) -> tuple[Ints, Ints]:
    if size > MAX_ROWS:
        raise InputError(
            f"The table has {size:,} rows, and the limit is {MAX_ROWS:,}. Leave out the zeros (--no-zeros)."
        )
    return np.arange(size), np.bincount(rows, counts, size).astype(np.int64)
