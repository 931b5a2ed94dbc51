"""An interval never reaches to what the rules forbid."""

import numpy as np
import polars as pl
import pytest
from scipy.optimize import LinearConstraint, milp

import tallyveil
from tallyveil.arrays import members_of
from tallyveil.records.loading import read_records
from tallyveil.study.public import load_study
from tallyveil.uncertainty.intervals import limits

EXACT = '[[exact]]\nlevel = "{}"\ntable = "{}"\n'


@pytest.mark.parametrize("estimator", ["bayes", "least-squares", "topdown"])
def test_an_invariant_or_a_structural_zero_has_no_interval(example, estimator):
    example.append("study.toml", EXACT.format("town", "total"))
    result = tallyveil.release(example, example.out, estimator=estimator)
    towns = tallyveil.tabulate(result, area="town", interval=0.9)
    assert towns.rows() == [("East", 80, 80, 80, "measured"), ("West", 20, 20, 20, "measured")]
    wards = tallyveil.tabulate(result, area="ward", interval=0.9)
    assert wards.filter(town="West").select("low", "high").rows() == [(20, 20)]  # the town's only ward
    table = tallyveil.tabulate(result, "home*stage", "block", interval=0.9)
    assert table.filter(home="prison", stage="child")["high"].sum() == 0
    assert table.filter(pl.col("block") != "012", home="prison")["high"].sum() == 0
    assert table.filter(block="012", home="prison", stage="adult")["low"].item() >= 1
    assert (table.filter(home="house")["high"] > table.filter(home="house")["low"]).all()


def test_counts_that_a_bound_closes_are_not_pooled_with_the_others(tmp_path):
    areas = pl.DataFrame({"block": np.arange(2000).astype(str), "prisons": (np.arange(2000) % 10 == 0) * 1})
    inmates = pl.Series(np.random.default_rng(0).poisson(2, 200))
    records = pl.concat(
        [
            areas.select("block", home=pl.lit("house"), count=pl.lit(50, pl.Int64)),
            areas.filter(prisons=1).select("block", home=pl.lit("prison"), count=inmates),
        ]
    )
    study = {
        "areas": {"levels": ["block"]},
        "records": {"count": "count"},
        "attributes": {"home": ["house", "prison"]},
        "privacy": {"rho": 0.1},
        "bounds": [{"where": {"home": "prison"}, "per": "prisons"}],
        "measure": {"block": {"share": 1, "tables": {"detailed": 1}}},
    }
    result = tallyveil.release(study, tmp_path, areas=areas, records=records, estimator="topdown", seed=1)
    table = tallyveil.tabulate(result, "home", "block", interval=0.9, denominator="total").filter(home="prison")
    closed = table.join(areas.filter(prisons=0), on="block")
    assert closed.select("high", "rate_high").max().row(0) == (0, 0)
    zeros = table.filter(count=0).join(records.rename({"count": "true"}), on=["block", "home"])
    assert (zeros["high"] >= zeros["true"]).mean() > 0.8
    assert (zeros["rate_high"] >= zeros["true"] / (50 + zeros["true"])).mean() > 0.8


@pytest.mark.parametrize("name", ["total", "home", "stage*sex", "home*age"])
@pytest.mark.parametrize(
    "rule",
    [
        EXACT.format("town", "stage"),
        EXACT.format("block", "home*sex"),
        '[[bounds]]\nwhere = { home = "house" }\nmax = 50\n[[bounds]]\nwhere = { age = 2 }\nmax = 30\n',
    ],
    ids=["towns", "blocks", "bounds"],
)
def test_limits_exclude_nothing_that_a_solver_finds(example, rule, name):
    study = load_study(example.append("study.toml", rule))
    truth, table, rules = read_records(study).truth, study.schema.table(name), study.rules
    facts = [LinearConstraint(np.kron(np.eye(5), bound.cells), bound.lower, bound.upper) for bound in rules.bounds]
    for exact in rules.invariants:
        cells = np.eye(exact.table.size)[study.schema.grouping(exact.table)].T
        sums = np.kron(study.tree.members(exact.depth).toarray(), cells)
        facts.append(LinearConstraint(sums, *[sums @ truth.toarray().ravel()] * 2))
    members, bounds = members_of(np.array([0, 0, 0, 1, 2]), 3), (0, np.tile(np.where(rules.possible, np.inf, 0), 5))
    least, most = limits(study, truth, members, table)
    assert np.isfinite(most).all()
    for area, cell in np.ndindex(least.shape):
        count = np.kron(members.toarray()[area], study.schema.grouping(table) == cell)
        low, high = (sign * milp(sign * count, constraints=facts, bounds=bounds).fun for sign in (1, -1))
        assert least[area, cell] <= round(low) <= round(high) <= most[area, cell]
        assert (most[area, cell] == 0) == (round(high) == 0)
