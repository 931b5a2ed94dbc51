"""How a budget is shared among nodes and tables."""

from dataclasses import dataclass, replace
from fractions import Fraction

import numpy as np

from tallyveil.arrays import Ints
from tallyveil.errors import InputError
from tallyveil.privacy.accounting import PrivacyLoss
from tallyveil.privacy.noise import Noise
from tallyveil.study.schema import Table
from tallyveil.study.tree import Tree

MAX_VARIANCE = 1e20  # so that sums of noise stay far inside 64 bits


@dataclass(frozen=True)
class Allocation:
    """Each node follows a *profile*: the share of the budget that it spends on each table.

    A record is counted at the nodes on one path from root to leaf, once in each table. So the
    release costs the budget times the sum of the shares along a path, and that sum must be 1.
    """

    budget: PrivacyLoss
    tree: Tree
    tables: tuple[Table, ...]
    profiles: tuple[tuple[Fraction, ...], ...]
    profile_of_node: Ints

    def __post_init__(self) -> None:
        whole_paths = self.path_sums(range(len(self.tree.levels)))
        if whole_paths != {1} or any(share < 0 for profile in self.profiles for share in profile):
            raise AssertionError("The shares along a path from root to leaf do not sum to the budget.")
        for profile in self.noises():
            for table, noise in zip(self.tables, profile, strict=True):
                if noise and noise.variance > MAX_VARIANCE:
                    raise InputError(f'the budget for "{table.name}" is too small to measure anything. Raise it.')

    def part(self, leaves: range) -> Allocation:
        profiles = self.profile_of_node[self.tree.nodes_of_part(leaves)]
        return replace(self, tree=self.tree.part(leaves), profile_of_node=profiles)

    def noises(self) -> list[list[Noise | None]]:
        """The noise for each [profile][table], with None where nothing is measured."""
        return [[self.budget.part(share).noise() if share else None for share in row] for row in self.profiles]

    def shares_at(self, depth: int) -> dict[Table, Fraction]:
        """The shares of a level's tables, before any only child passes its shares to its parent."""
        return {table: share for table, share in zip(self.tables, self.profiles[depth], strict=True) if share}

    def path_sums(self, depths: range) -> set[Fraction]:
        """The distinct sums of shares along all paths through these levels. Equal paths are summed once."""
        sums, path = [Fraction(0)], None
        for depth in depths:
            nodes = self.tree.nodes(depth)
            above = 0 if path is None else path[self.tree.ancestors(depth - 1, depth)]
            steps = above * len(self.profiles) + self.profile_of_node[nodes.start : nodes.stop]
            distinct, path = np.unique(steps, return_inverse=True)
            pairs = (divmod(int(step), len(self.profiles)) for step in distinct)
            sums = [sums[earlier] + sum(self.profiles[profile]) for earlier, profile in pairs]
        return set(sums)
