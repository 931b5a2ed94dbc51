"""Rules that a study takes from an earlier release. They bind the output, and the records need not keep them."""

from dataclasses import dataclass, replace
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np

from tallyveil.arrays import Histograms, membership
from tallyveil.errors import InputError
from tallyveil.estimate.constraints.packing import packed
from tallyveil.files.codes import CodeIndex
from tallyveil.files.layout import AREAS
from tallyveil.files.reader import read_table
from tallyveil.releases.stored import open_release, released_entries
from tallyveil.spill import gathered
from tallyveil.study.document import open_document
from tallyveil.study.invariants import InvariantCounts
from tallyveil.study.partition import parts_of
from tallyveil.study.public import PublicStudy, read_settings
from tallyveil.study.rules import Bound, Invariant
from tallyveil.study.schema import Schema, refines


@dataclass(frozen=True)
class Link:
    folder: Path
    statement: dict[str, Any]
    same: list[InvariantCounts]  # the table that must equal the earlier release's, if there is one
    bounds: tuple[Bound, ...]

    def binding(self, study: PublicStudy) -> PublicStudy:
        return replace(study, rules=replace(study.rules, linked=self.bounds))


def read_link(study: PublicStudy, source: str | PathLike[str] | None, scratch: Path | None) -> Link | None:
    """Read the earlier release: `source` if it is given, or else the one that the study names."""
    settings = study.settings.link
    if not settings.binds:
        if source is not None:
            raise InputError("The study has no [link], so it takes nothing from an earlier release.")
        return None
    with study.document.at("link"):
        if source is None and settings.release is None:
            raise InputError(
                "this study is bound to an earlier release of the same areas. Give its folder with `link=`. "
                "To release the study on its own, put link = {} at its top."
            )
        folder, statement = open_release(Path(source or study.document.folder / str(settings.release)))
        earlier, schema = read_settings(open_document(folder))
        _require_areas(study, folder, earlier.areas.levels[-1])
        counts = gathered(released_entries(folder, schema, study), parts_of(study).edges, schema.size, scratch)
        same = [_same(study, schema, counts, settings.same)] if settings.same else []
        bounds = []
        for rule in settings.bounds:
            most = np.asarray(counts @ schema.where(rule.per).astype(np.int64), float)
            bounds.append(Bound(study.schema.where(rule.where) & study.rules.possible, np.minimum(most, 1), most))
        link = Link(folder, statement, same, tuple(bounds))
        _refuse_conflicts(link.binding(study), same)
    return link


def _require_areas(study: PublicStudy, folder: Path, finest: str) -> None:
    if finest != study.codes.name:
        raise InputError(f"the earlier release is by {finest}, and this study by {study.codes.name}.")
    missing = CodeIndex(read_table(folder / AREAS, [finest], "areas").frame[finest]).positions(study.codes) < 0
    if missing.any():
        raise InputError(f'the earlier release has no {finest} "{study.codes[int(missing.argmax())]}".')


def _same(study: PublicStudy, earlier: Schema, counts: Histograms, name: str) -> InvariantCounts:
    table = study.schema.table(name)
    try:
        cells = membership(earlier.cells_in(table), table.size)
    except InputError as error:
        raise InputError(f"the earlier release does not have this table: {error}") from None
    return InvariantCounts(Invariant(study.tree.finest, table), (counts @ cells).sorted_indices())


def _refuse_conflicts(study: PublicStudy, same: list[InvariantCounts]) -> None:
    """Name an area in which the study's own rules cannot be kept beside the earlier release."""
    possible = study.rules.possible
    bounds = [bound for pack in packed(study.rules.hard).packs for bound in pack]
    broken = [
        np.flatnonzero((bound.lower > bound.upper) | (bound.lower * (not bound.cells.any()) > 0)) for bound in bounds
    ]
    for invariant in same:
        grouping, groups = study.schema.grouping(invariant.rule.table)[possible], np.arange(invariant.rule.table.size)
        nobody = np.zeros(study.tree.leaves)
        settled = [Bound(~np.isin(groups, grouping), nobody, nobody)] + [
            replace(bound, cells=np.isin(groups, grouping[bound.cells[possible]]))
            for bound in study.rules.hard
            if refines(grouping, bound.cells[possible].astype(np.int64))
        ]
        broken += [bound.broken_in(invariant.counts) for bound in settled]
    if found := [int(leaves[0]) for leaves in broken if len(leaves)]:
        raise InputError(
            f'in {study.codes.name} "{study.codes[found[0]]}" the earlier release cannot be squared with this '
            "study's [[bounds]] and [[impossible]]. Give both studies the same public columns."
        )
