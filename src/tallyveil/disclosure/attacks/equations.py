"""Published tables as linear constraints, with an unknown count for each place and class that no zero rules out.

A *fact* is the number of a published figure: the cells of each grid in turn, and then the statistics. An attacker also
knows the study's public bounds, so those become one more grid.
"""

from collections import defaultdict
from collections.abc import Container, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import polars as pl
from scipy.sparse import vstack

from tallyveil.arrays import Bools, Floats, Histograms, Ints, membership
from tallyveil.disclosure.solving.expectation import Targets
from tallyveil.disclosure.solving.system import UNLIMITED, Constraints, Lists, System, components, lists, ones, runs
from tallyveil.disclosure.tables.classes import Classes, classes_of, places_of
from tallyveil.disclosure.tables.published import ABSENT, ALL, HIDDEN, NO_LIMIT, Grid, Published, Questions
from tallyveil.jit import kernel
from tallyveil.study.rules import Bound, describe_where
from tallyveil.study.schema import Schema, Variable

ENTRIES_A_BATCH, MOST_ENTRIES, CELLS_AT_ONCE = 1_500_000, 80_000_000, 2**23
VARIANCE_IF_UNBOUNDED = 4.0


type Clause = tuple[str, tuple[str | int, ...]]  # a variable, and the values that it must have


@dataclass(frozen=True)
class Problem:
    """The system of constraints for one batch of places."""

    system: System
    places: Ints  # each unknown's place, or -1 for an auxiliary unknown, which counts no records
    classes: Ints  # each unknown's class, or -1 likewise
    facts: Ints  # the fact that each sum comes from
    weighted_facts: Ints  # the fact that each weighted constraint comes from
    targets: Targets


