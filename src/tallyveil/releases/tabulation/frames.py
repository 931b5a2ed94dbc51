"""Making one table from a release."""

import math
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
import polars as pl

from tallyveil.arrays import Ints, first_members
from tallyveil.errors import InputError
from tallyveil.files.reader import TableSource
from tallyveil.releases.tabulation.chosen_areas import Chosen, Unassigned, chosen_areas, left_out
from tallyveil.study.public import PublicStudy
from tallyveil.study.schema import Table, bin_labels
lazy from tallyveil.releases.tabulation import rates
lazy from tallyveil.releases.tabulation.numerators import read_numerator

if TYPE_CHECKING:
    from tallyveil.releases.release import Release

MAX_ROWS, MAX_COLUMNS = 100_000_000, 100_000


@dataclass(frozen=True)
class TableRequest:
    """The arguments of `Release.table`."""

    table: str = "total"
    area: str | None = None
    areas: TableSource | None = None
    interval: float | None = None
    unbiased: bool = False
    denominator: str | Release | None = None
    numerator: TableSource | None = None
    per: float = 1
    zeros: bool = True
    wide: bool = False
    labels: bool = False

    def __post_init__(self) -> None:
        if self.interval is not None and not 0.5 <= self.interval <= 0.99:
            raise InputError(f"The interval is {self.interval:g}. It must be from 0.5 to 0.99, such as 0.9.")
        if self.denominator is not None and self.numerator is not None:
            raise InputError("A rate takes a denominator or a numerator, but not both.")
        if not 0 < self.per < math.inf:
            raise InputError("A rate needs a per that is above 0.")
        if self.wide and not self.zeros:
            raise InputError("A wide table has a column for every cell, so its zeros cannot be left out.")

    @property
    def has_rate(self) -> bool:
        return self.denominator is not None or self.numerator is not None


def make_table(release: Release, request: TableRequest) -> tuple[pl.DataFrame, Unassigned | None]:
    """The table, and any finest areas that lie in none of its areas."""
    study, notice = release.study, release.statement["notice"]
    table = study.schema.table(request.table)
    chosen = chosen_areas(study, table, request.area, request.areas)
    size, is_full = chosen.number * table.size, request.zeros or request.numerator is not None
    if is_full and size > MAX_ROWS:
        raise InputError(f"The table has {size:,} rows, and the limit is {MAX_ROWS:,}. Try `zeros=False`.")
    if request.wide and table.size > MAX_COLUMNS:
        raise InputError(f"The table has {table.size:,} cells, and a wide one can have {MAX_COLUMNS:,}.")
    if release.is_protected_tables:
        rows, count = _as_published(release, table, chosen, request)
    else:
        rows, count = _summed(release, table, chosen.of_leaf, size if is_full else None)
    number, cell = np.divmod(rows, table.size)
    keys = [*(column.gather(number) for column in chosen.listed), *table.labels(cell)]
    result, below = pl.DataFrame([*keys, count.alias("count")]), request.denominator
    if request.has_rate:
        rates.require_room(result)
    events = None if request.numerator is None else read_numerator(request.numerator, keys)
    if request.interval:
        low, high, reliability = release.inference.intervals(chosen.members, table, request.interval)
        result = _with(result, low=low.ravel()[rows], high=high.ravel()[rows], reliability=reliability[rows])
    if request.unbiased:
        values, errors = (each.ravel()[rows].round(3) for each in release.inference.unbiased(chosen.members, table))
        result = _with(result, unbiased=values, standard_error=errors).fill_nan(None)
    if below is not None:
        over = rates.Denominator(release, table, below)
        result = result.hstack(over.rates(chosen.members, request.interval, request.per)[rows])
        notice = notice or over.notice
    if events is not None:
        result = rates.over_counts(result, events, request.per)
    figures = result.columns[len(keys) :]
    if request.labels:
        result = _labelled(study, result, table, chosen if request.areas is None else None, number)
    if request.wide:
        result = _widened(result, table, figures)
    return result.with_columns(notice=pl.lit(notice)) if notice else result, left_out(chosen, release)


