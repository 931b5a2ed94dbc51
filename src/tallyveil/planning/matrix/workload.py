"""Workloads: lists of Kronecker products, with one small matrix for each attribute. None is ever written out whole."""

import math
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property, reduce
from itertools import combinations
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray
from scipy.sparse import csr_array

from tallyveil.arrays import Floats, Ints
from tallyveil.errors import InputError
from tallyveil.study.schema import Schema, Variable

MOST_VALUES, MOST_QUERIES, VALUES_AT_ONCE = 4096, 50_000_000, 2**22


@dataclass(frozen=True)
class Factor:
    """Queries on one attribute. They are held as weights on its running totals, of which a range needs only two."""

    on_running: csr_array[np.float64, tuple[int, int]]  # [query, value + 1]
    labels: list[pl.Series]
    absolute_sums: Floats  # of each column

    @staticmethod
    def of_matrix(matrix: Floats, labels: list[pl.Series]) -> Factor:
        return Factor(csr_array(-np.diff(matrix, prepend=0, append=0)), labels, abs(matrix).sum(axis=0))

    @staticmethod
    def of_ranges(first: Ints, last: Ints, values: int, labels: list[pl.Series]) -> Factor:
        ends = np.column_stack([first, last + 1]).ravel()
        weights = csr_array(
            (np.tile([-1.0, 1.0], len(first)), ends, np.arange(0, len(ends) + 1, 2)), (len(first), values + 1)
        )
        return Factor(weights, labels, -np.cumsum(weights.sum(axis=0), dtype=float)[:-1])

    def __len__(self) -> int:
        return self.on_running.shape[0]

    @cached_property
    def gram(self) -> Floats:
        """The Gram matrix W'W."""
        inner = (self.on_running.T @ self.on_running).toarray()
        return np.asarray(inner[::-1, ::-1].cumsum(axis=0).cumsum(axis=1)[::-1, ::-1][1:, 1:])

    def __matmul__(self, values: Floats) -> Floats:
        return np.asarray(self.on_running @ np.vstack([np.zeros_like(values[:1]), values.cumsum(axis=0)]))

    def variances(self, covariance: Floats) -> Floats:
        """Return each query's variance, if the values have this covariance."""
        running, step = np.pad(covariance.cumsum(axis=0).cumsum(axis=1), (1, 0)), 1 + VALUES_AT_ONCE // len(covariance)
        parts = (self.on_running[at : at + step] for at in range(0, len(self), step))
        return np.concatenate([part.multiply(part @ running).sum(axis=1) for part in parts])


@dataclass(frozen=True)
class Term:
    name: str
    factors: tuple[Factor, ...]

    @property
    def queries(self) -> int:
        return math.prod(map(len, self.factors))

    def labels(self) -> pl.DataFrame:
        positions = np.unravel_index(np.arange(self.queries), tuple(map(len, self.factors)))
        columns = [
            label.gather(at) for factor, at in zip(self.factors, positions, strict=True) for label in factor.labels
        ]
        return pl.DataFrame([pl.repeat(self.name, self.queries, eager=True).alias("table"), *columns])


@dataclass(frozen=True)
class Workload:
    shape: tuple[int, ...]
    terms: list[Term]

    @property
    def queries(self) -> int:
        return sum(term.queries for term in self.terms)

    def sensitivity(self, power: int) -> float:
        """Return the add-remove sensitivity: the largest column's L1 norm, or the square of its L2 norm."""
        each = ([f.absolute_sums if power == 1 else f.gram.diagonal() for f in term.factors] for term in self.terms)
        return float(np.max(sum(outer([own[:1] if (own == own[0]).all() else own for own in norms]) for norms in each)))

    def answers(self, counts: Floats) -> Floats:
        """Return the answers as [query, area], given counts as [*shape, area]."""
        parts = (along_each(term.factors, counts) for term in self.terms)
        return np.vstack([part.reshape(-1, counts.shape[-1]) for part in parts])


def outer(vectors: Sequence[NDArray[Any]]) -> NDArray[Any]:
    return reduce(np.multiply.outer, vectors)


def along_each(matrices: Iterable[Any], tensor: NDArray[Any]) -> NDArray[Any]:
    """Multiply by the Kronecker product of one matrix for each leading axis. Later axes are left alone."""
    for axis, matrix in enumerate(matrices):
        front = np.moveaxis(tensor, axis, 0)
        result = matrix @ front.reshape(len(front), -1)
        tensor = np.moveaxis(result.reshape(-1, *front.shape[1:]), 0, axis)
    return tensor


def parse_workload(schema: Schema, names: Sequence[str]) -> Workload:
    """Each name is "2-way" or the like, or a table in which an attribute may also be prefix(NAME) or range(NAME)."""
    for each in schema.attributes:
        if len(each.labels) > MOST_VALUES:
            raise InputError(f"{each.name} has {len(each.labels):,} values. The limit here is {MOST_VALUES:,}.")
    every, spelled = [attribute.name for attribute in schema.attributes], list[str]()
    for name in names:
        if ways := re.fullmatch(r"(\d+)-way", name):
            for size in range(min(int(ways[1]), len(every)) + 1):
                spelled += ["*".join(own) or "total" for own in combinations(every, size)]
        else:
            spelled.append("*".join(every) if name == "detailed" else name)
    workload = Workload(schema.detailed.shape, [_term(schema, name) for name in dict.fromkeys(spelled)])
    if not 0 < workload.queries <= MOST_QUERIES:
        raise InputError(f"The workload has {workload.queries:,} queries, and must have from 1 to {MOST_QUERIES:,}.")
    return workload


def given_workload(matrix: Floats, names: pl.Series) -> Workload:
    """Return the workload for an explicit matrix of [query, cell]."""
    if matrix.shape[1] > MOST_VALUES or not matrix.any():
        raise InputError(f"A given matrix must have up to {MOST_VALUES:,} columns, and a weight that is not 0.")
    if not 1e-15 <= abs(matrix[matrix != 0]).min() <= abs(matrix).max() <= 1e15:
        raise InputError("Each weight of a given matrix must be 0, or from 1e-15 to 1e15 in size.")
    return Workload(matrix.shape[1:], [Term("given", (Factor.of_matrix(matrix, [names]),))])


def _term(schema: Schema, name: str) -> Term:
    factors: dict[int, Factor] = {}
    for part in [] if name == "total" else map(str.strip, name.split("*")):
        form = re.fullmatch(r"(prefix|range)\((.+)\)", part)
        variable = schema.variable(form[2].strip() if form else part)
        if variable.axis in factors:
            raise InputError(f'"{name}" uses {schema.attributes[variable.axis].name} twice.')
        if form and variable not in schema.attributes:
            raise InputError(f'"{part}" needs an attribute, and {variable.name} is a recode.')
        factors[variable.axis] = _ranges(variable, form[1]) if form else _groups(variable)
    totals = (Factor.of_matrix(np.ones((1, size)), []) for size in schema.detailed.shape)
    return Term(name, tuple(factors.get(axis, total) for axis, total in enumerate(totals)))


def _groups(variable: Variable) -> Factor:
    return Factor.of_matrix(
        1.0 * (np.arange(len(variable.labels))[:, None] == variable.label_of_value), [variable.series]
    )


def _ranges(variable: Variable, form: str) -> Factor:
    size = len(variable.labels)
    first, last = (np.zeros(size, np.int64), np.arange(size)) if form == "prefix" else np.triu_indices(size)
    labels = [variable.series.gather(at).alias(f"{variable.name}_{end}") for end, at in (("from", first), ("to", last))]
    return Factor.of_ranges(first, last, size, labels)
