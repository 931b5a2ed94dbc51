"""Tables that can be examined apart from the rest.

Take a table with attributes that no other has. Records can swap those among themselves, within one place and one value
of the attributes that it shares, and no other table changes. So its cells' ranges can be found with one unknown for
each of its own cells, and not one for each class.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from tallyveil.arrays import Ints
from tallyveil.attacks.equations import Equations, Problem
from tallyveil.solving.merged import Merging

Axes = frozenset[int]


class Part(NamedTuple):
    """For each class, its cell in the table, and in the margin that the table shares with the others."""

    cell: Ints
    shared: Ints

    def merging(self, problem: Problem) -> Merging:
        return Merging(*(problem.places * len(own) + own[problem.classes] for own in self))


def parts(equations: Equations) -> Iterator[Part]:
    if equations.published.statistics:
        return
    shape = [int(groups.max()) + 1 for groups in equations.classes.of_value]
    possible, values = equations.possible.reshape(shape), np.indices(shape).reshape(len(shape), -1)
    tables = {Axes(v.axis for v in table.variables) for grid in equations.grids for table, *_ in grid.questions.tables}

    def cells(axes: Axes) -> Ints:
        return np.ravel_multi_index([each * (axis in axes) for axis, each in enumerate(values)], shape)

    for own in sorted(tables, key=sorted):
        others = Axes().union(*(table for table in tables if not table <= own))
        alone, outside = tuple(own - others), tuple(others - own)
        if not (alone and outside):
            continue
        # An impossible cell can forbid a swap.
        can_swap = possible == possible.any(alone, keepdims=True) & possible.any(outside, keepdims=True)
        if can_swap.all():
            yield Part(cells(own), cells(own & others))
