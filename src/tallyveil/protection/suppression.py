"""Hiding small counts, and enough others that none can be worked out."""

from dataclasses import dataclass

import numpy as np
import polars as pl

from tallyveil.arrays import Bools, Histograms, Ints, values_at
from tallyveil.attacks.auditor import EXPOSED, cell_ranges
from tallyveil.attacks.contradictions import name_of
from tallyveil.attacks.equations import Equations
from tallyveil.cores import in_threads
from tallyveil.errors import InputError
from tallyveil.protection.request import Protected, Request
from tallyveil.solving.search import NEVER, hide_complements, start_walk
from tallyveil.solving.solver import Clock
from tallyveil.tables.columns import PLACES
from tallyveil.tables.published import HIDDEN, NO_LIMIT, Published
from tallyveil.tables.writing import require_free_names

STEPS, TRIES = 24, 200


@dataclass(frozen=True)
class Suppress:
    """Counts from 1 up to below the threshold are hidden. Zeros are shown, so a hidden cell is at least 1."""

    threshold: int = 5
    complements: bool = True

    def apply(self, request: Request) -> Protected:
        pairs = zip(request.published.grids, request.exact, strict=True)
        small = [(grid.shown > 0) & (grid.shown < self.threshold) & ~exact for grid, exact in pairs]
        figures: dict[str, float] = {"small_cells": sum(int(each.sum()) for each in small)}
        rule = f"Counts from 1 to {self.threshold - 1} are hidden."
        if not self.complements:
            return Protected(_hiding(request, small, self.threshold - 1), rule, figures)
        published = _hiding(request, _with_complements(request, small), NO_LIMIT)
        _audit(published, small)
        rule += " So are others, which look the same, so that none of the small ones can be worked out exactly."
        return Protected(published, rule, {**figures, "complementary_cells": published.hidden - figures["small_cells"]})


def _hiding(request: Request, hidden: list[Bools], most: int) -> Published:
    pairs = zip(request.published.grids, hidden, strict=True)
    return request.showing(
        [
            (np.where(own, HIDDEN, grid.shown), np.where(own, 1, grid.low), np.where(own, most, grid.high))
            for grid, own in pairs
        ]
    )


def _with_complements(request: Request, small: list[Bools]) -> list[Bools]:
    """For each small cell, find other records that give it another count, and hide every cell that they change.

    Those records then fit all that is shown, which proves that the cell cannot be worked out.
    """
    hidden = [each.copy() for each in small]
    if not any(each.any() for each in small):
        return hidden
    equations = Equations(_hiding(request, small, NO_LIMIT), every_grid=True)
    truth = equations.by_place(equations.classes.counts(request.truth))
    batches = equations.batches(equations.open_counts)
    seeds = request.rng("suppression").integers(2**32, size=len(batches)).tolist()
    for facts in in_threads(
        lambda task: _freed(equations, request.exact, truth, *task), zip(batches, seeds, strict=True)
    ):
        grids, cells = equations.locate(facts)
        for number, own in enumerate(hidden):
            own.ravel()[cells[grids == number]] = True
    return hidden


def _freed(equations: Equations, exact: list[Bools], truth: Histograms, batch: Ints, seed: int) -> Ints:
    problem = equations.problem(batch)
    if not len(problem.places):
        return problem.facts[:0]
    sums, (grids, cells) = problem.system.sums, equations.locate(problem.facts)
    is_fixed, is_small = np.ones(len(sums), bool), np.zeros(len(sums), bool)
    for number, (grid, own) in enumerate(zip(equations.grids, exact, strict=False)):
        at = cells[grids == number]
        is_fixed[grids == number], is_small[grids == number] = own[at % len(own)], grid.shown.ravel()[at] == HIDDEN
    cost = np.where(is_fixed | is_small, NEVER, 2 + np.ceil(np.sqrt(sums.low)))  # a large count is missed more
    values = values_at(truth, problem.places, problem.classes)
    walk = start_walk(problem.system, values, values.astype(float), STEPS, cost)
    rows = np.flatnonzero(is_small)
    differs = hide_complements(walk, rows[np.argsort(-grids[rows], kind="stable")], STEPS, TRIES, seed)
    if len(stuck := np.flatnonzero(is_small & ~differs)):
        raise InputError(
            f"No way was found to protect {name_of(equations, problem.facts[stuck[0]])}: the exact tables and the "
            "bounds seem to give it away. Publish less detail."
        )
    return np.asarray(problem.facts[differs & ~is_fixed])


def _audit(published: Published, small: list[Bools]) -> None:
    """A second opinion, by the audit's arithmetic on what is to be published."""
    require_free_names(published.study, PLACES)
    found = cell_ranges(published, None, Clock(0, searches=False))
    if published.study.tree.leaves > 1:  # kinds of area that the audit had to leave out come last
        found = found.sort(pl.col("level").cast(pl.Enum([grid.kind for grid in published.grids])), maintain_order=True)
    is_small = np.concatenate([own[grid.is_in_doubt] for grid, own in zip(published.grids, small, strict=True)])
    if (is_small & (found["finding"] == EXPOSED).to_numpy()).any():
        raise AssertionError("The audit worked out a small cell, so nothing was written. This is a fault in tallyveil.")
