import json
from functools import reduce

import numpy as np
import polars as pl
import pytest

import tallyveil
from tallyveil import InputError
from tallyveil.planning.matrix.optimiser import _marginals, _product
from tallyveil.planning.matrix.strategies import identity, tree
from tallyveil.planning.matrix.workload import parse_workload
from tallyveil.privacy.accounting import Budget
from tallyveil.study.public import load_study

REDISTRICTING = "total,race,origin,adult,home,origin*race,adult*race,adult*origin,adult*origin*race,detailed"
LARGE = {"home": 42, "sex": 2, "age": 116, "origin": 2, "race": 63}


def figures(workload, key, **options):
    return {name: own[key] for name, own in tallyveil.matrix(workload, **options)["strategies"].items()}


def test_four_running_totals():
    sizes = figures("prefix(x)", "size", domain={"x": 4}, epsilon=1)
    assert [2 * sizes[name] for name in ("identity", "direct", "tree")] == pytest.approx([20, 128, 46.2857])
    assert figures("", "size", given=np.tri(4), epsilon=1) == pytest.approx(sizes)


@pytest.mark.parametrize(
    ("workload", "domain", "budget", "cells_only", "best_known"),
    [
        ("prefix(x)", {"x": 256}, "rho", 11.34, 2.5244),
        ("prefix(x)", {"x": 1024}, "rho", 22.64, 2.9555),
        ("prefix(x)", {"x": 256}, "epsilon", 11.34, 5.21),
        (REDISTRICTING, {"home": 8, "adult": 2, "origin": 2, "race": 63}, "rho", 2.78, 1.4741),
        ("2-way", LARGE, "rho", 35.1, 2.175),
        ("3-way", LARGE, "rho", 9.13, 1.928),
    ],
)
def test_optimised_strategies_reach_the_best_known_errors(workload, domain, budget, cells_only, best_known):
    errors = figures(workload, "unit_rmse", domain=domain, **{budget: 1})
    assert errors["identity"] == pytest.approx(cells_only, rel=0.002)
    assert errors["optimised"] < 1.01 * best_known
    assert budget == "epsilon" or errors["optimised"] > 0.9995 * best_known  # those are lower bounds too


@pytest.mark.parametrize("budget", [{"epsilon": 1}, {"rho": 1}])
def test_measuring_an_aggregate_directly_beats_summing_its_parts(budget):
    sizes = figures("sector", "size", domain={"sector": 5, "firm": 40}, **budget)
    assert (sizes["identity"], sizes["optimised"]) == pytest.approx((40 * sizes["direct"], sizes["direct"]))


@pytest.fixture(params=["identity", "tree", "product", "marginals"])
def small(request, example):
    """A workload and a strategy, and both written out whole."""
    workload = parse_workload(
        load_study(example.folder).schema, ["total", "home*range(age)", "stage*sex", "prefix(age)"]
    )
    strategy = {
        "identity": lambda: identity(workload.shape),
        "tree": lambda: tree(workload.shape),
        "product": lambda: _product(workload, 2),
        "marginals": lambda: _marginals(workload, 2),
    }[request.param]()
    ranges = [[first <= age <= last for age in range(4)] for first in range(4) for last in range(first, 4)]
    one, stage = np.ones, [[1, 1, 0, 0], [0, 0, 1, 1]]
    terms = [
        [one((1, 16))],
        [np.eye(2), ranges, one((1, 2))],
        [one((1, 2)), stage, np.eye(2)],
        [one((1, 2)), np.tri(4), one((1, 2))],
    ]
    return (
        workload,
        strategy,
        np.vstack([reduce(np.kron, term) for term in terms]),
        [reduce(np.kron, part.matrices) for part in strategy.parts],
    )


def test_errors_and_estimates_equal_dense_least_squares(small):
    workload, strategy, queries, parts = small
    rng, variances = np.random.default_rng(0), [1.0 + at for at in range(len(parts))]
    noisy = [part.answer(np.zeros((2, 4, 2, 1), np.int64)) for part in strategy.parts]
    noisy = [rng.integers(100, size=each.shape) for each in noisy]
    spreads = np.sqrt(np.repeat(variances, list(map(len, parts))))
    fit = queries @ np.linalg.pinv(np.vstack(parts) / spreads[:, None])
    assert workload.answers(strategy.fit(noisy, variances)).ravel() == pytest.approx(
        fit @ (np.concatenate([e.ravel() for e in noisy]) / spreads)
    )
    assert strategy.query_variances(workload, variances) == pytest.approx((fit**2).sum(axis=1))
    assert strategy.squared_error(workload, variances) == pytest.approx((fit**2).sum())
    assert fit @ (np.vstack(parts) / spreads[:, None]) == pytest.approx(queries, abs=1e-7)
    assert workload.sensitivity(1) == queries.sum(axis=0).max()


