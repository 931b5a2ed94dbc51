"""HTML summaries, with which results display themselves in a notebook."""

from collections.abc import Mapping
from html import escape

import polars as pl

MOST_ROWS = 12


def summary_html(title: str, facts: Mapping[str, object], table: pl.DataFrame | None = None) -> str:
    """Render a heading, the facts that are not empty, and a few rows of a table. All text is escaped."""
    rows = (
        f'<tr><th>{escape(name)}</th><td style="text-align: left">{escape(str(fact))}</td></tr>'
        for name, fact in facts.items()
        if fact
    )
    with pl.Config(tbl_rows=MOST_ROWS, tbl_hide_dataframe_shape=True, tbl_hide_column_data_types=True):
        below = "" if table is None else table._repr_html_()
    return f"<p><strong>{escape(title)}</strong></p><table>{''.join(rows)}</table>{below}"
