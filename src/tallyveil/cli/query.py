import sys
from collections.abc import Iterable, Mapping
from typing import Annotated, Any

import typer

import tallyveil
from tallyveil.cli.common import (
    JsonOption,
    RhoOption,
    StudyArgument,
    TableOutOption,
    conditions_in,
    pairs_in,
    print_json,
    print_rows,
)
from tallyveil.errors import refuse_any
from tallyveil.report.wording import figure, guarantee_in_words, percent


def query(
    study: StudyArgument,
    table: Annotated[str, typer.Option(help="Such as sex*age.")] = "total",
    area: Annotated[str | None, typer.Option(help="A kind of area. The default is the whole region.")] = None,
    where: Annotated[list[str] | None, typer.Option(help="Such as sex=female. Repeat it for more values.")] = None,
    sum_of: Annotated[str | None, typer.Option("--sum", help="Sum this formula in place of counting.")] = None,
    mean_of: Annotated[str | None, typer.Option("--mean", help="Average this formula.")] = None,
    settings: Annotated[list[str] | None, typer.Option("--set", help="A parameter, such as rate=0.3.")] = None,
    epsilon: Annotated[float | None, typer.Option(help="Pure DP, with geometric noise.")] = None,
    rho: RhoOption = None,
    error: Annotated[float | None, typer.Option(help="Or spend what gives this standard error.")] = None,
    people: Annotated[int, typer.Option(help="The size of group for which a mean's error is quoted.")] = 1000,
    analyst: Annotated[str, typer.Option(help="Charge this analyst's allowance too.")] = "",
    menu: Annotated[bool, typer.Option("--menu", help="List what may be asked.")] = False,
    quote: Annotated[bool, typer.Option("--quote", help="Give the cost and the error, and spend nothing.")] = False,
    microaggregate: Annotated[
        int | None, typer.Option(help="Spend nothing, and set the truth beside micro-aggregation in groups this big.")
    ] = None,
    out: TableOutOption = None,
    as_json: JsonOption = False,
) -> None:
    """Ask for counts, sums or means on the study's menu, and charge the ledger."""
    refuse_any({"Give either --sum or --mean.": None not in (sum_of, mean_of)})
    answer = tallyveil.query(
        study,
        statistic="sum" if sum_of is not None else "mean" if mean_of is not None else "count",
        formula=mean_of if sum_of is None else sum_of,
        parameters=dict(pairs_in(settings)),
        table=table,
        area=area,
        where=conditions_in(where),
        epsilon=epsilon,
        rho=rho,
        error=error,
        people=people,
        analyst=analyst,
        menu=menu,
        quote=quote,
        microaggregate=microaggregate,
        out=out,
    )
    if as_json:
        print_json({**answer.about, "file": str(out)} if out else answer.as_json())
    elif menu:
        print(*_menu(answer.about), sep="\n")
    elif answer.table is None:
        print(*_summary(answer.about), sep="\n")
    else:
        print(*_summary(answer.about), sep="\n", file=sys.stderr)
        print_rows(answer.table, out, as_json=False)


def _menu(menu: Mapping[str, Any]) -> Iterable[str]:
    yield f"Cap: {guarantee_in_words(menu['cap'])}"
    yield f"Tables: {', '.join(['total', *menu['tables']])}"
    yield f"Areas: {', '.join(['the whole region', *menu['areas']])}"
    for name, own in menu["formulas"].items():
        yield f"{name} = {own['value'].strip()}, clipped from {own['low']:g} to {own['high']:g}"
        for parameter, its in own["parameters"].items():
            yield f"  {parameter}: {its['default']:g}, or from {its['low']:g} to {its['high']:g}"


def _summary(about: Mapping[str, Any]) -> Iterable[str]:
    size = f" or less, for a group of {about['people']:,}" if about["people"] else ""
    yield f"The {about['question']} has a standard error of {figure(about['standard_error'])}{size}."
    if about.get("is_stored"):
        yield "It was answered before, and cost nothing."
    else:
        yield f"It {'cost' if 'account' in about else 'would cost'} {guarantee_in_words(about['cost'])}."
    if account := about.get("account"):
        yield f"Left: {account['unit']} = {figure(account['left'])}."
    if rmse := about.get("rmse"):
        clipping, blurred, private = (figure(value) if value is not None else "unknown" for value in rmse.values())
        yield f"RMSE of a private answer: {private}, of which clipping alone gives {clipping}."
        yield f"RMSE of micro-aggregation: {blurred}. It moves {percent(about['records_moved'])} of records by over 1%."
        yield about["notice"]
