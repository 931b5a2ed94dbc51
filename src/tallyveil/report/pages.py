"""Self-contained HTML pages."""

from collections.abc import Mapping
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined

from tallyveil.report.wording import figure, guarantee_in_words, percent


def render_page(template: str, content: Mapping[str, Any]) -> str:
    """Everything in `content` is escaped, so users' labels stay text."""
    environment = Environment(
        loader=PackageLoader("tallyveil.report"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters.update(figure=figure, percent=percent, in_words=guarantee_in_words)
    return environment.get_template(template).render(content)
