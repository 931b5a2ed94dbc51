"""The report that compares protections."""

from collections.abc import Iterator, Sequence

import polars as pl

from tallyveil.disclosure.attacks.attack_page import BASELINES, NO_PROOF, tables_in_words
from tallyveil.disclosure.tables.published import Published
from tallyveil.report import risk_charts
from tallyveil.report.pages import Exhibit, report_page, rounded, table_exhibit

UNPROTECTED, TRADITIONAL = "no protection", "traditional"
PANELS = {"everyone": "Everyone", "unlike": "People unlike their neighbours"}
NOTES = [
    "Each point is one simulated run. Only the runs with an epsilon are differentially private.",
    "Error is the sum of the published counts' absolute errors, per 100 that they count, averaged over the kinds of "
    "area. A hidden or merged count takes its value from the best fit to what is shown.",
]
PRIVATE_NOTES = [
    "topdown splits the budget as the study's [measure] does, or else evenly. planned is bayes, with a plan for each "
    "epsilon. Only these tables of theirs are attacked. A release also gives every cell, and `choose` attacks that.",
    "An exact total lies outside the guarantee, so epsilon promises less with exact totals than without. "
    "Those runs keep the same split.",
]


def comparison_page(published: Published, figures: pl.DataFrame, notice: str, notes: Sequence[str]) -> str:
    numbered = figures.with_columns(number=pl.when(pl.col("epsilon").is_null()).then(pl.int_range(pl.len())))
    points = pl.concat(
        numbered.select(
            "method",
            "family",
            "epsilon",
            "number",
            "error",
            panel=pl.lit(title),
            risk=f"{group}_confirmed_rate",
            no_tables=pl.col(f"{group}_no_tables_confirmed_rate").first(),
            modal=pl.col(f"{group}_modal_confirmed_rate").first(),
        )
        for group, title in PANELS.items()
    ).drop_nulls("risk")
    key = ", ".join(
        f"{number} {name}" for number, name in numbered.drop_nulls("number").select("number", "method").rows()
    )
    guides = "The grey lines are guesses: the modal one from unprotected tables, and one with no tables."
    trade = Exhibit(
        "Risk against error",
        "Lower left is better. "
        f"Along each line, epsilon is largest at the left. The numbered points are {key}. {guides}",
        points,
        risk_charts.risk_by_error(points),
    )
    budgets = Exhibit(
        "Confirmed re-identification against epsilon",
        f"The share of listed people who are linked to a record that has their true sensitive values. {guides}",
        points,
        risk_charts.risk_by_budget(points),
    )
    has_budgets = figures["epsilon"].is_not_null().any()
    sections = {
        "What does each protection leak, and cost?": [trade, budgets] if has_budgets else [trade],
        "Every run, beside the guesses": list(_tables(figures)),
    }
    summary = {"": list(in_short(figures))}
    notes = [*NOTES, *(PRIVATE_NOTES if has_budgets else ()), *notes, BASELINES, NO_PROOF]
    return report_page(
        "Protections compared",
        published.study.settings.title,
        notice,
        tables_in_words(published),
        summary,
        sections,
        notes,
    )


def _tables(figures: pl.DataFrame) -> Iterator[Exhibit]:
    for group, title in {**PANELS, "alone": "Those of them who are alone in what is known"}.items():
        headings = {
            "method": "Method",
            "epsilon": "epsilon",
            "error": "Error",
            f"{group}_confirmed_rate": "Confirmed, %",
            f"{group}_precision": "Precision, %",
            f"{group}_modal_precision": "Modal",
            f"{group}_proportional_precision": "Proportional",
            f"{group}_no_tables_precision": "No tables",
        }
        caption = "The last three columns are the precision of guesses, in percent."
        yield table_exhibit(
            title, caption, figures.with_columns(pl.col("epsilon").map_elements("{:g}".format, pl.String)), headings, 2
        )


def in_short(figures: pl.DataFrame) -> Iterator[str]:
    bare = figures.row(by_predicate=pl.col("family") == UNPROTECTED, named=True)
    for group, who in (("everyone", "all listed people"), ("unlike", "those unlike their neighbours")):
        if (rate := bare[f"{group}_confirmed_rate"]) is not None:
            yield (
                f"With no protection the attack confirms {rate:.1f}% of {who}. The modal guess confirms "
                f"{bare[f'{group}_modal_confirmed_rate']:.1f}%, and guessing with no tables "
                f"{bare[f'{group}_no_tables_confirmed_rate']:.1f}%."
            )
    halved = figures.filter(pl.col("unlike_confirmed_rate") < (bare["unlike_confirmed_rate"] or 0) / 2).sort("error")
    for kind, rows in (
        ("traditional method", halved.filter(pl.col("epsilon").is_null())),
        ("differentially private run", halved.drop_nulls("epsilon")),
    ):
        for row in rows.head(1).iter_rows(named=True):
            name = row["method"] + (f" at epsilon {row['epsilon']:g}" if row["epsilon"] else "")
            yield (
                f"The most accurate {kind} that halves the rate for people unlike their neighbours is {name}: "
                f"{row['unlike_confirmed_rate']:.1f}%, with an error of {rounded(row['error'])} per 100."
            )
