"""The main job: measure, estimate, verify, publish."""

import json
import time
from contextlib import ExitStack, nullcontext, suppress
from dataclasses import dataclass, replace
from os import PathLike
from pathlib import Path
from typing import TypedDict

from tallyveil.arrays import Histograms
from tallyveil.cores import cores
from tallyveil.errors import InputError, nothing_spent
from tallyveil.estimate.estimator import Estimator
from tallyveil.estimate.registry import estimator_of
from tallyveil.estimate.tasks import estimate, top_task
from tallyveil.files.layout import (
    MEASUREMENTS,
    PUBLIC,
    RESIDUALS,
    SIMULATION,
    SIMULATION_NOTICE,
)
from tallyveil.files.publishing import published_whole
from tallyveil.files.reader import TableSource
from tallyveil.privacy.ledger import Account, Accountant
from tallyveil.privacy.mechanism import NoisyMeasurements
from tallyveil.privacy.randomness import simulation_key
from tallyveil.progress import progress_bar
from tallyveil.records.loading import Records
from tallyveil.releases import outputs
from tallyveil.releases.checkpoints import Checkpoints
from tallyveil.releases.folder import CHECKPOINTS, LOG, Folder
from tallyveil.releases.inputs import Inputs, read_inputs, require_small_families
from tallyveil.releases.measurement_files import blocks_of, count_measurements, write_measurements
from tallyveil.releases.release import InMemoryRelease, Release
from tallyveil.releases.replay import StoredMeasurements
from tallyveil.releases.spending import digests_of, spend
from tallyveil.releases.statement import Statement, make_statement
from tallyveil.releases.workers import Workers, cluster_workers, local_workers, run_tasks, versions
from tallyveil.study.invariants import tabulated
from tallyveil.study.measurements import Measurements
from tallyveil.study.partition import parts_of
from tallyveil.study.public import PublicStudy, StudySource, load_document, load_study, records_of, revised
from tallyveil.uncertainty.residuals import keep_residuals
lazy from tallyveil.planning.planner import planned_for


class ReleaseOptions(TypedDict, total=False):
    """The keywords that `Study.release` passes on."""

    link: str | PathLike[str] | None
    estimator: str | Estimator
    seed: int | None
    workers: int | None
    cluster: str | None
    microdata: bool
    measurements: bool
    again: bool
    ledger: str | PathLike[str] | None
    progress: bool


