"""The posterior mean of each cell of a family, by expectation propagation (Minka, arXiv:1301.2294).

Each cell has a negative binomial prior and its own measurement, which are handled exactly. Measured sums, limits
and the parent's counts couple the cells, and are handled as if the cells were Gaussian: each such row has a
Lagrange multiplier, which moves a cell's mean in proportion to its variance. The two steps alternate.
"""

from typing import NamedTuple

import numpy as np

from tallyveil.arrays import Bools, Floats, Ints
from tallyveil.estimate.bayes.reconcile import reconciled
from tallyveil.estimate.family import Family, Limits, Measured
from tallyveil.jit import kernel
from tallyveil.proportional_fitting import add_up

MOST_ROUNDS, PASSES, LAST_PASSES, LIMIT_PASSES = 12, 4, 40, 100
SETTLED = 5.0  # the rounds stop when no sum needs a correction of this many people
CONVERGED = 0.1  # the passes stop when no sum moves this far, in people or, if more, in its noise's deviations
TOLERANCE = 0.03  # the children may miss their parent by this many people
NEGLIGIBLE = 0.03  # a table is skipped if no sum has a prior variance of this share of its noise
VARIANCE_FLOOR = 0.3  # keeps a noiseless sum from freezing a cell at an integer too early
TINY = 1e-9


class Sums(NamedTuple):
    """Rows whose sums should lie from `low` to `high`, with the variance `noise`. Most arrays are [row, child]."""

    rows: Ints  # [layer, cell], or -1 where the row does nothing
    spans: Ints  # [layer]: its first row, and the one after its last
    low: Floats
    high: Floats
    noise: Floats
    multiplier: Floats
    variance: Floats  # the total variance of the row's cells


class Cells(NamedTuple):
    """The state of each cell. Every array is [cell, child]."""

    own_precision: Floats
    own_weighted: Floats  # the cell's own measurement, times its precision
    mean: Floats
    variance: Floats  # given the cell's prior and its own measurement, but not the sums
    tilt: Floats  # the sum of the multipliers on the cell
    cavity_precision: Floats  # the precision with which the sums alone would fix the cell


def posterior(
    means: Floats,
    dispersions: Floats,
    family: Family,
    *,
    is_laplace: bool,
    outlier_deviations: float,
    sum_weight: float,
    toward_median: float,
    resolving_variance: float,
) -> Floats:
    """Estimate each cell, given its prior mean and its prior variance over that mean. `Bayes` documents the rest."""
    measured = family.measured._replace(noisy=reconciled(family.parent, family.measured))
    cells, sums = _terms(measured, family.limits)
    # Laplace noise must be about this much further out to be as rare as Gaussian noise is at a few deviations.
    noise_scale = 2.0 if is_laplace else 1.0
    dispersions = _widened(means, dispersions, cells, float(outlier_deviations), noise_scale)
    sums = _weighted(sums, means * dispersions, cells.own_precision, float(sum_weight))
    _propagate(means, dispersions, family.parent, cells, sums, float(toward_median), float(resolving_variance))
    # Measured sums that disagree settle slowly, and by far less than their noise. The limits and the total matter more.
    is_constraint = (sums.spans[:, 0] >= len(family.measured.noisy)) | (sums.spans[:, 0] == family.measured.total_row)
    _balance(family.parent, cells, _only(sums, is_constraint), LIMIT_PASSES, non_negative=True, strict=True)
    return cells.mean


@kernel
def _propagate(
    means: Floats,
    dispersions: Floats,
    parent: Ints,
    cells: Cells,
    sums: Sums,
    toward_median: float,
    resolving_variance: float,
) -> None:
    for round_ in range(MOST_ROUNDS):
        _update_cells(means, dispersions, cells, 0.0, resolving_variance)
        correction = _balance(parent, cells, sums, PASSES, non_negative=False, strict=True)
        _update_cavities(len(parent) > 0, cells, sums)
        if round_ and correction < SETTLED:
            break
    _update_cells(means, dispersions, cells, toward_median, resolving_variance)
    _balance(parent, cells, sums, LAST_PASSES, non_negative=True, strict=False)


@kernel
def _only(sums: Sums, layers: Bools) -> Sums:
    return Sums(sums.rows[layers], sums.spans[layers], *sums[2:])


