"""Choosing what to measure: the hierarchy, then the shares, and for targets the budget."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from fractions import Fraction

import numpy as np

from tallyveil.arrays import Floats, Histograms
from tallyveil.cores import cores, in_threads
from tallyveil.errors import InputError
from tallyveil.estimate.bayes.model import Bayes
from tallyveil.estimate.estimator import Estimator
from tallyveil.estimate.topdown import TopDown
from tallyveil.planning.accuracy import accuracy_of
from tallyveil.planning.candidates import candidates, plan_hierarchy
from tallyveil.planning.error_model import heterogeneity
from tallyveil.planning.goals import Goal, goals_of, is_invariant
from tallyveil.planning.objective import AssumedPopulation, Scores, even_standard_errors
from tallyveil.planning.shares import ShareSearch, merit
from tallyveil.planning.simulation import mean_errors, simulate
from tallyveil.planning.split import declared_budget, evenly_split
from tallyveil.planning.standard_errors import is_measured
from tallyveil.privacy.accounting import PrivacyLoss
from tallyveil.study.drafting.guesses import counts_occupants
from tallyveil.study.public import PublicStudy, revised
from tallyveil.study.settings import MeasureSettings
from tallyveil.study.tree import IMPLIED_ROOT
from tallyveil.synthetic.population import synthesize

QUICK_STEPS, FULL_STEPS = 12, 100
CORRECTIONS = 2  # how many times simulation corrects the error model, in a search for targets
# Guesses, for a study that gives neither `people` nor a stand-in. With no `size` either, the plan must also
# suit a population many times as large, or it would skip tables that only seemed too thin to measure.
PEOPLE_PER_SIZE, PEOPLE_PER_AREA, FEWEST_PEOPLE, UNKNOWN_SIZE = 2.5, 30, 20_000, 20.0
# A large `size` may be a whole population of which the records are few, so the guess from it is capped.
MOST_PEOPLE, MOST_PER_AREA = 1_000_000, 100
VAST = 200_000  # with this many possible cells the root alone takes seconds, so one simulation must do
SIMULATED_AREAS = 100  # a small study is simulated several times, until about this many areas have been seen


@dataclass(frozen=True)
class Plan:
    study: PublicStudy
    errors: dict[Goal, float]  # mean L1 errors, by simulation


def make_plan(
    study: PublicStudy,
    stand_in: Histograms | None = None,
    *,
    pure: bool = False,
    advance: Callable[[int], None] = lambda _: None,
) -> Plan:
    """Fill in the study's `[measure]`. If it has no budget, also find the smallest that meets its targets.

    `advance` is called often, and may raise to stop the work.
    """
    if not study.settings.plan.targets:
        declared_budget(study)  # raises if there is none
    planner = Planner(study, stand_in, pure, advance)
    return planner.meet_targets() if planner.to_targets else planner.simulated(planner.best_shares())


def planned_for(study: PublicStudy, estimator: Estimator) -> PublicStudy:
    """Return the study with its own `[measure]`, or else with the split that suits this estimator."""
    if isinstance(estimator, TopDown) and not study.settings.measure:
        return evenly_split(study)
    return planned(study)


def planned(study: PublicStudy, advance: Callable[[int], None] = lambda _: None) -> PublicStudy:
    """Return the study as it is if it has a `[measure]`, and otherwise with the planner's."""
    if study.settings.measure:
        return study
    declared_budget(study)  # raises if there is none: a budget found from targets is the user's to approve
    planner = Planner(study, None, False, advance)
    return planner.study_with(planner.best_shares())


def invented_population(study: PublicStudy) -> Histograms:
    """Invent a population whose named values follow Zipf's law. A steeper fall would plan for the first value alone."""
    named = [attribute for attribute in study.schema.attributes if not attribute.series.dtype.is_integer()]
    shares = {attribute.name: 1 / np.arange(1, len(attribute.labels) + 1) for attribute in named}
    return synthesize(study, _guessed_people(study)[0], np.random.default_rng(0), shares)


def _guessed_people(study: PublicStudy) -> tuple[int, float]:
    """Return how many people to invent, and by what factor the real population may be larger."""
    size, areas = study.settings.areas.size, study.tree.leaves
    if study.settings.plan.people:
        return study.settings.plan.people, 1.0
    unknown = max(FEWEST_PEOPLE, PEOPLE_PER_AREA * areas)
    if not size:
        return unknown, UNKNOWN_SIZE
    if counts_occupants(size):  # the records may be everyone, or a register of a few in a thousand
        return min(unknown, max(1, round(float(study.areas[size].sum())))), UNKNOWN_SIZE
    guess = max(1, round(PEOPLE_PER_SIZE * float(study.areas[size].sum())))
    people = min(guess, max(MOST_PEOPLE, MOST_PER_AREA * areas))
    return people, UNKNOWN_SIZE if guess < FEWEST_PEOPLE else guess / people  # a small `size` may be in thousands


