"""The tables that a study publishes without noise."""

from dataclasses import dataclass

from tallyveil.arrays import Histograms, membership
from tallyveil.study.public import PublicStudy
from tallyveil.study.rules import Invariant
from tallyveil.study.tree import Tree


def invariant_counts(study: PublicStudy, leaves: Histograms) -> list[InvariantCounts]:
    """Apart from noisy measurements, this is all that passes from the records to a release."""
    return [tabulated(study, leaves, rule) for rule in study.rules.invariants]


def tabulated(study: PublicStudy, leaves: Histograms, rule: Invariant) -> InvariantCounts:
    cells = membership(study.schema.grouping(rule.table), rule.table.size)
    counts = study.tree.members(rule.depth) @ (leaves @ cells)
    return InvariantCounts(rule, counts.sorted_indices())  # the order of storage must not say which leaf came first


@dataclass(frozen=True)
class InvariantCounts:
    """A table that the study declares public, or takes from an earlier release."""

    rule: Invariant
    counts: Histograms  # a row for each node of the rule's level

    def part(self, tree: Tree, leaves: range) -> InvariantCounts:
        return InvariantCounts(self.rule, self.counts[tree.over(leaves, self.rule.depth)])
