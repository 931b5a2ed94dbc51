"""A quick model of each goal's mean L1 error under an estimator with a prior.

1. A cell's variance at each level is that of its unbiased estimate, capped by how far areas stray from their parents
   anyway, as seen in a stand-in population.
2. An area's variance sums, over the levels, that variance times the number of nodes that its edge separates.

It ranks plans. The errors that `plan` shows come from simulation.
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
# Real areas may stray much further than the stand-in's, and a plan should not count on the prior.
CAUTION = 8.0
MEAN_ABSOLUTE = np.sqrt(2 / np.pi)  # of a standard normal


class Straying(NamedTuple):
    """For some representative cells of a table: how areas differ from their share of the parent, by level."""

    weight: Floats  # [cell]: how many cells each stands for
    variance: dict[str, Floats]  # where they differ at all
    active: dict[str, Floats]  # the part of the areas in which they do

    def grown(self, times: float) -> Straying:
        """Roughly the same for a population this many times as large."""
        return self._replace(
            variance={level: variance * times**1.5 for level, variance in self.variance.items()},
            active={level: np.minimum(1, active * times) for level, active in self.active.items()},
        )


def straying(study: PublicStudy, truth: Histograms, table: Table) -> Straying:
    tree, rng = study.tree, np.random.default_rng(0)
    counts = (truth @ membership(study.schema.grouping(table), table.size)).tocsc()
    people = np.asarray(counts.sum(axis=0), float)
    ranked = np.argsort(-people, kind="stable")[: max(1, np.count_nonzero(people))]
    edges = np.unique(np.geomspace(1, len(ranked) + 1, SAMPLED_CELLS + 1).round().astype(int)) - 1
    counts = counts[:, ranked[(edges[:-1] + edges[1:]) // 2]].tocsr()
    # Totals stray from what the public size predicts, and other cells from their share of the total.
    size = study.settings.areas.size
    public = study.areas[size].to_numpy() + 0.3 if size else np.ones(tree.leaves)
    scale = np.asarray(truth.sum(axis=1)) + 1e-9 if table.variables else public
    variance, active, above = {}, {}, None
    for level in study.settings.areas.levels:
        depth = tree.levels.index(level)
        members = tree.members(depth)
        sample = rng.permutation(members.shape[0])[:SAMPLED_NODES]
        gaps = (members[sample] @ counts).toarray().astype(float)
        if above is not None:
            parents = tree.members(above)[tree.ancestors(above, depth)[sample]]
            gaps -= (parents @ counts).toarray() * ((members[sample] @ scale) / (parents @ scale))[:, None]
        absolute, square = np.abs(gaps).mean(axis=0) + 1e-6, (gaps**2).mean(axis=0) + 1e-6
        active[level] = np.minimum(1, absolute**2 / square / MEAN_ABSOLUTE**2)
        variance[level], above = CAUTION * square / active[level], depth
    return Straying(np.diff(edges).astype(float), variance, active)


class ErrorModel:
    def __init__(
        self, study: PublicStudy, goals: Sequence[Goal], strays: dict[Table, Straying], propagation: Propagation
    ) -> None:
        # An added level strays much as the one that it groups.
        levels, self._cells = study.declared_levels, []
        for goal in goals:
            stray, edges = strays[goal.table], propagation.edges[goal.area][:, :, None]
            variance = np.array([stray.variance[level] for level in levels])
            active = np.array([stray.active[level] for level in levels])
            counted = edges * active * np.minimum(1, np.maximum(edges, 1) * active)  # [area, level, cell]
            self._cells.append((variance.T[:, None], counted.T.copy(), stray.weight))

    def errors(self, variances: Floats) -> Floats:
        """Each [plan, goal]'s error, given the variances of the unbiased estimates as [plan, level, goal]."""
        errors = np.empty((len(variances), len(self._cells)))
        for number, (strayed, counted, weight) in enumerate(self._cells):
            noise = variances[:, :, number]
            spread = np.sqrt((strayed * noise / (strayed + noise)) @ counted)  # [cell, plan, area]
            errors[:, number] = MEAN_ABSOLUTE * (weight @ spread.mean(axis=2))
        return errors
