"""Decide which columns of a table hold labels, which hold figures, and which are left aside."""

import re
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
import polars as pl

from tallyveil.arrays import Floats
from tallyveil.disclosure.tables.columns import REMARKS, is_figure_heading
from tallyveil.disclosure.tables.entries import SPACERS, is_figure, is_mark, is_number
from tallyveil.disclosure.tables.layouts import words
from tallyveil.disclosure.tables.layouts.found_table import Hints, determines, key_of
from tallyveil.disclosure.tables.layouts.row_labels import filled_down, section_heads
from tallyveil.disclosure.tables.layouts.sheet_blocks import Block
from tallyveil.errors import InputError
from tallyveil.files.codes import as_numbers

# This matches the headings that `tabulate` writes beside a count, in a long table or a wide one.
ABOUT_A_COUNT = r"(?:.+ \()?(?:reliability|unbiased|standard_error)\)?"


@dataclass(frozen=True, eq=False)
class Column:
    headings: list[str | None]  # one for each row of the header
    values: pl.Series

    @property
    def key(self) -> str:
        return self.values.name

    @property
    def heading(self) -> str:
        return " ".join(next(filter(None, reversed(self.headings)), "").split())

    def is_headed(self, pattern: str) -> bool:
        return bool(re.search(pattern, self.heading))

    @property
    def is_empty(self) -> bool:
        return self.values.is_null().all()

    @cached_property
    def is_numeric(self) -> bool:
        """Whether the column holds figures.

        Age bands and letters such as C and D look like figures, but they vary and have no plain number among them. A
        single word among numbers is probably an unknown mark, so the column is numeric and the word is refused later.
        """
        filled = self.values.drop_nulls()
        if is_number(filled).any() and filled.filter(~is_figure(filled)).n_unique() <= 1:
            return True
        is_varied = filled.filter(is_figure(filled) & ~filled.str.contains(r"^\W+$")).n_unique() > 1
        return 2 * is_figure(filled).sum() > len(filled) and (is_number(filled).any() or not is_varied)

    @cached_property
    def has_marks(self) -> bool:
        return self.is_numeric and (is_mark(self.values) | self.values.str.starts_with("<")).any()

    @cached_property
    def numbers(self) -> Floats:
        return as_numbers(self.values.str.replace_all(f"[{SPACERS}]", ""))

    @cached_property
    def is_code(self) -> bool:
        has_zeros = self.values.str.contains(r"^0[0-9]+$").any()
        return not self.has_marks and (self.is_headed(words.CODE) or has_zeros)

    @cached_property
    def is_fractional(self) -> bool:
        """Whether the column holds fractions. 1.203 and 1.2E+03 may be counts, so they are left to be refused later."""
        numbers = self.values.filter(is_number(self.values))
        in_thousands = numbers.str.contains(r"^[1-9][0-9]{0,2}([.,][0-9]{3})+$|[eE]\+?[0-9]")
        fractions = numbers.str.contains(r"%|[.,][0-9]*[1-9]") & ~in_thousands
        return fractions.sum() > 1 or 3 * fractions.sum() > len(numbers)

    @cached_property
    def is_ratio(self) -> bool:
        is_headed = any(re.search(words.RATIO, heading) for heading in self.headings if heading)
        return self.is_numeric and not self.is_code and (self.is_fractional or is_headed)


class ColumnRoles(NamedTuple):
    labels: list[Column]
    figures: list[Column]  # `count` and its like, or in a wide table a column for each value
    aside: list[Column]
    revealing: list[Column]  # the columns left aside that may have been computed from the counts, such as percents
    is_wide: bool


