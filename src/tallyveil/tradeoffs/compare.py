"""Risk against error, for several protections and budgets."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from os import PathLike
from pathlib import Path
from typing import Any

import polars as pl

from tallyveil.cores import in_threads
from tallyveil.disclosure.attacks.attack import check_attacker
from tallyveil.disclosure.protection.methods import method_from_words
from tallyveil.disclosure.protection.protect import NO_HOUSEHOLDS, household_column
from tallyveil.disclosure.protection.request import Method, Request
from tallyveil.disclosure.tables.published import Published
from tallyveil.errors import InputError
from tallyveil.files.publishing import private_folder
from tallyveil.files.reader import TableSource
from tallyveil.files.writer import write_table
from tallyveil.progress import progress_bar
from tallyveil.study.public import StudySource, load_study, records_of
from tallyveil.study.validation import listed
from tallyveil.tradeoffs.comparison import TRADITIONAL, UNPROTECTED, designs, measured
from tallyveil.tradeoffs.experiment import TOPDOWN, check_epsilons, simulation_notes
from tallyveil.tradeoffs.risk_page import comparison_page
from tallyveil.tradeoffs.trial import Attacking, trial_for

REPORT, FIGURES = "compare.html", "compare.csv"
EPSILONS = (0.25, 1, 4, 16)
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


@dataclass(frozen=True)
class Comparison:
    report: Path
    figures: pl.DataFrame  # a row for each protection
    notes: list[str]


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
    """Simulate each protection of the same tables, attack it, and write a confidential report to the new `out`.

    Each of `methods` is a name with any settings, such as "round base=10". Nothing is released or spent.
    A `stand_in` is public records, or "synthetic", to use in place of the confidential ones.
    """
    records = records_of(study, records) if stand_in is None else records
    check_attacker(coverage, error_rate, tolerance, 0, seed)
    check_epsilons(epsilons)
    chosen = {words: method_from_words(words) for words in listed(methods)}
    with private_folder(out) as folder:
        with progress_bar("Planning", None, progress):
            loaded = load_study(study, areas)
            attacking = Attacking(coverage, error_rate, tolerance)
            trial = trial_for(loaded, records, stand_in, (listed(tables), listed(levels)), attacking, seed)
            request, scorer, notes = trial.request, trial.scorer, list[str]()
            options: list[tuple[str, str, float | None, Callable[[], Published]]] = [
                (UNPROTECTED, UNPROTECTED, None, lambda: request.published),
                *((words, TRADITIONAL, None, partial(_applied, method, request)) for words, method in chosen.items()),
            ]
            for design in designs(loaded, request, sorted(epsilons), notes) if epsilons else ():
                options.append((design.name, design.name, design.epsilon, partial(design.tables, request, seed)))

        def row(option: tuple[str, str, float | None, Callable[[], Published]]) -> dict[str, Any] | None:
            name, family, epsilon, make = option
            try:
                return {"method": name, "family": family, "epsilon": epsilon, **measured(request, scorer, make(), seed)}
            except InputError as error:
                if family == UNPROTECTED:
                    raise
                notes.append(f'"{name}" is left out. {error}')
                return None
            finally:
                advance(1)

        with progress_bar("Protecting and attacking", len(options), progress) as advance:
            rows = list(filter(None, in_threads(row, options)))
        figures = pl.DataFrame(rows, schema_overrides={"epsilon": pl.Float64}, infer_schema_length=None)
        has_households = household_column(request.published.study)
        notes += [NO_HOUSEHOLDS] * (any("swap" in words for words in chosen) and not has_households)
        notes += [*trial.notes, *simulation_notes(loaded, [TOPDOWN] * bool(epsilons), epsilons, split="")]
        (folder / REPORT).write_text(comparison_page(request.published, figures, trial.notice, notes), encoding="utf-8")
        write_table(figures.with_columns(notice=pl.lit(trial.notice)), folder / FIGURES, confidential=True)
    return Comparison(folder / REPORT, figures, notes)


def _applied(method: Method, request: Request) -> Published:
    return method.apply(request).published
