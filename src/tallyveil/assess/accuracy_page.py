"""The accuracy report: which charts and tables it has, and how to read them."""

from collections.abc import Iterator, Mapping, Sequence

import polars as pl

from tallyveil.assess.assessor import Assessor
from tallyveil.assess.series import MethodRuns, Series
from tallyveil.assess.summary import in_short
from tallyveil.report import charts
from tallyveil.report.pages import Exhibit, report_page, rounded

NOTICE = "Confidential: computed from the true records. Do not publish."
LABELS = {
    "area": "Area",
    "name": "Name",
    "table": "Table",
    "size": "Size",
    "group": "Of",
    "epsilon": "epsilon",
    "method": "Method",
}
BUREAU = {"areas": "Areas", "mae": "MAE", "rmse": "RMSE", "mape": "MAPE", "malpe": "MALPE", "cv": "CV"}
OUTLIERS = {"off_2_to_5_percent": "Off 2-5%", "off_over_5_percent": "Over 5%", "off_over_200": "Over 200"}
SHARED = ["areas", "members", "true", "theil_h_true", "counts"]  # metrics of the truth, which every method shares
# For each topic, the columns of labels that are shown even if they hold only one value.
ALWAYS_NAMED = {"faults": ["group"], "housing": ["group"], "unusual": ["table", "epsilon"]}
MOST_TABLES = 3


def accuracy_page(
    assessor: Assessor, methods: Sequence[MethodRuns], figures: pl.DataFrame, about: str, notes: Sequence[str]
) -> str:
    page, privacy = AccuracySections(assessor, methods, figures), assessor.study.settings.privacy
    sections = {
        "Accuracy against the budget": list(page.budgets()),
        "Was what is unusual kept?": list(page.unusual()),
        "How far off are the totals?": list(page.totals()),
        "Do small and large areas fare alike?": list(page.sizes()),
        "Does the age structure survive?": list(page.ages()),
        "Who bears the error?": list(page.groups()),
        "The worst areas": list(page.worst()),
        "Homes, and results that cannot be true": list(page.faults()),
        "Every table": list(page.tables()),
    }
    notes = [
        *notes,
        "An error is the released count less the true one. A figure after ± is the standard error of a mean over runs.",
        "Densities and box plots pool all runs. Pyramids, shares and the worst areas show each method's first run.",
        "What the attributes were taken to mean, which [roles] can change. "
        + ". ".join(assessor.roles.in_words(privacy.units))
        + ".",
        "metrics.csv, beside this page, has every figure for every kind of area, size class and group.",
    ]
    title = assessor.study.settings.title
    return report_page("Accuracy report", title, NOTICE, about, in_short(assessor, methods, figures), sections, notes)


