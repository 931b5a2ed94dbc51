"""The files of a release. None of these functions is given the records."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import polars as pl
import tomli_w

from tallyveil.arrays import Floats, Histograms
from tallyveil.pipeline.layout import AREAS, COUNTS, MICRODATA, PAGE, STATEMENT, UNCERTAINTY
from tallyveil.report.pages import render_page
from tallyveil.study.study import Study


def write_counts(folder: Path, study: Study, counts: Histograms, labels: dict[str, str]) -> None:
    study.as_frame(counts).write_parquet(folder / COUNTS, metadata=labels)


def write_microdata(folder: Path, labels: dict[str, str]) -> None:
    """One row a person, in the order of the counts."""
    people = pl.scan_parquet(folder / COUNTS, glob=False).with_columns(count=pl.int_ranges("count")).explode("count")
    people.drop("count").sink_parquet(folder / MICRODATA, metadata=labels)


def write_study(folder: Path, study: Study) -> None:
    """Rebuilt from the parsed settings, since comments, file names and other columns may be confidential."""
    public = study.settings.as_written()
    public.pop("records", None)
    public["areas"]["file"] = AREAS
    (folder / "study.toml").write_text(tomli_w.dumps(public), encoding="utf-8")
    study.areas.write_parquet(folder / AREAS)


def write_uncertainty(folder: Path, spreads: Mapping[int, Floats]) -> None:
    """The spreads of the prior at each depth, which were fitted to the noisy measurements."""
    model = {"spreads": {depth: values.tolist() for depth, values in spreads.items()}}
    (folder / UNCERTAINTY).write_text(json.dumps(model), encoding="utf-8")


def write_statement(folder: Path, statement: Mapping[str, Any]) -> None:
    (folder / STATEMENT).write_text(json.dumps(statement, indent=2), encoding="utf-8")
    (folder / PAGE).write_text(render_page("statement.html", statement), encoding="utf-8")
