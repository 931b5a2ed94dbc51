from pathlib import Path
from typing import Annotated

from typer import Argument, Option

import tallyveil
from tallyveil.cli.common import JsonOption, TableOutOption, conditions_in, forwarded, print_rows, unassigned_areas


def districts(
    release: Annotated[Path, Argument(metavar="OUT", help="The folder of a release.")],
    area: Annotated[str | None, Option(help="The level, overlay or column that names the districts.")] = None,
    areas: Annotated[Path | None, Option(help="A file that assigns finest areas to districts.")] = None,
    tolerance: Annotated[float, Option(help="The allowed deviation from the mean population, as a share.")] = 0.05,
    minority: Annotated[list[str] | None, Option(help="The minority group, as NAME=VALUE. It can be repeated.")] = None,
    among: Annotated[
        list[str] | None, Option(help="The people among whom the minority is a share, such as voting_age=18+.")
    ] = None,
    threshold: Annotated[float, Option(help="Give the chance that the minority share is above this.")] = 0.5,
    allow_unassigned: Annotated[
        bool, Option("--allow-unassigned", help="Accept a plan that leaves some finest areas in no district.")
    ] = False,
    out: TableOutOption = None,
    as_json: JsonOption = False,
) -> None:
    """Check a district plan's deviations and minority shares, and the chance that each truly passes its limit."""
    options = forwarded(locals(), minority=conditions_in(minority), among=conditions_in(among))
    with unassigned_areas(as_json=as_json) as unassigned:
        result = tallyveil.districts(**options, progress=True)
    print_rows(result, out, as_json=as_json, **unassigned)
