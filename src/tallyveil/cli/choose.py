from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option, Typer
from typer.core import TyperGroup

import tallyveil
from tallyveil.cli.common import (
    DeltaOption,
    EpsilonOption,
    JsonOption,
    NeighboursOption,
    OutOption,
    RhoOption,
    StandInOption,
    StudyArgument,
    conditions_in,
    forwarded,
    numbers_in,
    print_json,
    print_notes,
    print_table,
)
from tallyveil.errors import InputError
from tallyveil.report.wording import figure, guarantee_in_words


class StudyByDefault(TyperGroup):
    """Reads `choose STUDY` as `choose study STUDY`."""

    def resolve_command(self, ctx: Any, args: list[str]) -> Any:
        return super().resolve_command(ctx, args if args[0] in self.commands else ["study", *args])


app = Typer(
    cls=StudyByDefault,
    no_args_is_help=True,
    rich_markup_mode=None,
    help="Find the epsilon at which marginal cost meets marginal benefit. `choose STUDY` writes a decision brief.",
)
ProposedOption = Annotated[
    float | None, Option(help="Report on this epsilon, and the value of privacy that it implies.")
]
LOSS_SCALE = "The size of error that does harm equal to its face value. Harm grows as the square of the error."
GROUP = (
    "A group of people, as NAME:PEOPLE:PRIVACY:ACCURACY. PRIVACY is what a unit of epsilon costs each of them, and "
    "ACCURACY is the weight that each puts on squared error. It can be repeated."
)


@app.command("study")
def brief(
    study: StudyArgument,
    out: OutOption,
    epsilons: Annotated[
        str, Option(help="Three to five epsilons to compare. The default is a range around the study's own.")
    ] = "",
    stand_in: StandInOption = None,
    area: Annotated[str | None, Option(help="The kind of area that money is paid to.")] = None,
    per_head: Annotated[float, Option(help="The money that an area gets for each person counted.")] = 1000,
    funded: Annotated[
        list[str] | None, Option(help="Pay only for these people, such as age=0. It can be repeated.")
    ] = None,
    groups: Annotated[list[str] | None, Option("--group", help=GROUP)] = None,
    loss_scale: Annotated[float, Option(help=LOSS_SCALE)] = 1.0,
    runs: Annotated[int, Option(help="How many times to simulate each option.")] = 3,
    as_json: JsonOption = False,
) -> None:
    """Write a one-page brief of each option's guarantee, attack risk, accuracy and money moved. Nothing is spent."""
    options = forwarded(locals(), funded=conditions_in(funded), groups=list(map(_group, groups or ())))
    options["epsilons"] = numbers_in(epsilons, "--epsilons")
    result = tallyveil.choose(options.pop("study"), **options, progress=True)
    if as_json:
        print_json(result)
        return
    _print_decision(result["welfare"])
    print(f"The brief{'' if stand_in else ', which is confidential'}:\n{result['report']}")


@app.command()
def funding(
    eta: Annotated[float, Option(help="The weight of the children's privacy against misplaced money.")] = 1.0,
    epsilon: ProposedOption = None,
    privacy_value: Annotated[float, Option(help="What one unit of epsilon costs a child, in dollars.")] = 1400,
    loss_scale: Annotated[float, Option(help=LOSS_SCALE)] = 1.0,
    noise: Annotated[str, Option(help="The noise: laplace or geometric.")] = "laplace",
    districts: Annotated[
        Path | None, Option(help="A SAIPE workbook, or a table with the columns name, eligible and children.")
    ] = None,
    spending: Annotated[Path | None, Option(help="A table of each state's spending for a pupil.")] = None,
    year: Annotated[int | None, Option(help="The year to take from the file of spending.")] = None,
    formula: Annotated[str, Option(help="The funding formula: per-head, fixed-pot or threshold.")] = "per-head",
    least_count: Annotated[float, Option(help="Threshold formula: the fewest eligible children funded.")] = 10,
    least_share: Annotated[float, Option(help="Threshold formula: the eligible share to exceed.")] = 0.02,
    runs: Annotated[int, Option(help="How many times to simulate the districts.")] = 200,
    out: Annotated[Path | None, Option("--out", "-o", help="Save each district's gain or loss here.")] = None,
    as_json: JsonOption = False,
) -> None:
    """Find the best epsilon in the Title I example, where noise in counts of poor children moves school funding."""
    result = tallyveil.choose("funding", **forwarded(locals()))
    if as_json:
        print_json(result)
        return
    print(
        f"At epsilon {result['epsilon']:.4g} (pure DP, add-remove neighbours), "
        f"a district's grant is off by ${result['rmse']:,.0f}"
    )
    print(f"(root mean square), or ${result['per_student']:,.2f} a student.")
    print_notes(*result["notes"])
    if "simulated_rmse" in result:
        print(
            f"Simulated: ${result['simulated_rmse']:,.0f}, "
            f"with a standard error of ${result['simulated_rmse_standard_error']:,.0f}."
        )
        print(f"In all, ${result['money_moved']:,.0f} of ${result['money_due']:,.0f} is misplaced.")
    _print_decision(result)


