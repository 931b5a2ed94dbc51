"""Decide which labels are totals: from their wording, from the user's hints, or because the figures add up."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np
import polars as pl

from tallyveil.disclosure.tables.layouts import words
from tallyveil.disclosure.tables.layouts.arithmetic import (
    IS_SHOWN,
    LABEL,
    LEAST,
    LINE,
    MOST,
    TOLERANCE,
    Outline,
    evidence_for_totals,
    lines_of,
    outline_of,
)
from tallyveil.disclosure.tables.layouts.found_table import FoundTable, Hints, determines, key_of, quoted
from tallyveil.disclosure.tables.layouts.matching import compare
from tallyveil.errors import InputError

HOW_TO_NAME = "Name it with --total if it is one, or with --not-total if it is not (total= or not_total= in Python)."


def find_totals(table: FoundTable, hints: Hints) -> None:
    """Blank the label of each total, and record any other label that may be one."""
    for step in (_mark_stated, _split_breakdowns, _mark_proved):
        for column in list(table.labels):
            if column in table.labels:  # An earlier step may have dropped it.
                step(table, column, hints)
    for column in list(table.labels):
        if parts := [label for label in table.values(column) if re.search(words.PART, label) and not hints.study]:
            table.doubts.append(
                f"In {table.name}, {quoted(parts)} was read as a category beside the others, but seems to be part of "
                "one. Move it to a column of its own."
            )
        if table.frame[column].is_null().all() and not (hints.study and column in ("level", "area")):
            table.drop(column)
        elif table.frame[column].has_nulls() and not any(total["column"] == column for total in table.totals):
            table.note_totals(column, [""], "blank")


def find_totals_under(table: FoundTable, column: str, hints: Hints) -> None:
    """Find the totals in one column that was added after `find_totals` ran."""
    _mark_stated(table, column, hints)
    _mark_proved(table, column, hints)


def doubts_about_totals(table: FoundTable, others: Sequence[FoundTable]) -> Iterator[str]:
    """Yield a doubt about each possible total, unless another table of the same records gives a different total."""
    for column, labels in table.possible_totals.items():
        remaining = []
        for label in labels:
            trial = replace(table, sheet=table.sheet.filter(pl.col(column) == label))
            trial.update(pl.lit(None, pl.String).alias(column))
            if not compare(trial, others).disagreements:
                remaining.append(label)
        if remaining:
            yield (
                f'In {table.name}, {quoted(remaining)} under "{column}" could be a total of the other labels. '
                + HOW_TO_NAME
            )


def _mark_stated(table: FoundTable, column: str, hints: Hints) -> None:
    """Mark the totals that are known from their wording or from the user's hints."""
    labels = table.values(column)
    said, named = words.said_totals(labels, column, hints), words.among(labels, hints.totals)
    if len(said) > 1 and "ALL" in said and "ALL" not in named:  # Beside another total, ALL is a kind of leukaemia.
        said.remove("ALL")
    if hints.study is None:
        kept = words.categories(labels, column, hints)
        said += [each for each in labels if re.search(words.SUBTOTAL, each) and each not in said and each not in kept]
    if not said:
        return
    for label in said:
        table.note_totals(column, [label], "named" if label in named else "words")
    lines = lines_of(table, column, table.others(column))
    own = lines.filter(pl.col(LABEL).is_in(said) | pl.col(LABEL).is_null())
    is_only_total = own.unique([LINE, LEAST])[LINE].is_unique().all()
    is_exceeded = any(not _covers(lines, label, said) for label in said)
    is_plain = hints.study is not None or (is_only_total and not is_exceeded)
    if is_plain or not _mark_subtotals(table, column, said, hints):
        _blank(table, column, said)  # If a sum then fails, the audit will name it.


def _covers(lines: pl.DataFrame, total: str, said: list[str]) -> bool:
    rows = lines.filter((pl.col(LABEL) == total) | ~pl.col(LABEL).is_in(said))
    return any(each.label == total and each.covers for each in evidence_for_totals(rows))


def _mark_proved(table: FoundTable, column: str, hints: Hints) -> None:
    """Mark the totals that the figures prove.

    A column such as "kind of area" can put a total in a line of its own, so lines are also formed without such columns.
    """
    labels = table.values(column)
    kept = words.categories(labels, column, hints)
    if len(kept) == len(labels) or (hints.study and column not in hints.declared):
        return
    doubted = list[str]()
    for keys in dict.fromkeys([tuple(table.others(column)), tuple(_crossing(table, column))]):
        lines = lines_of(table, column, list(keys))
        lines = lines.filter(~pl.col(LABEL).is_null().any().over(LINE))
        found = [each for each in evidence_for_totals(lines) if each.is_plausible and each.label not in kept]
        proved = [each.label for each in found if each.is_proved]
        table.note_totals(column, proved, "arithmetic")
        _blank(table, column, proved)
        doubted += [each.label for each in found if each.fits] or [each.label for each in found]
        kept |= set(lines.filter(pl.len().over(LINE) > 1)[LABEL])  # These have been tested in a line already.
        if table.frame[column].has_nulls():
            break
    if hints.study is None and not table.frame[column].has_nulls():
        _mark_subtotals(table, column, [], hints)
    if not (doubted_still := [label for label in table.values(column) if label in doubted]):
        return
    if hints.study is not None:
        raise InputError(
            f'{table.name}: {column} is "{doubted_still[0]}", which the study does not declare. If it is a total, '
            "name it with `total=`."
        )
    table.possible_totals[column] = doubted_still


def _crossing(table: FoundTable, column: str) -> list[str]:
    """Return the other label columns, except those that only group this column's labels."""
    return [name for name in table.others(column) if not determines(table.frame, column, name)]


