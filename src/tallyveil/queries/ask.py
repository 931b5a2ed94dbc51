"""One budgeted question to the records."""

from os import PathLike
from pathlib import Path
from typing import Any

import polars as pl

from tallyveil.errors import refuse_any
from tallyveil.files.publishing import refuse_inside_a_release
from tallyveil.files.reader import TableSource
from tallyveil.files.writer import require_writable, write_table
from tallyveil.privacy.allowances import CURATOR
from tallyveil.privacy.ledger import Accountant
from tallyveil.queries.menu import Menu
from tallyveil.queries.microaggregation import compared
from tallyveil.queries.query_plan import question_of
from tallyveil.queries.session import Answer, open_session
from tallyveil.records.read import read_rows
from tallyveil.study.public import StudySource, load_study, records_of

COMPARISON_NOTICE = "CONFIDENTIAL: these are true answers. Do not publish them."


def query(
    study: StudySource,
    *,
    menu: bool = False,
    quote: bool = False,
    microaggregate: int | None = None,
    analyst: str | None = None,
    out: str | PathLike[str] | None = None,
    areas: TableSource | None = None,
    records: TableSource | None = None,
    ledger: str | PathLike[str] | None = None,
    **question: Any,
) -> Answer:
    """Answer a question, and charge it to the ledger. Its keywords are the fields of `Question`.

    `menu` and `quote` do not open the records. `microaggregate` sets the truth beside micro-aggregation in groups of
    that size, for the curator alone. None of the three spends anything.
    """
    refuse_any(
        {
            "Ask for only one of the menu, a quote and micro-aggregation.": menu + quote + (microaggregate is not None)
            > 1,
            "Micro-aggregation needs a whole number of records in a group.": (microaggregate or 0) % 1,
            "The menu and a quote have no table to save.": out is not None and (menu or quote),
        }
    )
    records = records_of(study, records)
    offered = Menu(load_study(study, areas))
    if menu:
        return Answer(None, offered.as_shown())
    order = offered.order(question_of(**question))
    if quote:
        return Answer(None, order.quote())
    if out is not None:
        require_writable(Path(out))
    if microaggregate is None:
        answer = open_session(offered, records, Accountant(ledger)).ask(analyst or CURATOR, **question)
    else:
        if out is not None:
            refuse_inside_a_release(out)
        rows, _ = read_rows(offered.study, records, offered.settings.numbers, offered.settings.missing)
        table, figures = compared(order, rows, int(microaggregate))
        about = {**order.quote(), **figures, "notice": COMPARISON_NOTICE}
        answer = Answer(table.with_columns(notice=pl.lit(COMPARISON_NOTICE)), about)
    if out is not None and answer.table is not None:
        write_table(answer.table, Path(out), confidential=microaggregate is not None)
    return answer
