"""Levels that a study adds to its hierarchy, to bring overlays closer or to split large families.

The hierarchy of areas.
"""

from bisect import bisect_right
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import polars as pl

from tallyveil.arrays import Floats, Histograms, Ints, membership
from tallyveil.study.settings import RegroupSettings, Settings

IMPLIED_ROOT = "(whole region)"
MIXED = "\0mixed"


@dataclass(frozen=True)
class Tree:
    """Nodes are numbered from the root, level by level, so that siblings are consecutive.

    A *leaf* is a finest area. Its position among the leaves is its row in the study's areas.
    """

    levels: tuple[str, ...]
    first_leaves: tuple[Ints, ...]  # for each level, the first leaf under each of its nodes
    # In a part of a larger tree: the number there of each level's first node, and the first node with all its leaves.
    first_addresses: tuple[int, ...] = ()
    first_whole: int = 0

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

    def depth_of(self, node: int) -> int:
        return bisect_right(self._starts, node) - 1

    def addresses(self, nodes: range) -> range:
        """The numbers in the whole tree of some nodes of one level."""
        depth = self.depth_of(nodes.start)
        shift = self.first_addresses[depth] - self._starts[depth] if self.first_addresses else 0
        return range(nodes.start + shift, nodes.stop + shift)

    def edges(self, nodes: range, depth: int) -> Ints:
        """The position within `depth` of each node's first descendant, and then the end of the last one's."""
        edges, own = np.arange(nodes.start, nodes.stop + 1), self.depth_of(nodes.start)
        if nodes.stop > self._starts[own + 1]:
            raise AssertionError("The nodes are not of one level.")
        for _ in range(depth - own):
            edges = self.first_child[edges]
        return edges - self._starts[depth]

    def over(self, leaves: range, depth: int) -> slice:
        """The positions within `depth` of the nodes above these leaves."""
        first, last = self.first_leaves[depth].searchsorted([leaves.start, leaves.stop - 1], side="right").tolist()
        return slice(first - 1, last)

    def part(self, leaves: range) -> Tree:
        """These leaves of a whole tree, and the nodes above them."""
        assert not self.first_addresses
        spans = [self.over(leaves, depth) for depth in range(len(self.levels))]
        firsts = tuple(
            np.maximum(first[span] - leaves.start, 0) for first, span in zip(self.first_leaves, spans, strict=True)
        )
        addresses = tuple(self.nodes(depth)[span].start for depth, span in enumerate(spans))
        inside = (
            self.edges(self.nodes(depth)[span], self.finest)[[0, -1]].tolist() == [leaves.start, leaves.stop]
            for depth, span in enumerate(spans)
        )
        shared = sum(len(first) for first, whole in zip(firsts, inside, strict=True) if not whole)
        return Tree(self.levels, firsts, addresses, shared)

    def nodes_of_part(self, leaves: range) -> Ints:
        """The number here of each node of `part(leaves)`."""
        return np.concatenate([self.nodes(depth)[self.over(leaves, depth)] for depth in range(len(self.levels))])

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

    def paths(self) -> Iterator[Ints]:
        """For each level from the root down, the node above each leaf."""
        return (self._starts[at] + self.ancestors(at, self.finest) for at in range(len(self.levels)))

    def along_paths(self, values: Floats) -> Floats:
        """For each leaf, the sum of the nodes' values from the root down."""
        sums: Floats = np.sum([values[nodes] for nodes in self.paths()], axis=0)
        return sums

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


class LevelSums:
    """Rows of numbers for the leaves, summed for each level when it is first asked for."""

    def __init__(self, rows: Sequence[Floats], tree: Tree) -> None:
        self._rows, self._tree = rows, tree
        self._sums: dict[int, Floats] = {}

    def at(self, nodes: range) -> Floats:
        """As [row, node]."""
        depth = self._tree.depth_of(nodes.start)
        if depth not in self._sums:
            self._sums[depth] = np.array([np.add.reduceat(row, self._tree.first_leaves[depth]) for row in self._rows])
        first = nodes.start - self._tree.nodes(depth).start
        return self._sums[depth][:, first : first + len(nodes)]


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


def all_levels(settings: Settings) -> list[str]:
    """The declared levels, each preceded by the level that groups it, if there is one."""
    above = {rule.of: name for name, rule in settings.regroup.items()}
    return [name for level in settings.areas.levels for name in (above.get(level), level) if name]


def regrouped(areas: pl.DataFrame, settings: Settings) -> pl.DataFrame:
    """The areas in the order of the tree, with a column for each added level."""
    levels = settings.areas.levels
    areas = areas.sort(levels)
    if not settings.regroup:
        return areas
    tree = grow_tree(areas, levels)
    # Each leaf's area at each level, as a number. The first level's parent is the whole region.
    numbers = [tree.ancestors(tree.levels.index(level), tree.finest) for level in levels]
    parents = dict(zip(levels, [np.zeros(tree.leaves, np.int64), *numbers], strict=False))
    order = {level: pl.Series(level, number) for level, number in zip(levels, numbers, strict=True)}
    for name, rule in settings.regroup.items():
        order[name] = _groups(areas, parents[rule.of], numbers[levels.index(rule.of)], rule).alias(name)
    areas = areas.with_columns(order[name] for name in settings.regroup)
    return areas[pl.DataFrame(order).select(pl.arg_sort_by(all_levels(settings))).to_series()]


def _groups(areas: pl.DataFrame, parent: Ints, node: Ints, rule: RegroupSettings) -> pl.Series:
    """Siblings go together if they are alike in each column. Groups that are too large are cut into equal runs."""
    nodes = areas.select(*rule.by, *(pl.col(name) > 0 for name in rule.having), total=parent, count=node)
    if node[-1] + 1 < len(node):
        whole = (
            pl.when(pl.col(name).n_unique() == 1).then(pl.first(name)).otherwise(pl.lit(MIXED)) for name in rule.by
        )
        nodes = nodes.group_by("count", maintain_order=True).agg(pl.first("total"), *whole, pl.col(rule.having).any())
    likeness = pl.struct(*rule.by, *rule.having).rank("dense") if rule.by or rule.having else pl.lit(0)
    kind = nodes.with_columns(count=likeness)["count"].to_numpy().astype(np.int64)
    parent = nodes["total"].to_numpy()
    order = np.argsort(parent * (kind.max() + 1) + kind, kind="stable")
    starts = np.flatnonzero(np.diff(parent[order], prepend=-1) | np.diff(kind[order], prepend=-1))
    sizes = np.diff(starts, append=len(order))
    size, position = sizes.repeat(sizes), np.arange(len(order)) - starts.repeat(sizes)
    most = np.full(len(order), rule.most or len(order))
    if rule.root_plus is not None:
        most = np.minimum(most, np.sqrt(np.bincount(parent)).astype(np.int64)[parent] + rule.root_plus)
    run = position * -(-size // most) // size
    group = np.cumsum((position == 0) | (np.diff(run, prepend=0) > 0))
    number = np.empty_like(group)
    number[order] = group - group[np.searchsorted(parent, parent)] + 1  # from 1 within each parent
    return pl.Series(number[node]).cast(pl.String)
