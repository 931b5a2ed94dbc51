"""Fitting each cell's prior mean, by a Poisson-gamma hierarchical generalised linear model.

    mean[cell, child] = base[cell, child] * size effect * main effects * interactions

A *layer* is one factor of that product, with an effect for each group of cells in each child. Each effect has a
gamma prior with mean 1, whose variance is scaled for outliers as a Student t's is. Only the first layer changes a
child's size.

The layers are fitted in turn, by Fisher scoring on the composite likelihood of the measured rows. A row's variance is
its noise plus its cells' own variance, which `posterior.py` then resolves.
See Lee and Nelder, doi:10.1111/j.2517-6161.1996.tb02105.x.
"""

from typing import NamedTuple

import numpy as np

from tallyveil.arrays import Bools, Floats, Ints
from tallyveil.estimate.family import Family, Measured
from tallyveil.jit import kernel
from tallyveil.proportional_fitting import add_up, add_up_layers, multiply, scale_to_totals

FEWEST_ROUNDS, MOST_ROUNDS = 3, 15
SETTLED = 2.0  # the fit stops when no size effect moves by this many standard deviations
LARGE_ROOT = 20_000  # a root with this many cells gets a third of the rounds
NEGLIGIBLE = 0.05  # a table is skipped if it has less than this share of the best table's information
TINY = 1e-12


class Groups(NamedTuple):
    """The groups of cells that have effects, numbered layer by layer."""

    of_cell: Ints  # [cell, layer]
    starts: Ints  # the first group of each layer, and then the number of groups
    kind: Ints  # [group]: its row in the variances
    informs: Bools  # [layer, table]: whether the table involves all of the layer's attributes
    first_interaction: int  # the number of the first layer that is an interaction


class Effects(NamedTuple):
    means: Floats  # [cell, child]
    dispersions: Floats  # [cell, child]: a cell's variance over its mean
    errors: Floats  # [group, child]: the posterior variance of the effect's logarithm
    variation: Floats  # [(seen, predicted), kind, (relative, overdispersion)], for fitting the variances


class RowFits(NamedTuple):
    """The log likelihood of each measured [row, child], as a function of the row's expected count."""

    counts: Floats
    slopes: Floats
    weights: Floats  # the Fisher information


class GroupSums(NamedTuple):
    """Sums as [group, child]. The score and the information are with respect to the log of the group's effect."""

    counts: Floats
    scores: Floats
    information: Floats


@kernel
def fit_effects(
    base: Floats,
    parent: Ints,
    measured: Measured,
    groups: Groups,
    variances: Floats,
    tail: float,
    is_laplace: bool,
    is_sample: bool,
) -> Effects:
    """Fit the effects. `tail` is the priors' degrees of freedom. `variation` is filled in only if `is_sample`."""
    means, shape, layers = base.copy(), (len(groups.kind), base.shape[1]), groups.of_cell.shape[1]
    effects, errors, factors = np.ones(shape), np.zeros(shape), np.empty(shape)
    sums = GroupSums(np.empty(shape), np.empty(shape), np.empty(shape))
    rows = RowFits(np.empty(measured.noisy.shape), np.empty(measured.noisy.shape), np.empty(measured.noisy.shape))
    useful, variation = _useful_tables(base, measured, groups.informs), np.zeros((2, len(variances), 2))
    # A cell's relative variance is left out here. It would cap what a large count can say of its area's effects.
    overdispersion = np.array([0.0, variances[-1, 1]])
    most_rounds = MOST_ROUNDS if len(parent) or len(base) < LARGE_ROOT else MOST_ROUNDS // 3
    for turn in range(most_rounds * layers + 1):
        layer = turn % layers
        if layer == 1 % layers:
            variation[:] = 0  # only the last round is kept
        if layer and groups.starts[layer + 1] - groups.starts[layer] == 1:
            continue
        if layer >= groups.first_interaction and turn < (FEWEST_ROUNDS - 1) * layers:
            continue  # interactions are small, and need few steps once the main effects are near
        tables = np.flatnonzero(useful[layer])
        _fit_rows(means, measured, tables, overdispersion, is_laplace, rows)
        _sum_groups(means, measured.row_of_cell, tables, rows, 1 + variances[-1, 1], groups, layer, sums)
        moved = _step(groups, layer, variances, tail, sums, effects, errors, factors, variation, is_sample)
        _rescale(means, groups.of_cell, layer, factors, sums.counts)
        if layer == 0:
            scale_to_totals(means, parent)
            if len(parent) and turn >= FEWEST_ROUNDS * layers and moved < SETTLED:
                break
    rows_of_table = np.diff(np.append(measured.row_of_cell[0], len(measured.noisy)))
    # Only a table of single cells can tell their variance from that of the effects.
    for table in np.flatnonzero(is_sample & useful[0] & (rows_of_table == len(base)))[:1]:
        _fit_rows(means, measured, np.array([table]), variances[-1], is_laplace, rows)
        row_of = measured.row_of_cell[:, table]
        _cell_variation(means, row_of, rows, groups.of_cell, errors, variances[-1], variation[:, -1])
    return Effects(means, _dispersions(means, groups.of_cell, errors, variances[-1]), errors, variation)


