"""The record of what each data set has spent."""

import os
import sqlite3
import uuid
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from fractions import Fraction
from os import PathLike
from pathlib import Path
from typing import Any, NamedTuple

from platformdirs import user_data_path

from tallyveil.errors import InputError
from tallyveil.privacy.accounting import Budget, compose

# Each format's changes to the one before it.
FORMATS = (
    (
        """CREATE TABLE charges (
            id TEXT PRIMARY KEY, dataset TEXT NOT NULL, time TEXT NOT NULL, purpose TEXT NOT NULL,
            unit TEXT NOT NULL, amount TEXT NOT NULL, neighbours TEXT NOT NULL, delta TEXT NOT NULL)""",
        "CREATE TABLE marks (mark TEXT PRIMARY KEY, dataset TEXT NOT NULL)",
    ),
    (
        """CREATE TABLE approvals (
            dataset TEXT NOT NULL, time TEXT NOT NULL, approver TEXT NOT NULL, note TEXT NOT NULL,
            unit TEXT NOT NULL, amount TEXT NOT NULL, neighbours TEXT NOT NULL, delta TEXT NOT NULL)""",
    ),
)
LEDGER_FORMAT = len(FORMATS)


@dataclass(frozen=True)
class Charge:
    id: str
    purpose: str
    budget: Budget
    time: str = ""


@dataclass(frozen=True)
class Approval:
    """Of a total budget for a data set. The latest one holds."""

    by: str
    note: str
    budget: Budget
    time: str = ""

    def covers(self, charges: Sequence[Charge]) -> bool:
        """Charges of a kind that cannot be converted to the approved one are never covered."""
        total = compose([*(charge.budget for charge in charges), self.budget.part(Fraction(0))])
        return total.amount <= self.budget.amount and replace(total, amount=self.budget.amount) == self.budget

    def as_cited(self) -> dict[str, Any]:
        return {"by": self.by, "date": self.time[:10], **self.budget.guarantee()}


class Account(NamedTuple):
    charges: list[Charge]
    approval: Approval | None

    def as_stated(self) -> dict[str, Any]:
        total = compose([charge.budget for charge in self.charges]).guarantee()
        return {"releases": len(self.charges), "total": total, "approval": self.approval and self.approval.as_cited()}


class Ledger:
    """A data set is known by its *marks*: its name and its records' digests.

    Charges that share any mark belong together, so renaming, copying or editing a study resets nothing.
    """

    def __init__(self, path: str | PathLike[str] | None = None) -> None:
        self.path = Path(path or os.environ.get("TALLYVEIL_LEDGER") or user_data_path("tallyveil") / "ledger.sqlite")

    def charges(self, marks: Sequence[str]) -> list[Charge]:
        if not self.path.exists():
            return []
        with self._transaction() as database:
            return _charges(database, _datasets(database, marks))

    def approvals(self, marks: Sequence[str]) -> list[Approval]:
        if not self.path.exists():
            return []
        with self._transaction() as database:
            return _approvals(database, _datasets(database, marks))

    def approve(self, marks: Sequence[str], approval: Approval) -> None:
        with self._transaction() as database:
            dataset = _joined(database, marks, uuid.uuid4().hex)
            row = (dataset, _now(), approval.by, approval.note, *_stored(approval.budget))
            database.execute("INSERT INTO approvals VALUES (?, ?, ?, ?, ?, ?, ?, ?)", row)

    def charge(self, marks: Sequence[str], charge: Charge, *, again: bool) -> Account:
        """Record a charge, once however often it is presented, and return the data set's account."""
        with self._transaction() as database:
            datasets = _datasets(database, marks)
            earlier, approval = _charges(database, datasets), next(reversed(_approvals(database, datasets)), None)
            if any(other.id == charge.id for other in earlier):
                return Account(earlier, approval)
            if approval and not approval.covers([*earlier, charge]):
                raise InputError(_beyond(approval, compose([each.budget for each in (*earlier, charge)])))
            if earlier and not again:
                raise InputError(self._refusal(earlier, charge))
            row = (charge.id, _joined(database, marks, charge.id), _now(), charge.purpose, *_stored(charge.budget))
            database.execute("INSERT INTO charges VALUES (?, ?, ?, ?, ?, ?, ?, ?)", row)
            return Account(_charges(database, [charge.id]), approval)

    def _refusal(self, earlier: list[Charge], charge: Charge) -> str:
        total = compose([other.budget for other in (*earlier, charge)])
        return (
            f"This data set was already released on {earlier[-1].time[:10]} ({earlier[-1].purpose}), "
            f"says the ledger at {self.path}. Another release would bring its total to "
            f"{total.unit} {float(total.amount):.6g} ({total.neighbours} neighbours). "
            "To spend that, add --again. To experiment at no cost, use --seed. "
            "If that release was cut short, run it again with its own folder to finish it. "
            "If these are different people, give them their own name with [records] dataset.\n"
            "Nothing was released and no budget was spent."
        )

    @contextmanager
    def _transaction(self) -> Iterator[sqlite3.Connection]:
        try:
            self.path.parent.mkdir(parents=True, exist_ok=True)
            if not self.path.exists():
                self.path.touch(mode=0o600)  # digests of records are confidential
            with closing(sqlite3.connect(self.path, timeout=60, isolation_level=None)) as database:
                database.execute("BEGIN IMMEDIATE")  # so that two releases cannot both be the first
                self._prepare(database)
                yield database
                database.execute("COMMIT")
        except (sqlite3.Error, OSError) as error:
            raise InputError(f"The ledger at {self.path} cannot be used: {error}.") from None

    def _prepare(self, database: sqlite3.Connection) -> None:
        (version,) = database.execute("PRAGMA user_version").fetchone()
        if not 0 <= version <= LEDGER_FORMAT:
            raise InputError(f"The ledger at {self.path} is in format {version}. Upgrade tallyveil.")
        for number, changes in enumerate(FORMATS[version:], version + 1):
            for statement in (*changes, f"PRAGMA user_version = {number}"):
                database.execute(statement)


