"""Writing a synthetic population as a study that extends a preset."""

from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise
from os import PathLike
from pathlib import Path
from typing import TypedDict

import numpy as np
import polars as pl

from tallyveil.cores import cores
from tallyveil.errors import InputError
from tallyveil.files.layout import AREAS, STUDY
from tallyveil.files.publishing import new_folder
from tallyveil.files.reader import TableSource
from tallyveil.progress import progress_bar
from tallyveil.study.areas import number_columns
from tallyveil.study.drafting.template import write_draft
from tallyveil.study.public import preset_settings
from tallyveil.synthetic.blocks import given_blocks, invented_blocks
from tallyveil.synthetic.demographics import read_counties
from tallyveil.synthetic.persons import populate

DEFAULT_PEOPLE, MOST_PEOPLE, MOST_IN_A_COUNTY, PEOPLE_A_PART = 100_000, 500_000_000, 50_000_000, 2_000_000
# A study that is bound to an earlier release comes with that release's study, and persons come with their homes.
COMPANIONS = {"dhc-persons": ["pl94-persons"], "housing-units": ["pl94-persons"], "pl94-persons": ["housing-units"]}


class SynthReport(TypedDict):
    studies: dict[str, str]  # the path of each preset's study
    people: int
    blocks: int
    non_zero_cells: int


def synth(
    out: str | PathLike[str],
    *,
    preset: str = "pl94-persons",
    people: int | None = None,
    blocks: TableSource | None = None,
    counties: TableSource | None = None,
    households: bool = False,
    seed: int = 0,
    progress: bool = False,
) -> SynthReport:
    """Invent households and persons, and write them as a study that extends a preset.

    Args:
        out: The folder to write, which must be new.
        preset: The preset that the study extends.
        people: How many people to put in an invented geography. The default is 100,000.
        blocks: In place of `people`, a path or a data frame with the columns `block` and `population`.
        counties: The Census Bureau's county population estimates, for each county's ages and races.
        households: Give each person a row and a column that names their household, for swapping.
        seed: The same seed gives the same population, for every preset.
        progress: Show progress on standard error.

    Raises:
        InputError: An option or a file is faulty, or `out` is in use.

    Examples:
        >>> tv.synth("invented", people=500)["people"]
        500
    """
    presets = [preset, *COMPANIONS.get(preset, [])]
    columns = list(dict.fromkeys(column for name in presets for column in number_columns(preset_settings(name)[0])))
    if people is not None and blocks is not None:
        raise InputError("Give either `people=` or `blocks=`, and not both.")
    if households and preset_settings(preset)[0].privacy.unit != "person":
        raise InputError(f'Only persons belong to households, and "{preset}" does not count persons.')
    if seed < 0 or not (people is None or 1 <= people <= MOST_PEOPLE):
        raise InputError(f"The seed must be 0 or more, and the number of people from 1 to {MOST_PEOPLE:,}.")
    with new_folder(out) as folder:
        rng, mixes = np.random.default_rng(seed), {} if counties is None else read_counties(counties)
        areas = invented_blocks(people or DEFAULT_PEOPLE, rng) if blocks is None else given_blocks(blocks, rng)
        parts, total = _whole_counties(areas), int(areas["population"].sum())
        suffix = ".parquet" if len(parts) == 1 else ""  # several parts make a folder
        files = {name: ("records" if name == preset else name) + suffix for name in presets}

        def write(number: int, rng: np.random.Generator) -> tuple[pl.DataFrame, int]:
            population, rows = populate(parts[number], mixes, rng), []
            for name, file in files.items():
                path = folder / file if len(parts) == 1 else folder / file / f"part-{number:04}.parquet"
                codes = parts[number]["block"]
                if households and name == preset:
                    records = population.persons(name, codes).with_columns(count=1)
                else:
                    records = preset_settings(name)[1].frame(codes, population.counted(name))
                records.write_parquet(path, mkdir=True)
                rows.append(len(records))
            advance(1)
            return pl.DataFrame(population.public_columns()).select(columns), rows[0]

        with ThreadPoolExecutor(cores()) as pool, progress_bar("Inventing people", len(parts), progress) as advance:
            numbers, cells = zip(*pool.map(write, range(len(parts)), rng.spawn(len(parts))), strict=True)
        areas.drop("population").hstack(pl.concat(numbers)).write_parquet(folder / AREAS)
        studies = {name: str(folder / (STUDY if name == preset else f"{name}.toml")) for name in presets}
        description = f"synthetic population of {total:,}, seed {seed}"
        for name, path in studies.items():
            _write_study(Path(path), name, files[name], description, households and name == preset)
    return SynthReport(studies=studies, people=total, blocks=len(areas), non_zero_cells=sum(cells))


def _whole_counties(areas: pl.DataFrame) -> list[pl.DataFrame]:
    """Cut the blocks into runs of whole counties, each small enough to hold in memory with a row for every person."""
    first = np.flatnonzero(areas["block"].str.head(5).is_first_distinct())
    people = np.add.reduceat(areas["population"].to_numpy(), first)
    if people.max() > MOST_IN_A_COUNTY:
        raise InputError(f"A county has {people.max():,} people. The limit is {MOST_IN_A_COUNTY:,}.")
    starts = first[np.diff((people.cumsum() - people) // PEOPLE_A_PART, prepend=-1) > 0]
    return [areas[start:stop] for start, stop in pairwise([*starts.tolist(), len(areas)])]


def _write_study(path: Path, preset: str, records: str, population: str, households: bool) -> None:
    name = f"{preset_settings(preset)[0].privacy.units.capitalize()} in a {population}"
    files = {"areas": {"file": AREAS}, "records": {"file": records, "count": "count", "dataset": name}}
    if households:
        files["roles"] = {"household": "household"}
    write_draft(path, {"extends": preset, "title": f"{name} ({preset})", **files}, "Nobody here is a real person.")