def roles_of(block: Block, hints: Hints) -> ColumnRoles:
    columns = [Column([row[at] for row in block.header], values) for at, values in enumerate(block.body.frame)]
    columns = [column for column in columns if column.heading or not column.is_empty]
    remarks = [column for column in columns if _is_remark(column, hints)]
    named = [column for column in columns if key_of(column.heading) in map(key_of, hints.labels)]
    used = [column for column in columns if column not in remarks or column in named]
    figures = _named_figures(block, [column for column in used if column not in named], hints)
    if used == figures and len(block.body.lines) > 1:  # The only labels stand under a heading such as "label".
        used = [*remarks[:1], *used]
    labels = named or _labels(block, used, figures, hints)
    rest = [column for column in used if column not in labels and column not in figures]
    first = min((columns.index(column) for column in rest if column.is_numeric), default=len(columns))
    counts = [column for column in rest if column.is_numeric or (column in columns[first:] and column.is_empty)]
    counts = _without_ratios(counts, figures)
    has_more_counts = any(column.has_marks for column in counts) and [key_of(c.heading) for c in figures] == ["count"]
    is_wide = not figures or has_more_counts
    if is_wide:
        figures = _without_population([column for column in used if column in counts or column in figures])
    aside = [column for column in columns if column not in labels and column not in figures]
    for column in columns[1:] if figures else ():
        if not column.heading and column not in labels:
            _refuse_figures(block, column)
    harmless = [*remarks, columns[0], *(c for c in aside if c.is_code or c.is_headed(words.POPULATION))]
    revealing = [column for column in aside if column.is_ratio or (column.is_numeric and column not in harmless)]
    return ColumnRoles(labels, figures, aside, revealing, is_wide)


def _is_remark(column: Column, hints: Hints) -> bool:
    names = hints.study.settings.roles.names.values() if hints.study else ()
    is_flags = column.is_headed(words.FLAG) and column.has_marks and not is_number(column.values).any()
    is_remark = is_flags or key_of(column.heading) in (*REMARKS, *map(key_of, names))
    is_remark = is_remark or bool(re.fullmatch(ABOUT_A_COUNT, column.heading))
    return is_remark and not hints.known_name(column.heading)


def _named_figures(block: Block, columns: list[Column], hints: Hints) -> list[Column]:
    """Return the columns whose headings name a figure, such as "count", or none if the table seems to be wide.

    "low" and "high" alone are categories, of income for example. "Mean age" beside "Men" is a side column.
    """
    named = [column for column in columns if is_figure_heading(column.heading) and not hints.known_name(column.heading)]
    keys = [key_of(column.heading) for column in named]
    if len(block.header) > 1 or not set(keys) - {"low", "high"}:
        return []
    if len(set(keys)) < len(keys):
        repeated = max(keys, key=keys.count)
        raise InputError(f'{block.body.name}: the header has two columns called "{repeated}". Keep one.')
    has_other_counts = any(column.has_marks and not column.is_ratio for column in columns if column not in named)
    return [] if has_other_counts and "count" not in keys else named


def _labels(block: Block, columns: list[Column], figures: list[Column], hints: Hints) -> list[Column]:
    """Return the label columns: those at the left, those the study knows, and any needed to tell the rows apart."""
    frame, candidates = block.body.frame, [column for column in columns if column not in figures]
    stub = columns[: columns.index(figures[0])] if figures else _stub(columns, hints)
    labels = [column for column in candidates if column in stub or hints.known_name(column.heading)]
    labels = [column for column in labels if hints.known_name(column.heading) or not column.is_empty]
    others = [column.key for column in columns if column not in labels]
    if len(labels) != 1 or section_heads(frame, labels[0].key, others) is None:
        for column in (column for column in candidates if column not in labels):
            could_be = not column.is_numeric or not (column.is_ratio or column.has_marks)
            if not figures and column.is_numeric:  # In a wide table, only the next column can hold more labels.
                is_next = columns.index(column) == len(labels) and column is not columns[-1]
                has_repeats = is_next and 3 * _distinct_rows(frame, labels) <= 2 * len(frame)
                could_be &= has_repeats and not column.values.is_unique().all()
            if could_be and _distinct_rows(frame, [*labels, column]) > _distinct_rows(frame, labels):
                labels.append(column)
    # Columns of numbers and codes are tried first, so that a column of words is never dropped in their favour.
    for column in sorted(labels, key=lambda c: (not (c.is_numeric or c.is_code), -c.values.n_unique(), -int(c.key))):
        if not hints.known_name(column.heading) and _is_redundant(frame, column, labels, hints):
            labels.remove(column)
    return [column for column in columns if column in labels]


