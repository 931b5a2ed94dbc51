"""Exact sampling, with no floating point between the random bits and the integer.

A draw is a sign and a magnitude. The magnitude is the first j with U < P(J <= j), where U is a
uniform real number whose bits are read only as far as needed to decide. `Sampler.draw` does just
that, and defines the distribution. `bulk.py` is a short cut to the same answers.

Wide noise would need a long table, so there the table picks a bucket of `step` magnitudes, weighted
by the likeliest in it. A magnitude is taken evenly from the bucket, and kept with the ratio of its
own weight to that one. This is rejection sampling, and as exact as the rest.

Rigorous bounds on irrational probabilities, in integer arithmetic.

A number x is held as integers (low, high) with low <= x * 2^bits <= high. Every operation rounds
low down and high up, so the bounds hold at any precision, and more bits only bring them closer.
"""

import math
from bisect import bisect_right
from collections.abc import Iterator
from fractions import Fraction
from functools import lru_cache
from itertools import accumulate, count

import numpy as np

from tallyveil.arrays import Ints
from tallyveil.privacy.noise import Noise

# Raise this with any change to how a key becomes noise: an unfinished release must not be measured anew.
SAMPLER_VERSION = 1

BITS = 63  # of a word's 64; the top one is the sign
MASK = 2**BITS - 1
MAX_BUCKETS = 2**14
TAIL_EXPONENT = 44  # exp(-44) < 2^-63


type Bounds = tuple[int, int]


def exp_bounds(x: Fraction, bits: int) -> Bounds:
    """Bounds on exp(-x), for x >= 0."""
    if x >= bits:
        return 0, 1
    halvings = math.floor(x).bit_length()
    numerator, denominator, guard = x.numerator, x.denominator << halvings, halvings + 32
    one = 1 << bits + guard
    # Sum the series of exp(x / 2^halvings). That exponent is below 1, so the last term exceeds all those left out.
    low = high = term_low = term_high = one
    order = 0
    while term_high > 1:
        order += 1
        term_low = term_low * numerator // (denominator * order)
        term_high = _divide_up(term_high * numerator, denominator * order)
        low, high = low + term_low, high + term_high
    bounds = one * one // (high + term_high), _divide_up(one * one, low)
    for _ in range(halvings):
        bounds = _multiply(bounds, bounds, bits + guard)
    return bounds[0] >> guard, _divide_up(bounds[1], 1 << guard)


def cumulative_bounds(noise: Noise, step: int, zero_halved: bool, bits: int) -> list[Bounds]:
    """Bounds on P(J <= j) for j = 0, 1, ..., where J has weights w(j) = exp(-noise.exponent(j * step)).

    The list stops where the tail is too small to tell from nothing at this precision.
    """
    working = bits + 64
    one = 1 << working
    weight, ratio = (one, one), exp_bounds(noise.exponent(step), working)
    shrink = exp_bounds(2 * noise.quadratic * step**2, working)
    weights = [(one // 2, one // 2) if zero_halved else weight]
    while True:
        weight = _multiply(weight, ratio, working)
        ratio = _multiply(ratio, shrink, working)
        # The ratios never rise, so what is left is below a geometric series.
        tail = _divide_up(weight[1] * one, one - ratio[1])
        if tail < one >> bits:
            break
        weights.append(weight)
    lows, highs = (list(accumulate(side)) for side in zip(*weights, strict=True))
    return [
        ((low << bits) // (highs[-1] + tail), min(_divide_up(high << bits, lows[-1]), 1 << bits))
        for low, high in zip(lows, highs, strict=True)
    ]


def _multiply(left: Bounds, right: Bounds, bits: int) -> Bounds:
    return left[0] * right[0] >> bits, -(-left[1] * right[1] >> bits)


def _divide_up(numerator: int, denominator: int) -> int:
    return -(-numerator // denominator)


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
        # With single magnitudes, halving zero's weight lets a fair sign give each integer its due.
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
