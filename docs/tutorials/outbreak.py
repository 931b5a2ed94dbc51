# %% [markdown]
# # Finding an outbreak in protected counts
#
# A health department wants to publish cases by ward and disease. Will an outbreak in one ward survive the noise?
#
# Run this file with `python outbreak.py`, or cell by cell in an editor or notebook that reads `# %%` cells.
# It spends no budget, and writes one file: `outbreak.svg`.

# %%
from pathlib import Path

import numpy as np
import polars as pl
import vl_convert

import tallyveil as tv

# %% [markdown]
# ## Invent a register
#
# There are 40 wards, and measles is rare in all but one.

# %%
random = np.random.default_rng(0)
wards = [f"W{number:02}" for number in range(1, 41)]
population = random.integers(2_000, 12_000, 40)
areas = pl.DataFrame({"district": [f"D{at // 8 + 1}" for at in range(40)], "ward": wards, "population": population})
ordinary = pl.DataFrame(
    {
        "ward": random.choice(wards, 20_000, p=population / population.sum()),
        "disease": random.choice(["flu", "measles", "mumps"], 20_000, p=[0.8, 0.02, 0.18]),
    }
)
records = pl.concat([ordinary, pl.DataFrame({"ward": ["W17"] * 45, "disease": ["measles"] * 45})])

study = tv.Study(
    {
        "title": "Cases by ward",
        "areas": {"levels": ["district", "ward"], "size": "population"},
        "attributes": {"disease": ["flu", "measles", "mumps"]},
        "privacy": {"epsilon": 0.5, "neighbours": "add-remove"},
        "publish": {"tables": ["disease"], "areas": ["ward"]},
    },
    areas=areas,
    records=records,
)

# %% [markdown]
# ## Try three budgets
#
# The records are invented, so we may compare each simulation with the truth. With real records, that comparison
# would be confidential.

# %%
truth = records.group_by("ward", "disease").len("truth")


def measles(epsilon: float) -> pl.DataFrame:
    """Each ward's released count of measles, with its interval and the true count."""
    trial = study.with_budget(tv.Budget(epsilon=epsilon)).simulate(seed=0)
    table = trial.table("disease", area="ward", interval=0.9).filter(disease="measles")
    rows = table.with_columns(pl.col("ward", "disease").cast(pl.String)).join(truth, ["ward", "disease"], how="left")
    return rows.select("ward", "count", "low", "high", "reliability", pl.col("truth").fill_null(0))


trials = {epsilon: measles(epsilon) for epsilon in (0.1, 0.5, 2)}
print(pl.concat(table.filter(ward="W17").with_columns(epsilon=float(epsilon)) for epsilon, table in trials.items()))

# %% [markdown]
# ## Draw the result
#
# The chart is Vega-Lite. vl-convert, which tallyveil installs, draws it.

# %%
legend = {
    "scale": {"domain": ["Released count and 90% interval", "True count"], "range": ["#1f6fb2", "#c8501e"]},
    "legend": {"title": None, "orient": "top-right", "labelLimit": 300, "symbolOpacity": 1, "offset": 30},
}
released, true = ({"datum": name, **legend} for name in legend["scale"]["domain"])


def cases(column: str) -> dict:
    return {"field": column, "type": "quantitative", "title": "Cases of measles", "axis": {"tickCount": 5}}


chart = {
    "title": {
        "text": "An outbreak in one ward survives the noise",
        "subtitle": "Invented cases, released at epsilon 0.5",
        "anchor": "start",
    },
    "width": 640,
    "height": 240,
    "padding": 12,
    "config": {
        "font": "sans-serif",
        "view": {"stroke": None},
        "axis": {"labelFontSize": 12, "titleFontSize": 13, "titleFontWeight": "normal", "gridColor": "#eee"},
        "legend": {"labelFontSize": 13},
        "title": {"fontSize": 16, "subtitleFontSize": 13},
    },
    "data": {"values": trials[0.5].to_dicts()},
    "encoding": {"x": {"field": "ward", "title": "Ward", "axis": {"values": wards[::4], "labelAngle": 0}}},
    "layer": [
        {
            "mark": {"type": "rule", "strokeWidth": 9, "strokeOpacity": 0.25},
            "encoding": {"y": cases("low"), "y2": {"field": "high"}, "color": released},
        },
        {"mark": {"type": "circle", "size": 55, "opacity": 1}, "encoding": {"y": cases("count"), "color": released}},
        {
            "mark": {"type": "tick", "thickness": 2, "size": 12, "opacity": 1},
            "encoding": {"y": cases("truth"), "color": true},
        },
    ],
}
Path("outbreak.svg").write_text(vl_convert.vegalite_to_svg(chart), encoding="utf-8")
