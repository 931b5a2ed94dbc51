"""Exact solving with OR-Tools' CP-SAT. It uses integers throughout, so its proofs involve no tolerance."""

import math
import time
from typing import NamedTuple

import numpy as np
lazy from ortools.sat.python import cp_model
lazy from ortools.sat.python.cp_model import CpModel, IntVar, LinearExpr

from tallyveil.arrays import Bools, Ints
from tallyveil.disclosure.solving.system import UNLIMITED, Constraints, System

SMALL = 100  # With fewer unknowns than this, CP-SAT's own presolve costs more than it saves.
STRATEGIES = 8


class TimeBudget:
    """The time budget for the solver. One call may take at most `share` of the whole."""

    def __init__(self, seconds: float, share: float = 0.25, *, searches: bool = True) -> None:
        """Local search for other solutions is not timed. `searches=False` skips it."""
        self._end, self._each, self.searches = time.monotonic() + seconds, share * seconds, searches

    def is_running(self) -> bool:
        return self.allowed > 0

    @property
    def allowed(self) -> float:
        return max(0, min(self._each, self._end - time.monotonic()))


class Outcome(NamedTuple):
    values: Ints | None  # a solution, if one was found
    is_proved: bool  # whether `values` is proved optimal or, if it is None, the model is proved infeasible
    bound: int = UNLIMITED  # an upper bound on the objective


class Model:
    def __init__(self, system: System) -> None:
        self._model = CpModel()
        # Means and medians are hard. A portfolio of strategies solves them more reliably, even on few cores.
        self._workers = STRATEGIES if len(system.weighted) > SMALL else 1
        self._is_unlimited = system.upper >= UNLIMITED
        self.upper = np.where(self._is_unlimited, _large_enough(system), system.upper)
        self._unknowns = [self._model.new_int_var(0, limit, "") for limit in self.upper.tolist()]
        for rows in (system.sums, system.weighted):
            self._require(rows)

    def is_unbounded(self, values: Ints) -> bool:
        """Return whether an unbounded unknown comes near its artificial bound, and so may grow without limit."""
        return bool((2 * values >= self.upper)[self._is_unlimited].any())

    def any(self, clock: TimeBudget, near: Ints | None = None) -> Outcome:
        """Find any solution, with `near` as a hint."""
        if near is not None:
            self._model.proto.solution_hint.vars.extend(range(len(near)))
            self._model.proto.solution_hint.values.extend(near.tolist())
        return self._solve(clock)

    def highest(self, members: Ints, sign: int, clock: TimeBudget) -> Outcome:
        """Maximise `sign` times the sum of these unknowns."""
        self._model.maximize(sign * sum(self._unknowns[at] for at in members))
        return self._solve(clock)

    def farthest(self, values: Ints, counted: Bools, clock: TimeBudget) -> Outcome:
        """Maximise the L1 distance from `values`, over the counted unknowns."""
        self._model.maximize(self._distance(values, counted))
        return self._solve(clock)

    def exclude(self, values: Ints, counted: Bools) -> None:
        self._model.add(self._distance(values, counted) >= 1)

    def _distance(self, values: Ints, counted: Bools) -> LinearExpr:
        return LinearExpr.sum([self._deviation(at, int(values[at])) for at in np.flatnonzero(counted).tolist()])

    def _deviation(self, at: int, value: int) -> LinearExpr | IntVar:
        """Linearise |x - value| = x + value - 2 min(x, value). The result never exceeds it, and can equal it."""
        unknown, limit = self._unknowns[at], int(self.upper[at])
        if value <= 0 or value >= limit:
            return unknown - value if value <= 0 else value - unknown
        shared, is_above = self._model.new_int_var(0, value, ""), self._model.new_bool_var("")
        self._model.add(shared >= unknown - (limit - value) * is_above)
        self._model.add(shared >= value * is_above)
        return unknown + value - 2 * shared

    def _require(self, rows: Constraints) -> None:
        first, members, weights = (
            part.tolist() for part in (rows.matrix.indptr, rows.matrix.indices, rows.matrix.data)
        )
        for row, limits in enumerate(zip(rows.low.tolist(), rows.high.tolist(), strict=True)):
            linear, span = self._model.proto.constraints.add().linear, slice(first[row], first[row + 1])
            linear.vars.extend(members[span])
            linear.coeffs.extend(weights[span])
            linear.domain.extend(limit << 11 if abs(limit) >= UNLIMITED else limit for limit in limits)

    def _solve(self, clock: TimeBudget) -> Outcome:
        if not (seconds := clock.allowed):
            return Outcome(None, False)
        solver = cp_model.CpSolver()
        settings = solver.parameters
        settings.num_workers, settings.max_time_in_seconds, settings.catch_sigint_signal = self._workers, seconds, False
        if len(self.upper) < SMALL:
            settings.cp_model_presolve, settings.symmetry_level, settings.cp_model_probing_level = False, 0, 0
        status = solver.solve(self._model)
        if status not in (cp_model.OPTIMAL, cp_model.FEASIBLE):
            return Outcome(None, status == cp_model.INFEASIBLE)
        values = np.array(list(solver.response_proto.solution)[: len(self.upper)], np.int64)
        return Outcome(values, status == cp_model.OPTIMAL, math.floor(solver.best_objective_bound + 0.5))


def _large_enough(system: System) -> int:
    """Return a finite bound for unbounded unknowns. It can meet any plain sum, and has room for a mean's total."""
    limits = np.concatenate([system.sums.low, system.upper[system.upper < UNLIMITED], [1]])
    if not len(system.weighted):
        return int(limits.max()) + 1
    return min(1000 * max(int(limits.max()), int(np.abs(system.weighted.matrix.data).max(initial=1))), 2**40)
