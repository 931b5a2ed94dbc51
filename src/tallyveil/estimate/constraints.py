"""A study's rules as limits on the nodes of each level.

A parent must be left in a state from which its children can keep their own rules. Summing the children's
limits is always necessary for that. It is enough when the bounds are on disjoint cells and no exact table
lies below, or when there are no bounds and the exact tables below nest. Otherwise `margins.py` looks ahead.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Protocol

import numpy as np

from tallyveil.arrays import Floats, Ints
from tallyveil.estimate.family import Limits
from tallyveil.study.measurements import ExactCounts
from tallyveil.study.queries import Counts, Queries
from tallyveil.study.rules import Bound
from tallyveil.study.schema import Schema, Table, Variable, crossed, refines
from tallyveil.study.study import Study
from tallyveil.study.tree import Tree


class Layer(Protocol):
    """A grouping of the cells, with limits on each group's count at each node."""

    grouping: Ints

    def limits(self, nodes: range, groups: Ints) -> tuple[Floats, Floats]:
        """The least and the most, as [group, node]."""


class ExactLayer:
    def __init__(self, exact: ExactCounts, schema: Schema) -> None:
        table = exact.rule.table
        self.grouping = schema.grouping(table)
        self._cells, self._counts = Queries([np.arange(table.size)], [table.size]), Counts.of(exact.counts)

    def limits(self, nodes: range, groups: Ints) -> tuple[Floats, Floats]:
        counts = self._cells.answer(self._counts, nodes, groups).astype(float)
        return counts, counts


class BoundLayer:
    """Bounds on disjoint cells, summed up the tree. Group 0 holds the cells that none of them covers."""

    def __init__(self, bounds: Sequence[Bound], tree: Tree) -> None:
        self.grouping = np.zeros(len(bounds[0].cells), np.int64)
        for group, bound in enumerate(bounds, 1):
            self.grouping[bound.cells] = group
        self._lower = tree.sum_columns_upward(np.array([np.zeros(tree.leaves), *(bound.lower for bound in bounds)]))
        self._upper = tree.sum_columns_upward(
            np.array([np.full(tree.leaves, np.inf), *(bound.upper for bound in bounds)])
        )

    def limits(self, nodes: range, groups: Ints) -> tuple[Floats, Floats]:
        return self._lower[groups, nodes.start : nodes.stop], self._upper[groups, nodes.start : nodes.stop]


def bound_layers(bounds: Sequence[Bound], tree: Tree) -> list[Layer]:
    """As few layers as a first fit gives: one, if no two bounds share a cell."""
    packs: list[list[Bound]] = []
    for bound in bounds:
        fits = [pack for pack in packs if not any((bound.cells & other.cells).any() for other in pack)]
        if fits:
            fits[0].append(bound)
        else:
            packs.append([bound])
    return [BoundLayer(pack, tree) for pack in packs]


@dataclass(frozen=True)
class LevelRules:
    """What binds the nodes of one level."""

    schema: Schema
    layers: tuple[Layer, ...]  # coarsest first
    nested: bool
    sums_suffice: bool

    @property
    def needs_look_ahead(self) -> bool:
        return not (self.nested and self.sums_suffice)

    def chain(self, order: Sequence[Variable]) -> Queries:
        return rounding_chain(self.schema, [layer.grouping for layer in self.layers], order)

    def limits(self, chain: Queries, nodes: range, cells: Ints) -> Limits:
        rows = chain.rows(cells)
        shape = (rows.starts[len(self.layers) + 1], len(nodes))
        lower, upper = np.zeros(shape), np.full(shape, np.inf)
        for number, layer in enumerate(self.layers, 1):
            part = slice(rows.starts[number], rows.starts[number + 1])
            lower[part], upper[part] = layer.limits(nodes, rows.queries[part] - chain.offsets[number])
        return Limits(rows.of_cell, lower, upper)


def rounding_chain(schema: Schema, limited: Sequence[Ints], order: Sequence[Variable]) -> Queries:
    """The total, the limited groupings, and then the last of those split by one variable after another."""
    groupings = [np.zeros(schema.size, np.int64), *limited]
    for variable in order:
        finer = crossed([groupings[-1], schema.grouping(Table(variable.name, (variable,)))])
        if not refines(groupings[-1], finer) and finer.max() + 1 < schema.size:
            groupings.append(finer)
    return Queries(groupings, [grouping.max() + 1 for grouping in groupings])


def level_rules(study: Study, exact: Sequence[ExactCounts]) -> list[LevelRules]:
    bounds = bound_layers(study.rules.bounds, study.tree)
    tables = [(counts.rule.depth, ExactLayer(counts, study.schema)) for counts in exact]

    def in_order(layers: Sequence[Layer]) -> tuple[Layer, ...]:
        return tuple(sorted(layers, key=lambda layer: len(np.unique(layer.grouping[study.rules.possible]))))

    def nest(layers: Sequence[Layer]) -> bool:
        groupings = (layer.grouping[study.rules.possible] for layer in in_order(layers))
        return all(refines(fine, coarse) for coarse, fine in pairwise(groupings))

    levels = []
    for depth in range(len(study.tree.levels)):
        below = [layer for at, layer in tables if at > depth]
        layers = in_order([*bounds, *(layer for at, layer in tables if at >= depth)])
        sums_suffice = depth == study.tree.finest or (len(bounds) == 1 and not below) or (not bounds and nest(below))
        levels.append(LevelRules(study.schema, layers, nest(layers), sums_suffice))
    return levels
