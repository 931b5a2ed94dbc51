"""Reporting a study's privacy guarantee, and where its budget goes."""

from dataclasses import replace
from fractions import Fraction
from typing import Any

from tallyveil.errors import InputError
from tallyveil.files.reader import TableSource
from tallyveil.planning.split import allocate
from tallyveil.privacy.accounting import Guarantee, PrivacyLoss
from tallyveil.privacy.allocation import Allocation
from tallyveil.study.document import PRESETS, preset_file
from tallyveil.study.public import PublicStudy, StudySource, document_of, load_study, outline
from tallyveil.study.schema import Table
from tallyveil.study.tree import all_levels
lazy from tallyveil.planning.planner import planned


class BudgetReport(Guarantee):
    """A guarantee, and the part of it that goes to each level, to each attribute, and to place within each level."""

    distribution: str
    levels: dict[str, dict[str, Any]]
    attributes: dict[str, dict[str, Any]]
    within: dict[str, dict[str, Any]]


def budget(
    study: StudySource | None = None, *, preset: str | None = None, areas: TableSource | None = None
) -> BudgetReport:
    """Report a study's guarantee and where its budget goes, without opening the records.

    Args:
        study: A `Study`, its settings as a dictionary, or its path. One with no `[measure]` is planned first.
        preset: The name of a preset, in place of a study. It needs no areas.
        areas: A path or a data frame, in place of the study's file of areas.

    Raises:
        InputError: The study is faulty, or has no budget.

    Examples:
        >>> tv.budget(tv.Study.example())["levels"]["ward"]["areas"]
        6
    """
    if (study is None) == (preset is None):
        raise InputError(f"Give either a study or a preset. The presets are {', '.join(PRESETS)}.")
    study = preset_file(preset) if study is None else study
    if preset and areas is None:
        loaded = outline(document_of(study))
        described = describe_budget(loaded, allocate(loaded))
        return {**described, "levels": {name: {**level, "areas": None} for name, level in described["levels"].items()}}
    loaded = load_study(study, areas)
    if not loaded.settings.measure:
        loaded = planned(loaded)
    return describe_budget(loaded, allocate(loaded))


def describe_budget(study: PublicStudy, allocation: Allocation) -> BudgetReport:
    whole, tree = allocation.budget, study.tree
    shares = {level: allocation.shares_at(depth) for depth, level in enumerate(tree.levels)}
    levels = all_levels(study.settings)

    def spent_on(axis: int) -> Fraction:
        parts = (share for tables in shares.values() for table, share in tables.items() if table.involves(axis))
        return sum(parts, Fraction(0))

    def spent_below(level: str) -> Fraction:
        return max(allocation.path_sums(range(tree.levels.index(level) + 1, len(tree.levels))))

    return {
        **whole.guarantee(),
        "distribution": "two-sided geometric" if whole.unit == "epsilon" else "discrete Gaussian",
        "levels": {level: _level(whole, len(tree.nodes(tree.levels.index(level))), shares[level]) for level in levels},
        "attributes": {attribute.name: _fact(whole, spent_on(attribute.axis)) for attribute in study.schema.attributes},
        "within": {level: _fact(whole, spent_below(level)) for level in levels[:-1]},
    }


def _level(whole: PrivacyLoss, areas: int, shares: dict[Table, Fraction]) -> dict[str, Any]:
    def spending(share: Fraction) -> dict[str, float]:
        return {"share": float(share), "budget": float(whole.amount * share)}

    tables = {
        table.name: {"cells": table.size, **spending(share), "variance": whole.part(share).noise().variance}
        for table, share in sorted(shares.items(), key=lambda item: item[0].size)
    }
    return {"areas": areas, **spending(sum(shares.values(), Fraction(0))), "tables": tables}


def _fact(whole: PrivacyLoss, share: Fraction) -> dict[str, Any]:
    """Return the guarantee for one fact about a person, which this share of the budget measures.

    Changing a fact moves two cells of each table that shows it. Add-remove neighbours paid for one, so it costs double.
    """
    part = whole.part(share if whole.neighbours == "replace" else 2 * share)
    return {"share": float(share), **replace(part, neighbours="replace").guarantee()}
