import sys
from collections.abc import Iterable, Mapping
from typing import Annotated, Any

from typer import Option

import tallyveil
from tallyveil.cli.common import (
    JsonOption,
    RhoOption,
    StudyArgument,
    TableOutOption,
    conditions_in,
    forwarded,
    pairs_in,
    print_json,
    print_rows,
)
from tallyveil.errors import InputError
from tallyveil.report.wording import figure, guarantee_in_words, percent


def query(
    study: StudyArgument,
    table: Annotated[
        str, Option(help="The table to ask for: total, or attributes joined by *, as in sex*age.")
    ] = "total",
    area: Annotated[str | None, Option(help="The kind of area. The default is the whole region.")] = None,
    where: Annotated[
        list[str] | None, Option(help="Keep only these records, such as sex=female. It can be repeated.")
    ] = None,
    sum_of: Annotated[str | None, Option("--sum", help="Sum this formula from the menu.")] = None,
    mean_of: Annotated[str | None, Option("--mean", help="Average this formula from the menu.")] = None,
    parameters: Annotated[
        list[str] | None, Option("--set", help="Set a formula's parameter, such as rate=0.3. It can be repeated.")
    ] = None,
    epsilon: Annotated[float | None, Option(help="Spend this pure epsilon, with geometric noise.")] = None,
    rho: RhoOption = None,
    error: Annotated[float | None, Option(help="Spend the least that gives this standard error.")] = None,
    people: Annotated[int, Option(help="The size of group for which a mean's error is quoted.")] = 1000,
    analyst: Annotated[str, Option(help="Charge this analyst's allowance too.")] = "",
    menu: Annotated[bool, Option("--menu", help="List what may be asked.")] = False,
    quote: Annotated[bool, Option("--quote", help="Give the cost and the error, and spend nothing.")] = False,
    microaggregate: Annotated[
        int | None, Option(help="Compare the truth with micro-aggregation in groups of this size. It spends nothing.")
    ] = None,
    out: TableOutOption = None,
    as_json: JsonOption = False,
) -> None:
    """Ask for counts, sums or means on the study's menu, and charge the ledger."""
    if sum_of is not None and mean_of is not None:
        raise InputError("Give either --sum or --mean.")
    options = forwarded(locals(), parameters=dict(pairs_in(parameters)), where=conditions_in(where))
    if sum_of is not None:
        options.update(statistic="sum", formula=options.pop("sum_of"))
    if mean_of is not None:
        options.update(statistic="mean", formula=options.pop("mean_of"))
    answer = tallyveil.query(**options)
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
    for name, formula in menu["formulas"].items():
        yield f"{name} = {formula['value'].strip()}, clipped from {formula['low']:g} to {formula['high']:g}"
        for parameter, limits in formula["parameters"].items():
            yield f"  {parameter}: {limits['default']:g}, or from {limits['low']:g} to {limits['high']:g}"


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
        clipping, grouped, private = (figure(value) if value is not None else "unknown" for value in rmse.values())
        yield f"RMSE of a private answer: {private}, of which clipping alone gives {clipping}."
        yield f"RMSE of micro-aggregation: {grouped}. It moves {percent(about['records_moved'])} of records by over 1%."
        yield about["notice"]
