from pathlib import Path
from typing import Annotated

import typer

import tallyveil
from tallyveil.cli.common import (
    CoverageOption,
    ErrorRateOption,
    JsonOption,
    LevelsOption,
    OutOption,
    StudyArgument,
    TablesOption,
    TimeLimitOption,
    ToleranceOption,
    print_json,
)


def attack(
    study: StudyArgument,
    out: OutOption,
    tables: TablesOption = "",
    levels: LevelsOption = "",
    release: Annotated[Path | None, typer.Option(help="A release or protected tables, in place of the truth.")] = None,
    outside: Annotated[
        Path | None, typer.Option(help="The attacker's named list, in place of a simulated one.")
    ] = None,
    identifier: Annotated[
        str | None, typer.Option(help="The column that names people in it and in the records.")
    ] = None,
    coverage: CoverageOption = 1.0,
    error_rate: ErrorRateOption = 0.0,
    tolerance: ToleranceOption = 1,
    variability: Annotated[bool, typer.Option(help="Prove how much other solutions can differ.")] = True,
    time_limit: TimeLimitOption = 120,
    seed: Annotated[int, typer.Option(help="For the attacker's random choices.")] = 0,
    as_json: JsonOption = False,
) -> None:
    """Rebuild records from published tables, link them to names, and write a confidential report."""
    result = tallyveil.attack(
        study,
        out,
        tables=tables,
        levels=levels,
        release=release,
        outside=outside,
        identifier=identifier,
        coverage=coverage,
        error_rate=error_rate,
        tolerance=tolerance,
        variability=variability,
        time_limit=time_limit,
        seed=seed,
        progress=True,
    )
    if as_json:
        print_json(result.figures)
    else:
        print(*result.figures["summary"], "The report, which is as sensitive as the records:", result.report, sep="\n")
