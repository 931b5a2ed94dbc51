"""Match the label columns of different tables, and check whether the tables agree."""

import math
import re
from collections.abc import Sequence
from itertools import product
from typing import NamedTuple

import polars as pl

from tallyveil.disclosure.tables.layouts.arithmetic import IS_SHOWN, LEAST, MOST, TOLERANCE, additive_figure
from tallyveil.disclosure.tables.layouts.found_table import FoundTable, free_name, key_of
from tallyveil.files.codes import loosely


class Agreement(NamedTuple):
    agreements: int  # the number of non-zero cells that both tables show with the same value
    disagreements: int
    example: str


def compare(table: FoundTable, others: Sequence[FoundTable]) -> Agreement:
    """Compare a table with others on the cells that they have in common."""
    agreements, disagreements, example = 0, 0, ""
    for other in (other for other in others if additive_figure(other) == additive_figure(table)):
        shared = [name for name in table.labels if name in other.labels]
        both = _cells(other, shared).join(_cells(table, shared), on="*cell", suffix=" here", maintain_order="left")
        least, most = pl.max_horizontal(LEAST, f"{LEAST} here"), pl.min_horizontal(MOST, f"{MOST} here")
        clashes = both.filter(least > most + TOLERANCE)
        shown = pl.col(IS_SHOWN) & pl.col(f"{IS_SHOWN} here") & (pl.col(LEAST) > 0)
        agreements += len(both.filter(shown)) - len(clashes.filter(shown))
        disagreements += len(clashes)
        if len(clashes) and not example:
            cell = clashes.row(0, named=True)
            words = ", ".join(f"{name} {cell[name]}" for name in shared if cell[name] is not None) or "the total"
            example = f"{words} is {cell['*text']} in {other.name} and {cell['*text here']} in {table.name}"
    return Agreement(agreements, disagreements, example)


def _cells(table: FoundTable, shared: list[str]) -> pl.DataFrame:
    """Return the cells that are totals over every column that is not shared."""
    rows = table.frame.filter(True, *(pl.col(name).is_null() for name in table.labels if name not in shared))
    cell = pl.concat_str(pl.lit(""), *(loosely(pl.col(name)).fill_null("") for name in shared), separator="\n")
    text = pl.col(additive_figure(table) or table.figures[0]).alias("*text")
    return rows.select(*shared, LEAST, MOST, IS_SHOWN, text, cell.alias("*cell"))


def aligned(table: FoundTable, group: Sequence[FoundTable]) -> FoundTable:
    """Rename the table's label columns: a shared one takes the group's name, and any other gets an unused name."""
    theirs: dict[str, set[str]] = {}
    for other in group:
        for name in other.labels:
            theirs.setdefault(name, set()).update(_keys(other, name))
    unnamed = {name for other in group for name in other.unnamed}
    names, doubts = dict[str, str](), []
    for column in sorted(table.labels, key=table.unnamed.__contains__):
        own, free = _keys(table, column), [name for name in theirs if name not in names.values()]
        like_named = [name for name in free if key_of(name) == key_of(column)]
        like_labelled = [name for name in like_named + free if _is_mostly_same(own, theirs[name])]
        matches = [name for name in like_labelled if column in table.unnamed or name in unnamed]
        if like_named and column not in table.unnamed:
            matches = [name for name in like_named if _is_one_attribute(table, column, group, name, theirs[name])]
        names[column] = matches[0] if matches else free_name(column, [*theirs, *names.values(), *table.others(column)])
        if not matches and like_named and (column not in table.unnamed or own & theirs[like_named[0]]):
            doubts.append((names[column], like_named[0]))
    result = table.renamed(names)
    for column, name in doubts:
        if not _link_bands(result, column, group, name):
            result.doubts.append(
                f'The labels under "{name}" in {table.name} differ from those in other tables, and were not matched. '
                "Spell them alike, or give a study that says how they overlap."
            )
    for column in [name for name in result.labels if name not in theirs]:
        for name in [name for name in theirs if name not in result.labels and theirs[name] == _keys(result, column)]:
            result = _with_synonym(result, column, group, name) if column in result.labels else result
    return result


