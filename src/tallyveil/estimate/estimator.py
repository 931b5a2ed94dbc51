"""The interface between an estimator, which fits and rounds one family, and the sweep, which does the rest."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Executor
from dataclasses import dataclass, fields
from itertools import chain
from typing import ClassVar

import numpy as np

from tallyveil.arrays import Floats, Ints
from tallyveil.estimate.family import Family
from tallyveil.estimate.pooling import Pooled
from tallyveil.estimate.rounding.apportionment import apportion, round_root
from tallyveil.estimate.rounding.controlled import round_controlled
from tallyveil.study.public import PublicStudy
from tallyveil.study.schema import Table, Variable

type Fit = Callable[[Family], Floats]
LARGE_FAMILY, MANY_CELLS = 4000, 400  # cells times children, and cells


@dataclass(frozen=True)
class Estimator(ABC):
    """A method and its settings. It holds nothing about any study, so one object serves every run."""

    name: ClassVar[str]
    pools_upward: ClassVar[bool]

    @property
    def changed_settings(self) -> dict[str, object]:
        """The settings that differ from their defaults, as plain numbers and lists."""
        values = {field.name: (np.asarray(getattr(self, field.name)), field.default) for field in fields(self)}
        return {name: value.tolist() for name, (value, default) in values.items() if (value != default).any()}

    @abstractmethod
    def splitter(self, study: PublicStudy, measurements: Pooled, depths: range, threads: Executor) -> Splitter:
        """Start a run that will fit the levels at these depths."""


class Splitter(ABC):
    """An estimator's state for one run. It shares each parent's counts among its children."""

    totals_first = True
    keeps_sums = True  # whether rounding keeps the nested sums near their estimates, and not only the cells
    is_dense = False  # whether most cells get a fraction of a person, which makes a flow slow

    def __init__(self, study: PublicStudy) -> None:
        self._schema = study.schema
        self.rounding_order: Sequence[Variable] = published_first(study)
        self.fallbacks: set[range] = set()  # the children of each family that the method itself could not fit

    @abstractmethod
    def for_level(self, depth: int, families: Iterator[Family]) -> Fit:
        """Return the function that fits this level's families. Any first few of `families` are a fair sample."""

    def round(self, x: Floats, family: Family) -> Ints:
        is_large = self.keeps_sums and x.size > LARGE_FAMILY and len(x) > MANY_CELLS
        if not len(family.parent) and (is_large or self.is_dense):
            values = [self._schema.grouping(Table("", (each,)))[family.cells] for each in self.rounding_order]
            return round_root(x, family.limits, values, family.totals_first)
        if is_large and self.is_dense:
            return apportion(x, family.parent, family.limits, family.totals_first)
        return round_controlled(x, family.parent, family.limits, family.totals_first, keep_sums=self.keeps_sums)


def published_first(study: PublicStudy) -> list[Variable]:
    """Order the variables by the published tables, smallest first, so that rounding keeps the sums people read."""
    tables = sorted(map(study.schema.table, study.settings.publish.tables), key=lambda table: table.size)
    variables = (sorted(table.variables, key=lambda v: len(v.labels)) for table in (*tables, study.schema.detailed))
    return list(dict.fromkeys(chain.from_iterable(variables)))
