"""What is written in one cell of a published table."""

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
SPACERS = ",'\N{RIGHT SINGLE QUOTATION MARK}\\s"  # between thousands, as in 1,203 or 1 203
LARGEST_AMOUNT = 10**12


class Reading(NamedTuple):
    """What the publisher's rules add to the figures."""

    hidden_at_least: int = 0
    hidden_at_most: int | None = None
    within: int = 0  # of the truth, for each count that is shown
    decimals: int | None = None  # of means and medians


class Entry(NamedTuple):
    shown: Fraction | None
    low: Fraction | None
    high: Fraction | None


def is_mark(text: pl.Series) -> pl.Series:
    return text.str.contains(f"(?i)^{MARKS}$").fill_null(False)


def is_number(text: pl.Series) -> pl.Series:
    """However it is written, and whether or not `parse_entry` accepts it."""
    return text.str.contains(rf"^[-+(]?[.,]?[0-9][0-9.{SPACERS}]*(?:[eE][-+]?[0-9]+)?[%*)]*$").fill_null(False)


def is_figure(text: pl.Series) -> pl.Series:
    """Whether it looks like something that stands in the body of a table, and not like a label."""
    band = r"^(?:[<>≤≥]=?\s*[0-9.,]+%?|[0-9.,]+\s*(?:\+|(?:\p{Pd}|to)\s*[0-9.,]+%?))$"
    return is_number(text) | is_mark(text) | (text.str.contains(band) | text.is_in(DASHES)).fill_null(False)


def parse_entry(text: str | None, step: int) -> Entry:
    """A number, a band such as 1-4 or <5, or a mark for a hidden cell. `step` is 1 for counts, and else 0."""
    if step and re.fullmatch(f"[1-9][0-9]{{0,2}}(?:[{SPACERS}][0-9]{{3}})+", text or ""):
        text = re.sub(f"[{SPACERS}]", "", str(text))  # A count is whole, so this is no decimal comma.
    plain = re.sub(r"\s+", "", text or "").casefold().replace("≤", "<=").replace("≥", ">=")
    if not plain or re.fullmatch(MARKS, plain):
        return Entry(None, None, None)
    if step and re.search(r"\.[0-9]{3}(?![0-9])", plain):
        raise InputError("which could mean thousands. Write it in plain digits.")
    if re.fullmatch(f"-?{NUMBER}", plain) and " " not in str(text):
        return Entry(Fraction(plain), Fraction(plain), Fraction(plain))
    if found := re.fullmatch(f"{NUMBER}(?:-|\N{EN DASH}|to){NUMBER}", plain):
        return Entry(None, Fraction(found[1]), Fraction(found[2]))
    if found := re.fullmatch(f"([<>])(=?){NUMBER}", plain) or re.fullmatch(rf"()(){NUMBER}\+", plain):
        limit, gap = Fraction(found[3]), step if found[1] and not found[2] else 0
        return Entry(None, None, limit - gap) if found[1] == "<" else Entry(None, limit + gap, None)
    if plain in DASHES:
        raise InputError("which some tables use for 0 and others for a hidden cell. Write 0 or x.")
    raise InputError("which is not a number in plain digits, a band such as 1-4 or <5, or a mark such as x or *.")


def count_range(count: str | None, low: str | None, high: str | None, reading: Reading) -> tuple[int, int, int]:
    """What is shown, and the range that it implies. A `low` or a `high` that is given decides."""
    entry, lowest, highest = (_whole(name, text) for name, text in (("count", count), ("low", low), ("high", high)))
    if lowest.shown is not None or highest.shown is not None:
        ends = lowest.shown, highest.shown
    elif entry.shown is not None:
        ends = entry.shown - reading.within, entry.shown + reading.within
    elif entry.low is not None:
        ends = entry.low, entry.high
    else:
        limit = (
            entry.high if entry.high is not None or reading.hidden_at_most is None else Fraction(reading.hidden_at_most)
        )
        ends = Fraction(reading.hidden_at_least), limit
    least, most = max(0, int(ends[0] or 0)), NO_LIMIT if ends[1] is None else min(int(ends[1]), NO_LIMIT)
    if least > most:
        raise InputError(
            f'count is "{count or ""}", which leaves no possible value: at least {least}, and at most {most}.'
        )
    return HIDDEN if entry.shown is None else int(entry.shown), least, most


def _whole(name: str, text: str | None) -> Entry:
    try:
        entry = parse_entry(text, 1)
        if any(part is not None and (part.denominator > 1 or abs(part) > MOST_PEOPLE) for part in entry):
            raise InputError(f"which is not a whole number up to {MOST_PEOPLE:,}.")
        if name != "count" and text and entry.shown is None:
            raise InputError("which is not a whole number.")
    except InputError as error:
        raise InputError(f'{name} is "{text}", {error}') from None
    return entry


def statistic_entry(name: str, text: str | None) -> Entry:
    try:
        entry = parse_entry(text, 0)
        if any(part is not None and not 0 <= part <= LARGEST_AMOUNT for part in entry):
            raise InputError(f"and must be from 0 to {LARGEST_AMOUNT:,}.")
        if entry.low is not None and entry.high is not None and entry.low > entry.high:
            raise InputError("and a band must run upward.")
    except InputError as error:
        raise InputError(f'{name} is "{text}", {error}') from None
    return entry


def decimals_of(value: Fraction) -> int:
    return next(places for places in range(400) if (value * 10**places).denominator == 1)


def unrounded(value: Fraction, decimals: int) -> tuple[Fraction, Fraction]:
    """All that rounds to this. Past four decimals the range is widened, to keep the solver's numbers small."""
    half, grid = Fraction(1, 2 * 10**decimals), 20_000
    return Fraction(max(math.floor((value - half) * grid), 0), grid), Fraction(math.ceil((value + half) * grid), grid)
