"""Assign rows to units of privacy, and give each record an identity that does not depend on the study."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import polars as pl

from tallyveil.arrays import Histograms, Ints, entries_of, histograms
from tallyveil.files.codes import folded, loosely
from tallyveil.files.reader import TableSource, distinct_headings
from tallyveil.records.identity import hashes
from tallyveil.records.loading import read_with_text, source_of
from tallyveil.records.mapping import ColumnMapper
from tallyveil.study.public import PublicStudy


@dataclass(frozen=True)
class Units:
    """The records, row by row. Without `owners`, each record that a row counts is its own unit of privacy."""

    leaves: Ints
    cells: Ints
    counts: Ints
    owners: Ints | None = None  # each row's unit, numbered from 0
    identities: Ints | None = None  # a hash for each row, from which its record key is drawn

    @staticmethod
    def of(truth: Histograms) -> Units:
        return Units(*entries_of(truth))

    def counted(self, study: PublicStudy, values: Ints | int = 1) -> Histograms:
        """Sum the rows' `values` over the records, by leaf and cell."""
        return histograms(self.leaves, self.cells, self.counts * values, (study.tree.leaves, study.schema.size))


def read_units(study: PublicStudy, source: TableSource | None, *, with_identities: bool) -> Units:
    """Read the rows with their units. A record's identity is its key, or else its identifier, or else its whole row.

    So an identity does not depend on which columns the study uses, on their values' order, or on the order of the rows.
    """
    settings = study.settings.records
    named = [name for name in (settings.key if with_identities else None, settings.identifier) if name]
    columns = named or (_all_columns(study, source) if with_identities else [])
    rows, text = read_with_text(study, source, columns, filled=named)
    units = Units(rows.leaves, rows.cells, rows.counts)
    if settings.identifier:
        units = replace(units, owners=loosely(text[settings.identifier]).rank("dense").to_numpy().astype(np.int64) - 1)
    if not with_identities:
        return units
    if named:
        identities = _hash_of_each_row(text.select(pl.col(named[0]).alias("key")))
    else:  # identical rows share an identity. Adding their number sets them apart from those in another year's file
        alike = pl.DataFrame({"row": _hash_of_each_row(text), "count": rows.counts})
        identities = alike["row"].to_numpy() + alike.select(pl.sum("count").over("row")).to_series().to_numpy()
    if units.owners is not None:
        by_owner = pl.DataFrame({"owner": units.owners, "identity": identities})
        identities = by_owner.select(pl.min("identity").over("owner")).to_series().to_numpy()
    return replace(units, identities=identities)


def columns_used(study: PublicStudy) -> list[str]:
    """List the headings that the study's tables and their protection depend on, apart from the count."""
    others = (study.settings.records.identifier, study.settings.records.key, study.settings.roles.household)
    return list(dict.fromkeys([*ColumnMapper(study).headings.values(), *filter(None, others)]))


def digest_of_columns(study: PublicStudy, source: TableSource | None, columns: Sequence[str]) -> str | None:
    """Fingerprint these columns of the records, in any format and row order. Return None if one is missing."""
    if not {name.casefold() for name in columns} <= {name.casefold() for name in _all_columns(study, source)}:
        return None
    rows, text = read_with_text(study, source, columns)
    counted = pl.DataFrame({"row": _hash_of_each_row(text), "count": rows.counts}).filter(pl.col("count") > 0)
    return hashlib.sha256(counted.group_by("row").sum().sort("row").to_numpy().astype("<i8").tobytes()).hexdigest()


def _all_columns(study: PublicStudy, source: TableSource | None) -> list[str]:
    count = study.settings.records.count
    return distinct_headings(source_of(study, source), columns_used(study), "records", without=count)


def _hash_of_each_row(text: pl.DataFrame) -> Ints:
    """Hash each row as a wrapping sum over its columns, so that their order does not matter. A blank adds nothing."""
    total = np.zeros(len(text), np.uint64)
    for column in text:
        values, heading = column.drop_nulls().unique(), folded(pl.Series([column.name]))[0]
        hashed = pl.Series(hashes(f"{heading}={value}" for value in folded(values)))
        if len(values):
            total += column.replace_strict(values, hashed, default=0, return_dtype=pl.UInt64).fill_null(0).to_numpy()
    return total.view(np.int64)
