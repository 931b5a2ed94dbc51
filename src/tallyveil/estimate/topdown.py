"""How the Census Bureau's 2020 TopDown splits a family. A re-implementation from its published design."""

from collections.abc import Callable, Iterator, Sequence

import numpy as np

from tallyveil.arrays import Floats, Ints
from tallyveil.estimate import least_squares
from tallyveil.estimate.estimator import Estimator, Fit
from tallyveil.estimate.family import Family, Limits, Measured
from tallyveil.study.schema import Table
from tallyveil.study.study import Study

SLACK = 0.1  # how far the second pass may move a total, as in the 2020 redistricting runs


def fit_in_passes(family: Family, fit: Callable[[Ints, Measured, Limits], Floats] = least_squares.fit) -> Floats:
    """Fit the children's totals and then, holding those, everything else. The root and the leaves get one pass."""
    _, _, parent, measured, limits, totals_first = family
    if not totals_first or measured.total_row < 0 or not measured.precision[measured.total_row].all():
        return fit(parent, measured, limits)
    is_total = (np.arange(len(measured.precision)) == measured.total_row)[:, None]
    totals = fit(parent, measured._replace(precision=measured.precision * is_total), limits).sum(axis=0)
    lower, upper = limits.lower.copy(), limits.upper.copy()
    lower[0], upper[0] = totals - SLACK, totals + SLACK
    rest = measured._replace(precision=measured.precision * ~is_total)
    return fit(parent, rest, limits._replace(lower=lower, upper=upper))


class LeastSquares(Estimator):
    """TopDown's two passes, on measurements that are pooled upward."""

    pools_upward = True

    def for_level(self, depth: int, families: Iterator[Family]) -> Fit:
        return fit_in_passes


class TopDown(LeastSquares):
    """With no pooling, and the passes and the rounding that the study's `[topdown]` asks for."""

    pools_upward = False

    def __init__(self, study: Study, tables: Sequence[Table]) -> None:
        super().__init__(study, tables)
        self.totals_first, rounding = study.settings.topdown.totals_first, study.settings.topdown.rounding
        self.keeps_sums = rounding != "cells"
        names = study.settings.attributes if rounding is None else () if rounding == "cells" else rounding
        self.rounding_order = list(map(study.schema.variable, names))
