"""Iterative proportional fitting, or raking (Deming and Stephan, doi:10.1214/aoms/1177731829), and its steps.

Each function works in place on an array of [row, column]. `group_of` gives each row's group.
"""

from collections.abc import Sequence

import numpy as np

from tallyveil.arrays import Floats, Ints
from tallyveil.jit import kernel


def fit_proportionally(values: Floats, margins: Sequence[tuple[Ints, Floats]], row_totals: Ints, passes: int) -> None:
    """Scale `values` to each margin in turn and then to `row_totals`, which may be empty. Zeros stay 0.

    A margin is a `group_of`, and the sums that it should have as [group, column].
    """
    for _ in range(passes):
        for group_of, targets in margins:
            _scale_to_margin(values, group_of, targets)
        scale_to_totals(values, row_totals)


@kernel
def _scale_to_margin(values: Floats, group_of: Ints, targets: Floats) -> None:
    sums = np.zeros(targets.shape)
    add_up(values, group_of, sums)
    multiply(values, group_of, np.where(sums > 0, targets / sums, 0.0))


@kernel
def scale_to_totals(values: Floats, row_totals: Ints) -> None:
    for row in range(len(row_totals)):
        total = 0.0
        for column in range(values.shape[1]):
            total += values[row, column]
        if total != 0:
            for column in range(values.shape[1]):
                values[row, column] *= row_totals[row] / total


@kernel
def multiply(values: Floats, group_of: Ints, factors: Floats) -> None:
    """Multiply each row by its group's row of `factors`."""
    for row, group in enumerate(group_of):
        for column in range(values.shape[1]):
            values[row, column] *= factors[group, column]


@kernel
def add_up(values: Floats, group_of: Ints, sums: Floats) -> None:
    """Add each row to its group's row of `sums`. A row in group -1 is left out."""
    for row, group in enumerate(group_of):
        if group >= 0:
            for column in range(values.shape[1]):
                sums[group, column] += values[row, column]


@kernel
def add_up_layers(values: Floats, groups_of: Ints, sums: Floats) -> Floats:
    """Add each row to all its groups, which are given as [row, layer], and return `sums`."""
    for row in range(len(values)):
        for group in groups_of[row]:
            for column in range(values.shape[1]):
                sums[group, column] += values[row, column]
    return sums
