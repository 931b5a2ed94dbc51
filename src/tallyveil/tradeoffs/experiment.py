"""Releases that are simulated for a report, by several methods and at several budgets."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from fractions import Fraction
from typing import NamedTuple

from tallyveil.arrays import Histograms
from tallyveil.assess.assessor import Assessed, Assessor
from tallyveil.assess.counts import Counts
from tallyveil.cores import in_threads
from tallyveil.errors import InputError
from tallyveil.estimate.registry import ESTIMATORS
from tallyveil.planning.planner import planned
from tallyveil.planning.simulation import simulate
from tallyveil.planning.split import evenly_split
from tallyveil.privacy.accounting import DEFAULT_DELTA, PrivacyLoss
from tallyveil.progress import progress_bar
from tallyveil.report.wording import guarantee_in_words
from tallyveil.study.public import PublicStudy
from tallyveil.tradeoffs.bottom_up import bottom_up

BOTTOM_UP, TOPDOWN = "bottom-up", "topdown"
MOST_BUDGETS = 24
SAME_SPLIT = ", and is split as the study's own budget is"


class Simulation(NamedTuple):
    method: str
    epsilon: float | None  # or the study's own budget
    seed: int


def simulated(assessor: Assessor, kept: Histograms, jobs: Sequence[Simulation], progress: bool) -> list[Assessed]:
    """Releases of the rows that are `kept` under any cap."""
    study, methods = assessor.study, {job.method for job in jobs}
    plans = dict.fromkeys(methods, study)
    if not study.settings.measure:
        plans[TOPDOWN] = evenly_split(study)
        if pooling := methods - {TOPDOWN, BOTTOM_UP}:
            with progress_bar("Planning", None, progress):
                plans |= dict.fromkeys(pooling, planned(study))

    def run(job: Simulation) -> Assessed:
        plan = plans[job.method] if job.epsilon is None else at_epsilon(plans[job.method], job.epsilon)
        counts = simulated_counts(plan, study, kept, job.method, job.seed)
        advance(1)
        return assessor.assess(Counts(study.schema, counts))

    with progress_bar("Simulating", len(jobs), progress) as advance:
        return in_threads(run, jobs)


def simulated_counts(
    plan: PublicStudy,
    study: PublicStudy,
    truth: Histograms,
    method: str,
    seed: int,
    threads: int = 1,
    advance: Callable[[int], None] = lambda _: None,
) -> Histograms:
    """The truth and the result are in the order of the leaves of `study`, which a plan may have changed."""
    truth = truth[plan.leaves_in(study)]
    counts = (
        bottom_up(plan, truth, seed)
        if method == BOTTOM_UP
        else simulate(plan, truth, ESTIMATORS[method], seed, threads, advance)
    )
    return counts[study.leaves_in(plan)]


def check_epsilons(epsilons: Sequence[float]) -> None:
    if not len(set(epsilons)) == len(epsilons) <= MOST_BUDGETS or not all(1e-6 <= each <= 1e6 for each in epsilons):
        raise InputError(f"A sweep takes up to {MOST_BUDGETS} different epsilons, each from 1e-6 to 1e6.")


def at_epsilon(study: PublicStudy, epsilon: float) -> PublicStudy:
    """With the same kind of noise, at another epsilon."""
    privacy = study.settings.privacy
    delta = None if privacy.is_pure else privacy.delta or DEFAULT_DELTA
    privacy = privacy.model_copy(update={"rho": None, "epsilon": Fraction(str(epsilon)), "delta": delta})
    return replace(study, settings=study.settings.model_copy(update={"privacy": privacy}))


def simulation_notes(
    study: PublicStudy, methods: Sequence[str], budgets: Sequence[float], split: str = SAME_SPLIT
) -> Iterator[str]:
    privacy = study.settings.privacy
    if budgets:
        kind = (
            "pure DP"
            if privacy.is_pure
            else f"converted from zCDP at delta = {float(privacy.delta or DEFAULT_DELTA):g}"
        )
        yield f"Each epsilon is {kind}, with {privacy.neighbours} neighbours{split}."
    elif methods:
        yield f"Simulated at {guarantee_in_words(PrivacyLoss.declared(privacy).guarantee())}."
    if TOPDOWN in methods:
        yield "topdown is a re-implementation of the US Census Bureau's design, not its code."
    if TOPDOWN in methods and not study.settings.measure:
        yield "The study has no [measure]. So topdown splits the budget evenly, and other estimators follow a plan."
    if BOTTOM_UP in methods:
        yield (
            "bottom-up spends the whole budget on the finest areas, half on totals and half on cells, and fits "
            "each alone."
        )
    if methods and study.settings.link.binds:
        yield "Simulations are not bound to an earlier release."
