"""Charts from plain tables, as Vega-Lite specifications and as SVG.

A table's `panel` column picks the panel, and its `method` column the colour. Users' labels enter a chart only as data,
never as field names or expressions, so they cannot inject anything.
"""

from collections.abc import Sequence
from typing import Any

import polars as pl
lazy import vl_convert

type Spec = dict[str, Any]

# Okabe and Ito's colours, which colour-blind readers can tell apart. Dashes and shapes repeat them for print.
COLOURS = ["#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000"]
DASHES = [[1, 0], [5, 2], [2, 2], [8, 2, 2, 2], [1, 3], [10, 3], [4, 4]]
SHAPES = ["circle", "triangle-up", "square", "diamond", "cross", "triangle-down", "triangle-right"]
GUIDE, TRUTH_FILL = "#8a94a3", "#c9d0da"
EPSILON = {
    "field": "epsilon",
    "type": "quantitative",
    "title": "epsilon (left is more private)",
    "scale": {"type": "log", "nice": False},
    "axis": {"values": [10.0**power for power in range(-6, 7)], "format": "~g"},
}
ONCE = [{"aggregate": [{"op": "count", "as": "rows"}]}]  # a transform that leaves one row, so a mark is drawn once
CONFIG = {
    "font": "Helvetica, Arial, sans-serif",
    "view": {"stroke": None},
    "mark": {"aria": False},
    "axis": {
        "gridColor": "#edf0f4",
        "domainColor": GUIDE,
        "tickColor": GUIDE,
        "labelFontSize": 11,
        "titleFontSize": 11,
        "titleFontWeight": "normal",
        "tickCount": 5,
        "aria": False,
    },
    "legend": {"orient": "top", "title": None, "labelFontSize": 12, "labelLimit": 300, "columns": 4},
    "header": {"labelFontSize": 12, "labelFontWeight": "bold", "labelLimit": 250},
}


def as_svg(spec: Spec) -> str:
    return vl_convert.vegalite_to_svg(spec, allowed_base_urls=[])


def densities(table: pl.DataFrame, methods: Sequence[str], unit: str) -> Spec:
    encoding = {"x": number("error", f"Released less true, {unit}"), "y": {**number("density", None), "axis": None}}
    line = {"mark": "line", "encoding": {**encoding, **by_method(methods, "strokeDash")}}
    return panels(table, [_zero("x"), line], height=120, margin=20)


def boxes(table: pl.DataFrame, methods: Sequence[str], unit: str) -> Spec:
    sizes = distinct(table.sort("least")["size"])
    place = {
        "x": {"field": "size", "type": "ordinal", "sort": sizes, "title": "True size", "axis": {"labelAngle": -40}},
        "xOffset": {"field": "method", "type": "nominal", "sort": list(methods)},
    }

    def span(mark: Spec, low: str, high: str) -> Spec:
        ends = {"y": number(low, f"Error, {unit}"), "y2": {"field": high}}
        return {"mark": mark, "encoding": {**place, **by_method(methods), **ends}}

    middle = {**place, "y": number("median", f"Error, {unit}")}
    median = [
        # The thick tick shows the method's colour when a box has no height.
        {"mark": {"type": "tick", "thickness": 4}, "encoding": {**middle, **by_method(methods)}},
        {"mark": {"type": "tick", "color": "#1c2430", "thickness": 1.2, "opacity": 1}, "encoding": middle},
    ]
    whiskers, box = span({"type": "rule"}, "p5", "p95"), span({"type": "bar", "opacity": 0.8}, "p25", "p75")
    return panels(table, [_zero("y"), whiskers, box, *median])


def pyramids(table: pl.DataFrame, methods: Sequence[str], age: str, steps: Sequence[str]) -> Spec:
    """Draw age pyramids, with the first sex on the left. Widths are per unit of age, so unequal bands compare."""
    sexes = distinct(table["sex"])[:2]
    side = pl.when(pl.col("sex").eq(sexes[0]) & (len(sexes) > 1)).then(-1).otherwise(1)
    bars = table.filter(pl.col("sex").is_in(sexes)).with_columns(
        width=side * pl.col("count") / (pl.col("end") - pl.col("start"))
    )
    outline = bars.group_by("panel", "method", "sex", maintain_order=True).agg(
        width=pl.lit(0.0).append(pl.col("width").repeat_by(2).explode()).append(pl.lit(0.0)),
        age=pl.col("start").head(1).append(pl.concat_list("start", "end").explode()).append(pl.col("end").tail(1)),
    )
    corners = outline.explode("width", "age").with_row_index("step")
    named = {"values": [at + 0.5 for at in range(len(steps))], "labelExpr": "steps[floor(datum.value)]"}
    encoding = {
        "x": {
            **number("width", "   |   ".join(sexes)),
            "axis": {"labelExpr": "format(abs(datum.value), '~r')"},
            "stack": None,
        },
        "y": {**number("age", age), "scale": {"nice": False, "zero": False}, **({"axis": named} if steps else {})},
        "detail": {"field": "sex", "type": "nominal"},
        "order": {"field": "step", "type": "quantitative"},
    }
    is_method = {"field": "method", "oneOf": list(methods)}
    truth = {
        "transform": [{"filter": {"not": is_method}}],
        "mark": {"type": "line", "fill": TRUTH_FILL, "stroke": TRUTH_FILL, "strokeWidth": 0.5},
        "encoding": encoding,
    }
    lines = {
        "transform": [{"filter": is_method}],
        "mark": {"type": "line", "strokeWidth": 0.9, "opacity": 0.85},
        "encoding": {**encoding, **by_method(methods)},
    }
    return panels(corners, [truth, _zero("x"), lines], height=210) | {"params": [{"name": "steps", "value": steps}]}


