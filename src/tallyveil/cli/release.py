import sys
from typing import TYPE_CHECKING, Annotated, Any

import typer

import tallyveil
from tallyveil.cli.common import JsonOption, LinkOption, OutOption, StudyArgument, print_json
from tallyveil.report.wording import guarantee_in_words

if TYPE_CHECKING:
    from tallyveil.pipeline.release import Release


def release(
    study: StudyArgument,
    out: OutOption,
    link: LinkOption = None,
    estimator: Annotated[str, typer.Option(help="bayes, least-squares or topdown.")] = "bayes",
    seed: Annotated[
        int | None, typer.Option(help="Run a repeatable simulation, which spends nothing and is confidential.")
    ] = None,
    workers: Annotated[int | None, typer.Option(help="Cores to use. The default is all.")] = None,
    cluster: Annotated[str | None, typer.Option(help="The address of a Dask scheduler to work on.")] = None,
    microdata: Annotated[bool, typer.Option("--microdata", help="Also write one row a person.")] = False,
    measurements: Annotated[
        bool, typer.Option("--measurements", help="Also write the noisy measurements and their variances.")
    ] = False,
    again: Annotated[bool, typer.Option("--again", help="Spend more on a data set that was released before.")] = False,
    as_json: JsonOption = False,
) -> None:
    """Release a study's counts under differential privacy."""
    result = tallyveil.release(
        study,
        out,
        estimator=estimator,
        seed=seed,
        workers=workers,
        cluster=cluster,
        link=link,
        microdata=microdata,
        measurements=measurements,
        again=again,
        progress=True,
    )
    for note in result.notes:
        print(f"Confidential note: {note}", file=sys.stderr)
    if as_json:
        print_json(summary(result))
        return
    statement = result.statement
    print(statement["notice"] or f"Guarantee: {guarantee_in_words(statement)}")
    if (dataset := statement["dataset"]) and dataset["releases"] + dataset["queries"] > 1:
        total = guarantee_in_words(dataset["total"]) if dataset["total"] else "no bound, as they protect other units"
        print(f"With earlier releases and queries: {total}")
    if statement["link"] and statement["link"]["total"]:
        print(f"With the release that it is bound to: {guarantee_in_words(statement['link']['total'])}")
    print(f"{'Simulation' if statement['simulation'] else 'Ready to publish'}: {result.folder}")
    print(f"Statement: {result.page}")


def summary(result: "Release") -> dict[str, Any]:
    return {"folder": str(result.folder), "report": str(result.page), **result.statement}
