"""The lesson on randomized response: a survey in which each person tosses two coins."""

from fractions import Fraction
from typing import Any

import numpy as np
import polars as pl

from tallyveil.privacy.randomized_response import RandomizedResponse
from tallyveil.privacy.randomness import simulation_key
from tallyveil.queries.survey import design
from tallyveil.report.choice_charts import closing_in
from tallyveil.web.odds import odds_of

TRUE_SHARE, SURVEYS, THROWS = 0.3, 5, 64
TRUTHS = [Fraction(tenths, 10) for tenths in range(1, 10)]
TWO_COINS = RandomizedResponse(Fraction(1, 2))
IGNORING = [0, 0.05, 0.1, 0.2, 0.3]
PEOPLE = [10, 14, 20, 30, 45, 70, 100, 140, 200, 300, 450, 700, 1000, 1400, 2000, 3000, 4500, 7000, 10_000]


def coins() -> dict[str, Any]:
    first, second = TWO_COINS.tosses(THROWS, simulation_key(0))
    columns = ["people", "estimate", "low", "high"]
    return {
        "truth": f"{100 * TRUE_SHARE:.0f}",
        "people": PEOPLE,
        "ignoring": [f"{100 * share:.0f}" for share in IGNORING],
        "start": TRUTHS.index(TWO_COINS.truth),
        "throws": [
            {"first": real, "second": yes, "says": {"yes": real or yes, "no": yes and not real}}
            for real, yes in zip(first.tolist(), second.tolist(), strict=True)
        ],
        "spins": TWO_COINS.randomize(np.ones(THROWS, bool), simulation_key(1)).tolist(),
        "class_error": f"{100 * (TWO_COINS.variance(0, 30)) ** 0.5:.0f}",
        "designs": [_design(RandomizedResponse(truth)) for truth in TRUTHS],
        "chart": closing_in(pl.DataFrame([[0] * 4], columns, orient="row"), 100 * TRUE_SHARE, (PEOPLE[0], PEOPLE[-1])),
    }


def _design(rule: RandomizedResponse) -> dict[str, Any]:
    plans = [design(rule, share=TRUE_SHARE, ignoring=share) for share in IGNORING]
    return {
        **odds_of(rule.budget),
        "yes_if_yes": round(100 * rule.chance_of_yes(1)),
        "yes_if_no": round(100 * rule.chance_of_yes(0)),
        "needed": f"{plans[0]['people_needed']:,}",
        "needed_directly": f"{plans[0]['people_needed_if_asked_directly']:,}",
        "bias": [f"{-100 * plan['bias_if_they']['always say no']:.0f}" for plan in plans],
        "surveys": [_survey(rule, seed) for seed in range(1, SURVEYS + 1)],
    }


def _survey(rule: RandomizedResponse, seed: int) -> list[list[list[int]]]:
    """Simulate one survey, indexed by the share who always say no and then by the number of people asked so far.

    Each entry holds the number who said yes, and then the estimate and the ends of its interval in percent.
    """
    is_yes, wariness = np.random.default_rng(seed).random((2, PEOPLE[-1]))
    said = rule.randomize(is_yes < TRUE_SHARE, simulation_key(seed))

    def so_far(yes: int, people: int) -> list[int]:
        shares = (rule.estimate(yes / people), *rule.interval(yes, people, 0.95))
        return [yes, *(round(100 * min(max(share, 0), 1)) for share in shares)]

    tallies = (np.cumsum(said & (wariness >= share)) for share in IGNORING)
    return [[so_far(int(tally[people - 1]), people) for people in PEOPLE] for tally in tallies]
