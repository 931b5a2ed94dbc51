from collections.abc import Mapping
from typing import Annotated, Any

import typer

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
        str | None, typer.Option(help='Such as "swap rate=0.1,round base=10". The default is all.')
    ] = None,
    epsilons: Annotated[str, typer.Option(help='The budgets to simulate, or "" for none.')] = "0.25,1,4,16",
    tables: TablesOption = "",
    levels: LevelsOption = "",
    coverage: CoverageOption = 1.0,
    error_rate: ErrorRateOption = 0.0,
    tolerance: ToleranceOption = 1,
    stand_in: StandInOption = None,
    seed: Annotated[int, typer.Option(help="For the simulated protections and the attacker.")] = 0,
    as_json: JsonOption = False,
) -> None:
    """Chart risk against error for each protection and a range of budgets. Nothing is spent."""
    chosen: dict[str, Any] = {} if methods is None else {"methods": methods}
    result = tallyveil.compare(
        study,
        out,
        **chosen,
        epsilons=numbers_in(epsilons, "--epsilons"),
        tables=tables,
        levels=levels,
        coverage=coverage,
        error_rate=error_rate,
        tolerance=tolerance,
        stand_in=stand_in,
        seed=seed,
        progress=True,
    )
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
