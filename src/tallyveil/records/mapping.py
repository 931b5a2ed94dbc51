"""From the columns of the records to leaves and cells, as `[columns]` says."""

from collections import Counter, defaultdict
from collections.abc import Iterator

import numpy as np
import polars as pl

from tallyveil.arrays import Bools, Floats, Ints
from tallyveil.errors import InputError
from tallyveil.files.codes import as_numbers
from tallyveil.files.damage import Declared
from tallyveil.files.sheet import Sheet
from tallyveil.records.stray_totals import TotalFinder
from tallyveil.study.public import PublicStudy
from tallyveil.study.schema import Variable
from tallyveil.study.settings import ColumnSettings

EXAMPLES = 3
BELOW_DATES = 1000  # where every edge is below this, a number like 46151 is likelier a date than an amount


class ColumnMapper:
    """It keeps count of what was taken as "everything else", over all the batches that it reads."""

    def __init__(self, study: PublicStudy) -> None:
        self._study, names = study, [study.codes.name, *study.settings.attributes]
        self._rules = {name: study.settings.columns.get(name, ColumnSettings()) for name in names}
        self.headings = {name: rule.heading or name for name, rule in self._rules.items()}
        self._strays: defaultdict[str, Counter[str | None]] = defaultdict(Counter)
        self._rows, self._totals = 0, TotalFinder(study, self.headings)
        self._declared = {study.codes.name: Declared(study.codes, "The list")}
        for attribute in study.schema.attributes:
            codes = [*self._rules[attribute.name].codes, *map(str, attribute.labels)]
            self._declared[attribute.name] = Declared(pl.Series(codes), "The study")

    @property
    def needs_unused(self) -> bool:
        """Whether a row could pass with no known area, and so be a total that is labelled in another column."""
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
        """Once every batch is read. They quote the records."""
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
        """Each row's value, or -1 for a blank or a stray."""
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
        """9.500 may be thousands, if that is in another bin, and 46151 may be the band 5-9 as a date."""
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
            return sheet.areas(self.headings[name], index)  # which refuses them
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
        """What a spreadsheet has damaged is not "everything else"."""
        heading = self.headings[name]
        strays.refuse_errors(heading)
        _refuse_damaged(strays, heading, self._declared[name].causes(strays.frame[heading]))

    def _refuse_unbinned(self, sheet: Sheet, name: str, missed: Bools) -> None:
        """Text such as "90+" or "1,200" belongs in some bin, so it is not "everything else"."""
        heading, rule = self.headings[name], self._rules[name]
        strays = sheet.filter(missed)
        text = strays.frame[heading]
        numbers = as_numbers(text)
        strays.refuse(
            ~np.isfinite(numbers) & text.str.contains(r"\d").fill_null(False).to_numpy(),
            lambda row: (
                f'{heading} is "{text[row]}", which is not a number in plain digits. '
                f"Change it, or give it among the codes of [columns.{name}]."
            ),
        )
        strays.refuse(
            np.isfinite(numbers) & (rule.other is None),
            lambda row: (
                f"{heading} is {text[row]}, which is "
                f"{'below the first of the edges' if numbers[row] < rule.edges[0] else 'above the most'} "
                f"in [columns.{name}]."
            ),
        )

    def _or_other(self, sheet: Sheet, name: str, found: Ints, other: int) -> Ints:
        strays = sheet.frame[self.headings[name]].filter(found < 0).alias("text")
        self._strays[name].update(dict(strays.value_counts(sort=True).rows()))
        return np.where(found < 0, other, found)


def _bins(rule: ColumnSettings, numbers: Floats) -> Ints:
    most = np.inf if rule.most is None else rule.most
    return np.where(numbers > most, -1, np.searchsorted(rule.edges, numbers, side="right") - 1)


def _refuse_damaged(sheet: Sheet, heading: str, causes: dict[str, str]) -> None:
    text = sheet.frame[heading]
    sheet.refuse(
        text.is_in(list(causes)).fill_null(False).to_numpy(),
        lambda row: f'{heading} is "{text[row]}". {causes[text[row]]}',
    )
