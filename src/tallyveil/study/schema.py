"""Attributes, recodes and tables.

A *cell* is one combination of all the attributes' values, numbered in row-major order.
A table groups the cells, so every record falls in exactly one cell of every table.
"""

import math
import unicodedata
from bisect import bisect_right
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import pairwise

import numpy as np
import polars as pl

from tallyveil.arrays import Bools, Histograms, Ints
from tallyveil.errors import InputError, suggestion
from tallyveil.study.fields import MAX_CELLS, Where
from tallyveil.study.settings import RecodeSettings
lazy from tallyveil.files.sheet import Sheet


@dataclass(frozen=True)
class Variable:
    """An attribute, or a recode of one."""

    name: str
    labels: tuple[str | int, ...] = field(compare=False)
    axis: int = field(compare=False)
    label_of_value: Ints = field(compare=False)

    @cached_property
    def series(self) -> pl.Series:
        """The labels as a column: integers if all of them are, and otherwise text."""
        if all(isinstance(label, int) for label in self.labels):
            return pl.Series(self.name, self.labels, pl.Int64)
        return pl.Series(self.name, [str(label) for label in self.labels], pl.String)

    def positions(self, labels: Sequence[str | int]) -> list[int]:
        position = {canonical(label): number for number, label in enumerate(self.labels)}
        position |= {str(label): number for number, label in enumerate(self.labels)}
        for label in labels:
            if canonical(label) not in position:
                raise InputError(f'"{label}" is not a value of {self.name}.{suggestion(label, self.labels)}')
        return [position.get(str(label), position[canonical(label)]) for label in labels]


def canonical(label: str | int) -> str:
    """Normalise a label to composed Unicode, with true and false in lower case as TOML has them."""
    text = unicodedata.normalize("NFC", str(label))
    return text.lower() if text.lower() in ("true", "false") else text


@dataclass(frozen=True)
class Table:
    name: str = field(compare=False)
    variables: tuple[Variable, ...] = field(compare=False)
    # "sex*age" and "age*sex" are one table.
    crossed: frozenset[str] = field(init=False)

    def __post_init__(self) -> None:
        object.__setattr__(self, "crossed", frozenset(variable.name for variable in self.variables))

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(len(variable.labels) for variable in self.variables)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    def involves(self, axis: int) -> bool:
        return any(variable.axis == axis for variable in self.variables)

    def labels(self, cells: Ints) -> list[pl.Series]:
        """Return a column for each variable, with its labels for these cells of the table."""
        positions = np.unravel_index(cells, self.shape) if self.variables else ()
        return [variable.series.gather(at) for variable, at in zip(self.variables, positions, strict=True)]


@dataclass(frozen=True)
class Schema:
    attributes: tuple[Variable, ...]
    recodes: tuple[Variable, ...] = ()

    @cached_property
    def detailed(self) -> Table:
        return Table("detailed", self.attributes)

    @property
    def size(self) -> int:
        return self.detailed.size

    def variable(self, name: str) -> Variable:
        variables = self.attributes + self.recodes
        known = {variable.name: variable for variable in variables}
        found = known.get(name) or next((own for own in variables if canonical(own.name) == canonical(name)), None)
        if not found:
            raise InputError(f'"{name}" is not an attribute or a recode.{suggestion(name, known)}')
        return found

    def table(self, name: str) -> Table:
        """Look up a table by its name: `total`, `detailed`, or variables joined with `*`."""
        if name == "detailed":
            return self.detailed
        parts = [] if name == "total" else [self.variable(part.strip()).name for part in name.split("*")]
        if len(set(parts)) < len(parts):
            raise InputError(f'the table "{name}" names an attribute twice.')
        table = Table("*".join(parts) or "total", tuple(map(self.variable, parts)))
        if table.size > MAX_CELLS:
            raise InputError(f'the table "{name}" has {table.size:,} cells. The limit is {MAX_CELLS:,}.')
        return table

    def grouping(self, table: Table) -> Ints:
        """Map each detailed cell to the cell of `table` that contains it."""
        group = np.zeros([1] * len(self.attributes), np.int64)
        for variable in table.variables:
            group = group * len(variable.labels) + self._along_axis(variable)
        return np.broadcast_to(group, self.detailed.shape).flatten()

    def cells_in(self, table: Table) -> Ints:
        """Map cells like `grouping`, to a table of another schema. Variables and values are matched by name."""
        own = []
        for theirs in table.variables:
            mine = self.variable(theirs.name)
            position = np.array(theirs.positions(mine.labels))
            own.append(Variable(mine.name, theirs.labels, mine.axis, position[mine.label_of_value]))
        return self.grouping(Table(table.name, tuple(own)))

    def cells_of(self, sheet: Sheet) -> Ints:
        """Return each row's cell, from a sheet that has a column for each attribute."""
        values = [sheet.values(attribute.name, attribute.labels) for attribute in self.attributes]
        return np.ravel_multi_index(values, self.detailed.shape)

    def frame(self, codes: pl.Series, counts: Histograms) -> pl.DataFrame:
        """List the non-zero cells, with columns for the area's code, each attribute and `count`."""
        entries = counts.sorted_indices().tocoo()
        labels = self.detailed.labels(entries.col.astype(np.int64))
        return pl.DataFrame([codes.gather(entries.row), *labels, pl.Series("count", entries.data)])

    def where(self, condition: Where) -> Bools:
        """Mark the cells that meet the condition."""
        meets = np.ones(self.detailed.shape, bool)
        for name, labels in condition.items():
            variable = self.variable(name)
            meets &= np.isin(self._along_axis(variable), variable.positions(labels))
        return meets.ravel()

    def _along_axis(self, variable: Variable) -> Ints:
        shape = [-1 if axis == variable.axis else 1 for axis in range(len(self.attributes))]
        return variable.label_of_value.reshape(shape)


