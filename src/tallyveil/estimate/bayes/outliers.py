"""Detecting outliers in one small table, such as an outbreak, a campus or a hole.

    count[area, cell] = ordinary + excess,    noisy = count + noise

The ordinary count is negative binomial. Its mean is the area's public size, times the cell's rate in the region, times
an effect for the area. The excess has a spike-and-slab prior (Johnstone and Silverman, doi:10.1214/009053604000000030):
it is 0 in most cells, and has a heavy tail in the rest.
"""

from math import lgamma
from typing import NamedTuple

import numpy as np

from tallyveil.arrays import Floats
from tallyveil.jit import kernel

OVER_RELAXATION = 1.5  # plain steps converge slowly
SAMPLE_VALUES, FEWEST_AREAS, STEPS = 5_000, 200, 8  # the size of the sample that fits the model, and its steps
ORDINARY = 2.0  # a count within this many standard deviations is never an outlier
# The variance components: of the area's effect, and of a cell's count in proportion to its mean and to its square.
AREA, OVERDISPERSION, RELATIVE = range(3)


class ExcessPrior(NamedTuple):
    """The prior on excesses, before any table is seen. `Bayes` documents these settings."""

    variances: Floats
    number: float
    scale: float
    hole_share: float
    is_laplace: bool  # whether the noise is Laplace, which stands in for geometric, or Gaussian


class OutlierModel(NamedTuple):
    rates: Floats  # [cell]: people for each unit of size
    components: Floats
    chance: float  # the probability that a count has an excess
    prior: ExcessPrior


