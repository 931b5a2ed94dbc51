"""Merge what the published tables cannot tell apart, so that the solver has fewer unknowns.

A *class* is a set of cells that no table tells apart. A *place* is a set of leaves that no table tells apart.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import polars as pl

from tallyveil.arrays import Bools, Histograms, Ints, membership
from tallyveil.disclosure.tables.published import Grid, Published, Questions
from tallyveil.study.schema import Schema, Table, Variable, crossed, refines


@dataclass(frozen=True)
class Classes:
    """A partition of the schema's cells, made by grouping the values of each attribute."""

    schema: Schema
    of_value: tuple[Ints, ...]  # for each attribute, the group of each of its values

    @cached_property
    def of_cell(self) -> Ints:
        return self.schema.grouping(Table("", tuple(self.seen(attribute) for attribute in self.schema.attributes)))

    @cached_property
    def cells(self) -> Ints:
        """One representative cell for each class."""
        firsts = [np.unique(groups, return_index=True)[1] for groups in self.of_value]
        return np.ravel_multi_index(np.ix_(*firsts), self.schema.detailed.shape).ravel()

    @property
    def covered(self) -> list[Variable]:
        """The attributes on which the tables give any information."""
        return [attribute for attribute in self.schema.attributes if self.of_value[attribute.axis].any()]

    def __len__(self) -> int:
        return len(self.cells)

    def seen(self, variable: Variable) -> Variable:
        """Return the variable, coarsened if it has more detail than the tables give."""
        groups = self.of_value[variable.axis]
        if not refines(variable.label_of_value, groups):
            return variable
        return Variable(variable.name, tuple(range(groups.max() + 1)), variable.axis, groups)

    def counts(self, by_cell: Histograms) -> Histograms:
        return by_cell @ membership(self.of_cell, len(self))

    def can_answer(self, questions: Questions) -> Bools:
        """Return which questions count only whole classes, and so can be answered from counts by class."""
        result = np.ones(len(questions), bool)
        for variable, asked in zip(questions.variables, questions.positions.T, strict=True):
            groups, labels = self.of_value[variable.axis], variable.label_of_value
            one = np.zeros(groups.max() + 1, np.int64)
            one[groups] = labels
            result &= ~np.isin(asked, labels[np.isin(groups, groups[one[groups] != labels])])
        return result

    def labels(self, classes: Ints) -> list[pl.Series]:
        """Return a column for each covered attribute, which names the values that these classes have."""
        values = np.unravel_index(self.cells[classes], self.schema.detailed.shape)
        return [
            pl.Series(v.name, _group_names(v, self.of_value[v.axis])).gather(self.of_value[v.axis][values[v.axis]])
            for v in self.covered
        ]

    def in_words(self) -> str:
        words = []
        for attribute in self.covered:
            groups = len(self.seen(attribute).labels)
            words.append(f"{attribute.name} in {groups} groups" if groups < len(attribute.labels) else attribute.name)
        return ", ".join(words) or "totals alone"


def _group_names(attribute: Variable, groups: Ints) -> list[str]:
    names = []
    for own in (np.flatnonzero(groups == group) for group in range(groups.max() + 1)):
        labels = [str(attribute.labels[at]) for at in own]
        is_run = len(own) > 2 and own[-1] - own[0] < len(own) and attribute.series.dtype.is_integer()
        names.append(f"{labels[0]} to {labels[-1]}" if is_run else " or ".join(labels))
    return names


def classes_of(published: Published, grids: Sequence[Grid] | None = None) -> Classes:
    """Return the classes that these grids (by default all) and the sums, means and medians tell apart."""
    schema, measured = published.study.schema, {statistic.of for statistic in published.statistics}
    distinctions = [each for grid in grids or published.grids for each in grid.questions.distinctions()]
    distinctions += [(v.axis, v.label_of_value) for v in schema.attributes + schema.recodes if v.name in measured]
    groupings = [[np.zeros(len(attribute.labels), np.int64)] for attribute in schema.attributes]
    for axis, groups in distinctions:
        groupings[axis].append(groups)
    return Classes(schema, tuple(map(crossed, groupings)))


def detail_of(published: Published) -> Classes:
    """Return the classes of the finest areas' tables. An attribute that those omit is grouped as in the others."""
    own, every = classes_of(published, [published.finest]), classes_of(published)
    pairs = zip(own.of_value, every.of_value, strict=True)
    return Classes(own.schema, tuple(mine if mine.any() else theirs for mine, theirs in pairs))


def detail_of_release(published: Published) -> Classes:
    """Return `detail_of`, with every value of the attributes that no table covers.

    A release has every attribute, but one that the tables cover is reliable only at the tables' detail.
    """
    detail = detail_of(published)
    return Classes(detail.schema, tuple(own if own.any() else np.arange(len(own)) for own in detail.of_value))


def places_of(published: Published) -> Ints:
    """Return the place of each leaf."""
    return crossed([published.study.area_of(grid.kind) + 1 for grid in published.grids])
