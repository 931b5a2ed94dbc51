"""The record of what each data set has spent."""

import os
import sqlite3
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass
from datetime import UTC, datetime
from fractions import Fraction
from os import PathLike
from pathlib import Path

from platformdirs import user_data_path

from tallyveil.errors import InputError
from tallyveil.privacy.accounting import Budget, compose

LEDGER_FORMAT = 1
TABLES = (
    """CREATE TABLE charges (
        id TEXT PRIMARY KEY, dataset TEXT NOT NULL, time TEXT NOT NULL, purpose TEXT NOT NULL,
        unit TEXT NOT NULL, amount TEXT NOT NULL, neighbours TEXT NOT NULL, delta TEXT NOT NULL)""",
    "CREATE TABLE marks (mark TEXT PRIMARY KEY, dataset TEXT NOT NULL)",
)


@dataclass(frozen=True)
class Charge:
    id: str
    purpose: str
    budget: Budget
    time: str = ""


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

    def charge(self, marks: Sequence[str], charge: Charge, *, again: bool) -> list[Charge]:
        """Record a charge, once however often it is presented, and return all of the data set's."""
        with self._transaction() as database:
            datasets = _datasets(database, marks)
            earlier = _charges(database, datasets)
            if any(other.id == charge.id for other in earlier):
                return earlier
            if earlier and not again:
                raise InputError(self._refusal(earlier, charge))
            # This charge may show two known data sets to be one, so all take its id as theirs.
            for dataset in datasets:
                database.execute("UPDATE charges SET dataset = ? WHERE dataset = ?", (charge.id, dataset))
                database.execute("UPDATE marks SET dataset = ? WHERE dataset = ?", (charge.id, dataset))
            database.executemany("INSERT OR IGNORE INTO marks VALUES (?, ?)", [(mark, charge.id) for mark in marks])
            budget, now = charge.budget, datetime.now(UTC).isoformat(timespec="seconds")
            spent = budget.unit, str(budget.amount), budget.neighbours, str(budget.delta)
            database.execute(
                "INSERT INTO charges VALUES (?, ?, ?, ?, ?, ?, ?, ?)",
                (charge.id, charge.id, now, charge.purpose, *spent),
            )
            return _charges(database, [charge.id])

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
        if version == 0:
            for statement in (*TABLES, f"PRAGMA user_version = {LEDGER_FORMAT}"):
                database.execute(statement)
        elif version != LEDGER_FORMAT:
            raise InputError(f"The ledger at {self.path} is in format {version}. Upgrade tallyveil.")


def _datasets(database: sqlite3.Connection, marks: Sequence[str]) -> list[str]:
    query = f"SELECT DISTINCT dataset FROM marks WHERE mark IN ({','.join('?' * len(marks))})"
    return [dataset for (dataset,) in database.execute(query, marks)]


def _charges(database: sqlite3.Connection, datasets: Sequence[str]) -> list[Charge]:
    rows = database.execute(
        "SELECT id, purpose, unit, amount, neighbours, delta, time FROM charges "
        f"WHERE dataset IN ({','.join('?' * len(datasets))}) ORDER BY rowid",
        datasets,
    )
    return [
        Charge(identifier, purpose, Budget(unit, Fraction(amount), neighbours, Fraction(delta)), time)
        for identifier, purpose, unit, amount, neighbours, delta, time in rows
    ]
