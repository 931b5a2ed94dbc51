"""TopDown's two steps on general-purpose solvers: PIQP for least squares and OR-Tools for rounding.

The benchmarks time them beside ours, on the same families, and the tests use them as oracles.
"""

import numpy as np
import piqp
import scipy.sparse as sp
from ortools.graph.python.min_cost_flow import SimpleMinCostFlow


def summing_matrix(row_of_cell, rows):
    """[row, cell], for the layers whose rows are below `rows`."""
    cell, layer = np.nonzero(row_of_cell < rows)
    return sp.csr_array((np.ones(len(cell)), (row_of_cell[cell, layer], cell)), shape=(rows, len(row_of_cell)))


def piqp_fit(parent, measured, limits):
    """A sum of several cells is a variable of its own, which keeps the Hessian diagonal."""
    cells, children = len(measured.row_of_cell), measured.noisy.shape[1]
    each_child = sp.eye_array(children)
    limited = sp.kron(summing_matrix(limits.row_of_cell, len(limits.lower)), each_child, format="csr")
    lower, upper = limits.lower.ravel(), limits.upper.ravel()
    free = np.flatnonzero(limited.T @ (upper == 0) == 0)
    sums = sp.kron(summing_matrix(measured.row_of_cell, len(measured.noisy)), each_child, format="csr")[:, free]
    weight, noisy = measured.precision.ravel() / max(measured.precision.max(), 1e-30), measured.noisy.ravel()
    single = np.diff(sums.indptr) == 1
    several = np.flatnonzero((np.diff(sums.indptr) > 1) & (weight > 0))
    hessian = np.concatenate([sums.T @ (weight * single), weight[several]])
    linear = -np.concatenate([sums.T @ (weight * noisy * single), (weight * noisy)[several]])
    shared = sp.kron(sp.eye_array(len(parent), cells), np.ones((1, children)), format="csr")[:, free]
    equalities = sp.block_array([[sums[several], -sp.eye_array(len(several))], [shared, None]], format="csc")
    binding = np.flatnonzero((lower > 0) | ((upper > 0) & (upper < np.inf)))
    inequalities = sp.hstack([limited[binding][:, free], sp.csr_array((len(binding), len(several)))], format="csc")
    solver = piqp.SparseSolver()
    solver.setup(
        sp.csc_matrix(sp.diags_array(hessian)),
        linear,
        sp.csc_matrix(equalities),
        np.concatenate([np.zeros(len(several)), parent]),
        sp.csc_matrix(inequalities),
        lower[binding],
        upper[binding],
        np.concatenate([np.zeros(len(free)), np.full(len(several), -np.inf)]),
    )
    status = solver.solve()
    if status != piqp.PIQP_SOLVED:
        raise RuntimeError(f"PIQP ended with {status}")
    x = np.zeros(cells * children)
    x[free] = np.maximum(solver.result.x[: len(free)], 0)
    return x.reshape(cells, children)


def ortools_round(x, parent, limits, totals_first):
    """The same flow as ours, with two arcs for each sum: one up to its rounded value and one beyond."""
    (cells, children), rows = x.shape, limits.row_of_cell
    x = np.where(np.abs(x - np.rint(x)) < 1e-3, np.rint(x), x)  # an interior point never lands on 0
    floor = np.floor(x).astype(np.int64)
    count = rows.max() + 1
    sums = summing_matrix(rows, count)
    base, fraction = np.rint(sums @ floor).astype(np.int64), sums @ (x - floor)
    most = np.rint(sums @ (x > floor)).astype(np.int64)
    least = np.zeros_like(most)
    limited = slice(len(limits.lower))
    least[limited] = np.maximum(limits.lower - base[limited], 0)
    most[limited] = np.minimum(limits.upper - base[limited], most[limited])
    best = np.clip(np.rint(fraction).astype(np.int64), least, most)

    node = 1 + cells + np.arange(count * children).reshape(count, children)
    above = np.zeros_like(node)
    above[rows[:, 1:]] = node[rows[:, :-1]]
    miss = np.ones_like(node)
    miss[0] = 10_000 if totals_first else 1
    cell, child = np.nonzero(x > floor)
    flow = SimpleMinCostFlow()
    arcs = flow.add_arcs_with_capacity_and_unit_cost(
        1 + cell if len(parent) else 0 * cell,
        node[rows[cell, -1], child],
        np.ones_like(cell),
        np.where((x - floor)[cell, child] > 0.5, -1, 1),
    )
    for room, cost in ((best - least, -miss), (most - best, miss)):
        flow.add_arcs_with_capacity_and_unit_cost(node[room > 0], above[room > 0], room[room > 0], cost[room > 0])
    supply = np.zeros(node.max() + 1, np.int64)
    supply[1 : 1 + len(parent)] = parent - floor.sum(axis=1)[: len(parent)]
    supply[0] = -supply.sum()
    supply[node] -= least
    np.add.at(supply, above, least)
    flow.set_nodes_supplies(np.arange(len(supply)), supply)
    if flow.solve() != flow.OPTIMAL:
        raise RuntimeError("OR-Tools found no rounding")
    floor[cell, child] += flow.flows(arcs)
    return floor
