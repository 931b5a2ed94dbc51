"""Refuse totals and footnotes among the records, which would be counted as people if they went to `other`."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np
import polars as pl

from tallyveil.arrays import Bools, Floats, Ints
from tallyveil.errors import InputError
from tallyveil.files.sheet import Sheet
from tallyveil.files.total_rows import (
    EITHER,
    LEAST_SUM,
    LOOSE,
    NEARLY,
    PLAIN,
    are_sums,
    has_word,
    named_totals,
    outweigh,
    summands,
)
from tallyveil.study.public import PublicStudy
from tallyveil.study.schema import crossed

NOTE = r"^\W+$|^[(\[*#]|: |(\S+\s+){3}\S"  # a ruled line, a unit in brackets, "Source: ..." or a sentence


@dataclass
class _DeclaredTotal:
    """A declared value that is called a total, as in a codebook that was written for published tables."""

    name: str
    position: int
    label: str
    nearly: float  # how close to the sum of the others it must come
    people: int = 0
    place: str = ""


class TotalFinder:
    """Inspects each batch, given the position of each row's area and values, which is -1 for a blank or a stray."""

    def __init__(self, study: PublicStudy, headings: Mapping[str, str]) -> None:
        self._study, self._headings, self._count = study, headings, study.settings.records.count
        rules = study.settings.columns
        self._others = {name: rules[name].other for name in headings if name in rules and rules[name].other is not None}
        self._binned = [name for name in rules if rules[name].edges]
        self._labels = {attribute.name: attribute.series.cast(pl.String) for attribute in study.schema.attributes}
        self._declared = [
            _DeclaredTotal(name, int(at), labels[int(at)], nearly)
            for name, labels in self._labels.items()
            for words, nearly in ((PLAIN, NEARLY), (LOOSE, 1))
            for at in np.flatnonzero(named_totals(labels, words))
        ]
        self._rows, self._people = 0, 0
        # A file with counts is kept batch by batch, since a total can be checked only once all its parts are read.
        self._positions: list[list[Ints]] = []  # [batch][column]
        self._counts: list[Floats] = []
        self._strays: list[Sheet] = []

    def see(self, sheet: Sheet, found: Mapping[str, Ints]) -> None:
        has_stray = np.logical_or.reduce([positions < 0 for positions in found.values()])
        if has_stray.any():
            self._refuse_in_batch(sheet, found, has_stray)
        self._rows += len(sheet.lines)
        if not self._count or not (self._others or self._declared):
            return
        counts = summands(sheet.frame[self._count])  # the reader refuses a faulty count later
        self._people += int(counts.sum())
        for total in self._declared:
            if len(rows := np.flatnonzero(found[total.name] == total.position)):
                total.people, total.place = total.people + int(counts[rows].sum()), total.place or sheet.place(rows[0])
        if self._others:
            self._positions.append([positions.astype(np.int32) for positions in found.values()])
            self._counts.append(counts)
            self._strays.append(replace(sheet, unused=pl.DataFrame()).filter(has_stray))

    def refuse_sums(self) -> None:
        """Refuse rows whose counts are sums of other rows. Call this once every batch has been seen."""
        for total in self._declared:
            fewer, more = sorted([total.people, self._people - total.people])
            if fewer >= max(total.nearly * more, LEAST_SUM):
                raise InputError(
                    f'{total.place}: this is a total, not a record: {total.name} "{total.label}" counts about as many '
                    "as all its other values. Remove such rows, and that value from the study. If it is a real value, "
                    f"give it another name among the codes of [columns.{total.name}]."
                )
        if not any(len(sheet.lines) for sheet in self._strays):
            return
        columns = [np.concatenate(column) for column in zip(*self._positions, strict=True)]
        counts, kinds = np.concatenate(self._counts), crossed([1 * (own < 0) for own in columns])
        strays = np.flatnonzero(np.logical_or.reduce([own < 0 for own in columns]))
        is_worded = np.zeros(len(counts), bool)
        is_worded[strays] = self._are_worded([own[strays] < 0 for own in columns])
        # Rows that lack the same labels are tested together. A total would sum the rows that share its other labels.
        for first in strays[np.unique(kinds[strays], return_index=True)[1]]:
            suspects = kinds == kinds[first]
            groups = crossed([np.zeros_like(kinds), *(own + 1 for own in columns if own[first] >= 0)])
            is_sum = are_sums(counts, suspects, groups)
            if not is_sum.any() and outweigh(counts, suspects & is_worded, groups):
                is_sum = suspects & is_worded
            lacking = [name for name, own in zip(self._headings, columns, strict=True) if own[first] < 0]
            self._refuse_kept(is_sum[strays], lacking)

    def _are_worded(self, lacks: list[Bools]) -> Bools:
        frame = pl.concat(sheet.frame for sheet in self._strays)
        named = (named_totals(frame[heading], LOOSE, self._known()) for heading in self._headings.values())
        return np.asarray(np.logical_or.reduce([one & other for one, other in zip(named, lacks, strict=True)]))

    def _refuse_kept(self, is_sum: Bools, lacking: list[str]) -> None:
        edges = np.cumsum([len(sheet.lines) for sheet in self._strays])
        for sheet, own in zip(self._strays, np.split(is_sum, edges[:-1]), strict=True):
            sheet.refuse(own, lambda _: self._cause(f"its {self._count} is the sum of other rows", lacking))

    def _refuse_in_batch(self, sheet: Sheet, found: Mapping[str, Ints], has_stray: Bools) -> None:
        def refuse(wrong: Bools, why: str) -> None:
            sheet.refuse(wrong, lambda row: self._cause(why, [name for name in found if found[name][row] < 0]))

        for name, heading in self._headings.items():
            is_named = found[name] < 0
            is_named[is_named] = named_totals(sheet.frame[heading].filter(is_named), PLAIN, self._known())
            refuse(is_named, f'its {heading} is "{sheet.frame[heading][int(is_named.argmax())]}"')
        # A binned column may hold the total itself, so a match there says nothing.
        is_bare = has_stray & np.logical_and.reduce([found[name] < 0 for name in found if name not in self._binned])
        if not is_bare.any():
            return
        # People type "Total" in the first column, whatever that column is for.
        for column in (*sheet.frame, *sheet.unused.get_columns()[:1]):
            is_named, text = is_bare.copy(), column.filter(is_bare)
            is_named[is_bare] = named_totals(text, PLAIN if self._count else EITHER, self._known())
            if len(found) > len(self._binned) + 1:  # with several labels missing, the word is enough in any phrase
                is_named[is_bare] |= has_word(text, PLAIN)
            refuse(is_named, f'it says "{column[int(is_named.argmax())]}"')
        for column in () if self._count else (*sheet.frame, *sheet.unused):
            is_sum = self._sums_up(column, is_bare)
            refuse(is_sum, f"{column[int(is_sum.argmax())]} is the number or the sum of other rows")
        for row in {0, len(is_bare) - 1} if self._others and not self._count else ():
            cells = [column[row] for column in (*sheet.frame, *sheet.unused)]
            is_note = None in cells and any(cells) and all(re.search(NOTE, cell) for cell in cells if cell)
            if is_bare[row] and is_note:
                lacking = [name for name in found if found[name][row] < 0]
                raise InputError(f"{sheet.place(row)}: this is a note, not a record. {self._advice(lacking)}")

    def _sums_up(self, column: pl.Series, is_bare: Bools) -> Bools:
        """Mark bare rows that hold the number of rows, or the column's sum, in a file that has no count column."""
        at, whole = np.flatnonzero(is_bare), np.zeros(len(column), np.int64)
        claimed: Floats = summands(column.gather(at).str.extract(r"(\d[\d,.]*)\D*$"))
        for neighbours in (at - 1, at + 1):  # a serial number is not a count of the rows above
            claimed[abs(summands(column.gather(neighbours.clip(0, len(column) - 1))) - claimed) == 1] = 0
        if not claimed.any():
            return np.zeros_like(is_bare)
        rows = np.ones(len(column))
        rows[0] += self._rows
        rows[at] = claimed
        is_sum = are_sums(rows, is_bare, whole)
        return is_sum | are_sums(summands(column), is_bare, whole, 3) if is_bare[0] or is_bare[-1] else is_sum

    def _known(self) -> list[pl.Series]:
        areas = self._study.areas.select(self._study.settings.areas.levels)
        return [pl.Series(list(self._headings.values())), *self._labels.values(), *areas]

    def _cause(self, why: str, lacking: list[str]) -> str:
        return f"this is a total, not a record: {why}. {self._advice(lacking)}"

    def _advice(self, lacking: list[str]) -> str:
        if not set(lacking) <= set(self._others):
            return "Remove it."
        values = " and ".join(f'{self._headings[name]} as "{self._others[name]}"' for name in lacking)
        return f"Remove it. If it is a record, write its {values}."
