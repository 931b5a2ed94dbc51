"""The lesson on the 2020 US census's budget, and on Abowd and Schmutte's way to choose one (arXiv:1808.06303)."""

from typing import Any

import polars as pl

from tallyveil.planning.guarantee import budget
from tallyveil.privacy.accounting import Budget, PrivacyLoss, compose
from tallyveil.report import charts, choice_charts
from tallyveil.tradeoffs.choose import CHILDREN, DISTRICTS, MEAN_SQUARED_SPENDING, children_of, funding
from tallyveil.tradeoffs.economics.frontier import Laplace
from tallyveil.tradeoffs.economics.welfare import IDENTITY_THEFT, cost_curves, epsilons_around
from tallyveil.web.odds import odds_of

LEVELS = {
    "nation": "Nation",
    "state_part": "States",
    "county_part": "Counties",
    "tract_part": "Tracts",
    "optimised_block_group": "Block groups",
    "block": "Blocks",
}
SECRETS = {
    "Which block you live in, within your block group": "optimised_block_group",
    "Whether you are 18 or over": "votingage",
    "Your race": "cenrace",
    "Which block you live in, within your county": "county_part",
}
ETAS = [1000, 300, 100, 30, 10, 3, 1, 0.5, 0.15, 0.05, 0.01, 0.003]  # the most private first
SPAN = (0.2, 20.0)


def country() -> dict[str, Any]:
    persons, homes = budget(preset="pl94-persons"), budget(preset="pl94-units")
    epsilons = [round(each["epsilon"], 2) for each in (persons, homes)]
    shares = pl.DataFrame(
        {
            "panel": "",
            "method": list(LEVELS.values()),
            "value": [100 * persons["levels"][name]["share"] for name in LEVELS],
        }
    )
    facts = persons["attributes"] | persons["within"]
    secrets = {words: facts[name] for words, name in SECRETS.items()} | {"Your whole record": persons}
    return {
        "persons": epsilons[0],
        "homes": epsilons[1],
        "together": f"{sum(epsilons):.2f}",
        "tight": f"{compose([PrivacyLoss.of_guarantee(each) for each in (persons, homes)]).guarantee()['epsilon']:.2f}",
        "chart": charts.bars(shares, "Share of the budget for people, %", 40, charts.COLOURS[:1]),
        "secrets": [{"words": words, **odds_of(PrivacyLoss.of_guarantee(own))} for words, own in secrets.items()],
        "districts": f"{DISTRICTS:,}",
        "children": f"{CHILDREN / 1e6:.0f} million",
        "start": ETAS.index(1),
        "values": [_title_one(eta) for eta in ETAS],
    }


def _title_one(eta: float) -> dict[str, Any]:
    """Work the Title I example, with `eta` as the weight of privacy against misplaced money."""
    chosen, curve = funding(eta=eta), Laplace(DISTRICTS * MEAN_SQUARED_SPENDING)
    best = chosen["epsilon"]
    points = [(each, (-curve.accuracy(each) / DISTRICTS) ** 0.5, each == best) for each in epsilons_around(best, SPAN)]
    errors = pl.DataFrame(points, ["epsilon", "error", "is_best"], orient="row")
    return {
        **odds_of(Budget(epsilon=best, neighbours="add-remove").loss()),
        "value": f"${eta * IDENTITY_THEFT:,.0f}",
        "district_error": f"${chosen['rmse']:,.0f}",
        "per_student": f"${chosen['per_student']:.2f}",
        "frontier": choice_charts.frontier(
            errors.with_columns(pl.col(pl.Float64).round_sig_figs(4)), "A district's error, $"
        ),
        "costs": choice_charts.costs(cost_curves(children_of(CHILDREN, eta * IDENTITY_THEFT, 1), curve, best, SPAN)),
    }
