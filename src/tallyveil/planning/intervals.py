"""Intervals for a table, from a few replicates of its error.

A few replicates say little about one entry, but entries with like counts err alike. So the entries of each cell
are sorted into classes by count. Where a class has plenty of errors, the interval's ends are their quantiles, which
follow any skew or bias. Each error is first divided by its own entry's scale, as the other replicates estimate it,
because some areas are measured better than others. A class with few errors uses Student's t instead.
"""

import numpy as np
from scipy.special import stdtrit

from tallyveil.arrays import Bools, Floats, Ints

CLASS_SIZE, MOST_CLASSES = 60, 24
BLEND = 3.0  # in an entry's scale, its class counts as this many replicates
MARGIN = 1.1  # a simulated population fits the prior better than a real one does
ROUND_OUT = 0.1  # both ends are included, so rounding them to the nearest would cover too often
PLENTY = 12  # errors beyond each end of the interval


def intervals(counts: Ints, released: Ints, truths: Ints | Floats, level: float, is_free: Bools) -> tuple[Ints, Ints]:
    """The ends for `counts` [area, cell], given replicates as [replicate, area, cell].

    An entry that the rules fix is not free. It has no error, so it would make the others seem better than they are.
    """
    low, high = np.zeros(counts.shape), np.zeros(counts.shape)
    for cell in np.flatnonzero(is_free.any(axis=0)):
        free = is_free[:, cell]
        own, true = released[..., cell].compress(free, axis=1), truths[..., cell].compress(free, axis=1)
        low[free, cell], high[free, cell] = _errors(counts[free, cell], own, true, level)
    return (
        np.maximum(counts + np.minimum(np.ceil(low - ROUND_OUT), 0), 0).astype(np.int64),
        (counts + np.maximum(np.floor(high + ROUND_OUT), 0)).astype(np.int64),
    )


def _errors(counts: Ints, released: Ints, truths: Ints | Floats, level: float) -> tuple[Floats, Floats]:
    """How far the truth may be below and above each area's count of one cell."""
    errors, edges, (low, high) = (truths - released).astype(float), _class_edges(counts), np.empty((2, len(counts)))
    own, theirs = np.searchsorted(edges, counts), np.searchsorted(edges, released)
    squares = np.bincount(theirs.ravel(), errors.ravel() ** 2, len(edges) + 1)
    typical = squares / np.maximum(np.bincount(theirs.ravel(), minlength=len(squares)), 1)
    # Each squared error as a multiple of its class's, so that an entry's scale carries across classes.
    relative = errors**2 / (typical[theirs] + 1e-9)
    without_own = np.sqrt((relative.sum(axis=0) - relative + BLEND) / (len(errors) - 1 + BLEND))
    scale = np.sqrt((relative.sum(axis=0) + BLEND) / (len(errors) + BLEND))
    for number in np.unique(own):
        areas, pool = own == number, theirs == number
        if pool.sum() * (1 - level) / 2 >= PLENTY:
            ends = np.quantile(errors[pool] / without_own[pool], [(1 - level) / 2, (1 + level) / 2])
            low[areas], high[areas] = np.outer(ends, MARGIN * scale[areas])
        else:
            reach = stdtrit(len(errors), (1 + level) / 2) * np.sqrt((errors[:, areas] ** 2).mean(axis=0))
            low[areas], high[areas] = -reach, reach
    # An unusual count shrinks in the replicates' populations. The count itself may well have shrunk as much.
    shrunk = counts - truths.mean(axis=0)
    return np.minimum(low, shrunk), np.maximum(high, shrunk)


def _class_edges(counts: Ints) -> Ints:
    parts = np.linspace(0, 1, 1 + np.clip(len(counts) // CLASS_SIZE, 1, MOST_CLASSES))[1:-1]
    while len(parts) and (1 - parts[-1]) * len(counts) >= 2 * CLASS_SIZE:  # the largest counts differ the most
        parts = np.append(parts, (1 + parts[-1]) / 2)
    present = counts[counts > 0]
    return np.unique(np.array([0, *np.quantile(present, parts, method="lower")] if len(present) else [], np.int64))
