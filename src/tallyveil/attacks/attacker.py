"""What an attacker knows and wants, and the list of named people that they start from."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
import polars as pl

from tallyveil.arrays import Histograms, Ints, entries_of, histograms, row_sums
from tallyveil.assess.roles import roles_of
from tallyveil.attacks.people import Key, People
from tallyveil.errors import InputError
from tallyveil.study.reader import TableSource, read_headings, read_table
from tallyveil.study.schema import Table, Variable
from tallyveil.study.study import Study
from tallyveil.tables.classes import Classes


@dataclass(frozen=True)
class Attacker:
    study: Study
    known: list[Variable]
    sensitive: list[Variable]
    ordered: Variable | None
    tolerance: int
    detail: Classes

    @cached_property
    def secret_of(self) -> Ints:
        """For each cell, the number of its combination of sensitive values."""
        return self.study.schema.grouping(Table("", tuple(self.sensitive)))

    def keys(self, variables: list[Variable], detail: Classes) -> list[Key]:
        """Exact, at the detail of the tables, and within the tolerance."""
        schema = self.study.schema
        coarse = [detail.seen(variable) for variable in variables]
        return [Key(schema, variables), Key(schema, coarse), Key(schema, variables, self.ordered, self.tolerance)]

    def modal(self, people: People) -> Ints:
        """Each leaf's commonest secret. On a tie, or with fewer than two people, that of the area above."""
        tree, secrets = self.study.tree, self.secret_of[people.cells]
        counts = histograms(people.leaves, secrets, np.ones_like(secrets), (tree.leaves, int(self.secret_of.max()) + 1))
        modal = np.full(tree.leaves, np.bincount(secrets, minlength=1).argmax())
        for depth in range(1, len(tree.levels)):
            own = _clear_winners(tree.members(depth) @ counts)[tree.ancestors(depth, tree.finest)]
            modal = np.where(own >= 0, own, modal)
        return modal

    def in_words(self) -> str:
        known = ", ".join([self.study.codes.name, *(variable.name for variable in self.known)])
        return f"The attacker knows each person's {known}, and wants their {', '.join(v.name for v in self.sensitive)}."


def _clear_winners(counts: Histograms) -> Ints:
    areas, secrets, sizes = entries_of(counts)
    winners, largest = np.zeros((2, counts.shape[0]), np.int64)
    np.maximum.at(largest, areas, sizes)
    is_top = sizes == largest[areas]
    winners[areas[is_top]] = secrets[is_top]
    is_clear = (np.bincount(areas[is_top], minlength=len(winners)) == 1) & (row_sums(counts) > 1)
    return np.where(is_clear, winners, -1)


def attacker_for(study: Study, detail: Classes, tolerance: int) -> Attacker:
    """By default sex and age are known, and whatever else the tables cover is sensitive."""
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


class Outside(NamedTuple):
    """A named list. Only the known attributes of its entries' cells mean anything."""

    entries: People
    persons: Ints | None  # which true record each entry names, or -1
    guesses: Ints | None = None  # of the secret, by whoever made the list


def simulated_list(
    attacker: Attacker, truth: People, coverage: float, error: float, rng: np.random.Generator
) -> Outside:
    """A wrong entry has someone else's area, or as often someone else's known attributes."""
    persons = np.flatnonzero(rng.random(len(truth.cells)) < coverage)
    entries, others = truth.take(persons), truth.take(rng.integers(len(truth.cells), size=len(persons)))
    is_wrong, is_moved = rng.random(len(persons)) < error, (rng.random(len(persons)) < 0.5) | (not attacker.known)
    leaves = np.where(is_wrong & is_moved, others.leaves, entries.leaves)
    return Outside(People(leaves, np.where(is_wrong & ~is_moved, others.cells, entries.cells)), persons)


def read_list(attacker: Attacker, source: TableSource, identifiers: pl.Series | None) -> Outside:
    """`identifiers` has one for each true record, and is named as its column."""
    study, finest = attacker.study, attacker.study.codes.name
    secrets = [study.schema.variable(variable.name) for variable in attacker.sensitive]
    columns = [
        finest,
        *(variable.name for variable in attacker.known),
        *([] if identifiers is None else [identifiers.name]),
    ]
    headings = read_headings(source, columns, "outside list")
    has_guesses = all(variable.name.upper().replace(" ", "_") in headings for variable in secrets)
    sheet = read_table(source, columns + [variable.name for variable in secrets if has_guesses], "outside list")
    if sheet.frame.is_empty():
        raise InputError(f"{sheet.name} lists nobody.")

    def cells_with(variables: list[Variable]) -> Ints:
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
    return Outside(entries, persons, attacker.secret_of[cells_with(secrets)] if has_guesses else None)
