"""Everything that can be found wrong with the input is found here, before any budget is spent."""

from dataclasses import dataclass, replace
from functools import cached_property
from os import PathLike
from pathlib import Path

import numpy as np

from tallyveil.errors import InputError
from tallyveil.estimate.constraints.levels import level_rules
from tallyveil.estimate.constraints.margins import Margins, too_hard
from tallyveil.files.reader import TableSource
from tallyveil.planning.split import allocate
from tallyveil.privacy.accounting import PrivacyLoss
from tallyveil.privacy.allocation import Allocation
from tallyveil.records.loading import Records, read_records
from tallyveil.releases.link import Link, read_link
from tallyveil.releases.replay import StoredMeasurements, read_measurements
from tallyveil.study.invariants import InvariantCounts, invariant_counts
from tallyveil.study.public import PublicStudy
from tallyveil.study.validation import require_confirmed

LARGEST_FAMILY = 100_000_000


@dataclass(frozen=True)
class Inputs:
    study: PublicStudy  # with the link's bounds among its rules
    source: Records | StoredMeasurements
    invariants: list[InvariantCounts]  # with the link's table
    link: Link | None

    @cached_property
    def allocation(self) -> Allocation:
        return allocate(self.study)

    @property
    def records(self) -> Records:
        assert isinstance(self.source, Records)
        return self.source

    def under(self, planned: PublicStudy) -> Inputs:
        """The same records, under a plan for the same study."""
        records = replace(self.records, truth=self.records.truth[planned.leaves_in(self.study)])
        link = read_link(planned, self.link.folder if self.link else None, None)
        return _with_rules(planned, records, invariant_counts(planned, records.truth), link)


def read_inputs(
    study: PublicStudy,
    records: TableSource | None = None,
    link: str | PathLike[str] | None = None,
    scratch: Path | None = None,
) -> Inputs:
    """Read and check the study's inputs. What is too large for memory goes in `scratch`, if there is one."""
    require_confirmed(study.document, study.settings)
    with study.document.at("privacy"):
        PrivacyLoss.declared(study.settings.privacy)
    if study.settings.measure:
        allocate(study)  # which refuses a bad split before the records are read
    earlier = read_link(study, link, scratch)
    if records is None and study.settings.measurements.file:
        return _with_rules(study, *read_measurements(study, scratch), earlier)
    read = read_records(study, records, scratch=scratch)
    return _with_rules(study, read, invariant_counts(study, read.truth), earlier)


def require_small_families(inputs: Inputs) -> None:
    """Refuse a family that is too large, since it is estimated in dense arrays over its parent's occupied cells."""
    tree, possible = inputs.study.tree, int(inputs.study.rules.possible.sum())
    for depth in range(tree.finest) if isinstance(inputs.source, Records) else ():
        nodes = tree.nodes(depth)
        children, edges = np.diff(tree.edges(nodes, depth + 1)), tree.edges(nodes, tree.finest)
        for node in np.flatnonzero(children * possible > LARGEST_FAMILY):
            cells = np.count_nonzero(np.bincount(inputs.records.truth[edges[node] : edges[node + 1]].indices))
            if children[node] * cells > LARGEST_FAMILY:
                level = tree.levels[depth + 1]
                raise InputError(
                    f"One area has {children[node]:,} parts at the level of {level}, with people in {cells:,} cells. "
                    f"The limit for their product is {LARGEST_FAMILY:,}. Add a level above {level}, or a [regroup]."
                )


def _with_rules(
    study: PublicStudy, source: Records | StoredMeasurements, invariants: list[InvariantCounts], link: Link | None
) -> Inputs:
    deepest = max((table.rule.depth for table in invariants), default=0)
    if link:
        study, invariants = link.binding(study), invariants + link.same
    levels, cells = level_rules(study, invariants), np.flatnonzero(study.rules.possible)
    # Records are proof that the rules can be kept. Rules from elsewhere need a solution to show it.
    if link or not isinstance(source, Records):
        with study.document.at("link" if link else "measurements"):
            if not Margins(study.tree, levels, 0, reach=deepest).is_solved(cells):
                raise InputError(
                    "no counts were found that keep this, the study's rules and its exact tables together. "
                    "Are they all for the same population and the same areas?"
                )
    for depth, rules in enumerate(levels):
        with study.document.at("exact" if study.settings.exact else "bounds"):
            if rules.needs_look_ahead and not Margins(study.tree, levels, depth).is_solved(cells):
                raise too_hard()
    return Inputs(study, source, invariants, link)
