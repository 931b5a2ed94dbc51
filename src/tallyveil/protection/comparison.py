"""Each protection under the same attack, and what it costs in accuracy."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from tallyveil.assess.simulations import TOPDOWN, at_epsilon, evenly_split, simulated_counts
from tallyveil.attacks.filled import filled
from tallyveil.attacks.reconstruct import reconstruct
from tallyveil.attacks.scoring import ATTACK, EVERYONE, EXPOSED, MODAL, NO_TABLES, PROPORTIONAL, UNLIKE, Scorer
from tallyveil.planning.goals import is_exact
from tallyveil.planning.planner import make_plan
from tallyveil.protection.request import Request
from tallyveil.study.settings import ExactSettings
from tallyveil.study.study import Study, revised
from tallyveil.tables.classes import detail_of
from tallyveil.tables.published import Published, publish

UNPROTECTED, TRADITIONAL = "no protection", "traditional"
GROUPS = {EVERYONE: "everyone", UNLIKE: "unlike", EXPOSED: "alone"}
GUESSES = {ATTACK: "", MODAL: "modal_", PROPORTIONAL: "proportional_", NO_TABLES: "no_tables_"}
SOLVER_SECONDS = 20


class Design(NamedTuple):
    """A way to release under differential privacy, at any budget."""

    name: str
    study: Study
    estimator: str

    def tables(self, request: Request, epsilon: float, seed: int) -> Published:
        layout = request.published.study
        counts = simulated_counts(at_epsilon(self.study, epsilon), layout, request.truth, self.estimator, seed)
        return publish(layout, {grid.kind: grid.questions for grid in request.published.grids}, counts)


def designs(study: Study, epsilons: Sequence[float], notes: list[str]) -> Iterator[Design]:
    """The study's own split under topdown and a planned one under bayes, and both again with exact finest totals."""
    finest, settings = study.codes.name, study.settings
    study = study if settings.privacy.has_budget else at_epsilon(study, float(np.median(epsilons)))
    study = replace(study, rules=replace(study.rules, linked=()))
    variants = {"": study}
    if settings.privacy.neighbours == "add-remove":
        notes.append(f'Exact {finest} totals were not tried, as they guarantee nothing under "add-remove".')
    elif not is_exact(study, finest, study.schema.table("total")):
        variants[f", exact {finest} totals"] = revised(
            study, exact=[*settings.exact, ExactSettings(level=finest, table="total")]
        )
    for suffix, each in variants.items():
        yield Design(TOPDOWN + suffix, each if settings.measure else evenly_split(each), TOPDOWN)
        yield Design("planned" + suffix, make_plan(each).study, "bayes")


def measured(request: Request, scorer: Scorer, published: Published, seed: int) -> dict[str, Any]:
    """`error` is the L1 error of all published counts, per 100 that they count, averaged over the kinds of area."""
    fitted = reconstruct(published, 1, seed, SOLVER_SECONDS).records
    errors = (
        np.abs(filled(published, fitted, grid.kind, grid.questions) - grid.shown).sum() / max(1, grid.shown.sum())
        for grid in request.published.grids
    )
    row: dict[str, Any] = {"error": 100 * float(np.mean(list(errors))), "hidden_cells": published.hidden}
    for each in scorer.linkage(scorer.guesses(fitted), detail_of(published)).iter_rows(named=True):
        if each["people"] in GROUPS and each["guess"] in GUESSES:
            prefix = f"{GROUPS[each['people']]}_{GUESSES[each['guess']]}"
            row |= {prefix + "confirmed_rate": each["confirmed_rate"], prefix + "precision": each["precision"]}
    return row
