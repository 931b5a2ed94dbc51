"""Charts of the trade between privacy and accuracy."""

import polars as pl

from tallyveil.report.charts import COLOURS, EPSILON, GUIDE, ONCE, Spec, by_method, number, panels

COSTS = ["Both together", "Lost privacy", "Misplaced money"]
BUDGET = {
    **EPSILON,
    "axis": {
        "format": "~g",
        "tickCount": 20,
        "values": [step * 10.0**power for power in range(-6, 7) for step in (1, 3)],
    },
}


def closing_in(table: pl.DataFrame, truth: float, span: tuple[int, int]) -> Spec:
    """Draw a survey's `estimate`, and its interval from `low` to `high`, as the number of `people` grows."""
    x = {**number("people", "People asked"), "scale": {"type": "log", "domain": span, "nice": False}}
    x["axis"] = {"values": [10**power for power in range(7)], "format": ",d"}

    def y(field: str) -> Spec:
        return {**number(field, "Estimated share of yes, %"), "scale": {"domain": [0, 100], "clamp": True}}

    level = {"transform": ONCE, "encoding": {"y": {"datum": truth}}}
    latest = [
        {"joinaggregate": [{"op": "max", "field": "people", "as": "most"}]},
        {"filter": "datum.people == datum.most"},
    ]
    label = {
        "type": "text",
        "text": f"the truth: {truth:g}%",
        "align": "right",
        "x": "width",
        "dy": -30,
        "fontSize": 12,
    }
    layers: list[Spec] = [
        {
            "mark": {"type": "area", "color": COLOURS[0], "opacity": 0.18},
            "encoding": {"x": x, "y": y("low"), "y2": {"field": "high"}},
        },
        {**level, "mark": {"type": "rule", "color": COLOURS[1], "strokeDash": [5, 3], "strokeWidth": 1.5}},
        {**level, "mark": {**label, "color": COLOURS[1]}},
        {"mark": {"type": "line", "color": COLOURS[0]}, "encoding": {"x": x, "y": y("estimate")}},
        {"transform": latest, "mark": _dot(COLOURS[0]), "encoding": {"x": x, "y": y("estimate")}},
    ]
    return panels(table, layers, height=190)


def frontier(table: pl.DataFrame, title: str) -> Spec:
    """Draw the `error` at each `epsilon`, with a dot at the row that `is_best`."""
    encoding = {"x": BUDGET, "y": number("error", title)}
    line = {"mark": {"type": "line", "color": COLOURS[0]}, "encoding": encoding}
    return panels(table, [line, *_best(encoding)], height=150)


def costs(table: pl.DataFrame) -> Spec:
    """Draw each of `COSTS` against `epsilon`. The vertical axis is cut short, to show the bottom of the curve."""
    relative = 100 * pl.col("cost") / pl.col("cost").filter("is_best").first()
    table = table.with_columns(cost=relative.round(1).clip(0, 3000))  # dashes are slow to draw, even off the chart
    y = {**number("cost", "Cost, where the least is 100"), "scale": {"domain": [0, 300]}}
    encoding = {"x": BUDGET, "y": y}
    lines = {"mark": {"type": "line", "clip": True}, "encoding": {**encoding, **by_method(COSTS, "strokeDash")}}
    return panels(table, [lines, *_best(encoding)], height=120)


def _best(encoding: Spec) -> list[Spec]:
    only = [{"filter": "datum.is_best"}]
    drop = {"type": "rule", "color": GUIDE, "strokeDash": [3, 3], "y2": "height"}
    return [{"transform": only, "mark": mark, "encoding": encoding} for mark in (drop, _dot(COLOURS[0]))]


def _dot(colour: str) -> Spec:
    return {"type": "point", "filled": True, "size": 110, "opacity": 1, "color": colour}
