from pathlib import Path
from typing import Annotated

from typer import Option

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
    forwarded,
    print_json,
    print_notes,
)


def attack(
    study: StudyArgument,
    out: OutOption,
    tables: TablesOption = "",
    levels: LevelsOption = "",
    release: Annotated[
        Path | None, Option(help="Attack this release or these protected tables, in place of the true tables.")
    ] = None,
    outside: Annotated[
        Path | None, Option(help="A file with the attacker's list of named people, in place of a simulated one.")
    ] = None,
    identifier: Annotated[
        str | None, Option(help="The column that names people, in the attacker's list and in the records.")
    ] = None,
    coverage: CoverageOption = 1.0,
    error_rate: ErrorRateOption = 0.0,
    tolerance: ToleranceOption = 1,
    variability: Annotated[bool, Option(help="Prove how much other solutions can differ.")] = True,
    time_limit: TimeLimitOption = 120,
    seed: Annotated[int, Option(help="The seed of the attacker's random choices.")] = 0,
    as_json: JsonOption = False,
) -> None:
    """Rebuild records from published tables, link them to names, and write a confidential report."""
    result = tallyveil.attack(**forwarded(locals()), progress=True)
    if as_json:
        print_json(result.figures)
    else:
        print_notes(*result.figures["summary"])
        print(f"The report, which is as sensitive as the records:\n{result.report}")
