"""Published sums, means and medians, encoded as auxiliary unknowns and linear constraints beside the counts."""

import math
from dataclasses import replace
from fractions import Fraction
from itertools import pairwise

import numpy as np
from scipy.sparse import csr_array

from tallyveil.arrays import Ints
from tallyveil.disclosure.attacks.equations import Equations, Problem, stacked
from tallyveil.disclosure.solving.expectation import Targets
from tallyveil.disclosure.solving.presolve import presolve
from tallyveil.disclosure.solving.system import UNLIMITED, Constraints, System, lists, ones
from tallyveil.disclosure.tables.published import Published, Statistic

LARGEST_GROUP = 10**6  # stands in for the count behind a median, if the tables set it no limit
ALWAYS = -1  # the fact of a constraint that only defines an auxiliary unknown


def whole_problem(equations: Equations, batch: Ints) -> Problem:
    """Build the problem of these places from both their published counts and their statistics."""
    statistics, kinds = equations.published.statistics, [grid.kind for grid in equations.grids]
    if not statistics:
        return equations.problem(batch)
    builder = _StatisticsEncoder(equations, equations.problem(batch))
    inside = [set(areas[batch].tolist()) for areas in equations.area_of]
    for number, statistic in enumerate(statistics):
        if statistic.area in inside[grid := kinds.index(statistic.kind)]:
            cell = statistic.area * len(equations.grids[grid].questions) + statistic.question
            builder.add(statistic, int(equations.first_fact[grid]) + cell, int(equations.first_fact[-1]) + number)
    return builder.finished()


def units_in_one(published: Published, amount: str) -> int:
    """Give the scale that makes all published sums of this amount whole numbers, such as 100 for cents."""
    sums = [each for each in published.statistics if each.of == amount and each.function == "sum"]
    return math.lcm(*(limit.denominator for each in sums for limit in (each.low, each.high or Fraction())))


class _StatisticRows:
    """Collects constraints as {unknown: coefficient}, each with its bounds and the fact that it comes from."""

    def __init__(self) -> None:
        self.terms: list[dict[int, int]] = []
        self.limits: list[tuple[int, int, int]] = []

    def add(self, terms: dict[int, int], low: int, high: int, fact: int) -> None:
        self.terms.append({unknown: weight for unknown, weight in terms.items() if weight})
        self.limits.append((low, high, fact))

    def finished(self, unknowns: int, dtype: type) -> tuple[Constraints, Ints]:
        weights: Ints = np.array([weight for terms in self.terms for weight in terms.values()], dtype)
        members = np.array([unknown for terms in self.terms for unknown in terms], np.int32)
        first = np.cumsum([0, *map(len, self.terms)], dtype=np.int32)
        low, high, facts = np.array(self.limits, np.int64).reshape(-1, 3).T.copy()
        matrix = csr_array((weights, members, first), shape=(len(low), unknowns)).sorted_indices()
        return Constraints(matrix, low, high), facts


