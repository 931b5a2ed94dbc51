"""All that an estimator may learn about the records."""

from dataclasses import dataclass
from typing import Protocol

from tallyveil.arrays import Floats, Histograms, Ints
from tallyveil.study.queries import Queries
from tallyveil.study.rules import Exact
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
        """Answers to distinct queries as [query, node]: 0 where unmeasured, and the same on every reading."""


@dataclass(frozen=True)
class ExactCounts:
    """A table that the study declares public, for every node from the root down to the rule's level."""

    rule: Exact
    counts: Histograms
