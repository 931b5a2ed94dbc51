"""Giving back what the prior or a parent took from an unusual area, such as one with an outbreak or a campus.

Where a count is further from its measurement than noise could explain, people are moved or given other values, a few
at a time. Each step is the best of some random ones, by weighted least squares over all levels.
"""

from collections.abc import Sequence
from functools import cache
from typing import NamedTuple

import numpy as np

from tallyveil.arrays import Floats, Histograms, Ints
from tallyveil.estimate.moves import NOBODY, Crowd, Moves
from tallyveil.estimate.residuals import Residuals
from tallyveil.study.rules import Exact
from tallyveil.study.study import Study

CHANCE = 0.05  # that noise alone sets off a repair
ROUNDS, CANDIDATES, MISSES = 4, 96, 3
STEPS, STEPS_A_GAP = 1500, 150  # in each half of a round
ORDINARY, DRIFT = 3.0, 0.3  # standard deviations
PROGRESS = 0.5  # a round that leaves more of the misfit than this is the last
FIRM = 8.0  # how much more the larger areas count while their drift is undone


class Gap(NamedTuple):
    node: int
    column: int
    sign: int  # 1 if the count is too low
    leaves: Ints  # the ends of the node's run
    entries: Ints  # those that the count is of


def repaired(study: Study, residuals: Residuals, leaves: Histograms, exact: Sequence[Exact]) -> Histograms:
    """The residuals are kept up to date."""
    repairer, worst = None, np.inf
    for _ in range(ROUNDS):
        nodes, columns, rarity = residuals.surprises(CHANCE)
        if not 0 < rarity.sum() < PROGRESS * worst or not leaves.nnz:
            break
        repairer = repairer or Repairer(study, residuals, Crowd(study, leaves, exact))
        leaves, worst = repairer.repair(nodes, columns, rarity), rarity.sum()
    return leaves


