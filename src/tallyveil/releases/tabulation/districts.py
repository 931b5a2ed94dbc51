"""A district plan under noise, from a release's public files alone."""

from os import PathLike
from pathlib import Path

import numpy as np
import polars as pl
from scipy.special import ndtr

from tallyveil.arrays import Floats, Histograms, Ints, members_of, ratio
from tallyveil.errors import InputError, require_new
from tallyveil.files.reader import TableSource
from tallyveil.files.writer import write_table
from tallyveil.progress import progress_bar
from tallyveil.releases.release import Release
from tallyveil.releases.tabulation.chosen_areas import Chosen, chosen_areas, left_out
from tallyveil.study.fields import Condition, as_where
from tallyveil.uncertainty.inference import Inference
from tallyveil.uncertainty.intervals import NEGLIGIBLE


def districts(
    release: str | PathLike[str] | Release,
    area: str | None = None,
    *,
    areas: TableSource | None = None,
    tolerance: float = 0.05,
    minority: Condition | None = None,
    among: Condition | None = None,
    threshold: float = 0.5,
    allow_unassigned: bool = False,
    out: str | PathLike[str] | None = None,
    progress: bool = False,
) -> pl.DataFrame:
    """Give each district's population, its deviation from the mean, and the chance that the true one is too large.

    Args:
        release: A `Release`, or its folder.
        area: The level or overlay that holds the districts, or the column of `areas` that does.
        areas: A table that assigns finest areas to districts.
        tolerance: The largest acceptable deviation, as a share of the mean.
        minority: A condition such as `{"race": "black"}`. It adds the share of people who meet it.
        among: A condition on the people that the share is of. By default they are everyone.
        threshold: The share for which `chance_above_threshold` is given.
        allow_unassigned: Accept a plan that leaves finest areas out. The logger "tallyveil" then warns of them.
        out: A new file to save the table in.
        progress: Show progress on standard error.

    Raises:
        InputError: The plan leaves areas out, a name is unknown, or the release has no intervals.

    Examples:
        >>> tv.districts(tv.Study.example().release("out"), "town").columns
        ['town', 'population', 'deviation', 'chance_beyond_tolerance']
    """
    if area is None and areas is None:
        raise InputError("Name the districts with `area=`, or assign them with `areas=`.")
    if not (0 < tolerance < 1 and 0 < threshold < 1) or (among and not minority):
        raise InputError("The tolerance and the threshold are shares between 0 and 1, and `among=` needs `minority=`.")
    opened = Release.open(release)
    if opened.is_protected_tables:
        raise InputError("The output of `protect` has no measurements to work out chances from.")
    if out is not None:
        require_new(Path(out))
    study, statement, counts = opened.study, opened.statement, opened.inference
    chosen = chosen_areas(study, study.schema.table("total"), area, areas)
    if outside := left_out(chosen, opened):
        if not allow_unassigned and (outside.count or not _leaves_out_only_empty_land(chosen, counts)):
            raise InputError(
                f"{outside.note} Each deviation would be from a mean that lacks them. Assign them: look for blank "
                "cells, missing rows and merged cells. If the plan is meant to leave them out, give "
                "`allow_unassigned=True`."
            )
        outside.log()
    with progress_bar("Estimating", None, progress):
        columns = _deviations(counts, chosen.members, tolerance)
        if minority:
            base, within = (study.schema.where(as_where(condition)) for condition in (among, minority))
            columns |= _shares(counts, chosen.members, base * (1 + within), threshold)
    if taken := columns.keys() & chosen.listed.columns:
        raise InputError(f'The districts cannot be called "{min(taken)}". Give them another name.')
    result = chosen.listed.hstack(pl.DataFrame(columns).fill_nan(None))
    if statement["notice"]:
        result = result.with_columns(notice=pl.lit(statement["notice"]))
    if out is not None:
        write_table(result, Path(out), confidential=bool(statement["notice"]))
    return result


def _leaves_out_only_empty_land(chosen: Chosen, counts: Inference) -> bool:
    """Whether each leaf in no district is one that the Bureau marks so, or where the study's rules let nobody live.

    A released count of 0 is not enough, since the noise may have hidden people who were left out by mistake.
    """
    unexplained = members_of(np.where((chosen.of_leaf < 0) & ~chosen.marked_none, 0, -1), 1)
    _, most = counts.limits(unexplained, counts.study.schema.table("total"))
    return not most.any()


def _deviations(counts: Inference, members: Histograms, tolerance: float) -> dict[str, Ints | Floats]:
    everyone = np.zeros(counts.study.schema.size, np.int64)
    people, true = counts.sums(members, everyone, 1)[:, 0], counts.estimates(members, everyone, 1)
    mean, variances = true.values.mean(), true.variances[:, 0]
    beyond = sum(_chance_above_0(side * (true.values[:, 0] - mean) - tolerance * mean, variances) for side in (1, -1))
    deviation = ratio(people, people.mean(keepdims=True)) - 1
    return {"population": people, "deviation": deviation, "chance_beyond_tolerance": np.minimum(beyond, 1)}


def _shares(counts: Inference, members: Histograms, group_of: Ints, threshold: float) -> dict[str, Floats]:
    """The minority's share. Each cell's group is 0 outside the base, 1 for the rest of it and 2 for the minority."""
    people, true = counts.sums(members, group_of, 3), counts.estimates(members, group_of, 3)
    weights = np.array([0, -threshold, 1 - threshold])
    chance = _chance_above_0(true.values @ weights, true.variances @ weights**2)
    return {"minority_share": ratio(people[:, 2], people[:, 1:].sum(axis=1)), "chance_above_threshold": chance}


def _chance_above_0(value: Floats, variance: Floats) -> Floats:
    return np.where(variance > NEGLIGIBLE, ndtr(value / np.sqrt(variance)), value > NEGLIGIBLE)
