"""Invented tax returns, under the study in the manual."""

import re
from pathlib import Path

import numpy as np
import polars as pl

MANUAL = (Path(__file__).parents[1] / "docs/how-to/answer-queries.md").read_text(encoding="utf-8")


def tax_study(folder, returns, towns=12):
    folder.mkdir()
    (folder / "study.toml").write_text(re.search(r"```toml\n(.*?)```", MANUAL, re.DOTALL)[1])
    codes, random = np.array([f"T{town}" for town in range(towns)]), np.random.default_rng(0)
    pl.DataFrame({"county": [f"C{town // 4}" for town in range(towns)], "town": codes}).write_csv(folder / "areas.csv")
    wages = random.lognormal(10.7, 0.9, returns).round()
    deductions = np.where(random.random(returns) < 0.01, np.nan, (wages * random.beta(2, 8, returns)).round())
    columns = {
        "town": random.choice(codes, returns),
        "filing": random.choice(["single", "joint"], returns),
        "children": random.binomial(4, 0.2, returns),
        "wages": wages,
        "deductions": deductions,
    }
    pl.DataFrame(columns, nan_to_null=True).write_csv(folder / "returns.csv")
    return folder
