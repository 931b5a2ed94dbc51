"""Classify the columns of a long table as areas, variables, counts or statistics."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

import polars as pl

from tallyveil.errors import InputError, suggestion
from tallyveil.files.codes import loosely
from tallyveil.files.header import Likely
from tallyveil.files.reader import TableSource, read_batches
from tallyveil.study.public import PublicStudy

FIGURES, PLACES = ("count", "low", "high"), ("level", "area")
REMARKS = ("table", "cell", "row", "label", "note", "notes", "notice", "remarks", "comments")
STATISTIC = r"(sum|mean|median)[ _](.+)"
MARGINS = ["total", "totals", "all"]


@dataclass(frozen=True)
class TableColumns:
    areas: list[str]  # `level` and `area`, or some of the study's kinds of area, or none
    variables: list[str]
    figures: list[str]
    statistics: dict[str, tuple[str, str]]  # for a heading such as "mean_age", ("mean", "age")
    has_cell_names: bool


def columns_of(source: TableSource, study: PublicStudy) -> TableColumns:
    sheet = next(read_batches(source, Likely([*FIGURES, *PLACES, *label_names(study)]), "tables"))
    return columns_under(sheet.name, [heading for heading in sheet.headings if heading], study)


def columns_under(name: str, headings: Sequence[str], study: PublicStudy) -> TableColumns:
    """Classify these headings. An unknown one is refused, since ignoring it could turn a cell into a total."""
    settings = study.settings
    variables, kinds = [*settings.attributes, *settings.recodes], settings.areas.levels + settings.areas.overlays
    folded = {heading.casefold() for heading in headings}

    def present(names: Sequence[str]) -> list[str]:
        return [each for each in names if each.casefold() in folded]

    by_level = "level" in folded and "level" not in map(str.casefold, variables + kinds)
    areas, known = list(PLACES) if by_level else present(kinds), [*variables, *FIGURES, *REMARKS]
    known += settings.roles.names.values()
    statistics = {}
    for heading in headings:
        if heading.casefold() not in map(str.casefold, known + areas):
            if not (found := re.fullmatch(STATISTIC, heading, re.IGNORECASE)):
                raise InputError(
                    f'{name}: the column "{heading}" is not an attribute, a recode or a kind of area of the study.'
                    + (suggestion(heading, known + kinds) or " Remove it.")
                )
            of = next((each for each in variables if each.casefold() == found[2].casefold()), found[2].casefold())
            statistics[heading] = (found[1].casefold(), of)
    if "count" not in folded and (not statistics or present(FIGURES)):
        raise InputError(f'{name}: the header has no column "count".')
    return TableColumns(areas, present(variables), present(FIGURES), statistics, "cell" in folded)


def is_margin(column: str, labels: list[str]) -> pl.Expr:
    """Return which rows sum over the column: those with a blank, or with "total" or "all" if that is not a value."""
    words = [word for word in MARGINS if word not in map(str.casefold, labels)]
    return loosely(pl.col(column)).is_in(words).fill_null(True)


def label_names(study: PublicStudy) -> list[str]:
    """Return the names of the study's attributes, recodes, levels and overlays."""
    settings = study.settings
    return [*settings.attributes, *settings.recodes, *settings.areas.levels, *settings.areas.overlays]


def is_figure_heading(heading: str) -> bool:
    return heading.casefold() in FIGURES or bool(re.fullmatch(STATISTIC, heading, re.IGNORECASE))
