from pathlib import Path
from typing import Annotated

import typer

import tallyveil
from tallyveil.cli.common import JsonOption, print_json


def export(
    release: Annotated[Path, typer.Argument(metavar="OUT", help="A release's folder.")],
    layout: Annotated[str, typer.Option(help="mdf or ppmf for the counts, or nmf for the noisy measurements.")],
    out: Annotated[Path, typer.Option("--out", "-o", help="A new file, or for nmf a new folder.")],
    as_json: JsonOption = False,
) -> None:
    """Write a release in one of the US Census Bureau's layouts."""
    result = tallyveil.export(release, layout, out)
    if as_json:
        print_json(result)
    else:
        print(f"Wrote {out}" if result["rows"] is None else f"Wrote {result['rows']:,} rows to {out}")
