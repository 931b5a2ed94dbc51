from pathlib import Path
from typing import Annotated

import typer

import tallyveil
from tallyveil.cli.common import JsonOption, StudyArgument, numbers_in, print_json


def evaluate(
    study: StudyArgument,
    releases: Annotated[
        list[str] | None,
        typer.Argument(metavar="[OUT]...", help="Releases, protected tables or counts, each as PATH or NAME=PATH."),
    ] = None,
    out: Annotated[Path | None, typer.Option("--out", "-o", help="The folder whose private/ gets the report.")] = None,
    simulate: Annotated[list[str] | None, typer.Option(help="An estimator, or bottom-up. It can be repeated.")] = None,
    sweep: Annotated[bool, typer.Option("--sweep", help="Simulate at nine epsilons, from 0.01 to 16.")] = False,
    epsilons: Annotated[str | None, typer.Option(help="Sweep these instead, such as 0.5,1,2.")] = None,
    runs: Annotated[int, typer.Option(help="How often to run each simulation.")] = 1,
    area: Annotated[str | None, typer.Option(help="The kind of area to look at closely.")] = None,
    homes_study: Annotated[Path | None, typer.Option(help="The study of the homes that these persons live in.")] = None,
    homes: Annotated[list[Path] | None, typer.Option(help="A release of it, for each release of persons.")] = None,
    as_json: JsonOption = False,
) -> None:
    """Measure accuracy against the true records, and write a confidential report."""
    result = tallyveil.evaluate(
        study,
        *map(_named, releases or ()),
        out=out,
        simulate=simulate or (),
        sweep=numbers_in(epsilons, "--epsilons") if epsilons else sweep,
        runs=runs,
        area=area,
        homes_study=homes_study,
        homes=homes or (),
        progress=True,
    )
    if as_json:
        print_json({"report": str(result.report), "summary": result.summary, "metrics": result.metrics.to_dicts()})
        return
    for name, sentences in result.summary.items():
        print(f"{name}:", *sentences, sep="\n  ")
    print(f"The report, which is confidential:\n{result.report}")


def _named(argument: str) -> str | dict[str, list[str]]:
    name, _, path = argument.partition("=")
    return argument if Path(argument).exists() or not path else {name: [path]}
