"""Randomized response: design a survey, randomize its answers, and estimate from them.

The spinner is Warner's (1965), and the unrelated question is that of Greenberg, Abul-Ela, Simmons and Horvitz (1969).
"""

import hashlib
import math
import uuid
from collections.abc import Callable, Mapping, Sequence
from fractions import Fraction
from functools import partial
from os import PathLike
from pathlib import Path
from statistics import NormalDist
from typing import Any, Literal, TypedDict, Unpack, overload

import numpy as np
import polars as pl

from tallyveil.arrays import Bools
from tallyveil.errors import InputError, nothing_spent, refuse_any
from tallyveil.files.codes import loosely
from tallyveil.files.excel import require_fits
from tallyveil.files.layout import SIMULATION_NOTICE
from tallyveil.files.reader import TableSource, read_table
from tallyveil.files.sheet import Sheet
from tallyveil.files.writer import require_writable, write_table
from tallyveil.privacy.dataset import DataSet
from tallyveil.privacy.ledger import Accountant, Charge
from tallyveil.privacy.randomized_response import GRID, RandomizedResponse, secret_order
from tallyveil.privacy.randomness import simulation_key
from tallyveil.records.identity import digest_of_files, digests_of_rows, sketch_of_columns
from tallyveil.study.validation import require_among

METHODS = ("coins", "spinner", "unrelated")
YES, NO = ["yes", "y", "true", "1"], ["no", "n", "false", "0"]


class RuleOptions(TypedDict, total=False):
    """The keywords that choose the randomizing rule, at every step of a survey."""

    method: str | None
    chance: float | str | None
    harmless: float | str | None
    epsilon: float | None


class SurveyRule(TypedDict):
    method: str
    chance: float
    harmless: float | None
    epsilon: float
    neighbours: str


class SurveyDesign(SurveyRule):
    share: float
    margin: float
    people_needed: int
    people_needed_if_asked_directly: int
    standard_error: float | None
    ignoring: float
    bias_if_they: dict[str, float]


class RandomizedFile(SurveyRule):
    file: str
    people: int
    notice: str | None


class SurveyEstimate(SurveyRule):
    people: int
    yes: int
    estimate: float
    low: float
    high: float
    estimate_if_ignoring: float
    unbiased: float
    confidence: float
    ignoring: float
    fits_the_rule: bool


@overload
def survey(
    step: Literal["design"],
    *,
    margin: float = 0.03,
    share: float | None = None,
    people: int | None = None,
    ignoring: float = 0.1,
    confidence: float = 0.95,
    **rule: Unpack[RuleOptions],
) -> SurveyDesign: ...
@overload
def survey(
    step: Literal["randomize"],
    source: TableSource,
    *,
    column: str,
    out: str | PathLike[str],
    keep: Sequence[str] = (),
    seed: int | None = None,
    again: bool = False,
    dataset: str | None = None,
    distinct_from: Sequence[str] = (),
    ledger: str | PathLike[str] | None = None,
    **rule: Unpack[RuleOptions],
) -> RandomizedFile: ...
@overload
def survey(
    step: Literal["estimate"],
    source: TableSource,
    *,
    column: str,
    ignoring: float = 0.1,
    confidence: float = 0.95,
    **rule: Unpack[RuleOptions],
) -> SurveyEstimate: ...
def survey(
    step: str,
    source: TableSource | None = None,
    *,
    method: str | None = None,
    chance: float | str | None = None,
    harmless: float | str | None = None,
    epsilon: float | None = None,
    **options: Any,
) -> Mapping[str, Any]:
    """Run one step of a randomized-response survey.

    "design" gives the sample size that is needed. "randomize" writes randomized answers to a new file and charges the
    ledger. "estimate" gives the true share of yes from randomized answers, with an interval.

    Args:
        step: "design", "randomize" or "estimate".
        source: The answers, with a row for each person. A design takes none.
        method: "coins", "spinner" or "unrelated". By default it follows from the next three arguments.
        chance: The chance of being asked the real question, such as 0.75 or "2/3". Coins take none.
        harmless: The rate of yes to the unrelated question.
        epsilon: The epsilon to design for, in place of the chance.
        **options: The step's own keywords. The overloads list them, and the function named as the step explains them.

    Raises:
        InputError: The arguments do not fit the method, an answer is not yes or no, or the ledger refuses the charge.

    Examples:
        >>> tv.survey("design", margin=0.05)["people_needed"]
        1537
        >>> tv.survey("estimate", pl.DataFrame({"smokes": ["yes"] * 3 + ["no"] * 5}), column="smokes")["estimate"]
        0.25
    """
    steps: dict[str, Callable[..., dict[str, Any]]] = {"design": design, "randomize": randomize, "estimate": estimate}
    require_among(step, list(steps), "a step of a survey")
    if (source is None) != (step == "design"):
        raise InputError("A file of answers is needed to randomize and to estimate, and not to design.")
    if not method and harmless is not None:
        method = "unrelated"
    elif not method:
        method = "coins" if chance is None and epsilon is None else "spinner"
    rule = _rule(method, chance, harmless, epsilon)
    about = {
        "method": method,
        "chance": float((1 + rule.truth) / 2 if method == "spinner" else rule.truth),
        "harmless": None if method == "spinner" else float(rule.harmless),
        "epsilon": rule.epsilon,
        "neighbours": "replace",
    }
    return about | steps[step](rule, *([] if source is None else [source]), **options)


