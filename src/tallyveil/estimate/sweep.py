"""The walk from the root to the leaves, one family at a time."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array

from tallyveil.arrays import Floats, Histograms, Ints
from tallyveil.estimate.constraints import LevelRules
from tallyveil.estimate.family import Family, Limits, Measured
from tallyveil.estimate.margins import Margins
from tallyveil.estimate.pooling import Pooled
from tallyveil.estimate.rounding import round_controlled
from tallyveil.estimate.topdown import fit_in_passes
from tallyveil.jit import kernel
from tallyveil.study.measurements import Measurements
from tallyveil.study.queries import Counts
from tallyveil.study.study import Study

BATCHES_PER_WORKER = 16


class Estimator(NamedTuple):
    fit: Callable[[Family], Floats]
    round: Callable[[Floats, Ints, Limits, bool], Ints] = round_controlled


ESTIMATORS = {"topdown": Estimator(fit_in_passes)}


def estimate(
    study: Study,
    measurements: Measurements,
    levels: Sequence[LevelRules],
    estimator: Estimator,
    workers: int = 1,
    advance: Callable[[int], None] = lambda _: None,
) -> Histograms:
    """The leaves' whole-number histograms. `advance` is told of nodes as they are finished."""
    tree, pooled = study.tree, Pooled(measurements, study.tree)
    splitters = [Splitter(study, pooled, levels, depth, estimator) for depth in range(len(levels))]
    cells = np.flatnonzero(study.rules.possible)
    current = _joined([_sparse(splitters[0].split(range(1), cells, np.zeros(0, np.int64)), cells)])
    advance(1)
    pool = ThreadPoolExecutor(workers)
    try:
        for depth, splitter in enumerate(splitters[1:]):
            parents = tree.nodes(depth)
            size = -(-len(parents) // (workers * BATCHES_PER_WORKER))
            batches = [parents[start : start + size] for start in range(0, len(parents), size)]
            done = []
            for children in pool.map(partial(splitter.split_each, current, parents.start), batches):
                done.append(children)
                advance(len(children.sizes))
            current = _joined(done)
    finally:
        pool.shutdown(cancel_futures=True)
    return csr_array((current.counts, current.cells, current.starts), shape=(tree.leaves, study.schema.size))


class Siblings(NamedTuple):
    """The non-zero cells of consecutive nodes."""

    sizes: Ints
    cells: Ints
    counts: Ints


class Splitter:
    """Splits the families whose children are at one depth."""

    def __init__(
        self, study: Study, pooled: Pooled, levels: Sequence[LevelRules], depth: int, estimator: Estimator
    ) -> None:
        self._tree, self._pooled, self._rules, self._estimator = study.tree, pooled, levels[depth], estimator
        self._margins = Margins(study.tree, levels, depth) if self._rules.needs_look_ahead else None
        self._totals_first = 0 < depth < study.tree.finest
        self._total = next((at for at, table in enumerate(pooled.tables) if not table.variables), None)

    def split_each(self, level: Counts, first: int, parents: range) -> Siblings:
        """The children of these parents, given the counts of the level that begins with node `first`."""
        families = []
        for node in parents:
            entries = slice(level.starts[node - first], level.starts[node - first + 1])
            children, cells, parent = self._tree.children(node), level.cells[entries], level.counts[entries]
            if len(children) == 1 or not len(cells):
                families.append(Siblings(np.full(len(children), len(cells)), cells, parent))
            else:
                families.append(_sparse(self.split(children, cells, parent), cells))
        return _concatenated(families)

    def split(self, children: range, cells: Ints, parent: Ints) -> Ints:
        """Share the parent's people among its children, in whole numbers that add up."""
        measured = self._measure(children, cells)
        family = Family(parent, measured, self._rules.limits(children, cells), self._totals_first)
        if self._margins:
            family = family._replace(limits=self._margins.fix(children, cells, parent, self._estimator.fit(family)))
        return self._estimator.round(self._estimator.fit(family), parent, family.limits, self._totals_first)

    def _measure(self, children: range, cells: Ints) -> Measured:
        rows = self._pooled.queries.rows(cells)
        precision = self._pooled.precisions(children).repeat(rows.starts[1:] - rows.starts[:-1], axis=0)
        total_row = -1 if self._total is None else int(rows.starts[self._total])
        return Measured(rows.of_cell, self._pooled.read(children, rows.queries), precision, total_row)


def _concatenated(parts: Sequence[Siblings]) -> Siblings:
    return Siblings(*map(np.concatenate, zip(*parts, strict=True)))


def _joined(parts: Sequence[Siblings]) -> Counts:
    sizes, cells, counts = _concatenated(parts)
    return Counts(np.append(0, sizes.cumsum()), cells, counts)


def _sparse(dense: Ints, cells: Ints) -> Siblings:
    return Siblings(*_non_zero(dense, cells))


@kernel
def _non_zero(dense: Ints, cells: Ints) -> tuple[Ints, Ints, Ints]:
    sizes = np.zeros(dense.shape[1], np.int64)
    kept, counts, found = np.empty(dense.size, np.int64), np.empty(dense.size, np.int64), 0
    for child in range(dense.shape[1]):
        for position in range(len(cells)):
            if dense[position, child]:
                kept[found], counts[found] = cells[position], dense[position, child]
                sizes[child] += 1
                found += 1
    return sizes, kept[:found].copy(), counts[:found].copy()
