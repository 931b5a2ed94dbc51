"""Cell suppression (Cox, 1980): hiding the small counts, and enough others that none of them can be worked out."""

from dataclasses import dataclass, replace

import numpy as np
import polars as pl

from tallyveil.arrays import Bools
from tallyveil.disclosure.attacks.proofs import EXPOSED, cell_ranges
from tallyveil.disclosure.protection.complements import Pattern, either, hiding, with_complements
from tallyveil.disclosure.protection.crossings import with_relations
from tallyveil.disclosure.protection.earlier import UnsafeBesideEarlierError, joint_tables
from tallyveil.disclosure.protection.request import Protected, ProtectionRequest, distinct_units
from tallyveil.disclosure.solving.cp_sat import TimeBudget
from tallyveil.disclosure.tables.columns import PLACES
from tallyveil.disclosure.tables.published import NO_LIMIT, Published
from tallyveil.disclosure.tables.selection import must_be_exact
from tallyveil.disclosure.tables.writing import require_free_names


@dataclass(frozen=True)
class Suppress:
    """Hides each count of fewer units than the threshold. Zeros are shown, so a hidden cell is at least 1."""

    threshold: int = 5
    complements: bool = True

    def apply(self, request: ProtectionRequest) -> Protected:
        has_owners, small = request.units().owners is not None, self._small(request.published, request)
        figures: dict[str, float] = {"small_cells": sum(int(each.sum()) for each in small)}
        rule = f"Counts from 1 to {self.threshold - 1} are hidden."
        if has_owners:
            plural = request.published.study.settings.privacy.plural
            rule = f"Counts of the records of 1 to {self.threshold - 1} {plural} are hidden."
        if not self.complements:
            most = NO_LIMIT if has_owners else self.threshold - 1
            return Protected(hiding(request.published, small, most), rule, figures)
        published = hiding(request.published, self._with_complements(request), NO_LIMIT)
        rule += " So are others, which look the same, so that no small count can be worked out exactly."
        return Protected(published, rule, {**figures, "complementary_cells": published.hidden - figures["small_cells"]})

    def _small(self, true: Published, request: ProtectionRequest) -> list[Bools]:
        """Mark the primary suppressions: the cells with too few units, other than invariants."""
        study, units, small = true.study, request.units(), []
        for grid in true.grids:
            sizes = grid.shown if units.owners is None else distinct_units(study, grid.kind, grid.questions, units)
            small.append((sizes > 0) & (sizes < self.threshold) & ~must_be_exact(study, grid.kind, grid.questions))
        return small

    def _with_complements(self, request: ProtectionRequest) -> list[Bools]:
        """Mark all the cells to hide. Earlier runs' tables are protected together with these, and keep their pattern.

        What an adopted run has given away cannot be taken back. So its cells are treated as invariants, and this run's
        tables must also be safe by themselves.
        """
        related = replace(request.published, study=with_relations(request.published.study, request.truth))
        joint = joint_tables(related, request.earlier, request.truth)
        true, invariants = joint.published, _invariants(joint.published)
        small = [own & ~known for own, known in zip(self._small(true, request), joint.was_adopted, strict=True)]
        hidden = either(small, joint.was_hidden)
        if joint.has_new_cells:
            pattern = Pattern(
                hiding(true, hidden, NO_LIMIT), small, either(invariants, joint.was_adopted), joint.was_shown
            )
            hidden = with_complements(pattern, request.units(), self.threshold, request.rng("suppression"))
            _audit(hiding(true, hidden, NO_LIMIT), small)
        if cell := joint.shown_among(hidden):
            raise UnsafeBesideEarlierError(f"To keep every small count safe, it would have to hide {cell}")
        if any(run.is_adopted for run in request.earlier):
            return either(joint.own_part(hidden), self._with_complements(replace(request, earlier=())))
        return joint.own_part(hidden)


def _invariants(true: Published) -> list[Bools]:
    return [np.broadcast_to(must_be_exact(true.study, g.kind, g.questions), g.shown.shape) for g in true.grids]


def _audit(published: Published, small: list[Bools]) -> None:
    """Check independently, with the audit's presolve, that no small count follows from what is to be published."""
    require_free_names(published.study, PLACES)
    found = cell_ranges(published, None, TimeBudget(0, searches=False))
    if published.study.tree.leaves > 1:  # The audit lists last the kinds of area that it had to leave out.
        found = found.sort(pl.col("level").cast(pl.Enum([grid.kind for grid in published.grids])), maintain_order=True)
    is_small = np.concatenate([own[grid.is_inexact] for grid, own in zip(published.grids, small, strict=True)])
    if (is_small & (found["finding"] == EXPOSED).to_numpy()).any():
        raise AssertionError("The audit worked out a small cell, so nothing was written. This is a fault in tallyveil.")
