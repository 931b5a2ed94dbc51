"""The two least-squares estimators, after the Census Bureau's 2020 TopDown (Abowd and others, arXiv:2204.08986)."""

from collections.abc import Callable, Iterator
from concurrent.futures import Executor
from dataclasses import dataclass

import numpy as np

from tallyveil.arrays import Floats, Ints
from tallyveil.estimate import least_squares
from tallyveil.estimate.estimator import Estimator, Fit, Splitter
from tallyveil.estimate.family import Family, Limits, Measured
from tallyveil.estimate.pooling import Pooled
from tallyveil.study.public import PublicStudy

SLACK = 0.1  # how far the second pass may move a total, as in the 2020 redistricting runs


def fit_in_passes(family: Family, fit: Callable[[Ints, Measured, Limits], Floats] = least_squares.fit) -> Floats:
    """Fit the children's totals, and then the other tables with those held. The root and the leaves get one pass."""
    _, _, parent, measured, limits, totals_first = family
    if not totals_first or measured.total_row < 0 or not measured.precision[measured.total_row].all():
        return fit(parent, measured, limits)
    is_total = (np.arange(len(measured.precision)) == measured.total_row)[:, None]
    totals = fit(parent, measured._replace(precision=measured.precision * is_total), limits).sum(axis=0)
    lower, upper = limits.lower.copy(), limits.upper.copy()
    lower[0], upper[0] = totals - SLACK, totals + SLACK
    rest = measured._replace(precision=measured.precision * ~is_total)
    return fit(parent, rest, limits._replace(lower=lower, upper=upper))


@dataclass(frozen=True)
class LeastSquares(Estimator):
    """TopDown's two passes of non-negative least squares, on measurements that are pooled up the tree.

    It has no prior and no settings.

    Examples:
        >>> tv.Study.example().simulate(estimator=tv.LeastSquares()).statement["estimator"]
        'least-squares'
    """

    name = "least-squares"
    pools_upward = True

    def splitter(self, study: PublicStudy, measurements: Pooled, depths: range, threads: Executor) -> Splitter:
        return InPasses(study)


@dataclass(frozen=True)
class TopDown(Estimator):
    """The US Census Bureau's TopDown algorithm, re-implemented from its published design.

    It has no settings of its own. The study's `[topdown]` section sets its passes and its rounding.

    Examples:
        >>> tv.Study.example().simulate(estimator=tv.TopDown()).statement["estimator"]
        'topdown'
    """

    name = "topdown"
    pools_upward = False

    def splitter(self, study: PublicStudy, measurements: Pooled, depths: range, threads: Executor) -> Splitter:
        return TopDownSplitter(study)


class InPasses(Splitter):
    def for_level(self, depth: int, families: Iterator[Family]) -> Fit:
        return fit_in_passes


class TopDownSplitter(InPasses):
    """Fits and rounds as the study's `[topdown]` section says."""

    def __init__(self, study: PublicStudy) -> None:
        super().__init__(study)
        self.totals_first, rounding = study.settings.topdown.totals_first, study.settings.topdown.rounding
        self.keeps_sums = rounding != "cells"
        names = study.settings.attributes if rounding is None else () if rounding == "cells" else rounding
        self.rounding_order = list(map(study.schema.variable, names))