def _stub(columns: list[Column], hints: Hints) -> list[Column]:
    """Return the stub of a wide table: its columns up to the last one of words or codes before the counts."""
    numeric = [at for at, column in enumerate(columns) if column.is_numeric]
    if len(numeric) == len(columns) > 1 and len(columns[0].values) == 1 and not columns[0].is_code:
        return []  # One row of counts, as for the whole region, needs no label.
    starts_with_numbers = not columns[0].is_code and is_number(columns[0].values).all()
    if columns[0].has_marks or (numeric == list(range(len(columns) - 1)) and starts_with_numbers):
        return []  # The labels come after the counts.
    end = next((at for at in numeric if at and columns[at].has_marks), max(numeric, default=0))
    is_label = [
        bool(hints.known_name(column.heading))
        or column.is_code
        or 2 * (column.values.is_not_null() & ~is_figure(column.values)).sum() > len(column.values)
        for column in columns[:end]
    ]
    last = max((at for at, own in enumerate(is_label) if own), default=0)
    return columns[: next((at for at in numeric if at > last), len(columns))]


def _distinct_rows(frame: pl.DataFrame, labels: list[Column]) -> int:
    keys = sorted((column.key for column in labels), key=frame.columns.index)
    return filled_down(frame.select(keys), keys)[0].n_unique() if keys else 1


def _is_redundant(frame: pl.DataFrame, column: Column, labels: list[Column], hints: Hints) -> bool:
    """Return whether this column only describes rows that the other labels already tell apart."""
    others = [each for each in labels if each is not column]
    if not others or len(frame) < 2:
        return False
    if column.is_numeric and (column.is_headed(words.RATIO) or column.is_headed(words.POPULATION)):
        return True
    if _distinct_rows(frame, others) < _distinct_rows(frame, labels):
        return False
    if column.is_headed(words.FLAG) and column.values.has_nulls():
        return True
    if 2 * column.values.count() <= len(frame):
        return False
    is_grouping = any(determines(frame, each.key, column.key) for each in others)
    if column.is_numeric and not column.is_code and column is not labels[0]:
        is_repeating = 2 * column.values.drop_nulls().n_unique() <= len(frame)
        return column.is_ratio or not (is_repeating and (is_grouping or hints.study is not None))
    return (column.is_numeric or column.is_code) and not is_grouping


def _without_ratios(counts: list[Column], named: list[Column]) -> list[Column]:
    """Drop percents and rates. A whole percent is found in any language: it tracks another column, and peaks at 100."""

    def is_percent_of(column: Column, whole: Column) -> bool:
        both = ~np.isnan(column.numbers) & ~np.isnan(whole.numbers)
        own, theirs = column.numbers[both], whole.numbers[both]
        if both.sum() < 2 or own.max() != 100 or theirs.max() in (0, 100):
            return False
        return bool((abs(own - 100 * theirs / theirs.max()) <= 1).all())

    whole_numbers = [column for column in counts if not column.is_fractional and not column.is_code]
    if not named and _add_up(whole_numbers):  # A heading such as "Basic rate" is then a category, not a rate.
        return whole_numbers
    plain = [column for column in whole_numbers if not column.is_ratio]
    return [
        column
        for at, column in enumerate(plain)
        if not any(is_percent_of(column, whole) for whole in [*named[:1], *plain[max(at - 1, 0) : at]])
    ]


def _add_up(columns: list[Column]) -> bool:
    """Return whether one column is the sum of the others, in every row that has no hidden cell."""
    if len(columns) < 3:
        return False
    rows = np.column_stack([column.numbers for column in columns])
    rows = rows[~np.isnan(rows).any(axis=1)]
    return bool(rows.any() and (2 * rows == rows.sum(axis=1, keepdims=True)).all(axis=0).any())


def _without_population(counts: list[Column]) -> list[Column]:
    """Drop a population column that is only a denominator. One that is the total of the other columns is kept."""
    others = [column.numbers for column in counts if not column.is_headed(words.POPULATION)]

    def is_denominator(column: Column) -> bool:
        if not others or not column.is_headed(words.POPULATION) or column.has_marks:
            return False
        excess = column.numbers - np.sum(others, axis=0)
        excess = excess[~np.isnan(excess)]
        return len(others) == 1 or 2 * int((excess != 0).sum()) > len(excess)

    return [column for column in counts if not is_denominator(column)]


def _refuse_figures(block: Block, column: Column) -> None:
    """Refuse figures under no heading. An unquoted comma, as in 1,203, pushes part of a row past the last heading."""
    block.body.refuse(
        is_figure(column.values).to_numpy(),
        lambda row: f'"{column.values[row]}" stands under no heading. Give it one, or quote any value with a comma.',
    )
