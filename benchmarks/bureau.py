"""Errors of total population under `pl94-persons`, beside those of the Census Bureau's own system.

python benchmarks/bureau.py DATA

DATA holds ri_2010_pl94/ri2010.pl.zip, and guernsey_2010/ with SF1 tables and the PPMF of 2021-06-08.
"""

import sys
import tempfile
from pathlib import Path

import numpy as np
import polars as pl

import tallyveil
from tallyveil.study.public import load_study

RUNS, ESTIMATORS = 20, ("topdown", "bayes")
# Mean absolute errors for the nation in 2010, from the Bureau's Detailed Summary Metrics of 2023-04-03.
PUBLISHED = {"county": 1.86, "tract": 1.94, "county_subdivision": 2.67, "school_district": 23.28, "block": 2.80}
SIZES = {"1 to 9": (1, 9), "10 to 49": (10, 49), "50 or more": (50, 10**9)}


def totals(areas, counts):
    people = counts.group_by("block").agg(pl.sum("count"))
    return areas.join(people, on="block", how="left", maintain_order="left")["count"].fill_null(0).to_numpy()


def by_area(areas, gaps, kind):
    return areas.select(kind, gap=gaps).drop_nulls().group_by(kind).agg(pl.sum("gap"))["gap"].abs().mean()


def releases(study, scratch, estimator, **files):
    for seed in range(RUNS):
        yield tallyveil.release(study, tempfile.mkdtemp(dir=scratch), estimator=estimator, seed=seed, **files).counts


def report(title, theirs, ours):
    print(f"{title:34}{'Bureau':>10}" + "".join(f"{name:>18}" for name in ours))
    for row, figure in theirs.items():
        runs = ([run[row] for run in each] for each in ours.values())
        means = (f"{np.mean(each):10.2f} ± {np.std(each, ddof=1) / len(each) ** 0.5:5.2f}" for each in runs)
        print(f"  {row:32}{figure:10.2f}" + "".join(means))


def rhode_island(data, scratch):
    study = scratch / "rhode_island"
    tallyveil.import_census("pl94", data / "ri_2010_pl94/ri2010.pl.zip", study)
    areas = load_study(study).areas
    truth = totals(areas, pl.read_parquet(study / "records.parquet"))

    def errors(counts):
        return {kind: by_area(areas, totals(areas, counts) - truth, kind) for kind in PUBLISHED}

    report("Rhode Island", PUBLISHED, {name: list(map(errors, releases(study, scratch, name))) for name in ESTIMATORS})


def guernsey(data, scratch):
    study = tallyveil.import_census("sf1", data / "guernsey_2010", scratch / "guernsey")["studies"]["pl94-persons"]
    tallyveil.import_census("ppmf", data / "guernsey_2010/ppmf_20210608_guernsey.csv.gz", scratch / "ppmf")
    areas, theirs = load_study(study).areas, pl.read_parquet(scratch / "ppmf/public/counts.parquet")
    truth = totals(areas, pl.read_parquet(scratch / "guernsey/pl94-persons.parquet"))
    # The Bureau knew which blocks had homes. We know only those where either file has people.
    areas = areas.with_columns(housing_units=np.minimum(truth + totals(areas, theirs), 1))

    def errors(counts):
        gaps = totals(areas, counts) - truth
        sizes = {name: gaps[(low <= truth) & (truth <= high)] for name, (low, high) in SIZES.items()}
        return {
            "tract": by_area(areas, gaps, "tract"),
            "populated block": np.abs(gaps[truth > 0]).mean(),
            **{f"block of {name}": np.abs(part).mean() for name, part in sizes.items()},
            **{f"bias, block of {name}": part.mean() for name, part in sizes.items()},
        }

    ours = {name: list(map(errors, releases(study, scratch, name, areas=areas))) for name in ESTIMATORS}
    report("Guernsey County", errors(theirs), ours)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        for place in (rhode_island, guernsey):
            place(Path(sys.argv[1] if sys.argv[1:] else sys.exit(__doc__)), Path(folder))
