"""The public side of the prior: which groups of cells have effects, and how public columns share people out."""

from collections.abc import Sequence

import numpy as np

from tallyveil.arrays import Floats, Ints
from tallyveil.estimate import least_squares
from tallyveil.estimate.bayes.effects import Groups
from tallyveil.estimate.family import Family
from tallyveil.estimate.pooling import pool
from tallyveil.proportional_fitting import fit_proportionally
from tallyveil.study.groupings import Queries
from tallyveil.study.public import PublicStudy
from tallyveil.study.schema import Schema, Table, refines
from tallyveil.study.tree import LevelSums

LEAST_SIZE = 0.3  # an area whose public size is 0 may still have people
LEAST_EXPOSURE = 1e-3  # an area with no facility may have residents too, until soft bounds are repaired
PASSES = 3  # of proportional fitting
FLOOR = 0.3  # a measured margin is taken to be at least this many standard deviations above 0


class Prior:
    def __init__(self, study: PublicStudy, tables: Sequence[Table]) -> None:
        schema, rules = study.schema, study.rules
        # People in group quarters follow their own public column, so each class of the bounds has its own size.
        classes, covers = rules.bound_classes()
        self._class_of_cell = np.zeros(schema.size, np.int64)
        self._class_of_cell[rules.possible] = classes
        self._exposure = LevelSums(study.exposure(np.ones(study.tree.leaves), LEAST_SIZE), study.tree)
        terms = {term: schema.grouping(term) for term in _terms(schema, tables)}
        layers = [term for term, grouping in terms.items() if not refines(classes, grouping[rules.possible])]
        self._classes, sizes = covers.shape[1], [term.size for term in layers]
        self._queries = Queries([self._class_of_cell, *(terms[term] for term in layers)], [self._classes, *sizes])
        # Each class's size has its own variance, and so has each layer. Their orders are 0 for a size, 1 for a main
        # effect and 2 for an interaction.
        self._kind = np.repeat(np.arange(self._classes + len(layers)), [1] * self._classes + sizes)
        self.orders = [0] * self._classes + [min(len(term.variables), 2) for term in layers]
        informs = ([all(table.involves(each.axis) for each in term.variables) for table in tables] for term in layers)
        self._informs = np.array([[True] * len(tables), *informs])

    def sizes(self, nodes: range) -> Floats:
        """Return each node's public size for the largest class of cells, such as people in households."""
        largest = self._exposure.at(range(1))[:, 0].argmax()
        return np.asarray(np.maximum(self._exposure.at(nodes)[largest], LEAST_SIZE))

    def groups(self, cells: Ints) -> Groups:
        rows = self._queries.rows(cells)
        return Groups(rows.of_cell, rows.starts, self._kind[rows.queries], self._informs, 1 + self.orders.count(1))

    def base(self, family: Family, groups: Groups) -> Floats:
        """Return the counts to expect as [cell, child], before any effect."""
        limits = family.limits
        exposure = np.maximum(self._exposure.at(family.children), LEAST_EXPOSURE)[self._class_of_cell[family.cells]]
        exposure *= least_squares.allowed_cells(limits)
        if len(family.parent):
            base = exposure * (family.parent / exposure.sum(axis=1))[:, None]
        else:
            base = _from_margins(family, groups) * (exposure > 0)
        # An invariant of many cells says far more than any public column.
        layer = np.searchsorted(limits.row_of_cell[0], len(limits.lower)) - 1
        rows = limits.row_of_cell[:, layer]
        if rows.max() - rows[0] >= self._classes and (limits.lower[rows[0] :] == limits.upper[rows[0] :]).all():
            fit_proportionally(base, [(rows, limits.lower)], family.parent, PASSES)
        return np.asarray(base)


def _terms(schema: Schema, tables: Sequence[Table]) -> list[Table]:
    """Return the model's terms: each variable, and each measured cross-table with at most half the schema's cells."""
    variables = dict.fromkeys([*schema.attributes, *(variable for table in tables for variable in table.variables)])
    crossed = [table for table in tables if len(table.variables) > 1 and 2 * table.size <= schema.size]
    terms = [*(Table(variable.name, (variable,)) for variable in variables), *crossed]
    return sorted(terms, key=lambda term: (len(term.variables) > 1, term.size))


def _from_margins(family: Family, groups: Groups) -> Floats:
    """Return the root's base. It has no parent to resemble, so this is a proportional fit to its measured margins."""
    (rows, noisy, precision, _), limits = family.measured, family.limits
    rows, first_rows = np.ascontiguousarray((rows - rows[0]).T), rows[0]
    layers, margins = np.ascontiguousarray((groups.of_cell - groups.of_cell[0]).T), []
    for group, informs in zip(layers, groups.informs, strict=True):
        margin, weight = np.zeros((2, group.max() + 1))
        for table in np.flatnonzero(informs & (precision[first_rows, 0] > 0)):
            above = np.zeros(rows[table].max() + 1, np.int64)
            above[rows[table]] = group
            if np.array_equal(above[rows[table]], group):
                sums = np.bincount(above, noisy[first_rows[table] :][: len(above), 0])
                margin, weight = pool(margin, weight, sums, precision[first_rows[table], 0] / np.bincount(above))
        if weight.all():
            margins.append((group, np.maximum(margin, FLOOR / np.sqrt(weight))[:, None]))
    base = np.ones((len(family.cells), 1))
    fit_proportionally(base, margins, family.parent, PASSES)
    first = limits.row_of_cell[:, min(1, limits.row_of_cell.shape[1] - 1)]
    known = slice(first[0], first.max() + 1) if first[0] < len(limits.lower) else slice(1)
    people = np.clip(base.sum(), limits.lower[known].sum(), limits.upper[known].sum())
    return np.asarray(base * (people / base.sum()))
