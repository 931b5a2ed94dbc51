"""What releasing a study at each of a few budgets would do to people, figures and money."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from tallyveil.arrays import Floats, Histograms, row_sums
from tallyveil.assess.assessor import Assessor
from tallyveil.assess.counts import Counts
from tallyveil.privacy.accounting import PrivacyLoss
from tallyveil.study.fields import Where
from tallyveil.study.public import PublicStudy
from tallyveil.tradeoffs.economics.frontier import Simulated
from tallyveil.tradeoffs.economics.learning import between_records, learning
from tallyveil.tradeoffs.experiment import Simulation
from tallyveil.tradeoffs.trial import Trial

SIZEABLE = 0.01  # A group with a smaller share of the people is not named as bearing the most error.


class Money(NamedTuple):
    """Each area in focus is paid so much for each record that meets a condition."""

    per_head: float
    funded: Where


@dataclass(frozen=True)
class Appraisal:
    """Scores simulated releases for the brief and the console."""

    study: PublicStudy
    trial: Trial
    assessor: Assessor
    money: Money

    def simulated(self, plans: Sequence[PublicStudy], runs: int) -> tuple[list[dict[str, Any]], list[list[float]]]:
        """Return a row for each plan, and the squared error in money of each run. Only the first run is attacked."""

        def score(simulation: Simulation, counts: Histograms) -> dict[str, Any]:
            return self.costs(counts) | ({} if simulation.seed else self.attacked(counts))

        simulations = [Simulation(plan, seed=seed) for plan in plans for seed in range(runs)]
        found = self.trial.experiment.run(simulations, score)
        by_plan = [found[at * runs : (at + 1) * runs] for at in range(len(plans))]
        losses = [[each["squared_money"] for each in own] for own in by_plan]
        return list(map(self.option, plans, by_plan, strict=True)), losses

    def attacked(self, counts: Histograms) -> dict[str, Any]:
        return {"attack": self.trial.score_counts(counts)}

    def costs(self, counts: Histograms) -> dict[str, Any]:
        """The errors of one run: in money, in the totals of areas, and for each group of people."""
        request, assessor, layout = self.trial.request, self.assessor, self.assessor.study
        released, misplaced = Counts(layout.schema, counts), self._paid(counts) - self._paid(request.truth)
        by_noise = self._paid(counts) - self._paid(request.kept)  # no budget brings back the rows that a cap drops
        residuals = row_sums(counts - request.truth)
        run: dict[str, Any] = {"squared_money": by_noise @ by_noise, "money_moved": abs(misplaced).sum()}
        for name, kind in (("area_error", assessor.focus), ("finest_error", assessor.kinds[-1])):
            run[name] = abs(np.asarray(kind.members @ residuals))[kind.totals > 0].mean()
        true, other = assessor.groups(assessor.truth), assessor.groups(released)
        if true is not None and other is not None:
            members = true.sum(axis=0)
            run["burdens"] = np.where(
                members >= SIZEABLE * members.sum(),
                100 * abs(other - true).sum(axis=0) / np.maximum(members, 1),
                np.nan,
            )
        return run

    def frontier(self, epsilons: Sequence[float], losses: Sequence[Sequence[float]] | Floats) -> Simulated:
        return Simulated(np.array(epsilons, float), np.array(losses), self.money.per_head**2)

    def _paid(self, counts: Histograms) -> Floats:
        funded = self.assessor.study.schema.where(self.money.funded).astype(np.int64)
        return np.asarray(self.money.per_head * (self.assessor.focus.members @ (counts @ funded)), float)

    def option(self, plan: PublicStudy, runs: list[dict[str, Any]]) -> dict[str, Any]:
        """Summarise a plan from the `costs` of its runs, of which the first was also `attacked`."""
        budget = PrivacyLoss.declared(plan.settings.privacy)
        right = learning(between_records(budget), 0.5)["right_guesses"]
        option = {**budget.guarantee(), "right_guesses": right, **runs[0]["attack"]}
        for name in ("area_error", "finest_error", "money_moved"):
            values = [run[name] for run in runs]
            option |= {
                name: float(np.mean(values)),
                f"{name}_standard_error": float(np.std(values, ddof=1)) / math.sqrt(len(runs)) if runs[1:] else None,
            }
        if (group := self.assessor.roles.group) and "burdens" in runs[0]:
            burdens = np.mean([run["burdens"] for run in runs], axis=0)
            if (burdens > 0).any():
                option |= {
                    "worst_group": str(group.labels[np.nanargmax(burdens)]),
                    "worst_group_error": float(np.nanmax(burdens)),
                    "best_group_error": float(np.nanmin(burdens)),
                }
        return option
