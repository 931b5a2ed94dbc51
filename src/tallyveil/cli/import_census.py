from pathlib import Path
from typing import Annotated

from typer import Argument, Option

import tallyveil
from tallyveil.cli.common import JsonOption, OutOption, forwarded, print_json
from tallyveil.errors import with_flags


def import_census(
    kind: Annotated[str, Argument(metavar="KIND", help="The kind of file: pl94, sf1, ppmf or nmf.")],
    source: Annotated[Path, Argument(metavar="SOURCE", help="The Bureau's file or folder.")],
    out: OutOption,
    assign: Annotated[
        list[Path] | None, Option(help="A block assignment file, to add as an overlay. It can be repeated.")
    ] = None,
    areas: Annotated[Path | None, Option(help="For a ppmf: a file of every block, in a column called block.")] = None,
    state_totals: Annotated[
        Path | None, Option(help="For an nmf of persons: a file with the columns state and population.")
    ] = None,
    as_json: JsonOption = False,
) -> None:
    """Read the US Census Bureau's files as a study or a release."""
    result = tallyveil.import_census(**forwarded(locals()))
    if as_json:
        print_json(result)
        return
    print(", ".join(f"{count:,} {name.replace('_', ' ')}" for name, count in result.items() if isinstance(count, int)))
    for note in result["notes"]:
        print(with_flags(note).replace("\n", " "))
    for name, path in result.get("studies", {"release": result.get("release")}).items():
        print(f"{name}: {path}")
