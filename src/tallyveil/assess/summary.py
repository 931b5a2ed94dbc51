"""The figures of all runs, and what they come to in plain words."""

from collections.abc import Sequence

import polars as pl

from tallyveil.assess.assessor import Assessor, Figure
from tallyveil.assess.series import Method
from tallyveil.report.parts import rounded
from tallyveil.study.tree import IMPLIED_ROOT

KEYS = ["method", "epsilon", "topic", "area", "table", "size", "group", "metric"]


def averaged(methods: Sequence[Method]) -> pl.DataFrame:
    """Each figure's mean over a method's runs, and the standard error of that mean."""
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


def in_short(assessor: Assessor, figures: pl.DataFrame) -> dict[str, list[str]]:
    """A few sentences for each method."""
    is_sweep = figures["epsilon"].is_not_null().any()
    tell = _over_budgets if is_sweep else _at_one_budget
    return {str(name): tell(assessor, own) for (name,), own in figures.group_by("method", maintain_order=True)}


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
    for area, fault, true, released in (
        faults.select("area", "group", "true", "released").drop_nulls().rows() if "released" in faults else ()
    ):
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
        rows = figures.filter(topic="totals", area=name, size="populated", metric="mae").sort("epsilon")
        steps = dict.fromkeys(rows.select("epsilon", "value").row(at) for at in (0, len(rows) // 2, -1))
        errors = ", ".join(f"{rounded(value)} at epsilon {epsilon:g}" for epsilon, value in steps)
        sentences.append(f"The mean error of a populated {name}'s total, in {units}, is {errors}.")
    return sentences


def _gain(bias: float) -> str:
    return f"{'gains' if bias > 0 else 'loses'} {abs(bias):,.1f}" if abs(bias) >= 0.05 else "neither gains nor loses"
