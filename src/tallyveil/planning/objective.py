"""The planner's objective and its constraints. docs/explanation/planning.md gives the reasons for them."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.special import logsumexp

from tallyveil.arrays import Floats
from tallyveil.planning.detection import EXCESS, ExcessRange
from tallyveil.planning.error_model import ErrorModel, Heterogeneity
from tallyveil.planning.goals import Goal, area_count
from tallyveil.planning.split import evenly_split, level_shares
from tallyveil.planning.standard_errors import Propagation, StandardErrors, is_measured, precision_of
from tallyveil.privacy.accounting import PrivacyLoss
from tallyveil.study.public import PublicStudy
from tallyveil.study.schema import Table

# A published table's standard error may exceed an even split's by ALLOWANCE / sqrt(areas), up to MOST_ALLOWANCE.
ALLOWANCE, MOST_ALLOWANCE = 0.5, 0.25
SWAMPED_ALLOWANCE = 0.5  # and by this much more, where even that noise would exceed an area's whole population
TOPDOWN_CEILING = 2.5  # the greatest such ratio for `topdown`, which does not pool the levels
# The part of the loss that is for seeing an excess. The rest is for the mean error. In pure DP an even split is so
# noisy that the ceilings alone would not keep a rare value in sight.
UNUSUAL = {"rho": 0.12, "epsilon": 0.5}
# Totals are read most. In a kind of area with this many members, they should beat an even split's by this factor.
MANY_AREAS, BETTER_TOTALS = 100, 0.7
NEGLIGIBLE_ERROR = 0.02  # people: below this, further gains count for nothing
POPULATION_WEIGHTS = (0.8, 0.2)  # of the likeliest population, and of a larger one
TARGET_SHARPNESS = 12.0  # targets are balanced by this power of their ratios, which is near their maximum


class AssumedPopulation(NamedTuple):
    people: float
    variation: list[dict[Table, Heterogeneity]]  # the likeliest first. A plan must suit a larger one too


def even_standard_errors(study: PublicStudy, goals: Sequence[Goal], budget: PrivacyLoss) -> Floats:
    """Return each goal's standard error under an even split, scaled so that the whole budget gives a precision of 1."""
    tables, shares = level_shares(evenly_split(study))
    linear = StandardErrors(study, goals, tables, Propagation(study, goals))
    return np.asarray(linear.of(linear.variances(_relative_precision(np.array([shares], float), budget)))[0])


def _relative_precision(shares: Floats, budget: PrivacyLoss) -> Floats:
    return precision_of(shares, budget) / precision_of(np.ones(1), budget)


class Scores:
    """The `Objective` of one hierarchy. With no budget in the study, it is mostly the worst ratio to a target."""

    def __init__(
        self,
        study: PublicStudy,
        goals: Sequence[Goal],
        tables: Sequence[Table],
        population: AssumedPopulation,
        even: Floats,
        budget: PrivacyLoss,
    ) -> None:
        self.budget, self._even, self._to_targets = budget, even, not study.settings.privacy.has_budget
        propagation = Propagation(study, goals)
        self._linear = StandardErrors(study, goals, tables, propagation)
        self._models = [ErrorModel(study, goals, variation, propagation) for variation in population.variation]
        self._weights = np.array([goal.weight for goal in goals]) / (sum(goal.weight for goal in goals) or 1.0)
        # No plan changes the standard error of an invariant, or of what a cap of 0 leaves unmeasured.
        self._bounded = np.array([goal.published for goal in goals], bool) & (even > 1e-9) & is_measured(even)
        counts = {kind: area_count(study, kind) for kind in propagation.level_weights}
        areas, cells = np.array([counts[goal.area] for goal in goals]), np.array([goal.table.size for goal in goals])
        self._ceilings = 1 + np.minimum(ALLOWANCE / np.sqrt(areas), MOST_ALLOWANCE)
        if not self._to_targets:
            noise_to_people = even / np.sqrt(precision_of(np.ones(1), budget)) * areas / population.people
            self._ceilings += SWAMPED_ALLOWANCE * np.minimum(noise_to_people, 1) ** 2
        self._important_totals = self._bounded & (self._weights > 0) & (cells == 1) & (areas >= MANY_AREAS)
        self._range = ExcessRange(study, goals, population.people)
        # Both are [goal, (error, detectable excess)]. The correction is what was reached over what was modelled.
        self.targets = np.array([[goal.target or np.inf, goal.detectable_target or np.inf] for goal in goals])
        self._correction = np.ones(self.targets.shape)

    def __call__(self, shares: Floats) -> tuple[Floats, Floats]:
        errors, standard = self._errors(shares)
        over_even = self._over_even(standard)
        logs = [np.log(each + NEGLIGIBLE_ERROR) @ self._weights for each in errors]
        poor_totals = (np.maximum(over_even[:, self._important_totals] - np.log(BETTER_TOTALS), 0) ** 2).sum(axis=1)
        mean_error = np.average(logs, 0, POPULATION_WEIGHTS[: len(logs)])
        unusual = UNUSUAL[self.budget.unit]
        loss = (1 - unusual) * mean_error - unusual * self._range.of(standard) + poor_totals
        if self._to_targets:
            ratios = self._modelled(errors[0], standard) * self._correction / self.targets
            loss = 0.1 * loss + 0.9 * logsumexp(TARGET_SHARPNESS * np.log(ratios + 1e-30), (1, 2)) / TARGET_SHARPNESS
        return loss, (over_even - np.log(self._ceilings))[:, self._bounded]

    def harm_to_topdown(self, shares: Floats) -> Floats:
        """Return each plan's penalty, which is 0 unless `topdown` does far worse with it than with an even split."""
        standard = self._linear.of(self._linear.variances(precision_of(shares, self.budget), pooled=False))
        excess = self._over_even(standard)[:, self._bounded] - np.log(TOPDOWN_CEILING)
        return np.asarray(np.maximum(excess, 0).sum(axis=1))

    def over_targets(self, shares: Floats) -> Floats:
        errors, standard = self._errors(shares[None])
        return np.asarray(self._modelled(errors[0], standard)[0] * self._correction / self.targets)

    def correct(self, shares: Floats, reached: Floats) -> None:
        errors, standard = self._errors(shares[None])
        self._correction = (reached + 0.05) / (self._modelled(errors[0], standard)[0] + 0.05)

    def _over_even(self, standard: Floats) -> Floats:
        """Return the log of each standard error's ratio to an even split's."""
        return np.asarray(np.log(standard * np.sqrt(precision_of(np.ones(1), self.budget)) / self._even))

    def _errors(self, shares: Floats) -> tuple[list[Floats], Floats]:
        """Return the mean errors in each population, and the standard errors, all as [plan, goal]."""
        variances = self._linear.variances(precision_of(shares, self.budget))
        return [model.errors(variances) for model in self._models], self._linear.of(variances)

    @staticmethod
    def _modelled(errors: Floats, standard: Floats) -> Floats:
        return np.stack([errors, EXCESS * standard], axis=-1)
