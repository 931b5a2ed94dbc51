"""Guess, for a draft, which columns of a public list of areas are its levels and which holds its population."""

import re
import unicodedata
from collections.abc import Sequence
from typing import NamedTuple

import polars as pl

from tallyveil.errors import InputError
from tallyveil.files.codes import folded
from tallyveil.files.reader import TableSource, read_headings, read_table
from tallyveil.files.sheet import Sheet
from tallyveil.files.total_rows import refuse_totals

# The size column is published, so its heading must mean population alone: not `pop_density`, nor `people_tested`.
POPULATION = r"pop|popn|population|residents?|inhabitants|einwohner|habitants|habitantes|poblacion|inwoners"
PEOPLE, HOUSEHOLDS, HOMES = r"people|persons", r"households", r"homes|dwellings|housingunits"
QUALIFIERS = r"(?:total|tot|all|ages|usual|resident|census|mid|midyear|estimated?|est|size|numberof)*"
YEAR = r"(?:19|20)\d\d"
# A column with one of these headings may be confidential, since it would be a count of the records with no noise.
RECORDS = (
    r"(?:cases?|deaths?|patients?|records?|events?|admissions?|visits?|incidents?|notifications?|"
    r"infections?|claims?|observed|counts?|n|freq|frequency)"
)
AMOUNT = r"(?i)^pop|population|resident|people|persons|households|homes|dwellings|size|total|^count$|^l(at|on)|km2"


class SizeGuess(NamedTuple):
    column: str | None
    passed_over: dict[str, str]  # why each other likely column was not taken


def guess_size(source: TableSource, levels: Sequence[str], used: Sequence[str]) -> SizeGuess:
    """Choose the size column, preferring people to homes and later years to earlier. `used` columns are skipped."""
    headings = dict.fromkeys(read_headings(source, levels, "areas", as_written=True))
    taken = {name.casefold() for name in (*levels, *used)}
    spare = [name for name in headings if name.strip().casefold() not in taken]
    ranks = {name: rank for name in spare if (rank := _rank(name))}
    faults = {name: _fault(source, levels, name) for name in sorted(ranks, key=ranks.__getitem__)}
    column = next((name for name, fault in faults.items() if not fault), None)
    passed_over = {name: fault or "only one column can be the size" for name, fault in faults.items() if name != column}
    for name in spare:
        if name not in ranks and counts_records(name):
            passed_over[name] = "it may count the records, and would then be confidential"
        elif name not in ranks and re.search(rf"\b(?:{POPULATION}|{PEOPLE})\b", _words(name)):
            passed_over[name] = "its name does not say that it is the whole population"
    return SizeGuess(column, passed_over)


def counts_records(heading: str) -> bool:
    """Say whether a column of numbers with this heading may be a count of the records."""
    return bool(re.search(rf"\b{RECORDS}\b", _words(heading)))


def counts_occupants(heading: str) -> bool:
    """Say whether the heading names people or households, as opposed to the homes that they live in."""
    return bool(re.search(rf"\b(?:{POPULATION}|{PEOPLE}|{HOUSEHOLDS})\b", _words(heading))) or _is(POPULATION, heading)


def _words(heading: str) -> str:
    """Split a heading into lower-case words and numbers, without accents."""
    plain = unicodedata.normalize("NFKD", heading).encode("ascii", "ignore").decode()
    return " ".join(re.findall(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])|\d+", plain)).lower()


def _is(noun: str, heading: str) -> bool:
    letters = re.sub(YEAR, "", _words(heading)).replace(" ", "")
    return bool(re.fullmatch(rf"{QUALIFIERS}(?:{noun}){QUALIFIERS}", letters))


def _rank(heading: str) -> tuple[int, int] | None:
    # The US Census Bureau's files have POP100 and POP20.
    nouns = [rf"(?:{POPULATION})(?:count)?|pop(?:100|10|20)", PEOPLE, HOUSEHOLDS, HOMES]
    year = max(map(int, re.findall(YEAR, heading)), default=0)
    return next(((number, -year) for number, noun in enumerate(nouns) if _is(noun, heading)), None)


