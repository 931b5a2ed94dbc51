from pathlib import Path
from typing import Annotated

import typer

import tallyveil
from tallyveil.cli.common import JsonOption, OutOption, print_json


def synth(
    out: OutOption,
    preset: Annotated[str, typer.Option(help="The preset that the study extends.")] = "pl94-persons",
    people: Annotated[int | None, typer.Option(help="How many, in invented blocks. The default is 100,000.")] = None,
    blocks: Annotated[Path | None, typer.Option(help="Blocks to fill, with the columns block and population.")] = None,
    counties: Annotated[Path | None, typer.Option(help="County population estimates by age and race.")] = None,
    households: Annotated[bool, typer.Option("--households", help="Name each person's household.")] = False,
    seed: Annotated[int, typer.Option(help="The same seed gives the same population.")] = 0,
    as_json: JsonOption = False,
) -> None:
    """Invent a population of households and persons, as a study."""
    result = tallyveil.synth(
        out,
        preset=preset,
        people=people,
        blocks=blocks,
        counties=counties,
        households=households,
        seed=seed,
        progress=True,
    )
    if as_json:
        print_json(result)
        return
    print(f"Invented {result['people']:,} people in {result['blocks']:,} blocks.")
    for name, path in result["studies"].items():
        print(f"{name}: {path}")
