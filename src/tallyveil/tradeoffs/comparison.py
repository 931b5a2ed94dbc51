"""Each protection under the same attack, and what it costs in accuracy."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from tallyveil.arrays import Histograms
from tallyveil.cores import in_threads
from tallyveil.disclosure.attacks.reconstruct import reconstruct
from tallyveil.disclosure.attacks.scoring import (
    ATTACK,
    EVERYONE,
    EXPOSED,
    MODAL,
    NO_TABLES,
    PROPORTIONAL,
    UNLIKE,
    Scorer,
)
from tallyveil.disclosure.attacks.shown_counts import filled
from tallyveil.disclosure.protection.request import Request
from tallyveil.disclosure.tables.classes import Classes, detail_of
from tallyveil.disclosure.tables.published import Published, publish
from tallyveil.planning.goals import is_invariant
from tallyveil.planning.planner import planned
from tallyveil.planning.split import evenly_split
from tallyveil.study.public import PublicStudy, revised
from tallyveil.study.settings import ExactSettings
from tallyveil.tradeoffs.experiment import TOPDOWN, at_epsilon, simulated_counts

UNPROTECTED, TRADITIONAL = "no protection", "traditional"
GROUPS = {EVERYONE: "everyone", UNLIKE: "unlike", EXPOSED: "alone"}
GUESSES = {ATTACK: "", MODAL: "modal_", PROPORTIONAL: "proportional_", NO_TABLES: "no_tables_"}
SOLVER_SECONDS, MOST_PLANNED = 20, 12


class Candidate(NamedTuple):
    """A way to release under differential privacy."""

    name: str
    epsilon: float
    study: PublicStudy
    estimator: str

    def tables(self, request: Request, seed: int) -> Published:
        layout = request.published.study
        counts = simulated_counts(self.study, layout, request.kept, self.estimator, seed)
        return publish(layout, {grid.kind: grid.questions for grid in request.published.grids}, counts)


def designs(study: PublicStudy, request: Request, epsilons: Sequence[float], notes: list[str]) -> Iterator[Candidate]:
    """The study's own split under topdown and a planned one under bayes, and both again with exact finest totals."""
    finest, settings, wanted = study.codes.name, study.settings, _wanting(request)
    own = study if settings.measure else evenly_split(study)
    plans = in_threads(lambda epsilon: planned(at_epsilon(wanted, epsilon)), epsilons)
    plain = [Candidate(TOPDOWN, each, at_epsilon(own, each), TOPDOWN) for each in epsilons]
    plain += [Candidate("planned", each, plan, "bayes") for each, plan in zip(epsilons, plans, strict=True)]
    yield from plain
    if settings.privacy.neighbours == "add-remove":
        notes.append(f'Exact {finest} totals were not tried, as they guarantee nothing under "add-remove".')
    elif not is_invariant(study, finest, study.schema.table("total")):
        exact = [*settings.exact, ExactSettings(level=finest, table="total")]
        for design in plain:
            yield design._replace(
                name=f"{design.name}, exact {finest} totals", study=revised(design.study, exact=exact)
            )


def _wanting(request: Request) -> PublicStudy:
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


def measured(request: Request, scorer: Scorer, published: Published, seed: int) -> dict[str, Any]:
    fitted = reconstruct(published, 1, seed, SOLVER_SECONDS).records
    row = {"error": table_error(request, published, fitted), "hidden_cells": published.hidden}
    return row | risks(scorer, fitted, detail_of(published))


def table_error(request: Request, published: Published, fitted: Histograms) -> float:
    """The L1 error of the published counts, per 100 that they count, averaged over the kinds of area.

    Counts that must be exact are left out of it.
    """
    grids = (grid.asking(~exact) for grid, exact in zip(request.published.grids, request.exact, strict=True))
    errors = [
        np.abs(filled(published, fitted, grid.kind, grid.questions) - grid.shown).sum() / grid.shown.sum()
        for grid in grids
        if grid.shown.any()
    ]
    return 100 * float(np.mean(errors or 0))


def risks(scorer: Scorer, records: Histograms, detail: Classes) -> dict[str, Any]:
    """Of linking these records to the attacker's list."""
    row: dict[str, Any] = {}
    for each in scorer.linkage(scorer.guesses(records), detail).iter_rows(named=True):
        if each["people"] in GROUPS and each["guess"] in GUESSES:
            prefix = f"{GROUPS[each['people']]}_{GUESSES[each['guess']]}"
            row |= {prefix + "confirmed_rate": each["confirmed_rate"], prefix + "precision": each["precision"]}
    return row
