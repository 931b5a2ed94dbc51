from pathlib import Path
from typing import Annotated

from typer import Argument, Option

import tallyveil
from tallyveil.cli.common import (
    JsonOption,
    TableOutOption,
    forwarded,
    print_json,
    print_rows,
    print_table,
    unassigned_areas,
)


def tabulate(
    release: Annotated[Path, Argument(metavar="OUT", help="The folder of a release.")],
    table: Annotated[str, Option(help="The table: total, detailed, or attributes and recodes joined by *.")] = "total",
    area: Annotated[str | None, Option(help="A level or an overlay. The default is the whole region.")] = None,
    areas: Annotated[Path | None, Option(help="A file that assigns finest areas to areas of your own.")] = None,
    interval: Annotated[
        float | None, Option(help="Add the columns low, high and reliability, at a level such as 0.9.")
    ] = None,
    unbiased: Annotated[bool, Option("--unbiased", help="Add an unbiased estimate and its error.")] = False,
    zeros: Annotated[bool, Option(help="Include the rows whose count is 0.")] = True,
    denominator: Annotated[
        str | None, Option(help="Add rates, over a coarser table such as total, or over another release.")
    ] = None,
    numerator: Annotated[Path | None, Option(help="Add rates of this file's counts over the table's counts.")] = None,
    per: Annotated[float, Option(help="Give rates per this many people, such as 100000.")] = 1,
    wide: Annotated[bool, Option("--wide", help="Give a row for each area and a column for each cell.")] = False,
    labels: Annotated[bool, Option("--labels", help="Add areas' names, and give bins as ranges.")] = False,
    all: Annotated[bool, Option("--all", help="Write a workbook of every published table, with intervals.")] = False,
    out: TableOutOption = None,
    as_json: JsonOption = False,
) -> None:
    """Make a table from a release, at no cost in privacy."""
    options = forwarded(locals())
    with unassigned_areas(as_json=as_json) as unassigned:
        result = tallyveil.tabulate(**options, progress=True)
    if not all:
        print_rows(result, out, as_json=as_json, **unassigned)
    elif as_json:
        print_json({"file": str(out), "contents": result.to_dicts(), **unassigned})
    else:
        print_table(["Sheet", "Table", "Area"], result.rows())
        print(f"Wrote {out}")
