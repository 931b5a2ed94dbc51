"""Finding the excesses of unusual areas before the sweep, and adding them to the priors of the areas above.

A parent's counts are fixed before its children's, so a parent that does not expect a child's outbreak has no cases to
pass down. The search uses only the small tables, which are cheap enough to read for a whole level at once.
"""

from collections.abc import Callable
from concurrent.futures import Executor
from functools import partial
from typing import NamedTuple

import numpy as np

from tallyveil.arrays import Bools, Floats, Ints, members_of
from tallyveil.estimate.bayes.outliers import ExcessPrior, excesses, fit_model
from tallyveil.estimate.family import Family
from tallyveil.estimate.pooling import Pooled, pool
from tallyveil.study.public import PublicStudy
from tallyveil.study.schema import Table, yields

TINY = 1e-100
# Tables are read, smallest first, up to VALUES over all areas. The levels being fitted get FEWEST_CELLS at least.
VALUES, FEWEST_CELLS = 1_000_000, 80
MOST_SHARE = 0.95  # an excess is at most this share of a count, since the count is itself only an estimate


class Excesses:
    """The outliers of every level, searched from the finest up. An area that contains an outlier is skipped."""

    def __init__(
        self,
        study: PublicStudy,
        pooled: Pooled,
        depths: range,
        sizes: Callable[[range], Floats],  # gives the public sizes of nodes
        prior: ExcessPrior,
        threads: Executor,
    ) -> None:
        self._tree, self._outliers, room = study.tree, list[Outlier](), VALUES // study.tree.size
        for depth in range(study.tree.finest, depths.start - 1, -1) if prior.number else ():
            nodes, taken = study.tree.nodes(depth), [outlier.first_leaf for outlier in self._outliers]
            is_candidate = np.ones(len(nodes), bool)
            is_candidate[study.tree.first_leaves[depth].searchsorted(taken, side="right") - 1] = False
            if is_candidate.sum() < 2:  # an area is unusual only beside others
                continue
            tables = small_tables(study, pooled, nodes, max(room, FEWEST_CELLS) if depth in depths else room, threads)
            # An unusual total is left to the area's size effect, which has a heavy tail of its own.
            if tables := [each for each in tables if each.table.variables]:
                search = partial(_search, sizes=sizes(nodes), is_candidate=is_candidate, prior=prior)
                self._outliers += _outliers(study, depth, list(threads.map(search, tables)))
        self._outliers.sort(key=lambda outlier: outlier.first_leaf)
        self._first_leaves = np.array([outlier.first_leaf for outlier in self._outliers], np.int64)

    def in_family(self, family: Family, base: Floats) -> Excess | None:
        edges, depth = self._tree.edges(family.children, self._tree.finest), self._tree.depth_of(family.children.start)
        within = self._outliers[slice(*self._first_leaves.searchsorted(edges[[0, -1]]))]
        if not (within := [outlier for outlier in within if outlier.depth >= depth]):
            return None
        mean, variance = np.zeros((2, *base.shape))
        for outlier in within:
            child = edges.searchsorted(outlier.first_leaf, side="right") - 1
            people, shares = outlier.shared_out(family.cells, base[:, child])
            mean[:, child] += people
            # An excess was measured with noise, and how it is divided among its cells is not known at all.
            variance[:, child] += (people > 0) * (outlier.noise * shares + people**2 * (1 - shares))
        mean = np.maximum(mean, -MOST_SHARE * base)
        if len(family.parent):
            granted = np.minimum(MOST_SHARE * family.parent / (np.maximum(mean, 0).sum(axis=1) + TINY), 1)
            mean = np.where(mean > 0, mean * granted[:, None], mean)
        return Excess(mean, variance)


class SmallTable(NamedTuple):
    table: Table
    noisy: Floats  # [area, cell]
    precision: Floats  # [area]


def small_tables(study: PublicStudy, pooled: Pooled, nodes: range, room: int, threads: Executor) -> list[SmallTable]:
    """Read the smallest measured tables, up to `room` cells in all, and pool them with their margins."""
    if min(table.size for table in pooled.tables) > room:
        return []
    precisions, offsets, chosen = pooled.precisions(nodes), pooled.queries.offsets, []
    for number, table in sorted(enumerate(pooled.tables), key=lambda pair: pair[1].size):
        if precisions[number].any() and (room := room - table.size) >= 0:
            chosen.append(number)
    answers = threads.map(lambda number: pooled.read(nodes, np.arange(*offsets[number : number + 2])), chosen)
    read = {pooled.tables[number]: (own, precisions[number]) for number, own in zip(chosen, answers, strict=True)}
    margins = [Table("", (variable,)) for table in read for variable in table.variables]
    wanted = {table.variables: table for table in [*(Table("", ()) for _ in read), *margins, *read]}
    result: list[SmallTable] = []
    for table in wanted.values():
        answer, precision = np.zeros((table.size, len(nodes))), np.zeros(len(nodes))
        for source, (noisy, own) in read.items():
            if yields(source, table):
                sums = members_of(_cells_of(study, source, table), table.size)
                answer, precision = pool(answer, precision, np.asarray(sums @ noisy), own / sums.sum(axis=1).max())
        noisy = np.ascontiguousarray(answer.T)
        # A cell is no more than a margin that it lies in, which may be far better measured.
        for margin, theirs, their_precision in result:
            if yields(table, margin):
                ceiling = theirs + 2 / np.sqrt(their_precision + TINY)[:, None]
                np.minimum(noisy, ceiling[:, _cells_of(study, table, margin)], out=noisy)
        result.append(SmallTable(table, noisy, precision))
    return result


