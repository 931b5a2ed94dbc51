"""A table that was found in a file, the user's hints on how to read it, and helpers for naming both."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any
from unicodedata import normalize

import numpy as np
import polars as pl

from tallyveil.disclosure.tables.columns import PLACES, label_names
from tallyveil.disclosure.tables.entries import PublisherRules
from tallyveil.files.codes import loosely
from tallyveil.files.sheet import Sheet
from tallyveil.study.public import PublicStudy
from tallyveil.study.schema import bin_labels

MOST_QUOTED = 6


@dataclass(frozen=True)
class Hints:
    """What the user has said about the tables, through the options of `audit`."""

    study: PublicStudy | None = None
    reading: PublisherRules = field(default_factory=PublisherRules)
    totals: Sequence[str] = ()
    not_totals: Sequence[str] = ()
    labels: Sequence[str] = ()

    def known_name(self, heading: str) -> str | None:
        """Return the study's spelling of this heading, or None if the study has no such column of labels."""
        names = [*label_names(self.study), *PLACES] if self.study else []
        return next((name for name in names if key_of(name) == key_of(heading)), None)

    @cached_property
    def declared(self) -> dict[str, pl.Series]:
        """The labels that the study allows in each column, normalised by `loosely`."""
        if (study := self.study) is None:
            return {}
        areas, labels = study.settings.areas, {}
        for variable in study.schema.attributes + study.schema.recodes:
            recode = study.settings.recodes.get(variable.name)
            bins = bin_labels(recode.starts) if recode and recode.starts else []
            labels[variable.name] = pl.Series([*map(str, variable.labels), *bins])
        labels |= {kind: study.areas[kind].drop_nulls().unique() for kind in areas.levels + areas.overlays}
        return {name: loosely(own) for name, own in labels.items()}


@dataclass
class FoundTable:
    """A table that is converted in steps. Finally `sheet` has a row for each cell, and a blank label marks a total."""

    sheet: Sheet
    labels: list[str]
    title: str
    captions: list[str] = field(default_factory=list)
    measure: str | None = None  # the heading of the counts, if it says what was counted
    unnamed: set[str] = field(default_factory=set)  # the label columns whose names were made up
    lists_all: bool = False  # whether a cell without a row is 0, as in a pivot table
    links: list[pl.DataFrame] = field(default_factory=list)  # pairs of labels, of which one lies inside the other
    totals: list[dict[str, str]] = field(default_factory=list)
    possible_totals: dict[str, list[str]] = field(default_factory=dict)  # for each column, labels that may be totals
    aside: list[str] = field(default_factory=list)  # the headings of the columns that were not used
    remarks: list[str] = field(default_factory=list)  # sentences that report any other guess
    doubts: list[str] = field(default_factory=list)  # reasons why no cell may be called safe

    @property
    def name(self) -> str:
        return self.sheet.name

    @property
    def frame(self) -> pl.DataFrame:
        return self.sheet.frame

    @property
    def figures(self) -> list[str]:
        return [name for name in self.frame.columns if name not in self.labels and not name.startswith("*")]

    def values(self, column: str) -> list[str]:
        return self.frame[column].drop_nulls().unique(maintain_order=True).to_list()

    def others(self, column: str) -> list[str]:
        return [name for name in self.labels if name != column]

    def update(self, *columns: pl.Expr | pl.Series) -> None:
        self.sheet = self.sheet.with_columns(columns)

    def drop(self, column: str) -> None:
        self.sheet, self.labels = replace(self.sheet, frame=self.frame.drop(column)), self.others(column)

    def append(self, rows: pl.DataFrame) -> None:
        """Add rows that the file only implies. Errors in them are reported at the table's last line."""
        lines = np.pad(self.sheet.lines, (0, len(rows)), "edge")
        self.sheet = replace(self.sheet, frame=pl.concat([self.frame, rows], how="diagonal"), lines=lines)

    def add_label(self, name: str, values: pl.Expr | pl.Series, at: int | None = None) -> str:
        """Add a column under a name that is still free, and return that name."""
        name = free_name(name, self.frame.columns)
        self.update(values.alias(name))
        self.labels.insert(len(self.labels) if at is None else at, name)
        return name

    def renamed(self, names: Mapping[str, str]) -> FoundTable:
        return replace(
            self,
            sheet=replace(self.sheet, frame=self.frame.rename(dict(names))),
            labels=[names.get(name, name) for name in self.labels],
            unnamed={names.get(name, name) for name in self.unnamed},
            totals=[{**total, "column": names.get(total["column"], total["column"])} for total in self.totals],
            possible_totals={names.get(name, name): own for name, own in self.possible_totals.items()},
            remarks=list(self.remarks),
            doubts=list(self.doubts),
        )

    def note_totals(self, column: str, labels: Iterable[str], because: str) -> None:
        self.totals += [{"column": column, "label": label, "because": because} for label in labels]

    def account(self) -> dict[str, Any]:
        """Return how the table was read, so that the user can check it."""
        return {
            "name": self.name,
            "labels": self.labels,
            "totals": self.totals,
            "left_aside": self.aside,
            "remarks": self.remarks,
        }


def key_of(text: str) -> str:
    """Normalise a heading, so that headings match whatever their letter case, spacing and Unicode form."""
    return " ".join(normalize("NFKC", text).casefold().split())


def free_name(name: str, taken: Iterable[str]) -> str:
    keys = set(map(key_of, taken))
    return next(each for each in (name, *(f"{name} {n}" for n in range(2, len(keys) + 3))) if key_of(each) not in keys)


def determines(frame: pl.DataFrame, fine: str, coarse: str) -> bool:
    """Return whether each label of `fine` goes with a single label of `coarse`, as a ward does with its town."""
    pairs = frame.select(fine, coarse).drop_nulls().unique()
    return 0 < len(pairs) == pairs[fine].n_unique()


def quoted(texts: Iterable[str]) -> str:
    words = [f'"{text}"' for text in texts]
    if len(words) > MOST_QUOTED:
        words[MOST_QUOTED - 1 :] = [f"{len(words) - MOST_QUOTED + 1:,} more"]
    return in_a_list(words)


def named_together(names: Sequence[str]) -> str:
    """Join the names of some tables into a phrase that names each workbook once."""
    sheets: dict[str, list[str]] = {}
    for name in names:
        found = re.fullmatch(r'(.+), sheet "(.+)"', name)
        sheets.setdefault(found[1] if found else name, []).extend([found[2]] if found else [])
    return in_a_list(
        [f"{file}, sheet{'s' if len(own) > 1 else ''} {quoted(own)}" if own else file for file, own in sheets.items()]
    )


def in_a_list(words: Sequence[str]) -> str:
    return f"{', '.join(words[:-1])} and {words[-1]}" if len(words) > 1 else "".join(words)
