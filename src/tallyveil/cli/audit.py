from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

import tallyveil
from tallyveil.cli.common import JsonOption, TimeLimitOption, forwarded, print_json, print_notes, print_table

MOST_PRINTED = 20


def audit(
    tables: Annotated[
        list[Path], Argument(help="Files of tables, wide or long, or the folder of protect or import sf1.")
    ],
    study: Annotated[
        Path | None, Option(help="A study that declares the areas and attributes. Its records are not read.")
    ] = None,
    out: Annotated[Path | None, Option("--out", "-o", help="A new or empty folder for the report.")] = None,
    total: Annotated[list[str] | None, Option(help="A label that marks a total. It can be repeated.")] = None,
    not_total: Annotated[
        list[str] | None, Option(help="A label that only seems to mark a total. It can be repeated.")
    ] = None,
    labels: Annotated[str, Option(help="The columns that hold labels, such as ward,sex.")] = "",
    together: Annotated[
        bool | None, Option("--together/--apart", help="Whether all the tables count the same records.")
    ] = None,
    preset: Annotated[str | None, Option(help="Keep only the tables of sf1 or sf1-blocks.")] = None,
    hidden_at_least: Annotated[
        int, Option(help="The least that a hidden count can be: 1 if zeros are never hidden.")
    ] = 0,
    hidden_at_most: Annotated[int | None, Option(help="The most that a hidden count can be.")] = None,
    within: Annotated[int, Option(help="How far rounding or noise may have moved each count.")] = 0,
    decimals: Annotated[int | None, Option(help="The decimal places of the means and medians.")] = None,
    solutions: Annotated[int, Option(help="How many solutions to list, for small tables.")] = 10,
    time_limit: TimeLimitOption = 120,
    as_json: JsonOption = False,
) -> None:
    """Work out what published tables give away, with no confidential data."""
    figures = tallyveil.audit(**forwarded(locals()), progress=True).figures
    if as_json:
        print_json(figures)
        return
    print_notes(*figures["summary"])
    if cells := figures["narrowest"][:MOST_PRINTED]:
        print_table(["Cell", "Low", "High", "Finding"], map(_row, cells))
    if out:
        print(f"The report, which is confidential:\n{figures['report']}")


def _row(cell: Mapping[str, Any]) -> list[str]:
    others = {"table", "figure", "shown", "low", "high", "finding", "sharp"}
    words = [f"{name} {value}" for name, value in cell.items() if name not in others and value is not None]
    ends = ("" if cell[end] is None else f"{cell[end]:,}" for end in ("low", "high"))
    return [f"{cell['figure']}: {', '.join(words) or 'total'}", *ends, str(cell["finding"])]
