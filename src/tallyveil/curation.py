"""What a data set has spent and published, what was approved for it, and who may query it."""

from dataclasses import replace
from functools import cached_property, partial
from os import PathLike
from pathlib import Path
from typing import Any, Literal, TypedDict

from tallyveil.disclosure.protection.history import History, terms_of_adopted
from tallyveil.errors import InputError
from tallyveil.files.reader import TableSource
from tallyveil.privacy.accounting import Budget, Guarantee, PrivacyLoss
from tallyveil.privacy.allowances import Allowances
from tallyveil.privacy.dataset import DataSet
from tallyveil.privacy.ledger import Accountant, Approval
from tallyveil.queries.menu import Menu
from tallyveil.records.identity import dataset_of, digests_of_rows, with_area_totals
from tallyveil.records.loading import Records, read_records, source_of
from tallyveil.releases.stored import protection_of, tables_file
from tallyveil.releases.study import Study
from tallyveil.study.public import PublicStudy, StudySource, load_study, records_of
from tallyveil.study.validation import require_among

LARGEST_SURVEY = 10_000_000


class AccountReport(TypedDict):
    """A data set's entries in the ledger. `total` is None if there are no charges, or they protect different units."""

    ledger: str
    charges: list[dict[str, Any]]
    total: Guarantee | None
    totals: list[dict[str, Any]]
    approvals: list[dict[str, Any]]
    analysts: list[dict[str, Any]]
    protections: list[dict[str, Any]]
    token: str | None  # a new analyst's, which is shown only once


class Ledger:
    """The record of what each data set has spent and published, what was approved, and who may query it.

    Every function that takes a ledger's path takes this too. Each method is given a `study`, whose records say which
    data set is meant, and returns that data set's account. Faulty input raises `InputError`, and changes nothing.

    Args:
        path: The ledger's file. By default it is `$TALLYVEIL_LEDGER`, or else one in the user's data folder.

    Examples:
        >>> study, ledger = tv.Study.example(), tv.Ledger("office.sqlite")
        >>> _ = ledger.approve(study, by="the board", budget=tv.Budget(rho=1))
        >>> _ = study.release("out", ledger=ledger)
        >>> ledger.show(study)["total"]["rho"]
        0.5
        >>> ledger.grant(study, "the health desk", tv.Budget(rho=0.1))["analysts"][0]["left"]
        0.1
    """

    def __init__(self, path: str | PathLike[str] | None = None) -> None:
        self.path = Accountant(path).path

    def show(self, study: StudySource) -> AccountReport:
        """List the charges, approvals, analysts and protected tables."""
        return _Dossier(self, study).report()

    def approve(self, study: StudySource, by: str, budget: Budget | None = None, note: str = "") -> AccountReport:
        """Record that `by` approved a total `budget`, by default the study's own. Anything beyond it is refused."""
        if not by.strip():
            raise InputError("An approval needs the name of whoever gave it.")
        dossier = _Dossier(self, study)
        dataset = _known_to_surveys(dossier.dataset, dossier.study, dossier.records, dossier.source)
        dossier.accountant.approve(dataset, Approval(by.strip(), note, dossier.loss(budget)))
        return dossier.report()

    def grant(self, study: StudySource, analyst: str, budget: Budget) -> AccountReport:
        """Set an `analyst`'s total `budget` for queries. The result has their `token`, if they had none."""
        dossier = _Dossier(self, study)
        allowances, loss = dossier.allowances, dossier.loss(budget)
        if loss.unit != allowances.cap.unit:
            raise InputError(f"The cap is {allowances.cap}. Give the allowance as {allowances.cap.unit} too.")
        return dossier.report(allowances.grant(_named(analyst), loss))

    def revoke(self, study: StudySource, analyst: str) -> AccountReport:
        """End an `analyst`'s token. What they have spent stays spent."""
        dossier = _Dossier(self, study)
        dossier.allowances.revoke(_named(analyst))
        return dossier.report()

    def withdraw(self, study: StudySource, tables: str | PathLike[str]) -> AccountReport:
        """Declare that the output of `protect` in the folder `tables` was never published, and so binds nothing."""
        dossier = _Dossier(self, study)
        dossier.history.withdraw(Path(tables))
        return dossier.report()

    def adopt(self, study: StudySource, tables: str | PathLike[str]) -> AccountReport:
        """Record the published output of `protect` in the folder `tables`, so that it binds later runs."""
        if not (file := tables_file(Path(tables))) or not (about := protection_of(file)):
            raise InputError(f"{tables} does not hold the output of protect.")
        dossier = _Dossier(self, study)
        with dossier.history.held():
            dossier.history.record(file.parent, file.parent, terms_of_adopted(about, dossier.study, dossier.source))
        return dossier.report()

    def __fspath__(self) -> str:
        return str(self.path)

    def __repr__(self) -> str:
        return f"Ledger({str(self.path)!r})"


