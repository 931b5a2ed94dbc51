"""A quick model of each goal's mean L1 error under an estimator with a prior.

1. A cell's variance at each level is that of its unbiased estimate, shrunk by the prior. The prior variance is how
   much areas differ from their parents in a stand-in population.
2. An area's variance sums, over the levels, that variance times the number of nodes that its boundary separates.

The model only ranks plans. The errors that `plan` shows come from simulation.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from tallyveil.arrays import Floats, Histograms, membership
from tallyveil.planning.goals import Goal
from tallyveil.planning.standard_errors import Propagation
from tallyveil.study.public import PublicStudy
from tallyveil.study.schema import Table

SAMPLED_NODES, SAMPLED_CELLS = 300, 24
# Real areas may differ much more than the stand-in's, and a plan should not count on the prior.
CAUTION = 8.0
MEAN_ABSOLUTE = np.sqrt(2 / np.pi)  # of a standard normal


class Heterogeneity(NamedTuple):
    """How much areas differ from their share of the parent, for some representative cells of a table."""

    weight: Floats  # [cell]: how many cells each stands for
    variance: dict[str, Floats]  # by level, among the areas that differ at all
    active: dict[str, Floats]  # by level, the share of the areas that differ

    def grown(self, times: float) -> Heterogeneity:
        """Extrapolate roughly to a population this many times as large."""
        return self._replace(
            variance={level: variance * times**1.5 for level, variance in self.variance.items()},
            active={level: np.minimum(1, active * times) for level, active in self.active.items()},
        )


def heterogeneity(study: PublicStudy, truth: Histograms, table: Table) -> Heterogeneity:
    tree, rng = study.tree, np.random.default_rng(0)
    counts = (truth @ membership(study.schema.grouping(table), table.size)).tocsc()
    people = np.asarray(counts.sum(axis=0), float)
    ranked = np.argsort(-people, kind="stable")[: max(1, np.count_nonzero(people))]
    edges = np.unique(np.geomspace(1, len(ranked) + 1, SAMPLED_CELLS + 1).round().astype(int)) - 1
    counts = counts[:, ranked[(edges[:-1] + edges[1:]) // 2]].tocsr()
    # Totals are compared with what the public size predicts, and other cells with their share of the total.
    size = study.settings.areas.size
    public = study.areas[size].to_numpy() + 0.3 if size else np.ones(tree.leaves)
    scale = np.asarray(truth.sum(axis=1)) + 1e-9 if table.variables else public
    variance, active, above = {}, {}, None
    for level in study.settings.areas.levels:
        depth = tree.levels.index(level)
        members = tree.members(depth)
        sample = rng.permutation(members.shape[0])[:SAMPLED_NODES]
        residuals = (members[sample] @ counts).toarray().astype(float)
        if above is not None:
            parents = tree.members(above)[tree.ancestors(above, depth)[sample]]
            residuals -= (parents @ counts).toarray() * ((members[sample] @ scale) / (parents @ scale))[:, None]
        absolute, square = np.abs(residuals).mean(axis=0) + 1e-6, (residuals**2).mean(axis=0) + 1e-6
        active[level] = np.minimum(1, absolute**2 / square / MEAN_ABSOLUTE**2)
        variance[level], above = CAUTION * square / active[level], depth
    return Heterogeneity(np.diff(edges).astype(float), variance, active)


class ErrorModel:
    def __init__(
        self, study: PublicStudy, goals: Sequence[Goal], variation: dict[Table, Heterogeneity], propagation: Propagation
    ) -> None:
        # An added level is taken to vary as much as the level that it groups.
        levels, self._cells = study.declared_levels, []
        for goal in goals:
            own, nodes = variation[goal.table], propagation.level_weights[goal.area][:, :, None]
            variance = np.array([own.variance[level] for level in levels])
            active = np.array([own.active[level] for level in levels])
            counted = nodes * active * np.minimum(1, np.maximum(nodes, 1) * active)  # [area, level, cell]
            self._cells.append((variance.T[:, None], counted.T.copy(), own.weight))

    def errors(self, variances: Floats) -> Floats:
        """Return each [plan, goal]'s error, given the variances of the unbiased estimates as [plan, level, goal]."""
        errors = np.empty((len(variances), len(self._cells)))
        for number, (prior, counted, weight) in enumerate(self._cells):
            noise = variances[:, :, number]
            deviation = np.sqrt((prior * noise / (prior + noise)) @ counted)  # [cell, plan, area]
            errors[:, number] = MEAN_ABSOLUTE * (weight @ deviation.mean(axis=2))
        return errors
