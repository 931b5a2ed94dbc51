"""Self-contained HTML pages, and the charts and tables that reports are made of."""

import io
import math
import re
from base64 import b64encode
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any

import polars as pl
from jinja2 import Environment, PackageLoader, StrictUndefined

from tallyveil.errors import with_flags
from tallyveil.files.writer import write_csv
from tallyveil.report.charts import Spec, as_svg
from tallyveil.report.wording import figure, guarantee_in_words, percent, totals_in_words


@dataclass(frozen=True)
class Exhibit:
    """A chart if it has a `spec`, and otherwise the table `shown`. A reader can save its `figures` as CSV."""

    title: str
    caption: str
    figures: pl.DataFrame
    spec: Spec | None = None
    shown: pl.DataFrame | None = None
    labels: int = 0  # how many of the first columns are text

    @property
    def image(self) -> str:
        """The chart as a data URL. It goes in an `img` element, where no script in an SVG can run."""
        return _data_url("image/svg+xml", as_svg(self.spec or {}).encode())

    @property
    def file_name(self) -> str:
        return re.sub(r"\W+", "-", self.title.lower(), flags=re.ASCII).strip("-") + ".csv"

    def download(self, notice: str) -> str:
        """Return the figures as a CSV data URL. Only the first row carries the notice, to keep the page small."""
        first = pl.when(pl.int_range(pl.len()) == 0).then(pl.lit(notice))
        file = io.BytesIO()
        write_csv(self.figures.with_columns(pl.col(pl.Float64).round_sig_figs(6), notice=first), file)
        return _data_url("text/csv;charset=utf-8", file.getvalue())


def table_exhibit(
    title: str, caption: str, figures: pl.DataFrame, headings: Mapping[str, str], labels: int, *, exactly: bool = False
) -> Exhibit:
    """Show the columns in `headings`. The first `labels` are text, and the rest are rounded unless `exactly`."""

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
    """Format to three significant figures or as a whole number, with the standard `error` if there is one."""
    if value is None or math.isnan(value):
        return ""
    if abs(value) >= 1e15:
        return f"{value:.3g}"
    decimals = 0 if value == round(value) and not error else min(4, max(0, 2 - math.floor(math.log10(abs(value) or 1))))
    text = f"{round(value, decimals) + 0.0:,.{decimals}f}"
    return f"{text} ± {error:,.{decimals}f}" if error else text


def _data_url(kind: str, content: bytes) -> str:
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
    """Render a report: the summary's sentences, the sections of exhibits, and notes on how it was measured."""
    summary = {heading: list(map(with_flags, sentences)) for heading, sentences in summary.items()}
    notes = list(map(with_flags, notes))
    content = {"kind": kind, "title": title, "notice": notice, "about": about}
    return render_page("report.html", {**content, "summary": summary, "sections": sections, "notes": notes})


def render_page(template: str, content: Mapping[str, Any], package: str = "tallyveil.report") -> str:
    """Render a template. Everything in `content` is escaped, so users' labels cannot become markup."""
    return _environment(package).get_template(template).render(content)


@cache  # it keeps the compiled templates
def _environment(package: str) -> Environment:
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
    return environment
