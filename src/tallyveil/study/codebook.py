"""A public codebook: each attribute's values, as a table or as a JSON data dictionary."""

import json
import re
from dataclasses import dataclass, field
from os import PathLike
from pathlib import Path

from tallyveil.errors import InputError
from tallyveil.study.reader import TableSource, read_headings, read_table
from tallyveil.study.text import read_text

SPAN = r"(-?\d+)\s*(?:to|\.\.)\s*(-?\d+)"
WHOLE = r"0|-?[1-9]\d{0,17}"


@dataclass
class Entry:
    """An attribute's codes with their labels, and any range of numbers beside them."""

    labels: dict[str, str | int] = field(default_factory=dict)
    span: tuple[float, float] | None = None

    def add(self, code: str, label: str | None = None) -> None:
        self.labels[code] = " ".join(label.split()) if label and label.strip() else as_value(code)


def as_value(code: str) -> str | int:
    return int(code) if re.fullmatch(WHOLE, code) else code


def read_codebook(source: TableSource) -> dict[str, Entry]:
    if isinstance(source, str | PathLike) and Path(source).suffix.lower() == ".json":
        return _from_json(Path(source))
    columns = ["attribute", "value"]
    columns += ["label"] * ("LABEL" in read_headings(source, columns, "codebook"))
    sheet, entries = read_table(source, columns, "codebook"), dict[str, Entry]()
    sheet.filled("value")
    sheet.filled("attribute")
    sheet.spelled_one_way("attribute", what="attribute")

    def note(attribute: str, value: str, label: str | None = None) -> None:
        entry = entries.setdefault(attribute, Entry())
        if (span := re.fullmatch(SPAN, value)) and not label and len(sheet.frame.filter(attribute=attribute)) == 1:
            entry.span = int(span[1]), int(span[2])
        elif (code := re.sub(r"^(\d+)\.0$", r"\1", value)) in entry.labels:
            raise InputError(f'{attribute} has the value "{value}" already.')
        else:
            entry.add(code, label)

    sheet.each_row(columns, note)
    if not entries:
        raise InputError(f"{sheet.name} lists no attributes.")
    return entries


def _from_json(path: Path) -> dict[str, Entry]:
    """As NIST publishes with its excerpts of the American Community Survey."""
    entries = {}
    try:
        for name, about in json.loads(read_text(path)).items():
            values, entries[name] = dict(about.get("values", {})), Entry()
            if {"min", "max"} <= values.keys():
                entries[name].span = float(values.pop("min")), float(values.pop("max"))
            for code, label in values.items():
                entries[name].add(code, str(label))
    except InputError:
        raise
    except (ValueError, AttributeError, TypeError):
        raise InputError(
            f'{path.name} is not JSON of the form {{"sex": {{"values": {{"1": "male"}}}}, '
            '"age": {"values": {"min": 0, "max": 99}}}.'
        ) from None
    return entries