def release(
    study: StudySource,
    out: str | PathLike[str],
    *,
    areas: TableSource | None = None,
    records: TableSource | None = None,
    link: str | PathLike[str] | None = None,
    estimator: str | Estimator = "bayes",
    seed: int | None = None,
    workers: int | None = None,
    cluster: str | None = None,
    microdata: bool = False,
    measurements: bool = False,
    again: bool = False,
    ledger: str | PathLike[str] | None = None,
    progress: bool = False,
) -> Release:
    """Release a study under differential privacy, and charge its budget to the ledger.

    If a release is cut short, the same call finishes it with the same noise and no new charge.

    Args:
        study: A `Study`, its settings as a dictionary, or its path.
        out: A new or empty folder.
        areas: A path or a data frame, in place of the study's file of areas.
        records: The same, in place of its file of records.
        link: The earlier release that the study is bound to, in place of the one under `[link]`.
        estimator: "bayes", "least-squares" or "topdown", or an estimator such as `Bayes()`.
        seed: Run a repeatable simulation, which spends nothing and is as confidential as the records.
        workers: How many cores to use. By default, all.
        cluster: The address of a Dask scheduler to work on.
        microdata: Also write one row for each person.
        measurements: Also write the noisy measurements and their variances.
        again: Spend more on a data set that was released before.
        ledger: A `Ledger` or its path, in place of the user's own.
        progress: Show progress on standard error.

    Raises:
        InputError: The input is faulty, the folder is in use, or the ledger refuses. No budget is spent.

    Examples:
        >>> tv.release(tv.Study.example(), "out").statement["dataset"]["releases"]
        1
    """
    folder, started = Folder(Path(out)), time.perf_counter()
    with ExitStack() as stack:
        with nothing_spent():
            method, threads = estimator_of(estimator), cores() if workers is None else workers
            if threads < 1:
                raise InputError("There must be at least 1 worker.")
            folder.refuse_if_used()
            remote = None if cluster is None else stack.enter_context(cluster_workers(cluster, threads))
            with progress_bar("Checking", None, progress):
                loaded = load_study(study, areas)
                scratch = stack.enter_context(folder.claimed())
                inputs = read_inputs(loaded, records_of(study, records), link, scratch)
                simulation = _is_simulation(inputs, seed, folder)
            inputs = _with_plan(inputs, folder, method, progress)
            run = _Run(inputs, method, folder, scratch, progress)
            rows = count_measurements(inputs.allocation) if measurements else 0

        noisy, account = run.measure(seed, Accountant(ledger), again=again)
        if not (folder.path / PUBLIC).exists():  # it exists if a run was killed just before deleting the key
            counts = run.estimate(noisy, remote, threads)
            verify(inputs, counts)
            statement = make_statement(inputs, counts, method, seed, account, simulation=simulation)
            run.publish(noisy, counts, statement, rows, microdata=microdata)
        folder.destroy_key()
        with suppress(OSError):  # the release is complete, whether or not there is room for this
            log = {"seconds": round(time.perf_counter() - started, 2), "fallbacks": run.fallbacks}
            (folder.private / LOG).write_text(json.dumps(log), "utf-8")
    return Release.open(folder.path / (SIMULATION if simulation else PUBLIC))


def simulate_release(
    study: PublicStudy,
    records: TableSource | None,
    link: str | PathLike[str] | None,
    estimator: str | Estimator,
    seed: int,
    progress: bool,
) -> Release:
    """The stages of a seeded `release`, in memory. A draft may be simulated before it is confirmed."""
    method, study = estimator_of(estimator), revised(study, unconfirmed=[]) if study.settings.unconfirmed else study
    with progress_bar("Checking", None, progress):
        inputs = read_inputs(study, records, link)
    if not isinstance(inputs.source, Records):
        raise InputError("The study has stored measurements, whose noise is already drawn. `release` costs it nothing.")
    inputs = _with_plan(inputs, None, method, progress)
    study = inputs.study
    noisy = NoisyMeasurements(inputs.records.truth, study.schema, inputs.allocation, simulation_key(seed))
    with progress_bar("Estimating", study.tree.size, progress) as advance:
        counts = estimate(top_task(study, noisy, inputs.invariants, method), cores(), advance)
    verify(inputs, counts)
    statement = make_statement(inputs, counts, method, seed, None, simulation=True)
    return InMemoryRelease(study, statement, counts, noisy)