def _rule(
    method: str, chance: float | str | None, harmless: float | str | None, epsilon: float | None
) -> RandomizedResponse:
    require_among(method, list(METHODS), "a method")
    if method == "coins" and (chance, epsilon) != (None, None):
        raise InputError("Two fair coins leave nothing to choose.")
    if method != "coins" and (chance is None) == (epsilon is None):
        raise InputError("Give either the chance of the real question, or an epsilon.")
    if (method == "unrelated") == (harmless is None):
        raise InputError("An unrelated question needs its rate of yes, and the other methods have none.")
    if epsilon is not None and not 0.001 <= epsilon <= 20:
        raise InputError("epsilon must be from 0.001 to 20.")
    rate = Fraction(1, 2) if harmless is None else _chance("The harmless rate", harmless, 0)
    if epsilon is not None:
        rule = RandomizedResponse.at(epsilon, rate)
        if not rule.truth:
            raise InputError("So small an epsilon leaves no chance of the real question.")
        return rule
    if chance is None:
        return RandomizedResponse(Fraction(1, 2))
    if method == "spinner":
        return RandomizedResponse(2 * _chance("The chance", chance, 0.5) - 1)
    return RandomizedResponse(_chance("The chance", chance, 0), rate)


def _chance(name: str, given: float | str, above: float) -> Fraction:
    try:
        chance = Fraction(str(given)).limit_denominator(GRID)
    except ValueError, ZeroDivisionError:
        chance = Fraction(0)
    if not above < chance < 1:
        raise InputError(f'{name} is "{given}", and must be a number or a fraction above {above:g} and below 1.')
    return chance


def design(
    rule: RandomizedResponse,
    *,
    margin: float = 0.03,
    share: float | None = None,
    people: int | None = None,
    ignoring: float = 0.1,
    confidence: float = 0.95,
) -> dict[str, Any]:
    """Find the sample size for a `margin` of error at a `confidence` level and a true `share`, by default the worst.

    Also give the standard error for a sample of `people`, and the bias if the share `ignoring` do not follow the rule.
    """
    _check(confidence, ignoring)
    refuse_any(
        {
            "The margin must be from 0.00001 to 1.": not 1e-5 <= margin <= 1,
            "The share must be from 0 to 1.": not 0 <= (share or 0) <= 1,
            "There must be from 1 person to 10 billion.": people is not None and not 1 <= people <= 10**10,
        }
    )
    share = min(max(rule.estimate(0.5), 0), 1) if share is None else share
    z, yes = NormalDist().inv_cdf((1 + confidence) / 2), float(rule.chance_of_yes(share))
    habits = {"always say no": 0, "tell the truth": share, "always say yes": 1}
    return {
        "share": share,
        "margin": margin,
        "people_needed": math.ceil(rule.variance(share, 1) * (z / margin) ** 2),
        "people_needed_if_asked_directly": math.ceil(share * (1 - share) * (z / margin) ** 2),
        "standard_error": people and math.sqrt(rule.variance(share, people)),
        "ignoring": ignoring,
        "bias_if_they": {
            habit: rule.estimate((1 - ignoring) * yes + ignoring * rate) - share for habit, rate in habits.items()
        },
    }


