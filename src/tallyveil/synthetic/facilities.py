"""Group quarters and their residents."""

from typing import NamedTuple

import numpy as np

from tallyveil.arrays import Ints

# For each GQTYPE code, in order: residents per 100,000 people, a facility's mean size, the youngest, typical and
# oldest age, and the share of men. These are plausible figures, not measured ones.
TYPES = np.array(
    [
        (12, 300, 15, 36, 80, 0.88),  # 101
        (50, 900, 18, 40, 85, 0.93),
        (340, 700, 15, 39, 90, 0.93),
        (190, 190, 15, 34, 80, 0.85),
        (12, 45, 15, 36, 75, 0.85),
        (1, 120, 17, 27, 65, 0.95),
        (11, 8, 0, 14, 25, 0.58),  # 201
        (10, 25, 0, 14, 25, 0.62),
        (9, 35, 10, 16, 25, 0.85),
        (490, 65, 20, 81, 108, 0.38),  # 301
        (11, 70, 5, 42, 95, 0.68),  # 401
        (3, 25, 0, 55, 100, 0.55),
        (3, 10, 20, 80, 105, 0.45),
        (1, 25, 17, 28, 65, 0.85),
        (3, 30, 3, 17, 30, 0.62),
        (840, 110, 16, 19, 65, 0.45),  # 501
        (85, 140, 17, 22, 65, 0.84),  # 601
        (14, 350, 17, 25, 65, 0.82),
        (60, 35, 0, 40, 90, 0.6),  # 701
        (150, 7, 16, 50, 100, 0.56),
        (45, 20, 16, 40, 90, 0.62),
        (1, 15, 16, 42, 75, 0.9),
        (35, 15, 16, 32, 80, 0.72),
        (120, 20, 0, 48, 100, 0.55),
    ]
)
SIZE_SIGMA = 0.8


class Residents(NamedTuple):
    facilities: Ints  # [block, type]
    block: Ints  # this and the rest have an entry for each resident
    kind: Ints
    sex: Ints
    age: Ints


def house_residents(population: Ints, rng: np.random.Generator) -> Residents:
    """Put each facility in a block with room for it. The rest of the block's people live in households."""
    rate, mean, youngest, typical, oldest, men = TYPES.T
    kind = np.repeat(np.arange(len(TYPES)), rng.poisson(rate / 100_000 * population.sum() / mean))
    size = np.ceil(mean[kind] * rng.lognormal(-(SIZE_SIGMA**2) / 2, SIZE_SIGMA, len(kind))).astype(np.int64)
    order = np.argsort(population, kind="stable")
    before = np.append(0, population[order].cumsum())
    size = np.minimum(size, population.max())
    chance = rng.uniform(before[np.searchsorted(population[order], size)], before[-1])
    homes = order[np.searchsorted(before, chance, side="right").clip(1, len(order)) - 1]
    room, facilities = population.copy(), np.zeros((len(population), len(TYPES)), np.int64)
    for number, home in enumerate(homes):
        fills_block = size[number] > 0.6 * room[home]  # a large facility is often a block of its own
        size[number] = room[home] if fills_block else size[number]
        room[home] -= size[number]
        facilities[home, kind[number]] += size[number] > 0
    block, kind = homes.repeat(size), kind.repeat(size)
    below, above = (typical - youngest) / 3.5, np.minimum((oldest - typical) / 3, (typical - youngest) / 1.5)
    step = rng.normal(size=len(kind))
    age = np.rint(typical[kind] + step * np.where(step < 0, below[kind], above[kind])).clip(
        youngest[kind], oldest[kind]
    )
    sex = rng.random(len(kind)) > men[kind]
    return Residents(facilities, block, kind, sex.astype(np.int64), age.astype(np.int64))
