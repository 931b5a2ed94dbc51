"""What published tables prove without any confidential data: cell ranges, certain records and all solutions."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import polars as pl
from scipy.sparse import eye_array

from tallyveil.arrays import Bools, Histograms, Ints, entries_of
from tallyveil.cores import in_threads
from tallyveil.disclosure.attacks.equations import MOST_ENTRIES, Equations, Problem, margin_cells, stacked
from tallyveil.disclosure.attacks.reconstruct import Reconstruction, Solver, counts_in, crowded
from tallyveil.disclosure.attacks.regional_mix import AttackerPrior
from tallyveil.disclosure.attacks.statistics import units_in_one, whole_problem
from tallyveil.disclosure.solving.cp_sat import TimeBudget
from tallyveil.disclosure.solving.presolve import presolve
from tallyveil.disclosure.solving.ranges import Merging, Ranges, merged_ranges, presolved_ranges, ranges
from tallyveil.disclosure.solving.solutions import every_solution
from tallyveil.disclosure.solving.system import UNLIMITED, Constraints, System
from tallyveil.disclosure.tables.classes import detail_of
from tallyveil.disclosure.tables.published import HIDDEN, NO_LIMIT, Grid, Published, Statistic
from tallyveil.disclosure.tables.writing import describe_cells

Axes = frozenset[int]
EXPOSED, VARIES, UNKNOWN, CONTRADICTED = "exposed", "varies", "unknown", "contradicted"
COLUMNS = ("figure", "shown", "units", "finding", "sharp")
MOST_TO_ENUMERATE = 3000  # unknowns that presolve leaves open


def cell_ranges(published: Published, contradictory: Bools | None, clock: TimeBudget) -> pl.DataFrame:
    """List every hidden or inexact count and every hidden sum, with the least and the most that it can be.

    `sharp` says that solutions reach both ends. Otherwise the true range may be narrower.
    """
    equations = _small_enough(Equations(published))
    facts, limits, table = _in_doubt(equations)
    seen = np.tile([[1], [0]], len(facts))  # the least and most found in any solution, as empty ranges at first
    is_void, apart = np.zeros(len(facts), bool), list(_separable_tables(equations))

    def work(solved: SolvedBatch) -> None:
        problem = solved.solver.problem
        rows = np.flatnonzero(np.isin(problem.facts, facts))
        rows = rows[np.unique(problem.facts[rows], return_index=True)[1]]
        at, groups = np.searchsorted(facts, problem.facts[rows]), equations.groups_of(problem.facts[rows])
        fits, is_void[at] = solved.fits[groups], solved.is_impossible[groups]
        found = solved.ranges(np.isin(np.arange(len(problem.facts)), rows[fits]), apart, clock)
        limits[:, at] = found.low[rows], found.high[rows]
        is_real = fits & equations.is_complete
        seen[:, at[is_real]] = found.least[rows[is_real]], found.most[rows[is_real]]

    if len(facts):
        _in_batches(equations, clock, work)
        if contradictory is not None:
            is_void |= np.isin(equations.groups_of(facts), equations.group_of[contradictory])
    status = np.select([is_void, limits[0] == limits[1], seen[0] < seen[1]], [CONTRADICTED, EXPOSED, VARIES], UNKNOWN)
    low, high = (
        pl.Series(np.where(is_void | (end >= UNLIMITED), np.nan, end)).fill_nan(None) / table["units"] for end in limits
    )
    whole = pl.Int64 if (table["units"] == 1).all() else pl.Float64
    sharp = ~is_void & ((limits[0] == limits[1]) | (seen == limits).all(axis=0))
    table = table.drop("units").with_columns(
        low=low.cast(whole), high=high.cast(whole), finding=pl.Series(status, dtype=pl.String), sharp=sharp
    )
    return pl.concat([table, *_unexamined(equations)], how="diagonal_relaxed")


def certain_records(found: Reconstruction, seconds: float) -> pl.DataFrame:
    """Count the records of each kind that are in every solution, at the detail of the smallest areas' tables.

    It generates one solution and then verifies its claims, as in Liu et al. (arXiv:2504.21199).
    """
    published, clock = found.published, TimeBudget(seconds)
    equations = _small_enough(Equations(published, detail_of(published)))

    def work(solved: SolvedBatch) -> Histograms:
        problem, reduced, system = solved.solver.problem, solved.solver.reduced, solved.solver.reduced.system
        places = problem.places[reduced.unknowns]
        own = np.flatnonzero((solved.values > 0) & (places >= 0) & solved.fits[equations.group_of[places]])
        singles = eye_array(len(places), dtype=np.int8, format="csr")[own]
        sums = stacked(system.sums, Constraints(singles, np.zeros_like(own), system.upper[own]))
        lowest, least = np.arange(len(sums)) >= len(system.sums), np.zeros_like(places)
        singly = System(sums, system.upper, system.weighted)
        least[own] = ranges(singly, solved.values, lowest, np.zeros_like(lowest), places, clock).low[lowest]
        is_void = found.contradictory | solved.is_impossible[equations.group_of]
        return counts_in(equations, problem, reduced.whole(least) * ~is_void[problem.places])

    places, classes, counts = entries_of(*_in_batches(equations, clock, work))
    return equations.describe_places(places).with_columns(*equations.classes.labels(classes), count=counts)


def narrowed(found: Reconstruction, solutions: list[Histograms]) -> Reconstruction:
    """Given all the solutions, make a structural zero of each class that is in none, which speeds up later proofs."""
    equations, study = found.equations, found.published.study
    possible = study.rules.possible & np.isin(equations.classes.of_cell, entries_of(*solutions)[1])
    published = replace(equations.published, study=replace(study, rules=replace(study.rules, possible=possible)))
    return replace(found, equations=Equations(published)) if possible.any() else found


def all_solutions(found: Reconstruction, most: int, seconds: float) -> tuple[list[Histograms], bool] | None:
    """List up to `most` solutions and say whether those are all, or return None if the tables are too large to try."""
    equations = found.equations
    if not equations.is_complete or equations.open_counts.sum() > 30 * MOST_TO_ENUMERATE:
        return None
    if found.contradictory.any():
        return [], True
    places = np.arange(equations.places)
    problem = whole_problem(equations, places)
    reduced = presolve(problem.system)
    is_counted = problem.places[reduced.unknowns] >= 0
    if is_counted.sum() > MOST_TO_ENUMERATE:
        return None
    solutions, is_all = every_solution(reduced.system, is_counted, most, TimeBudget(seconds))
    return [counts_in(equations, problem, reduced.whole(values)) for values in solutions], is_all


def without_totals(published: Published) -> Bools:
    """Mark each row of `cell_ranges` that is hidden and shares no record with any other figure or bound."""
    equations = _small_enough(Equations(published))
    facts, _, described = _in_doubt(equations)
    is_alone = np.zeros(len(facts), bool)
    for batch in equations.batches(equations.entries() <= MOST_ENTRIES):
        problem = whole_problem(equations, batch)
        sums, weighted = problem.system.sums, problem.system.weighted
        is_figure = np.isin(problem.facts, facts) | (sums.low > 0) | (sums.high < UNLIMITED)
        used = np.r_[sums.matrix[is_figure].indices, weighted.matrix.indices]
        uses = np.bincount(used, minlength=len(problem.places))
        is_alone |= np.isin(facts, problem.facts[sums.matrix @ (uses > 1).astype(np.int64) == 0])
    unexamined = sum(map(len, _unexamined(equations)))
    return np.pad(is_alone & described["shown"].is_null().to_numpy(), (0, unexamined))


class SolvedBatch(NamedTuple):
    solver: Solver
    values: Ints  # one solution, over the unknowns that presolve left open
    fits: Bools  # whether that solution satisfies each group
    is_impossible: Bools  # whether each group is proved to have no solution

    def ranges(self, wanted: Bools, apart: list[SeparableTable], clock: TimeBudget) -> Ranges:
        """Bound the wanted sums: first by each separable table, which is far quicker, and then by the whole system."""
        problem, reduced = self.solver.problem, self.solver.reduced
        values, (system, places) = reduced.whole(self.values), (problem.system, problem.places)
        found = Ranges(system.sums.low, system.sums.high, *[system.sums.matrix @ values] * 2)
        for part in apart if len(values) else ():
            found = found.joined(merged_ranges(system, values, part.merging(problem), wanted, places, clock))
        lowest, highest = wanted & (found.low < found.least), wanted & (found.most < found.high)
        return found.joined(presolved_ranges(reduced, values, lowest, highest, places, clock))


def _in_batches[T](equations: Equations, clock: TimeBudget, work: Callable[[SolvedBatch], T]) -> list[T]:
    """Solve each batch and pass it to `work`. After the time limit presolve still runs, except on crowded groups."""
    prior = AttackerPrior(equations)
    is_crowded = crowded(equations, prior.enough)

    def solved(batch: Ints) -> list[T]:
        if not clock.is_running() and is_crowded[equations.group_of[batch]].any():
            return []
        problem = whole_problem(equations, batch)
        solver = Solver(equations, problem, prior.of(problem.places, problem.classes))
        solution = solver.solution(np.random.default_rng(0), clock)
        broken, impossible = (
            np.bincount(equations.group_of, solver.places_in(each)) > 0
            for each in (solution.broken, solution.impossible)
        )
        return [work(SolvedBatch(solver, solution.values, ~broken, impossible))]

    batches = equations.batches(equations.entries() <= MOST_ENTRIES)
    return [result for results in in_threads(solved, batches) for result in results]


def _small_enough(equations: Equations) -> Equations:
    """Drop the largest kinds of area until every group is small enough to solve, or no more can be dropped."""
    while equations.entries().max() > MOST_ENTRIES and (relaxed := equations.relaxed()):
        equations = relaxed
    return equations


class SeparableTable(NamedTuple):
    """A table whose cells' ranges can be found apart from the other tables.

    It has attributes that no other table has. Records can swap those among themselves, within one place and one value
    of the shared attributes, and no other table changes. So it needs one unknown for each of its own cells, and not one
    for each class.
    """

    cell: Ints  # each class's cell in the table
    shared: Ints  # each class's cell in the margin that the table shares with the others

    def merging(self, problem: Problem) -> Merging:
        return Merging(*(problem.places * len(own) + own[problem.classes] for own in self))


def _separable_tables(equations: Equations) -> Iterator[SeparableTable]:
    if equations.published.statistics:
        return
    shape = [int(groups.max()) + 1 for groups in equations.classes.of_value]
    possible = equations.possible.reshape(shape)
    tables = {Axes(v.axis for v in table.variables) for grid in equations.grids for table, *_ in grid.questions.tables}
    for own in sorted(tables, key=sorted):
        others = Axes().union(*(table for table in tables if not table <= own))
        alone, outside = tuple(own - others), tuple(others - own)
        if not (alone and outside):
            continue
        # A structural zero can forbid a swap.
        can_swap = possible == possible.any(alone, keepdims=True) & possible.any(outside, keepdims=True)
        if can_swap.all():
            yield SeparableTable(margin_cells(shape, own), margin_cells(shape, own & others))


def _in_doubt(equations: Equations) -> tuple[Ints, Ints, pl.DataFrame]:
    """Return the hidden or inexact facts, their published bounds as [low or high, fact], and a row to describe each."""
    published, facts, limits, frames = equations.published, [], list[Any](), []
    for grid, first in zip(equations.grids, equations.first_fact, strict=False):
        if grid.questions.schema is published.study.schema:
            cells = np.flatnonzero(grid.is_inexact)
            low, high = (part.ravel()[cells].astype(np.int64) for part in (grid.low, grid.high))
            facts.append(first + cells)
            limits.append([low, np.where(high < NO_LIMIT, high, UNLIMITED)])
            frames.append(_described(published, grid, cells).with_columns(units=1))
    grids, hidden_sums = (
        {grid.kind: grid for grid in published.grids},
        defaultdict[tuple[str, str], dict[int, Statistic]](dict),
    )
    for number, each in enumerate(published.statistics):
        if each.is_hidden and each.function == "sum":
            hidden_sums[each.kind, each.of][number] = each
    for (kind, of), own in hidden_sums.items():
        units = units_in_one(published, of)
        low = np.array([int(each.low * units) for each in own.values()])
        high = np.array([UNLIMITED if each.high is None else int(each.high * units) for each in own.values()])
        cells = np.array([each.area * len(grids[kind].questions) + each.question for each in own.values()])
        described = describe_cells(published, grids[kind], cells, with_area=published.study.tree.leaves > 1)
        facts.append(equations.first_fact[-1] + np.array(list(own)))
        limits.append([low, high])
        frames.append(described.with_columns(figure=pl.lit(f"sum_{of}"), units=units))
    order = np.argsort(every := np.concatenate(facts))
    return every[order], np.hstack(limits)[:, order], pl.concat(frames, how="diagonal_relaxed")[order]


def _described(published: Published, grid: Grid, cells: Ints) -> pl.DataFrame:
    shown = pl.Series(grid.shown.ravel()[cells], dtype=pl.Int64).replace(HIDDEN, None)
    described = describe_cells(published, grid, cells, with_area=published.study.tree.leaves > 1)
    return described.with_columns(figure=pl.lit("count"), shown=shown)


def _unexamined(equations: Equations) -> Iterator[pl.DataFrame]:
    """Describe the cells of the kinds of area that were left out, with their published bounds."""
    for grid in equations.published.grids:
        if grid.kind in equations.left_out:
            cells = np.flatnonzero(grid.is_inexact)
            high = pl.Series(grid.high.ravel()[cells]).replace(NO_LIMIT, None)
            yield _described(equations.published, grid, cells).with_columns(
                low=grid.low.ravel()[cells], high=high, finding=pl.lit(UNKNOWN), sharp=False
            )
