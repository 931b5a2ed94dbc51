"""Tables under a traditional protection."""

import json
import os
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from dataclasses import asdict, replace
from functools import cache
from os import PathLike
from pathlib import Path
from tempfile import NamedTemporaryFile
from typing import Any, cast

import numpy as np
import polars as pl

from tallyveil.arrays import Histograms, Ints
from tallyveil.assess.roles import roles_of
from tallyveil.disclosure.attacks.adversary import People, people_in
from tallyveil.disclosure.attacks.attack import read_truth
from tallyveil.disclosure.protection.history import History, terms_beside, with_basis
from tallyveil.disclosure.protection.methods import method_named
from tallyveil.disclosure.protection.request import Protected, Request
from tallyveil.disclosure.protection.suppression import Suppress
from tallyveil.disclosure.tables.columns import PLACES
from tallyveil.disclosure.tables.folders import in_declared_order, with_every_row
from tallyveil.disclosure.tables.published import publish
from tallyveil.disclosure.tables.selection import choose_tables
from tallyveil.disclosure.tables.writing import layout_of, require_free_names, rows_of
from tallyveil.errors import InputError
from tallyveil.files.layout import (
    AREAS,
    LAYOUT,
    PROTECTION,
    PROTECTION_FORMAT,
    PUBLIC,
    SIMULATION,
    SIMULATION_NOTICE,
    TABLES,
)
from tallyveil.files.publishing import flush, new_folder, published_whole
from tallyveil.files.reader import TableSource
from tallyveil.privacy.ledger import Accountant
from tallyveil.privacy.randomness import fresh_key, simulation_key
from tallyveil.progress import progress_bar
from tallyveil.records.identity import dataset_of, with_area_totals
from tallyveil.records.read import Records, read_labelled
from tallyveil.records.units import Units, read_units
from tallyveil.releases.outputs import write_in_pieces
from tallyveil.releases.release import Release
from tallyveil.study.drafting.template import write_draft
from tallyveil.study.public import PublicStudy, StudySource, load_study, records_of
from tallyveil.study.validation import listed, require_confirmed

KEY_FILE = "protect.key"
NO_GUARANTEE = "This method is not differentially private, and carries no formal guarantee."
NO_HOUSEHOLDS = "[roles] names no household column, so each record was swapped as a household of its own."
SHOW_SMALL_COUNTS = ("swap", "targeted-swap", "merge")
WHICH_TABLES = (
    "Which tables are wanted? Name them with --tables, or as tables under [publish]. This method shows small counts as "
    "they are, so a table of all the attributes together would give away most people who are unique."
)


class Protection(Release):
    """The output of `protect`. Its `figures` are for the data's keeper alone."""

    def __init__(self, folder: Path, figures: dict[str, Any]) -> None:
        super().__init__(folder, Release.open(folder).statement)
        self.figures = figures

    @property
    def tables(self) -> pl.DataFrame:
        """Every published cell, as in `tables.parquet`."""
        return self.scan().collect()


