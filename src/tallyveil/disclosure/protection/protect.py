"""The `protect` function: tables under a traditional method of statistical disclosure control."""

import json
import os
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from dataclasses import asdict, replace
from functools import cache
from os import PathLike
from pathlib import Path
from tempfile import NamedTemporaryFile
from typing import Any, TypedDict, cast

import numpy as np
import polars as pl

from tallyveil.arrays import Histograms, Ints
from tallyveil.assess.roles import roles_of
from tallyveil.disclosure.attacks.adversary import People, people_in
from tallyveil.disclosure.attacks.attack import read_truth
from tallyveil.disclosure.protection.history import History, terms_beside, with_basis
from tallyveil.disclosure.protection.methods import MethodName, method_named
from tallyveil.disclosure.protection.request import Protected, ProtectionRequest
from tallyveil.disclosure.protection.suppression import Suppress
from tallyveil.disclosure.tables.columns import PLACES
from tallyveil.disclosure.tables.own_tables import in_declared_order, with_every_row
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
from tallyveil.records.loading import Records, read_labelled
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
    "Which tables are wanted? Name them with `tables=`, or as tables under [publish]. This method shows small counts "
    "as they are, so a table of all the attributes together would give away most people who are unique."
)


class ProtectionFigures(TypedDict):
    """Some methods add counts of their own, such as `small_cells` or `households_moved`."""

    folder: str
    format: int
    method: str
    rule: str
    guarantee: str
    notice: str | None
    cells: int
    hidden: int
    notes: list[str]


class Protection(Release):
    """The output of `protect`. Its `figures` are confidential, and are only for whoever keeps the records."""

    def __init__(self, folder: Path, figures: ProtectionFigures) -> None:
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
    method: MethodName | str,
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
    """Protect tables by a traditional method. None of these methods is differentially private.

    The run is recorded in the ledger. It is protected together with earlier runs on the same data set, or refused.

    Args:
        study: A `Study`, the path of a study, or its settings.
        out: A new or empty folder.
        method: The name of the method, such as "suppress" or "cell-key".
        tables: The tables to publish. The default is those under `[publish]`.
        levels: The kinds of area to publish them for.
        seed: Make a repeatable, confidential simulation, of which no record is kept.
        key: The lasting secret key file from which random choices come. By default it is beside the ledger.
        areas: The public list of areas, in place of the study's.
        records: The confidential records, in place of the study's.
        ledger: The ledger's file, in place of the default.
        progress: Show progress on standard error.
        **settings: The method's own settings, such as `base=10` or `threshold=3`.

    Raises:
        InputError: A setting is faulty, a small count cannot be protected, or the run is unsafe beside an earlier one.

    Examples:
        >>> rounded = tv.protect(tv.Study.example(), "out", method="round", base=10, tables="sex")
        >>> (rounded.table("sex", "ward")["count"] % 10).max()
        0
    """
    records = records_of(study, records)
    if "merge" in settings:
        settings["merge"] = listed(settings["merge"] or ()) or None
    chosen = method_named(method, **settings)
    if seed is not None and key is not None:
        raise InputError("Give either `seed=` or `key=`.")
    with new_folder(out) as folder, progress_bar("Protecting", None, progress), ExitStack() as stack:
        loaded = in_declared_order(load_study(study, areas))
        require_confirmed(loaded.document, loaded.settings)
        require_free_names(loaded, PLACES)
        if method in SHOW_SMALL_COUNTS and not (listed(tables) or loaded.settings.publish.tables):
            raise InputError(WHICH_TABLES)
        read, accountant = read_truth(with_every_row(loaded), records), Accountant(ledger)
        secret = lasting_key(Path(key or accountant.path.with_name(KEY_FILE))) if seed is None else simulation_key(seed)
        request = request_for(loaded, read, records, listed(tables), listed(levels), secret)
        if seed is None:
            history = History(accountant, with_area_totals(dataset_of(loaded, read), loaded, read))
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
    return Protection(result, cast("ProtectionFigures", {"folder": str(result), **about, **counts, "notes": notes}))


def request_for(
    study: PublicStudy, read: Records, source: TableSource | None, tables: list[str], levels: list[str], key: bytes
) -> ProtectionRequest:
    """Tabulate the true tables for a method. Identifiers and households are read only if the method asks for them."""
    published = publish(*choose_tables(study, tables, levels, with_exact=True), truth := read.every_row)

    def units(*, with_identities: bool = False) -> Units:
        if read.source is None or not (with_identities or study.settings.records.identifier):
            return Units.of(truth)
        return read_units(study, source, with_identities=with_identities)

    column = None if read.source is None else household_column(study)
    households = cache(lambda: _households(with_every_row(study), truth, source, column))
    return ProtectionRequest(published, truth, read.truth, households, cache(units), key)


def household_column(study: PublicStudy) -> str | None:
    """Name the column of rows that are swapped together: the household, or else the unit of privacy's identifier."""
    return study.settings.roles.household or study.settings.records.identifier


def _households(
    study: PublicStudy, truth: Histograms, records: TableSource | None, column: str | None
) -> tuple[People, Ints]:
    """Return the records and each one's household number, or -1 for those in none, who are never swapped.

    A household's identifier need be unique only within its leaf.
    """
    if not column:
        people = people_in(truth)
        at_home = study.schema.where(roles_of(study).in_households)[people.cells]
        return people, np.where(at_home, np.cumsum(at_home) - 1, -1)
    leaves, cells, labels = read_labelled(study, records, column, once=False)
    number = pl.when(pl.col("label").is_not_null()).then(pl.struct("leaf", "label")).rank("dense").fill_null(0)
    numbers = pl.DataFrame({"leaf": leaves, "label": labels}).select(number).to_series()
    return People(leaves, cells), numbers.to_numpy().astype(np.int64) - 1


def lasting_key(path: Path) -> bytes:
    """Read the secret key, making it on first use. Hard-linking a finished file gives concurrent first runs one key."""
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
