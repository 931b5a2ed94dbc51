"""The constraints on every release: invariants (`[[exact]]`), structural zeros (`[[impossible]]`) and bounds."""

from dataclasses import dataclass, replace

import numpy as np
import polars as pl

from tallyveil.arrays import Bools, Floats, Histograms, Ints
from tallyveil.errors import InputError
from tallyveil.study.document import Document
from tallyveil.study.fields import Where
from tallyveil.study.schema import Schema, Table, crossed
from tallyveil.study.settings import BoundSettings, Settings
from tallyveil.study.tree import Tree
from tallyveil.study.validation import require_among


@dataclass(frozen=True)
class Invariant:
    depth: int
    table: Table


@dataclass(frozen=True)
class Bound:
    """In each leaf, the count of `cells` lies from `lower` to `upper`, which may be infinite."""

    cells: Bools
    lower: Floats
    upper: Floats
    soft: bool = False

    def part(self, leaves: range) -> Bound:
        span = slice(leaves.start, leaves.stop)
        return replace(self, lower=self.lower[span], upper=self.upper[span])

    def broken_in(self, leaves: Histograms) -> Ints:
        count = leaves @ self.cells.astype(np.int64)
        return np.flatnonzero((count < self.lower) | (count > self.upper))


@dataclass(frozen=True)
class Rules:
    invariants: tuple[Invariant, ...]
    possible: Bools  # False for each cell that is a structural zero
    bounds: tuple[Bound, ...]  # in the study's order
    linked: tuple[Bound, ...] = ()  # taken from an earlier release, so the records need not satisfy them

    @property
    def hard(self) -> list[Bound]:
        return [bound for bound in self.bounds + self.linked if not bound.soft]

    @property
    def soft(self) -> list[Bound]:
        return [bound for bound in self.bounds if bound.soft]

    def part(self, leaves: range) -> Rules:
        bounds, linked = (tuple(bound.part(leaves) for bound in kind) for kind in (self.bounds, self.linked))
        return replace(self, bounds=bounds, linked=linked)

    def bound_classes(self) -> tuple[Ints, Bools]:
        """Group the possible cells by the bounds on them. Return each cell's class and a [bound, class] mask."""
        covered = np.array([bound.cells for bound in self.bounds], bool).reshape(-1, len(self.possible))
        covered = covered[:, self.possible]
        classes = crossed([np.zeros(covered.shape[1], np.int64), *covered.astype(np.int64)])
        return classes, covered[:, np.unique(classes, return_index=True)[1]]


def make_rules(document: Document, settings: Settings, schema: Schema, areas: pl.DataFrame, tree: Tree) -> Rules:
    invariants, possible, bounds = [], np.ones(schema.size, bool), []
    for number, rule in enumerate(settings.exact):
        with document.at("exact", number):
            if settings.privacy.neighbours == "add-remove":
                raise InputError(
                    'an exact table shows whether a person was added, so "add-remove" would guarantee nothing. '
                    'Remove the exact table, or use neighbours = "replace".'
                )
            require_among(rule.level, settings.areas.levels, "a level")
            invariants.append(Invariant(tree.levels.index(rule.level), schema.table(rule.table)))
    # Neighbours that differ by one replaced row have the same number of rows, so the grand total is public.
    if settings.privacy.neighbours == "replace" and settings.privacy.has_one_row_each:
        invariants.append(Invariant(0, schema.table("total")))
    for number, zeros in enumerate(settings.impossible):
        with document.at("impossible", number):
            possible &= ~schema.where(zeros.where)
            if not possible.any():
                raise InputError("the [[impossible]] rules contradict each other: they leave no possible cell.")
    for number, bound in enumerate(settings.bounds):
        with document.at("bounds", number):
            bounds.append(_make_bound(bound, schema, possible, areas))
            if bound.soft and any(other.soft and (other.cells & bounds[-1].cells).any() for other in bounds[:-1]):
                raise InputError("this bound shares cells with another soft one. Only one of them can be soft.")
    return Rules(tuple(dict.fromkeys(invariants)), possible, tuple(bounds))


def _make_bound(rule: BoundSettings, schema: Schema, possible: Bools, areas: pl.DataFrame) -> Bound:
    per = areas[rule.per].to_numpy().astype(float) if rule.per else np.ones(len(areas))
    cells = schema.where(rule.where) & possible
    if rule.min and per.any() and not cells.any():
        raise InputError("the rules contradict each other: this bound needs people where [[impossible]] allows none.")
    upper = np.where(per > 0, np.inf, 0.0) if rule.max is None else per * rule.max
    return Bound(cells, per * rule.min, upper, rule.soft)


def describe_where(condition: Where, units: str) -> str:
    clauses = (f"{name} is {_describe_values(values)}" for name, values in condition.items())
    return f"{units} whose " + " and ".join(clauses) if condition else units


def _describe_values(values: list[str | int]) -> str:
    first = values[0]
    if len(values) > 2 and isinstance(first, int) and values == list(range(first, first + len(values))):
        return f"from {first} to {values[-1]}"
    *others, last = (f'"{value}"' if isinstance(value, str) else str(value) for value in values)
    return f"{', '.join(others)} or {last}" if others else last


def describe_bound(rule: BoundSettings, units: str) -> str:
    def times(multiple: int | None) -> str:
        return str(multiple) if not rule.per else rule.per if multiple == 1 else f"{multiple} times {rule.per}"

    if rule.min == rule.max:
        return f"the count of {describe_where(rule.where, units)} is exactly {times(rule.min)}"
    parts = [f"at least {times(rule.min)}"] if rule.min else []
    if rule.max is not None:
        parts.append(f"at most {times(rule.max)}")
    elif rule.per:
        parts.append(f"0 where {rule.per} is 0")
    return f"the count of {describe_where(rule.where, units)} is {', and '.join(parts) or 'not limited'}"
