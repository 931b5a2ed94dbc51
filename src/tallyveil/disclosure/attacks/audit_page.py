"""The report of an audit."""

import polars as pl

from tallyveil.disclosure.attacks.attack_page import (
    solving_notes,
    tables_in_words,
    variability_exhibit,
)
from tallyveil.disclosure.attacks.findings import MOST_SHOWN, NOTICE, AuditFindings, SetFindings, worst_first
from tallyveil.report.pages import Exhibit, report_page, table_exhibit


def audit_page(findings: AuditFindings) -> str:
    parts, summary, sections = findings.parts, {}, {}
    for part in parts:
        name, where = (part.name, f" in {part.name}") if len(parts) > 1 else ("", "")
        summary[name] = list(part.in_short())
        sections[f"What do the hidden cells hold{where}?"] = _ranges(part)
        sections[f"Which records are certain{where}?"] = [] if part.doubts else _certain(part)
    notes = [
        *findings.notes,
        "A cell that has no row is unknown, not 0, except in a pivot table. Counts and amounts are never negative.",
        "A hidden cell that can vary may still say too much, if its range is narrow or an attacker knows more.",
        *dict.fromkeys(note for part in parts for note in solving_notes(part.found)),
    ]
    return report_page(
        "Audit",
        parts[0].found.published.study.settings.title or "Published tables",
        NOTICE,
        tables_in_words(parts[0].found.published)
        if len(parts) == 1
        else f"{len(parts)} sets of tables, audited apart.",
        {**summary, "How the tables were read": findings.reading.in_words},
        sections,
        notes,
    )


def _ranges(part: SetFindings) -> list[Exhibit]:
    cells = worst_first(part.cells).drop("table")
    cells = cells.select(name for name in cells.columns if name in ("low", "high") or cells[name].is_not_null().any())
    return _exhibits(
        "The narrowest ranges",
        "A blank label stands for all values, and a blank high for no limit. A sharp range has solutions at both "
        f"ends. cells.csv has all {len(part.cells):,}.",
        cells,
        cells.columns.index("figure") if len(cells) else 0,
    )


def _certain(part: SetFindings) -> list[Exhibit]:
    study = part.found.published.study
    certain = part.certain if study.tree.leaves > 1 else part.certain.drop(study.codes.name)
    exhibits = _exhibits(
        "Records in every solution",
        f"The rarest come first. certain.csv has all {len(certain):,} kinds.",
        certain.sort("count", maintain_order=True).head(MOST_SHOWN),
        certain.width - 1,
    )
    return (
        [*exhibits, variability_exhibit(part.found.published, part.variability)]
        if part.found.published.cells
        else exhibits
    )


def _exhibits(title: str, caption: str, table: pl.DataFrame, labels: int) -> list[Exhibit]:
    """Show the table with its figures unrounded, unless it is empty."""
    headings = {name: name for name in table.columns}
    return [table_exhibit(title, caption, table, headings, labels, exactly=True)] if len(table) else []
