"""Draft a commented study from public files and, on request, from the values that occur in the records."""

import os
import tomllib
from collections.abc import Mapping, Sequence
from os import PathLike
from pathlib import Path
from typing import Literal, TypedDict

import polars as pl

from tallyveil.errors import InputError, refuse_any, writing
from tallyveil.files.codes import as_numbers, folded
from tallyveil.files.reader import TableSource, read_table
from tallyveil.files.sheet import Sheet
from tallyveil.files.total_rows import PLAIN, named_totals
from tallyveil.study.document import Document
from tallyveil.study.drafting.attributes import draft_attribute
from tallyveil.study.drafting.codebook import CodebookEntry, as_value, read_codebook
from tallyveil.study.drafting.guesses import guess_levels, guess_size
from tallyveil.study.drafting.template import draft_from_template
from tallyveil.study.public import load_document
from tallyveil.study.validation import listed, require_among

MOST_LABELS = 1000


class DraftSummary(TypedDict):
    study: str  # the path of the draft
    areas: int
    levels: list[str]
    attributes: list[str]
    cells: int
    neighbours: Literal["replace", "add-remove"]
    size: str | None
    not_size: dict[str, str]  # why each other likely column was not taken as the size
    unconfirmed: list[str]


def init(
    out: str | PathLike[str] = ".",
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
) -> DraftSummary:
    """Draft a commented `study.toml` from a public list of areas and a public codebook.

    What you must still decide is listed under `unconfirmed`, and nothing can be released until that list is empty.
    Each table may be a path or a data frame. The draft cannot name a data frame, so pass it again to `Study`.

    Args:
        out: The folder to write the draft in.
        areas: The public list of finest areas. An obvious column of population becomes the study's `size`.
        records: The confidential records. They are opened only for `from_records`.
        codebook: A public table of attribute, value and label, or a JSON data dictionary.
        attributes: The codebook's attributes to use. The default is all of them.
        from_records: Attributes whose values are taken from the records, and so stay unconfirmed.
        levels: The columns of the areas, coarsest first. By default they are guessed.
        edges: The start of each bin, for each numeric attribute to be binned.
        headings: The records' own headings for attributes or for the finest level.
        title: The study's title, which also names the data set in the ledger.
        epsilon: A budget in pure DP. Without this or `rho`, the budget stays unconfirmed.
        rho: A budget in zCDP.
        unit: Who is protected, such as "person". Without it, the unit stays unconfirmed.
        identifier: The column that says whose each row is, if one unit can have several.
        max_rows: How many of one unit's rows to keep.
        exact_total: Publish the number of records exactly, by using replace neighbours in place of add-remove.

    Raises:
        InputError: The draft already exists, the options conflict, or a table is faulty.

    Examples:
        >>> codebook = pl.DataFrame({"attribute": "sex", "value": ["f", "m"]})
        >>> tv.init(areas=pl.DataFrame({"ward": ["A", "B"]}), codebook=codebook, epsilon=1)["unconfirmed"]
        ['privacy.unit']
    """
    path, taken, edges, headings = Path(out) / "study.toml", listed(from_records), edges or {}, dict(headings or {})
    refuse_any(
        {
            f"{path} already exists. Choose another folder.": path.exists(),
            "Give `codebook=`, or name attributes in `from_records=`.": codebook is None and not taken,
            "To take values from the records, give `records=`.": taken and records is None,
            "Give `identifier=` and `max_rows=` together.": (identifier is None) != (max_rows is None),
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
        name: draft_attribute(name, entry, edges.get(name), has_blanks=has_blanks, is_public=name not in taken)
        for name, (entry, has_blanks) in entries.items()
    }
    columns = {name: {"heading": heading} for name, heading in headings.items()}
    columns |= {name: {**columns.get(name, {}), **own.column} for name, own in declared.items() if own.column}
    unconfirmed = [f"attributes.{name}" for name in taken]
    unconfirmed += [f"columns.{name}" for name, own in declared.items() if own.questions and name not in taken]
    if epsilon is None and rho is None:
        unconfirmed.append("privacy.budget")
    if unit is None:
        unconfirmed.append("privacy.unit")
    size = guess_size(areas, chosen, [*names.values(), *declared])
    neighbours: Literal["replace", "add-remove"] = "replace" if exact_total else "add-remove"
    # Unlike a title, the data set's name is not published, so it may be a file's name.
    dataset = title or Path(records if isinstance(records, str | PathLike) else out).resolve().name.partition(".")[0]
    content = {
        "title": title,
        "dataset": dataset,
        "unconfirmed": unconfirmed,
        "taken": taken,
        "areas": _relative(areas, path),
        "records": _relative(records, path),
        "uneven": any(column.has_nulls() for column in read_table(areas, chosen, "areas").frame),
        "levels": chosen,
        "names": names,
        "spare": [name for name in spare if name != size.column],
        "attributes": {name: own.values for name, own in declared.items()},
        "questions": {name: own.questions for name, own in declared.items()},
        "columns": columns,
        "privacy": {"epsilon": epsilon, "rho": rho, "unit": unit, "max_rows": max_rows},
        "identifier": identifier,
        "neighbours": neighbours,
        "size": size,
    }
    text = draft_from_template("study.toml", content)
    study = load_document(Document("the draft", Path(), tomllib.loads(text)), areas)
    with writing(path):
        path.touch(mode=0o600 if taken else 0o666, exist_ok=False)
        path.write_text(text, encoding="utf-8")
    return DraftSummary(
        study=str(path),
        areas=study.tree.leaves,
        levels=chosen,
        attributes=list(declared),
        cells=study.schema.size,
        neighbours=neighbours,
        size=size.column,
        not_size=size.passed_over,
        unconfirmed=unconfirmed,
    )


def values_in(source: TableSource, columns: list[str]) -> dict[str, tuple[CodebookEntry, bool]]:
    """Return each column's sorted values, or their range if they are numbers, and whether it has blanks.

    These values are confidential until someone declares them public.
    """
    sheet, found = read_table(source, columns, "records"), {}
    for column in columns:
        _refuse_damage(sheet, column)
        tally = sheet.frame[column].drop_nulls().value_counts(name="*rows")
        seen = tally.sort(["*rows", column], descending=True)[column]
        seen = seen.filter(folded(seen).is_first_distinct())  # keep the commonest spelling of each value
        amounts, entry = pl.Series(as_numbers(seen)), CodebookEntry()
        is_number = amounts.is_finite() & ~seen.str.contains(r"^0[0-9]")  # a leading zero marks a code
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
    """Refuse damaged values and totals now: once the draft declares them, they would pass every later check."""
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


def _relative(file: TableSource | None, study: Path) -> str | None:
    """Return a file's path relative to the draft. A data frame has none."""
    if not isinstance(file, str | PathLike):
        return None
    return Path(os.path.relpath(Path(file).resolve(), study.resolve().parent)).as_posix()
