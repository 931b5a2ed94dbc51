"""Refuse records that break a declared rule, and rules that no records could satisfy."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array

from tallyveil.arrays import Histograms, Ints
from tallyveil.errors import InputError
from tallyveil.estimate.constraints.programme import Between, nearest_integers
from tallyveil.files.sheet import Sheet
from tallyveil.study.public import PublicStudy
from tallyveil.study.rules import describe_bound, describe_where


class Batch(NamedTuple):
    """Some rows of the records, with the leaf, the cell and the count of each."""

    sheet: Sheet
    leaves: Ints
    cells: Ints
    counts: Ints


def refuse_structural_zeros(study: PublicStudy, batch: Batch) -> None:
    def cause(row: int) -> str:
        rules = enumerate(study.settings.impossible)
        number, rule = next((at, rule) for at, rule in rules if study.schema.where(rule.where)[batch.cells[row]])
        nobody = describe_where(rule.where, study.settings.privacy.units)
        return f"there can be no {nobody}, says {study.document.place('impossible', number)}."

    batch.sheet.refuse(~study.rules.possible[batch.cells] & (batch.counts > 0), cause)


def refuse_broken_bounds(study: PublicStudy, truth: Histograms, read_again: Callable[[], Iterator[Batch]]) -> None:
    for number, (bound, rule) in enumerate(zip(study.rules.bounds, study.settings.bounds, strict=True)):
        broken = bound.broken_in(truth)
        if not len(broken):
            continue
        leaf = int(broken[0])
        _refuse_contradiction(study, leaf)
        for sheet, leaves, cells, counts in read_again():
            rows = np.flatnonzero((leaves == leaf) & bound.cells[cells] & (counts > 0))
            place = sheet.place(rows[0]) if len(rows) else sheet.name.partition("/")[0]
            if len(rows):
                break
        count = (truth[leaf : leaf + 1] @ bound.cells.astype(np.int64)).item()
        per = f", and its {rule.per} is {study.areas[rule.per][leaf]}" if rule.per else ""
        others = f"\nThe same rule is broken in {len(broken) - 1:,} more of the areas." if len(broken) > 1 else ""
        raise InputError(
            f'{place}: {study.codes.name} "{study.codes[leaf]}" has a count of {count:,}{per}. '
            f"But {study.document.place('bounds', number)} says that "
            f"{describe_bound(rule, study.settings.privacy.units)}.{others}"
        )


def _refuse_contradiction(study: PublicStudy, leaf: int) -> None:
    """Refuse the bounds if no counts could meet them in this area, naming an irreducible set that conflicts."""
    bounds = study.rules.bounds
    sums = study.rules.bound_classes()[1].astype(np.int64)
    lower, upper = np.array([(bound.lower[leaf], bound.upper[leaf]) for bound in bounds]).T

    def contradict(numbers: list[int]) -> bool:
        return nearest_integers(Between(csr_array(sums[numbers]), lower[numbers], upper[numbers])) is None

    conflicting = list(range(len(bounds)))
    if not contradict(conflicting):
        return
    for number in range(len(bounds)):
        if (others := [other for other in conflicting if other != number]) and contradict(others):
            conflicting = others
    described = [describe_bound(rule, study.settings.privacy.units) for rule in study.settings.bounds]
    rules = (f"{study.document.place('bounds', at)}: {described[at]}." for at in conflicting)
    raise InputError(
        f'These rules contradict each other in {study.codes.name} "{study.codes[leaf]}":\n' + "\n".join(rules)
    )
