"""Explaining tables that no records could produce, by naming a set of published figures that conflict."""

import math

import numpy as np

from tallyveil.arrays import Bools, Ints
from tallyveil.disclosure.attacks.equations import Equations, Problem
from tallyveil.disclosure.attacks.statistics import whole_problem
from tallyveil.disclosure.solving.cp_sat import TimeBudget
from tallyveil.disclosure.solving.solutions import conflict
from tallyveil.disclosure.solving.system import Constraints
from tallyveil.disclosure.tables.published import NO_LIMIT

MOST_EXPLAINED, MOST_NAMED = 5, 12


def contradictions(equations: Equations, places: Bools, seconds: float) -> list[str]:
    """Write one sentence for each of the first few groups among these contradictory places."""
    groups, clock, found = np.unique(equations.group_of[places]), TimeBudget(seconds), []
    for group in groups[:MOST_EXPLAINED]:
        batch = np.flatnonzero(equations.group_of == group)
        problem = whole_problem(equations, batch)
        facts = conflict(problem.system, problem.facts, problem.weighted_facts, clock)
        found.append(_explained(equations, problem, facts))
    if (others := len(groups) - MOST_EXPLAINED) > 0:
        found.append(f"The tables of {others:,} more areas contradict each other too.")
    return found


def _explained(equations: Equations, problem: Problem, facts: Ints) -> str:
    rows = np.flatnonzero(np.isin(problem.facts, facts))
    sums = problem.system.sums.take(rows)
    if len(facts) == len(rows) == 1 and facts[0] not in problem.weighted_facts:
        if (low := sums.low[0]) > (high := sums.high[0]):
            return f"{name_of(equations, facts[0])} is given twice, as at least {low:,} and as at most {high:,}."
        if not sums.matrix.nnz:
            return f"{_said(equations, facts[0])}, but all its parts are 0 or impossible."
    whole = _whole(sums) if len(rows) == len(facts) and not np.isin(facts, problem.weighted_facts).any() else None
    if whole is None:
        return f"These cannot all hold, beside any cells shown as 0: {_listed(equations, facts)}."
    total, parts = problem.facts[rows[whole]], np.delete(problem.facts[rows], whole)
    added = _range(*np.array([_limits(equations, part) for part in parts.tolist()]).sum(axis=0))
    return f"{_said(equations, total)}, but its parts add up to {added}: {_listed(equations, parts)}."


def _whole(sums: Constraints) -> int | None:
    """Find the sum of which all the others are parts, if there is one."""
    matrix = sums.matrix.astype(np.int64)
    whole = int(np.argmax(2 * np.diff(matrix.indptr) - (np.arange(len(sums)) > 0)))
    inside, covered = matrix[[whole]].toarray().ravel(), matrix.sum(axis=0)
    is_too_much = sums.low.sum() - sums.low[whole] > sums.high[whole]
    are_parts = covered <= 2 * inside if is_too_much else covered == 2 * inside
    return whole if len(sums) > 1 and are_parts.all() else None


def _listed(equations: Equations, facts: Ints) -> str:
    named = "; ".join(_said(equations, fact) for fact in facts[:MOST_NAMED])
    return f"{named}; and {len(facts) - MOST_NAMED:,} more" if len(facts) > MOST_NAMED else named


def name_of(equations: Equations, fact: int) -> str:
    (number,), (cell,) = equations.locate(np.array([fact]))
    grid, what = equations.grids[min(number, len(equations.grids) - 1)], "count"
    area, question = divmod(int(cell), len(grid.questions))
    if number == len(equations.grids):
        statistic = equations.published.statistics[cell]
        grid = next(grid for grid in equations.grids if grid.kind == statistic.kind)
        area, question, what = statistic.area, statistic.question, f"{statistic.function} of {statistic.of}"
    study = equations.published.study
    where = f' in {grid.kind} "{study.area_names(grid.kind)[area]}"' if study.tree.leaves > 1 else ""
    return f"the {what} for {grid.questions.in_words(question)}{where}"


def _said(equations: Equations, fact: int) -> str:
    return f"{name_of(equations, fact)} is {_range(*_limits(equations, fact))}"


def _limits(equations: Equations, fact: int) -> tuple[float, float]:
    """Return the lower and upper bound of a fact, as it was published."""
    (number,), (cell,) = equations.locate(np.array([fact]))
    if number == len(equations.grids):
        statistic = equations.published.statistics[cell]
        return float(statistic.low), math.inf if statistic.high is None else float(statistic.high)
    low, high = equations.grids[number].low.flat[cell], equations.grids[number].high.flat[cell]
    return float(low), math.inf if high == NO_LIMIT else float(high)


def _range(low: float, high: float) -> str:
    if high == math.inf:
        return f"at least {low:,.15g}"
    return f"{low:,.15g}" if low == high else f"{low:,.15g} to {high:,.15g}"