def protect(
    study: StudySource,
    out: str | PathLike[str],
    *,
    method: str,
    tables: str | Sequence[str] = (),
    levels: str | Sequence[str] = (),
    seed: int | None = None,
    key: str | PathLike[str] | None = None,
    areas: TableSource | None = None,
    records: TableSource | None = None,
    ledger: str | PathLike[str] | None = None,
    progress: bool = False,
    **settings: Any,
) -> Protection:
    """Protect the study's `[publish]` tables, or `tables` at `levels`, into the new or empty folder `out`.

    `settings` are the method's own, such as `base=10`. Random choices come from a lasting secret `key` file. The run
    is recorded in the `ledger`, and is protected together with earlier runs on the same data set, or else refused.
    With a `seed` the result is a confidential simulation, of which no record is kept.
    """
    records = records_of(study, records)
    if "merge" in settings:
        settings["merge"] = listed(settings["merge"] or ()) or None
    chosen = method_named(method, **settings)
    if seed is not None and key is not None:
        raise InputError("Give either a seed or a key.")
    with new_folder(out) as folder, progress_bar("Protecting", None, progress), ExitStack() as stack:
        loaded = in_declared_order(load_study(study, areas))
        require_confirmed(loaded.document, loaded.settings)
        require_free_names(loaded, PLACES)
        if method in SHOW_SMALL_COUNTS and not (listed(tables) or loaded.settings.publish.tables):
            raise InputError(WHICH_TABLES)
        read, book = read_truth(with_every_row(loaded), records), Accountant(ledger)
        secret = lasting_key(Path(key or book.path.with_name(KEY_FILE))) if seed is None else simulation_key(seed)
        request = request_for(loaded, read, records, listed(tables), listed(levels), secret)
        if seed is None:
            history = History(book, with_area_totals(dataset_of(loaded, read), loaded, read))
            earlier = stack.enter_context(history.held())
            terms = terms_beside(earlier, loaded, records, method, asdict(cast(Any, chosen)))
            if isinstance(chosen, Suppress) and chosen.complements:
                request = replace(request, earlier=[history.tables_of(run) for run in earlier])
        protected = chosen.apply(request)
        about = {
            "format": PROTECTION_FORMAT,
            "method": method,
            "rule": protected.rule,
            "guarantee": NO_GUARANTEE,
            "notice": None if seed is None else SIMULATION_NOTICE,
        }
        result = folder / (PUBLIC if seed is None else SIMULATION)
        with published_whole(result, private=seed is not None) as staging:
            _write(staging, protected, about)
            if seed is None:
                history.record(staging, result, with_basis(terms, protected.basis, earlier))
    notes = [NO_HOUSEHOLDS] if "swap" in method and not household_column(loaded) else []
    counts = {"cells": protected.published.cells, "hidden": protected.published.hidden, **protected.figures}
    return Protection(result, {"folder": str(result), **about, **counts, "notes": notes})


def request_for(
    study: PublicStudy, read: Records, source: TableSource | None, tables: list[str], levels: list[str], key: bytes
) -> Request:
    """The records' further columns are read only if a method asks for them."""
    published = publish(*choose_tables(study, tables, levels, with_exact=True), truth := read.every_row)

    def units(*, with_identities: bool = False) -> Units:
        if read.source is None or not (with_identities or study.settings.records.identifier):
            return Units.of(truth)
        return read_units(study, source, with_identities=with_identities)

    column = None if read.source is None else household_column(study)
    households = cache(lambda: _households(with_every_row(study), truth, source, column))
    return Request(published, truth, read.truth, households, cache(units), key)


def household_column(study: PublicStudy) -> str | None:
    """With no households, the rows of one unit of privacy still move together."""
    return study.settings.roles.household or study.settings.records.identifier


def _households(
    study: PublicStudy, truth: Histograms, records: TableSource | None, column: str | None
) -> tuple[People, Ints]:
    """An identifier need be unique only within its leaf. Those who have no household never move."""
    if not column:
        people = people_in(truth)
        at_home = study.schema.where(roles_of(study).in_households)[people.cells]
        return people, np.where(at_home, np.cumsum(at_home) - 1, -1)
    leaves, cells, labels = read_labelled(study, records, column, once=False)
    number = pl.when(pl.col("label").is_not_null()).then(pl.struct("leaf", "label")).rank("dense").fill_null(0)
    return People(leaves, cells), pl.DataFrame({"leaf": leaves, "label": labels}).select(
        number
    ).to_series().to_numpy().astype(np.int64) - 1


def lasting_key(path: Path) -> bytes:
    """Made on first use. Linking a finished file into place means that two first runs still share one key."""
    try:
        if not path.exists():
            path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            with NamedTemporaryFile(dir=path.parent) as draft, suppress(FileExistsError):
                draft.write(fresh_key().hex().encode())
                draft.flush()
                flush(Path(draft.name))
                os.link(draft.name, path)
                flush(path.parent)
        key = bytes.fromhex(path.read_text(encoding="ascii"))
    except OSError as error:
        raise InputError(f"The key {path} cannot be made or read: {error.strerror}.") from None
    except ValueError:
        key = b""
    if len(key) != 32:
        raise InputError(f"{path} is not a key, which has 64 hexadecimal digits.")
    return key


def _write(folder: Path, protected: Protected, about: dict[str, Any]) -> None:
    labels = {"notice": about["notice"]} if about["notice"] else {}
    write_in_pieces(folder / TABLES, rows_of(protected.published), labels, folder.parent)
    settings, areas = layout_of(protected.published.study, AREAS)
    write_draft(folder / LAYOUT, settings, f"What the columns of {TABLES} mean.")
    areas.write_parquet(folder / AREAS)
    (folder / PROTECTION).write_text(json.dumps(about, indent=2), encoding="utf-8")
