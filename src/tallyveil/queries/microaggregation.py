"""Micro-aggregation, the traditional baseline for queries: groups of similar records share their average numbers."""

from dataclasses import replace
from typing import Any

import numpy as np
import polars as pl

from tallyveil.arrays import Floats, Ints
from tallyveil.errors import InputError
from tallyveil.privacy.mechanism import with_noise
from tallyveil.privacy.randomness import simulation_key
from tallyveil.queries.query_plan import QueryPlan
from tallyveil.queries.session import true_answers
from tallyveil.records.loading import RecordRows

MOST_RECORDS = 20_000_000
SIMULATIONS = 200
MOVED = 0.01  # a record has moved if its value changes by more than this share


def compare_with_truth(plan: QueryPlan, rows: RecordRows, size: int) -> tuple[pl.DataFrame, dict[str, Any]]:
    """Tabulate the true answer, the micro-aggregated one and a private one's simulated error. All is confidential."""
    formula = plan.formula
    if formula is None or not rows.numbers:
        raise InputError("Micro-aggregation changes only [queries] numbers. Compare a sum or a mean of those.")
    if not 2 <= size <= rows.counts.sum():
        raise InputError("Micro-aggregation needs groups of 2 or more, and that many records.")
    if rows.counts.sum() > MOST_RECORDS:
        raise InputError(f"Micro-aggregation takes up to {MOST_RECORDS:,} records.")
    each = np.arange(len(rows.counts)).repeat(rows.counts)
    rows = replace(rows.at(each), counts=np.ones_like(each))
    true, grouped = (
        formula.values(side.cells, side.numbers, plan.parameters) for side in (rows, microaggregated(rows, size))
    )
    row = plan.row_of(rows.leaves, rows.cells)

    def answer(values: Floats) -> Floats:
        sums, counts = (np.bincount(row, weights, plan.rows + 1)[:-1] for weights in (values, None))
        return np.asarray(sums / np.where(counts, counts, np.nan) if plan.is_mean else sums, float)

    truth, noiseless = answer(true), true_answers(plan, rows)
    noisy = with_noise(list(np.repeat(noiseless[:, None], SIMULATIONS, axis=1)), plan.noises, simulation_key(0))
    errors = pl.DataFrame((plan.estimates(np.array(noisy))["estimate"] - truth).T ** 2, nan_to_null=True)
    columns = {
        "truth": truth,
        "clipped": answer(plan.in_units(formula.steps(true))),
        "microaggregated": answer(grouped),
        "private_rmse": errors.mean_horizontal().sqrt().to_numpy(),
    }
    table = plan.table(columns)
    rmse = table.select(
        clipping=pl.col("clipped") - pl.col("truth"),
        microaggregation=pl.col("microaggregated") - pl.col("truth"),
        private=pl.col("private_rmse"),
    ).select(pl.all().pow(2).mean().sqrt())
    moved = ~np.isclose(grouped, true, rtol=MOVED, atol=plan.step / 2)
    return table, {"rmse": rmse.row(0, named=True), "group_size": size, "records_moved": float(moved.mean())}


def alike_groups(points: Floats, size: int) -> Ints:
    """Put the points in groups of `size` to 2 `size` - 1, by halving larger groups along their most varied axis."""
    order, starts = np.arange(len(points)), np.zeros(1, np.int64)
    while True:
        sizes = np.diff(starts, append=len(points))
        group = np.arange(len(starts)).repeat(sizes)
        if sizes.max() < 2 * size:
            return group[np.argsort(order)]
        ordered = points[order]
        variation = np.add.reduceat(ordered**2, starts) - np.add.reduceat(ordered, starts) ** 2 / sizes[:, None]
        order = order[np.lexsort((ordered[np.arange(len(points)), variation.argmax(axis=1)[group]], group))]
        starts = np.union1d(starts, starts + sizes // size // 2 * size)


def microaggregated(rows: RecordRows, size: int) -> RecordRows:
    """Give each row, which must be one record, its group's means. Attributes, areas and missing values are kept."""
    numbers = pl.DataFrame(rows.numbers, nan_to_null=True)
    points = numbers.select(((pl.all() - pl.all().mean()) / pl.all().std()).fill_nan(0).fill_null(0)).to_numpy()
    means = numbers.select(pl.all() * 0 + pl.all().mean().over(pl.Series(alike_groups(points, size))))
    return replace(rows, numbers={column.name: column.to_numpy() for column in means})