@kernel
def _widened(means: Floats, dispersions: Floats, cells: Cells, deviations: float, noise_scale: float) -> Floats:
    """Give the cells a heavy tail, by adding to the prior variance any squared residual beyond `deviations`."""
    widened = dispersions.copy()
    for cell in range(len(means)):
        for child in range(means.shape[1]):
            mean, precision = means[cell, child], cells.own_precision[cell, child]
            if mean > 0 and precision > 0:
                residual = cells.own_weighted[cell, child] / precision - mean
                beyond = residual**2 - deviations**2 * (noise_scale / precision + mean * dispersions[cell, child])
                widened[cell, child] += max(beyond, 0.0) / max(mean, residual)
    return widened


@kernel
def _weighted(sums: Sums, variances: Floats, own_precision: Floats, most_weight: float) -> Sums:
    """Drop the tables that add nothing to the prior, and raise the weight of each well-measured sum.

    If the cells were independent, the prior would fix their sum tightly. But the parent's counts are only estimates,
    and their errors move many of a child's cells the same way. So a well-measured sum should outweigh the prior.
    """
    room, left = np.zeros(sums.low.shape), variances / (1 + variances * own_precision)
    is_informative, noise = np.zeros(len(sums.rows), np.bool_), sums.noise
    for layer, rows in enumerate(sums.rows):
        span = slice(sums.spans[layer, 0], sums.spans[layer, 1])
        add_up(variances, rows, room)
        is_informative[layer] = (room[span] >= NEGLIGIBLE * noise[span]).any()
        room[span] = 0
        add_up(left, rows, room)
    for row in range(len(noise)):
        for child in range(noise.shape[1]):
            noise[row, child] /= min(max(room[row, child] / (noise[row, child] + TINY), 1.0), most_weight)
    return _only(sums, is_informative)


@kernel
def _update_cells(
    priors: Floats, dispersions: Floats, cells: Cells, toward_median: float, resolving_variance: float
) -> None:
    """Give each cell the moments of its tilted distribution: its prior and own measurement, times the sums' cavity."""
    own_precision, own_weighted, means, variances, tilt, cavity_precision = cells
    size_shifts = np.zeros(priors.shape[1])
    for cell in range(len(priors)):
        for child in range(priors.shape[1]):
            prior, own, cavity = priors[cell, child], own_precision[cell, child], cavity_precision[cell, child]
            if prior > 0:
                weighted = own_weighted[cell, child] + tilt[cell, child] + cavity * means[cell, child]
                mean, variance, third = moments(prior, dispersions[cell, child], own + cavity, weighted)
                # A cell that is hardly measured shifts the child's size, and leaves its composition alone.
                shift = min(mean, toward_median * third / (variance + TINY))
                unresolved = 1 / (1 + resolving_variance * own)
                means[cell, child] = mean - shift * (1 - unresolved)
                size_shifts[child] += shift * unresolved
                alone = variance / max(1 - variance * cavity, 0.02) + TINY
                # Under noise of less than half a person, whole numbers make the variance vanish. Keep a floor on it:
                # a sum's multiplier is divided by its cells' total variance.
                alone = max(alone, min(mean, 1.0) / own) if own > 4 else alone
                variances[cell, child] = max(alone, 0.5 * (alone + variances[cell, child]))  # damped, for stability
    if toward_median:
        means[:] = means - variances * (size_shifts / (variances.sum(axis=0) + TINY))


