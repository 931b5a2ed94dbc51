"""The results of finished tasks, kept so that a release that is cut short goes on from where it was."""

import hashlib
import shutil
import zlib
from pathlib import Path
from tokenize import TokenError
from zipfile import BadZipFile, ZipFile

import numpy as np
from scipy.sparse import csr_array

from tallyveil.estimate.sweep import Estimate
from tallyveil.files.publishing import replacing

# What reading a damaged archive can raise. Its checksums catch damage that leaves it readable.
DAMAGED = (OSError, EOFError, ValueError, KeyError, RuntimeError, BadZipFile, zlib.error, TokenError)


class Checkpoints:
    def __init__(self, folder: Path, run: str) -> None:
        """`run` is all that the results depend on. Those of any other run are thrown away."""
        self._folder = folder / hashlib.sha256(run.encode()).hexdigest()[:32]
        if not self._folder.exists():
            shutil.rmtree(folder, ignore_errors=True)
            self._folder.mkdir(parents=True)

    def __contains__(self, number: int) -> bool:
        """A damaged result counts as missing, and is worked out again from the same noise."""
        try:
            with ZipFile(self._path(number)) as archive:
                if archive.testzip():
                    return False
            self.load(number)
        except DAMAGED:
            return False
        return True

    def save(self, number: int, estimate: Estimate) -> None:
        counts = estimate.counts
        with replacing(self._path(number), private=True) as file:
            np.savez(file, counts.data, counts.indices, counts.indptr, counts.shape, estimate.fallbacks)

    def load(self, number: int) -> Estimate:
        with self._path(number).open("rb") as file, np.load(file) as arrays:
            data, indices, indptr, shape, fallbacks = arrays.values()
        return Estimate(csr_array((data, indices, indptr), tuple(shape)), int(fallbacks))

    def _path(self, number: int) -> Path:
        return self._folder / f"{number}.npz"
