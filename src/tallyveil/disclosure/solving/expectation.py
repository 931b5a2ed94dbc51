"""The best fit in fractions: as near a prior as the sums allow, and drawn toward any that were shown with noise.

It minimises KL(x, prior) + the sum of (sum - target)^2 / (2 variance), within the ranges, one sum at a time.
With exact sums that is iterative proportional fitting.
"""

from typing import NamedTuple

import numpy as np

from tallyveil.arrays import Floats, Ints
from tallyveil.disclosure.solving.system import Lists, System, lists
from tallyveil.jit import kernel

LARGEST_STEP = 3.0


class Targets(NamedTuple):
    """For each sum. One that has no target has a precision of 0."""

    values: Floats
    precisions: Floats


def expected(system: System, prior: Floats, targets: Targets, passes: int) -> Floats:
    sums, values = system.sums, prior.copy()
    fit(lists(sums.matrix), sums.low, sums.high, targets, values, passes)
    return np.minimum(values, system.upper)


@kernel
def fit(rows: Lists, low: Ints, high: Ints, targets: Targets, values: Floats, passes: int) -> None:
    """`values` holds the prior, and is changed in place. `pull` is the log of all that a sum has scaled it by."""
    pull = np.zeros(len(low))
    for _ in range(passes):
        for row in range(len(low)):
            total = 0.0
            for at in range(rows.first[row], rows.first[row + 1]):
                total += values[rows.items[at]]
            if total < 1e-100:
                continue
            wanted = float(low[row])
            if low[row] < high[row]:
                precision = targets.precisions[row]
                step = (precision * (targets.values[row] - total) - pull[row]) / (1 + precision * total)
                step = min(step, LARGEST_STEP) if precision else step
                wanted = min(max(total * np.exp(min(step, 200.0)), wanted), high[row])
                pull[row] += np.log(max(wanted, 1e-100) / total)
            factor = wanted / total
            if factor != 1:
                for at in range(rows.first[row], rows.first[row + 1]):
                    values[rows.items[at]] *= factor
