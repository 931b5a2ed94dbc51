"""The sets of attributes whose joint counts published tables could give away.

Attributes are linked by a table, by a structural zero, or by a relation that readers know, such as that between two
sets of bands made from one age.
"""

from dataclasses import replace
from itertools import combinations
from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array

from tallyveil.arrays import Bools, Histograms, Ints
from tallyveil.disclosure.attacks.equations import Equations
from tallyveil.disclosure.solving.system import components
from tallyveil.study.public import PublicStudy
from tallyveil.study.schema import Table
from tallyveil.study.settings import ImpossibleSettings


class Crossings(NamedTuple):
    """Groupings of the classes, each by some attributes in all the detail that any table gives them."""

    published: list[Ints]  # the attributes of one table, or of one structural zero
    implied: list[Ints]  # attributes that only a cycle of tables links, as sex*age, age*race and race*sex do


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
    """Find the cliques of a triangulation, by always eliminating the attribute that has the fewest neighbours.

    The cliques make a decomposable model, in which their margins are all that bounds any count (Dobra and Fienberg,
    doi:10.1073/pnas.97.22.11885). So no wider set of attributes need be examined.
    """
    cliques = []
    while axes := sorted(frozenset[int]().union(*ties)):
        around = {axis: frozenset[int]().union(*(tie for tie in ties if axis in tie)) for axis in axes}
        axis = min(axes, key=lambda axis: len(around[axis]))
        cliques.append(around[axis])
        ties = [*(tie for tie in ties if axis not in tie), around[axis] - {axis}]
    return cliques


def with_relations(study: PublicStudy, truth: Histograms) -> PublicStudy:
    """For each pair of related attributes, make structural zeros of the pairs of values that nobody has.

    Two attributes are related if they are read from one column. They are also related if their pairs in use form no
    cycle, as with nested or overlapping bands: whoever knows those pairs can derive the joint table from its margins.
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
            # One rule is enough to show that the two are linked.
            nobody = zip(pair, np.argwhere(~in_use)[0], strict=True)
            rules.append(ImpossibleSettings(where={own.name: [own.labels[at]] for own, at in nobody}))
    settings = study.settings.model_copy(update={"impossible": rules})
    return replace(study, settings=settings, rules=replace(study.rules, possible=possible))


def _has_no_cycle(in_use: Bools) -> bool:
    """Whether the bipartite graph of pairs in use is a forest: its edges and components add up to its vertices."""
    if min(in_use.any(axis=0).sum(), in_use.any(axis=1).sum()) < 2:  # One of the two attributes is constant.
        return False
    return bool(in_use.sum() + components(csr_array(in_use))[0] == sum(in_use.shape))
