"""True or protected counts, and the kinds of area in which they are compared."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import ClassVar

import numpy as np
import polars as pl

from tallyveil.arrays import Histograms, Ints, first_members, membership, row_sums
from tallyveil.errors import InputError
from tallyveil.study.fields import Where
from tallyveil.study.public import PublicStudy
from tallyveil.study.schema import Schema, Table

# The lower edges of the classes of areas by true total.
SIZES = np.array([0, 1, 10, 50, 100, 500, 1000, 5000, 10_000, 50_000, 100_000])


@dataclass(frozen=True)
class Counts:
    """Counts for a study's finest areas. Counts made under another schema may lack a table, which is then None."""

    schema: Schema
    leaves: Histograms
    _tables: dict[str, Histograms | None] = field(default_factory=dict)
    is_fit: ClassVar[bool] = False  # whether the counts were fitted to published tables, and not published themselves

    def table(self, table: Table) -> Histograms | None:
        if table.name not in self._tables:
            try:
                self._tables[table.name] = self.leaves @ membership(self.schema.cells_in(table), table.size)
            except InputError:
                self._tables[table.name] = None
        return self._tables[table.name]

    def by_area(self, kind: Kind, table: Table) -> Histograms | None:
        counts = self.table(table)
        return None if counts is None else kind.members @ counts

    def where(self, schema: Schema, condition: Where) -> Ints | None:
        """Count the people in each finest area who meet a condition on the study's `schema`."""
        table = schema.table("*".join(condition) or "total")
        wanted = np.zeros(table.size, np.int64)
        wanted[schema.grouping(table)[schema.where(condition)]] = 1
        counts = self.table(table)
        return None if counts is None else np.asarray(counts @ wanted)


@dataclass(frozen=True)
class Kind:
    """A kind of area: a level or an overlay. `members` maps its areas to the finest areas."""

    name: str
    members: Histograms
    names: pl.Series
    totals: Ints  # each area's true total

    @cached_property
    def sizes(self) -> dict[str, Ints]:
        """The indices of the areas in each size class that is not empty."""
        number = np.searchsorted(SIZES, self.totals, side="right") - 1
        return {size_label(at): np.flatnonzero(number == at) for at in np.unique(number)}

    @cached_property
    def subsets(self) -> dict[str, Ints]:
        return {"all": np.arange(len(self.totals)), "populated": np.flatnonzero(self.totals), **self.sizes}


def size_label(number: int) -> str:
    if number + 1 == len(SIZES):
        return f"{SIZES[number]:,}+"
    return f"{SIZES[number]:,} to {SIZES[number + 1] - 1:,}" if number else "0"


def kinds_of(study: PublicStudy, truth: Histograms) -> list[Kind]:
    """List the levels and overlays with several areas, and the finest level, largest first. `[roles]` names areas."""
    areas, kinds, totals = study.settings.areas, [], row_sums(truth)
    for name in areas.levels + areas.overlays:
        members = study.members(name)
        if members.shape[0] > 1 or name == areas.levels[-1]:
            names = study.area_names(name)
            if column := study.settings.roles.names.get(name):
                names = study.areas[column].gather(first_members(members)).fill_null(names)
            kinds.append(Kind(name, members, names, np.asarray(members @ totals)))
    return sorted(kinds, key=lambda kind: len(kind.totals))