def fit_model(noisy: Floats, noise: Floats, sizes: Floats, prior: ExcessPrior) -> OutlierModel:
    """Fit the model by empirical Bayes. `noisy` is [area, cell], and `noise` is each area's noise variance."""
    rates = np.maximum(noisy.sum(axis=0), 0.3 * np.sqrt(noise.sum())) / sizes.sum()
    step = max(1, len(noisy) // max(FEWEST_AREAS, SAMPLE_VALUES // len(rates)))
    sample = noisy[::step].copy(), noise[::step].copy(), sizes[::step].copy()
    trials = noisy.size + 20 * prior.number  # so that in a tiny table, still only 1 count in 20 is unusual
    model = OutlierModel(rates, prior.variances, prior.number / trials, prior)
    for _ in range(STEPS):
        excess, _, (seen, predicted) = excesses(*sample, model)
        model = model._replace(
            components=refitted(model.components, prior.variances, seen, predicted, prior_groups=1),
            chance=(prior.number + noisy.size * float(np.mean(excess != 0))) / trials,
        )
    return model


@kernel
def excesses(noisy: Floats, noise: Floats, sizes: Floats, model: OutlierModel) -> tuple[Floats, Floats, Floats]:
    """Return each count's excess and its surplus, and the variation as [(seen, predicted), component].

    The excess is 0 unless one is more likely than not. The surplus is the residual, if it is above `ORDINARY` standard
    deviations, and otherwise 0.
    """
    excess, surplus, variation = np.zeros(noisy.shape), np.zeros(noisy.shape), np.zeros((2, 3))
    base, weights, own = np.empty(len(model.rates)), np.empty(len(model.rates)), np.empty((2, 3))
    for area in range(len(noisy)):
        for cell in range(len(base)):
            base[cell] = sizes[area] * model.rates[cell]
        worst = _test_area(noisy[area], noise[area], base, model, -1, weights, excess[area], surplus[area], own)
        if worst >= 0:  # an outlier distorts the area's effect, so the cells are tested again without it
            _test_area(noisy[area], noise[area], base, model, worst, weights, excess[area], surplus[area], own)
        variation += own
    return excess, surplus, variation


@kernel
def _test_area(
    noisy: Floats,
    noise: float,
    base: Floats,
    model: OutlierModel,
    left_out: int,
    weights: Floats,
    excess: Floats,
    surplus: Floats,
    variation: Floats,
) -> int:
    """Fill in the last four arrays for one area, and return the cell that is the likeliest outlier, or -1."""
    components, effect, precision, weighted = model.components, 1.0, 0.0, 0.0
    for _ in range(2):
        precision, weighted = 1 / components[AREA], 1 / components[AREA]
        for cell in range(len(base)):
            weights[cell] = 0 if cell == left_out else base[cell] / (noise + _variance(base[cell] * effect, components))
            precision, weighted = precision + weights[cell] * base[cell], weighted + weights[cell] * noisy[cell]
        effect = max(weighted / precision, 0.1 / np.sqrt(precision))
    variation[:], worst, worst_odds = 0, -1, 0.0
    variation[0, AREA], variation[1, AREA] = (
        (weighted / precision - 1) ** 2 / components[AREA],
        1 - 1 / (precision * components[AREA]),
    )
    for cell in range(len(base)):
        # The cell is predicted from the area's other cells alone.
        error = 1 / max(precision - weights[cell] * base[cell], 1 / components[AREA])
        mean = base[cell] * max((weighted - weights[cell] * noisy[cell]) * error, 0.1 * np.sqrt(error))
        variance, log_odds = _variance(mean, components) + base[cell] ** 2 * error, 0.0
        square = (noisy[cell] - mean) ** 2 / (variance + noise)
        if square > ORDINARY**2:
            log_odds = np.log(model.chance / (1 - model.chance))
            log_odds += log_bayes_factor(noisy[cell], noise, mean, variance, model.prior)
        excess[cell] = max(noisy[cell], 0) - mean if log_odds > 0 else 0
        surplus[cell] = max(noisy[cell] - mean, 0) if square > ORDINARY**2 else 0
        if log_odds > worst_odds:
            worst, worst_odds = cell, log_odds
        if log_odds <= 0:
            for component, part in ((OVERDISPERSION, mean), (RELATIVE, mean**2)):
                share = components[component] * part / (variance + noise)
                variation[0, component] += share * square
                variation[1, component] += share
    return worst


@kernel
def _variance(mean: float, components: Floats) -> float:
    return float(mean * (1 + components[OVERDISPERSION] + components[RELATIVE] * mean))


@kernel
def log_bayes_factor(noisy: float, noise: float, mean: float, variance: float, prior: ExcessPrior) -> float:
    """Return the log likelihood ratio of an excess against none. The tail is taken to be much wider than the noise."""
    is_laplace = prior.is_laplace
    if noisy > mean:
        scale = prior.scale + ORDINARY * np.sqrt(variance)
        unusual = (1 - prior.hole_share) * 0.5 * np.sqrt(scale) * (scale + noisy - mean) ** -1.5
    else:
        unusual = (
            prior.hole_share * noise_density(min(noisy, 0), noise, is_laplace) / noise_density(0, noise, is_laplace)
        )
        unusual /= mean + np.sqrt(2 * np.pi * noise)
    return float(np.log((unusual + 1e-300) / (ordinary_density(noisy, noise, mean, variance, is_laplace) + 1e-300)))


@kernel
def ordinary_density(noisy: float, noise: float, mean: float, variance: float, is_laplace: bool) -> float:
    """Return the density of a negative binomial count plus noise. Wide noise lets the sum step over groups."""
    group = max(1.0, np.sqrt(noise) / 4)
    noisy, noise, mean = noisy / group, max(noise / group**2, 0.25), mean / group
    dispersion = max(variance / group**2 / mean, 1.01)
    ratio, shape, reach = 1 - 1 / dispersion, mean / (dispersion - 1), 10 * np.sqrt(noise)
    first, density = int(max(0.0, noisy - reach)), 0.0
    chance = np.exp(
        lgamma(shape + first) - lgamma(shape) - lgamma(first + 1) + first * np.log(ratio) - shape * np.log(dispersion)
    )
    for count in range(first, int(max(noisy, 0) + reach) + 1):
        density += chance * noise_density(noisy - count, noise, is_laplace)
        chance *= ratio * (shape + count) / (count + 1)
    return density / group


@kernel
def noise_density(value: float, variance: float, is_laplace: bool) -> float:
    if is_laplace:
        return float(np.exp(-abs(value) * np.sqrt(2 / variance)) / np.sqrt(2 * variance))
    return float(np.exp(-value * value / (2 * variance)) / np.sqrt(2 * np.pi * variance))


def refitted(variances: Floats, defaults: Floats, seen: Floats, predicted: Floats, prior_groups: float) -> Floats:
    """Take one step of fitting variance components: scale each by the variation seen over the variation predicted.

    This is MacKay's fixed point for the marginal likelihood (doi:10.1162/neco.1992.4.3.415). The default counts as
    `prior_groups` well-measured groups, and so holds wherever the measurements say little. The components (relative,
    overdispersion) add  relative * m^2 + overdispersion * m  to the variance of a count of mean m.
    """
    ratio = (seen + prior_groups) / (predicted + prior_groups * variances / defaults)
    return np.asarray(np.where(np.isfinite(ratio), variances * ratio**OVER_RELAXATION, defaults))
