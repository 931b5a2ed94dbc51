"""A set of published tables. Exact, rounded, hidden and noisy cells are all stored as ranges."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from fractions import Fraction
from functools import cached_property
from typing import Literal

import numpy as np
import polars as pl
from numpy.typing import NDArray
from scipy.sparse import csr_array, hstack

from tallyveil.arrays import Bools, Histograms, Ints
from tallyveil.disclosure.solving.system import Matrix
from tallyveil.errors import InputError
from tallyveil.study.public import PublicStudy
from tallyveil.study.schema import Schema, Table, Variable

type Cells = NDArray[np.int32]  # indexed by [area, question]

ALL = -1  # a question's position in a variable that it sums over
NO_LIMIT = ABSENT = 2**31 - 1  # in `Grid.high`, no upper bound; in `Grid.shown`, a cell that the table does not list
HIDDEN = -(2**31)  # in `Grid.shown`, a cell that is listed without its count
MOST_CELLS, MOST_PEOPLE = 300_000_000, 1_000_000_000


@dataclass(frozen=True)
class Published:
    study: PublicStudy  # only the public areas, attributes and rules
    grids: tuple[Grid, ...]
    statistics: tuple[Statistic, ...] = ()

    @property
    def cells(self) -> int:
        return sum(int(np.count_nonzero(grid.shown != ABSENT)) for grid in self.grids)

    @property
    def hidden(self) -> int:
        return sum(int(np.count_nonzero(grid.shown == HIDDEN)) for grid in self.grids)

    @cached_property
    def is_blurred(self) -> bool:
        """Whether any shown count may differ from the truth, as it does after rounding or noise."""
        return any((grid.is_shown & (grid.low < grid.high)).any() for grid in self.grids if not grid.is_exact)

    @property
    def finest(self) -> Grid:
        return max(self.grids, key=lambda grid: (len(grid.shown), grid.kind == self.study.codes.name))

    def answers(self, leaves: Histograms) -> Iterator[Cells]:
        """Yield the counts that these records would give in each grid."""
        return (answers(self.study, grid.kind, grid.questions, leaves) for grid in self.grids)

    def missed_by(self, leaves: Histograms) -> int:
        """Return the number of cells in which these records fall outside the published range."""
        pairs = zip(self.grids, self.answers(leaves), strict=True)
        return sum(int(np.count_nonzero((counts < grid.low) | (counts > grid.high))) for grid, counts in pairs)


@dataclass(frozen=True)
class Grid:
    """Every cell that is published for one level or overlay. Each true count lies from `low` to `high`."""

    kind: str
    questions: Questions
    shown: Cells  # the published count, or HIDDEN, or ABSENT
    low: Cells
    high: Cells

    @staticmethod
    def exact(kind: str, questions: Questions, counts: Cells) -> Grid:
        return Grid(kind, questions, counts, counts, counts)

    @property
    def is_shown(self) -> Bools:
        return np.asarray((self.shown != HIDDEN) & (self.shown != ABSENT))

    @property
    def is_inexact(self) -> Bools:
        """Which cells are listed, but hidden or not exact."""
        return np.asarray((self.shown == HIDDEN) | ((self.low < self.high) & (self.shown != ABSENT)))

    @cached_property
    def is_exact(self) -> bool:
        return self.low is self.high or bool(np.array_equal(self.low, self.high))

    def asking(self, wanted: Bools) -> Grid:
        questions = replace(self.questions, positions=self.questions.positions[wanted])
        return Grid(self.kind, questions, self.shown[:, wanted], self.low[:, wanted], self.high[:, wanted])


@dataclass(frozen=True)
class Statistic:
    """A sum, mean or median over one cell's records. `of` names a numeric attribute, or an amount on each record."""

    function: Literal["sum", "mean", "median"]
    of: str
    kind: str
    area: int
    question: int
    low: Fraction
    high: Fraction | None
    is_hidden: bool


