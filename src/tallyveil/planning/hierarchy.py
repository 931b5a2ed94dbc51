"""Which levels to add to the hierarchy."""

import math
from collections.abc import Callable, Iterator

import numpy as np

from tallyveil.study.settings import RegroupSettings
from tallyveil.study.study import Study, revised

LARGE_FAMILY = 200
WORTH_A_LEVEL = 0.01  # in log error


def plan_hierarchy(study: Study, loss: Callable[[Study], float]) -> Study:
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


def _options(study: Study, level: str, most: int | None) -> Iterator[Study]:
    settings, depth = study.settings, study.tree.levels.index(level)
    overlays = [name for name in settings.areas.overlays if name in (settings.publish.areas or [name])]
    choices = [[name] for name in overlays] + [overlays] * (len(overlays) > 1) + [[]] * bool(most)
    name = f"{level}_set"
    while name in (*study.areas.columns, *settings.attributes, *settings.recodes, settings.records.count):
        name += "_"
    for by in choices:
        option = revised(study, regroup={**settings.regroup, name: RegroupSettings(of=level, by=by, most=most)})
        if len(study.tree.nodes(depth - 1)) < len(option.tree.nodes(depth)) < len(study.tree.nodes(depth)):
            yield option
