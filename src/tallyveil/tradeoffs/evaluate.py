"""Accuracy against the truth, with a report."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from itertools import product
from os import PathLike
from pathlib import Path
from typing import Literal, cast

import polars as pl

from tallyveil.assess.accuracy_page import NOTICE, accuracy_page
from tallyveil.assess.assessor import Assessed, Assessor, Homes
from tallyveil.assess.counts import Counts
from tallyveil.assess.series import TRUTH, MethodRuns
from tallyveil.assess.summary import averaged, in_short
from tallyveil.disclosure.attacks.shown_counts import Compared, read_compared
from tallyveil.errors import InputError, refuse_any, writing
from tallyveil.estimate.estimator import Estimator
from tallyveil.estimate.registry import ESTIMATORS
from tallyveil.estimate.topdown import TopDown
from tallyveil.files.layout import PRIVATE, PUBLIC, SIMULATION
from tallyveil.files.publishing import is_for_publication, refuse_inside_a_release
from tallyveil.files.reader import TableSource
from tallyveil.files.writer import write_table, write_text
from tallyveil.planning.planner import planned_for
from tallyveil.progress import progress_bar
from tallyveil.records.loading import read_records
from tallyveil.releases.release import InMemoryRelease
from tallyveil.report.notebook import summary_html
from tallyveil.study.public import PublicStudy, StudySource, load_study, records_of
from tallyveil.study.validation import require_among
from tallyveil.tradeoffs.experiment import (
    BOTTOM_UP,
    DEFAULT_ESTIMATOR,
    TOPDOWN,
    Experiment,
    Simulation,
    at_epsilon,
    check_epsilons,
    simulation_notes,
)

SWEEP = (0.01, 0.1, 0.25, 0.5, 1, 2, 4, 8, 16)
REPORT, METRICS = "accuracy.html", "metrics.csv"
MOST_METHODS = 7
EVERY_ROW = "The truth here is every row. So the errors of a release include the rows that its cap dropped."


@dataclass(frozen=True)
class Evaluation:
    """The `report`'s path, its `metrics`, and a `summary` in sentences for each method. All are confidential."""

    report: Path
    metrics: pl.DataFrame
    summary: dict[str, list[str]]

    def _repr_html_(self) -> str:
        sentences = {method: " ".join(own) for method, own in self.summary.items()}
        return summary_html("Accuracy", {"Notice": NOTICE, **sentences, "Report": self.report})


def evaluate(
    study: StudySource,
    *releases: TableSource | Mapping[str, Sequence[TableSource]],
    out: str | PathLike[str] | None = None,
    simulate: Sequence[str | Estimator] = (),
    sweep: bool | Sequence[float] = False,
    runs: int = 1,
    area: str | None = None,
    homes_study: StudySource | None = None,
    homes: Sequence[TableSource] = (),
    areas: TableSource | None = None,
    records: TableSource | None = None,
    progress: bool = False,
) -> Evaluation:
    """Measure the error of releases against the study's records, and write a confidential report.

    Args:
        study: A `Study`, its settings as a dictionary, or its path.
        *releases: Each is a `Release` or its folder, a table of counts, or a mapping from a method's name to its runs.
        out: The folder in whose `private/` the report goes. By default it is the first release's.
        simulate: Estimators or their names, or "bottom-up", to simulate beside the releases.
        sweep: Epsilons at which to run the simulations, or True for a usual range.
        runs: How many times to run each simulation.
        area: The kind of area to look at closely.
        homes_study: A study of the same areas' homes, with which to count impossible households.
        homes: A release of that study for each of `releases`.
        areas: A path or a data frame, in place of the study's file of areas.
        records: The same, in place of its file of records.
        progress: Show progress on standard error.

    Raises:
        InputError: A release is not of this study, or the input is faulty.

    Examples:
        >>> study = tv.Study.example()
        >>> list(tv.evaluate(study, study.simulate(), simulate=[tv.TopDown()], out="report").summary)
        ['bayes', 'topdown']
    """
    records = records_of(study, records)
    named = [
        (name, run)
        for each in releases
        for name, own in (each.items() if isinstance(each, Mapping) else [(None, [each])])
        for run in own
    ]
    budgets = list(SWEEP if sweep is True else sweep or [])
    check_epsilons(budgets)
    simulated = _by_name([simulate] if isinstance(simulate, str | Estimator) else simulate, is_sweep=bool(budgets))
    refuse_any(
        {
            "Give a release to evaluate, a method to `simulate=`, or `sweep=True`.": not named and not simulated,
            "A sweep simulates its own releases. Leave out the others.": named and budgets,
            "There must be from 1 to 1,000 runs.": not 1 <= runs <= 1000,
        }
    )
    if (homes or homes_study) and (len(homes) != len(named) or homes_study is None):
        raise InputError("Give the study of homes, and one release of it for each release of persons.")
    private = _private_folder(out, named[0][1] if named else None)
    with progress_bar("Comparing", None, progress):
        loaded = load_study(study, areas)
        read = read_records(loaded, records)
        assessor = Assessor(loaded, read.every_row, area)
        compared = [read_compared(loaded, source, name) for name, source in named]
        beside = _homes(loaded, homes_study, homes) if homes_study else [None] * len(compared)
        found: dict[tuple[str, float | None], list[Assessed]] = {}
        for name, each, own_homes in zip(_names(compared), compared, beside, strict=True):
            found.setdefault((name, None), []).append(assessor.assess(each.counts, own_homes))
    labels = {name: f"{name}, simulated" if (name, None) in found else name for name in simulated}
    if len(names := {name for name, _ in found} | set(labels.values())) > MOST_METHODS or TRUTH in names:
        raise InputError(
            f'A report has room for {MOST_METHODS} methods, none called "{TRUTH}". Give runs of one method one name.'
        )
    if simulated:
        with progress_bar("Planning", None, progress and not loaded.settings.measure):
            plans = _plans(loaded, simulated)
        wanted = list(product(simulated, list[float | None](budgets) or [None], range(runs)))
        simulations = [
            Simulation(plans[name] if epsilon is None else at_epsilon(plans[name], epsilon), simulated[name], seed)
            for name, epsilon, seed in wanted
        ]
        scores = Experiment(loaded, read.truth).run(
            simulations, lambda _, counts: assessor.assess(Counts(loaded.schema, counts)), progress
        )
        for (name, epsilon, _), assessed in zip(wanted, scores, strict=True):
            found.setdefault((labels[name], epsilon), []).append(assessed)
    with progress_bar("Drawing", None, progress):
        methods = [MethodRuns(name, epsilon, own) for (name, epsilon), own in found.items()]
        figures, notes = averaged(methods), list(dict.fromkeys(note for each in compared for note in each.notes))
        notes += read.notes
        if read.dropped is not None and len(read.dropped):
            notes.append(EVERY_ROW)
        notes += simulation_notes(loaded, list(simulated), budgets)
        page = accuracy_page(assessor, methods, figures, _about(assessor, methods), notes)
    with writing(private):
        private.mkdir(mode=0o700, exist_ok=True)
        private.chmod(0o700)
    write_text(private / REPORT, page, confidential=True)
    write_table(figures.with_columns(notice=pl.lit(NOTICE)), private / METRICS, confidential=True)
    return Evaluation(private / REPORT, figures, in_short(assessor, methods, figures))


