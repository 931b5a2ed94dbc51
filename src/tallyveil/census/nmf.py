"""The layout of the 2020 redistricting Noisy Measurement Files (NMF), and a writer for it."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from tallyveil.arrays import Ints
from tallyveil.errors import InputError
from tallyveil.privacy.accounting import PrivacyLoss
from tallyveil.study.invariants import InvariantCounts
from tallyveil.study.measurements import Measurements
from tallyveil.study.public import PublicStudy, preset_settings
from tallyveil.study.schema import Schema, Table

PRESETS = {"hhgq": "pl94-persons", "h1": "pl94-units"}  # by their first attribute
LEVELS = {
    "US": "nation",
    "State": "state_part",
    "County": "county_part",
    "Tract": "tract_part",
    "Block_Group": "optimised_block_group",
    "Block": "block",
}
QUERIES, CONSTRAINTS = "DPQuery", "Constraint"
TOTAL, LOWER_BOUNDS, UPPER_BOUNDS = "total_con", "hhgq_total_lb_con", "hhgq_total_ub_con"
HOME_CAPACITY = 99_999  # the Bureau's upper bound on the people in one housing unit
# Our exports add the states' totals and the budget, which the Bureau publishes separately from the files.
STATE_TOTALS = "state_totals.csv"
BUDGET_LABEL = "budget"  # in each file's metadata, such as "rho 1/2", for replace neighbours
NODES_A_FILE = 2000


def write_nmf(
    folder: Path, study: PublicStudy, noisy: Measurements, invariants: list[InvariantCounts], labels: dict[str, str]
) -> None:
    tree = study.tree
    if {*LEVELS.values(), "state"} != set(tree.levels) or study.schema.attributes[0].name not in PRESETS:
        raise InputError(f"The NMF layout needs the levels and attributes of {' or '.join(PRESETS.values())}.")
    own, preset = study.settings, preset_settings(PRESETS[study.schema.attributes[0].name])[0]
    if (own.bounds, own.impossible) != (preset.bounds, preset.impossible):
        raise InputError("The NMF layout has room only for the preset's bounds and impossible cells, and no others.")
    budget = PrivacyLoss.declared(own.privacy)
    labels = {**labels, BUDGET_LABEL: f"{budget.unit} {budget.amount * 2 / budget.table_sensitivity}"}
    if (states := _invariant_totals(invariants, tree.levels.index("state"))) is not None:
        pl.DataFrame({"state": study.level_codes("state"), "population": states[:, 0]}).write_csv(folder / STATE_TOTALS)
    for (name, level), codes in zip(LEVELS.items(), _geocodes(study), strict=True):
        depth = tree.levels.index(level)
        states = codes.str.head(3).rle_id().to_numpy()
        starts = np.flatnonzero(np.diff(states, prepend=-1) | (np.arange(len(codes)) % NODES_A_FILE == 0))
        for start, stop in zip(starts.tolist(), [*starts[1:].tolist(), len(codes)], strict=True):
            nodes = tree.nodes(depth)[start:stop]
            geocodes = codes[start:stop].alias("geocode")
            kinds = {QUERIES: _queries(study, noisy, nodes), CONSTRAINTS: _constraints(study, invariants, nodes)}
            for kind, rows in kinds.items():
                frames = [frame.insert_column(0, geocodes).filter("kept").drop("kept") for frame in rows]
                partition = folder / f"{name}.parquet" / kind / (f"State={codes[start][:3]}" if codes[start] else "")
                pl.concat(frames).write_parquet(partition / f"part-{start:08}.parquet", mkdir=True, metadata=labels)


def in_bureau_order(table: Table) -> Ints:
    """List the table's cells in the row-major order of the schema's attributes, whatever the order in its name."""
    axes = np.argsort([variable.axis for variable in table.variables], kind="stable")
    return np.arange(table.size).reshape(table.shape).transpose(axes).ravel()


def facility_columns() -> list[str]:
    """List the areas' columns that count each type of group-quarters facility, in the order of hhgq."""
    return [str(rule.per) for rule in preset_settings("pl94-persons")[0].bounds[1:]]