@kernel
def _useful_tables(base: Floats, measured: Measured, informs: Bools) -> Bools:
    """Return which tables to use, as [layer, table]. A table's worth is the number of people in its clear rows."""
    rows, precision = measured.row_of_cell, measured.precision
    best = np.array([precision[row].max() for row in rows[0]])
    people, totals, worth = base.sum(axis=1), np.zeros(len(precision)), np.zeros(rows.shape[1])
    for cell in range(len(base)):
        for row in rows[cell]:
            totals[row] += people[cell]
    for cell in range(len(base)):
        for table, row in enumerate(rows[cell]):
            signal = best[table] * totals[row] / base.shape[1]
            worth[table] += people[cell] * signal / (1 + signal)
    useful = informs.copy()
    for layer in range(len(useful)):
        useful[layer] &= worth > NEGLIGIBLE * (worth * informs[layer]).max()
    return useful


@kernel
def _fit_rows(means: Floats, measured: Measured, tables: Ints, cell: Floats, is_laplace: bool, fits: RowFits) -> None:
    """Fill in `fits` for these tables. `cell` holds a cell's relative variance and overdispersion.

    Laplace noise has a slope that is bounded, however large the residual. It is smoothed as a pseudo-Huber loss.
    """
    rows, noisy, precision, _ = measured
    counts, slopes, weights = fits
    relative, dispersion, children = cell[0], 1 + cell[1], means.shape[1]
    for table in tables:
        first, stop = rows[0, table], rows[0, table + 1] if table + 1 < rows.shape[1] else len(noisy)
        counts[first:stop], weights[first:stop] = 0, 0
        for own in range(len(means)):
            row = rows[own, table]
            for child in range(children):
                mean = means[own, child]
                counts[row, child] += mean
                weights[row, child] += mean * (dispersion + relative * mean)
        for row in range(first, stop):
            for child in range(children):
                noise_precision, variance = precision[row, child], weights[row, child]
                residual = noisy[row, child] - counts[row, child]
                weights[row, child] = noise_precision / (1 + noise_precision * variance)
                if is_laplace:
                    smoothed = np.sqrt((0.5 + noise_precision * variance) ** 2 + 0.5 * noise_precision * residual**2)
                    slopes[row, child] = noise_precision * residual / smoothed
                    # A far residual lowers its row's weight, or a step with a bounded slope would fall far short.
                    weights[row, child] = min(weights[row, child], noise_precision / smoothed)
                else:
                    slopes[row, child] = weights[row, child] * residual


