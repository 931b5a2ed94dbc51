"""Unpivot a wide table, which has a column for each value, to long form."""

import math
import re
from dataclasses import replace

import numpy as np
import polars as pl

from tallyveil.disclosure.tables.layouts import words
from tallyveil.disclosure.tables.layouts.column_roles import Column
from tallyveil.disclosure.tables.layouts.found_table import FoundTable, Hints

ACROSS, HEADING = "column heading", "*heading"
INTERVAL = r"(.+) \((low|high)\)"  # the headings that `tabulate --wide` gives to the ends of an interval


def unpivot(table: FoundTable, figures: list[Column], aside: list[Column], hints: Hints) -> None:
    """Give the table a row for each cell. Each row of the header becomes a column of labels."""
    headings = {column.heading for column in figures}
    ends = {
        (found[1], found[2]): column.key
        for column in figures
        if (found := re.fullmatch(INTERVAL, column.heading)) and found[1] in headings
    }
    counts = [column for column in figures if column.key not in ends.values()]
    levels = _levels(counts, aside, table, hints)
    blank, parts = pl.lit(None, pl.String), []
    for column in counts:
        interval = {end: ends.get((column.heading, end), blank) for end in ("low", "high")} if ends else {}
        heading = pl.lit(column.heading).alias(HEADING)
        parts.append(table.frame.select(*table.labels, heading, count=column.key, **interval))
    rows, across = np.divmod(np.arange(len(table.frame) * len(counts)), len(counts))
    frame = pl.concat(parts)[across * len(table.frame) + rows]
    table.sheet = replace(table.sheet, frame=frame, lines=table.sheet.lines[rows])
    for name, labels in levels:
        added = table.add_label(name or ACROSS, pl.Series(labels, dtype=pl.String).gather(across))
        if not (name and hints.known_name(name)):  # A heading that spans the columns may be a mere caption.
            table.unnamed.add(added)


def _levels(
    counts: list[Column], aside: list[Column], table: FoundTable, hints: Hints
) -> list[tuple[str | None, list[str | None]]]:
    """Return each header row that tells the columns apart, as its name (or None) and each column's label."""
    every = sorted([*counts, *aside], key=lambda column: int(column.key))
    every = [column for column in every if int(column.key) >= int(counts[0].key) or column.is_numeric]
    rows = [list(row) for row in zip(*(column.headings for column in every), strict=True)]
    rows = [_spread(row, rows[at + 1 :], hints) for at, row in enumerate(rows)]
    rows = [[_plain(row[every.index(column)]) for column in counts] for row in rows]
    if len(counts) == 1:
        heading = counts[0].heading
        if any(words.among([heading], declared) for declared in hints.declared.values()):
            return [(None, [heading])]
        table.measure = None if re.fullmatch(words.PLAIN_COUNT, heading) else heading
        return []
    levels, name = list[tuple[str | None, list[str | None]]](), None
    for at, row in enumerate(rows):
        labels = list(dict.fromkeys(filter(None, row)))
        real = [label for label in labels if label not in words.said_totals(labels, "", hints)]
        is_last = at == len(rows) - 1
        is_spanning = len(real) <= 1 and not is_last
        if is_spanning and all(lower for upper, lower in zip(row, rows[at + 1], strict=True) if upper in real):
            # One heading over all the values is their attribute's name. A total may stand beside it in this row.
            name = next((label for label in real if not re.fullmatch(words.NO_NAME, label)), None)
            rows[at + 1] = [lower or upper for upper, lower in zip(row, rows[at + 1], strict=True)]
        elif len(labels) > 1 or not (is_last and levels):
            parts = _crossed(row, real, hints)
            levels += [(name if len(parts) == 1 else None, part) for part in parts]
            name = None
    return levels


def _plain(heading: str | None) -> str | None:
    return heading and " ".join(heading.split())


def _spread(row: list[str | None], below: list[list[str | None]], hints: Hints) -> list[str | None]:
    """Repeat each merged heading over all its columns. A final column of totals belongs under none of them."""
    if not below:
        return row
    spread = pl.Series(row, dtype=pl.String).forward_fill().to_list()
    last, paths = below[-1][-1], list(zip(spread, *below, strict=True))
    is_total = last and words.said_totals([last], "", hints)
    if not row[-1] and (paths.count(paths[-1]) > 1 or (is_total and below[-1].count(last) == 1)):
        spread[-1] = None
    return spread


def _crossed(row: list[str | None], real: list[str], hints: Hints) -> list[list[str | None]]:
    """Split headings such as "child, female" by attribute. `tabulate --wide` writes these, and may number them."""
    if all(label and label.startswith(f"{number}: ") for number, label in enumerate(row, 1)):
        row = [str(label).partition(": ")[2] for label in row]
        real = list(dict.fromkeys(map(str, row)))
    parts = {label: label.split(", ") for label in real}
    sizes = set(map(len, parts.values()))
    if len(sizes) != 1 or any(len(words.among(real, own)) == len(real) for own in hints.declared.values()):
        return [row]
    size = sizes.pop()
    if len(real) != math.prod(len({each[at] for each in parts.values()}) for at in range(size)):
        return [row]
    return [[parts[label][at] if label in parts else label for label in row] for at in range(size)]
