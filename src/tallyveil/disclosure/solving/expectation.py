"""The expected value of each unknown: the fractional solution nearest to a prior that the published sums allow.

It minimises KL(x, prior) + the sum of (sum - target)^2 / (2 variance), with each sum inside its range, by coordinate
ascent on the dual (Bregman, 1967). If every sum is known exactly, that is iterative proportional fitting. It cannot use
`fit_proportionally`, since its sums are any sparse rows, and a range or a noisy target needs a multiplier.
"""

from typing import NamedTuple

import numpy as np

from tallyveil.arrays import Floats, Ints
from tallyveil.disclosure.solving.system import Lists, System, lists
from tallyveil.jit import kernel

LARGEST_STEP = 3.0


class Targets(NamedTuple):
    """The noisy value shown for each sum, and its precision. A sum with no target has a precision of 0."""

    values: Floats
    precisions: Floats


def expected(system: System, prior: Floats, targets: Targets, passes: int) -> Floats:
    sums, values = system.sums, prior.copy()
    fit(lists(sums.matrix), sums.low, sums.high, targets, values, passes)
    return np.minimum(values, system.upper)


@kernel
def fit(rows: Lists, low: Ints, high: Ints, targets: Targets, values: Floats, passes: int) -> None:
    """Change `values` in place from the prior to the fit. A sum's `multiplier` is the log of its scaling so far."""
    multiplier = np.zeros(len(low))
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
                step = (precision * (targets.values[row] - total) - multiplier[row]) / (1 + precision * total)
                step = min(step, LARGEST_STEP) if precision else step
                wanted = min(max(total * np.exp(min(step, 200.0)), wanted), high[row])
                multiplier[row] += np.log(max(wanted, 1e-100) / total)
            factor = wanted / total
            if factor != 1:
                for at in range(rows.first[row], rows.first[row + 1]):
                    values[rows.items[at]] *= factor
