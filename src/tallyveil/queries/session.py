"""A query session: a study's records held in memory, answering questions that are each charged to the ledger."""

import hashlib
from collections.abc import Mapping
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
from tallyveil.queries.query_plan import QueryPlan, Quote, question_of
from tallyveil.records.identity import dataset_of
from tallyveil.records.loading import RecordRows, read_rows
from tallyveil.report.notebook import summary_html
from tallyveil.report.wording import figure, guarantee_in_words
from tallyveil.study.public import StudySource, load_study, records_of

BATCH = 2**15  # records at a time, so that the working arrays stay in the processor's cache


def query_desk(
    study: StudySource,
    *,
    areas: TableSource | None = None,
    records: TableSource | None = None,
    ledger: str | PathLike[str] | None = None,
) -> Session:
    """Open a session that reads the records once, for asking many questions.

    The session's `quote` and `ask` take an analyst's name, if any, and the keywords of a question, as `query` does.

    Args:
        study: A `Study` with a `[queries]` section, or its path.
        areas: The public list of areas, in place of the study's own.
        records: The confidential records, in place of the study's own.
        ledger: The ledger's file, in place of the default one.

    Raises:
        InputError: The study has no valid `[queries]`, its records are faulty, or the ledger refuses them.

    Examples:
        >>> session = tv.query_desk(tv.Study.example())
        >>> session.ask(table="sex", rho=0.1).table["sex"].to_list()
        ['female', 'male']
        >>> session.quote(table="sex", rho=0.1)["is_stored"]
        True
    """
    records = records_of(study, records)
    return open_session(Menu(load_study(study, areas)), records, Accountant(ledger))


def open_session(menu: Menu, source: TableSource | None, ledger: Accountant) -> Session:
    rows, records = read_rows(menu.study, source, menu.settings.numbers, menu.settings.missing)
    return Session(menu, rows, Allowances(ledger, dataset_of(menu.study, records), menu.cap))


@dataclass(frozen=True)
class Answer:
    """The result of a query. `about` holds a `Quote` or the menu. `table` is None if only those were asked for."""

    table: pl.DataFrame | None
    about: Mapping[str, Any]

    def as_json(self) -> dict[str, Any]:
        return dict(self.about) if self.table is None else {**self.about, "answer": self.table.to_dicts()}

    def _repr_html_(self) -> str:
        about = self.about
        if "question" not in about:
            return summary_html(
                "The menu", {key.capitalize(): ", ".join(about[key]) for key in ("tables", "areas", "formulas")}
            )
        facts = {
            "Notice": about.get("notice"),
            "Cost": "nothing, as it is a repeat" if about.get("is_stored") else guarantee_in_words(about["cost"]),
            "Standard error": figure(about["standard_error"]),
        }
        return summary_html(f"The {about['question']}", facts, self.table)


class Session:
    """Holds the records, so that each question is quick. Several threads and processes may share one ledger."""

    def __init__(self, menu: Menu, rows: RecordRows, allowances: Allowances) -> None:
        self.menu, self.allowances, self._rows = menu, allowances, rows
        is_first = menu.study.settings.records.edition is None
        self._edition = allowances.open(_digest_of_edition(menu), _digest_of_records(menu, rows), is_first=is_first)

    def quote(self, analyst: str = CURATOR, **question: Any) -> Quote:
        """Return a question's cost and error, whether its answer is stored, and what the analyst has left."""
        plan = self.menu.plan(question_of(**question))
        return self._quote(plan, analyst, is_stored=self.allowances.stored(self._fingerprint(plan)) is not None)

    def ask(self, analyst: str = CURATOR, **question: Any) -> Answer:
        """Answer a question and charge the ledger. A repeat gets the stored answer at no cost."""
        plan = self.menu.plan(question_of(**question))
        charge = Charge(self._fingerprint(plan), plan.question.in_words()[:500], plan.budget, analyst=analyst)
        self.allowances.standing(analyst)  # refuses an unknown analyst, even for a stored answer
        stored, is_stored = self.allowances.stored(charge.id), True
        if stored is None:
            self.allowances.require(analyst, plan.budget)
            truth, noises = true_answers(plan, self._rows), plan.noises  # computed before the ledger is locked
            stored, is_stored = self.allowances.buy(
                charge, lambda key: np.array(with_noise(list(truth), noises, key), "<i8").tobytes()
            )
        columns = plan.estimates(np.frombuffer(stored, "<i8").reshape(-1, plan.rows))
        return Answer(plan.table(columns), self._quote(plan, analyst, is_stored=is_stored))

    def _quote(self, plan: QueryPlan, analyst: str, *, is_stored: bool) -> Quote:
        return {**plan.quote(), "is_stored": is_stored, "account": self.allowances.standing(analyst)}

    def _fingerprint(self, plan: QueryPlan) -> str:
        """Identify a measurement, however its question is worded. The result does not depend on the records."""
        formula, settings = plan.formula, self.menu.study.settings
        definition = formula and (
            formula.settings.model_dump_json(exclude={"parameters"}),
            formula.grid,
            settings.model_dump_json(include={"recodes"}),
        )
        parameters = sorted((name, value + 0.0) for name, value in plan.parameters.items())  # turns -0 into 0
        asked = (self._edition, plan.question.statistic, definition, parameters, plan.noises)
        return _digest(repr(asked), plan.areas.of, plan.cells.of)


def true_answers(plan: QueryPlan, rows: RecordRows) -> Ints:
    """Compute exact integer answers, as [measurement, row]. Every record takes the same work, whatever it holds."""
    starts, shape = range(0, len(rows.cells), BATCH), (len(plan.noises), plan.rows + 1)

    def partial_sums(core: int) -> Ints:
        sums = np.zeros(shape, np.int64)
        for start in starts[core :: cores()]:
            batch = rows.at(slice(start, start + BATCH))
            row = plan.row_of(batch.leaves, batch.cells)
            if plan.formula:
                steps = plan.formula.steps(plan.formula.values(batch.cells, batch.numbers, plan.parameters))
                np.add.at(sums[0], row, (steps - plan.centre) * batch.counts)
            if plan.question.statistic != "sum":
                np.add.at(sums[-1], row, batch.counts)
        return sums[:, :-1]

    return np.asarray(np.sum(in_threads(partial_sums, range(min(cores(), len(starts)))), axis=0), np.int64)


def _digest_of_edition(menu: Menu) -> str:
    """Digest the edition's name, and every setting that says how the records are read."""
    settings, records = menu.study.settings, menu.study.settings.records
    numbers, missing = sorted(menu.settings.numbers), sorted(menu.settings.missing)
    reading = [records.edition, records.identifier, records.count, numbers, missing]
    layout = settings.model_dump_json(include={"attributes", "columns"})
    return _digest(repr((reading, layout, menu.study.codes.to_list())))


def _digest_of_records(menu: Menu, rows: RecordRows) -> str:
    numbers = sorted(rows.numbers)
    columns = [rows.leaves, rows.cells, rows.counts, *(rows.numbers[name] + 0.0 for name in numbers)]
    in_order = pl.DataFrame(columns, orient="col").sort(pl.all())  # the digest ignores the file's order
    layout = menu.study.settings.model_dump_json(include={"attributes"}) + repr(numbers)
    return _digest(layout, *(column.to_numpy() for column in in_order))


def _digest(text: str, *arrays: np.ndarray[Any, Any]) -> str:
    digest = hashlib.sha256(repr((text, [len(array) for array in arrays])).encode())
    for array in arrays:
        digest.update(np.ascontiguousarray(array).data)
    return digest.hexdigest()
