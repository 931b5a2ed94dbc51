"""What a budget lets an attacker who knows all about everyone else conclude about one person."""

import math
from dataclasses import replace
from functools import lru_cache
from typing import Any

import numpy as np
from scipy.special import expit, log_expit, logit

from tallyveil.arrays import Floats
from tallyveil.privacy.accounting import PrivacyLoss, compose
from tallyveil.study.settings import Settings

RARELY = 0.05
ORDERS = 1 + np.geomspace(1e-3, 1e3, 48)[:, None]
LOG_ODDS = np.linspace(-16, 16, 641)


def learning(budget: PrivacyLoss, prior: float) -> dict[str, Any]:
    """Odds out of 100, between two claims about a person that are one pair of neighbours apart.

    `belief` is the most that the attacker can come to believe a claim that they gave `prior`. Under zCDP it has no
    limit, and `belief` is passed in no more than `belief_passed` in 100 releases: the privacy loss passes
    rho + 2 sqrt(rho ln(1 / p)) with a chance of at most p (Bun and Steinke, arXiv 1605.02065, lemma 3.5).
    `right_guesses` is the most that any rule for choosing between the claims can average.
    """
    amount = float(budget.amount)
    if budget.unit == "epsilon":
        loss, passed, right = amount, 0.0, max(float(expit(amount)), prior, 1 - prior)
    else:
        loss, passed, right = amount + 2 * math.sqrt(-amount * math.log(RARELY)), RARELY, _best_guess(amount, prior)
    return {
        "prior": 100 * prior,
        "belief": 100 * float(expit(logit(prior) + loss)),
        "belief_passed": 100 * passed,
        "right_guesses": 100 * right,
        "right_guesses_without": 100 * max(prior, 1 - prior),
    }


def between_records(budget: PrivacyLoss) -> PrivacyLoss:
    """The guarantee for what one person's record says. Under `add-remove`, two records are two steps apart."""
    return compose([budget, replace(budget.nothing, neighbours="replace")])


def given_away(settings: Settings) -> list[str]:
    """A sentence on what each invariant reveals, whatever the budget."""
    sentences = []
    for rule in settings.exact:
        learnt = {"total": [], "detailed": ["whole record"]}.get(rule.table, rule.table.split("*"))
        sentences.append(
            f'"{rule.table}" is exact by {rule.level}. An attacker who knows everyone else learns for certain each '
            f"person's {' and '.join([rule.level, *learnt])}."
        )
    return sentences


@lru_cache(256)
def _best_guess(rho: float, prior: float) -> float:
    """An upper bound on the chance of guessing right under rho-zCDP.

    A guess is post-processing, so it obeys every Renyi bound, which limits its true-positive rate at each
    false-positive rate. Each step of the grid gets the best of both ends, so the grid errs on the safe side.
    """
    low, high = LOG_ODDS.copy(), np.full_like(LOG_ODDS, 60.0)
    for _ in range(20):
        middle = (low + high) / 2
        is_allowed = _within(rho, middle, LOG_ODDS) & _within(rho, LOG_ODDS, middle)
        low, high = np.where(is_allowed, middle, low), np.where(is_allowed, high, middle)
    hits, false_alarms = np.append(expit(high), 1), np.append(0, expit(LOG_ODDS))
    return float((prior * hits + (1 - prior) * (1 - false_alarms)).max())


def _within(rho: float, one: Floats, other: Floats) -> Any:
    """Whether the Renyi divergences between two coins, given as log odds, are all within what rho allows."""
    heads, tails = (ORDERS * log_expit(sign * one) + (1 - ORDERS) * log_expit(sign * other) for sign in (1, -1))
    return (np.logaddexp(heads, tails) <= rho * ORDERS * (ORDERS - 1)).all(axis=0)
