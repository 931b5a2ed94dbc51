"""A question that is on the menu: what is measured, with what noise, and what the noisy numbers then say.

What an analyst sends.
"""

import math
from dataclasses import dataclass, replace
from fractions import Fraction
from typing import Annotated, Any, Literal, NamedTuple, Self

import numpy as np
import polars as pl
from pydantic import AfterValidator, BeforeValidator, ConfigDict, Field, ValidationError, model_validator
from scipy.optimize import bisect

from tallyveil.arrays import Floats, Ints
from tallyveil.errors import InputError
from tallyveil.privacy.accounting import PrivacyLoss
from tallyveil.privacy.noise import Noise
from tallyveil.queries.formula import Formula
from tallyveil.study.fields import Values, in_range
from tallyveil.study.settings import Section

LEVEL = 0.95
WIDEST_NOISE = 1e14  # in steps, so that an answer fits in 64 bits


def _not_yes_or_no(given: object) -> object:
    if isinstance(given, bool):
        raise ValueError("it must be a number")
    return given


Number = Annotated[float, BeforeValidator(_not_yes_or_no)]
Positive = Annotated[Number, AfterValidator(in_range)]


class Question(Section):
    """Give one of `epsilon`, `rho` and `error`."""

    model_config = ConfigDict(json_schema_extra={"examples": [{"statistic": "count", "table": "total", "error": 10}]})

    statistic: Literal["count", "sum", "mean"] = "count"
    formula: str | None = Field(None, description="For a sum or a mean: the name of a formula on the menu.")
    parameters: dict[str, Number] = Field({}, description="Values for the formula's parameters.")
    table: str = Field("total", description="Attributes and recodes joined by *.")
    area: str | None = Field(None, description="A kind of area. The default is the whole region.")
    where: dict[str, Values] = Field({}, description="The values of attributes, recodes or areas to keep.")
    epsilon: Positive | None = Field(None, description="Spend this pure epsilon.")
    rho: Positive | None = Field(None, description="Spend this rho.")
    error: Positive | None = Field(None, description="Spend what gives this standard error.")
    people: int = Field(1000, ge=1, le=10**10, description="The size of group for which a mean's error is quoted.")

    @model_validator(mode="after")
    def _complete(self) -> Self:
        if (self.statistic == "count") != (self.formula is None) or (self.parameters and self.formula is None):
            raise ValueError("a sum or a mean needs a formula, and a count takes none")
        if [self.epsilon, self.rho, self.error].count(None) != 2:
            raise ValueError("give one of epsilon, rho and error")
        return self

    def in_words(self) -> str:
        settings = ", ".join(f"{name}={value:.10g}" for name, value in self.parameters.items())
        by = [name for name in (self.area, self.table) if name not in (None, "total")]
        kept = " and ".join(f"{name} is {' or '.join(map(str, values))}" for name, values in self.where.items())
        parts = {" of ": self.formula, " with ": settings, " by ": " and ".join(map(str, by)), " where ": kept}
        return self.statistic + "".join(link + part for link, part in parts.items() if part)


def question_of(**given: Any) -> Question:
    try:
        return Question.model_validate({name: value for name, value in given.items() if value is not None})
    except ValidationError as error:
        raise InputError(complaint(error.errors()[0])) from None


def complaint(detail: Any) -> str:
    """One of Pydantic's errors, as a sentence."""
    name = ".".join(key for key in detail["loc"] if isinstance(key, str) and key != "body") or "The query"
    return f"{name}: {detail['msg'].removeprefix('Value error, ').rstrip('.')}."


class QueryGroups(NamedTuple):
    """Of leaves, or of cells."""

    of: Ints  # or -1 for one that is left out
    size: int
    labels: list[pl.Series]


