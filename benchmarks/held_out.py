"""The estimators and the planner on data of other shapes than the census studies.

    python benchmarks/held_out.py [ACS.csv.gz]

The optional file is an excerpt of American Community Survey persons from NIST's Diverse Communities data.
"""

import sys

import numpy as np
import polars as pl

from tallyveil.estimate.registry import ESTIMATORS
from tallyveil.planning.goals import goals_of
from tallyveil.planning.planner import make_plan
from tallyveil.planning.simulation import mean_errors, simulate
from tallyveil.records.loading import read_records
from tallyveil.study.public import load_study
from tallyveil.synthetic.population import synthesize

RUNS = 16  # the errors of five wards' totals are too noisy to compare in fewer


def evenly_measured(levels, attributes, tables, privacy, **areas):
    return {
        "areas": {"levels": levels, **areas},
        "attributes": attributes,
        "privacy": privacy,
        "publish": {"tables": tables, "areas": levels[1:]},
        "measure": {level: {"share": 1, "tables": dict.fromkeys([*tables, "detailed"], 1)} for level in levels},
    }


def acs(path, privacy):
    people = pl.read_csv(path, infer_schema=False).with_columns(nation=pl.lit("US"), state=pl.col("PUMA").str.head(2))
    attributes = {
        "SEX": [1, 2],
        "AGEP": {"from": 0, "to": 99},
        "RAC1P": {"from": 1, "to": 9},
        "HISP": {"from": 0, "to": 4},
    }
    settings = evenly_measured(
        ["nation", "state", "PUMA"], attributes, ["total", "SEX*band", "RAC1P*HISP", "detailed"], privacy
    )
    settings["recodes"] = {"band": {"of": "AGEP", "starts": list(range(0, 90, 10))}}
    study = load_study(settings, people.select("nation", "state", "PUMA").unique())
    return study, read_records(study, people).truth


def invented(privacy, clustering=0.7, prisons=0, groups=(0.5, 0.25, 0.15, 0.07, 0.03)):
    rng, block = np.random.default_rng(7), np.arange(1500)
    areas = pl.DataFrame(
        {
            "town": "T",
            "ward": block // 300,
            "street": block // 12,
            "block": block,
            "homes": rng.poisson(rng.lognormal(2, 1, 1500)),
        }
    )
    attributes = {"job": {"from": 1, "to": 8}, "group": list("ABCDE"), "tenure": ["own", "rent", "none"]}
    tables = ["total", "group", "job*tenure", "detailed"]
    study = load_study(
        evenly_measured(["town", "ward", "street", "block"], attributes, tables, privacy, size="homes"), areas
    )
    truth = synthesize(
        study, 45_000, rng, {"group": groups, "tenure": [0.6, 0.39, 0.01]}, {"group": clustering}
    ).tolil()
    for leaf in rng.choice(1500, prisons):  # no public column shows them
        truth[leaf, -1] += 600
    return study, truth.tocsr()


def errors(study, truth, estimator, goals):
    runs = (simulate(study, truth, ESTIMATORS[estimator], seed) - truth for seed in range(RUNS))
    return np.mean([mean_errors(study, gaps, goals) for gaps in runs], axis=0)


def cases_of(paths):
    cases = {f"ACS, {privacy}": acs(path, privacy) for path in paths for privacy in ({"rho": 0.1}, {"epsilon": 2})}
    return cases | {
        "town, rho 0.5": invented({"rho": 0.5}),
        "town, epsilon 3": invented({"epsilon": 3}),
        "town with 3 prisons": invented({"rho": 0.5}, prisons=3),
        "wholly segregated town": invented({"rho": 0.5}, clustering=30.0),
    }


def main(paths):
    print(f"{'Gain over topdown (and in the worst cell)':42}{'least-squares':>16}{'bayes':>16}{'planned':>16}")
    for name, (study, truth) in cases_of(paths).items():
        goals, planned = [goal for goal in goals_of(study) if goal.published], make_plan(study).study
        runs = [
            (study, truth, "least-squares"),
            (study, truth, "bayes"),
            (planned, truth[planned.leaves_in(study)], "bayes"),
        ]
        baseline = errors(study, truth, "topdown", goals)
        gains = [baseline / errors(*run, goals) for run in runs]
        print(f"{name:42}" + "".join(f"{np.exp(np.log(gain).mean()):9.2f} ({gain.min():.2f})" for gain in gains))


if __name__ == "__main__":
    main(sys.argv[1:])
