import sys
from typing import Annotated, Any

from typer import Option

import tallyveil
from tallyveil.cli.common import JsonOption, LinkOption, OutOption, StudyArgument, forwarded, print_json
from tallyveil.errors import with_flags
from tallyveil.report.wording import guarantee_in_words, totals_in_words
lazy from tallyveil.releases.release import Release


def release(
    study: StudyArgument,
    out: OutOption,
    link: LinkOption = None,
    estimator: Annotated[str, Option(help="The estimator: bayes, least-squares or topdown.")] = "bayes",
    seed: Annotated[
        int | None, Option(help="Run a repeatable simulation from this seed. It spends nothing, and is confidential.")
    ] = None,
    workers: Annotated[int | None, Option(help="How many cores to use. The default is all.")] = None,
    cluster: Annotated[str | None, Option(help="Run on the Dask scheduler at this address.")] = None,
    microdata: Annotated[bool, Option("--microdata", help="Also write a row for each person.")] = False,
    measurements: Annotated[
        bool, Option("--measurements", help="Also write the noisy measurements and their variances.")
    ] = False,
    again: Annotated[bool, Option("--again", help="Spend more on a data set that was released before.")] = False,
    as_json: JsonOption = False,
) -> None:
    """Release a study's counts under differential privacy."""
    result = tallyveil.release(**forwarded(locals()), progress=True)
    for note in result.notes:
        print(f"Confidential note: {with_flags(note)}", file=sys.stderr)
    if as_json:
        print_json(summary(result))
        return
    statement = result.statement
    scope = " of the new measurements" if statement["link"] else ""
    print(statement["notice"] or f"Guarantee{scope}: {guarantee_in_words(statement)}")
    if (dataset := statement["dataset"]) and dataset["releases"] + dataset["queries"] > 1:
        print(f"With earlier releases and queries: {totals_in_words(dataset['totals'])}")
    if (bound := statement["link"]) and bound["totals"]:
        totals = [bound["total"]] if bound["total"] else bound["totals"]
        print(f"With the release that it is bound to: {totals_in_words(totals)}")
    print(f"{'Simulation' if statement['simulation'] else 'Ready to publish'}: {result.folder}")
    print(f"Statement: {result.page}")


def summary(result: Release) -> dict[str, Any]:
    return {"folder": str(result.folder), "report": str(result.page), **result.statement}