@kernel
def _sum_groups(
    means: Floats,
    rows: Ints,
    tables: Ints,
    fits: RowFits,
    dispersion: float,
    groups: Groups,
    layer: int,
    sums: GroupSums,
) -> None:
    """Fill in `sums` for this layer's groups, and the first layer's."""
    counts, scores, information = sums
    children, of_cell, starts = means.shape[1], groups.of_cell, groups.starts
    for own in (0, layer):
        span = slice(starts[own], starts[own + 1])
        counts[span], scores[span], information[span] = 0, 0, 0
    slope, curvature = np.empty(children), np.empty(children)
    for cell in range(len(means)):
        for child in range(children):
            slope[child], curvature[child] = 0, 0
        for table in tables:
            row = rows[cell, table]
            for child in range(children):
                slope[child] += fits.slopes[row, child]
                curvature[child] += fits.weights[row, child] * fits.counts[row, child]
        size, group = of_cell[cell, 0], of_cell[cell, layer]
        for child in range(children):
            # Precise tables all see the same people, and together tell no more than the true count would.
            share = means[cell, child] / max(1.0, curvature[child] * dispersion)
            slope[child] *= share
            counts[group, child] += means[cell, child]
            scores[group, child] += slope[child]
            information[group, child] += share * curvature[child]
        for child in range(children if layer else 0):
            counts[size, child] += means[cell, child]
            scores[size, child] += slope[child]
    if layer:  # take out the part of the score that asks for a change of size
        resizing = scores[: starts[1]] / (counts[: starts[1]] + TINY)
        for cell in range(len(means)):
            size, group = of_cell[cell, 0], of_cell[cell, layer]
            for child in range(children):
                scores[group, child] -= means[cell, child] * resizing[size, child]


@kernel
def _step(
    groups: Groups,
    layer: int,
    variances: Floats,
    tail: float,
    sums: GroupSums,
    effects: Floats,
    errors: Floats,
    factors: Floats,
    variation: Floats,
    is_sample: bool,
) -> float:
    """Take a Fisher scoring step for one layer, into `factors`. Return the largest, in standard deviations."""
    first, stop, largest = groups.starts[layer], groups.starts[layer + 1], 0.0
    sizes = sums.counts[first:stop].sum(axis=0) + 2 * TINY
    for group in range(first, stop):
        kind, in_family = groups.kind[group], sums.counts[group].sum() + TINY
        relative, overdispersion = variances[kind, 0], variances[kind, 1]
        for child in range(effects.shape[1]):
            count, old = sums.counts[group, child] + TINY, effects[group, child]
            information = sums.information[group, child]
            variance = relative + overdispersion * old / count
            # The denominator has the gamma's deviance, 2 (old - 1 - log old), in a form that needs no logarithm.
            shape = (tail + 1) / (tail * variance + 3 * (old - 1) ** 2 / (1 + 2 * old))
            factor = max(0.2, 1 + (shape * (1 - old) + sums.scores[group, child]) / (shape * old + information))
            new = old * factor
            effects[group, child], factors[group, child] = new, factor
            errors[group, child] = 1 / (shape * new + information)
            largest = max(largest, (factor - 1) ** 2 * information)
            if is_sample:
                # As in REML, an effect loses the freedom that the parent's count and the child's size take up.
                freedom = (1 - count / in_family) * (1 - count / sizes[child] if layer else 1.0)
                seen, predicted = 2 * shape * (new - 1 - np.log(new)), freedom * information * errors[group, child]
                part = relative / variance
                variation[0, kind, 0] += part * seen
                variation[0, kind, 1] += (1 - part) * seen
                variation[1, kind, 0] += part * predicted
                variation[1, kind, 1] += (1 - part) * predicted
    return float(np.sqrt(largest))


@kernel
def _rescale(means: Floats, group_of: Ints, layer: int, factors: Floats, before: Floats) -> None:
    """Apply a layer's factors. For any layer but the sizes, then restore the sizes to what they were `before`."""
    children, sizes = means.shape[1], group_of[:, 0]
    after = np.full((sizes.max() + 1, children), TINY)
    for cell in range(len(means)):
        size, group = sizes[cell], group_of[cell, layer]
        for child in range(children):
            means[cell, child] *= factors[group, child]
            after[size, child] += means[cell, child]
    if layer:
        multiply(means, sizes, before[: len(after)] / after)


