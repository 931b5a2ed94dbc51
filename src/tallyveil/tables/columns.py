"""What the columns of a published table mean."""

import re
from dataclasses import dataclass

import polars as pl

from tallyveil.errors import InputError, suggestion
from tallyveil.study.codes import loosely
from tallyveil.study.header import Likely
from tallyveil.study.reader import TableSource, read_batches, read_table
from tallyveil.study.study import Study, load_study

FIGURES, PLACES = ("count", "low", "high"), ("level", "area")
REMARKS = ("table", "cell", "row", "label", "note", "notes", "notice", "remarks", "comments")
STATISTIC = r"(sum|mean|median)[ _](.+)"
MARGINS = ["total", "totals", "all"]


@dataclass(frozen=True)
class Columns:
    areas: list[str]  # `level` and `area`, or some of the study's kinds of area, or none
    variables: list[str]
    figures: list[str]
    statistics: dict[str, tuple[str, str]]  # each heading's function, and what it is of
    has_cell_names: bool


def is_margin(column: str, labels: list[str]) -> pl.Expr:
    """A blank stands for all values, and so does "total" or "all" unless it is itself a value."""
    words = [word for word in MARGINS if word not in map(str.casefold, labels)]
    return loosely(pl.col(column)).is_in(words).fill_null(True)


def columns_of(source: TableSource, study: Study) -> Columns:
    """A column that is not understood is refused, as leaving it out could turn a cell into a total."""
    settings = study.settings
    variables, kinds = [*settings.attributes, *settings.recodes], settings.areas.levels + settings.areas.overlays
    name, headings = _headings(source, [*variables, *kinds])
    folded = {heading.casefold() for heading in headings}

    def present(names: list[str] | tuple[str, ...]) -> list[str]:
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
    return Columns(areas, present(variables), present(FIGURES), statistics, "cell" in folded)


def inferred_study(source: TableSource) -> Study:
    """Every column of labels is an attribute with the values seen, or a grouping of another if it nests."""
    name, headings = _headings(source, [])
    if set(PLACES) <= set(map(str.casefold, headings)):
        raise InputError(f"{name} has levels of areas. Give the study that says how they nest, with --study.")
    columns = [
        h for h in headings if h.casefold() not in FIGURES + REMARKS and not re.fullmatch(STATISTIC, h, re.IGNORECASE)
    ]
    if not columns or all(h in columns or h.casefold() in REMARKS for h in headings):
        raise InputError(f'{name} needs a column called "count" or like "sum_payroll", and a column of labels.')
    figures = [heading for heading in headings if heading not in columns and heading.casefold() not in REMARKS]
    sheet = read_table(source, columns + figures, "tables")
    sheet.refuse(  # a footnote would otherwise become one more category, and make every range look wide
        sheet.holds(pl.all_horizontal(pl.col(name).is_null() for name in figures)),
        lambda _: "there is no figure here. If it is a hidden cell, write x. If it is a note, remove it.",
    )
    if sheet.frame.is_empty():
        raise InputError("The tables have no cells.")
    sheet = sheet.with_columns(
        pl.when(~is_margin(column, [])).then(pl.col(column).str.normalize("NFC")).alias(column) for column in columns
    )
    values = {
        column: sheet.spelled_one_way(column, what="value").drop_nulls().unique(maintain_order=True).to_list()
        for column in columns
    }
    if empty := [column for column in columns if not values[column]]:
        raise InputError(f'{name}: the column "{empty[0]}" has no labels besides totals. Remove it.')
    attributes, recodes = dict[str, list[str]](), {}
    for column in sorted(columns, key=lambda column: -len(values[column])):
        for finer in attributes:
            pairs = sheet.frame.select(finer, column).drop_nulls().unique(maintain_order=True)
            if len(pairs) == pairs[finer].n_unique() == len(values[finer]) and pairs[column].n_unique() == len(
                values[column]
            ):
                recodes[column] = {
                    "of": finer,
                    "groups": dict(pairs.group_by(column, maintain_order=True).agg(finer).rows()),
                }
                break
        else:
            attributes[column] = values[column]
    region = "whole region"
    settings = {
        "areas": {"levels": [region]},
        "attributes": {c: values[c] for c in columns if c in attributes},
        "recodes": recodes,
    }
    return load_study(settings, pl.DataFrame({region: ["all"]}))


def _headings(source: TableSource, names: list[str]) -> tuple[str, list[str]]:
    sheet = next(read_batches(source, Likely([*FIGURES, *PLACES, *names]), "tables"))
    return sheet.name, [heading for heading in sheet.headings if heading]
