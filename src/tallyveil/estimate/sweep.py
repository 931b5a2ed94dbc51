"""The top-down sweep, which estimates the tree from the root to the leaves, one family at a time."""

import math
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array

from tallyveil.arrays import Histograms, Ints
from tallyveil.estimate.constraints.levels import LevelRules
from tallyveil.estimate.constraints.margins import Margins
from tallyveil.estimate.estimator import Estimator, Fit, Splitter
from tallyveil.estimate.family import Family, Measured
from tallyveil.estimate.least_squares import allowed_cells
from tallyveil.estimate.pooling import Pooled
from tallyveil.jit import kernel
from tallyveil.study.groupings import SparseCounts
from tallyveil.study.measurements import Measurements
from tallyveil.study.public import PublicStudy

BATCHES_PER_THREAD = 16


class Estimate(NamedTuple):
    counts: Histograms
    fallbacks: int  # the families that were fitted by least squares, because the estimator's own fit diverged


def descend(
    study: PublicStudy,
    measurements: Measurements,
    levels: Sequence[LevelRules],
    estimator: Estimator,
    depths: range,
    parents: Histograms | None,
    threads: int,
    advance: Callable[[int], None],
) -> Estimate:
    """Estimate the integer histograms at the last of `depths`, given the `parents` above the first."""
    pooled = Pooled(measurements, study.tree, upward=estimator.pools_upward)
    current = None if parents is None else SparseCounts.of(parents)
    pool = ThreadPoolExecutor(threads)
    try:
        splitter = estimator.splitter(study, pooled, depths, pool)
        for depth in depths:
            level = Level(study, pooled, levels, depth, current, splitter)
            split = partial(level.split_each, splitter.for_level(depth, level.sample()))
            size = math.ceil(level.families / (threads * BATCHES_PER_THREAD))
            batches = [range(start, min(start + size, level.families)) for start in range(0, level.families, size)]
            done = []
            for children in pool.map(split, batches):
                done.append(children)
                advance(len(children.sizes))
            sizes, cells, counts = _concatenated(done)
            current = SparseCounts(np.append(0, sizes.cumsum()), cells, counts)
    finally:
        pool.shutdown(cancel_futures=True)
    assert current
    found = csr_array((current.counts, current.cells, current.starts), (len(current.starts) - 1, study.schema.size))
    return Estimate(found, len(splitter.fallbacks))


class Siblings(NamedTuple):
    """The non-zero cells of consecutive nodes."""

    sizes: Ints
    cells: Ints
    counts: Ints


class Level:
    """The families whose children are at one depth, with their parents' counts. The root has no parent."""

    def __init__(
        self,
        study: PublicStudy,
        pooled: Pooled,
        levels: Sequence[LevelRules],
        depth: int,
        parents: SparseCounts | None,
        splitter: Splitter,
    ) -> None:
        self._study, self._pooled, self._depth, self._parents = study, pooled, depth, parents
        self._rules, order = levels[depth], splitter.rounding_order
        self._margins = Margins(study.tree, levels, depth, order) if self._rules.needs_look_ahead else None
        self._chain, self._round = self._rules.chain(order), splitter.round
        self._total = next((at for at, table in enumerate(pooled.tables) if not table.variables), None)
        self._totals_first = splitter.totals_first and 0 < depth < study.tree.finest
        self._sampled: dict[int, Family] = {}
        self.families = len(study.tree.nodes(depth - 1)) if depth else 1

    def sample(self) -> Iterator[Family]:
        """Yield the families that need fitting, in a shuffled order that is the same in every run."""
        for number in np.random.default_rng(0).permutation(self.families).tolist():
            children, cells, parent = self._members(number)
            if not self._is_trivial(children, cells):
                self._sampled[number] = self._family(children, cells, parent)
                yield self._sampled[number]

    def split_each(self, fit: Fit, numbers: range) -> Siblings:
        families = []
        for number in numbers:
            children, cells, parent = self._members(number)
            if self._is_trivial(children, cells):
                families.append(Siblings(np.full(len(children), len(cells)), cells, parent))
            else:
                family = self._sampled.pop(number, None) or self._family(children, cells, parent)
                families.append(_non_zero(self._split(family, fit), cells))
        return _concatenated(families)

    def _split(self, family: Family, fit: Fit) -> Ints:
        """Share the parent's people among its children, in whole numbers that add up."""
        if self._margins:
            family = family._replace(limits=self._margins.fix(family, fit(family)))
        return self._round(fit(family), family)

    def _members(self, number: int) -> tuple[range, Ints, Ints]:
        """Return a family's children, its cells and the parent's counts in those cells."""
        if self._parents is None:
            cells = np.flatnonzero(self._study.rules.possible)
            limits = self._rules.limits(self._chain, range(1), cells)
            return range(1), cells[allowed_cells(limits)[:, 0]], np.zeros(0, np.int64)
        tree, entries = self._study.tree, slice(*self._parents.starts[number : number + 2])
        children = tree.children(tree.nodes(self._depth - 1)[number])
        return children, self._parents.cells[entries], self._parents.counts[entries]

    def _is_trivial(self, children: range, cells: Ints) -> bool:
        """An only child copies its parent, and an empty parent's children are empty."""
        return not len(cells) or (self._depth > 0 and len(children) == 1)

    def _family(self, children: range, cells: Ints, parent: Ints) -> Family:
        rows = self._pooled.queries.rows(cells)
        precision = self._pooled.precisions(children).repeat(rows.starts[1:] - rows.starts[:-1], axis=0)
        total_row = -1 if self._total is None else int(rows.starts[self._total])
        measured = Measured(rows.of_cell, self._pooled.read(children, rows.queries), precision, total_row)
        limits = self._rules.limits(self._chain, children, cells)
        if len(parent):
            limits.upper[limits.upper > parent.sum()] = np.inf  # the solvers skip what cannot bind
        return Family(children, cells, parent, measured, limits, self._totals_first)


def _concatenated(parts: Sequence[Siblings]) -> Siblings:
    return Siblings(*map(np.concatenate, zip(*parts, strict=True)))


@kernel
def _non_zero(dense: Ints, cells: Ints) -> Siblings:
    sizes = np.zeros(dense.shape[1], np.int64)
    kept, counts, found = np.empty(dense.size, np.int64), np.empty(dense.size, np.int64), 0
    for child in range(dense.shape[1]):
        for position in range(len(cells)):
            if dense[position, child]:
                kept[found], counts[found] = cells[position], dense[position, child]
                sizes[child] += 1
                found += 1
    return Siblings(sizes, kept[:found].copy(), counts[:found].copy())
