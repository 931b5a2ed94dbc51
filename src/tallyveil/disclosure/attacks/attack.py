"""Reconstruction and re-identification, with a report."""

import json
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from tallyveil.arrays import Histograms
from tallyveil.disclosure.attacks.adversary import (
    Attacker,
    Outside,
    People,
    attacker_for,
    people_in,
    read_list,
    simulated_list,
)
from tallyveil.disclosure.attacks.attack_page import NOTICE, AttackFindings, attack_page
from tallyveil.disclosure.attacks.reconstruct import Reconstruction, reconstruct
from tallyveil.disclosure.attacks.scoring import Scorer, confidence, ranking
from tallyveil.disclosure.attacks.shown_counts import read_compared
from tallyveil.disclosure.attacks.variability import variability as measure_variability
from tallyveil.disclosure.tables.classes import detail_of
from tallyveil.disclosure.tables.folders import in_declared_order, is_tables, read_tables_of, with_every_row
from tallyveil.disclosure.tables.published import Published, publish
from tallyveil.disclosure.tables.selection import choose_tables
from tallyveil.errors import InputError, refuse_any
from tallyveil.files.publishing import private_folder
from tallyveil.files.reader import TableSource
from tallyveil.progress import progress_bar
from tallyveil.records.read import Records, read_labelled, read_records
from tallyveil.releases.stored import is_release, protection_of
from tallyveil.study.public import PublicStudy, StudySource, load_study, records_of
from tallyveil.study.validation import listed

RECONSTRUCTION, VARIABILITY, CONFIDENCE = "reconstruction.parquet", "variability.parquet", "confidence.parquet"
REPORT, FIGURES = "attack.html", "attack.json"
DRAWS, SECONDS = 10, 120.0


@dataclass(frozen=True)
class Attack:
    folder: Path
    figures: dict[str, Any]

    @property
    def report(self) -> Path:
        return self.folder / REPORT

    @property
    def reconstruction(self) -> pl.DataFrame:
        return pl.read_parquet(self.folder / RECONSTRUCTION, glob=False)


def attack(
    study: StudySource,
    out: str | PathLike[str],
    *,
    tables: str | Sequence[str] = (),
    levels: str | Sequence[str] = (),
    release: TableSource | None = None,
    outside: TableSource | None = None,
    identifier: str | None = None,
    coverage: float = 1.0,
    error_rate: float = 0.0,
    tolerance: int = 1,
    variability: bool = True,
    time_limit: float = SECONDS,
    seed: int = 0,
    areas: TableSource | None = None,
    records: TableSource | None = None,
    progress: bool = False,
) -> Attack:
    """Publish tables, rebuild records from them alone, and link those to a named list. `out` is a new folder.

    The tables are `tables` at `levels`, or the study's `[publish]` ones. They are taken from the truth, or from a
    `release`, which may also be the output of `protect`. The list is `outside`, whose `identifier` column the
    records have too, or is simulated with a `coverage` and an `error_rate`.
    """
    records = records_of(study, records)
    check_attacker(coverage, error_rate, tolerance, time_limit, seed)
    if (outside is None and identifier) or (outside is not None and (coverage, error_rate) != (1, 0)):
        raise InputError(
            "An identifier goes with an outside list. A coverage and an error rate go with a simulated one."
        )
    with private_folder(out) as folder:
        with progress_bar("Publishing", None, progress):
            loaded = in_declared_order(load_study(study, areas))
            if release is not None and not is_release(release) and is_tables(release):
                loaded = with_every_row(loaded)
            truth = read_truth(loaded, records).truth
            published, about = _published(loaded, truth, release, listed(tables), listed(levels))
            attacker = attacker_for(loaded, detail := detail_of(published), tolerance)
            rng = np.random.default_rng(seed)
            if outside is None:
                named = simulated_list(attacker, people := people_in(truth), coverage, error_rate, rng)
            else:
                people, named = _given_list(attacker, truth, outside, identifier, records)
        with progress_bar("Reconstructing", None, progress):
            found = reconstruct(published, DRAWS, seed, time_limit)
        with progress_bar("Looking for other solutions", None, progress and variability):
            spread = measure_variability(found, time_limit) if variability else None
        with progress_bar("Linking", None, progress):
            scorer = Scorer(attacker, people, named, seed)
            guesses = scorer.guesses(found.records)
            proved = None if spread is None else spread["unique"].fill_null(False).to_numpy()[found.equations.place_of]
            findings = AttackFindings(
                attacker,
                found,
                int(truth.sum()),
                published.missed_by(found.records),
                scorer.agreement(guesses),
                scorer.linkage(guesses, detail, proved),
                spread,
                ranking(found, detail, truth, rng),
            )
        with progress_bar("Writing", None, progress):
            notes = [
                *about,
                list_in_words(coverage, error_rate) if outside is None else "The attacker's list is the one given.",
            ]
            figures = {"report": str(folder / REPORT), "notice": NOTICE, **findings.figures()}
            _write(folder, found, spread, attacker)
            (folder / REPORT).write_text(attack_page(findings, notes), encoding="utf-8")
            (folder / FIGURES).write_text(json.dumps(figures, indent=2), encoding="utf-8")
    return Attack(folder, figures)