def _summed(release: Release, table: Table, area_of_leaf: Ints, size: int | None) -> tuple[Ints, pl.Series]:
    """The rows, numbered by area and then by cell, and their counts. Without the table's `size`, zeros are left out."""
    study = release.study
    row = pl.col(study.codes.name).replace_strict(study.codes, area_of_leaf, return_dtype=pl.Int64)
    for variable in table.variables:
        values = study.schema.attributes[variable.axis].series
        label = pl.col(values.name).replace_strict(values, variable.label_of_value, return_dtype=pl.Int64)
        row = row * len(variable.labels) + label
    numbered = release.scan().select("count", row=row).filter(pl.col("row") >= 0)
    rows, counts = numbered.group_by("row").sum().sort("row").collect()
    if size is None:
        return rows.to_numpy(), counts
    return np.arange(size), pl.Series(np.bincount(rows.to_numpy(), counts.to_numpy(), size).astype(np.int64))


def _as_published(release: Release, table: Table, chosen: Chosen, request: TableRequest) -> tuple[Ints, pl.Series]:
    """A table of `protect`'s is looked up and never summed, since rounded and hidden cells do not add up."""
    if request.interval or request.unbiased or request.has_rate or request.areas is not None:
        raise InputError("The output of `protect` has no intervals, unbiased estimates, rates or areas of your own.")
    study, published = release.study, published_tables(release)
    kind = request.area or study.tree.levels[0]
    names = [each.name for each, level in published if level == kind and {*each.variables} == {*table.variables}]
    if not names:
        offered = ", ".join(f"{each.name} by {level}" for each, level in published)
        raise InputError(f"{table.name} was not published by {request.area or 'the whole region'}. There is {offered}.")
    members = study.members(kind)
    number = chosen.of_leaf[first_members(members)]
    row = pl.col("area").replace_strict(study.area_names(kind), number, return_dtype=pl.Int64)
    for variable in table.variables:
        position = {str(label): at for at, label in enumerate(variable.labels)}
        row = row * len(position) + pl.col(variable.name).cast(pl.String).replace_strict(position)
    shown = release.scan().filter(level=kind, table=names[0]).select("count", row=row)
    every = pl.LazyFrame({"row": np.arange(chosen.number * table.size)}).join(shown, "row", "left").sort("row")
    rows, counts = (every if request.zeros else every.filter(pl.col("count").ne_missing(0))).collect()
    return rows.to_numpy(), counts


def published_tables(release: Release) -> list[tuple[Table, str]]:
    """Each table in the output of `protect`, with its kind of area."""
    pairs = release.scan().select("table", "level").unique(maintain_order=True).collect()
    return [(release.study.schema.table(name), kind) for name, kind in pairs.rows()]


def _labelled(
    study: PublicStudy, result: pl.DataFrame, table: Table, chosen: Chosen | None, number: Ints
) -> pl.DataFrame:
    """Show each bin as its range in place of its start, and each area's name after its code."""
    settings = study.settings
    for variable in table.variables:
        if (recode := settings.recodes.get(variable.name)) and recode.starts:
            result = result.with_columns(pl.col(variable.name).replace_strict(recode.starts, bin_labels(recode.starts)))
    for kind in chosen.listed.columns if chosen else ():
        if chosen and (column := settings.roles.names.get(kind)) and column not in result:
            members = chosen.members
            names = study.areas[column].gather(first_members(members)).gather(number)
            result = result.insert_column(result.columns.index(kind) + 1, names)
    return result


def _with(table: pl.DataFrame, **columns: Any) -> pl.DataFrame:
    if taken := columns.keys() & table.columns:
        raise InputError(f'The table already has a column "{min(taken)}", which is needed for a figure. Rename it.')
    return table.with_columns(**columns)


def _widened(long: pl.DataFrame, table: Table, figures: list[str]) -> pl.DataFrame:
    """A column for each cell's count, followed by one for each of its other figures."""
    variables = [variable.name for variable in table.variables]
    if not variables:
        return long
    cells = [", ".join(map(str, row)) for row in long.head(table.size).select(variables).rows()]
    areas = long.drop(*variables, *figures).gather_every(table.size)
    names = [cell if figure == "count" else f"{cell} ({figure})" for cell in cells for figure in figures]
    if len({*names, *areas.columns, "notice"}) <= len(names) + areas.width:
        names = [f"{at // len(figures) + 1}: {name}" for at, name in enumerate(names)]
    columns = (long[figure].gather_every(table.size, cell) for cell in range(table.size) for figure in figures)
    return pl.DataFrame([*areas, *(column.alias(name) for column, name in zip(columns, names, strict=True))])
