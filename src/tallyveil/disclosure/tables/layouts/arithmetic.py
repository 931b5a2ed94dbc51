"""Test from the figures which labels are totals, or subtotals that share a column with their parts.

A *line* is a set of rows that differ in only one column of labels, so a total in it should equal the sum of the rest.
"""

import math
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from functools import partial
from itertools import groupby, takewhile

import numpy as np
import polars as pl

from tallyveil.arrays import Bools, Floats
from tallyveil.disclosure.tables.entries import PublisherRules, count_range, statistic_entry
from tallyveil.disclosure.tables.layouts.found_table import FoundTable
from tallyveil.disclosure.tables.layouts.wide import HEADING
from tallyveil.disclosure.tables.published import HIDDEN, NO_LIMIT
from tallyveil.errors import InputError

# These are working columns. No column of labels has a star in its name.
LEAST, MOST, IS_SHOWN = "*least", "*most", "*shown"  # each row's figure, as a range
LABEL, LINE = "*label", "*line"
TOLERANCE = 1e-6  # for sums with decimals
NEARLY = 0.02  # the share of a total by which rounding or a typing error may have moved it
MOST_LINES, MOST_PARTS, MOST_LABELS = 30, 500, 20_000
ODDS = 100  # A subtotal needs these odds to one against any run of labels adding up so well by chance.


def additive_figure(table: FoundTable) -> str | None:
    """Return the column whose rows should add up: the counts, or else a sum."""
    sums = (name for name in table.figures if name.casefold().startswith("sum"))
    return "count" if "count" in table.figures else next(sums, None)


def add_ranges(table: FoundTable, reading: PublisherRules) -> None:
    """Add each row's range. The suppression rule is not applied, since a total may be hidden under a different one."""
    figure = additive_figure(table)
    if figure is None:
        table.update(pl.lit(0.0).alias(LEAST), pl.lit(np.inf).alias(MOST), pl.lit(False).alias(IS_SHOWN))
        return
    columns = [figure, *([HEADING] if HEADING in table.frame else [])]
    few, each_row = table.sheet.distinct(columns)
    ranges = np.array(few.each_row(columns, partial(_range, figure, reading.within)), float)[each_row]
    table.update(pl.Series(LEAST, ranges[:, 0]), pl.Series(MOST, ranges[:, 1]), pl.Series(IS_SHOWN, ranges[:, 2] > 0))


def _range(figure: str, within: int, text: str | None, heading: str | None = None) -> tuple[float, float, bool]:
    if figure != "count":
        entry = statistic_entry(figure, text)
        return float(entry.low or 0), np.inf if entry.high is None else float(entry.high), entry.shown is not None
    try:
        # Noise can make a count negative. Its `low` column then gives its range, and is checked later.
        floor = "0" if (text or "").startswith("-") else None
        shown, low, high = count_range(text, floor, None, PublisherRules(within=within))
    except InputError as error:
        raise InputError(f'under "{heading}", {error}' if heading else str(error)) from None
    return low, np.inf if high == NO_LIMIT else high, shown != HIDDEN


def lines_of(table: FoundTable, column: str, keys: list[str]) -> pl.DataFrame:
    """Return each cell once, with its label in `column` and the number of its line. `keys` identify a line."""
    line = pl.struct(keys).rank("dense") if keys else pl.lit(0)
    rows = table.frame.select(pl.col(column).alias(LABEL), line.alias(LINE), LEAST, MOST, IS_SHOWN)
    return rows.unique([LABEL, LINE], keep="first", maintain_order=True)


@dataclass(frozen=True)
class TotalEvidence:
    """How one label's figure compares with the sum of all the others, over the lines that it is in."""

    label: str
    fits: bool  # whether it can equal the sum of the others in every line
    covers: bool  # whether it is never less than that sum
    proofs: int  # the number of fully shown lines in which it is the sum of two or more non-zero parts
    stands_out: bool  # whether it comes first or last, as totals do
    is_alone_somewhere: bool
    is_plausible: bool  # whether it is close to the sum in most lines

    @property
    def is_proved(self) -> bool:
        """A label in the middle needs two lines as proof, since small counts can add up by chance in one."""
        return self.fits and not self.is_alone_somewhere and self.proofs >= (1 if self.stands_out else 2)


