import json

import numpy as np
import peers
import polars as pl
import pytest
from families import random_family
from scipy import stats
from scipy.sparse import csr_array

import tallyveil
from tallyveil.estimate.bayes import model as estimator
from tallyveil.estimate.bayes.effects import Groups, fit_effects
from tallyveil.estimate.bayes.model import is_plausible
from tallyveil.estimate.bayes.posterior import moments, posterior
from tallyveil.estimate.family import Family, Limits, Measured
from tallyveil.estimate.pooling import Pooled
from tallyveil.planning.simulation import simulate
from tallyveil.privacy.mechanism import NoisyMeasurements
from tallyveil.privacy.randomness import simulation_key
from tallyveil.releases.inputs import read_inputs
from tallyveil.study.public import load_study


@pytest.mark.parametrize("prior", [0.01, 0.7, 6, 300])
@pytest.mark.parametrize("variance", [0.01, 4, 200])
@pytest.mark.parametrize("seen", [-3, 2, 40, 500])
def test_moments_agree_with_brute_force(prior, variance, seen):
    n, dispersion = np.arange(3000), 1.7 + 0.03 * prior
    log_weights = stats.nbinom.logpmf(n, prior / (dispersion - 1), 1 / dispersion) - (n - seen) ** 2 / (2 * variance)
    weights = np.exp(log_weights - log_weights.max())
    mean = np.average(n, weights=weights)
    spread = np.average((n - mean) ** 2, weights=weights)
    ours = moments(prior, dispersion, 1 / variance, seen / variance)
    assert ours[0] == pytest.approx(mean, abs=0.01 + 0.04 * spread**0.5)
    assert ours[1] == pytest.approx(spread, rel=0.15, abs=0.01)


def test_a_very_flat_posterior_has_a_positive_mean():
    assert 0 < moments(50_000.0, 110_000.0, 2.5e-13, 1e-8)[0] < 10**7


@pytest.mark.parametrize("seed", range(15))
def test_with_large_counts_and_a_wide_prior_the_posterior_is_least_squares(seed):
    parent, measured, limits, truth = random_family(seed, spread=10)
    lift = 500 * peers.summing_matrix(measured.row_of_cell, len(measured.noisy)).sum(axis=1)[:, None]
    measured, parent = measured._replace(noisy=measured.noisy + lift), parent + 500 * truth.shape[1]
    limits = limits._replace(lower=0 * limits.lower, upper=limits.upper + np.inf)
    family = Family(range(truth.shape[1]), np.arange(len(parent)), parent, measured, limits, False)
    plain = {"outlier_deviations": 4, "sum_weight": 1, "toward_median": 0, "resolving_variance": 1}
    means = posterior(np.full(truth.shape, 500.0), np.full(truth.shape, 500.0), family, is_laplace=False, **plain)
    assert means == pytest.approx(peers.piqp_fit(parent, measured, limits), abs=0.3)


def test_pooling_upward_is_generalised_least_squares(example):
    inputs = read_inputs(load_study(example))
    raw = NoisyMeasurements(inputs.records.truth, inputs.study.schema, inputs.allocation, simulation_key(0))
    tree, total = inputs.study.tree, np.array([0])
    members = np.vstack([tree.members(depth).toarray() for depth in (1, 2, 3)])
    leaves = np.linalg.lstsq(members, np.hstack([raw.read(tree.nodes(depth), total)[0] for depth in (1, 2, 3)]))[0]
    pooled = Pooled(raw, tree, upward=True)
    assert pooled.read(tree.nodes(1), total)[0] == pytest.approx(members[:2] @ leaves)
    covariance = 18 * members[:2] @ np.linalg.inv(members.T @ members) @ members[:2].T
    assert 1 / pooled.precisions(tree.nodes(1))[0] == pytest.approx(np.diag(covariance))


