"""`query`: answer one budgeted question, or show the menu or a quote."""

from os import PathLike
from pathlib import Path
from typing import Any

import polars as pl

from tallyveil.errors import InputError
from tallyveil.files.publishing import refuse_inside_a_release
from tallyveil.files.reader import TableSource
from tallyveil.files.writer import require_writable, write_table
from tallyveil.privacy.allowances import CURATOR
from tallyveil.privacy.ledger import Accountant
from tallyveil.queries.menu import Menu
from tallyveil.queries.microaggregation import compare_with_truth
from tallyveil.queries.query_plan import question_of
from tallyveil.queries.session import Answer, open_session
from tallyveil.records.loading import read_rows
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
    """Answer one question from the study's `[queries]`, and charge it to the ledger.

    Args:
        study: A `Study`, or its path.
        menu: Only list what may be asked. This spends nothing and does not open the records.
        quote: Only give the cost and the standard error. This too spends nothing and does not open the records.
        microaggregate: Compare the truth with micro-aggregation in groups of this size. It is free, and confidential.
        analyst: Charge this analyst's allowance too.
        out: Also save the answer as this new file.
        areas: The public list of areas, in place of the study's own.
        records: The confidential records, in place of the study's own.
        ledger: The ledger's file, in place of the default one.
        **question: One of `epsilon`, `rho` and `error`, which is the standard error to buy. `table`, `area` and `where`
            choose the rows. `statistic` is "count", or else "sum" or "mean" with a `formula` and its `parameters`.
            `people` is the size of group for which a mean's error is quoted.

    Raises:
        InputError: The question is not on the menu, the records are faulty, or too little budget is left.

    Examples:
        >>> tv.query(tv.Study.example(), table="sex", error=5).table.columns
        ['sex', 'estimate', 'low', 'high', 'standard_error']
    """
    if menu + quote + (microaggregate is not None) > 1:
        raise InputError("Ask for only one of the menu, a quote and micro-aggregation.")
    if (microaggregate or 0) % 1:
        raise InputError("Micro-aggregation needs a whole number of records in a group.")
    if out is not None and (menu or quote):
        raise InputError("The menu and a quote have no table to save.")
    records = records_of(study, records)
    offered = Menu(load_study(study, areas))
    if menu:
        return Answer(None, offered.as_shown())
    plan = offered.plan(question_of(**question))
    if quote:
        return Answer(None, plan.quote())
    if out is not None:
        require_writable(Path(out))
    if microaggregate is None:
        answer = open_session(offered, records, Accountant(ledger)).ask(analyst or CURATOR, **question)
    else:
        if out is not None:
            refuse_inside_a_release(out)
        rows, _ = read_rows(offered.study, records, offered.settings.numbers, offered.settings.missing)
        table, figures = compare_with_truth(plan, rows, int(microaggregate))
        about = {**plan.quote(), **figures, "notice": COMPARISON_NOTICE}
        answer = Answer(table.with_columns(notice=pl.lit(COMPARISON_NOTICE)), about)
    if out is not None and answer.table is not None:
        write_table(answer.table, Path(out), confidential=microaggregate is not None)
    return answer
