"""Intervals, unbiased estimates and reliability."""

import itertools

import numpy as np
import polars as pl
import pytest

import tallyveil
from tallyveil import InputError
from tallyveil.uncertainty import residuals
from tallyveil.uncertainty.intervals import Estimates, count_interval, ratio_interval
from tallyveil.uncertainty.kriging import OVERDISPERSION, RELATIVE_VARIANCE, krige

DISEASES = ["flu", "measles", "mumps"]
AREAS = pl.DataFrame(
    {"county": [f"C{at // 12:02}" for at in range(120)], "zip": [f"Z{at:03}" for at in range(120)]}
).with_columns(region=pl.lit("R"), zone=pl.int_range(120) // 5)
TABLES = {"disease": 2, "detailed": 1}
STUDY = {
    "areas": {"levels": ["region", "county", "zip"], "overlays": ["zone"]},
    "records": {"count": "n"},
    "attributes": {"disease": DISEASES, "age": [0, 1, 2, 3]},
    "privacy": {"rho": 0.08, "neighbours": "add-remove"},
    "measure": {"county": {"share": 1, "tables": TABLES}, "zip": {"share": 2, "tables": TABLES}},
}


def register(seed):
    """A fifth of the areas have an outbreak of measles, and another fifth no flu at all."""
    rng = np.random.default_rng(seed)
    means = rng.lognormal(0, 0.5, (120, 1, 1)) * np.array([[15], [0.05], [1]]) * np.ones(4)
    means[::5, 1], means[1::5, 0] = 4, 0
    cells = pl.DataFrame(
        list(itertools.product(AREAS["zip"], DISEASES, range(4))), ["zip", "disease", "age"], orient="row"
    )
    return cells.with_columns(n=rng.poisson(means).ravel()).join(AREAS, on="zip", maintain_order="left")


def released(tmp_path, seed, estimator="bayes", link=None, **sections):
    out = tmp_path / str(len(list(tmp_path.iterdir())))
    study, records = {**STUDY, **sections}, register(seed % 100)
    return tallyveil.release(study, out, areas=AREAS, records=records, seed=seed, estimator=estimator, link=link)


def beside_truth(result, seed, table, area, **options):
    keys = [area, *table.split("*")] if table != "total" else [area]
    truth = register(seed).with_columns(pl.col("zone").cast(str)).group_by(keys).agg(true=pl.sum("n"))
    return tallyveil.tabulate(result, table, area, **options).join(truth, on=keys, maintain_order="left")


def coverage(rows):
    return rows.select(pl.col("true").is_between("low", "high").mean()).item()


@pytest.mark.parametrize("estimator", ["bayes", "least-squares", "topdown"])
@pytest.mark.parametrize("budget", [{"rho": 0.08}, {"epsilon": 0.9}])
def test_intervals_hold_for_outbreaks_and_holes_as_for_other_areas(tmp_path, estimator, budget):
    privacy = {**budget, "neighbours": "add-remove"}
    runs = [released(tmp_path, seed, estimator, privacy=privacy) for seed in range(3)]
    rows = pl.concat(beside_truth(run, seed, "disease", "zip", interval=0.9) for seed, run in enumerate(runs))
    place = pl.col("zip").str.tail(3).cast(int) % 5
    assert coverage(rows.filter(place == 0, disease="measles")) > 0.82
    assert coverage(rows.filter(place == 1, disease="flu")) > 0.85
    assert 0.88 < coverage(rows) < 0.96
    assert rows.select(pl.col("count").is_between("low", "high").all()).item()
    assert (rows["high"] - rows["low"]).mean() < 11
    zones = pl.concat(beside_truth(run, seed, "disease*age", "zone", interval=0.9) for seed, run in enumerate(runs))
    assert 0.87 < coverage(zones) < 0.97


@pytest.mark.parametrize("kind", ["in parts", "with few measurements kept", "linked"])
def test_intervals_hold_for_every_kind_of_release(tmp_path, monkeypatch, kind):
    sections = {"plan": {"part": 24}} if kind == "in parts" else {}
    if kind == "linked":
        sections = {"link": {"same": "total"}}
    if kind == "with few measurements kept":
        for name in ("VALUES_IN_ALL", "FEWEST_A_NODE", "VALUES_A_FILE"):
            monkeypatch.setattr(residuals, name, 100 if name == "VALUES_A_FILE" else 7)
    study, link = {**STUDY, **sections}, released(tmp_path, 100) if kind == "linked" else None
    result = tallyveil.release(study, tmp_path / "out", areas=AREAS, records=register(0), seed=0, link=link)
    for table in ("total", "disease", "age"):
        assert coverage(beside_truth(result, 0, table, "zip", interval=0.9)) > 0.85


def test_reliability_tells_a_measured_count_from_one_that_repeats_the_prior(tmp_path):
    rows = tallyveil.tabulate(released(tmp_path, 0), "disease", "zip", interval=0.9)
    assert set(rows.filter(pl.col("count") > 20)["reliability"]) == {"measured"}
    assert set(rows.filter(pl.col("count").is_between(5, 12))["reliability"]) == {"rough"}
    assert set(rows.filter(pl.col("count") < 3)["reliability"]) == {"modelled"}


def test_a_table_that_was_not_measured_there_is_modelled_and_has_no_unbiased_estimate(tmp_path):
    measure = {"county": {"share": 1, "tables": {"detailed": 1}}, "zip": {"share": 1, "tables": {"disease": 1}}}
    result = released(tmp_path, 0, measure=measure)
    rows = beside_truth(result, 0, "age", "zip", interval=0.9, unbiased=True)
    assert (set(rows["reliability"]), rows["unbiased"].null_count()) == ({"modelled"}, len(rows))
    assert coverage(rows) > 0.9
    assert not tallyveil.tabulate(result, "age", "county", unbiased=True)["unbiased"].has_nulls()


@pytest.mark.parametrize("neighbours", ["add-remove", "replace"])
@pytest.mark.parametrize("table", ["total", "disease", "disease*age"])
def test_unbiased_estimates_are_those_of_generalised_least_squares(tmp_path, table, neighbours):
    areas, records = AREAS[7:28], register(0).filter(pl.col("zip").is_in(AREAS["zip"][7:28].implode()))
    tables = {"total": 1, "disease": 2, "age": 1, "detailed": 3}
    measure = {level: {"share": share, "tables": tables} for level, share in (("county", 1), ("zip", 4))}
    study = {**STUDY, "measure": measure, "privacy": {"rho": 0.1, "neighbours": neighbours}}
    result = tallyveil.release(study, tmp_path / "out", areas=areas, records=records, seed=0, measurements=True)
    cells = records.with_columns(pl.col("zone").cast(str))

    def counted(rows):
        names = [name for name in ("county", "zip", "zone", "disease", "age") if name in rows]
        meets = ([pl.col(name) == row[name] for name in names if row[name] is not None] for row in rows.to_dicts())
        return np.array([cells.with_columns(it=pl.all_horizontal(True, *own))["it"] for own in meets], float)

    noisy = pl.read_parquet(result.folder / "measurements")
    design, weights = counted(noisy), 1 / np.maximum(noisy["noise_variance"].to_numpy(), 1e-6)
    covariance = np.linalg.inv(design.T * weights @ design)
    best = covariance @ (design.T * weights) @ noisy["noisy_count"].to_numpy()
    for area in ("zip", "county", "zone"):
        rows = tallyveil.tabulate(result, table, area, unbiased=True)
        sums = counted(rows)
        assert rows["unbiased"].to_numpy() == pytest.approx(sums @ best, abs=0.002)
        assert rows["standard_error"].to_numpy() == pytest.approx(
            np.sqrt(np.diag(sums @ covariance @ sums.T)), abs=0.002
        )


def test_kriging_is_the_best_linear_predictor_that_is_unbiased_for_every_scale():
    shares, noisy, noise, size = np.array([0.6, 0.3, 0.08, 0.02]), np.array([20.0, 11, -1, 3]), 9.0, 40
    expected = size * shares
    spread = expected * (OVERDISPERSION + RELATIVE_VARIANCE * expected)
    system = np.block([[np.diag(spread + noise), expected[:, None]], [expected, 0]])
    weights = np.linalg.solve(system, [*spread, size])[:4]
    from_noise = noise * weights @ weights
    wanted = (weights @ noisy, from_noise + spread @ (weights - 1) ** 2, from_noise)
    assert krige(noisy, shares, noise, size) == pytest.approx(wanted)
    assert krige(noisy[:1], np.ones(1), noise, 0) == pytest.approx((20, noise, noise))


def test_a_ratios_interval_has_every_ratio_that_the_test_accepts():
    rng, ratios = np.random.default_rng(0), np.linspace(0, 60, 60_001)
    for top, bottom in rng.uniform([-5, -5], [30, 60], (50, 2)):
        sides = (Estimates(np.array([own]), np.array([var]), False) for own, var in ((top, 4.0), (bottom, 25.0)))
        low, high = ratio_interval(*sides, 3.0, 2.0)
        accepted = ratios[(top - ratios * bottom) ** 2 <= 4 * (4 - 6 * ratios + 25 * ratios**2)]
        if bottom > 0:
            assert ((low <= accepted) & (accepted <= high)).all()
        if top > 0 and bottom > 0:
            assert [low[0], min(high[0], 60)] == pytest.approx(accepted[[0, -1]], abs=0.002)


def test_an_estimate_beyond_a_limit_does_not_make_the_count_certain():
    low, high = count_interval(Estimates(np.array([-12.0, 5, 42]), np.full(3, 20.25), False), 2.0, 0, 30)
    assert (low.tolist(), high.tolist()) == ([0, 0, 27], [3, 14, 30])  # as 12, 9 and 15 make a right triangle


def test_shares_within_one_release_are_covered(tmp_path):
    rows = beside_truth(released(tmp_path, 0), 0, "disease", "zip", interval=0.9, denominator="total")
    share = pl.col("true") / pl.col("true").sum().over("zip")
    assert 0.88 < rows.select(share.fill_nan(None).is_between("rate_low", "rate_high").mean()).item() < 0.98


def test_missing_residuals_are_named(tmp_path):
    result = released(tmp_path, 0)
    max((result.folder / "residuals").iterdir()).write_bytes(b"cut")
    with pytest.raises(InputError, match="is damaged"):
        tallyveil.tabulate(result, area="zip", interval=0.9)
