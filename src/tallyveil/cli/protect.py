from pathlib import Path
from typing import Annotated

from typer import Option

import tallyveil
from tallyveil.cli.common import (
    JsonOption,
    LevelsOption,
    OutOption,
    StudyArgument,
    TablesOption,
    forwarded,
    print_json,
    print_notes,
)

METHODS = "The protection: swap, targeted-swap, suppress, round, random-round, controlled-round, merge or cell-key."


def protect(
    study: StudyArgument,
    method: Annotated[str, Option(help=METHODS)],
    out: OutOption,
    tables: TablesOption = "",
    levels: LevelsOption = "",
    rate: Annotated[float | None, Option(help="Swapping: the share of households moved. The default is 0.05.")] = None,
    within: Annotated[str | None, Option(help="Swapping: the level that households stay in.")] = None,
    threshold: Annotated[
        int | None, Option(help="Suppression: the fewest units in a count that is shown. The default is 5.")
    ] = None,
    complements: Annotated[
        bool | None, Option(help="Suppression: also hide the counts that would give a small one away, as by default.")
    ] = None,
    base: Annotated[int | None, Option(help="Rounding: the multiple. The default is 5.")] = None,
    merge: Annotated[
        str | None, Option(help="Merging: the recodes or the level that replace all finer detail.")
    ] = None,
    min_size: Annotated[
        int | None, Option(help="Merging: the fewest units in an area. The default is 100 without --merge.")
    ] = None,
    deviation: Annotated[int | None, Option(help="Cell key: the largest change to a count. The default is 3.")] = None,
    variance: Annotated[
        float | None, Option(help="Cell key: the largest variance of the noise. The default is 2.")
    ] = None,
    barred: Annotated[int | None, Option(help="Cell key: show no count from 1 to this. The default is 0.")] = None,
    key: Annotated[
        Path | None, Option(help="The file of the lasting secret key. The default is beside the ledger.")
    ] = None,
    seed: Annotated[int | None, Option(help="Run a repeatable simulation, not for publication.")] = None,
    as_json: JsonOption = False,
) -> None:
    """Protect tables by a traditional method. None of these is differentially private."""
    figures = tallyveil.protect(**forwarded(locals()), progress=True).figures
    if as_json:
        print_json(figures)
        return
    counts = (
        f"{name.replace('_', ' ')}: {value:,}"
        for name, value in figures.items()
        if isinstance(value, int) and name != "format"
    )
    print_notes(figures["rule"], figures["guarantee"], *figures["notes"], "; ".join(counts).capitalize())
    print(figures["notice"] or "The tables to publish:", figures["folder"], sep="\n")
