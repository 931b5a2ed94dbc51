"""Random small families that are known to have a solution."""

import numpy as np

from tallyveil.estimate.family import Limits, Measured
from tallyveil.study.groupings import Queries


def random_family(seed, *, root=False, spread=30.0):
    """(parent, measured, limits, truth), with precisions up to `spread` times apart."""
    rng = np.random.default_rng(seed)
    shape = rng.integers(2, 5, 3)
    children = 1 if root else int(rng.integers(2, 7))
    a, b, c = np.indices(shape).reshape(3, -1)
    truth = rng.poisson(rng.gamma(0.4, 8, (len(a), children)))
    truth *= (rng.random((shape[0], children)) < 0.7)[a]
    truth[0, 0] += 1
    cells = np.arange(len(a)) if root else np.flatnonzero(truth.sum(axis=1))
    truth = truth[cells]

    def rows_and_sums(groupings):
        rows = Queries(groupings, [grouping.max() + 1 for grouping in groupings]).rows(cells)
        sums = np.zeros((len(rows.queries), children))
        np.add.at(sums, rows.of_cell, truth[:, None, :])
        return rows, sums

    rows, sums = rows_and_sums([0 * a, a, c, b * shape[2] + c, np.arange(len(a))])
    by_table = spread ** rng.random((5, 1)) * rng.uniform(0.5, 2, (5, children)) / spread
    precision = by_table.repeat(np.diff(rows.starts), axis=0)
    measured = Measured(rows.of_cell, np.rint(rng.normal(sums, precision**-0.5)), precision, 0)

    rows, sums = rows_and_sums([0 * a, a, a * shape[1] + b])
    sums = sums[: rows.starts[2]]
    lower = np.where(rng.random(sums.shape) < 0.4, np.maximum(sums - rng.integers(0, 3, sums.shape), 0), 0)
    upper = np.where(rng.random(sums.shape) < 0.4, sums + rng.integers(0, 2, sums.shape), np.inf)
    parent = np.zeros(0, np.int64) if root else truth.sum(axis=1)
    return parent, measured, Limits(rows.of_cell, lower, upper), truth
