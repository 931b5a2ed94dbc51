"""The decision brief: a few budgets side by side, on one page."""

from collections.abc import Callable, Iterator
from typing import Any

from tallyveil.report.pages import render_page, rounded
from tallyveil.report.wording import figure
from tallyveil.study.rules import describe_where
from tallyveil.tradeoffs.appraisal import Appraisal

Row = tuple[str, Callable[[dict[str, Any]], str]]


def brief_page(options: Appraisal, result: dict[str, Any], chosen: int | None = None) -> str:
    money, settings, letters = options.money, options.study.settings, "ABCDE"[: len(result["options"])]
    funded = describe_where(money.funded, settings.privacy.units)
    content = {
        **result,
        "title": settings.title,
        "payers": settings.privacy.plural,
        "letters": letters,
        "chosen": None if chosen is None else letters[chosen],
        "sections": side_by_side(options, result),
        "payment": f"Each {result['area']} is paid {figure(money.per_head)} a head for its {funded}.",
    }
    return render_page("brief.html", content)


def side_by_side(options: Appraisal, result: dict[str, Any]) -> dict[str, list[tuple[str, list[str]]]]:
    """The brief's table. Each heading has rows, and each row has a label and a figure for each option."""
    money: list[Row] = [("Misplaced, in all", _roughly("money_moved"))]
    if result["options"][0]["money_moved_standard_error"] is not None:
        money.append(("Its standard error", _roughly("money_moved_standard_error")))
    sections = {
        "Who can be exposed": list(_risks(result, bool(options.study.settings.exact))),
        "How wrong the figures are": list(_errors(options, result)),
        "The money": money,
        "The guarantee": list(_guarantee(result)),
    }
    return {
        name: [(label, list(map(text, result["options"]))) for label, text in rows] for name, rows in sections.items()
    }


def _percent(name: str) -> Callable[[dict[str, Any]], str]:
    return lambda option: "" if option.get(name) is None else f"{option[name]:.1f}"


def _odds(option: dict[str, Any]) -> str:
    return "over 99.9" if option["right_guesses"] > 99.9 else f"{option['right_guesses']:.1f}"


def _roughly(name: str) -> Callable[[dict[str, Any]], str]:
    return lambda option: rounded(float(f"{option[name]:.3g}"))


def _with_error(name: str) -> Callable[[dict[str, Any]], str]:
    return lambda option: rounded(option[name], option[f"{name}_standard_error"])


def _risks(result: dict[str, Any], has_exact: bool) -> Iterator[Row]:
    about = "a fact about one person" + (" that no exact table gives away" if has_exact else "")
    yield f"Worst case: right guesses in 100 of {about}, where a coin gets 50", _odds
    for group, who in (("everyone", "people"), ("unlike", "people unlike their neighbours")):
        bare = result["unprotected"]
        if bare.get(f"{group}_confirmed_rate") is not None:
            most, blind = (bare[f"{group}_{guess}confirmed_rate"] for guess in ("", "no_tables_"))
            beside = f"{most:.0f} unprotected, {blind:.0f} with no tables"
            yield f"Re-identified, of 100 {who} ({beside})", _percent(f"{group}_confirmed_rate")
        if group == "everyone":
            yield "The same, by guessing each area's commonest group", _percent("everyone_modal_confirmed_rate")


def _errors(options: Appraisal, result: dict[str, Any]) -> Iterator[Row]:
    kinds = {options.assessor.focus.name: "area_error", options.assessor.kinds[-1].name: "finest_error"}
    for kind, name in kinds.items():
        yield f"Mean error of a populated {kind}'s total", _with_error(name)
    yield "Error of all published tables, per 100 counted", _percent("error")
    if all("worst_group" in option for option in result["options"]):
        yield f"The group that bears most, by {result['area']}", lambda option: str(option["worst_group"])
        yield "Its error per 100 members", _percent("worst_group_error")
        yield "That of the group that bears least", _percent("best_group_error")


def _guarantee(result: dict[str, Any]) -> Iterator[Row]:
    first = result["options"][0]
    kind = "pure DP" if first["rho"] is None else f"at delta {first['delta']:g}"
    yield f"epsilon ({kind}, {first['neighbours']} neighbours)", lambda option: figure(option["epsilon"])
    if first["rho"] is not None:
        yield "rho (zCDP)", lambda option: figure(option["rho"])
    if "shares" in first:
        yield f"Split by {', '.join(first['shares'])}, %", _split


def _split(option: dict[str, Any]) -> str:
    return " / ".join(f"{100 * share:.0f}" for share in option["shares"].values())
