"""How the ledger knows a data set again."""

import hashlib
from collections.abc import Iterable

import numpy as np
from numpy.typing import NDArray

from tallyveil.records.read import Records
from tallyveil.study.study import Study


def marks(study: Study, records: Records) -> list[str]:
    """Its name, a digest of its people, and a digest of its file. Any one of them identifies it."""
    found = [f"people:{_people_digest(study, records)}"]
    if name := study.settings.records.dataset or study.settings.title:
        found.append(f"name:{' '.join(name.casefold().split())}")
    if records.file:
        with records.file.open("rb") as file:
            found.append(f"file:{hashlib.file_digest(file, 'sha256').hexdigest()}")
    return found


def _people_digest(study: Study, records: Records) -> str:
    """A sum over people, so that it ignores the file's format and the order of its rows, columns and values.

    It need not resist forgery: a collision could only charge two data sets as one.
    """
    truth = records.truth.tocoo()
    product = _hashes(study.codes)[truth.row]
    values = np.unravel_index(truth.col, study.schema.detailed.shape)
    for attribute, value in zip(study.schema.attributes, values, strict=True):
        product *= _hashes(f"{attribute.name}={label}" for label in attribute.labels)[value]
    return f"{(product * truth.data.astype(np.uint64)).sum():016x}"


def _hashes(texts: Iterable[str]) -> NDArray[np.uint64]:
    """Odd numbers, whose products lose no bits."""
    digests = b"".join(hashlib.blake2b(text.encode(), digest_size=8).digest() for text in texts)
    return np.asarray(np.frombuffer(digests, "<u8") | 1, np.uint64)
