"""A budget, as Learn and Decide first show it."""

from typing import Any

from tallyveil.privacy.accounting import PrivacyLoss
from tallyveil.report.wording import out_of_100
from tallyveil.tradeoffs.economics.learning import between_records, learning


def odds_of(budget: PrivacyLoss, *, of_a_fact: bool = False) -> dict[str, Any]:
    """How often the best-informed snoop can tell two neighbours apart, or else which of two things a record says."""
    right = learning(between_records(budget) if of_a_fact else budget, 0.5)["right_guesses"]
    return {"dots": round(right), "odds": out_of_100(right), "epsilon": f"{budget.guarantee()['epsilon']:.3g}"}
