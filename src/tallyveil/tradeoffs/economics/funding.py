"""Money that follows noisy counts, as in the Title I grants to US school districts."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import polars as pl

from tallyveil.arrays import Bools, Floats
from tallyveil.errors import InputError
from tallyveil.files.reader import TableSource, read_headings, read_table
from tallyveil.files.total_rows import refuse_totals
from tallyveil.tradeoffs.economics.frontier import Simulated

# Our names, and those of the Census Bureau's Small Area Income and Poverty Estimates.
SAIPE = {
    "state": "State Postal Code",
    "name": "Name",
    "children": "Estimated Population 5-17",
    "eligible": "Estimated number of relevant children 5 to 17 years old in poverty who are related to the householder",
}
FORMULAS = ("per-head", "fixed-pot", "threshold")
EPSILONS = np.geomspace(0.01, 100, 17)
VALUES_AT_ONCE = 2**18


class Districts(NamedTuple):
    labels: pl.DataFrame
    eligible: Floats
    children: Floats
    spending: Floats | None
    notes: list[str]


def read_districts(source: TableSource, by_state: TableSource | None, year: int | None) -> Districts:
    headings = read_headings(source, [*SAIPE, *SAIPE.values(), "spending"], "districts")
    names = SAIPE if "ESTIMATED_POPULATION_5_17" in headings else {name: name for name in SAIPE}
    has_state = by_state is not None or names is SAIPE or "STATE" in headings
    has_spending = by_state is None and "SPENDING" in headings
    labels = ["state", "name"] if has_state else ["name"]
    columns = [names[name] for name in (*labels, "eligible", "children")]
    sheet = read_table(source, [*columns, "spending"] if has_spending else columns, "districts", unused=True)
    if sheet.frame.is_empty():
        raise InputError(f"{sheet.name} lists no districts.")
    refuse_totals(sheet, "a district", [names[name] for name in labels])
    spending, notes = sheet.amounts("spending") if has_spending else None, []
    if by_state is not None:
        states, rates = sheet.filled(names["state"]).str.to_uppercase(), _spending(by_state, year)
        is_known = states.is_in(list(rates)).to_numpy()
        if not is_known.any():
            raise InputError(f'The file of spending has no state "{states[0]}", nor any other of {sheet.name}.')
        if not is_known.all():
            missing = ", ".join(states.filter(~is_known).unique(maintain_order=True))
            notes.append(f"The file of spending lacks {missing}. Districts left out for that: {(~is_known).sum():,}.")
        sheet, spending = sheet.filter(is_known), np.array([rates[state] for state in states.filter(is_known)])
    eligible, children = (sheet.whole_numbers(names[name]).astype(float) for name in ("eligible", "children"))
    sheet.refuse(eligible > children, lambda _: "there are more eligible children than children.")
    if not children.any() or not eligible.any():
        raise InputError(f"{sheet.name} counts no eligible children.")
    return Districts(
        pl.DataFrame({name: sheet.filled(names[name]) for name in labels}), eligible, children, spending, notes
    )


def _spending(source: TableSource, year: int | None) -> dict[str, float]:
    headings = read_headings(source, ["state", "spending", "year", "USPS", "CURRENT_PER_PUPIL"], "spending")
    state, amount = ("USPS", "CURRENT_PER_PUPIL") if "CURRENT_PER_PUPIL" in headings else ("state", "spending")
    columns = [state, amount, "year"] if year is not None or "YEAR" in headings else [state, amount]
    sheet = read_table(source, columns, "spending", unused=True)
    if "year" in sheet.frame:
        years = sheet.whole_numbers("year")
        if (year is None and len(set(years)) > 1) or (year is not None and year not in years):
            raise InputError(f"{sheet.name} is for {', '.join(map(str, np.unique(years)))}. Choose one with `year=`.")
        sheet = sheet.filter((years == year) | (year is None))
    refuse_totals(sheet, "a state", [state])
    sheet = sheet.with_columns([pl.col(state).str.to_uppercase()])
    return dict(zip(sheet.unique(state), sheet.amounts(amount).tolist(), strict=True))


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
        """The grants for counts as [run, district]. The per-head formula takes negative counts, as the paper does."""
        if self.formula == "per-head":
            return self.spending * counts
        if self.formula == "threshold":
            return self.spending * counts * self.qualifies(counts)
        claims = self.spending * np.maximum(counts, 0)
        pot = self.spending @ self.eligible
        return np.asarray(claims * pot / np.maximum(claims.sum(axis=-1, keepdims=True), 1e-300))

    def frontier(self, runs: int) -> Simulated:
        """Simulate the frontier. Every epsilon scales the same draws, which keeps the curve smooth."""
        due = self.paid(self.eligible)
        losses = [
            [((self.paid(self.eligible + noise / epsilon) - due) ** 2).sum(axis=1) for epsilon in EPSILONS]
            for noise in self._noise(runs)
        ]
        return Simulated(EPSILONS, np.hstack(losses))

    def outcomes(self, epsilon: float, runs: int) -> tuple[pl.DataFrame, Floats]:
        """Return each district's expected gain and error, and each run's sum of squared errors."""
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
        if self.formula == "threshold":
            table["chance_of_crossing"] = crossings
        return pl.DataFrame(table), np.concatenate(losses)

    def _noise(self, runs: int) -> Iterator[Floats]:
        """Laplace noise at epsilon 1. This is a simulation, and protects nothing."""
        rng, step = np.random.default_rng(0), 1 + VALUES_AT_ONCE // len(self.eligible)
        return (rng.laplace(size=(min(step, runs - at), len(self.eligible))) for at in range(0, runs, step))
