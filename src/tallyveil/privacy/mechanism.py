"""The only place where true counts and noise meet."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np

from tallyveil.arrays import Floats, Histograms, Ints
from tallyveil.privacy.allocation import Allocation
from tallyveil.privacy.bulk import NO_NOISE, BulkSampler
from tallyveil.privacy.noise import Noise
from tallyveil.privacy.randomness import Randomness
from tallyveil.privacy.sampler import MAX_BUCKETS
from tallyveil.study.groupings import Queries, SparseCounts
from tallyveil.study.schema import Schema

FEW_BUCKETS = 2**9


def with_noise(answers: Sequence[Ints], noises: Sequence[Noise], key: bytes) -> list[Ints]:
    """Each array of whole numbers, as [..., area], plus its own kind of noise. The key must measure nothing else."""
    # A short table is quicker to certify and slower to draw from. The distribution is the same.
    buckets = min(max(FEW_BUCKETS, *(own.size // 2 for own in answers)), MAX_BUCKETS)
    sampler, noisy, first = BulkSampler(noises, Randomness(key), buckets), [], 0
    for number, own in enumerate(answers):
        areas = own.shape[-1]
        queries, choice = first + np.arange(own.size // areas), np.full((1, areas), number)
        noisy.append(own + sampler.draw(range(areas), queries, np.zeros_like(queries), choice).reshape(own.shape))
        first += len(queries)
    return noisy


class NoisyMeasurements:
    """Every cell of every allocated table at every node, plus its own noise, computed when read.

    The key fixes all the answers at once, so a reader that chooses what to read from what it has
    already seen learns no more than one that reads everything.
    """

    def __init__(self, truth: Histograms, schema: Schema, allocation: Allocation, key: bytes) -> None:
        self.tables = allocation.tables
        self._truth, self._schema, self._allocation, self._key = truth, schema, allocation, key
        self._counts, self._tree = SparseCounts.of(truth), allocation.tree
        profiles = allocation.noises()
        self._noises = list(dict.fromkeys(noise for profile in profiles for noise in profile if noise))
        numbers = [[self._noises.index(noise) if noise else NO_NOISE for noise in profile] for profile in profiles]
        self._noise_number = np.array(numbers, np.int64).T  # [table, profile]
        self._variance = np.array([*(noise.variance for noise in self._noises), np.inf])[self._noise_number]

    @cached_property
    def queries(self) -> Queries:
        return Queries.of_tables(self._schema, self.tables)

    def variances(self, nodes: range) -> Floats:
        return self._variance.take(self._profiles(nodes), axis=1)

    def read(self, nodes: range, queries: Ints) -> Ints:
        # A part holds only some of the people of the nodes above it. Their noise on that count would be a second use.
        if nodes.start < self._tree.first_whole:
            raise AssertionError("A part cannot answer for a node that reaches beyond it.")
        choice = self._noise_number.take(self._profiles(nodes), axis=1)
        tables = self.queries.grouping_of(queries)
        answers = self.queries.answer(self._counts, self._tree.edges(nodes, self._tree.finest), queries)
        answers += self._sampler.draw(self._tree.addresses(nodes), queries, tables, choice)
        if (choice == NO_NOISE).any():
            answers *= (choice != NO_NOISE)[tables]  # a table with no budget has no noise, and must show nothing
        return answers

    def part(self, leaves: range) -> NoisyMeasurements:
        truth = self._truth[leaves.start : leaves.stop]
        return NoisyMeasurements(truth, self._schema, self._allocation.part(leaves), self._key)

    @cached_property
    def _sampler(self) -> BulkSampler:
        return BulkSampler(self._noises, Randomness(self._key))

    def _profiles(self, nodes: range) -> Ints:
        return self._allocation.profile_of_node[nodes.start : nodes.stop]
