"""The shares that are best by the error model."""

from collections.abc import Sequence
from fractions import Fraction

import numpy as np

from tallyveil.arrays import Floats, Ints
from tallyveil.planning.error_model import ErrorModel
from tallyveil.planning.goals import Goal
from tallyveil.privacy.accounting import Budget
from tallyveil.study.study import Study
from tallyveil.study.tree import IMPLIED_ROOT

NEGLIGIBLE_ERROR = 0.02  # people: below this, further gains count for nothing
WORTH_A_TABLE = 0.001  # in log error
TARGET_SHARPNESS = 12.0  # targets are balanced by this power of their ratios, which is near their maximum
BELIEF = (0.8, 0.2)  # in the likeliest model, and in the other
NUDGE = 1e-3
LEAST_FOR_FINEST = 0.15
PARTS = 10_000


def loss(errors: Floats, goals: Sequence[Goal], *, to_targets: bool) -> Floats:
    """The weighted mean of log errors, so that halving any table's error is worth the same.

    With targets it is mostly the log of the worst ratio of an error to its target.
    """
    weights = np.array([goal.weight for goal in goals])
    mean: Floats = np.log(errors + NEGLIGIBLE_ERROR) @ weights / (weights.sum() or 1.0)
    if not to_targets:
        return mean
    ratios = (errors + 1e-9) / np.array([goal.target or np.inf for goal in goals])
    worst: Floats = np.log((ratios**TARGET_SHARPNESS).sum(axis=-1)) / TARGET_SHARPNESS
    return 0.9 * worst + 0.1 * mean


class Search:
    """Shares are arrays of [level, table] that sum to 1."""

    def __init__(self, study: Study, goals: Sequence[Goal], models: Sequence[ErrorModel], *, to_targets: bool) -> None:
        """The first model is the likeliest. A plan must also do well under the others."""
        model, self._models = models[0], models
        self.study, self.model, self._goals, self._to_targets = study, model, goals, to_targets
        self._needed = np.arange(len(model.tables)) == len(model.tables) - 1  # `detailed`, which comes last
        self.correction = np.ones(len(goals))  # simulated error over modelled error
        levels, settings = study.tree.levels, study.settings
        # An added level tells where a person is within the level above, so it counts toward the cap of the one below.
        self._owner: Ints = np.array([levels.index(owner) for owner in study.declared_levels])
        self._caps = np.array([float(settings.plan.caps.get(level, 1)) for level in levels])
        self.allowed = (self._caps[self._owner] > 0)[:, None] & (np.array(levels) != IMPLIED_ROOT)[:, None]
        self.allowed = self.allowed & (model.inexact | self._needed)

    def even(self) -> Floats:
        return self.within_caps(self.allowed * 1.0)

    def errors(self, shares: Floats, budget: Budget, model: int = 0) -> Floats:
        spent = shares * budget.cost_of_a_cell
        precision = spent**2 / 2 if budget.unit == "epsilon" else 2 * spent
        return self._models[model].errors(precision.reshape(-1, *self.allowed.shape)) * self.correction

    def loss(self, shares: Floats, budget: Budget) -> Floats:
        errors = np.array([self.errors(shares, budget, model) for model in range(len(self._models))])
        return np.asarray(np.average(loss(errors, self._goals, to_targets=self._to_targets), 0, BELIEF[: len(errors)]))

    def improve(self, shares: Floats, budget: Budget, steps: int) -> Floats:
        """At the best shares a little more budget gains the same anywhere. Move toward where it gains more."""
        best, least, pace = shares, np.inf, 0.25 if self._to_targets or budget.unit == "epsilon" else 0.7
        for _ in range(steps):
            live = np.flatnonzero(shares > 1e-5)
            nudged = np.tile(shares.ravel(), (len(live) + 1, 1))
            nudged[np.arange(len(live)), live] *= 1 + NUDGE
            losses = self.loss(nudged, budget)
            if losses[-1] < least:
                best, least = shares, losses[-1]
            else:
                pace *= 0.7
            gain = np.zeros(shares.size)
            gain[live] = np.maximum(losses[-1] - losses[:-1], 1e-15) / shares.ravel()[live]
            shares = self.within_caps(shares * (gain.reshape(shares.shape) / gain.max()) ** pace)
        return best

    def best_from(self, start: Floats, budget: Budget, steps: int) -> Floats:
        rough = self.pruned(self.improve(self.within_caps(start), budget, steps), budget)
        return self.improve(rough, budget, steps // 4)

    def guarded(self, shares: Floats) -> Floats:
        """With something for the finest areas. Real ones may differ far more than the model's, as a city does."""
        lacking = LEAST_FOR_FINEST - shares[-1].sum()
        if lacking <= 0 or not self.model.inexact[-1, 0] or not self.allowed[-1, 0]:
            return shares
        raised = shares * (1 - lacking)
        raised[-1, 0] += lacking  # `total`
        return self.within_caps(raised)

    def pruned(self, shares: Floats, budget: Budget) -> Floats:
        """Without the tables that add next to nothing, as each costs time. One `detailed` always stays."""
        kept = (shares == shares.max(axis=0)) & self._needed
        for place in np.argsort(shares, axis=None, kind="stable"):
            if shares.flat[place] > 1e-6 and not kept.flat[place]:
                without = self.within_caps(shares * (np.arange(shares.size) != place).reshape(shares.shape))
                losses = self.loss(np.array([shares, without]), budget)
                shares = without if losses[1] < losses[0] + WORTH_A_TABLE else shares
        return shares

    def exact_parts(self, shares: Floats) -> list[list[Fraction]]:
        """The shares as round parts of `PARTS`, which keep the caps exactly."""
        parts = np.floor(shares * PARTS + 1e-6).astype(np.int64).astype(object) * Fraction(1)
        for place in np.argsort(-shares - 1e-12 * self.allowed, axis=None, kind="stable")[: self.allowed.sum()]:
            depth, table = divmod(int(place), shares.shape[1])
            cap = self.study.settings.plan.caps.get(self.study.declared_levels[depth], 1) * PARTS
            parts[depth, table] += min(PARTS - parts.sum(), cap - parts[self._owner == self._owner[depth]].sum())
        return [list(row) for row in parts]

    def within_caps(self, shares: Floats) -> Floats:
        """Scale the shares to sum to 1, holding each level that would pass its cap at the cap."""
        shares = shares + 1e-9 * self.allowed
        wanted = np.bincount(self._owner, shares.sum(axis=1), len(self._caps))
        given, free = np.zeros(len(wanted)), wanted > 0
        while free.any():
            given[free] = wanted[free] * (1 - given[~free].sum()) / wanted[free].sum()
            over = free & (given > self._caps)
            if not over.any():
                break
            given[over], free = self._caps[over], free & ~over
        return np.asarray(shares * (given / np.maximum(wanted, 1e-300))[self._owner, None])
