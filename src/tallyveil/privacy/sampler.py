"""Exact sampling, with no floating point between the random bits and the integer.

This is inversion with lazily drawn bits (Knuth and Yao, 1976). A draw is a sign and a magnitude.
The magnitude is the first j with U < P(J <= j), where U is a
uniform real number whose bits are read only as far as needed to decide. `Sampler.draw` does just
that, and defines the distribution. `bulk.py` is a short cut to the same answers.

Wide noise would need a long table, so there the table picks a bucket of `step` magnitudes, weighted
by the likeliest in it. A magnitude is taken evenly from the bucket, and kept with the ratio of its
own weight to that one. This is rejection sampling, and as exact as the rest.
"""

import math
from bisect import bisect_right
from collections.abc import Iterator
from fractions import Fraction
from functools import lru_cache
from itertools import count

import numpy as np

from tallyveil.arrays import Ints
from tallyveil.privacy.certified import Bounds, cumulative_bounds, exp_bounds
from tallyveil.privacy.noise import Noise

# Raise this with any change to how a key becomes noise: an unfinished release must not be measured anew.
SAMPLER_VERSION = 1

BITS = 63  # of a word's 64; the top one is the sign
MASK = 2**BITS - 1
MAX_BUCKETS = 2**14
TAIL_EXPONENT = 44  # exp(-44) < 2^-63


class Uniform:
    """A uniform number in [0, 1), of which only the first `bits` bits have been drawn."""

    def __init__(self, word: int, more: Iterator[int]) -> None:
        self.value, self.bits, self._more = word & MASK, BITS, more

    def is_below(self, bounds: Bounds) -> bool | None:
        """Whether it is below a number bounded at the same precision, or None if that is not yet clear."""
        return True if self.value < bounds[0] else False if self.value >= bounds[1] else None

    def refine(self) -> None:
        self.value, self.bits = self.value << 64 | next(self._more), self.bits + 64


class Sampler:
    def __init__(self, noise: Noise, buckets: int = MAX_BUCKETS) -> None:
        self.noise = noise
        self.step: int = next(2**n for n in count() if noise.exponent(buckets * 2**n) >= TAIL_EXPONENT)
        self._cumulative = lru_cache(self._bound_cumulative)

    def draw(self, words: Iterator[int]) -> int:
        while True:
            first = next(words)
            negative = first >> BITS
            if self.step == 1:
                magnitude = self._bucket(Uniform(first, words))
                return -magnitude if negative else magnitude
            offset, trial = next(words) % self.step, Uniform(next(words), words)
            start = self._bucket(Uniform(first, words)) * self.step
            magnitude = start + offset
            excess = self.noise.exponent(magnitude) - self.noise.exponent(start)
            # Zero would otherwise come up under both signs.
            if (magnitude or not negative) and _is_below_exp(trial, excess):
                return -magnitude if negative else magnitude

    def thresholds(self) -> Ints:
        """For each j, the last 63-bit prefix that is surely below P(J <= j), and the last that may be."""
        bounds = self._cumulative(BITS)
        return np.array([(low - 1, high - 1) for low, high in bounds], np.int64)

    def squeeze(self) -> tuple[int, int]:
        """(a, b) such that, in bucket j, a trial whose 63 bits are below 2^63 - offset (a + b j) is sure to pass.

        The exponent is convex, so the excess is at most the offset times its mean slope over the bucket,
        which is linear in j. And exp(-x) >= 1 - x.
        """
        if self.step == 1:
            return 0, 0
        first_slope, growth = self.noise.exponent(self.step) / self.step, 2 * self.noise.quadratic * self.step
        return math.ceil(first_slope * 2**BITS), math.ceil(growth * 2**BITS)

    def _bound_cumulative(self, bits: int) -> list[Bounds]:
        # With single magnitudes, halving zero's weight makes up for its being drawn under both signs.
        return cumulative_bounds(self.noise, self.step, self.step == 1, bits)

    def _bucket(self, uniform: Uniform) -> int:
        while True:
            bounds = self._cumulative(uniform.bits)
            bucket = bisect_right(bounds, uniform.value, key=lambda pair: pair[1])
            if bucket < len(bounds) and uniform.is_below(bounds[bucket]):
                return bucket
            uniform.refine()


def _is_below_exp(uniform: Uniform, exponent: Fraction) -> bool:
    while (below := uniform.is_below(exp_bounds(exponent, uniform.bits))) is None:
        uniform.refine()
    return below
