"""Giving back what the prior or a parent took from an unusual area, such as one with an outbreak or a campus.

Where a count is further from its measurement than noise could explain, people are moved or given other values, a few
at a time. Each step is the best of some random ones by weighted least squares over all levels, and keeps every rule.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from tallyveil.arrays import Bools, Floats, Histograms, Ints, entries_of, histograms
from tallyveil.estimate.residuals import Residuals
from tallyveil.study.rules import Exact
from tallyveil.study.study import Study

CHANCE = 0.05  # that noise alone sets off a repair
FIRM = 8.0  # how much more the larger areas count while their drift is undone
ROUNDS, CANDIDATES, MISSES = 4, 96, 3
STEPS, STEPS_A_GAP = 1500, 150  # in a round
ORDINARY, DRIFT = 3.0, 0.3  # standard deviations
NOBODY = -1


class Moves(NamedTuple):
    """From an entry of the counts to a leaf and a cell. Either the entry or the leaf may be `NOBODY`."""

    entry: Ints
    leaf: Ints
    cell: Ints


def repaired(study: Study, residuals: Residuals, leaves: Histograms, exact: Sequence[Exact]) -> Histograms:
    """The residuals are kept up to date."""
    rng, gaps = np.random.default_rng(0), residuals.gaps
    larger = slice(study.tree.first_whole, study.tree.nodes(study.tree.finest).start)
    for _ in range(ROUNDS):
        nodes, columns, rarity = residuals.surprises(CHANCE)
        if not len(nodes) or not leaves.nnz:
            break
        scale = np.sqrt(residuals.precision[larger])[:, residuals.table_of]
        gaps[larger] *= np.abs(gaps[larger]) * scale > ORDINARY  # there the sweep, which saw every table, knows best
        mover, before = Mover(study, residuals, leaves, exact, rng), gaps[larger].copy()
        mover.close_all(nodes, columns, np.zeros(len(nodes)), rarity)
        mover.is_held[nodes, columns] = True
        # What those moves did to the larger areas is undone, where that is cheap.
        drift = np.abs(gaps[larger] - before) * scale
        nodes, columns = np.nonzero((drift > DRIFT) & ~mover.is_held[larger])
        mover.close_all(nodes + larger.start, columns, before[nodes, columns], drift[nodes, columns], FIRM)
        if not mover.has_moved:
            break
        leaves = mover.result()
    return leaves


class Mover:
    def __init__(
        self, study: Study, residuals: Residuals, leaves: Histograms, exact: Sequence[Exact], rng: np.random.Generator
    ) -> None:
        tree, schema = study.tree, study.schema
        self._study, self._residuals, self._rng = study, residuals, rng
        self._leaf, self._cell, self._count = (np.array(part) for part in entries_of(leaves))
        self._first_entry, self._before = leaves.indptr, np.append(0, self._count.cumsum())
        depths = range(len(tree.levels))
        self._path = np.column_stack([tree.nodes(at).start + tree.ancestors(at, tree.finest) for at in depths])
        self._columns = np.column_stack(list(map(schema.grouping, residuals.tables))) + residuals.starts[:-1]
        self._exact = [(rule.depth, schema.grouping(rule.table)) for rule in dict.fromkeys(exact)]
        self._bounds = [(b, leaves @ b.cells.astype(np.int64)) for b in study.rules.bounds + study.rules.linked]
        self.is_held = np.zeros(residuals.gaps.shape, bool)
        self.arrivals: list[tuple[int, int, int]] = []
        self.has_moved, self._firmness = False, np.ones((len(tree.levels), 1))

    def result(self) -> Histograms:
        added = np.array(self.arrivals, np.int64).reshape(-1, 3).T
        leaves, cells, counts = map(np.append, (self._leaf, self._cell, self._count), added)
        return histograms(leaves, cells, counts, (self._study.tree.leaves, self._study.schema.size))

    def close_all(self, nodes: Ints, columns: Ints, left: Floats, urgency: Floats, firmness: float = 1) -> None:
        self._firmness[:-1] = firmness
        signs, steps = np.sign(self._residuals.gaps[nodes, columns] - left), STEPS
        for at in np.argsort(-urgency, kind="stable")[:STEPS]:
            steps -= self._close(int(nodes[at]), int(columns[at]), int(signs[at]), left[at], min(steps, STEPS_A_GAP))

    def _close(self, node: int, column: int, sign: int, left: float, steps: int) -> int:
        """Narrow a gap until this much is left, and return the number of steps taken."""
        table, misses, reach = self._residuals.table_of[column], 0, 1
        wanted = np.flatnonzero((self._columns[:, table] == column) & self._study.rules.possible) if steps else ()
        for step in range(steps if len(wanted) else 0):
            if (need := int(sign * (self._residuals.gaps[node, column] - left))) < 1 or misses == MISSES:
                return step
            moves = self._candidates(node, table, np.asarray(wanted), reach, is_short=sign > 0)
            misses = 0 if self._make_best(moves, node, column, sign, need) else misses + 1
            reach += misses > 0
        return steps if len(wanted) else 0

    def _candidates(self, node: int, table: int, wanted: Ints, reach: int, *, is_short: bool) -> Moves:
        """Half stay in their leaf with other values. The rest cross the node's edge, within the area `reach` up."""
        tree, rng, shape = self._study.tree, self._rng, self._study.schema.detailed.shape
        depth = tree.depth_of(node)
        inside = tree.edges(range(node, node + 1), tree.finest)
        above = int(self._path[inside[0], max(depth - reach, 0)])
        around = tree.edges(range(above, above + 1), tree.finest)
        own, others = self._people(inside), self._people(around)
        stays, has_values = rng.random((2, CANDIDATES)) < 0.5
        if is_short:
            entry, leaf = np.where(stays, own, others), self._leaf[own]
            leaf = np.where(
                (leaf < inside[0]) | (leaf >= inside[1]), rng.integers(inside[0], inside[1], CANDIDATES), leaf
            )
            like, has_values = rng.choice(wanted, CANDIDATES), np.isin(self._cell[entry], wanted)
        else:
            entry, leaf = self._people(inside, wanted), rng.integers(around[0], around[1], CANDIDATES)
            like, has_values, leaf = self._cell[others], has_values & ~stays, np.where(stays, self._leaf[entry], leaf)
        axes = {variable.axis for variable in self._residuals.tables[table].variables}
        pairs = enumerate(zip(np.unravel_index(self._cell[entry], shape), np.unravel_index(like, shape), strict=True))
        cell = np.ravel_multi_index([np.where(has_values | (axis not in axes), *pair) for axis, pair in pairs], shape)
        if not self._exact:  # the number of people is free too
            (entry if is_short else leaf)[: CANDIDATES // 4] = NOBODY
        return Moves(entry, leaf, cell)

    def _people(self, leaves: Ints, cells: Ints | None = None) -> Ints:
        """The entries of random people in this run of leaves, and in these cells. If there are none, of anyone."""
        first, stop = self._first_entry[leaves]
        entries, before = np.arange(first, stop), self._before[first : stop + 1]
        if cells is not None:
            entries = entries[np.isin(self._cell[first:stop], cells)]
            before = np.append(0, self._count[entries].cumsum())
        if before[0] == before[-1]:
            return self._rng.integers(len(self._count), size=CANDIDATES)
        return entries[before.searchsorted(self._rng.integers(before[0], before[-1], CANDIDATES), side="right") - 1]

    def _make_best(self, moves: Moves, node: int, column: int, sign: int, need: int) -> bool:
        residuals, (entry, leaf, cell) = self._residuals, moves
        goes, comes, from_leaf, from_cell = entry != NOBODY, leaf != NOBODY, self._leaf[entry], self._cell[entry]
        # As [move, level, table]: the counts that a move lowers, and those that it raises.
        lowered = self._path[from_leaf][:, :, None], self._columns[from_cell][:, None, :]
        raised = self._path[leaf][:, :, None], self._columns[cell][:, None, :]
        differs = (lowered[0] != raised[0]) | (lowered[1] != raised[1]) | ~(goes & comes)[:, None, None]
        slope, curve, helps, undoes = np.zeros((4, CANDIDATES))
        for (nodes, columns), happens, step in ((lowered, goes, -1), (raised, comes, 1)):
            changes = differs & happens[:, None, None]
            weight = residuals.precision[nodes[:, :, 0]] * changes * self._firmness
            slope += step * (weight * residuals.gaps[nodes, columns]).sum(axis=(1, 2))
            curve += weight.sum(axis=(1, 2))
            helps += step * sign * (changes & (nodes == node) & (columns == column)).sum(axis=(1, 2))
            undoes += (changes & self.is_held[nodes, columns]).sum(axis=(1, 2))
        room = self._room(moves, goes, comes) * (helps > 0) * (undoes == 0)
        people = np.minimum(np.maximum(np.rint(slope / (2 * curve + 1e-300)), 1), np.minimum(room, need))
        best = int(np.argmax(gain := people * (2 * slope - curve * people)))
        if gain[best] <= 0:
            return False
        if goes[best]:
            self._count[entry[best]] -= int(people[best])
            self._note(from_leaf[best], from_cell[best], -int(people[best]))
        if comes[best]:
            self.arrivals.append((leaf[best], cell[best], int(people[best])))
            self._note(*self.arrivals[-1])
        self.has_moved = True
        return True

    def _room(self, moves: Moves, goes: Bools, comes: Bools) -> Ints:
        """How many people can make each move, and keep every rule."""
        entry, leaf, cell = moves
        from_leaf, from_cell = self._leaf[entry], self._cell[entry]
        room = np.where(goes, self._count[entry], np.inf) * 1.0
        room[comes & ~self._study.rules.possible[cell]] = 0
        for depth, group in self._exact:
            room[(self._path[from_leaf, depth] != self._path[leaf, depth]) | (group[from_cell] != group[cell])] = 0
        for bound, held in self._bounds:
            loses, gains = goes & bound.cells[from_cell], comes & bound.cells[cell]
            is_even = loses & gains & (from_leaf == leaf)
            room = np.where(loses & ~is_even, np.minimum(room, held[from_leaf] - bound.lower[from_leaf]), room)
            room = np.where(gains & ~is_even, np.minimum(room, bound.upper[leaf] - held[leaf]), room)
        return np.clip(room, 0, 2**50).astype(np.int64)

    def _note(self, leaf: int, cell: int, people: int) -> None:
        self._residuals.gaps[np.ix_(self._path[leaf], self._columns[cell])] -= people
        for bound, held in self._bounds:
            held[leaf] += people * bound.cells[cell]
