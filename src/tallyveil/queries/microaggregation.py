"""The traditional baseline: an analyst's answer from a file in which alike records share their averages."""

from dataclasses import replace
from typing import Any

import numpy as np
import polars as pl

from tallyveil.arrays import Floats, Ints
from tallyveil.errors import InputError, refuse_any
from tallyveil.privacy.mechanism import with_noise
from tallyveil.privacy.randomness import simulation_key
from tallyveil.queries.query_plan import QueryPlan
from tallyveil.queries.session import true_answers
from tallyveil.records.read import RecordRows

MOST_RECORDS = 20_000_000
SIMULATIONS = 200
MOVED = 0.01


def alike_groups(points: Floats, size: int) -> Ints:
    """A group for each point, of `size` to 2 `size` - 1. Larger ones are halved along their most varied axis."""
    order, starts = np.arange(len(points)), np.zeros(1, np.int64)
    while True:
        sizes = np.diff(starts, append=len(points))
        group = np.arange(len(starts)).repeat(sizes)
        if sizes.max() < 2 * size:
            return group[np.argsort(order)]
        own = points[order]
        spread = np.add.reduceat(own**2, starts) - np.add.reduceat(own, starts) ** 2 / sizes[:, None]
        order = order[np.lexsort((own[np.arange(len(own)), spread.argmax(axis=1)[group]], group))]
        starts = np.union1d(starts, starts + sizes // size // 2 * size)


def microaggregated(rows: RecordRows, size: int) -> RecordRows:
    """For rows of one record each. Attributes and areas are left as they are, and a gap stays a gap."""
    numbers = pl.DataFrame(rows.numbers, nan_to_null=True)
    points = numbers.select(((pl.all() - pl.all().mean()) / pl.all().std()).fill_nan(0).fill_null(0)).to_numpy()
    means = numbers.select(pl.all() * 0 + pl.all().mean().over(pl.Series(alike_groups(points, size))))
    return replace(rows, numbers={own.name: own.to_numpy() for own in means})


def compared(order: QueryPlan, rows: RecordRows, size: int) -> tuple[pl.DataFrame, dict[str, Any]]:
    """The true answer beside micro-aggregation's, and the simulated error of a private one. It is confidential."""
    formula = order.formula
    if formula is None or not rows.numbers:
        raise InputError("Micro-aggregation changes only [queries] numbers. Compare a sum or a mean of those.")
    refuse_any(
        {
            "Micro-aggregation needs groups of 2 or more, and that many records.": not 2 <= size <= rows.counts.sum(),
            f"Micro-aggregation takes up to {MOST_RECORDS:,} records.": rows.counts.sum() > MOST_RECORDS,
        }
    )
    each = np.arange(len(rows.counts)).repeat(rows.counts)
    rows = replace(rows.at(each), counts=np.ones_like(each))
    true, blurred = (
        formula.values(own.cells, own.numbers, order.parameters) for own in (rows, microaggregated(rows, size))
    )
    row = order.row_of(rows.leaves, rows.cells)

    def answer(values: Floats) -> Floats:
        sums, counts = (np.bincount(row, weights, order.rows + 1)[:-1] for weights in (values, None))
        return np.asarray(sums / np.where(counts, counts, np.nan) if order.is_mean else sums, float)

    truth, exact = answer(true), true_answers(order, rows)
    noisy = with_noise(list(np.repeat(exact[:, None], SIMULATIONS, axis=1)), order.noises, simulation_key(0))
    errors = pl.DataFrame((order.estimates(np.array(noisy))["estimate"] - truth).T ** 2, nan_to_null=True)
    columns = {
        "truth": truth,
        "clipped": answer(order.in_units(formula.steps(true))),
        "microaggregated": answer(blurred),
        "private_rmse": errors.mean_horizontal().sqrt().to_numpy(),
    }
    table = pl.DataFrame([*order.labels(), *(pl.Series(name, own, nan_to_null=True) for name, own in columns.items())])
    rmse = table.select(
        clipping=pl.col("clipped") - pl.col("truth"),
        microaggregation=pl.col("microaggregated") - pl.col("truth"),
        private=pl.col("private_rmse"),
    ).select(pl.all().pow(2).mean().sqrt())
    moved = ~np.isclose(blurred, true, rtol=MOVED, atol=order.step / 2)
    return table, {"rmse": rmse.row(0, named=True), "group_size": size, "records_moved": float(moved.mean())}
