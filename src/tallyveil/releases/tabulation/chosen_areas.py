"""The areas that a table is for, and the finest areas that lie in none of them and must not go unnoticed."""

from dataclasses import asdict, dataclass
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import polars as pl

from tallyveil.arrays import Bools, Histograms, Ints, members_of
from tallyveil.errors import InputError
from tallyveil.files.reader import TableSource, read_headings, read_table
from tallyveil.progress import logger
from tallyveil.releases.tabulation.assignments import WHOLE_CODES, district_codes, read_assignment, without_total_row
from tallyveil.study.public import PublicStudy
from tallyveil.study.schema import Table
from tallyveil.study.validation import RESERVED, require_among

if TYPE_CHECKING:
    from tallyveil.releases.release import Release


@dataclass(frozen=True)
class Unassigned:
    kind: str  # of area, such as "district"
    areas: int
    count: int | None  # of the people in them, or of whatever the release counts. None if there are no counts yet
    example: str
    note: str

    def as_json(self) -> dict[str, Any]:
        return asdict(self)

    def log(self) -> None:
        """Log a warning, which Python prints on standard error unless the caller has set up logging."""
        logger.warning(self.note, extra={"unassigned": self.as_json()})


def describe_unassigned(kind: str, codes: pl.Series, is_in_none: Bools, counts: Ints | None, units: str) -> Unassigned:
    """Describe the finest areas that lie in no district. The note is public, so `counts` must be released totals."""
    outside = codes.filter(is_in_none)
    note = f"No {kind} covers {len(outside):,} of the {len(codes):,} finest areas"
    count, example = None, outside[0]
    if counts is not None:
        count, example = int(counts[is_in_none].sum()), outside[int(counts[is_in_none].argmax())]
        note += f", with {count:,} of the {counts.sum():,} {units}"
    return Unassigned(kind, len(outside), count, example, f'{note}. One is {codes.name} "{example}".')


def with_unassigned(result: dict[str, Any], overlays: pl.DataFrame, counts: Ints | None, units: str) -> dict[str, Any]:
    """The result of an import, with a note on each overlay that has blanks. The first column holds the finest areas."""
    codes, *columns = overlays
    found = [
        describe_unassigned(column.name, codes, column.is_null().to_numpy(), counts, units)
        for column in columns
        if column.has_nulls()
    ]
    notes = [*result["notes"], *(each.note for each in found)]
    return {**result, "notes": notes, "unassigned": [each.as_json() for each in found]}


class Chosen(NamedTuple):
    listed: pl.DataFrame  # the columns that name the areas, of which the whole region has none
    of_leaf: Ints  # each leaf's area, or -1 for none
    marked_none: Bools  # the leaves that a file of the Bureau's puts in no area

    @property
    def number(self) -> int:
        return max(1, len(self.listed))

    @property
    def members(self) -> Histograms:
        return members_of(self.of_leaf, self.number)


def chosen_areas(study: PublicStudy, table: Table, kind: str | None, source: TableSource | None) -> Chosen:
    finest, marked_none = study.codes.name, np.zeros(study.tree.leaves, bool)
    if source is None:
        return Chosen(*_numbered(study, _members(study, kind)), marked_none)
    if isinstance(source, str | PathLike) and _is_block_assignment(source, finest):
        name = Path(source).name
        areas, marked_none = read_assignment(Path(source), study.codes, kind)
        areas = areas.alias(kind or areas.name)
    else:
        name, areas = _own_areas(study, source, kind)
    if areas.name in RESERVED | table.crossed | {finest}:
        raise InputError(f'"{areas.name}" already names a column of the table. Give your areas another name.')
    if areas.is_null().all():
        raise InputError(f"{name} puts no {finest} in any {areas.name}.")
    return Chosen(*_numbered(study, areas.to_frame()), marked_none)


def left_out(chosen: Chosen, release: Release) -> Unassigned | None:
    """The finest areas that are in none of the chosen ones, with their released counts."""
    if (chosen.of_leaf >= 0).all():
        return None
    study, kind = release.study, chosen.listed.columns[-1]
    if release.is_protected_tables:
        return describe_unassigned(kind, study.codes, chosen.of_leaf < 0, None, "")
    counts, units = release.scan().group_by(study.codes.name).agg(pl.sum("count")), release.statement["unit"]["many"]
    codes, totals = counts.collect()
    of_leaves = np.bincount(study.index.positions(codes), totals.to_numpy(), study.tree.leaves).astype(np.int64)
    return describe_unassigned(kind, study.codes, chosen.of_leaf < 0, of_leaves, units)


def _members(study: PublicStudy, kind: str | None) -> pl.DataFrame:
    """The columns that name each leaf's area."""
    levels, overlays = study.settings.areas.levels, study.settings.areas.overlays
    if kind is None:
        return pl.DataFrame()
    require_among(kind, levels + overlays, "a level or an overlay")
    if study.areas[kind].is_null().all():
        raise InputError(f"No {study.codes.name} is in any {kind}.")
    repeats = kind in levels and study.areas[kind].n_unique() < len(study.tree.nodes(study.tree.levels.index(kind)))
    return study.areas.select(levels[: levels.index(kind) + 1] if repeats else [kind])


def _own_areas(study: PublicStudy, source: TableSource, kind: str | None) -> tuple[str, pl.Series]:
    """The name of the file, and each leaf's area in it."""
    finest = study.codes.name
    if kind is None:
        headings = read_table(source, [finest], "areas").headings
        others = [heading for heading in headings if heading and heading.casefold() != finest.casefold()]
        if len(others) != 1:
            raise InputError(f"Say which column names your areas, with `area=`. Beside {finest} there are {others}.")
        kind = others[0]
    sheet = without_total_row(read_table(source, [finest, kind], "areas"), finest, study.codes)
    sheet = sheet.with_columns([study.codes.gather(sheet.areas(finest, study.index))])
    areas = study.codes.replace_strict(sheet.unique(finest), district_codes(sheet, kind), default=None)
    return sheet.name, areas.alias(kind)


def _is_block_assignment(path: str | PathLike[str], finest: str) -> bool:
    headings = set(read_headings(path, [finest, *WHOLE_CODES], "areas"))
    return finest.upper() not in headings and bool(headings & {*WHOLE_CODES} - {"BLOCK"})


def _numbered(study: PublicStudy, names: pl.DataFrame) -> tuple[pl.DataFrame, Ints]:
    """The areas in order, and each leaf's position among them, or -1."""
    if not names.width:
        return names, np.zeros(study.tree.leaves, np.int64)
    listed = names.drop_nulls().unique().sort(names.columns)
    numbers = names.join(listed.with_row_index("count"), on=names.columns, how="left", maintain_order="left")
    return listed, numbers["count"].cast(pl.Int64).fill_null(-1).to_numpy()
