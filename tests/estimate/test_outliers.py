"""The model of ordinary counts and excesses, and what a release keeps by it."""

import numpy as np
import polars as pl
import pytest
from scipy import stats

import tallyveil
from tallyveil.estimate.bayes.outliers import ExcessPrior, excesses, fit_model, ordinary_density
from tallyveil.estimate.bayes.prior import Prior
from tallyveil.study.public import load_study

GAUSSIAN = ExcessPrior(np.array([0.5, 0.7, 0.1]), number=10.0, scale=10.0, hole_share=0.25, is_laplace=False)


def drawn(seed, components, outbreaks, noise):
    """3,000 areas by 6 cells, from the model itself."""
    rng, (area, overdispersion, relative) = np.random.default_rng(seed), components
    sizes = rng.lognormal(0, 0.7, 3000)
    means = np.outer(sizes * rng.gamma(1 / area, area, 3000), [60, 40, 20, 10, 1, 0.2])
    dispersion = 1 + overdispersion + relative * means
    counts = rng.negative_binomial(means / (dispersion - 1), 1 / dispersion)
    counts[:outbreaks, -1] += 30
    return counts + noise.rvs(counts.shape, random_state=rng), np.full(3000, noise.var()), sizes


@pytest.mark.parametrize("components", [(0.3, 2.0, 0.02), (0.05, 1.0, 0.1)])
def test_the_fit_recovers_the_variance_components(components):
    fits = [fit_model(*drawn(seed, components, 0, stats.norm(0, 2)), GAUSSIAN) for seed in range(6)]
    assert np.mean([fit.components for fit in fits], axis=0) == pytest.approx(components, rel=0.35, abs=0.025)
    assert np.mean([fit.rates for fit in fits], axis=0) == pytest.approx([60, 40, 20, 10, 1, 0.2], rel=0.1)


@pytest.mark.parametrize("outbreaks", [0, 10, 60])
@pytest.mark.parametrize("noise", [stats.norm(0, 3), stats.laplace(0, 2)], ids=["Gaussian", "Laplace"])
def test_outbreaks_are_found_at_their_size_and_few_are_invented(noise, outbreaks):
    measured = drawn(0, (0.1, 0.5, 0.05), outbreaks, noise)
    excess = excesses(*measured, fit_model(*measured, GAUSSIAN._replace(is_laplace=noise.dist.name == "laplace")))[0]
    assert excess[:outbreaks, -1].sum() == pytest.approx(30 * outbreaks, rel=0.15)
    assert np.count_nonzero(excess[outbreaks:]) <= 3 + outbreaks / 5


@pytest.mark.parametrize("noise", [stats.norm(0, 1.5), stats.norm(0, 4), stats.laplace(0, 2.5)])
@pytest.mark.parametrize(("noisy", "mean", "variance"), [(14, 0.3, 0.6), (-6, 2, 5), (20, 90, 900), (300, 200, 1500)])
def test_the_ordinary_density_is_a_convolution(noise, noisy, mean, variance):
    counts = np.arange(2000)
    wanted = stats.nbinom.pmf(counts, mean**2 / (variance - mean), mean / variance) @ noise.pdf(noisy - counts)
    found = ordinary_density(float(noisy), noise.var(), float(mean), float(variance), noise.dist.name == "laplace")
    assert found == pytest.approx(wanted, rel=0.01)


@pytest.mark.parametrize("budget", [{"rho": 0.1}, {"epsilon": 1.0}])
@pytest.mark.parametrize("plan", [{}, {"part": 50}], ids=["whole", "in parts"])
def test_a_release_keeps_an_outbreak_that_no_single_cell_shows(tmp_path, budget, plan):
    areas = pl.DataFrame({"town": np.arange(200) // 10, "ward": np.arange(200)})
    tables, kept = {"germ": 2, "detailed": 1}, []
    study = {
        "areas": {"levels": ["town", "ward"]},
        "records": {"count": "n"},
        "attributes": {"germ": [0, 1, 2], "age": list(range(8))},
        "privacy": {**budget, "neighbours": "add-remove"},
        "measure": {"town": {"share": 1, "tables": tables}, "ward": {"share": 2, "tables": tables}},
        "plan": plan,
    }
    for seed in range(4):
        counts = np.random.default_rng(seed).poisson(np.broadcast_to([[6], [1], [0.03]], (200, 3, 8)))
        counts[[17, 140], 2] += 3
        cells = dict(zip(("ward", "germ", "age"), np.nonzero(counts), strict=True))
        records = pl.DataFrame({**cells, "n": counts[counts > 0]})
        done = tallyveil.release(study, tmp_path / str(seed), areas=areas, records=records, seed=seed)
        rows = tallyveil.tabulate(done, "germ", "ward").filter(pl.col("ward").is_in(["17", "140"]), germ=2)
        kept.append(rows["count"].sum() / counts[[17, 140], 2].sum())
    assert 0.8 < np.mean(kept) < 1.15


def test_an_outbreak_among_children_keeps_its_germ_though_it_is_clearer_by_age(tmp_path):
    areas = pl.DataFrame({"town": np.arange(200) // 10, "ward": np.arange(200)})
    tables = {"age": 3, "germ": 2, "detailed": 0.01}
    study = {
        "areas": {"levels": ["town", "ward"]},
        "records": {"count": "n"},
        "attributes": {"germ": [0, 1, 2], "age": [0, 1, 2, 3]},
        "privacy": {"epsilon": 0.8, "neighbours": "add-remove"},
        "measure": {"town": {"share": 1, "tables": tables}, "ward": {"share": 2, "tables": tables}},
    }
    counts, kept = np.random.default_rng(0).poisson(np.broadcast_to([[5], [1], [0.03]], (200, 3, 4))), []
    counts[17, 2] = [45, 0, 0, 0]
    cells = dict(zip(("ward", "germ", "age"), np.nonzero(counts), strict=True))
    records = pl.DataFrame({**cells, "n": counts[counts > 0]})
    for seed in range(5):
        done = tallyveil.release(study, tmp_path / str(seed), areas=areas, records=records, seed=seed)
        kept.append(tallyveil.tabulate(done, "germ", "ward").filter(ward="17", germ=2)["count"].item())
    assert 33 < np.mean(kept) < 52


def test_an_area_is_judged_by_its_homes_and_not_by_its_facilities():
    areas = pl.DataFrame({"ward": ["a", "b", "c"], "homes": [500, 20, 80], "prisons": [0, 1, 0]})
    settings = {
        "areas": {"levels": ["ward"], "size": "homes"},
        "attributes": {"residence": ["home", "prison", "jail"]},
        "bounds": [{"where": {"residence": ["prison", "jail"]}, "per": "prisons"}],
        "privacy": {"rho": 1},
    }
    study = load_study(settings, areas)
    assert Prior(study, [study.schema.detailed]).sizes(study.tree.nodes(1)).tolist() == [500, 20, 80]
