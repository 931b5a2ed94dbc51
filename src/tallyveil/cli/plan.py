from pathlib import Path
from typing import Annotated

import typer

import tallyveil
from tallyveil.cli.common import JsonOption, StudyArgument, print_json, print_table
from tallyveil.report.wording import figure, guarantee_in_words, percent


def plan(
    study: StudyArgument,
    out: Annotated[Path | None, typer.Option("--out", "-o", help="A new file for the planned study.")] = None,
    stand_in: Annotated[
        Path | None, typer.Option(help="Public data in the layout of the records, such as the last census.")
    ] = None,
    pure: Annotated[bool, typer.Option("--pure", help="Meet the targets with a pure epsilon, not a rho.")] = False,
    as_json: JsonOption = False,
) -> None:
    """Choose what to measure, from public inputs alone."""
    result = tallyveil.plan(study, out, stand_in=stand_in, pure=pure, progress=True)
    if as_json:
        print_json(result)
        return
    print(f"Guarantee: {guarantee_in_words(result)}")
    levels = result["levels"].items()
    print_table(
        ["Level", "Share", "Tables"], ([name, percent(at["share"]), ", ".join(at["tables"])] for name, at in levels)
    )
    print(f"Expected L1 error for an area, simulated on {'the stand-in' if stand_in else 'an invented population'}:")
    print_table(
        ["Area and table", "Error", "Target"],
        (
            [f"{row['area']}: {row['table']}", figure(row["error"]), figure(row["target"]) if row["target"] else ""]
            for row in result["expected"]
        ),
    )
    if out:
        print(f"Wrote {out}")
