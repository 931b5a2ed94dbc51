"""Complete the row labels of a table that was laid out for reading: fill blanks, split sections, merge duplicates."""

import re
from collections import Counter
from collections.abc import Callable
from itertools import combinations

import numpy as np
import polars as pl

from tallyveil.arrays import Bools
from tallyveil.disclosure.tables.columns import PLACES
from tallyveil.disclosure.tables.layouts.found_table import FoundTable, Hints, quoted
from tallyveil.disclosure.tables.layouts.words import categories, said_totals, total_words


def complete_labels(table: FoundTable, hints: Hints) -> None:
    """Give every row all of its labels, and drop the rows that were only headings."""
    is_empty = table.sheet.holds(pl.all_horizontal(pl.col(table.figures).is_null()))
    is_heading = np.zeros_like(is_empty)
    is_own_layout = set(PLACES) <= set(table.labels)
    frame, repeated = filled_down(table.frame, [] if is_own_layout else table.labels)
    for column in repeated:
        inner = table.labels[table.labels.index(column) + 1 :]
        is_heading |= is_empty & table.sheet.holds(pl.all_horizontal(pl.col(inner).is_null()))
        table.update(frame[column])
        table.remarks.append(f'A blank under "{column}" was taken to repeat the label above it.')
    if len(table.labels) == 1 and (heads := section_heads(table.frame, table.labels[0], table.figures)) is not None:
        _split_sections(table, heads)
        is_heading |= heads & is_empty
    if hints.study is None:  # A footnote would otherwise become one more category, and make every range look wide.
        table.sheet.refuse(
            is_empty & ~is_heading,
            lambda _: "there is no figure here. If it is a hidden cell, write x. If it is a note, remove it.",
        )
    table.sheet = table.sheet.filter(~is_heading)
    for at, column in enumerate(table.labels[:-1]):
        _read_pivot_subtotals(table, column, table.labels[at + 1 :], hints)


def filled_down(frame: pl.DataFrame, labels: list[str]) -> tuple[pl.DataFrame, list[str]]:
    """Fill the columns in which a blank repeats the label above. Return the frame and those columns' names.

    In such a column no label is written twice, and blanks stand between the labels, not only before or after them. In
    any other column a blank is a total.
    """
    repeated, gaps = list[str](), None
    for at, column in enumerate(labels[:-1]):
        if not frame[column].has_nulls():
            continue
        label, outer = pl.col(column), pl.struct(labels[:at]) if at else pl.lit(0)
        is_gap = label.is_null() & pl.any_horizontal(pl.col(labels[at + 1 :]).is_not_null())
        is_real = label.is_not_null() & ~label.is_in(total_words(frame[column].drop_nulls().unique().to_list(), column))
        above = label.forward_fill().over(outer)
        own_gaps = frame.select(is_gap).to_series()
        is_like_last = gaps is not None and own_gaps.equals(gaps)  # A name has the same blanks as its code.
        is_written_once = (
            (is_gap & (is_real.cum_sum(reverse=True).over(outer) > 0)).any()
            & ~(is_gap & above.is_null()).any()
            & ~(label.is_not_null() & pl.struct(labels[: at + 1]).is_duplicated()).any()
        )
        if is_like_last or frame.select(is_written_once).item():
            frame = frame.with_columns(pl.when(is_gap).then(above).otherwise(label).alias(column))
            repeated, gaps = [*repeated, column], own_gaps
    return frame, repeated


