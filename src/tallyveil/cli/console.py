from pathlib import Path
from typing import Annotated

from typer import Argument, Option

import tallyveil
from tallyveil.cli.common import JsonOption, PortOption, StandInOption, print_json


def console(
    study: Annotated[
        Path | None, Argument(metavar="[STUDY]", help="A study file or its folder. The default is the demo's.")
    ] = None,
    port: PortOption = 0,
    no_browser: Annotated[bool, Option("--no-browser", help="Print the address, and open no browser.")] = False,
    export: Annotated[Path | None, Option(help="Save the Learn screen as this HTML file, and stop.")] = None,
    stand_in: StandInOption = None,
    as_json: JsonOption = False,
) -> None:
    """Learn the trade between privacy and accuracy in a browser, and decide on a budget."""

    def ready(address: str) -> None:
        if as_json:
            print_json({"address": address})
        else:
            print(f"The console is at this address. Press Ctrl+C to stop it.\n{address}", flush=True)

    tallyveil.console(
        study, port=port, browser=not no_browser, export=export, stand_in=stand_in, ready=ready, progress=True
    )
    if export and as_json:
        print_json({"file": str(export)})
    elif export:
        print(f"Wrote {export}")
