"""The simplest design, as a baseline: measure only the finest areas, fit each alone, and add them up."""

from dataclasses import replace
from fractions import Fraction

import numpy as np
from scipy.sparse import csr_array

from tallyveil.arrays import Floats, Histograms, Ints, histograms
from tallyveil.errors import InputError
from tallyveil.planning.split import allocate
from tallyveil.privacy.mechanism import NoisyMeasurements
from tallyveil.privacy.randomness import simulation_key
from tallyveil.study.public import PublicStudy
from tallyveil.study.settings import MeasureSettings, PlanSettings

MOST_DRAWS = 2e10


def bottom_up(study: PublicStudy, truth: Histograms, seed: int) -> Histograms:
    """Half the budget goes on each area's total and half on its cells. Of the rules, it keeps only structural zeros."""
    tables = dict.fromkeys(("total", "detailed"), Fraction(1))
    measure = {study.codes.name: MeasureSettings(share=Fraction(1), tables=tables)}
    alone = replace(study, settings=study.settings.model_copy(update={"measure": measure, "plan": PlanSettings()}))
    noisy = NoisyMeasurements(truth, study.schema, allocate(alone), simulation_key(seed))
    nodes, bounds = study.tree.nodes(study.tree.finest), study.rules.bounds
    totals = np.maximum(noisy.read(nodes, np.zeros(1, np.int64))[0], 0)
    closed = np.array([np.zeros(len(nodes), bool), *(bound.upper == 0 for bound in bounds)]).T
    patterns, pattern_of = np.unique(closed, axis=0, return_inverse=True)
    covered = np.array([~study.rules.possible, *(bound.cells for bound in bounds)])
    open_cells = [np.flatnonzero(study.rules.possible & ~covered[pattern].any(axis=0)) for pattern in patterns]
    if (draws := sum(len(open_cells[pattern]) for pattern in pattern_of)) > MOST_DRAWS:
        raise InputError(f"Bottom-up would draw noise for {draws:,} cells. The limit is {MOST_DRAWS:,.0f}.")
    rng, entries = np.random.default_rng(seed), []
    for leaf in np.flatnonzero(totals):
        if len(cells := open_cells[pattern_of[leaf]]):
            answers = noisy.read(nodes[leaf : leaf + 1], 1 + cells)[:, 0] + rng.random(len(cells))  # which breaks ties
            kept, counts = highest(answers, int(totals[leaf]))
            entries.append((np.full(len(kept), leaf), cells[kept], counts))
    if not entries:
        return csr_array(truth.shape, dtype=np.int64)
    leaves, cells, counts = map(np.concatenate, zip(*entries, strict=True))
    return histograms(leaves, cells, counts, truth.shape)


def highest(answers: Floats, total: int) -> tuple[Ints, Ints]:
    """Project the answers onto whole, non-negative counts with this total. Return their positions and values."""
    top = np.argpartition(-answers, min(total, len(answers)) - 1)[:total]
    top = top[np.argsort(-answers[top])]
    levels = (answers[top].cumsum() - total) / np.arange(1, len(top) + 1)
    shares = np.maximum(answers[top] - levels[answers[top] > levels][-1], 0)
    counts = shares.astype(np.int64)
    counts[np.argsort(counts - shares)[: total - counts.sum()]] += 1
    return top, counts
