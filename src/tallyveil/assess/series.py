"""The table behind each chart of the accuracy report. Its size does not grow with the number of areas.

Each table has the columns `panel` and `method`. In a sweep over budgets there is a panel for each budget, and all
the panels show the same kind of area.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import polars as pl
from scipy.ndimage import gaussian_filter1d

from tallyveil.arrays import Floats, Ints, ratio
from tallyveil.assess import metrics
from tallyveil.assess.assessor import Assessed, Assessor
from tallyveil.assess.counts import Kind
from tallyveil.assess.roles import numbers_in, scale

TRUTH = "truth"
BOX = {"p5": 0.05, "p25": 0.25, "median": 0.5, "p75": 0.75, "p95": 0.95}
BINS = 121  # of a density
POINTS = 900  # for each method, in the chart of shares
WORST = 2  # areas listed by each measure of error
MOST_PANELS, MOST_GROUPS, MOST_AGES, MOST_UNUSUAL = 9, 9, 200, 10


class MethodRuns(NamedTuple):
    name: str
    epsilon: float | None  # None unless the runs are part of a sweep over budgets
    runs: list[Assessed]

    @property
    def unusual(self) -> Floats:
        """The released values of the truth's unusual counts, as [run, count]."""
        return np.array([run.unusual for run in self.runs])


