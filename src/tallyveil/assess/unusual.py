"""Outliers among the true counts of the published tables, and how much of each outlier a release kept.

A count is modelled as negative binomial. Its mean is its area's scale times its cell's rate in the whole region, and
each cell has its own overdispersion. An outbreak would inflate all three and so mask itself. The fit therefore starts
with the least overdispersion, sets aside what that cannot explain, and is repeated on the rest until nothing changes.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from scipy.special import stdtrit, xlogy

from tallyveil.arrays import Floats, Histograms, Ints, histograms, row_sums, values_at
from tallyveil.assess.counts import Counts, Kind
from tallyveil.study.schema import Table

LEAST_EXCESS = 5  # Protection is meant to hide a difference of a few people.
LEAST_VARIATION = 0.1  # Ordinary areas differ by a tenth of their mean, however well they seem to agree.
MOST_OUTLIERS = 0.25  # What a larger share of the areas have in common is not unusual.
GROSS_RATIO = 10  # An outlier of this many times its mean would swamp any fit that it stayed in.
PSEUDO_COUNT = 0.5  # This keeps a mean above 0 when all of its counts have been set aside as outliers.
STRICT_ROUNDS, MOST_ROUNDS = 3, 15  # The strict rounds come first, and allow only the least overdispersion.
LOST_BELOW = 0.5  # A count is lost if a release keeps less than this share of its excess.


class Outliers(NamedTuple):
    areas: Ints
    cells: Ints
    true: Ints
    expected: Floats
    deviance: Floats

    def take(self, positions: Ints) -> Outliers:
        return Outliers._make(column[positions] for column in self)


def find_outliers(counts: Histograms, size: Ints | None, tests: int) -> Outliers:
    """Find the outliers in one table of counts by area, the most deviant first.

    An area's scale is its public `size`, or without one is fitted to its own counts. By Chernoff's bound, the chance of
    a deviance above d is at most exp(-d / 2) on each side. The threshold puts that at 1 / `tests`, where `tests` is the
    number of counts that are searched in all tables.
    """
    threshold, totals = 2 * np.log(tests), row_sums(counts)
    scale = np.maximum(size, PSEUDO_COUNT) if size is not None else totals.astype(float)
    areas = np.count_nonzero(scale)
    found = aside = Outliers(*np.zeros((3, 0), np.int64), *np.zeros((2, 0)))
    if (most := round(MOST_OUTLIERS * areas)) == 0:
        return found
    # Overdispersion that is estimated from few areas may be too low, so it is widened as Student's t widens a normal.
    widening = (stdtrit(areas - 1, 1 / tests) / stdtrit(np.inf, 1 / tests)) ** 2
    # Among few areas a marginal outlier stays in the fit. Setting it aside would narrow the fit, and so confirm it.
    gross_threshold = min(widening**2, 2) * threshold
    for number in range(MOST_ROUNDS):
        rest = counts - histograms(aside.areas, aside.cells, aside.true, counts.shape)
        is_aside = histograms(aside.areas, aside.cells, np.ones_like(aside.true), counts.shape)
        rates = (rest.sum(axis=0) + PSEUDO_COUNT) / (scale.sum() - scale @ is_aside)
        if size is None:
            # The pseudo-count shrinks the scale toward the area's total, which it equals if every cell is set aside.
            scale = (
                totals * (row_sums(rest) + PSEUDO_COUNT) / (totals * (rates.sum() - is_aside @ rates) + PSEUDO_COUNT)
            )
        rows, cells, true = _candidates(counts, scale, rates)
        expected = scale[rows] * rates[cells]
        dispersion = np.full(len(true), LEAST_VARIATION**2)
        if number >= STRICT_ROUNDS:
            linear, quadratic = _overdispersion(rest, is_aside, scale, rates)
            dispersion = np.max([dispersion, linear[cells] / expected, quadratic[cells]], axis=0)
            dispersion += (widening - 1) * np.minimum(dispersion, 1)  # Above 1, the tail is already far from normal.
        deviance = _deviance(true, expected, 1 / dispersion)
        far = np.flatnonzero((deviance > threshold) & (np.abs(true - expected) >= LEAST_EXCESS))
        found = Outliers(rows, cells, true, expected, deviance).take(far[np.argsort(-deviance[far], kind="stable")])
        found = _first_of_each(found, found.cells, most)
        is_gross = (found.deviance > gross_threshold) | (found.true > GROSS_RATIO * found.expected)
        before, gross = aside, found.take(np.flatnonzero(is_gross))
        # One outbreak makes its area's other cells look low beside the total, so the worst are set aside first.
        aside = _first_of_each(gross, gross.areas, 2**number) if size is None else gross
        if number >= STRICT_ROUNDS and _places(before) == _places(gross):
            break
    return found


def _overdispersion(rest: Histograms, is_aside: Histograms, scale: Floats, rates: Floats) -> Floats:
    """Estimate each cell's variance beyond Poisson's, by moments: as a multiple of the mean, and of its square.

    The first suits records that come in clusters, such as families, and the second suits rates that vary by place.
    The sums are expanded so that empty cells need not be visited.
    """

    def over_rest(values: Floats) -> Floats:
        return np.asarray(values.sum() - values @ is_aside)

    pairs, estimates = rest.astype(float).power(2) - rest, []
    for power in (1, 2):
        weights = (scale + np.median(scale[scale > 0])) ** -power  # The largest areas must not decide alone.
        excess = weights @ pairs - 2 * rates * ((weights * scale) @ rest) + rates**2 * over_rest(weights * scale**2)
        estimates.append(excess / (rates**power * over_rest(weights * scale**power)))
    return np.array(estimates)


def _candidates(counts: Histograms, scale: Floats, rates: Floats) -> tuple[Ints, Ints, Ints]:
    """List the areas, cells and counts in which the count or its mean is large enough to differ by `LEAST_EXCESS`."""
    order = np.argsort(-scale)
    large = np.searchsorted(-scale[order], -LEAST_EXCESS / rates, side="right")
    cells = np.arange(len(rates)).repeat(large)
    areas = order[np.arange(len(cells)) - (large.cumsum() - large)[cells]]
    mask = histograms(areas, cells, np.ones_like(cells), counts.shape) + (counts >= LEAST_EXCESS) > 0
    entries = (counts.multiply(mask) + mask).tocoo()  # Adding 1 keeps the zeros among the entries.
    return entries.row.astype(np.int64), entries.col.astype(np.int64), entries.data - 1


def _deviance(true: Ints, mean: Floats, shape: Floats) -> Floats:
    """Compute the negative binomial's unit deviance, where the variance is mean + mean ** 2 / shape."""
    return np.asarray(2 * (xlogy(true, true / mean) - (true + shape) * np.log((true + shape) / (mean + shape))))


