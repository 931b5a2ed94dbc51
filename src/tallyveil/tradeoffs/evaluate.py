"""Accuracy against the truth, with a report."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import product
from os import PathLike
from pathlib import Path

import polars as pl

from tallyveil.assess.accuracy_page import NOTICE, accuracy_page
from tallyveil.assess.assessor import Assessed, Assessor, Homes
from tallyveil.assess.counts import Counts
from tallyveil.assess.series import TRUTH, MethodRuns
from tallyveil.assess.summary import averaged, in_short
from tallyveil.disclosure.attacks.shown_counts import Compared, read_compared
from tallyveil.errors import InputError, refuse_any, writing
from tallyveil.estimate.registry import ESTIMATORS
from tallyveil.files.layout import PRIVATE, PUBLIC, SIMULATION
from tallyveil.files.publishing import is_for_publication, refuse_inside_a_release
from tallyveil.files.reader import TableSource
from tallyveil.files.writer import write_table, write_text
from tallyveil.progress import progress_bar
from tallyveil.records.read import read_records
from tallyveil.study.public import PublicStudy, StudySource, load_study, records_of
from tallyveil.study.validation import require_among
from tallyveil.tradeoffs.experiment import BOTTOM_UP, Simulation, check_epsilons, simulated, simulation_notes

SWEEP = (0.01, 0.1, 0.25, 0.5, 1, 2, 4, 8, 16)
REPORT, METRICS = "accuracy.html", "metrics.csv"
MOST_METHODS = 7
EVERY_ROW = "The truth here is every row. So the errors of a release include the rows that its cap dropped."


@dataclass(frozen=True)
class Evaluation:
    report: Path
    metrics: pl.DataFrame
    summary: dict[str, list[str]]  # sentences for each method


def evaluate(
    study: StudySource,
    *releases: TableSource | Mapping[str, Sequence[TableSource]],
    out: str | PathLike[str] | None = None,
    simulate: Sequence[str] = (),
    sweep: bool | Sequence[float] = False,
    runs: int = 1,
    area: str | None = None,
    homes_study: StudySource | None = None,
    homes: Sequence[TableSource] = (),
    areas: TableSource | None = None,
    records: TableSource | None = None,
    progress: bool = False,
) -> Evaluation:
    """Compare releases with the study's records, and write a confidential report to `private/` in `out`.

    Each of `releases` is the folder of a release or of `protect`, a table of counts, or a mapping from a method's
    name to its runs. `simulate` names estimators, or "bottom-up", to run `runs` times. `sweep` runs them at several
    epsilons. `area` is the kind of area to look at closely. `homes` has a release of `homes_study` for each release.
    """
    records = records_of(study, records)
    named = [
        (name, run)
        for each in releases
        for name, own in (each.items() if isinstance(each, Mapping) else [(None, [each])])
        for run in own
    ]
    budgets = list(SWEEP if sweep is True else sweep or [])
    simulate = list(dict.fromkeys([simulate] if isinstance(simulate, str) else simulate or ["bayes"] * bool(budgets)))
    _check_options(len(named), simulate, budgets, runs, len(homes) if homes or homes_study else None, homes_study)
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
    labels = {name: f"{name}, simulated" if (name, None) in found else name for name in simulate}
    if len(names := {name for name, _ in found} | set(labels.values())) > MOST_METHODS or TRUTH in names:
        raise InputError(
            f'A report has room for {MOST_METHODS} methods, none called "{TRUTH}". Give runs of one method one name.'
        )
    if simulate:
        jobs = [Simulation(*job) for job in product(simulate, list[float | None](budgets) or [None], range(runs))]
        for (name, epsilon, _), assessed in zip(jobs, simulated(assessor, read.truth, jobs, progress), strict=True):
            found.setdefault((labels[name], epsilon), []).append(assessed)
    with progress_bar("Drawing", None, progress):
        methods = [MethodRuns(name, epsilon, own) for (name, epsilon), own in found.items()]
        figures, notes = averaged(methods), list(dict.fromkeys(note for each in compared for note in each.notes))
        notes += read.notes
        if read.dropped is not None and len(read.dropped):
            notes.append(EVERY_ROW)
        notes += simulation_notes(loaded, simulate, budgets)
        page = accuracy_page(assessor, methods, figures, _about(assessor, methods), notes)
    with writing(private):
        private.mkdir(mode=0o700, exist_ok=True)
        private.chmod(0o700)
    write_text(private / REPORT, page, confidential=True)
    write_table(figures.with_columns(notice=pl.lit(NOTICE)), private / METRICS, confidential=True)
    return Evaluation(private / REPORT, figures, in_short(assessor, methods, figures))


def _check_options(
    releases: int, simulate: Sequence[str], budgets: Sequence[float], runs: int, homes: int | None, homes_study: object
) -> None:
    for name in simulate:
        require_among(name, [*ESTIMATORS, BOTTOM_UP], "a method to simulate")
    check_epsilons(budgets)
    faults = {
        "Give a release to evaluate, a method to --simulate, or --sweep.": not releases and not simulate,
        "A sweep simulates its own releases. Leave out the others.": releases and budgets,
        "There must be from 1 to 1,000 runs.": not 1 <= runs <= 1000,
        "Give the study of homes, and one release of it for each release of persons.": homes is not None
        and (homes != releases or homes_study is None),
    }
    refuse_any(faults)


def _private_folder(out: str | PathLike[str] | None, first: object) -> Path:
    """By default, that of the first release. It is never inside a folder that is meant to be published."""
    if out is None:
        path = Path(first).resolve() if isinstance(first, str | PathLike) else None
        path = path.parent if path and path.name in (PUBLIC, SIMULATION) else path
        if not path or not any(is_for_publication(path / name) for name in (PUBLIC, SIMULATION)):
            raise InputError("Say with -o in which folder to write the report.")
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
    listed = "; ".join(f"{name}, {count} run{'s' * (count > 1)}" for name, count in runs.items())
    study = assessor.study
    people = f"{assessor.truth.leaves.sum():,} {study.settings.privacy.units}"
    return f"{people} in {study.tree.leaves:,} {study.codes.name} areas. Compared: {listed}."
