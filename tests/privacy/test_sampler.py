from fractions import Fraction
from itertools import chain, repeat

import mpmath
import numpy as np
import pytest
from scipy import stats

from tallyveil.privacy.bulk import BulkSampler
from tallyveil.privacy.certified import cumulative_bounds, exp_bounds
from tallyveil.privacy.noise import Noise
from tallyveil.privacy.randomness import Randomness, simulation_key
from tallyveil.privacy.sampler import MASK, Sampler

mpmath.mp.prec = 600
ONES = 2**64 - 1
SCALES = [Fraction(2, 5), Fraction(1), Fraction(22, 7), Fraction(90), Fraction(5000), Fraction(10**6, 3)]


def make_noise(family, scale):
    return Noise.gaussian(scale**2) if family == "gaussian" else Noise.geometric(scale)


def real(fraction):
    return mpmath.mpf(fraction.numerator) / fraction.denominator


def draw_many(noise, count, randomness=None):
    sampler = BulkSampler([noise], randomness or Randomness(simulation_key(1)))
    return sampler.draw(range(1), np.arange(count), np.zeros(count, np.int64), np.zeros((1, 1), np.int64))[:, 0]


def p_value(draws, family, scale):
    """Chi-squared, in up to 40 bins of about equal mass, against probabilities worked out here."""
    support = np.arange(-int(20 * scale) - 9, int(20 * scale) + 10)
    weights = np.exp(-0.5 * (support / scale) ** 2 if family == "gaussian" else -np.abs(support) / scale)
    cumulative = np.cumsum(weights) / weights.sum()
    last = np.unique(np.searchsorted(cumulative, np.linspace(0, 1, 41)[1:-1]))
    expected = np.diff(cumulative[last], prepend=0, append=1) * len(draws)
    observed = np.bincount(np.searchsorted(support[last], draws), minlength=len(expected))
    return stats.chisquare(observed, expected).pvalue


@pytest.mark.parametrize("family", ["gaussian", "geometric"])
@pytest.mark.parametrize("scale", SCALES, ids=str)
def test_draws_fit_their_distribution_and_not_one_ten_percent_off(family, scale):
    noise = make_noise(family, scale)
    draws = draw_many(noise, 200_000)
    assert p_value(draws, family, float(scale)) > 1e-3
    assert p_value(draws, family, float(scale) * 1.1) < 1e-12
    assert p_value(draws, family, float(scale) * 0.9) < 1e-12
    assert draws.var() == pytest.approx(noise.variance, rel=0.03)


@pytest.mark.parametrize("family", ["gaussian", "geometric"])
def test_rejection_is_exact_even_with_very_coarse_buckets(family):
    noise = make_noise(family, Fraction(5))
    sampler = Sampler(noise, 16 if family == "gaussian" else 64)
    assert sampler.step == 4
    words = iter(np.random.default_rng(0).integers(0, 2**64, 400_000, np.uint64).tolist())
    draws = np.array([sampler.draw(words) for _ in range(30_000)])
    assert p_value(draws, family, 5.0) > 1e-3
    assert p_value(draws, family, 5.5) < 1e-12


@pytest.mark.parametrize("family", ["gaussian", "geometric"])
@pytest.mark.parametrize("scale", [Fraction(3), Fraction(5000)], ids=str)
def test_the_kernel_gives_what_the_definition_gives(family, scale):
    noise, randomness = make_noise(family, scale), Randomness(simulation_key(2))
    sampler = Sampler(noise)
    by_definition = [sampler.draw(randomness.stream(0, query)) for query in range(5000)]
    assert draw_many(noise, 5000, randomness).tolist() == by_definition


@pytest.mark.parametrize("x", [Fraction(0), Fraction(1, 10**20), Fraction(1, 3), Fraction(1), Fraction(400, 7), 10**9])
@pytest.mark.parametrize("bits", [63, 191])
def test_bounds_on_exp_hold_and_are_tight(x, bits):
    low, high = exp_bounds(Fraction(x), bits)
    assert low <= mpmath.exp(-real(Fraction(x))) * 2**bits <= high <= low + 2


