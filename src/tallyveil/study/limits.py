"""The least and the most that a count can be, by the rules alone."""

import numpy as np

from tallyveil.arrays import Floats, Histograms, Ints, histograms, row_sums
from tallyveil.study.exact import tabulated
from tallyveil.study.rules import Rules
from tallyveil.study.schema import Table
from tallyveil.study.study import Study


def limits(study: Study, leaves: Histograms, members: Histograms, table: Table) -> tuple[Floats, Floats]:
    """As [area, cell], in any population that keeps the rules and has the same exact tables as `leaves`."""
    possible = study.rules.possible
    cell_of = study.schema.cells_in(table)[possible]
    least, most = _by_bounds(study.rules, members, cell_of, table.size)
    for rule in study.rules.exact:
        meets = _meets(study.schema.grouping(rule.table)[possible], cell_of, (rule.table.size, table.size))
        within = meets.multiply(row_sums(meets)[:, None] == 1).tocsr()
        nodes, counts = study.tree.members(rule.depth), tabulated(study, leaves, rule).counts
        touches = members @ nodes.T
        inside = touches.copy()
        inside.data = (touches.data == row_sums(nodes)[touches.indices]).astype(np.int64)
        np.maximum(least, (inside @ (counts @ within)).toarray(), out=least)
        np.minimum(most, (touches.sign() @ (counts @ meets)).toarray(), out=most)
    return least, most


def _by_bounds(rules: Rules, members: Histograms, cell_of: Ints, cells: int) -> tuple[Floats, Floats]:
    classes, covers = rules.bound_classes()
    hard = [(bound, covered) for bound, covered in zip(rules.bounds, covers, strict=True) if not bound.soft]
    meets = _meets(classes, cell_of, (covers.shape[1], cells))
    # Class by class first, since bounds that each close a part of a cell may close all of it.
    room = np.full((members.shape[1], covers.shape[1]), np.inf)
    for bound, covered in hard:
        room[:, covered] = np.minimum(room[:, covered], bound.upper[:, None])
    least, most = np.zeros((members.shape[0], cells)), np.asarray(members @ room @ meets)
    for bound, covered in hard:
        is_met, is_wider = covered @ meets > 0, ~covered @ meets > 0
        if is_met.sum() == 1:
            least[:, is_met] = np.maximum(least[:, is_met], np.asarray(members @ bound.lower)[:, None])
        most[:, ~is_wider] = np.minimum(most[:, ~is_wider], np.asarray(members @ bound.upper)[:, None])
    return least, most


def _meets(group_of: Ints, cell_of: Ints, shape: tuple[int, int]) -> Histograms:
    """As [group, cell of the table]: 1 where they share a possible cell."""
    return histograms(group_of, cell_of, np.ones_like(cell_of), shape).sign()
