"""The standard error of the best linear unbiased estimate of a cell. It needs no prior, and so no population.

The tables of one area split into orthogonal components, as in an analysis of variance: the total, each attribute's
main effect, each interaction. Every measured table that holds a component adds to its precision, and a table's
variance is the sum of its components'. This is exact for tables of attributes. A recode is taken to have groups
of one size, and structural zeros and bounds are ignored.
"""

import math
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from scipy.sparse import diags_array

from tallyveil.arrays import Bools, Floats, membership
from tallyveil.planning.goals import Goal
from tallyveil.privacy.accounting import PrivacyLoss
from tallyveil.study.public import PublicStudy
from tallyveil.study.schema import Schema, Table, Variable, crossed, yields

SAMPLED_AREAS = 32
# Finite stand-ins for the precision of an invariant, and of what is not measured.
INFINITE_PRECISION, UNMEASURED = 1e30, 1e-60

Margin = frozenset[Variable]  # all the attributes and recodes that can be summed from a table


class StandardErrors:
    def __init__(
        self, study: PublicStudy, goals: Sequence[Goal], tables: Sequence[Table], propagation: Propagation
    ) -> None:
        """`tables` are those that may be measured."""
        invariants, self._propagation = study.rules.invariants, propagation
        named = {*tables, *(goal.table for goal in goals), *(rule.table for rule in invariants)}
        margins = {table: _margin(study.schema, table) for table in named}
        components = _components(list(margins.values()))
        holds = {table: np.array([part <= margin for part in components]) for table, margin in margins.items()}
        sizes = {table: _size(margin) for table, margin in margins.items()}
        dimensions = np.array(list(components.values()))
        self._gain = np.array([holds[table] / sizes[table] for table in tables])  # [table, component]
        self._known = np.full((len(study.tree.levels), len(components)), UNMEASURED)
        for rule in invariants:
            self._known[rule.depth, holds[rule.table]] = INFINITE_PRECISION
        self._in_a_cell = np.array([holds[goal.table] * dimensions / sizes[goal.table] ** 2 for goal in goals]).T
        self._level_weights = np.array([propagation.level_weights[goal.area].mean(axis=0) for goal in goals]).T

    def variances(self, precision: Floats, *, pooled: bool = True) -> Floats:
        """Return a cell's variance from each level down, as [plan, level, goal]. `precision` is by table."""
        own = precision @ self._gain + self._known
        passed = self._propagation.pooled(1 / own) if pooled else self._propagation.unpooled(1 / own, own > UNMEASURED)
        return np.asarray(passed @ self._in_a_cell)

    def of(self, variances: Floats) -> Floats:
        """Return each [plan, goal]'s standard error, as a root mean square over its cells and areas."""
        return np.asarray(np.sqrt((variances * self._level_weights).sum(axis=1) + 1 / INFINITE_PRECISION))


class Propagation:
    """How the noise at each level of the tree reaches each kind of area.

    These are the two passes of least squares on a tree (Hay and others, arXiv:0904.0942), with one variance for each
    level. They are exact where a level's families are all of one size, and otherwise describe a typical area.
    """

    def __init__(self, study: PublicStudy, goals: Iterable[Goal]) -> None:
        tree = study.tree
        self._families = [
            np.unique(np.diff(tree.first_child[nodes.start : nodes.stop + 1]), return_counts=True)
            for nodes in map(tree.nodes, range(tree.finest))
        ]
        # An area's variance is the sum over the levels of these weights times the pooled variance.
        self.level_weights = {kind: _level_weights(study, kind) for kind in dict.fromkeys(goal.area for goal in goals)}

    def pooled(self, variance: Floats) -> Floats:
        """Return the variances as [plan, level, any], once each node is pooled with the sum of its children."""
        variance = variance.copy()
        for depth, (sizes, families) in reversed(list(enumerate(self._families))):
            pooled = 1 / (1 / variance[:, depth, :, None] + 1 / (variance[:, depth + 1, :, None] * sizes))
            variance[:, depth] = pooled @ (families / families.sum())
        return variance

    def unpooled(self, variance: Floats, measured: Bools) -> Floats:
        """Return the variances for `topdown`, which reads a node's children only for what the node has not measured."""
        variance = variance.copy()
        for depth, (sizes, families) in reversed(list(enumerate(self._families))):
            summed = variance[:, depth + 1] * np.average(sizes, weights=families)
            variance[:, depth] = np.where(measured[:, depth], variance[:, depth], summed)
        return variance


def _level_weights(study: PublicStudy, kind: str) -> Floats:
    """Return, as [sampled area, level], the sum over families of  (sum of a^2) - (sum of a)^2 / children.

    `a` is the part of a node's error that falls in the area: 1 or 0 for a leaf, and its children's mean above.
    """
    tree, members = study.tree, study.members(kind)
    part: Any = members[np.random.default_rng(0).permutation(members.shape[0])[:SAMPLED_AREAS]].astype(float)
    weights = np.zeros((max(1, part.shape[0]), len(tree.levels)))
    for depth in range(tree.finest, -1, -1) if part.shape[0] else ():
        weights[:, depth] = (part * part).sum(axis=1)
        if depth:
            families = membership(tree.ancestors(depth - 1, depth), len(tree.nodes(depth - 1)))
            sums = part @ families
            part = sums @ diags_array(1 / families.sum(axis=0))
            squares, weights[:, depth] = weights[:, depth].copy(), weights[:, depth] - (part * sums).sum(axis=1)
            # An unmeasured level has a vast variance, which would magnify any rounding error left here.
            weights[weights[:, depth] < 1e-10 * squares, depth] = 0
    return weights


def is_measured(standard_errors: Floats) -> Bools:
    """Return which standard errors are finite in effect. Only `UNMEASURED` can give one above this threshold."""
    return standard_errors < math.sqrt(INFINITE_PRECISION)


def precision_of(shares: Floats, budget: PrivacyLoss) -> Floats:
    """Return 1 / variance of Laplace or Gaussian noise. Integer noise of the same scale varies a little less."""
    spent = shares * budget.cost_of_a_cell
    return spent**2 / 2 if budget.unit == "epsilon" else 2 * spent


def _margin(schema: Schema, table: Table) -> Margin:
    return frozenset(each for each in schema.attributes + schema.recodes if yields(table, Table(each.name, (each,))))


def _size(margin: Margin) -> int:
    axes = {variable.axis for variable in margin}
    groupings = ([variable.label_of_value for variable in margin if variable.axis == axis] for axis in axes)
    return math.prod(int(crossed(along_axis).max()) + 1 for along_axis in groupings)


def _components(margins: Sequence[Margin]) -> dict[Margin, int]:
    """Return the margins and their intersections, each with the degrees of freedom that it adds to those inside it."""
    closed = set[Margin]()
    for margin in margins:
        closed |= {margin, *(margin & other for other in closed)}
    dimensions: dict[Margin, int] = {}
    # The order is fixed, so that the same study always gets the same plan.
    for margin in sorted(closed, key=lambda margin: (len(margin), sorted(variable.name for variable in margin))):
        dimensions[margin] = max(0, _size(margin) - sum(own for inner, own in dimensions.items() if inner < margin))
    return dimensions
