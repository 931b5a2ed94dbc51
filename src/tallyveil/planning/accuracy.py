"""The accuracy that a study's measurements give each table, worked out from public facts alone."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from fractions import Fraction

import numpy as np

from tallyveil.planning.detection import MANY_DRAWS, detectable, effective_draws, mean_absolute
from tallyveil.planning.goals import Goal, area_count
from tallyveil.planning.split import level_shares
from tallyveil.planning.standard_errors import (
    INFINITE_PRECISION,
    Propagation,
    StandardErrors,
    is_measured,
    precision_of,
)
from tallyveil.privacy.accounting import PrivacyLoss
from tallyveil.study.public import PublicStudy


@dataclass(frozen=True)
class Accuracy:
    share: float  # the share of the budget spent directly on this table in this kind of area
    # These three are infinite if the measurements give no unbiased estimate.
    standard_error: float = math.inf  # of one cell's unbiased estimate
    error: float = math.inf  # the mean L1 error of an area's unbiased estimates
    excess: float = math.inf  # the smallest detectable excess, before rounding

    def as_stated(self) -> dict[str, float | None]:
        if math.isinf(self.standard_error):
            return {"share": self.share, "standard_error": None, "error": None, "detectable": None}
        errors = {"standard_error": round(self.standard_error, 6), "error": round(self.error, 6)}
        return {"share": self.share, **errors, "detectable": math.ceil(self.excess)}


def accuracy_of(study: PublicStudy, goals: Sequence[Goal]) -> dict[Goal, Accuracy]:
    if not goals:
        return {}
    budget, levels = PrivacyLoss.declared(study.settings.privacy), study.tree.levels
    tables, own = level_shares(study)
    shares = _passed_on(study, own)
    linear = StandardErrors(study, goals, tables, Propagation(study, goals))

    def integer_precision(share: Fraction) -> float:
        return 1 / max(budget.part(share).noise().variance, 1 / INFINITE_PRECISION) if share else 0.0

    # Slight integer noise has a much longer tail than its variance suggests, but no longer than its scale does.
    by_scale = precision_of(np.array(shares, float), budget)
    by_variance = np.array([[integer_precision(share) for share in row] for row in shares])
    standard_errors, scales = linear.of(linear.variances(np.array([by_variance, by_scale])))
    result, measured = {}, is_measured(standard_errors)
    for number, goal in enumerate(goals):
        is_own = goal.area in levels and goal.table in tables
        share = float(own[levels.index(goal.area)][tables.index(goal.table)]) if is_own else 0.0
        if not measured[number]:
            result[goal] = Accuracy(share)
            continue
        standard_error, scale = float(standard_errors[number]), float(scales[number])
        draws = effective_draws(study, goal, scale, tables, by_scale) if budget.unit == "epsilon" else MANY_DRAWS
        excess = detectable(scale, area_count(study, goal.area) * goal.table.size, draws)
        result[goal] = Accuracy(share, standard_error, goal.table.size * standard_error * mean_absolute(draws), excess)
    return result


def _passed_on(study: PublicStudy, shares: Sequence[tuple[Fraction, ...]]) -> list[tuple[Fraction, ...]]:
    """Move a level's shares to its parents if every node is an only child. A few only children change little."""
    tree, passed = study.tree, list(shares)
    for depth in range(tree.finest, 0, -1):
        settings = study.settings.measure.get(tree.levels[depth])
        if settings and settings.pass_on and len(tree.nodes(depth)) == len(tree.nodes(depth - 1)):
            passed[depth - 1] = tuple(above + own for above, own in zip(*passed[depth - 1 : depth + 1], strict=True))
            passed[depth] = (Fraction(0),) * len(passed[depth])
    return passed
