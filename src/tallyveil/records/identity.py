"""How the ledger knows a data set again."""

import hashlib
from collections.abc import Iterable
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from tallyveil.records.read import Records
from tallyveil.study.study import Study


def marks(study: Study, records: Records) -> list[str]:
    """Its name, a digest of its people, and a digest of its file. Any one of them identifies it."""
    found = [f"people:{_people_digest(study, records)}"]
    if name := study.settings.records.dataset or study.settings.title:
        found.append(f"name:{' '.join(name.casefold().split())}")
    if records.files:
        found.append(f"file:{digest_of_files(records.files)}")
    return found


def digest_of_files(paths: Iterable[Path]) -> str:
    digest = hashlib.sha256()
    for path in paths:
        with path.open("rb") as file:
            hashlib.file_digest(file, lambda: digest)
    return digest.hexdigest()


def _people_digest(study: Study, records: Records) -> str:
    """A sum over people, so that it ignores the file's format and the order of its rows, columns and values.

    It need not resist forgery: a collision could only charge two data sets as one.
    """
    of_cell = np.ones(1, np.uint64)
    for attribute in study.schema.attributes:
        of_cell = np.outer(of_cell, _hashes(f"{attribute.name}={label}" for label in attribute.labels)).ravel()
    of_leaf = records.truth @ of_cell.view(np.int64)  # these sums wrap around, which is what is wanted
    return f"{(of_leaf.view(np.uint64) * _hashes(study.codes)).sum():016x}"


def _hashes(texts: Iterable[str]) -> NDArray[np.uint64]:
    """Odd numbers, whose products lose no bits."""
    digests = b"".join(hashlib.blake2b(text.encode(), digest_size=8).digest() for text in texts)
    return np.asarray(np.frombuffer(digests, "<u8") | 1, np.uint64)