def true_cumulative(noise, step=1, terms=1500):
    weights = [mpmath.exp(-real(noise.exponent(j * step))) for j in range(terms)]
    weights[0] /= 2 if step == 1 else 1
    return np.cumsum(weights) / mpmath.fsum(weights)


@pytest.mark.parametrize("family", ["gaussian", "geometric"])
@pytest.mark.parametrize(("bits", "step"), [(63, 1), (127, 1), (63, 2)])
def test_thresholds_are_certified(family, bits, step):
    noise = make_noise(family, Fraction(22, 7))
    bounds = cumulative_bounds(noise, step, step == 1, bits)
    for (low, high), truth in zip(bounds, true_cumulative(noise, step), strict=False):
        assert low <= truth * 2**bits <= high <= low + 3
    assert bounds[-1][1] == 2**bits


class Scripted:
    """Gives every address the same chosen words, and then zeros."""

    def __init__(self, words):
        self.script = words

    def words(self, nodes, queries, indices):
        first = np.array([*self.script, 0, 0][: len(indices)], np.uint64).view(np.int64)
        return np.tile(first[:, None, None], (1, len(queries), 2))

    def stream(self, node, query):
        return chain(self.script, repeat(0))


def words_of(uniform, count):
    value = int(mpmath.floor(uniform * 2 ** (64 * count - 1)))
    return [value >> 64 * shift & ONES for shift in reversed(range(count))]


@pytest.mark.parametrize("family", ["gaussian", "geometric"])
@pytest.mark.parametrize("magnitude", [0, 1, 7])
@pytest.mark.parametrize("tied_words", [1, 2])
def test_a_tie_is_settled_by_further_bits(family, magnitude, tied_words):
    noise = make_noise(family, Fraction(22, 7))
    edge, nudge = true_cumulative(noise)[magnitude], mpmath.mpf(2) ** (-64 * tied_words - 40)
    below, above = words_of(edge - nudge, tied_words + 1), words_of(edge + nudge, tied_words + 1)
    assert below[:tied_words] == above[:tied_words]
    assert draw_many(noise, 1, Scripted(below))[0] == magnitude
    assert draw_many(noise, 1, Scripted(above))[0] == magnitude + 1
    assert draw_many(noise, 1, Scripted([above[0] + 2**63, *above[1:]]))[0] == -magnitude - 1


@pytest.mark.parametrize("family", ["gaussian", "geometric"])
@pytest.mark.parametrize("depth", [100, 200])
def test_the_tail_goes_on_past_the_table(family, depth):
    noise = make_noise(family, Fraction(22, 7))
    uniform = 1 - mpmath.mpf(2) ** -depth
    expected = int(np.argmax(true_cumulative(noise) > uniform))
    assert expected > len(Sampler(noise).thresholds())
    assert draw_many(noise, 1, Scripted(words_of(uniform, 4)))[0] == expected


@pytest.mark.parametrize("family", ["gaussian", "geometric"])
def test_a_wide_draw_is_kept_or_redrawn_by_an_exact_trial(family):
    noise = make_noise(family, Fraction(10**6))
    sampler = Sampler(noise)
    first, second = (int(sampler.thresholds()[bucket, 0]) for bucket in (900, 5))
    magnitude = 900 * sampler.step + 3
    chance = mpmath.exp(-real(noise.exponent(magnitude) - noise.exponent(900 * sampler.step)))
    kept, refused = (words_of(chance + nudge, 2) for nudge in (-(2.0**-100), 2.0**-100))
    assert kept[0] == refused[0]
    assert draw_many(noise, 1, Scripted([first, 3, *kept]))[0] == magnitude
    assert draw_many(noise, 1, Scripted([first, 3, *refused, second, 1, 0]))[0] == 5 * sampler.step + 1
    minus_zero = [2**63, 0, 0]
    assert draw_many(noise, 1, Scripted([*minus_zero, second, 2, 0]))[0] == 5 * sampler.step + 2
    assert draw_many(noise, 1, Scripted([MASK, 1, 0, 2**63]))[0] > 9 * 10**6


def test_the_table_stays_small_however_wide_the_noise():
    assert len(Sampler(Noise.gaussian(Fraction(10**20))).thresholds()) < 20_000
    assert len(Sampler(Noise.geometric(Fraction(10**9))).thresholds()) < 20_000
