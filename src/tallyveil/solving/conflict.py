"""Why a system has no solution."""

import numpy as np

from tallyveil.arrays import Ints
from tallyveil.solving.presolve import presolve
from tallyveil.solving.solver import Clock, Model
from tallyveil.solving.system import System


def conflict(system: System, of_sum: Ints, of_weighted: Ints, clock: Clock) -> Ints:
    """A few facts that cannot all hold. Each row belongs to a numbered fact, or to -1 if it is never in doubt.

    Runs of facts are dropped, in ever shorter runs, as long as the rest still cannot hold.
    """
    is_arithmetic = len(presolve(system).failed) > 0

    def cannot_hold(facts: Ints) -> bool:
        sums, weighted = ((owners < 0) | np.isin(owners, facts) for owners in (of_sum, of_weighted))
        reduced = presolve(System(system.sums.take(sums), system.upper, system.weighted.take(weighted)))
        if is_arithmetic or len(reduced.failed):
            return len(reduced.failed) > 0
        outcome = Model(reduced.system).any(clock)
        return outcome.values is None and outcome.is_proved

    facts = np.setdiff1d(np.concatenate([of_sum, of_weighted]), [-1])
    step = len(facts)
    while step > 1:
        step, at = (step + 1) // 2, 0
        while at < len(facts) and clock.is_running():
            fewer = np.delete(facts, slice(at, at + step))
            facts, at = (fewer, at) if cannot_hold(fewer) else (facts, at + step)
    return facts
