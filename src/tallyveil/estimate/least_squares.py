"""Non-negative least squares for one family, by block coordinate descent.

    minimise    sum over rows and children of  precision * (row sum - noisy)^2
    subject to  x >= 0,   each cell's children sum to the parent,   lower <= row sum <= upper

Each step minimises over one cell in all the children at once. The cells are shuffled for each sweep, so the number of
sweeps depends on the ratio of the tables' precisions and not on their size.

Limits, and tables measured far better than the cells, would make that ratio large. Those rows, `admm`, use the
alternating direction method of multipliers (Boyd and others, doi:10.1561/2200000016). The row's term is replaced by rho
* (row sum - centre)^2 with a moderate penalty `rho`, and the centre moves until the two have the same gradient.
"""

from typing import NamedTuple

import numpy as np

from tallyveil.arrays import Bools, Floats, Ints
from tallyveil.estimate.family import Limits, Measured
from tallyveil.jit import kernel
from tallyveil.proportional_fitting import add_up_layers

TOLERANCE = 0.005  # people
MAX_SWEEPS = 3000
# A row's residual lags if it is over IMBALANCE times the largest move, and over SHRINKING times its earlier value.
IMBALANCE, SHRINKING = 3.0, 0.6
MAX_BOOST = 1e12
PERIOD = 16  # sweeps between adjustments of the penalties, and between visits to every cell
LIMIT_PENALTY = 1.5  # times the curvature of the measured terms


class Terms(NamedTuple):
    """The objective's terms: the measured rows and then the limited ones. All but `rows` are [row, child]."""

    rows: Ints  # [cell, layer]
    target: Floats
    weight: Floats
    low: Floats
    high: Floats


def fit(parent: Ints, measured: Measured, limits: Limits, tolerance: float = TOLERANCE) -> Floats:
    """Return the children's histograms as [cell, child]."""
    return _fit(parent, measured, limits, tolerance)


@kernel
def _fit(parent: Ints, measured: Measured, limits: Limits, tolerance: float) -> Floats:
    noisy, total_row = measured.noisy, measured.total_row
    allowed = allowed_cells(limits)
    size = np.maximum(noisy[total_row], 0.0) + 1.0 if total_row >= 0 else np.ones(noisy.shape[1])
    x = _proportional(parent, allowed, size)
    terms = _terms(measured, limits)
    rows, sums = terms.rows, add_up_layers(x, terms.rows, np.zeros(terms.target.shape))
    rho, slowness = _penalties(rows, terms.weight, terms.low)
    admm = np.flatnonzero((rho != terms.weight).sum(axis=1))
    centre = np.where(terms.weight > 0, terms.target, sums)
    gradient = rho * (sums - centre)
    variance, multiplier = _variances(rows, rho, allowed), np.zeros(len(x))
    order, active, most_boost = np.arange(len(x)), len(x), 1.0
    residuals, boost = np.zeros((2, *centre.shape)), np.ones(centre.shape)  # now, and when last rebalanced
    for sweep in range(MAX_SWEEPS):
        is_full, before = active == len(x), gradient[admm]
        _shuffle(order[:active], sweep)
        moved, active = _sweep(order[:active], parent, rows, rho, variance, x, gradient, multiplier)
        # A row whose cells were all skipped cannot respond, so moving its centre would overshoot.
        changed = admm if is_full else admm[(gradient[admm] != before).sum(axis=1) > 0]
        residual = _update_centres(changed, terms, rho, centre, gradient, residuals[0])
        settled = max(moved * slowness * most_boost, residual) < tolerance
        if settled and is_full:
            break
        lagging = max(IMBALANCE * moved, tolerance)
        if sweep and sweep % PERIOD == 0 and _rebalance(admm, lagging, residuals, boost, rho, centre, gradient):
            variance, most_boost = _variances(rows, rho, allowed), boost.max()
        # Most cells of a large schema stay empty, so those that did not move are skipped for a few sweeps.
        if settled or 4 * active > len(x) or sweep % PERIOD == PERIOD - 1:
            active = len(x)
    return x


@kernel
def allowed_cells(limits: Limits) -> Bools:
    """Return whether each [cell, child] may be positive, which it may unless an upper limit of 0 covers it."""
    limit_rows, _, upper = limits
    allowed = np.ones((len(limit_rows), upper.shape[1]), np.bool_)
    for cell in range(len(limit_rows)):
        for row in limit_rows[cell]:
            if row < len(upper):
                for child in range(upper.shape[1]):
                    allowed[cell, child] &= upper[row, child] > 0
    return allowed


