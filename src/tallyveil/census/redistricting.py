"""Build histograms for the pl94-persons preset from published tables that each show only some of its attributes."""

from math import comb

import numpy as np
import polars as pl
from scipy.sparse import csr_array

from tallyveil.arrays import Bools, Histograms, Ints, histograms
from tallyveil.errors import InputError

# The zero-based positions of the 63 races among the cells of P1. A subtotal precedes each number of races.
RACE_CELLS = np.arange(63) + np.repeat([2, 4, 5, 6, 7, 8], [comb(6, size) for size in range(1, 7)])
TYPE_CELLS = [2, 3, 4, 5, 7, 8, 9]  # the seven major types of group quarters, in P5
JUVENILE, NURSING, TYPES, ORIGINS = 1, 2, 7, 2 * 63


def require_consistent(blocks: pl.Series, wrong: Bools, tables: str) -> None:
    if wrong.any():
        raise InputError(
            f'The tables {tables} do not add up in block "{blocks[int(wrong.argmax())]}"'
            f" ({wrong.sum():,} blocks in all). Is the file damaged, or in another layout?"
        )


def by_origin(blocks: pl.Series, race: Ints, origin: Ints, tables: str) -> Ints:
    """Combine tables that are laid out like P1 and P2 into counts as [block, hispanic * cenrace]."""
    everyone, not_hispanic = race[:, RACE_CELLS], origin[:, RACE_CELLS + 2]
    counts = np.hstack([not_hispanic, everyone - not_hispanic])
    agree = (counts.sum(axis=1) == race[:, 0]) & (counts[:, 63:].sum(axis=1) == origin[:, 1])
    require_consistent(blocks, ~agree | (counts < 0).any(axis=1), tables)
    return counts


def likely_ages(residents: Ints, by_age: Ints) -> Ints:
    """Split [block, type] into [block, under 18 or not, type]: children in juvenile facilities, adults elsewhere."""
    left, split = by_age.copy(), np.zeros((len(residents), 2, TYPES), np.int64)
    for kind in sorted(range(TYPES), key=lambda kind: (kind != NURSING, kind != JUVENILE)):
        likelier = int(kind != JUVENILE)
        split[:, likelier, kind] = np.minimum(residents[:, kind], left[:, likelier])
        split[:, 1 - likelier, kind] = residents[:, kind] - split[:, likelier, kind]
        left -= split[:, :, kind]
    return split


def with_residence(blocks: pl.Series, people: Ints, residents: Ints, tables: str) -> Histograms:
    """Draw the `residents` [block, age, type] at random from the `people` [block, age, origin] of their age."""
    too_many = (residents.sum(axis=2) > people.sum(axis=2)).any(axis=1)
    require_consistent(blocks, too_many | (residents[:, 0, NURSING] > 0), tables)
    rng, at_home, moved = np.random.default_rng(0), people.copy(), [np.zeros((0, 3), np.int64)]
    for block, age, kind in np.argwhere(residents):
        drawn = rng.multivariate_hypergeometric(at_home[block, age], residents[block, age, kind])
        at_home[block, age] -= drawn
        origin = np.flatnonzero(drawn)
        moved.append(np.column_stack([0 * origin + block, ((kind + 1) * 2 + age) * ORIGINS + origin, drawn[origin]]))
    flat = csr_array(at_home.reshape(len(people), -1))
    households = csr_array((flat.data, flat.indices, flat.indptr), (len(people), (TYPES + 1) * 2 * ORIGINS))
    leaves, cells, counts = np.vstack(moved).T
    return households + histograms(leaves, cells, counts, households.shape)