class AccuracySections:
    """Each public method yields the charts and tables of one section of the report."""

    def __init__(self, assessor: Assessor, methods: Sequence[MethodRuns], figures: pl.DataFrame) -> None:
        self._assessor, self._series, self._figures = assessor, Series(assessor, methods), figures
        self._methods = list(dict.fromkeys(method.name for method in methods))
        self._has_fits = any(method.runs[0].is_fit for method in methods)
        self._units, self._focus = assessor.study.settings.privacy.units, assessor.focus.name
        self._finest, self._is_sweep = assessor.kinds[-1].name, self._series.is_sweep
        self._kinds = [self._focus] if self._is_sweep else [kind.name for kind in assessor.shown]
        self._panel_note = (
            f"Each panel is one budget, for {self._focus} areas, and has its own scale."
            if self._is_sweep
            else "Each panel has its own scale."
        )

    def budgets(self) -> Iterator[Exhibit]:
        kinds = [kind.name for kind in self._assessor.shown][-len(charts.COLOURS) :]
        rows = self._figures.filter(pl.col("area").is_in(kinds), metric="one_minus_tvd")
        tables = charts.distinct(rows["table"]) if self._is_sweep else []
        for table in dict.fromkeys(tables[: MOST_TABLES - 1] + tables[-1:]):
            own = rows.filter(table=table).select("method", "area", "epsilon", "standard_error", one_minus_tvd="value")
            spec = charts.accuracy_by_budget(own.rename({"method": "panel", "area": "method"}), kinds)
            caption = f"Roughly the share of {self._units} who are counted in the right area and cell. 1 is perfect."
            yield Exhibit(f"1 - TVD of {table}", caption, own, spec)

    def unusual(self) -> Iterator[Exhibit]:
        if not len(self._assessor.unusual):
            return
        table = self._series.unusual()
        caption = (
            "Counts of the published tables that are far above or below what the area's size and the region's make-up "
            "predict, beyond the ordinary differences between areas. The most unusual come first, and each method's "
            "worst loss is among them. A released count is the mean over runs."
        )
        if self._has_fits:
            caption += " Where a protected table hides a count, the best fit to what it shows is given."
        shown = _budgets_across(table) if self._is_sweep else _methods_across(table)
        labels = shown.columns.index("Expected")
        yield Exhibit("The most unusual counts", caption, table, shown=shown, labels=labels)
        caption = (
            "A count's excess is its distance from what was expected, up or down. It is lost if less than half of that "
            "is left in the release. A share of 1 means that all of it was kept."
        )
        columns = {"counts": "Unusual counts", "excess_kept": "Share kept", "lost": "Lost"}
        rows = (pl.col("area") == "") == self._is_sweep
        yield from self._table("What was kept of them", caption, columns, rows, topic="unusual")

    def totals(self) -> Iterator[Exhibit]:
        for percent, unit in ((False, self._units), (True, "percent")):
            table = self._series.densities(percent=percent)
            caption = (
                "How often each size of error occurs among populated areas. A narrow peak at 0 is best. The "
                f"rarest few may lie outside. {self._panel_note}"
            )
            yield Exhibit(f"Differences in {unit}", caption, table, charts.densities(table, self._methods, unit))
        yield from self._table(
            "The Census Bureau's summary metrics",
            f"For totals, over all areas. MAE and RMSE are in {self._units}. MAPE is the mean absolute "
            "percent error, MALPE the mean signed one, "
            "and CV the RMSE as a percent of the mean count. The last columns count areas.",
            {**BUREAU, **OUTLIERS},
            topic="totals",
            size="all",
        )

    def sizes(self) -> Iterator[Exhibit]:
        for percent, unit in ((False, self._units), (True, "percent")):
            table = self._series.boxes(percent=percent)
            caption = (
                "A box holds the middle half of the errors, its line is the median, and its whiskers hold 90%. "
                f"Above 0, areas gain. {self._panel_note}"
            )
            yield Exhibit(
                f"Error by size, in {unit}", caption, table.drop("least"), charts.boxes(table, self._methods, unit)
            )
        if not self._is_sweep:
            caption = f"Bias is the mean signed error of the total, in {self._units}."
            rows = pl.col("area").is_in([self._focus, self._finest]) & (pl.col("size") != "all")
            columns = {"areas": "Areas", "bias": "Bias", "mae": "MAE"}
            yield from self._table("Bias by size", caption, columns, rows, topic="totals")
        table = self._series.by_blocks()
        caption = (
            "Over populated areas. Where counts are built from the bottom up, error grows with the number of parts."
        )
        spec = charts.by_blocks(table, self._methods, self._finest, self._units)
        yield Exhibit(f"Error against the number of {self._finest} areas", caption, table, spec)

    def ages(self) -> Iterator[Exhibit]:
        for age in self._assessor.roles.ordered[:1]:
            for band, name in ((1, "each value"), (5, "bands of five")):
                for area, table in self._series.pyramids(band).items():
                    title = f"Pyramids of {age.name}, by {name}" + (f". {area}" if area else "")
                    caption = (
                        f"The truth is grey. Widths are {self._units} for each unit of {age.name}, in one "
                        f"{self._focus}."
                    )
                    yield Exhibit(
                        title, caption, table, charts.pyramids(table, self._methods, *self._series.age_axis())
                    )
        caption = (
            "How far apart the true and released quantiles are on average, and the medians, within each area and "
            "sex. For ages, in years."
        )
        yield from self._table(
            "Error over quantiles", caption, {"quantile_l1": "Quantiles", "median_error": "Median"}, topic="order"
        )

    def groups(self) -> Iterator[Exhibit]:
        if (table := self._series.shares()) is not None:
            caption = (
                f"Each point is one group in one {self._focus}, of a sample of all sizes. Above the line, the "
                "group's share is overstated."
            )
            yield Exhibit("Group shares against the truth", caption, table, charts.shares(table, self._methods))
        if not self._is_sweep:
            yield from self._table(
                f"Each group's error by {self._focus}",
                "The error of the group's own counts for every 100 members, without and with its sign; and "
                "the percent error of the total in the area where an average member lives.",
                {
                    "members": "Members",
                    "error_per_100": "Error per 100",
                    "net_per_100": "Net per 100",
                    "area_error_percent": "Area's error, %",
                },
                topic="equity",
                area=self._focus,
            )
        yield from self._table(
            "The largest group",
            "The share of areas in which the largest group's share moved by 5 points or less. The Census "
            "Bureau calls a size reliable at 0.95.",
            {"share_within_5_points": "Share that pass"},
            pl.col("area").is_in([self._focus, self._finest])
            & ((pl.col("size") == "populated") | (not self._is_sweep)),
            topic="largest_group",
        )
        caption = (
            "Theil's H is 0 if all areas have the same mix, and 1 if groups live wholly apart. An error above 0 "
            "makes them look further apart."
        )
        yield from self._table(
            "Segregation", caption, {"theil_h_true": "True H", "theil_h_error": "Error"}, topic="segregation", group=""
        )

    def worst(self) -> Iterator[Exhibit]:
        table = self._series.worst()
        numbers = {
            name.capitalize(): pl.Series(map(rounded, table[name])) for name in ("true", "released", "error", "percent")
        }
        shown = table.select(
            pl.col("panel").alias("epsilon" if self._is_sweep else "Area"), Method="method", Name="area", **numbers
        )
        yield Exhibit(
            "Largest errors of the total",
            f"The furthest off in {self._units}, and then in percent.",
            table,
            shown=_without_repeats(shown, 2),
            labels=sum(name in LABELS.values() for name in shown.columns),
        )

    def faults(self) -> Iterator[Exhibit]:
        caption = "The mean over areas, and the error of an area's own figure."
        yield from self._table(
            "Vacancy and household size", caption, {"true": "True", "mae": "MAE", "bias": "Bias"}, topic="housing"
        )
        rows = pl.col("value").max().over("group") > 0 if self._is_sweep else pl.lit(True)
        caption, columns = "The number of areas that show each.", {"true": "In truth", "released": "Released"}
        yield from self._table("Impossible results", caption, columns, rows, topic="faults")

    def tables(self) -> Iterator[Exhibit]:
        if not self._is_sweep:
            caption = (
                "L1 is the sum of a table's absolute errors in an average area. 1 - TVD is roughly the share of "
                f"{self._units} in the right cell."
            )
            yield from self._table(
                "Error of each table", caption, {"l1": "L1", "one_minus_tvd": "1 - TVD"}, topic="tables", size="all"
            )

    def _table(
        self, title: str, caption: str, columns: Mapping[str, str], rows: pl.Expr | None = None, **where: str
    ) -> Iterator[Exhibit]:
        """Yield a table of the metrics in `columns`, if any match `where`.

        It covers the kinds of area on show, unless `rows` filters otherwise. If they fit, methods go side by side.
        """
        found = self._figures.filter(pl.col("metric").is_in(list(columns)), **where)
        found = found.filter(pl.col("area").is_in(self._kinds) if rows is None else rows)
        if found.is_empty():
            return
        across = len(self._methods) > 1 and len(columns.keys() - SHARED) * len(self._methods) <= 6
        heading = pl.col("metric").replace_strict(columns) + (pl.lit(": ") + pl.col("method") if across else pl.lit(""))
        is_shared = pl.col("metric").is_in(SHARED)
        text = pl.Series([rounded(*pair) for pair in found.select("value", "standard_error").rows()])
        cells = found.with_columns(
            text=text, heading=pl.when(is_shared).then(pl.col("metric").replace_strict(columns)).otherwise(heading)
        )
        always = ["area", *ALWAYS_NAMED.get(where["topic"], [])]
        filled = (key for key in LABELS if key in found and (found[key].cast(pl.String) != "").any())
        varying = (key for key in filled if key in always or found[key].n_unique() > 1)
        index = [key for key in varying if not (across and key == "method")]
        by_metric = cells.sort(pl.col("metric").cast(pl.Enum(list(columns))), maintain_order=True)
        order = charts.distinct(by_metric["heading"])
        wide = cells.pivot("heading", index=index, values="text", aggregate_function="first").with_row_index("row")
        wide = wide.sort([pl.min("row").over(index[: at + 1]).alias(f"by{at}") for at in range(len(index))])
        shown = wide.select(*(_as_label(key).alias(LABELS[key]) for key in index), *(wide[name] for name in order))
        yield Exhibit(
            title, caption, found.drop("topic"), shown=_without_repeats(shown, len(index) - 1), labels=len(index)
        )


