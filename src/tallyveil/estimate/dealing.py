"""Rounding a family that is too large for a flow to be quick.

The flow rounds only the coarser sums of the chain, which include all that have limits. Within each of the finest of
those, people are then dealt out cell by cell, in the order of the chain. Each goes to the child that has most of the
cell and is most behind on its means so far, which keeps the finer sums close as well.

The root has only itself to deal to. There each sum is shared among those under it by largest remainders.
"""

from itertools import pairwise

import numpy as np

from tallyveil.arrays import Floats, Ints, membership
from tallyveil.estimate.family import Limits
from tallyveil.estimate.rounding import round_controlled
from tallyveil.jit import kernel

OF_THE_CELLS, MOST_SUMS = 1 / 4, 10_000  # the most rows in a layer that the flow rounds, and those times children
CATCHING_UP = 0.5  # how much being a person behind counts, beside having a whole person of the cell


def round_by_dealing(x: Floats, parent: Ints, limits: Limits, totals_first: bool) -> Ints:
    """Whole numbers near `x` [cell, child] that sum to the parent and keep the limits, which must nest."""
    rows = limits.row_of_cell
    ends = rows.max(axis=0) + 1
    layers = np.count_nonzero(
        (ends <= len(limits.lower))
        | (np.diff(ends, prepend=0) <= np.clip(OF_THE_CELLS * len(x), 1, MOST_SUMS / x.shape[1] + 1))
    )
    group = rows[:, layers - 1] - rows[0, layers - 1]
    in_group = membership(group, group.max() + 1).T
    coarse = limits._replace(row_of_cell=np.ascontiguousarray(rows[np.unique(group, return_index=True)[1], :layers]))
    sums = np.ascontiguousarray(in_group @ x)
    quotas = round_controlled(sums, np.asarray(in_group @ parent) if len(parent) else parent, coarse, totals_first)
    if not len(parent):
        return _share_down(x[:, 0], np.column_stack([rows[:, layers - 1 :], np.arange(len(x))]), quotas[:, 0])[:, None]
    return _deal(x, parent, np.lexsort(rows[:, layers - 1 :].T[::-1]), group, quotas, quotas - sums)


def _share_down(x: Floats, rows: Ints, counts: Ints) -> Ints:
    """The counts for the last layer of `rows`, given those for the first."""
    for coarse, fine in pairwise((rows - rows[0]).T):
        above, sums = np.zeros(fine.max() + 1, np.int64), np.bincount(fine, x) + 1e-12
        above[fine] = coarse
        shares = sums * (counts / np.bincount(above, sums))[above]
        floors = shares.astype(np.int64)
        order = np.lexsort((floors - shares, above))
        rank = np.arange(len(order)) - above[order].searchsorted(above[order])
        floors[order] += rank < (counts - np.bincount(above, floors))[above[order]]
        counts = floors
    return counts


@kernel
def _deal(x: Floats, parent: Ints, order: Ints, group_of: Ints, quotas: Ints, behind: Floats) -> Ints:
    """`quotas` and `behind` are as [group, child], and are used up."""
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
            claim[child] = fraction + CATCHING_UP * behind[group, child] if quotas[group, child] else -np.inf
            behind[group, child] += fraction
        for _ in range(left[cell]):
            taker = claim.argmax()
            counts[cell, taker] += 1
            quotas[group, taker] -= 1
            behind[group, taker] -= 1
            claim[taker] = claim[taker] - 1 - CATCHING_UP if quotas[group, taker] else -np.inf
    return counts
