"""Controlled rounding of one family, as TopDown poses it (Abowd and others, arXiv:2204.08986).

Each cell goes to the whole number above or below, so that the children sum to the parent and keep
their limits. Of such roundings we take one that leaves the nested sums of `Limits`, and the cells,
nearest to their own rounded values in L1 distance. Ties go to the one nearest the real values. Without
`keep_sums` only the cells' distance from the real values counts, as in the 2019 system.

Because the sums nest, this is a minimum-cost flow: from each of the parent's cells to each child's cell, up
through that child's ever coarser sums to its total, and on to one sink.
"""

import numpy as np

from tallyveil.arrays import Floats, Ints
from tallyveil.estimate.family import Limits
from tallyveil.estimate.rounding.flow import circulate
from tallyveil.jit import kernel

# The costs of a unit of distance from a real value, from a rounded value, and from a rounded total.
# Each is too large for those before it to outweigh.
FRACTION, MISS, MISS_OF_TOTAL = 2**8, 2**20, 2**36
WHOLE = 1e-7  # a value this near a whole number is that number
UNLIMITED = 2**50


def round_controlled(x: Floats, parent: Ints, limits: Limits, totals_first: bool, *, keep_sums: bool = True) -> Ints:
    """Round `x` [cell, child] to integers that sum to the parent and keep the limits, which must nest."""
    of_sum = MISS if keep_sums else 0
    of_total = MISS_OF_TOTAL if totals_first and keep_sums else of_sum
    # If x misses a constraint by a whole person, no rounding will do, and cells must move further.
    for adjacent_only in (True, False):
        counts, arcs, demand, place = _network(x, parent, *limits, of_total, of_sum, adjacent_only)
        flow, feasible = circulate(arcs, demand)
        if feasible:
            counts.ravel()[place] = flow[: len(place)]
            return counts
    raise AssertionError("No whole numbers keep this family's limits.")


@kernel
def _network(
    x: Floats, parent: Ints, rows: Ints, lower: Floats, upper: Floats, of_total: int, of_sum: int, adjacent_only: bool
) -> tuple[Ints, Ints, Ints, Ints]:
    """Build the flow network. A cell is *settled* if it is already an integer, and otherwise *open*.

    Return the settled counts, the arcs with the open cells' first, each node's demand, and the open cells' flat
    positions. Node 0 is the sink, then come the parent's cells, then the children's sums. A settled cell has no arc,
    and a sum with no limit and no open cell has no node.
    """
    (cells, children), layers = x.shape, rows.shape[1]
    above = np.full(rows.max() + 1, -1)
    for cell in range(cells):
        for layer in range(1, layers):
            above[rows[cell, layer]] = rows[cell, layer - 1]
    counts = np.zeros(x.shape, np.int64)
    open_cells = _settle(x, adjacent_only, counts)
    sums = min(len(above) * children, len(open_cells) * layers + lower.size)
    arcs = np.empty((len(open_cells) + sums, 8), np.int64)
    demand = np.zeros(1 + len(parent) + sums, np.int64)
    node_of = np.zeros((len(above), children), np.int64)
    open_sum, settled_sum = np.zeros((len(above), children)), np.zeros((len(lower), children), np.int64)
    for cell in range(cells):
        unsettled = parent[cell] if len(parent) else 0
        for child in range(children):
            unsettled -= counts[cell, child]
        for row in rows[cell]:
            if row < len(lower):
                for child in range(children):
                    settled_sum[row, child] += counts[cell, child]
        if len(parent):
            demand[1 + cell] = -unsettled
            demand[0] += unsettled
    for place in open_cells:
        cell, child = divmod(place, children)
        for row in rows[cell]:
            open_sum[row, child] += x[cell, child]
            node_of[row, child] = -1
    nodes, made = 1 + len(parent), len(open_cells)
    for row in range(len(above)):
        for child in range(children):
            if node_of[row, child] == 0 and row >= len(lower):
                continue
            node_of[row, child] = nodes
            nodes += 1
            low, high = 0, UNLIMITED
            if row < len(lower):
                low = max(0, int(lower[row, child]) - settled_sum[row, child])
                high = int(min(upper[row, child], UNLIMITED)) - settled_sum[row, child]
            head = node_of[above[row], child] if row else 0
            miss = of_sum if row else of_total
            _set_arc(arcs, made, node_of[row, child], head, low, high, open_sum[row, child], miss, min(miss, FRACTION))
            made += 1
    for arc, place in enumerate(open_cells):
        cell, child = divmod(place, children)
        value = x[cell, child]
        low, high = (int(value), int(value) + 1) if adjacent_only else (0, UNLIMITED)
        tail = 1 + cell if len(parent) else 0
        _set_arc(arcs, arc, tail, node_of[rows[cell, layers - 1], child], low, high, value, of_sum, FRACTION)
    return counts, arcs[:made], demand[:nodes], open_cells


@kernel
def _settle(x: Floats, adjacent_only: bool, counts: Ints) -> Ints:
    """Copy the cells that are already whole into `counts`, and return the flat positions of the others."""
    open_cells, found = np.empty(x.size, np.int64), 0
    for cell in range(x.shape[0]):
        for child in range(x.shape[1]):
            nearest = np.rint(x[cell, child])
            if adjacent_only and abs(x[cell, child] - nearest) < WHOLE:
                counts[cell, child] = int(nearest)
            else:
                open_cells[found] = cell * x.shape[1] + child
                found += 1
    return open_cells[:found]


@kernel
def _set_arc(
    arcs: Ints, arc: int, tail: int, head: int, low: int, high: int, value: float, miss: int, near: int
) -> None:
    """Write an arc that costs  miss * |flow - round(value)| + near * |flow - value|."""
    best = np.rint(value)
    further = miss + near
    up = further - int(2 * near * max(value - best, 0.0))
    down = further - int(2 * near * max(best - value, 0.0))
    for column, entry in enumerate((tail, head, low, high, int(best), up, down, further)):
        arcs[arc, column] = entry