def _methods_across(unusual: pl.DataFrame) -> pl.DataFrame:
    return _across(unusual, "Released: " + pl.col("method"), []).drop("rank")


def _budgets_across(unusual: pl.DataFrame) -> pl.DataFrame:
    """Show only the first, the middle and the last budget, for lack of room. The saved figures have them all."""
    budgets = unusual["panel"].unique(maintain_order=True)
    chosen = budgets.gather([0, len(budgets) // 2, -1])
    rows = unusual.filter(pl.col("panel").is_in(chosen.implode())).rename({"method": "Method"})
    return _without_repeats(_across(rows, "Released at " + pl.col("panel"), ["Method"]), 3).drop("rank")


def _across(unusual: pl.DataFrame, heading: pl.Expr, labels: list[str]) -> pl.DataFrame:
    """Pivot to a row for each unusual count and each of the `labels`, with a column for each `heading`."""
    cells = unusual.select(
        "rank",
        pl.col("area").alias("Area"),
        pl.col("cell").alias("Cell"),
        *labels,
        pl.Series("Expected", [f"{value:,.1f}" for value in unusual["expected"]]),
        pl.Series("True", map(rounded, unusual["true"])),
        heading=heading,
        text=pl.Series(map(rounded, unusual["released"])),
    )
    return cells.pivot("heading", values="text").sort("rank", maintain_order=True)


def _as_label(key: str) -> pl.Expr:
    return pl.col(key).cast(pl.String).str.strip_suffix(".0") if key == "epsilon" else pl.col(key)


def _without_repeats(table: pl.DataFrame, columns: int) -> pl.DataFrame:
    """Blank each label in the first `columns` that repeats the one above it."""
    names = table.columns[:columns]
    changes = (
        pl.any_horizontal(pl.col(names[: at + 1]).ne_missing(pl.col(names[: at + 1]).shift())) for at in range(columns)
    )
    return table.with_columns(
        pl.when(change).then(name).alias(name) for name, change in zip(names, changes, strict=True)
    )
