"""Bound the L1 distance from one solution to the farthest other solution, for each group of unknowns."""

import time
from typing import NamedTuple

import numpy as np

from tallyveil.arrays import Bools, Ints
from tallyveil.disclosure.solving.cp_sat import Model, TimeBudget
from tallyveil.disclosure.solving.search import far_from
from tallyveil.disclosure.solving.system import UNLIMITED, Pieces, System, runs

MOST_SHARED, MOST_ALONE = 200, 10_000  # the most unknowns to solve exactly in a piece of several groups, and of one
FAR = 2**32  # stands for an unbounded distance


class Distances(NamedTuple):
    """For each group, the largest distance seen in a solution, and a proved upper bound."""

    seen: Ints
    possible: Ints


class Measurer:
    def __init__(self, clock: TimeBudget, spare: float) -> None:
        """Groups that are already known to vary widely share only `spare` seconds of solver time."""
        self._clock, self._spare = clock, spare
        self._known: dict[bytes, tuple[int, int]] = {}  # Identical small pieces are common, so results are cached.

    def distances(self, system: System, values: Ints, group_of: Ints, wide: Ints) -> Distances:
        """Unknowns in group -1 are ignored. A group varies widely once a solution is seen `wide[group]` away."""
        pieces, is_counted = Pieces(system), group_of >= 0
        reach = np.minimum(np.maximum(values, system.upper - values), FAR) * is_counted
        apart = np.abs((values if len(system.weighted) else far_from(system, values)) - values) * is_counted
        found, is_open = Distances(*np.zeros((2, len(wide)), np.int64)), apart < reach
        np.add.at(found.seen, group_of, apart)
        np.add.at(found.possible, group_of, reach)
        for piece in pieces.each(pieces.of_unknown[is_open], self._clock.is_running):
            present, labels = np.unique(group_of[piece.unknowns], return_inverse=True)
            order, spans = runs(labels, len(present))
            for group, members in zip(present.tolist(), (order[span] for span in spans), strict=True):
                own, is_wide, start = piece.unknowns[members], found.seen[group] >= wide[group], time.monotonic()
                is_worth_it = is_open[own].any() and len(own) <= MOST_ALONE and not (is_wide and self._spare <= 0)
                if is_worth_it and self._clock.is_running():
                    seen, possible = self._of_members(piece.system, values[piece.unknowns], members)
                    found.seen[group] += max(0, seen - apart[own].sum())
                    found.possible[group] += min(0, possible - reach[own].sum())
                    self._spare -= is_wide * (time.monotonic() - start)
        return found

    def _of_members(self, piece: System, values: Ints, members: Ints) -> tuple[int, int]:
        """Return one group's seen distance and bound. A large shared piece gets only a bound, from a relaxation."""
        if len(members) == len(values) or len(values) <= MOST_SHARED or len(piece.weighted):
            return self._farthest(piece, values, np.isin(np.arange(len(values)), members))
        alone = self.distances(piece.relaxed(members), values[members], 0 * members, np.array([UNLIMITED]))
        return 0, int(alone.possible[0])

    def _farthest(self, system: System, values: Ints, counted: Bools) -> tuple[int, int]:
        sums, is_unbounded = system.sums, (system.upper[counted] >= UNLIMITED).any()
        if len(system.weighted):
            seen, possible = self._solved(system, values, counted)
            return seen, FAR * len(values) if is_unbounded else possible
        if is_unbounded:
            return FAR, FAR * len(values)
        pattern = sums.matrix.shape, sums.matrix.indptr, sums.matrix.indices
        key = np.concatenate([*pattern, sums.low, sums.high, system.upper, values, counted]).tobytes()
        if key not in self._known:
            self._known[key] = self._solved(system, values, counted)
        return self._known[key]

    def _solved(self, system: System, values: Ints, counted: Bools) -> tuple[int, int]:
        outcome = Model(system).farthest(values, counted, self._clock)
        return 0 if outcome.values is None else int(np.abs(outcome.values - values)[counted].sum()), outcome.bound
