"""A budget as an attacker's odds, which is how both screens of the console introduce it."""

from typing import Any

from tallyveil.privacy.accounting import PrivacyLoss
from tallyveil.report.wording import out_of_100
from tallyveil.tradeoffs.economics.learning import between_records, learning


def odds_of(budget: PrivacyLoss, *, of_a_fact: bool = False) -> dict[str, Any]:
    """Give how often in 100 the best-informed attacker can tell two neighbouring data sets apart.

    With `of_a_fact`, the attacker instead guesses which of two values one person's record holds.
    """
    right = learning(between_records(budget) if of_a_fact else budget, 0.5)["right_guesses"]
    return {"dots": round(right), "odds": out_of_100(right), "epsilon": f"{budget.guarantee()['epsilon']:.3g}"}
