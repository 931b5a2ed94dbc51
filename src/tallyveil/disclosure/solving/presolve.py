"""Presolve: fix most unknowns by arithmetic alone, which splits the rest into small pieces.

It alternates bound tightening (Savelsbergh, doi:10.1287/ijoc.6.4.445) with differencing of nested sums.
"""

from dataclasses import dataclass

import numpy as np

from tallyveil.arrays import Bools, Ints
from tallyveil.disclosure.solving.system import UNLIMITED, Constraints, Indices, Lists, System, lists, ones
from tallyveil.jit import kernel

MOST_ROUNDS, SWEEPS = 12, 4


@dataclass(frozen=True)
class Reduced:
    """A smaller system that is equivalent to the original. The other fields use the original's indices."""

    system: System
    unknowns: Ints  # the unknowns that are not fixed
    rows: Ints  # the sums that remain
    base: Ints  # Each original unknown is this, plus its value in `system` if it is not fixed.
    shift: Ints  # Each original sum is this, plus its value in `system` if it remains.
    failed: Ints  # These sums are infeasible. No result for anything connected to them can be trusted.

    def whole(self, values: Ints) -> Ints:
        """Map a solution of the reduced system back to the original unknowns."""
        result = self.base.copy()
        result[self.unknowns] += values
        return result


def presolve(system: System) -> Reduced:
    sums, upper, weighted = system.sums, system.upper.copy(), system.weighted
    unknowns, rows = np.arange(len(upper)), np.arange(len(sums))
    base, shift, failed = np.zeros_like(unknowns), np.zeros_like(rows), np.zeros(len(rows), bool)
    for left in reversed(range(MOST_ROUNDS)):
        entries, lower = sums.matrix.nnz, np.zeros_like(upper)
        sums = Constraints(sums.matrix, sums.low.copy(), sums.high.copy())
        broken = _propagate(lists(sums.matrix), sums.low, sums.high, lower, upper)
        settled, is_open = sums.matrix @ lower, np.flatnonzero(lower < upper)
        base[unknowns] += lower
        shift[rows] += settled
        failed[rows[broken]] = True
        weighted = weighted.less(weighted.matrix @ lower).over(is_open)
        unknowns, upper = unknowns[is_open], np.where(upper < UNLIMITED, upper - lower, upper)[is_open]
        sums = sums.less(settled).over(is_open)
        kept = np.flatnonzero(~broken & (np.diff(sums.matrix.indptr) > 0))
        sums, rows = sums.take(kept), rows[kept]
        if not left:
            break
        sums, taken = _differenced(sums)
        shift[rows] += taken
        if sums.matrix.nnz == entries and not lower.any():
            break
    system = System(Constraints(sums.matrix, np.maximum(sums.low, 0), sums.high), upper, weighted)
    return Reduced(system, unknowns, rows, base, shift, np.flatnonzero(failed))


def unfillable(system: System) -> Ints:
    """Return the sums that bound tightening alone shows to be infeasible. This is much quicker than `presolve`."""
    sums, upper = system.sums, system.upper.copy()
    broken = _propagate(lists(sums.matrix), sums.low.copy(), sums.high.copy(), np.zeros_like(upper), upper)
    return np.flatnonzero(broken)


@kernel
def _propagate(rows: Lists, low: Ints, high: Ints, lower: Ints, upper: Ints) -> Bools:
    """Tighten the bounds of the unknowns and of the sums in place, and return which sums are infeasible."""
    broken = np.zeros(len(low), np.bool_)
    for sweep in range(SWEEPS):
        changed = False
        for step in range(len(low)):
            row = step if sweep % 2 else len(low) - 1 - step
            least, most, unbounded = 0, 0, 0
            for at in range(rows.first[row], rows.first[row + 1]):
                unknown = rows.items[at]
                least += lower[unknown]
                unbounded += upper[unknown] >= UNLIMITED
                most += upper[unknown] if upper[unknown] < UNLIMITED else 0
            if max(least, low[row]) > high[row] or (most < low[row] and not unbounded):
                broken[row] = True
                continue
            for at in range(rows.first[row], rows.first[row + 1]):
                unknown = rows.items[at]
                was_lower, was_upper = lower[unknown], upper[unknown]
                if high[row] < UNLIMITED:
                    upper[unknown] = min(was_upper, high[row] - least + was_lower)
                if unbounded == (was_upper >= UNLIMITED):
                    lower[unknown] = max(was_lower, low[row] - most + (0 if unbounded else was_upper))
                changed |= lower[unknown] != was_lower or upper[unknown] != was_upper
        if not changed:
            break
    for row in range(len(low)):  # The last sweep may have fixed a sum's unknowns after checking it.
        least, most = 0, 0
        for at in range(rows.first[row], rows.first[row + 1]):
            least, most = least + lower[rows.items[at]], min(most + upper[rows.items[at]], UNLIMITED)
        low[row], high[row] = max(low[row], least), min(high[row], most)
        broken[row] |= low[row] > high[row]
    return broken


def _differenced(sums: Constraints) -> tuple[Constraints, Ints]:
    """Subtract each exact sum from every sum that contains it. Also return the amount taken from each sum."""
    columns, exact = lists(sums.matrix.T.tocsr()), np.flatnonzero(sums.low == sums.high)
    shortest_first = exact[np.argsort(np.diff(sums.matrix.indptr)[exact], kind="stable")]
    taken, first, items = _subtract(lists(sums.matrix), columns, shortest_first, sums.low)
    matrix = ones(Lists(first, items), len(sums)).T.tocsr()
    return Constraints(matrix, sums.low, sums.high).less(taken), taken


@kernel
def _subtract(rows: Lists, columns: Lists, exact: Ints, value: Ints) -> tuple[Ints, Indices, Indices]:
    """Do the differencing on `columns`, in place. Return the amounts taken and the new pattern of the columns."""
    first, items = columns
    end, taken, shared = first[1:].copy(), np.zeros_like(value), np.zeros_like(value)
    members = np.empty(len(end), np.int64)
    for row in exact:
        size = 0
        for unknown in rows.items[rows.first[row] : rows.first[row + 1]]:
            for at in range(first[unknown], end[unknown]):
                if items[at] == row:
                    members[size] = unknown
                    size += 1
        if not size:
            continue
        # Count the members that each other sum shares. Only a sum with the first member can have them all.
        for at in range(first[members[0]], end[members[0]]):
            shared[items[at]] = items[at] != row
        for unknown in members[1:size]:
            for at in range(first[unknown], end[unknown]):
                shared[items[at]] += shared[items[at]] > 0
        for number in range(size - 1, -1, -1):
            unknown, kept = members[number], first[members[number]]
            for at in range(first[unknown], end[unknown]):
                other = items[at]
                if shared[other] != size:
                    items[kept] = other
                    kept += 1
                elif number == 0:
                    taken[other] += value[row] - taken[row]
                if number == 0:
                    shared[other] = 0
            end[unknown] = kept
    kept = 0
    for unknown in range(len(end)):
        start, first[unknown] = first[unknown], kept
        for at in range(start, end[unknown]):
            items[kept] = items[at]
            kept += 1
    first[-1] = kept
    return taken, first, items[:kept]
