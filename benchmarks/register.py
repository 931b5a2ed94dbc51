"""An invented register of cases, as a health department might keep."""

import numpy as np
import polars as pl

DISEASES = [f"D{number:02}" for number in range(12)]
STUDY = """\
title = "An invented register of {cases} cases"

[areas]
file = "wards.csv"
levels = ["county", "district", "ward"]
size = "population"

[records]
file = "cases.csv"

[attributes]
sex = ["female", "male"]
age = {{ from = 0, to = 99 }}
disease = {diseases}

[recodes.band]
of = "age"
starts = [0, 5, 15, 25, 45, 65, 80]

[privacy]
rho = 0.5

[publish]
tables = ["total", "disease", "sex*band"]

[queries]
tables = ["disease"]
areas = ["ward"]
"""


def write_register(folder, cases, wards):
    folder.mkdir(parents=True)
    random, numbers = np.random.default_rng(cases), pl.int_range(wards)
    population = random.lognormal(8, 0.7, wards).astype(int)
    names = {"county": numbers // 400, "district": numbers // 20, "ward": numbers}
    areas = pl.select(**{name: pl.format(f"{name[0].upper()}{{}}", own) for name, own in names.items()})
    areas.with_columns(population=population).write_csv(folder / "wards.csv")
    risk, commonness = population * random.gamma(8, 1, wards), 0.6 ** np.arange(len(DISEASES))
    disease = random.choice(len(DISEASES), cases, p=commonness / commonness.sum())
    columns = {
        "ward": areas["ward"].gather(random.choice(wards, cases, p=risk / risk.sum())),
        "sex": random.choice(["female", "male"], cases),
        "age": (100 * random.beta(1 + disease % 3, 1 + disease % 2)).astype(int),
        "disease": np.array(DISEASES)[disease],
        "admitted": random.choice(["yes", "no"], cases, p=[0.2, 0.8]),
    }
    pl.DataFrame(columns).write_csv(folder / "cases.csv")
    (folder / "study.toml").write_text(STUDY.format(cases=cases, diseases=DISEASES))
