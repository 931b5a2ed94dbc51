"""Estimation as tasks: the top of the tree, and then each part under it."""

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
    """Some levels of a study or of a part of one, with all that it takes to estimate them anywhere."""

    study: PublicStudy
    measurements: Measurements
    invariants: Sequence[InvariantCounts]
    estimator: Estimator
    depths: range
    parents: Histograms | None = None  # the counts at the level above

    def run(self, threads: int = 1, advance: Callable[[int], None] = lambda _: None) -> Estimate:
        """`advance` is told of nodes as they are finished."""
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
        """The task for each part, given the counts that this one found."""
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
    study: PublicStudy, measurements: Measurements, exact: Sequence[InvariantCounts], estimator: Estimator
) -> Task:
    """The task for the levels down to the cut, which are all of them in a small study."""
    cut, edges = parts_of(study)
    return Task(study, measurements, exact, estimator, range(cut + 1 if len(edges) > 2 else len(study.tree.levels)))


def estimate(top: Task, threads: int = 1, advance: Callable[[int], None] = lambda _: None) -> Histograms:
    """The leaves' counts, in this process and in memory."""
    counts = top.run(threads, advance).counts
    return counts if top.is_whole else stacked((task.run(threads, advance).counts for task in top.below(counts)), None)
