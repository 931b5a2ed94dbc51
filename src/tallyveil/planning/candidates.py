"""The candidates for a plan: the levels that it may add to the hierarchy, and the tables that it may measure."""

import math
from collections.abc import Callable, Iterator, Sequence
from itertools import combinations

import numpy as np

from tallyveil.planning.goals import Goal
from tallyveil.study.public import PublicStudy, revised
from tallyveil.study.schema import Schema, Table, yields
from tallyveil.study.settings import RegroupSettings

LARGE_FAMILY = 200  # children
WORTH_A_LEVEL = 0.01  # an added level must lower the log error by this much
MOST_JOINS = 6  # each one slows the search


def plan_hierarchy(study: PublicStudy, loss: Callable[[PublicStudy], float]) -> PublicStudy:
    """From the finest level up, add the level that lowers the loss most. A very large family is split regardless."""
    least = None
    for level in reversed(study.settings.areas.levels):
        depth = study.tree.levels.index(level)
        if depth == 0 or any(rule.of == level for rule in study.settings.regroup.values()):
            continue
        largest = int(np.bincount(study.tree.ancestors(depth - 1, depth)).max())
        most = max(LARGE_FAMILY // 4, math.isqrt(largest)) if largest > LARGE_FAMILY else None
        options = list(_options(study, level, most))
        if not options:
            continue
        least = loss(study) if least is None else least
        losses = [loss(option) for option in options]
        if most or min(losses) < least - WORTH_A_LEVEL:
            study, least = options[int(np.argmin(losses))], min(losses)
    return study


def _options(study: PublicStudy, level: str, most: int | None) -> Iterator[PublicStudy]:
    """Yield the study with each way to group the areas of `level`, in groups of up to `most`."""
    settings, depth = study.settings, study.tree.levels.index(level)
    overlays = [name for name in settings.areas.overlays if name in (settings.publish.areas or [name])]
    choices = [[name] for name in overlays]
    if len(overlays) > 1:
        choices.append(overlays)
    if most:
        choices.append([])  # split by size alone
    name = f"{level}_set"
    while name in (*study.areas.columns, *settings.attributes, *settings.recodes, settings.records.count):
        name += "_"
    for by in choices:
        option = revised(study, regroup={**settings.regroup, name: RegroupSettings(of=level, by=by, most=most)})
        if len(study.tree.nodes(depth - 1)) < len(option.tree.nodes(depth)) < len(study.tree.nodes(depth)):
            yield option


def candidates(schema: Schema, goals: Sequence[Goal]) -> list[Table]:
    """Return the total, the goals' tables, the smallest joins of two of those, and last of all `detailed`."""
    wanted = dict.fromkeys([schema.table("total"), *(goal.table for goal in goals)])
    tables = [table for table in wanted if table != schema.detailed]
    joins = dict.fromkeys(_join(schema, first, second) for first, second in combinations(tables, 2))
    new = [join for join in joins if join not in tables and join.size < schema.size]
    return [*tables, *sorted(new, key=lambda join: join.size)[:MOST_JOINS], schema.detailed]


def _join(schema: Schema, first: Table, second: Table) -> Table:
    """Return the smallest table, with one variable for each attribute, from which both tables can be summed."""
    variables = []
    for attribute in schema.attributes:
        needed = Table("", tuple(each for each in first.variables + second.variables if each.axis == attribute.axis))
        if needed.variables:
            enough = [each for each in (*needed.variables, attribute) if yields(Table("", (each,)), needed)]
            variables.append(min(enough, key=lambda variable: len(variable.labels)))
    return Table("*".join(variable.name for variable in variables) or "total", tuple(variables))