@app.command()
def frontier(
    groups: Annotated[list[str], Option("--group", help=GROUP)],
    loss_scale: Annotated[float, Option(help=LOSS_SCALE)],
    mechanism: Annotated[str, Option(help="The mechanism: laplace, geometric, gaussian or survey.")] = "laplace",
    queries: Annotated[
        float, Option(help="The number of queries, a survey's respondents, or a matrix strategy's size.")
    ] = 1,
    sensitivity: Annotated[float, Option(help="The sensitivity of all the queries together.")] = 1,
    delta: DeltaOption = None,
    epsilon: ProposedOption = None,
    as_json: JsonOption = False,
) -> None:
    """Find the epsilon that maximises the welfare of groups of people, for one mechanism."""
    result = tallyveil.choose("frontier", **forwarded(locals(), groups=list(map(_group, groups))))
    if as_json:
        print_json(result)
        return
    kind = f"at delta {result['delta']:g}" if result["delta"] else "pure DP"
    print(
        f"At epsilon {result['epsilon']:.4g} ({kind}), an answer is off by {figure(result['rmse'])} (root mean square)."
    )
    _print_decision(result)
    print_table(
        ["Group", "Would choose", "Loss for each"],
        ([g["name"], figure(g["would_choose"]), figure(g["loss_each"])] for g in result["groups"]),
    )


@app.command()
def odds(
    study: Annotated[Path | None, Argument(help="A study whose budget to use, in place of giving one.")] = None,
    epsilon: EpsilonOption = None,
    rho: RhoOption = None,
    delta: DeltaOption = None,
    neighbours: NeighboursOption = None,
    prior: Annotated[float, Option(help="The attacker's belief before the release, from 0 to 1.")] = 0.5,
    as_json: JsonOption = False,
) -> None:
    """Show what a budget lets an attacker conclude about one person, as odds out of 100."""
    result = tallyveil.choose("odds", **forwarded(locals()))
    if as_json:
        print_json(result)
        return
    for claim, own in result["claims"].items():
        rarely = f", in all but {own['belief_passed']:g} of 100 releases" if own["belief_passed"] else ""
        print(f"On {claim}:")
        print(
            f"  An attacker guesses right at most {own['right_guesses']:.1f} times in 100, "
            f"against {own['right_guesses_without']:.1f} with no release."
        )
        print(f"  A belief of {own['prior']:.1f} in 100 can rise to {own['belief']:.1f} at most{rarely}.")
    print(*result["exact"], f"The budget is {guarantee_in_words(result)}.", sep="\n")


def _group(text: str) -> tuple[str, float, float, float]:
    try:
        name, people, privacy, accuracy = text.rsplit(":", 3)
        return name, float(people), float(privacy), float(accuracy)
    except ValueError:
        raise InputError(f'The group "{text}" must be a name and three numbers, such as patients:5000:200:1.') from None


def _print_decision(result: Mapping[str, Any]) -> None:
    error = f", with a standard error of {error:.2g}" if (error := result["optimum_standard_error"]) else ""
    caveat = " That is the end of the range searched." if result["at_end_of_range"] else ""
    print(f"The best epsilon is {result['optimum']:.4g}{error}.{caveat}")
    if result["epsilon"] != result["optimum"] and result["implied_privacy_value"] is not None:
        print(
            f"{result['epsilon']:.4g} would be best "
            f"if a unit of epsilon cost each person {figure(result['implied_privacy_value'])}."
        )
    print_table(["If", "The best epsilon"], ([words, f"{epsilon:.4g}"] for words, epsilon in result["if"].items()))
