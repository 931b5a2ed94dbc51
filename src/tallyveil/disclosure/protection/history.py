"""The record of what `protect` has published from a data set, and the terms that it sets for every later run.

A later run is allowed only if all the runs together reveal no more than a single run of all their tables would.
"""

import json
import re
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass, replace
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

from filelock import FileLock

from tallyveil.disclosure.protection.earlier import EarlierRun, UnsafeBesideEarlierError
from tallyveil.disclosure.protection.suppression import Suppress
from tallyveil.disclosure.tables.entries import PublisherRules
from tallyveil.disclosure.tables.parsing import read_published
from tallyveil.errors import InputError, writing
from tallyveil.files.layout import LAYOUT, TABLES
from tallyveil.files.publishing import published_whole
from tallyveil.files.reader import TableSource
from tallyveil.privacy.database import now, transaction
from tallyveil.privacy.dataset import DataSet
from tallyveil.privacy.ledger import Accountant
from tallyveil.records.units import columns_used, digest_of_columns
from tallyveil.study.public import PublicStudy, load_study

OTHER_KEYS = (
    "Its records get other keys, so the two could be averaged. Use the same secret key, and a file with the same "
    "columns or the same [records] key."
)
OTHER_BASIS = {
    "cell-key": OTHER_KEYS,
    "random-round": OTHER_KEYS,
    "merge": "Its areas or merged categories differ, so the two could be differenced. Publish the same kinds of area.",
    "controlled-round": "It rounds the records another way, which would narrow the ranges. Only a repeat is safe.",
}
OTHER_SWAPS = "It swaps other households, and the differences would show which. Use the same study and secret key."


@dataclass(frozen=True)
class RunTerms:
    """What a later run must keep to. The ledger stores it as JSON under these field names."""

    method: str
    settings: dict[str, Any]
    identifier: str | None
    exact: list[str]  # the invariants, as table@level
    columns: list[str]
    records: str | None  # a digest of those columns
    basis: str | None = None  # see `Protected.basis`
    is_adopted: bool = False


class RecordedRun(NamedTuple):
    id: str
    time: str
    folder: str
    terms: RunTerms

    def in_words(self) -> str:
        return f"on {self.time[:10]} ({self.terms.method}, to {self.folder})"


class History:
    """The runs are listed in the ledger, and a copy of each one's tables is kept beside it."""

    def __init__(self, ledger: Accountant, dataset: DataSet) -> None:
        """`dataset` should come from `with_area_totals`, so that a near copy of the records is recognised."""
        self._ledger, self._dataset = ledger, dataset
        self._copies = ledger.path.with_name(f"{ledger.path.stem}-published")

    def runs(self) -> list[RecordedRun]:
        if not self._ledger.path.exists():
            return []
        with transaction(self._ledger.path, self._dataset) as entries:
            rows = entries.rows("protections", "id, time, folder, terms", "withdrawn IS NULL")
        return [RecordedRun(name, time, folder, RunTerms(**json.loads(terms))) for name, time, folder, terms in rows]

    @contextmanager
    def held(self) -> Iterator[list[RecordedRun]]:
        """Lock the history and yield the runs so far. Without the lock, concurrent runs would not see each other."""
        with writing(self._copies):
            self._copies.mkdir(mode=0o700, exist_ok=True)
        with FileLock(self._copies / "lock"):
            if refusal := self._ledger.near_copy(self._dataset):
                raise InputError(refusal)
            runs = self.runs()
            try:
                yield runs
            except UnsafeBesideEarlierError as error:
                raise InputError(
                    f"This run is not safe beside the tables of the same data set that were protected "
                    f"{' and '.join(run.in_words() for run in runs[-3:])}. {error}\n"
                    "Nothing was written. If those tables were never published, take them off the record with "
                    "`tallyveil ledger withdraw`. To try methods without a record, use `seed=`."
                ) from None

    def tables_of(self, run: RecordedRun) -> EarlierRun:
        copy = self._copies / run.id
        try:
            return EarlierRun(
                read_published(copy / TABLES, load_study(copy / LAYOUT), PublisherRules()), run.terms.is_adopted
            )
        except InputError:
            raise UnsafeBesideEarlierError(
                f"Their copy in {copy} is missing or damaged. Put the files of {run.folder} there."
            ) from None

    def record(self, files: Path, folder: Path, terms: RunTerms) -> None:
        """Record a run. Call it before `files` is published as `folder`, so that nothing is public without a record."""
        name = uuid.uuid4().hex
        with published_whole(self._copies / name, private=True) as staging:
            for file in files.iterdir():
                shutil.copyfile(file, staging / file.name)
        with transaction(self._ledger.path, self._dataset) as entries:
            entries.admit()
            entries.add("protections", id=name, folder=str(folder.resolve()), terms=json.dumps(asdict(terms)))

    def withdraw(self, folder: Path) -> None:
        """Withdraw the latest run that went to this folder. The folder itself need no longer exist."""
        runs, path = self.runs(), folder.resolve()
        if not (own := [run for run in runs if path in (Path(run.folder), Path(run.folder).parent)]):
            listed = "; ".join(run.in_words() for run in runs) or "none"
            raise InputError(f"No run of protect on this data set went to {path}. Those on record: {listed}.")
        with transaction(self._ledger.path, self._dataset) as entries:
            entries.database.execute("UPDATE protections SET withdrawn = ? WHERE id = ?", (now(), own[-1].id))