def evidence_for_totals(lines: pl.DataFrame) -> list[TotalEvidence]:
    """Return the evidence for each label that is plausible or covers the others. Blank labels are ignored."""
    least, most, is_shown = pl.col(LEAST), pl.col(MOST), pl.col(IS_SHOWN)

    def of_others(each: pl.Expr) -> pl.Expr:
        return each.cast(pl.Float64).sum().over(LINE) - each.cast(pl.Float64)

    limited = pl.when(most.is_finite()).then(most).otherwise(0)
    others_most = pl.when(of_others(most.is_infinite()) > 0).then(np.inf).otherwise(of_others(limited))
    position = pl.int_range(pl.len()).over(LINE)
    rows = lines.drop_nulls(LABEL).with_columns(
        others=pl.len().over(LINE) - 1,
        parts=of_others(least > 0),
        shortfall=of_others(least) - most,
        excess=least - others_most,
        slack=others_most - of_others(least),
        is_checkable=is_shown.all().over(LINE),
        is_edge=(position == 0) | (position == pl.len().over(LINE) - 1),
    )
    has_others, miss = pl.col("others") > 0, pl.max_horizontal("shortfall", "excess")
    is_near, is_checkable = miss <= NEARLY * least + TOLERANCE, pl.col("is_checkable") & has_others
    is_informative = is_checkable & ((least > 0) | (pl.col("parts") > 0))
    is_proof = is_checkable & (pl.col("parts") > 1) & (5 * pl.col("slack") <= least)
    found = rows.group_by(LABEL, maintain_order=True).agg(
        fits=(~has_others | (miss <= TOLERANCE)).all(),
        covers=(pl.col("shortfall") <= TOLERANCE).all(),
        proofs=is_proof.sum(),
        stands_out=pl.col("is_edge").all(),
        is_alone_somewhere=(~has_others & (most > 0)).any(),
        is_plausible=((least > 0) & (pl.col("others") > 1)).any()
        & (is_near.filter(is_informative).mean().fill_null(1) > 0.5)
        & (is_near.filter(has_others & ~is_checkable).mean().fill_null(1) >= 0.9),
    )
    return [TotalEvidence(*row) for row in found.filter(pl.col("is_plausible") | pl.col("covers")).rows()]


class _Figures:
    """Ranges by [label, line], for the fullest lines. A cell with no row is 0 as a part, and unknown as a total."""

    def __init__(self, lines: pl.DataFrame) -> None:
        lines = lines.drop_nulls(LABEL)
        self.labels: list[str] = lines[LABEL].unique(maintain_order=True).to_list()
        self._at = {label: at for at, label in enumerate(self.labels)}
        shown = lines.group_by(LINE).agg(pl.col(IS_SHOWN).sum())
        fullest = shown.sort(IS_SHOWN, LINE, descending=True).head(MOST_LINES)
        lines = lines.filter(pl.col(LINE).is_in(fullest[LINE].implode()))
        at = lines[LABEL].replace_strict(self._at).to_numpy(), lines[LINE].rank("dense").to_numpy() - 1
        self._least, self._most, self._hidden, self._listed = np.zeros((4, len(self.labels), len(fullest)))
        self._least[at], self._most[at] = lines[LEAST].to_numpy(), lines[MOST].to_numpy()
        self._hidden[at], self._listed[at] = ~lines[IS_SHOWN].to_numpy(), 1

    def runs(self, total: str, parts: Sequence[str]) -> tuple[Bools, Floats]:
        """Return, for each prefix of `parts`, whether it can sum to the total, and the log odds that it truly does.

        A fully shown line with total n adds up by chance about once in n times.
        """
        own, rows = self._at[total], [self._at[part] for part in parts]
        least, most, hidden = (each[rows].cumsum(axis=0) for each in (self._least, self._most, self._hidden))
        overlaps = (least <= self._most[own] + TOLERANCE) & (self._least[own] <= most + TOLERANCE)
        fits = (overlaps | (self._listed[own] == 0)).all(axis=1)
        chances = np.maximum(self._least[own], 1) / (1 + most - least + self._most[own] - self._least[own])
        return fits, fits * (np.log(np.maximum(chances, 1)) * (hidden + self._hidden[own] == 0)).sum(axis=1)


