"""Production frontiers: the accuracy that each epsilon buys.

Accuracy is minus the expected sum of squared errors, so 0 is perfect. Its slope is the marginal rate of
transformation: what a little more epsilon is worth.
"""

import math
from dataclasses import dataclass
from fractions import Fraction
from functools import cached_property
from typing import ClassVar, Protocol

import numpy as np
lazy from scipy.interpolate import PchipInterpolator
lazy from scipy.optimize import brentq

from tallyveil.arrays import Floats
from tallyveil.privacy.accounting import DEFAULT_DELTA, rho_for


class Frontier(Protocol):
    @property
    def span(self) -> tuple[float, float]: ...

    def accuracy(self, epsilon: float) -> float: ...

    def slope(self, epsilon: float) -> float: ...


class ClosedForm:
    span: ClassVar[tuple[float, float]] = (1e-6, 200.0)


@dataclass(frozen=True)
class Laplace(ClosedForm):
    """`size` is the sum of squared errors if noise had variance 1 at sensitivity 1.

    For L queries of sensitivity d that is L d^2, and for the matrix mechanism d^2 ||Q A+||^2.
    """

    size: float

    def accuracy(self, epsilon: float) -> float:
        return -2 * self.size / epsilon**2

    def slope(self, epsilon: float) -> float:
        return 4 * self.size / epsilon**3


@dataclass(frozen=True)
class Geometric(ClosedForm):
    queries: float
    sensitivity: float = 1

    def accuracy(self, epsilon: float) -> float:
        step = epsilon / self.sensitivity
        return -2 * self.queries * math.exp(-step) / math.expm1(-step) ** 2

    def slope(self, epsilon: float) -> float:
        return -self.accuracy(epsilon) / math.tanh(epsilon / self.sensitivity / 2) / self.sensitivity


def randomized_response(people: float) -> Frontier:
    """The frontier for a share, under the best design. Its variance is that of a geometric draw, divided by 2N."""
    return Geometric(1 / (2 * people))


@dataclass(frozen=True)
class Gaussian(ClosedForm):
    """`size` is as for `Laplace`, with the sensitivity in L2. Epsilon is converted from rho at `delta`."""

    size: float
    delta: Fraction = DEFAULT_DELTA

    def accuracy(self, epsilon: float) -> float:
        return -self.size / (2 * self._rho(epsilon))

    def slope(self, epsilon: float) -> float:
        """Epsilon grows with rho at the rate of the Renyi order at which the conversion is tightest."""
        rho, surprise = self._rho(epsilon), -math.log(self.delta)
        order = 1 + brentq(
            lambda excess: rho * excess**2 + math.log1p(excess) - surprise, 0, 2 * math.sqrt(surprise / rho)
        )
        return float(self.size / (2 * rho**2 * order))

    def _rho(self, epsilon: float) -> float:
        return float(rho_for(Fraction(epsilon), self.delta))


@dataclass(frozen=True)
class Simulated:
    """A smooth curve, in logs, through the mean losses of simulated runs."""

    epsilons: Floats
    losses: Floats  # [epsilon, run]: the sum of squared errors
    least_loss: float = 1e-300  # the smallest loss that a run with any error can have

    @property
    def span(self) -> tuple[float, float]:
        return float(self.epsilons[0]), float(self.epsilons[-1])

    def accuracy(self, epsilon: float) -> float:
        return -math.exp(self._curve(math.log(epsilon)))

    def slope(self, epsilon: float) -> float:
        return self.accuracy(epsilon) * float(self._curve(math.log(epsilon), 1)) / epsilon

    def resampled(self, rng: np.random.Generator) -> Simulated:
        """A bootstrap replicate of the curve."""
        runs = self.losses.shape[1]
        return Simulated(
            self.epsilons, self.losses[:, rng.integers(runs, size=runs)], self.least_loss * rng.chisquare(1) + 1e-300
        )

    @cached_property
    def _curve(self) -> PchipInterpolator:
        # A few runs with no error show only that errors are rare. Jeffreys' prior counts them as half of one.
        unseen = self.least_loss / (2 * self.losses.shape[1])
        return PchipInterpolator(np.log(self.epsilons), np.log(np.maximum(self.losses.mean(axis=1), unseen)))