def terms_beside(
    earlier: list[RecordedRun], study: PublicStudy, source: TableSource | None, method: str, settings: dict[str, Any]
) -> RunTerms:
    """Return this run's terms, or refuse the run if they differ from those of an earlier one."""
    digest = cache(lambda *columns: digest_of_columns(study, source, columns))
    identifier, columns = study.settings.records.identifier, columns_used(study)
    exact = sorted({f"{'*'.join(sorted(study.schema.table(r.table).crossed))}@{r.level}" for r in study.settings.exact})
    plain = json.loads(json.dumps(settings))  # Compare the settings in the form that the ledger gives back.
    own = RunTerms(method, plain, identifier and identifier.casefold(), exact, columns, digest(*columns))
    for theirs in (run.terms for run in earlier):
        if theirs.basis is None:
            cause = "Those were adopted, and what was done to them cannot be repeated. Publish from them alone."
        elif (theirs.method, theirs.settings) != (own.method, own.settings):
            used = "".join(f", {name} {json.dumps(value)}" for name, value in theirs.settings.items() if value)
            cause = f"Two methods or settings together show more than either. Keep to {theirs.method}{used}."
        elif (theirs.identifier, theirs.exact) != (own.identifier, own.exact):
            cause = "Its identifier or its [[exact]] tables differ. Put them back as they were."
        elif (records := digest(*theirs.columns)) is None:
            cause = f"Those were made from the columns {', '.join(theirs.columns)}. Give a file that has them all."
        elif records != theirs.records:
            cause = (
                "The records or their keys have changed, and the differences would show who changed. If these are "
                "other people, or another period, give them a name of their own as dataset under [records], and put "
                "the other name in the list distinct_from there."
            )
        else:
            continue
        raise UnsafeBesideEarlierError(cause)
    return own


def with_basis(terms: RunTerms, basis: str, earlier: list[RecordedRun]) -> RunTerms:
    """Add this run's basis to its terms, or refuse the run if an earlier one had another basis."""
    if any(run.terms.basis != basis for run in earlier):
        raise UnsafeBesideEarlierError(OTHER_BASIS.get(terms.method, OTHER_SWAPS))
    return replace(terms, basis=basis)


def terms_of_adopted(about: dict[str, Any], study: PublicStudy, source: TableSource | None) -> RunTerms:
    """Infer the terms of tables that have no record. Only their rule gives their settings, and nothing their basis."""
    numbers = [int(number) for number in re.findall(r"\d+", about["rule"])]
    settings, basis = dict[str, Any](), None
    if about["method"] == "suppress":
        settings, basis = asdict(Suppress(numbers[1] + 1, "So are others" in about["rule"])), ""
    elif about["method"] == "round":
        settings, basis = {"base": numbers[0]}, ""
    return replace(terms_beside([], study, source, about["method"], settings), basis=basis, is_adopted=True)
