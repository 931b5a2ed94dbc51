"""A commented draft of a study."""

import os
import re
import tomllib
from collections.abc import Mapping, Sequence
from os import PathLike
from pathlib import Path
from typing import Any

from tallyveil.errors import refuse_any, writing
from tallyveil.pipeline.drafts import draft_from_template
from tallyveil.records.values import values_in
from tallyveil.study.codebook import WHOLE, Entry, read_codebook
from tallyveil.study.document import Document
from tallyveil.study.levels import guess_levels
from tallyveil.study.references import listed, require_among
from tallyveil.study.schema import bin_labels
from tallyveil.study.settings import NO_WEIGHTS, WEIGHT
from tallyveil.study.study import load_document

MOST_NUMBERS, UNKNOWN = 1000, "unknown"
File = str | PathLike[str]


def init(
    out: File = ".",
    *,
    areas: File,
    records: File | None = None,
    codebook: File | None = None,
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
) -> dict[str, Any]:
    """Write `study.toml` in the folder `out`, from a public list of `areas` and a public `codebook`.

    The `records` are opened only for the attributes `from_records`, whose values stay unconfirmed. So do the budget
    and the `unit` of privacy, if they are not given. `edges` bins numbers, and `headings` are the records' own names
    for attributes or for the finest level.
    """
    path, taken, edges, headings = Path(out) / "study.toml", listed(from_records), edges or {}, dict(headings or {})
    refuse_any(
        {
            f"{path} already exists. Choose another folder.": path.exists(),
            "Give a --codebook, or name the attributes to take --from-records.": codebook is None and not taken,
            "To take values from the records, give --records.": taken and records is None,
            "Give --identifier and --max-rows together.": (identifier is None) != (max_rows is None),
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
    declared = {name: _declared(name, *entry, edges.get(name)) for name, entry in entries.items()}
    columns = {name: {"heading": heading} for name, heading in headings.items()}
    columns |= {name: {**columns.get(name, {}), **rule} for name, (_, rule) in declared.items() if rule}
    unconfirmed = [f"attributes.{name}" for name in taken]
    unconfirmed += ["privacy.budget"] * ((epsilon, rho) == (None, None)) + ["privacy.unit"] * (unit is None)
    content = {
        "title": title or Path(records or out).resolve().name.partition(".")[0],
        "unconfirmed": unconfirmed,
        "taken": taken,
        "areas": _relative(areas, path),
        "records": records and _relative(records, path),
        "levels": chosen,
        "names": names,
        "spare": spare,
        "attributes": {name: values for name, (values, _) in declared.items()},
        "columns": columns,
        "privacy": {"epsilon": epsilon, "rho": rho, "unit": unit, "max_rows": max_rows},
        "identifier": identifier,
    }
    text = draft_from_template("study.toml", content)
    study = load_document(Document("the draft", Path(), tomllib.loads(text)), areas)
    with writing(path):
        path.touch(mode=0o600 if taken else 0o666, exist_ok=False)
        path.write_text(text, encoding="utf-8")
    shape = {"areas": study.tree.leaves, "levels": chosen, "attributes": list(declared), "cells": study.schema.size}
    return {"study": str(path), **shape, "unconfirmed": unconfirmed}


def _declared(name: str, entry: Entry, has_blanks: bool, edges: Sequence[float] | None) -> tuple[Any, dict[str, Any]]:
    """An attribute's values, and how to read its column."""
    span, labels = entry.span, entry.labels
    is_short = not span or (span[0] % 1 == span[1] % 1 == 0 and span[1] - span[0] < MOST_NUMBERS)
    refuse_any(
        {
            f"{name} looks like a weight. {NO_WEIGHTS}, and choose --attributes.": re.search(WEIGHT, name)
            and not edges
            and not is_short,
            f"{name} has too many numbers to list. Bin it with --edges, or choose --attributes.": not edges
            and not is_short,
            f"{name} has no values in the codebook. Choose --attributes.": not (span or labels or edges),
        }
    )
    if edges and not span:  # the numbers were few enough to be listed
        labels = {code: label for code, label in labels.items() if not isinstance(label, int)}
    numbers = [] if edges or not span else list(range(int(span[0]), int(span[1]) + 1))
    ordered = {**{str(number): number for number in numbers}, **labels}
    if numbers:
        ordered = dict(
            sorted(ordered.items(), key=lambda item: (0, int(item[0])) if re.fullmatch(WHOLE, item[0]) else (1, 0))
        )
    values = list(dict.fromkeys([*bin_labels(edges or ()), *ordered.values()]))
    other = next((value for value in values if str(value).casefold() == UNKNOWN), UNKNOWN) if has_blanks else None
    if other is not None and other not in values:
        values.append(other)
    codes = {code: label for code, label in labels.items() if edges or code != str(label)}
    rule = {key: own for key, own in {"edges": list(edges or ()), "codes": codes, "other": other}.items() if own}
    return {"from": numbers[0], "to": numbers[-1]} if values == numbers and not labels else values, rule


def _relative(file: File, study: Path) -> str:
    return Path(os.path.relpath(Path(file).resolve(), study.resolve().parent)).as_posix()
