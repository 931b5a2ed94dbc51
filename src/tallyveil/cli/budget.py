from pathlib import Path
from typing import Annotated

from typer import Argument, Option

import tallyveil
from tallyveil.cli.common import JsonOption, print_json, print_table
from tallyveil.report.wording import figure, guarantee_in_words, percent


def budget(
    study: Annotated[Path | None, Argument(metavar="[STUDY]", help="A study file, or its folder.")] = None,
    preset: Annotated[str | None, Option(help="A preset in place of a study, such as pl94-persons.")] = None,
    as_json: JsonOption = False,
) -> None:
    """Show the guarantee, and its split by level, table and attribute."""
    result = tallyveil.budget(study, preset=preset)
    if as_json:
        print_json(result)
        return
    pure = result["definition"] == "pure"
    print(f"Guarantee: {guarantee_in_words(result)}")
    rows = []
    for name, level in result["levels"].items():
        rows.append([name, percent(level["share"]), figure(level["budget"]), ""])
        rows += [
            [f"  {table}", percent(part["share"]), figure(part["budget"]), figure(part["variance"] ** 0.5)]
            for table, part in level["tables"].items()
        ]
    print_table(["Level and table", "Share", "epsilon" if pure else "rho", "Noise (s.d.)"], rows)
    print("For two records that differ in one fact alone (replace neighbours):")
    finest = list(result["levels"])[-1]
    facts = result["attributes"] | {f"{finest} within its {level}": part for level, part in result["within"].items()}
    columns = {"epsilon": "epsilon"} if pure else {"rho": "rho", "epsilon": f"epsilon at delta {result['delta']:g}"}
    print_table(
        ["Fact", "Share", *columns.values()],
        ([name, percent(part["share"]), *(figure(part[key]) for key in columns)] for name, part in facts.items()),
    )