@dataclass(repr=False)
class _Run:
    """The stages that keep their state in the output folder, so that a release can be resumed."""

    inputs: Inputs
    estimator: Estimator
    folder: Folder
    scratch: Path
    progress: bool
    identity: str = ""  # of the key and the inputs, which a checkpoint must match
    fallbacks: int | None = None

    def measure(self, seed: int | None, ledger: Accountant, *, again: bool) -> tuple[Measurements, Account | None]:
        """The noisy measurements, which are all that the later stages learn of the records beside the invariants."""
        inputs, digests, key, account = self.inputs, digests_of(self.inputs), b"", None
        if isinstance(inputs.source, StoredMeasurements):
            noisy: Measurements = inputs.source
        else:
            if seed is None:
                key, account = spend(inputs, digests, self.folder, ledger, again=again)
            else:
                key = simulation_key(seed)
            noisy = NoisyMeasurements(inputs.source.truth, inputs.study.schema, inputs.allocation, key)
        self.identity = repr((key, digests, self.estimator, versions()))
        return noisy, account

    def estimate(self, noisy: Measurements, remote: Workers | None, threads: int) -> Histograms:
        study, done = self.inputs.study, Checkpoints(self.folder.private / CHECKPOINTS, self.identity)
        top = top_task(study, noisy, self.inputs.invariants, self.estimator)
        with (
            nullcontext(remote) if remote else local_workers(threads, len(parts_of(study).edges) - 1) as workers,
            progress_bar("Estimating", study.tree.size, self.progress) as advance,
        ):
            counts, self.fallbacks = run_tasks(top, workers, done, self.scratch, advance)
        return counts

    def publish(
        self, noisy: Measurements, counts: Histograms, statement: Statement, measurement_rows: int, *, microdata: bool
    ) -> None:
        study, folder, simulation = self.inputs.study, self.folder, statement["simulation"]
        labels = {"notice": SIMULATION_NOTICE} if simulation else {}
        if isinstance(self.inputs.source, Records):
            folder.keep_notes(self.inputs.source)
        result = folder.path / (SIMULATION if simulation else PUBLIC)
        with published_whole(result, private=simulation, room=folder.private) as staging:
            outputs.write_counts(staging, study, counts, labels, self.scratch)
            if microdata:
                with progress_bar("Writing microdata", None, self.progress):
                    outputs.write_microdata(staging, labels)
            if measurement_rows:
                blocks = blocks_of(study, noisy, self.inputs.invariants[: len(study.rules.invariants)])
                tables = [*noisy.tables, *(rule.table for rule in study.rules.invariants)]
                with progress_bar("Writing measurements", measurement_rows, self.progress) as advance:
                    write_measurements(staging / MEASUREMENTS, study, tables, blocks, labels, advance)
            outputs.write_study(staging, study)
            keep_residuals(study, noisy, counts, staging / RESIDUALS)
            outputs.write_statement(staging, statement)


def _with_plan(inputs: Inputs, folder: Folder | None, estimator: Estimator, progress: bool) -> Inputs:
    """The inputs under the study's own `[measure]`, or the one that an unfinished release froze, or a new plan."""
    study = inputs.study
    if folder and folder.is_unfinished and not study.settings.measure:
        with_frozen = replace(study.document, data={**study.document.data, **folder.thaw().plan})
        inputs = inputs.under(load_document(with_frozen, study.areas, is_accepted=True))
    elif not study.settings.measure:
        with progress_bar("Planning", None, progress):
            inputs = inputs.under(planned_for(study, estimator))
    require_small_families(inputs)
    return inputs


def _is_simulation(inputs: Inputs, seed: int | None, folder: Folder) -> bool:
    """Whether the result is a simulation, as is anything that is made from one."""
    is_stored = isinstance(inputs.source, StoredMeasurements)
    if is_stored and seed is not None:
        raise InputError("The study has stored measurements, whose noise is already drawn. Leave out `seed=`.")
    simulation = seed is not None or (isinstance(inputs.source, StoredMeasurements) and bool(inputs.source.notice))
    if inputs.link and inputs.link.statement["notice"] and not simulation:
        raise InputError(f"{inputs.link.folder} is a simulation, and a release that is bound to it would reveal it.")
    if folder.is_unfinished and (simulation or is_stored):
        raise InputError(f"{folder.path} is already in use: it holds an unfinished release.")
    return simulation


def verify(inputs: Inputs, counts: Histograms) -> None:
    """Check every rule on the finished counts, without trusting the estimator."""
    study, rules = inputs.study, inputs.study.rules
    residuals = (tabulated(study, counts, true.rule).counts - true.counts for true in inputs.invariants)
    broken = {
        "non-negativity": (counts.data < 0).any(),
        "a structural zero": not rules.possible[counts.indices].all(),
        "a bound": any(len(bound.broken_in(counts)) for bound in rules.hard),
        "an invariant": any(each.count_nonzero() for each in residuals),
    }
    if faults := [rule for rule, is_broken in broken.items() if is_broken]:
        raise AssertionError(f"The estimate breaks {' and '.join(faults)}, so it was not published. This is a bug.")
