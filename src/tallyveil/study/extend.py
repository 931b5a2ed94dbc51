"""Presets, and studies that extend them."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from tallyveil.errors import InputError, suggestion

FOLDER = Path(__file__).with_name("presets")
PRESETS = sorted(path.stem for path in FOLDER.glob("*.toml"))
BUDGET_KEYS = {"rho", "epsilon"}


def preset_file(name: object) -> Path:
    if name not in PRESETS:
        raise InputError(f'"{name}" is not a preset.{suggestion(name, PRESETS)}')
    return FOLDER / f"{name}.toml"


def extended(preset: Mapping[str, Any], own: Mapping[str, Any]) -> dict[str, Any]:
    """The study's keys replace the preset's in each section, and its rules come before the preset's.

    A section or a list of rules that is given empty removes the preset's.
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
