from pathlib import Path
from typing import Annotated

from typer import Argument, Option

import tallyveil
from tallyveil.cli.common import JsonOption, print_json


def export(
    release: Annotated[Path, Argument(metavar="OUT", help="The folder of a release.")],
    layout: Annotated[str, Option(help="The layout: mdf or ppmf for counts, or nmf for measurements.")],
    out: Annotated[Path, Option("--out", "-o", help="The new file to write, or for nmf the new folder.")],
    as_json: JsonOption = False,
) -> None:
    """Write a release in one of the US Census Bureau's layouts."""
    result = tallyveil.export(release, layout, out)
    if as_json:
        print_json(result)
    else:
        print(f"Wrote {out}" if result["rows"] is None else f"Wrote {result['rows']:,} rows to {out}")
