"""The invented region that `demo` releases, and the small one of the examples."""

import tomllib
from importlib.resources import files
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from tallyveil.study.public import load_study
from tallyveil.synthetic.population import synthesize

PEOPLE = 100_000
NEIGHBOURHOODS = {"Centre": 26, "East": 14, "North": 9, "South": 17, "West": 6}
INSTITUTIONS = {"care_homes": 14, "student_halls": 5, "prisons": 1}
WARDS = 12
# Each kind of residence is open to only some ages, so its weight is above its share of the people.
SHARES = {
    "residence": [1, 0.05, 0.2, 0.008],
    "sex": [0.51, 0.49],
    "age": np.interp(np.arange(100), [0, 30, 60, 80, 99], [1.1, 1.3, 1.2, 0.6, 0.02]).tolist(),
    "group": [0.68, 0.18, 0.11, 0.03],
}
CLUSTERING = {"sex": 0.05, "age": 0.4, "group": 1.4}


def write_region(folder: Path) -> None:
    """Write the study, its areas and its records, which are the same every time."""
    rng = np.random.default_rng(0)
    folder.mkdir(parents=True)
    (folder / "study.toml").write_bytes((files("tallyveil.synthetic") / "demo.toml").read_bytes())
    _areas(rng).write_csv(folder / "areas.csv")
    study = load_study(folder)
    study.as_frame(synthesize(study, PEOPLE, rng, SHARES, CLUSTERING)).write_csv(folder / "records.csv")


def example() -> tuple[dict[str, Any], pl.DataFrame, pl.DataFrame]:
    """Return the settings, areas and records of 600 people in six wards, which are the same every time."""
    settings = tomllib.loads((files("tallyveil.synthetic") / "example.toml").read_text(encoding="utf-8"))
    areas = pl.DataFrame({"town": ["East"] * 3 + ["West"] * 3, "ward": ["E1", "E2", "E3", "W1", "W2", "W3"]})
    rng = np.random.default_rng(0)
    columns = {"ward": areas["ward"].to_list(), **settings["attributes"]}
    return settings, areas, pl.DataFrame({name: rng.choice(values, 600) for name, values in columns.items()})


def _areas(rng: np.random.Generator) -> pl.DataFrame:
    names = [(district, f"{district}-{n + 1:02}") for district, count in NEIGHBOURHOODS.items() for n in range(count)]
    home = np.repeat(np.arange(len(names)), rng.integers(15, 50, len(names)))
    blocks = len(home)
    density = rng.normal(2.4, 0.5, len(names))[home]
    areas = pl.DataFrame(names, schema=["district", "neighbourhood"], orient="row")[home]
    return areas.select(
        pl.lit("Region").alias("region"),
        pl.all(),
        block=pl.Series([f"B{number + 1:04}" for number in range(blocks)]),
        ward=pl.Series([f"Ward {number * WARDS // blocks + 1:02}" for number in range(blocks)]),
        homes=pl.Series(rng.poisson(rng.lognormal(density, 0.9))),
        **{
            name: pl.Series(rng.multinomial(count, np.full(blocks, 1 / blocks))) for name, count in INSTITUTIONS.items()
        },
    )
