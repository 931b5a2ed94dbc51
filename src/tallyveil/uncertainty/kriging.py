"""What one measured table says of a count that is a sum of its cells, with no prior on that count.

The plain sum of many noisy cells is unbiased, but needlessly noisy where most are empty. So take the cells to be

    x = b e + d,    with Var(d) = CLUMPING e + VARIATION e^2,

where e is the likely make-up and the scale b is unknown. The best linear predictor of their sum that is unbiased for
every b is universal kriging (Goldberger, doi 10.1080/01621459.1962.10480665). For one cell it is the measurement
itself, and where the cells are large beside the noise it is their plain sum.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from tallyveil.arrays import Floats, Ints
from tallyveil.jit import kernel
from tallyveil.study.groupings import SparseCounts

CLUMPING = 4.0  # people come in households
VARIATION = 1.0  # the squared coefficient of variation of a large cell's share
# In an area's make-up, that of the area above counts as this many people. An area's own released counts lean toward
# its noise, so trusting them more would bias the estimate.
SHRINKAGE = 200.0
OUTLIER = 4.0  # standard deviations. What lies beyond them is added to the cell's own variance
WEIGHT, SHIFT, NOISE, MISFIT = range(4)


def model_variance(counts: Floats) -> Floats:
    """Of a count that was not measured at all."""
    return CLUMPING * (counts + 1) + VARIATION * counts**2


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
    rises, and has the share `regional` of it in the whole region. `own` and `parents` are released counts by those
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
    """The sum's estimate, its variance, and the part of that which is noise.

    What the `shares` leave is one more cell, which was not measured.
    """
    noise += 1e-12
    # How far the cells stray depends on their sum, which may be far above the released one.
    fit, square, covered = 0.0, 0.0, 0.0
    for cell in range(len(noisy)):
        fit, square, covered = fit + shares[cell] * noisy[cell], square + shares[cell] ** 2, covered + shares[cell]
    size = max(released, fit / square, 1.0)
    rest = size * max(1 - covered, 0.0)
    # Each cell's own measurement is trusted in part. The fitted scale accounts for the `unsettled` remainder.
    trusted, scaled, information, unsettled, variance = 0.0, 0.0, 0.0, rest, rest * (CLUMPING + VARIATION * rest)
    trust_squared, trust_by_lever, lever_squared = 0.0, 0.0, 0.0
    for cell in range(len(noisy)):
        expected = size * shares[cell]
        spread = expected * (CLUMPING + VARIATION * expected)
        spread += max((noisy[cell] - expected) ** 2 - OUTLIER**2 * (noise + spread), 0.0)
        precision = 1 / (spread + noise)
        trust, lever = spread * precision, expected * precision
        trusted += trust * noisy[cell]
        scaled += lever * noisy[cell]
        information += lever * expected
        unsettled += lever * noise
        variance += trust * noise
        trust_squared += trust * trust
        trust_by_lever += trust * lever
        lever_squared += lever * lever
    gain = unsettled / information
    from_noise = noise * (trust_squared + 2 * gain * trust_by_lever + gain * gain * lever_squared)
    return trusted + gain * scaled, variance + gain * unsettled, from_noise


@kernel
def _blend(prior: Floats, counts: SparseCounts, node: int, totals: Floats, target_of: Ints, shares: Floats) -> None:
    """Each column's share of its target in this node, shrunk toward the prior's."""
    for column in range(len(prior)):
        shares[column] = prior[column] * SHRINKAGE / (totals[target_of[column]] + SHRINKAGE)
    for entry in range(counts.starts[node], counts.starts[node + 1]):
        column = counts.cells[entry]
        shares[column] += counts.counts[entry] / (totals[target_of[column]] + SHRINKAGE)
