"""Strategies, which are the queries that get measured. Their weights are integers, as integer noise requires."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from fractions import Fraction
from functools import cached_property
from typing import NamedTuple, Protocol

import numpy as np

from tallyveil.arrays import Floats, Ints
from tallyveil.planning.matrix.workload import Factor, Workload, along_each, outer
from tallyveil.privacy.accounting import PrivacyLoss
from tallyveil.privacy.noise import Noise

PROBES = 3


class Part(NamedTuple):
    """A Kronecker product, and its share of the budget."""

    matrices: Sequence[Ints]
    share: Fraction

    def sensitivity(self, power: int) -> int:
        """Return the add-remove sensitivity: the largest column's L1 norm, or the square of its L2 norm."""
        return math.prod(int((abs(matrix) ** power).sum(axis=0).max()) for matrix in self.matrices)

    def noise(self, budget: PrivacyLoss) -> Noise:
        """Return the noise for this part.

        A replacement subtracts one column from another, and the budget allows for twice the sensitivity. That is enough
        in L1. In squared L2 it is enough only if no two columns have a negative inner product, so negative weights
        double it again.
        """
        power = budget.power
        opposed = power == 2 and budget.neighbours == "replace" and any((matrix < 0).any() for matrix in self.matrices)
        return budget.part(self.share / (self.sensitivity(power) * (2 if opposed else 1))).noise()

    def answer(self, counts: Ints) -> Ints:
        return along_each(self.matrices, counts)


class Strategy(Protocol):
    @property
    def parts(self) -> list[Part]: ...

    def fit(self, noisy: list[Ints], variances: Sequence[float]) -> Floats:
        """Return the least-squares counts, given each part's noisy answers."""

    def squared_error(self, workload: Workload, variances: Sequence[float]) -> float:
        """Return the expected sum of squared errors over the workload."""

    def query_variances(self, workload: Workload, variances: Sequence[float]) -> Floats: ...


def unit_squared_error(strategy: Strategy, workload: Workload, power: int) -> float:
    """Return the expected sum of squared errors, for noise that has variance 1 at sensitivity 1."""
    variances = [float(part.sensitivity(power) / part.share) ** (2 / power) for part in strategy.parts]
    return strategy.squared_error(workload, variances)


@dataclass(frozen=True)
class Product:
    matrices: tuple[Ints, ...]

    @property
    def parts(self) -> list[Part]:
        return [Part(self.matrices, Fraction(1))]

    @cached_property
    def _covariances(self) -> list[Floats]:
        return [
            np.linalg.pinv(own.T @ own, rcond=1e-12, hermitian=True) for own in (1.0 * each for each in self.matrices)
        ]

    def answers_all(self, workload: Workload) -> bool:
        """Return whether every query is a combination of what is measured. Otherwise its estimate would be biased."""
        for axis, (matrix, covariance) in enumerate(zip(self.matrices, self._covariances, strict=True)):
            probes = np.random.default_rng(0).normal(size=(len(covariance), PROBES))
            unseen = probes - covariance @ (matrix.T @ (matrix @ probes))
            for factor in (term.factors[axis] for term in workload.terms):  # each query is compared with its own scale
                missed, whole = (abs(factor @ each).sum(axis=1) for each in (unseen, probes))
                if (missed > 1e-7 * whole).any():
                    return False
        return True

    def fit(self, noisy: list[Ints], variances: Sequence[float]) -> Floats:
        inverses = (covariance @ matrix.T for covariance, matrix in zip(self._covariances, self.matrices, strict=True))
        return along_each(inverses, 1.0 * noisy[0])

    def squared_error(self, workload: Workload, variances: Sequence[float]) -> float:
        each = (zip(term.factors, self._covariances, strict=True) for term in workload.terms)
        return variances[0] * sum(math.prod(float(np.vdot(f.gram, own)) for f, own in pairs) for pairs in each)

    def query_variances(self, workload: Workload, variances: Sequence[float]) -> Floats:
        each = (zip(term.factors, self._covariances, strict=True) for term in workload.terms)
        return np.concatenate([variances[0] * outer([f.variances(own) for f, own in pairs]).ravel() for pairs in each])


