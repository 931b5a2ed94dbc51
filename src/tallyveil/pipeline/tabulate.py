"""Tables from a finished release. They use only what was released, so they cost no privacy."""

from os import PathLike
from pathlib import Path

import numpy as np
import polars as pl

from tallyveil.arrays import Ints, histograms
from tallyveil.census.assignments import BLOCK, read_assignments
from tallyveil.errors import InputError
from tallyveil.pipeline.layout import AREAS, COUNTS, MICRODATA
from tallyveil.pipeline.released import open_release
from tallyveil.report.files import write_table
from tallyveil.study.reader import TableSource, read_headings, read_table
from tallyveil.study.references import RESERVED, require_among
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
    zeros: bool = True,
    out: str | PathLike[str] | None = None,
    progress: bool = False,
) -> pl.DataFrame:
    """A table of a release in long form: the area, the table's attributes and `count`.

    `area` is a level or an overlay; with none, the table is for the whole region. `areas` assigns finest
    areas to areas of your own, in the column `area`. An `interval` such as 0.9 adds `low` and `high`.
    `out` also saves the table, as CSV or Parquet.
    """
    if interval is not None and not 0.5 <= interval <= 0.99:
        raise InputError(f"The interval is {interval:g}. It must be from 0.5 to 0.99, such as 0.9.")
    folder, statement = open_release(Path(release))
    if out is not None and Path(out).resolve() in ((folder / name).resolve() for name in (COUNTS, AREAS, MICRODATA)):
        raise InputError(f"{out} is part of the release. Choose another name.")
    study = load_study(folder)
    wanted = study.schema.table(table)
    names = _members(study, area) if areas is None else _own_members(study, wanted, areas, area)
    listed, area_of_leaf = _numbered(study, names)
    rows, count = _count(study, wanted, area_of_leaf, pl.scan_parquet(folder / COUNTS, glob=False))
    if zeros:
        rows, count = _with_zeros(rows, count, max(1, len(listed)) * wanted.size)
    number, cell = np.divmod(rows, wanted.size)
    result = pl.DataFrame(
        [*(column.gather(number) for column in listed), *wanted.labels(cell), pl.Series("count", count)]
    )
    if interval is not None:
        from tallyveil.pipeline.uncertainty import table_intervals  # slow to import

        leaves = np.flatnonzero(area_of_leaf >= 0)
        members = histograms(
            area_of_leaf[leaves], leaves, np.ones_like(leaves), (max(1, len(listed)), study.tree.leaves)
        )
        low, high = table_intervals(folder, study, statement["estimator"], wanted, members, interval, progress)
        result = result.with_columns(low=low.ravel()[rows], high=high.ravel()[rows])
    if statement["notice"]:
        result = result.with_columns(notice=pl.lit(statement["notice"]))
    if out is not None:
        write_table(result, Path(out), confidential=bool(statement["notice"]))
    return result


def _members(study: Study, kind: str | None) -> pl.DataFrame:
    """The columns that name each leaf's area."""
    levels, overlays = study.settings.areas.levels, study.settings.areas.overlays
    if kind is None:
        return pl.DataFrame()
    require_among(kind, levels + overlays, "a level or an overlay")
    if study.areas[kind].is_null().all():
        raise InputError(f"No {study.codes.name} is in any {kind}.")
    repeats = kind in levels and study.areas[kind].n_unique() < len(study.tree.nodes(study.tree.levels.index(kind)))
    return study.areas.select(levels[: levels.index(kind) + 1] if repeats else [kind])


def _own_members(study: Study, table: Table, source: TableSource, kind: str | None) -> pl.DataFrame:
    finest = study.codes.name
    if isinstance(source, str | PathLike) and _is_block_assignment(source, finest):
        name, districts = read_assignments([source], study.codes).popitem()
        source, kind = pl.DataFrame([study.codes, districts.alias(kind or name)]), kind or name
    if kind is None:
        headings = read_table(source, [finest], "areas").headings
        others = [heading for heading in headings if heading and heading.casefold() != finest.casefold()]
        if len(others) != 1:
            raise InputError(f"Say which column names your areas, with --area. Beside {finest} there are {others}.")
        kind = others[0]
    if kind in RESERVED | table.crossed | {finest}:
        raise InputError(f'"{kind}" already names a column of the table. Give your areas another name.')
    sheet = read_table(source, [finest, kind], "areas")
    sheet.areas(finest, study.index)
    if sheet.frame[kind].is_null().all():
        raise InputError(f"{sheet.name} puts no {finest} in any {kind}.")
    return study.codes.replace_strict(sheet.unique(finest), sheet.spelled_one_way(kind), default=None).to_frame(kind)


def _is_block_assignment(path: str | PathLike[str], finest: str) -> bool:
    headings = read_headings(path, [finest, BLOCK], "areas")
    return BLOCK in headings and finest.upper() not in headings


def _numbered(study: Study, names: pl.DataFrame) -> tuple[pl.DataFrame, Ints]:
    """The areas in order, and each leaf's position among them, or -1."""
    if not names.width:
        return names, np.zeros(study.tree.leaves, np.int64)
    listed = names.drop_nulls().unique().sort(names.columns)
    numbers = names.join(listed.with_row_index("count"), on=names.columns, how="left", maintain_order="left")
    return listed, numbers["count"].cast(pl.Int64).fill_null(-1).to_numpy()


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
