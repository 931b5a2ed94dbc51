"""Array types that pass between packages, and helpers for sparse histograms."""

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import coo_array, csr_array

type Ints = NDArray[np.int64]
type Floats = NDArray[np.float64]
type Bools = NDArray[np.bool_]

# A row for each area and a column for each cell. Only non-zero counts are stored.
type Histograms = csr_array[np.int64, tuple[int, int]]


def histograms(areas: Ints, cells: Ints, counts: Ints, shape: tuple[int, int]) -> Histograms:
    """Build histograms from (area, cell, count) triples, adding up any repeats."""
    result = coo_array((counts, (areas, cells)), shape=shape).tocsr()
    result.eliminate_zeros()
    return result


def entries_of(*matrices: Histograms) -> tuple[Ints, Ints, Ints]:
    """Return the (area, cell, count) triples of the matrices, one matrix after another."""
    parts = [matrix.sorted_indices().tocoo() for matrix in matrices]
    areas, cells, counts = (
        np.concatenate([np.zeros(0, np.int64), *(getattr(part, name) for part in parts)])
        for name in ("row", "col", "data")
    )
    return areas, cells, counts


def values_at(counts: Histograms, areas: Ints, cells: Ints) -> Ints:
    return np.asarray(counts.sorted_indices()[areas, cells] if len(areas) else areas, np.int64)


def row_sums(counts: Histograms) -> Ints:
    return np.asarray(counts.sum(axis=1), np.int64)


def members_of(area_of: Ints, areas: int) -> Histograms:
    """Return a matrix of [area, leaf] with a 1 for each leaf in its area. A leaf in area -1 is in none."""
    leaves = np.flatnonzero(area_of >= 0)
    return histograms(area_of[leaves], leaves, np.ones_like(leaves), (areas, len(area_of)))


def first_members(members: Histograms) -> Ints:
    """Return one member of each row of a matrix from `members_of`, such as a leaf that stands for each area."""
    return np.asarray(members.indices[members.indptr[:-1]], np.int64)


def membership(group_of: Ints, groups: int) -> Histograms:
    """Return a matrix of [item, group] with a 1 for each item in its group."""
    items = len(group_of)
    return csr_array((np.ones(items, np.int64), group_of, np.arange(items + 1)), shape=(items, groups))


def ratio(above: Ints | Floats, below: Ints | Floats) -> Floats:
    """Divide, giving NaN wherever the denominator is not positive."""
    return np.asarray(np.where(below > 0, above / np.where(below > 0, below, 1), np.nan))
