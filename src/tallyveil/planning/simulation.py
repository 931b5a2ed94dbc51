"""Releases of a population that is not confidential, to see what errors to expect."""

from collections.abc import Callable, Sequence

import numpy as np

from tallyveil.arrays import Floats, Histograms, membership
from tallyveil.estimate.constraints import level_rules
from tallyveil.estimate.estimator import Estimator
from tallyveil.estimate.sweep import estimate
from tallyveil.planning.allocate import allocate
from tallyveil.planning.goals import Goal
from tallyveil.privacy.mechanism import NoisyMeasurements
from tallyveil.privacy.randomness import simulation_key
from tallyveil.study.exact import exact_counts
from tallyveil.study.schema import Table
from tallyveil.study.study import Study


def simulate(
    study: Study, truth: Histograms, estimator: Callable[[Study, Sequence[Table]], Estimator], seed: int
) -> Histograms:
    noisy = NoisyMeasurements(truth, study.schema, allocate(study), simulation_key(seed))
    return estimate(study, noisy, level_rules(study, exact_counts(study, truth)), estimator(study, noisy.tables))


def mean_errors(study: Study, gaps: Histograms, goals: Sequence[Goal]) -> Floats:
    """For each goal, the mean over its areas of the L1 error of its table."""
    members = {area: study.members(area) for area in {goal.area for goal in goals}}
    tables = {goal.table: gaps @ membership(study.schema.grouping(goal.table), goal.table.size) for goal in goals}
    sums = [abs(members[goal.area] @ tables[goal.table]).sum() / max(1, members[goal.area].shape[0]) for goal in goals]
    return np.array(sums, float)
