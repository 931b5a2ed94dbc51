"""Non-negative least squares for one family.

    minimise    sum over rows and children of  precision * (row sum - noisy)^2
    subject to  x >= 0,   each cell's children sum to the parent,   lower <= row sum <= upper

Each step re-shares one cell among all the children, exactly. With the cells in a fresh random
order each sweep, the number of sweeps follows the ratio of the tables' precisions, not their size.

Limits, and tables measured far better than the cells, would make that ratio large. Such a row is
*steered* (the alternating direction method of multipliers): it pulls with a moderate `stiffness`
toward an `aim`, which moves after each sweep until the pull is that of the real term.
"""

from typing import NamedTuple

import numpy as np

from tallyveil.arrays import Bools, Floats, Ints
from tallyveil.estimate.family import Limits, Measured
from tallyveil.jit import kernel
from tallyveil.proportional_fitting import add_up_layers

TOLERANCE = 0.005  # people
MAX_SWEEPS = 3000
IMBALANCE, SHRINKING = 3.0, 0.6  # a gap lags if it is this many times the largest move, and this much of what it was
MAX_BOOST = 1e12
REST = 16  # sweeps
LIMIT_STIFFNESS = 1.5  # times the curvature of the measured terms


class Terms(NamedTuple):
    """The measured rows and then the limited ones, each array but the first as [row, child]."""

    rows: Ints  # [cell, layer]
    target: Floats
    weight: Floats
    low: Floats
    high: Floats


def fit(parent: Ints, measured: Measured, limits: Limits, tolerance: float = TOLERANCE) -> Floats:
    """The children's histograms as [cell, child]."""
    return _fit(parent, *measured, *limits, tolerance)


@kernel
def _fit(
    parent: Ints,
    measured_rows: Ints,
    noisy: Floats,
    precision: Floats,
    total_row: int,
    limit_rows: Ints,
    lower: Floats,
    upper: Floats,
    tolerance: float,
) -> Floats:
    allowed = allowed_cells(limit_rows, upper)
    size = np.maximum(noisy[total_row], 0.0) + 1.0 if total_row >= 0 else np.ones(noisy.shape[1])
    x = _proportional(parent, allowed, size)
    terms = _terms(measured_rows, noisy, precision, limit_rows, lower, upper)
    rows, sums = terms.rows, add_up_layers(x, terms.rows, np.zeros(terms.target.shape))
    stiffness, slowness = _stiffness(rows, terms.weight, terms.low)
    steered = np.flatnonzero((stiffness != terms.weight).sum(axis=1))
    aim = np.where(terms.weight > 0, terms.target, sums)
    pull = stiffness * (sums - aim)
    give, price = _give(rows, stiffness, allowed), np.zeros(len(x))
    order, busy, most_boost = np.arange(len(x)), len(x), 1.0
    gaps, boost = np.zeros((2, *aim.shape)), np.ones(aim.shape)  # the last gaps, and those at the last rebalancing
    for sweep in range(MAX_SWEEPS):
        whole, before = busy == len(x), pull[steered]
        _shuffle(order[:busy], sweep)
        moved, busy = _sweep(order[:busy], parent, rows, stiffness, give, x, pull, price)
        # A row whose cells are all resting cannot respond, so steering it would overshoot.
        awake = steered if whole else steered[(pull[steered] != before).sum(axis=1) > 0]
        gap = _steer(awake, terms, stiffness, aim, pull, gaps[0])
        settled = max(moved * slowness * most_boost, gap) < tolerance
        if settled and whole:
            break
        lagging = max(IMBALANCE * moved, tolerance)
        if sweep and sweep % REST == 0 and _rebalance(steered, terms, lagging, gaps, boost, stiffness, aim, pull):
            give, most_boost = _give(rows, stiffness, allowed), boost.max()
        # Most cells of a large schema stay empty, so those that did not move sit out the next few sweeps.
        if settled or 4 * busy > len(x) or sweep % REST == REST - 1:
            busy = len(x)
    return x


@kernel
def allowed_cells(limit_rows: Ints, upper: Floats) -> Bools:
    """Which cells each child may have anyone in."""
    allowed = np.ones((len(limit_rows), upper.shape[1]), np.bool_)
    for cell in range(len(limit_rows)):
        for row in limit_rows[cell]:
            if row < len(upper):
                for child in range(upper.shape[1]):
                    allowed[cell, child] &= upper[row, child] > 0
    return allowed


@kernel
def _proportional(parent: Ints, allowed: Bools, size: Floats) -> Floats:
    """The starting point, which also settles whatever the measurements leave open."""
    x = np.zeros(allowed.shape)
    for cell in range(len(parent)):
        room = 0.0
        for child in range(len(size)):
            room += size[child] * allowed[cell, child]
        for child in range(len(size)):
            x[cell, child] = parent[cell] * size[child] * allowed[cell, child] / room
    return x


