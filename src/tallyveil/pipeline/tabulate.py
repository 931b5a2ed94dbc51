"""Tables from a finished release. They use only what was released, so they cost no privacy."""

import json
from os import PathLike
from pathlib import Path

import numpy as np
import polars as pl

from tallyveil.errors import InputError
from tallyveil.pipeline.layout import AREAS, COUNTS, MICRODATA, PUBLIC, RELEASE_FORMAT, SIMULATION, STATEMENT
from tallyveil.report.files import write_table
from tallyveil.study.reader import TableSource, read_table
from tallyveil.study.schema import Table
from tallyveil.study.study import RESERVED, Study, load_study, require_among

MAX_ROWS = 200_000_000


def tabulate(
    release: str | PathLike[str],
    table: str = "total",
    area: str | None = None,
    *,
    areas: "TableSource | None" = None,
    zeros: bool = True,
    out: str | PathLike[str] | None = None,
) -> pl.DataFrame:
    """A table of a release in long form: the area, the table's attributes and `count`.

    `area` is a level or an overlay; with none, the table is for the whole region. `areas` assigns finest
    areas to areas of your own, in the column `area`. `out` also saves the table, as CSV or Parquet.
    """
    folder, notice = _open(Path(release))
    study = load_study(folder)
    wanted = study.schema.table(table)
    members = _members(study, area) if areas is None else _own_members(study, wanted, areas, area)
    result = _count(study, wanted, members, pl.scan_parquet(folder / COUNTS, glob=False), zeros)
    if notice:
        result = result.with_columns(notice=pl.lit(notice))
    if out is not None:
        if Path(out).resolve() in ((folder / name).resolve() for name in (COUNTS, AREAS, MICRODATA)):
            raise InputError(f"{out} is part of the release. Choose another name.")
        write_table(result, Path(out), confidential=bool(notice))
    return result


def _open(path: Path) -> tuple[Path, str | None]:
    """The folder of the released files, and the notice that its tables must carry."""
    found = [folder for folder in (path / PUBLIC, path / SIMULATION, path) if (folder / STATEMENT).is_file()]
    if not found or not (found[0] / COUNTS).is_file():
        raise InputError(f"{path} is not a finished release: it lacks {STATEMENT} or {COUNTS}.")
    try:
        statement = json.loads((found[0] / STATEMENT).read_bytes())
        version, notice = statement["format"], statement.get("notice")
    except (ValueError, KeyError, TypeError):
        raise InputError(f"{found[0] / STATEMENT} is damaged.") from None
    if version != RELEASE_FORMAT:
        raise InputError(f"{path} is a release in format {version}. Upgrade tallyveil to read it.")
    return found[0], notice


def _members(study: Study, kind: str | None) -> tuple[pl.Series, pl.DataFrame]:
    """Leaves' codes, and beside them the columns that name each one's area."""
    levels, overlays = study.settings.areas.levels, study.settings.areas.overlays
    if kind is None:
        return study.codes, pl.DataFrame()
    require_among(kind, levels + overlays, "a level or an overlay")
    repeats = kind in levels and study.areas[kind].n_unique() < len(study.tree.nodes(study.tree.levels.index(kind)))
    return study.codes, study.areas.select(levels[: levels.index(kind) + 1] if repeats else [kind])


def _own_members(study: Study, table: Table, source: TableSource, kind: str | None) -> tuple[pl.Series, pl.DataFrame]:
    finest = study.codes.name
    if kind is None:
        headings = read_table(source, [finest], "areas").headings
        others = [heading for heading in headings if heading and heading.casefold() != finest.casefold()]
        if len(others) != 1:
            raise InputError(f"Say which column names your areas, with --area. Beside {finest} there are {others}.")
        kind = others[0]
    if kind in RESERVED | table.crossed | {finest}:
        raise InputError(f'"{kind}" already names a column of the table. Give your areas another name.')
    sheet = read_table(source, [finest, kind], "areas")
    sheet.areas(finest, study.codes)
    if sheet.frame[kind].is_null().all():
        raise InputError(f"{sheet.name} puts no {finest} in any {kind}.")
    return sheet.unique(finest), sheet.spelled_one_way(kind).to_frame()


def _count(
    study: Study, table: Table, members: tuple[pl.Series, pl.DataFrame], counts: pl.LazyFrame, zeros: bool
) -> pl.DataFrame:
    codes, names = members
    listed = names.drop_nulls().unique().sort(names.columns) if names.width else names
    size = (len(listed) if names.width else 1) * table.size
    if zeros and size > MAX_ROWS:
        raise InputError(
            f"The table has {size:,} rows, and the limit is {MAX_ROWS:,}. Leave out the zeros (--no-zeros)."
        )
    # Number the table's rows in their final order: by area, then by each variable's declared order.
    row = pl.lit(0, pl.Int64)
    if names.width:
        numbers = names.join(listed.with_row_index("count"), on=names.columns, how="left", maintain_order="left")
        row = pl.col(codes.name).replace_strict(codes, numbers["count"], default=None, return_dtype=pl.Int64)
    for variable in table.variables:
        values = study.schema.attributes[variable.axis].series
        row = row * len(variable.labels) + pl.col(values.name).replace_strict(values, variable.label_of_value)
    sums = counts.select("count", row=row).drop_nulls().group_by("row").sum().sort("row").collect()
    rows, count = sums["row"].to_numpy(), sums["count"].to_numpy()
    if zeros:
        rows, count = np.arange(size), np.bincount(rows, count, size).astype(np.int64)
    area, cell = np.divmod(rows, table.size)
    return pl.DataFrame([*(column.gather(area) for column in listed), *table.labels(cell), pl.Series("count", count)])
