"""The attacker's prior: every place has the mix of classes of the whole region, as fitted to the published tables."""

from typing import NamedTuple

import numpy as np
from scipy.sparse import vstack

from tallyveil.arrays import Floats, Ints
from tallyveil.cores import in_threads
from tallyveil.disclosure.attacks.equations import Equations, targets_of
from tallyveil.disclosure.solving.expectation import Targets, fit
from tallyveil.disclosure.solving.system import UNLIMITED, lists
from tallyveil.disclosure.tables.published import ABSENT, NO_LIMIT, Grid

REGION_PASSES, PLACE_PASSES = 40, 4
FLOOR = 0.01  # the least regional count of a class, because a rounded or noisy table may show none
CHOICES_EACH, SPARE_CHOICES = 8, 100


class Sample(NamedTuple):
    """Some pairs of place and class, to serve as a problem's unknowns, and the prior count of each."""

    places: Ints
    classes: Ints
    prior: Floats


class AttackerPrior:
    def __init__(self, equations: Equations) -> None:
        self._equations, finest = equations, equations.published.finest
        self._finest = max(range(len(equations.grids)), key=lambda at: len(equations.grids[at].shown))
        # The largest cell of an area is its total, or the nearest thing to it.
        by_area = np.append(np.where(finest.is_shown, finest.shown, finest.low).max(axis=1), 0)
        areas = equations.published.study.area_of(finest.kind)[equations.first_leaves]
        self.sizes: Floats = np.maximum(by_area[areas] / np.bincount(areas + 1)[areas + 1], 0.5)
        self._counts = self._region()
        self.shares: Floats = self._counts / self._counts.sum()

    def of(self, places: Ints, classes: Ints) -> Floats:
        """Give the prior count of each pair of place and class. An auxiliary unknown gets 1."""
        return np.where(places >= 0, self.sizes[places] * self.shares[classes], 1.0)

    @property
    def enough(self) -> Ints:
        """The largest number of classes that `likeliest` keeps for each place."""
        return (CHOICES_EACH * self.sizes).astype(np.int64) + SPARE_CHOICES

    def likeliest(self, batch: Ints, rng: np.random.Generator) -> Sample:
        """Sample pairs of place and class, for tables that have too few zeros to narrow the unknowns down.

        Each place is fitted alone. Systematic sampling (Madow, 1949) then keeps each class with a probability
        proportional to its fitted count.
        """
        equations = self._equations
        grid, areas = equations.grids[self._finest], equations.area_of[self._finest]
        classes = np.flatnonzero(equations.possible & (self._counts > 2 * FLOOR))
        rows = lists(equations.covering[self._finest][classes].T.tocsr())

        def sampled(run: Ints, rng: np.random.Generator) -> Sample:
            prior = np.outer(self.sizes[run], self.shares[classes]) * equations.is_open(run)[:, classes]
            values = prior.copy()
            shown, low, high = (part[areas[run]].astype(np.int64) for part in (grid.shown, grid.low, grid.high))
            targets = targets_of(shown, low, high)
            for own in np.flatnonzero(areas[run] >= 0):
                fit(rows, low[own], high[own], Targets(*(part[own] for part in targets)), values[own], PLACE_PASSES)
            chance = np.minimum(values * CHOICES_EACH, 1)
            at, kept = np.nonzero(np.diff(np.floor(chance.cumsum(axis=1) + rng.random((len(run), 1))), prepend=0))
            return Sample(run[at], classes[kept], prior[at, kept] / chance[at, kept])

        runs = equations.runs_of(batch)
        found = in_threads(lambda task: sampled(*task), zip(runs, rng.spawn(len(runs)), strict=True))
        return Sample(*map(np.concatenate, zip(*found, strict=True)))

    def widened(self, sample: Sample, facts: Ints, rng: np.random.Generator) -> Sample:
        """Add more pairs inside each of these published cells, which the sample cannot fill."""
        equations, found = self._equations, [sample]
        for grid, cell in zip(*equations.locate(facts), strict=True):
            area, question = divmod(cell, len(equations.grids[grid].questions))
            places = rng.permutation(np.flatnonzero(equations.area_of[grid] == area))[:SPARE_CHOICES]
            classes = equations.covering[grid][:, [question]].nonzero()[0]
            prior = (np.outer(self.sizes[places], self.shares[classes]) * equations.is_open(places)[:, classes]).ravel()
            if prior.any():
                size = min(SPARE_CHOICES, int(np.count_nonzero(prior)))
                picks = rng.choice(len(prior), size, replace=False, p=prior / prior.sum())
                found.append(Sample(places[picks // len(classes)], classes[picks % len(classes)], prior[picks]))
        places, classes, prior = map(np.concatenate, zip(*found, strict=True))
        first = np.unique(places * len(equations.classes) + classes, return_index=True)[1]
        return Sample(places[first], classes[first], prior[first])

    def _region(self) -> Floats:
        """Fit the region's count of each class to the tables of every kind of area that covers the whole region."""
        equations = self._equations
        room = np.bincount(equations.classes.of_cell, equations.published.study.rules.possible)
        values = room * self.sizes.sum() / room.sum()
        whole = [at for at, areas in enumerate(equations.area_of) if (areas >= 0).all()]
        if whole:
            rows = lists(vstack([equations.covering[at].T.tocsr() for at in whole], format="csr"))
            pooled = [_pooled(equations.grids[at]) for at in whole]
            low, high, shown, precisions = map(np.concatenate, zip(*pooled, strict=True))
            fit(rows, low, high, Targets(shown, precisions), values, REGION_PASSES)
        return np.asarray(values + FLOOR * room / room.max())


def _pooled(grid: Grid) -> tuple[Ints, Ints, Floats, Floats]:
    """Sum a grid over its areas, and return the lower bounds, upper bounds, targets and precisions.

    A hidden cell counts as its lower bound. A cell that is absent from any area has no target.
    """
    low = grid.low.sum(axis=0, dtype=np.int64)
    if grid.is_exact:
        return low, low, low.astype(float), np.zeros(len(low))
    high = np.where(grid.high.max(axis=0) < NO_LIMIT, grid.high.sum(axis=0, dtype=np.int64), UNLIMITED)
    best = np.where(grid.is_shown, grid.shown, grid.low)
    variance = 1 + 4 * np.count_nonzero((best != 0) & (grid.low < grid.high), axis=0)
    return low, high, best.sum(axis=0, dtype=float), (grid.shown.max(axis=0) != ABSENT) / variance
