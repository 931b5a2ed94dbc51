"""How figures are worded, on pages and in the terminal alike."""

from collections.abc import Mapping, Sequence
from typing import Any


def figure(value: float) -> str:
    return f"{value:,.0f}" if 1000 <= value < 1e15 else f"{value:.4g}"


def percent(share: float) -> str:
    return f"{100 * share:.3g}%"


def out_of_100(chance: float) -> str:
    """Word a chance out of 100 that is short of certain, so that it never rounds up to 100."""
    return "over 99" if chance > 99 else f"{chance:.0f}"


def totals_in_words(totals: Sequence[Mapping[str, Any]]) -> str:
    """Word each total with its unit of privacy, since budgets for different units are never added."""
    parts = "; and ".join(f"{guarantee_in_words(total)} for {total['protects']}" for total in totals)
    return parts if len(totals) == 1 else f"{parts}. These units differ, so there is no guarantee for them together"


def guarantee_in_words(guarantee: Mapping[str, Any]) -> str:
    """Word a guarantee. An epsilon always names its neighbours, and one converted from rho also gives its delta."""
    epsilon, neighbours = figure(guarantee["epsilon"]), f"{guarantee['neighbours']} neighbours"
    if guarantee["definition"] == "pure":
        return f"epsilon = {epsilon} (pure DP, {neighbours})"
    return (
        f"rho = {figure(guarantee['rho'])} (zCDP, {neighbours}), "
        f"which gives epsilon = {epsilon} at delta = {guarantee['delta']:g}"
    )
