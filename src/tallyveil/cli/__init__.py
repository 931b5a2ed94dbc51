"""The command line. Each command has a module that declares its options, calls the Python function and prints."""

import atexit
import gc
import io
import logging
import sys
from typing import Annotated

import typer

from tallyveil.cli import (
    attack,
    audit,
    budget,
    check,
    choose,
    compare,
    console,
    demo,
    districts,
    evaluate,
    export,
    import_census,
    init,
    ledger,
    matrix,
    plan,
    protect,
    query,
    release,
    serve,
    survey,
    synth,
    tabulate,
)
from tallyveil.cli.common import WARNINGS
from tallyveil.errors import InputError, with_flags
from tallyveil.version import __version__

# Typer's pretty tracebacks are off because they show local variables, which could hold records or the key.
app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False, rich_markup_mode=None)
for command in (
    demo.demo,
    init.init,
    check.check,
    budget.budget,
    plan.plan,
    release.release,
    tabulate.tabulate,
    districts.districts,
    evaluate.evaluate,
    attack.attack,
    audit.audit,
    protect.protect,
    compare.compare,
    matrix.matrix,
    query.query,
    serve.serve,
    console.console,
    synth.synth,
):
    app.command()(command)
app.command("import")(import_census.import_census)
app.command()(export.export)
app.add_typer(choose.app, name="choose")
app.add_typer(ledger.app, name="ledger")
app.add_typer(survey.app, name="survey")


def _print_version(wanted: bool) -> None:
    if wanted:
        print(__version__)
        raise typer.Exit


@app.callback()
def options(
    context: typer.Context,
    version: Annotated[bool, typer.Option("--version", callback=_print_version, help="Print the version.")] = False,
) -> None:
    """Publish small-area statistics under differential privacy."""
    logger = logging.getLogger("tallyveil")
    logger.addHandler(WARNINGS)
    context.call_on_close(lambda: logger.removeHandler(WARNINGS))


def main() -> None:
    # Numba and Polars make many long-lived objects on import. Garbage collection wastes time on them, most at exit.
    gc.set_threshold(200_000)
    atexit.register(gc.freeze)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # a name that the terminal cannot show is no reason to fail
    try:
        app(prog_name="tallyveil")
    except InputError as error:
        print(with_flags(str(error)), file=sys.stderr)
        sys.exit(2)
    except UnicodeEncodeError as error:
        print(f"{error.object!a} is not UTF-8 text.", file=sys.stderr)
        sys.exit(2)
    except OSError as error:
        print(error, *getattr(error, "__notes__", ()), sep="\n", file=sys.stderr)
        sys.exit(1)
