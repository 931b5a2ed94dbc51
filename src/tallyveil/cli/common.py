"""Arguments and printing that the commands share."""

import json
import logging
import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, Any

import typer
lazy import polars as pl
lazy from rich import box
lazy from rich.console import Console
lazy from rich.table import Column, Table

from tallyveil.errors import InputError
lazy from tallyveil.files.writer import write_csv

StudyArgument = Annotated[Path, typer.Argument(metavar="STUDY", help="A study.toml, or its folder.")]
LinkOption = Annotated[Path | None, typer.Option(help="The earlier release that the study is bound to.")]
OutOption = Annotated[Path, typer.Option("--out", "-o", help="A new or empty folder.")]
TableOutOption = Annotated[
    Path | None,
    typer.Option("--out", "-o", help="A .csv, .csv.gz, .parquet or .xlsx file. The default is to print CSV."),
]
JsonOption = Annotated[bool, typer.Option("--json", help="Print one JSON object and nothing else.")]
TablesOption = Annotated[
    str, typer.Option(help="Such as total,sex*age@tract, or the preset sf1 or sf1-blocks. The default is [publish].")
]
LevelsOption = Annotated[str, typer.Option(help="The kinds of area that the tables are for, such as tract,block.")]
CoverageOption = Annotated[float, typer.Option(help="The share of people on the attacker's simulated list.")]
ErrorRateOption = Annotated[float, typer.Option(help="The share of that list's entries that are wrong.")]
ToleranceOption = Annotated[int, typer.Option(help="How many steps of the ordered attribute still count as near.")]
TimeLimitOption = Annotated[float, typer.Option(help="Seconds for each stage of proofs. What is left is unknown.")]
StandInOption = Annotated[str | None, typer.Option(help='Public records, or "synthetic", in place of the real ones.')]
EpsilonOption = Annotated[float | None, typer.Option(help="Pure DP if alone, and Gaussian noise with a delta.")]
RhoOption = Annotated[float | None, typer.Option(help="zCDP, with Gaussian noise.")]
DeltaOption = Annotated[float | None, typer.Option(help="For Gaussian noise. The default is 1e-10.")]
PortOption = Annotated[int, typer.Option(help="0 is any free port.")]
NeighboursOption = Annotated[str | None, typer.Option(help="replace or add-remove.")]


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
    conditions: dict[str, list[str]] = {}
    for name, value in pairs_in(texts):
        conditions.setdefault(name, []).append(value)
    return conditions


def print_json(result: Mapping[str, Any]) -> None:
    print(json.dumps(result, indent=2), flush=True)


@contextmanager
def unassigned_areas(*, as_json: bool) -> Iterator[dict[str, Any]]:
    """Say which finest areas the block leaves in no district: on standard error, or in the keys that are yielded."""
    keys: dict[str, Any] = {}

    class Handler(logging.Handler):
        def emit(self, record: logging.LogRecord) -> None:
            if as_json and hasattr(record, "unassigned"):
                keys.setdefault("unassigned", []).append(record.unassigned)
            else:
                print(record.getMessage(), file=sys.stderr)

    logger, handler = logging.getLogger("tallyveil"), Handler()
    logger.addHandler(handler)
    try:
        yield keys
    finally:
        logger.removeHandler(handler)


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
    Console(markup=False, emoji=False, highlight=False, width=width).print(table)  # users' names stay text
