"""The ledger's SQLite file: its formats, and one data set's entries within a transaction."""

import json
import sqlite3
import threading
import uuid
from collections.abc import Collection, Iterable, Iterator
from contextlib import closing, contextmanager
from datetime import UTC, datetime
from fractions import Fraction
from pathlib import Path
from typing import Any

from tallyveil.errors import InputError
from tallyveil.privacy.accounting import PrivacyLoss, PrivacyUnit, compose
from tallyveil.privacy.dataset import DataSet, is_near_copy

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
    (
        *(
            f"ALTER TABLE {table} ADD COLUMN {column} TEXT"
            for table in ("charges", "approvals", "allowances")
            for column in ("privacy_unit", "identifier")
        ),
        "CREATE TABLE sketches (dataset TEXT NOT NULL, digests TEXT NOT NULL, sketch TEXT NOT NULL)",
        "CREATE TABLE distinctions (dataset TEXT NOT NULL, other TEXT NOT NULL)",
        """CREATE TABLE editions (
            dataset TEXT NOT NULL, time TEXT NOT NULL, meaning TEXT NOT NULL, id TEXT NOT NULL,
            records TEXT NOT NULL, sketch TEXT NOT NULL)""",
        """CREATE TABLE protections (
            dataset TEXT NOT NULL, time TEXT NOT NULL, id TEXT PRIMARY KEY, folder TEXT NOT NULL,
            terms TEXT NOT NULL, withdrawn TEXT)""",
    ),
)
LEDGER_FORMAT = len(FORMATS)
BUDGET = "unit, amount, neighbours, delta, max_rows, privacy_unit, identifier"
TABLES = ("charges", "approvals", "allowances", "marks", "sketches", "distinctions", "editions", "protections")
NAME = "name:"  # how a fingerprint begins that is a name and not a digest

_one_at_a_time = threading.Lock()  # threads that wait on SQLite's own lock sleep, and take unfair turns


class LedgerError(InputError):
    """The ledger's file cannot be used. The message is for the curator, and not for analysts."""


class Entries:
    """One data set's rows, found by any of its fingerprints: its name and its digests. The file calls those marks.

    Only the code supplies the names of tables and columns, and every value is a bound parameter.
    """

    def __init__(self, database: sqlite3.Connection, dataset: DataSet) -> None:
        self.database, self.dataset = database, dataset
        named = self._named([dataset.name] if dataset.name else [])
        self._distinct = self._named(dataset.distinct_from) - named
        self._distinct |= self._where("distinctions", "other", "dataset", named)
        self._distinct |= self._where("distinctions", "dataset", "other", named)
        by_digest = self._where("marks", "dataset", "mark", dataset.digests) - self._distinct
        self.are_records_known, self._ids = bool(by_digest), named | by_digest
        self._by_digest_alone = by_digest - named

    def rows(self, table: str, columns: str, condition: str = "TRUE", *values: object) -> list[tuple[Any, ...]]:
        """The data set's rows that meet the condition, oldest first."""
        query = f"SELECT {columns} FROM {table} WHERE {_among('dataset', self._ids)} AND {condition} ORDER BY rowid"
        return self.database.execute(query, (*self._ids, *values)).fetchall()

    def read(self, table: str, columns: str) -> Iterator[tuple[Any, ...]]:
        """Each row as these columns, its budget and its time, oldest first."""
        width = columns.count(",") + 1
        for row in self.rows(table, f"{columns}, {BUDGET}, time"):
            yield *row[:width], _budget(*row[width:-1]), row[-1]

    def spent(self, *beside: PrivacyLoss, analyst: str | None = None) -> PrivacyLoss:
        """All charges, or one analyst's, composed with these budgets."""
        groups = self.database.execute(
            f"SELECT COUNT(*), {BUDGET} FROM charges WHERE {_among('dataset', self._ids)} "
            f"AND (? IS NULL OR analyst = ?) GROUP BY {BUDGET}",
            (*self._ids, analyst, analyst),
        ).fetchall()
        times = [group[0] for group in groups] + [1] * len(beside)
        return compose([*(_budget(*group[1:]) for group in groups), *beside], times)

    def add(self, table: str, budget: PrivacyLoss | None = None, **columns: str | None) -> None:
        row: dict[str, object] = {**columns, "dataset": self._joined(), "time": now()}
        if budget:
            row |= {name: str(getattr(budget, name)) for name in ("unit", "amount", "neighbours", "delta")}
            row["max_rows"] = budget.max_rows
            row["privacy_unit"], row["identifier"] = budget.protects or (None, None)
        self.database.execute(
            f"INSERT INTO {table} ({','.join(row)}) VALUES ({','.join('?' * len(row))})", [*row.values()]
        )

    def admit(self) -> None:
        """Note these records as the data set's, unless they are nearly those of another. Only a curator may call it."""
        if refusal := self.near_copy():
            raise InputError(refusal)
        own = self._joined()
        for other in self._distinct - self._where("distinctions", "other", "dataset", [own]):
            self.database.execute("INSERT INTO distinctions VALUES (?, ?)", (own, other))
        self.keep_sketch()

    def keep_sketch(self) -> None:
        if self._ids and not self._is_sketched() and self.dataset.sketch:
            row = (min(self._ids), " ".join(self.dataset.digests), json.dumps(self.dataset.sketch))
            self.database.execute("INSERT INTO sketches VALUES (?, ?, ?)", row)

    def _is_sketched(self) -> bool:
        return bool(self.rows("sketches", "1", "digests = ?", " ".join(self.dataset.digests)))

    def near_copy(self) -> str:
        """Why these records cannot be admitted, or nothing if they can.

        A digest joins two names only where an edited copy would have been refused. Otherwise one person's record
        would decide which account the public is shown.
        """
        if self._is_sketched() and not self._by_digest_alone:  # they were admitted before, and a sketch takes time
            return ""
        sketches = self.database.execute("SELECT dataset, sketch FROM sketches").fetchall()
        own = self.dataset.sketch if sketches else None
        near = {other for other, sketch in sketches if own and is_near_copy(own, json.loads(sketch))}
        unproven = {other for other in self._by_digest_alone - near if self.dataset.name and self._name_of(other)}
        if not (others := (near - self._ids - self._distinct) | unproven):
            return ""
        name = json.dumps(self._name_of(min(others)) or min(others), ensure_ascii=False)
        return (
            f"These records are {'' if min(others) in unproven else 'nearly '}those of the data set {name} in the "
            f"ledger, and what is published about the same people adds up. If they are the same people, set "
            f"dataset = {name} under [records]. If they are not, add {name} to the list distinct_from there. A survey "
            "takes those as `dataset=` and `distinct_from=`."
        )

    def _name_of(self, dataset: str) -> str:
        fingerprints = self._where("marks", "mark", "dataset", [dataset])
        return min((each.removeprefix(NAME) for each in fingerprints if each.startswith(NAME)), default="")

    def _named(self, names: Iterable[str]) -> set[str]:
        """The ids of the data sets with these names. One that has no name goes by its id."""
        fingerprints = [_fingerprint_of(name) for name in names]
        ids = [each.removeprefix(NAME) for each in fingerprints]
        return self._where("marks", "dataset", "mark", fingerprints) | self._where("marks", "dataset", "dataset", ids)

    def _where(self, table: str, wanted: str, column: str, values: Collection[str]) -> set[str]:
        query = f"SELECT {wanted} FROM {table} WHERE {_among(column, values)}"
        return {found for (found,) in self.database.execute(query, [*values])}

    def _joined(self) -> str:
        """The data set's id. Its fingerprints may show several known data sets to be one."""
        own, *others = sorted(self._ids) or [uuid.uuid4().hex]
        for table, column in (*((table, "dataset") for table in TABLES), ("distinctions", "other")):
            self.database.executemany(f"UPDATE {table} SET {column} = ? WHERE {column} = ?", [(own, o) for o in others])
        fingerprints = (
            [*self.dataset.digests, _fingerprint_of(self.dataset.name)] if self.dataset.name else self.dataset.digests
        )
        self.database.executemany("INSERT OR IGNORE INTO marks VALUES (?, ?)", [(each, own) for each in fingerprints])
        self._ids = {own}
        return own


