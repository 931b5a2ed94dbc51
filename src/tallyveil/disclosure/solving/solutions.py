"""Find one solution of a system, list all of them, or explain why there is none."""

from typing import NamedTuple

import numpy as np

from tallyveil.arrays import Bools, Floats, Ints
from tallyveil.disclosure.solving.cp_sat import Model, TimeBudget
from tallyveil.disclosure.solving.presolve import presolve
from tallyveil.disclosure.solving.search import repair, start_walk
from tallyveil.disclosure.solving.system import Pieces, System, runs

STEPS_EACH, FEWEST_STEPS, MOST_STEPS = 60, 1000, 4_000_000
MOST_FOR_SOLVER = 100_000  # the most unknowns in a piece that is passed to CP-SAT


class Solution(NamedTuple):
    values: Ints
    broken: Bools  # for each piece, whether `values` violates it
    impossible: Bools  # for each piece, whether it was proved infeasible


def solve(system: System, pieces: Pieces, expected: Floats, rng: np.random.Generator, clock: TimeBudget) -> Solution:
    """Round `expected` at random, repair it by local search, and pass any piece that is still violated to CP-SAT."""
    # Systematic rounding is unbiased, and keeps the total of any run of consecutive unknowns to within 1.
    values = np.diff(np.floor(np.cumsum(expected) + rng.random()), prepend=0).astype(np.int64).clip(0, system.upper)
    rows, spans = runs(pieces.of_row, pieces.count)
    steps = np.minimum(FEWEST_STEPS + STEPS_EACH * pieces.sizes, MOST_STEPS)
    walk = start_walk(system, values, expected, int(steps.max(initial=0)))
    repair(walk, rows, np.array([0, *(span.stop for span in spans)]), steps, int(rng.integers(2**32)))
    broken, impossible = pieces.broken_by(values), np.zeros(pieces.count, bool)
    for piece in pieces.each(np.flatnonzero(broken & (pieces.sizes <= MOST_FOR_SOLVER)), clock.is_running):
        found = Model(piece.system).any(clock, None if len(piece.system.weighted) else values[piece.unknowns])
        if found.values is None:
            impossible[piece.number] = found.is_proved
        else:
            values[piece.unknowns], broken[piece.number] = found.values, False
    return Solution(values, broken, impossible)


def every_solution(system: System, counted: Bools, most: int, clock: TimeBudget) -> tuple[list[Ints], bool]:
    """Return up to `most` solutions that differ in the `counted` unknowns, and whether those are provably all."""
    model, found = Model(system), list[Ints]()
    while (outcome := model.any(clock)).values is not None and len(found) < most:
        found.append(outcome.values)
        model.exclude(outcome.values, counted)
    return found, outcome.values is None and outcome.is_proved and not any(map(model.is_unbounded, found))


def conflict(system: System, of_sum: Ints, of_weighted: Ints, clock: TimeBudget) -> Ints:
    """Return a small set of facts that cannot all hold: an infeasible subsystem.

    `of_sum` and `of_weighted` give the fact that each row belongs to, or -1 for a row that is always kept. This is the
    deletion filter of Chinneck and Dravnieks (doi:10.1287/ijoc.3.2.157), applied to ever shorter runs of facts.
    """
    presolve_suffices = len(presolve(system).failed) > 0

    def cannot_hold(facts: Ints) -> bool:
        sums, weighted = ((owners < 0) | np.isin(owners, facts) for owners in (of_sum, of_weighted))
        reduced = presolve(System(system.sums.take(sums), system.upper, system.weighted.take(weighted)))
        if presolve_suffices or len(reduced.failed):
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
