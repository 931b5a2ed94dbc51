"""The search for the shares of the budget that minimise a loss, within the caps and the ceilings on errors."""

from collections.abc import Callable
from fractions import Fraction
from functools import lru_cache
from typing import Any

import numpy as np
from scipy.optimize import minimize

from tallyveil.arrays import Bools, Floats, Ints
from tallyveil.study.public import PublicStudy

DIFFERENCE_STEP = 1e-6
TOLERANCE = 1e-5  # in the loss, which is a mean of logarithms
LEAST_SHARE = 0.004  # a table with less adds next to nothing, and costs as much time as any other
LEAST_DETAIL = 0.001  # a floor, so that rounding cannot take the last `detailed` away
PRUNINGS = 4  # the search that follows each one may shrink other tables to nothing
SLIGHT_VIOLATION = 0.005
VIOLATION_COST = 10.0  # in the loss, for each unit by which a search that stopped early is over a ceiling
PARTS = 10_000

# From shares as [plan, level, table] to each plan's loss, and its [plan, ceiling] violations, which must not pass 0.
Objective = Callable[[Floats], tuple[Floats, Floats]]


class ShareSearch:
    """Shares are arrays of [level, table] that sum to 1. The last table is `detailed`."""

    def __init__(self, study: PublicStudy, allowed: Bools) -> None:
        self._study, levels = study, study.tree.levels
        # An added level tells where a person is within the level above, so it counts toward the cap of the one below.
        self._owner: Ints = np.array([levels.index(owner) for owner in study.declared_levels])
        self._caps = np.array([float(study.settings.plan.caps.get(level, 1)) for level in levels])
        self.allowed: Bools = allowed & (self._caps[self._owner] > 0)[:, None]

    def improve(self, objective: Objective, start: Floats, steps: int) -> Floats:
        """Improve the shares by sequential quadratic programming, over the tables that `start` measures.

        The unknowns are the shares' square roots, in which a mean of logarithms is about equally curved every way.
        """
        start = self.within_caps(start)
        live = np.flatnonzero(start)
        owned = self._owner[live // start.shape[1], None] == np.flatnonzero(self._caps < 1)

        def shares_of(roots: Floats) -> Floats:
            shares = np.zeros((len(roots), start.size))
            shares[:, live] = roots**2
            return shares.reshape(-1, *start.shape)

        def values(roots: Floats) -> Floats:
            """Return each plan's loss, followed by its slack in each constraint."""
            loss, violation = objective(shares_of(roots))
            under_caps = self._caps[self._caps < 1] - roots**2 @ owned
            return np.column_stack([loss, -violation, under_caps, 1 - (roots**2).sum(axis=1)])

        @_remembering_last
        def value(roots: Floats) -> Floats:
            return np.asarray(values(roots[None])[0])

        @_remembering_last
        def slopes(roots: Floats) -> Floats:
            return np.ascontiguousarray(
                (values(roots + DIFFERENCE_STEP * np.eye(len(live))) - value(roots)).T / DIFFERENCE_STEP
            )

        def loss(roots: Floats) -> float:
            return float(value(roots)[0])

        def gradient(roots: Floats) -> Floats:
            return slopes(roots)[0, :]

        limits: Any = {"type": "ineq", "fun": lambda roots: value(roots)[1:], "jac": lambda roots: slopes(roots)[1:]}
        first: Floats = np.sqrt(start.flat[live])
        found = minimize(
            loss, first, jac=gradient, method="SLSQP", constraints=limits, tol=TOLERANCE, options={"maxiter": steps}
        )
        return min(start, self.within_caps(shares_of(found.x[None])[0]), key=lambda shares: merit(objective, shares))

    def pruned(self, objective: Objective, harm: Callable[[Floats], Floats], shares: Floats, steps: int) -> Floats:
        """Drop the tables that add next to nothing or do `harm`, unless a ceiling needs them.

        One `detailed` always stays, so that no attribute goes unmeasured.
        """
        for _ in range(PRUNINGS):
            start = self._harmless(harm, shares)
            if np.array_equal(start > 0, shares > 0):
                break
            without = self.improve(objective, start, steps)
            if objective(without[None])[1].max(initial=0) > SLIGHT_VIOLATION:
                break
            shares = without
        return self.within_caps(np.maximum(shares, self._only(self._main_detail(shares)) * LEAST_DETAIL))

    def _harmless(self, harm: Callable[[Floats], Floats], shares: Floats) -> Floats:
        """Drop the tiny shares, and then one by one the tables whose removal most lowers the harm."""
        shares = np.maximum(shares * (shares >= LEAST_SHARE), self._only(self._main_detail(shares)) * LEAST_SHARE)
        finest = int(np.flatnonzero(self.allowed[:, -1])[-1])
        while (now := harm(shares[None])[0]) > 0:
            fewer = [shares * (1 - self._only(place)) for place in zip(*np.nonzero(shares[:finest]), strict=True)]
            fewer = [each if each[:, -1].any() else each + self._only((finest, -1)) * LEAST_SHARE for each in fewer]
            if not fewer or (harms := harm(np.array(fewer))).min() >= now:
                break
            shares = fewer[harms.argmin()]
        return shares

    def _main_detail(self, shares: Floats) -> tuple[int, int]:
        return int((shares[:, -1] + self.allowed[:, -1]).argmax()), -1

    def _only(self, place: tuple[int, ...]) -> Floats:
        shares = np.zeros(self.allowed.shape)
        shares[place] = 1
        return shares

    def exact_parts(self, shares: Floats) -> list[list[Fraction]]:
        """Round the shares to fractions that sum to `PARTS` and keep the caps exactly."""
        parts = np.floor(shares * PARTS + 1e-6).astype(np.int64).astype(object) * Fraction(1)
        for place in np.argsort(-shares - 1e-12 * self.allowed, axis=None, kind="stable")[: self.allowed.sum()]:
            depth, table = divmod(int(place), shares.shape[1])
            cap = self._study.settings.plan.caps.get(self._study.declared_levels[depth], 1) * PARTS
            parts[depth, table] += min(PARTS - parts.sum(), cap - parts[self._owner == self._owner[depth]].sum())
        return [list(row) for row in parts]

    def within_caps(self, shares: Floats) -> Floats:
        """Scale the shares to sum to 1, holding each level that would pass its cap at the cap."""
        shares = shares * self.allowed
        wanted = np.bincount(self._owner, shares.sum(axis=1), len(self._caps))
        given, free = np.zeros(len(wanted)), wanted > 0
        while free.any():
            given[free] = wanted[free] * (1 - given[~free].sum()) / wanted[free].sum()
            over = free & (given > self._caps)
            if not over.any():
                break
            given[over], free = self._caps[over], free & ~over
        return np.asarray(shares * (given / np.maximum(wanted, 1e-300))[self._owner, None])


def merit(objective: Objective, shares: Floats) -> float:
    """Return the loss plus a penalty for the worst violation of a ceiling. Lower is better."""
    loss, violation = objective(shares[None])
    return float(np.nan_to_num(loss[0] + VIOLATION_COST * violation.max(initial=0), nan=np.inf))


def _remembering_last(function: Callable[[Floats], Floats]) -> Callable[[Floats], Floats]:
    """The solver asks for the loss and for the limits separately, and one evaluation gives both."""
    cached = lru_cache(1)(lambda key: function(np.frombuffer(key)))
    return lambda roots: cached(roots.tobytes())
