"""A commented draft of a study.

The values that occur in the records. They are confidential until someone declares them public.
"""

import os
import tomllib
from collections.abc import Mapping, Sequence
from os import PathLike
from pathlib import Path
from typing import Any

import polars as pl

from tallyveil.errors import InputError, refuse_any, writing
from tallyveil.files.codes import as_numbers, folded
from tallyveil.files.reader import TableSource, read_table
from tallyveil.files.sheet import Sheet
from tallyveil.files.total_rows import PLAIN, named_totals
from tallyveil.study.document import Document
from tallyveil.study.drafting.codebook import CodebookEntry, as_value, drafted, read_codebook
from tallyveil.study.drafting.guesses import guess_levels, guess_size
from tallyveil.study.drafting.template import draft_from_template
from tallyveil.study.public import load_document
from tallyveil.study.validation import listed, require_among

MOST_LABELS = 1000
File = str | PathLike[str]


def values_in(source: TableSource, columns: list[str]) -> dict[str, tuple[CodebookEntry, bool]]:
    """For each column, its values in sorted order and whether it has blanks. Whole numbers give their range."""
    sheet, found = read_table(source, columns, "records"), {}
    for column in columns:
        _refuse_damage(sheet, column)
        seen = (
            sheet.frame[column].drop_nulls().value_counts(name="*rows").sort(["*rows", column], descending=True)[column]
        )
        seen = seen.filter(folded(seen).is_first_distinct())  # the commonest spelling of each
        amounts, entry = pl.Series(as_numbers(seen)), CodebookEntry()
        is_number = amounts.is_finite() & ~seen.str.contains(r"^0[0-9]")  # which is a code
        if len(numbers := amounts.filter(is_number)) > 2 * (~is_number).sum() + 5:
            entry.span, seen = (numbers.sort()[0], numbers.sort()[-1]), seen.filter(~is_number)
        if len(seen) > MOST_LABELS or not (len(seen) or entry.span):
            raise InputError(
                f"{sheet.name}: {column} has {len(seen):,} values. An attribute needs 1 to {MOST_LABELS:,}."
            )
        codes = (
            plain if isinstance(as_value(plain), int) else text for text, plain in zip(seen, folded(seen), strict=True)
        )
        for code in sorted(codes, key=lambda code: (isinstance(as_value(code), str), as_value(code.casefold()))):
            entry.add(code)
        found[column] = entry, sheet.frame[column].has_nulls()
    return found


def _refuse_damage(sheet: Sheet, column: str) -> None:
    """Whatever is found here is declared in the draft, and would pass every later check."""
    first = sheet.distinct([column])[0]
    text = first.frame[column]
    first.refuse_errors(column)
    first.refuse_dates_among_bands(column)
    first.refuse(
        named_totals(text, PLAIN, [text]),
        lambda row: (
            f'this is a total, not a record: its {column} is "{text[row]}". Remove it. '
            "If that is a real value, list the values in a codebook."
        ),
    )


def init(
    out: File = ".",
    *,
    areas: TableSource,
    records: TableSource | None = None,
    codebook: TableSource | None = None,
    attributes: str | Sequence[str] = (),
    from_records: str | Sequence[str] = (),
    levels: str | Sequence[str] = (),
    edges: Mapping[str, Sequence[float]] | None = None,
    headings: Mapping[str, str] | None = None,
    title: str | None = None,
    epsilon: float | None = None,
    rho: float | None = None,
    unit: str | None = None,
    identifier: str | None = None,
    max_rows: int | None = None,
    exact_total: bool = False,
) -> dict[str, Any]:
    """Write `study.toml` in the folder `out`, from a public list of `areas` and a public `codebook`.

    The `records` are opened only for the attributes `from_records`, whose values stay unconfirmed. So do the budget
    and the `unit` of privacy, if they are not given. `edges` bins numbers, and `headings` are the records' own names
    for attributes or for the finest level. Neighbours are add-remove, unless the number of records must be published
    as an `exact_total`. An evident column of population in the list of areas becomes their `size`.
    """
    path, taken, edges, headings = Path(out) / "study.toml", listed(from_records), edges or {}, dict(headings or {})
    refuse_any(
        {
            f"{path} already exists. Choose another folder.": path.exists(),
            "Give a --codebook, or name the attributes to take --from-records.": codebook is None and not taken,
            "To take values from the records, give --records.": taken and records is None,
            "Give --identifier and --max-rows together.": (identifier is None) != (max_rows is None),
            "The total cannot be exact if one unit can have several rows.": exact_total and (max_rows or 1) > 1,
        }
    )
    book = {} if codebook is None else read_codebook(codebook)
    chosen, names, spare = (listed(levels), {}, []) if levels else guess_levels(areas, [*book, *headings])
    for name in listed(attributes):
        require_among(name, [*book, *taken], "in the codebook")
    entries = {name: (book[name], False) for name in listed(attributes) or book if name not in (*chosen, *taken)}
    if records is not None and taken:
        found = values_in(records, [headings.get(name, name) for name in taken])
        entries |= {name: found[headings.get(name, name)] for name in taken}
    for name in (*edges, *headings):
        require_among(name, [*entries, chosen[-1]], "an attribute or the finest level")
    declared = {
        name: drafted(name, entry, edges.get(name), has_blanks=has_blanks, is_public=name not in taken)
        for name, (entry, has_blanks) in entries.items()
    }
    columns = {name: {"heading": heading} for name, heading in headings.items()}
    columns |= {name: {**columns.get(name, {}), **own.column} for name, own in declared.items() if own.column}
    unconfirmed = [f"attributes.{name}" for name in taken]
    unconfirmed += [f"columns.{name}" for name, own in declared.items() if own.doubts and name not in taken]
    if epsilon is None and rho is None:
        unconfirmed.append("privacy.budget")
    if unit is None:
        unconfirmed.append("privacy.unit")
    size = guess_size(areas, chosen, [*names.values(), *declared])
    choices = {
        "neighbours": "replace" if exact_total else "add-remove",
        "size": size.column,
        "not_size": size.passed_over,
    }
    content = {
        "title": title,
        # Unlike a title, this is not published, so it may be a file's name.
        "dataset": title
        or Path(records if isinstance(records, str | PathLike) else out).resolve().name.partition(".")[0],
        "unconfirmed": unconfirmed,
        "taken": taken,
        "areas": _relative(areas, path),
        "records": _relative(records, path),
        "uneven": any(column.has_nulls() for column in read_table(areas, chosen, "areas").frame),
        "levels": chosen,
        "names": names,
        "spare": [name for name in spare if name != size.column],
        "attributes": {name: own.values for name, own in declared.items()},
        "doubts": {name: own.doubts for name, own in declared.items()},
        "columns": columns,
        "privacy": {"epsilon": epsilon, "rho": rho, "unit": unit, "max_rows": max_rows},
        "identifier": identifier,
        **choices,
    }
    text = draft_from_template("study.toml", content)
    study = load_document(Document("the draft", Path(), tomllib.loads(text)), areas)
    with writing(path):
        path.touch(mode=0o600 if taken else 0o666, exist_ok=False)
        path.write_text(text, encoding="utf-8")
    shape = {"areas": study.tree.leaves, "levels": chosen, "attributes": list(declared), "cells": study.schema.size}
    return {"study": str(path), **shape, **choices, "unconfirmed": unconfirmed}


def _relative(file: TableSource | None, study: Path) -> str | None:
    """A data frame has no place in the draft, and must be passed to each function again."""
    if not isinstance(file, str | PathLike):
        return None
    return Path(os.path.relpath(Path(file).resolve(), study.resolve().parent)).as_posix()
