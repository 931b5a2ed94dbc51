"""What a data set has spent, what was approved for it, and who may query it."""

from os import PathLike
from typing import Any

from tallyveil.answering.menu import Menu
from tallyveil.errors import refuse_any
from tallyveil.privacy.accounting import Budget, budget_of
from tallyveil.privacy.allowances import Allowances
from tallyveil.privacy.ledger import Approval, Ledger
from tallyveil.records.identity import marks, marks_of_rows
from tallyveil.records.read import read_records
from tallyveil.study.document import StudySource
from tallyveil.study.reader import TableSource
from tallyveil.study.references import require_among
from tallyveil.study.study import load_study

LARGEST_SURVEY = 10_000_000


def ledger(
    step: str,
    study: StudySource,
    *,
    by: str = "",
    note: str = "",
    analyst: str = "",
    epsilon: float | None = None,
    rho: float | None = None,
    delta: float | None = None,
    areas: "TableSource | None" = None,
    records: "TableSource | None" = None,
    ledger: str | PathLike[str] | None = None,
) -> dict[str, Any]:
    """Take a `step`, and return the data set's account.

    "show" changes nothing. "approve" records that `by` approved a total budget, by default the study's own, and
    anything beyond it is then refused. "grant" sets an `analyst`'s allowance, and gives a `token` if they have none.
    "revoke" ends that token.
    """
    require_among(step, ["show", "approve", "grant", "revoke"], "something to do with the ledger")
    by, analyst, is_for_analyst = by.strip(), " ".join(analyst.split()), step in ("grant", "revoke")
    refuse_any(
        {
            "An approval needs the name of whoever gave it, and nothing else does.": (step == "approve") != bool(by),
            "To grant or revoke, name the analyst. Nothing else takes one.": is_for_analyst != bool(analyst),
        }
    )
    loaded, book = load_study(study, areas), Ledger(ledger)
    cap = Menu(loaded).cap if is_for_analyst or loaded.settings.queries else None
    read = read_records(loaded, records)
    own, privacy, token = marks(loaded, read), loaded.settings.privacy, None
    is_given = step == "grant" or (epsilon, rho, delta) != (None, None, None)
    unit_of_privacy = {"neighbours": privacy.neighbours, "max_rows": privacy.max_rows}
    given = budget_of(epsilon=epsilon, rho=rho, delta=delta, **unit_of_privacy) if is_given else None
    allowances = Allowances(book, own, cap) if cap else None
    if step == "approve":
        if len(read.files) <= 1 and read.every_row.sum() <= LARGEST_SURVEY:  # so that it binds `survey` too
            own += marks_of_rows(read.files[0] if records is None else records, list(loaded.settings.attributes))
        book.approve(own, Approval(by, note, given or Budget.declared(privacy)))
    elif step == "grant" and allowances and given:
        unit = allowances.cap.unit
        refuse_any({f"The cap is {allowances.cap}. Give the allowance as {unit} too.": given.unit != unit})
        token = allowances.grant(analyst, given)
    elif step == "revoke" and allowances:
        allowances.revoke(analyst)
    account = book.account(own)
    return {
        "ledger": str(book.path),
        "charges": [
            {"time": each.time, "purpose": each.purpose, "analyst": each.analyst, **each.budget.guarantee()}
            for each in account.charges
        ],
        "total": account.as_stated()["total"],
        "approvals": [each.as_cited() | {"note": each.note} for each in account.approvals],
        "analysts": allowances.standings() if allowances and book.path.exists() else [],
        "token": token,
    }
