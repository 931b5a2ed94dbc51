"""The query server: analysts ask over HTTP, each with a token."""

import sys
from collections.abc import Callable
from fractions import Fraction
from os import PathLike
from typing import Annotated, Any

import numpy as np
from fastapi import Depends, FastAPI, HTTPException, Request
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse
from fastapi.security import HTTPAuthorizationCredentials, HTTPBearer
from fastapi_offline import FastAPIOffline

from tallyveil.errors import InputError, with_flags
from tallyveil.files.reader import TableSource
from tallyveil.privacy.allowances import BudgetError
from tallyveil.privacy.database import LedgerError
from tallyveil.privacy.mechanism import with_noise
from tallyveil.privacy.noise import Noise
from tallyveil.queries.query_plan import Question, validation_message
from tallyveil.queries.session import Session, query_desk
from tallyveil.study.public import StudySource
from tallyveil.version import __version__
from tallyveil.web.hosting import LOOPBACK, NO_TELEMETRY, listen, run

ABOUT = """Differentially private counts, sums and means. Press **Authorize** and give the token from the data's keeper.
Read the menu, get a quote, and then ask. A question that has been answered before costs nothing."""
REFUSALS: dict[int | str, dict[str, Any]] = {
    401: {"description": "The token is missing, unknown or revoked."},
    422: {"description": "The question is malformed, or not on the menu."},
}


def serve(
    study: StudySource,
    *,
    host: str = LOOPBACK,
    port: int = 8640,
    ready: Callable[[str], object] = print,
    areas: TableSource | None = None,
    records: TableSource | None = None,
    ledger: str | PathLike[str] | None = None,
) -> None:
    """Answer the study's `[queries]` over HTTP until interrupted, for analysts who hold tokens from `Ledger.grant`.

    Args:
        study: A `Study`, or its path.
        host: The address to listen on. Tokens are not encrypted, so put any but the loopback behind an HTTPS proxy.
        port: The port to listen on. 0 picks a free one.
        ready: Called with the server's address once it is listening. If this raises, the server stops.
        areas: The public list of areas, in place of the study's own.
        records: The confidential records, in place of the study's own.
        ledger: The ledger's file, in place of the default one.

    Raises:
        InputError: The port is not free, the study has no valid `[queries]`, or the records or the ledger are faulty.

    Examples:
        >>> import sys
        >>> tv.serve(tv.Study.example(), port=0, ready=sys.exit)  # stop as soon as it has started
        Traceback (most recent call last):
        SystemExit: http://127.0.0.1:...
    """
    listener, address = listen(host, port)
    with listener:
        session = query_desk(study, areas=areas, records=records, ledger=ledger)
        session.allowances.standings()  # fail now if the ledger cannot be used
        with_noise([np.zeros(1, np.int64)], [Noise.geometric(Fraction(1))], bytes(32))  # preloads the samplers
        run(_application(session), listener, lambda: ready(address))


def _application(session: Session) -> FastAPI:
    app = FastAPIOffline(
        title="tallyveil queries", description=ABOUT, version=__version__, redoc_url=None, telemetry=NO_TELEMETRY
    )

    def holder(credentials: Annotated[HTTPAuthorizationCredentials, Depends(HTTPBearer())]) -> str:
        if name := session.allowances.holder(credentials.credentials):
            return name
        raise HTTPException(401, "The token is unknown or revoked.", {"WWW-Authenticate": "Bearer"})

    @app.get("/menu", dependencies=[Depends(holder)], responses={401: REFUSALS[401]})
    def menu() -> dict[str, Any]:
        """What may be asked."""
        return session.menu.as_shown()

    @app.get("/account", responses={401: REFUSALS[401]})
    def account(analyst: Annotated[str, Depends(holder)]) -> dict[str, Any]:
        """Your allowance, what you have spent, and what is left under it and the cap."""
        return session.allowances.standing(analyst)

    @app.post("/quote", responses=REFUSALS)
    def quote(question: Question, analyst: Annotated[str, Depends(holder)]) -> dict[str, Any]:
        """The cost and the standard error, from public facts. It spends nothing."""
        return dict(session.quote(analyst, **dict(question)))

    @app.post("/query", responses={**REFUSALS, 403: {"description": "Too little budget is left."}})
    def query(question: Question, analyst: Annotated[str, Depends(holder)]) -> JSONResponse:
        """Spend, and get the answer with 95% intervals. If no reply comes, ask again: you are charged once."""
        return JSONResponse(session.ask(analyst, **dict(question)).as_json())

    @app.exception_handler(RequestValidationError)
    def malformed(_: Request, error: RequestValidationError) -> JSONResponse:
        return _refusal(422, validation_message(error.errors()[0]))

    @app.exception_handler(InputError)
    def refused(_: Request, error: InputError) -> JSONResponse:
        if isinstance(error, LedgerError):
            print(with_flags(str(error)), file=sys.stderr)
            return _refusal(503, "The ledger cannot be used just now. Tell the data's keeper.")
        return _refusal(403 if isinstance(error, BudgetError) else 422, str(error))

    return app


def _refusal(status: int, cause: str) -> JSONResponse:
    # The cause may quote the request, and JSON can hold a lone surrogate, which UTF-8 cannot encode.
    return JSONResponse({"detail": cause.encode(errors="replace").decode()}, status)
