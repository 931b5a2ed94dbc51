"""Who lives where: each county's ages and origins, and how they cluster within it.

A *group* is Hispanic origin (no, yes) by race (six alone, then two or more). The defaults are round figures for the
United States.
"""

from itertools import combinations
from typing import NamedTuple

import numpy as np
import polars as pl

from tallyveil.arrays import Floats
from tallyveil.errors import InputError
from tallyveil.files.reader import TableSource, read_table
from tallyveil.proportional_fitting import fit_proportionally

AGES = np.interp(np.arange(116), [0, 12, 27, 45, 58, 70, 80, 90, 100, 115], [36, 43, 46, 40, 44, 31, 15, 5, 0.3, 0.001])
BAND_OF_AGE = np.searchsorted([18, 65, 85], np.arange(116), side="right")
GROUPS = np.array([57.8, 12.1, 0.7, 5.9, 0.2, 0.5, 4.1, 3.8, 0.35, 0.45, 0.08, 0.02, 7.9, 6.1])
AIAN, OTHER, SEVERAL = 2, 5, 6
IN_COMBINATION = np.array([[1, 0.12, 0.13, 0.12, 0.03, 0.1], [1, 0.04, 0.05, 0.015, 0.004, 1]])  # [origin, race]

# The standard deviation of each group's log share between counties, tracts and blocks.
CLUSTERING = np.array([0.6, 1.3, 0.8, 1.0, 1.0, 0.5, 0.3, 0.7, 0.9, 0.8, 0.8, 0.8, 0.9, 0.7]) * [[1.0], [1.0], [0.8]]
AGE_CLUSTERING = np.array([0.25, 0.05, 0.35, 0.5])

AGE_COLUMNS = ["Total_age0to17", "Total_age18to64", "Total_age65plus", "Total_age85plusr"]
RACE_COLUMNS = [f"{origin}{race}" for origin in ("NH", "H") for race in ("WA", "BA", "IA", "AA", "NA", "TOM")]


class Mix(NamedTuple):
    """Weights for each row, which is a county or a block."""

    bands: Floats  # [row, age band]
    groups: Floats  # [row, group]


def read_counties(source: TableSource) -> dict[str, Mix]:
    """Read the Census Bureau's county population estimates. A county with blanks is left to the defaults."""
    by_sex = [f"{column}_{sex}" for column in RACE_COLUMNS for sex in ("MALE", "FEMALE")]
    sheet = read_table(source, ["FIPS", *AGE_COLUMNS, *by_sex], "counties")
    if sheet.frame.is_empty():
        raise InputError(f"{sheet.name} lists no counties.")
    sheet.digits("FIPS", 5)
    sheet = sheet.with_columns([pl.col(AGE_COLUMNS + by_sex).fill_null("0")])
    bands, people = (np.column_stack(list(map(sheet.whole_numbers, columns))) for columns in (AGE_COLUMNS, by_sex))
    bands[:, 2] = np.maximum(bands[:, 2] - bands[:, 3], 0)
    groups = np.insert(people.reshape(len(people), 2, 6, 2).sum(axis=3).astype(float), OTHER, 0, axis=2)
    # The estimates have no "some other race", and count as White most people who give that or several in a census.
    for origin, moved in enumerate([(0.008, 0.03), (0.47, 0.3)]):
        groups[:, origin, [OTHER, SEVERAL]] += np.outer(groups[:, origin, 0], moved)
        groups[:, origin, 0] *= 1 - sum(moved)
    mixes = zip(sheet.unique("FIPS"), bands.astype(float), groups.reshape(len(groups), -1), strict=True)
    return {code: Mix(ages, origins) for code, ages, origins in mixes if ages[1] and origins.any()}


def block_mixes(blocks: pl.DataFrame, counties: dict[str, Mix], rng: np.random.Generator) -> Mix:
    """Draw each block's mix, so that neighbours resemble each other and together match their county's shares."""
    county, tract = (blocks["block"].str.head(n).rle_id().to_numpy().astype(np.int64) for n in (5, 11))
    usual = np.bincount(BAND_OF_AGE, AGES)
    own = [
        counties.get(code)
        or Mix(usual * rng.lognormal(0, AGE_CLUSTERING / 2), GROUPS * rng.lognormal(0, CLUSTERING[0]))
        for code in blocks["block"].str.head(5).unique(maintain_order=True)
    ]
    wanted, people = Mix(*map(np.array, zip(*own, strict=True))), blocks["population"].to_numpy()

    def clustered(by_tract: Floats, by_block: Floats) -> Floats:
        tracts = rng.normal(0, by_tract, (tract[-1] + 1, len(by_tract)))
        return np.asarray(rng.lognormal(tracts[tract], by_block))

    groups = clustered(*CLUSTERING[1:])
    groups[blocks["tribal_area"].is_not_null().to_numpy(), AIAN] *= 40
    mix = Mix(clustered(AGE_CLUSTERING, AGE_CLUSTERING) * people[:, None], groups * people[:, None])
    for counts, in_counties in zip(mix, wanted, strict=True):
        fit_proportionally(counts, [(county, in_counties)], people, passes=8)
    return mix


def combination_weights() -> Floats:
    """Return the share of each combination of two races or more, as [origin, combination] in CENRACE's order."""
    sets = [list(races) for size in range(2, 7) for races in combinations(range(6), size)]
    weights = np.array([[IN_COMBINATION[origin, races].prod() for races in sets] for origin in (0, 1)])
    return np.asarray(weights / weights.sum(axis=1, keepdims=True))
