"""Parse the text of one published cell, which may be a number, a band or a suppression mark, into a range."""

import math
import re
from fractions import Fraction
from typing import NamedTuple

import polars as pl

from tallyveil.disclosure.tables.published import HIDDEN, MOST_PEOPLE, NO_LIMIT
from tallyveil.errors import InputError

NUMBER = r"([0-9]+(?:\.[0-9]+)?)"
MARKS = r"[(\[]?(x|c|d|s|n/?a|\*+|\.{2,3}|…|:|n\.?p\.?|hidden|supp\.?|suppressed|withheld|confidential)[)\]]?"
DASHES = ("-", "\N{EN DASH}", "\N{EM DASH}", ".")
SPACERS = ",'\N{RIGHT SINGLE QUOTATION MARK}\\s"  # thousands separators, as in 1,203 or 1 203
LARGEST_AMOUNT = 10**12


class PublisherRules(NamedTuple):
    """What a reader learns from the publisher's rules for suppression and rounding."""

    hidden_at_least: int = 0
    hidden_at_most: int | None = None
    within: int = 0  # the most by which a shown count can differ from the truth
    decimals: int | None = None  # the decimal places to which means and medians were rounded


class Entry(NamedTuple):
    shown: Fraction | None  # None for a band or a mark
    low: Fraction | None
    high: Fraction | None


def is_mark(text: pl.Series) -> pl.Series:
    return text.str.contains(f"(?i)^{MARKS}$").fill_null(False)


def is_number(text: pl.Series) -> pl.Series:
    """Return which texts look like numbers in any notation, even one that `_parse` refuses."""
    return text.str.contains(rf"^[-+(]?[.,]?[0-9][0-9.{SPACERS}]*(?:[eE][-+]?[0-9]+)?[%*)]*$").fill_null(False)


def is_figure(text: pl.Series) -> pl.Series:
    """Return which texts look like the body of a table (a number, band, mark or dash) and not like a label."""
    band = r"^(?:[<>≤≥]=?\s*[0-9.,]+%?|[0-9.,]+\s*(?:\+|(?:\p{Pd}|to)\s*[0-9.,]+%?))$"
    return is_number(text) | is_mark(text) | (text.str.contains(band) | text.is_in(DASHES)).fill_null(False)


def count_range(count: str | None, low: str | None, high: str | None, reading: PublisherRules) -> tuple[int, int, int]:
    """Return the shown count (or `HIDDEN`) and its bounds. An explicit `low` or `high` overrides what it implies."""
    entry, lowest, highest = _count_entry("count", count), _count_entry("low", low), _count_entry("high", high)
    ends: tuple[Fraction | int | None, Fraction | int | None]
    if lowest.shown is not None or highest.shown is not None:
        ends = lowest.shown, highest.shown
    elif entry.shown is not None:
        ends = entry.shown - reading.within, entry.shown + reading.within
    elif entry.low is not None:
        ends = entry.low, entry.high
    else:
        ends = reading.hidden_at_least, reading.hidden_at_most if entry.high is None else entry.high
    least, most = max(0, int(ends[0] or 0)), NO_LIMIT if ends[1] is None else min(int(ends[1]), NO_LIMIT)
    if least > most:
        raise InputError(
            f'count is "{count or ""}", which leaves no possible value: at least {least}, and at most {most}.'
        )
    return HIDDEN if entry.shown is None else int(entry.shown), least, most


def _count_entry(name: str, text: str | None) -> Entry:
    entry = _parse(name, text, is_count=True)
    if any(part is not None and (part.denominator > 1 or abs(part) > MOST_PEOPLE) for part in entry):
        raise InputError(f'{name} is "{text}", which is not a whole number up to {MOST_PEOPLE:,}.')
    if name != "count" and text and entry.shown is None:
        raise InputError(f'{name} is "{text}", which is not a whole number.')
    return entry


def statistic_entry(name: str, text: str | None) -> Entry:
    entry = _parse(name, text, is_count=False)
    if any(part is not None and not 0 <= part <= LARGEST_AMOUNT for part in entry):
        raise InputError(f'{name} is "{text}", and must be from 0 to {LARGEST_AMOUNT:,}.')
    if entry.low is not None and entry.high is not None and entry.low > entry.high:
        raise InputError(f'{name} is "{text}", and a band must run upward.')
    return entry


def _parse(name: str, text: str | None, *, is_count: bool) -> Entry:
    """Parse a number, a band such as 1-4 or <5, or the mark of a hidden cell, from the column called `name`."""
    if is_count and re.fullmatch(f"[1-9][0-9]{{0,2}}(?:[{SPACERS}][0-9]{{3}})+", text or ""):
        text = re.sub(f"[{SPACERS}]", "", str(text))  # A count is an integer, so a comma here is not a decimal mark.
    plain = re.sub(r"\s+", "", text or "").casefold().replace("≤", "<=").replace("≥", ">=")
    if not plain or re.fullmatch(MARKS, plain):
        return Entry(None, None, None)
    if is_count and re.search(r"\.[0-9]{3}(?![0-9])", plain):
        raise InputError(f'{name} is "{text}", which could mean thousands. Write it in plain digits.')
    if re.fullmatch(f"-?{NUMBER}", plain) and " " not in str(text):
        return Entry(Fraction(plain), Fraction(plain), Fraction(plain))
    if found := re.fullmatch(f"{NUMBER}(?:-|\N{EN DASH}|to){NUMBER}", plain):
        return Entry(None, Fraction(found[1]), Fraction(found[2]))
    if found := re.fullmatch(f"([<>])(=?){NUMBER}", plain) or re.fullmatch(rf"()(){NUMBER}\+", plain):
        limit, step = Fraction(found[3]), 1 if is_count and found[1] and not found[2] else 0  # <5 is a count up to 4
        return Entry(None, None, limit - step) if found[1] == "<" else Entry(None, limit + step, None)
    if plain in DASHES:
        raise InputError(f'{name} is "{text}", which some tables use for 0 and others for a hidden cell. Write 0 or x.')
    raise InputError(
        f'{name} is "{text}", which is not a number in plain digits, a band such as 1-4 or <5, '
        "or a mark such as x or *."
    )


def decimals_of(value: Fraction) -> int:
    return next(places for places in range(400) if (value * 10**places).denominator == 1)


def unrounded(value: Fraction, decimals: int) -> tuple[Fraction, Fraction]:
    """Return the interval that rounds to `value`, widened past four decimals to keep the solver's integers small."""
    half, grid = Fraction(1, 2 * 10**decimals), 20_000
    return Fraction(max(math.floor((value - half) * grid), 0), grid), Fraction(math.ceil((value + half) * grid), grid)
