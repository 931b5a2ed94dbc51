"""Census blocks and their populations, either invented or read from a file."""

from dataclasses import replace

import numpy as np
import polars as pl

from tallyveil.arrays import Ints
from tallyveil.errors import InputError
from tallyveil.files.reader import TableSource, read_headings, read_table
from tallyveil.files.total_rows import refuse_totals

# These figures are roughly those of the United States.
EMPTY_BLOCKS, PEOPLE_A_BLOCK, BLOCK_SIGMA = 0.28, 57, 1.15
BLOCKS_A_GROUP, GROUPS_A_TRACT, TRACTS_A_COUNTY, COUNTIES_A_STATE = 33, 2.8, 27, 62
TRIBAL_TRACTS, BLOCKS_A_PLACE, BLOCKS_A_DISTRICT = 0.015, 250, 600
OVERLAYS = {"tribal_area": ["tribal_area"], "locality": ["locality", "place"], "school_district": ["school_district"]}


def invented_blocks(people: int, rng: np.random.Generator) -> pl.DataFrame:
    count = max(4, round(people / PEOPLE_A_BLOCK / (1 - EMPTY_BLOCKS)))
    group = _runs(count, BLOCKS_A_GROUP, 0.6, 999, rng)
    tract = _runs(group[-1] + 1, GROUPS_A_TRACT, 0.35, 9, rng)
    county = _runs(tract[-1] + 1, TRACTS_A_COUNTY, 1.1, 3000, rng)
    state = _runs(county[-1] + 1, COUNTIES_A_STATE, 0.3, 499, rng)
    # A block group holds about as many people whether it has few blocks or many.
    size = rng.lognormal(0, BLOCK_SIGMA, count) * (rng.random(count) > EMPTY_BLOCKS) / np.bincount(group)[group] ** 0.8
    if not size.any():
        size[0] = 1
    within_county = _position(county)
    parts = {
        2: state[county[tract[group]]] + 1,
        3: (2 * _position(state) + 1)[county[tract[group]]],
        6: (100 * (within_county // 2 + 1) + within_county % 2 + 1)[tract[group]],
        4: 1000 * (_position(tract)[group] + 1) + _position(group),
    }
    code = pl.concat_str(pl.Series(part).cast(pl.String).str.zfill(width) for width, part in parts.items())
    return with_overlays(pl.select(block=code, population=pl.Series(rng.multinomial(people, size / size.sum()))), rng)


def given_blocks(source: TableSource, rng: np.random.Generator) -> pl.DataFrame:
    """Read blocks from a file, and invent the overlays that it lacks. An overlay's codes may repeat between states."""
    headings = [heading.casefold() for heading in read_headings(source, ["block", "population"], "blocks")]
    found = {
        name: next((column for column in columns if column in headings), None) for name, columns in OVERLAYS.items()
    }
    sheet = read_table(source, ["block", "population", *filter(None, found.values())], "blocks")
    refuse_totals(replace(sheet, frame=sheet.frame.select("block", "population")), "a block", ["block"])
    for column in filter(None, found.values()):
        sheet.refuse_errors(column)
    sheet.unique("block")
    sheet.digits("block", 15)
    population = sheet.whole_numbers("population")
    if not population.any():
        raise InputError(f"{sheet.name} has no people in it.")
    overlays = {name: pl.col("block").str.head(2) + pl.col(column) for name, column in found.items() if column}
    return with_overlays(sheet.frame.select("block", population=pl.Series(population), **overlays).sort("block"), rng)


def with_overlays(blocks: pl.DataFrame, rng: np.random.Generator) -> pl.DataFrame:
    """Invent the missing overlays. Each area is a run of a county's blocks, and so cuts across tracts."""
    tract = blocks["block"].str.head(11).rle_id().to_numpy().astype(np.int64)
    place, district = (_runs(len(blocks), size, 0.9, 10**9, rng) for size in (BLOCKS_A_PLACE, BLOCKS_A_DISTRICT))
    is_tribal = (rng.random(tract[-1] + 1) < TRIBAL_TRACTS)[tract]
    is_tribal &= _position(tract) < 0.6 * np.bincount(tract)[tract]
    invented = {
        "tribal_area": (tract, is_tribal),
        "locality": (place, (rng.random(place[-1] + 1) < 0.65)[place]),
        "school_district": (district, np.ones(len(blocks), bool)),
    }
    return blocks.with_columns(
        pl.when(pl.Series(inside)).then(pl.col("block").str.head(5) + pl.Series(number).cast(pl.String)).alias(name)
        for name, (number, inside) in invented.items()
        if name not in blocks.columns
    )


def _runs(items: int, mean: float, sigma: float, most: int, rng: np.random.Generator) -> Ints:
    """Cut the items into runs of log-normal length, and return the number of each item's run."""
    lengths = np.rint(mean * rng.lognormal(-(sigma**2) / 2, sigma, items)).clip(1, most).astype(np.int64)
    return np.searchsorted(lengths.cumsum(), np.arange(items), side="right")


def _position(run: Ints) -> Ints:
    """Return each item's position within its run."""
    return np.arange(len(run)) - np.searchsorted(run, run)
