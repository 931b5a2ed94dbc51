"""Everything that can be found wrong with the input is found here, before any budget is spent."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from tallyveil.estimate.constraints import LevelRules, level_rules
from tallyveil.estimate.margins import Margins
from tallyveil.planning.allocate import allocate
from tallyveil.privacy.accounting import Budget
from tallyveil.privacy.allocation import Allocation
from tallyveil.records.read import Records, read_records
from tallyveil.study.exact import exact_counts
from tallyveil.study.measurements import ExactCounts
from tallyveil.study.reader import TableSource
from tallyveil.study.study import Study


@dataclass(frozen=True)
class Inputs:
    study: Study
    records: Records
    exact: list[ExactCounts]
    levels: list[LevelRules]

    @cached_property
    def allocation(self) -> Allocation:
        return allocate(self.study)

    def under(self, planned: Study) -> "Inputs":
        """The same records, under a plan for the same study."""
        truth = self.records.truth[planned.leaves_in(self.study)]
        return _with_rules(planned, replace(self.records, truth=truth))


def read_inputs(study: Study, records: "TableSource | None" = None) -> Inputs:
    if study.settings.measure:
        allocate(study)
    with study.document.at("privacy"):
        Budget.declared(study.settings.privacy)
    return _with_rules(study, read_records(study, records))


def _with_rules(study: Study, records: Records) -> Inputs:
    exact = exact_counts(study, records.truth)
    levels = level_rules(study, exact)
    for depth, rules in enumerate(levels):
        if rules.needs_look_ahead:
            with study.document.at("exact" if study.settings.exact else "bounds"):
                Margins(study.tree, levels, depth).refuse_if_too_hard(np.flatnonzero(study.rules.possible))
    return Inputs(study, records, exact, levels)
