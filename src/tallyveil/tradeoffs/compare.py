"""Risk against error, for several protections and budgets."""

from collections.abc import Sequence
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import Any

import polars as pl

from tallyveil.arrays import Histograms
from tallyveil.cores import in_threads
from tallyveil.disclosure.attacks.attack import check_attacker
from tallyveil.disclosure.protection.methods import method_from_words
from tallyveil.disclosure.protection.protect import NO_HOUSEHOLDS, household_column
from tallyveil.disclosure.protection.request import ProtectionRequest
from tallyveil.disclosure.tables.published import publish
from tallyveil.errors import InputError
from tallyveil.files.publishing import private_folder
from tallyveil.files.reader import TableSource
from tallyveil.files.writer import write_table
from tallyveil.planning.goals import is_invariant
from tallyveil.planning.planner import planned, planned_for
from tallyveil.progress import progress_bar
from tallyveil.releases.plan import records_beside
from tallyveil.report.notebook import summary_html
from tallyveil.study.public import PublicStudy, StudySource, load_study, revised
from tallyveil.study.settings import ExactSettings
from tallyveil.study.validation import listed
from tallyveil.tradeoffs.experiment import TOPDOWN, Simulation, at_epsilon, check_epsilons, simulation_notes
from tallyveil.tradeoffs.risk_page import TRADITIONAL, UNPROTECTED, comparison_page
from tallyveil.tradeoffs.trial import Attacking, trial_for

REPORT, FIGURES = "compare.html", "compare.csv"
EPSILONS = (0.25, 1, 4, 16)
MOST_PLANNED = 12  # tables
METHODS = (
    "swap",
    "swap rate=0.5",
    "targeted-swap",
    "suppress",
    "round",
    "random-round",
    "controlled-round",
    "merge",
    "cell-key",
)

type Row = dict[str, Any]


@dataclass(frozen=True)
class Comparison:
    """The `report`'s path, its `figures` with a row for each protection, and its `notes`."""

    report: Path
    figures: pl.DataFrame
    notes: list[str]
    notice: str  # empty if nothing came from the records

    def _repr_html_(self) -> str:
        shown = self.figures.select("method", "epsilon", "error", pl.col("^(everyone|unlike)_confirmed_rate$"))
        facts = {"Notice": self.notice, "Report": self.report, "Notes": " ".join(self.notes)}
        return summary_html("Protections compared", facts, shown)


