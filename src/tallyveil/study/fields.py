"""The types of the values in a study file, with their validators."""

from collections.abc import Iterable, Mapping
from fractions import Fraction
from numbers import Integral
from typing import Annotated, Any

import numpy as np
from pydantic import BaseModel, BeforeValidator, Field, PlainSerializer, PlainValidator, model_validator
from pydantic_core import PydanticCustomError

from tallyveil.errors import suggestion

MAX_CELLS = 20_000_000


def _fraction(given: object) -> Fraction:
    """Parse a number exactly as it was written: 0.1 is one tenth, not the nearest float."""
    try:
        amount = Fraction(str(given).replace(" ", ""))
    except ValueError, ZeroDivisionError:
        raise ValueError(f'{given!r} is not a number or a fraction such as "1/3"') from None
    if amount < 0:
        raise ValueError("it cannot be negative")
    if max(amount.numerator, amount.denominator) > 10**306:
        raise ValueError("it has too many digits")
    return amount


def in_range[N: (Fraction, float)](amount: N, what: str = "it") -> N:
    if not 1e-30 <= float(amount) <= 1e30:
        raise ValueError(f"{what} must be above 0 (from 1e-30 to 1e30)")
    return amount


def _plainly(amount: Fraction) -> int | float | str:
    """Serialise a fraction as a number if that reads back exactly, and otherwise as text."""
    if amount.denominator == 1 and amount < 2**53:
        return int(amount)
    return float(amount) if _fraction(float(amount)) == amount else str(amount)


def _value(given: object) -> str | int:
    if isinstance(given, bool | np.bool_):
        return str(given).lower()
    if not isinstance(given, str | Integral):
        raise ValueError(f"{given!r} is not text, a whole number, true or false. Put it in quotes")
    if not isinstance(given, str):
        return int(given)
    given.encode()  # this refuses a lone surrogate, which JSON can hold
    if not given or given != given.strip():
        raise ValueError(f'"{given}" is blank, or starts or ends with a space')
    return given


def as_list(given: object) -> object:
    return given if isinstance(given, list | tuple | range) else [given]


def spelled_out(given: object) -> object:
    """Expand `{ from = 0, to = 99 }` into the list of its values."""
    if not isinstance(given, dict):
        return given
    span = Span.model_validate(given)
    if not 0 <= span.to - span.start < MAX_CELLS:
        raise ValueError(f"from {span.start} to {span.to} must run upward, over at most {MAX_CELLS:,} values")
    return list(range(span.start, span.to + 1))


Amount = Annotated[Fraction, PlainValidator(_fraction), PlainSerializer(_plainly)]
Value = Annotated[str | int, PlainValidator(_value)]
Code = Annotated[str, BeforeValidator(lambda given: given if isinstance(given, str) else str(_value(given)))]
Values = Annotated[list[Value], BeforeValidator(as_list), BeforeValidator(spelled_out), Field(min_length=1)]
Labels = Annotated[list[Value], BeforeValidator(spelled_out), Field(min_length=1)]
Names = Annotated[list[str], BeforeValidator(as_list)]
Where = dict[str, Values]
Condition = Mapping[str, str | int | Iterable[str | int]]
Number = Annotated[float, Field(strict=True, ge=-1e15, le=1e15)]
Multiple = Annotated[int, Field(strict=True, ge=0, le=10**9)]


def as_where(condition: Condition | None) -> Where:
    """Convert a condition that was given in Python, where a single value needs no list."""
    return {
        name: list(own) if isinstance(own, Iterable) and not isinstance(own, str) else [own]
        for name, own in (condition or {}).items()
    }


class KnownKeys(BaseModel):
    @model_validator(mode="before")
    @classmethod
    def _refuse_unknown_keys(cls, given: Any) -> Any:
        known = [field.alias or name for name, field in cls.model_fields.items()]
        for key in given if isinstance(given, dict) else ():
            if key not in known:
                key, hint = str(key).encode(errors="replace").decode(), suggestion(key, known)
                raise PydanticCustomError("unknown", '"{key}" is not a known key.{hint}', {"key": key, "hint": hint})
        return given


class Span(KnownKeys):
    start: int = Field(alias="from", strict=True)
    to: int = Field(strict=True)