@dataclass
class Outline:
    """A hierarchy of subtotals in one column, as when each region is listed with its districts."""

    parts: dict[str, list[str]] = field(default_factory=dict)  # the labels under each subtotal
    tops: list[str] = field(default_factory=list)  # the labels that lie under no subtotal
    odds: dict[str, float] = field(default_factory=dict)  # the log odds for each subtotal of two or more parts
    fits: bool = True
    is_convincing: bool = False

    def height(self, label: str) -> int:
        return 1 + max(map(self.height, self.parts[label])) if label in self.parts else 0

    def add(self, figures: _Figures, total: str, parts: list[str]) -> None:
        fits, odds = figures.runs(total, parts)
        self.parts[total], self.fits = parts, self.fits and bool(fits[-1])
        if len(parts) > 1 and odds[-1]:
            self.odds[total] = float(odds[-1])


def outline_of(lines: pl.DataFrame, subtotals: Collection[str], grand_total: str | None) -> Outline:
    """Return the best hierarchy in which the `subtotals`, and any others that add up, precede or follow their parts."""
    figures = _Figures(lines)
    order = [label for label in figures.labels if label != grand_total]
    if len(order) > MOST_LABELS and not subtotals:
        return Outline(tops=order)
    readings = [_parse_outline(figures, each, subtotals, grand_total) for each in (order, order[::-1])]
    best = max(readings, key=lambda each: (each.fits, sum(each.odds.values()), -len(each.tops)))
    is_complete = len(best.tops) == 1 and len(best.odds) > 1
    best.is_convincing = best.fits and (is_complete or max(best.odds.values(), default=0) > math.log(ODDS * len(order)))
    return best


def _parse_outline(figures: _Figures, order: list[str], subtotals: Collection[str], grand_total: str | None) -> Outline:
    """Parse labels in which each subtotal follows its parts. A subtotal replaces its parts on a stack."""
    outline = Outline()
    stack = outline.tops
    for label in order:
        recent = stack[: -MOST_PARTS - 1 : -1]
        fits, odds = figures.runs(label, recent) if recent else (np.zeros(0, bool), np.zeros(0))
        if label in subtotals and recent:
            alike = len(list(takewhile(lambda each: outline.height(each) == outline.height(stack[-1]), recent)))
            size = alike if fits[alike - 1] or not fits.any() else len(fits) - int(fits[::-1].argmax())
        elif label in subtotals:
            size, outline.fits = 0, False
        else:
            # Ask for high odds if there is one part (neighbours are often equal) or if any subtotals were named.
            doubtful = odds if subtotals else odds[:1]
            doubtful *= doubtful > math.log(ODDS * len(order) if subtotals else ODDS)
            size = len(odds) - int(odds[::-1].argmax()) if odds.any() else 0
        if size:
            outline.add(figures, label, stack[-size:])
            del stack[-size:]
        stack.append(label)
    if grand_total is not None:
        _add_grand_total(figures, outline, grand_total)
    return outline


def _add_grand_total(figures: _Figures, outline: Outline, grand_total: str) -> None:
    """Put the remaining labels under the grand total.

    If they exceed it, a run of plain labels may end in a subtotal that a hidden part kept from being proved.
    """
    tops = outline.tops
    if outline.parts and not figures.runs(grand_total, tops)[0][-1]:
        runs, tops = [(is_total, list(run)) for is_total, run in groupby(tops, outline.parts.__contains__)], []
        for is_total, run in runs:
            if not is_total and len(run) > 2:
                outline.add(figures, run[-1], run[:-1])
                run = run[-1:]
            tops += run
    outline.add(figures, grand_total, tops)
    outline.tops = [grand_total]
