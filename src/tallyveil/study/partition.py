"""How a large region is cut into parts, which are estimated one at a time or on several machines.

The cut depends on the study alone, so the counts do not depend on who works on what.
"""

from typing import NamedTuple

import numpy as np

from tallyveil.arrays import Ints
from tallyveil.study.public import PublicStudy

PART = 30_000  # leaves
# An area may be several times that, if it is still a small share of the region. Cutting lower leaves more at the top.
OVERSIZE, FEWEST_PARTS = 5, 32


class Parts(NamedTuple):
    """Each part is a run of the areas at `depth`, with all that lies under them."""

    depth: int
    edges: Ints  # each part's first leaf, and then the number of leaves


def parts_of(study: PublicStudy) -> Parts:
    tree, size = study.tree, study.settings.plan.part or PART
    largest = np.clip(tree.leaves // FEWEST_PARTS, size, OVERSIZE * size)
    for depth, first in enumerate(tree.first_leaves[:-1]):
        if np.diff(first, append=tree.leaves).max() <= largest:
            even = tree.leaves / -(-tree.leaves // size)
            begins_part = np.diff(first // even, prepend=-1) > 0
            return Parts(depth, np.append(first[begins_part], tree.leaves))
    return Parts(0, np.array([0, tree.leaves]))
