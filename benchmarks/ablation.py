"""What each part of `bayes` earns, by switching it off through its settings.

    python benchmarks/ablation.py [ACS.csv.gz] [STUDY ...]

The data are those of held_out.py and any studies given, each as it is and planned. `Error` is the geometric mean over
them of the published tables' errors, as a ratio to the defaults', and `worst` is that for the study that loses most.
Size bias is the mean error in the totals of the smaller half of the finest areas, and segregation the error in
Theil's H, both as mean absolute values. `Kept` is the mean over the shapes of unusual.py.
"""

import sys

import held_out
import numpy as np
import polars as pl
import unusual

from tallyveil import Bayes
from tallyveil.arrays import membership
from tallyveil.planning.goals import published_goals
from tallyveil.planning.planner import planned
from tallyveil.planning.simulation import mean_errors, simulate
from tallyveil.records.loading import read_records
from tallyveil.study.public import load_study, revised

RUNS, HUGE, TINY = 2, 1e9, 1e-9
WITHOUT = {
    "Nothing": Bayes(),
    "Excesses": Bayes(prior_excesses=0),
    "Holes": Bayes(hole_share=0),
    "Fitted variances": Bayes(prior_groups=HUGE),
    "Main effects": Bayes(main_effect=(TINY, TINY)),
    "Interactions": Bayes(interaction=(TINY, TINY)),
    "A wider root": Bayes(root_widening=1),
    "Heavy tails of effects": Bayes(degrees_of_freedom=HUGE),
    "Heavy tails of cells": Bayes(outlier_deviations=HUGE),
    "Weight on sums": Bayes(sum_weight=1),
    "Medians": Bayes(toward_median=0),
    "Draws": Bayes(resolving_variance=HUGE),
}


def segregation(study, counts):
    """Theil's H over the finest areas, for the attribute that is named for race or group."""
    name = next(each.name for each in study.schema.attributes if each.name in ("race", "RAC1P", "group"))
    table = study.schema.table(name)
    by_area = (counts @ membership(study.schema.grouping(table), table.size)).toarray()

    def entropy(rows):
        return -(rows * np.log(np.maximum(rows, 1) / np.maximum(rows.sum(axis=1, keepdims=True), 1))).sum()

    return 1 - entropy(by_area) / entropy(by_area.sum(axis=0, keepdims=True))


def figures(study, truth, estimator):
    runs, sizes = [simulate(study, truth, estimator, seed) for seed in range(RUNS)], truth.sum(axis=1)
    errors = np.mean([mean_errors(study, run - truth, published_goals(study)) for run in runs], axis=0)
    bias = np.mean([(run.sum(axis=1) - sizes)[sizes <= np.median(sizes)] for run in runs])
    mixing = np.mean([segregation(study, run) for run in runs]) - segregation(study, truth)
    return np.log(errors).mean(), abs(bias), abs(mixing)


def kept(estimator):
    shapes = ((shape, budget) for shape in unusual.SHAPES for budget in unusual.NOISES.values())
    runs = (pl.concat(unusual.run(*shape, seed, estimator) for seed in range(RUNS)) for shape in shapes)
    return np.mean([unusual.figures(rows)[0] for rows in runs])


def main(paths):
    cases = list(held_out.cases_of([path for path in paths if path.endswith(".csv.gz")]).values())
    studies = [load_study(path) for path in paths if not path.endswith(".csv.gz")]
    cases += [(study, read_records(study, None).truth) for study in studies]
    plans = [planned(revised(study, measure={})) for study, _ in cases]
    cases += [(plan, truth[plan.leaves_in(study)]) for plan, (study, truth) in zip(plans, cases, strict=True)]
    print("| Without | Error | Worst | Size bias | Segregation | Kept |")
    defaults = None
    for name, estimator in WITHOUT.items():
        logs, bias, mixing = np.array([figures(*case, estimator) for case in cases]).T
        defaults = logs if defaults is None else defaults
        error, worst = np.exp((logs - defaults).mean()), np.exp((logs - defaults).max())
        cells = f"{error:.3f} | {worst:.3f} | {bias.mean():.2f} | {mixing.mean():.3f} | {kept(estimator):.2f}"
        print(f"| {name} | {cells} |", flush=True)


if __name__ == "__main__":
    main(sys.argv[1:])
