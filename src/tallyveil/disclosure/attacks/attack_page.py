"""The findings of an attack, as figures, sentences and a page. The audit's report shares some of the wording."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypedDict

import numpy as np
import polars as pl

from tallyveil.assess.counts import SIZES, size_label
from tallyveil.disclosure.attacks import scoring
from tallyveil.disclosure.attacks.adversary import Attacker
from tallyveil.disclosure.attacks.reconstruct import Reconstruction
from tallyveil.disclosure.attacks.variability import in_figures
from tallyveil.disclosure.tables.classes import detail_of
from tallyveil.disclosure.tables.published import Published
from tallyveil.report import risk_charts
from tallyveil.report.pages import Exhibit, report_page, table_exhibit

NOTICE = "Confidential: as sensitive as the records themselves, and so are the files beside this page. Do not publish."
NO_PROOF = "An attack that fails is no proof of safety: a better one, or other outside data, may do more."
BASELINES = (
    "The modal guess gives everyone the commonest value of their area in the reconstruction, and the proportional "
    'guess that of a random neighbour. "No tables" deals the region\'s true records out among the areas at random. '
    "By its nature the modal guess is nearly always wrong about people unlike their neighbours."
)
LINK_COLUMNS = {
    "people": "People",
    "guess": "Guess",
    "listed": "Listed",
    "putative_rate": "Putative, %",
    "confirmed_rate": "Confirmed, %",
    "precision": "Precision, %",
}


class AttackFigures(TypedDict):
    report: str
    notice: str
    summary: list[str]
    records: int
    reconstructed: int
    cells: int
    cells_not_reproduced: int
    agreement: list[dict[str, Any]]
    variability: dict[str, float] | None
    linkage: list[dict[str, Any]]
    ranking: list[dict[str, Any]]


@dataclass(frozen=True)
class AttackFindings:
    attacker: Attacker
    found: Reconstruction
    people: int
    agreement: pl.DataFrame
    linkage: pl.DataFrame
    variability: pl.DataFrame | None
    ranking: pl.DataFrame

    def figures(self, report: Path) -> AttackFigures:
        return {
            "report": str(report),
            "notice": NOTICE,
            "summary": list(self.in_short()),
            "records": self.people,
            "reconstructed": int(self.found.records.sum()),
            "cells": self.found.published.cells,
            "cells_not_reproduced": self.found.missed,
            "agreement": self.agreement.to_dicts(),
            "variability": None if self.variability is None else in_figures(self.variability),
            "linkage": self.linkage.to_dicts(),
            "ranking": self.ranking.to_dicts(),
        }

    def in_short(self) -> Iterator[str]:
        units = self.attacker.study.settings.privacy.units
        agreement = self.agreement.rows_by_key("guess", named=True, unique=True)
        found, blind = agreement[scoring.ATTACK], agreement[scoring.NO_TABLES]
        yield fit_in_words(self.found)
        near = f", {found['within_tolerance']:.1f}% {self.nearness}" if self.nearness else ""
        yield (
            f"It matches {found['exact']:.1f}% of {units} exactly{near}, and {found['at_detail']:.1f}% at the detail "
            f"of the tables. Guessing with no tables matches {blind['exact']:.1f}% exactly."
        )
        if self.variability is not None:
            yield variability_in_words(self.found.published, self.variability)
        rows = self.linkage.rows_by_key(["people", "guess"], named=True, unique=True)
        for group, who in (
            (scoring.EVERYONE, f"all listed {units}"),
            (scoring.EXPOSED, "those unlike their neighbours and alone in what is known"),
        ):
            if (own := rows.get((group, scoring.ATTACK))) and own["listed"]:
                sentence = f"Of {who}, {own['putative_rate']:.1f}% are linked to a record"
                if own["confirmed"] is None:
                    yield f"{sentence}. With no identifier, no link can be confirmed."
                elif own["precision"] is None:
                    yield f"{sentence}."
                else:
                    modal, drawn = (rows[group, guess]["precision"] for guess in (scoring.MODAL, scoring.PROPORTIONAL))
                    yield (
                        f"{sentence}, and {own['precision']:.1f}% of those links are right. The modal guess gets "
                        f"{modal:.1f}% right, and the proportional guess {drawn:.1f}%."
                    )

    @property
    def nearness(self) -> str:
        """The matching tolerance in words, or "" if it applies to no published attribute."""
        ordered, steps = self.attacker.ordered, self.attacker.tolerance
        if not (ordered and steps and ordered in self.attacker.detail.covered):
            return ""
        return f"within {steps} {'steps' if steps > 1 else 'step'} of {ordered.name}"


def attack_page(findings: AttackFindings, notes: Sequence[str]) -> str:
    published, attacker = findings.found.published, findings.attacker
    covered = ", ".join(variable.name for variable in attacker.detail.covered) or "nothing else"
    near = {"within_tolerance": findings.nearness.capitalize() + ", %"} if findings.nearness else {}
    agreement = table_exhibit(
        "Agreement with the true records",
        f"Each guessed record is matched to at most one true one in its area, on {covered}. "
        f"The tables' detail is {attacker.detail.in_words()}.",
        findings.agreement,
        {"guess": "Guess", "exact": "Exact, %", **near, "at_detail": "At the tables' detail, %"},
        1,
    )
    ranking = Exhibit(
        "The records that the attacker is surest of",
        "Distinct records are ranked by how surely the tables imply them, or merely by how common their "
        "kind is. The curve is the share of those ranked so far that really occur in their area.",
        findings.ranking,
        risk_charts.match_rates(findings.ranking),
    )
    certainty = [] if findings.variability is None else [variability_exhibit(published, findings.variability)]
    sections = {
        "Who can be re-identified?": list(_linkage(findings)),
        "How much of the file comes back?": [agreement],
        "How sure can the attacker be?": [*certainty, ranking] if len(findings.ranking) else certainty,
    }
    notes = [*notes, attacker.in_words(), BASELINES, *solving_notes(findings.found), NO_PROOF]
    title, summary = attacker.study.settings.title, {"": list(findings.in_short())}
    return report_page("Attack report", title, NOTICE, tables_in_words(published), summary, sections, notes)


def _linkage(findings: AttackFindings) -> Iterator[Exhibit]:
    guesses = [scoring.ATTACK, scoring.MODAL, scoring.PROPORTIONAL, scoring.NO_TABLES, scoring.OWN_GUESS]
    shown = findings.linkage.filter(
        pl.col("guess").is_in(guesses), pl.col("people").is_in([scoring.EVERYONE, scoring.UNLIKE, scoring.EXPOSED])
    ).drop_nulls("precision")
    if len(shown):
        yield Exhibit(
            "How often a link is right",
            "What matters is the reconstruction's lead over the guesses. People who are unlike their neighbours are "
            "outside the commonest group of their area. Those alone also share what is known with nobody there.",
            shown,
            risk_charts.precisions(shown),
        )
    yield table_exhibit(
        "Linkage",
        "A putative link gives a listed person a record. It is confirmed if the entry and the record's sensitive "
        'values are both right. Precision is confirmed over putative. "Claimed" people are chosen from the '
        "reconstruction, as an attacker could, and the other groups from the truth.",
        findings.linkage,
        LINK_COLUMNS,
        2,
    )


def fit_in_words(found: Reconstruction) -> str:
    cells, missed = found.published.cells, found.missed
    if not missed and not found.contradictory.any() and not found.draws[0].fits.all():
        return (
            "Time ran out before any records were found that fit every figure, so the tables may contradict each other."
        )
    fit = f"all but {missed:,} of the {cells:,}" if missed else f"all {cells:,}"
    clash = " Where the tables contradict each other it is only a best fit." if found.contradictory.any() else ""
    return f"A reconstruction of {found.records.sum():,} records fits {fit} published cells.{clash}"


def variability_in_words(published: Published, table: pl.DataFrame) -> str:
    own, units = in_figures(table), published.study.settings.privacy.units
    least, most, unknown = f"{own['at_least']:.1f}%", f"{own['at_most']:.1f}%", own["unknown_areas"]
    share = least if least == most else f"from {least} to {most}"
    caution = f" For {unknown:,} it is unknown, which does not mean safe." if unknown else ""
    return (
        f"Only one set of records fits in {own['unique_areas']:,} of {own['areas']:,} populated areas, which hold "
        f"{own['unique_records']:,} {units}.{caution} Solution variability is {share}."
    )


def variability_exhibit(published: Published, table: pl.DataFrame) -> Exhibit:
    sized = table.filter(pl.col("count") > 0)
    sized = sized.with_columns(size=np.searchsorted(SIZES, sized["count"], side="right") - 1).sort("size")
    rows = [
        {"size": size_label(size), **in_figures(own)} for (size,), own in sized.group_by("size", maintain_order=True)
    ]
    headings = {
        "size": "Size",
        "areas": "Areas",
        "unique_areas": "Proved unique",
        "unknown_areas": "Unknown",
        "exact_areas": "Variability exact",
        "at_least": "At least, %",
        "at_most": "At most, %",
    }
    caption = (
        "The largest share of an area's records that could be wrong, given the tables. At 0 the reconstruction is "
        f"certain. Records count as the same if they agree on {detail_of(published).in_words()}."
    )
    return table_exhibit(
        "Solution variability", caption, pl.DataFrame([*rows, {"size": "all", **in_figures(table)}]), headings, 1
    )


def tables_in_words(published: Published) -> str:
    each = (f"{len(grid.questions):,} for each {grid.kind}" for grid in published.grids)
    if not published.cells:
        return f"{len(published.statistics):,} published sums, means or medians, and no counts."
    return f"{published.cells:,} published cells" + (
        f": {', '.join(each)}." if published.study.tree.leaves > 1 else "."
    )


def solving_notes(found: Reconstruction) -> Iterator[str]:
    equations = found.equations
    if equations.left_out:
        yield f"Tables by {', '.join(equations.left_out)} tied too many unknowns together, and were not used."
    if unmentioned := [v.name for v in equations.classes.schema.attributes if v not in equations.classes.covered]:
        yield f"No table covers {', '.join(unmentioned)}. The reconstruction gives everyone the first possible value."
