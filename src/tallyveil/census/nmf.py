"""The layout of the Noisy Measurement Files of the 2020 redistricting data. It was not checked against a real one."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from tallyveil.arrays import Ints
from tallyveil.errors import InputError
from tallyveil.study.measurements import ExactCounts, Measurements
from tallyveil.study.schema import Schema, Table
from tallyveil.study.study import Study, preset_settings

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
TOTAL, LEAST, MOST = "total_con", "hhgq_total_lb_con", "hhgq_total_ub_con"
A_HOME_HOLDS = 99_999
NODES_A_FILE = 2000


def in_bureau_order(table: Table) -> Ints:
    """The table's cells in the row-major order of the attributes, whatever the order of its name."""
    axes = np.argsort([variable.axis for variable in table.variables], kind="stable")
    return np.arange(table.size).reshape(table.shape).transpose(axes).ravel()


def write_nmf(
    folder: Path, study: Study, noisy: Measurements, exact: list[ExactCounts], labels: dict[str, str]
) -> None:
    tree = study.tree
    if not set(LEVELS.values()) | {"state"} == set(tree.levels) or study.schema.attributes[0].name not in PRESETS:
        raise InputError(f"The NMF layout needs the levels and attributes of {' or '.join(PRESETS.values())}.")
    for (name, level), codes in zip(LEVELS.items(), _geocodes(study), strict=True):
        depth = tree.levels.index(level)
        states = codes.str.head(3).rle_id().to_numpy()
        starts = np.flatnonzero(np.diff(states, prepend=-1) | (np.arange(len(codes)) % NODES_A_FILE == 0))
        for start, stop in zip(starts.tolist(), [*starts[1:].tolist(), len(codes)], strict=True):
            nodes = tree.nodes(depth)[start:stop]
            for kind, rows in (
                (QUERIES, _queries(study, noisy, nodes)),
                (CONSTRAINTS, _constraints(study, exact, nodes)),
            ):
                frames = [
                    frame.insert_column(0, codes[start:stop].alias("geocode")).filter("kept").drop("kept")
                    for frame in rows
                ]
                partition = folder / f"{name}.parquet" / kind / (f"State={codes[start][:3]}" if codes[start] else "")
                pl.concat(frames).write_parquet(partition / f"part-{start:08}.parquet", mkdir=True, metadata=labels)


def _geocodes(study: Study) -> Iterator[pl.Series]:
    """Each level's codes, which begin with their parent's."""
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
            own[level] = (
                pl.Series(number[tree.ancestors(depth, tree.finest)]).cast(pl.String).str.zfill(len(str(number.max())))
            )
        code = code + own[level]
        yield code.gather(tree.first_leaves[depth])


def _rows(schema: Schema, name: str, table: Table, values: Ints, **columns: Any) -> pl.DataFrame:
    on_axis = {variable.axis: variable for variable in table.variables}
    shown = {
        attribute.name: pl.lit(
            "detailed" if table.name == "detailed" else on_axis[axis].name if axis in on_axis else "*"
        )
        for axis, attribute in enumerate(schema.attributes)
    }
    shape = [len(on_axis[axis].labels) if axis in on_axis else 1 for axis in range(len(schema.attributes))]
    frame = pl.Series("value", values, pl.Array(pl.Int64, table.size)).arr.to_list().to_frame()
    return frame.select(query_name=pl.lit(name), **shown, query_shape=pl.lit(shape), value="value").with_columns(
        **columns
    )


def _queries(study: Study, noisy: Measurements, nodes: range) -> Iterator[pl.DataFrame]:
    # The Bureau has no level for whole states. One that has a single part may hold that part's measurements.
    places = [nodes]
    if study.tree.levels[study.tree.depth_of(nodes.start)] == "state_part":
        state = int(study.tree.first_child.searchsorted(nodes.start, side="right")) - 1
        places += [range(state, state + 1)] * (len(study.tree.children(state)) == 1)
    for place in places:
        for number, (table, variance) in enumerate(zip(noisy.tables, noisy.variances(place), strict=True)):
            values = noisy.read(place, noisy.queries.offsets[number] + in_bureau_order(table)).T
            name = f"{table.name.replace('*', ' * ')}_dpq"
            yield _rows(study.schema, name, table, values, variance=variance, kept=np.isfinite(variance))


