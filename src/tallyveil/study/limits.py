"""The least and the most that a count can be, by the rules alone."""

from collections.abc import Iterator

import numpy as np

from tallyveil.arrays import Floats, Histograms, Ints, histograms, row_sums
from tallyveil.study.exact import tabulated
from tallyveil.study.rules import Rules
from tallyveil.study.schema import Table
from tallyveil.study.study import Study


def limits(study: Study, leaves: Histograms, members: Histograms, table: Table) -> tuple[Floats, Floats]:
    """As [area, cell], in any population that keeps the rules and has the same exact tables as `leaves`."""
    cell_of = study.schema.cells_in(table)[study.rules.possible]
    least, most = np.zeros((members.shape[0], table.size)), np.full((members.shape[0], table.size), np.inf)

    def overlaps(group_of: Ints, groups: int) -> tuple[Histograms, Histograms]:
        """As [group, cell]: whether all of the group is in that cell of the table, and whether any of it is."""
        meets = histograms(group_of, cell_of, np.ones_like(cell_of), (groups, table.size)).sign()
        return meets.multiply(row_sums(meets)[:, None] == 1).tocsr(), meets

    for rule in study.rules.exact:
        within, meets = overlaps(study.schema.grouping(rule.table)[study.rules.possible], rule.table.size)
        nodes, counts = study.tree.members(rule.depth), tabulated(study, leaves, rule).counts
        touches = members @ nodes.T
        inside = touches.copy()
        inside.data = (touches.data == row_sums(nodes)[touches.indices]).astype(np.int64)
        np.maximum(least, (inside @ (counts @ within)).toarray(), out=least)
        np.minimum(most, (touches.sign() @ (counts @ meets)).toarray(), out=most)
    for group_of, lower, upper in _bounded_groups(study.rules, study.tree.leaves):
        within, meets = overlaps(group_of, lower.shape[1])
        np.maximum(least, np.asarray(members @ lower @ within), out=least)
        np.minimum(most, np.asarray(members @ upper @ meets), out=most)
    return least, most


def _bounded_groups(rules: Rules, leaves: int) -> Iterator[tuple[Ints, Floats, Floats]]:
    """Groupings of the possible cells, each with its limits as [leaf, group]."""
    classes, covers = rules.bound_classes()
    room = np.full((leaves, covers.shape[1]), np.inf)
    for bound, covered in zip(rules.bounds, covers, strict=True):
        if not bound.soft:
            lower, upper = np.c_[np.zeros(leaves), bound.lower], np.c_[np.full(leaves, np.inf), bound.upper]
            yield covered[classes].astype(np.int64), lower, upper
            room[:, covered] = np.minimum(room[:, covered], bound.upper[:, None])
    yield classes, np.zeros(room.shape), room  # bounds that each close a part of a cell may close all of it
