"""The goals of a plan. Each is a table in one kind of area, with a weight or a target."""

from dataclasses import dataclass

from tallyveil.study.public import PublicStudy
from tallyveil.study.schema import Table, yields

# The weights of two unpublished goals, as shares of the published weight. The release holds every cell, so none may
# go unmeasured. And the bias in small areas shrinks only as their totals are better measured.
DETAIL, SMALL_TOTALS = 0.02, 0.08


@dataclass(frozen=True)
class Goal:
    area: str
    table: Table
    weight: float
    target: float | None = None  # for the mean L1 error
    detectable_target: int | None = None
    published: bool = True


def goals_of(study: PublicStudy) -> list[Goal]:
    """Return the published goals and those that every plan must serve, less any that are invariant."""
    goals, schema, levels = published_goals(study), study.schema, study.settings.areas.levels
    whole = sum(goal.weight for goal in goals) or 1.0
    goals += [Goal(level, schema.detailed, whole * DETAIL / len(levels), published=False) for level in levels]
    goals += [Goal(levels[-1], schema.table("total"), whole * SMALL_TOTALS, published=False)]
    unknown = [goal for goal in goals if not (goal.area in levels and is_invariant(study, goal.area, goal.table))]
    return unknown or goals[-1:]  # where everything is invariant, any plan will do


def published_goals(study: PublicStudy) -> list[Goal]:
    """Return the published tables and the targets. The default is the total, each attribute and `detailed`."""
    settings, schema = study.settings, study.schema
    publish, levels = settings.publish, settings.areas.levels
    kinds = levels + settings.areas.overlays
    weights = {name: float(weight) for name, weight in publish.weights.items()}
    targets = [((target.area, schema.table(target.table)), target) for target in settings.plan.targets]
    errors = {key: float(target.error) for key, target in targets if target.error}
    excesses = {key: target.detectable for key, target in targets if target.detectable}
    wanted = {key: 1.0 for key, _ in targets} | {
        (area, schema.table(name)): weights.get(area, 1.0) * weights.get(name, 1.0)
        for area in publish.areas or kinds
        for name in publish.tables or ["total", *settings.attributes, "detailed"]
    }
    return [Goal(*key, weight, errors.get(key), excesses.get(key)) for key, weight in wanted.items()]


def area_count(study: PublicStudy, kind: str) -> int:
    """Return the number of areas of this kind, or 1 for an overlay that has none."""
    return max(1, int(study.area_of(kind).max()) + 1)


def is_invariant(study: PublicStudy, level: str, table: Table) -> bool:
    depth = study.tree.levels.index(level)
    return any(rule.depth >= depth and yields(rule.table, table) for rule in study.rules.invariants)
