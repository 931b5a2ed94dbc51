"""Estimates for any set of leaves, from those of the nodes, by least squares on a tree.

Each node's estimate already pools those below it. In the downward pass, the difference between a parent's estimate and
the sum of its children's is shared among them in proportion to their variances (Hay and others, arXiv:0904.0942).
"""

from typing import NamedTuple

import numpy as np

from tallyveil.arrays import Bools, Floats, Histograms, Ints, members_of
from tallyveil.study.tree import Tree
from tallyveil.uncertainty.nodes import NodeEstimates


class AreaEstimates(NamedTuple):
    """Every array is [area, target]. An estimate is the released count plus its shift."""

    shifts: Floats
    variances: Floats
    modelled: Floats  # the part of the variance that comes from the model, for want of measurements


class _Families(NamedTuple):
    """The nodes of one level below the root, and for each parent the sums over its family."""

    nodes: NodeEstimates
    parent_of: Ints
    family_variances: Floats
    has_modelled: Bools


def for_areas(tree: Tree, nodes: NodeEstimates, members: Histograms) -> AreaEstimates:
    """Return the estimates for some areas. `members` has a row for each area, with a 1 for each of its leaves."""
    levels = [_level(tree, nodes, depth) for depth in range(1, len(tree.levels))]
    shifts = nodes.shifts[:1]
    for level in levels:
        residual = (shifts - _sums(level.nodes.shifts, level.parent_of)) / level.family_variances
        shifts = level.nodes.shifts + level.nodes.variances * residual[level.parent_of]
    return AreaEstimates(np.asarray(members @ shifts), *_variances(levels, nodes, members))


def _variances(levels: list[_Families], nodes: NodeEstimates, members: Histograms) -> tuple[Floats, Floats]:
    """Return each area's variance, and the modelled part of it.

    An area's error is a weighted sum of its nodes' errors. Each step up the tree splits that into the variance within
    each family, conditional on its parent, and a weight on the parent's error.
    """
    entries, areas = members.sorted_indices().tocoo(), members.shape[0]
    area, node = entries.row.astype(np.int64), entries.col.astype(np.int64)
    weights, (variances, modelled) = np.ones((len(node), 1)), np.zeros((2, areas, nodes.shifts.shape[1]))
    for level in levels[::-1]:
        own, parent = level.nodes.variances[node], level.parent_of[node]
        is_first = (np.diff(area, prepend=-1) != 0) | (np.diff(parent, prepend=-1) != 0)
        group_of, area, node = np.cumsum(is_first) - 1, area[is_first], parent[is_first]
        mean = _sums(weights * own, group_of) / level.family_variances[node]
        outside = np.maximum(level.family_variances[node] - _sums(own, group_of), 0)
        conditional = _sums(own * (weights - mean[group_of]) ** 2, group_of) + outside * mean**2
        variances += _sums(conditional, area, areas)
        modelled += _sums(conditional * level.has_modelled[node], area, areas)
        weights = mean
    at_root = _sums(weights**2 * nodes.variances[0], area, areas)
    return variances + at_root, modelled + at_root * nodes.is_modelled[0]


def _level(tree: Tree, nodes: NodeEstimates, depth: int) -> _Families:
    span, parent_of = tree.nodes(depth), tree.ancestors(depth - 1, depth)
    own = NodeEstimates._make(each[span.start : span.stop] for each in nodes)
    return _Families(
        own, parent_of, _sums(own.variances, parent_of), _sums(own.is_modelled.astype(float), parent_of) > 0
    )


def _sums(rows: Floats, group_of: Ints, groups: int = 0) -> Floats:
    return np.asarray(members_of(group_of, groups or int(group_of.max(initial=-1)) + 1) @ rows)
