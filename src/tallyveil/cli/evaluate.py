from pathlib import Path
from typing import Annotated

from typer import Argument, Option

import tallyveil
from tallyveil.cli.common import JsonOption, StudyArgument, numbers_in, print_json
from tallyveil.errors import with_flags


def evaluate(
    study: StudyArgument,
    releases: Annotated[
        list[str] | None,
        Argument(metavar="[OUT]...", help="Releases, protected tables or counts, each as PATH or NAME=PATH."),
    ] = None,
    out: Annotated[Path | None, Option("--out", "-o", help="The folder in whose private/ to write the report.")] = None,
    simulate: Annotated[
        list[str] | None, Option(help="Also simulate this estimator, or bottom-up. It can be repeated.")
    ] = None,
    sweep: Annotated[bool, Option("--sweep", help="Simulate at nine epsilons, from 0.01 to 16.")] = False,
    epsilons: Annotated[str | None, Option(help="Simulate at these epsilons, such as 0.5,1,2.")] = None,
    runs: Annotated[int, Option(help="How many times to run each simulation.")] = 1,
    area: Annotated[str | None, Option(help="The kind of area to look at closely.")] = None,
    homes_study: Annotated[Path | None, Option(help="The study of the homes that these persons live in.")] = None,
    homes: Annotated[
        list[Path] | None, Option(help="A release of the homes. Give one for each release of persons.")
    ] = None,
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
        print(f"{name}:", *map(with_flags, sentences), sep="\n  ")
    print(f"The report, which is confidential:\n{result.report}")


def _named(argument: str) -> str | dict[str, list[str]]:
    name, _, path = argument.partition("=")
    return argument if Path(argument).exists() or not path else {name: [path]}
