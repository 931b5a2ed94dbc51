"""Write every noisy measurement with its variance, as a folder of Parquet files that reads as one table."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import polars as pl

from tallyveil.arrays import Floats, Ints
from tallyveil.errors import InputError
from tallyveil.privacy.allocation import Allocation
from tallyveil.study.invariants import InvariantCounts
from tallyveil.study.measurements import Measurements
from tallyveil.study.public import PublicStudy
from tallyveil.study.schema import Table
from tallyveil.study.tree import all_levels

ROWS_A_PART = 2**20
MAX_ROWS = 2_000_000_000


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
