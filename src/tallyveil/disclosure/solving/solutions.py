"""Why a system has no solution.

Finding solutions: round the best fit at random, mend it, and leave what remains to the solver.
"""

from typing import NamedTuple

import numpy as np

from tallyveil.arrays import Bools, Floats, Ints
from tallyveil.disclosure.solving.cp_sat import Clock, Model
from tallyveil.disclosure.solving.presolve import presolve
from tallyveil.disclosure.solving.search import mend, start_walk
from tallyveil.disclosure.solving.system import Pieces, System, runs

STEPS_EACH, FEWEST_STEPS, MOST_STEPS = 60, 1000, 4_000_000
MOST_FOR_SOLVER = 100_000  # unknowns in a piece


class Solution(NamedTuple):
    values: Ints
    broken: Bools  # for each piece: these values do not fit it
    impossible: Bools  # and no others do


def solve(system: System, pieces: Pieces, expected: Floats, rng: np.random.Generator, clock: Clock) -> Solution:
    values = _rounded(expected, rng).clip(0, system.upper)
    rows, spans = runs(pieces.of_row, pieces.count)
    steps = np.minimum(FEWEST_STEPS + STEPS_EACH * pieces.sizes, MOST_STEPS)
    walk = start_walk(system, values, expected, int(steps.max(initial=0)))
    mend(walk, rows, np.array([0, *(span.stop for span in spans)]), steps, int(rng.integers(2**32)))
    broken, impossible = pieces.broken_by(values), np.zeros(pieces.count, bool)
    for piece in pieces.each(np.flatnonzero(broken & (pieces.sizes <= MOST_FOR_SOLVER)), clock.is_running):
        found = Model(piece.system).any(clock, None if len(piece.system.weighted) else values[piece.unknowns])
        if found.values is None:
            impossible[piece.number] = found.is_proved
        else:
            values[piece.unknowns], broken[piece.number] = found.values, False
    return Solution(values, broken, impossible)


def _rounded(expected: Floats, rng: np.random.Generator) -> Ints:
    """Without bias, and so that any run of unknowns keeps its total."""
    return np.diff(np.floor(np.cumsum(expected) + rng.random()), prepend=0).astype(np.int64)


def every_solution(system: System, counted: Bools, most: int, clock: Clock) -> tuple[list[Ints], bool]:
    """Up to `most` that differ in the counted unknowns, and whether there are no more."""
    model, found = Model(system), list[Ints]()
    while (outcome := model.any(clock)).values is not None and len(found) < most:
        found.append(outcome.values)
        model.exclude(outcome.values, counted)
    return found, outcome.values is None and outcome.is_proved and not any(map(model.is_endless, found))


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
