from pathlib import Path
from typing import Annotated

import typer

import tallyveil
from tallyveil.cli.common import (
    DeltaOption,
    EpsilonOption,
    JsonOption,
    NeighboursOption,
    RhoOption,
    print_json,
    print_table,
)
from tallyveil.errors import InputError
from tallyveil.report.wording import figure, guarantee_in_words

MEANINGS = {"direct": "direct: noise on each query", "identity": "identity: sums of noisy cells"}


def matrix(
    workload: Annotated[str, typer.Argument(help='Such as "total,sex*prefix(age)", "range(age)" or "2-way".')] = "",
    study: Annotated[
        Path | None, typer.Option(help="Its attributes, its budget, and for a release its records.")
    ] = None,
    domain: Annotated[str | None, typer.Option(help="Or the attributes' sizes, such as age=116,sex=2.")] = None,
    given: Annotated[Path | None, typer.Option(help="A matrix, with a column query and one for each cell.")] = None,
    epsilon: EpsilonOption = None,
    rho: RhoOption = None,
    delta: DeltaOption = None,
    neighbours: NeighboursOption = None,
    out: Annotated[
        Path | None, typer.Option("--out", "-o", help="Release to this new folder, and spend the budget.")
    ] = None,
    strategy: Annotated[str, typer.Option(help="For a release: identity, tree or optimised.")] = "optimised",
    area: Annotated[str | None, typer.Option(help="Release for each area of this kind.")] = None,
    seed: Annotated[int | None, typer.Option(help="Make a repeatable simulation, not for publication.")] = None,
    again: Annotated[bool, typer.Option("--again", help="Spend more on records that were released before.")] = False,
    as_json: JsonOption = False,
) -> None:
    """Compare strategies for a workload of linear queries, and release by one."""
    try:
        sizes = (
            {name.strip(): int(size) for name, size in (pair.split("=") for pair in domain.split(","))}
            if domain
            else None
        )
    except ValueError:
        raise InputError(f'--domain is "{domain}". Give names and sizes, such as age=116,sex=2.') from None
    result = tallyveil.matrix(
        workload,
        study=study,
        domain=sizes,
        given=given,
        epsilon=epsilon,
        rho=rho,
        delta=delta,
        neighbours=neighbours,
        out=out,
        strategy=strategy,
        area=area,
        seed=seed,
        again=again,
    )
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
