"""The findings of an audit, as figures and sentences."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple, TypedDict

import numpy as np
import polars as pl

from tallyveil.arrays import Histograms, entries_of
from tallyveil.disclosure.attacks.attack_page import (
    fit_in_words,
    variability_in_words,
)
from tallyveil.disclosure.attacks.proofs import (
    CONTRADICTED,
    EXPOSED,
    UNKNOWN,
    VARIES,
    without_totals,
)
from tallyveil.disclosure.attacks.reconstruct import Reconstruction
from tallyveil.disclosure.attacks.variability import in_figures
from tallyveil.disclosure.tables.classes import detail_of

MOST_SHOWN = 100


SOURCE = "published_in"


FIGURES = ("figure", "shown", "low", "high", "finding", "sharp", "count")  # the columns that come after the labels


NO_TOTAL = (
    "No total was found that bears on {count:,} of the hidden cells. If the table has one, name its label with "
    "--total (total= in Python). If a total is published elsewhere, audit both tables together."
)


MISREAD = (
    "If a label is a subtotal, name it with --total. If a total is really a category, name it with --not-total. If the "
    "counts were rounded, give --within. In Python these are total=, not_total= and within=."
)


NOTICE = "Confidential: worked out from published tables, but it may show what they were meant to hide. Do not publish."


class AuditFigures(TypedDict):
    report: str | None
    summary: list[str]
    contradictions: list[str]
    doubts: list[str]
    cells: int
    cells_not_reproduced: int
    in_doubt: int
    exposed: int
    varies: int
    unknown: int
    narrowest: list[dict[str, Any]]
    reconstructed: int
    certain_records: int
    variability: dict[str, float]
    solutions: int | None
    all_solutions: bool | None
    tables: list[dict[str, Any]]
    without_tables: list[str]


class HowRead(NamedTuple):
    """How the tables were read."""

    in_words: list[str]
    tables: list[dict[str, Any]]
    without_tables: list[str]  # the sheets in which no table was found


@dataclass(frozen=True)
class SetFindings:
    """The findings for one set of tables that count the same records."""

    name: str
    found: Reconstruction
    contradictions: list[str]
    cells: pl.DataFrame
    certain: pl.DataFrame
    variability: pl.DataFrame
    solutions: tuple[list[Histograms], bool] | None  # some solutions, and whether those are all
    doubts: tuple[str, ...] = ()  # reasons to think that the tables were misread

    def doubting(self, doubts: list[str]) -> SetFindings:
        """Change "varies" to "unknown" for a cell that no total bears on, and for all if tables may be misread."""
        doubts = [*doubts, MISREAD] if self.contradictions and self.found.published.study.tree.leaves == 1 else doubts
        varies = (self.cells["finding"] == VARIES).to_numpy()
        if not varies.any():
            return replace(self, doubts=tuple(doubts)) if self.contradictions else self
        is_alone = varies & without_totals(self.found.published)
        is_unsure = pl.lit(pl.Series(varies if doubts else is_alone))
        cells = self.cells.with_columns(
            finding=pl.when(is_unsure).then(pl.lit(UNKNOWN)).otherwise("finding"), sharp=pl.col("sharp") & ~is_unsure
        )
        no_total = [NO_TOTAL.format(count=is_alone.sum())] if is_alone.any() else []
        return replace(self, cells=cells, doubts=(*doubts, *no_total))

    def listing(self) -> pl.DataFrame | None:
        """List the solutions, with a row for each kind of record in each."""
        if self.solutions is None:
            return None
        solutions, equations = self.solutions[0], self.found.equations
        places, classes, counts = entries_of(*solutions)
        numbers = pl.Series("solution", np.arange(1, len(solutions) + 1).repeat([each.nnz for each in solutions]))
        labels = [*equations.describe_places(places), *equations.classes.labels(classes)]
        return pl.DataFrame([numbers, *labels, pl.Series("count", counts)])

    def in_short(self) -> Iterator[str]:
        yield from (f"Contradiction: {each[0].lower()}{each[1:]}" for each in self.contradictions)
        exposed, unknown = count(self.cells, EXPOSED), count(self.cells, UNKNOWN)
        examined = len(self.cells) - count(self.cells, CONTRADICTED)
        if unknown and not exposed:
            yield (
                f"For {unknown:,} of {examined:,} hidden or inexact cells it is unknown whether they can be worked "
                "out, which does not mean safe."
            )
        elif examined:
            rest = f" For {unknown:,} it is unknown, which does not mean safe." if unknown else ""
            yield f"{exposed:,} of {examined:,} hidden or inexact cells can be worked out exactly.{rest}"
        elif not self.contradictions:
            yield "No count or sum is hidden or inexact, so there is none to work out."
        yield from self.doubts
        if self.doubts or self.found.contradictory.all():
            return
        if self.found.published.cells:
            yield from self._records_in_words()
        else:
            yield (
                f"The tables have {len(self.found.published.statistics):,} sums, means or medians and no counts, "
                "so they prove nothing about how many records there are."
            )

    def _records_in_words(self) -> Iterator[str]:
        yield fit_in_words(self.found)
        yield f"{self.certain['count'].sum():,} records are proved to be in every solution."
        if self.found.published.study.tree.leaves > 1 or not self.solutions:
            yield variability_in_words(self.found.published, self.variability)
        if self.solutions and (number := len(self.solutions[0])):
            sets = "1 set of records fits" if number == 1 else f"{number:,} sets of records fit"
            is_finer = len(self.found.equations.classes) > len(detail_of(self.found.published))
            detail = ", in the finer detail of those for larger areas" if is_finer else ""
            yield f"{'Exactly' if self.solutions[1] else 'At least'} {sets} the tables{detail}."


@dataclass(frozen=True)
class AuditFindings:
    parts: list[SetFindings]  # one for each group of tables that was audited apart
    reading: HowRead
    notes: list[str]

    def joined(self, frames: Iterable[pl.DataFrame | None]) -> pl.DataFrame:
        """Stack one frame from each part. If there are several parts, a first column names each row's part."""
        pairs = [(part, frame) for part, frame in zip(self.parts, frames, strict=True) if frame is not None]
        if len(self.parts) == 1:
            return pairs[0][1]
        named = [frame.select(pl.lit(part.name).alias(SOURCE), pl.all()).head(len(frame)) for part, frame in pairs]
        last = [name for name in named[0].columns if all(name in frame for frame in named) and name in FIGURES]
        return pl.concat(named, how="diagonal_relaxed").select(pl.exclude(last), *last)

    @property
    def cells(self) -> pl.DataFrame:
        return self.joined(part.cells for part in self.parts)

    def in_short(self) -> Iterator[str]:
        for part in self.parts:
            if len(self.parts) > 1:
                yield f"{part.name}:"
            yield from part.in_short()
        yield from self.reading.in_words

    def figures(self, report: Path | None) -> AuditFigures:
        parts, cells = self.parts, self.cells
        solutions = parts[0].solutions if len(parts) == 1 else None
        return {
            "report": str(report) if report else None,
            "summary": list(self.in_short()),
            "contradictions": [each for part in parts for each in part.contradictions],
            "doubts": list(dict.fromkeys(each for part in parts for each in part.doubts)),
            "cells": sum(part.found.published.cells for part in parts),
            "cells_not_reproduced": sum(part.found.missed for part in parts),
            "in_doubt": len(cells),
            "exposed": count(cells, EXPOSED),
            "varies": count(cells, VARIES),
            "unknown": count(cells, UNKNOWN),
            "narrowest": worst_first(cells).to_dicts(),
            "reconstructed": sum(int(part.found.records.sum()) for part in parts),
            "certain_records": sum(int(part.certain["count"].sum()) for part in parts),
            "variability": in_figures(self.joined(part.variability for part in parts)),
            "solutions": len(solutions[0]) if solutions else None,
            "all_solutions": solutions[1] if solutions else None,
            "tables": self.reading.tables,
            "without_tables": self.reading.without_tables,
        }


def count(cells: pl.DataFrame, status: str) -> int:
    return int((cells["finding"] == status).sum())


def worst_first(cells: pl.DataFrame) -> pl.DataFrame:
    rank = pl.col("finding").cast(pl.Enum([EXPOSED, UNKNOWN, VARIES, CONTRADICTED]))
    return cells.sort(rank, pl.col("high") - pl.col("low"), nulls_last=True, maintain_order=True).head(MOST_SHOWN)
