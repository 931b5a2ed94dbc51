"""The interface of a protection method: what it is given, what it returns, and how it counts units of privacy."""

import hashlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple, Protocol

import numpy as np
import polars as pl

from tallyveil.arrays import Bools, Histograms, Ints, entries_of, histograms
from tallyveil.disclosure.attacks.adversary import People
from tallyveil.disclosure.protection.earlier import EarlierRun
from tallyveil.disclosure.tables.published import Cells, Grid, Published, Questions, answers
from tallyveil.disclosure.tables.selection import must_be_exact
from tallyveil.privacy.randomness import derived_key
from tallyveil.records.units import Units
from tallyveil.study.public import PublicStudy


class Method(Protocol):
    def apply(self, request: ProtectionRequest) -> Protected: ...


@dataclass(frozen=True)
class ProtectionRequest:
    published: Published  # the true tables
    truth: Histograms  # every row of the records
    kept: Histograms  # the rows that a differentially private release would use
    households: Callable[[], tuple[People, Ints]]  # reads the records, and each one's household or -1
    units: Callable[..., Units]  # reads the units of privacy; `with_identities=True` takes longer
    key: bytes
    earlier: Sequence[EarlierRun] = ()  # what earlier runs of suppression published from these records

    @cached_property
    def exact(self) -> list[Bools]:
        """For each grid, the questions that are invariants under `[[exact]]` and must be shown as they are."""
        return [must_be_exact(self.published.study, grid.kind, grid.questions) for grid in self.published.grids]

    def rng(self, purpose: str) -> np.random.Generator:
        return np.random.default_rng(int.from_bytes(derived_key(self.key, purpose)))

    def showing(self, cells: list[tuple[Cells, Cells, Cells]]) -> Published:
        """Build the protected tables from each grid's shown count and bounds, leaving the invariants unchanged."""
        grids = []
        for grid, exact, (shown, low, high) in zip(self.published.grids, self.exact, cells, strict=True):
            parts = (np.where(exact, grid.shown, part).astype(np.int32) for part in (shown, np.maximum(low, 0), high))
            grids.append(Grid(grid.kind, grid.questions, *parts))
        return replace(self.published, grids=tuple(grids))


class Protected(NamedTuple):
    published: Published
    rule: str  # the description of the method that readers may be told
    figures: dict[str, float]  # confidential counts of what the method did
    # A digest of the choices behind the tables. Runs that share it reveal no more than one run of all their tables.
    basis: str = ""


def digest_of_counts(study: PublicStudy, counts: Histograms) -> str:
    """Hash the counts in a way that does not depend on the order of the study's areas, attributes or values."""
    frame = study.as_frame(counts).cast(pl.String)
    return hashlib.sha256(frame.select(sorted(frame.columns)).sort(pl.all()).write_csv().encode()).hexdigest()


def distinct_units(study: PublicStudy, kind: str, questions: Questions, units: Units) -> Cells:
    """Count the distinct units of privacy in each [area, question]."""
    if units.owners is None:
        return answers(study, kind, questions, units.counted(study))
    shape = (study.members(kind).shape[0], len(questions))
    cells = contributions(study, kind, questions, units, units.owners).cells
    return np.bincount(cells, minlength=shape[0] * shape[1]).astype(np.int32).reshape(shape)


class Contributions(NamedTuple):
    """One entry for each unit of privacy in each published cell, however many rows it has there."""

    cells: Ints  # the cell's flat position in the grid
    first_rows: Ints  # any one of the unit's rows
    rows: Ints  # the number of rows that the unit has in the cell


def contributions(study: PublicStudy, kind: str, questions: Questions, units: Units, owners: Ints) -> Contributions:
    area_of = study.area_of(kind)
    rows = np.flatnonzero(area_of[units.leaves] >= 0)
    areas, (cells, cell_of) = area_of[units.leaves[rows]], np.unique(units.cells[rows], return_inverse=True)
    # A visit is one unit in one area.
    _, first, visit_of = np.unique(areas * len(owners) + owners[rows], return_index=True, return_inverse=True)
    by_visit = histograms(visit_of, cell_of, units.counts[rows], (len(first), len(cells))) @ questions.covering(cells)
    visits, asked, counts = entries_of(by_visit)
    return Contributions(areas[first[visits]] * len(questions) + asked, rows[first[visits]], counts)
