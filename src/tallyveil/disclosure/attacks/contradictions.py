"""Tables that no records could give, explained by the figures that clash."""

import math

import numpy as np

from tallyveil.arrays import Bools, Ints
from tallyveil.disclosure.attacks.equations import Equations, Problem
from tallyveil.disclosure.attacks.statistics import with_statistics
from tallyveil.disclosure.solving.cp_sat import Clock
from tallyveil.disclosure.solving.solutions import conflict
from tallyveil.disclosure.solving.system import Constraints
from tallyveil.disclosure.tables.published import NO_LIMIT

MOST_EXPLAINED, MOST_NAMED = 5, 12


def contradictions(equations: Equations, places: Bools, seconds: float) -> list[str]:
    groups, clock, found = np.unique(equations.group_of[places]), Clock(seconds), []
    for group in groups[:MOST_EXPLAINED]:
        batch = np.flatnonzero(equations.group_of == group)
        problem = with_statistics(equations, batch, equations.problem(batch))
        facts = conflict(problem.system, problem.facts, problem.weighted_facts, clock)
        found.append(_explained(equations, problem, facts))
    others = len(groups) - MOST_EXPLAINED
    return found + [f"The tables of {others:,} more areas contradict each other too."] * (others > 0)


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
    parts, each = np.delete(problem.facts[rows], whole), _limits(equations, np.delete(problem.facts[rows], whole))
    total = _range(*map(sum, zip(*each, strict=True)))
    return (
        f"{_said(equations, problem.facts[rows[whole]])}, but its parts add up to {total}: {_listed(equations, parts)}."
    )


def _whole(sums: Constraints) -> int | None:
    """The sum that the others are parts of, if there is one."""
    matrix = sums.matrix.astype(np.int64)
    whole = int(np.argmax(2 * np.diff(matrix.indptr) - (np.arange(len(sums)) > 0)))
    inside, covered = matrix[[whole]].toarray().ravel(), matrix.sum(axis=0)
    is_too_much = sums.low.sum() - sums.low[whole] > sums.high[whole]
    return (
        whole if len(sums) > 1 and ((covered <= 2 * inside) if is_too_much else (covered == 2 * inside)).all() else None
    )


def _listed(equations: Equations, facts: Ints) -> str:
    more = len(facts) - MOST_NAMED
    return "; ".join([*(_said(equations, fact) for fact in facts[:MOST_NAMED]), *[f"and {more:,} more"] * (more > 0)])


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
    return f"{name_of(equations, fact)} is {_range(*_limits(equations, np.array([fact]))[0])}"


def _limits(equations: Equations, facts: Ints) -> list[tuple[float, float]]:
    """As they were published."""
    limits = []
    for number, cell in zip(*equations.locate(facts), strict=True):
        if number == len(equations.grids):
            statistic = equations.published.statistics[cell]
            limits.append((float(statistic.low), math.inf if statistic.high is None else float(statistic.high)))
        else:
            low, high = (
                float(part.ravel()[cell]) for part in (equations.grids[number].low, equations.grids[number].high)
            )
            limits.append((low, math.inf if high == NO_LIMIT else high))
    return limits


def _range(low: float, high: float) -> str:
    if high == math.inf:
        return f"at least {low:,.15g}"
    return f"{low:,.15g}" if low == high else f"{low:,.15g} to {high:,.15g}"
