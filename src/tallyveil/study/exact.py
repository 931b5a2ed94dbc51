"""The tables that a study publishes without noise."""

from tallyveil.arrays import Histograms, membership
from tallyveil.study.measurements import ExactCounts
from tallyveil.study.study import Study


def exact_counts(study: Study, leaves: Histograms) -> list[ExactCounts]:
    """Apart from noisy measurements, this is all that passes from the records to a release."""
    tables = []
    for rule in study.rules.exact:
        by_leaf = leaves @ membership(study.schema.grouping(rule.table), rule.table.size)
        counts = study.tree.sum_upward(by_leaf, down_to=rule.depth)
        counts.sort_indices()  # the order of storage must not say which leaf came first
        tables.append(ExactCounts(rule, counts))
    return tables
