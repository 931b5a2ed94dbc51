"""Apportionment, which rounds a family that is too large for the minimum-cost flow to be quick.

The flow rounds only the coarser sums of the rounding chain, which include all that have limits. Within the finest of
those, people are apportioned cell by cell in the chain's order. Each goes to the child with the largest remainder,
adjusted for that child's *shortfall*: its estimates so far less its counts. This keeps the finer sums close too.

The root has no siblings, so there each sum is apportioned among the sums under it, allowing for each attribute value's
shortfall. Otherwise every small sum would go to the commonest values.
"""

from collections.abc import Sequence

import numpy as np

from tallyveil.arrays import Floats, Ints, membership
from tallyveil.estimate.family import Limits
from tallyveil.estimate.rounding.controlled import round_controlled
from tallyveil.jit import kernel
from tallyveil.study.schema import refines

ROWS_PER_CELL, MOST_SUMS = 1 / 4, 10_000  # the flow rounds a layer with up to this many rows, and rows times children
SHORTFALL_WEIGHT = 0.5  # in a child's claim on a person, beside a weight of 1 for its fraction of the cell


def apportion(x: Floats, parent: Ints, limits: Limits, totals_first: bool) -> Ints:
    """Round `x` [cell, child] to integers that sum to the parent and keep the limits, which must nest."""
    ends = limits.row_of_cell.max(axis=0) + 1
    is_coarse = np.diff(ends, prepend=0) <= np.clip(ROWS_PER_CELL * len(x), 1, MOST_SUMS / x.shape[1] + 1)
    layers = int(np.count_nonzero((ends <= len(limits.lower)) | is_coarse))
    group, sums, quotas = _round_sums(x, parent, limits, layers, totals_first)
    order = np.lexsort(limits.row_of_cell[:, layers - 1 :].T[::-1])
    return _apportion_cells(x, parent, order, group, quotas, quotas - sums)


def round_root(x: Floats, limits: Limits, variables: Sequence[Ints], totals_first: bool) -> Ints:
    """Round the root's estimate. `variables` give each cell's values, in the order of the chain."""
    rows = limits.row_of_cell
    layers = int(np.count_nonzero(rows[0] < len(limits.lower)))
    coarse, _, quotas = _round_sums(x, np.zeros(0, np.int64), limits, layers, totals_first)
    counts = quotas[:, 0]
    for fine in (*(rows[:, layer] - rows[0, layer] for layer in range(layers, rows.shape[1])), np.arange(len(x))):
        above, value = np.zeros((2, fine.max() + 1), np.int64)
        above[fine] = coarse
        value[fine] = next((own for own in variables if refines(fine, own) and not refines(coarse, own)), 0)
        sums = np.bincount(fine, x[:, 0]) + 1e-12
        shares = sums * (counts / np.bincount(above, sums))[above]
        counts, coarse = _share_down(shares, np.argsort(above, kind="stable"), above, value, counts), fine
    return counts[:, None]


def _round_sums(x: Floats, parent: Ints, limits: Limits, layers: int, totals_first: bool) -> tuple[Ints, Floats, Ints]:
    """Round the first `layers` by flow. Return each cell's group in the last, and the groups' sums before and after."""
    rows = limits.row_of_cell
    group = rows[:, layers - 1] - rows[0, layers - 1]
    in_group = membership(group, group.max() + 1).T
    coarse = limits._replace(row_of_cell=np.ascontiguousarray(rows[np.unique(group, return_index=True)[1], :layers]))
    sums = np.ascontiguousarray(in_group @ x, float)
    parent_sums = np.asarray(in_group @ parent) if len(parent) else parent
    return group, sums, round_controlled(sums, parent_sums, coarse, totals_first)


@kernel
def _share_down(shares: Floats, order: Ints, above: Ints, value: Ints, totals: Ints) -> Ints:
    """Round each share down or up so that those under one sum make its total. `order` keeps them together."""
    counts, shortfall, start = shares.astype(np.int64), np.zeros(value.max() + 1), 0
    claims = np.empty(len(shares))
    while start < len(order):
        stop, left = start, totals[above[order[start]]]
        while stop < len(order) and above[order[stop]] == above[order[start]]:
            row = order[stop]
            shortfall[value[row]] += shares[row] - counts[row]
            claims[stop] = np.log(shares[row] - counts[row] + 1e-300) + shortfall[value[row]]
            left, stop = left - counts[row], stop + 1
        for _ in range(left):
            winner = start + claims[start:stop].argmax()
            counts[order[winner]] += 1
            shortfall[value[order[winner]]] -= 1
            claims[winner] = -np.inf
        start = stop
    return counts


@kernel
def _apportion_cells(x: Floats, parent: Ints, order: Ints, group_of: Ints, quotas: Ints, shortfall: Floats) -> Ints:
    """Give each of the parent's people to a child. `quotas` and `shortfall` are [group, child], and are changed."""
    counts, left, claim = np.zeros(x.shape, np.int64), parent.copy(), np.empty(x.shape[1])
    for cell in order:  # the whole parts first, so that no quota is spent before they have theirs
        for child in range(x.shape[1]):
            counts[cell, child] = min(int(x[cell, child]), left[cell], quotas[group_of[cell], child])
            left[cell] -= counts[cell, child]
            quotas[group_of[cell], child] -= counts[cell, child]
    for cell in order:
        group = group_of[cell]
        for child in range(x.shape[1]):
            fraction = x[cell, child] - counts[cell, child]
            claim[child] = fraction + SHORTFALL_WEIGHT * shortfall[group, child] if quotas[group, child] else -np.inf
            shortfall[group, child] += fraction
        for _ in range(left[cell]):
            winner = claim.argmax()
            counts[cell, winner] += 1
            quotas[group, winner] -= 1
            shortfall[group, winner] -= 1
            claim[winner] = claim[winner] - 1 - SHORTFALL_WEIGHT if quotas[group, winner] else -np.inf
    return counts
