"""Import Noisy Measurement Files as a study, from which a release estimates counts.

The import must work out which totals are invariant. In the Bureau's run of persons for the United States, only the
nation has a `total_con`. The states' totals were invariant too, but a state is measured in two parts, tribal and other,
so they were published separately from the files.
"""

from collections.abc import Iterator, Sequence
from fractions import Fraction
from itertools import chain
from math import inf, sqrt
from os import PathLike
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from tallyveil.census import nmf
from tallyveil.census.nmf_reader import NoisyFiles
from tallyveil.errors import InputError
from tallyveil.files.codes import CodeIndex
from tallyveil.files.layout import AREAS, MEASUREMENTS, STUDY
from tallyveil.files.reader import TableSource, read_table
from tallyveil.planning.split import allocate
from tallyveil.releases.measurement_files import MeasurementBlock, runs, write_measurements
from tallyveil.releases.tabulation.assignments import read_assignments, without_total_row
from tallyveil.releases.tabulation.chosen_areas import with_unassigned
from tallyveil.study.drafting.template import write_draft
from tallyveil.study.public import PublicStudy, load_study, preset_settings

# Noise never reaches this many standard deviations, so a total that is further off must count other people.
MOST_DEVIATIONS = 8
STATE = pl.col("geocode").str.slice(1, 2)
SPENDS_NOTHING = "Releasing this estimates counts from the measurements, and spends nothing."
NO_STATE_TOTALS = (
    "The files do not give the states' totals, so those will be estimated.\n"
    "To hold the published ones exact, import again with --state-totals (in Python, state_totals)."
)
NO_TOTAL = (
    "Nor do they give the total of these blocks, which replace neighbours would hold exact.\n"
    "So the study states the same noise for add-remove neighbours, where it costs half the budget."
)


class InvariantTotals(NamedTuple):
    states: dict[str, int] | None  # of every state that has blocks in the files
    overall: int | None  # of all those blocks
    is_whole_run: bool  # False if the nation's rows cover more blocks than these


class NoisyTotal(NamedTuple):
    value: int
    variance: float

    def allows(self, total: int) -> bool:
        return abs(total - self.value) <= MOST_DEVIATIONS * sqrt(self.variance)


def import_nmf(
    source: Path, folder: Path, assign: Sequence[str | PathLike[str]], state_totals: TableSource | None
) -> dict[str, Any]:
    files = NoisyFiles(source)
    totals, preset = invariant_totals(files, state_totals), preset_settings(files.preset)[0]
    assigned = read_assignments(assign, files.areas["block"])
    assigned.pop("tribal_area", None)  # the spine says which blocks are in the tribal branch
    areas = files.areas.drop("geocode").with_columns(**assigned)
    areas.write_parquet(folder / AREAS)
    *upper, finest = preset.areas.levels
    kinds = ["county", "tract", "block_group", *assigned]
    settings = {
        "extends": files.preset,
        "title": f"Noisy measurements in {source.name}",
        "regroup": {},
        "areas": {"file": AREAS, "levels": [*upper, *preset.regroup, finest], "overlays": kinds},
        "privacy": _privacy(files, totals),
        "publish": {"areas": [*kinds, finest]},
        "measurements": {"file": MEASUREMENTS},
    }
    # The nation's measurements are of no use for only some of its states. Intervals are simulated from [measure], so
    # it must not count on them either.
    has_nation = totals.is_whole_run and any(files.queries("US"))
    levels = {name: level for name, level in nmf.LEVELS.items() if has_nation or name != "US"}
    if not has_nation:
        settings["measure"] = {nmf.LEVELS["US"]: {"share": 0}}
    notes = []
    if preset.exact and totals.states is None:
        settings["exact"] = []
        notes = [NO_STATE_TOTALS, NO_TOTAL] if totals.overall is None else [NO_STATE_TOTALS]
    write_draft(folder / STUDY, settings, SPENDS_NOTHING, *notes)
    study = load_study(folder)
    if files.notice:
        folder.chmod(0o700)
    tables = [*allocate(study).tables, study.schema.table("total")]
    blocks = chain(_invariant_blocks(study, totals), _noisy_blocks(files, study, levels))
    write_measurements(folder / MEASUREMENTS, study, tables, blocks, {"notice": files.notice} if files.notice else {})
    result = {"studies": {files.preset: str(folder / STUDY)}, "blocks": study.tree.leaves, "notes": notes}
    homes = areas["housing_units"].to_numpy()  # the only counts that there are before a release
    return with_unassigned(result, areas.select("block", *assigned), homes, "housing units")


def invariant_totals(files: NoisyFiles, published: TableSource | None) -> InvariantTotals:
    nation = {name: value for _, name, value in files.constraints("US").rows()}
    if files.preset == "pl94-units":
        if published is not None:
            raise InputError(f"{files.folder} counts housing units, and has all its totals. Give none for the states.")
        homes = int(files.areas["housing_units"].sum())
        return InvariantTotals(None, homes, nation.get(nmf.TOTAL) == [homes])
    estimates = _estimates(files)
    if published is None and (files.folder / nmf.STATE_TOTALS).is_file():
        published = files.folder / nmf.STATE_TOTALS
    states = _from_constraints(files, estimates) if published is None else _from_table(published, estimates)
    is_whole_run = bool(nation) and _has_all_blocks(files.areas, nation, estimates)
    overall = nation[nmf.TOTAL][0] if is_whole_run and nmf.TOTAL in nation else None
    if states is None:
        return InvariantTotals(None, overall, is_whole_run)
    if overall is not None and overall != sum(states.values()):
        raise InputError(
            f"The states' totals add up to {sum(states.values()):,}, but the nation's {nmf.TOTAL} is {overall:,}. "
            "Check the totals, and that the files of every state are there."
        )
    return InvariantTotals(states, sum(states.values()), is_whole_run)


