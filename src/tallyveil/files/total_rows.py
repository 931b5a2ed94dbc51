"""Detect rows of totals in a table: by their label where the language is known, and otherwise by arithmetic."""

import re
from collections.abc import Iterable, Iterator, Sequence

import numpy as np
import polars as pl

from tallyveil.arrays import Bools, Floats, Ints
from tallyveil.files.codes import folded
from tallyveil.files.sheet import Sheet

# These words almost always mean a total.
PLAIN = (
    r"\b(?:(?:sub|sous|grand)?-?(?:total|totals|totale|totali|totales|totais|totaux|totaal|totalt)|eindtotaal"
    r"|(?:ins)?gesamt|gesamt(?:summe|ergebnis|zahl|anzahl)|(?:zwischen|end)?summe|zusammen|i alt|sammanlagt|totalsumma"
    r"|yhteensä|samtals|kokku|kopā|iš viso|ogółem|razem|celkem|spolu|összesen|végösszeg|ukupno|skupaj|toplam|cyfanswm"
    r"|итого?|всего|всього|разом|общо|укупно|σύνολο|المجموع|الإجمالي|कुल|tổng cộng)\b"
    r"|[合総总總小][計计]|総数|합계|총계|소계"
)
# These words may mean a total, but are also real names and values: Suma is a ward of Kobe, and ALL is a leukaemia.
LOOSE = (
    r"\b(?:all|both|sum|tot|overall|combined|count|result|average|mean|ensemble|somme|tous|toutes|alle|ergebnis|anzahl"
    r"|suma|summa|soma|somma|todos|todas|ambos|tutti|jumlah)\b"
)
EITHER = f"{PLAIN}|{LOOSE}"
FILLER = (
    r"\b(?:grand|sub|sous|general|général|generale|geral|genel|of|for|the|in|de|n|number|row|record|case|person|people"
    r"|population|age|sex|area|ward|district|state|county|counties|region|country|national|\d+)(?:s|es)?\b"
)
LEAST_SUM = 10  # smaller counts add up by chance
NEARLY = 0.9  # a total may be rounded
ENDS = 10_000  # rows. Subtotals run all through a list, so a long one is judged by its two ends


def refuse_totals(sheet: Sheet, what: str, levels: Sequence[str], beside: Sequence[str] = ()) -> None:
    """Refuse a row of totals in a list that should have one row for each area, district or state.

    The `levels`, coarsest first, and the columns `beside` them label a row. Any other column may hold amounts.
    """
    if len(sheet.lines) < 2:
        return
    every_row = np.arange(len(sheet.lines))
    rows = np.concatenate([every_row[:ENDS], every_row[ENDS:][-ENDS:]])
    ends = sheet.frame[rows]
    unused = [(sheet.headings[int(column.name)], column) for column in sheet.unused]
    is_odd = _unlike_the_rest(ends.select(levels))
    known = [pl.Series(sheet.headings), *(ends[level] for level in levels[:-1])]
    for name in (*levels, *beside):
        _refuse_named(sheet, sheet.frame[name], known, what)
    for _, column in unused[:1]:  # people type "Total" in the first column, whatever that column is for
        is_named = named_totals(column[rows], EITHER, known) & is_odd
        sheet.refuse(np.isin(every_row, rows[is_named]), f"this is a total, not {what}. Remove it.")
    amounts = [(column.name, column) for column in sheet.frame.drop(*levels, *beside)] + unused
    is_worded = np.logical_or.reduce([has_word(ends[level], EITHER) for level in levels])
    trials = list(_trials(ends.select(levels[:-1]), is_odd, is_worded))
    for heading, column in amounts:
        numbers = _numbers(column, rows)
        for suspects, groups, least_parts in trials:
            if len(found := rows[are_sums(numbers, suspects, groups, least_parts)]):
                cause = f"its {heading or 'number'}, {column[int(found[0])]}, is the sum of other rows"
                advice = "If that is chance, move it among the others, and label it in full as they are."
                sheet.refuse(np.isin(every_row, found), f"this is a total, not {what}: {cause}. Remove it. {advice}")


def named_totals(text: pl.Series, words: str, known: Iterable[pl.Series] = ()) -> Bools:
    """Mark the values that are one of the `words`, alone or with a `known` name: "North Total", not "Total Bay"."""
    seen = with_words(text, words)
    if seen.is_empty():
        return np.zeros(len(text), bool)
    rests = pl.Series([_rest(re.sub(EITHER, " ", each)) for each in folded(seen)])
    is_total = rests == ""
    for names in () if is_total.all() else known:
        worded = names.filter(names.str.contains(r"\p{L}") & ~names.str.contains(f"(?i){PLAIN}")).unique()
        is_total |= rests.is_in([_rest(name) for name in folded(worded)])
    return text.is_in(seen.filter(is_total).implode()).fill_null(False).to_numpy()


def has_word(text: pl.Series, words: str) -> Bools:
    return text.is_in(with_words(text, words).implode()).fill_null(False).to_numpy()


def with_words(text: pl.Series, words: str) -> pl.Series:
    """Return the distinct values that contain one of the words."""
    seen = text.filter(text.str.contains(r"[^0-9]")).unique()
    return seen.filter(seen.str.normalize("NFC").str.replace_all("_", " ").str.contains(f"(?i){words}"))


