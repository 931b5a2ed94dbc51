import sys
from pathlib import Path
from typing import Annotated

import typer

import tallyveil
from tallyveil.cli.common import JsonOption, print_json


def tabulate(
    release: Annotated[Path, typer.Argument(metavar="OUT", help="The folder of a release.")],
    table: Annotated[str, typer.Option(help="total, detailed, or attributes and recodes joined by *.")] = "total",
    area: Annotated[str | None, typer.Option(help="A level or an overlay. The default is the whole region.")] = None,
    areas: Annotated[Path | None, typer.Option(help="A file that assigns finest areas to areas of your own.")] = None,
    interval: Annotated[float | None, typer.Option(help="Add low and high, at a level such as 0.9.")] = None,
    zeros: Annotated[bool, typer.Option(help="Include the rows whose count is 0.")] = True,
    out: Annotated[
        Path | None, typer.Option("--out", "-o", help="A .csv, .csv.gz or .parquet file. The default is to print CSV.")
    ] = None,
    as_json: JsonOption = False,
) -> None:
    """Make a table from a release, at no cost in privacy."""
    from tallyveil.report.files import write_csv

    result = tallyveil.tabulate(
        release, table, area, areas=areas, interval=interval, zeros=zeros, out=out, progress=True
    )
    if as_json:
        print_json({"columns": result.columns, **({"file": str(out)} if out else {"rows": result.to_dicts()})})
    elif out:
        print(f"Wrote {len(result):,} rows to {out}")
    else:
        write_csv(result, sys.stdout.buffer)
