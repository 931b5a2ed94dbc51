"""The one integer programme: whole numbers within limits, with chosen sums near their targets."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.sparse import block_array, eye_array, vstack
lazy from scipy.optimize import Bounds, LinearConstraint, milp

from tallyveil.arrays import Floats, Histograms, Ints, members_of

RELATIVE_GAP = 0.01


class Between(NamedTuple):
    sums: Histograms  # a row for each sum, with a 1 for each unknown in it
    lower: Floats
    upper: Floats


class Near(NamedTuple):
    sums: Histograms
    targets: Floats
    weights: Floats


def nearest_integers(between: Between, near: Near | None = None, seconds: float = np.inf) -> Ints | None:
    """Return non-negative integers within the limits, or None if there are none or time runs out.

    They minimise the weighted L1 distance of `near`'s sums from its targets. Each such sum is written as
    floor(target) + step + above - below, with 0 <= step <= 1, so that every vertex is an integer.
    """
    near = near or Near(between.sums[:0], np.zeros(0), np.zeros(0))
    free = np.flatnonzero(between.sums.T @ (between.upper == 0).astype(np.int64) == 0)
    binding = np.flatnonzero((between.lower > 0) | ((between.upper > 0) & (between.upper < np.inf)))
    result = np.zeros(between.sums.shape[1], np.int64)
    if not len(free):
        return None if (between.lower > 0).any() else result
    floor, one = np.floor(near.targets), eye_array(len(near.targets))
    step_cost = near.weights * (1 - 2 * (near.targets - floor))
    cost = np.concatenate([np.zeros(len(free)), step_cost, near.weights, near.weights])
    highest = np.full(len(cost), np.inf)
    highest[len(free) : len(free) + len(floor)] = 1
    matrix = block_array(
        [[between.sums[binding][:, free], None, None, None], [near.sums[:, free], -one, -one, one]], format="csr"
    )
    lower, upper = (np.concatenate([side[binding], floor]) for side in (between.lower, between.upper))
    solution = milp(
        cost,
        constraints=LinearConstraint(matrix.astype(float), lower, upper),
        integrality=np.where(np.arange(len(cost)) < len(free), 1, 0),
        bounds=Bounds(0, highest),
        options={"mip_rel_gap": RELATIVE_GAP, "time_limit": seconds},
    )
    if solution.x is None:
        return None
    result[free] = np.rint(solution.x[: len(free)])
    return result


def stacked_limits(blocks: Sequence[Between]) -> Between:
    sums, lower, upper = zip(*blocks, strict=True)
    return Between(vstack(sums, format="csr"), np.concatenate(lower), np.concatenate(upper))


def ones(items: int) -> Histograms:
    return members_of(np.zeros(items, np.int64), 1)
