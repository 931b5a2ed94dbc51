"""Hosting for the web applications of the query server and the console."""

import gc
import socket
from collections.abc import Callable

import uvicorn
from fastapi import FastAPI
from fastapi.telemetry import TelemetryConfig
from starlette.middleware.body_limit import RequestBodyLimitMiddleware

from tallyveil.errors import InputError

LOOPBACK = "127.0.0.1"
MOST_REQUEST_BYTES = 2**18

# Telemetry is off because FastAPI would hand requests and tracebacks to any exporter in the environment.
NO_TELEMETRY = TelemetryConfig(tracing=False, metrics=False, logs=False, operation_spans=False, auto_configure=False)


def listen(host: str, port: int) -> tuple[socket.socket, str]:
    """Open a listening socket, and return it with its URL. Port 0 picks a free port."""
    is_v6 = ":" in host
    try:
        listener = socket.create_server((host, port), family=socket.AF_INET6 if is_v6 else socket.AF_INET)
    except (OSError, OverflowError) as error:
        raise InputError(f"Cannot listen on {host}, port {port}: {error}.") from None
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)  # Nagle's algorithm delays each reply by 40 ms
    return listener, f"http://{f'[{host}]' if is_v6 else host}:{listener.getsockname()[1]}"


def run(app: FastAPI, listener: socket.socket, ready: Callable[[], object]) -> None:
    """Serve until interrupted. Requests are not logged, because a URL may hold a token."""
    limited = RequestBodyLimitMiddleware(app, max_body_size=MOST_REQUEST_BYTES)
    config = uvicorn.Config(limited, log_level="warning", access_log=False, server_header=False, ws="none")
    gc.freeze()  # otherwise each full garbage collection spends 0.1 s on the libraries' objects
    try:
        ready()
        uvicorn.Server(config).run([listener])
    finally:
        gc.unfreeze()
