from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option, Typer

import tallyveil
from tallyveil.cli.common import JsonOption, forwarded, print_json
from tallyveil.report.wording import percent

app = Typer(
    no_args_is_help=True,
    rich_markup_mode=None,
    help="Design a randomized-response survey, randomize its answers, or estimate from them.",
)
Method = Annotated[
    str | None, Option(help="The method: coins, spinner or unrelated. By default it follows from the options.")
]
Chance = Annotated[str | None, Option(help="The chance of being asked the real question, such as 0.75 or 2/3.")]
Harmless = Annotated[str | None, Option(help="The rate of yes to the unrelated question.")]
Epsilon = Annotated[float | None, Option(help="The epsilon to design for, in place of --chance.")]
Answers = Annotated[Path, Argument(metavar="answers", help="A table with a row for each person.")]
Column = Annotated[str, Option(help="The column that holds the answers, as yes or no.")]
Ignoring = Annotated[float, Option(help="The share of people who may ignore the rule.")]
Confidence = Annotated[float, Option(help="The confidence level of the margin or the interval.")]


@app.command()
def design(
    method: Method = None,
    chance: Chance = None,
    harmless: Harmless = None,
    epsilon: Epsilon = None,
    margin: Annotated[float, Option(help="The margin of error wanted, as a share.")] = 0.03,
    share: Annotated[float | None, Option(help="The true share expected. The default is the worst case.")] = None,
    people: Annotated[int | None, Option(help="Also give the standard error for this many people.")] = None,
    ignoring: Ignoring = 0.1,
    confidence: Confidence = 0.95,
    as_json: JsonOption = False,
) -> None:
    """Show a design's epsilon, the sample size that it needs, and its bias if some people ignore the rule."""
    result = tallyveil.survey("design", **forwarded(locals()))
    lines = [
        f"A margin of {100 * margin:g} points needs {result['people_needed']:,} people, "
        f"against {result['people_needed_if_asked_directly']:,} if asked directly.",
    ]
    if (error := result["standard_error"]) is not None:
        lines.append(f"With {people:,} the standard error is {100 * error:.1f} points.")
    for habit, bias in result["bias_if_they"].items():
        lines.append(f"If {percent(ignoring)} {habit}, the estimate moves by {100 * bias:+.1f} points.")
    _print(result, lines, as_json)


@app.command()
def randomize(
    source: Answers,
    column: Column,
    out: Annotated[Path, Option("--out", "-o", help="A new .csv, .csv.gz, .parquet or .xlsx file.")],
    method: Method = None,
    chance: Chance = None,
    harmless: Harmless = None,
    epsilon: Epsilon = None,
    keep: Annotated[list[str] | None, Option(help="A column to copy, unprotected. It can be repeated.")] = None,
    seed: Annotated[int | None, Option(help="Run a repeatable simulation, not for publication.")] = None,
    again: Annotated[bool, Option("--again", help="Spend more on answers that were randomized before.")] = False,
    dataset: Annotated[str | None, Option(help="The data set's name in the ledger.")] = None,
    distinct_from: Annotated[
        list[str] | None, Option(help="A similar data set in the ledger that is of other people. It can be repeated.")
    ] = None,
    as_json: JsonOption = False,
) -> None:
    """Randomize a column of true answers, and charge the ledger."""
    result = tallyveil.survey("randomize", **forwarded(locals()))
    _print(result, [f"Wrote {result['people']:,} answers to {out}", *filter(None, [result["notice"]])], as_json)


@app.command()
def estimate(
    source: Answers,
    column: Column,
    method: Method = None,
    chance: Chance = None,
    harmless: Harmless = None,
    epsilon: Epsilon = None,
    ignoring: Ignoring = 0.1,
    confidence: Confidence = 0.95,
    as_json: JsonOption = False,
) -> None:
    """Estimate the true share from randomized answers."""
    result = tallyveil.survey("estimate", **forwarded(locals()))
    share, low, high = map(percent, (result["estimate"], result["low"], result["high"]))
    lines = [
        f"{result['yes']:,} of {result['people']:,} said yes. The true share is about {share}, from {low} to {high}.",
        f"If {percent(ignoring)} always said no, it is {percent(result['estimate_if_ignoring'])}.",
    ]
    if not result["fits_the_rule"]:
        lines.append("No share fits these answers. Is the design right, and did people follow it?")
    _print(result, lines, as_json)


def _print(result: Mapping[str, Any], lines: list[str], as_json: bool) -> None:
    if as_json:
        print_json(result)
        return
    rule = f"The real question is asked {100 * result['chance']:.4g} times in 100 ({result['method']})."
    print(f"{rule} epsilon = {result['epsilon']:.4g} (pure DP, replace neighbours).", *lines, sep="\n")
