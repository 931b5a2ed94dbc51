"""Choosing what to measure: the error model proposes, and simulation decides."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from fractions import Fraction

import numpy as np

from tallyveil.arrays import Floats, Histograms
from tallyveil.cores import in_threads
from tallyveil.errors import InputError
from tallyveil.estimate.bayes import Bayes
from tallyveil.planning.error_model import ErrorModel, straying
from tallyveil.planning.goals import Goal, goals_of
from tallyveil.planning.hierarchy import plan_hierarchy
from tallyveil.planning.shares import Search, loss
from tallyveil.planning.simulation import mean_errors, simulate
from tallyveil.privacy.accounting import Budget
from tallyveil.study.settings import MeasureSettings
from tallyveil.study.study import Study, revised
from tallyveil.synthetic.population import synthesize

QUICK_STEPS, FULL_STEPS = 12, 60
TILT, CLEARLY_BETTER = 1.4, 0.01
# Guesses, for a study that gives neither `people` nor a stand-in. With no `size` either, the plan must also
# suit a population many times as large, or it would skip tables that only seemed too thin to measure.
PEOPLE_PER_SIZE, PEOPLE_PER_AREA, FEWEST_PEOPLE, UNKNOWN_SIZE = 2.5, 30, 20_000, 20.0
# A large `size` may be a whole population of which the records are few, so the guess from it is held down likewise.
MOST_PEOPLE, MOST_PER_AREA = 1_000_000, 100
VAST = 200_000  # possible cells. The root alone then takes seconds, so the model is trusted without a trial
SIMULATED_AREAS = 100  # a small study is simulated several times, until about this many areas have been seen


@dataclass(frozen=True)
class Plan:
    study: Study
    errors: dict[Goal, float]


def make_plan(
    study: Study,
    stand_in: "Histograms | None" = None,
    *,
    pure: bool = False,
    advance: Callable[[int], None] = lambda _: None,
) -> Plan:
    """The study with `[measure]` filled in, and with the smallest budget for its targets if it has no budget.

    `advance` is called often, and may raise to stop the work.
    """
    if not study.settings.plan.targets:
        with study.document.at("privacy"):
            Budget.declared(study.settings.privacy)
    planner = Planner(study, stand_in, pure, advance)
    shares, errors = planner.meet_targets() if planner.to_targets else planner.spend_budget()
    return Plan(planner.study_with(shares), dict(zip(planner.goals, errors.tolist(), strict=True)))


def planned(study: Study, advance: Callable[[int], None] = lambda _: None) -> Study:
    """The study as it is if it has a `[measure]`, and otherwise with the planner's."""
    if study.settings.measure:
        return study
    with study.document.at("privacy"):
        Budget.declared(study.settings.privacy)  # a budget found from targets is the user's to approve
    planner = Planner(study, None, False, advance)
    return planner.study_with(planner.options()[0] if planner.is_vast else planner.spend_budget()[0])


def invented(study: Study) -> Histograms:
    return synthesize(study, _guessed_people(study)[0], np.random.default_rng(0))


def _guessed_people(study: Study) -> tuple[int, float]:
    """How many to invent, and how many times that there may really be."""
    size, areas = study.settings.areas.size, study.tree.leaves
    if study.settings.plan.people:
        return study.settings.plan.people, 1.0
    if not size:
        return max(FEWEST_PEOPLE, PEOPLE_PER_AREA * areas), UNKNOWN_SIZE
    guess = max(1, round(PEOPLE_PER_SIZE * float(study.areas[size].sum())))
    people = min(guess, max(MOST_PEOPLE, MOST_PER_AREA * areas))
    return people, UNKNOWN_SIZE if guess < FEWEST_PEOPLE else guess / people  # a small `size` may be in thousands


