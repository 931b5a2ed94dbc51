"""Finished counts in which people can be moved, or given other values, within the rules."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from tallyveil.arrays import Bools, Histograms, Ints, entries_of, histograms
from tallyveil.study.rules import Exact
from tallyveil.study.study import Study

NOBODY = -1


class Moves(NamedTuple):
    """From an entry of the counts to a leaf and a cell. Either the entry or the leaf may be `NOBODY`."""

    entry: Ints
    leaf: Ints
    cell: Ints


class Crowd:
    """Those who have moved can move again only after `settle`."""

    def __init__(self, study: Study, leaves: Histograms, exact: Sequence[Exact]) -> None:
        self._study, self._rng = study, np.random.default_rng(0)
        self.path = np.column_stack(list(study.tree.paths()))
        self._exact = [(rule.depth, study.schema.grouping(rule.table)) for rule in dict.fromkeys(exact)]
        self._bounds = [(b, leaves @ b.cells.astype(np.int64)) for b in study.rules.bounds + study.rules.linked]
        self._start(leaves)

    def _start(self, leaves: Histograms) -> None:
        self.leaf, self.cell, self._count = entries_of(leaves)
        self._first_entry, self._before = leaves.indptr, np.append(0, self._count.cumsum())
        self._arrivals: list[tuple[int, int, int]] = []

    def settle(self) -> Histograms:
        arrivals = np.array(self._arrivals, np.int64).reshape(-1, 3).T
        leaves, cells, counts = map(np.append, (self.leaf, self.cell, self._count), arrivals)
        self._start(result := histograms(leaves, cells, counts, (self._study.tree.leaves, self._study.schema.size)))
        return result

    def entries_in(self, leaves: Ints) -> Ints:
        """Of a run of leaves, given as its two ends."""
        return np.arange(*self._first_entry[leaves])

    def people_in(self, leaves: Ints, size: int) -> Ints:
        """The entries of random people in a run of leaves or, if it has none, anywhere."""
        first, stop = self._before[self._first_entry[leaves]]
        chosen = (
            self._rng.integers(first, stop, size) if first < stop else self._rng.integers(self._before[-1], size=size)
        )
        return self._before.searchsorted(chosen, side="right") - 1

    def people_among(self, entries: Ints, size: int) -> Ints:
        after = self._count[entries].cumsum()
        return np.asarray(entries[after.searchsorted(self._rng.random(size) * after[-1])])

    def recoded(self, entries: Ints, like: Ints, axes: set[int], changes: Bools) -> Ints:
        """These entries' cells. Those that change take their values on these axes from other cells."""
        shape = self._study.schema.detailed.shape
        pairs = enumerate(zip(np.unravel_index(like, shape), np.unravel_index(self.cell[entries], shape), strict=True))
        return np.ravel_multi_index([np.where(changes & (axis in axes), *pair) for axis, pair in pairs], shape)

    @property
    def has_free_size(self) -> bool:
        return not self._exact

    def room(self, moves: Moves) -> Ints:
        """How many people can make each move, and keep every rule."""
        entry, leaf, cell = moves
        goes, comes, from_leaf, from_cell = entry != NOBODY, leaf != NOBODY, self.leaf[entry], self.cell[entry]
        room = np.where(goes, self._count[entry], np.inf)
        room[comes & ~self._study.rules.possible[cell]] = 0
        for depth, group in self._exact:
            room[(self.path[from_leaf, depth] != self.path[leaf, depth]) | (group[from_cell] != group[cell])] = 0
        for bound, held in self._bounds:
            loses, gains = goes & bound.cells[from_cell], comes & bound.cells[cell]
            if (loses | gains).any():
                is_even = loses & gains & (from_leaf == leaf)
                room = np.where(loses & ~is_even, np.minimum(room, held[from_leaf] - bound.lower[from_leaf]), room)
                room = np.where(gains & ~is_even, np.minimum(room, bound.upper[leaf] - held[leaf]), room)
        return np.clip(room, 0, 2**50).astype(np.int64)

    def move(self, entry: int, leaf: int, cell: int, people: int) -> list[tuple[int, int, int]]:
        """Return each change, as its leaf, its cell and its people."""
        changes = []
        if entry != NOBODY:
            self._count[entry] -= people
            changes.append((self.leaf[entry], self.cell[entry], -people))
        if leaf != NOBODY:
            self._arrivals.append((leaf, cell, people))
            changes.append((leaf, cell, people))
        for bound, held in self._bounds:
            for own_leaf, own_cell, change in changes:
                if bound.cells[own_cell]:
                    held[own_leaf] += change
        return changes
