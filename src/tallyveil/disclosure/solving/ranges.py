"""Find the least and the greatest value that each sum takes over all solutions.

Local search finds values that are attained, and CP-SAT proves bounds, until the two meet or time runs out.
"""

from threading import Lock
from typing import NamedTuple

import numpy as np
from scipy.sparse import vstack

from tallyveil.arrays import Bools, Ints, membership
from tallyveil.cores import in_threads
from tallyveil.disclosure.solving.cp_sat import Model, TimeBudget
from tallyveil.disclosure.solving.presolve import Reduced, presolve
from tallyveil.disclosure.solving.search import BRIEF, explore_ranges, start_walk
from tallyveil.disclosure.solving.system import UNLIMITED, Constraints, Piece, Pieces, System

MOST_IN_A_PIECE, ROWS_A_TASK = 4000, 16


class Ranges(NamedTuple):
    """For each sum, proved bounds (`low`, `high`) and the extremes seen in actual solutions (`least`, `most`)."""

    low: Ints
    high: Ints
    least: Ints
    most: Ints

    def joined(self, other: Ranges) -> Ranges:
        """Combine two results: keep the tighter bounds and the wider extremes."""
        lower, higher = Ranges(*np.minimum(self, other)), Ranges(*np.maximum(self, other))
        return Ranges(higher.low, lower.high, lower.least, higher.most)


def ranges(system: System, solution: Ints, lowest: Bools, highest: Bools, group_of: Ints, clock: TimeBudget) -> Ranges:
    """Find the minimum of the sums marked `lowest`, and the maximum of those marked `highest`.

    A piece that is too large to solve is relaxed to the unknowns that share a group with those of the sum.
    """
    sums, wanted = system.sums.matrix @ solution, lowest | highest
    found = Ranges(system.sums.low.copy(), np.minimum(system.sums.high, system.most), sums, sums.copy())
    if clock.searches and not len(system.weighted):
        found.most[found.high >= UNLIMITED] = UNLIMITED
        walk = start_walk(system, solution.copy(), solution.astype(float), BRIEF)
        explore_ranges(walk, lowest, highest, found.least, found.most)
    prover = _Prover(system, Pieces(system, wanted), found, lowest, highest, group_of, clock)
    prover.close(found.least == found.most)  # These go first: whether a sum can vary at all matters most.
    prover.close(wanted)
    return found


def presolved_ranges(
    reduced: Reduced, solution: Ints, lowest: Bools, highest: Bools, group_of: Ints, clock: TimeBudget
) -> Ranges:
    """Run `ranges` on a presolved system. The arguments and the result use the original system's indices."""
    rows, unknowns, ends = reduced.rows, reduced.unknowns, np.tile(reduced.shift, (4, 1))
    values = (solution - reduced.base)[unknowns]
    ends[:, rows] += ranges(reduced.system, values, lowest[rows], highest[rows], group_of[unknowns], clock)
    return Ranges(*np.minimum(ends, UNLIMITED))


