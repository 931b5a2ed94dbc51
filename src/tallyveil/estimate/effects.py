"""What a child is expected to hold, before its single cells are looked at.

    expected[cell, child] = base[cell, child] * size effect * an effect for each of the cell's values

`base` shares the parent among the children by their public columns. Each effect has a gamma prior with mean 1
and variance  relative + clumping / (the group's expected count),  widened for outliers as a Student's t is.
The effects of values change a child's make-up but not its size.

They are fitted in turn, by Newton steps on the quasi-likelihood of the measured rows. A row's variance is its
noise plus the spread that its cells have around their expectations, which `posterior.py` then resolves.
"""

from typing import NamedTuple

import numpy as np

from tallyveil.arrays import Bools, Floats, Ints
from tallyveil.estimate.family import Family
from tallyveil.jit import kernel

FEWEST_ROUNDS, MOST_ROUNDS = 3, 15
SETTLED = 2.0  # standard deviations, by which a size may still move in the last round
LARGE_ROOT = 20_000  # cells
TAIL = 6.0  # degrees of freedom: fewer give heavier tails
NEGLIGIBLE = 0.05  # a table with this part of the best one's information is skipped here
DOUBT = 2.0  # a fitted effect has already leant on the cell's own noise, so its doubt counts double
TINY = 1e-12


class Groups(NamedTuple):
    """The groups that have effects. The first layer's set the size; the last kind of spread is the cells' own."""

    of_cell: Ints  # [cell, layer]
    starts: Ints  # the first group of each layer, and then the number of groups
    kind: Ints  # [group]: its row in the spreads
    informs: Bools  # [layer, table]


class Expected(NamedTuple):
    counts: Floats  # [cell, child]
    dispersion: Floats  # [cell, child]: a cell's variance over its mean
    doubt: Floats  # [group, child]: the posterior variance of the effect's logarithm
    evidence: Floats  # [kind, (relative, clumping), (seen, predicted)]: the spread found, and the spread assumed


def expect(
    base: Floats, family: Family, groups: Groups, spreads: Floats, outlier: float, learning: bool = False
) -> Expected:
    """A residual of more than `outlier` standard deviations pulls no harder than one of that size."""
    rows, noisy, precision, _ = family.measured
    return Expected(*_expect(base, family.parent, rows, noisy, precision, *groups, spreads, outlier, learning))


@kernel
def _expect(
    base: Floats,
    parent: Ints,
    rows: Ints,
    noisy: Floats,
    precision: Floats,
    group_of: Ints,
    starts: Ints,
    kind: Ints,
    informs: Bools,
    spreads: Floats,
    outlier: float,
    learning: bool,
) -> tuple[Floats, Floats, Floats, Floats]:
    expected, children = base.copy(), base.shape[1]
    effect, doubt = np.ones((len(kind), children)), np.zeros((len(kind), children))
    evidence = np.zeros((len(spreads), 2, 2))
    useful = _useful_tables(base, rows, precision, informs)
    score, information = np.empty(base.shape), np.empty(base.shape)
    sums, scratch = np.empty((3, len(kind), children)), np.empty((2, len(noisy), children))
    layers, margins = group_of.shape[1], np.array([0.0, spreads[-1, 1]])
    # With no parent to hold them, effects settle slowly. A large root cannot afford to wait for them.
    most_rounds = MOST_ROUNDS if len(parent) or len(base) < LARGE_ROOT else MOST_ROUNDS // 3
    for turn in range(most_rounds * layers + 1):
        layer = turn % layers
        if layer == 1 % layers:
            evidence[:] = 0  # only the last round's counts
        if layer and starts[layer + 1] - starts[layer] == 1:
            continue
        _scores(expected, rows, noisy, precision, useful[layer], margins, outlier, scratch, score, information)
        sums[:, : starts[1]] = 0
        sums[:, starts[layer] : starts[layer + 1]] = 0
        _add_up(expected, group_of, 0, sums[0])
        _add_up(score, group_of, 0, sums[1])
        if layer:
            _centre(expected, group_of, sums, score)
            _add_up(expected, group_of, layer, sums[0])
            _add_up(score, group_of, layer, sums[1])
        _add_up(information, group_of, layer, sums[2])
        moved = _step(
            starts[layer], starts[layer + 1], layer > 0, kind, spreads, sums, effect, doubt, evidence, learning
        )
        _rescale(expected, group_of, layer, sums)
        if layer == 0:
            _match_parent(expected, parent)
            if len(parent) and turn >= FEWEST_ROUNDS * layers and moved < SETTLED:
                break
    if learning:
        _scores(expected, rows, noisy, precision, useful[0], spreads[-1], outlier, scratch, score, information)
        _cell_evidence(expected, rows, useful[0], scratch, score, spreads[-1], evidence[-1])
    return expected, _dispersion(expected, group_of, doubt, spreads[-1]), doubt, evidence


