"""Rates whose denominator is protected, and how uncertain that makes them.

A user's own counts of events, to be set over a release's counts.
"""

from typing import TYPE_CHECKING

import numpy as np
import polars as pl

from tallyveil.arrays import Bools, Floats, Histograms, Ints, histograms, membership, ratio
from tallyveil.errors import InputError
from tallyveil.files.codes import as_numbers
from tallyveil.files.reader import TableSource, read_table
from tallyveil.files.sheet import Sheet
from tallyveil.files.total_rows import EITHER, LOOSE, PLAIN, are_sums, named_totals, outweigh
from tallyveil.study.schema import Table, crossed, yields
from tallyveil.uncertainty.intervals import Estimates, ratio_interval

if TYPE_CHECKING:
    from tallyveil.releases.release import Release

MOST_TRIED = 10  # values of a column, as the label of a total. A column with more numbers than this holds amounts
COLUMNS = {"numerator", "denominator", "rate", "rate_low", "rate_high"}


def read_numerator(source: TableSource, labels: list[pl.Series]) -> Ints:
    """The file's `count` for each row of a table with these columns. Rows that it lacks have none."""
    sheet = read_table(source, [*(column.name for column in labels), "count"], "numerator", unused=True)
    rows = _rows_in(labels, sheet) if labels else np.zeros(len(sheet.lines), np.int64)
    counts = sheet.whole_numbers("count").astype(float)
    if len(np.unique(rows)) < len(rows):  # rows are added up, so one of them may be the total of the others
        _refuse_totals(sheet, counts, rows)
    return np.bincount(rows, counts, len(labels[0]) if labels else 1).astype(np.int64)


def _rows_in(labels: list[pl.Series], sheet: Sheet) -> Ints:
    ours, theirs = {}, {}
    for column in labels:
        values, text = column.unique(maintain_order=True), sheet.frame[column.name]
        ours[column.name] = column.replace_strict(values, np.arange(len(values)), return_dtype=pl.Int64)
        theirs[column.name] = sheet.positions(column.name, values.to_list())
        is_stray = theirs[column.name] < 0
        if is_stray.any():
            is_total = is_stray & named_totals(text, EITHER, [values.cast(pl.String)])
            sheet.refuse(is_total, lambda _: "this is a total. Remove it.")
            sheet.refuse_undeclared(column.name, is_stray, values.to_list())
    numbered = pl.DataFrame(ours).with_row_index("count")
    rows = pl.DataFrame(theirs).join(numbered, on=list(ours), how="left", maintain_order="left")["count"]
    sheet.refuse(rows.is_null().to_numpy(), lambda _: "the release has no such area.")
    return rows.to_numpy().astype(np.int64)


def _refuse_totals(sheet: Sheet, counts: Floats, rows: Ints) -> None:
    """The columns that the table does not use say what each row is a count of."""
    breakdowns = {
        column.name: column.rank("dense").fill_null(0).to_numpy().astype(np.int64)
        for column in sheet.unused
        if column.n_unique() <= MOST_TRIED or np.isnan(as_numbers(column.drop_nulls())).any()
    }
    for name, values in breakdowns.items():
        column = sheet.unused[name]
        is_total = named_totals(column, PLAIN, [column, *sheet.frame.drop("count")])
        is_total = is_total & np.isin(rows, rows[~is_total])
        if outweigh(counts, is_worded := named_totals(column, LOOSE), rows):
            is_total |= is_worded
        alike = crossed([rows, *(own for other, own in breakdowns.items() if other != name)])
        for value in {0, *np.argsort(-np.bincount(values, counts))[:MOST_TRIED].tolist()}:
            # A value that comes several times for one row of the table is a total within each other breakdown.
            suspects = values == value
            is_total |= are_sums(
                counts, suspects, rows if pl.Series(rows[suspects]).is_unique().all() else alike, runs=False
            )
        _refuse(sheet, is_total, column)


def _refuse(sheet: Sheet, is_total: Bools, column: pl.Series) -> None:
    heading = sheet.headings[int(column.name)] or "label"
    sheet.refuse(
        is_total,
        lambda row: (
            f"this is a total of other rows, and would be added to them: its {heading} is "
            + (f'"{column[row]}"' if column[row] else "blank")
            + f". Remove it. If it is not a total, remove the column {heading}, which the table does not use."
        ),
    )


