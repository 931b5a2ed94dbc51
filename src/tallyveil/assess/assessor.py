"""Score one set of protected counts against the truth."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from tallyveil.arrays import Floats, Histograms, Ints, ratio, row_sums
from tallyveil.assess import metrics
from tallyveil.assess.counts import Counts, Kind, kinds_of
from tallyveil.assess.roles import roles_of, scale
from tallyveil.assess.unusual import Unusual
from tallyveil.errors import InputError
from tallyveil.study.drafting.guesses import counts_occupants
from tallyveil.study.invariants import tabulated
from tallyveil.study.public import PublicStudy
from tallyveil.study.schema import Table, Variable
from tallyveil.study.validation import require_among

ENOUGH_AREAS = 8  # the fewest areas in a kind that is the focus by default
VALUES_AT_ONCE = 2**22  # limits the memory of dense tables


class Figure(NamedTuple):
    """The value of one metric, which becomes a row of metrics.csv."""

    topic: str
    metric: str
    value: float
    area: str = ""
    table: str = ""
    size: str = "all"
    group: str = ""


class Homes(NamedTuple):
    """The number of occupied homes, and of all homes if that is known, in each finest area."""

    occupied: Ints
    all: Ints | None


@dataclass(frozen=True)
class Assessed:
    """The scores of one run, and the few counts that its charts need."""

    figures: list[Figure]
    totals: dict[str, Ints]  # by kind of area
    pyramids: Ints | None  # [shown area, sex, age]
    groups: Ints | None  # [area in focus, group]
    unusual: Floats  # the released values of the truth's unusual counts
    is_fit: bool  # whether the counts were fitted to protected tables, which may have hidden those values


class Assessor:
    """Holds the truth and scores releases against it. `focus` is the kind of area that is examined most closely."""

    def __init__(self, study: PublicStudy, truth: Histograms, focus: str | None = None) -> None:
        self.study, self.truth, self.roles = study, Counts(study.schema, truth), roles_of(study)
        self.kinds, schema = kinds_of(study, truth), study.schema
        if not truth.nnz:
            raise InputError("The records count nobody, so there is nothing to compare with.")
        published = study.settings.publish.areas or [kind.name for kind in self.kinds]
        self.shown = [kind for kind in self.kinds if kind.name in (*published, focus)] or self.kinds
        if focus:
            require_among(focus, [kind.name for kind in self.kinds], "a level or an overlay with several areas")
        whole = (kind for kind in self.shown if len(kind.totals) >= ENOUGH_AREAS and kind.totals.sum() == truth.sum())
        chosen = (kind for kind in self.kinds if kind.name == focus and kind.totals.any())
        self.focus = next(chosen if focus else whole, self.kinds[-1])
        order = np.argsort(self.focus.totals, kind="stable")[np.count_nonzero(self.focus.totals == 0) :]
        self.examples = {"largest": int(order[-1]), "median": int(order[len(order) // 2]), "smallest": int(order[0])}
        names = ["total", *(study.settings.publish.tables or study.settings.attributes)]
        self._published = list(dict.fromkeys(map(schema.table, names)))
        self.tables = list(dict.fromkeys([*self._published, schema.detailed]))

    @cached_property
    def unusual(self) -> Unusual:
        size = self.study.settings.areas.size
        return Unusual(self.truth, self.shown, self._published, self.study.areas[size].to_numpy() if size else None)

    def assess(self, released: Counts, homes: tuple[Homes, Homes] | None = None) -> Assessed:
        """Compute every metric. `homes` are the true and the released homes that these persons live in."""
        outline, figures = self.outline(released), [*self._faults(released), *self._housing(released, homes)]
        for kind in self.kinds:
            for size, areas in kind.subsets.items():
                summary = metrics.summary(kind.totals[areas], outline.totals[kind.name][areas])
                figures += _figures("totals", summary, area=kind.name, table="total", size=size)
            figures += [*self._tables(kind, released), *self._quantiles(kind, released), *self._groups(kind, released)]
        unusual = self.unusual.released(released)
        for area, table, scores in self.unusual.scores(unusual):
            figures += _figures("unusual", scores, area=area, table=table)
        return replace(outline, figures=figures, unusual=unusual)

    def outline(self, released: Counts) -> Assessed:
        """Extract only what the charts need, which is quicker than computing the metrics."""
        by_kind = ((kind.name, self._dense(kind, released)) for kind in self.kinds)
        totals = {name: counts.ravel() for name, counts in by_kind if counts is not None}
        return Assessed([], totals, self.pyramids(released), self.groups(released), np.zeros(0), released.is_fit)

    def pyramids(self, counts: Counts) -> Ints | None:
        if not self.roles.ordered:
            return None
        age = self.roles.ordered[0]
        found = self._dense(self.focus, counts, self.roles.sex, age, areas=list(self.examples.values()))
        return None if found is None else found.reshape(len(self.examples), -1, len(age.labels))

    def groups(self, counts: Counts) -> Ints | None:
        return self._dense(self.focus, counts, self.roles.group) if self.roles.group else None

    def homes(self, counts: Counts) -> Homes | None:
        """Count the homes in a study of homes. If it counts only households, its public `size` may give all homes."""
        schema, size = self.study.schema, self.study.settings.areas.size
        if (occupied := counts.where(schema, self.roles.occupied or {})) is None:
            return None
        public = self.study.areas[size].to_numpy() if size and not counts_occupants(size) else None
        return Homes(occupied, counts.where(schema, {}) if self.roles.occupied else public)

    def _dense(
        self, kind: Kind, counts: Counts, *variables: Variable | None, areas: list[int] | None = None
    ) -> Ints | None:
        table = counts.by_area(kind, self._crossing(*variables))
        return None if table is None else np.asarray((table if areas is None else table[areas]).toarray())

    def _crossing(self, *variables: Variable | None) -> Table:
        names = dict.fromkeys(variable.name for variable in variables if variable)
        return self.study.schema.table("*".join(names) or "total")

    def _tables(self, kind: Kind, released: Counts) -> Iterator[Figure]:
        for table in self.tables:
            true, other = self.truth.by_area(kind, table), released.by_area(kind, table)
            if true is not None and other is not None:
                l1 = row_sums(abs(other - true))
                yield Figure("tables", "one_minus_tvd", metrics.one_minus_tvd(true, other), kind.name, table.name)
                for size, areas in kind.subsets.items():
                    yield Figure("tables", "l1", metrics.mean(l1[areas].astype(float)), kind.name, table.name, size)

    def _quantiles(self, kind: Kind, released: Counts) -> Iterator[Figure]:
        for variable in self.roles.ordered:
            table, parts = self._crossing(self.roles.sex, variable), []
            step = 1 + VALUES_AT_ONCE // table.size
            sides = [counts for side in (self.truth, released) if (counts := side.by_area(kind, table)) is not None]
            for start in range(0, len(kind.totals) if len(sides) == 2 else 0, step):
                true, other = (side[start : start + step].toarray().reshape(-1, len(variable.labels)) for side in sides)
                parts.append(metrics.quantile_errors(true, other, scale(variable)))
            for name, errors in zip(("quantile_l1", "median_error"), zip(*parts, strict=True), strict=False):
                yield Figure("order", name, metrics.mean(np.concatenate(errors)), kind.name, table.name)

    def _groups(self, kind: Kind, released: Counts) -> Iterator[Figure]:
        if not (group := self.roles.group):
            return
        true, other = (self._dense(kind, side, group) for side in (self.truth, released))
        if true is None or other is None:
            return
        where, holds = {"area": kind.name, "table": group.name}, metrics.largest_group_holds(true, other)
        for size, areas in kind.subsets.items():
            if size not in ("all", "0"):
                yield Figure("largest_group", "share_within_5_points", metrics.mean(holds[areas]), size=size, **where)
        yield from _figures(
            "segregation", _true_and_error("theil_h", metrics.theil_h(true), metrics.theil_h(other)), **where
        )
        burdens, before, after = metrics.burdens(true, other), metrics.dissimilarity(true), metrics.dissimilarity(other)
        for at, label in enumerate(map(str, group.labels)):
            yield from _figures("groups", metrics.summary(true[:, at], other[:, at]), group=label, **where)
            yield from _figures("equity", {name: values[at] for name, values in burdens.items()}, group=label, **where)
            yield from _figures(
                "segregation", _true_and_error("dissimilarity", before[at], after[at]), group=label, **where
            )

    def _faults(self, released: Counts) -> Iterator[Figure]:
        """Count the areas whose results cannot be true, in the truth and in the release."""
        study, finest = self.study, self.study.codes.name
        for side, counts in (("true", self.truth), ("released", released)):
            faults = {}
            if (children := self.roles.children) and children.keys().isdisjoint(self.roles.in_households):
                young, everyone = (
                    counts.where(study.schema, {**self.roles.in_households, **who}) for who in (children, {})
                )
                if young is not None and everyone is not None:
                    faults["children but no adult in households"] = int(((young > 0) & (young == everyone)).sum())
            if (cells := counts.table(study.schema.detailed)) is not None:
                if not study.rules.possible.all():
                    structural_zeros = (~study.rules.possible).astype(np.int64)
                    faults["an impossible record"] = int(np.count_nonzero(cells @ structural_zeros))
                if study.rules.bounds:
                    broken = np.concatenate([bound.broken_in(cells) for bound in study.rules.bounds])
                    faults["a broken bound"] = len(np.unique(broken))
                for rule in () if counts.is_fit else study.rules.invariants:
                    errors = tabulated(study, cells - self.truth.leaves, rule).counts
                    missed, level = int(np.count_nonzero(abs(errors).sum(axis=1))), study.tree.levels[rule.depth]
                    yield Figure("faults", side, missed, level, group=f'an inexact "{rule.table.name}"')
            yield from (Figure("faults", side, count, finest, group=name) for name, count in faults.items())

    def _housing(self, released: Counts, homes: tuple[Homes, Homes] | None) -> Iterator[Figure]:
        sides, residents = (self.truth, released), None
        if homes:
            found = [counts.where(self.study.schema, self.roles.in_households) for counts in sides]
            residents = [counts for counts in found if counts is not None]
        elif self.roles.occupied or self.study.settings.privacy.unit == "household":
            true, other = map(self.homes, sides)
            homes = (true, other) if true and other else None
        if not homes:
            return
        if residents and len(residents) == 2:
            for side, people, units in zip(("true", "released"), residents, homes, strict=True):
                for name, count in metrics.housing_faults(people, units.occupied).items():
                    yield Figure("faults", side, count, self.study.codes.name, group=name)
            sizes = [(people, units.occupied) for people, units in zip(residents, homes, strict=True)]
            yield from self._rates("household size", sizes)
        vacancies = [(100 * (side.all - side.occupied), side.all) for side in homes if side.all is not None]
        yield from self._rates("vacancy rate, %", vacancies)

    def _rates(self, name: str, sides: list[tuple[Ints, Ints]]) -> Iterator[Figure]:
        """Score a ratio, given its numerator and denominator in the truth and then in the release."""
        for kind in self.kinds if sides else ():
            true, other = (ratio(*(np.asarray(kind.members @ part) for part in side)) for side in sides)
            errors: Floats = (other - true)[np.isfinite(other - true)]
            found = {
                "true": metrics.mean(true[np.isfinite(true)]),
                "mae": metrics.mean(np.abs(errors)),
                "bias": metrics.mean(errors),
            }
            yield from _figures("housing", found, area=kind.name, group=name)


def _figures(topic: str, values: Mapping[str, float], **where: str) -> list[Figure]:
    return [Figure(topic, metric, value, **where) for metric, value in values.items()]


def _true_and_error(name: str, true: float, released: float) -> dict[str, float]:
    return {f"{name}_true": true, f"{name}_error": released - true}