def _fault(source: TableSource, levels: Sequence[str], column: str) -> str | None:
    """Say why the column cannot be the size, or return None. The column is read just as a study would read it."""
    try:
        sheet = read_table(source, [*levels, column], "areas")
        values = pl.Series(column, sheet.whole_numbers(column))
    except InputError:
        return "it needs a whole number in plain digits in every row, with no blanks, decimals or thousands marks"
    parents = sheet.frame.select(*levels[:-1], pl.repeat(0, pl.len()).alias(column))
    if parents.with_columns(values).n_unique() == parents.n_unique() < len(values):
        return "neighbouring areas all have the same number, so it is not each one's own"
    is_numbering = len(values) > 2 and (values.sort() == pl.int_range(1, len(values) + 1, eager=True)).all()
    is_years = values.cast(pl.String).str.contains(f"^{YEAR}$").all() and 2 * values.n_unique() <= len(values)
    if is_numbering or is_years or sheet.frame[column].str.contains(r"^0\d").any():
        return "its numbers look like codes or years"
    return None


def guess_levels(source: TableSource, likely: list[str]) -> tuple[list[str], dict[str, str], list[str]]:
    """Return the levels, the column of names for each level that has one, and the columns that are left over.

    The finest level is the first column with a different value in every row, and is codes rather than names. Each
    level above is the column with the most values that the one below nests in, if it has at most two thirds as many.
    """
    headings = list(dict.fromkeys(filter(None, read_headings(source, likely, "areas", as_written=True))))
    sheet = read_table(source, headings, "areas")
    _refuse_totals(sheet)
    frame = sheet.frame.select(name for name in headings if not sheet.frame[name].has_nulls())
    frame = frame.drop(column.name for column in frame if _is_amount(column))
    frame = pl.DataFrame(map(folded, frame))  # so that one row's odd spelling does not hide a level
    sizes = {name: frame[name].n_unique() for name in frame.columns}
    unique = [name for name in sizes if sizes[name] == len(frame)]
    unique.sort(key=lambda name: (name not in likely, "name" in name.casefold(), _is_like_amounts(frame[name])))
    if not unique or frame.is_empty():
        for column in sheet.frame:  # report a blank in a column of codes first, as the likelier cause
            if 2 * column.null_count() < len(column) and column.drop_nulls().is_unique().all():
                sheet.filled(column.name)
        raise InputError(f"{sheet.name} needs a column with a different code in every row. Or name its `levels=`.")
    levels, names = [unique[0]], {}
    for name in sorted(sizes.keys() - set(levels), key=lambda name: (-sizes[name], headings.index(name))):
        below = levels[-1]
        if frame.select(pl.struct(below, name).n_unique()).item() > sizes[below]:
            continue
        if sizes[name] == sizes[below] and _has_letters(frame[name]) and below not in names:
            names[below] = name
        elif 1 < sizes[name] <= 2 * sizes[below] / 3:
            levels.append(name)
    return levels[::-1], names, [name for name in headings if name not in (*levels, *names.values())]


def _refuse_totals(sheet: Sheet) -> None:
    """Refuse a total row with blanks, which would hide the levels. Other totals are found once levels are known."""
    labels = [column.name for column in sheet.frame if _has_letters(column) and not re.search(AMOUNT, column.name)]
    if gapped := [name for name in sheet.frame.columns if 0 < 2 * sheet.frame[name].null_count() < len(sheet.lines)]:
        refuse_totals(sheet, "an area", gapped, [name for name in labels[:1] if name not in gapped])


def _is_amount(column: pl.Series) -> bool:
    """Detect a column of amounts. Small counts repeat, so they could pass for a level and then be published."""
    if counts_records(column.name):  # It may have a word such as "suppressed" in place of some numbers.
        return bool(column.str.contains(r"^[\d.,]+$").any())
    return bool(re.search(AMOUNT, column.name) or counts_occupants(column.name)) and not _has_letters(column)


def _is_like_amounts(column: pl.Series) -> bool:
    """Tell amounts from numeric codes, which mostly have one length or else number the rows."""
    numbers = column.cast(pl.Float64, strict=False)
    return not numbers.has_nulls() and column.str.len_chars().n_unique() > 1 and (numbers > 2 * len(column)).any()


def _has_letters(column: pl.Series) -> bool:
    return bool(column.str.contains(r"\p{L}").any())
