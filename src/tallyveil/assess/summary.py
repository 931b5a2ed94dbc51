"""Metrics averaged over runs, and a summary of them in plain words."""

from collections.abc import Sequence

import numpy as np
import polars as pl

from tallyveil.assess.assessor import Assessor, Figure
from tallyveil.assess.series import MethodRuns
from tallyveil.report.pages import rounded
from tallyveil.study.tree import IMPLIED_ROOT

KEYS = ["method", "epsilon", "topic", "area", "table", "size", "group", "metric"]


def averaged(methods: Sequence[MethodRuns]) -> pl.DataFrame:
    """Compute each metric's mean over a method's runs, and the standard error of that mean."""
    schema = {name: pl.Float64 if name == "value" else pl.String for name in Figure._fields}
    runs = pl.concat(
        pl.DataFrame(
            [figure._replace(value=float(figure.value)) for figure in run.figures], schema, orient="row"
        ).with_columns(method=pl.lit(method.name), epsilon=pl.lit(method.epsilon, pl.Float64))
        for method in methods
        for run in method.runs
    )
    value = pl.col("value")
    return (
        runs.drop_nans("value")
        .group_by(KEYS, maintain_order=True)
        .agg(value.mean(), standard_error=value.std() / pl.len().sqrt(), runs=pl.len())
    )


def in_short(assessor: Assessor, methods: Sequence[MethodRuns], figures: pl.DataFrame) -> dict[str, list[str]]:
    """Summarise each method's accuracy in a few sentences."""
    is_sweep, summary = figures["epsilon"].is_not_null().any(), {}
    for name, method in {method.name: method for method in methods}.items():
        own = figures.filter(method=name)
        unusual = own.filter(topic="unusual", area="")
        if not len(assessor.unusual):
            kept = ["No count in the published tables stands out in the truth, so there was none to lose."]
        elif _value(unusual, metric="excess_kept") is None:
            kept = ["It has none of the tables in which the truth has unusual counts."]
        else:
            kept = _kept_over_budgets(assessor, unusual) if is_sweep else _kept(assessor, method, unusual)
        summary[name] = [*(_over_budgets if is_sweep else _at_one_budget)(assessor, own), *kept]
    return summary


def _value(figures: pl.DataFrame, **where: str) -> float | None:
    found = figures.filter(**where)["value"]
    return found[0] if len(found) else None


def _at_one_budget(assessor: Assessor, figures: pl.DataFrame) -> list[str]:
    units, finest, sentences = assessor.study.settings.privacy.units, assessor.kinds[-1], []
    for kind in {kind.name: kind for kind in (assessor.focus, finest)}.values():
        mae, mape = (
            _value(figures, topic="totals", area=kind.name, size="populated", metric=name) for name in ("mae", "mape")
        )
        sentences.append(
            f"The total of a populated {kind.name} is off by {rounded(mae)} {units} on average, or {rounded(mape)}%."
        )
    biases = figures.filter(~pl.col("size").is_in(["all", "populated", "0"]), topic="totals", area=finest.name)
    classes = biases.filter(pl.col("value") >= 20, metric="areas")["size"].to_list()
    if len(classes) > 1:
        small, large = (_gain(_value(biases, size=size, metric="bias") or 0) for size in (classes[0], classes[-1]))
        sentences.append(
            f"On average a {finest.name} of {classes[0]} {units} {small}, and one of {classes[-1]} {large}."
        )
    equity = figures.filter(topic="equity", area=assessor.focus.name)
    sizeable = equity.filter(pl.col("value") >= 0.01 * finest.totals.sum(), metric="members")["group"]
    burdens = equity.filter(pl.col("group").is_in(sizeable.implode()), metric="error_per_100").sort("value")
    if len(burdens) > 1:
        (least, low), (most, high) = (burdens.select("group", "value").row(at) for at in (0, -1))
        sentences.append(
            f'Of the groups with 1% or more of all {units}, "{most}" bears the most error by {assessor.focus.name}: '
            f'{rounded(high)} for every 100 members, against {rounded(low)} for "{least}".'
        )
    faults = figures.filter(topic="faults").pivot("metric", index=["area", "group"], values="value")
    if "released" not in faults:
        return sentences
    for area, fault, true, released in faults.select("area", "group", "true", "released").drop_nulls().rows():
        if released > true and area == IMPLIED_ROOT:
            sentences.append(f"It shows {fault} for the whole region.")
        elif released > true:
            sentences.append(
                f"It shows {fault} in {rounded(released)} of the {area} areas, where the truth has {rounded(true)}."
            )
    return sentences


