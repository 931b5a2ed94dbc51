"""Export a release in the Census Bureau's layouts, using only what was released."""

from collections.abc import Iterator
from os import PathLike
from pathlib import Path
from typing import TypedDict

import numpy as np
import polars as pl

from tallyveil.arrays import Ints
from tallyveil.census.nmf import write_nmf
from tallyveil.census.ppmf import layout_for, write_microdata
from tallyveil.errors import InputError, require_new, writing
from tallyveil.files.publishing import new_folder, replacing
from tallyveil.releases.release import Release
from tallyveil.releases.replay import read_measurements
from tallyveil.releases.stored import open_release, released_entries
from tallyveil.study.public import PublicStudy, load_study
from tallyveil.study.validation import require_among

LAYOUTS = ["mdf", "ppmf", "nmf"]


class Exported(TypedDict):
    path: str
    layout: str
    rows: int | None  # None for an nmf


def export(release: Release | str | PathLike[str], layout: str, out: str | PathLike[str]) -> Exported:
    """Write a release in one of the US Census Bureau's layouts. It must have census blocks and a preset's attributes.

    Args:
        release: A `Release`, or its folder. It must be on disk: `Study.release` with `seed=` writes a simulation.
        layout: "mdf" or "ppmf" for the counts as microdata, or "nmf" for the noisy measurements.
        out: A new file or, for an nmf, a new folder.

    Raises:
        InputError: The release is in memory or does not fit the layout, or `out` is in use.

    Examples:
        >>> _ = tv.synth("study", people=50)
        >>> tv.export(tv.release("study", "out", estimator="topdown", seed=0), "mdf", "mdf.txt")["rows"]
        50
    """
    if not isinstance(release, str | PathLike):  # a table of counts lacks the study and any confidentiality notice
        raise InputError(f"The release must be a Release or its folder, not {type(release).__name__}.")
    require_among(layout, LAYOUTS, "a layout")
    (folder, statement), path = open_release(Path(release)), Path(out)
    study, notice = load_study(folder), statement["notice"]
    if not study.codes.str.contains(r"^\d{15}$").all():
        raise InputError("The Bureau's layouts need census blocks, with codes of 15 digits.")
    preset = layout_for(study.schema)
    if layout == "nmf":
        if not study.settings.measurements.file:
            raise InputError(f"{folder} has no noisy measurements. To keep them, release with `measurements=True`.")
        with new_folder(path):
            if notice:
                path.chmod(0o700)
            write_nmf(path, study, *read_measurements(study, None), {"notice": notice} if notice else {})
        return {"path": str(path), "layout": layout, "rows": None}
    require_new(path)
    vintage = statement["date"].replace("-", "") if layout == "ppmf" else None
    # The file appears only when it is complete, since part of one would pass for a smaller population.
    with writing(path), replacing(path, private=bool(notice)) as file:
        rows = write_microdata(file, preset, _entries(folder, study, preset), vintage, notice)
    return {"path": str(path), "layout": layout, "rows": rows}


def _entries(folder: Path, study: PublicStudy, preset: str) -> Iterator[tuple[pl.Series, Ints, Ints]]:
    counted = np.zeros(study.tree.leaves, np.int64)
    for leaves, cells, counts in released_entries(folder, study.schema, study):
        np.add.at(counted, leaves, counts)
        yield study.codes.gather(leaves), cells, counts
    if (
        preset == "ddp2010-households" and "housing_units" in study.areas
    ):  # the other homes are vacant: cell 0, of size 0
        yield study.codes, 0 * counted, np.maximum(study.areas["housing_units"].to_numpy() - counted, 0)
