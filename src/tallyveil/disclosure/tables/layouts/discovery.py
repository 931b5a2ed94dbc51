"""Find every table in some files, convert it to long form, and mark its totals."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

import polars as pl

from tallyveil.disclosure.tables.columns import FIGURES, PLACES
from tallyveil.disclosure.tables.entries import is_mark, is_number
from tallyveil.disclosure.tables.layouts import words
from tallyveil.disclosure.tables.layouts.arithmetic import LEAST, MOST, add_ranges
from tallyveil.disclosure.tables.layouts.column_roles import ColumnRoles, roles_of
from tallyveil.disclosure.tables.layouts.found_table import FoundTable, Hints, free_name, key_of, quoted
from tallyveil.disclosure.tables.layouts.implied_study import settle_missing_rows, with_study_names
from tallyveil.disclosure.tables.layouts.row_labels import complete_labels, merge_twins
from tallyveil.disclosure.tables.layouts.sheet_blocks import Block, blocks_of
from tallyveil.disclosure.tables.layouts.sources import raw_sheets
from tallyveil.disclosure.tables.layouts.totals import find_totals
from tallyveil.disclosure.tables.layouts.wide import unpivot
from tallyveil.errors import InputError, suggestion
from tallyveil.files.reader import TableSource
from tallyveil.study.validation import RESERVED

DOWN = "row heading"  # the name for a column of labels that has none


def find_tables(sources: Sequence[TableSource], hints: Hints) -> tuple[list[FoundTable], list[str]]:
    """Return the tables of counts, and the names of the sheets, files and blocks that hold none.

    A table of rates alone cannot be audited. It may reveal what the others hide, so it adds a doubt to each of them.
    """
    sheets = {
        raw.rows.name: [block for block in blocks_of(raw) if len(block.body.lines)] for raw in raw_sheets(sources)
    }
    blocks = [(name, block, roles_of(block, hints)) for name, own in sheets.items() for block in own]
    counted = [(name, block, roles) for name, block, roles in blocks if roles.figures]
    if not counted:
        raise InputError(
            f"{', '.join(sheets) or 'The list of tables'}: there are no cells here. A table needs a header, a column "
            'of labels, and a column of whole numbers or one called "count" or like "sum_payroll".'
        )
    _require_seen([block for _, block, _ in counted], hints)
    uses = Counter(key_of(column.heading) for _, _, roles in counted for column in roles.labels)
    tables = [_table(block, roles, hints, uses) for _, block, roles in counted]
    for name in (block.body.name for _, block, roles in blocks if roles.revealing and not roles.figures):
        for table in tables:
            table.doubts.append(
                f"{name} holds percents or rates, which were not used but may give hidden counts away. Hide them "
                "wherever the counts are hidden, and audit the counts without them."
            )
    with_tables = {name for name, _, _ in counted}
    unread = [block.body.name for name, block, roles in blocks if name in with_tables and not roles.figures]
    return tables, [*(name for name in sheets if name not in with_tables), *unread]


def _require_seen(blocks: list[Block], hints: Hints) -> None:
    """Refuse a hint that names no column or label, so that a misspelt hint is not silently ignored."""
    headings = [text for block in blocks for row in block.header for text in row if text]
    for name in hints.labels:
        if key_of(name) not in map(key_of, headings) and not hints.known_name(name):
            raise InputError(f'No table has a column "{name}" to take labels from.{suggestion(name, headings)}')
    if named := [*hints.totals, *hints.not_totals]:
        columns = (column.drop_nulls().unique() for block in blocks for column in block.body.frame)
        texts = [*headings, *(block.title for block in blocks), *(text for column in columns for text in column)]
        for label in named:
            if not words.among([label], texts):
                raise InputError(f'No table has the label "{label}".{suggestion(label, texts[:10_000])}')


def _table(block: Block, roles: ColumnRoles, hints: Hints, uses: Counter[str]) -> FoundTable:
    """Convert one block to long form. `uses` counts how many tables have each heading over their labels."""
    table = _with_names(block, roles, hints)
    if hints.study is None and set(PLACES) <= set(map(key_of, table.labels)):
        raise InputError(f"{table.name} has levels of areas. Give the study that says how they nest, with `study=`.")
    complete_labels(table, hints)
    is_code = {
        name: column.is_code or column.is_numeric
        for name, column in zip(table.labels[::-1], roles.labels[::-1], strict=False)
    }
    merge_twins(table, hints, lambda name: (bool(hints.known_name(name)), uses[key_of(name)], not is_code.get(name)))
    if roles.is_wide:
        unpivot(table, roles.figures, roles.aside, hints)
    if hints.study is not None:
        table = with_study_names(table, hints)
    add_ranges(table, hints.reading)
    find_totals(table, hints)
    _doubt_side_figures(table, block, roles)
    if hints.study is None:
        table.update(*(pl.col(column).str.normalize("NFC") for column in table.labels))
        for column in table.labels:
            table.sheet.spelled_one_way(column, what="value")
        _doubt_blanks(table)
        settle_missing_rows(table)
    return table


def _with_names(block: Block, roles: ColumnRoles, hints: Hints) -> FoundTable:
    """Name the block's columns. A wide table's figures keep their positions as names until it is unpivoted."""
    names, unnamed = dict[str, str](), set()
    for column in roles.figures:
        is_plain = key_of(column.heading) in FIGURES
        names[column.key] = column.key if roles.is_wide else key_of(column.heading) if is_plain else column.heading
    for column in roles.labels:
        heading = column.heading.replace("*", "").removeprefix("^").strip()
        is_unnamed = re.fullmatch(words.NO_NAME, heading)
        name = DOWN if is_unnamed else hints.known_name(heading) or heading
        names[column.key] = free_name(name, [*names.values(), *RESERVED])
        if is_unnamed:
            unnamed.add(names[column.key])
    sheet = replace(block.body, frame=block.body.frame.select(pl.col(key).alias(name) for key, name in names.items()))
    aside = [" ".join(filter(None, column.headings)) or "(no heading)" for column in roles.aside]
    labels = [names[column.key] for column in roles.labels]
    return FoundTable(sheet, labels, block.title, block.captions, unnamed=unnamed, aside=list(dict.fromkeys(aside)))


def _doubt_side_figures(table: FoundTable, block: Block, roles: ColumnRoles) -> None:
    """Add a doubt if a percent or a rate is shown beside a hidden count or a hidden total, which it could reveal."""
    hidden = table.sheet.filter(pl.col(LEAST) < pl.col(MOST))
    has_hidden_total = bool(table.labels) and hidden.holds(pl.any_horizontal(pl.col(table.labels).is_null())).any()
    in_hidden_rows = pl.Series(block.body.lines).is_in(pl.Series(hidden.lines).implode())
    revealing = []
    for column in roles.revealing:
        is_exposing = in_hidden_rows
        before = [each for each in roles.figures if int(each.key) == int(column.key) - 1]
        if roles.is_wide and before and len(roles.revealing) > 1:  # Each count has its own percent beside it.
            is_exposing = is_exposing & ~is_number(before[0].values)
        if (is_number(column.values) & (is_exposing | has_hidden_total)).any():
            revealing.append(column.heading)
    if revealing:
        table.doubts.append(
            f"In {table.name}, {quoted(dict.fromkeys(revealing))} was not used, but a percent or a rate can "
            "give a hidden count away. Hide it wherever its count or its total is hidden, or remove the column."
        )


def _doubt_blanks(table: FoundTable) -> None:
    """Add a doubt if the table has both blanks and suppression marks, since a blank then probably means 0."""
    if table.figures == ["count"] and table.frame["count"].has_nulls() and is_mark(table.frame["count"]).any():
        table.doubts.append(
            f"In {table.name}, some cells are blank and others marked. Both were read as hidden: write 0 where a blank "
            "means none, and the mark where it does not."
        )