@kernel
def _terms(
    measured_rows: Ints, noisy: Floats, precision: Floats, limit_rows: Ints, lower: Floats, upper: Floats
) -> Terms:
    """Layers that neither measure nor limit anything are left out."""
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
def _stiffness(rows: Ints, weight: Floats, low: Floats) -> tuple[Floats, float]:
    """Each row's stiffness, and by what factor a sweep's moves understate the distance left to go.

    A row that is not steered keeps its own weight. The choice affects only the speed of convergence.
    """
    members = np.zeros(len(weight))
    for row in rows.ravel():
        members[row] += 1
    groups = np.zeros(rows.shape[1])
    for cell in range(len(rows)):
        for layer in range(rows.shape[1]):
            groups[layer] += 1 / members[rows[cell, layer]]
    stiffness, slowness = weight.copy(), 1.0
    for child in range(weight.shape[1]):
        # A table's rows share one weight. `fine` is the weight on single cells, or on the nearest thing to them.
        fine, most_groups = 0.0, 1.0
        for layer, row in enumerate(rows[0]):
            fine += weight[row, child] * groups[layer]
            most_groups = max(most_groups, groups[layer] * (weight[row, child] > 0))
        fine /= most_groups
        for strong in range(len(weight)):
            if weight[strong, child] > 2 * fine:
                stiffness[strong, child] = np.sqrt(weight[strong, child] * fine)
        curvature = 0.0
        for row in rows[0]:
            curvature += stiffness[row, child]
        if fine > 0:
            slowness = max(slowness, curvature / fine)
        else:
            curvature = weight.max() if weight.any() else 1.0
        for limited in range(len(weight)):
            if low[limited, child] > -np.inf:
                stiffness[limited, child] = LIMIT_STIFFNESS * curvature / np.sqrt(members[limited])
    return stiffness, slowness


@kernel
def _give(rows: Ints, stiffness: Floats, allowed: Bools) -> Floats:
    """How far a cell moves under a unit of pull: 1 / curvature, and 0 where it must stay empty."""
    give: Floats = np.full(allowed.shape, max(1e-9 * stiffness.max(), 1e-100))
    for cell in range(len(give)):
        for row in rows[cell]:
            for child in range(give.shape[1]):
                give[cell, child] += stiffness[row, child]
    return allowed / give


@kernel
def _shuffle(order: Ints, sweep: int) -> None:
    """The same shuffles in every run, so that results repeat."""
    state = sweep + 1
    for last in range(len(order) - 1, 0, -1):
        state = state * 6364136223846793005 + 1442695040888963407
        other = (state >> 32 & 0xFFFFFFFF) * (last + 1) >> 32
        order[last], order[other] = order[other], order[last]


@kernel
def _sweep(
    order: Ints, parent: Ints, rows: Ints, stiffness: Floats, give: Floats, x: Floats, pull: Floats, price: Floats
) -> tuple[float, int]:
    """Re-share each cell once. Return the largest move, and how many cells moved: they now lead `order`."""
    children = x.shape[1]
    wish = np.empty(children)
    largest, busy = 0.0, 0
    for turn in range(len(order)):
        cell = order[turn]
        for child in range(children):
            wish[child] = 0.0
        for layer in range(rows.shape[1]):
            row = rows[cell, layer]
            for child in range(children):
                wish[child] += pull[row, child]
        for child in range(children):
            wish[child] = x[cell, child] - wish[child] * give[cell, child]
        if len(parent):
            price[cell] = _clearing_price(wish, give, cell, parent[cell], price[cell])
        moved = 0.0
        for child in range(children):
            new = max(0.0, wish[child] - price[cell] * give[cell, child])
            wish[child] = new - x[cell, child]
            x[cell, child] = new
            moved = max(moved, abs(wish[child]))
        if moved > 0:
            largest = max(largest, moved)
            order[turn], order[busy] = order[busy], cell
            busy += 1
            for layer in range(rows.shape[1]):
                row = rows[cell, layer]
                for child in range(children):
                    pull[row, child] += stiffness[row, child] * wish[child]
    return largest, busy


@kernel
def _clearing_price(wish: Floats, give: Floats, cell: int, supply: int, price: float) -> float:
    """The price at which the sum of max(0, wish - price * give) is the supply, by Newton's method."""
    previous = -1
    for _ in range(len(wish) + 3):
        wanted, slope, takers = 0.0, 0.0, 0
        for child in range(len(wish)):
            takes = wish[child] > price * give[cell, child]
            wanted += wish[child] * takes
            slope += give[cell, child] * takes
            takers += takes
        if takers == previous:
            break
        if takers == 0:
            wanted, slope, takers = wish.sum(), give[cell].sum(), -1
        price, previous = (wanted - supply) / slope, takers
    return price


@kernel
def _rebalance(
    steered: Ints,
    terms: Terms,
    lagging: float,
    gaps: Floats,
    boost: Floats,
    stiffness: Floats,
    aim: Floats,
    pull: Floats,
) -> bool:
    """Where noise dwarfs the counts, an aim has far to go before any cell responds. A stiffer row gets there sooner.

    So stiffen the rows whose gap is large and hardly shrinks, and relax them once it has closed. Their aims move
    so that they pull as before. Return whether any row changed.
    """
    changed = False
    for row in steered:
        for child in range(aim.shape[1]):
            gap, earlier = gaps[0, row, child], gaps[1, row, child]
            gaps[1, row, child] = gap
            if gap > max(lagging, SHRINKING * earlier) and boost[row, child] < MAX_BOOST:
                factor = 4.0
            elif gap * IMBALANCE < lagging and boost[row, child] > 1:
                factor = 0.5
            else:
                continue
            aim[row, child] += (1 - 1 / factor) * pull[row, child] / stiffness[row, child]
            stiffness[row, child] *= factor
            boost[row, child] *= factor
            changed = True
    return changed


@kernel
def _steer(steered: Ints, terms: Terms, stiffness: Floats, aim: Floats, pull: Floats, gaps: Floats) -> float:
    """Move each aim by the gap between its row's sum and where the real term would put it."""
    _, target, weight, low, high = terms
    largest = 0.0
    for row in steered:
        for child in range(aim.shape[1]):
            k, w = stiffness[row, child], weight[row, child]
            if k > 0:
                stretch = pull[row, child] / k
                total = aim[row, child] + stretch
                best = (w * target[row, child] + k * (total + stretch)) / (w + k)
                gap = min(max(best, low[row, child]), high[row, child]) - total
                aim[row, child] += gap
                pull[row, child] -= k * gap
                gaps[row, child] = abs(gap)
                largest = max(largest, abs(gap))
    return largest
