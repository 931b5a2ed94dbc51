"""The noisy measurements as a folder of Parquet files: writing them, and reading them back for an estimator."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

import numpy as np
import polars as pl
from scipy.sparse import csr_array

from tallyveil.arrays import Floats, Ints
from tallyveil.errors import InputError
from tallyveil.files.reader import table_files
from tallyveil.planning.split import allocate
from tallyveil.privacy.allocation import Allocation
from tallyveil.records.identity import digest_of_files
from tallyveil.spill import filled
from tallyveil.study.groupings import Queries
from tallyveil.study.invariants import InvariantCounts
from tallyveil.study.measurements import Measurements
from tallyveil.study.public import PublicStudy, named_file
from tallyveil.study.schema import Schema, Table
from tallyveil.study.tree import Tree, all_levels
from tallyveil.study.validation import require_among

ROWS_A_PART = 2**20
MAX_ROWS = 2_000_000_000
MAX_VALUES = 4_000_000_000
ABSENT = np.iinfo(np.int64).min
VARIANCE_ROUNDING = 1.001


class MeasurementBlock(NamedTuple):
    """One table at some nodes of one level."""

    depth: int
    table: Table
    positions: Ints  # within the level
    counts: Ints  # [node, cell]
    variances: Floats  # [node]


def count_measurements(allocation: Allocation) -> int:
    cells = [
        sum(table.size for table, share in zip(allocation.tables, row, strict=True) if share)
        for row in allocation.profiles
    ]
    rows = int(np.array(cells)[allocation.profile_of_node].sum())
    if rows > MAX_ROWS:
        raise InputError(f"The noisy measurements would fill {rows:,} rows, and the limit is {MAX_ROWS:,}.")
    return rows


def write_measurements(
    folder: Path,
    study: PublicStudy,
    tables: Sequence[Table],
    blocks: Iterable[MeasurementBlock],
    labels: dict[str, str],
    advance: Callable[[int], None] = lambda _: None,
) -> None:
    """Write a file for each block. `tables` must include the table of every block."""
    variables = {variable.name: variable for table in tables for variable in table.variables}
    types = {
        "measured_level": pl.Categorical(),
        **dict.fromkeys(all_levels(study.settings), pl.Categorical()),
        "measured_table": pl.Categorical(),
        **{name: _compact(variable.series).dtype for name, variable in variables.items()},
        "noisy_count": pl.Int64(),
        "noise_variance": pl.Float64(),
    }
    folder.mkdir()
    for number, part in enumerate(_rows(study, block) for block in blocks):
        columns = (pl.col(name) if name in part else pl.lit(None, kind).alias(name) for name, kind in types.items())
        part.select(columns).write_parquet(folder / f"part-{number:05}.parquet", metadata=labels, statistics=False)
        advance(len(part))


def blocks_of(
    study: PublicStudy, measurements: Measurements, invariants: Sequence[InvariantCounts]
) -> Iterator[MeasurementBlock]:
    """Every measurement, and then the invariants as measurements with no noise."""
    for depth in range(len(study.tree.levels)):
        nodes = study.tree.nodes(depth)
        for number, (table, variances) in enumerate(
            zip(measurements.tables, measurements.variances(nodes), strict=True)
        ):
            queries = np.arange(table.size) + measurements.queries.offsets[number]
            for run in runs(len(nodes), table):
                if len(measured := np.flatnonzero(np.isfinite(variances[run]))):
                    answers = measurements.read(nodes[run], queries).T[measured]
                    yield MeasurementBlock(depth, table, run.start + measured, answers, variances[run][measured])
    for counts in invariants:
        depth, table, positions = counts.rule.depth, counts.rule.table, np.arange(counts.counts.shape[0])
        for run in runs(len(positions), table):
            yield MeasurementBlock(
                depth, table, positions[run], counts.counts[run].toarray(), np.zeros(len(positions[run]))
            )


def runs(nodes: int, table: Table) -> Iterator[slice]:
    """Runs of nodes whose rows make a file of a handy size."""
    step = max(1, ROWS_A_PART // table.size)
    return (slice(start, min(start + step, nodes)) for start in range(0, nodes, step))


def _rows(study: PublicStudy, block: MeasurementBlock) -> pl.DataFrame:
    tree, table = study.tree, block.table
    path = [level for level in all_levels(study.settings) if level in tree.levels[: block.depth + 1]]
    leaves = tree.first_leaves[block.depth][block.positions]
    area, cell = np.divmod(np.arange(block.counts.size, dtype=np.uint32), table.size)
    return pl.DataFrame(
        [
            *(_compact(study.areas[level].gather(leaves)).gather(area) for level in path),
            *(_compact(column).gather(cell) for column in table.labels(np.arange(table.size))),
            pl.Series("noisy_count", block.counts.ravel()),
            pl.Series("noise_variance", block.variances[area]),
        ]
    ).with_columns(
        measured_level=pl.lit(tree.levels[block.depth], pl.Categorical),
        measured_table=pl.lit(table.name, pl.Categorical),
    )


def _compact(column: pl.Series) -> pl.Series:
    return column.cast(pl.Categorical) if column.dtype == pl.String else column


@dataclass(frozen=True)
class StoredMeasurements:
    tables: tuple[Table, ...]
    schema: Schema
    tree: Tree
    answers: Ints  # [node, query]
    variance: Floats  # [table, node]
    notice: str | None  # that of a simulation, if they come from one
    digest: str

    @cached_property
    def queries(self) -> Queries:
        return Queries.of_tables(self.schema, self.tables)

    def variances(self, nodes: range) -> Floats:
        return self.variance[:, nodes.start : nodes.stop].copy()

    def read(self, nodes: range, queries: Ints) -> Ints:
        answers = np.ascontiguousarray(self.answers[nodes.start : nodes.stop].take(queries, axis=1).T)
        answers[answers == ABSENT] = 0
        return answers

    def part(self, leaves: range) -> StoredMeasurements:
        nodes = self.tree.nodes_of_part(leaves)
        return replace(self, tree=self.tree.part(leaves), answers=self.answers[nodes], variance=self.variance[:, nodes])


def read_measurements(study: PublicStudy, scratch: Path | None) -> tuple[StoredMeasurements, list[InvariantCounts]]:
    """Read the rows with noise as measurements, and those with none as the study's invariants."""
    with study.document.at("measurements"):
        if study.settings.records.file or not study.settings.measure:
            raise InputError("a study of stored measurements needs their [measure], and cannot also have records.")
    allocation, tree = allocate(study), study.tree
    tables, offsets = allocation.tables, np.cumsum([0, *(table.size for table in allocation.tables)])
    if tree.size * offsets[-1] > MAX_VALUES:
        raise InputError(f"The measurements have {tree.size * offsets[-1]:,} values. The limit is {MAX_VALUES:,}.")
    answers, variance = filled((tree.size, offsets[-1]), ABSENT, scratch), np.full((len(tables), tree.size), np.inf)
    invariants = {
        rule: np.full((len(tree.nodes(rule.depth)), rule.table.size), ABSENT) for rule in study.rules.invariants
    }
    notice, read, source = None, np.zeros(variance.shape, np.int64), study.settings.measurements.file
    places, files = (
        Places(study, tables),
        table_files(named_file(study.document, "measurements", source), "measurements"),
    )
    for path in files:
        try:
            notice = notice or pl.read_parquet_metadata(path).get("notice")
            for depth, table, rows in places.located(pl.read_parquet(path, glob=False, hive_partitioning=False)):
                at, cell, count, noise = (column.to_numpy() for column in rows)
                for rule in (rule for rule in invariants if (rule.depth, rule.table) == (depth, table)):
                    invariants[rule][at[noise == 0], cell[noise == 0]] = count[noise == 0]
                if (noisy := noise > 0).any():
                    if table not in tables:
                        raise InputError(f'"{table.name}" is not among the tables of [measure].')
                    number, nodes = tables.index(table), tree.nodes(depth).start + at[noisy]
                    answers[nodes, offsets[number] + cell[noisy]] = count[noisy]
                    variance[number, nodes] = noise[noisy]
                    np.add.at(read[number], nodes, 1)
        except (pl.exceptions.PolarsError, InputError) as error:
            raise InputError(f"{path.name} cannot be read as this study's measurements: {error}") from None
    for number, table in enumerate(tables):
        present = (answers[:, offsets[number] : offsets[number + 1]] != ABSENT).all(axis=1)
        if ((read[number] > 0) & ((read[number] != table.size) | ~present)).any():
            raise InputError(f'{source}: some cells of "{table.name}" are missing or repeated.')
    if lacking := [rule for rule, counts in invariants.items() if counts.min() < 0]:
        raise InputError(f'{source} lacks the exact "{lacking[0].table.name}" by {tree.levels[lacking[0].depth]}.')
    _require_planned_noise(allocation, variance, str(source))
    stored = StoredMeasurements(tables, study.schema, tree, answers, variance, notice, digest_of_files(files))
    return stored, [InvariantCounts(rule, csr_array(counts)) for rule, counts in invariants.items()]