@contextmanager
def transaction(path: Path, dataset: DataSet) -> Iterator[Entries]:
    """Lock the ledger for the block. Afterwards either all of its changes are on the disk, or none is."""
    try:
        with _one_at_a_time:
            path.parent.mkdir(parents=True, exist_ok=True)
            if not path.exists():
                path.touch(mode=0o600)  # digests of records are confidential
            with closing(sqlite3.connect(path, timeout=60, isolation_level=None)) as database:
                # Without these a power cut could undo the last charge. macOS needs the second.
                database.execute("PRAGMA synchronous = EXTRA")
                database.execute("PRAGMA fullfsync = ON")
                database.execute("BEGIN IMMEDIATE")
                _upgrade(database, path)
                yield Entries(database, dataset)
                database.execute("COMMIT")
    except (sqlite3.Error, OSError) as error:
        raise LedgerError(f"The ledger at {path} cannot be used: {error}.") from None


def now() -> str:
    return datetime.now(UTC).isoformat(timespec="seconds")


def _upgrade(database: sqlite3.Connection, path: Path) -> None:
    (version,) = database.execute("PRAGMA user_version").fetchone()
    if not 0 <= version <= LEDGER_FORMAT:
        raise LedgerError(f"The ledger at {path} is in format {version}. Upgrade tallyveil.")
    for number, changes in enumerate(FORMATS[version:], version + 1):
        for statement in (*changes, f"PRAGMA user_version = {number}"):
            database.execute(statement)


def _among(column: str, values: Collection[str]) -> str:
    return f"{column} IN ({','.join('?' * len(values))})"


def _fingerprint_of(name: str) -> str:
    return NAME + " ".join(name.casefold().split())


def _budget(
    unit: Any, amount: str, neighbours: Any, delta: str, max_rows: int | None, name: str | None, identifier: str | None
) -> PrivacyLoss:
    protects = None if name is None else PrivacyUnit(name, identifier)
    return PrivacyLoss(unit, Fraction(amount), neighbours, Fraction(delta), max_rows, protects)