def shares(table: pl.DataFrame, methods: Sequence[str]) -> Spec:
    top = pl.max_horizontal("true", "released").max().over("panel")
    dots = {
        "x": number("true", "True share, %"),
        "y": number("released", "Released share, %"),
        **by_method(methods, "shape"),
    }
    diagonal = {
        "transform": [{"aggregate": [{"op": "max", "field": "top", "as": "top"}]}, {"calculate": "0", "as": "zero"}],
        "mark": {"type": "rule", "color": GUIDE},
        "encoding": {
            "x": {**dots["x"], "field": "zero"},
            "y": {**dots["y"], "field": "zero"},
            "x2": {"field": "top"},
            "y2": {"field": "top"},
        },
    }
    points = {"mark": {"type": "point", "size": 16, "strokeWidth": 1, "opacity": 0.75}, "encoding": dots}
    return panels(table.with_columns(top=top), [points, diagonal], height=180)


def by_blocks(table: pl.DataFrame, methods: Sequence[str], finest: str, unit: str) -> Spec:
    encoding = {
        "x": number("finest_areas", f"Number of {finest} areas", "log"),
        "y": number("mae", f"Mean error, {unit}", "symlog"),
    }
    ticks = [0, *(step * 10**power for power in range(9) for step in (1, 3))]
    encoding["x"]["axis"] = {"values": ticks[1::2], "format": ",d"}
    encoding["y"]["axis"] = {"values": ticks, "format": ",d", "labelOverlap": True}
    return panels(table, marked_lines(encoding, methods), height=170)


def accuracy_by_budget(table: pl.DataFrame, kinds: Sequence[str]) -> Spec:
    """Draw a line for each kind of area, which the `method` column holds in this chart."""
    y = {**number("one_minus_tvd", "1 - TVD"), "scale": {"domain": [min(0, *table["one_minus_tvd"]), 1]}}
    return panels(table, marked_lines({"x": EPSILON, "y": y}, kinds), height=170)


def bars(table: pl.DataFrame, title: str, top: float, colours: Sequence[str] = COLOURS) -> Spec:
    """Draw a labelled bar for each `method`'s `value`."""
    names = distinct(table["method"])
    place = {
        "y": {"field": "method", "type": "nominal", "sort": names, "title": None},
        "x": {**number("value", title), "scale": {"domain": [0, top]}},
    }
    colour = {"field": "method", "type": "nominal", "scale": {"domain": names, "range": colours}, "legend": None}
    layers: list[Spec] = [
        {"mark": "bar", "encoding": {**place, "color": colour}},
        {
            "mark": {"type": "text", "align": "left", "dx": 3, "fontSize": 11},
            "encoding": {**place, "text": {"field": "value", "type": "quantitative", "format": ".1f"}},
        },
    ]
    return {**panels(table, layers, height=110, margin=60), "resolve": {}}


def without_legend(spec: Spec) -> Spec:
    return {**spec, "config": {**CONFIG, "legend": {"disable": True}}}


def marked_lines(encoding: Spec, methods: Sequence[str]) -> list[Spec]:
    line, point = {"type": "line", "strokeWidth": 1.5}, {"type": "point", "filled": True, "opacity": 1}
    return [
        {"mark": line, "encoding": {**encoding, **by_method(methods)}},
        {"mark": point, "encoding": {**encoding, **by_method(methods, "shape")}},
    ]


def number(field: str, title: str | None, scale: str = "linear") -> Spec:
    return {"field": field, "type": "quantitative", "title": title, "scale": {"type": scale}}


def by_method(methods: Sequence[str], also: str | None = None) -> Spec:
    """Encode the method by colour, and `also` by a second channel that survives printing in grey."""
    ranges: dict[str, Sequence[object]] = {"color": COLOURS, "strokeDash": DASHES, "shape": SHAPES}
    return {
        channel: {"field": "method", "type": "nominal", "scale": {"domain": list(methods), "range": ranges[channel]}}
        for channel in filter(None, ("color", also))
    }


def distinct(column: pl.Series) -> list[Any]:
    """List a column's values in order of first appearance."""
    return column.unique(maintain_order=True).to_list()


def _zero(axis: str) -> Spec:
    at_zero = {axis: {"datum": 0, "type": "quantitative"}}
    return {"transform": ONCE, "mark": {"type": "rule", "color": GUIDE}, "encoding": at_zero}


def panels(table: pl.DataFrame, layers: list[Spec], height: int = 150, margin: int = 55) -> Spec:
    """Draw the layers once for each `panel`, up to three to a row and each with its own axes."""
    if "panel" not in table:
        table = table.with_columns(panel=pl.lit(""))
    names = distinct(table["panel"])
    across = 2 if len(names) == 4 else max(1, min(3, len(names)))
    width = 720 // across - margin
    if across == 1:
        width, height = width - 120, height + 60
    return {
        "data": {"values": table.to_dicts()},
        "facet": {"field": "panel", "type": "nominal", "sort": names, "title": None},
        "columns": across,
        "spec": {"width": width, "height": height, "layer": layers},
        "resolve": {"scale": {"x": "independent", "y": "independent", "xOffset": "independent"}},
        "config": CONFIG,
    }