@kernel
def _proportional(parent: Ints, allowed: Bools, size: Floats) -> Floats:
    """Share the parent out by size. This starting point also decides whatever the measurements leave open."""
    x = np.zeros(allowed.shape)
    for cell in range(len(parent)):
        total_size = 0.0
        for child in range(len(size)):
            total_size += size[child] * allowed[cell, child]
        for child in range(len(size)):
            x[cell, child] = parent[cell] * size[child] * allowed[cell, child] / total_size
    return x


@kernel
def _terms(measured: Measured, limits: Limits) -> Terms:
    """Stack the measured and the limited rows, leaving out layers that neither measure nor limit anything."""
    (measured_rows, noisy, precision, _), (limit_rows, lower, upper) = measured, limits
    first, children = noisy.shape
    shape = (first + len(lower), children)
    target, weight, low, high = (np.zeros(shape), np.zeros(shape), np.full(shape, -np.inf), np.full(shape, np.inf))
    matters = np.zeros(len(target), np.bool_)
    for child in range(children):
        for row in range(first):
            target[row, child], weight[row, child] = noisy[row, child], precision[row, child]
            matters[row] |= precision[row, child] > 0
        for row in range(len(lower)):
            if lower[row, child] > 0 or 0 < upper[row, child] < np.inf:
                low[first + row, child], high[first + row, child] = lower[row, child], upper[row, child]
                matters[first + row] = True
    tables = measured_rows.shape[1]
    rows = np.empty((len(limit_rows), tables + limit_rows.shape[1]), np.int64)
    kept = 0
    for layer in range(rows.shape[1]):
        needed = False
        for cell in range(len(rows)):
            row = measured_rows[cell, layer] if layer < tables else first + limit_rows[cell, layer - tables]
            rows[cell, kept] = row
            needed |= row < len(matters) and matters[row]
        kept += needed
    return Terms(rows[:, :kept].copy(), target, weight, low, high)


@kernel
def _penalties(rows: Ints, weight: Floats, low: Floats) -> tuple[Floats, float]:
    """Return each row's penalty, and the factor by which a sweep's moves understate the distance left to go.

    A row that needs no ADMM keeps its own weight. The choice affects only the speed of convergence.
    """
    members = np.zeros(len(weight))
    for row in rows.ravel():
        members[row] += 1
    groups = np.zeros(rows.shape[1])
    for cell in range(len(rows)):
        for layer in range(rows.shape[1]):
            groups[layer] += 1 / members[rows[cell, layer]]
    rho, slowness = weight.copy(), 1.0
    for child in range(weight.shape[1]):
        # A table's rows share one weight. `fine` is the weight on single cells, or on the finest table's rows.
        fine, most_groups = 0.0, 1.0
        for layer, row in enumerate(rows[0]):
            fine += weight[row, child] * groups[layer]
            most_groups = max(most_groups, groups[layer] * (weight[row, child] > 0))
        fine /= most_groups
        for strong in range(len(weight)):
            if weight[strong, child] > 2 * fine:
                rho[strong, child] = np.sqrt(weight[strong, child] * fine)
        curvature = 0.0
        for row in rows[0]:
            curvature += rho[row, child]
        if fine > 0:
            slowness = max(slowness, curvature / fine)
        else:
            curvature = weight.max() if weight.any() else 1.0
        for limited in range(len(weight)):
            if low[limited, child] > -np.inf:
                rho[limited, child] = LIMIT_PENALTY * curvature / np.sqrt(members[limited])
    return rho, slowness


@kernel
def _variances(rows: Ints, rho: Floats, allowed: Bools) -> Floats:
    """Return each cell's variance given the other cells, which is 1 / curvature, or 0 if it must stay empty."""
    variance: Floats = np.full(allowed.shape, max(1e-9 * rho.max(), 1e-100))
    for cell in range(len(variance)):
        for row in rows[cell]:
            for child in range(variance.shape[1]):
                variance[cell, child] += rho[row, child]
    return allowed / variance


