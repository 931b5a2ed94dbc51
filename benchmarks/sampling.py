"""Exact sampling beside OpenDP's, on one core.

python benchmarks/sampling.py
"""

import time
from fractions import Fraction

import numpy as np
import opendp.prelude as dp

from tallyveil.privacy.bulk import BulkSampler
from tallyveil.privacy.noise import Noise
from tallyveil.privacy.randomness import Randomness, fresh_key

TARGET = 1000
NODES, QUERIES, THEIR_BATCH = 128, 256, 20_000


def rate(draw, size):
    """Draws a CPU second, over one second after a warm-up."""
    draw(0)
    start, calls = time.process_time(), 0
    while (spent := time.process_time() - start) < 1:
        calls += 1
        draw(calls)
    return calls * size / spent


def ours(noise):
    """The clock includes forming and encrypting each address, and the slow path."""
    sampler, queries = BulkSampler([noise], Randomness(fresh_key())), np.arange(QUERIES)
    kinds, choice = np.zeros(QUERIES, np.int64), np.zeros((1, NODES), np.int64)
    return rate(lambda n: sampler.draw(range(n * NODES, (n + 1) * NODES), queries, kinds, choice), NODES * QUERIES)


def theirs(make, distance, scale):
    mechanism = make(dp.vector_domain(dp.atom_domain(T="i64")), distance(T="i64"), float(scale))
    zeros = np.zeros(THEIR_BATCH, np.int64)
    return rate(lambda _: mechanism(zeros), THEIR_BATCH)


def main():
    dp.enable_features("contrib")
    print(f"{'noise':32}{'tallyveil':>12}{'OpenDP':>12}{'ratio':>8}   (million draws a second; target {TARGET})")
    for scale in map(Fraction, (1, 5, 100, 100_000)):
        for name, noise, peer in (
            ("Gaussian, sigma", Noise.gaussian(scale**2), (dp.m.make_gaussian, dp.l2_distance)),
            ("geometric, scale", Noise.geometric(scale), (dp.m.make_laplace, dp.l1_distance)),
        ):
            mine, other = ours(noise), theirs(*peer, scale)
            print(f"{f'{name} {scale}':32}{mine / 1e6:12.1f}{other / 1e6:12.3f}{mine / other:8.0f}")


if __name__ == "__main__":
    main()
