"""Read a public codebook, given as a table or a JSON data dictionary."""

import json
import re
from collections import Counter
from dataclasses import dataclass, field, replace
from os import PathLike
from pathlib import Path

import polars as pl

from tallyveil.errors import InputError
from tallyveil.files.damage import is_error
from tallyveil.files.reader import TableSource, read_headings, read_table
from tallyveil.files.sheet import Sheet
from tallyveil.files.text import read_text
from tallyveil.study.schema import canonical
from tallyveil.study.settings import MISSING

SPAN = r"(-?\d+)\s*(?:to|\.\.)\s*(-?\d+)"
WHOLE = r"0|-?[1-9]\d{0,17}"
NUMBER = r"[-+]?\d{1,15}(\.\d+)?"
HEADINGS = {
    "attribute": ["attribute", "variable"],
    "value": ["value", "code"],
    "label": ["label", "value label", "description", "meaning"],
}


@dataclass
class CodebookEntry:
    """An attribute's codes with their labels, and any range of numbers beside them."""

    labels: dict[str, str | int] = field(default_factory=dict)
    span: tuple[float, float] | None = None

    def add(self, code: str, label: str | None = None) -> None:
        self.labels[canonical(code)] = canonical(" ".join(label.split())) if label and label.strip() else as_value(code)


def as_value(code: str) -> str | int:
    return int(code) if re.fullmatch(WHOLE, code) else canonical(code)


def read_codebook(source: TableSource) -> dict[str, CodebookEntry]:
    if isinstance(source, str | PathLike) and Path(source).suffix.lower() == ".json":
        return _from_json(Path(source))
    likely = [name for names in HEADINGS.values() for name in names]
    headings = read_headings(source, likely, "codebook", as_written=True)
    plain = {heading.casefold().replace("_", " "): heading for heading in headings}
    found = {
        column: next((plain[name] for name in names if name in plain), column) for column, names in HEADINGS.items()
    }
    columns = ["attribute", "value", "label"] if found["label"] in headings else ["attribute", "value"]
    sheet, entries = read_table(source, [found[column] for column in columns], "codebook"), dict[str, CodebookEntry]()
    frame = sheet.frame.rename({found[column]: column for column in columns})
    sheet = replace(
        sheet, frame=frame.with_columns(pl.col("attribute").forward_fill())
    )  # a blank repeats the name above
    sheet.filled("attribute")
    sheet = sheet.with_columns([sheet.spelled_one_way("attribute", what="attribute")])
    _refuse_damage(sheet)

    text = pl.col("value").str
    bands = Counter(sheet.frame.filter(text.contains(r"\d"), ~text.contains(f"^{NUMBER}$"))["attribute"])

    def note(attribute: str, value: str, label: str | None = None) -> None:
        entry = entries.setdefault(attribute, CodebookEntry())
        # A lone "0 to 99" is a range of numbers. Beside others like it, it is the name of a band.
        is_alone = bands[attribute] == 1 and not re.search(MISSING, label or "")
        if (span := re.fullmatch(SPAN, value)) and is_alone:
            entry.span = int(span[1]), int(span[2])
        elif (code := canonical(re.sub(r"^(\d+)\.0$", r"\1", value))) in entry.labels:
            raise InputError(f'{attribute} has the value "{value}" already.')
        else:
            entry.add(code, label)

    sheet.each_row(columns, note)
    if not entries:
        raise InputError(f"{sheet.name} lists no attributes.")
    return entries


def _refuse_damage(sheet: Sheet) -> None:
    """Refuse spreadsheet damage. An error value that has a label is allowed, as a code that the records use."""
    if "label" in sheet.frame:
        sheet.refuse_errors("label")
        sheet = sheet.filter(pl.col("label").is_null() | ~is_error(sheet.frame["value"]))
    sheet.filled("value")
    for name in sheet.frame["attribute"].unique(maintain_order=True):
        own = sheet.filter(pl.col("attribute") == name)
        for column in own.frame.columns[1:]:
            own.refuse_dates_among_bands(column)


def _from_json(path: Path) -> dict[str, CodebookEntry]:
    """Read a data dictionary in the format that NIST publishes with its American Community Survey excerpts."""
    entries = {}
    try:
        for name, about in json.loads(read_text(path)).items():
            values, entries[name] = dict(about.get("values", {})), CodebookEntry()
            if {"min", "max"} <= values.keys():
                entries[name].span = float(values.pop("min")), float(values.pop("max"))
            for code, label in values.items():
                entries[name].add(code, str(label))
    except InputError:
        raise
    except ValueError, AttributeError, TypeError:
        raise InputError(
            f'{path.name} is not JSON of the form {{"sex": {{"values": {{"1": "male"}}}}, '
            '"age": {"values": {"min": 0, "max": 99}}}.'
        ) from None
    return entries
