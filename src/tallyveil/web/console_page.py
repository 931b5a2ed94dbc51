"""The console as one self-contained HTML page."""

import secrets
from collections.abc import Callable
from typing import Any

lazy import vl_convert

from tallyveil.cores import in_threads
from tallyveil.report.pages import render_page
from tallyveil.version import __version__
from tallyveil.web.learn.coins import coins
from tallyveil.web.learn.country import country
from tallyveil.web.learn.puzzle import puzzle
from tallyveil.web.learn.town import town


def console_page(decide: dict[str, Any] | None) -> str:
    """Render the Learn screen, and also the Decide screen if `decide` holds its controls."""
    parts: dict[str, Callable[..., object]] = {
        "puzzle": puzzle,
        "vega": vl_convert.javascript_bundle,
        "country": country,
        "town": town,
        "coins": coins,
    }
    lessons = dict(zip(parts, in_threads(lambda name: parts[name](), parts), strict=True))
    content = {"vega": lessons.pop("vega"), "nonce": secrets.token_urlsafe(), "version": __version__}
    return render_page("console.html", {**content, "learn": lessons, "decide": decide}, "tallyveil.web")
