"""The noisy measurements that a release keeps for its intervals, each less the released count.

The guarantee is for the measurements, so publishing them costs nothing more. As residuals, most fit in one byte.
"""

from collections.abc import Iterator, Mapping
from io import BytesIO
from pathlib import Path
from typing import Any, NamedTuple, Protocol
from zipfile import BadZipFile

import numpy as np
from numpy.typing import NDArray

from tallyveil.arrays import Floats, Histograms, Ints
from tallyveil.cores import in_threads
from tallyveil.errors import InputError
from tallyveil.files.layout import RESIDUALS
from tallyveil.privacy.allocation import Allocation
from tallyveil.study.groupings import SparseCounts
from tallyveil.study.measurements import Measurements
from tallyveil.study.public import PublicStudy
from tallyveil.study.schema import Table

# A node keeps an equal share of VALUES_IN_ALL measurements, within these limits.
VALUES_IN_ALL, FEWEST_A_NODE, MOST_A_NODE = 2**26, 96, 2**15
VALUES_A_FILE, VALUES_AT_ONCE = 2**22, 2**17  # the latter fit in the processor's cache
MISSING = f"Some files are missing from the release's {RESIDUALS}/, and intervals need them all."


class ResidualBlock(NamedTuple):
    """Some cells of one table, in consecutive nodes of one level."""

    nodes: range
    cells: Ints
    residuals: NDArray[Any]  # [node, cell]
    variances: Floats  # [node]: infinite where the table was not measured


class Residuals(Protocol):
    @property
    def tables(self) -> list[Table]: ...

    def blocks(self, table: Table, depth: int) -> Iterator[ResidualBlock]:
        """Yield blocks that cover the level in order and have the same cells, or none if it was not measured."""