@kernel
def _cell_variation(
    means: Floats, row_of: Ints, fits: RowFits, group_of: Ints, errors: Floats, own: Floats, variation: Floats
) -> None:
    """Add the variation of one table's single cells to `variation`, which is [(seen, predicted), component]."""
    counts = add_up_layers(means, group_of, np.full(errors.shape, TINY))
    for cell, row in enumerate(row_of):
        in_family = means[cell].sum()
        for child in range(means.shape[1]):
            mean, count, weight = means[cell, child], fits.counts[row, child], fits.weights[row, child]
            reliability = weight * count * (1 + own[1] + own[0] * mean)
            # A residual is smaller than its variance predicts, by the leverage of the parent and of each fitted effect.
            predicted = weight * max(1 - reliability * mean / in_family, 0.0)
            for group in group_of[cell]:
                leverage = weight * count * min(count, counts[group, child]) * errors[group, child]
                predicted *= max(1 - leverage, 0.0)
            seen = min(fits.slopes[row, child] ** 2, 30 * weight)  # capped, so that one outlier cannot dominate
            # A row that is mostly noise counts for little: any slight misfit there would pass for a vast variance.
            for component, variance in enumerate((own[0] * mean**2, own[1] * mean)):
                variation[0, component] += reliability**2 * variance * seen
                variation[1, component] += reliability**2 * variance * predicted


@kernel
def _dispersions(means: Floats, group_of: Ints, errors: Floats, own: Floats) -> Floats:
    """Return each cell's variance over its mean: its `own`, plus its share of the error of each of its effects."""
    dispersions: Floats = 1 + own[1] + own[0] * means
    # An effect was fitted to the cell's own noise too, which the posterior will see again. So its error counts double.
    per_person = 2 * errors / add_up_layers(means, group_of, np.full(errors.shape, TINY))
    for cell in range(len(means)):
        for group in group_of[cell, 1:]:
            for child in range(means.shape[1]):
                dispersions[cell, child] += per_person[group, child] * means[cell, child] ** 2
    return dispersions


def draw_effects(
    means: Floats, family: Family, groups: Groups, errors: Floats, resolving_variance: float, seed: int
) -> Floats:
    """Multiply each effect that no table resolves by a random draw with mean 1, keeping the children's sizes.

    At its mean, a group too thin to locate would be spread evenly, and every area would look mixed.
    """
    precisions = family.measured.precision[family.measured.row_of_cell[0]].max(axis=1)
    unresolved = 1 / (1 + resolving_variance * (groups.informs * precisions).max(axis=1))
    return _draw_effects(means, family.parent, groups, errors, unresolved, seed)


@kernel
def _draw_effects(means: Floats, parent: Ints, groups: Groups, errors: Floats, unresolved: Floats, seed: int) -> Floats:
    np.random.seed(seed % 2**32)  # these draws protect nothing, so any generator will do
    drawn, factors = means.copy(), np.ones(errors.shape)
    for layer in range(1, len(unresolved)):
        for group in range(groups.starts[layer], groups.starts[layer + 1]):
            for child in range(errors.shape[1]):
                # A draw adds error, so it is kept for effects that are mostly unknown.
                variance = unresolved[layer] * errors[group, child] ** 2 / (1 + errors[group, child])
                if variance > NEGLIGIBLE**2:
                    factors[group, child] = np.random.gamma(1 / variance, variance) + 1e-3
        multiply(drawn, groups.of_cell[:, layer], factors)
    before, after = np.zeros((groups.starts[1], means.shape[1])), np.full((groups.starts[1], means.shape[1]), TINY)
    add_up(means, groups.of_cell[:, 0], before)
    add_up(drawn, groups.of_cell[:, 0], after)
    multiply(drawn, groups.of_cell[:, 0], before / after)
    scale_to_totals(drawn, parent)
    return drawn
