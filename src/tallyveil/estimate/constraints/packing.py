"""Arrange bounds in disjoint packs, so that their sums up the tree tell a parent all that it needs."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from tallyveil.study.rules import Bound


class Packed(NamedTuple):
    packs: list[list[Bound]]  # the bounds of one pack share no cell
    sums_suffice: bool


def packed(bounds: Sequence[Bound]) -> Packed:
    """Arrange bounds in packs of disjoint ones, and say whether their sums tell a parent all that it needs.

    Sums suffice if each bound overlaps no other, or is one of a nested pair. Otherwise the packs are a first fit.
    """
    bounds = _merged(bounds)
    packs: list[list[Bound]] = [[], []]
    for bound in bounds:
        others = [other for other in bounds if other is not bound and (other.cells & bound.cells).any()]
        if not others:
            packs[0].append(bound)
            packs[1].append(bound)
        elif len(others) > 1 or not (_inside(bound, others[0]) or _inside(others[0], bound)):
            return Packed(_first_fit(bounds), sums_suffice=False)
        elif _inside(others[0], bound):
            outer, *halves = _tightened(bound, others[0])
            packs[0].append(outer)
            packs[1] += halves
    if len(packs[1]) == len(packs[0]):  # with no pairs, the second pack repeats the first
        packs = [packs[0]] if bounds else []
    return Packed(packs, sums_suffice=True)


def _merged(bounds: Sequence[Bound]) -> list[Bound]:
    """Merge the bounds that cover the same cells."""
    merged: dict[bytes, Bound] = {}
    for bound in bounds:
        if same := merged.get(key := bound.cells.tobytes()):
            bound = Bound(bound.cells, np.maximum(bound.lower, same.lower), np.minimum(bound.upper, same.upper))
        merged[key] = bound
    return list(merged.values())


def _inside(inner: Bound, outer: Bound) -> bool:
    return not (inner.cells & ~outer.cells).any()


def _tightened(outer: Bound, inner: Bound) -> tuple[Bound, Bound, Bound]:
    """Return the tightest bounds on the outer count, the inner count and their difference.

    Together they describe a generalised polymatroid (Frank and Tardos, 1988). So integers that are within their sums
    over several areas can always be shared among those areas.
    """
    lower, upper = np.maximum(outer.lower, inner.lower), np.minimum(outer.upper, inner.upper)
    return (
        Bound(outer.cells, lower, outer.upper),
        Bound(inner.cells, inner.lower, upper),
        Bound(outer.cells & ~inner.cells, np.maximum(lower - upper, 0), outer.upper - inner.lower),
    )


def _first_fit(bounds: Sequence[Bound]) -> list[list[Bound]]:
    packs: list[list[Bound]] = []
    for bound in bounds:
        fits = [pack for pack in packs if not any((bound.cells & other.cells).any() for other in pack)]
        if fits:
            fits[0].append(bound)
        else:
            packs.append([bound])
    return packs
