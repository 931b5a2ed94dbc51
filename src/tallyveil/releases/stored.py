"""Finding and reading the files of a finished release, or of protected tables."""

import json
from collections.abc import Iterator
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np

from tallyveil.arrays import Histograms, Ints
from tallyveil.errors import InputError
from tallyveil.files.layout import (
    COUNTS,
    LAYOUT,
    PROTECTION,
    PROTECTION_FORMAT,
    PUBLIC,
    RELEASE_FORMAT,
    SIMULATION,
    STATEMENT,
    TABLES,
)
from tallyveil.files.reader import TableSource, read_batches
from tallyveil.spill import gathered
from tallyveil.study.public import PublicStudy
from tallyveil.study.schema import Schema


def is_release(source: object) -> bool:
    path = Path(source) if isinstance(source, str | PathLike) else None
    return bool(path and any((folder / STATEMENT).is_file() for folder in (path, path / PUBLIC, path / SIMULATION)))


def open_release(path: Path) -> tuple[Path, dict[str, Any]]:
    """The folder of the released files, and its statement."""
    found = [folder for folder in (path / PUBLIC, path / SIMULATION, path) if (folder / STATEMENT).is_file()]
    if not found or not (found[0] / COUNTS).is_file():
        raise InputError(f"{path} is not a finished release: it lacks {STATEMENT} or {COUNTS}.")
    try:
        statement = json.loads((found[0] / STATEMENT).read_bytes())
        version = statement["format"]
    except ValueError, KeyError, TypeError:
        raise InputError(f"{found[0] / STATEMENT} is damaged.") from None
    if version not in range(1, RELEASE_FORMAT + 1):  # format 1 lacks only the residuals
        raise InputError(f"{path} is a release in format {version}. Upgrade tallyveil to read it.")
    return found[0], statement


def released_entries(folder: Path, schema: Schema, study: PublicStudy) -> Iterator[tuple[Ints, Ints, Ints]]:
    """Batches of (leaf, cell, count), for the leaves of this study and the cells of the release's own schema."""
    finest, attributes = study.codes.name, schema.attributes
    for sheet in read_batches(
        folder / COUNTS, [finest, *(attribute.name for attribute in attributes), "count"], "counts"
    ):
        leaves = study.index.positions(sheet.frame[finest])
        cells, inside = schema.cells_of(sheet), leaves >= 0
        yield leaves[inside], cells[inside], sheet.whole_numbers("count")[inside]


def released_counts(folder: Path, schema: Schema, study: PublicStudy) -> Histograms:
    edges = np.array([0, study.tree.leaves])
    return gathered(released_entries(folder, schema, study), edges, schema.size, None)


def tables_file(source: TableSource) -> Path | None:
    """The `tables.parquet` that this path is or holds, if it has its layout beside it."""
    if not isinstance(source, str | PathLike):
        return None
    path = Path(source)
    files = (path, *(folder / TABLES for folder in (path / PUBLIC, path / SIMULATION, path)))
    return next(
        (file for file in files if file.name == TABLES and file.is_file() and file.with_name(LAYOUT).is_file()), None
    )


def protection_of(source: TableSource) -> dict[str, Any]:
    """What `protect` said of these tables, or nothing."""
    if not (file := tables_file(source)) or not (path := file.with_name(PROTECTION)).is_file():
        return {}
    try:
        about = json.loads(path.read_bytes())
        version, _, _ = about["format"], about["method"], about["rule"]
    except ValueError, KeyError, TypeError:
        raise InputError(f"{path} is damaged.") from None
    if version != PROTECTION_FORMAT:
        raise InputError(f"{path} is in format {version}. Upgrade tallyveil to read it.")
    return dict(about)
