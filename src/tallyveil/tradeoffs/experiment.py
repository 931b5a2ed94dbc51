"""The one runner that simulates releases and scores them. `evaluate`, `compare`, the brief and the console use it."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Final, Literal, NamedTuple

from tallyveil.arrays import Histograms
from tallyveil.cores import in_threads
from tallyveil.errors import InputError
from tallyveil.estimate.bayes.model import Bayes
from tallyveil.estimate.estimator import Estimator
from tallyveil.estimate.topdown import TopDown
from tallyveil.planning.simulation import simulate
from tallyveil.privacy.accounting import DEFAULT_DELTA, Budget, PrivacyLoss
from tallyveil.progress import progress_bar
from tallyveil.report.wording import guarantee_in_words
from tallyveil.study.public import PublicStudy
from tallyveil.tradeoffs.bottom_up import bottom_up

BOTTOM_UP: Final = "bottom-up"
DEFAULT_ESTIMATOR, TOPDOWN = Bayes(), TopDown()
MOST_BUDGETS = 24
SAME_SPLIT = ", and is split as the study's own budget is"


class Simulation(NamedTuple):
    plan: PublicStudy  # the study with the budget and the `[measure]` to try
    method: Estimator | Literal["bottom-up"] = DEFAULT_ESTIMATOR
    seed: int = 0
    name: str = ""


@dataclass(frozen=True)
class Experiment:
    """A population to simulate releases of. All counts have the leaves of `study`, whatever order a plan gives them."""

    study: PublicStudy
    kept: Histograms  # the true counts, without the rows that a cap drops

    def counts(
        self, simulation: Simulation, threads: int = 1, advance: Callable[[int], None] = lambda _: None
    ) -> Histograms:
        plan, method, seed, _ = simulation
        truth = self.kept[plan.leaves_in(self.study)]
        if isinstance(method, Estimator):
            return simulate(plan, truth, method, seed, threads, advance)[self.study.leaves_in(plan)]
        return bottom_up(plan, truth, seed)[self.study.leaves_in(plan)]

    def run[T](
        self,
        simulations: Sequence[Simulation],
        score: Callable[[Simulation, Histograms], T],
        progress: bool = False,
        refused: Callable[[str, InputError], T] | None = None,
    ) -> list[T]:
        """Score each simulation, on all cores. If one cannot be run, `refused` gives its result from its name."""

        def scored(simulation: Simulation) -> T:
            try:
                return score(simulation, self.counts(simulation))
            except InputError as error:
                if refused is None:
                    raise
                return refused(simulation.name, error)
            finally:
                advance(1)

        with progress_bar("Simulating", len(simulations), progress) as advance:
            return in_threads(scored, simulations)


def check_epsilons(epsilons: Sequence[float]) -> None:
    if not len(set(epsilons)) == len(epsilons) <= MOST_BUDGETS or not all(1e-6 <= each <= 1e6 for each in epsilons):
        raise InputError(f"A sweep takes up to {MOST_BUDGETS} different epsilons, each from 1e-6 to 1e6.")


def at_epsilon(study: PublicStudy, epsilon: float) -> PublicStudy:
    """The study at another epsilon, with the same kind of noise."""
    own = study.settings.privacy
    privacy = Budget(epsilon=epsilon, delta=None if own.is_pure else own.delta or DEFAULT_DELTA).within(own)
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
    if TOPDOWN.name in methods:
        yield "topdown is a re-implementation of the US Census Bureau's design, not its code."
    if TOPDOWN.name in methods and not study.settings.measure:
        yield "The study has no [measure]. So topdown splits the budget evenly, and other estimators follow a plan."
    if BOTTOM_UP in methods:
        yield (
            "bottom-up spends the whole budget on the finest areas, half on totals and half on cells, and fits "
            "each alone."
        )
    if methods and study.settings.link.binds:
        yield "Simulations are not bound to an earlier release."
