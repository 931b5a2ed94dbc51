"""Combining a node's own measurements with the sum of its children's."""

import numpy as np

from tallyveil.arrays import Bools, Floats, Ints
from tallyveil.study.measurements import Measurements
from tallyveil.study.schema import Table, refines
from tallyveil.study.tree import Tree

LEAST_VARIANCE = 1e-4  # noise this small is almost never anything but 0, and weights must stay finite
VALUES_AT_ONCE = 2**22


class Pooled:
    """Measurements as TopDown uses them. A node draws on its children, by inverse variance, in two cases.

    An only child is the same area as its parent. And a table that the node cannot work out from those it
    measures is known only through its children. Neither arises where each node has siblings and measures
    `detailed`, and then the node's own measurements stand alone.
    """

    def __init__(self, source: Measurements, tree: Tree) -> None:
        self.tables, self.queries = source.tables, source.queries
        self._source, self._first_child = source, tree.first_child
        self._inner = tree.nodes(tree.finest).start
        self._from_children = np.zeros((len(source.tables), self._inner))  # precision, as [table, node]
        yields = np.array([[_yields(fine, coarse) for fine in source.tables] for coarse in source.tables])
        for depth in reversed(range(tree.finest)):
            nodes, below = tree.nodes(depth), tree.nodes(depth + 1)
            first = self._first_child[nodes.start : nodes.stop + 1] - below.start
            with np.errstate(divide="ignore"):
                summed = 1 / np.add.reduceat(1 / self.precisions(below), first[:-1], axis=1)
            draws_on_children: Bools = (np.diff(first) == 1) | ~(yields @ (self._own(nodes) > 0))
            self._from_children[:, nodes.start : nodes.stop] = summed * draws_on_children
        self._pools = self._from_children.sum(axis=0) > 0

    def precisions(self, nodes: range) -> Floats:
        """1 / variance as [table, node], for nodes of one level."""
        if nodes.start >= self._inner:
            return self._own(nodes)
        return self._own(nodes) + self._from_children[:, nodes.start : nodes.stop]

    def read(self, nodes: range, queries: Ints) -> Floats:
        """Unbiased answers as [query, node], for nodes of one level."""
        answers = self._source.read(nodes, queries).astype(float)
        for column in self._pools[nodes.start : nodes.stop].nonzero()[0]:
            node = nodes[column]
            tables = self.queries.grouping_of(queries)
            rows = self._from_children[tables, node].nonzero()[0]
            whole = self.precisions(range(node, node + 1))[tables[rows], 0]
            weight = self._from_children[tables[rows], node] / whole
            answers[rows, column] += weight * (self._children_sum(node, queries[rows]) - answers[rows, column])
        return answers

    def _own(self, nodes: range) -> Floats:
        return 1 / np.maximum(self._source.variances(nodes), LEAST_VARIANCE)

    def _children_sum(self, node: int, queries: Ints) -> Floats:
        children = range(self._first_child[node], self._first_child[node + 1])
        batch = 1 + VALUES_AT_ONCE // (1 + len(queries))
        total = np.zeros(len(queries))
        for start in range(0, len(children), batch):
            total += self.read(children[start : start + batch], queries).sum(axis=1)
        return total


def _yields(fine: Table, coarse: Table) -> bool:
    """Whether `coarse` can be summed from `fine`."""
    return all(
        any(mine.axis == wanted.axis and refines(mine.label_of_value, wanted.label_of_value) for mine in fine.variables)
        for wanted in coarse.variables
    )
