"""Inverse-variance pooling, as in the upward pass of least squares on a tree (Hay and others, arXiv:0904.0942)."""

from itertools import pairwise

import numpy as np

from tallyveil.arrays import Floats, Ints
from tallyveil.study.measurements import Measurements
from tallyveil.study.schema import yields
from tallyveil.study.tree import Tree

LEAST_VARIANCE = 1e-4  # a floor that keeps weights finite. Integer noise this small is almost always 0
WORTHWHILE = 0.01, 0.1  # the gain in precision that repays reading the children: for one cell, and for many
VALUES_AT_ONCE, NODES_AT_ONCE = 2**21, 2**13


def pool(estimate: Floats, precision: Floats, other: Floats, other_precision: Floats) -> tuple[Floats, Floats]:
    """Return the inverse-variance weighted mean of two independent estimates, and its precision (1 / variance)."""
    together = precision + other_precision
    return estimate + other_precision / np.maximum(together, 1e-300) * (other - estimate), together


class Pooled:
    """Measurements in which some nodes are pooled with the sum of their children.

    Every estimator pools a node with an only child, which is the same area, and pools a table that the node cannot sum
    from those that it measures. With `upward`, any level that gains enough precision is pooled too.
    """

    def __init__(self, source: Measurements, tree: Tree, *, upward: bool) -> None:
        self.tables, self.queries = source.tables, source.queries
        self._source, self._first_child = source, tree.first_child
        self._inner = tree.nodes(tree.finest).start
        self._from_children = np.zeros((len(source.tables), self._inner))  # precision, as [table, node]
        # A cell of a coarse table is a sum of n cells of a fine one, and so has 1 / n of their precision.
        dilution = np.array([[yields(f, c) * min(1, c.size / f.size) for f in source.tables] for c in source.tables])
        worthwhile = np.clip([[WORTHWHILE[0] * table.size**0.5] for table in source.tables], *WORTHWHILE)
        known = dilution @ self._own(range(self._inner))
        for depth in range(1, tree.finest):  # what is known of a parent is known of its only child
            parents, children = tree.only_children(depth)
            known[:, children] += known[:, parents]
        for depth in reversed(range(tree.finest)):
            nodes = tree.nodes(depth)
            first = self._first_child[nodes.start : nodes.stop + 1]
            summed = np.hstack(
                [self._summed(nodes[at : at + NODES_AT_ONCE]) for at in range(0, len(nodes), NODES_AT_ONCE)]
            )
            own = known[:, nodes.start : nodes.stop]
            # A level pools a table at all its nodes or at none, so that neighbours can be read together.
            gains = upward & ((summed > worthwhile * own).mean(axis=1, keepdims=True) > 0.5)
            self._from_children[:, nodes.start : nodes.stop] = summed * (gains | (np.diff(first) == 1) | (own == 0))
        self._pools = self._from_children.sum(axis=0) > 0

    def precisions(self, nodes: range) -> Floats:
        """Return 1 / variance as [table, node], for nodes of one level."""
        if nodes.start >= self._inner:
            return self._own(nodes)
        return self._own(nodes) + self._from_children[:, nodes.start : nodes.stop]

    def read(self, nodes: range, queries: Ints) -> Floats:
        """Return unbiased answers as [query, node], for nodes of one level."""
        answers = self._source.read(nodes, queries).astype(float)
        pools = self._pools[nodes.start : nodes.stop]
        if not pools.any():
            return answers
        tables = self.queries.grouping_of(queries)
        own, from_children = self._own(nodes), self._from_children[:, nodes.start : nodes.stop]
        # Neighbours that pool the same tables are read together.
        edges = [0, *(1 + np.flatnonzero(np.diff(from_children > 0, axis=1).any(axis=0))), len(nodes)]
        for start, stop in pairwise(edges):
            if pools[start] and len(rows := np.flatnonzero(from_children[tables, start])):
                run, of_table = np.s_[rows, start:stop], np.s_[tables[rows], start:stop]
                sums = self._children_sums(nodes[start:stop], queries[rows])
                answers[run] = pool(answers[run], own[of_table], sums, from_children[of_table])[0]
        return answers

    def _own(self, nodes: range) -> Floats:
        return 1 / np.maximum(self._source.variances(nodes), LEAST_VARIANCE)

    def _summed(self, nodes: range) -> Floats:
        """Return the precision of the sum of each node's children."""
        first = self._first_child[nodes.start : nodes.stop + 1]
        with np.errstate(divide="ignore"):
            return 1 / np.add.reduceat(1 / self.precisions(range(first[0], first[-1])), first[:-1] - first[0], axis=1)

    def _children_sums(self, nodes: range, queries: Ints) -> Floats:
        first = self._first_child[nodes.start : nodes.stop + 1]
        children, batch = range(first[0], first[-1]), 1 + VALUES_AT_ONCE // len(queries)
        sums = np.zeros((len(queries), len(nodes)))
        for start in range(0, len(children), batch):
            part = children[start : start + batch]
            low, high = first.searchsorted([part.start, part.stop - 1], side="right") - 1
            edges = np.maximum(first[low : high + 1] - part.start, 0)
            sums[:, low : high + 1] += np.add.reduceat(self.read(part, queries), edges, axis=1)
        return sums
