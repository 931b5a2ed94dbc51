"""The protection methods by name, and the checks on their settings."""

import json
from dataclasses import fields
from typing import Any, Literal

from tallyveil.disclosure.protection.cell_key import CellKey
from tallyveil.disclosure.protection.merging import Merge
from tallyveil.disclosure.protection.request import Method
from tallyveil.disclosure.protection.rounding import ControlledRound, RandomRound, Round
from tallyveil.disclosure.protection.suppression import Suppress
from tallyveil.disclosure.protection.swapping import Swap, TargetedSwap
from tallyveil.errors import InputError
from tallyveil.study.validation import require_among

type MethodName = Literal[
    "swap", "targeted-swap", "suppress", "round", "random-round", "controlled-round", "merge", "cell-key"
]

METHODS: dict[str, Any] = {
    "swap": Swap,
    "targeted-swap": TargetedSwap,
    "suppress": Suppress,
    "round": Round,
    "random-round": RandomRound,
    "controlled-round": ControlledRound,
    "merge": Merge,
    "cell-key": CellKey,
}
LIMITS = {
    "rate": (0.0001, 1.0),
    "threshold": (2, 10**6),
    "base": (2, 10**4),
    "min_size": (2, 10**9),
    "deviation": (1, 100),
    "variance": (0.01, 10.0**4),
    "barred": (0, 100),
}


def method_named(name: str, **settings: Any) -> Method:
    """Make a method from its name and settings. A setting that is None takes its default."""
    require_among(name, list(METHODS), "a method")
    given = {key: value for key, value in settings.items() if value is not None}
    own = [field.name for field in fields(METHODS[name])]
    for key, value in given.items():
        if key not in own:
            raise InputError(f'The method "{name}" takes no {key}. It takes {", ".join(own)}.')
        if key in LIMITS:
            low, high = LIMITS[key]
            if not isinstance(value, int | type(low)) or not low <= value <= high:
                kind = "a whole number " if isinstance(low, int) else ""
                raise InputError(f"The {key} is {value}, and must be {kind}from {low:,} to {high:,}.")
    method: Method = METHODS[name](**given)
    return method


def method_from_words(words: str) -> Method:
    """Parse a method that is written as text, such as "round base=10" or "merge merge=age_band+ward"."""
    name, *pairs = words.split() or [""]
    settings: dict[str, Any] = {}
    for key, _, text in (pair.partition("=") for pair in pairs):
        if key in ("merge", "within"):
            settings[key] = text.split("+") if key == "merge" else text
            continue
        try:
            settings[key.replace("-", "_")] = json.loads(text)
        except ValueError:
            raise InputError(f'In "{words}", {key} needs a number, true or false, as in "round base=10".') from None
    return method_named(name, **settings)
