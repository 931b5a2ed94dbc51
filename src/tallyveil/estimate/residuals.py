"""How far finished counts are from the measurements of the smaller tables, and whether noise could explain that."""

import numpy as np

from tallyveil.arrays import Bools, Floats, Histograms, Ints, membership
from tallyveil.estimate.pooling import LEAST_VARIANCE
from tallyveil.study.measurements import Measurements
from tallyveil.study.queries import Counts
from tallyveil.study.study import Study

FEWEST_CELLS, VALUES = 80, 2_000_000  # tables are checked, smallest first, up to the larger of these two limits
LEAST_BAR = 4.0  # below this, the formulas for the tails are poor
ROUNDING = 2  # people by which any count may miss


class Residuals:
    """Each node's measurement, pooled with its children's, less its count. Arrays are as [node, column or table]."""

    def __init__(self, study: Study, measurements: Measurements, leaves: Histograms) -> None:
        tree, offsets, counts = study.tree, measurements.queries.offsets, Counts.of(leaves)
        order = np.argsort(sizes := np.diff(offsets), kind="stable")
        checked = order[sizes[order].cumsum() <= max(FEWEST_CELLS, VALUES // tree.size)]
        self.tables, self._is_pure = [measurements.tables[at] for at in checked], study.settings.privacy.is_pure
        self.starts = np.append(0, sizes[checked].cumsum())
        self.table_of = np.arange(len(checked)).repeat(sizes[checked])
        self.gaps, self.precision = np.zeros((tree.size, self.starts[-1])), np.zeros((tree.size, len(checked)))
        self._query_of, self._checked, self._shift = (
            measurements.queries.of_cell,
            checked,
            offsets[checked] - self.starts[:-1],
        )
        queries, self.measured = self._shift[self.table_of] + np.arange(self.starts[-1]), 1
        for depth in reversed(range(len(tree.levels))):
            if (nodes := tree.nodes(depth)).start < tree.first_whole:
                break
            span = slice(nodes.start, nodes.stop)
            own = 1 / np.maximum(measurements.variances(nodes)[checked].T, LEAST_VARIANCE)
            if len(read := np.flatnonzero(own.max(axis=0)[self.table_of])):
                answers = measurements.queries.answer(counts, tree.edges(nodes, tree.finest), queries[read])
                self.gaps[span, read] = (measurements.read(nodes, queries[read]) - answers).T
            self.precision[span], self.measured = own, self.measured + len(read) * len(nodes)
            if depth < tree.finest:
                self._pool(span, tree.first_child[nodes.start : nodes.stop + 1])

    def columns_of(self, cells: Ints) -> Ints:
        """As [cell, table]."""
        return np.asarray(self._query_of[cells][:, self._checked] - self._shift)

    def counted_in(self, column: int, cells: Ints | slice = slice(None)) -> Bools:
        table = self.table_of[column]
        return np.asarray(self._query_of[cells, self._checked[table]] == column + self._shift[table])

    def _pool(self, nodes: slice, first_child: Ints) -> None:
        children, sizes = slice(first_child[0], first_child[-1]), np.diff(first_child)
        families = membership(np.arange(len(sizes)).repeat(sizes), len(sizes)).T
        with np.errstate(divide="ignore"):
            theirs = 1 / np.asarray(families @ (1 / self.precision[children]))
        self.precision[nodes] += theirs
        weight = (theirs / np.maximum(self.precision[nodes], 1e-300))[:, self.table_of]
        self.gaps[nodes] += weight * (families @ self.gaps[children] - self.gaps[nodes])

    def surprises(self, chance: float) -> tuple[Ints, Ints, Floats]:
        """The nodes and columns of the gaps so large that noise would give any in only this part of releases.

        Also how much rarer still each is, as a logarithm.
        """
        bar = max(np.log(self.measured / chance), LEAST_BAR)
        with np.errstate(divide="ignore"):
            deviations = 1 / np.sqrt(self.precision)
        nearly = 0.8 * (bar / np.sqrt(2) if self._is_pure else np.sqrt(2 * bar))
        nodes, columns = np.nonzero(np.abs(self.gaps) > (nearly * deviations + ROUNDING)[:, self.table_of])
        z = (np.abs(self.gaps[nodes, columns]) - ROUNDING) / deviations[nodes, self.table_of[columns]]
        rarity = (np.sqrt(2) * z + np.log(2) if self._is_pure else z**2 / 2 + np.log(2.5 * z)) - bar
        return nodes[rarity > 0], columns[rarity > 0], rarity[rarity > 0]
