"""A look-ahead by integer programming, for rules that a flow cannot keep or that sums of limits do not capture.

Cells that every rule treats alike form a *class*, and whether the rules can be met depends only on the
count in each class: the *margin*. An integer programme over the subtree picks the children's margins
nearest to their estimates among those that can be carried down. Each child's own programme then has
a solution, so the sweep cannot get stuck.
"""

from collections.abc import Sequence

import numpy as np
from scipy.sparse import eye_array, kron, vstack

from tallyveil.arrays import Floats, Histograms, Ints, first_members, members_of
from tallyveil.errors import InputError
from tallyveil.estimate.constraints.levels import LevelRules, rounding_chain
from tallyveil.estimate.constraints.programme import Between, Near, nearest_integers, ones, stacked_limits
from tallyveil.estimate.family import Family, Limits
from tallyveil.study.schema import Variable, crossed
from tallyveil.study.tree import Tree

MAX_UNKNOWNS = 500_000
TRIAL_SECONDS = 60
WEIGHT_OF_TOTALS = 4.0  # a person moved between children changes two classes at most, so totals come first


class Margins:
    """The look-ahead for families whose children are at `depth`. It looks down to the depth `reach` at least."""

    def __init__(
        self, tree: Tree, levels: Sequence[LevelRules], depth: int, order: Sequence[Variable] = (), reach: int = 0
    ) -> None:
        self._tree, self._levels, self._depth = tree, levels, depth
        self._bottom = next(at for at in range(max(depth, reach), len(levels)) if levels[at].sums_suffice)
        self._classes = crossed([layer.grouping for layer in levels[depth].layers])
        self._chain = rounding_chain(levels[depth].schema, [self._classes], order)

    def fix(self, family: Family, x: Floats) -> Limits:
        """Return nested limits that hold each child to a feasible margin near that of the estimate `x`."""
        children, cells, parent = family.children, family.cells, family.parent
        rows = self._chain.rows(cells)
        in_class = members_of(rows.of_cell[:, 1] - 1, rows.starts[2] - 1)
        classes = in_class.shape[0]
        blocks = self._limits(children, cells[first_members(in_class)])
        under, each_class = self._under(children, self._depth), eye_array(classes, dtype=np.int64, format="csr")
        if len(parent):
            shared = np.asarray(in_class @ parent, float)
            blocks.append(Between(kron(ones(under.shape[1]), each_class, "csr"), shared, shared))
        margins, estimate = kron(under, each_class, "csr"), np.asarray(in_class @ x).T
        near = Near(
            vstack([margins, kron(under, ones(classes), "csr")], format="csr"),
            np.concatenate([estimate.ravel(), estimate.sum(axis=1)]),
            np.repeat([1.0, WEIGHT_OF_TOTALS], [estimate.size, len(children)]),
        )
        solution = nearest_integers(stacked_limits(blocks), near)
        if solution is None:
            raise AssertionError("No margin keeps this subtree's rules.")
        margin = np.asarray(margins @ solution).reshape(len(children), classes).T
        fixed = np.ascontiguousarray(np.vstack([margin.sum(axis=0), margin]), float)
        return Limits(rows.of_cell, fixed, fixed)

    def is_solved(self, cells: Ints) -> bool:
        """Try the whole level's programme once, from public facts, so that a release cannot stall on it."""
        examples = cells[np.unique(self._classes[cells], return_index=True)[1]]
        unknowns = len(examples) * len(self._tree.nodes(self._bottom))
        if unknowns > MAX_UNKNOWNS:
            raise too_hard(f"has {unknowns:,} unknowns, and the limit is {MAX_UNKNOWNS:,}")
        limits = stacked_limits(self._limits(self._tree.nodes(self._depth), examples))
        return nearest_integers(limits, seconds=TRIAL_SECONDS) is not None

    def _limits(self, children: range, examples: Ints) -> list[Between]:
        """Return the limits of the children and their descendants, on unknowns that are [bottom node, class]."""
        blocks = []
        for depth in range(self._depth, self._bottom + 1):
            under = self._under(children, depth)
            for layer in self._levels[depth].layers:
                if depth < self._bottom and layer in self._levels[depth + 1].layers:
                    continue  # implied by the same limits lower down
                groups, group_of_class = np.unique(layer.grouping[examples], return_inverse=True)
                lower, upper = layer.limits(self._descendants(children, depth), groups)
                sums = kron(under, members_of(group_of_class, len(groups)), "csr")
                blocks.append(Between(sums, lower.T.ravel(), upper.T.ravel()))
        return blocks

    def _descendants(self, children: range, depth: int) -> range:
        return self._tree.nodes(depth)[slice(*self._tree.edges(children, depth)[[0, -1]])]

    def _under(self, children: range, depth: int) -> Histograms:
        """Return a matrix with a row for each descendant at `depth`, and a 1 for each bottom node under it."""
        nodes = self._descendants(children, depth)
        sizes = np.diff(self._tree.edges(nodes, self._bottom))
        return members_of(np.repeat(np.arange(len(nodes)), sizes), len(nodes))


def too_hard(problem: str = f"was not solved in {TRIAL_SECONDS} seconds") -> InputError:
    return InputError(
        f"keeping these rules together takes an integer programme that {problem}. Make the bounds' cells "
        "disjoint, make some bounds soft, hold tables exact at a coarser level, or split the region."
    )
