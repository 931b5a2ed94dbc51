"""What a data set has spent, and what was approved for it."""

from os import PathLike
from typing import Any

from tallyveil.errors import InputError
from tallyveil.privacy.accounting import Budget, budget_of, compose
from tallyveil.privacy.ledger import Approval, Ledger
from tallyveil.records.identity import marks
from tallyveil.records.read import read_records
from tallyveil.study.document import StudySource
from tallyveil.study.reader import TableSource
from tallyveil.study.references import require_among
from tallyveil.study.study import load_study


def ledger(
    step: str,
    study: StudySource,
    *,
    by: str = "",
    note: str = "",
    epsilon: float | None = None,
    rho: float | None = None,
    delta: float | None = None,
    areas: "TableSource | None" = None,
    records: "TableSource | None" = None,
    ledger: str | PathLike[str] | None = None,
) -> dict[str, Any]:
    """`step` is "show", or "approve": record that `by` approved a total budget, by default the study's own.

    From then on, anything that would take the data set past that total is refused.
    """
    require_among(step, ["show", "approve"], "something to do with the ledger")
    if (step == "approve") != bool(by.strip()):
        raise InputError("An approval needs the name of whoever gave it, and nothing else does.")
    loaded, book = load_study(study, areas), Ledger(ledger)
    own, privacy = marks(loaded, read_records(loaded, records)), loaded.settings.privacy
    if step == "approve":
        is_given = (epsilon, rho, delta) != (None, None, None)
        budget = (
            budget_of(epsilon=epsilon, rho=rho, delta=delta, neighbours=privacy.neighbours)
            if is_given
            else Budget.declared(privacy)
        )
        book.approve(own, Approval(by.strip(), note, budget))
    charges = book.charges(own)
    return {
        "ledger": str(book.path),
        "charges": [{"time": each.time, "purpose": each.purpose, **each.budget.guarantee()} for each in charges],
        "total": compose([each.budget for each in charges]).guarantee() if charges else None,
        "approvals": [each.as_cited() | {"note": each.note} for each in book.approvals(own)],
    }
