"""Read published tables in long form, with a row for each cell."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import replace
from fractions import Fraction
from functools import cache, partial
from typing import Any, cast

import numpy as np
import polars as pl

from tallyveil.arrays import Bools, Ints
from tallyveil.disclosure.tables.columns import PLACES, TableColumns, columns_of, columns_under, is_margin
from tallyveil.disclosure.tables.entries import (
    Entry,
    PublisherRules,
    count_range,
    decimals_of,
    statistic_entry,
    unrounded,
)
from tallyveil.disclosure.tables.published import (
    ABSENT,
    ALL,
    NO_LIMIT,
    Grid,
    Published,
    Questions,
    Statistic,
    require_room,
)
from tallyveil.disclosure.tables.selection import PRESETS
from tallyveil.errors import InputError
from tallyveil.files.codes import CodeIndex
from tallyveil.files.reader import TableSource, read_batches
from tallyveil.files.sheet import Sheet
from tallyveil.study.public import PublicStudy
from tallyveil.study.schema import bin_labels

KIND, AREA, QUESTION, SHOWN, LOW, HIGH = range(6)  # the integers that `_Reader` keeps for each row


def read_published(
    source: TableSource, study: PublicStudy, reading: PublisherRules, preset: str | None = None
) -> Published:
    """Read a file or a data frame. A cell with no row is unknown, not 0. A `preset` keeps only its own cells."""
    reader, columns = _Reader(study, reading), columns_of(source, study)
    if preset and not columns.has_cell_names:
        raise InputError(f'The preset "{preset}" needs the tables that `import sf1` writes.')
    wanted = [*columns.areas, *columns.variables, *columns.figures, *columns.statistics]
    if preset:
        wanted.append("cell")
    for sheet in read_batches(source, wanted, "tables"):
        if preset:
            patterns = PRESETS[preset].items()
            matches = (pl.col("level").eq(kind) & pl.col("cell").str.contains(f"^({own})") for kind, own in patterns)
            sheet = sheet.filter(pl.any_horizontal(matches))
        if len(sheet.frame):
            reader.add(sheet, columns)
    return reader.finished()


def published_from(sheets: Iterable[Sheet], study: PublicStudy, reading: PublisherRules) -> Published:
    """Combine sheets that are already in memory and that count the same records."""
    reader = _Reader(study, reading)
    for sheet in sheets:
        reader.add(sheet, columns_under(sheet.name, sheet.frame.columns, study))
    return reader.finished()


class _Reader:
    def __init__(self, study: PublicStudy, reading: PublisherRules) -> None:
        self._study, self._reading = study, reading
        self._kinds = [*study.tree.levels, *study.settings.areas.overlays]
        self._index = cache(lambda kind: CodeIndex(study.area_names(kind)))
        self._questions: dict[tuple[int, ...], int] = {}
        self._rows: list[Any] = []
        self._entries: dict[tuple[str, str], dict[int, Entry]] = defaultdict(dict)  # by statistic, and then by row

    def add(self, sheet: Sheet, columns: TableColumns) -> None:
        """Take in a batch of rows. Areas, labels and figures repeat a lot, so each distinct one is parsed once."""
        first_row, parts = sum(rows.shape[1] for rows in self._rows), []
        for heading, (function, of) in columns.statistics.items():
            self._require_possible(heading, function, of)
            entries = sheet.each_row([heading], partial(statistic_entry, heading))
            self._entries[function, of].update(enumerate(entries, first_row))
        for names, understand in (
            (columns.areas, self._areas),
            (columns.variables, self._asked),
            (columns.figures, self._counts),
        ):
            few, each_row = sheet.distinct(names)
            parts.append(understand(few, names).astype(np.int32)[:, each_row])
        self._rows.append(np.vstack(parts))

    def _require_possible(self, heading: str, function: str, of: str) -> None:
        study = self._study
        is_declared = of in {*study.settings.attributes, *study.settings.recodes}
        if is_declared and not all(str(label).isdecimal() for label in study.schema.variable(of).labels):
            raise InputError(f'The column "{heading}" needs every value of {of} to be a whole number from 0 up.')
        if function == "median" and not is_declared:
            raise InputError(f'The column "{heading}" needs a study that declares {of}, with all its possible values.')

    def _areas(self, sheet: Sheet, columns: list[str]) -> Ints:
        """Return each row's kind of area, and its area. A row that names no area counts the whole region."""
        kinds, areas = np.zeros((2, len(sheet.lines)), np.int64)
        for number, is_own, own in self._by_level(sheet) if columns == list(PLACES) else self._by_kind(sheet, columns):
            kinds[is_own], areas[is_own] = number, own.areas(own.frame.columns[0], self._index(self._kinds[number]))
        return np.array([kinds, areas])

    def _by_level(self, sheet: Sheet) -> Iterator[tuple[int, Bools, Sheet]]:
        is_named = sheet.holds(pl.col("level").is_not_null() | pl.col("area").is_not_null())
        numbers = np.full(len(is_named), -1)
        numbers[is_named] = sheet.filter(is_named).values("level", self._kinds)
        for number in np.unique(numbers[is_named]).tolist():
            yield number, numbers == number, replace(sheet, frame=sheet.frame.select("area")).filter(numbers == number)

    def _by_kind(self, sheet: Sheet, columns: list[str]) -> Iterator[tuple[int, Bools, Sheet]]:
        """Yield the rows that fill each column of areas. Finer kinds come later, and so override coarser ones."""
        levels = self._study.settings.areas.levels
        for kind in columns:
            codes = self._study.areas[kind].drop_nulls().unique()
            is_own = sheet.holds(~is_margin(kind, codes.to_list()))
            own = sheet.filter(is_own)
            path = levels[: levels.index(kind) + 1] if len(codes) < len(self._index(kind).codes) else [kind]
            if missing := [level for level in path if level not in columns]:
                raise InputError(f'{sheet.name} needs a column "{missing[-1]}", since the codes of {kind} repeat.')
            names = pl.DataFrame(map(own.filled, path)).select(pl.concat_str(path, separator=" / ").alias(kind))
            yield self._kinds.index(kind), is_own, replace(own, frame=names)

    def _asked(self, sheet: Sheet, columns: list[str]) -> Ints:
        """Return the index of each row's question, and register any question that is new."""
        variables = self._study.schema.attributes + self._study.schema.recodes
        positions = np.full((len(sheet.lines), len(variables)), ALL)
        for at, variable in enumerate(variables):
            if variable.name in columns:
                is_asked = sheet.holds(~is_margin(variable.name, list(map(str, variable.labels))))
                asked, recode = sheet.filter(is_asked), self._study.settings.recodes.get(variable.name)
                if recode and recode.starts:  # `tabulate --labels` writes a bin as its range, not its start.
                    starts = dict(zip(bin_labels(recode.starts), map(str, recode.starts), strict=True))
                    asked = asked.with_columns([pl.col(variable.name).replace(starts)])
                positions[is_asked, at] = asked.values(variable.name, variable.labels)
        known = self._questions
        return np.array([[known.setdefault(tuple(row), len(known)) for row in positions.tolist()]])

    def _counts(self, sheet: Sheet, columns: list[str]) -> Ints:
        if not columns:
            return np.array([[ABSENT], [0], [NO_LIMIT]])
        sheet = sheet.with_columns(
            pl.lit(None, pl.String).alias(name) for name in ("low", "high") if name not in sheet.frame
        )
        return np.array(sheet.each_row(["count", "low", "high"], partial(count_range, reading=self._reading))).T

    def finished(self) -> Published:
        if not self._rows:
            raise InputError("The tables have no cells.")
        rows, every = np.hstack(self._rows), np.array(list(self._questions), np.int64)
        grids, local, cells = [], np.zeros(rows.shape[1], np.int64), 0
        for number in np.flatnonzero(np.bincount(rows[KIND])):
            kind, is_own = self._kinds[number], rows[KIND] == number
            is_asked = np.bincount(rows[QUESTION, is_own], minlength=len(every)) > 0
            local[is_own] = (np.cumsum(is_asked) - 1)[rows[QUESTION, is_own]]
            shape = (self._study.members(kind).shape[0], int(is_asked.sum()))
            require_room(cells := cells + shape[0] * shape[1])
            at = rows[AREA, is_own] * np.int64(shape[1]) + local[is_own]
            shown, low, high = (np.full(shape, start, np.int32) for start in (ABSENT, 0, NO_LIMIT))
            # A cell that has several rows lies in all their ranges, and is hidden if any of them is.
            np.minimum.at(shown.ravel(), at, rows[SHOWN, is_own])
            np.maximum.at(low.ravel(), at, rows[LOW, is_own])
            np.minimum.at(high.ravel(), at, rows[HIGH, is_own])
            grids.append(Grid(kind, Questions(self._study.schema, every[is_asked]), shown, low, high))
        return Published(self._study, tuple(grids), tuple(self._statistics(rows, local)))

    def _decimals(self, of: str, of_sums: bool) -> int:
        """Return the most decimals in the sums, or in the means and medians. Spreadsheets drop trailing zeros."""
        alike = (rows for (function, own), rows in self._entries.items() if (own, function == "sum") == (of, of_sums))
        return max((decimals_of(each.shown) for rows in alike for each in rows.values() if each.shown), default=0)

    def _statistics(self, rows: Ints, questions: Ints) -> list[Statistic]:
        found = []
        for (function, of), entries in self._entries.items():
            decimals = self._decimals(of, function == "sum")
            if function == "sum" and decimals > 3:
                raise InputError(f'The column "sum_{of}" has {decimals} decimals, and a sum can have up to 3.')
            for row, (shown, low, high) in entries.items():
                if shown is not None and function != "sum":
                    low, high = unrounded(shown, decimals if self._reading.decimals is None else self._reading.decimals)
                cell = self._kinds[rows[KIND, row]], int(rows[AREA, row]), int(questions[row])
                is_hidden = shown is None and (function == "sum" or (low is None and high is None))
                found.append(Statistic(cast(Any, function), of, *cell, low or Fraction(), high, is_hidden))
        return found
