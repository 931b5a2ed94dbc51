"""The smallest excess in one cell of one area that the measurements would show.

A reader compares the unbiased estimate of every cell of a table, in every area of a kind, with the count that they
expect there. They flag a cell that is too high, by a threshold that noise alone passes anywhere in only `FALSE_ALARM`
of releases (Bonferroni's bound). An excess is detectable if it is flagged in `POWER` of releases.
"""

import math
from collections.abc import Sequence
from statistics import NormalDist

import numpy as np
lazy from scipy.optimize import brentq
lazy from scipy.special import ndtr

from tallyveil.arrays import Floats
from tallyveil.planning.goals import Goal, area_count
from tallyveil.study.public import PublicStudy
from tallyveil.study.schema import Table, yields

EXCESS = 8.0  # the least detectable excess is about this many standard errors
SHARPNESS = 4.0  # a mean to this power is near the maximum, and unlike the maximum is smooth
FALSE_ALARM, POWER = 0.05, 0.8
MANY_DRAWS = 1000  # a sum of this many is as good as Gaussian


def detectable(standard_error: float, cells: int, draws: float) -> float:
    """Return the least detectable excess when `cells` are tested, and the noise is a sum of `draws` Laplace draws."""
    return standard_error * (_quantile(FALSE_ALARM / cells, draws) + _quantile(1 - POWER, draws))


def mean_absolute(draws: float) -> float:
    """Return the mean absolute value of a sum of Laplace draws, in standard deviations."""
    return math.sqrt(2 / math.pi / draws) * math.exp(math.lgamma(draws + 0.5) - math.lgamma(draws))


def effective_draws(
    study: PublicStudy, goal: Goal, standard_error: float, tables: Sequence[Table], precision: Floats
) -> float:
    """Return how many equal draws of geometric noise have the estimate's kurtosis. Fewer give a longer tail.

    Each finer table, at this level or below, gives the cell as a sum of draws, and is weighted by its precision.
    `precision` is each [level, table]'s 1 / variance.
    """
    areas = area_count(study, goal.area)
    nodes = np.array([len(level) for level in study.tree.first_leaves])
    draws = np.outer(nodes / areas, [table.size / goal.table.size for table in tables])
    is_source = np.outer(nodes >= areas, [yields(table, goal.table) for table in tables])
    weights = standard_error**2 * precision / draws
    return float(np.clip(1 / ((weights**2 / draws)[is_source].sum() + 1e-300), 1, MANY_DRAWS))


def _quantile(tail: float, draws: float) -> float:
    """Return the value that a sum of Laplace draws exceeds with probability `tail`, in standard deviations.

    Such a sum is Gaussian with a gamma-distributed variance, which is integrated out on a grid.
    """
    if draws >= MANY_DRAWS:
        return -NormalDist().inv_cdf(tail)
    log_variance = np.linspace(-12, 4, 2000)
    density = np.exp(draws * (log_variance - np.expm1(log_variance)))
    deviation = np.exp(log_variance / 2)
    return float(brentq(lambda x: np.average(ndtr(-x / deviation), weights=density) - tail, 0, 100))


class ExcessRange:
    """Scores how well a plan would show an unusual area. This is the part of the objective that has no prior.

    An excess shows if it is over `EXCESS` standard errors, and it can hardly be more than the area's population. The
    score is the log of that range in an area's worst published table. So a rare value counts as much as a common one,
    and a table gains nothing from noise that is lower but still swamps the whole area.
    """

    def __init__(self, study: PublicStudy, goals: Sequence[Goal], people: float) -> None:
        kinds = list(dict.fromkeys(goal.area for goal in goals if goal.published and goal.weight))
        # An excess may be in any area, and a table with more cells has more places for one.
        self._places = np.zeros((len(goals), len(kinds)))
        for number, goal in enumerate(goals):
            if goal.published and goal.weight:
                self._places[number, kinds.index(goal.area)] = goal.weight * np.log1p(goal.table.size)
        self._places /= self._places.sum(axis=0)
        areas = np.array([area_count(study, kind) for kind in kinds], float)
        weights = areas * [float(study.settings.publish.weights.get(kind, 1)) for kind in kinds]
        self._people, self._weights = people / areas, weights / (weights.sum() or 1.0)

    def of(self, standard_errors: Floats) -> Floats:
        """Return each plan's score, given its standard errors as [plan, goal]."""
        worst = (standard_errors**SHARPNESS @ self._places) ** (1 / SHARPNESS)
        return np.asarray(np.log1p(self._people / (EXCESS * worst)) @ self._weights)
