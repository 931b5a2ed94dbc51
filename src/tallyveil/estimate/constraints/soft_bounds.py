"""Soft-constraint repair: moving people, within a finest area, between cells that the hard rules treat alike."""

from collections import Counter
from collections.abc import Sequence

import numpy as np

from tallyveil.arrays import Floats, Histograms, histograms, membership
from tallyveil.study.public import PublicStudy
from tallyveil.study.schema import Table, crossed


def repair_soft_bounds(study: PublicStudy, leaves: Histograms, invariants: Sequence[Table]) -> Histograms:
    """Return the counts with soft bounds repaired. A bound stays broken only where nobody can be moved."""
    soft = study.rules.soft
    broken = np.unique([leaf for bound in soft for leaf in bound.broken_in(leaves)]).astype(np.int64)
    if not len(broken):
        return leaves
    repairer, changes = Repairer(study, invariants), []
    for leaf in broken:
        entries = slice(*leaves.indptr[leaf : leaf + 2])
        before = Counter(dict(zip(leaves.indices[entries].tolist(), leaves.data[entries].tolist(), strict=True)))
        after = before.copy()
        lower, upper = np.array([(0, np.inf), *((bound.lower[leaf], bound.upper[leaf]) for bound in soft)]).T
        repairer.move_toward(after, upper)
        repairer.move_toward(after, lower)
        changes += [(leaf, cell, count - before[cell]) for cell, count in after.items()]
    areas, cells, counts = np.array(changes, np.int64).reshape(-1, 3).T
    return leaves + histograms(areas, cells, counts, leaves.shape)


class Repairer:
    def __init__(self, study: PublicStudy, invariants: Sequence[Table]) -> None:
        schema, rules = study.schema, study.rules
        self._shape = schema.detailed.shape
        self._bound = np.zeros(schema.size, np.int64)  # each cell's soft bound, numbered from 1, or 0
        for number, bound in enumerate(rules.soft, 1):
            self._bound[bound.cells] = number
        fixed = [rules.possible, *(bound.cells for bound in rules.hard), *map(schema.grouping, invariants)]
        self._class = crossed([grouping.astype(np.int64) for grouping in fixed])
        self._alike = membership(self._class, int(self._class.max()) + 1).T.tocsr()

    def move_toward(self, counts: Counter[int], limits: Floats) -> None:
        """Move people from bounds above their limits to bounds below theirs, changing the fewest attributes."""
        surplus = np.bincount(self._bound[list(counts)], list(counts.values()), len(limits)) - limits
        for cell in list(counts):
            own, number = self._bound[cell], self._class[cell]
            while min(counts[cell], surplus[own]) > 0 > surplus.min():
                alike = self._alike.indices[slice(*self._alike.indptr[number : number + 2])]
                if not len(options := alike[surplus[self._bound[alike]] < 0]):
                    break
                steps = np.abs(
                    np.transpose(np.unravel_index(options, self._shape)) - np.unravel_index(cell, self._shape)
                )
                nearest = int(options[np.lexsort((steps.sum(axis=1), (steps > 0).sum(axis=1)))[0]])
                moved = int(min(counts[cell], surplus[own], -surplus[self._bound[nearest]]))
                counts.update({cell: -moved, nearest: moved})
                surplus[[own, self._bound[nearest]]] += -moved, moved
