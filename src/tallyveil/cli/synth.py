from pathlib import Path
from typing import Annotated

from typer import Option

import tallyveil
from tallyveil.cli.common import JsonOption, OutOption, forwarded, print_json


def synth(
    out: OutOption,
    preset: Annotated[str, Option(help="The preset that the study extends.")] = "pl94-persons",
    people: Annotated[int | None, Option(help="How many people to invent. The default is 100,000.")] = None,
    blocks: Annotated[
        Path | None, Option(help="A file of blocks to fill, with the columns block and population.")
    ] = None,
    counties: Annotated[Path | None, Option(help="A file of county estimates by age and race.")] = None,
    households: Annotated[bool, Option("--households", help="Name each person's household.")] = False,
    seed: Annotated[int, Option(help="The same seed gives the same population.")] = 0,
    as_json: JsonOption = False,
) -> None:
    """Invent a population of households and persons, as a study."""
    result = tallyveil.synth(**forwarded(locals()), progress=True)
    if as_json:
        print_json(result)
        return
    print(f"Invented {result['people']:,} people in {result['blocks']:,} blocks.")
    for name, path in result["studies"].items():
        print(f"{name}: {path}")