def _by_name(methods: Sequence[str | Estimator], *, is_sweep: bool) -> dict[str, Estimator | Literal["bottom-up"]]:
    """The methods to simulate. An estimator's name shows any settings that are not at their defaults."""
    named: dict[str, Estimator | Literal["bottom-up"]] = {}
    for method in methods or ([DEFAULT_ESTIMATOR] if is_sweep else []):
        if isinstance(method, str):
            require_among(method, [*ESTIMATORS, BOTTOM_UP], "a method to simulate")
            named[method] = ESTIMATORS.get(method) or BOTTOM_UP
        else:
            changed = "".join(f", {name}={value}" for name, value in method.changed_settings.items())
            named[method.name + changed] = method
    return named


def _plans(study: PublicStudy, methods: Mapping[str, Estimator | str]) -> dict[str, PublicStudy]:
    """Planning takes seconds, so all the estimators that follow a plan share one."""
    plan = cache(lambda is_topdown: planned_for(study, TOPDOWN if is_topdown else DEFAULT_ESTIMATOR))
    return {name: study if own == BOTTOM_UP else plan(isinstance(own, TopDown)) for name, own in methods.items()}


def _private_folder(out: str | PathLike[str] | None, first: object) -> Path:
    """The report's folder: by default that of the first release, and never inside one that will be published."""
    if out is None:
        has_files = isinstance(first, str | PathLike) and not isinstance(first, InMemoryRelease)
        path = Path(cast(str, first)).resolve() if has_files else None
        path = path.parent if path and path.name in (PUBLIC, SIMULATION) else path
        if not path or not any(is_for_publication(path / name) for name in (PUBLIC, SIMULATION)):
            raise InputError("Say with `out=` in which folder to write the report.")
        return path / PRIVATE
    refuse_inside_a_release(out)
    return Path(out) / PRIVATE


def _names(compared: Sequence[Compared]) -> list[str]:
    """Releases are runs of one method if they have one estimator and the same settings."""
    kinds = {
        each.name: list(dict.fromkeys(other.design for other in compared if other.name == each.name))
        for each in compared
    }
    return [
        each.name + (f" ({kinds[each.name].index(each.design) + 1})" if len(kinds[each.name]) > 1 else "")
        for each in compared
    ]


def _homes(
    persons: PublicStudy, source: StudySource, releases: Sequence[TableSource]
) -> list[tuple[Homes, Homes] | None]:
    study = load_study(source)
    order, assessor = persons.leaves_in(study), Assessor(study, read_records(study).truth)
    if (order < 0).any():
        raise InputError(f'The study of homes has no {persons.codes.name} "{persons.codes[int(order.argmin())]}".')

    def in_order(counts: Counts) -> Homes:
        if (found := assessor.homes(counts)) is None:
            raise InputError("A release of homes does not say which are occupied.")
        return Homes(found.occupied[order], None if found.all is None else found.all[order])

    return [(in_order(assessor.truth), in_order(read_compared(study, each, None).counts)) for each in releases]


def _about(assessor: Assessor, methods: Sequence[MethodRuns]) -> str:
    runs = {method.name: len(method.runs) for method in methods}
    listed = "; ".join(f"{name}, {count} {'runs' if count > 1 else 'run'}" for name, count in runs.items())
    study = assessor.study
    people = f"{assessor.truth.leaves.sum():,} {study.settings.privacy.units}"
    return f"{people} in {study.tree.leaves:,} {study.codes.name} areas. Compared: {listed}."
