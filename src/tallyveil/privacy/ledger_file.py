"""The ledger's SQLite file: its formats, and one data set's entries within a transaction."""

import sqlite3
import threading
import uuid
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from datetime import UTC, datetime
from fractions import Fraction
from pathlib import Path
from typing import Any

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
    (
        "ALTER TABLE charges ADD COLUMN analyst TEXT",  # null for a release
        "CREATE TABLE answers (charge TEXT PRIMARY KEY, noisy BLOB NOT NULL)",
        """CREATE TABLE allowances (
            dataset TEXT NOT NULL, time TEXT NOT NULL, analyst TEXT NOT NULL, token_digest TEXT,
            unit TEXT NOT NULL, amount TEXT NOT NULL, neighbours TEXT NOT NULL, delta TEXT NOT NULL)""",
        *(f"ALTER TABLE {table} ADD COLUMN max_rows INTEGER" for table in ("charges", "approvals", "allowances")),
    ),
)
LEDGER_FORMAT = len(FORMATS)
BUDGET = "unit, amount, neighbours, delta, max_rows"

_one_at_a_time = threading.Lock()  # threads that wait on SQLite's own lock sleep, and take unfair turns


class LedgerError(InputError):
    """The file cannot be used. The message is for its keeper."""


class Entries:
    """Those of every data set that has one of these marks. Table and column names come from the code alone."""

    def __init__(self, database: sqlite3.Connection, marks: Sequence[str]) -> None:
        self.database, self._marks = database, marks
        self._datasets = f"SELECT dataset FROM marks WHERE mark IN ({','.join('?' * len(marks))})"

    def read(self, table: str, columns: str) -> Iterator[tuple[Any, ...]]:
        """These columns, then the budget and the time, oldest first."""
        query = f"SELECT {columns}, {BUDGET}, time FROM {table} WHERE dataset IN ({self._datasets}) ORDER BY rowid"
        for *own, unit, amount, neighbours, delta, max_rows, time in self.database.execute(query, self._marks):
            yield *own, _budget(unit, amount, neighbours, delta, max_rows), time

    def spent(self, *beside: Budget, analyst: str | None = None) -> Budget:
        """All charges, or one analyst's, composed with these budgets."""
        groups = self.database.execute(
            f"SELECT COUNT(*), {BUDGET} FROM charges WHERE dataset IN ({self._datasets}) "
            f"AND (? IS NULL OR analyst = ?) GROUP BY {BUDGET}",
            (*self._marks, analyst, analyst),
        ).fetchall()
        times = [group[0] for group in groups] + [1] * len(beside)
        return compose([*(_budget(*group[1:]) for group in groups), *beside], times)

    def add(self, table: str, budget: Budget, **columns: str | None) -> None:
        row = {
            **columns,
            "dataset": self._joined(),
            "time": datetime.now(UTC).isoformat(timespec="seconds"),
            **{name: str(getattr(budget, name)) for name in ("unit", "amount", "neighbours", "delta")},
            "max_rows": budget.max_rows,
        }
        self.database.execute(
            f"INSERT INTO {table} ({','.join(row)}) VALUES ({','.join('?' * len(row))})", [*row.values()]
        )

    def _joined(self) -> str:
        """The marks may show several known data sets to be one."""
        known = {str(dataset) for (dataset,) in self.database.execute(self._datasets, self._marks)}
        name, *others = sorted(known) or [uuid.uuid4().hex]
        for table in ("charges", "approvals", "allowances", "marks"):
            self.database.executemany(f"UPDATE {table} SET dataset = ? WHERE dataset = ?", [(name, o) for o in others])
        self.database.executemany("INSERT OR IGNORE INTO marks VALUES (?, ?)", [(mark, name) for mark in self._marks])
        return name


@contextmanager
def transaction(path: Path, marks: Sequence[str]) -> Iterator[Entries]:
    """Nobody else reads or writes during the block. All of its changes are on the disk afterwards, or none."""
    try:
        with _one_at_a_time:
            path.parent.mkdir(parents=True, exist_ok=True)
            if not path.exists():
                path.touch(mode=0o600)  # digests of records are confidential
            with closing(sqlite3.connect(path, timeout=60, isolation_level=None)) as database:
                database.execute("PRAGMA synchronous = EXTRA")  # or a power cut could undo the last charge
                database.execute("BEGIN IMMEDIATE")
                _upgrade(database, path)
                yield Entries(database, marks)
                database.execute("COMMIT")
    except (sqlite3.Error, OSError) as error:
        raise LedgerError(f"The ledger at {path} cannot be used: {error}.") from None


def _upgrade(database: sqlite3.Connection, path: Path) -> None:
    (version,) = database.execute("PRAGMA user_version").fetchone()
    if not 0 <= version <= LEDGER_FORMAT:
        raise LedgerError(f"The ledger at {path} is in format {version}. Upgrade tallyveil.")
    for number, changes in enumerate(FORMATS[version:], version + 1):
        for statement in (*changes, f"PRAGMA user_version = {number}"):
            database.execute(statement)


def _budget(unit: Any, amount: str, neighbours: Any, delta: str, max_rows: int | None) -> Budget:
    return Budget(unit, Fraction(amount), neighbours, Fraction(delta), max_rows)
