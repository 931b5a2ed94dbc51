"""An analyst's question and its query plan: what is measured, with what noise, and how the answer is estimated."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from fractions import Fraction
from typing import Annotated, Any, Literal, NamedTuple, NotRequired, Self, TypedDict

import numpy as np
import polars as pl
from pydantic import AfterValidator, BeforeValidator, ConfigDict, Field, ValidationError, model_validator
from scipy.optimize import bisect

from tallyveil.arrays import Floats, Ints
from tallyveil.errors import InputError
from tallyveil.privacy.accounting import Guarantee, PrivacyLoss
from tallyveil.privacy.noise import Noise
from tallyveil.queries.formula import Formula
from tallyveil.study.fields import Values, in_range
from tallyveil.study.settings import Section

LEVEL = 0.95
WIDEST_NOISE = 1e14  # the largest standard deviation in grid steps, so that an answer fits in 64 bits


def _not_boolean(given: object) -> object:
    if isinstance(given, bool):
        raise ValueError("it must be a number")
    return given


Number = Annotated[float, BeforeValidator(_not_boolean)]
Positive = Annotated[Number, AfterValidator(in_range)]


class Question(Section):
    """A count, sum or mean to ask for. Give exactly one of `epsilon`, `rho` and `error`."""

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
        raise InputError(validation_message(error.errors()[0])) from None


def validation_message(detail: Any) -> str:
    """Word one of Pydantic's validation errors as a sentence."""
    name = ".".join(key for key in detail["loc"] if isinstance(key, str) and key != "body") or "The query"
    return f"{name}: {detail['msg'].removeprefix('Value error, ').rstrip('.')}."


class Quote(TypedDict):
    """What a question costs, and how accurate its answer is. Only a session gives the last two keys."""

    question: str
    cost: Guarantee
    rows: int
    standard_error: float
    people: int | None  # the size of group that a mean's standard error is for
    is_stored: NotRequired[bool]  # whether it was answered before, and so is free
    account: NotRequired[Mapping[str, Any]]  # the asker's allowance, and what is spent and left


class QueryGroups(NamedTuple):
    """A grouping of the finest areas, or of the detailed cells, into those of the answer."""

    of: Ints  # each item's group, or -1 if the item is left out
    size: int
    labels: list[pl.Series]


