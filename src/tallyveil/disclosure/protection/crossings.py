"""The sets of attributes whose joint counts published tables could give away.

Attributes that readers know to go together, such as two sets of bands that were made from one age.
"""

from dataclasses import replace
from itertools import combinations
from typing import NamedTuple

import numpy as np

from tallyveil.arrays import Bools, Histograms, Ints, histograms
from tallyveil.disclosure.attacks.equations import Equations
from tallyveil.disclosure.solving.system import components
from tallyveil.study.public import PublicStudy
from tallyveil.study.schema import Table
from tallyveil.study.settings import ImpossibleSettings


def with_relations(study: PublicStudy, truth: Histograms) -> PublicStudy:
    """The study with the pairs of values that nobody has made impossible, for each pair of related attributes.

    Two are related if they are read from one column. So are two whose pairs in use form no cycle, as with nested or
    overlapping bands: whoever knows those pairs can work out their joint table from the two margins.
    """
    schema, columns, occupied = study.schema, study.settings.columns, np.unique(truth.indices)
    possible, rules = study.rules.possible, list(study.settings.impossible)
    for pair in combinations(schema.attributes, 2):
        table = Table("", pair)
        grouping = schema.grouping(table)
        in_use = (np.bincount(grouping[occupied], minlength=table.size) > 0).reshape(table.shape)
        headings = {((own.name in columns and columns[own.name].heading) or own.name).casefold() for own in pair}
        if not in_use.all() and (len(headings) == 1 or _has_no_cycle(in_use)):
            possible = possible & in_use.ravel()[grouping]
            # One rule is enough to show that the two are tied.
            nobody = zip(pair, np.argwhere(~in_use)[0], strict=True)
            rules.append(ImpossibleSettings(where={own.name: [own.labels[at]] for own, at in nobody}))
    settings = study.settings.model_copy(update={"impossible": rules})
    return replace(study, settings=settings, rules=replace(study.rules, possible=possible))


def _has_no_cycle(in_use: Bools) -> bool:
    """A graph is a forest if it has as many vertices as it has edges and components."""
    if min(in_use.any(axis=0).sum(), in_use.any(axis=1).sum()) < 2:  # one of the two does not vary
        return False
    rows, columns = np.nonzero(in_use)
    return bool(
        len(rows) + components(histograms(rows, columns, np.ones_like(rows), (len(in_use), in_use.shape[1])))[0]
        == sum(in_use.shape)
    )


class Crossings(NamedTuple):
    """Each is a grouping of the classes, by some attributes in all the detail that any table gives them."""

    published: list[Ints]  # those of one table, or of one rule
    implied: list[Ints]  # those that only a cycle of tables ties together, as sex*age, age*race and race*sex do


def crossings_of(equations: Equations) -> Crossings:
    study, classes = equations.published.study, equations.classes
    covered = {attribute.axis for attribute in classes.covered}
    tables = [table.variables for grid in equations.grids for table, _, _ in grid.questions.tables]
    tables += [tuple(map(study.schema.variable, rule.where)) for rule in study.settings.impossible]
    ties = {frozenset(variable.axis for variable in table) & covered for table in tables}
    widest = [tie for tie in ties if not any(tie < other for other in ties)]
    implied = {
        frozenset(axes)
        for clique in _cliques(widest)
        for size in range(2, len(clique) + 1)
        for axes in combinations(clique, size)
        if not any(tie.issuperset(axes) for tie in widest)
    }

    def grouping(axes: list[int]) -> Ints:
        variables = tuple(classes.seen(study.schema.attributes[axis]) for axis in axes)
        return study.schema.grouping(Table("", variables))[classes.cells]

    return Crossings(*([grouping(axes) for axes in sorted(map(sorted, each))] for each in (widest, implied)))


def _cliques(ties: list[frozenset[int]]) -> list[frozenset[int]]:
    """Of a triangulation, by eliminating first the attribute that has the fewest neighbours.

    The cliques make a decomposable model, in which their margins are all that limits any count (Dobra and Fienberg,
    doi 10.1073/pnas.97.22.11885). So no wider set of attributes need be looked at.
    """
    cliques = []
    while axes := sorted(frozenset[int]().union(*ties)):
        around = {axis: frozenset[int]().union(*(tie for tie in ties if axis in tie)) for axis in axes}
        axis = min(axes, key=lambda axis: len(around[axis]))
        cliques.append(around[axis])
        ties = [*(tie for tie in ties if axis not in tie), around[axis] - {axis}]
    return cliques
