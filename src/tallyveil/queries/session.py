"""A study's records, opened for many questions.

Answers to questions on the menu, each charged to the ledger.
"""

import hashlib
from dataclasses import dataclass
from os import PathLike
from typing import Any

import numpy as np
import polars as pl

from tallyveil.arrays import Ints
from tallyveil.cores import cores, in_threads
from tallyveil.files.reader import TableSource
from tallyveil.privacy.allowances import CURATOR, Allowances
from tallyveil.privacy.ledger import Accountant, Charge
from tallyveil.privacy.mechanism import with_noise
from tallyveil.queries.menu import Menu
from tallyveil.queries.query_plan import QueryPlan, question_of
from tallyveil.records.identity import dataset_of
from tallyveil.records.read import RecordRows, read_rows
from tallyveil.study.public import StudySource, load_study, records_of

BATCH = 2**15  # records, whose working arrays stay in the processor's cache


@dataclass(frozen=True)
class Answer:
    table: pl.DataFrame | None
    about: dict[str, Any]

    def as_json(self) -> dict[str, Any]:
        return self.about if self.table is None else {**self.about, "answer": self.table.to_dicts()}


class Session:
    """It holds the records, so that each question is quick. Several threads and processes may share a ledger."""

    def __init__(self, menu: Menu, rows: RecordRows, allowances: Allowances) -> None:
        self.menu, self.allowances, self._rows = menu, allowances, rows
        is_first = menu.study.settings.records.edition is None
        self._edition = allowances.open(_meaning(menu), _digest_of_records(menu, rows), is_first=is_first)

    def quote(self, analyst: str = CURATOR, **question: Any) -> dict[str, Any]:
        """The cost and the error, whether the answer is stored already, and what the asker has left."""
        order = self.menu.order(question_of(**question))
        return self._about(order, analyst, is_stored=self.allowances.stored(self._identity(order)) is not None)

    def ask(self, analyst: str = CURATOR, **question: Any) -> Answer:
        order = self.menu.order(question_of(**question))
        charge = Charge(self._identity(order), order.question.in_words()[:500], order.budget, analyst=analyst)
        self.allowances.standing(analyst)  # an unknown name is refused even for a stored answer
        stored, is_stored = self.allowances.stored(charge.id), True
        if stored is None:
            self.allowances.require(analyst, order.budget)
            truth, noises = true_answers(order, self._rows), order.noises  # before the ledger is held
            stored, is_stored = self.allowances.buy(
                charge, lambda key: np.array(with_noise(list(truth), noises, key), "<i8").tobytes()
            )
        columns = order.estimates(np.frombuffer(stored, "<i8").reshape(-1, order.rows))
        table = pl.DataFrame(
            [*order.labels(), *(pl.Series(name, own, nan_to_null=True) for name, own in columns.items())]
        )
        return Answer(table, self._about(order, analyst, is_stored=is_stored))

    def _about(self, order: QueryPlan, analyst: str, *, is_stored: bool) -> dict[str, Any]:
        return {**order.quote(), "is_stored": is_stored, "account": self.allowances.standing(analyst)}

    def _identity(self, order: QueryPlan) -> str:
        """The same for any two wordings of one measurement. It does not depend on the records."""
        formula, settings = order.formula, self.menu.study.settings
        meaning = formula and (
            formula.settings.model_dump_json(exclude={"parameters"}),
            formula.grid,
            settings.model_dump_json(include={"recodes"}),
        )
        parameters = sorted((name, value + 0.0) for name, value in order.parameters.items())  # -0 is 0
        asked = (self._edition, order.question.statistic, meaning, parameters, order.noises)
        return _digest(repr(asked), order.areas.of, order.cells.of)


def true_answers(order: QueryPlan, rows: RecordRows) -> Ints:
    """As [measurement, row], in exact whole numbers. Every record takes the same steps, whatever it holds."""
    starts, shape = range(0, len(rows.cells), BATCH), (len(order.noises), order.rows + 1)

    def share(core: int) -> Ints:
        sums = np.zeros(shape, np.int64)
        for start in starts[core :: cores()]:
            batch = rows.at(slice(start, start + BATCH))
            row = order.row_of(batch.leaves, batch.cells)
            if order.formula:
                steps = order.formula.steps(order.formula.values(batch.cells, batch.numbers, order.parameters))
                np.add.at(sums[0], row, (steps - order.centre) * batch.counts)
            if order.question.statistic != "sum":
                np.add.at(sums[-1], row, batch.counts)
        return sums[:, :-1]

    return np.asarray(np.sum(in_threads(share, range(min(cores(), len(starts)))), axis=0), np.int64)


def _meaning(menu: Menu) -> str:
    """A digest of the edition's name, and of all the settings that say how the records are read."""
    settings, own = menu.study.settings, menu.study.settings.records
    reading = [own.edition, own.identifier, own.count, sorted(menu.settings.numbers), sorted(menu.settings.missing)]
    return _digest(
        repr((reading, settings.model_dump_json(include={"attributes", "columns"}), menu.study.codes.to_list()))
    )


def _digest_of_records(menu: Menu, rows: RecordRows) -> str:
    numbers = sorted(rows.numbers)
    columns = [rows.leaves, rows.cells, rows.counts, *(rows.numbers[name] + 0.0 for name in numbers)]
    in_order = pl.DataFrame(columns, orient="col").sort(pl.all())  # so that sorting the file changes nothing
    meanings = menu.study.settings.model_dump_json(include={"attributes"}) + repr(numbers)
    return _digest(meanings, *(column.to_numpy() for column in in_order))


def _digest(text: str, *arrays: np.ndarray[Any, Any]) -> str:
    digest = hashlib.sha256(repr((text, [len(array) for array in arrays])).encode())
    for array in arrays:
        digest.update(np.ascontiguousarray(array).data)
    return digest.hexdigest()


def query_desk(
    study: StudySource,
    *,
    areas: TableSource | None = None,
    records: TableSource | None = None,
    ledger: str | PathLike[str] | None = None,
) -> Session:
    """Read the records once. The desk's `quote` and `ask` take the keywords of `query`."""
    records = records_of(study, records)
    return open_session(Menu(load_study(study, areas)), records, Accountant(ledger))


def open_session(menu: Menu, source: TableSource | None, ledger: Accountant) -> Session:
    rows, records = read_rows(menu.study, source, menu.settings.numbers, menu.settings.missing)
    return Session(menu, rows, Allowances(ledger, dataset_of(menu.study, records), menu.cap))
