"""The privacy console's server. It shows confidential figures, so it answers only its own page."""

import html
import secrets
import tempfile
import threading
import webbrowser
from collections.abc import Callable
from functools import partial
from os import PathLike
from pathlib import Path
from typing import Any

from fastapi import Depends, FastAPI, HTTPException, Request
from fastapi.responses import HTMLResponse, StreamingResponse

from tallyveil.errors import InputError, require_new
from tallyveil.files.reader import TableSource
from tallyveil.files.writer import write_text
from tallyveil.progress import progress_bar
from tallyveil.releases.plan import records_beside
from tallyveil.study.public import StudySource, load_study
from tallyveil.synthetic.region import write_region
from tallyveil.web.console_page import console_page
from tallyveil.web.decide import views
from tallyveil.web.decide.committee import Choice, ReleaseDesign
from tallyveil.web.decide.workshop import Workshop
from tallyveil.web.hosting import LOOPBACK, NO_TELEMETRY, listen, run
from tallyveil.web.jobs import Job, streamed

VIEWS = {view.__name__: view for view in (views.outcome, views.welfare, views.pinned, views.brief, views.study_file)}
HEADERS = {
    "Cache-Control": "no-store",
    "Content-Security-Policy": "frame-ancestors 'none'",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}


def console(
    study: StudySource | None = None,
    *,
    port: int = 0,
    browser: bool = True,
    export: str | PathLike[str] | None = None,
    stand_in: TableSource | None = None,
    ready: Callable[[str], object] = print,
    areas: TableSource | None = None,
    records: TableSource | None = None,
    progress: bool = False,
) -> None:
    """Serve the privacy console on this machine until interrupted.

    Its Learn screen teaches the trade between privacy and accuracy. Its Decide screen simulates a study at different
    budgets, and spends nothing.

    Args:
        study: A `Study`, or its path. The default is the demo's invented region.
        port: The port to listen on. 0 picks a free one.
        browser: Open the console in a browser.
        export: Only save the Learn screen as this new HTML file, which needs no server.
        stand_in: Public records, or "synthetic", to simulate on. The confidential records are then never opened.
        ready: Called with the console's address once it is listening. If this raises, the server stops.
        areas: The public list of areas, in place of the study's own.
        records: The confidential records, in place of the study's own.
        progress: Show progress on standard error.

    Raises:
        InputError: The port is not free, the study or its records are faulty, or the file to export exists.

    Examples:
        >>> import sys
        >>> tv.console(tv.Study.example(), browser=False, ready=sys.exit)  # stop as soon as it has started
        Traceback (most recent call last):
        SystemExit: http://127.0.0.1:.../?token=...
    """
    records = records_beside(study, records, stand_in)
    if export is not None and study is not None:
        raise InputError("An export holds Learn alone, and takes no study.")
    if study is None and any(each is not None for each in (stand_in, areas, records)):
        raise InputError("A stand-in, areas and records need a study.")
    if export is not None:
        require_new(Path(export))
        with progress_bar("Preparing", None, progress):
            page = console_page(None)
        write_text(Path(export), page, confidential=False)
        return
    listener, origin = listen(LOOPBACK, port)
    with listener, tempfile.TemporaryDirectory() as scratch:
        with progress_bar("Preparing", None, progress):
            if study is None:
                write_region(Path(scratch, "study"))
            workshop = Workshop(load_study(study or Path(scratch, "study"), areas), records, stand_in, study is None)
            page = console_page(views.controls(workshop) | {"is_first": study is not None})
        token = secrets.token_urlsafe(24)
        address = f"{origin}/?token={token}"

        def announce() -> None:
            ready(address)
            workshop.look_ahead(ReleaseDesign())
            if browser:
                threading.Thread(target=_open, args=(address, Path(scratch)), daemon=True).start()

        run(_application(workshop, page, token), listener, announce)


def _open(address: str, private: Path) -> None:
    """Open the browser through a private file. As a command's argument, the token would be visible to other users."""
    (file := private / "open.html").write_text(f'<meta http-equiv="refresh" content="0; url={html.escape(address)}">')
    webbrowser.open(file.as_uri())


def _application(workshop: Workshop, page: str, token: str) -> FastAPI:
    async def guard(request: Request) -> None:
        """The Host check stops DNS rebinding, and the Origin check stops cross-site requests."""
        host = request.headers.get("host", "")
        if host.partition(":")[0] not in (LOOPBACK, "localhost"):
            raise HTTPException(403, "Use the address that tallyveil printed.")
        if request.headers.get("origin", f"http://{host}") != f"http://{host}":
            raise HTTPException(403, "Only the console's own page may ask.")
        if not secrets.compare_digest(request.query_params.get("token", "").encode(), token.encode()):
            raise HTTPException(401, "Use the address that tallyveil printed, with its token.")

    app = FastAPI(openapi_url=None, dependencies=[Depends(guard)], telemetry=NO_TELEMETRY)

    @app.get("/")
    async def index() -> HTMLResponse:
        return HTMLResponse(page, headers=HEADERS)

    @app.post("/decide/{view}")
    async def decide(view: str, choice: Choice) -> StreamingResponse:
        if view not in VIEWS:
            raise HTTPException(404)
        work: Callable[[Job], dict[str, Any]] = partial(VIEWS[view], workshop, choice)
        return StreamingResponse(streamed(work), headers=HEADERS, media_type="application/x-ndjson")

    return app
