"""The cell key method (Fraser and Wooton, 2005): the same records get the same noise in every table and every run."""

import hashlib
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
lazy from scipy.optimize import minimize
lazy from scipy.special import logsumexp, softmax

from tallyveil.arrays import Floats, Ints, entries_of
from tallyveil.disclosure.protection.request import Protected, ProtectionRequest, contributions
from tallyveil.disclosure.tables.published import NO_LIMIT, sums
from tallyveil.errors import InputError
from tallyveil.privacy.randomness import Randomness, derived_key

KEYS = 2**31


@dataclass(frozen=True)
class CellKey:
    deviation: int = 3  # the largest change to a count
    variance: float = 2.0
    barred: int = 0  # No count from 1 to this is shown.

    def apply(self, request: ProtectionRequest) -> Protected:
        reach, cells, (keyed, basis) = self.deviation, [], cell_keys(request)
        thresholds = np.cumsum(self.chances(), axis=1)[:, :-1] * KEYS
        has_owners = request.units(with_identities=True).owners is not None
        for grid, (at, keys, units) in zip(request.published.grids, keyed, strict=True):
            shown, rows = grid.shown.copy(), np.minimum(units, len(thresholds)) - 1
            noise = sum((keys + 0.5 > column[rows] for column in thresholds.T), np.full(len(at), -reach))
            # Where the noise takes all of a cell's units away, all their rows go with them.
            shown.ravel()[at] = np.where(units + noise > 0, shown.ravel()[at] + noise, 0)
            high = np.where(has_owners & (shown == 0), NO_LIMIT, shown + reach)
            cells.append((shown, np.maximum(shown - reach, shown > 0), high))
        rule = f"Each count was moved by up to {reach}, with a variance of at most {self.variance:g}. Zeros were kept."
        if has_owners:
            plural = request.published.study.settings.privacy.plural
            rule += f" A count of the records of up to {reach} {plural} may also have become 0."
        if self.barred:
            rule += f" None is shown from 1 to {self.barred}."
        return Protected(request.showing(cells), rule, {}, basis)

    def chances(self) -> Floats:
        """Build the perturbation table, as [count - 1, noise + deviation]. The last row serves all larger counts."""
        return np.array([self._maximum_entropy(count) for count in range(1, self.deviation + self.barred + 2)])

    def _maximum_entropy(self, count: int) -> Floats:
        """Find the noise of maximum entropy with mean 0 and at most the variance (Marley and Leaver, 2011).

        The probability of a noise d is proportional to exp(a d - b d^2), and a and b minimise the dual.
        """
        noise = np.arange(-self.deviation, self.deviation + 1)
        is_allowed = (count + noise == 0) | (count + noise > self.barred)
        moments = np.array([noise, self.variance - noise**2])[:, is_allowed]

        def dual(x: Floats) -> tuple[float, Floats]:
            return float(logsumexp(x @ moments)), moments @ softmax(x @ moments)

        found = minimize(dual, np.zeros(2), jac=True, bounds=[(-200, 200), (0, 200)], tol=1e-14)
        chances = np.zeros(len(noise))
        chances[is_allowed] = softmax(found.x @ moments)
        if abs(chances @ noise) > 1e-5 or chances @ noise**2 > self.variance + 1e-5:
            raise InputError(
                f"A count of {count} cannot be moved out of the barred ones without bias. "
                "Raise the deviation or the variance."
            )
        return chances


class KeyedCells(NamedTuple):
    """The non-zero cells of one grid, with their keys."""

    cells: Ints  # flat positions in the grid
    keys: Ints  # each is below `KEYS`
    units: Ints  # the number of units of privacy in each cell


def cell_keys(request: ProtectionRequest) -> tuple[list[KeyedCells], str]:
    """Return the cell keys of each grid, and a digest of the record keys.

    A cell's key is the sum of the keys of the units in it. Those come from the secret key and each unit's own identity,
    so nothing about the study affects them. A unit's key also depends on the number of its rows outside the cell.
    Otherwise two cells of the same units would share their noise, and their difference would be exact.
    """
    study, units, found = request.published.study, request.units(with_identities=True), []
    identities = units.leaves * study.schema.size + units.cells if units.identities is None else units.identities
    randomness = Randomness(derived_key(request.key, "record keys"))

    def keys_of(identities: Ints, outside: Ints) -> Ints:
        return randomness.at(np.column_stack([identities, outside])) % KEYS + KEYS  # No key is 0.

    keys = keys_of(identities, np.zeros_like(identities))
    for grid in request.published.grids:
        if units.owners is None:
            areas, questions, totals = entries_of(sums(study, grid.kind, grid.questions, units.counted(study, keys)))
            cells = areas * len(grid.questions) + questions
            found.append(KeyedCells(cells, totals % KEYS, grid.shown.ravel()[cells].astype(np.int64)))
        else:
            cell_of, rows, inside = contributions(study, grid.kind, grid.questions, units, units.owners)
            cells, at, sizes = np.unique(cell_of, return_inverse=True, return_counts=True)
            totals = np.zeros_like(cells)
            np.add.at(totals, at, keys_of(identities[rows], np.bincount(units.owners)[units.owners[rows]] - inside))
            found.append(KeyedCells(cells, totals % KEYS, sizes))
    return found, hashlib.sha256(np.unique(keys[units.counts > 0]).astype("<i8").tobytes()).hexdigest()
