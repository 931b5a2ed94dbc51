"""Rounding every count to a multiple of a base: conventional, random or controlled."""

from dataclasses import dataclass, replace
from itertools import count

import numpy as np

from tallyveil.arrays import Histograms, entries_of, histograms
from tallyveil.disclosure.attacks.equations import Equations
from tallyveil.disclosure.protection.cell_key import KEYS, cell_keys
from tallyveil.disclosure.protection.request import Protected, ProtectionRequest, digest_of_counts
from tallyveil.disclosure.solving.cp_sat import TimeBudget
from tallyveil.disclosure.solving.solutions import solve
from tallyveil.disclosure.solving.system import Constraints, Pieces, System
from tallyveil.disclosure.tables.published import Grid, Published

SOLVER_SECONDS = 20


@dataclass(frozen=True)
class Round:
    base: int = 5

    def apply(self, request: ProtectionRequest) -> Protected:
        half = self.base // 2
        shown = ((grid.shown + half) // self.base * self.base for grid in request.published.grids)
        cells = [(each, each - half, each - half + self.base - 1) for each in shown]
        return Protected(request.showing(cells), f"Each count was rounded to the nearest multiple of {self.base}.", {})


@dataclass(frozen=True)
class RandomRound:
    """Unbiased random rounding. The cell's key is the draw, so repeating a count elsewhere averages nothing out."""

    base: int = 5

    def apply(self, request: ProtectionRequest) -> Protected:
        cells, (keyed, basis) = [], cell_keys(request)
        for grid, (at, keys, _) in zip(request.published.grids, keyed, strict=True):
            shown = grid.shown.copy()
            shown.ravel()[at] = (shown.ravel()[at] + keys * self.base // KEYS) // self.base * self.base
            cells.append((shown, shown - self.base + 1, shown + self.base - 1))
        rule = f"Each count was rounded up or down at random to a multiple of {self.base}."
        return Protected(request.showing(cells), rule, {}, basis)


@dataclass(frozen=True)
class ControlledRound:
    """Controlled rounding (Cox and Ernst, 1982). The underlying counts are rounded, so all the tables add up.

    Each published cell goes to an adjacent multiple where it can. That is always possible for one two-way table, but
    seldom for many linked ones.
    """

    base: int = 5

    def apply(self, request: ProtectionRequest) -> Protected:
        published, base = request.published, self.base
        rounded = base * self._multiples(request)
        shown = list(published.answers(rounded))
        errors = [abs(each - grid.shown) for each, grid in zip(shown, published.grids, strict=True)]
        reach = base * (max(int(each.max()) for each in errors) // base + 1) - 1
        cells = [(each, np.maximum(each - reach, each > 0), each + reach) for each in shown]
        rule = f"Counts were rounded to multiples of {base} that add up. Each is within {reach} of the truth."
        figures: dict[str, float] = {"past_the_next_multiple": sum(int((each >= base).sum()) for each in errors)}
        return Protected(request.showing(cells), rule, figures, digest_of_counts(published.study, rounded))

    def _multiples(self, request: ProtectionRequest) -> Histograms:
        """Round each place's count of each class down or up, and return the results in multiples of the base."""
        study, base, rng = request.published.study, self.base, request.rng("controlled rounding")
        leaves, cells, counts = entries_of(request.truth)
        grids = (
            Grid(grid.kind, grid.questions, grid.shown, grid.shown // base, -(-grid.shown // base))
            for grid in request.published.grids
        )
        unbounded = replace(study, rules=replace(study.rules, bounds=()))
        equations = Equations(Published(unbounded, tuple(grids)), every_grid=True)
        places, classes = equations.place_of[leaves], equations.classes.of_cell[cells]
        _, first, merged = np.unique(places * len(equations.classes) + classes, return_index=True, return_inverse=True)
        floors, rests = np.divmod(np.bincount(merged, counts).astype(np.int64), base)
        sums = equations.problem(np.arange(equations.places), (places[first], classes[first])).system.sums
        sums, expected = sums.less(sums.matrix @ floors), rests / base
        # The worst cell sets the published range of all, so let every cell stray a little before any strays far.
        for slack in count():
            system = System.plain(Constraints(sums.matrix, sums.low - slack, sums.high + slack), np.minimum(rests, 1))
            ups, broken, _ = solve(system, Pieces(system), expected, rng, TimeBudget(0 if slack else SOLVER_SECONDS))
            if not broken.any():
                break
            expected = ups.astype(float)
        return histograms(leaves[first], cells[first], floors + ups, request.truth.shape)
