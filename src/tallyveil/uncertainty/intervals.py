"""Intervals for counts and ratios, the limits that the rules put on them, and the reliability of a count."""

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
NEGLIGIBLE = 1e-6  # a variance below this is taken to be 0


class Estimates(NamedTuple):
    """Estimates of the true counts that put no prior on them, as [area, cell]."""

    values: Floats
    variances: Floats
    is_modelled: Bools  # most of the variance is a model's, for want of measurements


def multiplier(level: float, *, is_pure: bool) -> float:
    """Return `z`, the standard errors on each side. Summed geometric noise lies between Laplace and normal."""
    normal = NormalDist().inv_cdf((1 + level) / 2)
    return max(normal, -math.log(1 - level) / math.sqrt(2)) if is_pure else normal


def half_widths(variances: Floats, z: float) -> Floats:
    """Return `z` standard errors. Noise is an integer, so a width that falls just short of one is rounded up."""
    plain = z * np.sqrt(variances) * (variances > NEGLIGIBLE)
    return np.maximum(plain, np.floor(plain + 0.5))


def count_interval(
    true: Estimates, z: float, least: Floats | float = 0.0, most: Floats | float = np.inf
) -> tuple[Floats, Floats]:
    centre, reach = _within(true, z, least, most)
    return np.maximum(np.ceil(centre - reach - 1e-6), least), np.minimum(np.floor(centre + reach + 1e-6), most)


def _within(true: Estimates, z: float, least: Floats | float, most: Floats | float) -> tuple[Floats, Floats]:
    """Return the likeliest allowed count, and the half-width of its likelihood-ratio interval.

    Merely cutting the interval of an estimate far below 0 would leave "0 to 0", as if the count were certain.
    """
    centre = np.clip(true.values, least, most)
    beyond = np.abs(true.values - centre)
    return centre, np.hypot(beyond, half_widths(true.variances, z)) - beyond


def ratio_interval(above: Estimates, below: Estimates, covariance: Floats | float, z: float) -> tuple[Floats, Floats]:
    """Return Fieller's (1954) interval: every r >= 0 for which `above` less r times `below` could be 0."""
    (numerator, top), bottom = _within(above, z, 0.0, np.inf), half_widths(below.variances, z)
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
    """Label each count, flattened. One whose standard error exceeds it is mostly what the estimator expected."""
    errors = np.sqrt(true.variances)
    rank = np.where(true.is_modelled, 2, 1 * (errors > np.maximum(counts / 4, 1)) + (errors > np.maximum(counts, 2)))
    return pl.Series("reliability", [MEASURED, ROUGH, MODELLED]).gather(rank.ravel())


def limits(study: PublicStudy, leaves: Histograms, members: Histograms, table: Table) -> tuple[Floats, Floats]:
    """Return the least and the most for each [area, cell], given the study's rules and the invariants of `leaves`."""
    possible = study.rules.possible
    cell_of = study.schema.cells_in(table)[possible]
    least, most = _by_bounds(study.rules, members, cell_of, table.size)
    for rule in study.rules.invariants:
        overlaps = _overlaps(study.schema.grouping(rule.table)[possible], cell_of, (rule.table.size, table.size))
        within = overlaps.multiply(row_sums(overlaps)[:, None] == 1).tocsr()
        nodes, counts = study.tree.members(rule.depth), tabulated(study, leaves, rule).counts
        touches = members @ nodes.T
        inside = touches.copy()
        inside.data = (touches.data == row_sums(nodes)[touches.indices]).astype(np.int64)
        np.maximum(least, (inside @ (counts @ within)).toarray(), out=least)
        np.minimum(most, (touches.sign() @ (counts @ overlaps)).toarray(), out=most)
    return least, most


def _by_bounds(rules: Rules, members: Histograms, cell_of: Ints, cells: int) -> tuple[Floats, Floats]:
    classes, covers = rules.bound_classes()
    hard = [(bound, covered) for bound, covered in zip(rules.bounds, covers, strict=True) if not bound.soft]
    overlaps = _overlaps(classes, cell_of, (covers.shape[1], cells))
    # Bound each class first, since bounds that each close a part of a cell may close all of it.
    room = np.full((members.shape[1], covers.shape[1]), np.inf)
    for bound, covered in hard:
        room[:, covered] = np.minimum(room[:, covered], bound.upper[:, None])
    least, most = np.zeros((members.shape[0], cells)), np.asarray(members @ room @ overlaps)
    for bound, covered in hard:
        is_met, is_wider = covered @ overlaps > 0, ~covered @ overlaps > 0
        if is_met.sum() == 1:
            least[:, is_met] = np.maximum(least[:, is_met], np.asarray(members @ bound.lower)[:, None])
        most[:, ~is_wider] = np.minimum(most[:, ~is_wider], np.asarray(members @ bound.upper)[:, None])
    return least, most


def _overlaps(group_of: Ints, cell_of: Ints, shape: tuple[int, int]) -> Histograms:
    """Return a matrix of [group, cell of the table], with a 1 where they share a cell that is not a structural zero."""
    return histograms(group_of, cell_of, np.ones_like(cell_of), shape).sign()