@kernel
def _shuffle(order: Ints, sweep: int) -> None:
    """Shuffle in place, with a generator seeded by the sweep's number so that results repeat."""
    state = sweep + 1
    for last in range(len(order) - 1, 0, -1):
        state = state * 6364136223846793005 + 1442695040888963407
        other = (state >> 32 & 0xFFFFFFFF) * (last + 1) >> 32
        order[last], order[other] = order[other], order[last]


@kernel
def _sweep(
    order: Ints,
    parent: Ints,
    rows: Ints,
    rho: Floats,
    variance: Floats,
    x: Floats,
    gradient: Floats,
    multiplier: Floats,
) -> tuple[float, int]:
    """Update each cell once. Return the largest move and how many cells moved, and put those first in `order`."""
    children = x.shape[1]
    step = np.empty(children)  # holds the cell's gradient, then its unconstrained minimum, and then its move
    largest, active = 0.0, 0
    for turn in range(len(order)):
        cell = order[turn]
        for child in range(children):
            step[child] = 0.0
        for layer in range(rows.shape[1]):
            row = rows[cell, layer]
            for child in range(children):
                step[child] += gradient[row, child]
        for child in range(children):
            step[child] = x[cell, child] - step[child] * variance[cell, child]
        if len(parent):
            multiplier[cell] = _parent_multiplier(step, variance, cell, parent[cell], multiplier[cell])
        moved = 0.0
        for child in range(children):
            new = max(0.0, step[child] - multiplier[cell] * variance[cell, child])
            step[child] = new - x[cell, child]
            x[cell, child] = new
            moved = max(moved, abs(step[child]))
        if moved > 0:
            largest = max(largest, moved)
            order[turn], order[active] = order[active], cell
            active += 1
            for layer in range(rows.shape[1]):
                row = rows[cell, layer]
                for child in range(children):
                    gradient[row, child] += rho[row, child] * step[child]
    return largest, active


@kernel
def _parent_multiplier(unconstrained: Floats, variance: Floats, cell: int, total: int, multiplier: float) -> float:
    """Solve  sum of max(0, unconstrained - multiplier * variance) = total  by Newton's method."""
    previous = -1
    for _ in range(len(unconstrained) + 3):
        summed, slope, positives = 0.0, 0.0, 0
        for child in range(len(unconstrained)):
            is_positive = unconstrained[child] > multiplier * variance[cell, child]
            summed += unconstrained[child] * is_positive
            slope += variance[cell, child] * is_positive
            positives += is_positive
        if positives == previous:
            break
        if positives == 0:
            summed, slope, positives = unconstrained.sum(), variance[cell].sum(), -1
        multiplier, previous = (summed - total) / slope, positives
    return multiplier


@kernel
def _rebalance(
    admm: Ints, lagging: float, residuals: Floats, boost: Floats, rho: Floats, centre: Floats, gradient: Floats
) -> bool:
    """Raise the penalty of each row whose residual lags, and lower it again afterwards. Return whether any changed.

    Where noise dwarfs the counts, a centre has far to go before any cell responds, and a higher penalty gets it there
    sooner. The centres are moved so that the gradients stay the same.
    """
    changed = False
    for row in admm:
        for child in range(centre.shape[1]):
            residual, earlier = residuals[0, row, child], residuals[1, row, child]
            residuals[1, row, child] = residual
            if residual > max(lagging, SHRINKING * earlier) and boost[row, child] < MAX_BOOST:
                factor = 4.0
            elif residual * IMBALANCE < lagging and boost[row, child] > 1:
                factor = 0.5
            else:
                continue
            centre[row, child] += (1 - 1 / factor) * gradient[row, child] / rho[row, child]
            rho[row, child] *= factor
            boost[row, child] *= factor
            changed = True
    return changed


@kernel
def _update_centres(
    admm: Ints, terms: Terms, rho: Floats, centre: Floats, gradient: Floats, residuals: Floats
) -> float:
    """Take the ADMM step: move each centre by its row's primal residual. Return the largest residual."""
    _, target, weight, low, high = terms
    largest = 0.0
    for row in admm:
        for child in range(centre.shape[1]):
            k, w = rho[row, child], weight[row, child]
            if k > 0:
                offset = gradient[row, child] / k
                total = centre[row, child] + offset
                best = (w * target[row, child] + k * (total + offset)) / (w + k)
                residual = min(max(best, low[row, child]), high[row, child]) - total
                centre[row, child] += residual
                gradient[row, child] -= k * residual
                residuals[row, child] = abs(residual)
                largest = max(largest, abs(residual))
    return largest
