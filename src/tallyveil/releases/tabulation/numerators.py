"""A user's own counts of events, to be divided by a release's counts."""

from typing import TYPE_CHECKING

import numpy as np
import polars as pl

from tallyveil.arrays import Bools, Floats, Ints
from tallyveil.files.codes import as_numbers
from tallyveil.files.reader import TableSource, read_table
from tallyveil.files.sheet import Sheet
from tallyveil.files.total_rows import EITHER, LOOSE, PLAIN, are_sums, named_totals, outweigh
from tallyveil.study.schema import crossed

if TYPE_CHECKING:
    pass


MOST_TRIED = 10  # values of a column, as the label of a total. A column with more numbers than this holds amounts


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
    """Refuse a row that is the total of others, as the columns that the table does not use may show."""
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