def _first_of_each(outliers: Outliers, groups: Ints, most: int) -> Outliers:
    """Keep the first `most` outliers of each group, in their original order."""
    order = np.argsort(groups, kind="stable")
    rank = np.arange(len(order)) - np.searchsorted(groups[order], groups[order])
    return outliers.take(np.sort(order[rank < most]))


def _places(outliers: Outliers) -> set[tuple[int, int]]:
    return set(zip(outliers.areas.tolist(), outliers.cells.tolist(), strict=True))


class Source(NamedTuple):
    """One table in one kind of area, and the positions of its unusual counts."""

    kind: Kind
    table: Table
    positions: Ints


class Unusual:
    """The truth's unusual counts in all the published tables. Each array lists them, the most unusual first."""

    def __init__(self, truth: Counts, kinds: Sequence[Kind], tables: Sequence[Table], size: Ints | None) -> None:
        searched = [(kind, table) for kind in kinds for table in tables]
        tests = sum(len(kind.totals) * table.size for kind, table in searched)
        parts = [_in_table(truth, kind, table, size, tests) for kind, table in searched]
        found = _joined(parts)
        order = np.argsort(-found.deviance, kind="stable")
        self._areas, self._cells, self.true, self.expected, _ = found.take(order)
        self._searched, self._part = searched, np.arange(len(parts)).repeat([len(part.true) for part in parts])[order]
        self.sources = [
            Source(kind, table, np.flatnonzero(self._part == at))
            for at, (kind, table) in enumerate(searched)
            if len(parts[at].true)
        ]
        self.excess: Floats = self.true - self.expected  # It is negative for a count that is unusually low.

    def __len__(self) -> int:
        return len(self.true)

    def released(self, counts: Counts) -> Floats:
        """Look up each unusual count in a release. It is NaN if the release lacks the table."""
        values = np.full(len(self), np.nan)
        for kind, table, positions in self.sources:
            if (own := counts.by_area(kind, table)) is not None:
                values[positions] = values_at(own, self._areas[positions], self._cells[positions])
        return values

    def kept(self, released: Floats) -> Floats:
        """Give the share of each excess that was kept, capped at 1 so that one overstated count cannot hide a loss."""
        return np.asarray(np.clip((released - self.expected) / self.excess, 0, 1))

    def scores(self, released: Floats) -> Iterator[tuple[str, str, dict[str, float]]]:
        """Yield each kind of area, table and their metrics. The overall metrics come first, with both names blank."""
        kept = self.kept(released)
        parts = [(kind.name, table.name, positions) for kind, table, positions in self.sources]
        for area, table, positions in [("", "", np.arange(len(self))), *parts]:
            judged = positions[np.isfinite(kept[positions])]
            metrics: dict[str, float] = {"counts": len(positions)}
            if len(judged):
                metrics["excess_kept"] = float(np.average(kept[judged], weights=np.abs(self.excess[judged])))
                metrics["lost"] = int((kept[judged] < LOST_BELOW).sum())
            yield area, table, metrics

    def worst_loss(self, runs: Floats) -> int | None:
        """Find the count that lost the most excess, given the released counts as [run, count]."""
        kept = self.kept(runs)
        losses = np.where(kept < LOST_BELOW, (1 - kept) * np.abs(self.excess), 0).sum(axis=0)
        return int(losses.argmax()) if losses.any() else None

    def names(self, position: int) -> tuple[str, str]:
        """Name the area and the cell of one count, such as "ward W07" and "sex: male, age: 18"."""
        kind, table = self._searched[self._part[position]]
        labels = table.labels(self._cells[position : position + 1])
        cell = ", ".join(f"{label.name}: {label[0]}" for label in labels)
        return f"{kind.name} {kind.names[int(self._areas[position])]}", cell or "total"


def _in_table(truth: Counts, kind: Kind, table: Table, size: Ints | None, tests: int) -> Outliers:
    """Find the counts that stand out against their area's public size, or against the area's other cells.

    Each test finds what the other cannot: an area that is high in every cell, or an outbreak where the size misleads.
    A count that both find is kept once, from the test in which it stands out more.
    """
    counts = truth.by_area(kind, table)
    assert counts is not None
    parts = [] if size is None else [find_outliers(counts, np.asarray(kind.members @ size), tests)]
    found = _joined([*parts, find_outliers(counts, None, tests)])
    found = found.take(np.argsort(-found.deviance, kind="stable"))
    return found.take(np.unique(found.areas * table.size + found.cells, return_index=True)[1])


def _joined(parts: Sequence[Outliers]) -> Outliers:
    return Outliers._make(map(np.concatenate, zip(*parts, strict=True)))
