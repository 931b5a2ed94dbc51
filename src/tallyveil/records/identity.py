"""Fingerprints and sketches of records, by which the ledger recognises a data set that it has seen before."""

import hashlib
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import polars as pl
from numpy.typing import NDArray

from tallyveil.arrays import Ints, entries_of, members_of, row_sums
from tallyveil.files.codes import folded
from tallyveil.files.reader import TableSource, distinct_headings, read_batches, read_table
from tallyveil.privacy.dataset import BUCKETS, COLUMN, COLUMNS, JOINT, SINGLE, TOTALS, DataSet, Sketch
from tallyveil.records.loading import Records
from tallyveil.study.public import PublicStudy
from tallyveil.study.schema import Variable

type Hashes = NDArray[np.uint64]
VARIED = 8  # a fingerprint needs this many areas with different counts, or two data sets could match by chance
MOST_SKETCHED, MOST_VALUES = 10_000_000, 100_000  # limits on the people in a file and values in a column


def dataset_of(study: PublicStudy, records: Records) -> DataSet:
    """Describe the records to the ledger: their name, fingerprints of their people and their file, and a sketch."""
    digests, schema, of_code = list[str](), study.schema, hashes(study.codes)
    for used in dict.fromkeys([schema.attributes, *((attribute,) for attribute in schema.attributes)]):
        of_leaf = _digest_of_each_leaf(study, records, used)
        if used == schema.attributes or pl.Series(of_leaf).n_unique() >= VARIED:
            digests.append(f"people:{(of_leaf * of_code).sum():016x}")
    if records.files:
        digests.append(f"file:{digest_of_files(records.files)}")
    own = study.settings.records
    name = (own.dataset or "").strip() or (study.settings.title or "").strip()
    return DataSet(name or None, digests, partial(_sketch, study, records, of_code), own.distinct_from)


def with_area_totals(dataset: DataSet, study: PublicStudy, records: Records) -> DataSet:
    """Add a fingerprint of each level's totals, which any two studies of the same people share.

    A level whose totals are all equal is skipped, since it would not identify the data set.
    """
    digests, totals = list(dataset.digests), row_sums(records.every_row)
    for level in study.settings.areas.levels:
        own = np.asarray(study.members(level) @ totals, np.int64)
        if len(np.unique(own[own > 0])) > 1:
            digests.append(f"totals:{(own.view(np.uint64) * hashes(study.level_codes(level))).sum():016x}")
    return replace(dataset, digests=digests)


def digests_of_rows(source: TableSource, likely: Sequence[str]) -> list[str]:
    """Fingerprint all of a table's columns, in any format and order. No study is needed, so a survey can use it."""
    names = sorted(distinct_headings(source, likely, "records"))
    if len(names) < 2:  # one column, once sorted, is only a count
        return []
    frame = read_table(source, names, "records").frame
    rows = frame.select(folded(pl.nth(at)) for at in range(len(names))).sort(pl.all())
    return [f"rows:{hashlib.sha256(rows.write_csv().encode()).hexdigest()}"]


def sketch_of_columns(source: TableSource, likely: Sequence[str], count: str | None = None) -> Sketch:
    """Sketch each column that is not constant or an identifier. No study is needed, so any two can be compared."""
    names = distinct_headings(source, likely, "records", without=count)
    tallies: dict[str, list[pl.DataFrame]] = {name: [] for name in names}
    for sheet in read_batches(source, [*names, count] if count else names, "records"):
        counts = pl.Series("rows", sheet.whole_numbers(count) if count else np.ones(len(sheet.lines), np.int64))
        for name, own in tallies.items():
            own.append(pl.DataFrame([sheet.frame[name].alias("value"), counts]).group_by("value").sum())
    views = {}
    for name, own in tallies.items():
        values, rows = pl.concat(own).filter(pl.col("rows") > 0).group_by("value").sum()
        # Equal numbers of each value come from a design, or from numbering the rows, and say nothing of who is in it.
        if rows.n_unique() > 1 and len(values) <= MOST_VALUES:
            buckets = _buckets(hashes(folded(values).fill_null("")))
            views[f"{COLUMN} {name.casefold()}"] = np.bincount(buckets, rows.to_numpy(), BUCKETS).astype(int).tolist()
    return {COLUMNS: views}


def digest_of_files(paths: Iterable[Path]) -> str:
    digest = hashlib.sha256()
    for path in paths:
        with path.open("rb") as file:
            hashlib.file_digest(file, lambda: digest)
    return digest.hexdigest()


def hashes(texts: Iterable[str]) -> Hashes:
    """Hash each text to an odd 64-bit number, so that products of hashes lose no bits."""
    digests = b"".join(hashlib.blake2b(text.encode(), digest_size=8).digest() for text in texts)
    return np.asarray(np.frombuffer(digests, "<u8") | 1, np.uint64)


def _digest_of_each_leaf(study: PublicStudy, records: Records, used: Sequence[Variable]) -> Hashes:
    """Hash each leaf as a sum over its people, which ignores the file's format and any order in it.

    The hash need not resist forgery: a collision could only charge two data sets as one.
    """
    of_leaf = records.every_row @ _hash_of_each_cell(study, used).view(np.int64)  # the sums wrap around on purpose
    return np.asarray(of_leaf.view(np.uint64))


def _hash_of_each_cell(study: PublicStudy, used: Sequence[Variable]) -> Hashes:
    of_cell = np.ones(1, np.uint64)
    for attribute in study.schema.attributes:
        own = hashes(f"{attribute.name}={label}" for label in attribute.labels)
        of_cell = np.outer(of_cell, own if attribute in used else np.ones_like(own)).ravel()
    return of_cell


def _sketch(study: PublicStudy, records: Records, of_code: Hashes) -> Sketch:
    """Count records in buckets, at the area's hash plus the cell's. Coarser views let different studies be compared."""
    views = {name: _buckets(_hash_of_each_cell(study, used)) for name, used in _views(study)}
    sketch, totals = {}, row_sums(records.every_row)
    for level in study.settings.areas.levels[::-1]:
        area_of = study.area_of(level)
        of_area = of_code if level == study.codes.name else hashes(study.level_codes(level))
        buckets, cells, counts = entries_of(members_of(_buckets(of_area)[area_of], BUCKETS) @ records.every_row)
        # Areas of a fixed size, as in a sample survey, would look alike in the coarser views of any two data sets.
        is_varied = pl.Series(np.bincount(area_of, totals)).n_unique() >= min(VARIED, len(of_area))
        sketch[level.casefold()] = {
            name: np.bincount((buckets + of_cell[cells]) % BUCKETS, counts, BUCKETS).astype(int).tolist()
            for name, of_cell in views.items()
            if is_varied or not name.startswith(TOTALS)
        }
    if records.source is not None and records.people <= MOST_SKETCHED:
        sketch |= sketch_of_columns(records.source, list(study.settings.attributes), study.settings.records.count)
    return sketch


def _views(study: PublicStudy) -> Iterator[tuple[str, Sequence[Variable]]]:
    """Yield the views to sketch. A name hashes the attributes' values, so only matching views are compared."""

    def name(kind: str, used: Sequence[Variable]) -> str:
        return f"{kind} {hashes(f'{each.name}={label}' for each in used for label in each.labels).sum():x}"

    yield name(JOINT, study.schema.attributes), study.schema.attributes
    yield from ((name(SINGLE, [attribute]), [attribute]) for attribute in study.schema.attributes)
    yield TOTALS, []


def _buckets(hashed: Hashes) -> Ints:
    return np.asarray((hashed >> np.uint64(32)) % np.uint64(BUCKETS), np.int64)