@kernel
def moments(prior: float, dispersion: float, precision: float, weighted: float) -> tuple[float, float, float]:
    """Return the mean, variance and third moment of n under the weights  NB(n) exp(weighted n - precision n^2 / 2).

    The negative binomial has mean `prior` and variance `prior * dispersion`. Small counts are summed term by
    term. Large ones use a Gaussian at the mode, corrected for skew.
    """
    keep, shape = 1 - 1 / dispersion, prior / (dispersion - 1)
    guess = (1 / dispersion + weighted) / (1 / (prior * dispersion) + precision)
    start = 0
    if max(guess, prior) > 4 or weighted > 8 * max(precision, 0.5):
        mode, curvature = max(guess, weighted / (precision + 1 / dispersion), 1.0), precision
        for _ in range(5):
            slope = np.log(keep * (shape + mode - 0.5) / (mode + 0.5)) + weighted - precision * mode
            curvature = max(precision + 1 / (mode + 0.5) - 1 / (shape + mode - 0.5), 0.5 * precision, 1e-15)
            mode = max(mode + slope / curvature, 0.3 * mode, 1.0)
        if curvature >= 2:  # so narrow that whole numbers matter
            start = max(0, int(mode - 1 - 5 / np.sqrt(curvature)))
        elif mode * mode * curvature > 25 or mode > 60:  # so far from 0 that it is nearly Gaussian
            skew = (shape - 1) / (shape + mode) * (1 / mode + 1 / (shape + mode)) / mode
            third = min(max(skew / curvature**3, 0.0), 2 / curvature**1.5)
            return mode + min(0.5 * third * curvature, mode), 1 / curvature, third
    log_slope, weight, total, first, second, third = weighted - precision * (start + 0.5), 1.0, 1.0, 0.0, 0.0, 0.0
    growth, decay = keep * np.exp(min(log_slope, 60.0)), np.exp(-precision)
    for step in range(1, 400):
        ratio = growth * (shape + start + step - 1) / (start + step)
        weight *= ratio
        total += weight
        first += weight * step
        second += weight * step * step
        third += weight * step * step * step
        if (max(growth, ratio) < 0.9 and weight * step <= 0.02 * first * (1 - ratio)) or total > 1e200:
            break
        log_slope -= precision
        growth = growth * decay if log_slope + precision < 60 else keep * np.exp(min(log_slope, 60.0))
    first /= total
    variance = max(second / total - first * first, 0.0)
    return start + first, variance, third / total - 3 * first * variance - first**3


@kernel
def _terms(measured: Measured, limits: Limits) -> tuple[Cells, Sums]:
    """Fold each measured row of one cell into that cell. The other rows and the limits are the sums."""
    (measured_rows, noisy, precision, _), (limit_rows, lower, upper) = measured, limits
    (first, children), (cells, tables) = noisy.shape, measured_rows.shape
    members = np.zeros(first, np.int64)
    for used in measured_rows.ravel():
        members[used] += 1
    own_precision, own_weighted = np.zeros((cells, children)), np.zeros((cells, children))
    for cell in range(cells):
        for table in range(tables):
            row: int = measured_rows[cell, table]
            if members[row] == 1:
                for child in range(children):
                    own_precision[cell, child] += precision[row, child]
                    own_weighted[cell, child] += precision[row, child] * noisy[row, child]
    shape = (first + len(lower), children)
    low, high, noise = np.full(shape, -np.inf), np.full(shape, np.inf), np.zeros(shape)
    matters = np.zeros(len(low), np.bool_)
    for row in range(len(low)):
        for child in range(children):
            if row < first and members[row] > 1 and precision[row, child] > 0:
                low[row, child] = high[row, child] = noisy[row, child]
                noise[row, child], matters[row] = 1 / precision[row, child], True
            elif row >= first and (lower[row - first, child] > 0 or 0 < upper[row - first, child] < np.inf):
                low[row, child], high[row, child] = lower[row - first, child], upper[row - first, child]
                matters[row] = True
    rows, kept = np.empty((tables + limit_rows.shape[1], cells), np.int64), 0
    spans = np.empty((len(rows), 2), np.int64)
    for layer in range(len(rows)):
        for cell in range(cells):
            row = measured_rows[cell, layer] if layer < tables else first + limit_rows[cell, layer - tables]
            rows[kept, cell] = row if row < len(matters) and matters[row] else -1
        # Rows are numbered in order of first use.
        spans[kept, 0], spans[kept, 1] = rows[kept, np.argmax(rows[kept] >= 0)], rows[kept].max() + 1
        kept += spans[kept, 1] > 0
    state = np.zeros((4, cells, children))
    return (
        Cells(own_precision, own_weighted, state[0], state[1], state[2], state[3]),
        Sums(rows[:kept], spans[:kept], low, high, noise, np.zeros(shape), np.zeros(shape)),
    )


