"""Every noisy measurement with its variance, as a folder of Parquet files that reads as one table."""

from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
import polars as pl

from tallyveil.errors import InputError
from tallyveil.privacy.allocation import Allocation
from tallyveil.study.measurements import Measurements
from tallyveil.study.regroup import all_levels
from tallyveil.study.study import Study

ROWS_A_PART = 2**20
MAX_ROWS = 2_000_000_000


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
    folder: Path, study: Study, measurements: Measurements, labels: dict[str, str], advance: Callable[[int], None]
) -> None:
    variables = {variable.name: variable for table in measurements.tables for variable in table.variables}
    types = {
        "measured_level": pl.Categorical(),
        **dict.fromkeys(all_levels(study.settings), pl.Categorical()),
        "measured_table": pl.Categorical(),
        **{name: _compact(variable.series).dtype for name, variable in variables.items()},
        "noisy_count": pl.Int64(),
        "noise_variance": pl.Float64(),
    }
    folder.mkdir()
    for number, part in enumerate(_parts(study, measurements)):
        columns = (pl.col(name) if name in part else pl.lit(None, kind).alias(name) for name, kind in types.items())
        part.select(columns).write_parquet(folder / f"part-{number:05}.parquet", metadata=labels, statistics=False)
        advance(len(part))


def _parts(study: Study, measurements: Measurements) -> Iterator[pl.DataFrame]:
    tree, levels = study.tree, all_levels(study.settings)
    for level in levels:
        depth = tree.levels.index(level)
        nodes, variances = tree.nodes(depth), measurements.variances(tree.nodes(depth))
        areas = study.areas.select(levels[: levels.index(level) + 1])[tree.first_leaves[depth]].cast(pl.Categorical)
        for number, table in enumerate(measurements.tables):
            if np.isinf(variances[number]).all():
                continue
            cells = np.arange(table.size)
            labels = [_compact(column) for column in table.labels(cells)]
            batch = max(1, ROWS_A_PART // table.size)
            for start in range(0, len(nodes), batch):
                answers = measurements.read(nodes[start : start + batch], cells + measurements.queries.offsets[number])
                area, cell = np.divmod(np.arange(answers.size, dtype=np.uint32), table.size)
                yield (
                    areas[start + area]
                    .with_columns(
                        *(column.gather(cell) for column in labels),
                        measured_level=pl.lit(level, pl.Categorical),
                        measured_table=pl.lit(table.name, pl.Categorical),
                        noisy_count=answers.T.ravel(),
                        noise_variance=variances[number, start + area],
                    )
                    .filter(pl.col("noise_variance").is_finite())
                )


def _compact(column: pl.Series) -> pl.Series:
    return column.cast(pl.Categorical) if column.dtype == pl.String else column
