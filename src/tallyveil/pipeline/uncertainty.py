"""Intervals for a table of a release, from its public files alone."""

import json
from pathlib import Path

import numpy as np
import polars as pl

from tallyveil.arrays import Floats, Histograms, Ints, histograms, membership
from tallyveil.errors import InputError
from tallyveil.pipeline.layout import COUNTS, UNCERTAINTY
from tallyveil.planning.intervals import intervals
from tallyveil.planning.replicates import replicate_count, replicates
from tallyveil.progress import progress_bar
from tallyveil.study.schema import Table
from tallyveil.study.study import Study

MAX_VALUES = 300_000_000


def table_intervals(
    folder: Path, study: Study, estimator: str, table: Table, members: Histograms, level: float, progress: bool
) -> tuple[Ints, Ints]:
    """The ends as [area, cell], for the areas whose leaves are the rows of `members`."""
    counts = released_counts(folder, study)
    runs, cells = replicate_count(counts), membership(study.schema.grouping(table), table.size)
    if runs * members.shape[0] * table.size > MAX_VALUES:
        raise InputError("This table is too large for intervals. Choose a coarser table or larger areas.")
    with progress_bar("Simulating errors", runs, progress) as advance:
        truths, releases = zip(*replicates(study, counts, estimator, stored_spreads(folder), advance), strict=True)

    def tabulated(*populations: Histograms) -> Ints:
        return np.array([(members @ (population @ cells)).toarray() for population in populations])

    return intervals(tabulated(counts)[0], tabulated(*releases), tabulated(*truths), level)


def stored_spreads(folder: Path) -> dict[int, Floats]:
    stored = json.loads((folder / UNCERTAINTY).read_bytes())["spreads"]
    return {int(depth): np.array(values) for depth, values in stored.items()}


def released_counts(folder: Path, study: Study) -> Histograms:
    frame = pl.read_parquet(folder / COUNTS, glob=False)
    leaves = frame[study.codes.name].replace_strict(study.codes, np.arange(study.tree.leaves), return_dtype=pl.Int64)
    values = [
        frame[attribute.name]
        .replace_strict(attribute.series, attribute.label_of_value, return_dtype=pl.Int64)
        .to_numpy()
        for attribute in study.schema.attributes
    ]
    cells = np.ravel_multi_index(values, study.schema.detailed.shape)
    return histograms(leaves.to_numpy(), cells, frame["count"].to_numpy(), (study.tree.leaves, study.schema.size))
