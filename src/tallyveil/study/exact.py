"""The tables that a study publishes without noise."""

from tallyveil.arrays import Histograms, membership
from tallyveil.study.measurements import ExactCounts
from tallyveil.study.rules import Exact
from tallyveil.study.study import Study


def exact_counts(study: Study, leaves: Histograms) -> list[ExactCounts]:
    """Apart from noisy measurements, this is all that passes from the records to a release."""
    return [tabulated(study, leaves, rule) for rule in study.rules.exact]


def tabulated(study: Study, leaves: Histograms, rule: Exact) -> ExactCounts:
    cells = membership(study.schema.grouping(rule.table), rule.table.size)
    counts = study.tree.members(rule.depth) @ (leaves @ cells)
    return ExactCounts(rule, counts.sorted_indices())  # the order of storage must not say which leaf came first