@dataclass(frozen=True)
class QueryPlan:
    """A mean measures sums and then counts, with half of the budget each."""

    question: Question
    formula: Formula | None
    parameters: dict[str, float]
    areas: QueryGroups
    cells: QueryGroups
    budget: PrivacyLoss

    def at(self, budget: PrivacyLoss) -> QueryPlan:
        order = replace(self, budget=budget)
        if any(noise.variance > WIDEST_NOISE**2 for noise in order.noises):
            raise InputError("The budget is too small to measure anything. Raise it.")
        return order

    @property
    def rows(self) -> int:
        return self.areas.size * self.cells.size

    @property
    def is_mean(self) -> bool:
        return self.question.statistic == "mean"

    @property
    def centre(self) -> int:
        """Taken from each record's steps before summing for a mean, which halves the noise."""
        return (self.formula.low + self.formula.high) // 2 if self.formula and self.is_mean else 0

    @property
    def noises(self) -> list[Noise]:
        ranges = [(self.formula.low - self.centre, self.formula.high - self.centre)] if self.formula else []
        ranges += [(1, 1)] * (self.question.statistic != "sum")
        return [self.budget.part(Fraction(1, len(ranges))).noise_for_sums(*own, self.rows) for own in ranges]

    @property
    def step(self) -> float:
        return float(self.formula.grid) if self.formula else 1.0

    def standard_error(self) -> float:
        """For a mean: to first order, in a group of the question's size whose mean is at a limit, the worst case."""
        if self.formula and self.is_mean:
            return float(self._error_of_mean(self.formula.high - self.centre, self.question.people))
        return math.sqrt(self.noises[0].variance) * self.step

    def quote(self) -> dict[str, Any]:
        return {
            "question": self.question.in_words(),
            "cost": self.budget.guarantee(),
            "rows": self.rows,
            "standard_error": self.standard_error(),
            "people": self.question.people if self.is_mean else None,
        }

    def row_of(self, leaves: Ints, cells: Ints) -> Ints:
        """Each record's row of the answer. Those that are left out go to one more row."""
        area, cell = self.areas.of[leaves], self.cells.of[cells]
        return np.where((area | cell) < 0, self.rows, area * self.cells.size + cell)

    def labels(self) -> list[pl.Series]:
        area, cell = np.divmod(np.arange(self.rows), self.cells.size)
        return [*(own.gather(area) for own in self.areas.labels), *(own.gather(cell) for own in self.cells.labels)]

    def estimates(self, noisy: Ints) -> dict[str, Any]:
        """The columns of the answer, from `noisy[measurement, row]`. `low` to `high` is a 95% interval."""
        if self.formula and self.is_mean:
            return self._means(self.formula, *noisy)
        margin = self.noises[0].margin(LEVEL)
        steps = {"estimate": noisy[0], "low": noisy[0] - margin, "high": noisy[0] + margin}
        columns = {name: self.in_units(own) for name, own in steps.items()} if self.formula else steps
        return {**columns, "standard_error": np.full(noisy[0].shape, self.standard_error())}

    def in_units(self, steps: Ints | Floats) -> Floats:
        grid = self.formula.grid if self.formula else Fraction(1)
        return steps * float(grid.numerator) / float(grid.denominator)  # so that 3 tenths print as 0.3

    def _means(self, formula: Formula, sums: Ints, counts: Ints) -> dict[str, Any]:
        """The two noises are independent, so both are within their margins with the product of the chances."""
        of_sum, of_count = (noise.margin(math.sqrt(LEVEL)) for noise in self.noises)
        sizes = [np.maximum(counts + side * of_count, 1) for side in (-1, 1)]
        steps = {
            "estimate": np.where(counts > 0, sums / np.maximum(counts, 1), np.nan),
            "low": np.minimum(*((sums - of_sum) / size for size in sizes)),
            "high": np.maximum(*((sums + of_sum) / size for size in sizes)),
        }
        steps = {name: np.clip(own + self.centre, formula.low, formula.high) for name, own in steps.items()}
        error = self._error_of_mean(steps["estimate"] - self.centre, np.maximum(counts, 1))
        return {**{name: self.in_units(own) for name, own in steps.items()}, "standard_error": error, "count": counts}

    def _error_of_mean(self, off_centre: Any, people: Any) -> Any:
        of_sum, of_count = (noise.variance for noise in self.noises)
        return np.sqrt(of_sum + off_centre**2 * of_count) / people * self.step


def budget_for_error(order: QueryPlan, error: float) -> PrivacyLoss:
    """The least budget of three digits, in the unit of the order's, that gives this standard error."""

    def budget(amount: float | Fraction) -> PrivacyLoss:
        return replace(order.budget, amount=Fraction(amount))

    def excess(exponent: float) -> float:
        return replace(order, budget=budget(10**exponent)).standard_error() - error

    exponent = -30.0 if excess(-30) <= 0 else bisect(excess, -30, 30, xtol=1e-9)
    digit = Fraction(10) ** (math.floor(exponent) - 2)
    return budget(math.ceil(10**exponent / digit - 1e-5) * digit)
