"""The files of a release. None of these functions is given the records."""

import json
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import polars as pl
import tomli_w

from tallyveil.arrays import Histograms
from tallyveil.files.layout import AREAS, COUNTS, MEASUREMENTS, MICRODATA, PAGE, STATEMENT, STUDY
from tallyveil.report.pages import render_page
from tallyveil.spill import slices
from tallyveil.study.public import PublicStudy
from tallyveil.study.settings import PATHS


def write_counts(folder: Path, study: PublicStudy, counts: Histograms, labels: dict[str, str], scratch: Path) -> None:
    frames = (study.schema.frame(study.codes[first:], part) for first, part in slices(counts))
    write_in_pieces(folder / COUNTS, frames, labels, scratch)


def write_in_pieces(path: Path, frames: Iterable[pl.DataFrame], labels: dict[str, str], scratch: Path) -> None:
    """Write one Parquet file from pieces, so that it is never all in memory."""
    pieces = []
    for number, frame in enumerate(frames):
        pieces.append(scratch / f"{path.stem}-{number}.parquet")
        frame.write_parquet(pieces[-1], metadata=labels)
    if len(pieces) == 1:
        pieces[0].replace(path)
    else:
        pl.scan_parquet(pieces, glob=False).sink_parquet(path, metadata=labels)


def write_microdata(folder: Path, labels: dict[str, str]) -> None:
    """Write one row for each person, in the order of the counts."""
    people = pl.scan_parquet(folder / COUNTS, glob=False).with_columns(count=pl.int_ranges("count")).explode("count")
    people.drop("count").sink_parquet(folder / MICRODATA, metadata=labels)


def write_study(folder: Path, study: PublicStudy) -> None:
    """Rebuild the study from its parsed settings, since comments, file names and other columns may be confidential."""
    public = study.settings.as_written()
    for name, key in PATHS:
        public.get(name, {}).pop(key, None)
    for section in ("records", "columns", "queries"):
        public.pop(section, None)
    public.get("roles", {}).pop("household", None)  # a column of the records
    public["areas"]["file"] = AREAS
    if (folder / MEASUREMENTS).exists():
        public["measurements"] = {"file": MEASUREMENTS}
    (folder / STUDY).write_text(tomli_w.dumps(public), encoding="utf-8")
    study.areas.write_parquet(folder / AREAS)


def write_statement(folder: Path, statement: Mapping[str, Any]) -> None:
    (folder / STATEMENT).write_text(json.dumps(statement, indent=2), encoding="utf-8")
    (folder / PAGE).write_text(render_page("statement.html", statement), encoding="utf-8")
