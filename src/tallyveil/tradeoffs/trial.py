"""A population, its tables and an attacker, on which to try protections without spending anything."""

from dataclasses import dataclass, replace
from functools import cached_property
from os import PathLike
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from tallyveil.arrays import Histograms
from tallyveil.assess.accuracy_page import NOTICE
from tallyveil.disclosure.attacks.adversary import attacker_for, people_in, simulated_list
from tallyveil.disclosure.attacks.attack import list_in_words, read_truth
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
from tallyveil.disclosure.attacks.shown_counts import shown_or_fitted
from tallyveil.disclosure.protection.protect import request_for
from tallyveil.disclosure.protection.request import ProtectionRequest
from tallyveil.disclosure.tables.classes import Classes, detail_of, detail_of_release
from tallyveil.disclosure.tables.own_tables import in_declared_order
from tallyveil.disclosure.tables.published import Published
from tallyveil.errors import InputError
from tallyveil.files.reader import TableSource
from tallyveil.planning.planner import invented_population
from tallyveil.privacy.randomness import simulation_key
from tallyveil.records.loading import Records
from tallyveil.releases.plan import read_stand_in
from tallyveil.study.public import PublicStudy, revised
from tallyveil.tradeoffs.experiment import Experiment

GROUPS = {EVERYONE: "everyone", UNLIKE: "unlike", EXPOSED: "alone"}
GUESSES = {ATTACK: "", MODAL: "modal_", PROPORTIONAL: "proportional_", NO_TABLES: "no_tables_"}
SOLVER_SECONDS = 20
SYNTHETIC = "synthetic"
FROM_THE_RECORDS = "These figures come from the true records, so a choice made from them lies outside the guarantee."
FROM_A_STAND_IN = "These figures come from a stand-in of {:,}, not from the records."
INVENTED = " [plan] people sets its size."
DRAFTED = " But some of the study's values were taken from the records, and are not yet declared public."


class Attacking(NamedTuple):
    coverage: float = 1.0
    error_rate: float = 0.0
    tolerance: int = 1


@dataclass(frozen=True)
class Trial:
    request: ProtectionRequest
    scorer: Scorer
    people: int
    notice: str  # empty if nothing came from the records
    notes: list[str]

    @cached_property
    def unprotected(self) -> dict[str, Any]:
        return self._risks(self.request.truth, self.scorer.attacker.detail)

    @property
    def experiment(self) -> Experiment:
        return Experiment(self.request.published.study, self.request.kept)

    def score_tables(self, published: Published, seed: int) -> dict[str, Any]:
        """The error of protected tables, and the risk from the records that an attacker reconstructs from them."""
        fitted = reconstruct(published, 1, seed, SOLVER_SECONDS).records
        row = {"error": self._error(published, fitted), "hidden_cells": published.hidden}
        return row | self._risks(fitted, detail_of(published))

    def score_counts(self, counts: Histograms) -> dict[str, Any]:
        """The same for a whole release. It shows every cell of every area, so nothing needs reconstructing."""
        error = self._error(replace(self.request.published, grids=()), counts)
        return {"error": error, **self._risks(counts, self.scorer.attacker.detail)}

    def _error(self, published: Published, fitted: Histograms) -> float:
        """The L1 error per 100 counted, averaged over the kinds of area. Invariants are left out of it."""
        request = self.request
        grids = (grid.asking(~exact) for grid, exact in zip(request.published.grids, request.exact, strict=True))
        errors = [
            np.abs(shown_or_fitted(published, fitted, grid.kind, grid.questions) - grid.shown).sum() / grid.shown.sum()
            for grid in grids
            if grid.shown.any()
        ]
        return 100 * float(np.mean(errors or 0))

    def _risks(self, records: Histograms, detail: Classes) -> dict[str, Any]:
        """The rates at which linking these records to the attacker's list re-identifies people."""
        row: dict[str, Any] = {}
        for each in self.scorer.linkage(self.scorer.guesses(records), detail).iter_rows(named=True):
            if each["people"] in GROUPS and each["guess"] in GUESSES:
                prefix = f"{GROUPS[each['people']]}_{GUESSES[each['guess']]}"
                row |= {prefix + "confirmed_rate": each["confirmed_rate"], prefix + "precision": each["precision"]}
        return row


def trial_for(
    study: PublicStudy,
    records: TableSource | None,
    stand_in: TableSource | None,
    tables: tuple[list[str], list[str]] | None,
    attacking: Attacking,
    seed: int,
) -> Trial:
    """Set up a trial on the records, or on a stand-in, in which case the records are never opened.

    `tables` gives the names and the kinds of area of what the attacker sees. With None they see every cell.
    """
    study, read, source = _population(in_declared_order(study), records, stand_in)
    request = request_for(study, read, source, *(tables or ([], [])), simulation_key(seed))
    detail = detail_of(request.published) if tables else detail_of_release(request.published)
    attacker, people = attacker_for(study, detail, attacking.tolerance), people_in(request.truth)
    named = simulated_list(attacker, people, attacking.coverage, attacking.error_rate, np.random.default_rng(seed))
    is_drafted = any(entry.startswith("attributes.") for entry in study.settings.unconfirmed)
    basis = FROM_THE_RECORDS
    if stand_in is not None:
        basis = f"{FROM_A_STAND_IN.format(read.people)} They hold as far as it is like them."
        basis += (INVENTED if source is None else "") + (DRAFTED if is_drafted else "")
    notes = [basis, attacker.in_words(), list_in_words(attacking.coverage, attacking.error_rate)]
    if dropped := int(read.every_row.sum() - read.truth.sum()):
        notes.append(f"The errors of a release include the {dropped:,} rows that max_rows drops.")
    scorer = Scorer(attacker, people, named, seed).prepared()
    return Trial(request, scorer, read.people, NOTICE if stand_in is None or is_drafted else "", notes)


def _population(
    study: PublicStudy, records: TableSource | None, stand_in: TableSource | None
) -> tuple[PublicStudy, Records, TableSource | None]:
    if stand_in is None:
        return study, read_truth(study, records), records
    if records is not None:
        raise InputError("Give either records or a stand-in.")
    if isinstance(stand_in, str | PathLike) and str(stand_in) == SYNTHETIC and not Path(stand_in).exists():
        truth, roles = invented_population(study), study.settings.roles.model_copy(update={"household": None})
        return revised(study, roles=roles), Records(truth, truth, int(truth.sum()), []), None
    if not (read := read_stand_in(study, stand_in)).people:
        raise InputError("The stand-in counts nobody.")
    return study, read, stand_in
