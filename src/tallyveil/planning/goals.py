"""What a plan is for: tables of kinds of area, each with a weight or a target."""

import math
from dataclasses import dataclass

from tallyveil.study.schema import Table, yields
from tallyveil.study.study import Study

# Beside what is published, as parts of its whole weight. The release holds every cell, so none may go
# unmeasured. And the bias in small areas shrinks only as their totals are better measured.
DETAIL, SMALL_TOTALS = 0.02, 0.09


@dataclass(frozen=True)
class Goal:
    area: str
    table: Table
    weight: float
    target: float | None = None
    published: bool = True


def goals_of(study: Study) -> list[Goal]:
    """By default, the total, each attribute and `detailed`, for every kind of area. Exact tables need no plan."""
    settings, schema = study.settings, study.schema
    publish, levels = settings.publish, settings.areas.levels
    kinds = levels + settings.areas.overlays
    # A kind of area with more members has more readers, though far from in proportion.
    defaults = {kind: math.log1p(study.members(kind).shape[0]) for kind in kinds}
    weights = {name: float(weight) for name, weight in publish.weights.items()}

    def weight(name: str) -> float:
        return defaults.get(name, 1.0) * weights.get(name, 1.0)

    targets = {(target.area, schema.table(target.table)): float(target.error) for target in settings.plan.targets}
    wanted = dict.fromkeys(targets, 1.0) | {
        (area, schema.table(name)): weight(area) * weight(name)
        for area in publish.areas or kinds
        for name in publish.tables or ["total", *settings.attributes, "detailed"]
    }
    goals = [Goal(area, table, weight, targets.get((area, table))) for (area, table), weight in wanted.items()]
    whole = sum(goal.weight for goal in goals) or 1.0
    goals += [Goal(level, schema.detailed, whole * DETAIL / len(levels), published=False) for level in levels]
    goals += [Goal(level, schema.table("total"), whole * SMALL_TOTALS, published=False) for level in levels[-2:]]
    return [goal for goal in goals if not (goal.area in levels and is_exact(study, goal.area, goal.table))]


def is_exact(study: Study, level: str, table: Table) -> bool:
    depth = study.tree.levels.index(level)
    return any(rule.depth >= depth and yields(rule.table, table) for rule in study.rules.exact)
