"""The privacy statement. It is made from public inputs and the ledger, never from the records."""

from collections.abc import Sequence
from datetime import UTC, datetime
from importlib.metadata import version
from typing import Any

from tallyveil import __version__
from tallyveil.pipeline.budget import describe_budget
from tallyveil.pipeline.layout import RELEASE_FORMAT, SIMULATION_NOTICE
from tallyveil.privacy.accounting import compose
from tallyveil.privacy.allocation import Allocation
from tallyveil.privacy.ledger import Charge
from tallyveil.privacy.sampler import SAMPLER_VERSION
from tallyveil.study.rules import describe_bound, describe_where
from tallyveil.study.study import Study

NOT_THE_TRUTH = (
    "No count is the true one unless it is listed as exact. A count of 1 need not be a real person, "
    "and a count of 0 need not mean that nobody is there."
)
BIAS = {
    "bayes": "The estimator leans on what similar areas are like, as learned from the noisy tables. Where the noise is "
    "large beside a count, the count shows what is typical more than what was there.",
    "least-squares": "The estimator tends to overstate small counts and to understate large ones.",
    "topdown": "The estimator is a re-implementation of the US Census Bureau's 2020 TopDown. Like the original, it "
    "tends to overstate small counts and to understate large ones, and areas that cut across the hierarchy "
    "have larger errors than those on it.",
}


def make_statement(
    study: Study, allocation: Allocation, estimator: str, seed: int | None, charges: Sequence[Charge]
) -> dict[str, Any]:
    tree, settings = study.tree, study.settings
    total = compose([charge.budget for charge in charges]).guarantee() if charges else None
    return {
        "format": RELEASE_FORMAT,
        "title": settings.title,
        "date": datetime.now(UTC).date().isoformat(),
        "simulation": seed is not None,
        "seed": seed,
        "notice": None if seed is None else SIMULATION_NOTICE,
        "estimator": estimator,
        **describe_budget(study, allocation),
        "dataset": total and {"releases": len(charges), "total": total},
        "exact": [
            {"level": tree.levels[rule.depth], "areas": len(tree.nodes(rule.depth)), "table": rule.table.name}
            for rule in study.rules.exact
        ],
        "public": {
            "finest_level": study.codes.name,
            "areas": tree.leaves,
            "columns": study.areas.drop(settings.regroup).columns,
            "attributes": list(settings.attributes),
            "impossible": [describe_where(rule.where) for rule in settings.impossible],
            "bounds": [describe_bound(rule) for rule in settings.bounds],
        },
        "added_levels": {name: rule.model_dump() for name, rule in settings.regroup.items()},
        "passed_on": [level for level, part in settings.measure.items() if part.pass_on],
        "cautions": [NOT_THE_TRUTH, BIAS[estimator], *unmeasured(study, allocation)],
        "versions": {
            "tallyveil": __version__,
            "sampler": str(SAMPLER_VERSION),
            **{library: version(library) for library in ("cryptography", "numba", "numpy", "scipy")},
        },
    }


def unmeasured(study: Study, allocation: Allocation) -> list[str]:
    """Sentences on what the counts will show without having learned it."""
    tree, cautions = study.tree, []
    known = [(rule.depth, rule.table) for rule in study.rules.exact]
    known += [(depth, table) for depth in range(len(tree.levels)) for table in allocation.shares_at(depth)]
    for attribute in study.schema.attributes:
        deepest = max((depth for depth, table in known if table.involves(attribute.axis)), default=None)
        if len(attribute.labels) == 1 or (deepest is not None and len(tree.nodes(deepest)) == tree.leaves):
            continue
        where = "" if deepest is None else f" below the level of {tree.levels[deepest]}"
        cautions.append(f"{attribute.name} is not measured{where}, so those counts are filled in, not estimated.")
    return cautions