def identity(shape: Sequence[int]) -> Product:
    return Product(tuple(np.eye(size, dtype=np.int64) for size in shape))


def tree(shape: Sequence[int]) -> Product:
    """Return the binary tree of each attribute: its total, its halves, and so on. One with two values gets no total."""

    def halves(values: Ints) -> list[Ints]:
        if len(values) == 1:
            return [values]
        return [values, *(part for half in np.array_split(values, 2) for part in halves(half))]

    matrices = (np.array([np.bincount(own, minlength=size) for own in halves(np.arange(size))]) for size in shape)
    return Product(tuple(matrix[1:] if matrix.shape[1] == 2 else matrix for matrix in matrices))


@dataclass(frozen=True)
class Marginals:
    """Marginal tables, each with a share. They split counts into *effects*, one for each set of attributes.

    A table measures every effect within its own attributes, and estimates of different effects are independent.
    Arrays over sets have an axis of 2 for each attribute.
    """

    shape: tuple[int, ...]
    shares: dict[tuple[int, ...], Fraction]  # by which attributes a table has, as 0 or 1

    @property
    def parts(self) -> list[Part]:
        def matrix(size: int, has: int) -> Ints:
            return np.eye(size, dtype=np.int64) if has else np.ones((1, size), np.int64)

        return [Part(list(map(matrix, self.shape, has, strict=True)), share) for has, share in self.shares.items()]

    def _effect_variances(self, variances: Sequence[float]) -> Floats:
        """Return each effect's variance, or 0 for one that nothing measures, which is estimated as 0."""
        by_table = np.zeros([2] * len(self.shape))
        for has, variance in zip(self.shares, variances, strict=True):
            by_table[has] = 1 / max(variance, 1e-30)
        precisions = along_each(measuring(self.shape), by_table)
        return np.asarray(np.divide(1, precisions, out=np.zeros_like(precisions), where=precisions > 0))

    def fit(self, noisy: list[Ints], variances: Sequence[float]) -> Floats:
        counts, of_effect = np.zeros((*self.shape, noisy[0].shape[-1])), self._effect_variances(variances)
        for effect in map(tuple, np.argwhere(of_effect)):
            others = tuple(axis for axis, own in enumerate(effect) if not own)
            tables = zip(self.shares, noisy, variances, strict=True)
            pooled = sum(
                table.mean(axis=others, keepdims=True) / max(variance, 1e-30)
                for has, table, variance in tables
                if all(np.greater_equal(has, effect))
            )
            for axis in np.flatnonzero(effect):
                pooled = pooled - np.mean(np.asarray(pooled), axis=int(axis), keepdims=True)
            counts += of_effect[effect] * pooled
        return counts

    def squared_error(self, workload: Workload, variances: Sequence[float]) -> float:
        return float((effect_weights(workload) * self._effect_variances(variances)).sum())

    def query_variances(self, workload: Workload, variances: Sequence[float]) -> Floats:
        of_effect, found = self._effect_variances(variances), []
        for term in workload.terms:
            means = (np.full((size, size), 1 / size) for size in self.shape)
            each = [
                np.column_stack([f.variances(mean), f.variances(np.eye(len(mean)) - mean)])
                for f, mean in zip(term.factors, means, strict=True)
            ]
            found.append(along_each(each, of_effect).ravel())
        return np.concatenate(found)


def measuring(shape: Sequence[int]) -> list[Floats]:
    """Return for each attribute, as [effect has it, table has it], the precision from a table of variance 1."""
    return [np.array([[size, 1.0], [0, 1]]) for size in shape]


def effect_weights(workload: Workload) -> Floats:
    """Return the weight of each effect's variance in the workload's squared error."""

    def split(factor: Factor) -> Floats:
        """An effect that any query needs keeps some weight, even if others' rounding errors are larger."""
        mean, whole = factor.gram.sum() / len(factor.gram), np.trace(factor.gram)
        is_needed = [True, factor.on_running[:, 1:-1].count_nonzero() > 0]
        return np.asarray(np.maximum([mean, whole - mean], 1e-12 * whole) * is_needed)

    each = [outer([split(factor) for factor in term.factors]) for term in workload.terms]
    return np.asarray(np.sum(each, axis=0))
