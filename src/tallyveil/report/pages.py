"""Self-contained HTML pages.

The pieces of a report: charts and tables, each with its figures to save.
"""

import io
import math
import re
from base64 import b64encode
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import polars as pl
from jinja2 import Environment, PackageLoader, StrictUndefined

from tallyveil.files.writer import write_csv
from tallyveil.report.charts import Spec, as_svg
from tallyveil.report.wording import figure, guarantee_in_words, percent, totals_in_words


@dataclass(frozen=True)
class Exhibit:
    """A chart if it has a `spec`, and otherwise the table `shown`."""

    title: str
    caption: str
    figures: pl.DataFrame
    spec: Spec | None = None
    shown: pl.DataFrame | None = None
    labels: int = 0  # how many of the first columns are text

    @property
    def image(self) -> str:
        """As an image, in which nothing can run."""
        return _address("image/svg+xml", as_svg(self.spec or {}).encode())

    @property
    def file_name(self) -> str:
        return re.sub(r"\W+", "-", self.title.lower(), flags=re.ASCII).strip("-") + ".csv"

    def download(self, notice: str) -> str:
        """Only the first row carries the notice, to keep the page small."""
        first = pl.when(pl.int_range(pl.len()) == 0).then(pl.lit(notice))
        file = io.BytesIO()
        write_csv(self.figures.with_columns(pl.col(pl.Float64).round_sig_figs(6), notice=first), file)
        return _address("text/csv;charset=utf-8", file.getvalue())


def table_exhibit(
    title: str, caption: str, figures: pl.DataFrame, headings: Mapping[str, str], labels: int, *, exactly: bool = False
) -> Exhibit:
    """These columns under these headings. Figures are rounded unless they are wanted `exactly`."""

    def text(value: object, at: int) -> str:
        if isinstance(value, bool):
            return "yes" if value else "no"
        if at >= labels and isinstance(value, int | float):
            return f"{value:,.15g}" if exactly else rounded(value)
        return "" if value is None else str(value)

    columns = {
        heading: [text(value, at) for value in figures[name]] for at, (name, heading) in enumerate(headings.items())
    }
    return Exhibit(title, caption, figures, shown=pl.DataFrame(columns), labels=labels)


def rounded(value: float | None, error: float | None = None) -> str:
    """To three figures or as a whole number, with its standard error if it has one."""
    if value is None or math.isnan(value):
        return ""
    if abs(value) >= 1e15:
        return f"{value:.3g}"
    decimals = 0 if value == round(value) and not error else min(4, max(0, 2 - math.floor(math.log10(abs(value) or 1))))
    text = f"{round(value, decimals) + 0.0:,.{decimals}f}"
    return f"{text} ± {error:,.{decimals}f}" if error else text


def _address(kind: str, content: bytes) -> str:
    return f"data:{kind};base64,{b64encode(content).decode()}"


def report_page(
    kind: str,
    title: str | None,
    notice: str,
    about: str,
    summary: Mapping[str, Sequence[str]],
    sections: Mapping[str, Sequence[Exhibit]],
    notes: Sequence[str],
) -> str:
    """Sentences under their headings, then sections of charts and tables, and then how it was all measured."""
    content = {"kind": kind, "title": title, "notice": notice, "about": about}
    return render_page("report.html", {**content, "summary": summary, "sections": sections, "notes": notes})


def render_page(template: str, content: Mapping[str, Any], package: str = "tallyveil.report") -> str:
    """Everything in `content` is escaped, so users' labels stay text."""
    environment = Environment(
        loader=PackageLoader(package),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters.update(
        figure=figure, percent=percent, in_words=guarantee_in_words, totals_in_words=totals_in_words
    )
    return environment.get_template(template).render(content)
