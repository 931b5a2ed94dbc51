"""A quick model of each goal's mean L1 error, given the noise on each level's tables.

1. A table is learned from itself and from finer tables, in proportion to how many of their cells are in use.
2. Each level pools that with its children.
3. A cell's variance is capped by how far areas stray from their parents anyway, as seen in a stand-in population.
4. An area's variance sums, over the levels, that variance times the number of nodes that its edge separates.

It ranks plans. The errors that users are shown come from simulation.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from scipy.sparse import diags_array

from tallyveil.arrays import Floats, Histograms, membership
from tallyveil.planning.goals import Goal, is_exact
from tallyveil.study.schema import Table, yields
from tallyveil.study.study import Study

SAMPLED_NODES, SAMPLED_AREAS, SAMPLED_CELLS = 300, 32, 24
# Real areas may stray much further than the stand-in's, and a plan should not count on the prior.
CAUTION = 8.0
MEAN_ABSOLUTE = np.sqrt(2 / np.pi)  # of a standard normal


class Straying(NamedTuple):
    """For some representative cells of a table: how areas differ from their share of the parent, by level."""

    weight: Floats  # [cell]: how many cells each stands for
    variance: dict[str, Floats]  # where they differ at all
    active: dict[str, Floats]  # the part of the areas in which they do
    evenness: float  # the effective number of cells

    def grown(self, times: float) -> "Straying":
        """Roughly the same for a population this many times as large."""
        return self._replace(
            variance={level: variance * times**1.5 for level, variance in self.variance.items()},
            active={level: np.minimum(1, active * times) for level, active in self.active.items()},
        )


def straying(study: Study, truth: Histograms, table: Table) -> Straying:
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
    return Straying(np.diff(edges).astype(float), variance, active, (people.sum() + 1) ** 2 / (people @ people + 1))


class ErrorModel:
    def __init__(self, study: Study, goals: Sequence[Goal], strays: dict[Table, Straying], noise: float) -> None:
        """`strays` has the tables that may be measured, and `noise` is a typical variance of their cells."""
        tree, tables = study.tree, list(strays)
        self.tables, self._goals, self._strays = tables, goals, list(strays.values())
        # An added level strays much as the one that it groups.
        self._like = study.declared_levels
        self._sizes = [
            np.unique(np.diff(tree.first_child[nodes.start : nodes.stop + 1]), return_counts=True)
            for nodes in map(tree.nodes, range(tree.finest))
        ]
        self._edges = {area: _edges(study, area) for area in dict.fromkeys(goal.area for goal in goals)}
        self.inexact = np.array([[not is_exact(study, level, table) for table in tables] for level in tree.levels])
        in_use = np.array([[_cells_in_use(stray, level, noise) for stray in self._strays] for level in self._like])
        evenness = np.array([stray.evenness for stray in self._strays])
        ratio = np.minimum(np.minimum(in_use[:, None, :] / in_use[:, :, None], evenness / evenness[:, None]), 1)
        # [level, fine, coarse]: the precision of a coarse cell for each unit of precision of the fine ones
        self._worth = ratio * np.array([[yields(fine, coarse) for coarse in tables] for fine in tables])

    def errors(self, precision: Floats) -> Floats:
        """Each [plan, goal]'s error, given each [plan, level, table]'s 1 / variance."""
        noise = self._pooled_noise(precision)
        by_table = []
        for number, stray in enumerate(self._strays):
            variance = np.array([stray.variance[level] for level in self._like])
            active = np.array([stray.active[level] for level in self._like])
            own = noise[:, :, number, None]
            by_table.append((variance * own / (variance + own), active, stray.weight))
        errors = np.empty((len(precision), len(self._goals)))
        for number, goal in enumerate(self._goals):
            variance, active, weight = by_table[self.tables.index(goal.table)]
            edges = self._edges[goal.area][:, :, None]
            counted = edges * active * np.minimum(1, np.maximum(edges, 1) * active)  # [area, level, cell]
            spread = np.sqrt(variance.transpose(2, 0, 1) @ counted.transpose(2, 1, 0))  # [cell, plan, area]
            errors[:, number] = MEAN_ABSOLUTE * (weight @ spread.mean(axis=2))
        return errors

    def _pooled_noise(self, precision: Floats) -> Floats:
        from_finer = np.einsum("plf,lfc->plc", precision, self._worth) + 1e-12
        # A coarser table settles one of the several directions in which a table can be wrong.
        others = self._worth * (1 - np.eye(len(self.tables)))
        coarse = precision[:, :, None, :] + 1e12 * ~self.inexact[:, None, :]
        settled = (others * coarse / (coarse + from_finer[..., None] * others + 1e-30)).max(axis=3)
        noise = (1 - 0.9 * settled) / from_finer
        for depth in reversed(range(len(self._sizes))):
            sizes, families = self._sizes[depth]
            pooled = 1 / (1 / noise[:, depth, :, None] + 1 / (noise[:, depth + 1, :, None] * sizes))
            noise[:, depth] = pooled @ (families / families.sum())
        return np.asarray(noise * self.inexact)


def _cells_in_use(stray: Straying, level: str, noise: float) -> float:
    variance = stray.variance[level]
    return float(stray.weight @ (stray.active[level] * variance / (variance + noise))) + 1e-9


def _edges(study: Study, kind: str) -> Floats:
    """For some [area, level]: the sum over families of (sum of a^2) - (sum of a)^2 / children.

    `a` is the part of a node's error that falls in the area: 1 or 0 for a leaf, and its children's mean above.
    """
    tree, members = study.tree, study.members(kind)
    part: Any = members[np.random.default_rng(0).permutation(members.shape[0])[:SAMPLED_AREAS]].astype(float)
    edges = np.zeros((max(1, part.shape[0]), len(tree.levels)))
    for depth in range(tree.finest, -1, -1) if part.shape[0] else ():
        edges[:, depth] = (part * part).sum(axis=1)
        if depth:
            families = membership(tree.ancestors(depth - 1, depth), len(tree.nodes(depth - 1)))
            sums = part @ families
            part = sums @ diags_array(1 / families.sum(axis=0))
            edges[:, depth] -= (part * sums).sum(axis=1)
    return np.maximum(edges, 0)