def _over_budgets(assessor: Assessor, figures: pl.DataFrame) -> list[str]:
    sentences, units = [], assessor.study.settings.privacy.units
    for name in dict.fromkeys([assessor.focus.name, assessor.kinds[-1].name]):
        steps = _steps(figures.filter(topic="totals", area=name, size="populated", metric="mae"))
        errors = ", ".join(f"{rounded(value)} at epsilon {epsilon:g}" for epsilon, value in steps)
        sentences.append(f"The mean error of a populated {name}'s total, in {units}, is {errors}.")
    return sentences


def _kept(assessor: Assessor, method: MethodRuns, figures: pl.DataFrame) -> list[str]:
    unusual, runs = assessor.unusual, method.unusual
    judged, average = int(np.isfinite(runs[0]).sum()), " on average" if len(runs) > 1 else ""
    share = f"{_value(figures, metric='excess_kept'):.0%}"
    counts = _unusual_counts(len(unusual))
    if judged < len(unusual):
        counts = f"the {judged:,} that it has tables for, of {counts}"
    if (worst := unusual.worst_loss(runs)) is None:
        return [f"It keeps {share} of the excess in {counts}, and none lost more than half."]
    area, cell = unusual.names(worst)
    given = "shown, or else best guessed from what is shown," if method.runs[0].is_fit else "released"
    return [
        f"Unusual counts were lost: more than half of the excess is gone from {rounded(_value(figures, metric='lost'))}"
        f" of {counts}{average}. In all it keeps {share} of their excess.",
        f"The worst loss is in {area} ({cell}): {unusual.true[worst]:,} in truth, where {unusual.expected[worst]:,.1f} "
        f"would be expected, and {given} as {rounded(float(np.nanmean(runs[:, worst])))}{average}.",
    ]


def _kept_over_budgets(assessor: Assessor, figures: pl.DataFrame) -> list[str]:
    steps = _steps(figures.filter(metric="excess_kept"))
    shares = ", ".join(f"{value:.0%} at epsilon {epsilon:g}" for epsilon, value in steps)
    sentence = f"Of the excess in {_unusual_counts(len(assessor.unusual))}, it keeps {shares}."
    losses = figures.filter(pl.col("value") > 0, metric="lost").sort("epsilon").select("epsilon", "value").rows()
    if not losses:
        return [f"{sentence} None lost more than half."]
    lost = ", ".join(f"{rounded(value)} at epsilon {epsilon:g}" for epsilon, value in losses)
    return [sentence, f"Unusual counts were lost: more than half of the excess is gone from {lost}."]


def _unusual_counts(number: int) -> str:
    return f"the truth's {number:,} unusual {'count' if number == 1 else 'counts'}"


def _steps(rows: pl.DataFrame) -> list[tuple[float, float]]:
    """Pick the epsilon and the value at the lowest, the middle and the highest budget."""
    pairs = rows.sort("epsilon").select("epsilon", "value")
    return list(dict.fromkeys(pairs.row(at) for at in (0, len(rows) // 2, -1)))


def _gain(bias: float) -> str:
    return f"{'gains' if bias > 0 else 'loses'} {abs(bias):,.1f}" if abs(bias) >= 0.05 else "neither gains nor loses"
