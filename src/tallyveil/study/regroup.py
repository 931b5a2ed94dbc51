"""Levels that a study adds to its hierarchy, to bring overlays closer or to split large families."""

import numpy as np
import polars as pl

from tallyveil.arrays import Ints
from tallyveil.study.settings import RegroupSettings, Settings
from tallyveil.study.tree import grow_tree

MIXED = "\0mixed"


def all_levels(settings: Settings) -> list[str]:
    """The declared levels, each preceded by the level that groups it, if there is one."""
    above = {rule.of: name for name, rule in settings.regroup.items()}
    return [name for level in settings.areas.levels for name in (above.get(level), level) if name]


def regrouped(areas: pl.DataFrame, settings: Settings) -> pl.DataFrame:
    """The areas in the order of the tree, with a column for each added level."""
    levels = settings.areas.levels
    areas = areas.sort(levels)
    if not settings.regroup:
        return areas
    tree = grow_tree(areas, levels)
    # Each leaf's area at each level, as a number. The first level's parent is the whole region.
    numbers = [tree.ancestors(tree.levels.index(level), tree.finest) for level in levels]
    parents = dict(zip(levels, [np.zeros(tree.leaves, np.int64), *numbers], strict=False))
    order = {level: pl.Series(level, number) for level, number in zip(levels, numbers, strict=True)}
    for name, rule in settings.regroup.items():
        order[name] = _groups(areas, parents[rule.of], numbers[levels.index(rule.of)], rule).alias(name)
    areas = areas.with_columns(order[name] for name in settings.regroup)
    return areas[pl.DataFrame(order).select(pl.arg_sort_by(all_levels(settings))).to_series()]


def _groups(areas: pl.DataFrame, parent: Ints, node: Ints, rule: RegroupSettings) -> pl.Series:
    """Siblings go together if they are alike in each column. Groups that are too large are cut into equal runs."""
    nodes = areas.select(*rule.by, *(pl.col(name) > 0 for name in rule.having), total=parent, count=node)
    if node[-1] + 1 < len(node):
        whole = (
            pl.when(pl.col(name).n_unique() == 1).then(pl.first(name)).otherwise(pl.lit(MIXED)) for name in rule.by
        )
        nodes = nodes.group_by("count", maintain_order=True).agg(pl.first("total"), *whole, pl.col(rule.having).any())
    likeness = pl.struct(*rule.by, *rule.having).rank("dense") if rule.by or rule.having else pl.lit(0)
    kind = nodes.with_columns(count=likeness)["count"].to_numpy().astype(np.int64)
    parent = nodes["total"].to_numpy()
    order = np.argsort(parent * (kind.max() + 1) + kind, kind="stable")
    starts = np.flatnonzero(np.diff(parent[order], prepend=-1) | np.diff(kind[order], prepend=-1))
    sizes = np.diff(starts, append=len(order))
    size, position = sizes.repeat(sizes), np.arange(len(order)) - starts.repeat(sizes)
    most = np.full(len(order), rule.most or len(order))
    if rule.root_plus is not None:
        most = np.minimum(most, np.sqrt(np.bincount(parent)).astype(np.int64)[parent] + rule.root_plus)
    run = position * -(-size // most) // size
    group = np.cumsum((position == 0) | (np.diff(run, prepend=0) > 0))
    number = np.empty_like(group)
    number[order] = group - group[np.searchsorted(parent, parent)] + 1  # from 1 within each parent
    return pl.Series(number[node]).cast(pl.String)
