from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any

import typer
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
    numbers_in,
    print_json,
    print_table,
)
from tallyveil.errors import InputError
from tallyveil.report.wording import figure, guarantee_in_words


class StudyByDefault(TyperGroup):
    def resolve_command(self, ctx: Any, args: list[str]) -> Any:
        return super().resolve_command(ctx, args if args[0] in self.commands else ["study", *args])


app = typer.Typer(
    cls=StudyByDefault,
    no_args_is_help=True,
    rich_markup_mode=None,
    help="Find the epsilon at which marginal cost meets marginal benefit. `choose STUDY` writes a decision brief.",
)
ProposedOption = Annotated[
    float | None, typer.Option(help="Report on this epsilon, and the value of privacy that it implies.")
]
LOSS_SCALE = "The size of error whose harm equals its face value."


@app.command("study")
def brief(
    study: StudyArgument,
    out: OutOption,
    epsilons: Annotated[str, typer.Option(help="Three to five. The default is around the study's own.")] = "",
    stand_in: StandInOption = None,
    area: Annotated[str | None, typer.Option(help="The kind of area that money goes to.")] = None,
    per_head: Annotated[float, typer.Option(help="What it gets for each person counted.")] = 1000,
    funded: Annotated[
        list[str] | None, typer.Option(help="Count only these, such as age=0. It can be repeated.")
    ] = None,
    group: Annotated[list[str] | None, typer.Option(help="NAME:PEOPLE:PRIVACY:ACCURACY. It can be repeated.")] = None,
    loss_scale: Annotated[float, typer.Option(help=LOSS_SCALE)] = 1.0,
    runs: Annotated[int, typer.Option(help="How often to simulate each option.")] = 3,
    as_json: JsonOption = False,
) -> None:
    """A one-page brief: each option's guarantee, attack risk, accuracy and money moved. Nothing is spent."""
    result = tallyveil.choose(
        study,
        out=out,
        epsilons=numbers_in(epsilons, "--epsilons"),
        stand_in=stand_in,
        area=area,
        per_head=per_head,
        funded=conditions_in(funded),
        groups=list(map(_group, group or ())),
        loss_scale=loss_scale,
        runs=runs,
        progress=True,
    )
    if as_json:
        print_json(result)
        return
    _print_decision(result["welfare"])
    print(f"The brief{'' if stand_in else ', which is confidential'}:\n{result['report']}")


@app.command()
def funding(
    eta: Annotated[float, typer.Option(help="The weight of the children's privacy against misplaced money.")] = 1.0,
    epsilon: ProposedOption = None,
    privacy_value: Annotated[float, typer.Option(help="What one unit of epsilon costs a child, in dollars.")] = 1400,
    loss_scale: Annotated[float, typer.Option(help=LOSS_SCALE)] = 1.0,
    noise: Annotated[str, typer.Option(help="laplace or geometric.")] = "laplace",
    districts: Annotated[Path | None, typer.Option(help="A SAIPE workbook, or name, eligible and children.")] = None,
    spending: Annotated[Path | None, typer.Option(help="Each state's spending for a pupil.")] = None,
    year: Annotated[int | None, typer.Option(help="Which year of that file.")] = None,
    formula: Annotated[str, typer.Option(help="per-head, fixed-pot or threshold.")] = "per-head",
    least_count: Annotated[float, typer.Option(help="The threshold's fewest eligible children.")] = 10,
    least_share: Annotated[float, typer.Option(help="The share of children that they must pass.")] = 0.02,
    runs: Annotated[int, typer.Option(help="How often to simulate the districts.")] = 200,
    out: Annotated[Path | None, typer.Option("--out", "-o", help="A table of each district's gain or loss.")] = None,
    as_json: JsonOption = False,
) -> None:
    """The Title I example: noise in counts of poor children moves school funding."""
    result = tallyveil.choose(
        "funding",
        eta=eta,
        epsilon=epsilon,
        privacy_value=privacy_value,
        loss_scale=loss_scale,
        noise=noise,
        districts=districts,
        spending=spending,
        year=year,
        formula=formula,
        least_count=least_count,
        least_share=least_share,
        runs=runs,
        out=out,
    )
    if as_json:
        print_json(result)
        return
    print(
        f"At epsilon {result['epsilon']:.4g} (pure DP, add-remove neighbours), "
        f"a district's grant is off by ${result['rmse']:,.0f}"
    )
    print(f"(root mean square), or ${result['per_student']:,.2f} a student.", *result["notes"], sep="\n")
    if "simulated_rmse" in result:
        print(
            f"Simulated: ${result['simulated_rmse']:,.0f}, "
            f"with a standard error of ${result['simulated_rmse_standard_error']:,.0f}."
        )
        print(f"In all, ${result['money_moved']:,.0f} of ${result['money_due']:,.0f} is misplaced.")
    _print_decision(result)


@app.command()
def frontier(
    group: Annotated[list[str], typer.Option(help="NAME:PEOPLE:PRIVACY:ACCURACY. It can be repeated.")],
    loss_scale: Annotated[float, typer.Option(help=LOSS_SCALE)],
    mechanism: Annotated[str, typer.Option(help="laplace, geometric, gaussian or survey.")] = "laplace",
    queries: Annotated[float, typer.Option(help="How many; or a survey's respondents; or a strategy's size.")] = 1,
    sensitivity: Annotated[float, typer.Option(help="Of all the queries together.")] = 1,
    delta: DeltaOption = None,
    epsilon: ProposedOption = None,
    as_json: JsonOption = False,
) -> None:
    """Maximise the welfare of groups of people along a mechanism's frontier."""
    result = tallyveil.choose(
        "frontier",
        groups=list(map(_group, group)),
        loss_scale=loss_scale,
        mechanism=mechanism,
        queries=queries,
        sensitivity=sensitivity,
        delta=delta,
        epsilon=epsilon,
    )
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
    study: Annotated[Path | None, typer.Argument(help="A study, in place of a budget.")] = None,
    epsilon: EpsilonOption = None,
    rho: RhoOption = None,
    delta: DeltaOption = None,
    neighbours: NeighboursOption = None,
    prior: Annotated[float, typer.Option(help="What the attacker believed before.")] = 0.5,
    as_json: JsonOption = False,
) -> None:
    """What a budget lets an attacker conclude about one person, as odds out of 100."""
    result = tallyveil.choose(
        "odds", study=study, epsilon=epsilon, rho=rho, delta=delta, neighbours=neighbours, prior=prior
    )
    if as_json:
        print_json(result)
        return
    for claim, own in result["claims"].items():
        rarely = f", in all but {own['belief_passed']:g} of 100 releases" * bool(own["belief_passed"])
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
    print(
        f"The best epsilon is {result['optimum']:.4g}{error}."
        + " That is the end of the range searched." * result["at_end_of_range"]
    )
    if result["epsilon"] != result["optimum"] and result["implied_privacy_value"] is not None:
        print(
            f"{result['epsilon']:.4g} would be best "
            f"if a unit of epsilon cost each person {figure(result['implied_privacy_value'])}."
        )
    print_table(["If", "The best epsilon"], ([words, f"{epsilon:.4g}"] for words, epsilon in result["if"].items()))