@kernel
def _balance(parent: Ints, cells: Cells, sums: Sums, passes: int, non_negative: bool, strict: bool) -> float:
    """Move the means until they satisfy the sums and the parent, and return the largest move of a sum.

    With `strict`, the passes also go on until the parent is met within `TOLERANCE` and no mean had to be raised to 0.
    """
    step, is_stale, largest = np.empty(sums.variance.shape), True, 0.0
    for _ in range(passes):
        for layer in range(len(sums.rows) if is_stale else 0):
            sums.variance[sums.spans[layer, 0] : sums.spans[layer, 1]] = 0
            add_up(cells.variance, sums.rows[layer], sums.variance)
        people, moved = _balance_rows(cells, sums, step)
        largest, shared = max(largest, people), _balance_columns(parent, cells)
        is_stale = non_negative and _empty_negatives(cells.mean, cells.variance)
        if moved < CONVERGED and not (strict and (is_stale or shared > TOLERANCE)):
            break
    return largest


@kernel
def _balance_rows(cells: Cells, sums: Sums, step: Floats) -> tuple[float, float]:
    """Set each row's multiplier to its best value given the others.

    Return the largest move of a sum, both in people and in the units of `CONVERGED`.
    """
    layers, spans, low, high, noise, multiplier, row_variance = sums
    mean, variance, tilt, largest = cells.mean, cells.variance, cells.tilt, 0.0
    squared = 0.0
    for layer, rows in enumerate(layers):
        step[spans[layer, 0] : spans[layer, 1]] = 0
        add_up(mean, rows, step)
        for row in range(spans[layer, 0], spans[layer, 1]):
            for child in range(mean.shape[1]):
                alone = step[row, child] - row_variance[row, child] * multiplier[row, child]
                wanted = min(max(alone, low[row, child]), high[row, child])
                best = (wanted - alone) / (row_variance[row, child] + noise[row, child] + TINY)
                step[row, child], multiplier[row, child] = best - multiplier[row, child], best
                move = step[row, child] * row_variance[row, child]
                largest, squared = max(largest, abs(move)), max(squared, move * move / max(noise[row, child], 1.0))
        for cell, own in enumerate(rows):
            if own >= 0:
                for child in range(mean.shape[1]):
                    mean[cell, child] += variance[cell, child] * step[own, child]
                    tilt[cell, child] += step[own, child]
    return largest, np.sqrt(squared)


@kernel
def _balance_columns(parent: Ints, cells: Cells) -> float:
    """Make each cell's children sum to the parent, and return the largest correction."""
    mean, variance, tilt, largest = cells.mean, cells.variance, cells.tilt, 0.0
    for cell in range(len(parent)):
        missing, column_variance = float(parent[cell]), 1e-300
        for child in range(mean.shape[1]):
            missing -= mean[cell, child]
            column_variance += variance[cell, child]
        largest, step = max(largest, abs(missing)), missing / column_variance
        for child in range(mean.shape[1]):
            mean[cell, child] += variance[cell, child] * step
            tilt[cell, child] += step
    return largest


@kernel
def _empty_negatives(mean: Floats, variance: Floats) -> bool:
    """Raise negative means to 0 and cut their variances, so that others make up for it. Return whether any mattered."""
    found = False
    for cell in range(len(mean)):
        for child in range(mean.shape[1]):
            if mean[cell, child] < 0:
                found |= mean[cell, child] < -0.1 * TOLERANCE
                mean[cell, child] = 0
                variance[cell, child] = 0.1 * variance[cell, child] + TINY
    return found


@kernel
def _update_cavities(has_parent: bool, cells: Cells, sums: Sums) -> None:
    """Update the cavity precisions. A sum fixes a cell only as well as its noise and its other cells allow."""
    layers, _, _, _, noise, multiplier, row_variance = sums
    variance, cavity = cells.variance, cells.cavity_precision
    for cell in range(len(cavity)):
        column_variance = variance[cell].sum() + VARIANCE_FLOOR
        for child in range(cavity.shape[1]):
            cavity[cell, child] = has_parent / (column_variance - variance[cell, child])
        for row in layers[:, cell]:
            if row >= 0:
                for child in range(cavity.shape[1]):
                    others = row_variance[row, child] - variance[cell, child] + VARIANCE_FLOOR
                    cavity[cell, child] += (multiplier[row, child] != 0) / (noise[row, child] + others)
