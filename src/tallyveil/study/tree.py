"""The hierarchy of areas, with the levels that `[regroup]` adds to follow overlays or to split large families."""

from bisect import bisect_right
from collections.abc import Sequence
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
    # These two are set only in a part of a larger tree.
    first_addresses: tuple[int, ...] = ()  # for each level, its first node's number in the whole tree
    first_whole: int = 0  # the first node whose leaves all lie inside the part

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
        """Convert some nodes of one level to their numbers in the whole tree."""
        depth = self.depth_of(nodes.start)
        shift = self.first_addresses[depth] - self._starts[depth] if self.first_addresses else 0
        return range(nodes.start + shift, nodes.stop + shift)

    def edges(self, nodes: range, depth: int) -> Ints:
        """Return the position within `depth` of each node's first descendant, and then the end of the last one's."""
        edges, own = np.arange(nodes.start, nodes.stop + 1), self.depth_of(nodes.start)
        if nodes.stop > self._starts[own + 1]:
            raise AssertionError("The nodes are not of one level.")
        for _ in range(depth - own):
            edges = self.first_child[edges]
        return edges - self._starts[depth]

    def over(self, leaves: range, depth: int) -> slice:
        """Return the positions within `depth` of these leaves' ancestors."""
        first, last = self.first_leaves[depth].searchsorted([leaves.start, leaves.stop - 1], side="right").tolist()
        return slice(first - 1, last)

    def part(self, leaves: range) -> Tree:
        """Cut a whole tree down to these leaves and their ancestors."""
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
        """Return this tree's number for each node of `part(leaves)`."""
        return np.concatenate([self.nodes(depth)[self.over(leaves, depth)] for depth in range(len(self.levels))])

    def children(self, node: int) -> range:
        return range(self.first_child[node], self.first_child[node + 1])

    def ancestors(self, depth: int, of_depth: int) -> Ints:
        """Return, for each node at `of_depth`, the position of its ancestor within `depth`."""
        return np.searchsorted(self.first_leaves[depth], self.first_leaves[of_depth], side="right") - 1

    def only_children(self, depth: int) -> tuple[Ints, Ints]:
        """Return the parents of this level's only children, and then those children."""
        above = self.nodes(depth - 1)
        parents = above.start + np.flatnonzero(np.diff(self.first_child[above.start : above.stop + 1]) == 1)
        return parents, self.first_child[parents]

    def members(self, depth: int) -> Histograms:
        """Return a matrix with a row for each node of this level, and a 1 for each of its leaves."""
        return membership(self.ancestors(depth, self.finest), len(self.nodes(depth))).T.tocsr()

    def along_paths(self, values: Floats) -> Floats:
        """Sum the nodes' values along the path from the root to each leaf."""
        paths = (self._starts[depth] + self.ancestors(depth, self.finest) for depth in range(len(self.levels)))
        return np.asarray(np.sum([values[nodes] for nodes in paths], axis=0))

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
    """Rows of values for the leaves, which are summed up to a level when that level is first needed."""

    def __init__(self, rows: Sequence[Floats], tree: Tree) -> None:
        self._rows, self._tree = rows, tree
        self._sums: dict[int, Floats] = {}

    def at(self, nodes: range) -> Floats:
        """Return the sums for some nodes of one level, as [row, node]."""
        depth = self._tree.depth_of(nodes.start)
        if depth not in self._sums:
            self._sums[depth] = np.array([np.add.reduceat(row, self._tree.first_leaves[depth]) for row in self._rows])
        first = nodes.start - self._tree.nodes(depth).start
        return self._sums[depth][:, first : first + len(nodes)]


def grow_tree(areas: pl.DataFrame, levels: Sequence[str]) -> Tree:
    """Build the tree from areas that are sorted by `levels`. A code need be unique only within its parent."""
    begins_node = np.arange(len(areas)) == 0
    first_leaves = []
    for level in levels:
        begins_node |= areas[level].ne_missing(areas[level].shift()).to_numpy()
        first_leaves.append(np.flatnonzero(begins_node))
    if len(first_leaves[0]) == 1:
        return Tree(tuple(levels), tuple(first_leaves))
    return Tree((IMPLIED_ROOT, *levels), (np.zeros(1, np.int64), *first_leaves))


def all_levels(settings: Settings) -> list[str]:
    """List the declared levels, each preceded by the level that regroups it, if there is one."""
    above = {rule.of: name for name, rule in settings.regroup.items()}
    return [name for level in settings.areas.levels for name in (above.get(level), level) if name]


def regrouped(areas: pl.DataFrame, settings: Settings) -> pl.DataFrame:
    """Sort the areas into the tree's order, and add a column for each level under `[regroup]`."""
    levels = settings.areas.levels
    areas = areas.sort(levels)
    if not settings.regroup:
        return areas
    tree = grow_tree(areas, levels)
    # Number each leaf's area at each level. The first level's parent is the whole region.
    numbers = [tree.ancestors(tree.levels.index(level), tree.finest) for level in levels]
    parents = dict(zip(levels, [np.zeros(tree.leaves, np.int64), *numbers], strict=False))
    order = {level: pl.Series(level, number) for level, number in zip(levels, numbers, strict=True)}
    for name, rule in settings.regroup.items():
        order[name] = _groups(areas, parents[rule.of], numbers[levels.index(rule.of)], rule).alias(name)
    areas = areas.with_columns(order[name] for name in settings.regroup)
    return areas[pl.DataFrame(order).select(pl.arg_sort_by(all_levels(settings))).to_series()]


def _groups(areas: pl.DataFrame, parent: Ints, node: Ints, rule: RegroupSettings) -> pl.Series:
    """Group the siblings that agree in each of the rule's columns, and cut oversized groups into equal runs."""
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
