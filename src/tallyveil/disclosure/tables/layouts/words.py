"""Recognise totals and kinds of column from English wording. Other languages rely on arithmetic and on hints."""

import re
from collections.abc import Sequence

import polars as pl

from tallyveil.disclosure.tables.layouts.found_table import Hints, key_of
from tallyveil.files.codes import loosely

WHOLES = (
    "persons?|people|population|residents|usual residents|households|ages|sexes|genders|races|groups|categories|types"
    "|areas|causes|cases|count|number|result|sum|g[eé]n[eé]ral"
)
FOOTNOTE = r"(\s*[(\[](note\s*)?\w{1,2}[)\]]|[\d*†‡:.\s])+$"
SUBTOTAL = r"(?i)\bsub-?\s?totals?\b|\w\W+\(?totals?\)?$"
PART = r"(?i)^\W*(of which|of whom|thereof|including)\b"

# These patterns match column headings.
RATIO = (
    r"(?i)[%‰]|(\b|_)(per ?cent\w*|pct|share|proportion|ratio|rates?|per|average|mean|median|density|ci|confidence"
    r"|denominator)(\b|_)"
)
POPULATION = r"(?i)(\b|_)(population|pop|inhabitants|residents)(\b|_)"
CODE = r"(?i)(code|(\b|_)(id|key|fips|geoid|nr))\.?$|^(year|age)$"
FLAG = r"(?i)(\b|_)(flags?|status|symbols?|footnotes?|quality)$"
PLAIN_COUNT = r"(?i)counts?|n|no\.?|numbers?|totals?|persons|people|values?|frequency"
NO_NAME = r"(?i)((row|column) labels)?"


def total_words(labels: Sequence[str], column: str) -> list[str]:
    """Return the labels that can only mean a total. "All other" and "Total knee replacement" are not among them."""
    own = re.escape(key_of(column).removesuffix("y")) + "(s|es|y|ies)?"
    pattern = r"(grand |overall )?totals?|all|overall|sum|both( sexes)?"
    pattern += rf"|(total\W+)?(all|total)\W+(of\s+)?({WHOLES}|{own})\)?"
    if key_of(column) in ("sex", "gender"):
        pattern += "|persons|people"
    hinting = (label for label in labels if re.search("(?i)tot|all|sum|both|^pe", label))
    return [label for label in hinting if re.fullmatch(pattern, re.sub(FOOTNOTE, "", key_of(label)))]


def among(labels: Sequence[str], wanted: Sequence[str] | pl.Series) -> list[str]:
    """Return the labels that are in `wanted`, ignoring letter case, spacing and leading zeros."""
    series = pl.Series(labels, dtype=pl.String)
    return series.filter(loosely(series).is_in(loosely(pl.Series(wanted, dtype=pl.String)).implode())).to_list()


def categories(labels: Sequence[str], column: str, hints: Hints) -> set[str]:
    """Return the labels that the user or the study says are ordinary categories and not totals."""
    return {*among(labels, hints.not_totals), *among(labels, hints.declared.get(column, []))}


def said_totals(labels: Sequence[str], column: str, hints: Hints) -> list[str]:
    """Return the labels that are totals by their wording, or because the user named them."""
    said = {*total_words(labels, column), *among(labels, hints.totals)} - categories(labels, column, hints)
    return [label for label in labels if label in said]
