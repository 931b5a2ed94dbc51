"""Random studies whose rules the records are known to keep, and an independent check of those rules."""

from itertools import product
from typing import NamedTuple

import numpy as np
import polars as pl
from hypothesis import strategies as st


class Case(NamedTuple):
    study: dict
    areas: pl.DataFrame
    records: pl.DataFrame  # every cell of every area, with its area columns and recode


def matches(where):
    return pl.all_horizontal(True, *(pl.col(name).is_in(values) for name, values in where.items()))


def columns_of(table, study):
    return {"total": [], "detailed": list(study["attributes"])}.get(table, table.split("*"))


@st.composite
def cases(draw, budgets=(1e-6, 0.02, 1.0, 30.0)):
    rng = np.random.default_rng(draw(st.integers(0, 2**32)))
    levels = [f"level{depth}" for depth in range(draw(st.integers(1, 4)))]
    paths = [()]
    for _ in levels:  # codes repeat under different parents, and a third of parents have an only child
        paths = [(*path, str(code)) for path in paths for code in range(rng.integers(1, 4))]
    paths = [(*path[:-1], f"area{number}") for number, path in enumerate(paths)]
    areas = pl.DataFrame(paths, schema=levels, orient="row").sample(fraction=1, shuffle=True, seed=0)
    attributes = {name: list(range(draw(st.integers(1, 4)))) for name in "abc"[: draw(st.integers(1, 3))]}
    values = attributes | {"half": [0, 2] if len(attributes["a"]) > 2 else [0]}
    names = st.lists(st.sampled_from(list(values)), min_size=1, max_size=2, unique=True)
    tables = st.one_of(st.just("total"), names.map("*".join), st.just("detailed"))

    def where():
        return {name: draw(st.lists(st.sampled_from(values[name]), min_size=1, unique=True)) for name in draw(names)}

    cells = pl.DataFrame(list(product(*attributes.values())), schema=list(attributes), orient="row")
    cells = cells.with_columns(half=pl.col("a") // 2 * 2)
    impossible = [where() for _ in range(draw(st.integers(0, 2)))]
    barred = pl.any_horizontal(False, *map(matches, impossible))
    if cells.filter(~barred).is_empty():
        impossible, barred = [], pl.lit(False)
    occupied = np.repeat(rng.random(len(areas)) < 0.7, len(cells))
    counts = pl.Series(rng.poisson(rng.gamma(0.3, draw(st.sampled_from([1, 20])), len(occupied))) * occupied)
    records = areas.join(cells, how="cross", maintain_order="left_right")
    records = records.with_columns(count=pl.when(barred).then(0).otherwise(counts))

    bounds = []
    for number in range(draw(st.integers(0, 3))):
        rule = {"where": where(), "per": f"per{number}", **draw(st.sampled_from(LIMITS))}
        count = records.select(pl.col("count") * matches(rule["where"])).to_numpy().reshape(len(areas), -1).sum(axis=1)
        per = -(-count // rule["max"]) if "max" in rule else np.minimum(count, rng.integers(1, 9, len(count)))
        areas = areas.with_columns(pl.Series(rule["per"], per))
        bounds.append(rule)

    exact = [{"level": draw(st.sampled_from(levels)), "table": draw(tables)} for _ in range(draw(st.integers(0, 3)))]
    neighbours = "replace" if exact else draw(st.sampled_from(["replace", "add-remove"]))
    weights = st.dictionaries(tables, st.sampled_from([1, 3, 200]), min_size=1, max_size=3)
    measured = draw(st.lists(st.sampled_from(levels), min_size=1, unique=True))
    study = {
        "areas": {"levels": levels},
        "records": {"count": "count"},
        "attributes": attributes,
        "recodes": {"half": {"of": "a", "starts": values["half"]}},
        "privacy": {
            draw(st.sampled_from(["rho", "epsilon"])): draw(st.sampled_from(budgets)),
            "neighbours": neighbours,
        },
        "exact": exact,
        "impossible": [{"where": rule} for rule in impossible],
        "bounds": bounds,
        "measure": {level: {"share": 1, "tables": draw(weights)} for level in measured},
    }
    return Case(study, areas, records)


LIMITS = [{}, {"min": 1}, {"max": 2}, {"min": 1, "max": 1}, {"min": 1, "max": 3}]


def beside_the_truth(case, counts):
    """`case.records` with a column `released`."""
    keys = counts.columns[:-1]
    both = case.records.join(counts.rename({"count": "released"}), on=keys, how="left").fill_null(0)
    assert both["released"].sum() == counts["count"].sum()
    return both


def broken_rules(case, counts):
    study, both = case.study, beside_the_truth(case, counts)
    levels, gap = study["areas"]["levels"], (pl.col("released") - pl.col("count")).sum().alias("gap")
    broken = [] if (counts["count"] > 0).all() else ["positive counts"]
    if study["privacy"]["neighbours"] == "replace" and both.select(gap).item():
        broken.append("grand total")
    for rule in study["exact"]:
        keys = levels[: levels.index(rule["level"]) + 1] + columns_of(rule["table"], study)
        broken += [rule] * (both.group_by(keys).agg(gap)["gap"] != 0).any()
    broken += [rule for rule in study["impossible"] if both.filter(matches(rule["where"]))["released"].sum()]
    for rule in study["bounds"]:
        sums = both.group_by(levels[-1]).agg((pl.col("released") * matches(rule["where"])).sum())
        per, joined = pl.col(rule["per"]), sums.join(case.areas, on=levels[-1])
        within = pl.col("released").is_between(per * rule.get("min", 0), per * rule.get("max", 10**15))
        broken += [rule] * (not joined.select(within.all()).item())
    return broken
