"""How often 90% intervals hold the truth, and how wide they are, by kind of area and by true size.

python benchmarks/interval_coverage.py STUDY TABLE... [--runs N] [--estimator NAME]
"""

import argparse
import shutil
import tempfile
from itertools import pairwise

import numpy as np

import tallyveil
from tallyveil.arrays import membership
from tallyveil.records.loading import read_records
from tallyveil.study.public import load_study

SIZES = [0, 10, 50, 100, 250, np.inf]
ENOUGH, MAIN_GROUP = 30, 0.02


def scores(source, tables, seed, estimator, scratch):
    """For each row and column of the report, how often the intervals held the truth, and their mean width."""
    result = tallyveil.release(source, tempfile.mkdtemp(dir=scratch), seed=seed, estimator=estimator)
    study, original = load_study(result.folder), load_study(source)
    counts, truth = result.inference, read_records(original).truth
    truth = truth[study.leaves_in(original)]
    for table in map(study.schema.table, tables):
        by_cell = truth @ membership(study.schema.grouping(table), table.size)
        is_main = by_cell.sum(axis=0) >= MAIN_GROUP * truth.sum()
        for kind in study.settings.publish.areas:
            members = study.members(kind)
            size, true = (members @ truth).sum(axis=1), (members @ by_cell).toarray()
            low, high, _ = counts.intervals(members, table, 0.9)
            hit, width = ((low <= true) & (true <= high))[:, is_main], (high - low)[:, is_main]
            yield (kind, table.name), (hit.mean(), width.mean())
            for least, most in pairwise(SIZES) if kind == study.codes.name else ():
                if (inside := (size >= least) & (size < most)).sum() >= ENOUGH:
                    yield (f"{kind} {least}+", table.name), (hit[inside].mean(), width[inside].mean())
    shutil.rmtree(result.folder.parent)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("study")
    parser.add_argument("tables", nargs="+")
    parser.add_argument("--runs", type=int, default=10)
    parser.add_argument("--estimator", default="bayes")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        runs = [
            dict(scores(options.study, options.tables, seed, options.estimator, scratch))
            for seed in range(options.runs)
        ]
    print(f"{'':20}" + "".join(f"{name:>18}" for name in options.tables))
    for row in dict.fromkeys(row for row, _ in runs[0]):
        means = (np.mean([run[row, name] for run in runs], axis=0) for name in options.tables)
        print(f"{row:20}" + "".join(f"{covered:10.1%} {width:7.1f}" for covered, width in means))


if __name__ == "__main__":
    main()
