"""Solution variability (Abowd et al., 2025): the largest share of a place's reconstructed records that may be wrong."""

import numpy as np
import polars as pl

from tallyveil.arrays import Histograms, Ints, membership, row_sums, values_at
from tallyveil.cores import in_threads
from tallyveil.disclosure.attacks.equations import MOST_ENTRIES, Equations
from tallyveil.disclosure.attacks.reconstruct import FEW_ENTRIES, Reconstruction, crowded
from tallyveil.disclosure.attacks.regional_mix import CHOICES_EACH, SPARE_CHOICES
from tallyveil.disclosure.attacks.statistics import whole_problem
from tallyveil.disclosure.solving.cp_sat import TimeBudget
from tallyveil.disclosure.solving.distances import FAR, Distances, Measurer
from tallyveil.disclosure.solving.presolve import presolve
from tallyveil.disclosure.tables.classes import Classes, detail_of

SHARE_FOR_A_PIECE = 0.02  # of the time limit
SHARE_FOR_THE_UNSURE = 0.1  # for places where half the records may be wrong, so the exact figure matters little


def solution_variability(found: Reconstruction, seconds: float) -> pl.DataFrame:
    """Bound 100 max ||x - x*|| / 2N for each place, in the L1 norm and capped at 100.

    Here x* is the reconstruction of N records, and x is any solution, at the detail of the smallest areas' tables. The
    value lies from `at_least` to `at_most`. `unique` is null if neither a proof nor a second solution was found.
    """
    published, clock = found.published, TimeBudget(seconds, SHARE_FOR_A_PIECE)
    detail = detail_of(published)
    is_same = len(detail) == len(found.equations.classes)
    equations = found.equations if is_same else Equations(published, detail, found.equations.left_out)
    first, *others = (at_detail(found, draw.counts, equations.classes) for draw in found.draws)
    people, fits, measurer = row_sums(first), found.draws[0].fits, Measurer(clock, SHARE_FOR_THE_UNSURE * seconds)
    seen, possible = np.zeros_like(people), np.full_like(people, FAR)

    def work(batch: Ints) -> None:
        own = _distances(equations, batch, first, measurer)
        seen[batch], possible[batch] = own.seen[batch] * equations.is_complete, own.possible[batch]

    is_hopeless = crowded(equations, CHOICES_EACH * people + SPARE_CHOICES)
    is_hopeless |= equations.entries() > (FEW_ENTRIES if published.is_blurred else MOST_ENTRIES)
    in_threads(work, equations.batches(~is_hopeless))
    for other, draw in zip(others, found.draws[1:], strict=True):
        seen = np.maximum(seen, row_sums(abs(other - first)) * (draw.fits & found.equations.is_complete))
    seen, possible = seen * fits, np.where(fits, possible, FAR)
    shares = {
        name: np.minimum(100 * far / np.maximum(2 * people, 1), 100)
        for name, far in (("at_least", seen), ("at_most", possible))
    }
    unique = pl.when(at_most=0).then(True).when(pl.col("at_least") > 0).then(False)
    places = equations.describe_places(np.arange(equations.places))
    return places.with_columns(count=people, **shares).with_columns(unique=unique)


def at_detail(found: Reconstruction, counts: Histograms, detail: Classes) -> Histograms:
    """Add up counts by the reconstruction's classes into the coarser classes of `detail`."""
    return counts @ membership(detail.of_cell[found.equations.classes.cells], len(detail))


def _distances(equations: Equations, batch: Ints, counts: Histograms, measurer: Measurer) -> Distances:
    problem = whole_problem(equations, batch)
    reduced = presolve(problem.system)
    places, classes = problem.places[reduced.unknowns], problem.classes[reduced.unknowns]
    values = values_at(counts, places, classes) - reduced.base[reduced.unknowns]
    return measurer.distances(reduced.system, values, places, np.maximum(row_sums(counts), 1))


def in_figures(table: pl.DataFrame) -> dict[str, float]:
    """Summarise the variability of the populated places. The shares are averaged with population as the weight."""
    count, unique = pl.col("count"), pl.col("unique")
    figures = table.filter(count > 0).select(
        areas=pl.len(),
        unique_areas=unique.sum(),
        unique_records=count.filter(unique).sum(),
        unknown_areas=unique.null_count(),
        exact_areas=(pl.col("at_least") == pl.col("at_most")).sum(),
        **{name: (pl.col(name) * count).sum() / count.sum().clip(1) for name in ("at_least", "at_most")},
    )
    return figures.row(0, named=True)
