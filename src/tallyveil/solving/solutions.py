"""Finding solutions: round the best fit at random, mend it, and leave what remains to the solver."""

from typing import NamedTuple

import numpy as np

from tallyveil.arrays import Bools, Floats, Ints
from tallyveil.solving.search import mend, start_walk
from tallyveil.solving.solver import Clock, Model
from tallyveil.solving.system import Pieces, System, runs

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
