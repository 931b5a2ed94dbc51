"""Intervals and unbiased estimates for a release's tables, from its public files alone."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, cached_property, lru_cache
from itertools import combinations
from typing import NamedTuple

import numpy as np
import polars as pl

from tallyveil.arrays import Floats, Histograms, Ints, membership
from tallyveil.cores import in_threads
from tallyveil.errors import InputError
from tallyveil.study.public import PublicStudy
from tallyveil.study.schema import Table
from tallyveil.uncertainty.aggregation import AreaEstimates, for_areas
from tallyveil.uncertainty.intervals import NEGLIGIBLE, Estimates, count_interval, limits, multiplier, reliability
from tallyveil.uncertainty.nodes import Evidence, NodeEstimates
from tallyveil.uncertainty.residuals import Residuals

MAX_VALUES, VALUES_AT_ONCE, CACHED = 100_000_000, 2**21, 8
MARGIN_MISSES = 0.1  # a margin's interval misses this share as often as the interval of a cell that it caps


class Intervals(NamedTuple):
    low: Ints  # [area, cell]
    high: Ints
    reliability: pl.Series  # [area, cell], flattened


@dataclass(frozen=True)
class Inference:
    """What a release says of the true counts, as [area, cell] for the areas whose leaves are the rows of `members`."""

    study: PublicStudy
    counts: Histograms  # the released counts
    residuals: Callable[[], Residuals]  # opened only when a figure needs them
    kept_measurements: bool  # false for release format 1, of which only the variances are known

    def multiplier(self, level: float) -> float:
        return multiplier(level, is_pure=self.study.settings.privacy.is_pure)

    def sums(self, members: Histograms, cell_of: Ints, cells: int) -> Ints:
        """Return the released counts, with the schema's cells grouped by `cell_of`."""
        if members.shape[0] * cells > MAX_VALUES:
            raise InputError("This table is too large for intervals or rates. Choose a coarser one or larger areas.")
        return np.asarray((members @ (self.counts @ membership(cell_of, cells))).toarray())

    def limits(self, members: Histograms, table: Table) -> tuple[Floats, Floats]:
        return limits(self.study, self.counts, members, table)

    def estimates(self, members: Histograms, cell_of: Ints, cells: int) -> Estimates:
        counts, found = self.sums(members, cell_of, cells), self._for_areas(members, cell_of, cells, unbiased=False)
        if not self.kept_measurements:
            return Estimates(counts.astype(float), found.variances, np.ones(counts.shape, bool))
        return Estimates(counts + found.shifts, found.variances, 2 * found.modelled > found.variances + NEGLIGIBLE)

    def intervals(self, members: Histograms, table: Table, level: float) -> Intervals:
        """Return intervals that are clipped to what the rules allow, and then widened to hold the released count."""
        cell_of, (least, most) = self.study.schema.cells_in(table), self.limits(members, table)
        counts, true = self.sums(members, cell_of, table.size), self.estimates(members, cell_of, table.size)
        ceiling, is_free = np.maximum(self._ceiling(members, table, level), least), least < most
        low, high = (np.minimum(end, ceiling) for end in count_interval(true, self.multiplier(level), least, most))
        words = reliability(counts, Estimates(true.values, true.variances * is_free, true.is_modelled & is_free))
        return Intervals(np.minimum(low, counts).astype(np.int64), np.maximum(high, counts).astype(np.int64), words)

    def unbiased(self, members: Histograms, table: Table) -> tuple[Floats, Floats]:
        """Return the best linear unbiased estimates and their standard errors, or NaN where nothing was measured."""
        if not self.kept_measurements:
            raise InputError(
                "This release is from tallyveil 0.1.0, which kept no measurements to make unbiased estimates from. "
                "If it has a folder of them, release it again from those, at no cost."
            )

        @cache
        def best(own: Table) -> tuple[Floats, Floats]:
            """Improve the cells by inclusion and exclusion over their margins, which draw on more tables."""
            cell_of = self.study.schema.cells_in(own)
            found, shape = self._for_areas(members, cell_of, own.size, unbiased=True), (-1, *own.shape)
            plain = np.where(found.modelled > NEGLIGIBLE, np.nan, self.sums(members, cell_of, own.size) + found.shifts)
            plain, noise = plain.reshape(shape), found.variances.reshape(shape)
            values, variances, every = plain.copy(), noise.copy(), range(1, len(shape))
            for axes in (axes for number in every for axes in combinations(every, number)):
                margin = Table("", tuple(each for axis, each in enumerate(own.variables, 1) if axis not in axes))
                wanted, its_variance = (np.expand_dims(each, axes) for each in best(margin))
                residual, together = wanted - plain.sum(axes, keepdims=True), noise.sum(axes, keepdims=True)
                shares = np.where(np.isfinite(residual) & (its_variance < together), noise / together, 0)
                sign = 1 if len(axes) % 2 else -1
                values += sign * shares * np.nan_to_num(residual)
                variances -= sign * shares**2 * (together - its_variance)
            return values, np.maximum(variances, 0)

        values, variances = (each.reshape(members.shape[0], -1) for each in best(table))
        return values, np.where(np.isnan(values), np.nan, np.sqrt(variances * (variances > NEGLIGIBLE)))

    def _ceiling(self, members: Histograms, table: Table, level: float) -> Floats:
        """Return an upper limit for each cell from the margins that it lies in, which may be far better measured."""
        margins = [Table("", ())] if table.variables else []
        margins += [Table("", (variable,)) for variable in table.variables if len(table.variables) > 1]
        ceiling, z = np.full((members.shape[0], *table.shape), np.inf), self.multiplier(1 - (1 - level) * MARGIN_MISSES)
        for margin in margins:
            true = self.estimates(members, self.study.schema.cells_in(margin), margin.size)
            shape = [len(variable.labels) if variable in margin.variables else 1 for variable in table.variables]
            np.minimum(ceiling, count_interval(true, z)[1].reshape(-1, *shape), out=ceiling)
        return ceiling.reshape(members.shape[0], -1)

    def _for_areas(self, members: Histograms, cell_of: Ints, cells: int, *, unbiased: bool) -> AreaEstimates:
        """Estimate a batch of cells at a time, since each cell needs figures for every node."""
        evidence, step = self._evidence, 1 + VALUES_AT_ONCE // self.study.tree.size

        def some(first: int) -> AreaEstimates:
            target_of = np.where((first <= cell_of) & (cell_of < first + step), cell_of - first, -1)
            at_nodes = evidence(target_of.astype(np.int32).tobytes(), min(step, cells - first), unbiased)
            return for_areas(self.study.tree, at_nodes, members)

        return AreaEstimates(*map(np.hstack, zip(*in_threads(some, range(0, cells, step)), strict=True)))

    @cached_property
    def _evidence(self) -> Callable[[bytes, int, bool], NodeEstimates]:
        """`Evidence.at_nodes` with a small cache, since a workbook asks for each table in every kind of area."""
        evidence = Evidence(self.study, self.counts, self.residuals())

        @lru_cache(CACHED)
        def at_nodes(target_of: bytes, targets: int, unbiased: bool) -> NodeEstimates:
            return evidence.at_nodes(np.frombuffer(target_of, np.int32).astype(np.int64), targets, unbiased=unbiased)

        return at_nodes
