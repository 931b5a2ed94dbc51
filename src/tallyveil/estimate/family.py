"""A family is one parent and its children, held as small dense arrays. The root is a family with no parent."""

from typing import NamedTuple

from tallyveil.arrays import Floats, Ints


class Measured(NamedTuple):
    """The children's noisy measurements. A *row* is a cell of a measured table in which the parent has people."""

    row_of_cell: Ints  # [cell, table]
    noisy: Floats  # [row, child]
    precision: Floats  # [row, child]: 1 / variance, and 0 where not measured
    total_row: int  # or -1, if no table is `total`


class Limits(NamedTuple):
    """Hard limits on sums of a child's cells. Each *layer* groups the cells; the first is the total.

    Rows are numbered layer by layer. The last layers may have no limits: they only guide the rounding.
    """

    row_of_cell: Ints  # [cell, layer]
    lower: Floats  # [limited row, child]
    upper: Floats


class Family(NamedTuple):
    children: range
    cells: Ints  # the schema's cells in which the parent has people
    parent: Ints  # [cell]: the parent's counts, or an empty array for the root
    measured: Measured
    limits: Limits
    totals_first: bool  # whether the children's totals are fitted and rounded before their other sums
