from collections.abc import Mapping
from typing import Annotated, Any

from typer import Option

import tallyveil
from tallyveil.cli.common import (
    CoverageOption,
    ErrorRateOption,
    JsonOption,
    LevelsOption,
    OutOption,
    StandInOption,
    StudyArgument,
    TablesOption,
    ToleranceOption,
    forwarded,
    numbers_in,
    print_json,
    print_table,
)

COLUMNS = {
    "error": "Error",
    "everyone_confirmed_rate": "Confirmed",
    "everyone_modal_confirmed_rate": "Modal",
    "unlike_confirmed_rate": "Unlike",
}


def compare(
    study: StudyArgument,
    out: OutOption,
    methods: Annotated[
        str | None, Option(help='The protections, such as "swap rate=0.1,round base=10". The default is all.')
    ] = None,
    epsilons: Annotated[str, Option(help='The epsilons to simulate, or "" for none.')] = "0.25,1,4,16",
    tables: TablesOption = "",
    levels: LevelsOption = "",
    coverage: CoverageOption = 1.0,
    error_rate: ErrorRateOption = 0.0,
    tolerance: ToleranceOption = 1,
    stand_in: StandInOption = None,
    seed: Annotated[int, Option(help="The seed of the simulated protections and the attacker.")] = 0,
    as_json: JsonOption = False,
) -> None:
    """Chart risk against error for each protection and a range of budgets. Nothing is spent."""
    result = tallyveil.compare(**forwarded(locals(), epsilons=numbers_in(epsilons, "--epsilons")), progress=True)
    rows = result.figures.to_dicts()
    if as_json:
        print_json({"report": str(result.report), "runs": rows, "notes": result.notes})
        return
    print_table(["Method", "epsilon", *COLUMNS.values()], map(_row, rows))
    print("Error is per 100 counted. The rest are the percent confirmed: of everyone, of everyone by the modal guess,")
    print("and of people unlike their neighbours.")
    print(f"The report{'' if stand_in else ', which is confidential'}:\n{result.report}")


def _row(run: Mapping[str, Any]) -> list[str]:
    figures = ("" if run[name] is None else f"{run[name]:.1f}" for name in COLUMNS)
    return [run["method"], f"{run['epsilon']:g}" if run["epsilon"] else "", *figures]
