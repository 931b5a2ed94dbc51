"""Simulated releases of a population, to see what errors to expect."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from tallyveil.arrays import Floats, Histograms, membership
from tallyveil.estimate.estimator import Estimator
from tallyveil.estimate.tasks import estimate, top_task
from tallyveil.planning.goals import Goal
from tallyveil.planning.split import allocate
from tallyveil.privacy.mechanism import NoisyMeasurements
from tallyveil.privacy.randomness import simulation_key
from tallyveil.study.invariants import invariant_counts
from tallyveil.study.public import PublicStudy


def simulate(
    study: PublicStudy,
    truth: Histograms,
    estimator: Estimator,
    seed: int,
    threads: int = 1,
    advance: Callable[[int], None] = lambda _: None,
) -> Histograms:
    """Measure and estimate `truth`. Any link to an earlier release is dropped, as `truth` need not agree with it."""
    study = replace(study, rules=replace(study.rules, linked=()))
    noisy = NoisyMeasurements(truth, study.schema, allocate(study), simulation_key(seed))
    return estimate(top_task(study, noisy, invariant_counts(study, truth), estimator), threads, advance)


def mean_errors(study: PublicStudy, errors: Histograms, goals: Sequence[Goal]) -> Floats:
    """Return each goal's L1 error, averaged over its areas. `errors` is the released counts less the true ones."""
    members = {area: study.members(area) for area in {goal.area for goal in goals}}
    tables = {goal.table: errors @ membership(study.schema.grouping(goal.table), goal.table.size) for goal in goals}
    sums = [abs(members[goal.area] @ tables[goal.table]).sum() / max(1, members[goal.area].shape[0]) for goal in goals]
    return np.array(sums, float)