def _estimates(files: NoisyFiles) -> dict[str, NoisyTotal]:
    """Estimate each state's total, from the most precise table of each of its parts that has blocks."""
    best = dict.fromkeys(files.areas["geocode"].str.head(3).unique().sort(), NoisyTotal(0, inf))
    for _, rows in files.queries("State"):
        sums = rows.select("geocode", pl.col("value").list.sum(), pl.col("variance") * pl.col("value").list.len())
        for part, value, variance in sums.drop_nulls().rows():
            if part in best and 0 < variance < best[part].variance:
                best[part] = NoisyTotal(value, variance)
    states = sorted({part[1:] for part in best})
    return {state: _summed([best[part] for part in best if part[1:] == state]) for state in states}


def _summed(estimates: list[NoisyTotal]) -> NoisyTotal:
    return NoisyTotal(sum(each.value for each in estimates), sum(each.variance for each in estimates))


def _has_all_blocks(areas: pl.DataFrame, nation: dict[str, list[int]], estimates: dict[str, NoisyTotal]) -> bool:
    """Say whether the blocks account for the facilities, homes and people that the nation's constraints give."""
    if nmf.LOWER_BOUNDS in nation and nation[nmf.LOWER_BOUNDS][1:] != list(
        areas.select(nmf.facility_columns()).sum().row(0)
    ):
        return False
    # The Bureau tightens a state's upper bound by its total, so the blocks' bounds may add up to more.
    if nmf.UPPER_BOUNDS in nation and nation[nmf.UPPER_BOUNDS][0] > nmf.HOME_CAPACITY * int(
        areas["housing_units"].sum()
    ):
        return False
    return nmf.TOTAL not in nation or _summed(list(estimates.values())).allows(nation[nmf.TOTAL][0])


def _from_table(source: TableSource, estimates: dict[str, NoisyTotal]) -> dict[str, int]:
    sheet = read_table(source, ["state", "population"], "state totals")
    sheet = without_total_row(sheet, "state", pl.Series(dtype=pl.String))
    written = sheet.filled("state")
    sheet = sheet.with_columns([written.str.strip_suffix(".0").str.zfill(2)])
    sheet.refuse(
        ~sheet.frame["state"].str.contains(r"^[0-9]{2}$"),
        lambda row: f'state is "{written[row]}". Give its FIPS code, such as 44 for Rhode Island.',
    )
    totals = dict(zip(sheet.unique("state"), sheet.whole_numbers("population").tolist(), strict=True))
    if missing := [state for state in estimates if state not in totals]:
        raise InputError(f"{sheet.name} has no population for state {missing[0]}. Give that of every state.")
    return _checked(totals, estimates, sheet.name)


def _from_constraints(files: NoisyFiles, estimates: dict[str, NoisyTotal]) -> dict[str, int] | None:
    """Read the states' totals from constraints. Puerto Rico's run has one, as do the exports of tallyveil 0.1.0.

    Those exports repeat a state's total on each of its parts.
    """
    rows = files.constraints("State").filter(query_name=nmf.TOTAL)
    given = dict(rows.group_by(STATE).agg(pl.col("value").list.first()).iter_rows())
    if not given.keys() >= estimates.keys():
        return None
    totals = {}
    for state, estimate in estimates.items():
        # Two equal values are the state's total twice, unless the measurements show that each is its part's own.
        once = sum(set(given[state]))
        totals[state] = once if estimate.allows(once) else sum(given[state])
    return _checked(totals, estimates, f"State.parquet/{nmf.CONSTRAINTS}")


def _checked(totals: dict[str, int], estimates: dict[str, NoisyTotal], name: str) -> dict[str, int]:
    for state, estimate in estimates.items():
        if not estimate.allows(totals[state]):
            raise InputError(
                f"{name} gives state {state} {totals[state]:,} people, but its measurements show about "
                f"{estimate.value:,}. It must be the resident population of the same census, without people overseas, "
                f"and the files must hold the state's tribal part, State=1{state}, if it has one."
            )
    return {state: totals[state] for state in estimates}


def _privacy(files: NoisyFiles, totals: InvariantTotals) -> dict[str, str]:
    """Return the `[privacy]` section that gives the noise in the files. Intervals depend on it."""
    unit, amount = (files.budget or f"rho {preset_settings(files.preset)[0].privacy.rho}").split()
    if totals.overall is None:
        # Someone who moves to a state that is not here is removed from these tables: one cell changes, and not two.
        return {unit: str(Fraction(amount) / 2), "neighbours": "add-remove"}
    return {unit: amount}


def _invariant_blocks(study: PublicStudy, totals: InvariantTotals) -> Iterator[MeasurementBlock]:
    for rule in study.rules.invariants:
        counts = list(study.level_codes("state").replace_strict(totals.states)) if rule.depth else [totals.overall]
        nodes = len(counts)
        yield MeasurementBlock(rule.depth, rule.table, np.arange(nodes), np.array(counts)[:, None], np.zeros(nodes))


def _noisy_blocks(files: NoisyFiles, study: PublicStudy, levels: dict[str, str]) -> Iterator[MeasurementBlock]:
    tree, states = study.tree, study.areas["state"].unique()
    spine = study.codes.replace_strict(files.areas["block"], files.areas["geocode"])
    for name, level in levels.items():
        depth, index = tree.levels.index(level), None
        for query, rows in files.queries(name):
            rows = rows.filter(STATE.is_in(states.implode())) if depth else rows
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
            order = nmf.in_bureau_order(table).argsort()
            for run in runs(len(rows), table):
                yield MeasurementBlock(depth, table, positions[run], values[run][:, order], variances[run])
