"""The attacker of a linkage attack: what they know and want, their list of named people, and how they match it."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
import polars as pl

from tallyveil.arrays import Histograms, Ints, entries_of, histograms, row_sums
from tallyveil.assess.roles import roles_of
from tallyveil.disclosure.tables.classes import Classes
from tallyveil.errors import InputError
from tallyveil.files.reader import TableSource, read_headings, read_table
from tallyveil.jit import kernel
from tallyveil.study.public import PublicStudy
from tallyveil.study.schema import Schema, Table, Variable


@dataclass(frozen=True)
class Attacker:
    """The attacker knows the `known` variables (quasi-identifiers), and wants a *secret*: the `sensitive` ones."""

    study: PublicStudy
    known: list[Variable]
    sensitive: list[Variable]
    ordered: Variable | None
    tolerance: int
    detail: Classes

    @cached_property
    def secret_of(self) -> Ints:
        """Each cell's secret, as the number of its combination of sensitive values."""
        return self.study.schema.grouping(Table("", tuple(self.sensitive)))

    def keys(self, variables: list[Variable], detail: Classes) -> list[MatchKey]:
        """Make three keys on these variables: exact, at the detail of the tables, and within the tolerance."""
        schema = self.study.schema
        coarse = [detail.seen(variable) for variable in variables]
        return [
            MatchKey(schema, variables),
            MatchKey(schema, coarse),
            MatchKey(schema, variables, self.ordered, self.tolerance),
        ]

    def modal(self, people: People) -> Ints:
        """Find each leaf's commonest secret. A tie, or fewer than two people, defers to the area above."""
        tree, secrets = self.study.tree, self.secret_of[people.cells]
        counts = histograms(people.leaves, secrets, np.ones_like(secrets), (tree.leaves, int(self.secret_of.max()) + 1))
        modal = np.full(tree.leaves, np.bincount(secrets, minlength=1).argmax())
        for depth in range(1, len(tree.levels)):
            own = _unique_modes(tree.members(depth) @ counts)[tree.ancestors(depth, tree.finest)]
            modal = np.where(own >= 0, own, modal)
        return modal

    def in_words(self) -> str:
        known = ", ".join([self.study.codes.name, *(variable.name for variable in self.known)])
        return f"The attacker knows each person's {known}, and wants their {', '.join(v.name for v in self.sensitive)}."


def attacker_for(study: PublicStudy, detail: Classes, tolerance: int) -> Attacker:
    """Build the attacker from `[roles]`. By default sex and age are known, and other published attributes secret."""
    given, roles, schema = study.settings.roles, roles_of(study), study.schema
    covered = detail.covered or list(schema.attributes)
    sensitive, ordered = list(map(schema.variable, given.sensitive)), next(iter(roles.ordered), None)
    age = ordered or next((v for v in schema.attributes if "age" in v.name.casefold().replace("_", " ").split()), None)
    usual = [v for v in (roles.sex, age) if v and v.axis not in {each.axis for each in sensitive}]
    known = list(map(schema.variable, given.known)) or usual
    if not sensitive:
        if not given.known and {v.axis for v in covered} <= {v.axis for v in known}:
            known = [v for v in known if v.axis != covered[-1].axis]
        unknown = [v for v in schema.attributes if v.axis not in {each.axis for each in known}]
        sensitive = [detail.seen(v) for v in unknown if v in detail.covered] or unknown
    if not sensitive:
        raise InputError("[roles] says that the attacker knows every attribute, which leaves nothing to find out.")
    return Attacker(study, known, sensitive, ordered, tolerance, detail)


def _unique_modes(counts: Histograms) -> Ints:
    """Find each area's commonest secret, or -1 if there is a tie or the area has fewer than two people."""
    areas, secrets, sizes = entries_of(counts)
    winners, largest = np.zeros((2, counts.shape[0]), np.int64)
    np.maximum.at(largest, areas, sizes)
    is_top = sizes == largest[areas]
    winners[areas[is_top]] = secrets[is_top]
    is_clear = (np.bincount(areas[is_top], minlength=len(winners)) == 1) & (row_sums(counts) > 1)
    return np.where(is_clear, winners, -1)


class NamedList(NamedTuple):
    """The attacker's list of named people. Only the known attributes of an entry's cell are meaningful."""

    entries: People
    persons: Ints | None  # the true record that each entry names, or -1; None without identifiers
    guesses: Ints | None = None  # each entry's secret, as guessed by whoever made the list


def simulated_list(
    attacker: Attacker, truth: People, coverage: float, error: float, rng: np.random.Generator
) -> NamedList:
    """Sample a list from the truth. A wrong entry has someone else's area or, as often, their known attributes."""
    persons = np.flatnonzero(rng.random(len(truth.cells)) < coverage)
    entries, others = truth.take(persons), truth.take(rng.integers(len(truth.cells), size=len(persons)))
    is_wrong, is_moved = rng.random(len(persons)) < error, (rng.random(len(persons)) < 0.5) | (not attacker.known)
    leaves = np.where(is_wrong & is_moved, others.leaves, entries.leaves)
    return NamedList(People(leaves, np.where(is_wrong & ~is_moved, others.cells, entries.cells)), persons)