def lists_other_labels(table: FoundTable, own: FoundTable, group: Sequence[FoundTable]) -> bool:
    """Return whether the table seems to cover another place, as with a sheet for each county. `own` is it aligned."""
    is_apart = (
        not _keys(table, column) & _keys(other, name)
        for other in group
        for column, renamed in zip(table.labels, own.labels, strict=True)
        for name in other.labels
        if key_of(name) == key_of(column) and renamed != name and column not in table.unnamed
    )
    return any(is_apart) and not own.links and not compare(own, group).agreements


def _keys(table: FoundTable, column: str) -> set[str]:
    return set(loosely(table.frame[column].drop_nulls().unique()))


def _is_mostly_same(one: set[str], other: set[str]) -> bool:
    return (one <= other or other <= one) and 2 * len(one & other) >= max(len(one), len(other))


def _is_one_attribute(table: FoundTable, column: str, group: Sequence[FoundTable], name: str, theirs: set[str]) -> bool:
    """Return whether two columns with one heading are the same attribute.

    Different labels may continue one list, but not if each list has its own total or if their bands overlap.
    """
    own = _keys(table, column)
    if own <= theirs or theirs <= own:
        return True
    has_totals = table.frame[column].has_nulls() and any(t.frame[name].has_nulls() for t in group if name in t.labels)
    is_same_layout = any(set(map(key_of, t.labels)) == set(map(key_of, table.labels)) for t in group)
    bands = [[band for band in map(_band, labels) if band] for labels in (own - theirs, theirs)]
    overlap = any(a[0] <= b[1] and b[0] <= a[1] for a, b in product(*bands))
    return not has_totals and not overlap and (is_same_layout or 2 * len(own & theirs) > len(own))


def _with_synonym(table: FoundTable, column: str, group: Sequence[FoundTable], name: str) -> FoundTable:
    """Match columns with the same labels if the figures confirm it. Two yes/no columns need not be one attribute."""
    trial = table.renamed({column: name})
    before, after = compare(table, group), compare(trial, group)
    if after.disagreements:
        return table
    if after.agreements > before.agreements:
        return trial
    table.doubts.append(
        f'"{column}" in {table.name} has the same labels as "{name}" in another table, but they were not matched. '
        "If they are the same thing, give them the same heading."
    )
    return table


def _band(label: str) -> tuple[float, float] | None:
    """Return the least and the greatest integer in a label such as 5, 5-9, 85+ or under 5."""
    text = re.sub(r"^aged? | years?\b", "", key_of(label))
    if found := re.fullmatch(r"(\d+)(?: ?(?:-|\N{EN DASH}|to) ?(\d+))?", text):
        return int(found[1]), int(found[2] or found[1])
    if found := re.fullmatch(r"(\d+) ?(?:\+|and over|or more|or over)", text):
        return int(found[1]), math.inf
    found = re.fullmatch(r"(?:<|under) ?(\d+)", text)
    return (0, int(found[1]) - 1) if found else None


def _link_bands(table: FoundTable, column: str, group: Sequence[FoundTable], name: str) -> bool:
    """If one table's bands nest inside the other's, record the pairs in `table.links` and return True."""
    own = table.values(column)
    theirs = list(dict.fromkeys(label for t in group if name in t.labels for label in t.values(name)))
    for fine, coarse, columns in ((own, theirs, [column, name]), (theirs, own, [name, column])):
        pairs = [(inner, outer) for inner in fine for outer in coarse if _lies_in(inner, outer)]
        if [inner for inner, _ in pairs] == fine and {outer for _, outer in pairs} == set(coarse):
            table.links = [*table.links, pl.DataFrame(pairs, columns, orient="row")]
            return True
    return False


def _lies_in(inner: str, outer: str) -> bool:
    small, large = _band(inner), _band(outer)
    return large[0] <= small[0] and small[1] <= large[1] if small and large else key_of(inner) == key_of(outer)
