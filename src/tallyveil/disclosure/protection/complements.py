"""Complementary suppression: which further cells to hide, so that no small count follows from those shown.

A small count need not be a published cell. It can be the sum of two hidden cells, or the difference of overlapping
areas. But every such count is a union of *atoms*: cells of one table's attributes in full detail, in an area that no
published area cuts. So for each small atom the search finds alternative records in which the atom reaches the
threshold, and hides every cell that they change. Those records fit all that is shown, which proves that no small count
containing the atom is determined.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import product
from typing import NamedTuple

import numpy as np
from scipy.sparse import diags_array, vstack
from scipy.sparse.linalg import lsqr

from tallyveil.arrays import Bools, Floats, Histograms, Ints, histograms, members_of, values_at
from tallyveil.cores import in_threads
from tallyveil.disclosure.attacks.contradictions import name_of
from tallyveil.disclosure.attacks.equations import Equations, Problem, stacked
from tallyveil.disclosure.protection.crossings import crossings_of
from tallyveil.disclosure.solving.search import COSTLY, LONGEST, NEVER, Walk, raise_sums, start_walk, vary_sums
from tallyveil.disclosure.solving.system import UNLIMITED, Constraints, Lists, Matrix, System, lists
from tallyveil.disclosure.tables.published import HIDDEN, Grid, Published
from tallyveil.errors import InputError
from tallyveil.records.units import Units
from tallyveil.study.schema import crossed

# A count is taken as determined if a random change of size 1 moves it less than this. So about one undetermined count
# in 100,000 is protected needlessly.
UNMOVED = 1e-5


class Pattern(NamedTuple):
    """A suppression pattern: tables with some cells hidden, and masks for each of their grids."""

    published: Published
    is_small: Sequence[Bools]  # the primary suppressions
    is_fixed: Sequence[Bools]  # the cells that must be shown
    was_shown: Sequence[Bools]  # the cells that an earlier run showed


def with_complements(pattern: Pattern, units: Units, threshold: int, rng: np.random.Generator) -> list[Bools]:
    """Mark all the cells to hide. A cell that an earlier run showed is marked only if no other way was found."""
    equations = Equations(pattern.published, every_grid=True)
    crossings, hidden = crossings_of(equations), [grid.shown == HIDDEN for grid in pattern.published.grids]
    places, classes = equations.place_of[units.leaves], equations.classes.of_cell[units.cells]
    truth = histograms(places, classes, units.counts, (equations.places, len(equations.classes)))
    goal = min(threshold, int(units.counts.sum()) + 1)  # No count can be more than all of the records.

    def facts_to_hide(batch: Ints, seed: int) -> Ints:
        problem = equations.problem(batch)
        if not len(problem.places):
            return problem.facts[:0]
        owners = None if units.owners is None else _owners_of(problem, places, classes, units.owners)
        search = _ComplementSearch(
            equations, pattern, problem, values_at(truth, problem.places, problem.classes), owners, seed
        )
        search.protect((_atoms(problem.places, each[problem.classes]) for each in crossings.published), goal)
        if crossings.implied:
            search.protect(search.determined(crossings.implied), goal)
        return search.facts_to_hide()

    batches = equations.batches()
    seeds = rng.integers(2**32, size=len(batches)).tolist()
    for facts in in_threads(lambda task: facts_to_hide(*task), zip(batches, seeds, strict=True)):
        grids, cells = equations.locate(facts)
        for number, own in enumerate(hidden):
            own.ravel()[cells[grids == number]] = True
    return hidden


def either(masks: Iterable[Bools], others: Iterable[Bools]) -> list[Bools]:
    return [one | other for one, other in zip(masks, others, strict=True)]


def hiding(true: Published, hidden: list[Bools], most: int) -> Published:
    """Hide these cells of the tables, so that each is known only to lie from 1 to `most`."""
    grids = (
        Grid(grid.kind, grid.questions, *(np.where(own, np.int32(mark), grid.shown) for mark in (HIDDEN, 1, most)))
        for grid, own in zip(true.grids, hidden, strict=True)
    )
    return replace(true, grids=tuple(grids))


class _ComplementSearch:
    """The search for alternative records in one batch of places. Every published sum that it changes must be hidden."""

    def __init__(
        self,
        equations: Equations,
        pattern: Pattern,
        problem: Problem,
        values: Ints,
        owners: Histograms | None,
        seed: int,
    ) -> None:
        self._equations, self._problem, self._seed = equations, problem, seed
        self._values, self._owners, self._sums = values, owners, problem.system.sums
        grids, cells = equations.locate(problem.facts)

        def of_sums(masks: Sequence[Bools]) -> Bools:
            result = np.zeros(len(cells), bool)
            for number, mask in enumerate(masks):
                result[grids == number] = mask.ravel()[cells[grids == number]]
            return result

        self._is_small, self._differs = of_sums(pattern.is_small), np.zeros(len(cells), bool)
        self._is_fixed = of_sums(pattern.is_fixed) | (grids >= len(pattern.is_fixed))  # The bounds come last.
        is_hidden = of_sums([grid.shown == HIDDEN for grid in pattern.published.grids])
        usual = 2 + np.ceil(np.sqrt(self._sums.low))  # Hiding a large count loses more than hiding a small one.
        self._cost = np.select([self._is_fixed | is_hidden, of_sums(pattern.was_shown)], [NEVER, COSTLY], usual)

    def protect(self, counts: Iterable[Histograms], goal: int) -> None:
        """Hide enough that each count with too few units could reach the goal. A count is a row over the unknowns."""
        small = [each[np.flatnonzero(self._is_too_few(each, goal))] for each in counts]
        atoms, sums = vstack(small, format="csr"), len(self._sums)
        atoms = atoms[np.argsort(self._units_in(atoms), kind="stable")]  # A change often serves larger atoms too.
        walk, rows = self._walk_with(atoms), sums + np.arange(atoms.shape[0])
        differs = np.r_[self._differs, np.zeros(len(rows), bool)]
        owners = Lists(*np.zeros((2, 0), np.int32)) if self._owners is None else lists(self._owners)
        raise_sums(walk, rows, goal - self._units_in(atoms), owners, differs, self._seed)
        # Invariants and bounds can keep a count below the goal. It must then at least be able to vary.
        vary_sums(walk, np.r_[np.flatnonzero(self._is_small), rows], differs, self._seed)
        self._sums = Constraints(self._sums.matrix, walk.low[:sums], walk.high[:sums])
        self._cost, self._differs = walk.cost[:sums], differs[:sums]

    def determined(self, groupings: list[Ints]) -> Iterator[Histograms]:
        """Yield the counts of these groupings, in any place or area, that the shown cells may determine.

        A determined count does not move under a random change of the records that keeps every shown cell. The change
        leaves empty cells alone, because counts cannot be negative and that may force them to stay empty.
        """
        occupied, change, places = np.flatnonzero(self._values), np.zeros(len(self._values)), self._problem.places
        shown = self._sums.matrix[self._sums.low == self._sums.high][:, occupied]
        change[occupied] = _in_null_space(shown, np.random.default_rng(self._seed))
        kinds = (crossed([each + 1]) for each in (places, *(area_of[places] for area_of in self._equations.area_of)))
        areas = {each.tobytes(): each for each in kinds}  # The places often equal one kind of area.
        for area_of, group_of in product(areas.values(), groupings):
            atoms = _atoms(area_of, group_of[self._problem.classes])
            yield atoms[np.flatnonzero(np.abs(np.asarray(atoms @ change)) < UNMOVED)]

    def facts_to_hide(self) -> Ints:
        """Return the facts to hide, or refuse if a small count could not be made to vary."""
        if len(stuck := self._problem.facts[self._is_small & ~self._differs]):
            raise InputError(
                f"No way was found to protect {name_of(self._equations, stuck[0])}: the exact tables and the bounds "
                "seem to give it away. Publish less detail."
            )
        return np.asarray(self._problem.facts[self._differs & ~self._is_fixed])

    def _is_too_few(self, counts: Histograms, goal: int) -> Bools:
        units = self._units_in(counts)
        return (units > 0) & (units < goal)

    def _units_in(self, counts: Histograms) -> Ints:
        sizes = counts @ self._values if self._owners is None else np.diff((counts @ self._owners).indptr)
        return np.asarray(sizes, np.int64)

    def _walk_with(self, counts: Histograms) -> Walk:
        """Start a local search with these counts as extra rows after the sums, free to take any value."""
        sums, free = self._sums, np.zeros(counts.shape[0], np.int64)
        rows = stacked(sums, Constraints(counts.astype(np.int8), free, free + UNLIMITED))
        system, cost = System.plain(rows, self._problem.system.upper), np.r_[self._cost, free + NEVER]
        return start_walk(system, self._values, self._values.astype(float), LONGEST, cost)


def _atoms(area_of: Ints, group_of: Ints) -> Histograms:
    """Make a row over the unknowns for each group in each area."""
    atom_of = crossed([area_of, group_of])
    return members_of(atom_of, int(atom_of.max()) + 1)


def _in_null_space(matrix: Matrix, rng: np.random.Generator) -> Floats:
    """Project a random vector onto the null space. Scaling the rows to unit length makes LSQR converge quickly."""
    scaled = diags_array(np.maximum(np.diff(matrix.indptr), 1) ** -0.5) @ matrix
    start = rng.normal(size=matrix.shape[1])
    fitted = lsqr(scaled, np.asarray(scaled @ start), atol=1e-12, btol=1e-12, conlim=0, iter_lim=10**6)[0]
    return np.asarray(start - fitted)


def _owners_of(problem: Problem, places: Ints, classes: Ints, owners: Ints) -> Histograms:
    """Build the incidence matrix [unknown, unit] from the place, the class and the unit of each record."""
    shape = (int(max(places.max(), problem.places.max())) + 1, int(max(classes.max(), problem.classes.max())) + 1)
    numbered = histograms(problem.places, problem.classes, 1 + np.arange(len(problem.places)), shape)
    unknowns = values_at(numbered, places, classes) - 1
    rows = np.flatnonzero(unknowns >= 0)
    return histograms(unknowns[rows], owners[rows], np.ones_like(rows), (len(problem.places), int(owners.max()) + 1))