class Repairer:
    def __init__(self, study: Study, residuals: Residuals, crowd: Crowd) -> None:
        self._study, self._residuals, self._crowd, self._rng = study, residuals, crowd, np.random.default_rng(1)
        self._is_held, self._firmness = np.zeros(residuals.gaps.shape, bool), np.ones((len(study.tree.levels), 1))
        self._cells_of = cache(lambda column: np.flatnonzero(residuals.counted_in(column) & study.rules.possible))

    def repair(self, nodes: Ints, columns: Ints, rarity: Floats) -> Histograms:
        """Close these gaps. Then undo what that did to other counts of the larger areas, where that is cheap."""
        tree, gaps = self._study.tree, self._residuals.gaps
        larger = slice(tree.first_whole, tree.nodes(tree.finest).start)
        scale = np.sqrt(self._residuals.precision[larger])[:, self._residuals.table_of]
        gaps[larger] *= np.abs(gaps[larger]) * scale > ORDINARY  # there the sweep, which saw every table, knows best
        before, self._is_held[:], self._firmness[:] = gaps[larger].copy(), False, 1
        self._narrow_all(nodes, columns, np.zeros(len(nodes)), rarity)
        self._is_held[nodes, columns], self._firmness[:-1] = True, FIRM
        drift = np.abs(gaps[larger] - before) * scale
        nodes, columns = np.nonzero((drift > DRIFT) & ~self._is_held[larger])
        self._narrow_all(nodes + larger.start, columns, before[nodes, columns], drift[nodes, columns])
        return self._crowd.settle()

    def _narrow_all(self, nodes: Ints, columns: Ints, left: Floats, urgency: Floats) -> None:
        signs, steps = np.sign(self._residuals.gaps[nodes, columns] - left), STEPS
        for at in np.argsort(-urgency, kind="stable"):
            if steps > 0 and len(self._cells_of(int(columns[at]))):
                steps -= self._narrow(int(nodes[at]), int(columns[at]), int(signs[at]), left[at])

    def _narrow(self, node: int, column: int, sign: int, left: float) -> int:
        """Until this much of the gap is left. Return the number of steps taken."""
        tree, gap, misses, reach = self._study.tree, None, 0, 1
        for step in range(STEPS_A_GAP):
            if (need := int(sign * (self._residuals.gaps[node, column] - left))) < 1 or misses == MISSES:
                return step
            if gap is None:
                entries = self._crowd.entries_in(leaves := tree.edges(range(node, node + 1), tree.finest))
                is_counted = self._residuals.counted_in(column, self._crowd.cell[entries])
                gap = Gap(node, column, sign, leaves, entries[is_counted])
            if sign < 0 and not len(gap.entries):
                return step
            misses = 0 if self._make_best(self._candidates(gap, reach), gap, need) else misses + 1
            reach += misses > 0
        return STEPS_A_GAP

    def _candidates(self, gap: Gap, reach: int) -> Moves:
        """Half stay in their leaf with other values. The rest cross the node's edge, within the area `reach` up."""
        tree, crowd, rng, (first, stop) = self._study.tree, self._crowd, self._rng, gap.leaves
        above = int(crowd.path[first, max(tree.depth_of(gap.node) - reach, 0)])
        around = tree.edges(range(above, above + 1), tree.finest)
        others, (stays, changes) = crowd.people_in(around, CANDIDATES), rng.random((2, CANDIDATES)) < 0.5
        if gap.sign > 0:
            own = crowd.people_in(gap.leaves, CANDIDATES)
            entry, like = np.where(stays, own, others), rng.choice(self._cells_of(gap.column), CANDIDATES)
            is_inside = (first <= crowd.leaf[own]) & (crowd.leaf[own] < stop)
            leaf = np.where(is_inside, crowd.leaf[own], rng.integers(first, stop, CANDIDATES))
            changes = ~self._residuals.counted_in(gap.column, crowd.cell[entry])
        else:
            entry, like = crowd.people_among(gap.entries, CANDIDATES), crowd.cell[others]
            leaf = np.where(stays, crowd.leaf[entry], rng.integers(around[0], around[1], CANDIDATES))
            changes |= stays
        table = self._residuals.tables[self._residuals.table_of[gap.column]]
        cell = crowd.recoded(entry, like, {variable.axis for variable in table.variables}, changes)
        if crowd.has_free_size:
            (entry if gap.sign > 0 else leaf)[: CANDIDATES // 4] = NOBODY
        return Moves(entry, leaf, cell)

    def _make_best(self, moves: Moves, gap: Gap, need: int) -> bool:
        """Moving n people lowers the sum of squares by  n (2 slope - curve n)."""
        residuals, crowd, (entry, leaf, cell) = self._residuals, self._crowd, moves
        goes, comes = entry != NOBODY, leaf != NOBODY
        # As [move, level, table]: the counts that a move lowers, and those that it raises.
        lowered = crowd.path[crowd.leaf[entry]][:, :, None], residuals.columns_of(crowd.cell[entry])[:, None, :]
        raised = crowd.path[leaf][:, :, None], residuals.columns_of(cell)[:, None, :]
        differs = (lowered[0] != raised[0]) | (lowered[1] != raised[1]) | ~(goes & comes)[:, None, None]
        slope, curve, helps, undoes = np.zeros((4, CANDIDATES))
        for (nodes, columns), happens, step in ((lowered, goes, -1), (raised, comes, 1)):
            changes, at = differs & happens[:, None, None], nodes * residuals.gaps.shape[1] + columns
            weight = residuals.precision[nodes[:, :, 0]] * self._firmness * changes
            slope += step * (weight * residuals.gaps.take(at)).sum(axis=(1, 2))
            curve += weight.sum(axis=(1, 2))
            helps += step * (changes & (at == gap.node * residuals.gaps.shape[1] + gap.column)).any(axis=(1, 2))
            undoes += (changes & self._is_held.take(at)).any(axis=(1, 2))
        room = crowd.room(moves) * (helps == gap.sign) * (undoes == 0)
        people = np.minimum(np.maximum(np.rint(slope / (2 * curve + 1e-300)), 1), np.minimum(room, need))
        best = int(np.argmax(gain := people * (2 * slope - curve * people)))
        if gain[best] > 0:
            for own_leaf, own_cell, change in crowd.move(entry[best], leaf[best], cell[best], int(people[best])):
                residuals.gaps[crowd.path[own_leaf][:, None], residuals.columns_of(np.array([own_cell]))] -= change
        return bool(gain[best] > 0)