class _StatisticsEncoder:
    def __init__(self, equations: Equations, problem: Problem) -> None:
        self._published, self._problem = equations.published, problem
        schema, reduced = equations.published.study.schema, presolve(problem.system)
        self._least = reduced.base
        self._most = np.minimum(reduced.whole(reduced.system.upper), UNLIMITED)
        self._row_most = reduced.shift.copy()
        self._row_most[reduced.rows] += reduced.system.sums.high
        at = np.unravel_index(equations.classes.cells[problem.classes], schema.detailed.shape)
        measured = {statistic.of for statistic in equations.published.statistics}
        self._numbers = {
            v.name: np.array(list(map(int, v.labels)))[v.label_of_value[at[v.axis]]]
            for v in schema.attributes + schema.recodes
            if v.name in measured
        }
        self._units = {name: units_in_one(equations.published, name) for name in measured}
        self._upper, self._sums, self._weighted = problem.system.upper.tolist(), _StatisticRows(), _StatisticRows()
        self._amounts: dict[tuple[str, int], int] = {}  # for each amount and count, the unknown of its total

    def add(self, statistic: Statistic, cell: int, fact: int) -> None:
        row, matrix = int(np.searchsorted(self._problem.facts, cell)), self._problem.system.sums.matrix
        is_listed = row < matrix.shape[0] and self._problem.facts[row] == cell  # A cell of 0 has no row.
        members = matrix.indices[matrix.indptr[row] : matrix.indptr[row + 1]].tolist() if is_listed else []
        if statistic.function == "sum":
            self._sum(statistic, members, fact)
        elif is_listed and not statistic.is_hidden:
            if statistic.low > 0:  # A statistic of 0 may stand for an empty group.
                self._sums.add(dict.fromkeys(members, 1), 1, UNLIMITED, fact)
            if statistic.function == "mean":
                self._mean(statistic, members, fact)
            elif members and (statistic.low > 0 or self._problem.system.sums.low[row] > 0):
                self._median(statistic, members, min(int(self._row_most[row]), LARGEST_GROUP), fact)

    def _new(self, upper: int) -> int:
        self._upper.append(upper)
        return len(self._upper) - 1

    def _total(self, of: str, members: list[int]) -> dict[int, int]:
        """Return the terms that add up to the total of `of` over these unknowns, in its smallest unit."""
        if of in self._numbers:
            return {member: int(self._numbers[of][member]) * self._units[of] for member in members}
        for member in members:
            if (of, member) not in self._amounts:
                self._amounts[of, member] = self._new(UNLIMITED if self._most[member] else 0)
        return {self._amounts[of, member]: 1 for member in members}

    def _sum(self, statistic: Statistic, members: list[int], fact: int) -> None:
        terms, units = self._total(statistic.of, members), self._units[statistic.of]
        if statistic.of in self._numbers:
            total = self._new(UNLIMITED)
            self._weighted.add({**terms, total: -1}, 0, 0, ALWAYS)
            terms = {total: 1}
        high = UNLIMITED if statistic.high is None else int(statistic.high * units)
        self._sums.add(terms, int(statistic.low * units), high, fact)

    def _mean(self, statistic: Statistic, members: list[int], fact: int) -> None:
        """Encode the mean as low * count <= total <= high * count."""
        for limit, ends in ((statistic.low, (0, UNLIMITED)), (statistic.high, (-UNLIMITED, 0))):
            if limit is not None:
                each = limit * self._units[statistic.of]
                terms = {at: weight * each.denominator for at, weight in self._total(statistic.of, members).items()}
                self._weighted.add(terms | {at: terms.get(at, 0) - each.numerator for at in members}, *ends, fact)

    def _median(self, statistic: Statistic, members: list[int], most: int, fact: int) -> None:
        """Encode the median as half the sum of the two middle values, which coincide if the count n is odd.

        With C records at or below a value, the lower middle value is no higher if 2C >= n, and the upper one if 2C > n.
        A binary unknown for each value and each of the two middles says whether that is so.
        """
        numbers = self._numbers[statistic.of][members]
        values, count, below, steps = np.unique(numbers).tolist(), self._new(most), None, {}
        self._weighted.add({**dict.fromkeys(members, 1), count: -1}, 0, 0, ALWAYS)
        for value, following in pairwise(values):
            parts = [*np.compress(numbers == value, members).tolist(), *([] if below is None else [below])]
            below = self._new(most)
            self._weighted.add({**dict.fromkeys(parts, 1), below: -1}, 0, 0, ALWAYS)
            for margin in (0, 1):
                is_reached = self._new(1)
                self._weighted.add({below: 2, count: -1, is_reached: -most - 1}, margin - most - 1, margin - 1, ALWAYS)
                steps[is_reached] = value - following
        low = math.ceil(2 * statistic.low) - 2 * values[-1]
        high = UNLIMITED if statistic.high is None else math.floor(2 * statistic.high) - 2 * values[-1]
        self._weighted.add(steps, low, UNLIMITED, fact)
        self._weighted.add(steps, -UNLIMITED, high, fact)

    def finished(self) -> Problem:
        problem, counts = self._problem, self._problem.system.sums
        sums, facts = self._sums.finished(len(self._upper), np.int8)
        limits = presolve(System.plain(sums, np.array(self._upper)))
        largest = limits.whole(limits.system.upper)
        for (_, member), amount in self._amounts.items():  # A class with no records has no amount.
            if not self._least[member] and 0 < self._most[member] < UNLIMITED and largest[amount] < UNLIMITED:
                self._weighted.add({amount: -1, member: int(largest[amount])}, 0, UNLIMITED, ALWAYS)
        weighted, weighted_facts = self._weighted.finished(len(self._upper), np.int64)
        wider = ones(lists(counts.matrix), len(self._upper))
        auxiliary = np.full(len(self._upper) - len(problem.places), -1)
        return replace(
            problem,
            system=System(stacked(replace(counts, matrix=wider), sums), np.array(self._upper), weighted),
            places=np.r_[problem.places, auxiliary],
            classes=np.r_[problem.classes, auxiliary],
            facts=np.r_[problem.facts, facts],
            weighted_facts=weighted_facts,
            targets=Targets(*(np.r_[part, np.zeros(len(sums))] for part in problem.targets)),
        )
