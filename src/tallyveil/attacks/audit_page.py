"""The report of an audit."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import polars as pl

from tallyveil.attacks.attack_page import (
    fit_in_words,
    solving_notes,
    tables_in_words,
    variability_exhibit,
    variability_in_words,
)
from tallyveil.attacks.auditor import CONTRADICTED, EXPOSED, UNKNOWN, VARIES
from tallyveil.attacks.reconstruct import Reconstruction
from tallyveil.attacks.variability import in_figures
from tallyveil.report.pages import report_page
from tallyveil.report.parts import Exhibit, table_exhibit
from tallyveil.tables.classes import detail_of

NOTICE = "Confidential: worked out from published tables, but it may show what they were meant to hide. Do not publish."
MOST_SHOWN = 100


@dataclass(frozen=True)
class AuditFindings:
    found: Reconstruction
    missed: int
    contradictions: list[str]
    cells: pl.DataFrame
    certain: pl.DataFrame
    variability: pl.DataFrame
    solutions: tuple[int, bool] | None  # how many were listed, and whether those are all
    notes: list[str]

    def count(self, status: str) -> int:
        return int((self.cells["finding"] == status).sum())

    @property
    def worst_first(self) -> pl.DataFrame:
        rank = pl.col("finding").cast(pl.Enum([EXPOSED, UNKNOWN, VARIES, CONTRADICTED]))
        return self.cells.sort(rank, pl.col("high") - pl.col("low"), nulls_last=True, maintain_order=True).head(
            MOST_SHOWN
        )

    def figures(self) -> dict[str, Any]:
        return {
            "summary": list(self.in_short()),
            "contradictions": self.contradictions,
            "cells": self.found.equations.published.cells,
            "cells_not_reproduced": self.missed,
            "in_doubt": len(self.cells),
            **{status: self.count(status) for status in (EXPOSED, VARIES, UNKNOWN)},
            "narrowest": self.worst_first.to_dicts(),
            "reconstructed": int(self.found.records.sum()),
            "certain_records": int(self.certain["count"].sum()),
            "variability": in_figures(self.variability),
            "solutions": self.solutions and self.solutions[0],
            "all_solutions": self.solutions and self.solutions[1],
        }

    def in_short(self) -> Iterator[str]:
        published = self.found.equations.published
        yield from (f"Contradiction: {each[0].lower()}{each[1:]}" for each in self.contradictions)
        if examined := len(self.cells) - self.count(CONTRADICTED):
            unknown = f" For {self.count(UNKNOWN):,} it is unknown, which does not mean safe." * bool(
                self.count(UNKNOWN)
            )
            yield f"{self.count(EXPOSED):,} of {examined:,} hidden or inexact cells can be worked out exactly.{unknown}"
        if published.cells and not self.found.contradictory.all():
            yield fit_in_words(self.found, self.missed)
            yield f"{self.certain['count'].sum():,} records are proved to be in every solution."
            if published.study.tree.leaves > 1 or not self.solutions:
                yield variability_in_words(published, self.variability)
            if self.solutions and self.solutions[0]:
                count, is_all = self.solutions
                sets = "1 set of records fits" if count == 1 else f"{count:,} sets of records fit"
                is_finer = len(self.found.equations.classes) > len(detail_of(published))
                detail = ", in the finer detail of those for larger areas" * is_finer
                yield f"{'Exactly' if is_all else 'At least'} {sets} the tables{detail}."


def audit_page(findings: AuditFindings) -> str:
    published = findings.found.equations.published
    cells = findings.worst_first.drop("table")
    cells = cells.select(name for name in cells.columns if name in ("low", "high") or cells[name].is_not_null().any())
    certain = findings.certain if published.study.tree.leaves > 1 else findings.certain.drop(published.study.codes.name)
    sections = {
        "What do the hidden cells hold?": _first(
            "The narrowest ranges",
            "A blank label stands for all values, and a blank high for no limit. A sharp range has solutions at both "
            f"ends. cells.csv has all {len(findings.cells):,}.",
            cells,
            cells.columns.index("figure") if len(cells) else 0,
        ),
        "Which records are certain?": [
            *_first(
                "Records in every solution",
                f"The rarest come first. certain.csv has all {len(certain):,} kinds.",
                certain.sort("count", maintain_order=True).head(MOST_SHOWN),
                certain.width - 1,
            ),
            *[variability_exhibit(published, findings.variability)] * bool(published.cells),
        ],
    }
    notes = [
        *findings.notes,
        "A cell that has no row is unknown, not 0. Counts and amounts are never negative.",
        "A hidden cell that can vary may still say too much, if its range is narrow or an attacker knows more.",
        *solving_notes(findings.found),
    ]
    return report_page(
        "Audit",
        published.study.settings.title or "Published tables",
        NOTICE,
        tables_in_words(published),
        {"": list(findings.in_short())},
        sections,
        notes,
    )


def _first(title: str, caption: str, table: pl.DataFrame, labels: int) -> list[Exhibit]:
    return (
        [table_exhibit(title, caption, table, {name: name for name in table.columns}, labels, exactly=True)]
        if len(table)
        else []
    )
