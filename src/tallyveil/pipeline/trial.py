"""A population, its tables and an attacker, on which to try protections without spending anything."""

from dataclasses import dataclass
from functools import cached_property
from os import PathLike
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from tallyveil.arrays import Histograms
from tallyveil.assess.page import NOTICE
from tallyveil.attacks.attacker import attacker_for, simulated_list
from tallyveil.attacks.people import people_in
from tallyveil.attacks.scoring import Scorer
from tallyveil.errors import InputError
from tallyveil.pipeline.attack import list_in_words, read_truth
from tallyveil.pipeline.plan import read_stand_in
from tallyveil.pipeline.protect import request_for
from tallyveil.pipeline.protected import in_declared_order
from tallyveil.planning.planner import invented
from tallyveil.privacy.randomness import simulation_key
from tallyveil.protection.comparison import measured
from tallyveil.protection.request import Request
from tallyveil.study.reader import TableSource
from tallyveil.study.study import Study, revised
from tallyveil.tables.classes import detail_of

SYNTHETIC = "synthetic"


class Attacking(NamedTuple):
    coverage: float = 1.0
    error_rate: float = 0.0
    tolerance: int = 1


@dataclass(frozen=True)
class Trial:
    request: Request
    scorer: Scorer
    notice: str  # empty for a stand-in
    notes: list[str]

    @cached_property
    def unprotected(self) -> dict[str, Any]:
        return measured(self.request, self.scorer, self.request.published, 0)


def trial_for(
    study: Study,
    records: "TableSource | None",
    stand_in: "TableSource | None",
    tables: tuple[list[str], list[str]],
    attacking: Attacking,
    seed: int,
) -> Trial:
    """`tables` are their names and their kinds of area. With a stand-in, the records are never opened."""
    study, truth, source = _population(in_declared_order(study), records, stand_in)
    request = request_for(study, truth, source, *tables, simulation_key(seed))
    attacker, people = attacker_for(study, detail_of(request.published), attacking.tolerance), people_in(truth)
    named = simulated_list(attacker, people, attacking.coverage, attacking.error_rate, np.random.default_rng(seed))
    basis = (
        "These figures come from the true records, so a choice made from them lies outside the guarantee."
        if stand_in is None
        else "These figures come from a stand-in, not from the records. They hold as far as it is like them."
    )
    notes = [basis, attacker.in_words(), list_in_words(attacking.coverage, attacking.error_rate)]
    return Trial(request, Scorer(attacker, people, named, seed).prepared(), NOTICE * (stand_in is None), notes)


def _population(
    study: Study, records: "TableSource | None", stand_in: "TableSource | None"
) -> tuple[Study, Histograms, "TableSource | None"]:
    if stand_in is None:
        return study, read_truth(study, records), records
    if records is not None:
        raise InputError("Give either records or a stand-in.")
    if isinstance(stand_in, str | PathLike) and str(stand_in) == SYNTHETIC and not Path(stand_in).exists():
        return revised(study, roles=study.settings.roles.model_copy(update={"household": None})), invented(study), None
    if not (truth := read_stand_in(study, stand_in)).nnz:
        raise InputError("The stand-in counts nobody.")
    return study, truth, stand_in
