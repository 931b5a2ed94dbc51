"""How often 90% intervals hold the truth, by kind of area and by true size.

python benchmarks/interval_coverage.py STUDY TABLE... [--runs N] [--estimator NAME]
"""

import argparse
import tempfile
from itertools import pairwise

import numpy as np

import tallyveil
from tallyveil.pipeline.uncertainty import Uncertain
from tallyveil.records.read import read_records
from tallyveil.study.study import load_study

SIZES = [0, 10, 50, 100, 250, np.inf]
ENOUGH, MAIN_GROUP = 30, 0.02


def covered(source, tables, seed, estimator, scratch):
    """For each row of the report, whether each interval held the truth."""
    result = tallyveil.release(source, tempfile.mkdtemp(dir=scratch), seed=seed, estimator=estimator)
    study, original = load_study(result.folder), load_study(source)
    counts, truth = Uncertain(result.folder, study, result.statement, False), read_records(original).truth
    truth = truth[study.leaves_in(original)]
    for kind in study.settings.publish.areas:
        members = study.members(kind)
        size = (members @ truth).sum(axis=1)
        for table in map(study.schema.table, tables):
            true, (low, high) = (
                (members @ truth @ counts.cells_of(table)).toarray(),
                counts.intervals(members, table, 0.9),
            )
            hit = ((low <= true) & (true <= high))[:, true.sum(axis=0) >= MAIN_GROUP * truth.sum()]
            classes = pairwise(SIZES) if kind == study.codes.name else [(0, np.inf)]
            for least, most in classes:
                if (inside := (size >= least) & (size < most)).sum() >= min(ENOUGH, len(size)):
                    yield (f"{kind} {least}+" if kind == study.codes.name else kind, table.name), hit[inside].mean()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("study")
    parser.add_argument("tables", nargs="+")
    parser.add_argument("--runs", type=int, default=3)
    parser.add_argument("--estimator", default="bayes")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        runs = [
            dict(covered(options.study, options.tables, seed, options.estimator, scratch))
            for seed in range(options.runs)
        ]
    print(f"{'':20}" + "".join(f"{name:>18}" for name in options.tables))
    for row in dict.fromkeys(row for row, _ in runs[0]):
        print(f"{row:20}" + "".join(f"{np.mean([run[row, name] for run in runs]):18.1%}" for name in options.tables))


if __name__ == "__main__":
    main()