class Places:
    """Finds the node and the cell of each row."""

    def __init__(self, study: PublicStudy, measured: tuple[Table, ...]) -> None:
        tree, levels = study.tree, all_levels(study.settings)
        known = [*(rule.table for rule in study.rules.invariants), *measured]
        self._study, self._tables = study, {table: table for table in known}  # for their own order of variables
        self._nodes = []
        for depth, first in enumerate(tree.first_leaves):
            path = [level for level in levels if level in tree.levels[: depth + 1]]
            self._nodes.append(study.areas.select(path)[first].with_row_index("count") if path else pl.DataFrame())

    def located(self, frame: pl.DataFrame) -> Iterator[tuple[int, Table, pl.DataFrame]]:
        """For each depth and table: its rows' position in the level, cell, count and variance."""
        for (level, name), rows in frame.partition_by("measured_level", "measured_table", as_dict=True).items():
            require_among(str(level), list(self._study.tree.levels), "a level")
            depth, table = self._study.tree.levels.index(str(level)), self._study.schema.table(str(name))
            table, cell = self._tables.get(table, table), pl.lit(0, pl.Int64)
            for variable in table.variables:
                labels = pl.Enum(variable.series.cast(pl.String))
                cell = cell * len(variable.labels) + pl.col(variable.name).cast(pl.String).cast(labels).to_physical()
            found = rows.select(
                self._positions(rows, depth), cell.alias("low"), pl.col("noisy_count").cast(pl.Int64), "noise_variance"
            )
            if any(found.null_count().row(0)) or not (found["noise_variance"].is_between(0, np.inf, "left")).all():
                raise InputError(f'a row of "{name}" by {level} has a blank, an unknown area or a bad variance.')
            yield depth, table, found

    def _positions(self, rows: pl.DataFrame, depth: int) -> pl.Series:
        if not (path := self._nodes[depth].columns[1:]):
            return pl.Series(np.zeros(len(rows), np.int64))
        runs = rows.select(pl.any_horizontal(pl.col(path).ne_missing(pl.col(path).shift()))).to_series()
        first = rows.select(path).filter(runs).cast(pl.String)
        found = first.join(self._nodes[depth], on=path, how="left", maintain_order="left")["count"]
        return found.gather((runs.cum_sum().cast(pl.Int64) - 1).clip(0)).cast(pl.Int64)


def _require_planned_noise(allocation: Allocation, variance: Floats, name: str) -> None:
    """The statement gives the study's guarantee, so the measurements must be the ones that it describes."""
    planned = np.array(
        [sum(1 / noise.variance for noise in row if noise and noise.variance) for row in allocation.noises()]
    )
    found, wanted = (
        allocation.tree.along_paths(values)
        for values in ((1 / variance).sum(axis=0), planned[allocation.profile_of_node])
    )
    if (found > wanted * VARIANCE_ROUNDING).any():
        raise InputError(f"{name} has less noise than the study's [privacy] and [measure] say.")
    if not found.all():
        raise InputError(f"{name} lacks the measurements of some areas.")