def read_list(attacker: Attacker, source: TableSource, identifiers: pl.Series | None) -> NamedList:
    """Read the user's list. `identifiers` holds one value for each true record, and is named after its column."""
    study, finest = attacker.study, attacker.study.codes.name
    secrets = [study.schema.variable(variable.name) for variable in attacker.sensitive]
    columns = [finest, *(variable.name for variable in attacker.known)]
    if identifiers is not None:
        columns.append(identifiers.name)
    headings = read_headings(source, columns, "outside list")
    has_guesses = all(variable.name.upper().replace(" ", "_") in headings for variable in secrets)
    sheet = read_table(source, columns + [variable.name for variable in secrets if has_guesses], "outside list")
    if sheet.frame.is_empty():
        raise InputError(f"{sheet.name} lists nobody.")

    def cells_with(variables: list[Variable]) -> Ints:
        """For each row, find one cell that has the row's values of these variables."""
        table, values = Table("", tuple(variables)), [sheet.values(v.name, v.labels) for v in variables]
        cell_of = np.full(table.size, -1)
        cell_of[study.schema.grouping(table)] = np.arange(study.schema.size)
        cells = cell_of[np.ravel_multi_index(values, table.shape)] if variables else np.zeros_like(sheet.lines)
        sheet.refuse(cells < 0, lambda _: "these values contradict each other.")
        return cells

    entries, persons = People(sheet.areas(finest, study.index), cells_with(attacker.known)), None
    if identifiers is not None:
        named = sheet.unique(identifiers.name)
        is_named = identifiers.is_not_null()
        persons = named.replace_strict(
            identifiers.filter(is_named), is_named.arg_true(), default=-1, return_dtype=pl.Int64
        ).to_numpy()
        if (persons < 0).all():
            raise InputError(
                f'{sheet.name}: no {identifiers.name} is among those of the records. The first is "{named[0]}".'
            )
    return NamedList(entries, persons, attacker.secret_of[cells_with(secrets)] if has_guesses else None)


class People(NamedTuple):
    """Microdata: the leaf and the cell of each record."""

    leaves: Ints
    cells: Ints

    def take(self, which: Ints) -> People:
        return People(self.leaves[which], self.cells[which])

    def counted(self, study: PublicStudy) -> Histograms:
        return histograms(self.leaves, self.cells, np.ones_like(self.cells), (study.tree.leaves, study.schema.size))


def people_in(counts: Histograms) -> People:
    leaves, cells, sizes = entries_of(counts)
    return People(leaves.repeat(sizes), cells.repeat(sizes))


class MatchKey:
    """A matching key. Records agree if they share a leaf and these variables, with `loose` within `tolerance` steps."""

    def __init__(
        self, schema: Schema, variables: Sequence[Variable], loose: Variable | None = None, tolerance: int = 0
    ) -> None:
        loose = loose if loose in variables else None
        self.tolerance = tolerance if loose else 0
        self._of_cell = schema.grouping(Table("", tuple(v for v in variables if v != loose)))
        if loose:
            self._of_cell = self._of_cell * (len(loose.labels) + tolerance) + schema.grouping(Table("", (loose,)))
        self._size = int(self._of_cell.max()) + 1 + self.tolerance

    def of(self, people: People) -> Ints:
        return people.leaves * self._size + self._of_cell[people.cells]


def match(left: People, right: People, keys: Iterable[MatchKey], rng: np.random.Generator) -> Ints:
    """Match records one to one, and return each left record's partner on the right, or -1.

    Each key matches the records that the earlier keys left over. Both sides are shuffled first, because the order of
    the true records would otherwise reveal which is which.
    """
    partner = np.full(len(left.cells), -1)
    is_taken, orders = np.zeros(len(right.cells), bool), [rng.permutation(len(side.cells)) for side in (left, right)]
    for key in keys:
        sides = []
        for people, free in ((left, orders[0][partner[orders[0]] < 0]), (right, orders[1][~is_taken[orders[1]]])):
            values = key.of(people.take(free))
            order = np.argsort(values)
            sides += [values[order], free[order]]
        _match_sorted(sides[0], sides[1], sides[2], sides[3], key.tolerance, partner)
        is_taken[partner[partner >= 0]] = True
    return partner


@kernel
def _match_sorted(left_keys: Ints, left: Ints, right_keys: Ints, right: Ints, tolerance: int, partner: Ints) -> None:
    """Fill in `partner`. With sorted keys, taking the first free record within tolerance gives a maximum matching."""
    at = 0
    for number in range(len(left)):
        while at < len(right) and right_keys[at] < left_keys[number] - tolerance:
            at += 1
        if at < len(right) and right_keys[at] <= left_keys[number] + tolerance:
            partner[left[number]] = right[at]
            at += 1
