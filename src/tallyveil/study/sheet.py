"""A table that has been read, and that can say on which line a value is wrong."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import polars as pl

from tallyveil.arrays import Bools, Ints
from tallyveil.errors import InputError, suggestion

MAX_COUNT = 10**10

# Spreadsheets write 3 as 3.0. Three zeros are refused, as 3.000 may mean three thousand.
WHOLE_NUMBER = r"^([+-]?[0-9]+)(?:\.0{1,2}|\.0{4,})?$"


@dataclass(frozen=True)
class Sheet:
    name: str
    unit: str  # "line" or "row"
    frame: pl.DataFrame
    lines: Ints
    headings: tuple[str, ...]  # those not asked for too

    def place(self, row: int) -> str:
        return f"{self.name}, {self.unit} {self.lines[row]}"

    def refuse(self, wrong: Bools, cause: Callable[[int], str]) -> None:
        """Raise for the first wrong row, if there is one, and count the others."""
        if not wrong.any():
            return
        row, others = int(wrong.argmax()), int(wrong.sum()) - 1
        message = f"{self.place(row)}: {cause(row)}"
        if others:
            message += f"\n{others:,} more {self.unit}{'s have' if others > 1 else ' has'} this kind of fault."
        raise InputError(message)

    def filled(self, column: str) -> pl.Series:
        values = self.frame[column]
        self.refuse(values.is_null().to_numpy(), lambda _: f"{column} is blank.")
        return values

    def unique(self, column: str) -> pl.Series:
        values = self.filled(column)

        def repeated(row: int) -> str:
            first = self.lines[(values == values[row]).arg_true()[0]]
            return f'{column} "{values[row]}" is already on {self.unit} {first}. Each {column} needs its own code.'

        self.refuse(~values.is_first_distinct().to_numpy(), repeated)
        return values

    def whole_numbers(self, column: str) -> Ints:
        text = self.filled(column)
        numbers = text.cast(pl.Int64, strict=False)
        if numbers.has_nulls():
            numbers = text.str.extract(WHOLE_NUMBER).cast(pl.Int64, strict=False)
        self.refuse(
            numbers.is_null().to_numpy(),
            lambda row: f'{column} is "{text[row]}", which is not a whole number in plain digits.',
        )
        values = numbers.to_numpy()
        self.refuse(values < 0, lambda row: f"{column} is {values[row]}, and cannot be negative.")
        self.refuse(values > MAX_COUNT, lambda row: f"{column} is {values[row]}. The limit is {MAX_COUNT:,}.")
        return values

    def values(self, column: str, declared: Sequence[str | int]) -> Ints:
        """The position of each row's value among those declared."""
        text = self.filled(column)
        exact = {str(label): position for position, label in enumerate(declared)}
        loose: dict[str, int] = {}
        for label, position in exact.items():
            loose[_loosely(label)] = -1 if _loosely(label) in loose else position
        seen = text.unique().to_list()
        found = [exact.get(value, loose.get(_loosely(value), -1)) for value in seen]
        positions = _look_up(text, pl.Series(seen, dtype=pl.String), np.array(found, np.int64))
        self.refuse(
            positions < 0,
            lambda row: (
                f'{column} is "{text[row]}", which the study does not declare.' + suggestion(text[row], declared)
            ),
        )
        return positions

    def areas(self, column: str, codes: pl.Series) -> Ints:
        """The position of each row's area among the public codes."""
        text = self.filled(column)
        positions = _look_up(text, codes, np.arange(len(codes)))
        self.refuse(
            positions < 0,
            lambda row: f'{column} "{text[row]}" is not in the list of areas.{_code_hint(text[row], codes)}',
        )
        return positions


def _look_up(text: pl.Series, keys: pl.Series, positions: Ints) -> Ints:
    return text.replace_strict(keys, pl.Series(positions), default=-1, return_dtype=pl.Int64).to_numpy()


def _loosely(value: str) -> str:
    number = re.match(WHOLE_NUMBER, value)
    return str(int(number[1])) if number else value.casefold()


def _code_hint(code: str, codes: pl.Series) -> str:
    bare = codes.str.strip_chars_start("0").str.to_lowercase()
    alike = codes.filter(bare == code.removesuffix(".0").lstrip("0").lower())
    if len(alike) and alike[0].lower() == code.lower():
        return f' The list spells it "{alike[0]}".'
    if len(alike) or re.fullmatch(r"\d[.,]\d+E\+\d+", code, re.IGNORECASE):
        listed = f' The list has "{alike[0]}".' if len(alike) else ""
        return f"{listed} A spreadsheet may have treated the codes as numbers: save them as text."
    return ""
