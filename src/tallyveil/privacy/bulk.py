"""Many draws at once.

The kernel settles a draw only when its first words leave no doubt about what `Sampler.draw` would
return. A tie with a threshold, the tail and a doubtful trial all go to `Sampler.draw` itself.
"""

from collections.abc import Sequence
from functools import lru_cache

import numpy as np
from numpy.typing import NDArray

from tallyveil.arrays import Ints
from tallyveil.jit import kernel
from tallyveil.privacy.noise import Noise
from tallyveil.privacy.randomness import Randomness
from tallyveil.privacy.sampler import BITS, MASK, MAX_BUCKETS, Sampler

GUIDE_BITS = 12
UNDECIDED = -(2**63)
NO_NOISE = -1

_sampler = lru_cache(256)(Sampler)  # a table is slow to certify, and every part of a study needs the same ones


class BulkSampler:
    def __init__(self, noises: Sequence[Noise], randomness: Randomness, buckets: int = MAX_BUCKETS) -> None:
        self._randomness = randomness
        self._samplers = [_sampler(noise, buckets) for noise in noises]
        tables = [sampler.thresholds() for sampler in self._samplers]
        starts = np.cumsum([0, *map(len, tables)])
        prefixes = np.arange(2**GUIDE_BITS) << BITS - GUIDE_BITS
        self._thresholds = np.concatenate([np.empty((0, 2), np.int64), *tables])
        # For each run of prefixes, the first threshold worth comparing with.
        self._guides = np.empty((len(tables), len(prefixes)), np.uint16)
        self._shapes = np.empty((len(tables), 4), np.int64)
        for number, (sampler, table) in enumerate(zip(self._samplers, tables, strict=True)):
            self._guides[number] = np.searchsorted(table[:, 1], prefixes)
            self._shapes[number] = starts[number], sampler.step, *sampler.squeeze()
        self._words = range(3 if any(sampler.step > 1 for sampler in self._samplers) else 1)

    def draw(self, nodes: range, queries: Ints, kinds: Ints, choice: Ints) -> Ints:
        """The noise at each [query, node], of the distribution numbered `choice[kinds[query], node]`."""
        words = self._randomness.words(nodes, queries, self._words)
        skip = nodes.start % 2
        draws, undecided = _settle(words, skip, kinds, choice, self._shapes, self._guides, self._thresholds)
        for row, column in np.argwhere(draws == UNDECIDED) if undecided else ():
            stream = self._randomness.stream(nodes[column], queries[row])
            draws[row, column] = self._samplers[choice[kinds[row], column]].draw(stream)
        return draws


@kernel
def _settle(
    words: Ints, skip: int, kinds: Ints, choice: Ints, shapes: Ints, guides: NDArray[np.uint16], thresholds: Ints
) -> tuple[Ints, int]:
    draws = np.empty((len(kinds), choice.shape[1]), np.int64)
    undecided = 0
    for row in range(len(kinds)):
        samplers = choice[kinds[row]]
        for column in range(len(samplers)):
            sampler = samplers[column]
            if sampler == NO_NOISE:
                draws[row, column] = 0
                continue
            word = words[0, row, skip + column]
            prefix, sign = word & MASK, word >> BITS  # the sign is 0 or -1
            start, step = shapes[sampler, 0], shapes[sampler, 1]
            bucket = np.int64(guides[sampler, prefix >> BITS - GUIDE_BITS])
            while prefix > thresholds[start + bucket, 1]:
                bucket += 1
            magnitude, settled = bucket, prefix <= thresholds[start + bucket, 0]
            if step > 1:
                offset, trial = words[1, row, skip + column] & step - 1, words[2, row, skip + column] & MASK
                magnitude = bucket * step + offset
                passes = trial <= MASK - offset * (shapes[sampler, 2] + shapes[sampler, 3] * bucket)
                settled = settled and passes and magnitude > 0
            draws[row, column] = (magnitude ^ sign) - sign if settled else UNDECIDED
            undecided += not settled
    return draws, undecided