def _cells_of(study: PublicStudy, fine: Table, coarse: Table) -> Ints:
    """Return the coarse table's cell for each of the fine table's."""
    cell_of = np.zeros(fine.size, np.int64)
    cell_of[study.schema.grouping(fine)] = study.schema.grouping(coarse)
    return cell_of


class TableCounts(NamedTuple):
    """A number of people for each cell of one table."""

    of_cell: Ints  # the table's cell for each of the schema's
    people: Floats


class Outlier(NamedTuple):
    """An area with an excess."""

    first_leaf: int
    depth: int
    excess: TableCounts  # in the table where it stands out most
    noise: float  # that table's variance
    composition: list[TableCounts]  # for other attributes, the values that the area has a surplus of

    def shared_out(self, cells: Ints, base: Floats) -> tuple[Floats, Floats]:
        """Return the excess in each of these cells, and each cell's share of the table's cell that it lies in."""
        group = self.excess.of_cell[cells]
        people = self.excess.people[group]
        weights, total = base * (people > 0), np.maximum(self.excess.people, 0).sum()
        for surplus in self.composition:
            value, rest = surplus.of_cell[cells], max(total - surplus.people.sum(), (1 - MOST_SHARE) * total)
            by_surplus = surplus.people[value] / (np.bincount(value, weights)[value] + TINY)
            weights *= by_surplus + rest / (weights.sum() + TINY)
        weights = np.where(people > 0, weights, base)  # a hole takes from every cell alike
        shares = weights / (np.bincount(group, weights)[group] + TINY)
        return people * shares, shares


class Excess(NamedTuple):
    """The excess in one family, as [cell, child]."""

    mean: Floats
    variance: Floats

    def taken_from(self, family: Family) -> Family:
        """Return the family with this excess subtracted from its measurements and its parent."""
        rows, noisy = family.measured.row_of_cell, family.measured.noisy.copy()
        cells = np.flatnonzero(self.mean.any(axis=1))
        np.subtract.at(noisy, rows[cells], self.mean[cells, None])
        parent = family.parent - self.mean.sum(axis=1) if len(family.parent) else family.parent
        return family._replace(parent=np.ceil(parent).astype(np.int64), measured=family.measured._replace(noisy=noisy))

    def added_to(self, means: Floats, dispersions: Floats) -> tuple[Floats, Floats]:
        """Return the prior means and dispersions of the whole family, given those of its ordinary part."""
        means = np.maximum(means + self.mean, (1 - MOST_SHARE) * means)
        return means, dispersions + self.variance / (means + TINY)


class Searched(NamedTuple):
    """The result of searching one table at one level."""

    table: Table
    excess: Floats  # [area, cell]
    surplus: Floats  # [area, cell]
    precision: Floats  # [area]


def _search(small: SmallTable, sizes: Floats, is_candidate: Bools, prior: ExcessPrior) -> Searched:
    table, noisy, precision = small
    excess, surplus = np.zeros((2, *noisy.shape))
    if len(areas := np.flatnonzero(is_candidate & (precision > 0))) > 1:
        measured = noisy[areas], 1 / precision[areas], sizes[areas]
        excess[areas], surplus[areas], _ = excesses(*measured, fit_model(*measured, prior))
    return Searched(table, excess, surplus, precision)


def _outliers(study: PublicStudy, depth: int, searched: list[Searched]) -> list[Outlier]:
    """Return the unusual areas. An outbreak shows in many tables, and is counted in the one where it is clearest."""
    outliers, signal = [], np.array([(each.excess**2).sum(axis=1) * each.precision for each in searched])
    groupings = {each.table: study.schema.grouping(each.table) for each in searched}
    for area in np.flatnonzero(signal.any(axis=0)):
        table, excess, _, precision = searched[signal[:, area].argmax()]
        composition = [
            TableCounts(groupings[other], surplus[area].copy())
            for other, _, surplus, _ in searched
            if len(other.variables) == 1 and not table.involves(other.variables[0].axis)
            if surplus[area].any() and excess[area].max() > 0
        ]
        first_leaf, own = int(study.tree.first_leaves[depth][area]), TableCounts(groupings[table], excess[area].copy())
        outliers.append(Outlier(first_leaf, depth, own, 1 / precision[area], composition))
    return outliers
