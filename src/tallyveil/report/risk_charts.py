"""Charts of what an attack achieves."""

import polars as pl

from tallyveil.report.charts import EPSILON, GUIDE, Spec, bars, by_method, distinct, marked_lines, number, panels

RISK = number("risk", "Confirmed, % of those listed")


def precisions(table: pl.DataFrame) -> Spec:
    return bars(table.select(panel="people", method="guess", value="precision"), "Precision, %", 100)


def match_rates(table: pl.DataFrame) -> Spec:
    encoding = {
        "x": number("top_percent", "Top share of distinct records, %"),
        "y": {**number("match_rate", "Really occur, %"), "scale": {"domain": [0, 100]}},
        **by_method(["confidence", "commonness"], "strokeDash"),
    }
    return panels(table.with_columns(method="ranked_by"), [{"mark": "line", "encoding": encoding}])


def risk_by_error(points: pl.DataFrame) -> Spec:
    families = distinct(points["family"])
    ticks = {"values": [0, 1, 3, 10, 30, 100, 300, 1000], "tickCount": 10}
    place = {"x": {**number("error", "Error per 100 counted", "symlog"), "axis": ticks}, "y": RISK}
    line, marks = marked_lines(place, families)
    line |= {
        "transform": [{"filter": "isValid(datum.epsilon)"}],
        "encoding": {**line["encoding"], "order": number("epsilon", None)},
    }
    marks["mark"]["size"] = 55
    numbers = {
        "transform": [{"filter": "isValid(datum.number)"}],
        "mark": {"type": "text", "dx": 9, "dy": 1, "fontSize": 11},
        "encoding": {**place, "text": {"field": "number", "type": "quantitative"}},
    }
    return _with_guides(points.with_columns(method="family"), [line, marks, numbers], {"modal": "modal guess"})


def risk_by_budget(points: pl.DataFrame) -> Spec:
    families = distinct(points["family"])
    runs = points.with_columns(bare=pl.col("risk").first().over("panel")).drop_nulls("epsilon")
    x = {**EPSILON, "axis": {"values": runs["epsilon"].unique().sort().to_list(), "format": "~g", "labelOverlap": True}}
    layers = marked_lines({"x": x, "y": RISK}, families)
    for layer in layers:  # keep the colours of `risk_by_error`, but list only the families drawn here
        for channel in layer["encoding"].keys() & {"color", "shape"}:
            layer["encoding"][channel]["legend"] = {"values": distinct(runs["family"])}
    return _with_guides(runs, layers, {"modal": "modal guess", "bare": "no protection"})


def _with_guides(points: pl.DataFrame, layers: list[Spec], guides: dict[str, str]) -> Spec:
    """Draw a labelled dashed line at each baseline risk. `guides` maps their columns to their labels."""
    under = []
    for at, (field, words) in enumerate({"no_tables": "no tables", **guides}.items()):
        one_row = {"aggregate": [{"op": "max", "field": field, "as": f"{field}_level"}]}
        level = {"transform": [one_row], "encoding": {"y": {**RISK, "field": f"{field}_level"}}}
        label = {
            "type": "text",
            "text": words,
            "align": "left",
            "x": 4 + 70 * at,
            "dy": -6,
            "fontSize": 10,
            "color": "#566070",
        }
        under += [{**level, "mark": {"type": "rule", "color": GUIDE, "strokeDash": [4, 3]}}, {**level, "mark": label}]
    spec = panels(points, under + layers, height=330)
    return {**spec, "config": {**spec["config"], "legend": {**spec["config"]["legend"], "columns": 3}}}