def check_attacker(coverage: float, error_rate: float, tolerance: int, time_limit: float, seed: int) -> None:
    faults = {
        "The coverage must be above 0, and at most 1.": not 0 < coverage <= 1,
        "The error rate must be from 0 to 1.": not 0 <= error_rate <= 1,
        "The tolerance must be from 0 to 1,000 steps.": not 0 <= tolerance <= 1000,
        "The time limit must be 0 seconds or more.": math.isnan(time_limit) or time_limit < 0,
        "The seed must be 0 or more.": seed < 0,
    }
    refuse_any(faults)


def list_in_words(coverage: float, error_rate: float) -> str:
    return (
        f"The attacker's list is simulated. It names {100 * coverage:g}% of people, and {100 * error_rate:g}% of its "
        "entries have someone else's area or known attributes."
    )


def read_truth(study: PublicStudy, records: TableSource | None) -> Records:
    if records is None and study.settings.records.file is None:
        raise InputError(f"{study.document.name} names no records. `audit` works from published tables alone.")
    if not (read := read_records(study, records)).people:
        raise InputError("The records count nobody.")
    return read


def _published(
    study: PublicStudy, truth: Histograms, release: TableSource | None, tables: list[str], levels: list[str]
) -> tuple[Published, list[str]]:
    if release is None:
        return publish(*choose_tables(study, tables, levels), truth), [
            "The tables are the true ones, with no protection."
        ]
    if not is_release(release) and is_tables(release):
        if tables or levels:
            raise InputError(
                "These tables are already chosen, and are attacked as they are. Leave out tables and levels."
            )
        return read_tables_of(study, release), list(filter(None, [protection_of(release).get("rule")]))
    compared = read_compared(study, release, None)
    if (counts := compared.counts.table(study.schema.detailed)) is None:
        raise InputError(f"{compared.name} does not have all the study's attributes and values.")
    layout, wanted = choose_tables(study, tables, levels)
    if (counts @ ~study.rules.possible).any() or any(len(bound.broken_in(counts)) for bound in study.rules.hard):
        rules = replace(study.rules, possible=np.ones_like(study.rules.possible), bounds=())
        layout = replace(layout, rules=rules)  # these counts do not keep them, so an attacker cannot lean on them
    about = f"The tables are those of {compared.name}. A proof of uniqueness is about its records, not the true ones."
    return publish(layout, wanted, counts), [about, *compared.notes]


def _given_list(
    attacker: Attacker, truth: Histograms, outside: TableSource, identifier: str | None, records: TableSource | None
) -> tuple[People, Outside]:
    if not identifier:
        return people_in(truth), read_list(attacker, outside, None)
    leaves, cells, labels = read_labelled(attacker.study, records, identifier, once=True)
    return People(leaves, cells), read_list(attacker, outside, labels)


def _write(folder: Path, found: Reconstruction, spread: pl.DataFrame | None, attacker: Attacker) -> None:
    labels, (places, classes, scores) = {"notice": NOTICE}, confidence(found, attacker.detail)
    attacker.study.as_frame(found.records).write_parquet(folder / RECONSTRUCTION, metadata=labels)
    ranked = found.equations.describe_places(places).with_columns(*attacker.detail.labels(classes), confidence=scores)
    ranked.sort("confidence", descending=True, maintain_order=True).write_parquet(folder / CONFIDENCE, metadata=labels)
    if spread is not None:
        spread.write_parquet(folder / VARIABILITY, metadata=labels)
