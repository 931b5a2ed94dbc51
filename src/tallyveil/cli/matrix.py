from pathlib import Path
from typing import Annotated

from typer import Argument, Option

import tallyveil
from tallyveil.cli.common import (
    DeltaOption,
    EpsilonOption,
    JsonOption,
    NeighboursOption,
    RhoOption,
    forwarded,
    print_json,
    print_table,
)
from tallyveil.errors import InputError
from tallyveil.report.wording import figure, guarantee_in_words

MEANINGS = {"direct": "direct: noise on each query", "identity": "identity: sums of noisy cells"}


def matrix(
    workload: Annotated[
        str, Argument(help='The queries, such as "total,sex*prefix(age)", "range(age)" or "2-way".')
    ] = "",
    study: Annotated[
        Path | None, Option(help="The study that gives the attributes, the budget and, for a release, the records.")
    ] = None,
    domain: Annotated[
        str | None, Option(help="The attributes' sizes, such as age=116,sex=2, in place of a study.")
    ] = None,
    given: Annotated[
        Path | None, Option(help="A file of queries, with a column called query and a column for each cell.")
    ] = None,
    epsilon: EpsilonOption = None,
    rho: RhoOption = None,
    delta: DeltaOption = None,
    neighbours: NeighboursOption = None,
    out: Annotated[Path | None, Option("--out", "-o", help="Release to this new folder, and spend the budget.")] = None,
    strategy: Annotated[str, Option(help="The strategy to release by: identity, tree or optimised.")] = "optimised",
    area: Annotated[str | None, Option(help="Release for each area of this kind.")] = None,
    seed: Annotated[int | None, Option(help="Run a repeatable simulation, not for publication.")] = None,
    again: Annotated[bool, Option("--again", help="Spend more on records that were released before.")] = False,
    as_json: JsonOption = False,
) -> None:
    """Compare strategies for a workload of linear queries, and release by one."""
    result = tallyveil.matrix(**forwarded(locals(), domain=_sizes_in(domain) if domain else None))
    if as_json:
        print_json(result)
        return
    print(f"{result['queries']:,} queries on {result['cells']:,} cells, at {guarantee_in_words(result)}.")
    rows = (
        [MEANINGS.get(name, name), *(figure(own[key]) for key in ("rmse", "unit_rmse", "size"))]
        for name, own in result["strategies"].items()
    )
    print_table(["Strategy", "RMSE", "At unit noise", "Size"], rows)
    if out:
        print(result["notice"] or "The answers to publish:", result["answers"], sep="\n")


def _sizes_in(domain: str) -> dict[str, int]:
    try:
        return {name.strip(): int(size) for name, size in (pair.split("=") for pair in domain.split(","))}
    except ValueError:
        raise InputError(f'--domain is "{domain}". Give names and sizes, such as age=116,sex=2.') from None
