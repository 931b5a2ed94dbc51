"""Partition a large region into parts, which are estimated one at a time or on several machines.

The partition depends only on the study, so the counts do not depend on which worker takes which part.
"""

from typing import NamedTuple

import numpy as np

from tallyveil.arrays import Ints
from tallyveil.study.public import PublicStudy

PART = 30_000  # the default number of leaves in a part
# An area may be several times that if it is a small share of the region, since a lower cut adds work above the parts.
OVERSIZE, FEWEST_PARTS = 5, 32


class Parts(NamedTuple):
    """Each part is a run of consecutive areas at `depth`, with all their descendants."""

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
