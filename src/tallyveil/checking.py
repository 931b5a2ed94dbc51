"""Validating a study and its files."""

from os import PathLike

import numpy as np

from tallyveil.files.reader import TableSource
from tallyveil.privacy.accounting import Guarantee, PrivacyLoss
from tallyveil.privacy.dataset import NEEDS_A_NAME, DataSet
from tallyveil.privacy.ledger import Account, Accountant
from tallyveil.queries.menu import Menu
from tallyveil.records.identity import dataset_of
from tallyveil.records.loading import Records, read_rows
from tallyveil.releases.inputs import Inputs, read_inputs, require_small_families
from tallyveil.releases.statement import unmeasured
from tallyveil.study.public import StudySource, load_study, records_of

SUSPICIOUSLY_MANY = 200  # finest areas, none of them empty


class CheckReport(Guarantee):
    """It counts the true records, so it is for the data's keeper and not for publication."""

    title: str | None
    areas: dict[str, int]
    cells: int
    people: int | None
    earlier_releases: int
    earlier_queries: int
    notes: list[str]


def check(
    study: StudySource,
    *,
    areas: TableSource | None = None,
    records: TableSource | None = None,
    link: str | PathLike[str] | None = None,
    ledger: str | PathLike[str] | None = None,
) -> CheckReport:
    """Make every check that `release` makes, and spend nothing.

    Args:
        study: A `Study`, its settings as a dictionary, or its path.
        areas: With `records`, `link` and `ledger`, as for `release`.

    Raises:
        InputError: The input is faulty. The message says where.

    Examples:
        >>> tv.check(tv.Study.example())["people"]
        600
    """
    records = records_of(study, records)
    inputs = read_inputs(load_study(study, areas), records, link)
    loaded, tree = inputs.study, inputs.study.tree
    read = inputs.source if isinstance(inputs.source, Records) else None
    if loaded.settings.measure:
        require_small_families(inputs)
    dataset = dataset_of(loaded, read) if read else None
    account = Accountant(ledger).account(dataset) if dataset else Account([], [])
    if loaded.settings.queries and read:
        menu = Menu(loaded).settings
        read_rows(loaded, records, menu.numbers, menu.missing)
    return {
        "title": loaded.settings.title,
        "areas": {level: len(tree.nodes(tree.levels.index(level))) for level in loaded.settings.areas.levels},
        "cells": loaded.schema.size,
        "people": int(read.truth.sum()) if read else None,
        **PrivacyLoss.declared(loaded.settings.privacy).guarantee(),
        "earlier_releases": account.releases,
        "earlier_queries": len(account.charges) - account.releases,
        "notes": [
            *(unmeasured(loaded, inputs.allocation) if loaded.settings.measure else ()),
            *(read.notes if read else ()),
            *(_list_of_areas(inputs) if read else ()),
            *(_refusals_to_spend(dataset, Accountant(ledger)) if dataset else ()),
        ],
    }


def _refusals_to_spend(dataset: DataSet, ledger: Accountant) -> list[str]:
    """Why the ledger would refuse a release. These are notes and not errors, since a simulation needs no ledger."""
    causes = [NEEDS_A_NAME if dataset.name is None else "", ledger.near_copy(dataset)]
    return [f"A real release will be refused. {cause}" for cause in causes if cause]


def _list_of_areas(inputs: Inputs) -> list[str]:
    occupied = np.diff(inputs.records.truth.indptr) > 0
    if len(occupied) < SUSPICIOUSLY_MANY or not occupied.all():
        return []
    return [
        f"Every {inputs.study.codes.name} in the list of areas has someone in it. The list is published, "
        "so if empty ones were left out, it reveals which are empty."
    ]
