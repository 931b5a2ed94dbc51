"""The counts of invariants, which are the tables that a study publishes without noise."""

from dataclasses import dataclass

from tallyveil.arrays import Histograms, membership
from tallyveil.study.public import PublicStudy
from tallyveil.study.rules import Invariant
from tallyveil.study.tree import Tree


def invariant_counts(study: PublicStudy, leaves: Histograms) -> list[InvariantCounts]:
    """Tabulate every invariant. Besides noisy measurements, only these pass from the records to a release."""
    return [tabulated(study, leaves, rule) for rule in study.rules.invariants]


def tabulated(study: PublicStudy, leaves: Histograms, rule: Invariant) -> InvariantCounts:
    cells = membership(study.schema.grouping(rule.table), rule.table.size)
    counts = study.tree.members(rule.depth) @ (leaves @ cells)
    return InvariantCounts(rule, counts.sorted_indices())  # unsorted, the order would leak which leaf came first


@dataclass(frozen=True)
class InvariantCounts:
    """The counts of a table that the study declares public, or takes from an earlier release."""

    rule: Invariant
    counts: Histograms  # a row for each node of the rule's level

    def part(self, tree: Tree, leaves: range) -> InvariantCounts:
        return InvariantCounts(self.rule, self.counts[tree.over(leaves, self.rule.depth)])
