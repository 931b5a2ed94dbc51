"""The arguments, parsing and printing that the commands share."""

import json
import logging
import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option
lazy import polars as pl
lazy from rich import box
lazy from rich.console import Console
lazy from rich.table import Column, Table

from tallyveil.errors import InputError, with_flags
lazy from tallyveil.files.writer import write_csv

StudyArgument = Annotated[Path, Argument(metavar="STUDY", help="The study file, or the folder of its study.toml.")]
LinkOption = Annotated[Path | None, Option(help="The folder of the earlier release that the study is bound to.")]
OutOption = Annotated[Path, Option("--out", "-o", help="The folder to write to. It must be new or empty.")]
TableOutOption = Annotated[
    Path | None,
    Option("--out", "-o", help="Save to this .csv, .csv.gz, .parquet or .xlsx file. The default is to print CSV."),
]
JsonOption = Annotated[bool, Option("--json", help="Print one JSON object and nothing else.")]
TablesOption = Annotated[
    str, Option(help="The tables, such as total,sex*age@tract, or sf1 or sf1-blocks. The default is [publish].")
]
LevelsOption = Annotated[str, Option(help="The kinds of area that the tables are for, such as tract,block.")]
CoverageOption = Annotated[float, Option(help="The share of people who are on the attacker's simulated list.")]
ErrorRateOption = Annotated[float, Option(help="The share of entries on the attacker's list that are wrong.")]
ToleranceOption = Annotated[int, Option(help="A guess within this many steps of the ordered attribute is near.")]
TimeLimitOption = Annotated[float, Option(help="Seconds for each stage of proofs. The rest is reported as unknown.")]
StandInOption = Annotated[
    str | None,
    Option(help='Use this file of public records in place of the real ones, or "synthetic" for invented ones.'),
]
EpsilonOption = Annotated[
    float | None, Option(help="The budget as an epsilon: pure DP, or Gaussian noise with --delta.")
]
RhoOption = Annotated[float | None, Option(help="The budget as a rho, under zCDP with Gaussian noise.")]
DeltaOption = Annotated[float | None, Option(help="The delta of Gaussian noise. The default is 1e-10.")]
PortOption = Annotated[int, Option(help="The port to listen on. 0 picks a free one.")]
NeighboursOption = Annotated[str | None, Option(help="How neighbouring data sets differ: replace or add-remove.")]


def forwarded(options: Mapping[str, Any], /, **parsed: Any) -> dict[str, Any]:
    """Turn a command's parameters into keywords for the Python function that it runs.

    A command names its parameters as the function does, and passes `locals()` before it sets any other variable.
    `parsed` replaces the options that came as text. None is left out, so that the function's own default applies.
    """
    return {name: value for name, value in {**options, **parsed}.items() if name != "as_json" and value is not None}


def numbers_in(text: str, option: str) -> list[float]:
    try:
        return [
            int(each) if each.strip().removeprefix("-").isdecimal() else float(each)
            for each in text.split(",")
            if each.strip()
        ]
    except ValueError:
        raise InputError(f'{option} is "{text}". Give numbers with commas between them.') from None


def pairs_in(texts: Iterable[str] | None) -> Iterator[tuple[str, str]]:
    for text in texts or ():
        name, equals, value = text.partition("=")
        if not equals:
            raise InputError(f'"{text}" should be a name and a value, with = between them.')
        yield name.strip(), value.strip()


def conditions_in(texts: Iterable[str] | None) -> dict[str, list[str]]:
    """Parse repeated NAME=VALUE options into the list of values for each name."""
    conditions: dict[str, list[str]] = {}
    for name, value in pairs_in(texts):
        conditions.setdefault(name, []).append(value)
    return conditions


def print_json(result: Mapping[str, Any]) -> None:
    sentences = [key for key in ("notes", "summary") if isinstance(result.get(key), list)]
    reworded = {key: list(map(with_flags, result[key])) for key in sentences}
    print(json.dumps({**result, **reworded}, indent=2), flush=True)


def print_notes(*notes: str) -> None:
    """Print the library's sentences, one to a line, with flags in place of the keywords that they name."""
    for note in notes:
        print(with_flags(note))


class WarningPrinter(logging.Handler):
    """Prints the library's logged warnings on standard error, with flags in place of keywords."""

    def emit(self, record: logging.LogRecord) -> None:
        print(with_flags(record.getMessage()), file=sys.stderr)


WARNINGS = WarningPrinter(logging.WARNING)


@contextmanager
def unassigned_areas(*, as_json: bool) -> Iterator[dict[str, Any]]:
    """Under --json, collect the warnings about areas in no district into the yielded keys, and do not print them."""
    keys: dict[str, Any] = {}

    def is_printed(record: logging.LogRecord) -> bool:
        if as_json and hasattr(record, "unassigned"):
            keys.setdefault("unassigned", []).append({**record.unassigned, "note": with_flags(record.getMessage())})
            return False
        return True

    WARNINGS.addFilter(is_printed)
    try:
        yield keys
    finally:
        WARNINGS.removeFilter(is_printed)


def print_rows(table: pl.DataFrame, saved: Path | None, *, as_json: bool, **more_json: Any) -> None:
    if as_json:
        content = {"file": str(saved)} if saved else {"rows": table.to_dicts()}
        print_json({"columns": table.columns, **content, **more_json})
    elif saved:
        print(f"Wrote {len(table):,} rows to {saved}")
    else:
        write_csv(table, sys.stdout.buffer)


def print_table(headings: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    columns = [
        Column(heading, justify="right" if at else "left", overflow="fold") for at, heading in enumerate(headings)
    ]
    table = Table(*columns, box=box.SIMPLE_HEAD)
    for row in rows:
        table.add_row(*row)
    width = None if sys.stdout.isatty() else 200
    Console(markup=False, emoji=False, highlight=False, width=width).print(table)  # a label is never markup
