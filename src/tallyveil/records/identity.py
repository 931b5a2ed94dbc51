"""How the ledger knows a data set again."""

import hashlib
from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np
import polars as pl
from numpy.typing import NDArray

from tallyveil.records.read import Records
from tallyveil.study.codes import folded
from tallyveil.study.reader import TableSource, read_headings, read_table
from tallyveil.study.schema import Variable
from tallyveil.study.study import Study

VARIED = 8  # areas that differ in an attribute's counts. With fewer, two data sets could match by chance


def marks(study: Study, records: Records) -> list[str]:
    """Its name, digests of its people, and a digest of its file. Any one of them identifies it."""
    found, schema, of_code = list[str](), study.schema, _hashes(study.codes)
    for used in dict.fromkeys([schema.attributes, *((attribute,) for attribute in schema.attributes)]):
        of_leaf = _digest_of_each_leaf(study, records, used)
        if used == schema.attributes or pl.Series(of_leaf).n_unique() >= VARIED:
            found.append(f"people:{(of_leaf * of_code).sum():016x}")
    if name := study.settings.records.dataset or study.settings.title:
        found.append(f"name:{' '.join(name.casefold().split())}")
    if records.files:
        found.append(f"file:{digest_of_files(records.files)}")
    return found


def marks_of_rows(source: TableSource, likely: Sequence[str]) -> list[str]:
    """A digest of all of a table's columns, in any format and order. It needs no study, so a survey can use it."""
    headings = read_headings(source, likely, "records", as_written=True)
    names = sorted(name for name in headings if name and headings.count(name) == 1)
    if len(names) < 2:  # one column, once sorted, is only a count
        return []
    rows = (
        read_table(source, names, "records").frame.select(folded(pl.nth(at)) for at in range(len(names))).sort(pl.all())
    )
    return [f"rows:{hashlib.sha256(rows.write_csv().encode()).hexdigest()}"]


def digest_of_files(paths: Iterable[Path]) -> str:
    digest = hashlib.sha256()
    for path in paths:
        with path.open("rb") as file:
            hashlib.file_digest(file, lambda: digest)
    return digest.hexdigest()


def _digest_of_each_leaf(study: Study, records: Records, used: Sequence[Variable]) -> NDArray[np.uint64]:
    """A sum over people, so that it ignores the file's format and the order of its rows, columns and values.

    It need not resist forgery: a collision could only charge two data sets as one.
    """
    of_cell = np.ones(1, np.uint64)
    for attribute in study.schema.attributes:
        own = _hashes(f"{attribute.name}={label}" for label in attribute.labels)
        of_cell = np.outer(of_cell, own if attribute in used else np.ones_like(own)).ravel()
    of_leaf = records.every_row @ of_cell.view(np.int64)  # these sums wrap around, which is what is wanted
    return np.asarray(of_leaf.view(np.uint64))


def _hashes(texts: Iterable[str]) -> NDArray[np.uint64]:
    """Odd numbers, whose products lose no bits."""
    digests = b"".join(hashlib.blake2b(text.encode(), digest_size=8).digest() for text in texts)
    return np.asarray(np.frombuffer(digests, "<u8") | 1, np.uint64)
