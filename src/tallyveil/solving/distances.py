"""How far from one solution any other can be."""

from typing import NamedTuple

import numpy as np

from tallyveil.arrays import Bools, Ints
from tallyveil.solving.solver import Clock, Model
from tallyveil.solving.system import UNLIMITED, Pieces, System, runs

MOST_SHARED, MOST_ALONE = 200, 10_000  # unknowns in a piece of several groups, and of one
FAR = 2**32


class Distances(NamedTuple):
    """In L1, for each group of unknowns."""

    seen: Ints
    possible: Ints


class Measurer:
    def __init__(self, clock: Clock) -> None:
        self._clock = clock
        self._known: dict[bytes, tuple[int, int]] = {}  # small pieces come again and again

    def distances(self, system: System, values: Ints, group_of: Ints, groups: int) -> Distances:
        """Unknowns in group -1 are not counted."""
        pieces, is_counted = Pieces(system), group_of >= 0
        reach = np.minimum(np.maximum(values, system.upper - values), FAR)
        found = Distances(np.zeros(groups, np.int64), np.zeros(groups, np.int64))
        np.add.at(found.possible, group_of[is_counted], reach[is_counted])
        for piece in pieces.each(pieces.of_unknown[is_counted], self._clock.is_running):
            own, labels = values[piece.unknowns], group_of[piece.unknowns]
            present, labels = np.unique(labels, return_inverse=True)
            order, spans = runs(labels, len(present))
            is_whole = len(present) == 1 or len(own) <= MOST_SHARED or len(piece.system.weighted)
            for group, members in zip(present.tolist(), (order[span] for span in spans), strict=True):
                if group < 0 or len(members) > MOST_ALONE or not self._clock.is_running():
                    continue
                if is_whole:
                    seen, possible = self._farthest(piece.system, own, present[labels] == group)
                else:
                    alone = self.distances(piece.system.loosened(members), own[members], np.zeros_like(members), 1)
                    seen, possible = 0, int(alone.possible[0])
                found.seen[group] += seen
                found.possible[group] += min(0, possible - reach[piece.unknowns[members]].sum())
        return found

    def _farthest(self, system: System, values: Ints, counted: Bools) -> tuple[int, int]:
        sums, is_endless = system.sums, (system.upper[counted] >= UNLIMITED).any()
        if len(system.weighted):
            seen, possible = self._solved(system, values, counted)
            return seen, FAR * len(values) if is_endless else possible
        if is_endless:
            return FAR, FAR * len(values)
        parts = (
            sums.matrix.shape,
            sums.matrix.indptr,
            sums.matrix.indices,
            sums.low,
            sums.high,
            system.upper,
            values,
            counted,
        )
        key = np.concatenate(parts).tobytes()
        if key not in self._known:
            self._known[key] = self._solved(system, values, counted)
        return self._known[key]

    def _solved(self, system: System, values: Ints, counted: Bools) -> tuple[int, int]:
        outcome = Model(system).farthest(values, counted, self._clock)
        return 0 if outcome.values is None else int(np.abs(outcome.values - values)[counted].sum()), outcome.bound
