"""Estimating a sum of one measured table's cells by kriging, with no prior on that sum.

The plain sum of many noisy cells is unbiased, but needlessly noisy where most are empty. So take the cells to be

    x = b e + d,    with Var(d) = OVERDISPERSION e + RELATIVE_VARIANCE e^2,

where e is the likely composition and the scale b is unknown. The best linear predictor of their sum that is unbiased
for every b is universal kriging (Goldberger, doi:10.1080/01621459.1962.10480665). For one cell it is the measurement
itself, and where the cells are large beside the noise it is their plain sum.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from tallyveil.arrays import Floats, Ints
from tallyveil.jit import kernel
from tallyveil.study.groupings import SparseCounts

OVERDISPERSION = 4.0  # people come in households
RELATIVE_VARIANCE = 1.0  # the squared coefficient of variation of a large cell's share
# An area's composition is shrunk toward its parent's, which counts as this many people. Its own released counts
# follow its noise, so trusting them more would bias the estimate.
SHRINKAGE = 200.0
OUTLIER = 4.0  # a squared residual beyond this many standard deviations is added to the cell's own variance
WEIGHT, SHIFT, NOISE, MISFIT = range(4)


def model_variance(counts: Floats) -> Floats:
    """Return the variance of a count that was not measured at all."""
    return OVERDISPERSION * (counts + 1) + RELATIVE_VARIANCE * counts**2


@kernel
def add_estimates(
    residuals: NDArray[Any],
    variances: Floats,
    target_of: Ints,
    regional: Floats,
    own: SparseCounts,
    parents: SparseCounts,
    parent_of: Ints,
    released: Floats,
    released_above: Floats,
    sums: Floats,
) -> None:
    """Add each node's estimates to `sums[part, node, target]`, weighted by their precision.

    The columns of `residuals` are cells of the measured table. Each lies in the target count `target_of`, which
    is sorted, and has the share `regional` of it in the whole region. `own` and `parents` are released counts by those
    columns, and `released` and `released_above` by target.
    """
    columns, parent, starts = len(target_of), -1, np.searchsorted(target_of, np.arange(released.shape[1] + 1))
    above, shares, noisy = np.empty(columns), np.empty(columns), np.empty(columns)
    for node in range(len(residuals)):
        if np.isfinite(variances[node]):
            if parent_of[node] != parent:
                parent = parent_of[node]
                _blend(regional, parents, parent, released_above[parent], target_of, above)
            _blend(above, own, node, released[node], target_of, shares)
            for column in range(columns):
                noisy[column] = residuals[node, column]
            for entry in range(own.starts[node], own.starts[node + 1]):
                noisy[own.cells[entry]] += own.counts[entry]
            for target in range(len(starts) - 1):
                cells = slice(starts[target], starts[target + 1])
                if cells.start < cells.stop:
                    count = released[node, target]
                    estimate, variance, from_noise = krige(noisy[cells], shares[cells], variances[node], count)
                    sums[WEIGHT, node, target] += 1 / variance
                    sums[SHIFT, node, target] += (estimate - count) / variance
                    sums[NOISE, node, target] += from_noise / variance**2
                    sums[MISFIT, node, target] += np.sqrt(max(variance - from_noise, 0.0)) / variance


@kernel
def krige(noisy: Floats, shares: Floats, noise: float, released: float) -> tuple[float, float, float]:
    """Return the sum's estimate, its variance, and the part of the variance that is noise.

    If the `shares` sum to less than 1, the rest is taken to be one more cell, which was not measured.
    """
    noise += 1e-12
    # The cells' variance depends on their sum, which may be far above the released one.
    fit, square, covered = 0.0, 0.0, 0.0
    for cell in range(len(noisy)):
        fit, square, covered = fit + shares[cell] * noisy[cell], square + shares[cell] ** 2, covered + shares[cell]
    size = max(released, fit / square, 1.0)
    rest = size * max(1 - covered, 0.0)
    # Each cell's own measurement gets a weight below 1, and the fitted scale accounts for the `remainder`.
    weighted, scaled, information = 0.0, 0.0, 0.0
    remainder, variance = rest, rest * (OVERDISPERSION + RELATIVE_VARIANCE * rest)
    weight_squared, cross, leverage_squared = 0.0, 0.0, 0.0
    for cell in range(len(noisy)):
        expected = size * shares[cell]
        prior = expected * (OVERDISPERSION + RELATIVE_VARIANCE * expected)
        prior += max((noisy[cell] - expected) ** 2 - OUTLIER**2 * (noise + prior), 0.0)
        precision = 1 / (prior + noise)
        weight, leverage = prior * precision, expected * precision
        weighted += weight * noisy[cell]
        scaled += leverage * noisy[cell]
        information += leverage * expected
        remainder += leverage * noise
        variance += weight * noise
        weight_squared += weight * weight
        cross += weight * leverage
        leverage_squared += leverage * leverage
    gain = remainder / information
    from_noise = noise * (weight_squared + 2 * gain * cross + gain * gain * leverage_squared)
    return weighted + gain * scaled, variance + gain * remainder, from_noise


@kernel
def _blend(prior: Floats, counts: SparseCounts, node: int, totals: Floats, target_of: Ints, shares: Floats) -> None:
    """Write in `shares` each column's share of its target in this node, shrunk toward the prior's."""
    for column in range(len(prior)):
        shares[column] = prior[column] * SHRINKAGE / (totals[target_of[column]] + SHRINKAGE)
    for entry in range(counts.starts[node], counts.starts[node + 1]):
        column = counts.cells[entry]
        shares[column] += counts.counts[entry] / (totals[target_of[column]] + SHRINKAGE)