def keep_residuals(study: PublicStudy, noisy: Measurements, released: Histograms, folder: Path | None) -> KeptResiduals:
    """Write the residuals to a new folder, or with none keep the same files in memory."""
    tree, queries, counts = study.tree, noisy.queries, SparseCounts.of(released)
    in_region = queries.answer(counts, np.array([0, tree.leaves]), np.arange(queries.size))[:, 0]

    def write(depth: int, nodes: range, kept: Ints) -> tuple[str, Path | bytes]:
        arrays: dict[str, Any] = {"nodes": [nodes.start, nodes.stop], "tables": [each.name for each in noisy.tables]}
        edges, variances = np.searchsorted(kept, queries.offsets), noisy.variances(nodes)
        tables, step = np.flatnonzero(np.diff(edges)), 2 + VALUES_AT_ONCE // len(kept)
        pieces: list[list[NDArray[Any]]] = [[] for _ in noisy.tables]
        for at in range(0, len(nodes), step):
            run = nodes[at : at + step]
            residuals = noisy.read(run, kept)
            residuals -= queries.answer(counts, tree.edges(run, tree.finest), kept)
            for number in tables:
                pieces[number].append(_narrowed(residuals[edges[number] : edges[number + 1]]))
        for number in tables:
            own = np.concatenate(pieces[number])
            own[np.isinf(variances[number])] = 0
            arrays[f"cells {number}"] = kept[edges[number] : edges[number + 1]] - queries.offsets[number]
            arrays[f"variances {number}"], arrays[f"residuals {number}"] = variances[number], own
        name, buffer = f"{depth}-{nodes.start:09}.npz", BytesIO()
        np.savez(folder / name if folder else buffer, **arrays)
        return name, folder / name if folder else buffer.getvalue()

    runs, room = [], int(np.clip(VALUES_IN_ALL // tree.size, FEWEST_A_NODE, MOST_A_NODE))
    for depth in range(len(tree.levels)):
        nodes = tree.nodes(depth)
        if len(kept := _worth_keeping(noisy, nodes, in_region, room)):
            step = 1 + VALUES_A_FILE // len(kept)
            runs += [(depth, nodes[at : at + step], kept) for at in range(0, len(nodes), step)]
    if folder:
        folder.mkdir()
    return KeptResiduals(study, dict(in_threads(lambda run: write(*run), runs)))


def _narrowed(residuals: Ints) -> NDArray[Any]:
    """Transpose the residuals, and convert them to the smallest type that holds them."""
    narrow = residuals.astype(np.min_scalar_type(-1 - max(residuals.max(), -residuals.min())))
    return np.ascontiguousarray(narrow.T)


def _worth_keeping(noisy: Measurements, nodes: range, in_region: Ints, room: int) -> Ints:
    """Choose a level's queries to keep: all if there is room, or else the smallest tables and the fullest cells."""
    sizes = np.diff(noisy.queries.offsets)
    runs = (noisy.variances(nodes[at : at + VALUES_A_FILE // 16]) for at in range(0, len(nodes), VALUES_A_FILE // 16))
    variances = np.min([own.min(axis=1) for own in runs], axis=0)
    is_measured, order = np.isfinite(variances), np.argsort(sizes, kind="stable")
    is_small = np.zeros(len(sizes), bool)
    is_small[order] = (sizes * is_measured)[order].cumsum() <= room // 2
    worth = np.where(is_small.repeat(sizes), np.inf, (in_region + 1) / (variances + 1e-9).repeat(sizes))
    measured = np.flatnonzero(is_measured.repeat(sizes))
    return np.sort(measured[np.argsort(-worth[measured], kind="stable")[:room]])


class KeptResiduals:
    """Stored residuals, in a file for each run of nodes that is named by its depth and its first node."""

    def __init__(self, study: PublicStudy, files: Mapping[str, Path | bytes]) -> None:
        self._files, self._tree = dict(sorted(files.items())), study.tree
        first = self._read(min(files), "tables") if files else []
        self.tables = [study.schema.table(str(name)) for name in (first[0] if first else ())]

    def blocks(self, table: Table, depth: int) -> Iterator[ResidualBlock]:
        names = (f"{part} {self.tables.index(table)}" for part in ("cells", "residuals", "variances"))
        wanted, level = ["nodes", *names], self._tree.nodes(depth)
        reached = level.start
        for name in (name for name in self._files if name.startswith(f"{depth}-")):
            if not (found := self._read(name, *wanted)):
                return
            nodes, cells, residuals, variances = found
            if nodes[0] != reached:
                break
            yield ResidualBlock(range(*nodes), cells, residuals, variances)
            reached = nodes[1]
        if reached not in (level.start, level.stop):
            raise InputError(MISSING)

    def _read(self, file_name: str, *names: str) -> list[Any]:
        """Return these arrays from one file, or an empty list if it does not have them."""
        source = self._files[file_name]
        try:
            with source.open("rb") if isinstance(source, Path) else BytesIO(source) as file, np.load(file) as arrays:
                return [arrays[name] for name in names] if names[-1] in arrays else []
        except OSError, EOFError, ValueError, BadZipFile:
            raise InputError(f"{RESIDUALS}/{file_name} is damaged, and intervals need it.") from None


class VariancesOnly:
    """A stand-in for a release that kept no residuals. It has the measurements' variances, and residuals of 0."""

    def __init__(self, allocation: Allocation) -> None:
        self.tables, self._allocation = list(allocation.tables), allocation
        noises = allocation.noises()
        self._variances = np.array([[noise.variance if noise else np.inf for noise in row] for row in noises])

    def blocks(self, table: Table, depth: int) -> Iterator[ResidualBlock]:
        level, cells = self._allocation.tree.nodes(depth), np.arange(table.size)
        variances = self._variances[
            self._allocation.profile_of_node[level.start : level.stop], self.tables.index(table)
        ]
        step = 1 + VALUES_A_FILE // len(cells)
        for at in range(0, len(level) if np.isfinite(variances).any() else 0, step):
            nodes = level[at : at + step]
            yield ResidualBlock(nodes, cells, np.zeros((len(nodes), len(cells)), np.int8), variances[at : at + step])
