"""The replies to the Decide screen's requests: figures formatted as text, and chart specifications."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
import polars as pl

from tallyveil.arrays import Histograms
from tallyveil.assess.assessor import Assessor
from tallyveil.assess.counts import Counts
from tallyveil.assess.metrics import summary
from tallyveil.assess.series import MethodRuns, Series
from tallyveil.cores import in_threads
from tallyveil.disclosure.attacks.attack_page import NO_PROOF
from tallyveil.errors import InputError
from tallyveil.privacy.accounting import PrivacyLoss
from tallyveil.report import charts, choice_charts
from tallyveil.report.pages import rounded
from tallyveil.report.wording import figure, guarantee_in_words
from tallyveil.tradeoffs.appraisal import Appraisal
from tallyveil.tradeoffs.brief import findings
from tallyveil.tradeoffs.brief_page import brief_page, side_by_side
from tallyveil.tradeoffs.economics.frontier import Simulated
from tallyveil.tradeoffs.economics.learning import given_away
from tallyveil.tradeoffs.economics.welfare import Society, cost_curves, decision, everyone
from tallyveil.web.decide.committee import (
    MIDDLE,
    STEPS,
    WEIGHTS,
    Choice,
    ReleaseDesign,
    Values,
    at_step,
    epsilon_at,
    shares_of,
)
from tallyveil.web.decide.workshop import Workshop
from tallyveil.web.jobs import Job
from tallyveil.web.odds import odds_of

RUNS = 3  # simulations of each design, for the brief and the frontier
FRONTIER_STEPS = STEPS[::3]
MOST_LABELS = 20  # a variable with more values is not offered as the basis of funding
OPTION = "This option"
WHO = {"unlike": "People unlike their neighbours", "everyone": "Everyone"}


def controls(workshop: Workshop) -> dict[str, Any]:
    """Describe the controls and notes that the screen starts with."""
    study, assessor = workshop.study, workshop.options(Values()).assessor
    variables = [each for each in study.schema.attributes + study.schema.recodes if 1 < len(each.labels) <= MOST_LABELS]
    return {
        "title": study.settings.title or "Untitled study",
        "notice": workshop.trial.notice,
        "notes": [*workshop.trial.notes, *given_away(study.settings), NO_PROOF],
        "units": study.settings.privacy.units,
        "budgets": [
            odds_of(PrivacyLoss.declared(at_step(study, step).settings.privacy), of_a_fact=True) for step in STEPS
        ],
        "has_exact": bool(study.settings.exact),
        "start": MIDDLE,
        "levels": study.settings.areas.levels,
        "weights": [str(weight) for weight in WEIGHTS],
        "areas": [kind.name for kind in assessor.kinds if kind.totals.any()],
        "funded": [(variable.name, str(label)) for variable in variables for label in variable.labels],
        "values": Values(area=assessor.focus.name).model_dump(),
    }


def outcome(workshop: Workshop, choice: Choice, job: Job) -> dict[str, Any]:
    """Show the risk and the accuracy of one simulated release."""
    options, plan = workshop.options(choice.values), workshop.plan(choice.design, job)
    (counts,), assessor = workshop.counts([(choice.design, 0)], job), options.assessor
    unprotected = workshop.trial.unprotected
    with ThreadPoolExecutor(1) as executor:
        assessing = executor.submit(_accuracy, assessor, counts)
        (option,), accuracy = _rows(workshop, options, [choice.design], 1, job), assessing.result()
    workshop.look_ahead(choice.design)
    who = next(name for name in WHO if unprotected.get(f"{name}_confirmed_rate") is not None)
    return {
        "figures": {
            **odds_of(PrivacyLoss.declared(plan.settings.privacy), of_a_fact=True),
            "guarantee": guarantee_in_words(option),
            "who": WHO[who].lower(),
            "exposed": f"{option[f'{who}_confirmed_rate']:.0f}",
            "exposed_bare": f"{unprotected[f'{who}_confirmed_rate']:.0f}",
            "exposed_blind": f"{unprotected[f'{who}_no_tables_confirmed_rate']:.0f}",
            "finest": assessor.kinds[-1].name,
            "finest_error": figure(float(f"{option['finest_error']:.2g}")),
            "area": assessor.focus.name,
            "money": rounded(float(f"{option['money_moved']:.3g}")),
        },
        "shares": [f"{100 * float(share):.2g}%" if share < 0.995 else "100%" for share in option["shares"].values()],
        "accuracy": accuracy["rows"],
        "charts": {"risk": _risk(option, unprotected), **accuracy["charts"]},
    }


def welfare(workshop: Workshop, choice: Choice, job: Job) -> dict[str, Any]:
    """Find the best epsilon for the chosen stakes."""
    society, frontier = _economy(workshop, choice, job)
    found = decision(society, frontier, epsilon_at(workshop.study, choice.design.step))
    best, error = found["optimum"], found["optimum_standard_error"]
    return {
        "figures": {
            "best": f"{best:.3g}",
            "uncertainty": "at the end of the range tried" if found["at_end_of_range"] else f"± {error:.2g}",
            "implied": rounded(float(f"{max(found['implied_privacy_value'], 0):.2g}")),
        },
        "step": min(STEPS, key=lambda step: abs(np.log(epsilon_at(workshop.study, step) / best))),
        "if": [(words.capitalize(), f"{epsilon:.3g}") for words, epsilon in found["if"].items()],
        "chart": choice_charts.costs(cost_curves(society, frontier, best, frontier.span)),
    }


def pinned(workshop: Workshop, choice: Choice, job: Job) -> dict[str, Any]:
    """Set the pinned options side by side."""
    if not choice.pinned:
        raise InputError("Pin an option first.")
    options = workshop.options(choice.values)
    rows = _rows(workshop, options, choice.pinned, 1, job)
    shown = {"area": options.assessor.focus.name, "options": rows, "unprotected": workshop.trial.unprotected}
    return {"sections": side_by_side(options, shown)}


def brief(workshop: Workshop, choice: Choice, job: Job) -> dict[str, Any]:
    """Write the decision brief for the pinned options, with the current design as the chosen one."""
    if choice.design not in choice.pinned:
        raise InputError("Choose one of the pinned options.")
    options = workshop.options(choice.values)
    rows = _rows(workshop, options, choice.pinned, RUNS, job)
    result = findings(workshop.trial, options, rows, *_economy(workshop, choice, job))
    return {"name": "brief.html", "text": brief_page(options, result, choice.pinned.index(choice.design))}


def study_file(workshop: Workshop, choice: Choice, job: Job) -> dict[str, Any]:
    return {"name": "chosen-study.toml", "text": workshop.study_file(choice.design, job)}


def _rows(
    workshop: Workshop, options: Appraisal, designs: Sequence[ReleaseDesign], runs: int, job: Job
) -> list[dict[str, Any]]:
    """Score each design over `runs` simulations. Only the first run of each is attacked."""
    counts = workshop.counts([(design, seed) for design in designs for seed in range(runs)], job)
    plans = [workshop.plan(design, job) for design in designs]
    job.begin("Attacking the release")
    rows = []
    for at, (plan, attack) in enumerate(zip(plans, in_threads(options.attacked, counts[::runs]), strict=True)):
        costs = [options.costs(each) | attack for each in counts[at * runs : (at + 1) * runs]]
        shares = {level: float(share) for level, share in shares_of(plan).items()}
        rows.append(options.option(plan, costs) | {"shares": shares})
    return rows


def _economy(workshop: Workshop, choice: Choice, job: Job) -> tuple[Society, Simulated]:
    """Return the society that the stakes describe, and the frontier of the design's split over all the budgets."""
    options = workshop.options(choice.values)
    designs = [choice.design.model_copy(update={"step": step}) for step in FRONTIER_STEPS]
    counts = workshop.counts([(design, seed) for design in designs for seed in range(RUNS)], job)
    losses = np.array([options.costs(each)["squared_money"] for each in counts]).reshape(-1, RUNS)
    society = Society([everyone(workshop.trial.people, choice.values.privacy)], choice.values.loss_scale)
    return society, options.frontier([epsilon_at(workshop.study, step) for step in FRONTIER_STEPS], losses)


