"""Locate the tables on a sheet, and split each into its captions, header and body."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import compress, pairwise
from typing import NamedTuple

import numpy as np
import polars as pl

from tallyveil.arrays import Bools
from tallyveil.disclosure.tables.columns import is_figure_heading
from tallyveil.disclosure.tables.entries import is_figure, is_mark, is_number
from tallyveil.disclosure.tables.layouts.sources import RawSheet
from tallyveil.errors import InputError
from tallyveil.files.reader import HEADER_WITHIN
from tallyveil.files.sheet import Sheet

type Row = Sequence[str | None]

YEAR = r"(?<![0-9])(?:19|20)[0-9]{2}(?![0-9])"
NOTE = r"(?i)^(sources?|notes?)\b|^[^\w<>≤≥]|^[_¹²³]|[:=©]|(\S+\s+){4}|\w{4}\.$"
PIVOT_CORNER = r"(?i)(sum|count) of "
MOST_HEADER_ROWS = 3


@dataclass(frozen=True)
class Block:
    title: str  # the sheet's title, or the table's last caption if the sheet has several tables
    captions: list[str]
    header: list[Row]
    body: Sheet  # Its name distinguishes it from any other table on the sheet.


class _FilledCells(NamedTuple):
    """A sheet, with two [row, column] masks: the cells that are filled, and those that hold a figure."""

    sheet: Sheet
    filled: Bools
    figures: Bools

    @staticmethod
    def of(sheet: Sheet) -> _FilledCells:
        filled = np.column_stack([column.is_not_null().to_numpy() for column in sheet.frame])
        figures = np.column_stack([is_figure(column).to_numpy() for column in sheet.frame])
        if filled.shape[1] > 1:
            figures[:, 0] = False  # The first column holds labels, even where they are ages or codes.
        return _FilledCells(sheet, filled, figures)

    def rows(self, start: int, stop: int) -> _FilledCells:
        sheet = replace(self.sheet, frame=self.sheet.frame[start:stop], lines=self.sheet.lines[start:stop])
        return _FilledCells(sheet, self.filled[start:stop], self.figures[start:stop])

    def figures_in(self, row: int) -> list[str]:
        return list(compress(self.sheet.frame.row(row), self.figures[row]))

    @property
    def is_gap(self) -> Bools:
        """Which rows are blank, or hold only a title or a note."""
        return np.asarray((self.filled.sum(axis=1) <= 1) & ~self.figures.any(axis=1))


def blocks_of(raw: RawSheet) -> list[Block]:
    """Return the tables on a sheet. They may stand under one another and side by side."""
    if raw.header is not None:
        return [Block(raw.title, [], [raw.header], raw.rows)]
    if not any(column.is_not_null().any() for column in raw.rows.frame):
        return []
    parts = (part for cells in _split_rows(_FilledCells.of(raw.rows)) for part in _split_columns(cells))
    blocks = [block for part in parts if (block := _block(raw.title, part))]
    return blocks if len(blocks) < 2 else [_numbered(block, number) for number, block in enumerate(blocks, 1)]


def _numbered(block: Block, number: int) -> Block:
    name = f"{block.body.name}, table {number}"
    return replace(block, title=next(reversed(block.captions), name), body=replace(block.body, name=name))


def _split_rows(cells: _FilledCells) -> Iterator[_FilledCells]:
    """Split stacked tables. A new one needs a gap above its header, or one mistyped figure could split a table."""
    is_gap, has_figures, start = cells.is_gap, np.flatnonzero(cells.figures.any(axis=1)), 0
    for row in (np.flatnonzero(is_gap[:-1] & ~is_gap[1:]) + 1).tolist():
        above = has_figures[(has_figures >= start) & (has_figures < row)]
        if len(above) and _is_new_header(cells, row, start, above[-1]):
            end = np.flatnonzero(~is_gap[:row])[-1] + 1
            is_blank = ~cells.filled[end:row].any(axis=1)
            end += is_blank.argmax()  # Notes that touch a table belong to it.
            yield cells.rows(start, end)
            start = end
    yield cells.rows(start, len(is_gap))


def _is_new_header(cells: _FilledCells, row: int, start: int, last_data: int) -> bool:
    last = np.flatnonzero(cells.figures[last_data])[-1]
    is_wider = (cells.filled[row] & ~cells.filled[start:row].any(axis=0)).any()
    has_words = (cells.filled[row] & ~cells.figures[row])[last] or not cells.figures[row].any()
    texts = cells.sheet.frame.row(row)
    first_header = cells.sheet.frame.row(start + int(cells.is_gap[start:row].argmin()))
    is_repeat = texts[0] is not None and texts[0] == first_header[0]
    is_sequence = _is_sequence(cells.figures_in(row), 3)
    return bool(is_wider or has_words or is_repeat or (is_sequence and not cells.filled[row - 1].any()))


def _is_sequence(texts: Sequence[str], least: int) -> bool:
    """Return whether these figures must be headings: years, bands, or numbers with at least `least` equal steps."""
    series = pl.Series(texts, dtype=pl.String)
    if len(texts) < 2 or series.is_duplicated().any() or is_mark(series).any():
        return False
    if all(re.fullmatch(YEAR, text) for text in texts):
        return all(abs(int(a) - int(b)) in (1, 5, 10) for a, b in pairwise(texts))
    if 2 * is_number(series).sum() < len(texts):
        return True
    steps = series.cast(pl.Int64, strict=False).diff().drop_nulls()
    return len(steps) >= least and steps.n_unique() == 1


def _split_columns(cells: _FilledCells) -> Iterator[_FilledCells]:
    """Split tables that stand side by side. A blank column starts a new table only if labels follow it."""
    rows = ~cells.is_gap
    filled, figures = cells.filled[rows].sum(axis=0), cells.figures[rows].sum(axis=0)
    is_worded, starts = (2 * figures < filled - 1) & (2 * filled > rows.sum()), [0]
    for at in np.flatnonzero((filled[:-1] == 0) & is_worded[1:]) + 1:
        if (2 * figures >= filled)[starts[-1] : at][filled[starts[-1] : at] > 0].any() and figures[at:].any():
            starts.append(int(at))
    for start, stop in pairwise([*starts, len(filled)]):
        # Titles to the left of a table are moved into its first column.
        first = start + int((filled[start:stop] > 0).argmax())
        frame = cells.sheet.frame[:, start:stop]
        frame = frame.select(pl.coalesce(frame.columns[: first - start + 1]), *frame.columns[first - start + 1 :])
        yield _FilledCells.of(replace(cells.sheet, frame=frame))


def _block(title: str, cells: _FilledCells) -> Block | None:
    top: list[Row] = list(cells.sheet.frame.head(HEADER_WITHIN).rows())
    span = _named_header(top) or _header_above_figures(cells, top)
    if span is None:
        columns = cells.sheet.frame.get_columns()[1:]
        if any(is_mark(column).any() for column in columns) and any(is_number(column).any() for column in columns):
            place = cells.sheet.place(int(cells.figures.any(axis=1).argmax()))
            raise InputError(f"{place}: the table has no header. Add a row that names its columns.")
        return None
    captions = [" ".join(filter(None, row)) for row in top[: span.start] if any(row)]
    body = cells.rows(span.stop, _end_of_body(cells, span.stop))
    return Block(title, captions, top[span], body.sheet.filter(body.filled.sum(axis=1) > 0))


def _named_header(top: list[Row]) -> slice | None:
    """Return the header row of a long table, or None. A repeated "count" belongs to a wide header of two rows."""
    for at, row in enumerate(top):
        named = [text.casefold() for text in row if text and is_figure_heading(text)]
        # A title may begin like a heading, as "Mean age by ward" does, and so may the corner of a pivot table.
        width, widest = sum(map(bool, row)), max(sum(map(bool, other)) for other in top[at : at + 3])
        is_title = width < widest and (width == 1 or re.match(PIVOT_CORNER, row[0] or ""))
        if set(named) - {"low", "high"} and not is_title:
            is_header = len(named) == len(set(named)) and not is_number(pl.Series(row, dtype=pl.String)).any()
            return slice(at, at + 1) if is_header else None
    return None


def _header_above_figures(cells: _FilledCells, top: list[Row]) -> slice | None:
    """Return a wide table's header rows. They end above the first figures, unless those are ages, years or such."""
    with_figures = np.flatnonzero(cells.figures.any(axis=1))
    if not len(with_figures) or (~cells.is_gap).sum() < 2:
        return None
    columns = cells.figures[with_figures[-1]]
    filled, figures = cells.filled[: len(top), columns].sum(axis=1), cells.figures[: len(top), columns]
    is_data = figures.sum(axis=1) > 0
    if not is_data.any():
        return None
    first = int(is_data.argmax())
    last = next((at for at in reversed(range(first)) if filled[at]), None)
    if last is None and figures[first].all() and not _has_numeric_headings(cells, first):
        return None
    if last is None or _only_spans(top[last], top[first], columns):
        last = first
        while last + 1 < len(top) and filled[last + 1] and not is_data[last + 1] and _is_upper(*top[last : last + 2]):
            last += 1
    else:
        while last and _is_whole_header(top[last - 1], top[last]):
            last -= 1
    start = last
    while start and last - start + 1 < MOST_HEADER_ROWS and filled[start - 1] and _is_upper(top[start - 1], top[start]):
        start -= 1
    return slice(start, last + 1)


