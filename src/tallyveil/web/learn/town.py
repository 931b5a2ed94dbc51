"""The lesson on post-processing: a town's true counts become noisy ones, and then whole numbers that add up."""

from typing import Any

import numpy as np
import polars as pl

from tallyveil.arrays import Histograms, Ints
from tallyveil.estimate.registry import ESTIMATORS
from tallyveil.planning.simulation import simulate
from tallyveil.planning.split import allocate
from tallyveil.privacy.accounting import PrivacyLoss
from tallyveil.privacy.mechanism import NoisyMeasurements
from tallyveil.privacy.randomness import simulation_key
from tallyveil.records.loading import read_records
from tallyveil.study.public import PublicStudy, load_study
from tallyveil.web.odds import odds_of

EPSILONS, DRAWS = [0.25, 0.5, 1, 2, 4, 8], 12
LEVELS = ["town", "neighbourhood", "block"]
# Each block's adults and children.
BLOCKS = {
    "Centre": [(41, 9), (33, 14), (26, 5), (38, 12)],
    "Harbour": [(18, 7), (0, 0), (24, 11), (9, 2)],
    "Hills": [(2, 0), (6, 3), (1, 0), (13, 6)],
}


def town() -> dict[str, Any]:
    blocks = [(home, f"{home} {at + 1}", *own) for home, counts in BLOCKS.items() for at, own in enumerate(counts)]
    frame = pl.DataFrame(blocks, ["neighbourhood", "block", "adults", "children"], orient="row")
    records = frame.unpivot(["adults", "children"], index="block", variable_name="age", value_name="count")
    studies = [_study(frame.with_columns(town=pl.lit("The town")), epsilon) for epsilon in EPSILONS]
    study, tree = studies[0], studies[0].tree
    truth = read_records(study, records).truth
    return {
        "names": [name for level in LEVELS for name in study.area_names(level)],
        "children": [list(tree.children(node)) for depth in range(tree.finest) for node in tree.nodes(depth)],
        "true": _shown(study, _every_area(study, truth)),
        "budgets": [_budget(each, truth) for each in studies],
    }


def _study(areas: pl.DataFrame, epsilon: float) -> PublicStudy:
    settings = {
        "areas": {"levels": LEVELS},
        "records": {"count": "count"},
        "attributes": {"age": ["adults", "children"]},
        "privacy": {"epsilon": epsilon, "neighbours": "add-remove"},
        "measure": {level: {"share": 1, "tables": {"detailed": 1}} for level in LEVELS},
    }
    return load_study(settings, areas)


def _every_area(study: PublicStudy, leaves: Histograms) -> Ints:
    return np.vstack([(study.members(level) @ leaves).toarray() for level in LEVELS])


def _shown(study: PublicStudy, counts: Ints) -> dict[str, Any]:
    """Give each area's table with its total, and for each parent the sum of its children's totals."""
    tree, totals = study.tree, counts.sum(axis=1)
    parents = (node for depth in range(tree.finest) for node in tree.nodes(depth))
    return {
        "tables": np.c_[counts, totals].tolist(),
        "parts": [int(totals[tree.children(node)].sum()) for node in parents],
    }


def _budget(study: PublicStudy, truth: Histograms) -> dict[str, Any]:
    tree, true, draws, errors = study.tree, _every_area(study, truth).sum(axis=1), [], []
    for seed in range(DRAWS):
        measurements = NoisyMeasurements(truth, study.schema, allocate(study), simulation_key(seed))
        noisy = np.vstack([measurements.read(tree.nodes(depth), np.arange(2)).T for depth in range(len(LEVELS))])
        released = _every_area(study, simulate(study, truth, ESTIMATORS["topdown"], seed))
        draws.append({"noisy": _shown(study, noisy), "released": _shown(study, released)})
        errors.append(abs(released.sum(axis=1) - true))
    shown = {**odds_of(PrivacyLoss.declared(study.settings.privacy)), "draws": draws}
    for depth, level in enumerate(LEVELS):
        error = np.mean(errors, axis=0)[tree.nodes(depth)].mean()
        shown |= {
            f"{level}_error": f"{error:.1f}",
            f"{level}_percent": f"{100 * error / true[tree.nodes(depth)].mean():.2g}",
        }
    return shown
