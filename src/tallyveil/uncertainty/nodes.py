"""Estimates of some counts at every node, from the node's own measurements and the sums of those below it."""

from collections.abc import Iterator
from functools import cached_property
from typing import NamedTuple

import numpy as np

from tallyveil.arrays import Bools, Floats, Histograms, Ints, members_of
from tallyveil.estimate.pooling import pool
from tallyveil.study.groupings import SparseCounts
from tallyveil.study.public import PublicStudy
from tallyveil.study.schema import Table
from tallyveil.study.tree import Tree
from tallyveil.uncertainty.kriging import MISFIT, NOISE, SHIFT, WEIGHT, add_estimates, model_variance
from tallyveil.uncertainty.residuals import ResidualBlock, Residuals

LEAST_VARIANCE = 1e-12  # stands in for 0, so that weights stay finite


class NodeEstimates(NamedTuple):
    """Every array is [node, target]. An estimate is the released count plus its shift."""

    shifts: Floats
    variances: Floats
    is_modelled: Bools  # nothing was measured, so the variance is the model's


class Evidence:
    """Estimates *targets*, which are sets of the schema's cells. `target_of` gives each cell's target, or -1."""

    def __init__(self, study: PublicStudy, released: Histograms, residuals: Residuals) -> None:
        self._study, self._released, self._residuals, self._tree = study, released, residuals, study.tree

    def at_nodes(self, target_of: Ints, targets: int, *, unbiased: bool) -> NodeEstimates:
        """Estimate each target by kriging, or if `unbiased`, by the plain sum of all its cells."""
        by_target = members_of(target_of, targets).T.tocsr()
        released = np.vstack([(level @ by_target).toarray() for level in self._by_level]).astype(float)
        sums = np.zeros((4, *released.shape))
        for table in self._residuals.tables:
            of_cell = self._targets_of(table, target_of)
            if (of_cell < 0).all():
                continue
            if unbiased:
                _add_sums(of_cell, self._pooled(table, of_cell), sums)
            else:
                self._add_kriged(table, of_cell, released, sums)
        is_modelled, weights = sums[WEIGHT] == 0, sums[WEIGHT] + 1e-100
        # The tables' noises are independent. They share one composition, so its errors are taken to go together.
        variances = (sums[NOISE] + sums[MISFIT] ** 2) / weights**2
        shifts, variances = sums[SHIFT] / weights, np.where(is_modelled, model_variance(released), variances)
        is_empty = np.bincount(target_of[self._study.rules.possible] + 1, minlength=targets + 1)[1:] == 0
        known = [(self._tree.size, np.flatnonzero(is_empty))]
        for rule in self._study.rules.invariants:
            invariant = self._targets_of(rule.table, target_of)
            known.append((self._tree.nodes(rule.depth).stop, np.unique(invariant[invariant >= 0])))
        for nodes, own in known:
            shifts[:nodes, own], variances[:nodes, own], is_modelled[:nodes, own] = 0, 0, False
        return NodeEstimates(shifts, variances + LEAST_VARIANCE, is_modelled)

    @cached_property
    def _by_level(self) -> list[Histograms]:
        levels = [self._released]
        for depth in reversed(range(self._tree.finest)):
            parents = members_of(self._tree.ancestors(depth, depth + 1), len(self._tree.nodes(depth)))
            levels.append(parents @ levels[-1])
        return levels[::-1]

    def _counts(self, nodes: range) -> Histograms:
        depth = self._tree.depth_of(nodes.start)
        first = self._tree.nodes(depth).start
        return self._by_level[depth][nodes.start - first : nodes.stop - first]

    def _targets_of(self, table: Table, target_of: Ints) -> Ints:
        """Return the target of each of the table's cells, or -1 unless that target is a sum of such cells."""
        possible = self._study.rules.possible
        cells, own = self._study.schema.grouping(table)[possible], target_of[possible]
        result = np.full(table.size, -1)
        result[cells] = own
        is_cut = np.isin(cells, cells[result[cells] != own])
        return np.where(np.isin(result, own[is_cut]), -1, result)

    def _pooled(self, table: Table, of_cell: Ints) -> Iterator[ResidualBlock]:
        """Yield the table's cells that lie in a target, from the leaves up, each pooled with its children's sum."""
        below = None
        for depth in reversed(range(len(self._tree.levels))):
            blocks = (_by_target(block, of_cell) for block in self._residuals.blocks(table, depth))
            summed = _ChildrenSums(self._tree, depth)
            for block in blocks if below is None else _with_children(blocks, below):
                summed.add(block)
                yield block
            below = summed.block

    def _add_kriged(self, table: Table, of_cell: Ints, released: Floats, sums: Floats) -> None:
        tree, grouping = self._tree, self._study.schema.grouping(table)
        # One more person in each target, spread evenly, leaves no cell with a share of 0.
        extra = 1 / np.bincount(of_cell + 1)[of_cell + 1]
        people = np.bincount(grouping, self._by_level[0].toarray()[0], table.size) + extra
        regional = people / np.bincount(of_cell + 1, people)[of_cell + 1]
        for block in self._pooled(table, of_cell):
            nodes = slice(block.nodes.start, block.nodes.stop)
            column_of = np.full(table.size, -1)
            column_of[block.cells] = np.arange(len(block.cells))
            by_column = members_of(column_of[grouping], len(block.cells)).T.tocsr()
            parent_of = _parents(tree, block.nodes)
            parents = range(parent_of[0], parent_of[-1] + 1)
            own, theirs = (SparseCounts.of(self._counts(run) @ by_column) for run in (block.nodes, parents))
            own_sums = np.zeros((4, *released[nodes].shape))
            add_estimates(
                block.residuals.astype(np.float32, copy=False),
                block.variances,
                of_cell[block.cells],
                regional[block.cells],
                own,
                theirs,
                parent_of - parents.start,
                released[nodes],
                released[parents.start : parents.stop],
                own_sums,
            )
            sums[:, nodes] += own_sums


