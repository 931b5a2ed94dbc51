"""The interface to noisy measurements, through which an estimator learns about the records."""

from typing import Protocol

from tallyveil.arrays import Floats, Ints
from tallyveil.study.groupings import Queries
from tallyveil.study.schema import Table


class Measurements(Protocol):
    """Noisy answers for every node and every cell of the measured tables."""

    @property
    def tables(self) -> tuple[Table, ...]: ...

    @property
    def queries(self) -> Queries:
        """The cells of `tables`, numbered table by table."""

    def variances(self, nodes: range) -> Floats:
        """Return the noise variance as [table, node]. It is infinite where a node does not measure a table."""

    def read(self, nodes: range, queries: Ints) -> Ints:
        """Answer distinct queries at one level as [query, node], with 0 where unmeasured. Answers never change."""

    def part(self, leaves: range) -> Measurements:
        """Return the same measurements, with the nodes numbered as in `Tree.part`."""
