from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any

import typer

import tallyveil
from tallyveil.cli.common import JsonOption, TimeLimitOption, print_json, print_table

MOST_PRINTED = 20


def audit(
    tables: Annotated[
        list[Path], typer.Argument(help="Files of tables, wide or long, or the folder of protect or import sf1.")
    ],
    study: Annotated[Path | None, typer.Option(help="Declares the areas and attributes. No records are read.")] = None,
    out: Annotated[Path | None, typer.Option("--out", "-o", help="A new or empty folder for the report.")] = None,
    total: Annotated[list[str] | None, typer.Option(help="A label that is a total. Repeat it for others.")] = None,
    not_total: Annotated[list[str] | None, typer.Option(help="A label that only seems to be a total.")] = None,
    labels: Annotated[str, typer.Option(help="The columns that hold labels, such as ward,sex.")] = "",
    together: Annotated[
        bool | None, typer.Option("--together/--apart", help="Whether all the tables count the same records.")
    ] = None,
    preset: Annotated[str | None, typer.Option(help="Keep only the tables of sf1 or sf1-blocks.")] = None,
    hidden_at_least: Annotated[int, typer.Option(help="1, if zeros are never hidden.")] = 0,
    hidden_at_most: Annotated[int | None, typer.Option(help="If only small counts are hidden.")] = None,
    within: Annotated[int, typer.Option(help="How far rounding or noise may have moved each count.")] = 0,
    decimals: Annotated[int | None, typer.Option(help="To which means and medians were rounded.")] = None,
    solutions: Annotated[int, typer.Option(help="How many solutions to list, for small tables.")] = 10,
    time_limit: TimeLimitOption = 120,
    as_json: JsonOption = False,
) -> None:
    """Work out what published tables give away, with no confidential data."""
    figures = tallyveil.audit(
        tables,
        study=study,
        out=out,
        total=total or (),
        not_total=not_total or (),
        labels=labels,
        together=together,
        preset=preset,
        hidden_at_least=hidden_at_least,
        hidden_at_most=hidden_at_most,
        within=within,
        decimals=decimals,
        solutions=solutions,
        time_limit=time_limit,
        progress=True,
    ).figures
    if as_json:
        print_json(figures)
        return
    print(*figures["summary"], sep="\n")
    if cells := figures["narrowest"][:MOST_PRINTED]:
        print_table(["Cell", "Low", "High", "Finding"], map(_row, cells))
    if out:
        print(f"The report, which is confidential:\n{figures['report']}")


def _row(cell: Mapping[str, Any]) -> list[str]:
    others = {"table", "figure", "shown", "low", "high", "finding", "sharp"}
    words = [f"{name} {value}" for name, value in cell.items() if name not in others and value is not None]
    ends = ("" if cell[end] is None else f"{cell[end]:,}" for end in ("low", "high"))
    return [f"{cell['figure']}: {', '.join(words) or 'total'}", *ends, str(cell["finding"])]
