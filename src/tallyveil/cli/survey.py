from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any

import typer

import tallyveil
from tallyveil.cli.common import JsonOption, print_json
from tallyveil.report.wording import percent

app = typer.Typer(no_args_is_help=True, rich_markup_mode=None, help="Randomized response: design, randomize, estimate.")
Method = Annotated[str | None, typer.Option(help="coins, spinner or unrelated. The default follows from the others.")]
Chance = Annotated[str | None, typer.Option(help="Of being asked the real question, such as 0.75 or 2/3.")]
Harmless = Annotated[str | None, typer.Option(help="The rate of yes to the unrelated question.")]
Epsilon = Annotated[float | None, typer.Option(help="In place of the chance.")]
Answers = Annotated[Path, typer.Argument(help="A table with a row for each person.")]
Column = Annotated[str, typer.Option(help="The column of yes and no.")]
Ignoring = Annotated[float, typer.Option(help="A share of people who may ignore the rule.")]
Confidence = Annotated[float, typer.Option(help="Of the margin or the interval.")]


@app.command()
def design(
    method: Method = None,
    chance: Chance = None,
    harmless: Harmless = None,
    epsilon: Epsilon = None,
    margin: Annotated[float, typer.Option(help="The margin of error wanted.")] = 0.03,
    share: Annotated[float | None, typer.Option(help="The true share expected. The default is the worst.")] = None,
    people: Annotated[int | None, typer.Option(help="Also give the standard error for this sample.")] = None,
    ignoring: Ignoring = 0.1,
    confidence: Confidence = 0.95,
    as_json: JsonOption = False,
) -> None:
    """A design's epsilon, the sample that it needs, and its bias if some people ignore it."""
    result = tallyveil.survey(
        "design",
        method=method,
        chance=chance,
        harmless=harmless,
        epsilon=epsilon,
        margin=margin,
        share=share,
        people=people,
        ignoring=ignoring,
        confidence=confidence,
    )
    lines = [
        f"A margin of {100 * margin:g} points needs {result['people_needed']:,} people, "
        f"against {result['people_needed_if_asked_directly']:,} if asked directly.",
        *([f"With {people:,} the standard error is {100 * result['standard_error']:.1f} points."] if people else []),
        *(
            f"If {percent(ignoring)} {habit}, the estimate moves by {100 * bias:+.1f} points."
            for habit, bias in result["bias_if_they"].items()
        ),
    ]
    _print(result, lines, as_json)


@app.command()
def randomize(
    answers: Answers,
    column: Column,
    out: Annotated[Path, typer.Option("--out", "-o", help="A new .csv, .csv.gz, .parquet or .xlsx file.")],
    method: Method = None,
    chance: Chance = None,
    harmless: Harmless = None,
    epsilon: Epsilon = None,
    keep: Annotated[list[str] | None, typer.Option(help="A column to copy, unprotected. It can be repeated.")] = None,
    seed: Annotated[int | None, typer.Option(help="Make a repeatable simulation, not for publication.")] = None,
    again: Annotated[bool, typer.Option("--again", help="Spend more on answers that were randomized before.")] = False,
    dataset: Annotated[str | None, typer.Option(help="The data set's name in the ledger.")] = None,
    distinct_from: Annotated[list[str] | None, typer.Option(help="A like data set that is other people.")] = None,
    as_json: JsonOption = False,
) -> None:
    """Randomize a column of true answers."""
    result = tallyveil.survey(
        "randomize",
        answers,
        method=method,
        chance=chance,
        harmless=harmless,
        epsilon=epsilon,
        column=column,
        out=out,
        keep=keep or (),
        seed=seed,
        again=again,
        dataset=dataset,
        distinct_from=distinct_from or (),
    )
    _print(result, [f"Wrote {result['people']:,} answers to {out}", *filter(None, [result["notice"]])], as_json)


@app.command()
def estimate(
    answers: Answers,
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
    result = tallyveil.survey(
        "estimate",
        answers,
        method=method,
        chance=chance,
        harmless=harmless,
        epsilon=epsilon,
        column=column,
        ignoring=ignoring,
        confidence=confidence,
    )
    share, low, high, if_ignoring = (
        percent(result[name]) for name in ("estimate", "low", "high", "estimate_if_ignoring")
    )
    lines = [
        f"{result['yes']:,} of {result['people']:,} said yes. The true share is about {share}, from {low} to {high}.",
        f"If {percent(ignoring)} always said no, it is {if_ignoring}.",
        *["No share fits these answers. Is the design right, and did people follow it?"]
        * (not result["fits_the_rule"]),
    ]
    _print(result, lines, as_json)


def _print(result: Mapping[str, Any], lines: list[str], as_json: bool) -> None:
    if as_json:
        print_json(result)
        return
    rule = f"The real question is asked {100 * result['chance']:.4g} times in 100 ({result['method']})."
    print(f"{rule} epsilon = {result['epsilon']:.4g} (pure DP, replace neighbours).", *lines, sep="\n")
