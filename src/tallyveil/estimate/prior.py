"""The public side of the prior: which groups of cells have effects, and how public columns share people out."""

from collections.abc import Sequence

import numpy as np

from tallyveil.arrays import Floats, Ints
from tallyveil.estimate import least_squares
from tallyveil.estimate.effects import Groups
from tallyveil.estimate.family import Family
from tallyveil.study.queries import Queries
from tallyveil.study.schema import Table, refines
from tallyveil.study.study import Study
from tallyveil.study.tree import LevelSums

# Where the measurements say nothing, spreads stay at these (relative, clumping).
SIZE, MAKE_UP, CELL = (0.5, 1.0), (0.1, 1.0), (0.05, 0.7)
ROOT_EFFECT, ROOT_CELL = (1.0, 10.0), (0.5, 0.7)
LEAST_SIZE = 0.3  # an area whose public size is 0 may still have people
STRAY = 1e-3  # and until soft bounds are mended, so may one with no facility


class Prior:
    def __init__(self, study: Study, tables: Sequence[Table]) -> None:
        schema, rules = study.schema, study.rules
        # People in group quarters follow their own public column, so each class of the bounds has its own size.
        classes, covers = rules.bound_classes()
        self._class_of_cell = np.zeros(schema.size, np.int64)
        self._class_of_cell[rules.possible] = classes
        self._exposure = LevelSums(study.exposure(np.ones(study.tree.leaves), LEAST_SIZE), study.tree)
        variables = dict.fromkeys([*schema.attributes, *(variable for table in tables for variable in table.variables)])
        groupings = {variable: schema.grouping(Table(variable.name, (variable,))) for variable in variables}
        layers = [variable for variable in variables if not refines(classes, groupings[variable][rules.possible])]
        layers.sort(key=lambda variable: len(variable.labels))
        self._classes, sizes = covers.shape[1], [len(variable.labels) for variable in layers]
        self._queries = Queries([self._class_of_cell, *map(groupings.__getitem__, layers)], [self._classes, *sizes])
        self._kind = np.repeat(np.arange(self._classes + len(layers)), [1] * self._classes + sizes)
        informs = ([table.involves(variable.axis) for table in tables] for variable in layers)
        self._informs = np.array([[True] * len(tables), *informs])

    def default_spreads(self, *, root: bool) -> Floats:
        """A row for each class's size, one for each variable, and one for the cells."""
        size, make_up, cell = (ROOT_EFFECT, ROOT_EFFECT, ROOT_CELL) if root else (SIZE, MAKE_UP, CELL)
        return np.array([size] * self._classes + [make_up] * (len(self._informs) - 1) + [cell])

    def groups(self, cells: Ints) -> Groups:
        rows = self._queries.rows(cells)
        return Groups(rows.of_cell, rows.starts, self._kind[rows.queries], self._informs)

    def base(self, family: Family, groups: Groups) -> Floats:
        """The counts to expect as [cell, child], before any effect."""
        exposure = np.maximum(self._exposure.at(family.children), STRAY)[self._class_of_cell[family.cells]]
        exposure *= least_squares.allowed_cells(family.limits.row_of_cell, family.limits.upper)
        if len(family.parent):
            return np.asarray(exposure * (family.parent / exposure.sum(axis=1))[:, None])
        # The root has no parent to resemble, so its variables start out independent, with rough margins.
        rough = least_squares.fit(family.parent, family.measured, family.limits, tolerance=0.1)[:, 0] + 1e-3
        base = np.ones(len(rough))
        for group in groups.of_cell.T:
            base *= np.bincount(group, rough)[group] / np.bincount(group, base)[group]
        return np.where(exposure > 0, base[:, None], 0.0)