def compare(
    study: StudySource,
    out: str | PathLike[str],
    *,
    methods: str | Sequence[str] = METHODS,
    epsilons: Sequence[float] = EPSILONS,
    tables: str | Sequence[str] = (),
    levels: str | Sequence[str] = (),
    coverage: float = 1.0,
    error_rate: float = 0.0,
    tolerance: int = 1,
    stand_in: TableSource | None = None,
    seed: int = 0,
    areas: TableSource | None = None,
    records: TableSource | None = None,
    progress: bool = False,
) -> Comparison:
    """Protect the same tables in several ways, attack each, and report risk against error. Nothing is spent.

    Args:
        study: A `Study`, its settings as a dictionary, or its path.
        out: A new folder for the confidential report.
        methods: Traditional protections, each a name with any settings, such as "round base=10".
        epsilons: The budgets at which to simulate differentially private releases.
        tables: The tables to publish. By default, those under `[publish]`.
        levels: The kinds of area to publish them for.
        coverage: The share of people who are on the attacker's list.
        error_rate: The share of that list's entries that are wrong.
        tolerance: How many steps of the ordered attribute still count as a match.
        stand_in: Public records, or "synthetic", to use in place of the confidential ones.
        seed: The seed of every simulation.
        areas: A path or a data frame, in place of the study's file of areas.
        records: The same, in place of its file of records.
        progress: Show progress on standard error.

    Raises:
        InputError: The input is faulty, or the folder is in use. A method that cannot be run is left out, with a note.

    Examples:
        >>> tv.compare(tv.Study.example(), "out", methods="round", epsilons=[]).figures["method"].to_list()
        ['no protection', 'round']
    """
    records = records_beside(study, records, stand_in)
    check_attacker(coverage, error_rate, tolerance, 0, seed)
    check_epsilons(epsilons)
    chosen = {words: method_from_words(words) for words in listed(methods)}
    with private_folder(out) as folder:
        with progress_bar("Planning", None, progress):
            loaded = load_study(study, areas)
            attacking = Attacking(coverage, error_rate, tolerance)
            trial = trial_for(loaded, records, stand_in, (listed(tables), listed(levels)), attacking, seed)
            request, notes = trial.request, list[str]()
            simulations = _simulations(loaded, request, sorted(epsilons), seed, notes)

        def left_out(name: str, error: InputError) -> Row:
            notes.append(f'"{name}" is left out. {error}')
            return {}

        def traditional(name: str) -> Row:
            if name == UNPROTECTED:
                return _row(name, name, None) | trial.score_tables(request.published, seed)
            try:
                return _row(name, TRADITIONAL, None) | trial.score_tables(chosen[name].apply(request).published, seed)
            except InputError as error:
                return left_out(name, error)

        def private(simulation: Simulation, counts: Histograms) -> Row:
            questions = {grid.kind: grid.questions for grid in request.published.grids}
            row = _row(simulation.name, simulation.name, float(simulation.plan.settings.privacy.epsilon or 0))
            return row | trial.score_tables(publish(request.published.study, questions, counts), seed)

        with progress_bar("Protecting and attacking", None, progress):
            rows = in_threads(traditional, [UNPROTECTED, *chosen])
        rows += trial.experiment.run(simulations, private, progress, left_out)
        figures = pl.DataFrame(
            list(filter(None, rows)), schema_overrides={"epsilon": pl.Float64}, infer_schema_length=None
        )
        if any("swap" in words for words in chosen) and not household_column(request.published.study):
            notes.append(NO_HOUSEHOLDS)
        notes += [*trial.notes, *simulation_notes(loaded, [TOPDOWN.name] if epsilons else [], epsilons, split="")]
        (folder / REPORT).write_text(comparison_page(request.published, figures, trial.notice, notes), encoding="utf-8")
        write_table(figures.with_columns(notice=pl.lit(trial.notice)), folder / FIGURES, confidential=True)
    return Comparison(folder / REPORT, figures, notes, trial.notice)


def _row(method: str, family: str, epsilon: float | None) -> Row:
    return {"method": method, "family": family, "epsilon": epsilon}


def _simulations(
    study: PublicStudy, request: ProtectionRequest, epsilons: Sequence[float], seed: int, notes: list[str]
) -> list[Simulation]:
    """TopDown on the study's own split, and the default estimator on a plan; then both with invariant finest totals."""
    if not epsilons:
        return []
    finest, settings, own, wanted = study.codes.name, study.settings, planned_for(study, TOPDOWN), _wanting(request)
    plans = in_threads(lambda epsilon: planned(at_epsilon(wanted, epsilon)), epsilons)
    simulations = [Simulation(at_epsilon(own, epsilon), TOPDOWN, seed, TOPDOWN.name) for epsilon in epsilons]
    simulations += [Simulation(plan, seed=seed, name="planned") for plan in plans]
    if settings.privacy.neighbours == "add-remove":
        notes.append(f'Exact {finest} totals were not tried, as they guarantee nothing under "add-remove".')
    elif not is_invariant(study, finest, study.schema.table("total")):
        exact = [*settings.exact, ExactSettings(level=finest, table="total")]
        simulations += [
            each._replace(plan=revised(each.plan, exact=exact), name=f"{each.name}, exact {finest} totals")
            for each in simulations
        ]
    return simulations


def _wanting(request: ProtectionRequest) -> PublicStudy:
    """The study with the compared tables and areas added to its `[publish]`. A preset has too many tables to add."""
    study, grids = request.published.study, request.published.grids
    own, tables = (
        study.settings.publish,
        dict.fromkeys(table.name for grid in grids for table, _, _ in grid.questions.tables),
    )
    names = (
        list(dict.fromkeys([*own.tables, *tables])) if len(tables) <= MOST_PLANNED and not own.weights else own.tables
    )
    kinds = [grid.kind for grid, exact in zip(grids, request.exact, strict=True) if not exact.all()]
    wanted = own.model_copy(update={"tables": names, "areas": own.areas and list(dict.fromkeys(own.areas + kinds))})
    return revised(study, measure={}, publish=wanted, plan=study.settings.plan.model_copy(update={"targets": []}))
