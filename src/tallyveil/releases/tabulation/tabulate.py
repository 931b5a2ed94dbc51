"""Tables from a finished release. They use only what was released, so they cost no privacy."""

import tomllib
from contextlib import suppress
from os import PathLike
from pathlib import Path
from typing import Any

import polars as pl

from tallyveil.errors import InputError
from tallyveil.files.layout import AREAS, COUNTS, MICRODATA, TABLES
from tallyveil.files.publishing import is_for_publication
from tallyveil.files.reader import TableSource
from tallyveil.files.text import read_text
from tallyveil.files.writer import require_table_name, write_table
from tallyveil.releases.release import Release
from tallyveil.releases.tabulation.frames import TableRequest
from tallyveil.releases.tabulation.workbook import write_published
from tallyveil.study.settings import PATHS


def tabulate(
    release: str | PathLike[str] | Release,
    table: str = "total",
    area: str | None = None,
    *,
    areas: TableSource | None = None,
    interval: float | None = None,
    unbiased: bool = False,
    denominator: str | PathLike[str] | Release | None = None,
    numerator: TableSource | None = None,
    per: float = 1,
    zeros: bool = True,
    wide: bool = False,
    labels: bool = False,
    all: bool = False,
    out: str | PathLike[str] | None = None,
    progress: bool = False,
) -> pl.DataFrame:
    """Make a table from a release, and save it if asked. The arguments up to `labels` are those of `Release.table`.

    Args:
        release: A `Release`, or the output folder of `release` or `protect`.
        all: Write a workbook of every published table to `out`, and return its list of contents.
        out: A `.csv`, `.csv.gz`, `.parquet` or `.xlsx` file to save the table in.
        progress: Show progress on standard error.

    Raises:
        InputError: As for `Release.table`, or `out` cannot be written or would replace an input.

    Examples:
        >>> tv.tabulate(tv.Study.example().release("out"), "sex", "town", wide=True, out="sex.csv").columns
        ['town', 'female', 'male']
    """
    path = None if out is None else Path(out)
    if all and not (path and path.suffix.lower() == ".xlsx"):
        raise InputError("`all=True` writes a workbook. Give a file whose name ends in .xlsx.")
    if all and (table != "total" or any(each is not None for each in (area, areas, denominator, numerator))):
        raise InputError("`all=True` takes the study's own tables and areas, and no rate.")
    opened = Release.open(release)
    if path:
        require_table_name(path)
        if path.resolve().name in (COUNTS, AREAS, MICRODATA, TABLES) and is_for_publication(path.resolve().parent):
            raise InputError(f"{out} is part of the release. Choose another name.")
        refuse_replacing(path, areas, numerator)
    shape: dict[str, Any] = {"interval": interval, "unbiased": unbiased, "per": per, "zeros": zeros, "wide": wide}
    if all and path:
        return write_published(opened, path, TableRequest(labels=True, **shape), progress)
    result = opened.table(
        table, area, areas=areas, denominator=denominator, numerator=numerator, labels=labels, **shape
    )
    if path:
        write_table(result, path, confidential="notice" in result)
    return result


def refuse_replacing(path: Path, *inputs: object) -> None:
    """An earlier table may be replaced, but not an input, nor a file that a study in or above its folder reads."""
    if not path.exists():
        return
    named = [Path(each) for each in inputs if isinstance(each, str | PathLike)]
    for study in (file for folder in (Path(), *path.resolve().parents[:2]) for file in folder.glob("*.toml")):
        with suppress(OSError, ValueError, TypeError, AttributeError):  # it is not a study
            sections = tomllib.loads(read_text(study))
            named += [study.parent / file for name, key in PATHS if (file := sections.get(name, {}).get(key))]
    if any(each.exists() and each.samefile(path) for each in named):
        raise InputError(f"{path} is an input, and would be lost. Choose another name.")
