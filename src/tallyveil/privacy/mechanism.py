"""The only place where true counts and noise meet."""

import numpy as np

from tallyveil.arrays import Floats, Histograms, Ints
from tallyveil.privacy.allocation import Allocation
from tallyveil.privacy.bulk import NO_NOISE, BulkSampler
from tallyveil.privacy.randomness import Randomness
from tallyveil.study.queries import Counts, Queries
from tallyveil.study.schema import Schema


class NoisyMeasurements:
    """Every cell of every allocated table at every node, plus its own noise, computed when read.

    The key fixes all the answers at once, so a reader that chooses what to read from what it has
    already seen learns no more than one that reads everything.
    """

    def __init__(self, truth: Histograms, schema: Schema, allocation: Allocation, key: bytes) -> None:
        self.tables = allocation.tables
        self.queries = Queries.of_tables(schema, self.tables)
        self._truth = Counts.of(allocation.tree.sum_upward(truth))
        self._profile_of_node = allocation.profile_of_node
        profiles = allocation.noises()
        noises = list(dict.fromkeys(noise for profile in profiles for noise in profile if noise))
        self._sampler = BulkSampler(noises, Randomness(key))
        numbers = [[noises.index(noise) if noise else NO_NOISE for noise in profile] for profile in profiles]
        self._noise_number = np.array(numbers, np.int64).T  # [table, profile]
        self._variance = np.array([*(noise.variance for noise in noises), np.inf])[self._noise_number]

    def variances(self, nodes: range) -> Floats:
        return self._variance.take(self._profile_of_node[nodes.start : nodes.stop], axis=1)

    def read(self, nodes: range, queries: Ints) -> Ints:
        choice = self._noise_number.take(self._profile_of_node[nodes.start : nodes.stop], axis=1)
        tables = self.queries.grouping_of(queries)
        answers = self.queries.answer(self._truth, nodes, queries)
        answers += self._sampler.draw(nodes, queries, tables, choice)
        answers *= (choice != NO_NOISE)[tables]  # a table with no budget has no noise, and must show nothing
        return answers
