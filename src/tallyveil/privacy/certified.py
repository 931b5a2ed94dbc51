"""Rigorous bounds on irrational probabilities, in integer arithmetic.

A number x is held as integers (low, high) with low <= x * 2^bits <= high. Every operation rounds
low down and high up, so the bounds hold at any precision, and more bits only bring them closer.
"""

import math
from fractions import Fraction
from itertools import accumulate

from tallyveil.privacy.noise import Noise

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
