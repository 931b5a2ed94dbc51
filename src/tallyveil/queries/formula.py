"""Formulas: the value of each record in a sum or a mean, as a bounded whole number of grid steps."""

import math
from collections.abc import Mapping
from fractions import Fraction
from functools import cache

import numpy as np

from tallyveil.arrays import Floats, Ints
from tallyveil.errors import InputError
from tallyveil.queries.expression import Parser, Values
from tallyveil.study.schema import Schema
from tallyveil.study.settings import FormulaSettings
from tallyveil.study.validation import require_among

MOST_STEPS = 10**8  # so that a sum over 10^10 people fits in 64 bits
FINEST_GRID = Fraction(1, 10**30)
DEFAULT_DIGITS = 6  # the default grid lies this many decimal places below the larger limit's leading digit


class Formula:
    """A formula from the menu. Its limits `low` and `high` are counted in steps of its `grid`."""

    def __init__(self, name: str, settings: FormulaSettings, schema: Schema, numbers: list[str]) -> None:
        self.name, self.settings, self._schema = name, settings, schema
        categories = {variable.name: variable.labels for variable in schema.attributes + schema.recodes}
        for taken in sorted(settings.parameters.keys() & {*numbers, *categories}):
            raise InputError(f'"{taken}" cannot be a parameter, as it is a column or a recode.')
        self._expression = Parser([*numbers, *settings.parameters], categories).parse(settings.value)
        low, high = Fraction(str(settings.low)), Fraction(str(settings.high))
        largest = max(abs(low), abs(high), FINEST_GRID)
        default = Fraction(10) ** (math.floor(math.log10(largest)) - DEFAULT_DIGITS)
        self.grid = default if settings.grid is None else settings.grid
        if self.grid < max(largest / MOST_STEPS, FINEST_GRID):
            raise InputError(f"the grid is too fine. Low and high must be within {MOST_STEPS:,} steps of 0.")
        self.low, self.high = math.ceil(low / self.grid), math.floor(high / self.grid)
        if self.low >= self.high:
            raise InputError("there must be at least one step of the grid from low to high.")

    def parameters(self, given: Mapping[str, float]) -> dict[str, float]:
        """Check the given parameters, and fill in the defaults of the others."""
        declared = self.settings.parameters
        for name, value in given.items():
            require_among(name, list(declared), f"a parameter of {self.name}")
            if not declared[name].low <= value <= declared[name].high:
                raise InputError(
                    f"{name} is {value:g}, and must be from {declared[name].low:g} to {declared[name].high:g}."
                )
        return {name: float(given.get(name, own.default)) for name, own in declared.items()}

    def values(self, cells: Ints, numbers: Mapping[str, Floats], parameters: Mapping[str, float]) -> Floats:
        """Evaluate each record, before rounding and clipping. An undefined value becomes the formula's default."""

        @cache
        def look_up(name: str) -> Values:
            if name in parameters:
                return np.float64(parameters[name])
            if name in numbers:
                return numbers[name]
            variable, shape = self._schema.variable(name), self._schema.detailed.shape
            return variable.label_of_value[cells // math.prod(shape[variable.axis + 1 :]) % shape[variable.axis]]

        with np.errstate(all="ignore"):
            values = np.broadcast_to(self._expression(look_up), cells.shape)
        return np.where(np.isfinite(values), values, self.settings.default)

    def steps(self, values: Floats) -> Ints:
        """Round to the grid and then clip. Clipping last keeps the sensitivity bound despite any rounding error."""
        with np.errstate(over="ignore", under="ignore"):
            return np.asarray(np.clip(np.rint(values / float(self.grid)), self.low, self.high), np.int64)