@kernel
def _dispersion(expected: Floats, group_of: Ints, doubt: Floats, spread: Floats) -> Floats:
    """The cells' own spread, and the doubt about each effect in so far as the cell is the whole of its group."""
    dispersion: Floats = 1 + spread[1] + spread[0] * expected
    sums = np.zeros(doubt.shape)
    for layer in range(1, group_of.shape[1]):
        _add_up(expected, group_of, layer, sums)
        for cell in range(len(expected)):
            group = group_of[cell, layer]
            for child in range(expected.shape[1]):
                mean = expected[cell, child]
                dispersion[cell, child] += (
                    DOUBT * min(doubt[group, child], 20.0) * mean * mean / (sums[group, child] + TINY)
                )
    return dispersion


@kernel
def _useful_tables(base: Floats, rows: Ints, precision: Floats, informs: Bools) -> Bools:
    best = np.array([precision[row].max() for row in rows[0]])
    totals, worth = np.zeros(len(precision)), np.zeros(rows.shape[1])
    for cell in range(len(base)):
        people = base[cell].sum()
        for row in rows[cell]:
            totals[row] += people
    for cell in range(len(base)):
        people = base[cell].sum()
        for table, row in enumerate(rows[cell]):
            clarity = best[table] * totals[row] / base.shape[1]
            worth[table] += people * clarity / (1 + clarity)
    useful = informs.copy()
    for layer in range(len(useful)):
        useful[layer] &= worth > NEGLIGIBLE * (worth * informs[layer]).max()
    return useful


@kernel
def _scores(
    expected: Floats,
    rows: Ints,
    noisy: Floats,
    precision: Floats,
    useful: Bools,
    spread: Floats,
    outlier: float,
    scratch: Floats,
    score: Floats,
    information: Floats,
) -> None:
    """The slope and the curvature of the log quasi-likelihood in the logarithm of each cell's expectation.

    `scratch` is left with each row's expected count and its weight.
    """
    cells, children = expected.shape
    total, weight = scratch[0], scratch[1]
    relative, dispersion = spread[0], 1 + spread[1]
    score[:], information[:] = 0, 0
    for table in np.flatnonzero(useful):
        first, stop = rows[0, table], rows[0, table + 1] if table + 1 < len(useful) else len(noisy)
        total[first:stop], weight[first:stop] = 0, 0
        for cell in range(cells):
            row = rows[cell, table]
            for child in range(children):
                mean = expected[cell, child]
                total[row, child] += mean
                weight[row, child] += mean * (dispersion + relative * mean)
        for row in range(first, stop):
            for child in range(children):
                plain = precision[row, child] / (1 + precision[row, child] * weight[row, child])
                surprise = abs(noisy[row, child] - total[row, child]) * np.sqrt(plain)
                weight[row, child] = plain / max(1.0, surprise / outlier)
        for cell in range(cells):
            row = rows[cell, table]
            for child in range(children):
                pull = expected[cell, child] * weight[row, child]
                score[cell, child] += pull * (noisy[row, child] - total[row, child])
                information[cell, child] += pull * total[row, child]
    # Precise tables all see the same people, and together tell no more than the true count would.
    for cell in range(cells):
        for child in range(children):
            mean = expected[cell, child]
            excess = max(1.0, information[cell, child] * (dispersion + relative * mean) / (mean + TINY))
            score[cell, child] /= excess
            information[cell, child] /= excess


@kernel
def _add_up(values: Floats, group_of: Ints, layer: int, sums: Floats) -> None:
    for cell in range(len(values)):
        group = group_of[cell, layer]
        for child in range(values.shape[1]):
            sums[group, child] += values[cell, child]


@kernel
def _centre(expected: Floats, group_of: Ints, sums: Floats, score: Floats) -> None:
    """Take out the part of the score that asks for a change of size."""
    for cell in range(len(score)):
        group = group_of[cell, 0]
        for child in range(score.shape[1]):
            score[cell, child] -= expected[cell, child] * sums[1, group, child] / (sums[0, group, child] + TINY)


