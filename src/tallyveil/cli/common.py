"""Arguments and printing that the commands share."""

import json
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Annotated, Any

import typer

StudyArgument = Annotated[Path, typer.Argument(metavar="STUDY", help="A study.toml, or its folder.")]
LinkOption = Annotated[Path | None, typer.Option(help="The earlier release that the study is bound to.")]
OutOption = Annotated[Path, typer.Option("--out", "-o", help="A new or empty folder.")]
JsonOption = Annotated[bool, typer.Option("--json", help="Print one JSON object and nothing else.")]


def print_json(result: Mapping[str, Any]) -> None:
    print(json.dumps(result, indent=2))


def print_table(headings: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    from rich import box
    from rich.console import Console
    from rich.table import Column, Table

    columns = [
        Column(heading, justify="right" if at else "left", overflow="fold") for at, heading in enumerate(headings)
    ]
    table = Table(*columns, box=box.SIMPLE_HEAD)
    for row in rows:
        table.add_row(*row)
    Console(markup=False, emoji=False, highlight=False).print(table)  # users' names stay text
