"""Splitting the budget among levels and tables, as a study's `[measure]` says or else evenly."""

from fractions import Fraction

import numpy as np

from tallyveil.arrays import Ints
from tallyveil.errors import InputError
from tallyveil.planning.goals import is_invariant
from tallyveil.privacy.accounting import PrivacyLoss
from tallyveil.privacy.allocation import Allocation
from tallyveil.study.public import PublicStudy, revised
from tallyveil.study.schema import Table
from tallyveil.study.settings import MeasureSettings


def allocate(study: PublicStudy) -> Allocation:
    """Give every node its level's shares, normalised exactly. The first profiles are those of the depths, in order."""
    tables, profiles = level_shares(study)
    profile_of_node = np.repeat(np.arange(len(profiles)), [len(level) for level in study.tree.first_leaves])
    for depth in range(study.tree.finest, 0, -1):
        if (settings := study.settings.measure.get(study.tree.levels[depth])) and settings.pass_on:
            _pass_on(study.tree.only_children(depth), profiles, profile_of_node)
    budget = declared_budget(study)
    with study.document.at("privacy"):
        allocation = Allocation(budget, study.tree, tables, tuple(profiles), profile_of_node)
    for level, cap in study.settings.plan.caps.items():
        depths = [depth for depth, owner in enumerate(study.declared_levels) if owner == level]
        if (share := max(allocation.path_sums(range(depths[0], depths[-1] + 1)))) > cap:
            raise InputError(
                f"{study.document.place('plan', 'caps')}: the split gives {level} {float(share):.4g} of the budget, "
                f"above its cap of {float(cap):.4g}."
            )
    return allocation


def declared_budget(study: PublicStudy) -> PrivacyLoss:
    with study.document.at("privacy"):
        return PrivacyLoss.declared(study.settings.privacy)


def level_shares(study: PublicStudy) -> tuple[tuple[Table, ...], list[tuple[Fraction, ...]]]:
    """Return the measured tables, and their shares of the whole budget at each depth."""
    measure = {level: part for level, part in study.settings.measure.items() if part.share}
    whole = sum(part.share for part in measure.values())
    shares: list[dict[Table, Fraction]] = [{} for _ in study.tree.levels]
    for level, part in measure.items():
        at_level = shares[study.tree.levels.index(level)]
        for name, weight in part.tables.items():
            if weight:
                table, share = study.schema.table(name), part.share / whole * weight / sum(part.tables.values())
                at_level[table] = at_level.get(table, Fraction(0)) + share
    tables = tuple(dict.fromkeys(table for at_level in shares for table in at_level))
    return tables, [tuple(at_level.get(table, Fraction(0)) for table in tables) for at_level in shares]


def _pass_on(pairs: tuple[Ints, Ints], profiles: list[tuple[Fraction, ...]], profile_of_node: Ints) -> None:
    """Move each only child's shares to its parent. They are the same area, and one precise measurement beats two."""
    parents, children = pairs
    before = np.column_stack([profile_of_node[parents], profile_of_node[children]])
    for mine, theirs in np.unique(before, axis=0):
        profile_of_node[parents[(before == (mine, theirs)).all(axis=1)]] = len(profiles)
        profiles.append(tuple(own + passed for own, passed in zip(profiles[mine], profiles[theirs], strict=True)))
    profile_of_node[children] = len(profiles)
    profiles.append((Fraction(0),) * len(profiles[0]))


def evenly_split(study: PublicStudy) -> PublicStudy:
    """Give equal shares to the levels, up to their caps, and in each to the total, published tables and detail.

    This is the split for `topdown`. A plan counts on pooling and on a prior, and does very badly without them.
    """
    levels, caps, shares = study.settings.areas.levels, study.settings.plan.caps, dict[str, Fraction]()
    names = ["total", *(study.settings.publish.tables or study.settings.attributes), "detailed"]
    for level in sorted(levels, key=lambda level: caps.get(level, 1)):
        even = (1 - sum(shares.values(), Fraction(0))) / (len(levels) - len(shares))
        shares[level] = min(even, caps.get(level, even))
    measure = {}
    for level in levels:
        tables = [
            name for name in names if name == "detailed" or not is_invariant(study, level, study.schema.table(name))
        ]
        measure[level] = MeasureSettings(share=shares[level], tables=dict.fromkeys(tables, Fraction(1)))
    return revised(study, measure=measure)