@kernel
def _step(
    first: int,
    stop: int,
    is_make_up: bool,
    kind: Ints,
    spreads: Floats,
    sums: Floats,
    effect: Floats,
    doubt: Floats,
    evidence: Floats,
    learning: bool,
) -> float:
    """One Newton step for each effect of a layer. Its factor replaces the score in `sums`.

    Return the largest step, in standard deviations.
    """
    largest = 0.0
    whole = sums[0, first:stop].sum(axis=0)
    for group in range(first, stop):
        relative, clumping = spreads[kind[group], 0], spreads[kind[group], 1]
        for child in range(effect.shape[1]):
            count, old = sums[0, group, child] + TINY, effect[group, child]
            variance = relative + clumping * old / count
            weight = (TAIL + 1) / (TAIL + (old - 1) ** 2 / ((1 + 2 * old) / 3 * variance))
            shape, information = weight / variance, sums[2, group, child]
            factor = max(0.2, 1 + (shape * (1 - old) + sums[1, group, child]) / (shape * old + information))
            new = old * factor
            effect[group, child], sums[1, group, child] = new, factor
            largest = max(largest, abs(factor - 1) * np.sqrt(information))
            doubt[group, child] = 1 / (shape * new + information)
            free = 1 - count / (whole[child] + 2 * TINY) if is_make_up else 1.0
            if learning:
                seen = weight * 2 * (new - 1 - np.log(new)) / variance
                _note(evidence[kind[group]], relative / variance, seen, free * information * doubt[group, child])
    return largest


@kernel
def _note(evidence: Floats, relative_part: float, seen: float, predicted: float) -> None:
    evidence[0, 0] += relative_part * seen
    evidence[0, 1] += relative_part * predicted
    evidence[1, 0] += (1 - relative_part) * seen
    evidence[1, 1] += (1 - relative_part) * predicted


@kernel
def _rescale(expected: Floats, group_of: Ints, layer: int, sums: Floats) -> None:
    """Apply a layer's factors, and for a layer of values restore the sizes."""
    cells, children = expected.shape
    for cell in range(cells):
        group = group_of[cell, layer]
        for child in range(children):
            expected[cell, child] *= sums[1, group, child]
    if layer:
        _add_up(expected, group_of, 0, sums[2])
        for cell in range(cells):
            group = group_of[cell, 0]
            for child in range(children):
                expected[cell, child] *= sums[0, group, child] / (sums[2, group, child] + TINY)


@kernel
def _match_parent(expected: Floats, parent: Ints) -> None:
    for cell in range(len(parent)):
        factor = parent[cell] / expected[cell].sum()
        for child in range(expected.shape[1]):
            expected[cell, child] *= factor


@kernel
def _cell_evidence(
    expected: Floats, rows: Ints, useful: Bools, scratch: Floats, score: Floats, spread: Floats, evidence: Floats
) -> None:
    tables = np.flatnonzero(useful)
    for cell in range(len(expected)):
        for child in range(expected.shape[1]):
            mean = expected[cell, child] + TINY
            variance, weight = spread[0] + spread[1] / mean, 0.0
            for table in tables:
                weight += scratch[1, rows[cell, table], child]
            predicted = variance * min(mean**2 * weight, 1 / (variance + 1 / mean))
            seen = min(variance * score[cell, child] ** 2, 30 * predicted)
            _note(evidence, spread[0] / variance, seen, predicted)


@kernel
def scatter(expected: Floats, parent: Ints, group_of: Ints, variance: Floats, seed: int) -> Floats:
    """Multiply each effect by a gamma draw with mean 1. These draws protect nothing, so any generator will do."""
    np.random.seed(seed % 2**32)
    factor: Floats = np.ones(variance.shape)
    for group in range(len(factor)):
        for child in range(factor.shape[1]):
            spread = min(variance[group, child], 50.0)
            if spread > 1e-4:
                factor[group, child] = np.random.gamma(1 / spread, spread) + 1e-3
    drawn = expected.copy()
    for cell in range(len(drawn)):
        for group in group_of[cell, 1:]:
            for child in range(drawn.shape[1]):
                drawn[cell, child] *= factor[group, child]
    before, after = np.zeros(variance.shape), np.zeros(variance.shape)
    _add_up(expected, group_of, 0, before)
    _add_up(drawn, group_of, 0, after)
    for cell in range(len(drawn)):
        size = group_of[cell, 0]
        for child in range(drawn.shape[1]):
            drawn[cell, child] *= factor[size, child] * before[size, child] / (after[size, child] + TINY)
    _match_parent(drawn, parent)
    return drawn
