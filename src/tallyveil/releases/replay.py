"""Read published noisy measurements back, so that an estimator can run on them at no further cost."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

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
from tallyveil.study.public import PublicStudy, named_file
from tallyveil.study.schema import Schema, Table
from tallyveil.study.tree import Tree, all_levels
from tallyveil.study.validation import require_among

MAX_VALUES = 4_000_000_000


ABSENT = np.iinfo(np.int64).min


VARIANCE_ROUNDING = 1.001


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
