"""Counting queries over several groupings of the cells, with one numbering for them all.

A *query* is one group of one grouping: in practice, one cell of one table.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from tallyveil.arrays import Histograms, Ints
from tallyveil.jit import kernel
from tallyveil.study.schema import Schema, Table


class QueryRows(NamedTuple):
    """The queries that some cells fall in, as the rows of a small dense array."""

    queries: Ints  # [row], grouping by grouping
    starts: Ints  # the first row of each grouping, and then the number of rows
    of_cell: Ints  # [cell, grouping]


class Queries:
    def __init__(self, groupings: Sequence[Ints], sizes: Sequence[int]) -> None:
        self.offsets = np.cumsum([0, *sizes], dtype=np.int64)
        self.size = int(self.offsets[-1])
        self.of_cell = np.empty((len(groupings[0]), len(groupings)), np.int32)
        for column, grouping in enumerate(groupings):
            self.of_cell[:, column] = grouping + self.offsets[column]

    @classmethod
    def of_tables(cls, schema: Schema, tables: Sequence[Table]) -> Queries:
        return cls([schema.grouping(table) for table in tables], [table.size for table in tables])

    def rows(self, cells: Ints) -> QueryRows:
        return QueryRows(*_distinct_queries(self.of_cell, self.size, cells))

    def grouping_of(self, queries: Ints) -> Ints:
        return self.offsets[1:].searchsorted(queries, side="right")

    def answer(self, counts: SparseCounts, edges: Ints, queries: Ints) -> Ints:
        """Answer distinct queries as [query, node]. A node sums the rows between two consecutive `edges`."""
        return _answer(self.of_cell, self.size, counts.starts[edges], counts.cells, counts.counts, queries)


class SparseCounts(NamedTuple):
    """`Histograms` as plain arrays of one type, so that each kernel is compiled once."""

    starts: Ints
    cells: Ints
    counts: Ints

    @classmethod
    def of(cls, histograms: Histograms) -> SparseCounts:
        return cls(*(np.asarray(part, np.int64) for part in (histograms.indptr, histograms.indices, histograms.data)))


# Both kernels leave `row_of` uninitialised and confirm each entry against `queries`,
# so that their cost follows the cells in use and not the size of the schema.


@kernel
def _distinct_queries(of_cell: NDArray[np.int32], size: int, cells: Ints) -> tuple[Ints, Ints, Ints]:
    groupings = of_cell.shape[1]
    row_of = np.empty(size, np.int32)
    queries = np.empty(len(cells) * groupings, np.int64)
    starts = np.zeros(groupings + 1, np.int64)
    rows = np.empty((len(cells), groupings), np.int64)
    found = 0
    for grouping in range(groupings):
        for position in range(len(cells)):
            query = of_cell[cells[position], grouping]
            if not (0 <= row_of[query] < found and queries[row_of[query]] == query):
                row_of[query], queries[found] = found, query
                found += 1
            rows[position, grouping] = row_of[query]
        starts[grouping + 1] = found
    return queries[:found], starts, rows


@kernel
def _answer(of_cell: NDArray[np.int32], size: int, starts: Ints, cells: Ints, counts: Ints, queries: Ints) -> Ints:
    row_of = np.empty(size, np.int32)
    for row in range(len(queries)):
        row_of[queries[row]] = row
    answers = np.zeros((len(queries), len(starts) - 1), np.int64)
    for node in range(len(starts) - 1):
        for entry in range(starts[node], starts[node + 1]):
            for grouping in range(of_cell.shape[1]):
                query = of_cell[cells[entry], grouping]
                row = row_of[query]
                if 0 <= row < len(queries) and queries[row] == query:
                    answers[row, node] += counts[entry]
    return answers
