"""A one-page decision brief for a study."""

import json
from collections.abc import Sequence
from os import PathLike
from typing import Any, TypedDict, cast

from tallyveil.assess.assessor import Assessor
from tallyveil.cores import in_threads
from tallyveil.disclosure.attacks.attack_page import NO_PROOF
from tallyveil.errors import InputError, require_positive
from tallyveil.files.publishing import private_folder
from tallyveil.files.reader import TableSource
from tallyveil.planning.planner import planned
from tallyveil.privacy.accounting import PrivacyLoss
from tallyveil.progress import progress_bar
from tallyveil.releases.plan import records_beside
from tallyveil.study.fields import Condition, as_where
from tallyveil.study.public import PublicStudy, StudySource, load_study, revised
from tallyveil.tradeoffs.appraisal import Appraisal, Money
from tallyveil.tradeoffs.brief_page import brief_page
from tallyveil.tradeoffs.economics.frontier import Simulated
from tallyveil.tradeoffs.economics.learning import given_away
from tallyveil.tradeoffs.economics.welfare import Society, decision, everyone, society_of
from tallyveil.tradeoffs.experiment import at_epsilon, check_epsilons
from tallyveil.tradeoffs.trial import Attacking, Trial, trial_for

REPORT, FIGURES = "brief.html", "brief.json"
STEPS = (0.25, 0.5, 1, 2, 4)
METHOD = "Each option is the mean of {} simulated releases, ± its standard error, and one is attacked in full."


class Brief(TypedDict):
    """The content of `brief.json`: a row for each of the `options`, and the best epsilon under `welfare`."""

    report: str
    notice: str
    area: str
    options: list[dict[str, Any]]
    unprotected: dict[str, Any]
    welfare: dict[str, Any]
    groups: list[dict[str, Any]]
    loss_scale: float
    exact: list[str]
    notes: list[str]


def brief(
    study: StudySource,
    *,
    out: str | PathLike[str],
    epsilons: Sequence[float] = (),
    stand_in: TableSource | None = None,
    area: str | None = None,
    per_head: float = 1000.0,
    funded: Condition | None = None,
    groups: Sequence[tuple[str, float, float, float]] = (),
    loss_scale: float = 1.0,
    runs: int = 3,
    areas: TableSource | None = None,
    records: TableSource | None = None,
    progress: bool = False,
) -> Brief:
    """Simulate three to five `epsilons`, by default around the study's own, and write the brief to the new `out`.

    Each `area` is paid `per_head` for the records that are `funded`. `groups` and `loss_scale` value that money
    against privacy. A `stand_in` is public records, or "synthetic", to use in place of the confidential ones.
    """
    records = records_beside(study, records, stand_in)
    require_positive(per_head=per_head)
    loaded = load_study(study, areas)
    own = own_epsilon(loaded)
    epsilons = sorted(epsilons or [own if step == 1 else float(f"{own * step:.3g}") for step in STEPS])
    check_epsilons(epsilons)
    if not 3 <= len(epsilons) <= 5:
        raise InputError("A brief has three to five epsilons.")
    if not 2 <= runs <= 100:
        raise InputError("There must be from 2 to 100 runs.")
    money = Money(per_head, as_where(funded))
    loaded.schema.where(money.funded)
    with private_folder(out) as folder, progress_bar("Simulating each option", None, progress):
        trial = trial_for(loaded, records, stand_in, None, Attacking(), 0)
        request, society = trial.request, society_of(groups or [everyone(trial.people)], loss_scale)
        options = Appraisal(loaded, trial, Assessor(request.published.study, request.truth, area), money)
        aimless = without_targets(loaded)
        rows, losses = options.simulated(in_threads(lambda each: planned(at_epsilon(aimless, each)), epsilons), runs)
        frontier = options.frontier(epsilons, losses)
        result = {"report": str(folder / REPORT), **findings(trial, options, rows, society, frontier)}
        (folder / REPORT).write_text(brief_page(options, result), encoding="utf-8")
        (folder / FIGURES).write_text(json.dumps(result, indent=2), encoding="utf-8")
    return cast(Brief, result)


def findings(
    trial: Trial, options: Appraisal, rows: list[dict[str, Any]], society: Society, frontier: Simulated
) -> dict[str, Any]:
    return {
        "notice": trial.notice,
        "area": options.assessor.focus.name,
        "options": rows,
        "unprotected": trial.unprotected,
        "welfare": decision(society, frontier, None),
        "groups": [group._asdict() for group in society.groups],
        "loss_scale": society.loss_scale,
        "exact": given_away(options.study.settings),
        "notes": [*trial.notes, METHOD.format(frontier.losses.shape[1]), NO_PROOF],
    }


def own_epsilon(study: PublicStudy) -> float:
    """The study's epsilon, or a starting point if it has no budget yet."""
    privacy = study.settings.privacy
    return float(PrivacyLoss.declared(privacy).guarantee()["epsilon"]) if privacy.has_budget else 2.0


def without_targets(study: PublicStudy) -> PublicStudy:
    return revised(study, plan=study.settings.plan.model_copy(update={"targets": []}))
