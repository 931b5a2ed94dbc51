"""Histograms that spill to scratch files, so that only the rows in use need to be in memory."""

from collections.abc import Iterable, Iterator
from itertools import pairwise, repeat
from pathlib import Path
from tempfile import mkdtemp

import numpy as np
from scipy.sparse import csr_array, vstack

from tallyveil.arrays import Histograms, Ints, histograms

ENTRIES_AT_ONCE = 2**21


def stacked(parts: Iterable[Histograms], scratch: Path | None) -> Histograms:
    """Stack the parts' rows in order. With a `scratch` folder, the result is memory-mapped from files there."""
    if scratch is None:
        return vstack(list(parts), format="csr")
    folder, sizes, width = Path(mkdtemp(dir=scratch)), [np.zeros(1, np.int64)], 0
    with (folder / "cells").open("wb") as cells, (folder / "counts").open("wb") as counts:
        for part in parts:
            cells.write(part.indices.astype(np.int64).data)
            counts.write(part.data.astype(np.int64).data)
            sizes.append(np.diff(part.indptr).astype(np.int64))
            width = part.shape[1]
    starts = np.concatenate(sizes).cumsum()
    if not starts[-1]:  # an empty file cannot be mapped
        return csr_array((len(starts) - 1, width), dtype=np.int64)
    mapped = (np.asarray(np.memmap(folder / name, np.int64, "c")) for name in ("counts", "cells"))
    return csr_array((*mapped, starts), shape=(len(starts) - 1, width))


def gathered(batches: Iterable[tuple[Ints, Ints, Ints]], edges: Ints, width: int, scratch: Path | None) -> Histograms:
    """Sum unordered batches of (row, cell, count). With `scratch`, hold only the rows between two `edges` at once."""
    if scratch is None or len(edges) == 2:
        rows, cells, counts = map(np.concatenate, zip(*batches, strict=True))
        return histograms(rows, cells, counts, (int(edges[-1]), width))
    folder = Path(mkdtemp(dir=scratch))
    for batch in batches:
        triples = np.column_stack(batch).astype(np.int64, copy=False)[np.argsort(batch[0], kind="stable")]
        for number, (start, stop) in enumerate(pairwise(triples[:, 0].searchsorted(edges))):
            if start < stop:
                with (folder / str(number)).open("ab") as file:
                    file.write(triples[start:stop].data)

    def run(number: int) -> Histograms:
        (folder / str(number)).touch()
        rows, cells, counts = np.fromfile(folder / str(number), np.int64).reshape(-1, 3).T
        (folder / str(number)).unlink()
        return histograms(rows - edges[number], cells, counts, (edges[number + 1] - edges[number], width))

    return stacked(map(run, range(len(edges) - 1)), scratch)


def filled(shape: tuple[int, int], value: int, scratch: Path | None) -> Ints:
    """Make a writable array of one value. With a `scratch` folder, a large one is memory-mapped."""
    if scratch is None or shape[0] * shape[1] <= 32 * ENTRIES_AT_ONCE:
        return np.full(shape, value)
    path, row = Path(mkdtemp(dir=scratch)) / "values", np.full(shape[1], value).tobytes()
    with path.open("wb") as file:  # write it all now: a full disk under a memory map kills the process
        file.writelines(repeat(row, shape[0]))
    return np.asarray(np.memmap(path, np.int64, "r+", shape=shape))


def slices(whole: Histograms) -> Iterator[tuple[int, Histograms]]:
    """Yield runs of rows that are small enough to work on, each with the index of its first row."""
    cuts = np.searchsorted(whole.indptr, np.arange(ENTRIES_AT_ONCE, whole.nnz, ENTRIES_AT_ONCE))
    for start, stop in pairwise(np.unique([0, *cuts, whole.shape[0]]).tolist()):
        yield start, whole[start:stop]
