"""Making a family's precise tables agree with each other and with the parent.

Each step is the least-squares adjustment for one identity that all true counts satisfy. So it leaves the
likelihood of feasible counts as it was, and only spares `posterior.py` the slow work of settling the disagreement.
"""

import numpy as np

from tallyveil.arrays import Floats, Ints
from tallyveil.estimate.family import Measured
from tallyveil.jit import kernel

PRECISE = 0.03  # a table takes part if it has this share of the best table's precision
SWEEPS = 3


@kernel
def reconciled(parent: Ints, measured: Measured) -> Floats:
    """Return the adjusted measurements as [row, child]."""
    rows, precision = measured.row_of_cell, measured.precision
    noisy, least = measured.noisy.copy(), np.array([precision[row].min() for row in rows[0]])
    tables = np.flatnonzero(least > PRECISE * least.max())
    if len(tables) < 2:
        return noisy
    variance, ends = 1 / (precision + 1e-300), np.append(rows[0, 1:], len(noisy))
    above = np.empty(len(noisy), np.int64)
    sizes = ends - rows[0]
    may_nest = (sizes.reshape(-1, 1) >= sizes) & ~np.eye(len(sizes), dtype=np.bool_)  # [fine, coarse]
    for _ in range(SWEEPS):
        _agree_on_totals(noisy, variance, rows[0, tables], ends[tables])
        for coarse in tables:
            for fine in tables:
                may_nest[fine, coarse] = may_nest[fine, coarse] and _nests(rows, int(fine), int(coarse), above)
                if may_nest[fine, coarse]:
                    _agree(noisy, variance, above, rows[0, fine], ends[fine], rows[0, coarse], ends[coarse])
            if len(parent):
                _sum_to_parent(noisy, variance, parent, rows[:, coarse])
    return noisy


@kernel
def _nests(rows: Ints, fine: int, coarse: int, above: Ints) -> bool:
    """Return whether each fine row lies in one coarse row, and write that coarse row in `above`."""
    for cell in range(len(rows)):
        above[rows[cell, fine]] = rows[cell, coarse]
    for cell in range(len(rows)):  # noqa: SIM110 (Numba has no generators here)
        if above[rows[cell, fine]] != rows[cell, coarse]:
            return False
    return True


@kernel
def _agree(noisy: Floats, variance: Floats, above: Ints, fine: int, fine_end: int, coarse: int, end: int) -> None:
    """Share out the residual between each coarse row and its fine rows, in proportion to their variances."""
    residual, together = noisy[coarse:end].copy(), variance[coarse:end].copy()
    for row in range(fine, fine_end):
        for child in range(noisy.shape[1]):
            residual[above[row] - coarse, child] -= noisy[row, child]
            together[above[row] - coarse, child] += variance[row, child]
    for row in range(coarse, end):
        for child in range(noisy.shape[1]):
            residual[row - coarse, child] /= together[row - coarse, child]
            noisy[row, child] -= residual[row - coarse, child] * variance[row, child]
    for row in range(fine, fine_end):
        for child in range(noisy.shape[1]):
            noisy[row, child] += residual[above[row] - coarse, child] * variance[row, child]


@kernel
def _agree_on_totals(noisy: Floats, variance: Floats, starts: Ints, ends: Ints) -> None:
    """Make the tables' totals agree, since even tables that do not nest count the same people."""
    totals, together = np.zeros((len(starts), noisy.shape[1])), np.zeros((len(starts), noisy.shape[1]))
    for table in range(len(starts)):
        for row in range(starts[table], ends[table]):
            for child in range(noisy.shape[1]):
                totals[table, child] += noisy[row, child]
                together[table, child] += variance[row, child]
    steps = ((totals / together).sum(axis=0) / (1 / together).sum(axis=0) - totals) / together
    for table in range(len(starts)):
        for row in range(starts[table], ends[table]):
            for child in range(noisy.shape[1]):
                noisy[row, child] += steps[table, child] * variance[row, child]


@kernel
def _sum_to_parent(noisy: Floats, variance: Floats, parent: Ints, rows: Ints) -> None:
    first = rows[0]
    wanted = np.zeros(rows.max() + 1 - first)
    for cell in range(len(parent)):
        wanted[rows[cell] - first] += parent[cell]
    for row in range(first, first + len(wanted)):
        step = (wanted[row - first] - noisy[row].sum()) / variance[row].sum()
        for child in range(noisy.shape[1]):
            noisy[row, child] += step * variance[row, child]
