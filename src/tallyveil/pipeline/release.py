"""The main job: measure, estimate, verify, publish."""

import json
import time
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import Any, NamedTuple

import polars as pl

from tallyveil.arrays import Histograms
from tallyveil.cores import cores
from tallyveil.errors import InputError
from tallyveil.estimate.estimators import ESTIMATORS
from tallyveil.estimate.sweep import estimate
from tallyveil.pipeline import outputs
from tallyveil.pipeline.folder import LOG, Folder
from tallyveil.pipeline.inputs import Inputs, read_inputs
from tallyveil.pipeline.layout import COUNTS, PAGE, PUBLIC, SIMULATION, SIMULATION_NOTICE, STATEMENT
from tallyveil.pipeline.measurement_file import count_measurements, write_measurements
from tallyveil.pipeline.spending import spend, with_plan
from tallyveil.pipeline.statement import make_statement
from tallyveil.privacy.ledger import Ledger
from tallyveil.privacy.mechanism import NoisyMeasurements
from tallyveil.privacy.randomness import simulation_key
from tallyveil.progress import progress_bar
from tallyveil.study.document import StudySource
from tallyveil.study.exact import exact_counts
from tallyveil.study.reader import TableSource
from tallyveil.study.references import require_among
from tallyveil.study.study import load_study


@dataclass(frozen=True)
class Release:
    """A finished release. `folder` is its `public/`, or its `simulation/`."""

    folder: Path

    @property
    def counts(self) -> pl.DataFrame:
        return pl.read_parquet(self.folder / COUNTS, glob=False)

    @property
    def statement(self) -> dict[str, Any]:
        return dict(json.loads((self.folder / STATEMENT).read_bytes()))

    @property
    def page(self) -> Path:
        return self.folder / PAGE

    def __fspath__(self) -> str:
        return str(self.folder)


def release(
    study: StudySource,
    out: str | PathLike[str],
    *,
    areas: "TableSource | None" = None,
    records: "TableSource | None" = None,
    estimator: str = "bayes",
    seed: int | None = None,
    workers: int | None = None,
    microdata: bool = False,
    measurements: bool = False,
    again: bool = False,
    ledger: str | PathLike[str] | None = None,
    progress: bool = False,
) -> Release:
    """Release a study under differential privacy, into the new or empty folder `out`.

    `areas` and `records` can stand in for the study's files. With a `seed` the run is a repeatable
    simulation, which spends nothing and is as confidential as the records. Otherwise the budget is
    charged to the ledger, and a second release of one data set needs `again`. If a release is cut
    short, the same call finishes it with the same noise and no new charge.
    """
    folder, started = Folder(Path(out)), time.perf_counter()
    try:
        require_among(estimator, list(ESTIMATORS), "an estimator")
        if workers is not None and workers < 1:
            raise InputError("There must be at least 1 worker.")
        folder.refuse_if_used()
        if seed is not None and folder.is_unfinished:
            raise InputError(f"{folder.path} is already in use: it holds an unfinished release.")
        with progress_bar("Checking", None, progress):
            inputs = read_inputs(load_study(study, areas), records)
        with progress_bar("Planning", None, progress and not inputs.study.settings.measure):
            inputs = with_plan(inputs, folder)
        rows = count_measurements(inputs.allocation) if measurements else 0
    except InputError as error:
        raise InputError(f"{error}\nNothing was released and no budget was spent.") from None

    with folder.claimed():
        if seed is None:
            key, charges = spend(inputs, folder, Ledger(ledger), again=again)
        else:
            key, charges = simulation_key(seed), []
        if not (folder.path / PUBLIC).exists():  # it does, if only deleting the key was left to do
            statement = make_statement(inputs.study, inputs.allocation, estimator, seed, charges)
            _publish(inputs, key, folder, statement, Options(workers or cores(), microdata, rows, progress))
        folder.destroy_key()
        log = {"seconds": round(time.perf_counter() - started, 2)}
        (folder.private / LOG).write_text(json.dumps(log), encoding="utf-8")
    return Release(folder.path / (PUBLIC if seed is None else SIMULATION))


class Options(NamedTuple):
    workers: int
    microdata: bool
    measurement_rows: int
    progress: bool


def _publish(inputs: Inputs, key: bytes, folder: Folder, statement: dict[str, Any], options: Options) -> None:
    study = inputs.study
    noisy = NoisyMeasurements(inputs.records.truth, study.schema, inputs.allocation, key)
    estimator = ESTIMATORS[statement["estimator"]](study, noisy.tables)
    with progress_bar("Estimating", study.tree.size, options.progress) as advance:
        counts = estimate(study, noisy, inputs.levels, estimator, options.workers, advance)
    verify(inputs, counts)
    labels = {"notice": SIMULATION_NOTICE} if statement["simulation"] else {}
    with folder.publishing(simulation=statement["simulation"]) as staging:
        outputs.write_counts(staging, study, counts, labels)
        outputs.write_study(staging, study)
        outputs.write_uncertainty(staging, estimator.spreads)
        outputs.write_statement(staging, statement)
        if options.microdata:
            with progress_bar("Writing microdata", None, options.progress):
                outputs.write_microdata(staging, labels)
        if options.measurement_rows:
            with progress_bar("Writing measurements", options.measurement_rows, options.progress) as advance:
                write_measurements(staging / "measurements", study, noisy, labels, advance)


def verify(inputs: Inputs, counts: Histograms) -> None:
    """Check every rule on the finished counts, without trusting the estimator."""
    rules = inputs.study.rules
    exact = zip(exact_counts(inputs.study, counts), inputs.exact, strict=True)
    broken = {
        "non-negativity": (counts.data < 0).any(),
        "an impossible cell": not rules.possible[counts.indices].all(),
        "a bound": any(len(bound.broken_in(counts)) for bound in rules.bounds),
        "an exact table": any((released.counts - true.counts).count_nonzero() for released, true in exact),
    }
    if faults := [rule for rule, is_broken in broken.items() if is_broken]:
        raise AssertionError(f"The estimate breaks {' and '.join(faults)}, so it was not published. This is a bug.")