def _add_sums(of_cell: Ints, blocks: Iterator[ResidualBlock], sums: Floats) -> None:
    targets = sums.shape[2]
    needed = np.bincount(of_cell + 1, minlength=targets + 1)[1:]
    for nodes, cells, residuals, variances in blocks:
        is_whole = (np.bincount(of_cell[cells], minlength=targets) == needed) & (needed > 0)
        weights = is_whole / np.outer(variances + LEAST_VARIANCE, np.maximum(needed, 1))
        own = sums[:, nodes.start : nodes.stop]
        own[SHIFT] += weights * (residuals @ members_of(of_cell[cells], targets).T)
        own[[WEIGHT, NOISE]] += weights


def _by_target(block: ResidualBlock, of_cell: Ints) -> ResidualBlock:
    """Drop the cells that lie in no target, and sort the rest by target."""
    targets = of_cell[block.cells]
    order = np.argsort(targets, kind="stable")[np.count_nonzero(targets < 0) :]
    return block._replace(cells=block.cells[order], residuals=block.residuals.take(order, axis=1).astype(np.float32))


def _parents(tree: Tree, nodes: range) -> Ints:
    """Return each node's parent. The root counts as its own."""
    return np.maximum(tree.first_child.searchsorted(np.arange(nodes.start, nodes.stop), side="right") - 1, 0)


class _ChildrenSums:
    """Adds up one level's blocks into a block for the level above."""

    def __init__(self, tree: Tree, depth: int) -> None:
        self._tree, self._parents = tree, tree.nodes(max(depth - 1, 0))
        self.block: ResidualBlock | None = None

    def add(self, children: ResidualBlock) -> None:
        parents, parent_of = self._parents, _parents(self._tree, children.nodes) - self._parents.start
        if self.block is None:
            shape = (len(parents), len(children.cells))
            self.block = ResidualBlock(parents, children.cells, np.zeros(shape), np.zeros(len(parents)))
        own, firsts = np.unique(parent_of, return_index=True)
        self.block.residuals[own] += members_of(parent_of - own[0], len(own)).astype(float) @ children.residuals
        self.block.variances[own] += np.add.reduceat(children.variances, firsts)


def _with_children(blocks: Iterator[ResidualBlock], children: ResidualBlock) -> Iterator[ResidualBlock]:
    """Pool each block with its children's sums, unless a large study kept different cells for the children."""
    is_measured = False
    for block in blocks:
        is_measured = True
        if not np.array_equal(block.cells, children.cells):
            yield block
            continue
        span = slice(block.nodes.start - children.nodes.start, block.nodes.stop - children.nodes.start)
        own, theirs = 1 / (block.variances + LEAST_VARIANCE), 1 / (children.variances[span] + LEAST_VARIANCE)
        residuals, precision = pool(block.residuals, own[:, None], children.residuals[span], theirs[:, None])
        with np.errstate(divide="ignore"):
            variances = 1 / precision[:, 0]
        yield ResidualBlock(block.nodes, block.cells, residuals, variances)
    if not is_measured:
        yield children
