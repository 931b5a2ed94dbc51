"""The epsilon at which marginal cost meets marginal benefit."""

import math
from collections.abc import Callable, Mapping, Sequence
from fractions import Fraction
from os import PathLike
from pathlib import Path
from typing import Any, Literal, TypedDict, overload

import numpy as np

from tallyveil.errors import InputError, require_positive
from tallyveil.files.reader import TableSource
from tallyveil.files.writer import write_table
from tallyveil.privacy.accounting import DEFAULT_DELTA, Budget, Guarantee, PrivacyLoss
from tallyveil.releases.tabulation.tabulate import refuse_replacing
from tallyveil.study.public import StudySource, document_of, read_settings
from tallyveil.study.validation import require_among
from tallyveil.tradeoffs.economics.frontier import Frontier, Gaussian, Geometric, Laplace, randomized_response
from tallyveil.tradeoffs.economics.funding import FORMULAS, Grants, read_districts
from tallyveil.tradeoffs.economics.learning import between_records, given_away, learning
from tallyveil.tradeoffs.economics.welfare import IDENTITY_THEFT, Group, Society, decision, society_of
lazy from tallyveil.tradeoffs.brief import Brief, brief

# The constants of Abowd and Schmutte's Title I example.
DISTRICTS, CHILDREN, MEAN_SQUARED_SPENDING = 13_000, 46_000_000, 20_000_000
MECHANISMS = ("laplace", "geometric", "gaussian", "survey")


# "if" cannot be the name of a field in a class.
_WhatIf = TypedDict("_WhatIf", {"if": dict[str, float]})


class Optimum(_WhatIf):
    """The best epsilon and what it buys, and under `if` the best one under other assumptions."""

    epsilon: float
    optimum: float
    optimum_standard_error: float | None
    at_end_of_range: bool
    neighbours: str
    accuracy: float
    rmse: float
    marginal_rate_of_transformation: float
    willingness_to_accept: float
    implied_privacy_value: float | None


class FrontierOptimum(Optimum):
    groups: list[dict[str, Any]]
    mechanism: str
    delta: float


class FundingOptimum(Optimum, total=False):
    """The last four keys come with a file of districts."""

    per_student: float
    districts: int
    children: int
    notes: list[str]
    simulated_rmse: float
    simulated_rmse_standard_error: float
    money_moved: float
    money_due: float


class Odds(Guarantee):
    claims: dict[str, dict[str, float]]
    exact: list[str]


@overload
def choose(what: Literal["funding"], **options: Any) -> FundingOptimum: ...
@overload
def choose(what: Literal["frontier"], **options: Any) -> FrontierOptimum: ...
@overload
def choose(what: Literal["odds"], **options: Any) -> Odds: ...
@overload
def choose(what: StudySource, *, out: str | PathLike[str], **options: Any) -> Brief: ...
def choose(what: StudySource, **options: Any) -> Mapping[str, Any]:
    """Weigh privacy against accuracy, after Abowd and Schmutte (arXiv 1808.06303). Nothing is spent.

    Args:
        what: "funding" for the paper's Title I example, "frontier" for your own costs and queries, "odds" for what a
            budget lets an attacker conclude, or a study, for a decision brief in the new folder `out`.
        **options: Those of the command `tallyveil choose` for the same question. Each of `groups` is a tuple: a name,
            a number of people, what a unit of epsilon costs each, and the weight that each gives to squared error.

    Raises:
        InputError: An option is out of range, or does not go with the others.

    Examples:
        >>> round(tv.choose("funding")["epsilon"], 1)
        2.5
    """
    questions: dict[str, Callable[..., Mapping[str, Any]]] = {"funding": funding, "frontier": frontier, "odds": odds}
    if isinstance(what, str) and what in questions:
        return questions[what](**options)
    return brief(what, **options)


def frontier(
    *,
    groups: Sequence[tuple[str, float, float, float]],
    loss_scale: float,
    mechanism: str = "laplace",
    queries: float = 1,
    sensitivity: float = 1,
    delta: float | None = None,
    epsilon: float | None = None,
) -> dict[str, Any]:
    """The best epsilon for a noise mechanism whose error has a closed form.

    `queries` is the number of respondents for a "survey". For the matrix mechanism it is a strategy's `size`.
    """
    require_among(mechanism, list(MECHANISMS), "a mechanism")
    require_positive(queries=queries, sensitivity=sensitivity)
    society = society_of(groups, loss_scale)
    if delta is not None and (mechanism != "gaussian" or not 1e-300 <= delta < 1):
        raise InputError("A delta goes with Gaussian noise, and must be above 0 and below 1.")
    size, exact_delta = queries * sensitivity**2, Fraction(str(delta)) if delta else DEFAULT_DELTA
    curves: dict[str, Frontier] = {
        "laplace": Laplace(size),
        "geometric": Geometric(queries, sensitivity),
        "gaussian": Gaussian(size, exact_delta),
        "survey": randomized_response(queries),
    }
    found = _decided(society, curves[mechanism], epsilon)
    return {
        **found,
        "mechanism": mechanism,
        "neighbours": "replace" if mechanism == "survey" else "those of the sensitivity",
        "delta": float(exact_delta) if mechanism == "gaussian" else 0.0,
        "rmse": math.sqrt(-found["accuracy"] / (1 if mechanism == "survey" else queries)),
    }


