"""Database reconstruction: finding records that fit published tables.

See Garfinkel, Abowd and Martindale (2019), "Understanding Database Reconstruction Attacks on Public Data".
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from tallyveil.arrays import Bools, Floats, Histograms, Ints, entries_of, histograms
from tallyveil.cores import in_threads
from tallyveil.disclosure.attacks.equations import MOST_ENTRIES, Equations, Problem
from tallyveil.disclosure.attacks.regional_mix import AttackerPrior
from tallyveil.disclosure.attacks.statistics import whole_problem
from tallyveil.disclosure.solving.cp_sat import TimeBudget
from tallyveil.disclosure.solving.expectation import Targets, expected
from tallyveil.disclosure.solving.presolve import presolve, unfillable
from tallyveil.disclosure.solving.solutions import Solution, solve
from tallyveil.disclosure.solving.system import Pieces
from tallyveil.disclosure.tables.published import NO_LIMIT, Published
from tallyveil.errors import InputError

PASSES, WIDENINGS = 12, 2
CERTAIN = 10**13  # an expected count, in thousandths, that marks a count as proved
FEW_ENTRIES = 3_000_000


class Draw(NamedTuple):
    """One random solution of the equations."""

    counts: Histograms  # [place, class]
    expected: Histograms  # the fractional fit in thousandths, kept only where `counts` is not 0
    fits: Bools  # whether each place satisfies all its constraints

    def only(self, places: Bools) -> Draw:
        counts, expected = (each.multiply(places[:, None]).tocsr() for each in (self.counts, self.expected))
        return Draw(counts, expected, self.fits)


@dataclass(frozen=True)
class Reconstruction:
    equations: Equations
    draws: list[Draw]  # the first is the reconstruction, and the others show what else would fit
    contradictory: Bools  # whether each place's tables are proved to contradict each other
    records: Histograms  # [leaf, cell]

    @property
    def published(self) -> Published:
        return self.equations.published

    @cached_property
    def missed(self) -> int:
        """The number of published cells that the records do not reproduce."""
        return self.published.missed_by(self.records)


def reconstruct(published: Published, draws: int, seed: int, seconds: float) -> Reconstruction:
    """Draw solutions of the tables, and turn the first into records.

    Where the tables contradict each other, every shown count is treated as noisy, and the best fit is kept.
    """
    rng, equations = np.random.default_rng(seed), Equations(published)
    equations, found, contradictory = _draw_solutions(equations, None, draws, rng, TimeBudget(seconds))
    if contradictory.any():
        grids = (
            replace(grid, low=np.zeros_like(grid.low), high=np.full_like(grid.high, NO_LIMIT))
            for grid in published.grids
        )
        unused = {grid.kind for grid in published.grids} - {grid.kind for grid in equations.grids}
        blurred = Equations(Published(published.study, tuple(grids)), equations.classes, sorted(unused))
        contradictory = np.isin(equations.group_of, equations.group_of[contradictory])
        fitted = _draw_solutions(blurred, contradictory, draws, rng, TimeBudget(0))[1]
        found = [
            _joined([one.only(~contradictory), other.only(contradictory)])._replace(fits=one.fits & ~contradictory)
            for one, other in zip(found, fitted, strict=True)
        ]
    return Reconstruction(equations, found, contradictory, _records(equations, found[0].counts, rng))


def _draw_solutions(
    equations: Equations, places: Bools | None, draws: int, rng: np.random.Generator, clock: TimeBudget
) -> tuple[Equations, list[Draw], Bools]:
    """Solve these places, or all. Return the equations that were used, the draws, and the contradictory places."""
    prior = AttackerPrior(equations)
    while True:
        is_thinned = crowded(equations, prior.enough)
        unknowns = np.where(is_thinned[equations.group_of], prior.enough // 2, equations.open_counts)
        if equations.entries(unknowns).max() <= MOST_ENTRIES:
            break
        if (relaxed := equations.relaxed()) is None:
            raise InputError("One area's tables leave too many kinds of record open to solve. Choose smaller tables.")
        equations = relaxed
    wanted = np.bincount(equations.group_of, places) > 0
    batches = [
        (batch, thin) for thin in (False, True) for batch in equations.batches(wanted & (is_thinned == thin), unknowns)
    ]

    def work(task: tuple[tuple[Ints, bool], np.random.Generator]) -> tuple[list[Draw], Bools]:
        (batch, thin), rng = task
        if thin:
            solver = _sampled_solver(equations, prior, batch, rng)
        else:
            whole = whole_problem(equations, batch)
            solver = Solver(equations, whole, prior.of(whole.places, whole.classes))
        solutions = [solver.solution(rng, TimeBudget(0) if thin or number else clock) for number in range(draws)]
        drawn = [solver.draw(each, is_whole=not thin and places is None) for each in solutions]
        return drawn, solver.places_in(solutions[0].impossible) & (not thin)

    found, contradictory = zip(*in_threads(work, zip(batches, rng.spawn(len(batches)), strict=True)), strict=True)
    return equations, [_joined(list(parts)) for parts in zip(*found, strict=True)], np.any(contradictory, axis=0)


class Solver:
    """Presolves one problem and fits its expected counts once, and then draws any number of solutions."""

    def __init__(self, equations: Equations, problem: Problem, prior: Floats) -> None:
        self._equations, self.problem, self.reduced = equations, problem, presolve(problem.system)
        reduced, rows = self.reduced, self.reduced.rows
        self.pieces = Pieces(reduced.system)
        targets = Targets(problem.targets.values[rows] - reduced.shift[rows], problem.targets.precisions[rows])
        self._expected = expected(reduced.system, prior[reduced.unknowns], targets, PASSES)

    def solution(self, rng: np.random.Generator, clock: TimeBudget) -> Solution:
        return solve(self.reduced.system, self.pieces, self._expected, rng, clock)

    def draw(self, solution: Solution, *, is_whole: bool) -> Draw:
        """Put a solution in terms of places and classes.

        A count that presolve settles is marked as certain only if the problem `is_whole`: it has all its unknowns, and
        not a sample of them.
        """
        values, reduced = self.reduced.whole(solution.values), self.reduced
        expected = 1000 * reduced.base + CERTAIN * (is_whole & (reduced.base > 0))
        expected[reduced.unknowns] += np.ceil(1000 * self._expected).astype(np.int64)
        counts, expected_counts = (
            counts_in(self._equations, self.problem, each) for each in (values, np.maximum(expected, 1) * (values > 0))
        )
        return Draw(counts, expected_counts, ~self.places_in(solution.broken))

    def places_in(self, pieces: Bools) -> Bools:
        """Find the places that take part in these pieces, or in a sum that presolve found to be infeasible."""
        equations, problem, reduced = self._equations, self.problem, self.reduced
        weighted = problem.weighted_facts[pieces[self.pieces.of_weighted]]
        groups = equations.groups_of(np.r_[problem.facts[reduced.failed], weighted[weighted >= 0]])
        places = problem.places[reduced.unknowns[pieces[self.pieces.of_unknown]]]
        if (places < 0).any():
            rows = reduced.rows[np.append(pieces, False)[self.pieces.of_row]]
            groups = np.r_[groups, equations.groups_of(problem.facts[rows])]
        return np.isin(equations.group_of, groups) | np.isin(np.arange(equations.places), places)


def _sampled_solver(equations: Equations, prior: AttackerPrior, batch: Ints, rng: np.random.Generator) -> Solver:
    """Make a solver over a sample of the unknowns, and widen the sample where it cannot fill a published cell."""
    sample = prior.likeliest(batch, rng)
    problem = equations.problem(batch, sample[:2])
    for _ in range(WIDENINGS):
        if not len(short := unfillable(problem.system)):
            break
        sample = prior.widened(sample, problem.facts[short], rng)
        problem = equations.problem(batch, sample[:2])
    return Solver(equations, problem, sample.prior)


def crowded(equations: Equations, enough: Ints) -> Bools:
    """Find the groups that have far more unknowns than records, as happens when rounding leaves no zero certain."""
    excess = np.bincount(equations.group_of, equations.open_counts - enough)
    is_large = equations.entries().sum() > FEW_ENTRIES
    return (excess > 0) & (equations.published.is_blurred and is_large and not equations.published.statistics)


def counts_in(equations: Equations, problem: Problem, values: Ints) -> Histograms:
    """Arrange the values of a problem's unknowns as [place, class], without the auxiliary unknowns."""
    at = np.flatnonzero((problem.places >= 0) & (values > 0))
    return histograms(problem.places[at], problem.classes[at], values[at], (equations.places, len(equations.classes)))