@pytest.mark.parametrize("unit", ["epsilon", "rho"])
@pytest.mark.parametrize("neighbours", ["replace", "add-remove"])
def test_no_pair_of_neighbours_costs_more_than_the_budget(small, unit, neighbours):
    _, strategy, _, parts = small
    budget, one = Budget(neighbours=neighbours, **{unit: 0.5}).loss(), np.eye(16, dtype=np.int64)
    changes = one if neighbours == "add-remove" else (one[:, None] - one).reshape(-1, 16)
    noises = [part.noise(budget) for part in strategy.parts]
    costs = [
        sum(
            noise.exponent(abs(shift))
            for noise, matrix in zip(noises, parts, strict=True)
            for shift in (matrix @ change).tolist()
        )
        for change in changes
    ]
    assert 0.2 < max(costs) <= budget.amount


@pytest.mark.parametrize("budget", [{"rho": 0.5}, {"epsilon": 0.3}])
@pytest.mark.parametrize("workload", ["prefix(age)", "total,sex"])
def test_a_release_errs_as_it_says(tmp_path, budget, workload):
    areas = pl.DataFrame({"block": map(str, range(3000))})
    study = {"areas": {"levels": ["block"]}, "attributes": {"age": {"from": 1, "to": 24}, "sex": ["f", "m"]}}
    records = areas.with_columns(age=1, sex=pl.lit("f"))
    result = tallyveil.matrix(
        workload, study=study, areas=areas, records=records, area="block", out=tmp_path / "out", seed=1, **budget
    )
    answers = pl.read_csv(result["answers"])
    errors = answers["estimate"] - (answers["sex"].ne_missing("m") if "sex" in answers else 1)
    assert (errors / answers["standard_error"]).std() == pytest.approx(1, abs=0.04)
    assert abs((errors / answers["standard_error"]).mean()) < 0.05
    assert (errors**2).mean() ** 0.5 == pytest.approx(result["strategies"]["optimised"]["rmse"], rel=0.04)


def test_a_real_release_is_charged_to_the_same_data_set(example, tmp_path):
    tallyveil.matrix("sex*range(age)", study=example.without_noise().folder, out=example.out)
    answers = pl.read_csv(example.out / "public" / "answers.csv")
    assert answers.filter(sex="female", age_from=1, age_to=2)["estimate"].item() == pytest.approx(24, abs=0.01)
    assert json.loads((example.out / "public" / "matrix.json").read_text())["dataset"]["total"]["rho"] == 1e9
    with pytest.raises(InputError, match="again=True"):
        tallyveil.release(example.folder, tmp_path / "second")


@pytest.mark.parametrize(
    ("workload", "options", "said"),
    [
        ("prefix(aeg)", {}, 'Did you mean "age"'),
        ("age*stage", {}, "uses age twice"),
        ("age", {"rho": -1}, "cannot be negative"),
        ("age", {"area": "street"}, "not a level"),
        ("age", {"epsilon": 1e-20}, "too small"),
        ("", {"given": np.ones((2, 5))}, "there are 16 cells"),
    ],
)
def test_bad_input_spends_nothing(example, ledger_path, workload, options, said):
    with pytest.raises(InputError, match=said):
        tallyveil.matrix(workload, study=example.folder, out=example.out, **options)
    assert not ledger_path.exists()
    assert not example.out.exists()


@pytest.mark.parametrize("budget", [{"epsilon": 1e18}, {"rho": 1e28}])
@pytest.mark.parametrize(("heavy", "light"), [(1e6, 1), (1, 1e-7), (1e-9, 1e-9)])
def test_a_light_query_beside_a_heavy_one_is_still_measured(example, budget, heavy, light):
    weights = np.array([np.full(16, heavy), light * np.eye(16)[0]])  # everyone, and the 12 girls of age 0
    result = tallyveil.matrix(given=weights, study=example.folder, out=example.out, seed=0, **budget)
    assert pl.read_csv(result["answers"])["estimate"].to_list() == pytest.approx([100 * heavy, 12 * light], 1e-3, 0)