class Equations:
    def __init__(
        self,
        published: Published,
        classes: Classes | None = None,
        without: Sequence[str] = (),
        *,
        every_grid: bool = False,
    ) -> None:
        """Leave out the questions that are finer than `classes`, and the kinds of area in `without`.

        A grid that only sums the finest one is left out too, unless `every_grid` is set.
        """
        self.published, self.left_out, study = published, list(without), published.study
        self.place_of = places_of(published)
        self.first_leaves = np.unique(self.place_of, return_index=True)[1]
        self.places = len(self.first_leaves)
        grids = [*published.grids, *bounds_as_grids(published)]
        self.classes = classes or classes_of(published, grids)
        self.is_complete, self.grids = not without, list[Grid]()
        for grid in grids:
            can_answer = self.classes.can_answer(grid.questions)
            self.is_complete &= bool(can_answer.all())
            if grid.kind not in without and can_answer.any() and (every_grid or not _adds_nothing(published, grid)):
                self.grids.append(grid if can_answer.all() else grid.asking(can_answer))
        self.area_of = [study.area_of(grid.kind)[self.first_leaves] for grid in self.grids]
        self.covering = [grid.questions.covering(self.classes.cells) for grid in self.grids]
        self.possible = np.bincount(self.classes.of_cell, study.rules.possible) > 0
        self.first_fact = np.cumsum([0, *(grid.shown.size for grid in self.grids)])

    @cached_property
    def group_of(self) -> Ints:
        """Each place's *group*. Places share a group if the tables of larger areas link their unknowns."""
        ties = [membership(areas + 1, int(areas.max()) + 2).T.tocsr()[1:] for areas in self.area_of]
        return components(vstack(ties, format="csr"))[1][: self.places]

    @cached_property
    def open_counts(self) -> Ints:
        """The number of unknowns in each place."""
        return np.concatenate([self.is_open(run).sum(axis=1) for run in self.runs_of(np.arange(self.places))])

    def runs_of(self, places: Ints) -> list[Ints]:
        """Split the places into runs that are short enough for the dense result of `is_open`."""
        step = 1 + CELLS_AT_ONCE // max(len(self.classes), sum(len(grid.questions) for grid in self.grids))
        return [places[at : at + step] for at in range(0, len(places), step)]

    def is_open(self, places: Ints) -> Bools:
        """Mark each [place, class] that neither a structural zero nor a published zero rules out."""
        result = np.tile(self.possible, (len(places), 1))
        for grid, areas, covering in zip(self.grids, self.area_of, self._narrowest_first, strict=True):
            _rule_out(result, (grid.high[areas[places]] == 0) & (areas[places] >= 0)[:, None], covering)
        return result

    @cached_property
    def _narrowest_first(self) -> list[Lists]:
        """For each grid, each class's questions with the narrowest first, since that is the likeliest to be 0."""
        result = []
        for covering in self.covering:
            order = np.argsort(np.bincount(covering.indices, minlength=covering.shape[1]), kind="stable")
            first, ranks = lists(covering[:, order].sorted_indices())
            result.append(Lists(first, order.astype(np.int32)[ranks]))
        return result

    def entries(self, unknowns: Ints | None = None) -> Ints:
        """Estimate the non-zero entries in each group's matrix, with so many unknowns in each place, or with all."""
        unknowns = self.open_counts if unknowns is None else unknowns
        each = sum(covering.nnz for covering in self.covering) / len(self.classes)
        return (np.bincount(self.group_of, unknowns) * each).astype(np.int64) + 200

    def relaxed(self) -> Equations | None:
        """Drop the largest kind of area, if possible. Proofs then still hold, but a solution need not fit that kind."""
        largest = min(self.grids, key=lambda grid: len(grid.shown))
        if largest.kind == self.published.finest.kind or self.published.statistics:
            return None
        return Equations(self.published, self.classes, [*self.left_out, largest.kind])

    def batches(self, wanted: Bools | bool = True, unknowns: Ints | None = None) -> list[Ints]:
        """Split the places of the wanted groups into batches of whole groups."""
        entries = np.where(wanted, self.entries(unknowns), 0)
        batch_of = np.where(entries > 0, (np.cumsum(entries) - entries) // ENTRIES_A_BATCH, -1)[self.group_of]
        order, spans = runs(batch_of, int(batch_of.max()) + 1)
        return [order[span] for span in spans if span.start < span.stop]

    def open_pairs(self, places: Ints) -> tuple[Ints, Ints]:
        """Return the place and the class of each unknown in these places."""
        found = [(run, *np.nonzero(self.is_open(run))) for run in self.runs_of(places)]
        return np.concatenate([run[at] for run, at, _ in found]), np.concatenate([classes for _, _, classes in found])

    def problem(self, batch: Ints, pairs: tuple[Ints, Ints] | None = None) -> Problem:
        """Build the constraints on these places' counts, over all open classes or given pairs of place and class."""
        places, classes = self.open_pairs(batch) if pairs is None else pairs
        matrices, parts = [], []
        for grid, area_of, covering, first in zip(
            self.grids, self.area_of, self.covering, self.first_fact, strict=False
        ):
            areas, width = np.setdiff1d(area_of[batch], [-1]), len(grid.questions)
            local = np.where(area_of[places] < 0, len(areas), np.searchsorted(areas, area_of[places]))
            first_entry, questions = lists(covering[classes])
            cells = questions + np.repeat((local * width).astype(np.int32), np.diff(first_entry))
            shown, low, high = (part[areas].ravel().astype(np.int64) for part in (grid.shown, grid.low, grid.high))
            is_of_use = (shown != ABSENT) | (high < NO_LIMIT) | bool(self.published.statistics)
            kept = np.flatnonzero((low > 0) | (shown == HIDDEN) | ((high > 0) & is_of_use))
            matrices.append(ones(Lists(first_entry, cells), (len(areas) + 1) * width).T.tocsr()[kept])
            parts.append([first + areas[kept // width] * width + kept % width, shown[kept], low[kept], high[kept]])
        facts, shown, low, high = (np.concatenate(part) for part in zip(*parts, strict=True))
        sums = Constraints(vstack(matrices, format="csr"), low, np.where(high < NO_LIMIT, high, UNLIMITED))
        system = System.plain(sums, np.full(len(places), UNLIMITED))
        return Problem(system, places, classes, facts, facts[:0], targets_of(shown, low, high))

    def by_place(self, by_leaf: Histograms) -> Histograms:
        return membership(self.place_of, self.places).T.tocsr() @ by_leaf

    def describe_places(self, places: Ints) -> pl.DataFrame:
        """Label each place by its first leaf's code, and by its number of leaves if any place has several."""
        sizes = np.bincount(self.place_of)
        codes = self.published.study.codes.gather(self.first_leaves[places]).to_frame()
        return codes.with_columns(areas_together=sizes[places]) if sizes.max() > 1 else codes

    def locate(self, facts: Ints) -> tuple[Ints, Ints]:
        """Return each fact's grid and its flat position there. Statistics count as one more grid after the last."""
        grids = np.searchsorted(self.first_fact, facts, side="right") - 1
        return grids, facts - self.first_fact[grids]

    def groups_of(self, facts: Ints) -> Ints:
        groups, (grids, cells) = np.zeros_like(facts), self.locate(facts)
        for at in np.flatnonzero(grids == len(self.grids)):
            statistic = self.published.statistics[cells[at]]
            grids[at] = number = [grid.kind for grid in self.grids].index(statistic.kind)
            cells[at] = statistic.area * len(self.grids[number].questions)
        for number, (grid, areas) in enumerate(zip(self.grids, self.area_of, strict=True)):
            of_area = np.zeros(len(grid.shown) + 1, np.int64)
            of_area[areas] = self.group_of
            groups[grids == number] = of_area[cells[grids == number] // len(grid.questions)]
        return groups


def targets_of(shown: Ints, low: Ints, high: Ints) -> Targets:
    """Make least-squares targets of the shown counts, taking each one's error as uniform over its range."""
    is_shown = (shown != HIDDEN) & (shown != ABSENT)
    reach = np.maximum(np.maximum(high - shown, shown - low), 1).astype(float)
    variance = np.where(high < NO_LIMIT, reach * (reach + 1) / 3, VARIANCE_IF_UNBOUNDED)
    return Targets(np.where(is_shown, shown, 0).astype(float), is_shown / variance)


def stacked(first: Constraints, second: Constraints) -> Constraints:
    matrix = vstack([first.matrix, second.matrix], format="csr")
    return Constraints(matrix, np.r_[first.low, second.low], np.r_[first.high, second.high])


def margin_cells(shape: Sequence[int], axes: Container[int]) -> Ints:
    """Map each cell of an array to the cell that has the same position on these axes, and 0 on the others."""
    positions = [each if axis in axes else 0 * each for axis, each in enumerate(np.indices(shape, sparse=True))]
    return np.ravel_multi_index(positions, shape).ravel()


@kernel
def _rule_out(is_open: Bools, is_zero: Bools, questions: Lists) -> None:
    for place in range(len(is_open)):
        for each in range(is_open.shape[1] if is_zero[place].any() else 0):
            for at in range(questions.first[each], questions.first[each + 1] if is_open[place, each] else 0):
                if is_zero[place, questions.items[at]]:
                    is_open[place, each] = False
                    break


def _adds_nothing(published: Published, grid: Grid) -> bool:
    """Whether the grid holds only sums of exact cells of the finest areas, and so would link them for no gain."""
    finest, study = published.finest, published.study
    is_bounds = grid.questions.schema is not finest.questions.schema
    if grid is finest or is_bounds or finest.kind != study.codes.name or published.statistics:
        return False
    among = grid.questions.among(finest.questions)
    if (among < 0).any() or not (finest.is_exact and grid.is_exact) or (grid.shown == HIDDEN).any():
        return False
    return bool(np.array_equal(np.asarray(study.members(grid.kind).astype(np.int32) @ finest.low)[:, among], grid.low))


def bounds_as_grids(published: Published) -> list[Grid]:
    """Express the hard bounds as one grid for the smallest published areas, or as none if they tell nothing.

    A bound is seen only through the attributes that the tables cover, so several bounds can fall on one cell. They must
    be combined, because the questions of a grid are distinct.
    """
    study, finest = published.study, published.finest
    covered = {attribute.axis for attribute in classes_of(published).covered}
    on_cell = defaultdict[frozenset[Clause], list[Bound]](list)
    for rule, bound in zip(study.settings.bounds, study.rules.bounds, strict=False):
        seen = frozenset(
            (name, tuple(values)) for name, values in rule.where.items() if study.schema.variable(name).axis in covered
        )
        if rule.soft:
            continue
        if len(seen) == len(rule.where):
            on_cell[seen].append(bound)
        elif rule.min and not finest.is_exact:
            # The cell also holds records that the bound is not about, so only the lower bound carries over.
            on_cell[seen].append(Bound(bound.cells, bound.lower, np.full_like(bound.upper, np.inf)))
    if not on_cell:
        return []
    clauses = sorted(set[Clause]().union(*on_cell), key=str)
    schema = Schema(study.schema.attributes, tuple(_as_variable(study.schema, clause) for clause in clauses))
    positions = [[ALL] * len(schema.attributes) + [1 if each in cell else ALL for each in clauses] for cell in on_cell]
    members = study.members(finest.kind)
    summed = [[np.asarray(members @ end) for end in _combined(bounds)] for bounds in on_cell.values()]
    low, high = np.minimum(summed, NO_LIMIT).astype(np.int32).transpose(1, 2, 0)
    return [Grid(finest.kind, Questions(schema, np.array(positions)), np.full(low.shape, ABSENT, np.int32), low, high)]


def _combined(bounds: list[Bound]) -> tuple[Floats, Floats]:
    """Combine bounds on one cell into a lower and an upper bound for each leaf. Disjoint lower bounds add up."""
    added, used = np.zeros_like(bounds[0].lower), np.zeros_like(bounds[0].cells)
    for bound in bounds:
        if not (used & bound.cells).any():
            added, used = added + bound.lower, used | bound.cells
    least = np.max([added, *(bound.lower for bound in bounds)], axis=0)
    return least, np.array([bound.upper for bound in bounds], float).min(axis=0)


def _as_variable(schema: Schema, clause: Clause) -> Variable:
    """Make an indicator variable of the clause. A report of a contradiction calls the bound by this variable's name."""
    name, values = clause
    variable = schema.variable(name)
    meets = np.isin(variable.label_of_value, variable.positions(values)).astype(np.int64)
    return Variable(describe_where({name: list(values)}, "the public bound on those"), ("", ""), variable.axis, meets)
