"""What the Bureau has already protected: microdata as a release, and noisy measurements as a study."""

import json
from collections.abc import Iterator, Sequence
from datetime import UTC, datetime
from os import PathLike
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import polars as pl

from tallyveil.arrays import Ints, histograms
from tallyveil.census import geography, nmf
from tallyveil.census.assignments import read_assignments
from tallyveil.census.ppmf import read_microdata
from tallyveil.errors import InputError
from tallyveil.pipeline.drafts import write_draft
from tallyveil.pipeline.layout import (
    AREAS,
    MEASUREMENTS,
    PUBLIC,
    RELEASE_FORMAT,
    SIMULATION,
    SIMULATION_NOTICE,
    STATEMENT,
    STUDY,
)
from tallyveil.pipeline.measurement_file import Block, runs, write_measurements
from tallyveil.pipeline.outputs import write_counts
from tallyveil.planning.allocate import allocate
from tallyveil.study.codes import CodeIndex
from tallyveil.study.reader import TableSource, read_table
from tallyveil.study.study import Study, load_study, preset_settings

ONLY_LISTED = "Blocks with nobody in them are not in the file. To have them in tables, list all blocks with --areas."


def import_ppmf(
    source: Path, folder: Path, assign: Sequence[str | PathLike[str]], areas: "TableSource | None"
) -> dict[str, Any]:
    found, counts, is_simulation = read_microdata(source)
    blocks = counts["block"].unique().cast(pl.String).str.zfill(15)
    if areas is not None:
        listed = read_table(areas, ["block"], "areas")
        listed.digits("block", 15)
        if len(strays := blocks.filter(~blocks.is_in(listed.unique("block").implode()))):
            raise InputError(
                f'{source.name} has records in block "{strays.min()!s}", which {listed.name} does not list.'
            )
        blocks = listed.frame["block"]
    assigned, presets = read_assignments(assign, blocks), [preset_settings(reading.preset)[0] for reading in found]
    attributes = {
        reading.attribute: preset.attributes[reading.attribute] for reading, preset in zip(found, presets, strict=True)
    }
    recodes = (item for preset in presets for item in preset.as_written().get("recodes", {}).items())
    settings = {
        "title": source.name,
        **geography.plain_areas(AREAS, list(assigned)),
        "attributes": attributes,
        "recodes": {name: rule for name, rule in recodes if rule["of"] in attributes and name not in attributes},
    }
    released = folder / (SIMULATION if is_simulation else PUBLIC)
    released.mkdir(0o700 if is_simulation else 0o777)
    blocks.to_frame().with_columns(**assigned).write_parquet(released / AREAS)
    write_draft(released / STUDY, settings)
    study, notice = load_study(released), SIMULATION_NOTICE if is_simulation else None
    leaves = study.codes.cast(pl.Int64).to_numpy().searchsorted(counts["block"].to_numpy())  # the tree is in this order
    cells, people = counts["cell"].to_numpy(), counts["count"].to_numpy().astype(np.int64)
    with TemporaryDirectory(dir=folder) as scratch:
        counted = histograms(leaves, cells, people, (study.tree.leaves, study.schema.size))
        write_counts(released, study, counted, {"notice": notice} if notice else {}, Path(scratch))
    statement = {
        "format": RELEASE_FORMAT,
        "title": source.name,
        "date": datetime.now(UTC).date().isoformat(),
        "imported": True,
        "simulation": is_simulation,
        "notice": notice,
        "estimator": None,
        "unit": {"one": presets[0].privacy.unit, "many": presets[0].privacy.units},
    }
    (released / STATEMENT).write_text(json.dumps(statement, indent=2), encoding="utf-8")
    notes = [f"Attributes: {', '.join(attributes)}.", *[ONLY_LISTED] * (areas is None)]
    return {"release": str(released), "blocks": len(blocks), "records": int(people.sum()), "notes": notes}