def _constraints(study: Study, exact: list[ExactCounts], nodes: range) -> Iterator[pl.DataFrame]:
    tree, schema, bounds = study.tree, study.schema, study.rules.bounds
    depth, span = tree.depth_of(nodes.start), slice(*tree.edges(nodes, tree.finest)[[0, -1]])
    starts = tree.edges(nodes, tree.finest)[:-1] - span.start

    def rows(name: str, table: str, sign: str, values: Ints) -> pl.DataFrame:
        return _rows(schema, name, schema.table(table), values, sign=pl.lit(sign), kept=True)

    def summed(side: str) -> Ints:
        sums = np.column_stack([np.add.reduceat(getattr(bound, side)[span], starts) for bound in bounds])
        return np.asarray(np.minimum(sums, 2**62), np.int64)

    if schema.attributes[0].name == "h1":
        yield rows(TOTAL, "total", "=", summed("lower"))
        return
    yield rows(LEAST, "hhgq", ">=", summed("lower"))
    yield rows(MOST, "hhgq", "<=", summed("upper"))
    yield rows("nurse_nva_0_con", "total", "=", np.zeros((len(nodes), 1), np.int64))
    for table in exact:  # each part of a state is given the total of the whole state, since its own is confidential
        if (
            not table.rule.table.variables
            and table.rule.depth == max(0, depth - 1)
            and depth < tree.levels.index("county_part")
        ):
            above = tree.ancestors(table.rule.depth, depth)[np.array(nodes) - tree.nodes(depth).start]
            yield rows(TOTAL, "total", "=", table.counts.toarray()[above])


class NoisyFiles:
    """A run's folder. Only the states whose blocks are there are read."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self.notice: str | None = None  # that of a simulation, if the files say that they are one
        if (folder / "Prim.parquet").exists():
            raise InputError(f"{folder} is a run of the DHC tables. Only those of the redistricting data can be read.")
        if not self._files("Block", CONSTRAINTS) or not self._files("Block_Group", CONSTRAINTS):
            raise InputError(f"{folder} lacks Block.parquet/{CONSTRAINTS} or Block_Group.parquet/{CONSTRAINTS}.")
        blocks = self.constraints("Block")
        self.preset = PRESETS["hhgq" if MOST in blocks["query_name"] else "h1"]
        self.areas = _areas(blocks, len(self.constraints("Block_Group")["geocode"][0]), self.preset)

    def constraints(self, level: str) -> pl.DataFrame:
        frames = [
            frame.filter(pl.col("query_name").is_in([TOTAL, LEAST, MOST]))
            for frame in self._read(level, CONSTRAINTS, [])
        ]
        empty = pl.DataFrame(schema={"geocode": pl.String, "query_name": pl.String, "value": pl.List(pl.Int64)})
        return pl.concat([empty, *frames])

    def queries(self, level: str) -> Iterator[tuple[str, pl.DataFrame]]:
        """Runs of rows of one table, with `geocode`, `value` and `variance`."""
        for frame in self._read(level, QUERIES, ["variance"]):
            for (name,), rows in frame.partition_by("query_name", as_dict=True).items():
                yield str(name).removesuffix("_dpq"), rows

    def state_totals(self) -> dict[str, int]:
        """A state in two parts gives either each part's total, or its own total twice."""
        rows = self.constraints("State").filter(query_name=TOTAL)
        states = rows.group_by(state=pl.col("geocode").str.slice(1, 2)).agg(pl.col("value").list.first().unique().sum())
        return dict(states.iter_rows())

    def _files(self, level: str, kind: str) -> list[Path]:
        return sorted((self._folder / f"{level}.parquet" / kind).rglob("[!._]*.parquet"))

    def _read(self, level: str, kind: str, floats: list[str]) -> Iterator[pl.DataFrame]:
        for path in self._files(level, kind):
            try:
                self.notice = self.notice or pl.read_parquet_metadata(path).get("notice")
                columns = pl.col("geocode", "query_name").cast(pl.String), pl.col("value").cast(pl.List(pl.Int64))
                table = pl.scan_parquet(path, glob=False, hive_partitioning=False)
                frame = table.select(*columns, *(pl.col(name).cast(pl.Float64) for name in floats)).collect()
            except pl.exceptions.PolarsError as error:
                raise InputError(f"{path} cannot be read as noisy measurements: {error}") from None
            yield frame.with_columns(pl.col("geocode").fill_null(""))


def _areas(blocks: pl.DataFrame, group_width: int, preset: str) -> pl.DataFrame:
    """Each block's place in the spine, and its public counts, which the constraints give away."""
    code, value = pl.col("geocode"), pl.col("value").list

    def named(name: str, **columns: pl.Expr) -> pl.DataFrame:
        return blocks.filter(query_name=name).select("geocode", **columns)

    if preset == "pl94-units":
        areas = named(TOTAL, housing_units=value.first())
    else:
        facilities = [str(rule.per) for rule in preset_settings(preset)[0].bounds[1:]]
        least = named(LEAST, **{name: value.get(at, null_on_oob=True) for at, name in enumerate(facilities, 1)})
        areas = named(MOST, housing_units=-(-value.first() // A_HOME_HOLDS)).join(least, on="geocode", how="left")
    return areas.with_columns(
        block=code.str.slice(-16, 11) + code.str.tail(4),
        tribal_area=pl.when(code.str.starts_with("1")).then(pl.lit("tribal")),
        optimised_block_group=code.str.head(group_width),
    ).sort("geocode")