def ledger(
    step: Literal["show", "approve", "grant", "revoke", "withdraw", "adopt"],
    study: StudySource,
    *,
    by: str = "",
    note: str = "",
    analyst: str = "",
    tables: str | PathLike[str] | None = None,
    epsilon: float | None = None,
    rho: float | None = None,
    delta: float | None = None,
    areas: TableSource | None = None,
    records: TableSource | None = None,
    ledger: str | PathLike[str] | None = None,
) -> AccountReport:
    """Call the method of `Ledger` that `step` names, as the command does.

    `epsilon`, `rho` and `delta` make its `Budget`, `areas` and `records` its `Study`, and `ledger` is the path.

    Raises:
        InputError: The step is unknown, lacks an argument that it needs, or is given one that it does not take.

    Examples:
        >>> tv.ledger("show", tv.Study.example())["charges"]
        []
    """
    require_among(step, ["show", "approve", "grant", "revoke", "withdraw", "adopt"], "something to do with the ledger")
    if by and step != "approve":
        raise InputError("An approval needs the name of whoever gave it, and nothing else does.")
    if analyst and step not in ("grant", "revoke"):
        raise InputError("To grant or revoke, name the analyst. Nothing else takes one.")
    if (step in ("withdraw", "adopt")) != bool(tables):
        raise InputError("To withdraw or adopt, give the tables' folder. Nothing else takes one.")
    book, study = Ledger(ledger), Study(study, areas=areas, records=records)
    budget = partial(Budget, epsilon=epsilon, rho=rho, delta=delta)
    match step:
        case "approve":
            return book.approve(study, by, None if (epsilon, rho, delta) == (None, None, None) else budget(), note)
        case "grant":
            return book.grant(study, analyst, budget())
        case "revoke":
            return book.revoke(study, analyst)
        case "withdraw" if tables:
            return book.withdraw(study, tables)
        case "adopt" if tables:
            return book.adopt(study, tables)
    return book.show(study)


class _Dossier:
    """All that one ledger holds on one study's data set."""

    def __init__(self, ledger: Ledger, study: StudySource) -> None:
        self.accountant, self.study, self.source = Accountant(ledger), load_study(study), records_of(study, None)
        self.records = read_records(self.study, self.source)
        self.dataset = dataset_of(self.study, self.records)
        self.history = History(self.accountant, with_area_totals(self.dataset, self.study, self.records))

    def loss(self, budget: Budget | None) -> PrivacyLoss:
        settings = self.study.settings
        loss = budget.loss(settings.privacy) if budget else PrivacyLoss.declared(settings.privacy)
        return loss.for_unit_of(settings)

    @cached_property
    def allowances(self) -> Allowances:
        return Allowances(self.accountant, self.dataset, Menu(self.study).cap)

    def report(self, token: str | None = None) -> AccountReport:
        account, path = self.accountant.account(self.dataset), self.accountant.path
        return {
            "ledger": str(path),
            "charges": [
                {"time": own.time, "purpose": own.purpose, "analyst": own.analyst, **own.budget.guarantee_with_unit()}
                for own in account.charges
            ],
            "total": account.total.guarantee() if account.total else None,
            "totals": [total.guarantee_with_unit() for total in account.totals],
            "approvals": [each.as_cited() | {"note": each.note} for each in account.approvals],
            "analysts": self.allowances.standings() if self.study.settings.queries and path.exists() else [],
            "protections": [
                {"time": run.time, "method": run.terms.method, "folder": run.folder} for run in self.history.runs()
            ],
            "token": token,
        }


def _named(analyst: str) -> str:
    if not analyst.strip():
        raise InputError("To grant or revoke, name the analyst.")
    return " ".join(analyst.split())


def _known_to_surveys(dataset: DataSet, study: PublicStudy, read: Records, source: TableSource | None) -> DataSet:
    """With the digest that `survey` knows the same file by, so that an approval binds it too."""
    dataset.require_name()
    if len(read.files) > 1 or read.every_row.sum() > LARGEST_SURVEY:
        return dataset
    rows = digests_of_rows(read.files[0] if read.files else source_of(study, source), list(study.settings.attributes))
    return replace(dataset, digests=[*dataset.digests, *rows])
