"""Levels that a study adds to its hierarchy, to bring overlays closer or to split large families."""

import polars as pl

from tallyveil.study.settings import RegroupSettings, Settings

MIXED = "\0mixed"


def all_levels(settings: Settings) -> list[str]:
    """The declared levels, each preceded by the level that groups it, if there is one."""
    above = {rule.of: name for name, rule in settings.regroup.items()}
    return [name for level in settings.areas.levels for name in (above.get(level), level) if name]


def regrouped(areas: pl.DataFrame, settings: Settings) -> pl.DataFrame:
    """The areas in the order of the tree, with a column for each added level."""
    levels = settings.areas.levels
    areas = areas.sort(levels)
    groups = (
        _groups(areas, levels[: levels.index(rule.of) + 1], rule).alias(name) for name, rule in settings.regroup.items()
    )
    return areas.with_columns(groups).sort(all_levels(settings))


def _groups(areas: pl.DataFrame, path: list[str], rule: RegroupSettings) -> pl.Series:
    """Siblings go together if each overlay treats them alike. Groups above `most` are cut into equal runs."""
    overlays = [pl.when(pl.col(name).n_unique() == 1).then(pl.first(name)).otherwise(pl.lit(MIXED)) for name in rule.by]
    nodes = areas.group_by(path, maintain_order=True).agg(*overlays, count=pl.len())
    alike = [*path[:-1], *rule.by]
    run = pl.int_range(pl.len()) * -(-pl.len().cast(pl.Int64) // (rule.most or len(nodes))) // pl.len()
    nodes = nodes.with_columns(total=run.over(alike) if alike else run)
    number = pl.struct(*rule.by, "total").rank("dense")
    code = (number.over(path[:-1]) if path[:-1] else number).cast(pl.String)
    return nodes.select(code.repeat_by("count").explode()).to_series()