class Planner:
    def __init__(
        self, study: PublicStudy, stand_in: Histograms | None, pure: bool, advance: Callable[[int], None]
    ) -> None:
        privacy, truth = study.settings.privacy, invented_population(study) if stand_in is None else stand_in
        self._advance, self._goals, self.to_targets = advance, goals_of(study), not privacy.has_budget
        place = study.document.place("plan")
        if self.to_targets and not any(goal.target or goal.detectable_target for goal in self._goals):
            raise InputError(f"{place}: every target is for an exact table, so none sets a budget.")
        start = PrivacyLoss("epsilon" if pure else "rho", Fraction(1), privacy.neighbours, max_rows=privacy.max_rows)
        self._budget = start if self.to_targets else PrivacyLoss.declared(privacy)
        self._tables = candidates(study.schema, self._goals)
        variation = [{table: heterogeneity(study, truth, table) for table in {goal.table for goal in self._goals}}]
        if stand_in is None and not self.to_targets and (times := _guessed_people(study)[1]) > 1:
            variation.append({table: own.grown(times) for table, own in variation[0].items()})
        self._population = AssumedPopulation(float(truth.sum()), variation)
        self._even = even_standard_errors(study, self._goals, self._budget)
        for goal, measured in zip(self._goals, is_measured(self._even), strict=True):
            if self.to_targets and goal.detectable_target and not measured:
                raise InputError(
                    f"{place}: a cap of 0 leaves {goal.table.name} unmeasured in each "
                    f"{goal.area}, so no budget would show an excess there. Raise the cap, or drop the target."
                )
        self._study = plan_hierarchy(revised(study, measure={}), self._quick_loss)
        self._search, self._scores = self._search_of(self._study)
        self._truth = truth[self._study.leaves_in(study)]

    def best_shares(self) -> Floats:
        options = []
        for start in self._starts():
            self._advance(0)
            options.append(self._search.improve(self._scores, start, FULL_STEPS))
        return self._pruned(min(options, key=lambda shares: merit(self._scores, shares)))

    def meet_targets(self) -> Plan:
        """Correct the model by simulation and solve it for the budget, and then raise that until simulation agrees."""
        scores, shares = self._scores, self._starts()[0]
        for attempt in range(40):
            if attempt <= CORRECTIONS:
                shares = self.best_shares() if attempt else shares
                for _ in range(4):
                    shares = self._search.improve(scores, shares, QUICK_STEPS)
                    self._scale_budget(scores.over_targets(shares).max())
                shares = self._pruned(shares)
            plan = self.simulated(shares)
            found = accuracy_of(plan.study, self._goals)
            reached = np.array([[plan.errors[goal], found[goal].excess] for goal in self._goals])
            reached[np.isinf(scores.targets)] = 0  # what has no target need not even be measured
            if attempt < CORRECTIONS:
                scores.correct(shares, reached)
            elif (worst := (reached / scores.targets).max()) <= 1:
                return plan
            else:
                self._scale_budget(1.02 * worst)
        raise InputError(f"{self._study.document.place('plan')}: no budget was found that meets these targets.")

    def simulated(self, shares: Floats) -> Plan:
        study, truth = self.study_with(shares), self._truth
        repeats = 1 if study.rules.possible.sum() > VAST else min(8, math.ceil(SIMULATED_AREAS / truth.shape[0]))

        def errors(seed: int) -> Floats:
            counts = simulate(study, truth, Bayes(), seed, max(1, cores() // repeats), self._advance)
            return mean_errors(study, counts - truth, self._goals)

        mean = np.mean(in_threads(errors, range(repeats)), axis=0)
        return Plan(study, dict(zip(self._goals, mean.tolist(), strict=True)))

    def study_with(self, shares: Floats) -> PublicStudy:
        study, tables = self._study, self._tables
        levels, caps = study.tree.levels, study.settings.plan.caps
        parts = self._search.exact_parts(shares)
        measure = {
            level: MeasureSettings(
                share=sum(parts[depth], Fraction(0)),
                tables={table.name: part for table, part in zip(tables, parts[depth], strict=True) if part},
                pass_on=depth > 0 and study.declared_levels[depth - 1] not in caps,
            )
            for depth, level in enumerate(levels)
            if any(parts[depth])
        }
        budget = {str(self._budget.unit): self._budget.amount} if self.to_targets else {}
        settings = study.settings.model_copy(
            update={"measure": measure, "privacy": study.settings.privacy.model_copy(update=budget)}
        )
        return replace(study, settings=settings)

    def _scale_budget(self, error_ratio: float) -> None:
        factor = np.clip(error_ratio**self._budget.power, 0.01, 100)
        amount = np.clip(float(self._budget.amount) * factor, 1e-6, 1e9)
        self._budget = replace(self._budget, amount=Fraction(f"{amount:.3g}"))
        self._scores.budget = self._budget

    def _pruned(self, shares: Floats) -> Floats:
        self._advance(0)
        return self._search.pruned(self._scores, self._scores.harm_to_topdown, shares, FULL_STEPS)

    def _starts(self) -> list[Floats]:
        """Return the starting shares. Pure DP favours a few tables and so has local optima, and needs several."""
        even = self._search.allowed.astype(float)
        if self._budget.unit == "rho":
            return [even]
        sizes = np.array([table.size for table in self._tables], float)
        starts = [even * sizes**leaning for leaning in (0.0, -0.25, -0.5, 0.25)]
        for depth in np.flatnonzero(even[:, -1]):
            mostly_detail = starts[1].copy()
            mostly_detail[depth, -1] = starts[1].sum()
            starts.append(mostly_detail)
        return starts

    def _search_of(self, study: PublicStudy) -> tuple[ShareSearch, Scores]:
        self._advance(0)
        allowed = [
            [level != IMPLIED_ROOT and not is_invariant(study, level, table) for table in self._tables[:-1]]
            + [level != IMPLIED_ROOT]
            for level in study.tree.levels
        ]
        scores = Scores(study, self._goals, self._tables, self._population, self._even, self._budget)
        return ShareSearch(study, np.array(allowed)), scores

    def _quick_loss(self, study: PublicStudy) -> float:
        """Estimate a hierarchy's best loss, ignoring the ceilings, which take many more steps to settle."""
        search, scores = self._search_of(study)

        def unbounded(shares: Floats) -> tuple[Floats, Floats]:
            return scores(shares)[0], np.zeros((len(shares), 0))

        return merit(unbounded, search.improve(unbounded, search.allowed.astype(float), QUICK_STEPS))
