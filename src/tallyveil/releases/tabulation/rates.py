"""Rates whose denominator is protected, and their intervals."""

from typing import TYPE_CHECKING

import numpy as np
import polars as pl

from tallyveil.arrays import Floats, Histograms, Ints, histograms, membership, ratio
from tallyveil.errors import InputError
from tallyveil.study.schema import Table, yields
from tallyveil.uncertainty.intervals import Estimates, ratio_interval

if TYPE_CHECKING:
    from tallyveil.releases.release import Release

COLUMNS = {"numerator", "denominator", "rate", "rate_low", "rate_high"}


def require_room(table: pl.DataFrame) -> None:
    if taken := COLUMNS & set(table.columns):
        raise InputError(f'The table already has a column "{min(taken)}", which a rate needs.')


class Denominator:
    """A coarser table of the same release, or as much of the same table as another release has."""

    def __init__(self, release: Release, table: Table, source: str | Release) -> None:
        below = release if isinstance(source, str) or release.is_same(source) else source
        if below.is_protected_tables:
            raise InputError("The output of `protect` cannot be a denominator.")
        above, schema = release.inference, release.study.schema
        self._above, self._below, self._table = above, below.inference, table
        theirs = {variable.name for variable in below.study.schema.attributes + below.study.schema.recodes}
        shared = "*".join(variable.name for variable in table.variables if variable.name in theirs) or "total"
        coarse = schema.table(source if isinstance(source, str) else shared)
        if not yields(table, coarse):
            raise InputError(f'"{coarse.name}" cannot be the denominator: it is not a sum of cells of "{table.name}".')
        self._coarse = coarse
        self._coarse_cell = np.zeros(table.size, np.int64)
        self._coarse_cell[schema.grouping(table)] = schema.grouping(coarse)
        self._leaves, self.notice = above.study.leaves_in(self._below.study), below.statement["notice"]
        if (self._leaves < 0).any():
            missing = above.study.codes[int(self._leaves.argmin())]
            raise InputError(
                f'The other release has no {above.study.codes.name} "{missing}", so it cannot be the denominator.'
            )

    def rates(self, members: Histograms, level: float | None, per: float) -> pl.DataFrame:
        """The denominator, the rate and any interval for it, with a row for each area and cell."""
        entries, shape = members.tocoo(), (members.shape[0], self._below.study.tree.leaves)
        theirs = histograms(entries.row.astype(np.int64), self._leaves[entries.col], entries.data, shape)
        ours = members, self._above.study.schema.cells_in(self._table), self._table.size
        coarse = theirs, self._below.study.schema.cells_in(self._coarse), self._coarse.size
        below = self._below.sums(*coarse)[:, self._coarse_cell]
        rates = {"rate": ratio(self._above.sums(*ours), below)}
        if level:
            top = self._above.estimates(*ours)
            bottom = Estimates._make(each[:, self._coarse_cell] for each in self._below.estimates(*coarse))
            times = max(side.multiplier(level) for side in (self._above, self._below))
            ends = ratio_interval(top, bottom, self._covariance(top, bottom), times)
            least, most = self._limits(members, theirs)
            low, high = (np.clip(end, least, most) for end in ends)
            high = np.maximum(high, rates["rate"])
            rates |= {"rate_low": np.minimum(low, rates["rate"]), "rate_high": np.where(high < np.inf, high, np.nan)}
        columns = {name: per * values.ravel() for name, values in rates.items()}
        return pl.DataFrame({"denominator": below.ravel(), **columns}).fill_nan(None)

    def _covariance(self, top: Estimates, bottom: Estimates) -> Floats | float:
        """Two releases have independent noise. Within one, a sum's cells share its error in proportion to variance."""
        if self._below is not self._above:
            return 0.0
        together = np.asarray(top.variances @ membership(self._coarse_cell, self._coarse.size))
        return np.asarray(top.variances / together[:, self._coarse_cell] * bottom.variances)

    def _limits(self, members: Histograms, theirs: Histograms) -> tuple[Floats, Floats]:
        """The least and the most that the rules allow each rate to be."""
        least, most = self._above.limits(members, self._table)
        least_below, most_below = (ends[:, self._coarse_cell] for ends in self._below.limits(theirs, self._coarse))
        with np.errstate(divide="ignore"):
            highest = np.divide(most, least_below, out=np.zeros(most.shape), where=most > 0)
        return ratio(least, most_below), np.minimum(highest, 1) if self._below is self._above else highest


def over_counts(table: pl.DataFrame, events: Ints, per: float) -> pl.DataFrame:
    """Add the rate of `events` over the released counts. It has no upper end where a count could be 0."""
    below = {"rate": "count", **({"rate_low": "high", "rate_high": "low"} if "low" in table else {})}
    rates = {
        name: pl.Series(per * ratio(events, table[column].to_numpy())).fill_nan(None) for name, column in below.items()
    }
    return table.with_columns(numerator=events, **rates)
