"""The hierarchy of areas."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import polars as pl
from scipy.sparse import vstack

from tallyveil.arrays import Floats, Histograms, Ints, membership

IMPLIED_ROOT = "(whole region)"


@dataclass(frozen=True)
class Tree:
    """Nodes are numbered from the root, level by level, so that siblings are consecutive.

    A *leaf* is a finest area. Its position among the leaves is its row in the study's areas.
    """

    levels: tuple[str, ...]
    first_leaves: tuple[Ints, ...]  # for each level, the first leaf under each of its nodes

    @property
    def leaves(self) -> int:
        return len(self.first_leaves[-1])

    @property
    def size(self) -> int:
        return self._starts[-1]

    @property
    def finest(self) -> int:
        return len(self.levels) - 1

    def nodes(self, depth: int) -> range:
        return range(self._starts[depth], self._starts[depth + 1])

    def children(self, node: int) -> range:
        return range(self.first_child[node], self.first_child[node + 1])

    def ancestors(self, depth: int, of_depth: int) -> Ints:
        """For each node at `of_depth`, the position within `depth` of the node above it."""
        return np.searchsorted(self.first_leaves[depth], self.first_leaves[of_depth], side="right") - 1

    def only_children(self, depth: int) -> tuple[Ints, Ints]:
        """The parents of this level's only children, and those children."""
        above = self.nodes(depth - 1)
        parents = above.start + np.flatnonzero(np.diff(self.first_child[above.start : above.stop + 1]) == 1)
        return parents, self.first_child[parents]

    def members(self, depth: int) -> Histograms:
        """A row for each node of this level, with a 1 for each of its leaves."""
        return membership(self.ancestors(depth, self.finest), len(self.nodes(depth))).T.tocsr()

    def sum_upward(self, leaves: Histograms, down_to: int | None = None) -> Histograms:
        """A row for each node, from the root to the level `down_to`, given a row for each leaf."""
        depths = range(len(self.levels) if down_to is None else down_to + 1)
        return vstack([self.members(depth) @ leaves for depth in depths], format="csr")

    def sum_columns_upward(self, leaves: Floats) -> Floats:
        """A column for each node, given a column for each leaf."""
        return np.hstack([np.add.reduceat(leaves, first, axis=1) for first in self.first_leaves])

    @cached_property
    def first_child(self) -> Ints:
        """Node n's children run from `first_child[n]` up to `first_child[n + 1]`."""
        inner = [
            np.searchsorted(self.first_leaves[depth + 1], self.first_leaves[depth]) + self._starts[depth + 1]
            for depth in range(self.finest)
        ]
        return np.concatenate([*inner, np.full(self.leaves + 1, self.size)])

    @cached_property
    def _starts(self) -> list[int]:
        return [0, *np.cumsum([len(level) for level in self.first_leaves]).tolist()]


def grow_tree(areas: pl.DataFrame, levels: Sequence[str]) -> Tree:
    """The tree of areas that are sorted by `levels`. A code is read within its parent."""
    begins_node = np.arange(len(areas)) == 0
    first_leaves = []
    for level in levels:
        begins_node |= areas[level].ne_missing(areas[level].shift()).to_numpy()
        first_leaves.append(np.flatnonzero(begins_node))
    if len(first_leaves[0]) == 1:
        return Tree(tuple(levels), tuple(first_leaves))
    return Tree((IMPLIED_ROOT, *levels), (np.zeros(1, np.int64), *first_leaves))