class _Prover:
    """Closes the gap between the proved bounds and the extremes seen, by CP-SAT. It updates `found` in place."""

    def __init__(
        self,
        system: System,
        pieces: Pieces,
        found: Ranges,
        lowest: Bools,
        highest: Bools,
        group_of: Ints,
        clock: TimeBudget,
    ) -> None:
        self._system, self._pieces, self._found, self._clock = system, pieces, found, clock
        self._ends, self._group_of, self._lock = {-1: lowest, 1: highest}, group_of, Lock()

    def close(self, among: Bools) -> None:
        is_open = among & (self._is_open(-1, slice(None)) | self._is_open(1, slice(None)))
        tasks = []
        for piece in self._pieces.each(self._pieces.of_row[is_open], self._clock.is_running):
            rows = np.flatnonzero(is_open[piece.rows])
            tasks += [(piece, rows[at : at + ROWS_A_TASK]) for at in range(0, len(rows), ROWS_A_TASK)]
        in_threads(lambda task: self._prove(*task), tasks)

    def _is_open(self, sign: int, rows: int | slice) -> Bools:
        found = self._found
        gap = found.least[rows] - found.low[rows] if sign < 0 else found.high[rows] - found.most[rows]
        return np.asarray(self._ends[sign][rows] & (gap > 0))

    def _prove(self, piece: Piece, rows: Ints) -> None:
        if not self._clock.is_running():
            return
        whole, matrix = len(piece.unknowns) <= MOST_IN_A_PIECE or len(piece.system.weighted), piece.system.sums.matrix
        model = Model(piece.system) if whole else None
        for row in rows:
            members, number = matrix.indices[matrix.indptr[row] : matrix.indptr[row + 1]], piece.rows[row]
            if model:
                self._push(model, members.astype(np.int64), number, piece)
            elif self._found.least[number] == self._found.most[number] and self._clock.is_running():
                groups = self._group_of[piece.unknowns]
                if len(near := np.flatnonzero(np.isin(groups, groups[members]))) <= MOST_IN_A_PIECE:
                    self._push(Model(piece.system.relaxed(near)), np.searchsorted(near, members), number, None)

    def _push(self, model: Model, members: Ints, number: int, piece: Piece | None) -> None:
        """Optimise one sum. If `piece` is None the model is a relaxation, so only its bounds count."""
        found = self._found
        for sign in filter(lambda sign: self._is_open(sign, number), (-1, 1)):
            outcome = model.highest(members, sign, self._clock)
            if outcome.values is None:
                continue
            is_unbounded = model.is_unbounded(outcome.values)
            with self._lock:
                if piece:
                    sums = piece.system.sums.matrix @ outcome.values
                    found.least[piece.rows] = np.minimum(found.least[piece.rows], sums)
                    found.most[piece.rows] = np.maximum(found.most[piece.rows], sums)
                if sign < 0:
                    found.low[number] = max(found.low[number], -outcome.bound)
                elif not is_unbounded or found.high[number] < UNLIMITED:
                    found.high[number] = min(found.high[number], outcome.bound)


class Merging(NamedTuple):
    """How to aggregate a system. Unknowns with the same label in `merged` become one unknown.

    Any merged solution that keeps the total of each label in `margin` must extend to a solution of the whole system.
    """

    merged: Ints
    margin: Ints


def merged_ranges(
    system: System, solution: Ints, merging: Merging, wanted: Bools, group_of: Ints, clock: TimeBudget
) -> Ranges:
    """Find ranges from a much smaller system, in which unknowns are merged.

    The unknowns must have no upper bounds. Only sums that consist of whole merged unknowns are narrowed.
    """
    _, first, merged = np.unique(merging.merged, return_index=True, return_inverse=True)
    margin = np.unique(merging.margin[first], return_inverse=True)[1]
    into, sums = membership(merged, len(first)), system.sums.matrix @ solution
    has_any = (system.sums.matrix @ into).astype(bool)
    is_kept = has_any @ np.bincount(merged) == np.diff(system.sums.matrix.indptr)
    kept, margins = system.sums.over(first).take(is_kept), membership(margin, int(margin.max()) + 1).T.tocsr()
    matrix, values = vstack([kept.matrix, margins], format="csr", dtype=np.int8), np.asarray(solution @ into)
    is_margin = np.arange(matrix.shape[0]) >= len(kept)

    def within(low: Ints, high: Ints) -> System:
        rows = Constraints(matrix, np.r_[kept.low, low], np.r_[kept.high, high])
        return System.plain(rows, np.full(len(first), UNLIMITED))

    held, asked = np.asarray(margins @ values), np.r_[wanted[is_kept], np.zeros(margins.shape[0], bool)]
    free = presolve(within(0 * held, 0 * held + UNLIMITED))
    own = presolved_ranges(free, values, asked, asked, group_of[first], clock)
    # A solution that moves a margin may violate the sums that were dropped, so search again with the margins fixed.
    pieces, is_loose = Pieces(free.system, (asked | is_margin)[free.rows]), np.zeros_like(asked)
    is_loose[free.rows] = np.isin(pieces.of_row, pieces.of_row[is_margin[free.rows]])
    if (again := asked & is_loose).any():
        sure = presolved_ranges(presolve(within(held, held)), values, again, again, group_of[first], clock)
        own.least[again], own.most[again] = sure.least[again], sure.most[again]
    ends = np.array([system.sums.low, system.sums.high, sums, sums])
    ends[:, wanted & is_kept] = np.array(own)[:, asked]
    return Ranges(*ends)