def funding(
    *,
    eta: float = 1.0,
    epsilon: float | None = None,
    privacy_value: float = IDENTITY_THEFT,
    loss_scale: float = 1.0,
    noise: str = "laplace",
    districts: TableSource | None = None,
    spending: TableSource | None = None,
    year: int | None = None,
    formula: str = "per-head",
    least_count: float = 10,
    least_share: float = 0.02,
    runs: int = 200,
    out: str | PathLike[str] | None = None,
) -> dict[str, Any]:
    """The Title I example, from the paper's constants or from a public file of `districts`.

    `eta` weighs the children's privacy against misplaced money. `out` gets each district's expected gain or loss.
    """
    require_positive(
        eta=eta,
        privacy_value=privacy_value,
        loss_scale=loss_scale,
        least_count=least_count or 1,
        least_share=least_share or 1,
    )
    require_among(formula, list(FORMULAS), "a formula")
    require_among(noise, ["laplace", "geometric"], "a kind of noise")
    if districts is None and (formula != "per-head" or spending is not None or out is not None):
        raise InputError("A formula, spending and a file to write all need a file of districts.")
    if noise != "laplace" and districts is not None:
        raise InputError("Geometric noise goes with the paper's constants. Districts are simulated with Laplace noise.")
    if year is not None and spending is None:
        raise InputError("A year goes with a file of spending.")
    if not 2 <= runs <= 10_000:
        raise InputError("There must be from 2 to 10,000 runs.")
    count, children, squares = DISTRICTS, float(CHILDREN), float(DISTRICTS * MEAN_SQUARED_SPENDING)
    if out is not None:
        refuse_replacing(Path(out), districts, spending)
    if districts is not None:
        read = read_districts(districts, spending, year)
        rates = (
            np.full(len(read.eligible), math.sqrt(MEAN_SQUARED_SPENDING)) if read.spending is None else read.spending
        )
        grants = Grants(read.eligible, read.children, rates, formula, least_count, least_share)
        count, children, squares = len(rates), float(read.children.sum()), float(rates @ rates)
        require_positive(spending=squares / count)
    curve: Frontier = Laplace(squares) if noise == "laplace" else Geometric(squares)
    if formula != "per-head":
        curve = grants.frontier(runs)
    found = _decided(children_of(children, eta * privacy_value, loss_scale), curve, epsilon)
    rmse = math.sqrt(-found["accuracy"] / count)
    result = {
        **{name: value for name, value in found.items() if name != "groups"},
        "neighbours": "add-remove",
        "rmse": rmse,
        "per_student": rmse * count / children,
        "implied_privacy_value": found["implied_privacy_value"] / eta,
        "districts": count,
        "children": int(children),
        "notes": [],
    }
    if districts is None:
        return result
    outcomes, losses = grants.outcomes(found["epsilon"], runs)
    simulated = math.sqrt(losses.mean() / count)
    if out is not None:
        write_table(read.labels.hstack(outcomes), Path(out), confidential=False)
    if read.spending is None:
        read.notes.append(f"Every district is taken to get ${rates[0]:,.0f} a child, as in the paper.")
    return result | {
        "simulated_rmse": simulated,
        "simulated_rmse_standard_error": float(losses.std(ddof=1)) / math.sqrt(runs) / (2 * count * simulated or 1),
        "money_moved": outcomes["mean_absolute_error"].sum(),
        "money_due": outcomes["due"].sum(),
        "notes": read.notes,
    }


def children_of(children: float, privacy_value: float, loss_scale: float) -> Society:
    return Society([Group("children", children, privacy_value, 1 / children)], loss_scale)


def odds(
    *,
    study: StudySource | None = None,
    epsilon: float | None = None,
    rho: float | None = None,
    delta: float | None = None,
    neighbours: str | None = None,
    prior: float = 0.5,
) -> Odds:
    """What a study's budget, or a given one, lets an attacker conclude about one person."""
    if not 0 < prior < 1:
        raise InputError("The prior must be above 0 and below 1.")
    given: dict[str, Any] = {"epsilon": epsilon, "rho": rho, "delta": delta, "neighbours": neighbours}
    settings = None if study is None else read_settings(document_of(study))[0]
    if settings and any(value is not None for value in given.values()):
        raise InputError("Give either a study or a budget.")
    budget = PrivacyLoss.declared(settings.privacy) if settings else Budget(**given).loss()
    claims = {"which of two records is theirs": between_records(budget)}
    claims |= {"whether they are in the data": budget} if budget.neighbours == "add-remove" else {}
    return {
        **budget.guarantee(),
        "claims": {words: learning(own, prior) for words, own in claims.items()},
        "exact": given_away(settings) if settings else [],
    }


def _decided(society: Society, curve: Frontier, epsilon: float | None) -> dict[str, Any]:
    if epsilon is not None and not curve.span[0] <= epsilon <= curve.span[1]:
        raise InputError(f"epsilon must be from {curve.span[0]:g} to {curve.span[1]:g}.")
    return decision(society, curve, epsilon)
