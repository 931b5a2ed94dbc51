"""The privacy statement. It is made from public inputs, the released counts and the ledger, never from the records."""

from dataclasses import replace
from datetime import UTC, datetime
from importlib.metadata import version
from typing import Any

from tallyveil.arrays import Histograms
from tallyveil.estimate.estimator import Estimator
from tallyveil.files.layout import RELEASE_FORMAT, SIMULATION_NOTICE
from tallyveil.planning.accuracy import accuracy_of
from tallyveil.planning.goals import published_goals
from tallyveil.planning.guarantee import BudgetReport, describe_budget
from tallyveil.privacy.accounting import PrivacyLoss, PrivacyUnit, compose, totals_by_unit
from tallyveil.privacy.allocation import Allocation
from tallyveil.privacy.ledger import Account
from tallyveil.privacy.sampler import SAMPLER_VERSION
from tallyveil.releases.inputs import Inputs
from tallyveil.releases.link import Link
from tallyveil.releases.replay import StoredMeasurements
from tallyveil.study.public import PublicStudy
from tallyveil.study.rules import describe_bound, describe_where
from tallyveil.version import __version__

NOT_THE_TRUTH = (
    "No count is the true one unless it is listed as exact. A count of 1 need not be a real {}, "
    "and a count of 0 need not mean that there is none."
)
BIAS = {
    "bayes": "The estimator leans on what similar areas are like, as learned from the noisy tables. Where the noise is "
    "large beside a count, the count shows what is typical more than what was there.",
    "least-squares": "The estimator tends to overstate small counts and to understate large ones.",
    "topdown": "The estimator is a re-implementation of the US Census Bureau's TopDown. Like the original, it "
    "tends to overstate small counts and to understate large ones, and areas that cut across the hierarchy "
    "have larger errors than those on it.",
}


class Statement(BudgetReport, total=False):
    """The keys of `statement.json`. An imported release has only the first few, and protected tables the last three."""

    format: int
    title: str | None
    date: str
    simulation: bool
    notice: str | None
    unit: dict[str, str]
    imported: bool
    seed: int | None
    estimator: str
    estimator_settings: dict[str, object]
    stored_measurements: bool
    max_rows: int | None
    accuracy: list[dict[str, Any]]
    dataset: dict[str, Any] | None
    link: dict[str, Any] | None
    exact: list[dict[str, Any]]
    public: dict[str, Any]
    soft_bounds: dict[str, int]
    added_levels: dict[str, Any]
    passed_on: list[str]
    cautions: list[str]
    versions: dict[str, str]
    method: str
    rule: str
    guarantee: str


def make_statement(
    inputs: Inputs,
    counts: Histograms,
    estimator: Estimator,
    seed: int | None,
    account: Account | None,
    *,
    simulation: bool,
) -> Statement:
    """Describe a release, given its released `counts`."""
    study, allocation = inputs.study, inputs.allocation
    tree, settings, units = study.tree, study.settings, study.settings.privacy.units
    return {
        "format": RELEASE_FORMAT,
        "title": settings.title,
        "date": datetime.now(UTC).date().isoformat(),
        "simulation": simulation,
        "seed": seed,
        "notice": SIMULATION_NOTICE if simulation else None,
        "estimator": estimator.name,
        "estimator_settings": estimator.changed_settings,
        "stored_measurements": isinstance(inputs.source, StoredMeasurements),
        "unit": {"one": settings.privacy.unit, "many": units},
        "max_rows": settings.privacy.max_rows,
        **describe_budget(study, allocation),  # type: ignore[typeddict-item]  # mypy wants every optional key here
        "accuracy": [
            {"area": goal.area, "table": goal.table.name, **own.as_stated()}
            for goal, own in accuracy_of(study, published_goals(study)).items()
        ],
        "dataset": account.as_stated() if account else None,
        "link": _link(study, allocation.budget, inputs.link) if inputs.link else None,
        "exact": [
            {"level": tree.levels[rule.depth], "areas": len(tree.nodes(rule.depth)), "table": rule.table.name}
            for rule in study.rules.invariants
        ],
        "public": {
            "finest_level": study.codes.name,
            "areas": tree.leaves,
            "columns": study.areas.drop(settings.regroup).columns,
            "attributes": list(settings.attributes),
            "impossible": [describe_where(rule.where, units) for rule in settings.impossible],
            "bounds": [describe_bound(rule, units) for rule in settings.bounds],
        },
        "soft_bounds": {
            "rules": len(study.rules.soft),
            "misses": sum(len(bound.broken_in(counts)) for bound in study.rules.soft),
        },
        "added_levels": {name: rule.model_dump() for name, rule in settings.regroup.items()},
        "passed_on": [level for level, part in settings.measure.items() if part.pass_on],
        "cautions": [
            NOT_THE_TRUTH.format(settings.privacy.unit),
            *_capping(study),
            BIAS[estimator.name],
            *unmeasured(study, allocation),
        ],
        "versions": {
            "tallyveil": __version__,
            "sampler": str(SAMPLER_VERSION),
            **{library: version(library) for library in ("cryptography", "numba", "numpy", "scipy")},
        },
    }


