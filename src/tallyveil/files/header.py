"""Locate a table in a file: its header, which may stand under a title, and any other sheet that continues it."""

import unicodedata
from collections.abc import Sequence
from typing import NamedTuple

import polars as pl

from tallyveil.errors import InputError, suggestion
from tallyveil.files.codes import loosely

SAMPLE = 2000  # the rows of each sheet that are compared

type Row = Sequence[str | None]


class Likely(list[str]):
    """Column names that help to find the header. None of them is required."""


class Header(NamedTuple):
    headings: Sequence[str]
    above: Sequence[Row]
    named: int  # how many of the wanted columns it names

    @property
    def rank(self) -> tuple[int, bool, int]:
        """Order candidates by columns named, and then by width, so a title or a wrong separator loses."""
        return self.named, sum(map(bool, self.headings)) > 1, len(self.headings)

    def locate(self, columns: Sequence[str], name: str, unit: str) -> dict[str, int]:
        """Return each column's position. Letter case matters only where it tells two headings apart."""
        if not any(self.headings):
            raise InputError(f"{name} is empty.")
        if isinstance(columns, Likely):
            return {"first": 0}
        positions = {column: self._position(column, name) for column in columns}
        for number, row in enumerate(self.above, 1):
            filled = {at for at, cell in enumerate(row) if _folded(cell)}
            is_title = len(filled) == 1 < len(self.headings)
            if not is_title and 2 * len(filled & set(positions.values())) > len(positions):
                raise InputError(
                    f"{name}, {unit} {number}: this looks like data, but the header is on {unit} "
                    f"{len(self.above) + 1}. Put the header first."
                )
        return positions

    def spelled_as(self, columns: Sequence[str]) -> tuple[str, ...]:
        """Return the headings in composed Unicode, or in the form that the wanted `columns` use."""
        wanted = {_composed(column): column for column in columns}
        return tuple(wanted.get(heading, heading) for heading in map(_composed, self.headings))

    def _position(self, column: str, name: str) -> int:
        matches = [at for at, heading in enumerate(self.headings) if _composed(heading) == _composed(column)]
        matches = matches or [at for at, heading in enumerate(self.headings) if _folded(heading) == _folded(column)]
        if not matches:
            raise InputError(f'{name}: the header has no column "{column}".{suggestion(column, self.headings)}')
        if len(matches) > 1:
            raise InputError(f'{name}: the header has {len(matches)} columns called "{column}". Keep one.')
        return matches[0]


def find_header(rows: Sequence[Row], columns: Sequence[str]) -> Header:
    """Choose the first row that names the most columns. Failing that, take the last above the rows with digits."""

    def named(row: Row) -> int:
        return sum(_folded(column) in map(_folded, row) for column in columns)

    candidates = [
        Header([cell or "" for cell in row], rows[:at], named(row)) for at, row in enumerate(rows) if any(row)
    ]
    best = max(candidates, key=lambda header: header.rank, default=Header([], [], 0))
    equals = [] if best.named else [header for header in candidates if header.rank == best.rank]
    has_digits = [any(map(str.isdigit, "".join(header.headings))) for header in equals]
    wordy = has_digits.count(False)
    return equals[wordy - 1] if 0 < wordy < len(equals) and not any(has_digits[:wordy]) else best


def continues(body: pl.DataFrame, wanted: dict[str, int], other: pl.DataFrame, header: Header) -> bool:
    """Say whether another sheet holds more of the table, as opposed to notes or a list of codes.

    It does if it has all the wanted columns, repeats the values of the first one, or is laid out in the same way.
    Repetition is the sign of records: a list of codes has each value only once.
    """
    other = other.head(SAMPLE).filter(pl.any_horizontal(pl.all().is_not_null())) if other.width else other
    theirs = [loosely(column.drop_nulls()) for column in other]

    def like(at: int) -> list[int]:
        known = loosely(body[:, at].unique()).implode()
        return [number for number, own in enumerate(theirs) if 2 * own.is_in(known).sum() >= len(own) > 0]

    matches = [like(at) for at in wanted.values()]
    has_all = header.named == len(wanted) or (all(matches) and len(set().union(*matches)) >= len(wanted))
    repeats = any(len(theirs[number]) > 2 * theirs[number].n_unique() for number in matches[0])
    return has_all or repeats or (not header.named and len(other) > 0 and _digits(other) == _digits(body.head(SAMPLE)))


def _folded(heading: str | None) -> str:
    return _composed(heading).casefold()


def _composed(heading: str | None) -> str:
    return unicodedata.normalize("NFC", (heading or "").strip())


def _digits(grid: pl.DataFrame) -> list[bool]:
    return [2 * column.str.contains(r"\d").sum() > column.count() for column in grid]
