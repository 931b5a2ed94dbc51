"""The areas that a table is for: a level, an overlay, or those in a file."""

from os import PathLike
from typing import NamedTuple

import numpy as np
import polars as pl

from tallyveil.arrays import Histograms, Ints, members_of
from tallyveil.census.assignments import BLOCK, read_assignments
from tallyveil.errors import InputError
from tallyveil.study.reader import TableSource, read_headings, read_table
from tallyveil.study.references import RESERVED, require_among
from tallyveil.study.schema import Table
from tallyveil.study.study import Study


class Chosen(NamedTuple):
    listed: pl.DataFrame  # the columns that name the areas, of which the whole region has none
    of_leaf: Ints  # or -1

    @property
    def number(self) -> int:
        return max(1, len(self.listed))

    @property
    def members(self) -> Histograms:
        return members_of(self.of_leaf, self.number)


def chosen_areas(study: Study, table: Table, kind: str | None, source: "TableSource | None") -> Chosen:
    return Chosen(
        *_numbered(study, _members(study, kind) if source is None else _own_members(study, table, source, kind))
    )


def _members(study: Study, kind: str | None) -> pl.DataFrame:
    """The columns that name each leaf's area."""
    levels, overlays = study.settings.areas.levels, study.settings.areas.overlays
    if kind is None:
        return pl.DataFrame()
    require_among(kind, levels + overlays, "a level or an overlay")
    if study.areas[kind].is_null().all():
        raise InputError(f"No {study.codes.name} is in any {kind}.")
    repeats = kind in levels and study.areas[kind].n_unique() < len(study.tree.nodes(study.tree.levels.index(kind)))
    return study.areas.select(levels[: levels.index(kind) + 1] if repeats else [kind])


def _own_members(study: Study, table: Table, source: TableSource, kind: str | None) -> pl.DataFrame:
    finest = study.codes.name
    if isinstance(source, str | PathLike) and _is_block_assignment(source, finest):
        name, districts = read_assignments([source], study.codes).popitem()
        source, kind = pl.DataFrame([study.codes, districts.alias(kind or name)]), kind or name
    if kind is None:
        headings = read_table(source, [finest], "areas").headings
        others = [heading for heading in headings if heading and heading.casefold() != finest.casefold()]
        if len(others) != 1:
            raise InputError(f"Say which column names your areas, with --area. Beside {finest} there are {others}.")
        kind = others[0]
    if kind in RESERVED | table.crossed | {finest}:
        raise InputError(f'"{kind}" already names a column of the table. Give your areas another name.')
    sheet = read_table(source, [finest, kind], "areas")
    sheet = sheet.with_columns([study.codes.gather(sheet.areas(finest, study.index))])
    if sheet.frame[kind].is_null().all():
        raise InputError(f"{sheet.name} puts no {finest} in any {kind}.")
    return study.codes.replace_strict(sheet.unique(finest), sheet.spelled_one_way(kind), default=None).to_frame(kind)


def _is_block_assignment(path: str | PathLike[str], finest: str) -> bool:
    headings = read_headings(path, [finest, BLOCK], "areas")
    return BLOCK in headings and finest.upper() not in headings


def _numbered(study: Study, names: pl.DataFrame) -> tuple[pl.DataFrame, Ints]:
    """The areas in order, and each leaf's position among them, or -1."""
    if not names.width:
        return names, np.zeros(study.tree.leaves, np.int64)
    listed = names.drop_nulls().unique().sort(names.columns)
    numbers = names.join(listed.with_row_index("count"), on=names.columns, how="left", maintain_order="left")
    return listed, numbers["count"].cast(pl.Int64).fill_null(-1).to_numpy()
