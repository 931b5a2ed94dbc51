from typing import Annotated

from typer import Option

import tallyveil
from tallyveil.cli.common import JsonOption, PortOption, StudyArgument, print_json


def serve(
    study: StudyArgument,
    host: Annotated[
        str, Option(help="The address to listen on. Tokens are not encrypted, so put any other behind HTTPS.")
    ] = "127.0.0.1",
    port: PortOption = 8640,
    as_json: JsonOption = False,
) -> None:
    """Answer the study's [queries] over HTTP, for analysts with tokens."""

    def ready(address: str) -> None:
        if as_json:
            print_json({"address": address})
        else:
            print(f"Answering at {address}. Analysts can start at {address}/docs. Press Ctrl+C to stop.", flush=True)

    tallyveil.serve(study, host=host, port=port, ready=ready)