def _joined(parts: list[Draw]) -> Draw:
    counts, expected, fits = zip(*parts, strict=True)
    shape, all_fit = parts[0].counts.shape, np.all(fits, axis=0)
    return Draw(histograms(*entries_of(*counts), shape), histograms(*entries_of(*expected), shape), all_fit)


def _records(equations: Equations, counts: Histograms, rng: np.random.Generator) -> Histograms:
    """Expand counts by place and class into records by leaf and cell.

    Detail that no table gives is drawn at random, but an attribute that no table mentions takes its first possible
    value.
    """
    study, classes, (places, kinds, sizes) = equations.published.study, equations.classes, entries_of(counts)
    schema, size = study.schema, study.settings.areas.size
    unmentioned = schema.table("*".join(v.name for v in schema.attributes if v not in classes.covered) or "total")
    rank = np.where(study.rules.possible, schema.grouping(unmentioned), schema.size)
    first = np.full(len(classes), schema.size)
    np.minimum.at(first, classes.of_cell, rank)
    cells = _members(classes.of_cell, 1.0 * (rank == first[classes.of_cell]), kinds.repeat(sizes), rng)
    room = study.areas[size].to_numpy() + 1e-3 if size else np.ones(study.tree.leaves)
    leaves = _members(equations.place_of, room, places.repeat(sizes), rng)
    return histograms(leaves, cells, np.ones_like(cells), (study.tree.leaves, schema.size))


def _members(group_of: Ints, weights: Floats, groups: Ints, rng: np.random.Generator) -> Ints:
    """Draw one member of each of these groups, with probability proportional to its weight."""
    order = np.flatnonzero(weights)[np.argsort(group_of[weights > 0], kind="stable")]
    edges, mass = np.searchsorted(group_of[order], np.arange(group_of.max() + 2)), np.r_[0, np.cumsum(weights[order])]
    first, end = edges[groups], edges[groups + 1]
    points = mass[first] + rng.random(len(groups)) * (mass[end] - mass[first])
    return np.asarray(order[np.minimum(np.searchsorted(mass, points, side="right") - 1, end - 1)])
