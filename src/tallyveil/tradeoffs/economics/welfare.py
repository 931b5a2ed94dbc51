"""The epsilon at which a little more privacy loss costs society just what the added accuracy is worth."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import polars as pl
lazy from scipy.optimize import brentq

from tallyveil.errors import InputError, require_positive
from tallyveil.report.choice_charts import COSTS
from tallyveil.tradeoffs.economics.frontier import Frontier, Simulated

GRID, RESAMPLES = 120, 40
CERTAIN = 500  # The exponential of a larger epsilon would overflow.
IDENTITY_THEFT = 1400.0  # Abowd and Schmutte price a unit of epsilon at this mean cost in dollars.
POINTS = 36


class Group(NamedTuple):
    """People with like preferences."""

    name: str
    people: float
    privacy: float  # what one unit of epsilon costs each of them, in money
    accuracy: float  # the weight that each gives to squared error


def everyone(people: float, privacy: float = IDENTITY_THEFT) -> Group:
    """The whole population as one group, whose members share the harm of errors."""
    return Group("everyone", people, privacy, 1 / people)


@dataclass(frozen=True)
class Society:
    """Society's loss is K epsilon + B (squared error) / D, where K and B are sums over people.

    D is the size of error whose harm equals its face value. Without it the answer would depend on the unit of money.
    """

    groups: Sequence[Group]
    loss_scale: float
    privacy_factor: float = 1.0
    compounding: bool = False  # the cost of privacy goes as e^epsilon - 1, of which epsilon is the first term

    @property
    def privacy(self) -> float:
        return self.privacy_factor * sum(group.people * group.privacy for group in self.groups)

    @property
    def accuracy(self) -> float:
        return sum(group.people * group.accuracy for group in self.groups) / self.loss_scale

    def loss(self, frontier: Frontier, epsilon: float) -> float:
        exposure = math.expm1(min(epsilon, CERTAIN)) if self.compounding else epsilon
        return self.privacy * exposure - self.accuracy * frontier.accuracy(epsilon)

    def marginal_cost(self, epsilon: float) -> float:
        return self.privacy * (math.exp(min(epsilon, CERTAIN)) if self.compounding else 1)


def society_of(groups: Sequence[tuple[str, float, float, float]], loss_scale: float) -> Society:
    require_positive(loss_scale=loss_scale)
    society = Society([Group(*group) for group in groups], loss_scale)
    for group in society.groups:
        require_positive(people=group.people, privacy=group.privacy or 1, accuracy=group.accuracy or 1)
    if not society.accuracy:
        raise InputError("At least one group must care about accuracy.")
    return society


def optimum(society: Society, frontier: Frontier) -> float:
    """The best epsilon. A simulated frontier need not be concave, so a grid search comes before the root finder."""

    def net_gain(epsilon: float) -> float:
        return society.accuracy * frontier.slope(epsilon) - society.marginal_cost(epsilon)

    grid = np.geomspace(*frontier.span, GRID).tolist()
    if not society.privacy:
        return float(grid[-1])
    best = int(np.argmin([society.loss(frontier, epsilon) for epsilon in grid]))
    low, high = grid[max(best - 1, 0)], grid[min(best + 1, GRID - 1)]
    return float(brentq(net_gain, low, high, xtol=1e-14) if net_gain(low) > 0 > net_gain(high) else grid[best])


def decision(society: Society, frontier: Frontier, proposed: float | None) -> dict[str, Any]:
    """The optimum and how it moves with the assumptions, and the value of privacy that would make `proposed` best."""
    best = optimum(society, frontier)
    epsilon, people = proposed or best, sum(group.people for group in society.groups)
    implied = society.accuracy * frontier.slope(epsilon) / society.marginal_cost(epsilon) if society.privacy else None
    others = {
        "privacy is worth ten times as much": replace(society, privacy_factor=10),
        "privacy is worth a tenth as much": replace(society, privacy_factor=0.1),
        "the loss scale is 1,000 times as large": replace(society, loss_scale=1000 * society.loss_scale),
        "the loss scale is a hundredth as large": replace(society, loss_scale=society.loss_scale / 100),
        "the cost of privacy goes as e^epsilon - 1": replace(society, compounding=True),
    }
    rng = np.random.default_rng(0)
    again = (
        [optimum(society, frontier.resampled(rng)) for _ in range(RESAMPLES)] if isinstance(frontier, Simulated) else []
    )
    return {
        "epsilon": epsilon,
        "optimum": best,
        "optimum_standard_error": float(np.std(again, ddof=1)) if again else None,
        "at_end_of_range": best in frontier.span,
        "accuracy": frontier.accuracy(epsilon),
        "marginal_rate_of_transformation": frontier.slope(epsilon),
        "willingness_to_accept": society.marginal_cost(epsilon) / society.accuracy,
        "implied_privacy_value": None if implied is None else implied * society.privacy / people,
        "if": {words: optimum(other, frontier) for words, other in others.items()},
        "groups": [_stake(replace(society, groups=[group]), frontier, epsilon) for group in society.groups],
    }


def _stake(alone: Society, frontier: Frontier, epsilon: float) -> dict[str, Any]:
    (group,) = alone.groups
    return {
        "name": group.name,
        "would_choose": optimum(alone, frontier),
        "loss_each": alone.loss(frontier, epsilon) / group.people,
    }


def epsilons_around(best: float, span: tuple[float, float]) -> list[float]:
    return sorted({*np.geomspace(*span, POINTS).tolist(), best})


def cost_curves(society: Society, frontier: Frontier, best: float, span: tuple[float, float]) -> pl.DataFrame:
    rows = []
    for epsilon in epsilons_around(best, span):
        both, money = society.loss(frontier, epsilon), -society.accuracy * frontier.accuracy(epsilon)
        for name, cost in zip(COSTS, (both, both - money, money), strict=True):
            rows.append((name, epsilon, cost, epsilon == best and name == COSTS[0]))
    table = pl.DataFrame(rows, ["method", "epsilon", "cost", "is_best"], orient="row")
    return table.with_columns(pl.col("epsilon", "cost").round_sig_figs(4))