def import_nmf(source: Path, folder: Path, assign: Sequence[str | PathLike[str]]) -> dict[str, Any]:
    files = nmf.NoisyFiles(source)
    assigned, preset = read_assignments(assign, files.areas["block"]), preset_settings(files.preset)[0]
    assigned.pop("tribal_area", None)  # the spine says which blocks are in the tribal branch
    files.areas.drop("geocode").with_columns(**assigned).write_parquet(folder / AREAS)
    *upper, finest = preset.areas.levels
    kinds = ["county", "tract", "block_group", *assigned]
    settings = {
        "extends": files.preset,
        "title": f"Noisy measurements in {source.name}",
        "regroup": {},
        "areas": {"file": AREAS, "levels": [*upper, *preset.regroup, finest], "overlays": kinds},
        "publish": {"areas": [*kinds, finest]},
        "measurements": {"file": MEASUREMENTS},
    }
    write_draft(folder / STUDY, settings, "Releasing this estimates counts from the measurements, and spends nothing.")
    study = load_study(folder)
    if files.notice:
        folder.chmod(0o700)
    tables = [*allocate(study).tables, study.schema.table("total")]
    labels = {"notice": files.notice} if files.notice else {}
    write_measurements(folder / MEASUREMENTS, study, tables, _blocks(files, study), labels)
    return {"studies": {files.preset: str(folder / STUDY)}, "blocks": study.tree.leaves, "notes": []}


def _blocks(files: nmf.NoisyFiles, study: Study) -> Iterator[Block]:
    tree, total, totals = study.tree, study.schema.table("total"), _state_totals(files, study)
    for rule in study.rules.exact:
        counts = totals[:, None] if rule.depth else totals.sum(keepdims=True)[:, None]
        yield Block(rule.depth, total, np.arange(len(counts)), counts, np.zeros(len(counts)))
    spine, states = (
        study.codes.replace_strict(files.areas["block"], files.areas["geocode"]),
        study.areas["state"].unique(),
    )
    for name, level in nmf.LEVELS.items():
        # The nation's measurements are of no use for only some of its states.
        if name == "US" and files.constraints(name).filter(query_name=nmf.TOTAL)["value"].to_list() != [[totals.sum()]]:
            continue
        depth, index = tree.levels.index(level), None
        for query, rows in files.queries(name):
            rows = rows.filter(pl.col("geocode").str.slice(1, 2).is_in(states.implode())) if depth else rows
            if rows.is_empty():
                continue
            index = index or CodeIndex(spine.gather(tree.first_leaves[depth]).str.head(len(rows["geocode"][0])))
            table, positions = study.schema.table(query), index.positions(rows["geocode"])
            if (positions < 0).any() or index.codes.is_duplicated().any():
                raise InputError(f"The {name} rows do not match the areas that the blocks lie in.")
            if not rows.select(
                (pl.col("value").list.drop_nulls().list.len() == table.size).all(ignore_nulls=False)
                & (pl.col("variance") > 0).all(ignore_nulls=False)
            ).item():
                raise InputError(f'Each {name} row of "{query}" needs {table.size:,} values and a variance above 0.')
            values, variances = rows["value"].list.to_array(table.size).to_numpy(), rows["variance"].to_numpy()
            for run in runs(len(rows), table):
                yield Block(
                    depth, table, positions[run], values[run][:, nmf.in_bureau_order(table).argsort()], variances[run]
                )


def _state_totals(files: nmf.NoisyFiles, study: Study) -> Ints:
    first = study.tree.first_leaves[study.tree.levels.index("state")]
    if files.preset == "pl94-units":
        return np.add.reduceat(study.areas["housing_units"].to_numpy(), first)
    totals, states = files.state_totals(), study.areas["state"].gather(first)
    if missing := [state for state in states if state not in totals]:
        raise InputError(f"State.parquet/{nmf.CONSTRAINTS} has no {nmf.TOTAL} for state {missing[0]}.")
    return np.array([totals[state] for state in states])
