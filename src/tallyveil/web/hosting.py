"""Running an application, for the query server and the console alike."""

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

# FastAPI would hand requests and tracebacks to any exporter that the environment sets up.
NO_TELEMETRY = TelemetryConfig(tracing=False, metrics=False, logs=False, operation_spans=False, auto_configure=False)


def listen(host: str, port: int) -> tuple[socket.socket, str]:
    """The socket and its address. Port 0 is any free one."""
    is_v6 = ":" in host
    try:
        listener = socket.create_server((host, port), family=socket.AF_INET6 if is_v6 else socket.AF_INET)
    except (OSError, OverflowError) as error:
        raise InputError(f"Cannot listen on {host}, port {port}: {error}.") from None
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)  # or each reply waits 40 ms
    return listener, f"http://{f'[{host}]' if is_v6 else host}:{listener.getsockname()[1]}"


def run(app: FastAPI, listener: socket.socket, ready: Callable[[], object]) -> None:
    """Until it is interrupted. Requests are not logged, as an address may hold a token."""
    limited = RequestBodyLimitMiddleware(app, max_body_size=MOST_REQUEST_BYTES)
    config = uvicorn.Config(limited, log_level="warning", access_log=False, server_header=False, ws="none")
    gc.freeze()  # or each full collection walks every library, for a tenth of a second
    ready()
    uvicorn.Server(config).run([listener])
