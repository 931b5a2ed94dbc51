"""A release in the Census Bureau's layouts. It uses only what was released."""

from collections.abc import Iterator
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from tallyveil.arrays import Ints
from tallyveil.census.nmf import write_nmf
from tallyveil.census.ppmf import layout_for, write_microdata
from tallyveil.errors import InputError, writing
from tallyveil.files.publishing import new_folder
from tallyveil.releases.measurement_files import read_measurements
from tallyveil.releases.stored import open_release, released_entries
from tallyveil.study.public import PublicStudy, load_study
from tallyveil.study.validation import require_among

LAYOUTS = ["mdf", "ppmf", "nmf"]


def export(release: str | PathLike[str], layout: str, out: str | PathLike[str]) -> dict[str, Any]:
    """Write the counts to the new file `out` as an `mdf` or a `ppmf`, or the measurements to a folder as `nmf`."""
    require_among(layout, LAYOUTS, "a layout")
    (folder, statement), path = open_release(Path(release)), Path(out)
    study, notice = load_study(folder), statement["notice"]
    if not study.codes.str.contains(r"^\d{15}$").all():
        raise InputError("The Bureau's layouts need census blocks, with codes of 15 digits.")
    preset = layout_for(study.schema)
    if layout == "nmf":
        if not study.settings.measurements.file:
            raise InputError(f"{release} has no noisy measurements. They are kept only by release --measurements.")
        with new_folder(path):
            if notice:
                path.chmod(0o700)
            write_nmf(path, study, *read_measurements(study, None), {"notice": notice} if notice else {})
        return {"path": str(path), "layout": layout, "rows": None}
    with writing(path):
        path.touch(mode=0o600 if notice else 0o666, exist_ok=False)
    try:
        with path.open("wb") as file:
            vintage = statement["date"].replace("-", "") if layout == "ppmf" else None
            rows = write_microdata(file, preset, _entries(folder, study, preset), vintage, notice)
    except BaseException:
        path.unlink()  # part of a file would pass for a smaller population
        raise
    return {"path": str(path), "layout": layout, "rows": rows}


def _entries(folder: Path, study: PublicStudy, preset: str) -> Iterator[tuple[pl.Series, Ints, Ints]]:
    counted = np.zeros(study.tree.leaves, np.int64)
    for leaves, cells, counts in released_entries(folder, study.schema, study):
        np.add.at(counted, leaves, counts)
        yield study.codes.gather(leaves), cells, counts
    if preset == "ddp2010-households" and "housing_units" in study.areas:  # the rest are vacant, in a cell of size 0
        yield study.codes, 0 * counted, np.maximum(study.areas["housing_units"].to_numpy() - counted, 0)
