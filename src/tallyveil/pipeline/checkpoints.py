"""The results of finished tasks, kept so that a release that is cut short goes on from where it was."""

import hashlib
import shutil
from pathlib import Path

import numpy as np
from scipy.sparse import csr_array

from tallyveil.estimate.tasks import Estimate
from tallyveil.pipeline.folder import replacing


class Checkpoints:
    def __init__(self, folder: Path, run: str) -> None:
        """`run` is all that the results depend on. Those of any other run are thrown away."""
        self._folder = folder / hashlib.sha256(run.encode()).hexdigest()[:32]
        if not self._folder.exists():
            shutil.rmtree(folder, ignore_errors=True)
            self._folder.mkdir(parents=True)

    def __contains__(self, number: int) -> bool:
        return self._path(number).exists()

    def save(self, number: int, estimate: Estimate) -> None:
        counts, depths = estimate.counts, list(estimate.spreads)
        with replacing(self._path(number)) as file:
            np.savez(file, counts.data, counts.indices, counts.indptr, counts.shape, depths, *estimate.spreads.values())

    def load(self, number: int) -> Estimate:
        with np.load(self._path(number)) as saved:
            counts, cells, starts, shape, depths, *spreads = saved.values()
        return Estimate(
            csr_array((counts, cells, starts), tuple(shape)), dict(zip(depths.tolist(), spreads, strict=True))
        )

    def _path(self, number: int) -> Path:
        return self._folder / f"{number}.npz"
