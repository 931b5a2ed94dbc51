"""What an analyst sends."""

from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BeforeValidator, ConfigDict, Field, ValidationError, model_validator

from tallyveil.errors import InputError
from tallyveil.study.fields import Values, in_range
from tallyveil.study.settings import Section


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
