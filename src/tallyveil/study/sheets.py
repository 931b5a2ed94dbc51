"""Telling more of a table, on a workbook's other sheets, from notes and lists of codes."""

import polars as pl

from tallyveil.study.codes import loosely
from tallyveil.study.header import Header

SAMPLE = 2000


def continues(body: pl.DataFrame, wanted: dict[str, int], other: pl.DataFrame, header: Header) -> bool:
    """Whether another sheet has all the wanted columns, or repeats the values of the first, or is laid out alike.

    A list of codes has each value once, and records have the same few again and again.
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


def _digits(grid: pl.DataFrame) -> list[bool]:
    return [2 * column.str.contains(r"\d").sum() > column.count() for column in grid]
