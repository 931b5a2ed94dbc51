"""Telling more of a table, on a workbook's other sheets, from notes and lists of codes."""

import polars as pl

from tallyveil.study.codes import loosely
from tallyveil.study.header import Header

SAMPLE = 2000


def continues(body: pl.DataFrame, wanted: dict[str, int], other: pl.DataFrame, header: Header) -> bool:
    """Whether another sheet has the wanted columns, by their headings or by their values, or is laid out alike."""
    other = other.head(SAMPLE).filter(pl.any_horizontal(pl.all().is_not_null())) if other.width else other
    headings = {heading.strip().casefold() for heading in header.headings}
    theirs = [loosely(column.drop_nulls()) for column in other]

    def is_there(name: str, at: int) -> bool:
        known = loosely(body[:, at].unique()).implode()
        return name.casefold() in headings or any(2 * own.is_in(known).sum() >= len(own) > 0 for own in theirs)

    lacking = sum(not is_there(name, at) for name, at in wanted.items())
    is_alike = not header.named and len(other) > 0 and _digits(other) == _digits(body.head(SAMPLE))
    return lacking <= (len(wanted) > 2) or is_alike  # one column, such as an identifier, may have only new values


def _digits(grid: pl.DataFrame) -> list[bool]:
    return [2 * column.str.contains(r"\d").sum() > column.count() for column in grid]
