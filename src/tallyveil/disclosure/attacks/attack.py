"""The `attack` function: reconstruction from published tables, and then re-identification by linkage.

It follows Abowd et al. (2025), "A Simulated Reconstruction and Reidentification Attack on the 2010 U.S. Census".
"""

import json
from collections.abc import Sequence
from dataclasses import dataclass, replace
from os import PathLike
from pathlib import Path

import numpy as np
import polars as pl

from tallyveil.arrays import Histograms
from tallyveil.disclosure.attacks.adversary import (
    Attacker,
    People,
    attacker_for,
    people_in,
    read_list,
    simulated_list,
)
from tallyveil.disclosure.attacks.attack_page import NOTICE, AttackFigures, AttackFindings, attack_page
from tallyveil.disclosure.attacks.reconstruct import Reconstruction, reconstruct
from tallyveil.disclosure.attacks.scoring import Scorer, confidence, ranking
from tallyveil.disclosure.attacks.shown_counts import is_published_tables, read_compared
from tallyveil.disclosure.attacks.variability import solution_variability
from tallyveil.disclosure.tables.classes import detail_of
from tallyveil.disclosure.tables.own_tables import in_declared_order, read_tables_of, with_every_row
from tallyveil.disclosure.tables.published import Published, publish
from tallyveil.disclosure.tables.selection import choose_tables
from tallyveil.errors import InputError, refuse_any
from tallyveil.files.publishing import private_folder
from tallyveil.files.reader import TableSource
from tallyveil.progress import progress_bar
from tallyveil.records.loading import Records, read_labelled, read_records
from tallyveil.releases.stored import protection_of
from tallyveil.report.notebook import summary_html
from tallyveil.study.public import PublicStudy, StudySource, load_study, records_of
from tallyveil.study.validation import listed

RECONSTRUCTION, VARIABILITY, CONFIDENCE = "reconstruction.parquet", "variability.parquet", "confidence.parquet"
REPORT, FIGURES = "attack.html", "attack.json"
DRAWS, SECONDS = 10, 120.0


@dataclass(frozen=True)
class Attack:
    """The result of `attack`, which is confidential. `figures` is the content of `attack.json` in `folder`."""

    folder: Path
    figures: AttackFigures

    @property
    def report(self) -> Path:
        return self.folder / REPORT

    @property
    def reconstruction(self) -> pl.DataFrame:
        return pl.read_parquet(self.folder / RECONSTRUCTION, glob=False)

    def _repr_html_(self) -> str:
        facts = {"Notice": NOTICE, "Summary": " ".join(self.figures["summary"]), "Report": self.report}
        return summary_html("Attack", facts)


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
    """Publish tables, reconstruct records from them alone, and link those records to a list of named people.

    Args:
        study: A `Study`, the path of a study, or its settings.
        out: A new folder for the report and the reconstruction, which are as confidential as the records.
        tables: The tables to publish. The default is those under `[publish]`.
        levels: The kinds of area to publish them for.
        release: A `Release`, its folder, the output of `protect` or a table of counts, in place of the truth.
        outside: The attacker's list of named people. By default it is simulated from the records.
        identifier: The column that names people in both `outside` and the records.
        coverage: The share of people on a simulated list.
        error_rate: The share of a simulated list's entries that are wrong.
        tolerance: By how many steps an ordered attribute, such as age, may differ in a match.
        variability: Whether to prove how much other solutions can differ from the reconstruction.
        time_limit: Seconds of solving for each stage.
        seed: Seeds the attacker's random choices.
        areas: The public list of areas, in place of the study's.
        records: The confidential records, in place of the study's.
        progress: Show progress on standard error.

    Raises:
        InputError: An option is faulty, the study has no records, or the tables are too large to solve.

    Examples:
        >>> tv.attack(tv.Study.example(), "out", tables="detailed").figures["agreement"][0]["exact"]
        100.0
    """
    records = records_of(study, records)
    check_attacker(coverage, error_rate, tolerance, time_limit, seed)
    if outside is None and identifier:
        raise InputError("`identifier=` goes with an outside list. Give one as `outside=`.")
    if outside is not None and (coverage, error_rate) != (1, 0):
        raise InputError("`coverage=` and `error_rate=` describe a simulated list, so they cannot go with `outside=`.")
    with private_folder(out) as folder:
        with progress_bar("Publishing", None, progress):
            loaded = in_declared_order(load_study(study, areas))
            if release is not None and is_published_tables(release):
                loaded = with_every_row(loaded)
            truth = read_truth(loaded, records).truth
            published, notes = _tables_to_attack(loaded, truth, release, listed(tables), listed(levels))
            attacker, rng = attacker_for(loaded, detail_of(published), tolerance), np.random.default_rng(seed)
            if identifier:
                leaves, cells, identifiers = read_labelled(loaded, records, identifier, once=True)
                people = People(leaves, cells)
            else:
                people, identifiers = people_in(truth), None
            if outside is None:
                named = simulated_list(attacker, people, coverage, error_rate, rng)
                notes.append(list_in_words(coverage, error_rate))
            else:
                named = read_list(attacker, outside, identifiers)
                notes.append("The attacker's list is the one given.")
        with progress_bar("Reconstructing", None, progress):
            found = reconstruct(published, DRAWS, seed, time_limit)
        with progress_bar("Looking for other solutions", None, progress and variability):
            by_place = solution_variability(found, time_limit) if variability else None
        with progress_bar("Linking", None, progress):
            scorer = Scorer(attacker, people, named, seed)
            guesses, place_of = scorer.guesses(found.records), found.equations.place_of
            proved = None if by_place is None else by_place["unique"].fill_null(False).to_numpy()[place_of]
            agreement, linkage = scorer.agreement(guesses), scorer.linkage(guesses, attacker.detail, proved)
            ranked = ranking(found, attacker.detail, truth, rng)
            findings = AttackFindings(attacker, found, int(truth.sum()), agreement, linkage, by_place, ranked)
        with progress_bar("Writing", None, progress):
            figures = findings.figures(folder / REPORT)
            _write_tables(folder, found, by_place, attacker)
            (folder / REPORT).write_text(attack_page(findings, notes), encoding="utf-8")
            (folder / FIGURES).write_text(json.dumps(figures, indent=2), encoding="utf-8")
    return Attack(folder, figures)


