"""Intervals for counts and for ratios, and a word for how far a count can be relied on.

The least and the most that a count can be, by the rules alone.
"""

import math
from statistics import NormalDist
from typing import NamedTuple

import numpy as np
import polars as pl

from tallyveil.arrays import Bools, Floats, Histograms, Ints, histograms, row_sums
from tallyveil.study.invariants import tabulated
from tallyveil.study.public import PublicStudy
from tallyveil.study.rules import Rules
from tallyveil.study.schema import Table

MEASURED, ROUGH, MODELLED = "measured", "rough", "modelled"
NEGLIGIBLE = 1e-6  # a variance


def limits(study: PublicStudy, leaves: Histograms, members: Histograms, table: Table) -> tuple[Floats, Floats]:
    """As [area, cell], in any population that keeps the rules and has the same exact tables as `leaves`."""
    possible = study.rules.possible
    cell_of = study.schema.cells_in(table)[possible]
    least, most = _by_bounds(study.rules, members, cell_of, table.size)
    for rule in study.rules.invariants:
        meets = _meets(study.schema.grouping(rule.table)[possible], cell_of, (rule.table.size, table.size))
        within = meets.multiply(row_sums(meets)[:, None] == 1).tocsr()
        nodes, counts = study.tree.members(rule.depth), tabulated(study, leaves, rule).counts
        touches = members @ nodes.T
        inside = touches.copy()
        inside.data = (touches.data == row_sums(nodes)[touches.indices]).astype(np.int64)
        np.maximum(least, (inside @ (counts @ within)).toarray(), out=least)
        np.minimum(most, (touches.sign() @ (counts @ meets)).toarray(), out=most)
    return least, most


def _by_bounds(rules: Rules, members: Histograms, cell_of: Ints, cells: int) -> tuple[Floats, Floats]:
    classes, covers = rules.bound_classes()
    hard = [(bound, covered) for bound, covered in zip(rules.bounds, covers, strict=True) if not bound.soft]
    meets = _meets(classes, cell_of, (covers.shape[1], cells))
    # Class by class first, since bounds that each close a part of a cell may close all of it.
    room = np.full((members.shape[1], covers.shape[1]), np.inf)
    for bound, covered in hard:
        room[:, covered] = np.minimum(room[:, covered], bound.upper[:, None])
    least, most = np.zeros((members.shape[0], cells)), np.asarray(members @ room @ meets)
    for bound, covered in hard:
        is_met, is_wider = covered @ meets > 0, ~covered @ meets > 0
        if is_met.sum() == 1:
            least[:, is_met] = np.maximum(least[:, is_met], np.asarray(members @ bound.lower)[:, None])
        most[:, ~is_wider] = np.minimum(most[:, ~is_wider], np.asarray(members @ bound.upper)[:, None])
    return least, most


def _meets(group_of: Ints, cell_of: Ints, shape: tuple[int, int]) -> Histograms:
    """As [group, cell of the table]: 1 where they share a possible cell."""
    return histograms(group_of, cell_of, np.ones_like(cell_of), shape).sign()


class Estimates(NamedTuple):
    """Of true counts, with no prior on them, as [area, cell]."""

    values: Floats
    variances: Floats
    is_modelled: Bools  # most of the variance is a model's, for want of measurements


def multiplier(level: float, *, is_pure: bool) -> float:
    """Standard errors on each side. A sum of geometric noises lies between a Laplace and a normal distribution."""
    normal = NormalDist().inv_cdf((1 + level) / 2)
    return max(normal, -math.log(1 - level) / math.sqrt(2)) if is_pure else normal


def margins(variances: Floats, times: float) -> Floats:
    """Noise comes in whole numbers, so a margin that falls just short of one must reach it."""
    plain = times * np.sqrt(variances) * (variances > NEGLIGIBLE)
    return np.maximum(plain, np.floor(plain + 0.5))


def count_interval(
    true: Estimates, times: float, least: Floats | float = 0.0, most: Floats | float = np.inf
) -> tuple[Floats, Floats]:
    centre, reach = _within(true, times, least, most)
    return np.maximum(np.ceil(centre - reach - 1e-6), least), np.minimum(np.floor(centre + reach + 1e-6), most)


def _within(true: Estimates, times: float, least: Floats | float, most: Floats | float) -> tuple[Floats, Floats]:
    """The likeliest allowed count, and how far from it the likelihood ratio reaches.

    Merely cutting the interval of an estimate far below 0 would leave "0 to 0", as if the count were certain.
    """
    centre = np.clip(true.values, least, most)
    beyond = np.abs(true.values - centre)
    return centre, np.hypot(beyond, margins(true.variances, times)) - beyond


def ratio_interval(
    above: Estimates, below: Estimates, covariance: Floats | float, times: float
) -> tuple[Floats, Floats]:
    """Fieller's: each r from 0 up for which `above` less r times `below` could be 0."""
    (numerator, top), bottom = _within(above, times, 0.0, np.inf), margins(below.variances, times)
    correlation = np.clip(covariance / np.sqrt(above.variances * below.variances), -1, 1)
    # Such r are where  a r^2 - 2 b r + c  is not above 0.
    a, c = below.values**2 - bottom**2, numerator**2 - top**2
    b = numerator * below.values - correlation * top * bottom
    # This is b^2 - a c, without the large terms that cancel.
    across, along = numerator * bottom, below.values * top
    square = across**2 + along**2 - 2 * correlation * across * along - (1 - correlation**2) * (top * bottom) ** 2
    root = np.sqrt(np.maximum(square, 0))
    with np.errstate(divide="ignore", invalid="ignore"):
        low = np.where((c > 0) & (b + root > 0), c / (b + root), 0)
        return low, np.where((a > 0) & (below.values > 0), np.maximum((b + root) / a, 0), np.inf)


def reliability(counts: Ints, true: Estimates) -> pl.Series:
    """Laid flat. Where the standard error is beyond the count, the count is mostly what the estimator expected."""
    errors = np.sqrt(true.variances)
    rank = np.where(true.is_modelled, 2, 1 * (errors > np.maximum(counts / 4, 1)) + (errors > np.maximum(counts, 2)))
    return pl.Series("reliability", [MEASURED, ROUGH, MODELLED]).gather(rank.ravel())
