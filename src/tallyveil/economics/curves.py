"""The figures behind the charts of a choice."""

import numpy as np
import polars as pl

from tallyveil.economics.frontier import Frontier
from tallyveil.economics.welfare import Society
from tallyveil.report.choice_charts import COSTS

POINTS = 36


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
