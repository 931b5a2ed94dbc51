"""The integer program behind every attack: unknowns from 0 to an upper bound, whose sums lie in given ranges."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array, vstack
from scipy.sparse.csgraph import connected_components

from tallyveil.arrays import Bools, Ints

type Matrix = csr_array[Any, tuple[int, int]]
type Indices = NDArray[np.int32]
UNLIMITED = 2**50  # a bound of this size or more stands for infinity


@dataclass(frozen=True)
class System:
    sums: Constraints  # Every coefficient is 1, which makes presolve and local search fast.
    upper: Ints
    weighted: Constraints  # These have any integer coefficients, as means and medians need. Local search ignores them.

    @staticmethod
    def plain(sums: Constraints, upper: Ints) -> System:
        no_bounds = np.zeros(0, np.int64)
        return System(sums, upper, Constraints(csr_array((0, len(upper)), dtype=np.int64), no_bounds, no_bounds))

    @cached_property
    def most(self) -> Ints:
        """The value of each sum when every unknown is at its upper bound."""
        return np.asarray(np.minimum(self.sums.matrix @ self.upper.astype(float), UNLIMITED), np.int64)

    @cached_property
    def binding(self) -> Bools:
        """Which sums are not already implied by the bounds on the unknowns."""
        return (self.sums.low > 0) | (self.sums.high < self.most)

    @cached_property
    def columns(self) -> Matrix:
        return self.sums.matrix.T.tocsr()

    def relaxed(self, unknowns: Ints) -> System:
        """Return a relaxation over these unknowns, with the others free. A bound proved on it holds in the whole."""
        own = self.columns[unknowns]
        rows = np.unique(own.indices)
        matrix, upper = own[:, rows].T.tocsr(), self.upper[unknowns]
        others = np.where(self.most[rows] < UNLIMITED, self.most[rows] - matrix @ upper, UNLIMITED)
        return System.plain(
            Constraints(matrix, np.maximum(self.sums.low[rows] - others, 0), self.sums.high[rows]), upper
        )


@dataclass(frozen=True)
class Constraints:
    """The linear constraints `low <= matrix @ x <= high`."""

    matrix: Matrix
    low: Ints
    high: Ints

    def __len__(self) -> int:
        return len(self.low)

    def take(self, rows: Ints | Bools | slice) -> Constraints:
        return Constraints(self.matrix[rows], self.low[rows], self.high[rows])

    def less(self, amounts: Ints) -> Constraints:
        """Subtract an amount from both bounds of each row. An infinite bound stays infinite."""
        low, high = (np.where(np.abs(bound) >= UNLIMITED, bound, bound - amounts) for bound in (self.low, self.high))
        return Constraints(self.matrix, low, high)

    def over(self, unknowns: Ints) -> Constraints:
        return Constraints(self.matrix[:, unknowns], self.low, self.high)

    def broken_by(self, values: Ints) -> Bools:
        sums = self.matrix @ values
        return np.asarray((sums < self.low) | (sums > self.high))


class Piece(NamedTuple):
    """A connected component of a system. `unknowns` and `rows` are its indices in the whole system."""

    number: int
    system: System
    unknowns: Ints
    rows: Ints


class Pieces:
    """The connected components of a system, which share no unknowns and so can be solved separately."""

    def __init__(self, system: System, joining: Bools | None = None) -> None:
        """Only binding sums connect unknowns, and any others that `joining` marks."""
        rows = np.flatnonzero(system.binding if joining is None else system.binding | joining)
        unknowns = len(system.upper)
        self.count, labels = components(vstack([system.sums.matrix[rows], system.weighted.matrix], format="csr"))
        self.of_unknown, of_sum, of_weighted = np.split(labels, [unknowns, unknowns + len(rows)])
        self.of_row = np.full(len(system.sums), -1)
        self.of_row[rows] = of_sum
        self.sizes = np.bincount(self.of_unknown, minlength=self.count)
        self._system, self.of_weighted = system, of_weighted

    def broken_by(self, values: Ints) -> Bools:
        broken = np.zeros(self.count, bool)
        broken[self.of_row[self._system.sums.broken_by(values)]] = True
        broken[self.of_weighted[self._system.weighted.broken_by(values)]] = True
        return broken

    def each(self, numbers: Ints, go_on: Callable[[], bool]) -> Iterator[Piece]:
        """Yield these pieces while `go_on()` holds. The smallest come first, so a time limit leaves fewest undone."""
        if not len(numbers) or not go_on():
            return
        numbers = np.unique(numbers)
        numbers = numbers[np.argsort(self.sizes[numbers], kind="stable")]
        rank = np.full(self.count + 1, -1)  # The extra entry serves rows whose piece is -1.
        rank[numbers] = np.arange(len(numbers))
        (unknowns, columns), (rows, sums), (others, weighted) = (
            runs(rank[labels], len(numbers)) for labels in (self.of_unknown, self.of_row, self.of_weighted)
        )
        all_sums = self._system.sums.take(rows).over(unknowns)
        all_weighted = self._system.weighted.take(others).over(unknowns)
        for number, own, its_sums, its_weighted in zip(numbers.tolist(), columns, sums, weighted, strict=True):
            if not go_on():
                return
            upper = self._system.upper[unknowns[own]]
            system = System(_block(all_sums, its_sums, own), upper, _block(all_weighted, its_weighted, own))
            yield Piece(number, system, unknowns[own], rows[its_sums])


class Lists(NamedTuple):
    """A CSR sparsity pattern that Numba kernels can take. List `n` is `items[first[n] : first[n + 1]]`."""

    first: Indices
    items: Indices


def lists(matrix: Matrix) -> Lists:
    return Lists(matrix.indptr.astype(np.int32, copy=False), matrix.indices.astype(np.int32, copy=False))


def ones(members: Lists, columns: int) -> Matrix:
    """Return the sparse matrix that has a 1 at each entry of the pattern."""
    data = np.ones(len(members.items), np.int8)
    return csr_array((data, members.items, members.first), shape=(len(members.first) - 1, columns))


def components(links: Matrix) -> tuple[int, Ints]:
    """Return the number of connected components, and the component of each column and then of each row."""
    size, first = sum(links.shape), np.r_[np.zeros(links.shape[1], links.indptr.dtype), links.indptr]
    count, labels = connected_components(
        csr_array((np.ones(links.nnz), links.indices, first), (size, size)), directed=False
    )
    return count, labels.astype(np.int64)


def runs(labels: Ints, count: int) -> tuple[Ints, list[slice]]:
    """Group by label: return the indices in order of label, and each label's slice of them. Negatives are left out."""
    order = np.argsort(labels, kind="stable")[np.count_nonzero(labels < 0) :]
    edges = np.searchsorted(labels[order], np.arange(count + 1)).tolist()
    return order, [slice(*pair) for pair in pairwise(edges)]


def _block(rows: Constraints, span: slice, columns: slice) -> Constraints:
    """Cut out a diagonal block. The rows have no entry outside these columns, so this is far faster than slicing."""
    first = rows.matrix.indptr[span.start : span.stop + 1]
    entries, shape = slice(first[0], first[-1]), (span.stop - span.start, columns.stop - columns.start)
    parts = (rows.matrix.data[entries], rows.matrix.indices[entries] - columns.start, first - first[0])
    return Constraints(csr_array(parts, shape), rows.low[span], rows.high[span])
