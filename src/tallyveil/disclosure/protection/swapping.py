"""Data swapping (Dalenius and Reiss, 1982): households of the same size and make-up trade places."""

from dataclasses import dataclass

import numpy as np
import polars as pl

from tallyveil.arrays import Floats, Ints
from tallyveil.assess.roles import roles_of
from tallyveil.disclosure.attacks.adversary import People, attacker_for
from tallyveil.disclosure.protection.request import Protected, ProtectionRequest, digest_of_counts
from tallyveil.disclosure.tables.classes import detail_of
from tallyveil.disclosure.tables.published import publish
from tallyveil.jit import kernel
from tallyveil.study.public import PublicStudy
from tallyveil.study.schema import crossed
from tallyveil.study.validation import require_among

TRIES = 30


@dataclass(frozen=True)
class Swap:
    rate: float = 0.05  # the share of households that move, counting both of each pair
    within: str | None = None  # the level that households stay inside

    def apply(self, request: ProtectionRequest) -> Protected:
        study, rng, (people, homes) = request.published.study, request.rng("swapping"), request.households()
        levels = study.tree.levels
        within = self.within or levels[max(0, len(levels) - 3)]
        require_among(within, list(levels[:-1]), "a level above the finest")
        members = np.flatnonzero(homes >= 0)
        residents, homes = people.take(members), homes[members]
        leaves = np.zeros(homes.max(initial=-1) + 1, np.int64)
        leaves[homes] = residents.leaves
        make_up = _make_up(study, within, residents, homes, rng)
        pools = pl.DataFrame({"area": study.area_of(within)[leaves], "kind": make_up})
        pool_of = pools.select(pl.struct(pl.all()).rank("dense")).to_series().to_numpy().astype(np.int64)
        # This order is a weighted sample without replacement (Efraimidis and Spirakis, 2006).
        order = np.argsort(rng.exponential(size=len(leaves)) / self._weights(request, people, members, homes))
        by_pool = np.argsort(pool_of, kind="stable")
        edges = np.searchsorted(pool_of[by_pool], np.arange(pool_of.max(initial=0) + 2))
        moved = _traded(leaves, order, pool_of, by_pool, edges, round(self.rate * len(leaves) / 2), rng)
        swapped = People(people.leaves.copy(), people.cells)
        swapped.leaves[members] = moved[homes]
        counts = swapped.counted(study)
        published = publish(study, {grid.kind: grid.questions for grid in request.published.grids}, counts)
        rule = (
            "Some households traded places with others of the same size. The tables are exact for the swapped records."
        )
        figures = {"households": len(leaves), "households_moved": int((moved != leaves).sum())}
        return Protected(published, rule, dict(figures), digest_of_counts(study, counts))

    def _weights(self, request: ProtectionRequest, people: People, members: Ints, homes: Ints) -> Floats | float:
        return 1.0


@dataclass(frozen=True)
class TargetedSwap(Swap):
    def _weights(self, request: ProtectionRequest, people: People, members: Ints, homes: Ints) -> Floats | float:
        """Give a household more weight the fewer neighbours share a member's secret, which also favours small areas."""
        secret = attacker_for(request.published.study, detail_of(request.published), 0).secret_of[people.cells]
        home = np.full(len(secret), -1)
        home[members] = homes
        alike = pl.len().over("leaf", "secret") - pl.len().over("home", "leaf", "secret")
        neighbours = pl.DataFrame({"leaf": people.leaves, "secret": secret, "home": home}).select(alike).to_series()
        weights = np.zeros(homes.max(initial=-1) + 1)
        np.maximum.at(weights, homes, (1.0 + neighbours.to_numpy()[members]) ** -2)
        return weights


def _make_up(study: PublicStudy, within: str, residents: People, homes: Ints, rng: np.random.Generator) -> Ints:
    """Hash each household's numbers of children and adults, and of members under each bound and in each invariant."""
    schema, children, depth = study.schema, roles_of(study).children, study.tree.levels.index(within)
    kept = [schema.where(children or {}), *(bound.cells for bound in study.rules.bounds)]
    invariants = [schema.grouping(rule.table) for rule in study.rules.invariants if rule.depth > depth]
    classes = crossed([*(cells.astype(np.int64) for cells in kept), *invariants])
    make_up = np.zeros(homes.max(initial=-1) + 1, np.int64)
    np.add.at(
        make_up, homes, rng.integers(2**63, size=classes.max() + 1)[classes[residents.cells]]
    )  # Overflow is fine.
    return make_up


@kernel
def _traded(
    leaves: Ints, order: Ints, pool_of: Ints, by_pool: Ints, edges: Ints, pairs: int, rng: np.random.Generator
) -> Ints:
    """Return each household's new leaf. A household that finds no partner in another leaf is passed over."""
    moved = leaves.copy()
    for home in order:
        first, end = edges[pool_of[home]], edges[pool_of[home] + 1]
        for _ in range(TRIES if pairs and moved[home] == leaves[home] else 0):
            other = by_pool[first + int(rng.random() * (end - first))]
            if moved[other] == leaves[other] != leaves[home]:
                moved[home], moved[other], pairs = leaves[other], leaves[home], pairs - 1
                break
    return moved
