from pathlib import Path
from typing import Annotated

from typer import Argument, Option, Typer

import tallyveil
from tallyveil.cli.common import DeltaOption, EpsilonOption, JsonOption, RhoOption, StudyArgument, print_json
from tallyveil.report.wording import figure, guarantee_in_words, totals_in_words
lazy from tallyveil.curation import AccountReport

app = Typer(
    no_args_is_help=True, rich_markup_mode=None, help="See what a data set has spent, and set what it may spend."
)
AnalystArgument = Annotated[str, Argument(help="The analyst's name.")]
TablesArgument = Annotated[Path, Argument(metavar="OUT", help="The folder that protect wrote.")]


@app.command()
def show(study: StudyArgument, as_json: JsonOption = False) -> None:
    """List the charges, approvals, analysts and protected tables of the study's data set."""
    _print(tallyveil.ledger("show", study), as_json)


@app.command()
def approve(
    study: StudyArgument,
    by: Annotated[str, Option(help="Who approved the budget. Each release's statement cites this.")],
    note: Annotated[str, Option(help="The evidence for the approval. It stays in the ledger.")] = "",
    epsilon: EpsilonOption = None,
    rho: RhoOption = None,
    delta: DeltaOption = None,
    as_json: JsonOption = False,
) -> None:
    """Record the total budget approved for the study's data set. The default is the study's own."""
    _print(tallyveil.ledger("approve", study, by=by, note=note, epsilon=epsilon, rho=rho, delta=delta), as_json)


@app.command()
def grant(
    study: StudyArgument,
    analyst: AnalystArgument,
    epsilon: EpsilonOption = None,
    rho: RhoOption = None,
    delta: DeltaOption = None,
    as_json: JsonOption = False,
) -> None:
    """Set an analyst's total allowance for queries. A new analyst's token is printed, this once."""
    _print(tallyveil.ledger("grant", study, analyst=analyst, epsilon=epsilon, rho=rho, delta=delta), as_json)


@app.command()
def revoke(study: StudyArgument, analyst: AnalystArgument, as_json: JsonOption = False) -> None:
    """End an analyst's token. What they have spent stays spent, and the next grant makes a new token."""
    _print(tallyveil.ledger("revoke", study, analyst=analyst), as_json)


@app.command()
def withdraw(study: StudyArgument, tables: TablesArgument, as_json: JsonOption = False) -> None:
    """Declare that a run of protect was never published, so that it no longer binds later runs."""
    _print(tallyveil.ledger("withdraw", study, tables=tables), as_json)


@app.command()
def adopt(study: StudyArgument, tables: TablesArgument, as_json: JsonOption = False) -> None:
    """Record a published run of protect that this ledger does not know, so that it binds later runs."""
    _print(tallyveil.ledger("adopt", study, tables=tables), as_json)


def _print(result: AccountReport, as_json: bool) -> None:
    if as_json:
        print_json(result)
        return
    for each in result["approvals"]:
        print(f"{each['date']}: {each['by']} approved {guarantee_in_words(each)}. {each['note']}".strip())
    for each in result["charges"]:
        asker = "" if each["analyst"] is None else f", for {each['analyst'] or 'the curator'}"
        print(f"{each['time'][:10]}: {guarantee_in_words(each)}, {each['purpose']}{asker}")
    for each in result["analysts"]:
        spent, allowance, left = (
            "unknown" if each[name] is None else figure(each[name]) for name in ("spent", "allowance", "left")
        )
        state = "is revoked" if each["is_revoked"] else f"can spend {left} more"
        print(f"{each['analyst']} has spent {each['unit']} = {spent} of {allowance}, and {state}.")
    for each in result["protections"]:
        print(f"{each['time'][:10]}: protected by {each['method']}, with no guarantee, to {each['folder']}")
    print(f"Spent in all: {totals_in_words(result['totals']) if result['totals'] else 'nothing'}.")
    if result["token"]:
        print(f"The analyst's token, which cannot be shown again: {result['token']}")
