"""Counts that their measurements put in doubt. Replicates cannot show these, as they start from the counts."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from tallyveil.arrays import Histograms, Ints
from tallyveil.estimate.residuals import Residuals
from tallyveil.study.measurements import Measurements
from tallyveil.study.schema import Table
from tallyveil.study.study import Study

CHANCE, MOST = 3.0, 1000  # noise alone gives about this many in a release, which costs only a few wide intervals
MARGIN = 1.3  # standard deviations


class Doubt(NamedTuple):
    """One cell of a table, in a run of leaves, may be off by this much."""

    first: int
    stop: int
    table: str
    cell: int
    gap: int


def doubts(study: Study, measurements: Measurements, counts: Histograms) -> list[Doubt]:
    residuals, tree, found = Residuals(study, measurements, counts), study.tree, []
    nodes, columns, rarity = residuals.surprises(CHANCE)
    for at in np.argsort(-rarity, kind="stable")[:MOST]:
        node, table, gap = int(nodes[at]), residuals.table_of[columns[at]], residuals.gaps[nodes[at], columns[at]]
        gap += np.sign(gap) * MARGIN / np.sqrt(residuals.precision[node, table])
        (first, stop), cell = tree.edges(range(node, node + 1), tree.finest), columns[at] - residuals.starts[table]
        found.append(Doubt(int(first), int(stop), residuals.tables[table].name, int(cell), round(gap)))
    return found


def reaches(study: Study, found: Iterable[Doubt], members: Histograms, table: Table) -> tuple[Ints, Ints]:
    """How far down and up each [area, cell] may be off, by the doubts that lie wholly within it."""
    (down, up), schema = np.zeros((2, members.shape[0], table.size), np.int64), study.schema
    by_leaf, cell_of = members.tocsc(), schema.cells_in(table)
    for doubt in found:
        if (own := schema.table(doubt.table)) == table:
            areas = by_leaf[:, doubt.first : doubt.stop].sum(axis=1) == doubt.stop - doubt.first
            at = areas, cell_of[np.argmax(schema.grouping(own) == doubt.cell)]
            down[at], up[at] = np.minimum(down[at], doubt.gap), np.maximum(up[at], doubt.gap)
    return down, up
