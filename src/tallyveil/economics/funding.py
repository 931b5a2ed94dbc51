"""Money that follows noisy counts, as in the Title I grants to US school districts."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import polars as pl

from tallyveil.arrays import Bools, Floats
from tallyveil.economics.frontier import Simulated

FORMULAS = ("per-head", "fixed-pot", "threshold")
EPSILONS = np.geomspace(0.01, 100, 17)
VALUES_AT_ONCE = 2**18


@dataclass(frozen=True)
class Grants:
    eligible: Floats
    children: Floats
    spending: Floats  # for each eligible child
    formula: str
    least_count: float
    least_share: float

    def qualifies(self, counts: Floats) -> Bools:
        return (counts >= self.least_count) & (counts > self.least_share * self.children)

    def paid(self, counts: Floats) -> Floats:
        """On counts as [run, district]. Per head a negative count is taken as it is, as in the paper."""
        if self.formula == "per-head":
            return self.spending * counts
        if self.formula == "threshold":
            return self.spending * counts * self.qualifies(counts)
        claims = self.spending * np.maximum(counts, 0)
        pot = self.spending @ self.eligible
        return np.asarray(claims * pot / np.maximum(claims.sum(axis=-1, keepdims=True), 1e-300))

    def frontier(self, runs: int) -> Simulated:
        """Every epsilon has the same draws, scaled, which keeps the curve smooth."""
        due = self.paid(self.eligible)
        losses = [
            [((self.paid(self.eligible + noise / epsilon) - due) ** 2).sum(axis=1) for epsilon in EPSILONS]
            for noise in self._noise(runs)
        ]
        return Simulated(EPSILONS, np.hstack(losses))

    def outcomes(self, epsilon: float, runs: int) -> tuple[pl.DataFrame, Floats]:
        """Each district's, and each run's sum of squared errors."""
        due, sums, losses = self.paid(self.eligible), np.zeros((4, len(self.eligible))), []
        for noise in self._noise(runs):
            counts = self.eligible + noise / epsilon
            gains, crossed = self.paid(counts) - due, self.qualifies(counts) != self.qualifies(self.eligible)
            sums += [each.sum(axis=0) for each in (gains, gains**2, abs(gains), crossed)]
            losses.append((gains**2).sum(axis=1))
        gain, square, size, crossings = sums / runs
        table = {
            "due": due,
            "expected_gain": gain,
            "standard_error": np.sqrt(np.maximum(square - gain**2, 0) / (runs - 1)),
            "rmse": np.sqrt(square),
            "mean_absolute_error": size,
        }
        return pl.DataFrame(
            table | ({"chance_of_crossing": crossings} if self.formula == "threshold" else {})
        ), np.concatenate(losses)

    def _noise(self, runs: int) -> Iterator[Floats]:
        """Laplace noise at epsilon 1. This is a simulation, and protects nothing."""
        rng, step = np.random.default_rng(0), 1 + VALUES_AT_ONCE // len(self.eligible)
        return (rng.laplace(size=(min(step, runs - at), len(self.eligible))) for at in range(0, runs, step))