def _beyond(approval: Approval, total: Budget) -> str:
    allowed, wanted = (
        f"{each.unit} {float(each.amount):.10g} ({each.neighbours} neighbours)" for each in (approval.budget, total)
    )
    return (
        f"On {approval.time[:10]}, {approval.by} approved {allowed} in all for this data set. This would bring it to "
        f"{wanted}. Lower the budget, or record a new approval.\nNothing was released and no budget was spent."
    )


def _now() -> str:
    return datetime.now(UTC).isoformat(timespec="seconds")


def _stored(budget: Budget) -> tuple[str, str, str, str]:
    return budget.unit, str(budget.amount), budget.neighbours, str(budget.delta)


def _joined(database: sqlite3.Connection, marks: Sequence[str], name: str) -> str:
    """These marks may show two known data sets to be one, so all take a new name."""
    for dataset in _datasets(database, marks):
        for table in ("charges", "approvals", "marks"):
            database.execute(f"UPDATE {table} SET dataset = ? WHERE dataset = ?", (name, dataset))
    database.executemany("INSERT OR IGNORE INTO marks VALUES (?, ?)", [(mark, name) for mark in marks])
    return name


def _datasets(database: sqlite3.Connection, marks: Sequence[str]) -> list[str]:
    query = f"SELECT DISTINCT dataset FROM marks WHERE mark IN ({','.join('?' * len(marks))})"
    return [dataset for (dataset,) in database.execute(query, marks)]


def _charges(database: sqlite3.Connection, datasets: Sequence[str]) -> list[Charge]:
    return [Charge(*entry) for entry in _entries(database, "charges", "id, purpose", datasets)]


def _approvals(database: sqlite3.Connection, datasets: Sequence[str]) -> list[Approval]:
    return [Approval(*entry) for entry in _entries(database, "approvals", "approver, note", datasets)]


def _entries(
    database: sqlite3.Connection, table: str, texts: str, datasets: Sequence[str]
) -> Iterator[tuple[str, str, Budget, str]]:
    """Two columns of text, the budget and the time, oldest first."""
    rows = database.execute(
        f"SELECT {texts}, unit, amount, neighbours, delta, time FROM {table} "
        f"WHERE dataset IN ({','.join('?' * len(datasets))}) ORDER BY rowid",
        datasets,
    )
    for first, second, unit, amount, neighbours, delta, time in rows:
        yield first, second, Budget(unit, Fraction(amount), neighbours, Fraction(delta)), time