def check_attacker(coverage: float, error_rate: float, tolerance: int, time_limit: float, seed: int) -> None:
    faults = {
        "The coverage must be above 0, and at most 1.": not 0 < coverage <= 1,
        "The error rate must be from 0 to 1.": not 0 <= error_rate <= 1,
        "The tolerance must be from 0 to 1,000 steps.": not 0 <= tolerance <= 1000,
        "The time limit must be 0 seconds or more.": not time_limit >= 0,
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


def _tables_to_attack(
    study: PublicStudy, truth: Histograms, release: TableSource | None, tables: list[str], levels: list[str]
) -> tuple[Published, list[str]]:
    """Return the tables that the attacker sees, and notes for the report on where they came from."""
    if release is None:
        about = "The tables are the true ones, with no protection."
        return publish(*choose_tables(study, tables, levels), truth), [about]
    if is_published_tables(release):
        if tables or levels:
            raise InputError("Published tables are attacked as they are. Leave out `tables=` and `levels=`.")
        return read_tables_of(study, release), list(filter(None, [protection_of(release).get("rule")]))
    compared = read_compared(study, release, None)
    if (counts := compared.counts.table(study.schema.detailed)) is None:
        raise InputError(f"{compared.name} does not have all the study's attributes and values.")
    layout, wanted = choose_tables(study, tables, levels)
    if (counts @ ~study.rules.possible).any() or any(len(bound.broken_in(counts)) for bound in study.rules.hard):
        # These counts break the study's structural zeros or bounds, so the attacker cannot rely on those.
        rules = replace(study.rules, possible=np.ones_like(study.rules.possible), bounds=())
        layout = replace(layout, rules=rules)
    about = f"The tables are those of {compared.name}. A proof of uniqueness is about its records, not the true ones."
    return publish(layout, wanted, counts), [about, *compared.notes]


def _write_tables(folder: Path, found: Reconstruction, variability: pl.DataFrame | None, attacker: Attacker) -> None:
    labels, (places, classes, scores) = {"notice": NOTICE}, confidence(found, attacker.detail)
    attacker.study.as_frame(found.records).write_parquet(folder / RECONSTRUCTION, metadata=labels)
    ranked = found.equations.describe_places(places).with_columns(*attacker.detail.labels(classes), confidence=scores)
    ranked.sort("confidence", descending=True, maintain_order=True).write_parquet(folder / CONFIDENCE, metadata=labels)
    if variability is not None:
        variability.write_parquet(folder / VARIABILITY, metadata=labels)