def _accuracy(assessor: Assessor, counts: Histograms) -> dict[str, Any]:
    assessed, units = assessor.outline(Counts(assessor.study.schema, counts)), assessor.study.settings.privacy.units
    series = Series(assessor, [MethodRuns(OPTION, None, [assessed])])
    kinds = [kind for kind in assessor.shown if kind.totals.any()]
    boxes, pyramids = series.boxes(percent=False), (series.pyramids(5) or series.pyramids(1)).get("")
    specs = {
        "errors": charts.densities(series.densities(percent=False), [OPTION], units),
        "bias": charts.boxes(boxes.filter(pl.col("panel").is_in([k.name for k in kinds[-2:]])), [OPTION], units),
        "ages": None if pyramids is None else charts.pyramids(pyramids, [OPTION], *series.age_axis()),
    }
    rows = []
    for kind in kinds:
        found = summary(kind.totals[kind.totals > 0], assessed.totals[kind.name][kind.totals > 0])
        rows.append([kind.name, f"{found['areas']:,}", *(f"{found[name]:z,.2f}" for name in ("mae", "mape", "bias"))])
    return {"rows": rows, "charts": {name: spec and charts.without_legend(spec) for name, spec in specs.items()}}


def _risk(option: dict[str, Any], unprotected: dict[str, Any]) -> charts.Spec:
    guesses = {
        "No protection": (unprotected, ""),
        OPTION: (option, ""),
        "Commonest group": (option, "modal_"),
        "No tables at all": (unprotected, "no_tables_"),
    }
    rows = [
        (words, guess, figures.get(f"{who}_{prefix}confirmed_rate"))
        for who, words in WHO.items()
        for guess, (figures, prefix) in guesses.items()
    ]
    table = pl.DataFrame(rows, ["panel", "method", "value"], orient="row").drop_nulls()
    return charts.bars(
        table, "Re-identified, of 100", 100, [charts.COLOURS[1], charts.COLOURS[0], charts.GUIDE, charts.GUIDE]
    )