def require_room(table: pl.DataFrame) -> None:
    if taken := COLUMNS & set(table.columns):
        raise InputError(f'The table already has a column "{min(taken)}", which a rate needs.')


class Denominator:
    """A coarser table of the same release, or as much of the same table as another release has."""

    def __init__(self, release: Release, table: Table, source: str | Release) -> None:
        below = release if isinstance(source, str) or release.is_same(source) else source
        if below.is_protected_tables:
            raise InputError("The output of `protect` cannot be a denominator.")
        above, schema = release.inference, release.study.schema
        self._above, self._below, self._table = above, below.inference, table
        theirs = {variable.name for variable in below.study.schema.attributes + below.study.schema.recodes}
        shared = "*".join(variable.name for variable in table.variables if variable.name in theirs) or "total"
        coarse = schema.table(source if isinstance(source, str) else shared)
        if not yields(table, coarse):
            raise InputError(f'"{coarse.name}" cannot be the denominator: it is not a sum of cells of "{table.name}".')
        self._coarse = coarse
        self._coarse_cell = np.zeros(table.size, np.int64)
        self._coarse_cell[schema.grouping(table)] = schema.grouping(coarse)
        self._leaves, self.notice = above.study.leaves_in(self._below.study), below.statement["notice"]
        if (self._leaves < 0).any():
            missing = above.study.codes[int(self._leaves.argmin())]
            raise InputError(
                f'The other release has no {above.study.codes.name} "{missing}", so it cannot be the denominator.'
            )

    def rates(self, members: Histograms, level: float | None, per: float) -> pl.DataFrame:
        """A row for each area and cell."""
        entries, shape = members.tocoo(), (members.shape[0], self._below.study.tree.leaves)
        theirs = histograms(entries.row.astype(np.int64), self._leaves[entries.col], entries.data, shape)
        ours = members, self._above.study.schema.cells_in(self._table), self._table.size
        coarse = theirs, self._below.study.schema.cells_in(self._coarse), self._coarse.size
        below = self._below.sums(*coarse)[:, self._coarse_cell]
        rates = {"rate": ratio(self._above.sums(*ours), below)}
        if level:
            top = self._above.estimates(*ours)
            bottom = Estimates._make(each[:, self._coarse_cell] for each in self._below.estimates(*coarse))
            times = max(side.multiplier(level) for side in (self._above, self._below))
            ends = ratio_interval(top, bottom, self._covariance(top, bottom), times)
            least, most = self._limits(members, theirs)
            low, high = (np.clip(end, least, most) for end in ends)
            high = np.maximum(high, rates["rate"])
            rates |= {"rate_low": np.minimum(low, rates["rate"]), "rate_high": np.where(high < np.inf, high, np.nan)}
        columns = {name: per * values.ravel() for name, values in rates.items()}
        return pl.DataFrame({"denominator": below.ravel(), **columns}).fill_nan(None)

    def _covariance(self, top: Estimates, bottom: Estimates) -> Floats | float:
        """Two releases have independent noise. In one, a sum's cells share its error as their variances are."""
        if self._below is not self._above:
            return 0.0
        together = np.asarray(top.variances @ membership(self._coarse_cell, self._coarse.size))
        return np.asarray(top.variances / together[:, self._coarse_cell] * bottom.variances)

    def _limits(self, members: Histograms, theirs: Histograms) -> tuple[Floats, Floats]:
        """The least and the most that the rules allow each rate to be."""
        least, most = self._above.limits(members, self._table)
        least_below, most_below = (ends[:, self._coarse_cell] for ends in self._below.limits(theirs, self._coarse))
        with np.errstate(divide="ignore"):
            highest = np.divide(most, least_below, out=np.zeros(most.shape), where=most > 0)
        return ratio(least, most_below), np.minimum(highest, 1) if self._below is self._above else highest


def over_counts(table: pl.DataFrame, events: Ints, per: float) -> pl.DataFrame:
    """A rate has no upper end where the count could be 0."""
    below = {"rate": "count", **({"rate_low": "high", "rate_high": "low"} if "low" in table else {})}
    rates = {
        name: pl.Series(per * ratio(events, table[column].to_numpy())).fill_nan(None) for name, column in below.items()
    }
    return table.with_columns(numerator=events, **rates)
