"""Everything that can be found wrong with the input is found here, before any budget is spent."""

from dataclasses import dataclass

import numpy as np

from tallyveil.estimate.constraints import LevelRules, level_rules
from tallyveil.estimate.margins import Margins
from tallyveil.planning.shares import allocate
from tallyveil.privacy.allocation import Allocation
from tallyveil.records.exact import exact_counts
from tallyveil.records.read import Records, read_records
from tallyveil.study.document import StudySource
from tallyveil.study.measurements import ExactCounts
from tallyveil.study.reader import TableSource
from tallyveil.study.study import Study, load_study


@dataclass(frozen=True)
class Inputs:
    study: Study
    allocation: Allocation
    records: Records
    exact: list[ExactCounts]
    levels: list[LevelRules]


def read_inputs(source: StudySource, areas: "TableSource | None", records: "TableSource | None") -> Inputs:
    study = load_study(source, areas)
    allocation = allocate(study)
    confidential = read_records(study, records)
    exact = exact_counts(study, confidential.truth)
    levels = level_rules(study, exact)
    for depth, rules in enumerate(levels):
        if rules.needs_look_ahead:
            with study.document.at("exact" if study.settings.exact else "bounds"):
                Margins(study.tree, levels, depth).refuse_if_too_hard(np.flatnonzero(study.rules.possible))
    return Inputs(study, allocation, confidential, exact, levels)