@dataclass(frozen=True)
class Questions:
    """A list of counting queries. A *question* is one cell of one table: it fixes some variables and sums the rest."""

    schema: Schema
    positions: Ints  # indexed by [question, variable], with attributes before recodes

    def __len__(self) -> int:
        return len(self.positions)

    @property
    def variables(self) -> tuple[Variable, ...]:
        return self.schema.attributes + self.schema.recodes

    @cached_property
    def tables(self) -> list[tuple[Table, Ints, Ints]]:
        """Each table, with the indices of its questions and the table's cell for each of them."""
        patterns, found = defaultdict(list), []
        for question, asked in enumerate(map(bytes, self.positions != ALL)):
            patterns[asked].append(question)
        for own in map(np.array, patterns.values()):
            columns = np.flatnonzero(self.positions[own[0]] != ALL)
            variables = tuple(self.variables[at] for at in columns)
            is_detailed = variables == self.schema.attributes and len(variables) > 1
            table = Table("detailed" if is_detailed else "*".join(v.name for v in variables) or "total", variables)
            found.append((table, own, _cells_of(table, self.positions[own][:, columns].T, len(own))))
        return found

    def covering(self, cells: Ints) -> Matrix:
        """Return a [cell, question] matrix for these cells of the schema, with a 1 where the question counts it."""
        values, parts = np.unravel_index(cells, self.schema.detailed.shape), []
        for table, _, asked in self.tables:
            own = _cells_of(table, [v.label_of_value[values[v.axis]] for v in table.variables], len(cells))
            order = np.argsort(asked)
            at = order[np.minimum(np.searchsorted(asked[order], own), len(asked) - 1)]
            is_asked = asked[at] == own
            first = np.concatenate([[0], np.cumsum(is_asked)])
            parts.append(csr_array((np.ones(first[-1], np.int8), at[is_asked], first), shape=(len(cells), len(asked))))
        by_table: Matrix = hstack(parts, format="csr")
        return by_table[:, np.argsort(np.concatenate([own for _, own, _ in self.tables]))]

    def distinctions(self) -> Iterator[tuple[int, Ints]]:
        """Yield the axis of each variable in use, and the groups of values that the questions tell apart on it."""
        for variable, asked in self._in_use():
            yield variable.axis, np.where(np.isin(variable.label_of_value, asked), variable.label_of_value + 1, 0)

    def _in_use(self) -> Iterator[tuple[Variable, Ints]]:
        return ((v, asked) for v, asked in zip(self.variables, self.positions.T, strict=True) if (asked != ALL).any())

    @cached_property
    def labels(self) -> pl.DataFrame:
        """A row for each question: its `table`, and each variable in use, which is null where it is summed over."""
        names = np.empty(len(self), object)
        for table, own, _ in self.tables:
            names[own] = table.name
        columns = [variable.series.gather(pl.Series(asked).replace(ALL, None)) for variable, asked in self._in_use()]
        return pl.DataFrame([pl.Series("table", names.tolist(), pl.String), *columns])

    def in_words(self, question: int) -> str:
        asked = zip(self.variables, self.positions[question], strict=True)
        return ", ".join(f"{variable.name} {variable.labels[at]}" for variable, at in asked if at != ALL) or "the total"

    def among(self, others: Questions) -> Ints:
        """Return the index of each question in `others`, which has the same schema, or -1 if it is not there."""
        number = {bytes(row): at for at, row in enumerate(others.positions)}
        return np.array([number.get(bytes(row), -1) for row in self.positions], np.int64)


def publish(study: PublicStudy, wanted: Mapping[str, Questions], leaves: Histograms) -> Published:
    """Tabulate the records exactly. `wanted` holds the questions for each level or overlay."""
    require_room(sum(study.members(kind).shape[0] * len(questions) for kind, questions in wanted.items()))
    if leaves.sum() > MOST_PEOPLE:
        raise InputError(f"The records count {leaves.sum():,}. The limit for published tables is {MOST_PEOPLE:,}.")
    grids = (Grid.exact(kind, questions, answers(study, kind, questions, leaves)) for kind, questions in wanted.items())
    return Published(study, tuple(grids))


def answers(study: PublicStudy, kind: str, questions: Questions, leaves: Histograms) -> Cells:
    return np.asarray(sums(study, kind, questions, leaves).astype(np.int32).toarray())


def sums(study: PublicStudy, kind: str, questions: Questions, leaves: Histograms) -> Histograms:
    """Aggregate any integers indexed by [leaf, cell] to [area, question]."""
    cells = np.flatnonzero(np.bincount(leaves.indices))
    return (study.members(kind) @ leaves[:, cells]) @ questions.covering(cells)


def require_room(cells: int) -> None:
    if cells > MOST_CELLS:
        raise InputError(
            f"The tables have {cells:,} cells in all, and the limit is {MOST_CELLS:,}. "
            "Choose smaller tables, or take the region a part at a time."
        )


def distinct(schema: Schema, positions: Ints) -> Questions:
    first = np.unique(positions, axis=0, return_index=True)[1]
    return Questions(schema, np.ascontiguousarray(positions[np.sort(first)]))


def whole_tables(schema: Schema, tables: Iterable[Table]) -> Questions:
    variables, parts = schema.attributes + schema.recodes, []
    for table in dict.fromkeys(tables):
        parts.append(np.full((table.size, len(variables)), ALL))
        for variable, values in zip(table.variables, np.indices(table.shape), strict=True):
            parts[-1][:, variables.index(variable)] = values.ravel()
    return Questions(schema, np.vstack(parts))


def single_cells(schema: Schema, cells: Iterable[Mapping[str, str | int]]) -> Questions:
    variables = schema.attributes + schema.recodes
    rows = [[v.positions([cell[v.name]])[0] if v.name in cell else ALL for v in variables] for cell in cells]
    return distinct(schema, np.array(rows))


def _cells_of(table: Table, positions: Sequence[Ints] | Ints, count: int) -> Ints:
    return np.ravel_multi_index(tuple(positions), table.shape) if table.variables else np.zeros(count, np.int64)
