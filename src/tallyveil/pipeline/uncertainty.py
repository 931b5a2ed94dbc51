"""Intervals for a table of a release, from its public files alone."""

import json
from pathlib import Path

import numpy as np

from tallyveil.arrays import Histograms, Ints, membership
from tallyveil.errors import InputError
from tallyveil.estimate.tasks import Spreads
from tallyveil.pipeline.layout import UNCERTAINTY
from tallyveil.pipeline.released import released_counts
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
    if study.settings.link.binds or not (folder / UNCERTAINTY).exists():
        raise InputError("There are no intervals for a release that was imported, or bound to an earlier one.")
    counts = released_counts(folder, study)
    runs, cells = replicate_count(counts), membership(study.schema.grouping(table), table.size)
    if runs * members.shape[0] * table.size > MAX_VALUES:
        raise InputError("This table is too large for intervals. Choose a coarser table or larger areas.")
    with progress_bar("Simulating errors", runs, progress) as advance:
        truths, releases = zip(*replicates(study, counts, estimator, stored_spreads(folder), advance), strict=True)

    def tabulated(*populations: Histograms) -> Ints:
        return np.array([(members @ (population @ cells)).toarray() for population in populations])

    return intervals(tabulated(counts)[0], tabulated(*releases), tabulated(*truths), level)


def stored_spreads(folder: Path) -> list[Spreads]:
    stored = json.loads((folder / UNCERTAINTY).read_bytes())["spreads"]
    return [{int(depth): np.array(values) for depth, values in task.items()} for task in stored]