@dataclass(frozen=True)
class QueryPlan:
    """How to answer a question, with a row for each group of areas and group of cells.

    A count or a sum takes one measurement. A mean measures the sums and then the counts, with half the budget each.
    """

    question: Question
    formula: Formula | None
    parameters: dict[str, float]
    areas: QueryGroups
    cells: QueryGroups
    budget: PrivacyLoss

    def with_budget(self, budget: PrivacyLoss) -> QueryPlan:
        plan = replace(self, budget=budget)
        if any(noise.variance > WIDEST_NOISE**2 for noise in plan.noises):
            raise InputError("The budget is too small to measure anything. Raise it.")
        return plan

    @property
    def rows(self) -> int:
        return self.areas.size * self.cells.size

    @property
    def is_mean(self) -> bool:
        return self.question.statistic == "mean"

    @property
    def centre(self) -> int:
        """For a mean, this midpoint is subtracted from each record's steps before summing, which halves the noise."""
        return (self.formula.low + self.formula.high) // 2 if self.formula and self.is_mean else 0

    @property
    def noises(self) -> list[Noise]:
        """The noise of each measurement. Its sensitivity follows from the range of what one record can add."""
        ranges = [(self.formula.low - self.centre, self.formula.high - self.centre)] if self.formula else []
        if self.question.statistic != "sum":
            ranges.append((1, 1))
        return [self.budget.part(Fraction(1, len(ranges))).noise_for_sums(*ends, self.rows) for ends in ranges]

    @property
    def step(self) -> float:
        return float(self.formula.grid) if self.formula else 1.0

    def standard_error(self) -> float:
        """A mean's error is a first-order worst case: a group of `question.people` whose mean is at a limit."""
        if self.formula and self.is_mean:
            return float(self._error_of_mean(self.formula.high - self.centre, self.question.people))
        return math.sqrt(self.noises[0].variance) * self.step

    def quote(self) -> Quote:
        return {
            "question": self.question.in_words(),
            "cost": self.budget.guarantee(),
            "rows": self.rows,
            "standard_error": self.standard_error(),
            "people": self.question.people if self.is_mean else None,
        }

    def row_of(self, leaves: Ints, cells: Ints) -> Ints:
        """Return each record's row of the answer. Records that are left out go to an extra row at the end."""
        area, cell = self.areas.of[leaves], self.cells.of[cells]
        return np.where((area | cell) < 0, self.rows, area * self.cells.size + cell)

    def table(self, columns: Mapping[str, Any]) -> pl.DataFrame:
        """Put each row's area and cell labels before the `columns`."""
        area, cell = np.divmod(np.arange(self.rows), self.cells.size)
        labels = [each.gather(area) for each in self.areas.labels] + [each.gather(cell) for each in self.cells.labels]
        return pl.DataFrame(labels + [pl.Series(name, values, nan_to_null=True) for name, values in columns.items()])

    def estimates(self, noisy: Ints) -> dict[str, Any]:
        """Compute the answer's columns from `noisy[measurement, row]`. `low` to `high` is a 95% interval."""
        if self.formula and self.is_mean:
            return self._means(self.formula, *noisy)
        margin = self.noises[0].margin(LEVEL)
        steps = {"estimate": noisy[0], "low": noisy[0] - margin, "high": noisy[0] + margin}
        columns = {name: self.in_units(values) for name, values in steps.items()} if self.formula else steps
        return {**columns, "standard_error": np.full(noisy[0].shape, self.standard_error())}

    def in_units(self, steps: Ints | Floats) -> Floats:
        grid = self.formula.grid if self.formula else Fraction(1)
        return steps * float(grid.numerator) / float(grid.denominator)  # so that 3 tenths print as 0.3

    def _means(self, formula: Formula, sums: Ints, counts: Ints) -> dict[str, Any]:
        """The two noises are independent, so margins at the square root of the level hold together at the level."""
        for_sum, for_count = (noise.margin(math.sqrt(LEVEL)) for noise in self.noises)
        sizes = [np.maximum(counts + side * for_count, 1) for side in (-1, 1)]
        steps = {
            "estimate": np.where(counts > 0, sums / np.maximum(counts, 1), np.nan),
            "low": np.minimum(*((sums - for_sum) / size for size in sizes)),
            "high": np.maximum(*((sums + for_sum) / size for size in sizes)),
        }
        steps = {name: np.clip(values + self.centre, formula.low, formula.high) for name, values in steps.items()}
        error = self._error_of_mean(steps["estimate"] - self.centre, np.maximum(counts, 1))
        return {
            **{name: self.in_units(values) for name, values in steps.items()},
            "standard_error": error,
            "count": counts,
        }

    def _error_of_mean(self, off_centre: Any, people: Any) -> Any:
        for_sum, for_count = (noise.variance for noise in self.noises)
        return np.sqrt(for_sum + off_centre**2 * for_count) / people * self.step


def budget_for_error(plan: QueryPlan, error: float) -> PrivacyLoss:
    """Find the least budget, to three significant digits and in the plan's unit, that gives this standard error."""

    def budget(amount: float | Fraction) -> PrivacyLoss:
        return replace(plan.budget, amount=Fraction(amount))

    def excess(exponent: float) -> float:
        return replace(plan, budget=budget(10**exponent)).standard_error() - error

    exponent = -30.0 if excess(-30) <= 0 else bisect(excess, -30, 30, xtol=1e-9)
    digit = Fraction(10) ** (math.floor(exponent) - 2)
    return budget(math.ceil(10**exponent / digit - 1e-5) * digit)
