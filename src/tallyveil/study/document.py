"""Open a study file, merge in any preset that it extends, and find the line on which a setting stands."""

import tomllib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from copy import deepcopy
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import Any

from tallyveil.errors import InputError, suggestion
from tallyveil.files.text import read_text

FOLDER = Path(__file__).with_name("presets")
PRESETS = sorted(path.stem for path in FOLDER.glob("*.toml"))
BUDGET_KEYS = {"rho", "epsilon"}

type DocumentSource = str | PathLike[str] | Mapping[str, Any] | Document


@dataclass(frozen=True)
class Document:
    name: str
    folder: Path
    data: Mapping[str, Any]
    text: str = ""
    layers: tuple[Document, ...] = ()  # if the study extends a preset: its own document, and then the preset's

    def place(self, *keys: str | int) -> str:
        """Say where a setting stands, as in "study.toml, line 12". A missing key is placed at its section."""
        while keys and not _holds(self.data, keys):
            keys = keys[:-1]
        if not keys:
            return self.name
        if self.layers:
            own, preset = self.layers
            if _holds(own.data, keys[:2]):
                return own.place(*keys)
            if len(keys) > 1 and isinstance(keys[1], int):  # the study's rules come first
                keys = (keys[0], keys[1] - len(own.data.get(str(keys[0]), ())), *keys[2:])
            return preset.place(*keys)
        if not self.text:
            return f"{self.name}, {'.'.join(map(str, keys))}"
        return f"{self.name}, line {_line_of(self.text, keys)}"

    @contextmanager
    def at(self, *keys: str | int) -> Iterator[None]:
        """Add this setting's place to any `InputError` that is raised inside the block."""
        try:
            yield
        except InputError as error:
            raise InputError(f"{self.place(*keys)}: {error}") from None


def open_document(source: DocumentSource) -> Document:
    if isinstance(source, Document):
        return source
    own = _open(source)
    if "extends" not in own.data:
        return own
    with own.at("extends"):
        preset = open_document(preset_file(own.data["extends"]))
    return Document(own.name, own.folder, extended(preset.data, own.data), layers=(own, preset))


def preset_file(name: object) -> Path:
    if name not in PRESETS:
        raise InputError(f'"{name}" is not a preset.{suggestion(name, PRESETS)}')
    return FOLDER / f"{name}.toml"


def extended(preset: Mapping[str, Any], own: Mapping[str, Any]) -> dict[str, Any]:
    """Merge a study into its preset. Its keys replace the preset's in each section, and its rules come first.

    An empty section or an empty list of rules removes the preset's.
    """
    merged = {**preset, **own}
    del merged["extends"]
    for name, mine in own.items():
        theirs = preset.get(name)
        if mine and isinstance(mine, list) and isinstance(theirs, list):
            merged[name] = mine + theirs
        elif mine and isinstance(mine, Mapping) and isinstance(theirs, Mapping):
            dropped = BUDGET_KEYS if name == "privacy" and BUDGET_KEYS & mine.keys() else set()
            merged[name] = {**{key: value for key, value in theirs.items() if key not in dropped}, **mine}
    return merged


def _open(source: str | PathLike[str] | Mapping[str, Any]) -> Document:
    if isinstance(source, Mapping):
        return Document("the study", Path(), deepcopy(dict(source)))
    path = Path(source)
    if path.is_dir():
        path /= "study.toml"
    text = read_text(path)
    try:
        return Document(path.name, path.parent, tomllib.loads(text), text)
    except tomllib.TOMLDecodeError as error:
        raise InputError(f"{path.name} is not valid TOML: {error}.") from None


def _holds(data: Any, keys: tuple[str | int, ...]) -> bool:
    try:
        for key in keys:
            data = data[key]
    except KeyError, IndexError, TypeError:
        return False
    return True


def _line_of(text: str, keys: tuple[str | int, ...]) -> int:
    """Find a setting's line, which follows the longest prefix of the file that parses without the setting."""
    lines = text.split("\n")
    without = 0
    for length in range(1, len(lines) + 1):
        try:
            opening = tomllib.loads("\n".join(lines[:length]))
        except tomllib.TOMLDecodeError:
            continue  # inside a value that spans lines
        if _holds(opening, keys):
            break
        without = length
    return without + 1
