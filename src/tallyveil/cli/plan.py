from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any

from typer import Option

import tallyveil
from tallyveil.cli.common import JsonOption, StudyArgument, print_json, print_table
from tallyveil.report.wording import figure, guarantee_in_words, percent


def plan(
    study: StudyArgument,
    out: Annotated[Path | None, Option("--out", "-o", help="Save the planned study as this new file.")] = None,
    stand_in: Annotated[
        Path | None, Option(help="Plan on this public file in the layout of the records, such as the last census.")
    ] = None,
    pure: Annotated[bool, Option("--pure", help="Meet the targets with a pure epsilon, not a rho.")] = False,
    as_json: JsonOption = False,
) -> None:
    """Choose what to measure, from public inputs alone."""
    result = tallyveil.plan(study, out, stand_in=stand_in, pure=pure, progress=True)
    if as_json:
        print_json(result)
        return
    print(f"Guarantee: {guarantee_in_words(result)}")
    rows = []
    for name, level in result["levels"].items():
        rows.append([name, percent(level["share"])])
        rows += [[f"  {table}", percent(part["share"])] for table, part in level["tables"].items()]
    print_table(["Level and table", "Share"], rows)
    print(f"Expected L1 error for an area, simulated on {'the stand-in' if stand_in else 'an invented population'},")
    print("and the smallest excess in one count of one area that the measurements would show:")
    print_table(["Area and table", "Own share", "Error", "Detectable", "Target"], map(_expected, result["expected"]))
    if out:
        print(f"Wrote {out}")


def _expected(row: Mapping[str, Any]) -> list[str]:
    targets = {"error": row["target"], "detectable": row["detectable_target"]}
    return [
        f"{row['area']}: {row['table']}",
        percent(row["share"]),
        figure(row["error"]),
        f"{row['detectable']:,}" if row["detectable"] else "none",
        ", ".join(f"{name} {figure(target)}" for name, target in targets.items() if target),
    ]
