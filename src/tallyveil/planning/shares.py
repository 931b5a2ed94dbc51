"""From a study's `[measure]`, or the lack of one, to an allocation."""

from fractions import Fraction

import numpy as np

from tallyveil.privacy.accounting import Budget
from tallyveil.privacy.allocation import Allocation
from tallyveil.study.schema import Table
from tallyveil.study.settings import MeasureSettings
from tallyveil.study.study import Study


def measure_of(study: Study) -> dict[str, MeasureSettings]:
    return study.settings.measure or even_split(study)


def even_split(study: Study) -> dict[str, MeasureSettings]:
    """Equal shares for the levels, and within each for `total`, the published tables and `detailed`."""
    names = ["total", *study.settings.publish.tables, "detailed"]
    tables = dict.fromkeys(map(study.schema.table, names))
    measure = {}
    for level in study.settings.areas.levels:
        depth = study.tree.levels.index(level)
        known = {rule.table for rule in study.rules.exact if rule.depth >= depth} - {study.schema.detailed}
        weights = {table.name: Fraction(1) for table in tables if table not in known}
        measure[level] = MeasureSettings(share=Fraction(1), tables=weights)
    return measure


def allocate(study: Study) -> Allocation:
    """Give every node of a level that level's shares, normalised exactly."""
    measure = {level: part for level, part in measure_of(study).items() if part.share}
    whole = sum(part.share for part in measure.values())
    shares: list[dict[Table, Fraction]] = [{} for _ in study.tree.levels]
    for level, part in measure.items():
        at_level = shares[study.tree.levels.index(level)]
        for name, weight in part.tables.items():
            if weight:
                table, share = (study.schema.table(name), part.share / whole * weight / sum(part.tables.values()))
                at_level[table] = at_level.get(table, Fraction(0)) + share
    tables = tuple(dict.fromkeys(table for at_level in shares for table in at_level))
    profiles = tuple(tuple(at_level.get(table, Fraction(0)) for table in tables) for at_level in shares)
    level_of_node = np.repeat(np.arange(len(shares)), [len(level) for level in study.tree.first_leaves])
    with study.document.at("privacy"):
        return Allocation(Budget.declared(study.settings.privacy), study.tree, tables, profiles, level_of_node)
