"""A budget, as Learn and Decide first show it."""

from typing import Any

from tallyveil.economics.learning import learning
from tallyveil.privacy.accounting import Budget
from tallyveil.report.wording import out_of_100


def odds_of(budget: Budget) -> dict[str, Any]:
    """How often the best-informed snoop can tell which of two things is true of one person."""
    right = learning(budget, 0.5)["right_guesses"]
    return {"dots": round(right), "odds": out_of_100(right), "epsilon": f"{budget.guarantee()['epsilon']:.3g}"}