class Planner:
    def __init__(self, study: Study, stand_in: "Histograms | None", pure: bool, advance: Callable[[int], None]) -> None:
        self._advance = advance
        privacy, truth = study.settings.privacy, invented(study) if stand_in is None else stand_in
        self.goals = goals_of(study)
        self.to_targets, self.is_vast = not privacy.has_budget, study.rules.possible.sum() > VAST
        if self.to_targets and not any(goal.target for goal in self.goals):
            raise InputError(
                f"{study.document.place('plan')}: every target is for an exact table, so none sets a budget."
            )
        start = Budget("epsilon" if pure else "rho", Fraction(1), privacy.neighbours, max_rows=privacy.max_rows)
        self._budget = start if self.to_targets else Budget.declared(privacy)
        detailed = study.schema.detailed
        others = dict.fromkeys([study.schema.table("total"), *(goal.table for goal in self.goals)])
        ordered = [*(table for table in others if table != detailed), detailed]
        self._strays = [{table: straying(study, truth, table) for table in ordered}]
        if stand_in is None and not self.to_targets and (times := _guessed_people(study)[1]) > 1:
            self._strays.append({table: stray.grown(times) for table, stray in self._strays[0].items()})
        best = plan_hierarchy(revised(study, measure={}), self._quick_loss)
        self._search = self._search_of(best)
        self._truth = truth[best.leaves_in(study)]

    def options(self) -> list[Floats]:
        """The model's best shares, and then others that simulation may find better."""
        search = self._search
        sizes = np.array([table.size for table in search.model.tables], float)
        # In pure DP a few well-measured tables beat many, so there are several local optima.
        leanings = (0.0, -0.25, -0.5) if self._budget.unit == "epsilon" else (0.0,)
        options = [search.best_from(search.even() * sizes**leaning, self._budget, FULL_STEPS) for leaning in leanings]
        options.sort(key=lambda shares: search.loss(shares, self._budget)[0])
        finest = np.where(np.arange(len(search.allowed)) == len(search.allowed) - 1, TILT, 1.0)[:, None]
        options += [search.within_caps(options[0] * tilt) for tilt in (finest, 1 / finest, TILT ** (sizes == 1))]
        return list(map(search.guarded, options[:1] if self.is_vast else options))

    def spend_budget(self) -> tuple[Floats, Floats]:
        options = self.options()
        errors = self._simulate(options)
        losses = loss(errors, self.goals, to_targets=False) + CLEARLY_BETTER * (np.arange(len(options)) > 0)
        return options[losses.argmin()], errors[losses.argmin()]

    def meet_targets(self) -> tuple[Floats, Floats]:
        """Correct the model by simulation and solve it for the budget, and then raise that until simulation agrees."""
        search, shares = self._search, self._search.even()
        targets = np.array([goal.target or np.inf for goal in self.goals])
        for attempt in range(40):
            for _ in range(6 if attempt < 3 else 0):
                shares = search.improve(search.within_caps(shares + 1e-3 * search.allowed), self._budget, QUICK_STEPS)
                self._scale_budget((search.errors(shares, self._budget) / targets).max())
            shares = search.pruned(shares, self._budget)
            errors = self._simulate([shares])[0]
            if attempt >= 2 and (errors <= targets).all():
                return shares, errors
            if attempt < 2:
                search.correction *= (errors + 0.05) / (search.errors(shares, self._budget)[0] + 0.05)
            else:
                self._scale_budget(1.02 * (errors / targets).max())
        raise InputError(f"{search.study.document.place('plan')}: no budget was found that meets these targets.")

    def study_with(self, shares: Floats) -> Study:
        study, tables = self._search.study, self._search.model.tables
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

    def _search_of(self, study: Study) -> Search:
        self._advance(0)
        typical = self._budget.part(Fraction(1, 3 * len(study.settings.areas.levels))).noise().variance
        models = [ErrorModel(study, self.goals, strays, typical) for strays in self._strays]
        return Search(study, self.goals, models, to_targets=self.to_targets)

    def _quick_loss(self, study: Study) -> float:
        search = self._search_of(study)
        return float(search.loss(search.improve(search.even(), self._budget, QUICK_STEPS), self._budget)[0])

    def _simulate(self, options: Sequence[Floats]) -> Floats:
        """Mean errors as [option, goal]. Options share their random bits, which makes comparing them fairer."""
        repeats = 1 if self.is_vast else min(8, -(-SIMULATED_AREAS // self._truth.shape[0]))

        def errors(study: Study) -> Floats:
            runs = (
                simulate(study, self._truth, Bayes, seed, advance=self._advance) - self._truth
                for seed in range(repeats)
            )
            result: Floats = np.mean([mean_errors(study, gaps, self.goals) for gaps in runs], axis=0)
            return result

        return np.array(in_threads(errors, map(self.study_with, options)))