def _has_numeric_headings(cells: _FilledCells, row: int) -> bool:
    """Return whether this row's figures are headings: years, bands, or rising numbers such as the starts of bins."""
    texts = cells.figures_in(row)
    is_rising = len(texts) > 1 and all(a.isdecimal() and (len(a), a) < (len(b), b) for a, b in pairwise(texts))
    is_dated = all(re.search(YEAR, text) for text in texts)
    return not cells.filled[row, 0] or is_rising or is_dated or _is_sequence(texts, 1)


def _is_whole_header(upper: Row, lower: Row) -> bool:
    """Return whether `upper` is the whole header, and `lower` is a first row of data with unreadable figures."""
    is_alike = list(map(bool, upper)) == list(map(bool, lower)) and not _is_upper(upper, lower)
    return is_alike and not any(re.search(r"[0-9:]", text) for text in upper if text)


def _only_spans(upper: Row, lower: Row, columns: Bools) -> bool:
    """Return whether `upper` holds spanning headings, which leave some columns of figures without their own name."""
    names = set(filter(None, compress(upper, columns)))
    return len(names) < int(columns.sum()) and _is_upper(upper, lower)


def _is_upper(upper: Row, lower: Row) -> bool:
    """Return whether `upper` can stand above `lower` in one header.

    Such a header names its first column once, which rules out a line such as "Exported, 2024" above it.
    """
    return not upper[0] or not lower[0] or upper[0] == lower[0] or bool(re.match(PIVOT_CORNER, upper[0]))


def _end_of_body(cells: _FilledCells, start: int) -> int:
    """Return the row after the body. Last rows without figures are left out if they read as notes or follow a blank."""
    with_figures = np.flatnonzero(cells.figures.any(axis=1))
    end = max(start, int(with_figures[-1]) + 1 if len(with_figures) else 0)
    for row in cells.sheet.frame[end:].iter_rows():
        if not any(row) or re.search(NOTE, next(filter(None, row))):
            break
        end += 1
    return end