def section_heads(frame: pl.DataFrame, column: str, figures: list[str]) -> Bools | None:
    """Return which rows head sections in a table with one column of labels, or None if it has no sections.

    A head either has no figures or, as in a compact pivot table, appears once above labels that recur.
    """
    if not figures or frame[column].has_nulls() or len(frame) < 4:
        return None
    is_total = frame[column].is_in(total_words(frame[column].unique().to_list(), column)).to_numpy()
    is_empty = frame.select(pl.all_horizontal(pl.col(figures).is_null())).to_series().to_numpy()
    is_single = frame[column].is_unique().to_numpy()
    heads = is_empty if is_empty.any() else is_single & ~is_total
    starts = np.flatnonzero(heads)
    if len(starts) < 2 or not is_total[: starts[0]].all():
        return None
    lengths = np.diff(starts, append=len(frame)) - 1
    if is_empty.any():
        return heads if lengths.min() >= (2 if is_single.all() else 1) else None
    is_repeated = pl.DataFrame([frame[column], pl.Series("*head", heads.cumsum())]).is_duplicated().any()
    return heads if lengths[1:-1].all() and lengths[:2].any() and not (is_repeated or is_single.all()) else None


def _split_sections(table: FoundTable, heads: Bools) -> None:
    (column,) = table.labels
    label, is_head = pl.col(column), pl.lit(pl.Series(heads))
    is_grand_total = label.is_unique() & label.is_in(total_words(table.values(column), column)) & ~is_head
    section = pl.when(~is_grand_total).then(pl.when(is_head).then(label).forward_fill())
    table.remarks.append(f"The rows {quoted(table.frame[column].filter(heads))} were taken to head sections.")
    table.unnamed |= {table.add_label("section", section, 0), column}
    table.lists_all = bool(table.sheet.holds(pl.any_horizontal(pl.col(table.figures).is_not_null()))[heads].all())
    table.update(pl.when(~is_head).then(label).alias(column))


def _read_pivot_subtotals(table: FoundTable, column: str, inner: list[str], hints: Hints) -> None:
    """Read a pivot table's subtotals: rows labelled like "E1 Total", in any language, whose inner labels are blank."""
    detailed = set(table.frame.filter(pl.any_horizontal(pl.col(inner).is_not_null()))[column].drop_nulls())
    bare = [label for label in table.values(column) if label not in detailed]
    label = pl.col(column)
    rows = table.frame.select(label, above=label.shift(1), below=label.shift(-1)).filter(label.is_in(bare))
    found = {}
    for text, *beside in rows.rows():
        for base in detailed.intersection(beside):
            if affix := re.fullmatch(rf"{re.escape(base)}\W+(.+)|(.+?)\W+{re.escape(base)}", text):
                found[text] = (base, affix[1] or affix[2])
    times, kept = Counter(affix for _, affix in found.values()), categories(bare, column, hints)
    bases = {
        text: base
        for text, (base, affix) in found.items()
        if text not in kept and ("total" in affix.casefold() or times[affix] >= len(detailed))
    }
    if bases:
        table.note_totals(column, bases, "words")
        table.update(label.replace(bases))
        table.lists_all = True


def merge_twins(table: FoundTable, hints: Hints, rank: Callable[[str], tuple[int, ...]]) -> None:
    """Keep the higher-ranked of two one-to-one columns, such as codes and names. Either may mark the total row."""
    for pair in combinations(list(table.labels), 2):
        kept, spare = sorted(pair, key=rank, reverse=True)
        if not set(pair) <= set(table.labels) or hints.known_name(spare):
            continue
        totals = {name: said_totals(table.values(name), name, hints) for name in pair}
        real = table.frame.select(pl.when(~pl.col(name).is_in(totals[name])).then(name).alias(name) for name in pair)
        real = real.unique()
        is_one_to_one = all(real[name].drop_nulls().is_unique().all() for name in pair)
        if is_one_to_one and len(real.drop_nulls()) > max(1, len(real) / 2 - 1):
            is_total = pl.col(spare).is_in(totals[spare]) & ~pl.col(kept).is_in(totals[kept]).fill_null(False)
            table.note_totals(kept, table.frame.filter(is_total)[spare].unique(maintain_order=True), "words")
            label = pl.col(kept) if hints.known_name(kept) else pl.coalesce(kept, spare)
            table.update(pl.when(~is_total.fill_null(False)).then(label).alias(kept))
            table.drop(spare)
            table.aside.append(spare)