def _blank(table: FoundTable, column: str, totals: list[str]) -> None:
    """Blank these labels, and any label that a grouping column keeps for the total row, such as "Country"."""
    if not totals:
        return
    is_total = pl.col(column).is_in(totals)
    for name in table.others(column):
        groups = table.frame.filter(~is_total)[name].drop_nulls().unique()
        strays = table.frame.filter(is_total & ~pl.col(name).is_in(groups.implode()))[name].unique()
        has_own = table.frame.filter(is_total)[name].n_unique() == 1
        if len(strays) == 1 and has_own and determines(table.frame.filter(~is_total), column, name):
            table.update(pl.when(~is_total.fill_null(False)).then(name).alias(name))
    table.update(pl.when(~is_total).then(column).alias(column))


def _mark_subtotals(table: FoundTable, column: str, said: list[str], hints: Hints) -> bool:
    """Try to read the column as subtotals with their parts, and return whether that succeeded."""
    if len(table.values(column)) < 2:  # A lone label has no parts.
        return False
    lines = lines_of(table, column, _crossing(table, column))
    plain = words.total_words(said, column)
    grand = next(iter(plain or [label for label in said if len(said) == 1 or _covers(lines, label, said)]), None)
    subtotals = [label for label in said if label != grand]
    if grand and table.frame[column].has_nulls() and not plain:
        grand, subtotals = None, said
    outline = outline_of(lines, subtotals, grand)
    if grand and not subtotals and not outline.is_convincing:  # The total may cover only some of the labels.
        outline = outline_of(lines, [], None)
        outline.is_convincing &= grand in outline.parts
    if not said and outline.parts and len(outline.tops) > 1:  # A grand total can prove the subtotals that are left.
        ends = lines[LABEL].drop_nulls().gather([0, -1])
        readings = ((label, outline_of(lines, [], label)) for label in ends)
        outline = next((each for label, each in readings if each.is_convincing and label in each.odds), outline)
    found = [label for label in outline.parts if label not in said]
    if words.among(found, hints.not_totals) or not outline.parts:
        return False
    if not subtotals and not outline.is_convincing:
        if not said and outline.odds and 2 * len(outline.tops) <= lines[LABEL].n_unique():
            table.doubts.append(
                f'In {table.name}, {quoted(found)} under "{column}" could be a subtotal of the labels beside it. '
                + HOW_TO_NAME
            )
        return False
    table.note_totals(column, found, "arithmetic")
    _apply_outline(table, column, outline, hints)
    return True


def _apply_outline(table: FoundTable, column: str, outline: Outline, hints: Hints) -> None:
    """Turn each layer of subtotals into a column that groups the labels, as a column of towns groups wards."""
    parts = dict(outline.parts)
    grand = outline.tops if len(outline.tops) == 1 else []
    for label in grand:
        del parts[label]
    for name in set(table.others(column)) - set(_crossing(table, column)):
        table.drop(name)
        table.aside.append(name)
    leaves = [label for label in table.values(column) if label not in outline.parts]
    parent = {part: total for total, own in parts.items() for part in own}
    group = {leaf: leaf for leaf in leaves}
    for height in sorted({outline.height(label) for label in parts}):
        layer = {label: label for label in parts if outline.height(label) == height}
        group = {leaf: parent[own] if parent.get(own) in layer else own for leaf, own in group.items()}
        table.add_label(f"{column} group", pl.col(column).replace_strict(group | layer, default=None))
    table.update(pl.when(pl.col(column).is_in(leaves)).then(column).alias(column))
    outside = [label for label in outline.tops if label in leaves]
    if outside := [label for label in outside if label not in words.among(outside, hints.not_totals)]:
        table.doubts.append(
            f'In {table.name}, {quoted(outside)} under "{column}" lay outside every total that was found, and could '
            f"be one itself, or no count at all. {HOW_TO_NAME}"
        )


def _split_breakdowns(table: FoundTable, column: str, hints: Hints) -> None:
    """Turn sections that each count everyone, such as Sex and Age, into separate attributes."""
    for name in table.others(column) if hints.study is None else ():
        rows = table.frame.drop_nulls([column, name])
        sizes = rows.group_by(name).agg(pl.col(column).n_unique())[column]
        if len(sizes) < 2 or (sizes < 2).any() or not determines(rows, column, name):
            continue
        keys = [each for each in table.labels if each not in (column, name)]
        totals = table.frame.filter(pl.col(column).is_null() & pl.col(name).is_null()).unique(keys or [name])
        sums = pl.concat([rows, totals]).group_by(name, *keys).agg(pl.col(LEAST, MOST).sum(), pl.col(IS_SHOWN).all())
        lines = sums.group_by(keys or pl.lit(0)).agg(
            fits=pl.max(LEAST) <= pl.min(MOST) + TOLERANCE,
            is_proof=(pl.col(IS_SHOWN) & (pl.col(LEAST) > 0)).sum() > 1,
            is_exceeded=pl.col(LEAST).filter(pl.col(name).is_not_null()).sum()
            > pl.col(MOST).filter(pl.col(name).is_null()).min().fill_null(np.inf),
        )
        if lines["fits"].all() and (lines["is_exceeded"].any() or (totals.is_empty() and lines["is_proof"].any())):
            sections = rows[name].unique(maintain_order=True).to_list()
            table.remarks.append(f"{quoted(sections)} were taken to be separate breakdowns of the same counts.")
            added = [
                table.add_label(key_of(each).replace("*", ""), pl.when(pl.col(name) == each).then(column))
                for each in sections
            ]
            table.unnamed.update(added)
            table.drop(name)
            table.drop(column)
            return
