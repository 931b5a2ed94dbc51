"""Errors that the user can put right."""

import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from difflib import get_close_matches
from pathlib import Path


class InputError(ValueError):
    """Bad input. The message says where, what, and what to do.

    A message names an option as its keyword, in backticks: `seed=` or `again=True`. The command line shows the flag.

    Examples:
        >>> tv.Budget(rho=1, epsilon=1)
        Traceback (most recent call last):
        tallyveil.errors.InputError: The budget: give either rho or epsilon.
    """


def with_flags(text: str) -> str:
    """For the command line: `seed=` becomes --seed, `again=True` --again and `zeros=False` --no-zeros."""

    def flag(keyword: re.Match[str]) -> str:
        return ("--no-" if keyword[2] == "False" else "--") + keyword[1].replace("_", "-")

    return re.sub(r"`([a-z_]+)=(True|False)?`", flag, text)


@contextmanager
def nothing_spent() -> Iterator[None]:
    """Say so after any bad input that is found inside the block."""
    try:
        yield
    except InputError as error:
        raise InputError(f"{error}\nNothing was released and no budget was spent.") from None


@contextmanager
def writing(path: Path) -> Iterator[None]:
    """Make the folders above `path`, and report a failure inside the block as a bad choice of path."""
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        yield
    except OSError as error:
        raise InputError(f"{path} cannot be written: {error.strerror or error}.") from None


def refuse_any(faults: Mapping[str, object]) -> None:
    """Raise the first message whose condition holds."""
    for message, is_fault in faults.items():
        if is_fault:
            raise InputError(message)


def require_new(path: Path) -> None:
    refuse_any({f"{path} already exists. Choose a new name.": path.exists()})


def require_positive(**amounts: float) -> None:
    for name, amount in amounts.items():
        if not 1e-30 <= amount <= 1e30:
            raise InputError(f"The {name.replace('_', ' ')} is {amount:g}, and must be above 0 (from 1e-30 to 1e30).")


def suggestion(given: object, known: Iterable[object]) -> str:
    """The nearest known name, as a sentence to end a message with."""
    names = {str(name).casefold(): str(name) for name in known}
    if nearest := get_close_matches(str(given).casefold(), names, n=1, cutoff=0.6):
        return f' Did you mean "{names[nearest[0]]}"?'
    if 0 < len(names) <= 12:
        return " The choices are " + ", ".join(f'"{name}"' for name in names.values()) + "."
    return ""
