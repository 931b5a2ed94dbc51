"""From the columns of the records to leaves and cells, as `[columns]` says."""

from collections import Counter, defaultdict
from collections.abc import Iterator

import numpy as np
import polars as pl

from tallyveil.arrays import Bools, Ints
from tallyveil.errors import InputError
from tallyveil.study.codes import as_numbers
from tallyveil.study.schema import Variable
from tallyveil.study.settings import ColumnSettings
from tallyveil.study.sheet import Sheet
from tallyveil.study.study import Study

EXAMPLES = 3


class Columns:
    """It keeps count of what was taken as "everything else", over all the batches that it reads."""

    def __init__(self, study: Study) -> None:
        self._study, names = study, [study.codes.name, *study.settings.attributes]
        self._rules = {name: study.settings.columns.get(name, ColumnSettings()) for name in names}
        self.headings = {name: rule.heading or name for name, rule in self._rules.items()}
        self._strays: defaultdict[str, Counter[str | None]] = defaultdict(Counter)
        self._rows = 0

    def read(self, sheet: Sheet) -> tuple[Ints, Ints]:
        self._rows += len(sheet.lines)
        leaves, schema = self._leaves(sheet), self._study.schema
        values = [self._values(sheet, attribute) for attribute in schema.attributes]
        return leaves, np.ravel_multi_index(values, schema.detailed.shape)

    def notes(self) -> Iterator[str]:
        """Once every batch is read. They quote the records."""
        for name, strays in self._strays.items():
            commonest = ", ".join(f'"{text}"' if text else "blank" for text, _ in strays.most_common(EXAMPLES))
            if strays.total() == self._rows:
                raise InputError(
                    f"No {self.headings[name]} in the records is one that the study declares. The commonest: "
                    f"{commonest}. Give their codes under [columns.{name}]."
                )
            other = self._rules[name].other
            yield f'Rows whose {name} was taken as "{other}": {strays.total():,}, such as {commonest}.'

    def _leaves(self, sheet: Sheet) -> Ints:
        name, index = self._study.codes.name, self._study.index
        heading, other = self.headings[name], self._rules[name].other
        if other is None:
            return sheet.areas(heading, index)
        found = index.typed_positions(sheet.frame[heading])
        if (found < 0).any():
            unknown = sheet.filter(found < 0)
            unknown.filter(index.is_mangled(unknown.frame[heading])).areas(heading, index)  # which refuses them
        return self._or_other(sheet, name, found, int(index.positions(pl.Series([str(other)]))[0]))

    def _values(self, sheet: Sheet, attribute: Variable) -> Ints:
        heading, rule, labels = self.headings[attribute.name], self._rules[attribute.name], attribute.labels
        found = sheet.positions(heading, labels)
        coded = sheet.positions(heading, list(rule.codes)) if rule.codes else np.full_like(found, -1)
        if rule.edges:
            numbers, most = as_numbers(sheet.frame[heading]), np.inf if rule.most is None else rule.most
            for at, code in enumerate(as_numbers(pl.Series(list(rule.codes), dtype=pl.String))):
                coded[(numbers == code) & (coded < 0)] = at  # 999.000 is the code 999
            binned = np.where(numbers > most, -1, np.searchsorted(rule.edges, numbers, side="right") - 1)
            found = np.where(np.isfinite(numbers), binned, found)
        if rule.codes:
            found = np.where(coded >= 0, np.array(attribute.positions(list(rule.codes.values())))[coded], found)
        if rule.edges:
            self._refuse_unbinned(sheet, attribute.name, found < 0, np.isfinite(numbers))
        if rule.other is not None:
            return self._or_other(sheet, attribute.name, found, attribute.positions([rule.other])[0])
        sheet.refuse_undeclared(heading, found < 0, [*rule.codes, *labels])
        return found

    def _refuse_unbinned(self, sheet: Sheet, name: str, missed: Bools, is_number: Bools) -> None:
        """Text such as "90+" or "1,200" belongs in some bin, so it is not "everything else"."""
        heading, rule = self.headings[name], self._rules[name]
        text = sheet.frame[heading]
        sheet.refuse(
            missed & ~is_number & text.str.contains(r"\d").fill_null(False).to_numpy(),
            lambda row: (
                f'{heading} is "{text[row]}", which is not a number in plain digits. '
                f"Change it, or give it among the codes of [columns.{name}]."
            ),
        )
        sheet.refuse(
            missed & is_number & (rule.other is None),
            lambda row: (
                f"{heading} is {text[row]}, which is "
                f"{'below the first of the edges' if float(text[row]) < rule.edges[0] else 'above the most'} "
                f"in [columns.{name}]."
            ),
        )

    def _or_other(self, sheet: Sheet, name: str, found: Ints, other: int) -> Ints:
        strays = sheet.frame[self.headings[name]].filter(found < 0).alias("text")
        if len(strays):
            self._strays[name].update(dict(strays.value_counts(sort=True).rows()))
        return np.where(found < 0, other, found)