def town(counts, homes):
    """A study of 300 blocks in 15 wards, from counts as [block, group]."""
    block = np.arange(300)
    tables = {"total": 1, "detailed": 2}
    study = {
        "areas": {"levels": ["town", "ward", "block"], "size": "homes"},
        "records": {"count": "count"},
        "attributes": {"group": list(range(counts.shape[1]))},
        "privacy": {"rho": 0.3},
        "measure": {level: {"share": 1, "tables": tables} for level in ("town", "ward", "block")},
    }
    areas = pl.DataFrame({"town": "T", "ward": block // 20, "block": [f"{n:03}" for n in block], "homes": homes})
    where, group = np.indices(counts.shape).reshape(2, -1)
    return study, {
        "areas": areas,
        "records": pl.DataFrame({"block": areas["block"][where], "group": group, "count": counts.ravel()}),
    }


def errors(counts, homes, estimator, folder):
    study, frames = town(counts, homes)
    runs = (
        tallyveil.release(study, folder / f"{estimator}{n}", estimator=estimator, seed=n, **frames) for n in range(4)
    )
    return (
        np.array([tallyveil.tabulate(run, "group", "block")["count"].to_numpy().reshape(counts.shape) for run in runs])
        - counts
    )


@pytest.fixture
def ordinary():
    rng = np.random.default_rng(0)
    homes = rng.poisson(rng.lognormal(2, 1, 300))
    return rng.poisson(homes[:, None] * rng.gamma(2, 0.5, (300, 12)) * 2 / np.arange(1, 13) ** 2.5), homes


def test_bayes_has_less_error_and_less_bias_than_topdown(ordinary, tmp_path):
    bayes, topdown = (errors(*ordinary, name, tmp_path) for name in ("bayes", "topdown"))
    small = ordinary[0].sum(axis=1) < 10
    assert np.abs(bayes).mean() < np.abs(topdown).mean()
    assert np.abs(bayes.sum(axis=2)).mean() < np.abs(topdown.sum(axis=2)).mean()
    assert abs(bayes.sum(axis=2)[:, small].mean()) < 0.5 * topdown.sum(axis=2)[:, small].mean()


def test_a_prison_that_no_public_column_shows_is_found(ordinary, tmp_path):
    counts, homes = ordinary
    counts[7, 11], homes[7] = 900, 1
    assert np.abs(errors(counts, homes, "bayes", tmp_path)[:, 7, 11]).mean() < 12


def test_a_wholly_segregated_town_stays_segregated(tmp_path):
    counts = 40 * np.eye(4, dtype=int)[np.arange(300) % 4]
    bayes, topdown = (errors(counts, np.full(300, 16), name, tmp_path) for name in ("bayes", "topdown"))
    assert bayes[:, counts == 0].mean() < topdown[:, counts == 0].mean()


def test_intervals_cover_the_truth_from_public_files_alone(ordinary, tmp_path):
    study, frames = town(*ordinary)
    hits = []
    for seed in range(3):
        folder = tallyveil.release(study, tmp_path / str(seed), seed=seed, **frames).folder
        zones = frames["areas"].select("block", zone=pl.int_range(300) // 7 + 100)
        for truth, options in (
            (ordinary[0].sum(axis=1), {"area": "block"}),
            (np.add.reduceat(ordinary[0].sum(axis=1), range(0, 300, 7)), {"areas": zones}),
        ):
            table = tallyveil.tabulate(folder, interval=0.9, **options)
            assert table.columns[1:4] == ["count", "low", "high"]
            hits.append(((table["low"] <= truth) & (table["high"] >= truth)).mean())
    assert 0.87 < np.mean(hits[::2]) < 0.97
    assert 0.85 < np.mean(hits[1::2]) < 0.97


@pytest.mark.parametrize("seed", range(4))
def test_noise_in_the_millions_on_an_empty_region_still_gives_counts(tmp_path, seed):
    study = {
        "areas": {"levels": ["block"]},
        "records": {"count": "count"},
        "attributes": {"sex": ["f", "m"]},
        "privacy": {"epsilon": 1e-6, "neighbours": "add-remove"},
        "measure": {"block": {"share": 1, "tables": {"total": 1}}},
    }
    areas, records = pl.DataFrame({"block": ["a", "b"]}), pl.DataFrame({"block": ["a"], "sex": "f", "count": 0})
    result = tallyveil.release(study, tmp_path / "out", areas=areas, records=records, seed=seed)
    assert 0 <= result.counts["count"].sum() < 10**8


def counties(out, epsilon, measure, estimator="bayes"):
    """Twenty large counties and twenty small ones, in 1,000 cells, with their true and their released counts."""
    areas = pl.DataFrame({"state": "S", "county": range(100, 140), "homes": [2000] * 20 + [100] * 20})
    records = areas.join(pl.DataFrame({"kind": np.arange(1000) // 2, "sex": np.arange(1000) % 2}), how="cross")
    records = records.with_columns(
        pl.col("county").cast(str), count=np.random.default_rng(0).poisson(records["homes"] / 400)
    )
    study = {
        "areas": {"levels": ["state", "county"], "size": "homes"},
        "records": {"count": "count"},
        "attributes": {"kind": {"from": 0, "to": 499}, "sex": [0, 1]},
        "privacy": {"epsilon": epsilon},
        "measure": measure,
    }
    result = tallyveil.release(study, out / estimator, areas=areas, records=records, seed=0, estimator=estimator)
    return records.join(result.counts.rename({"count": "released"}), ["county", "kind", "sex"], "left").fill_null(0)


def test_the_long_tails_of_geometric_noise_are_not_taken_for_people(tmp_path):
    """Among 20,000 sums whose noise dwarfs them, some are five standard deviations out. At most one is believed."""
    measure = {"state": {"share": 1000, "tables": {"detailed": 1}}, "county": {"share": 1, "tables": {"kind": 1}}}
    small = counties(tmp_path, 10, measure).filter(homes=100)
    assert small.filter(pl.col("released") > 5).n_unique(["county", "kind"]) <= 1


@pytest.mark.parametrize("epsilon", [10, 30, 60, 80, 100])
def test_slight_noise_does_not_make_the_posterior_run_away(tmp_path, epsilon):
    tables = {"total": 1, "kind": 1, "sex": 1, "detailed": 1}
    measure = {level: {"share": 1, "tables": tables} for level in ("state", "county")}
    ours, theirs = (counties(tmp_path, epsilon, measure, name) for name in ("bayes", "least-squares"))
    error, other = ((each["released"] - each["count"]).abs().sum() for each in (ours, theirs))
    assert error <= 1.3 * other + 0.001 * ours["count"].sum()


def test_a_vast_table_of_mere_noise_does_not_hide_a_runaway_fit():
    """Two groups are measured well, and their 20,000 cells hardly at all."""
    rng, group = np.random.default_rng(0), np.arange(20_000) % 2
    noisy = np.r_[800, 200, rng.normal(0, 1000, 20_000)][:, None]
    precision = np.r_[0.04, 0.04, np.full(20_000, 1e-6)][:, None]
    measured = Measured(np.column_stack([group, 2 + np.arange(20_000)]), noisy, precision, -1)
    limits = Limits(np.zeros((20_000, 1), np.int64), np.full((1, 1), 1000.0), np.full((1, 1), 1000.0))
    family = Family(range(1), np.arange(20_000), np.zeros(0, np.int64), measured, limits, False)
    sound, runaway = (np.where(group, 1000 - first, first)[:, None] / 10_000 for first in (800, 200))
    assert is_plausible(sound, family)
    assert not is_plausible(runaway, family)


def test_a_family_that_diverges_gets_least_squares_and_is_counted_in_private(ordinary, tmp_path, monkeypatch):
    study, frames = town(*ordinary)
    study["plan"] = {"part": 100}

    def fallbacks(name):
        done = tallyveil.release(study, tmp_path / name, seed=0, **frames)
        assert done.counts["count"].sum() == pytest.approx(ordinary[0].sum(), abs=40)
        return json.loads((tmp_path / name / "private/run.json").read_text())["fallbacks"]

    assert fallbacks("sound") == 0
    monkeypatch.setattr(estimator, "posterior", lambda means, *_, **__: means * np.nan)
    assert fallbacks("diverged") == 1 + 1 + 15  # the root, the town's wards, and each ward's blocks


@pytest.mark.parametrize("privacy", [{"rho": 0.5}, {"epsilon": 2}])
@pytest.mark.parametrize("truth", [[(0.2, 1), (0.05, 1), (0.02, 1)], [(0.05, 1), (0.25, 2), (0.002, 0.1)]])
def test_the_fit_recovers_the_variances_of_counts_drawn_from_the_model(privacy, truth, monkeypatch):
    rng, (size, main_effect, cell), wards = np.random.default_rng(0), truth, np.arange(1200)
    homes = np.rint(rng.lognormal(6, 0.7, len(wards)))

    def times_effects(means, variance):
        variances = variance[0] + variance[1] / means
        return means * rng.gamma(1 / variances, variances)

    people = times_effects(homes, size)[:, None]
    jobs, ages = (times_effects(people * shares, main_effect) for shares in ([0.4, 0.3, 0.15, 0.1, 0.05], [0.25] * 4))
    means = (jobs[:, :, None] * ages[:, None, :]).reshape(len(wards), -1)
    counts = rng.poisson(times_effects(means * people / means.sum(axis=1, keepdims=True), cell))
    settings = {
        "areas": {"levels": ["town", "ward"], "size": "homes"},
        "attributes": {"job": list(range(5)), "age": list(range(4))},
        "privacy": {**privacy, "neighbours": "add-remove"},
        "measure": {"ward": {"share": 1, "tables": {"job": 1, "age": 1, "detailed": 2}}},
    }
    areas = pl.DataFrame({"town": 100 + wards // 30, "ward": 10_000 + wards, "homes": homes.astype(int)})
    steps, refitted = [], estimator.refitted
    monkeypatch.setattr(estimator, "refitted", lambda *given: steps.append(refitted(*given)) or steps[-1])
    simulate(load_study(settings, areas), csr_array(counts), tallyveil.Bayes(prior_excesses=0), seed=0)
    # The two components trade off, so compare the variance that they give a typical count of each kind.
    for fitted, true, mean in zip(steps[-1], (size, main_effect, main_effect, cell), (400, 100, 80, 20), strict=True):
        assert 1 + fitted @ [mean, 1] == pytest.approx(1 + np.dot(true, [mean, 1]), rel=0.3)


def test_settings_change_the_counts_and_are_in_the_statement(ordinary, tmp_path):
    study, frames = town(*ordinary)
    named, default, changed = (
        tallyveil.release(study, tmp_path / str(number), estimator=each, seed=0, **frames)
        for number, each in enumerate(["bayes", tallyveil.Bayes(), tallyveil.Bayes(toward_median=0, size=(2, 1))])
    )
    assert named.counts.equals(default.counts)
    assert not named.counts.equals(changed.counts)
    assert default.statement["estimator_settings"] == {}
    assert changed.statement["estimator_settings"] == {"size": [2, 1], "toward_median": 0}


@pytest.mark.parametrize(
    "setting", [{"size": 1}, {"cell": (0.1, -1)}, {"hole_share": 2}, {"sum_weight": "8"}, {"excess_scale": np.nan}]
)
def test_a_setting_out_of_its_range_is_refused_by_name(setting):
    with pytest.raises(tallyveil.InputError, match=next(iter(setting))):
        tallyveil.Bayes(**setting)


def test_under_geometric_noise_a_size_far_from_its_prior_is_reached():
    """The Laplace score is bounded, so steps that ignore how far a residual is would stop short."""
    rows, noisy = np.zeros((1, 1), np.int64), np.array([[150_000.0, 50_000.0]])
    measured = Measured(rows, noisy, np.full((1, 2), 1 / 2000**2), 0)
    groups = Groups(rows, np.array([0, 1]), np.array([0]), np.ones((1, 1), bool), first_interaction=1)
    base, variances = np.full((1, 2), 100_000.0), np.array([[0.5, 1], [0.03, 0.7]])
    fitted = fit_effects(base, np.array([200_000]), measured, groups, variances, 6.0, is_laplace=True, is_sample=False)
    assert fitted.means == pytest.approx(noisy, abs=1000)