def _capping(study: PublicStudy) -> list[str]:
    """The caution about a cap. It does not say whether any row was dropped, since that depends on the records."""
    privacy = study.settings.privacy
    if privacy.max_rows is None:
        return []
    return [
        f"No more than {privacy.max_rows} of one {privacy.unit}'s records are counted, so the counts are too low "
        "wherever some have more."
    ]


def _link(study: PublicStudy, own: PrivacyLoss, link: Link) -> dict[str, Any]:
    """Describe a link. These counts repeat the earlier release, so they carry its budget and any that it carried."""
    earlier, settings = link.statement, study.settings.link
    behind = _budgets_behind(earlier)
    own = replace(own, protects=PrivacyUnit(study.settings.privacy.unit))
    totals = totals_by_unit([*behind, own]) if behind else []
    return {
        "title": earlier["title"],
        "date": earlier["date"],
        "same": settings.same,
        "bounds": [
            {
                "count": describe_where(rule.where, study.settings.privacy.units),
                "per": describe_where(rule.per, earlier["unit"]["many"]),
            }
            for rule in settings.bounds
        ],
        "earlier": _together(behind),
        "total": _together(totals),
        "totals": [
            {**each.guarantee_with_unit(), "unit": each.protects and each.protects.name, "max_rows": each.max_rows}
            for each in totals
        ],
    }


def _budgets_behind(statement: dict[str, Any]) -> list[PrivacyLoss]:
    """A budget for each unit that a release and those before it protect, or none if any of them was imported."""
    link = statement.get("link")
    if link and "totals" in link:
        parts = link["totals"]
    elif guarantee := link["total"] if link else statement if "definition" in statement else None:
        parts = [{**guarantee, "unit": statement["unit"]["one"], "max_rows": statement["max_rows"]}]
    else:
        parts = []
    return [
        replace(PrivacyLoss.of_guarantee(part), max_rows=part["max_rows"], protects=PrivacyUnit(part["unit"]))
        for part in parts
    ]


def _together(totals: list[PrivacyLoss]) -> dict[str, Any] | None:
    """The guarantee for one unit, or for one record of each kind at once. There is none for other mixtures."""
    if not totals or (len(totals) > 1 and any(each.max_rows for each in totals)):
        return None
    total = compose([replace(each, protects=None) for each in totals])
    return {**total.guarantee(), "protects": " together with ".join(each.unit_in_words for each in totals)}


def unmeasured(study: PublicStudy, allocation: Allocation) -> list[str]:
    """A caution for each attribute that no measurement or invariant covers in the finest areas."""
    tree, cautions = study.tree, []
    known = [(rule.depth, rule.table) for rule in study.rules.invariants]
    known += [(depth, table) for depth in range(len(tree.levels)) for table in allocation.shares_at(depth)]
    for attribute in study.schema.attributes:
        deepest = max((depth for depth, table in known if table.involves(attribute.axis)), default=None)
        if len(attribute.labels) == 1 or (deepest is not None and len(tree.nodes(deepest)) == tree.leaves):
            continue
        where = "" if deepest is None else f" below the level of {tree.levels[deepest]}"
        cautions.append(f"{attribute.name} is not measured{where}, so those counts are filled in, not estimated.")
    return cautions