def randomize(
    rule: RandomizedResponse,
    source: TableSource,
    *,
    column: str,
    out: str | PathLike[str],
    keep: Sequence[str] = (),
    seed: int | None = None,
    again: bool = False,
    dataset: str | None = None,
    distinct_from: Sequence[str] = (),
    ledger: str | PathLike[str] | None = None,
) -> dict[str, Any]:
    """Write the randomized `column` to the new file `out`, with the columns to `keep`, which are not protected.

    The rows are shuffled, since their order may follow the true answers. Two randomizations of the same answers reveal
    more than one, so each is charged to the `ledger`, and a second needs `again`. With a `seed` the result is a
    confidential simulation, and nothing is charged. `dataset` and `distinct_from` are as under a study's `[records]`,
    and are needed only if the ledger knows nearly the same rows.
    """
    keep = list(dict.fromkeys([keep] if isinstance(keep, str) else keep))
    if column.strip().casefold() in {name.strip().casefold() for name in keep}:
        raise InputError(f'"{column}" holds the true answers, and cannot be kept.')
    sheet = read_table(source, [*keep, column], "answers")
    answers = _answers(sheet, column)
    require_writable(Path(out))
    if Path(out).suffix.lower() == ".xlsx":
        require_fits(sheet.frame)
    if seed is None:
        charge = Charge(uuid.uuid4().hex, f"randomized to {Path(out).resolve()}", rule.budget)
        others = [distinct_from] if isinstance(distinct_from, str) else distinct_from
        sketch = partial(sketch_of_columns, source, [column])
        known = DataSet((dataset or "").strip() or None, _fingerprints(source, sheet, column, answers), sketch, others)
        with nothing_spent():
            key, _ = Accountant(ledger).spend(known, charge, again=again, needs_name=False)
    else:
        key = simulation_key(seed)
    said = rule.randomize(answers, key)
    table = sheet.frame.with_columns(pl.Series(column, np.where(said, "yes", "no")))[secret_order(len(said), key)]
    if seed is not None:
        table = table.with_columns(notice=pl.lit(SIMULATION_NOTICE))
    write_table(table, Path(out), confidential=seed is not None)
    return {"file": str(out), "people": len(said), "notice": None if seed is None else SIMULATION_NOTICE}


def _fingerprints(source: TableSource, sheet: Sheet, column: str, answers: Bools) -> list[str]:
    """Fingerprint the answers in several ways. The ledger recognises them again if any one matches."""
    rows, yes, no = sheet.frame.select(sorted(sheet.frame.columns)), int(answers.sum()), int((~answers).sum())
    forms = [
        (rows.sort(pl.all()) if rows.width > 1 else rows).write_csv().encode(),
        repr((column.strip().casefold(), yes, no)).encode(),  # all that a reordering of the column keeps
    ]
    if min(yes, no) >= 20:  # with fewer, two different surveys could well have the same answers
        forms.append(answers.tobytes())
    digests = [*(f"answers:{hashlib.sha256(form).hexdigest()}" for form in forms), *digests_of_rows(source, [column])]
    if isinstance(source, str | PathLike):
        digests.append(f"file:{digest_of_files([Path(source)])}")
    return digests


def estimate(
    rule: RandomizedResponse, source: TableSource, *, column: str, ignoring: float = 0.1, confidence: float = 0.95
) -> dict[str, Any]:
    """Estimate the true share of yes in `column`, with Clopper and Pearson's (1934) interval at `confidence`.

    Also give the estimate if the share `ignoring` had always said no.
    """
    _check(confidence, ignoring)
    answers = _answers(read_table(source, [column], "answers"), column)
    people, yes = len(answers), int(answers.sum())
    low, high = rule.interval(yes, people, confidence)
    shares = {
        "estimate": rule.estimate(yes / people),
        "low": low,
        "high": high,
        "estimate_if_ignoring": rule.estimate(yes / people / (1 - ignoring)),
    }
    return {
        "people": people,
        "yes": yes,
        **{name: min(max(share, 0.0), 1.0) for name, share in shares.items()},
        "unbiased": shares["estimate"],
        "confidence": confidence,
        "ignoring": ignoring,
        "fits_the_rule": high >= 0 and low <= 1,
    }


def _check(confidence: float, ignoring: float) -> None:
    if not 0 < confidence <= 0.999999:
        raise InputError("The confidence must be above 0, and at most 0.999999.")
    if not 0 <= ignoring < 1:
        raise InputError("The share who ignore the rule must be from 0 to below 1.")


def _answers(sheet: Sheet, column: str) -> Bools:
    if sheet.frame.is_empty():
        raise InputError(f"{sheet.name} holds no answers.")
    text = sheet.filled(column)
    plain = loosely(text)
    sheet.refuse(
        ~plain.is_in(YES + NO).to_numpy(),
        lambda row: f'{column} is "{text[row]}". It must be yes or no, true or false, or 1 or 0.',
    )
    return plain.is_in(YES).to_numpy()
