"""Searching for the strategy with the least error, after HDMM (McKenna and others, arXiv:1808.03537).

`power` is the norm of the sensitivity: 1 for geometric noise, and 2 for Gaussian.
"""

from fractions import Fraction

import numpy as np
from threadpoolctl import threadpool_limits
lazy from scipy.optimize import Bounds, minimize

from tallyveil.arrays import Floats, Ints
from tallyveil.planning.matrix.strategies import (
    Marginals,
    Product,
    Strategy,
    effect_weights,
    identity,
    measuring,
    unit_squared_error,
)
from tallyveil.planning.matrix.workload import Workload, along_each

BITS = 24  # the bits in all of a product's weights together, so that its answers stay inside 64 bits
DUALITY_GAP, RIDGE = 1e-3, 1e-9
MOST_FOR_TABLES, ROUNDS, SHARES = 14, 3, 10**6


def optimised(workload: Workload, power: int) -> Strategy:
    """Return the best of the identity, a Kronecker product, and a weighted set of marginal tables."""
    found: list[Strategy] = [identity(workload.shape)]
    if (product := _product(workload, power)).answers_all(workload):
        found.append(product)
    if len(workload.shape) <= MOST_FOR_TABLES:
        found.append(_marginals(workload, power))
    return min(found, key=lambda strategy: round(np.log(unit_squared_error(strategy, workload, power)), 9))


def _product(workload: Workload, power: int) -> Product:
    """Optimise a Kronecker product one attribute at a time, weighting each term by its error in the others."""
    grams = [[factor.gram for factor in term.factors] for term in workload.terms]
    errors = np.array([[np.trace(gram) for gram in own] for own in grams])
    matrices = [np.eye(size) for size in workload.shape]
    for _ in range(ROUNDS if len(grams) > 1 and len(matrices) > 1 else 1):
        for axis in range(len(matrices)):
            weights = np.delete(errors, axis, axis=1).prod(axis=1)
            gram = np.tensordot(weights / weights.sum(), [own[axis] for own in grams], 1)
            matrices[axis] = _best_for(gram, power)
            if len(matrices) > 1:
                covariance = np.linalg.pinv(matrices[axis].T @ matrices[axis], hermitian=True)
                errors[:, axis] = [np.vdot(own[axis], covariance) for own in grams]
    is_whole = [np.array_equal(matrix, matrix.round()) for matrix in matrices]
    largest = 2 ** min(16, BITS // max(1, is_whole.count(False)))
    return Product(
        tuple(_rounded(matrix, 1 if whole else largest) for matrix, whole in zip(matrices, is_whole, strict=True))
    )


def _rounded(matrix: Floats, largest: int) -> Ints:
    whole = np.rint(matrix * largest / abs(matrix).max()).astype(np.int64)
    return np.asarray(whole[whole.any(axis=1)])


def _best_for(gram: Floats, power: int) -> Floats:
    """Return the best strategy for one attribute. Values that no query tells apart are measured together."""
    _, first, group_of = np.unique((gram / gram.max()).round(12), axis=0, return_index=True, return_inverse=True)
    order = np.argsort(first)
    merged = gram[np.ix_(first[order], first[order])]
    if np.allclose(merged, np.diag(merged.diagonal()), atol=1e-12 * merged.max()):
        matrix = np.eye(len(merged))
    else:
        matrix = (_with_extra_rows if power == 1 else _for_gaussian)(merged / merged.diagonal().mean())
    return np.asarray(matrix[:, np.argsort(order)[group_of.ravel()]])


def _for_gaussian(gram: Floats) -> Floats:
    """Minimise tr(G X^-1) over X = A'A with a diagonal of 1, by a fixed point of the dual.

    With multipliers V and M = (V^1/2 G V^1/2)^1/2, the best X is V^-1/2 M V^-1/2, and (tr M)^2 / tr V is a lower
    bound. Scaling X to a diagonal of 1 gives an upper one, and the search stops when they meet.
    """
    gram, multipliers = gram + RIDGE * np.eye(len(gram)), np.ones(len(gram))
    for _ in range(200):
        root = np.sqrt(multipliers)
        values, vectors = np.linalg.eigh(gram * root * root[:, None])
        values = np.sqrt(np.maximum(values, 1e-30))
        diagonal = vectors**2 @ values
        scaled = vectors * np.sqrt(diagonal)[:, None]
        error, bound = np.vdot(gram @ scaled, scaled / values), values.sum() ** 2 / multipliers.sum()
        if error < bound * (1 + DUALITY_GAP):
            break
        multipliers = diagonal
    return np.asarray((vectors * np.sqrt(values) / np.sqrt(diagonal)[:, None]).T)


def _with_extra_rows(gram: Floats) -> Floats:
    """Optimise a p-Identity strategy: the identity above a few rows T >= 0, with columns scaled to sum to 1.

    With d = 1 + the column sums of T, the error is tr(D G D (I + T'T)^-1), and Woodbury's identity makes it cheap.
    """
    size = len(gram)
    rows, rng = max(1, size // 16), np.random.default_rng(0)

    def error(flat: Floats) -> tuple[float, Floats]:
        extra = flat.reshape(rows, size)
        scale = 1 + extra.sum(axis=0)
        solved = np.linalg.solve(np.eye(rows) + extra @ extra.T, extra)  # T (I + T'T)^-1
        weighted = (solved * scale) @ gram * scale
        each = gram.diagonal() * scale**2 - (weighted * extra).sum(axis=0)
        gradient = 2 * each / scale - 2 * (weighted - weighted @ extra.T @ solved)
        return float(each.sum()), gradient.ravel()

    starts = rng.random((max(1, min(4, 1024 // size)), rows * size))
    with threadpool_limits(1):  # the products are small, and NumPy's threads and SciPy's would wait for each other
        tries = [
            minimize(error, each, jac=True, bounds=Bounds(0, np.inf), options={"maxiter": 1000, "ftol": 1e-7})
            for each in starts
        ]
    extra = min(tries, key=lambda found: found.fun).x.reshape(rows, size)
    return np.asarray(np.vstack([np.eye(size), extra]) / (1 + extra.sum(axis=0)))


def _marginals(workload: Workload, power: int) -> Marginals:
    """Optimise the tables' shares by multiplicative updates. For Gaussian noise the problem is convex."""
    weights, matrices, rng = effect_weights(workload), measuring(workload.shape), np.random.default_rng(0)
    exponent, best, least = 2 / power, np.zeros(0), np.inf
    for start in range(1 if power == 2 else 12):
        shares = rng.random(weights.shape) ** start
        for _ in range(1500 if power == 2 else 200):
            shares = shares / shares.sum()
            precisions = along_each(matrices, shares**exponent) + 1e-100
            gains = along_each([matrix.T for matrix in matrices], weights / precisions**2)
            shares = shares * (gains * shares ** (exponent - 1)) ** (1 / (1 + exponent))
        if (error := (weights / precisions).sum()) < least:
            best, least = shares / shares.sum(), error
    whole = np.rint(best * SHARES).astype(np.int64)
    is_measured = along_each(matrices, whole) > 0
    whole[(weights > 0) & ~is_measured] = 1
    tables = map(tuple, np.argwhere(whole).tolist())
    return Marginals(workload.shape, {has: Fraction(int(whole[has]), int(whole.sum())) for has in tables})