class Series:
    def __init__(self, assessor: Assessor, methods: Sequence[MethodRuns]) -> None:
        self._assessor, self._methods = assessor, methods
        self.is_sweep = any(method.epsilon for method in methods)

    def densities(self, *, percent: bool) -> pl.DataFrame:
        """Estimate kernel densities of the errors of totals, over a range that covers 95% of each method's errors."""
        parts = []
        for panel, kind, methods in self._panels():
            errors = [self._errors(kind, method, percent=percent)[:, kind.totals > 0].ravel() for method in methods]
            reach = max(1.6 * max(np.quantile(np.abs(own), 0.95) for own in errors), 0.01 if percent else 3.0)
            edges, step = np.linspace(-reach, reach, BINS + 1, retstep=True)
            for method, own in zip(methods, errors, strict=True):
                # The bandwidth follows Silverman's (1986) rule of thumb, with floors that smooth over whole numbers.
                spread = float(np.diff(np.quantile(own, [0.25, 0.75]))[0]) / 1.34 or own.std()
                width = max(0.9 * spread * len(own) ** -0.2, step, 0 if percent else min(0.6, own.std()))
                histogram = np.histogram(own, edges)[0] / len(own) / step
                density = gaussian_filter1d(histogram, width / step, mode="constant")
                parts.append(_frame(panel, method.name, error=edges[:-1] + step / 2, density=density))
        return pl.concat(parts)

    def boxes(self, *, percent: bool) -> pl.DataFrame:
        """Compute quantiles of the errors of totals, for each class of area by size."""
        parts = []
        for panel, kind, methods in self._panels():
            for size, areas in kind.sizes.items():
                for method in methods if size != "0" or not percent else ():
                    errors = self._errors(kind, method, percent=percent)[:, areas]
                    ends = dict(zip(BOX, np.quantile(errors, list(BOX.values())), strict=True))
                    columns = {"size": [size], "least": int(kind.totals[areas].min()), "areas": len(areas)}
                    parts.append(_frame(panel, method.name, **columns, mean=errors.mean(), **ends))
        return pl.concat(parts)

    def pyramids(self, band: int) -> dict[str, pl.DataFrame]:
        """Tabulate each method's first run in bands of age. A sweep gives a table for each area, and otherwise one."""
        assessor, roles = self._assessor, self._assessor.roles
        truth = assessor.pyramids(assessor.truth)
        if truth is None or (band > 1 and numbers_in(roles.ordered[0]) is None):
            return {}
        ages = scale(roles.ordered[0])
        edges = np.append(ages, 2 * ages[-1] - ages[-2:][0] + (len(ages) == 1))
        first = np.flatnonzero(np.diff(ages // band, prepend=-np.inf))
        if len(first) > MOST_AGES or (band > 1 and len(first) == len(ages)):
            return {}
        starts, ends = edges[first], edges[[*first[1:], len(ages)]]
        sexes = [str(label) for label in roles.sex.labels] if roles.sex else ["all"]
        tables: dict[str, list[pl.DataFrame]] = {}

        def rows(panel: str, name: str, counts: Ints) -> Iterator[pl.DataFrame]:
            for sex, banded in zip(sexes, np.add.reduceat(counts, first, axis=1), strict=False):
                yield _frame(panel, name, sex=sex, start=starts, end=ends, count=banded)

        for number, (which, area) in enumerate(assessor.examples.items()):
            title = f"{which.capitalize()}: {assessor.focus.names[area]} ({assessor.focus.totals[area]:,})"
            for method in self._methods:
                if (found := method.runs[0].pyramids) is not None:
                    panel = _budget(method) if self.is_sweep else title
                    parts = tables.setdefault(title if self.is_sweep else "", [])
                    parts += [*rows(panel, TRUTH, truth[number]), *rows(panel, method.name, found[number])]
        return {title: pl.concat(parts).unique(maintain_order=True) for title, parts in tables.items()}

    def age_axis(self) -> tuple[str, list[str]]:
        """Return the axis's title, and the labels of its steps if they are not numbers."""
        age = self._assessor.roles.ordered[0]
        return age.name, list(map(str, age.labels)) if numbers_in(age) is None else []

    def shares(self) -> pl.DataFrame | None:
        """Give the largest groups' shares in each method's first run, for a sample of areas of all sizes."""
        assessor, truth = self._assessor, self._assessor.groups(self._assessor.truth)
        methods = [(method, found) for method in self._methods if (found := method.runs[0].groups) is not None]
        if truth is None or not methods or not assessor.roles.group:
            return None
        groups = [at for at in np.argsort(-truth.sum(axis=0), kind="stable")[:MOST_GROUPS] if truth[:, at].any()]
        order = np.argsort(assessor.focus.totals, kind="stable")[np.count_nonzero(assessor.focus.totals == 0) :]
        points = POINTS // len(groups) // (4 if self.is_sweep else 1)
        areas = order[np.unique(np.linspace(0, len(order) - 1, points).astype(int))]
        names, parts = assessor.focus.names.gather(areas), []
        for method, found in methods:
            true, released = (
                100 * ratio(counts[areas], counts[areas].sum(axis=1, keepdims=True)) for counts in (truth, found)
            )
            for at in groups:
                label = str(assessor.roles.group.labels[at])
                columns = {"area": names, "group": label, "true": true[:, at], "released": released[:, at]}
                parts.append(_frame(_budget(method) if self.is_sweep else label, method.name, **columns))
        return pl.concat(parts).drop_nans()

    def by_blocks(self) -> pl.DataFrame:
        """Give the mean absolute error of populated areas, in classes by how many finest areas they have."""
        levels, parts = self._assessor.study.tree.levels, []
        panels = {"Levels of the hierarchy": True, **({} if self.is_sweep else {"Areas that cut across it": False})}
        for panel, is_level in panels.items():
            kinds = [kind for kind in self._assessor.kinds if (kind.name in levels) == is_level and kind.totals.any()]
            if not kinds:
                continue
            populated = np.concatenate([kind.totals > 0 for kind in kinds])
            leaves = np.concatenate([np.diff(kind.members.indptr) for kind in kinds])[populated]
            classes = np.unique(np.ceil(np.log(leaves) / np.log(3) - 1e-9), return_inverse=True)[1]
            areas = np.bincount(classes)
            for method in self._methods:
                errors = np.abs(np.hstack([self._errors(kind, method, percent=False) for kind in kinds])).mean(axis=0)
                sums = {"finest_areas": np.bincount(classes, leaves), "mae": np.bincount(classes, errors[populated])}
                means = {name: total / areas for name, total in sums.items()}
                parts.append(_frame(_budget(method) or panel, method.name, areas=areas, **means))
        return pl.concat(parts)

    def worst(self) -> pl.DataFrame:
        """List the areas that are furthest off in each method's first run, in people and in percent."""
        parts, focus = [], self._assessor.focus
        for kind in [focus] if self.is_sweep else self._assessor.shown:
            for method in self._methods:
                released = method.runs[0].totals[kind.name]
                errors, percents = released - kind.totals, metrics.percent_errors(kind.totals, released)
                rankings = (
                    np.argsort(-np.abs(by), kind="stable")[: 1 if self.is_sweep else WORST]
                    for by in (errors, percents * (kind.totals > 0))
                )
                areas = np.array(list(dict.fromkeys(np.concatenate(list(rankings)))))
                columns = {"true": kind.totals, "released": released, "error": errors, "percent": percents}
                rows = {name: column[areas] for name, column in columns.items()}
                parts.append(_frame(_budget(method) or kind.name, method.name, area=kind.names.gather(areas), **rows))
        return pl.concat(parts)

    def unusual(self) -> pl.DataFrame:
        """List the most unusual counts and each method's worst loss, with the mean released count over runs."""
        unusual, parts = self._assessor.unusual, []
        losses = {unusual.worst_loss(method.unusual) for method in self._methods}
        ranks = sorted({*range(min(len(unusual), MOST_UNUSUAL)), *(loss for loss in losses if loss is not None)})
        areas, cells = zip(*map(unusual.names, ranks), strict=True)
        columns = {
            "rank": np.add(ranks, 1),
            "area": areas,
            "cell": cells,
            "expected": unusual.expected[ranks],
            "true": unusual.true[ranks],
        }
        for method in self._methods:
            runs = pl.DataFrame(method.unusual[:, ranks], orient="row").fill_nan(None)
            released = pl.Series(runs.mean().row(0), dtype=pl.Float64)
            parts.append(_frame(_budget(method), method.name, **columns, released=released))
        return pl.concat(parts)

    def _panels(self) -> Iterator[tuple[str, Kind, list[MethodRuns]]]:
        if self.is_sweep:
            for panel in dict.fromkeys(map(_budget, self._methods)):
                yield panel, self._assessor.focus, [method for method in self._methods if _budget(method) == panel]
        else:
            for kind in self._assessor.shown[-MOST_PANELS:]:
                if kind.totals.any():
                    yield kind.name, kind, list(self._methods)

    @staticmethod
    def _errors(kind: Kind, method: MethodRuns, *, percent: bool) -> Floats:
        """Return the errors of the totals, as [run, area]."""
        released = np.array([run.totals[kind.name] for run in method.runs])
        return metrics.percent_errors(kind.totals, released) if percent else (released - kind.totals).astype(float)


def _budget(method: MethodRuns) -> str:
    return f"epsilon {method.epsilon:g}" if method.epsilon else ""


def _frame(panel: str, method: str, **columns: object) -> pl.DataFrame:
    return pl.DataFrame({"panel": panel, "method": method, **columns})
