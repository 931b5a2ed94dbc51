"""A study's invariants and bounds, as limits on the nodes of each level.

A parent's counts must let its children keep their own rules. The parent must always be within the sums of its
children's limits. That is sufficient if `packed` says so and no invariant lies below, or if there are no bounds and the
invariants below nest. Otherwise `margins.py` looks ahead.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cache
from itertools import pairwise
from typing import Protocol

import numpy as np

from tallyveil.arrays import Floats, Ints
from tallyveil.estimate.constraints.packing import packed
from tallyveil.estimate.family import Limits
from tallyveil.study.groupings import Queries, SparseCounts
from tallyveil.study.invariants import InvariantCounts
from tallyveil.study.public import PublicStudy
from tallyveil.study.rules import Bound
from tallyveil.study.schema import Schema, Table, Variable, crossed, refines
from tallyveil.study.tree import LevelSums, Tree


def level_rules(study: PublicStudy, invariants: Sequence[InvariantCounts]) -> list[LevelRules]:
    """Return the rules for each depth. A bound is left out if an invariant of the leaves already decides it."""
    tree, possible = study.tree, study.rules.possible
    tables = [InvariantLayer(counts, study) for counts in invariants]
    in_leaves = [table.grouping[possible] for table in tables if table.depth == tree.finest]
    unsettled = [
        bound
        for bound in study.rules.hard
        if not any(refines(table, bound.cells[possible].astype(np.int64)) for table in in_leaves)
    ]
    packs, alone_suffice = packed(unsettled)
    bounds = [BoundLayer(pack, tree) for pack in packs]

    @cache
    def arranged(*layers: Layer) -> tuple[tuple[Layer, ...], bool]:
        """Sort the layers from coarse to fine, and say whether they nest."""
        ordered = sorted(layers, key=lambda layer: np.count_nonzero(np.bincount(layer.grouping[possible])))
        groupings = (layer.grouping[possible] for layer in ordered)
        return tuple(ordered), all(refines(fine, coarse) for coarse, fine in pairwise(groupings))

    @cache
    def rules_for(*layers: Layer, sums_suffice: bool) -> LevelRules:
        """Levels with the same layers share one object, and so build their rounding chain once."""
        return LevelRules(study.schema, *arranged(*layers), sums_suffice)

    levels = []
    for depth in range(len(tree.levels)):
        below = [table for table in tables if table.depth > depth]
        layers: list[Layer] = [*bounds, *(table for table in tables if table.depth >= depth)]
        sums_suffice = depth == tree.finest or (alone_suffice and not below) or (not bounds and arranged(*below)[1])
        levels.append(rules_for(*layers, sums_suffice=sums_suffice))
    return levels


class Layer(Protocol):
    """A grouping of the cells, with limits on each group's count at each node."""

    grouping: Ints

    def __hash__(self) -> int: ...

    def limits(self, nodes: range, groups: Ints) -> tuple[Floats, Floats]:
        """Return the lower and the upper limits, as [group, node]."""


class InvariantLayer:
    def __init__(self, invariant: InvariantCounts, study: PublicStudy) -> None:
        table = invariant.rule.table
        self.grouping, self.depth, self._tree = study.schema.grouping(table), invariant.rule.depth, study.tree
        self._cells, self._counts = Queries([np.arange(table.size)], [table.size]), SparseCounts.of(invariant.counts)

    def limits(self, nodes: range, groups: Ints) -> tuple[Floats, Floats]:
        counts = self._cells.answer(self._counts, self._tree.edges(nodes, self.depth), groups).astype(float)
        return counts, counts


class BoundLayer:
    """Bounds on disjoint cells, summed up the tree. Group 0 holds the cells that none of them covers."""

    def __init__(self, bounds: Sequence[Bound], tree: Tree) -> None:
        self.grouping = np.zeros(len(bounds[0].cells), np.int64)
        for group, bound in enumerate(bounds, 1):
            self.grouping[bound.cells] = group
        self._lower = LevelSums([np.broadcast_to(0.0, tree.leaves), *(bound.lower for bound in bounds)], tree)
        self._upper = LevelSums([np.broadcast_to(np.inf, tree.leaves), *(bound.upper for bound in bounds)], tree)

    def limits(self, nodes: range, groups: Ints) -> tuple[Floats, Floats]:
        return self._lower.at(nodes)[groups], self._upper.at(nodes)[groups]


@dataclass(frozen=True)
class LevelRules:
    """The limits on the nodes of one level."""

    schema: Schema
    layers: tuple[Layer, ...]  # coarsest first
    nested: bool
    sums_suffice: bool
    _chains: dict[tuple[Variable, ...], Queries] = field(default_factory=dict)

    @property
    def needs_look_ahead(self) -> bool:
        return not (self.nested and self.sums_suffice)

    def chain(self, order: Sequence[Variable]) -> Queries:
        if (key := tuple(order)) not in self._chains:
            self._chains[key] = rounding_chain(self.schema, [layer.grouping for layer in self.layers], order)
        return self._chains[key]

    def limits(self, chain: Queries, nodes: range, cells: Ints) -> Limits:
        rows = chain.rows(cells)
        shape = (rows.starts[len(self.layers) + 1], len(nodes))
        lower, upper = np.zeros(shape), np.full(shape, np.inf)
        for number, layer in enumerate(self.layers, 1):
            part = slice(rows.starts[number], rows.starts[number + 1])
            lower[part], upper[part] = layer.limits(nodes, rows.queries[part] - chain.offsets[number])
        return Limits(rows.of_cell, lower, upper)


def rounding_chain(schema: Schema, limited: Sequence[Ints], order: Sequence[Variable]) -> Queries:
    """Return the sums that rounding keeps: the total, the limited groupings, and the last split by each variable."""
    groupings = [np.zeros(schema.size, np.int64), *limited]
    for variable in order:
        finer = crossed([groupings[-1], schema.grouping(Table(variable.name, (variable,)))])
        if not refines(groupings[-1], finer) and finer.max() + 1 < schema.size:
            groupings.append(finer)
    return Queries(groupings, [int(grouping.max()) + 1 for grouping in groupings])
