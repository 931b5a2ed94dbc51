"""Map the columns of the records to leaves and cells, as `[columns]` directs.

A *stray* is a value that matches nothing in the study. It is refused, unless the column has an `other` to take it.
"""

from collections import Counter, defaultdict
from collections.abc import Iterator

import numpy as np
import polars as pl

from tallyveil.arrays import Bools, Floats, Ints
from tallyveil.errors import InputError
from tallyveil.files.codes import as_numbers
from tallyveil.files.damage import DeclaredCodes
from tallyveil.files.sheet import Sheet
from tallyveil.records.stray_totals import TotalFinder
from tallyveil.study.public import PublicStudy
from tallyveil.study.schema import Variable
from tallyveil.study.settings import ColumnSettings

EXAMPLES = 3
BELOW_DATES = 1000  # if every edge is below this, a number like 46151 is more likely a date than an amount


class ColumnMapper:
    """Maps batches of rows, and counts across all of them the values that went to `other`."""

    def __init__(self, study: PublicStudy) -> None:
        self._study, names = study, [study.codes.name, *study.settings.attributes]
        self._rules = {name: study.settings.columns.get(name, ColumnSettings()) for name in names}
        self.headings = {name: rule.heading or name for name, rule in self._rules.items()}
        self._strays: defaultdict[str, Counter[str | None]] = defaultdict(Counter)
        self._rows, self._totals = 0, TotalFinder(study, self.headings)
        self._declared = {study.codes.name: DeclaredCodes(study.codes, "The list")}
        for attribute in study.schema.attributes:
            codes = [*self._rules[attribute.name].codes, *map(str, attribute.labels)]
            self._declared[attribute.name] = DeclaredCodes(pl.Series(codes), "The study")

    @property
    def needs_unused(self) -> bool:
        """Whether to keep unused columns: if unknown areas are accepted, only those may reveal a total row."""
        return self._rules[self._study.codes.name].other is not None

    def read(self, sheet: Sheet) -> tuple[Ints, Ints]:
        self._rows += len(sheet.lines)
        schema, finest = self._study.schema, self._study.codes.name
        found = {finest: self._study.index.typed_positions(sheet.frame[self.headings[finest]])}
        found |= {attribute.name: self._positions(sheet, attribute) for attribute in schema.attributes}
        self._totals.see(sheet, found)
        leaves = self._leaves(sheet, found[finest])
        values = [self._values(sheet, attribute, found[attribute.name]) for attribute in schema.attributes]
        return leaves, np.ravel_multi_index(values, schema.detailed.shape)

    def notes(self) -> Iterator[str]:
        """Make the last checks, once every batch is read, and yield notes. The notes quote the records."""
        self._totals.refuse_sums()
        for name, strays in self._strays.items():
            commonest = ", ".join(f'"{text}"' if text else "blank" for text, _ in strays.most_common(EXAMPLES))
            if strays.total() == self._rows:
                raise InputError(
                    f"No {self.headings[name]} in the records is one that the study declares. The commonest: "
                    f"{commonest}. Give their codes under [columns.{name}]."
                )
            other = self._rules[name].other
            yield f'Rows whose {name} was taken as "{other}": {strays.total():,}, such as {commonest}.'

    def _positions(self, sheet: Sheet, attribute: Variable) -> Ints:
        """Return the position of each row's value, or -1 for a blank or a stray."""
        heading, rule = self.headings[attribute.name], self._rules[attribute.name]
        found = sheet.positions(heading, attribute.labels)
        coded = sheet.positions(heading, list(rule.codes)) if rule.codes else np.full_like(found, -1)
        if rule.edges:
            numbers = as_numbers(sheet.frame[heading])
            for at, code in enumerate(as_numbers(pl.Series(list(rule.codes), dtype=pl.String))):
                coded[(numbers == code) & (coded < 0)] = at  # 999.000 is the code 999
            binned = _bins(rule, numbers)
            found = np.where(np.isfinite(numbers), binned, found)
            self._refuse_false_numbers(sheet, attribute.name, np.where(coded < 0, numbers, np.nan), binned)
        if rule.codes:
            found = np.where(coded >= 0, np.array(attribute.positions(list(rule.codes.values())))[coded], found)
        return found

    def _refuse_false_numbers(self, sheet: Sheet, name: str, numbers: Floats, binned: Ints) -> None:
        """Refuse 9.500 if 9500 would fall in another bin, and 46151 if it may be the band 5-9 saved as a date."""
        heading, rule = self.headings[name], self._rules[name]
        if sheet.frame[heading].str.contains(".", literal=True).any():
            as_thousands = _bins(rule, 1000 * numbers)
            matters = np.isfinite(numbers) & (as_thousands >= 0) & (as_thousands != binned)
            sheet.refuse_unclear_points(heading, matters, f", or set most under [columns.{name}]")
        if rule.edges[-1] < BELOW_DATES and (numbers > BELOW_DATES).any():
            large = sheet.filter(numbers > BELOW_DATES)
            _refuse_damaged(large, heading, self._declared[name].dates(large.frame[heading].unique()))

    def _leaves(self, sheet: Sheet, found: Ints) -> Ints:
        name, index = self._study.codes.name, self._study.index
        if (found >= 0).all():
            return found
        if (other := self._rules[name].other) is None:
            return sheet.areas(self.headings[name], index)  # this raises, naming the unknown area
        self._refuse_damage(sheet.filter(found < 0), name)
        return self._or_other(sheet, name, found, int(index.positions(pl.Series([str(other)]))[0]))

    def _values(self, sheet: Sheet, attribute: Variable, found: Ints) -> Ints:
        heading, rule = self.headings[attribute.name], self._rules[attribute.name]
        if (found >= 0).all():
            return found
        if rule.edges or rule.other is not None:
            self._refuse_damage(sheet.filter(found < 0), attribute.name)
        if rule.edges:
            self._refuse_unbinned(sheet, attribute.name, found < 0)
        if rule.other is not None:
            return self._or_other(sheet, attribute.name, found, attribute.positions([rule.other])[0])
        sheet.refuse_undeclared(heading, found < 0, [*rule.codes, *attribute.labels])
        return found

    def _refuse_damage(self, strays: Sheet, name: str) -> None:
        """Refuse values that a spreadsheet has damaged, which must not pass silently as `other`."""
        heading = self.headings[name]
        strays.refuse_errors(heading)
        _refuse_damaged(strays, heading, self._declared[name].causes(strays.frame[heading]))

    def _refuse_unbinned(self, sheet: Sheet, name: str, missed: Bools) -> None:
        """Refuse text like "90+" or "1,200", which belongs in a bin, and numbers out of range with no `other`."""
        heading, rule = self.headings[name], self._rules[name]
        strays = sheet.filter(missed)
        text = strays.frame[heading]
        numbers = as_numbers(text)
        has_digits = text.str.contains(r"\d").fill_null(False).to_numpy()
        cause = f"which is not a number in plain digits. Change it, or give it among the codes of [columns.{name}]."
        strays.refuse_values(heading, ~np.isfinite(numbers) & has_digits, cause)

        def out_of_range(row: int) -> str:
            side = "below the first of the edges" if numbers[row] < rule.edges[0] else "above the most"
            return f"{heading} is {text[row]}, which is {side} in [columns.{name}]."

        strays.refuse(np.isfinite(numbers) & (rule.other is None), out_of_range)

    def _or_other(self, sheet: Sheet, name: str, found: Ints, other: int) -> Ints:
        strays = sheet.frame[self.headings[name]].filter(found < 0).alias("text")
        self._strays[name].update(dict(strays.value_counts(sort=True).rows()))
        return np.where(found < 0, other, found)


def _bins(rule: ColumnSettings, numbers: Floats) -> Ints:
    most = np.inf if rule.most is None else rule.most
    return np.where(numbers > most, -1, np.searchsorted(rule.edges, numbers, side="right") - 1)


def _refuse_damaged(sheet: Sheet, heading: str, causes: dict[str, str]) -> None:
    text = sheet.frame[heading]
    sheet.refuse(text.is_in(list(causes)), lambda row: f'{heading} is "{text[row]}". {causes[text[row]]}')
