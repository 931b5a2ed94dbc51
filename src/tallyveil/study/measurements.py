"""All that an estimator may learn about the records."""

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
        """The noise's variance as [table, node]: infinite where the node does not measure the table."""

    def read(self, nodes: range, queries: Ints) -> Ints:
        """One level's answers to distinct queries as [query, node]: 0 where unmeasured, and the same each time."""

    def part(self, leaves: range) -> Measurements:
        """The same answers, for the nodes as `Tree.part` numbers them."""