def refines(fine: Ints, coarse: Ints) -> bool:
    """Say whether each group of `fine` lies inside one group of `coarse`."""
    coarse_of_fine = np.zeros(fine.max() + 1, np.int64)
    coarse_of_fine[fine] = coarse
    return bool(np.array_equal(coarse_of_fine[fine], coarse))


def yields(fine: Table, coarse: Table) -> bool:
    """Say whether the table `coarse` can be summed from the table `fine`."""
    return all(
        any(mine.axis == wanted.axis and refines(mine.label_of_value, wanted.label_of_value) for mine in fine.variables)
        for wanted in coarse.variables
    )


def crossed(groupings: Sequence[Ints]) -> Ints:
    """Return the coarsest grouping that refines all of these, numbered from 0 with no gaps."""
    group = np.zeros_like(groupings[0])
    for other in groupings:
        pair = group * (other.max() + 1) + other
        is_dense = pair.max() < 8 * len(pair)  # if so, counting is quicker than sorting
        group = (np.cumsum(np.bincount(pair) > 0) - 1)[pair] if is_dense else np.unique(pair, return_inverse=True)[1]
    return group


def attribute(name: str, axis: int, values: Sequence[str | int]) -> Variable:
    label, times = Counter(map(str, values)).most_common(1)[0]
    if times > 1:
        raise InputError(f'{name} lists "{label}" more than once.')
    return Variable(name, tuple(values), axis, np.arange(len(values)))


def recode(name: str, source: Variable, settings: RecodeSettings) -> Variable:
    if settings.starts is not None:
        labels, groups = list[str | int](settings.starts), _bins(source, settings.starts)
    else:
        labels, groups = _groups(source, settings)
    return Variable(name, tuple(labels), source.axis, groups)


def bin_labels(starts: Sequence[float]) -> list[str]:
    """Label bins in words, as in "5 to 17", because a spreadsheet would take 5-17 for a date."""
    if all(start % 1 == 0 for start in starts):
        closed = [f"{a:.0f} to {b - 1:.0f}" if b - a > 1 else f"{a:.0f}" for a, b in pairwise(starts)]
    else:
        closed = [f"{a:.15g} to under {b:.15g}" for a, b in pairwise(starts)]
    return closed + [f"{start:.15g} and over" for start in starts[-1:]]


def _bins(source: Variable, starts: list[int]) -> Ints:
    try:
        values = [int(label) for label in source.labels]
    except ValueError:
        raise InputError(f"starts needs whole numbers, and {source.name} has other values. Use groups.") from None
    if min(values) < starts[0]:
        raise InputError(f"the first bin starts at {starts[0]}, which leaves out {source.name} {min(values)}.")
    return np.array([bisect_right(starts, value) - 1 for value in values])


def _groups(source: Variable, settings: RecodeSettings) -> tuple[list[str | int], Ints]:
    labels: list[str | int] = []
    group = np.full(len(source.labels), -1)
    for label, values in (settings.groups or {}).items():
        members = source.positions(values)
        if taken := [member for member in members if group[member] >= 0]:
            raise InputError(f'"{source.labels[taken[0]]}" is in both "{labels[group[taken[0]]]}" and "{label}".')
        group[members] = len(labels)
        labels.append(label)
    if (group < 0).any():
        if settings.rest is None:
            raise InputError(f'"{source.labels[group.argmin()]}" is in no group. Add it to one, or set rest.')
        if str(settings.rest) not in labels:
            labels.append(str(settings.rest))
        group[group < 0] = labels.index(str(settings.rest))
    return labels, group