def _geocodes(study: PublicStudy) -> Iterator[pl.Series]:
    """Yield each level's geocodes. A node's geocode begins with its parent's."""
    tree, block = study.tree, study.codes
    flag = (study.areas["state_part"] == "tribal").cast(pl.Int8).cast(pl.String)
    own = {
        "nation": block.str.head(0),
        "state_part": flag + block.str.head(2),
        "county_part": "10" + block.str.slice(2, 3),
        "block": block.str.head(12) + block.str.tail(4),
    }
    code = own["nation"]
    for level in LEVELS.values():
        depth = tree.levels.index(level)
        if level not in own:
            parents = tree.ancestors(depth - 1, depth)
            number = np.arange(len(parents)) - parents.searchsorted(parents) + 1
            digits = pl.Series(number).cast(pl.String).str.zfill(len(str(number.max())))
            own[level] = digits.gather(tree.ancestors(depth, tree.finest))
        code = code + own[level]
        yield code.gather(tree.first_leaves[depth])


def _rows(schema: Schema, name: str, table: Table, values: Ints, **columns: Any) -> pl.DataFrame:
    on_axis = {variable.axis: variable for variable in table.variables}
    names = {axis: "detailed" if table.name == "detailed" else variable.name for axis, variable in on_axis.items()}
    shown = {attribute.name: pl.lit(names.get(axis, "*")) for axis, attribute in enumerate(schema.attributes)}
    shape = [len(on_axis[axis].labels) if axis in on_axis else 1 for axis in range(len(schema.attributes))]
    frame = pl.Series("value", values, pl.Array(pl.Int64, table.size)).arr.to_list().to_frame()
    return frame.select(query_name=pl.lit(name), **shown, query_shape=pl.lit(shape), value="value", **columns)


def _queries(study: PublicStudy, noisy: Measurements, nodes: range) -> Iterator[pl.DataFrame]:
    # The Bureau has no level for whole states. One that has a single part may hold that part's measurements.
    places = [nodes]
    if study.tree.levels[study.tree.depth_of(nodes.start)] == "state_part":
        state = int(study.tree.first_child.searchsorted(nodes.start, side="right")) - 1
        if len(study.tree.children(state)) == 1:
            places.append(range(state, state + 1))
    for place in places:
        for number, (table, variance) in enumerate(zip(noisy.tables, noisy.variances(place), strict=True)):
            values = noisy.read(place, noisy.queries.offsets[number] + in_bureau_order(table)).T
            name = f"{table.name.replace('*', ' * ')}_dpq"
            yield _rows(study.schema, name, table, values, variance=variance, kept=np.isfinite(variance))


def _constraints(study: PublicStudy, invariants: list[InvariantCounts], nodes: range) -> Iterator[pl.DataFrame]:
    tree, schema, bounds = study.tree, study.schema, study.rules.bounds
    depth, span = tree.depth_of(nodes.start), slice(*tree.edges(nodes, tree.finest)[[0, -1]])
    starts = tree.edges(nodes, tree.finest)[:-1] - span.start

    def rows(name: str, table: str, sign: str, values: Ints) -> pl.DataFrame:
        return _rows(schema, name, schema.table(table), values, variance=0.0, sign=pl.lit(sign), kept=True)

    def summed(side: str) -> Ints:
        sums = np.column_stack([np.add.reduceat(getattr(bound, side)[span], starts) for bound in bounds])
        return np.asarray(np.minimum(sums, 2**62), np.int64)

    if schema.attributes[0].name == "h1":
        yield rows(TOTAL, "total", "=", summed("lower"))
        return
    yield rows(LOWER_BOUNDS, "hhgq", ">=", summed("lower"))
    yield rows(UPPER_BOUNDS, "hhgq", "<=", summed("upper"))
    # This is one cell, of people under voting age in nursing facilities. The names on its axes are the Bureau's.
    no_children = rows("nurse_nva_0_con", "total", "=", np.zeros((len(nodes), 1), np.int64))
    yield no_children.with_columns(hhgq=pl.lit("gqNursingTotal"), votingage=pl.lit("nonvoting"))
    # Only the nation has a total. The layout's states are parts of states, whose own totals are confidential.
    if depth == 0 and (nation := _invariant_totals(invariants, 0)) is not None:
        yield rows(TOTAL, "total", "=", nation)


def _invariant_totals(invariants: list[InvariantCounts], depth: int) -> Ints | None:
    """Return this level's totals as [node, 1], if they are invariant."""
    totals = (table.counts for table in invariants if table.rule.depth == depth and not table.rule.table.variables)
    return next((np.asarray(counts.toarray()) for counts in totals), None)
