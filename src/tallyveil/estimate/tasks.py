"""Estimation divided into tasks: one for the top of the tree, and then one for each part under it."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise

from tallyveil.arrays import Histograms
from tallyveil.estimate.constraints.levels import level_rules
from tallyveil.estimate.constraints.soft_bounds import repair_soft_bounds
from tallyveil.estimate.estimator import Estimator
from tallyveil.estimate.sweep import Estimate, descend
from tallyveil.spill import stacked
from tallyveil.study.invariants import InvariantCounts
from tallyveil.study.measurements import Measurements
from tallyveil.study.partition import parts_of
from tallyveil.study.public import PublicStudy


@dataclass(frozen=True, repr=False)  # a cluster logs the tasks that fail, and they hold records
class Task:
    """Some levels of a study or of one part, with everything that another process needs to estimate them."""

    study: PublicStudy
    measurements: Measurements
    invariants: Sequence[InvariantCounts]
    estimator: Estimator
    depths: range
    parents: Histograms | None = None  # the counts at the level above

    def run(self, threads: int = 1, advance: Callable[[int], None] = lambda _: None) -> Estimate:
        """Estimate these levels, calling `advance` with the number of nodes in each finished batch."""
        study, levels = self.study, level_rules(self.study, self.invariants)
        counts, fallbacks = descend(
            study, self.measurements, levels, self.estimator, self.depths, self.parents, threads, advance
        )
        if study.tree.finest in self.depths:
            counts = repair_soft_bounds(study, counts, [table.rule.table for table in self.invariants])
        return Estimate(counts.sorted_indices(), fallbacks)

    @property
    def nodes(self) -> int:
        return sum(len(self.study.tree.nodes(depth)) for depth in self.depths)

    @property
    def is_whole(self) -> bool:
        return len(self.depths) == len(self.study.tree.levels)

    def below(self, counts: Histograms) -> Iterator[Task]:
        """Yield a task for each part under this one, given the counts that this one estimated."""
        tree, (cut, edges) = self.study.tree, parts_of(self.study)
        for start, stop in () if self.is_whole else pairwise(edges.tolist()):
            leaves = range(start, stop)
            yield replace(
                self,
                study=self.study.part(leaves),
                measurements=self.measurements.part(leaves),
                invariants=[table.part(tree, leaves) for table in self.invariants if table.rule.depth > cut],
                depths=range(cut + 1, len(tree.levels)),
                parents=counts[tree.over(leaves, cut)],
            )


def top_task(
    study: PublicStudy, measurements: Measurements, invariants: Sequence[InvariantCounts], estimator: Estimator
) -> Task:
    """Return the task for the levels above the parts. A small study has no parts, so this covers every level."""
    cut, edges = parts_of(study)
    return Task(
        study, measurements, invariants, estimator, range(cut + 1 if len(edges) > 2 else len(study.tree.levels))
    )


def estimate(top: Task, threads: int = 1, advance: Callable[[int], None] = lambda _: None) -> Histograms:
    """Run the top task and those below it in this process, and return the leaves' counts."""
    counts = top.run(threads, advance).counts
    return counts if top.is_whole else stacked((task.run(threads, advance).counts for task in top.below(counts)), None)
