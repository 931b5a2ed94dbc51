"""A population, its tables and an attacker, on which to try protections without spending anything."""

from dataclasses import dataclass
from functools import cached_property
from os import PathLike
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from tallyveil.assess.accuracy_page import NOTICE
from tallyveil.disclosure.attacks.adversary import attacker_for, people_in, simulated_list
from tallyveil.disclosure.attacks.attack import list_in_words, read_truth
from tallyveil.disclosure.attacks.scoring import Scorer
from tallyveil.disclosure.protection.protect import request_for
from tallyveil.disclosure.protection.request import Request
from tallyveil.disclosure.tables.classes import detail_of, detail_of_release
from tallyveil.disclosure.tables.folders import in_declared_order
from tallyveil.errors import InputError
from tallyveil.files.reader import TableSource
from tallyveil.planning.planner import invented
from tallyveil.privacy.randomness import simulation_key
from tallyveil.records.read import Records
from tallyveil.releases.plan import read_stand_in
from tallyveil.study.public import PublicStudy, revised
from tallyveil.tradeoffs.comparison import risks

SYNTHETIC = "synthetic"
INVENTED = " [plan] people sets its size."
DRAFTED = " But some of the study's values were taken from the records, and are not yet declared public."


class Attacking(NamedTuple):
    coverage: float = 1.0
    error_rate: float = 0.0
    tolerance: int = 1


@dataclass(frozen=True)
class Trial:
    request: Request
    scorer: Scorer
    people: int
    notice: str  # empty if nothing came from the records
    notes: list[str]

    @cached_property
    def unprotected(self) -> dict[str, Any]:
        return risks(self.scorer, self.request.truth, self.scorer.attacker.detail)


def trial_for(
    study: PublicStudy,
    records: TableSource | None,
    stand_in: TableSource | None,
    tables: tuple[list[str], list[str]] | None,
    attacking: Attacking,
    seed: int,
) -> Trial:
    """The attacker sees `tables`, as their names and their kinds of area, or with none every cell, as in a release.

    With a stand-in, the records are never opened.
    """
    study, read, source = _population(in_declared_order(study), records, stand_in)
    request = request_for(study, read, source, *(tables or ([], [])), simulation_key(seed))
    detail = detail_of(request.published) if tables else detail_of_release(request.published)
    attacker, people = attacker_for(study, detail, attacking.tolerance), people_in(request.truth)
    named = simulated_list(attacker, people, attacking.coverage, attacking.error_rate, np.random.default_rng(seed))
    is_drafted = any(entry.startswith("attributes.") for entry in study.settings.unconfirmed)
    basis = (
        "These figures come from the true records, so a choice made from them lies outside the guarantee."
        if stand_in is None
        else f"These figures come from a stand-in of {read.people:,}, not from the records. "
        "They hold as far as it is like them." + INVENTED * (source is None) + DRAFTED * is_drafted
    )
    notes = [basis, attacker.in_words(), list_in_words(attacking.coverage, attacking.error_rate)]
    if dropped := int(read.every_row.sum() - read.truth.sum()):
        notes.append(f"The errors of a release include the {dropped:,} rows that max_rows drops.")
    scorer = Scorer(attacker, people, named, seed).prepared()
    return Trial(request, scorer, read.people, NOTICE * (stand_in is None or is_drafted), notes)


def _population(
    study: PublicStudy, records: TableSource | None, stand_in: TableSource | None
) -> tuple[PublicStudy, Records, TableSource | None]:
    if stand_in is None:
        return study, read_truth(study, records), records
    if records is not None:
        raise InputError("Give either records or a stand-in.")
    if isinstance(stand_in, str | PathLike) and str(stand_in) == SYNTHETIC and not Path(stand_in).exists():
        truth, roles = invented(study), study.settings.roles.model_copy(update={"household": None})
        return revised(study, roles=roles), Records(truth, truth, int(truth.sum()), []), None
    if not (read := read_stand_in(study, stand_in)).people:
        raise InputError("The stand-in counts nobody.")
    return study, read, stand_in
