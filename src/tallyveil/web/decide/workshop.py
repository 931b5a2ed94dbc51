"""The study under trial, with the plans and simulations that have been made of it."""

import threading
import time
from collections import OrderedDict
from collections.abc import Sequence
from concurrent.futures import CancelledError
from contextlib import suppress
from dataclasses import replace
from functools import cache, lru_cache

import tomli_w

from tallyveil.arrays import Histograms
from tallyveil.assess.assessor import Assessor
from tallyveil.cores import cores
from tallyveil.errors import InputError
from tallyveil.files.reader import TableSource
from tallyveil.planning.planner import planned
from tallyveil.planning.split import allocate
from tallyveil.study.public import PublicStudy, revised
from tallyveil.tradeoffs.appraisal import Appraisal, Money
from tallyveil.tradeoffs.brief import without_targets
from tallyveil.tradeoffs.experiment import Simulation
from tallyveil.tradeoffs.trial import Attacking, trial_for
from tallyveil.web.decide.committee import MIDDLE, STEPS, ReleaseDesign, Values, at_step, reweighted
from tallyveil.web.jobs import Job

KEPT_COUNTS = 20_000_000  # non-zero cells of earlier simulations
PAUSE_SECONDS, AHEAD_SECONDS = 1, 60
DEMO_NOTE = "This region and its people are invented."
type Run = tuple[ReleaseDesign, int]  # a design and a seed


class Workshop:
    def __init__(
        self, study: PublicStudy, records: TableSource | None, stand_in: TableSource | None, is_demo: bool
    ) -> None:
        self.study, self.trial = without_targets(study), trial_for(study, records, stand_in, None, Attacking(), 0)
        if is_demo:
            self.trial = replace(self.trial, notice="", notes=[DEMO_NOTE, *self.trial.notes[1:]])
        self._split, self._plan = cache(self._make_split), lru_cache(32)(self._make_plan)
        self._assessor = lru_cache(4)(self._make_assessor)
        self._counts: OrderedDict[Run, Histograms] = OrderedDict()
        self._planning, self._keeping = threading.Lock(), threading.Lock()
        self._ahead, self._wanting = Job(), dict[int | None, list[Job]]()
        self.options(Values())  # whatever is wrong with the study is found before the page opens

    def options(self, values: Values) -> Appraisal:
        money = Money(values.per_head, {values.funded[0]: [values.funded[1]]} if values.funded else {})
        self.study.schema.where(money.funded)
        return Appraisal(self.study, self.trial, self._assessor(values.area), money)

    def plan(self, design: ReleaseDesign, job: Job) -> PublicStudy:
        """Planning goes on while anyone wants its split, so that moving a slider does not start it again."""
        job.begin("Planning what to measure")
        with self._keeping:
            others = [each for each in self._wanting.get(design.planned_at, ()) if not each.is_cancelled]
            self._wanting[design.planned_at] = [*{*others, job}]
        self._ahead.is_cancelled |= job is not self._ahead
        with self._planning:
            return self._plan(design)

    def counts(self, runs: Sequence[Run], job: Job) -> list[Histograms]:
        """Designs share their seeds, so that a difference between two is less a matter of luck."""
        plans = {design: self.plan(design, job) for design, _ in runs}
        missing = [design for design, seed in runs if (design, seed) not in self._counts]
        label = f"Simulating {len(missing)} releases" if missing[1:] else "Simulating a release"
        job.begin(label, sum(plans[design].tree.size for design in missing))
        return [self._simulated(run, plans[run[0]], job, cores()) for run in runs]

    def look_ahead(self, design: ReleaseDesign) -> None:
        """While the reader is busy, simulate this split at the other budgets, on one core. Any request ends that."""
        self._ahead.is_cancelled, self._ahead = True, (job := Job())

        def work() -> None:
            end = time.monotonic() + AHEAD_SECONDS
            with suppress(InputError, CancelledError):  # a fault is shown when they ask
                for step in sorted(STEPS, key=lambda step: abs(step - design.step)):
                    other = design.model_copy(update={"step": step})
                    if time.monotonic() < end:
                        self._simulated((other, 0), self.plan(other, job), job, 1)

        timer = threading.Timer(PAUSE_SECONDS, work)
        timer.daemon = True
        timer.start()

    def _simulated(self, run: Run, plan: PublicStudy, job: Job, threads: int) -> Histograms:
        if (counts := self._counts.get(run)) is None:
            counts = self.trial.experiment.counts(Simulation(plan, seed=run[1]), threads, job.advance)
        with self._keeping:
            self._counts[run] = counts
            self._counts.move_to_end(run)
            while sum(each.nnz for each in self._counts.values()) > max(KEPT_COUNTS, counts.nnz):
                self._counts.popitem(last=False)
        return counts

    def study_file(self, design: ReleaseDesign, job: Job) -> str:
        """The text of a study file with the split that was simulated, so that a release does not plan again."""
        heading = f"# Save this beside the study's own file, as its paths are relative.\n# {self.trial.notes[0]}\n"
        settings = self.plan(design, job).settings
        left = [entry for entry in settings.unconfirmed if entry != "privacy.budget"]
        return heading + tomli_w.dumps(settings.model_copy(update={"unconfirmed": left}).as_written())

    def _make_plan(self, design: ReleaseDesign) -> PublicStudy:
        privacy = at_step(self.study, design.step).settings.privacy
        plan = reweighted(self._split(design.planned_at), design.weights, privacy)
        allocate(plan)  # which refuses a share above its cap
        return plan

    def _make_split(self, step: int | None) -> PublicStudy:
        def advance(_: int) -> None:
            if all(job.is_cancelled for job in self._wanting[step]):
                raise CancelledError

        if step is None:
            return planned(at_step(self.study, MIDDLE), advance)
        return planned(revised(at_step(self.study, step), measure={}), advance)

    def _make_assessor(self, area: str | None) -> Assessor:
        return Assessor(self.trial.experiment.study, self.trial.request.truth, area)
