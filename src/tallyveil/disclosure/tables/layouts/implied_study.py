"""Relate found tables to a study: infer one from their labels, or name their columns after a given one."""

import math
from collections.abc import Sequence
from functools import reduce

import polars as pl

from tallyveil.disclosure.tables.layouts import words
from tallyveil.disclosure.tables.layouts.arithmetic import IS_SHOWN, LEAST, MOST
from tallyveil.disclosure.tables.layouts.found_table import FoundTable, Hints, determines, key_of, quoted
from tallyveil.errors import InputError
from tallyveil.files.codes import loosely
from tallyveil.study.public import PublicStudy, load_study

REGION = "whole region"
MOST_MISSING = 10**6


def inferred_study(tables: Sequence[FoundTable]) -> PublicStudy:
    """Build a study in which each column of labels is an attribute, or a recode if it groups another column."""
    labels = _every_label(tables)
    finer = _nesting(labels)
    attributes = {name: _values(labels, name) for name in labels.columns if name not in finer}
    recodes = {
        name: {"of": of, "groups": dict(_pairs(labels, of, name).group_by(name, maintain_order=True).agg(of).rows())}
        for name, of in finer.items()
    }
    settings = {"areas": {"levels": [REGION]}, "attributes": attributes or {"kind": ["any"]}, "recodes": recodes}
    return load_study(settings, pl.DataFrame({REGION: ["all"]}))


def kinds_of_record(tables: Sequence[FoundTable]) -> int:
    """Return the number of cells in the inferred study, which is the number of unknowns to solve for."""
    labels = _every_label(tables)
    return math.prod(len(_values(labels, name)) for name in set(labels.columns) - set(_nesting(labels)))


def _every_label(tables: Sequence[FoundTable]) -> pl.DataFrame:
    """Return the labels of all the tables, each spelt as in the first table that has it."""
    frames = [table.frame.select(table.labels).unique(maintain_order=True) for table in tables if table.labels]
    frames += [link for table in tables for link in table.links]
    labels = pl.concat(frames, how="diagonal") if frames else pl.DataFrame()
    return labels.select(pl.col(name).first().over(loosely(pl.col(name))) for name in labels.columns)


def _values(labels: pl.DataFrame, name: str) -> list[str]:
    return labels[name].drop_nulls().unique(maintain_order=True).to_list()


def _pairs(labels: pl.DataFrame, fine: str, coarse: str) -> pl.DataFrame:
    return labels.select(fine, coarse).drop_nulls().unique(maintain_order=True)


def _nesting(labels: pl.DataFrame) -> dict[str, str]:
    """Map each column that only groups the labels of a finer column to that finer column."""
    sizes = {name: len(_values(labels, name)) for name in labels.columns}
    attributes, finer = list[str](), {}
    for name in sorted(sizes, key=lambda name: -sizes[name]):
        for fine in attributes:
            pairs = _pairs(labels, fine, name)
            if determines(pairs, fine, name) and (len(pairs), pairs[name].n_unique()) == (sizes[fine], sizes[name]):
                finer[name] = fine
                break
        else:
            attributes.append(name)
    return finer


def settle_missing_rows(table: FoundTable) -> None:
    """Fill a pivot table's missing rows with 0. In other tables add a doubt, since zeros would narrow hidden cells."""
    cells = table.frame.select(table.labels).drop_nulls()
    attributes = [name for name in table.labels if name not in _nesting(cells)]
    if len(attributes) < 2 or table.frame[IS_SHOWN].all():
        return
    cells = cells.select(attributes).unique()
    absent = math.prod(cells[name].n_unique() for name in attributes) - len(cells)
    if absent and table.lists_all and absent <= MOST_MISSING:
        values = (cells.select(pl.col(name).unique().sort()) for name in attributes)
        every = reduce(lambda left, right: left.join(right, how="cross"), values)
        zeros = every.join(cells, on=attributes, how="anti").with_columns(
            *(pl.lit("0").alias(name) for name in table.figures if name not in ("low", "high")),
            *(pl.lit(0.0).alias(name) for name in (LEAST, MOST)),
            pl.lit(True).alias(IS_SHOWN),
        )
        table.append(zeros)
        table.remarks.append("As in any pivot table, a cell that has no row was taken to be 0.")
    elif absent:
        table.doubts.append(
            f"In {table.name}, some combinations of {quoted(attributes)} have no row. If a reader can tell that "
            "they are 0, add them with a 0, and if they are hidden, with an x."
        )


def with_study_names(table: FoundTable, hints: Hints) -> FoundTable:
    """Name each unnamed column after the attribute, recode or kind of area whose labels it holds."""
    names, title = dict[str, str](), key_of(" ".join([table.title, *table.captions]))
    for column in (name for name in table.labels if name in table.unnamed and name not in hints.declared):
        labels = table.values(column)
        labels = [label for label in labels if label not in words.said_totals(labels, column, hints)]
        scores = {}
        for name, declared in hints.declared.items():
            matches = len(words.among(labels, declared))
            if name not in (*table.labels, *names.values()) and 2 * matches >= len(labels) > 0:
                mention = title.find(key_of(name))
                is_named, is_whole = key_of(name) in map(key_of, hints.labels), _size(name, hints) == matches
                scores[name] = (matches, is_named, is_whole, mention >= 0, -mention)
        best = [name for name, score in scores.items() if score == max(scores.values())]
        if len(best) == 1:
            names[column] = best[0]
        elif labels:
            which = f"could be values of {quoted(best)}" if best else "are not values of anything in the study"
            raise InputError(
                f"{table.name}: the labels {quoted(labels)} {which}. Write the name of their attribute above them, "
                "or give it with `labels=`."
            )
    return table.renamed(names)


def _size(name: str, hints: Hints) -> int:
    """Count the values of a declared column. `hints.declared` lists each bin twice, by start and by range."""
    recode = hints.study.settings.recodes.get(name) if hints.study else None
    return len(recode.starts) if recode and recode.starts else len(hints.declared[name])