def summands(text: pl.Series) -> Floats:
    """Parse a column's numbers, with or without thousands separators. Anything else counts as 0."""
    if text.head(1000).str.contains(r"\d\D\d{3}\b").any() or text.tail(1).str.contains(r"\d\D\d{3}\b").any():
        text = text.str.replace_all(r"[,.'\s](\d{3})\b", "$1")
    numbers = text.cast(pl.Float64, strict=False).fill_null(0).to_numpy()
    return np.where(np.isfinite(numbers), numbers, 0)


def are_sums(numbers: Floats, suspects: Bools, groups: Ints, least_parts: int = 2, *, runs: bool = True) -> Bools:
    """Mark the suspects that equal the sum of their group's other rows or, with `runs`, of the adjacent rows.

    In a long list some real rows match by chance. Totals follow a pattern, so most of the suspects must match.
    """
    found, at = np.zeros(len(numbers), bool), np.flatnonzero(suspects)
    if numbers[at].sum() < LEAST_SUM:
        return found
    own, parts = numbers[at], np.where(suspects, 0, numbers)
    group = groups[at]
    size, held = np.bincount(groups, parts > 0)[group], np.bincount(groups, parts)[group]
    fellows, together = np.bincount(group)[group], np.bincount(group, own)[group]
    # A real row with a blank label is a suspect too. It may then be one of the parts of a true total beside it.
    in_group = _equal(2 * own, held + together) | _equal(together, held) & (size > fellows)
    in_group |= _equal(own, held) & (size >= least_parts)
    trials = [(group, size + np.bincount(group, own > 0)[group] - 1, in_group)]
    if runs:
        run_size, run_sum = (np.bincount(np.cumsum(suspects), each, len(at) + 1) for each in (parts > 0, parts))
        each = np.arange(len(at))
        trials += [(each, run_size[side], _equal(own, run_sum[side])) for side in (each, each + 1)]
    for trial, trial_size, is_sum in trials:
        is_tried = (trial_size >= least_parts) & (own > 0)
        passed = is_tried & is_sum
        if 2 * len(np.unique(trial[passed])) > len(np.unique(trial[is_tried])) and own[passed].sum() >= LEAST_SUM:
            found[at[passed]] = True
    return found


def outweigh(numbers: Floats, suspects: Bools, groups: Ints) -> bool:
    """Say whether the suspects sum to about as much as the other rows of their groups, or more."""
    beside = numbers[np.isin(groups, groups[suspects]) & ~suspects].sum()
    return bool(beside >= LEAST_SUM and numbers[suspects].sum() >= NEARLY * beside)


def _rest(text: str) -> str:
    """Strip a name of punctuation, filler words and a plural ending."""
    spaced = re.sub(r"[\W_]+", " ", text)
    return " ".join(re.sub(FILLER, " ", spaced).split()).removesuffix("s")


def _equal(left: Floats | Ints, right: Floats | Ints) -> Bools:
    return np.asarray(np.isclose(left, right, rtol=1e-12, atol=1e-6))


def _refuse_named(sheet: Sheet, labels: pl.Series, known: list[pl.Series], what: str) -> None:
    """Refuse rows that are labelled as totals. A word that may be a real name counts only in the first or last row."""
    if with_words(labels, EITHER).is_empty():
        return
    is_named = named_totals(labels, PLAIN, known)
    is_named |= labels.str.contains(r"(?i)\s(sub)?totals?$").fill_null(False).to_numpy()
    sheet.refuse(
        is_named,
        lambda row: f'this is a total, not {what}. Remove it. If "{labels[row]}" is real, give it another name.',
    )
    is_named[[0, -1]] = named_totals(labels[[0, -1]], LOOSE, known)
    sheet.refuse(
        is_named,
        lambda row: f'this is a total, not {what}. Remove it. If "{labels[row]}" is real, move it among the others.',
    )


def _unlike_the_rest(labels: pl.DataFrame) -> Bools:
    """Mark the rows that have a blank or a word where most rows have a code."""
    is_odd = np.zeros(len(labels), bool)
    for column in labels:
        for lacks in (column.is_null(), ~column.str.contains(r"\d").fill_null(False)):
            if 2 * lacks.sum() < len(lacks):
                is_odd |= lacks.to_numpy()
    return is_odd


def _trials(parents: pl.DataFrame, is_odd: Bools, is_worded: Bools) -> Iterator[tuple[Bools, Ints, int]]:
    """Yield (suspects, groups, least parts). Odd rows must sum two parts; worded, first and last rows need three."""
    for depth in range(parents.width + 1):
        groups = np.zeros(len(is_odd), np.int64)
        if depth:
            groups += parents[:, :depth].to_struct().rle_id().to_numpy()
        yield is_odd, groups, 2
        yield is_worded, groups, 3
        yield np.diff(groups, append=-1) != 0, groups, 3
        yield np.diff(groups, prepend=-1) != 0, groups, 3


def _numbers(column: pl.Series, rows: Ints) -> Floats:
    """Parse the sampled rows. If one may be a grand total, the skipped middle of the list is added to one row."""
    numbers = summands(column[rows])
    if len(rows) < len(column) and 3 * numbers.max() > numbers.sum():
        numbers[ENDS] += summands(column[ENDS:-ENDS]).sum()
    return numbers
