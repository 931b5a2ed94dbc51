"""Group the tables that count the same records, and explain each guess so that the user can correct it."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace

import numpy as np
import polars as pl

from tallyveil.disclosure.tables.entries import PublisherRules
from tallyveil.disclosure.tables.layouts.found_table import FoundTable, Hints, key_of, named_together, quoted
from tallyveil.disclosure.tables.layouts.implied_study import inferred_study, kinds_of_record
from tallyveil.disclosure.tables.layouts.matching import aligned, compare, lists_other_labels
from tallyveil.disclosure.tables.layouts.sheet_blocks import YEAR
from tallyveil.disclosure.tables.layouts.totals import doubts_about_totals, find_totals_under
from tallyveil.disclosure.tables.parsing import published_from
from tallyveil.disclosure.tables.published import Published
from tallyveil.study.public import PublicStudy

MOST_KINDS = 300_000  # the most combinations of labels in tables that are audited together without a study
IF_SAME = "If they count the same records, audit them with --together (together=True in Python)."
APART = "--apart (together=False in Python)"
REASONS = {"words": "", "named": "", "arithmetic": ", since the figures add up"}


@dataclass
class TableSet:
    """Tables that count the same records, and so are audited together."""

    tables: list[FoundTable]
    remarks: list[str] = field(default_factory=list)  # why it was not joined to an earlier set
    doubts: list[str] = field(default_factory=list)

    @property
    def name(self) -> str:
        return named_together([table.name for table in self.tables])

    @property
    def every_doubt(self) -> list[str]:
        doubts: list[str] = []
        for table in self.tables:
            doubts += doubts_about_totals(table, [other for other in self.tables if other is not table])
            doubts += table.doubts
        return list(dict.fromkeys([*doubts, *self.doubts]))

    def published(self, study: PublicStudy | None, reading: PublisherRules) -> Published:
        sheets = (replace(t.sheet, frame=t.frame.select(*t.labels, *t.figures)) for t in self.tables)
        return published_from(sheets, study or inferred_study(self.tables), reading)


def group_tables(
    tables: list[FoundTable], hints: Hints, together: bool | None, is_consistent: Callable[[TableSet], bool]
) -> list[TableSet]:
    """Group the tables. Unless `together` decides, they are joined where nothing suggests different records.

    `is_consistent` runs the solver and is slow, so it is called table by table only if a whole group is inconsistent.
    """
    if together is False:
        return [TableSet([table]) for table in tables]
    tables = _with_summed_sheets(tables, hints)
    groups = _grouped(tables, hints, bool(together), lambda _: True)
    if together or all(is_consistent(group) for group in groups if len(group.tables) > 1):
        return groups
    return _grouped(tables, hints, False, is_consistent)


def _grouped(
    tables: list[FoundTable], hints: Hints, is_forced: bool, is_consistent: Callable[[TableSet], bool]
) -> list[TableSet]:
    groups: list[TableSet] = []
    for table in tables:
        homes, objections = [], []
        for group in groups:
            own = table if hints.study else aligned(table, group.tables)
            reason, is_sure = (None, True) if is_forced else _objection(own, group)
            if not (reason or is_forced or hints.study) and lists_other_labels(table, own, group.tables):
                reason, is_sure = f"each has a total over labels that the other lacks. {IF_SAME}", False
            if not reason and hints.study is None and kinds_of_record([*group.tables, own]) > MOST_KINDS:
                reason, is_sure = "together they have too many combinations of labels. Audit a few at a time.", False
            if not reason and not is_consistent(TableSet([*group.tables, own])):
                reason, is_sure = f"together they contradict each other. {IF_SAME}", False
            if reason:
                objections.append((group, f"{table.name} was audited apart from {group.name}: {reason}", is_sure))
            else:
                homes.append((group, own))
        if homes:
            _join_best(homes)
            continue
        groups.append(TableSet([table], [sentence for _, sentence, is_sure in objections if is_sure][:1]))
        for other, sentence, is_sure in objections:
            if not is_sure:
                groups[-1].remarks.append(sentence)
                for each in (other, groups[-1]):
                    each.doubts.append(
                        f"{table.name} and {other.name} were audited apart, but together they may give more away. If "
                        f"they count different things, say so with {APART}."
                    )
    return groups


def _join_best(homes: list[tuple[TableSet, FoundTable]]) -> None:
    """Add the table to the group that agrees with it most. `homes` pairs each group with the table aligned to it."""
    agreements = [compare(table, group.tables).agreements for group, table in homes]
    (best, table), *ties = (home for home, own in zip(homes, agreements, strict=True) if own == max(agreements))
    for other, _ in ties:
        other.doubts.append(f"{table.name} could also go with {other.name}. Audit those by themselves.")
    best.tables.append(table)


def _objection(table: FoundTable, group: TableSet) -> tuple[str | None, bool]:
    """Return why the table seems to count other records than the group, or None, and whether that is certain."""
    found = compare(table, group.tables)
    years = [own for own in map(_years, group.tables) if own]
    is_other_year = bool(_years(table) and years and _years(table) not in years)
    if found.disagreements:
        return f"{found.example}. {IF_SAME}", is_other_year or found.disagreements > found.agreements
    if is_other_year and found.agreements < 3:
        return f"their titles give different years. {IF_SAME}", not found.agreements
    measures = {key_of(other.measure or "") for other in group.tables}
    is_linked = any(name in other.labels for other in group.tables for name in table.labels)
    if not found.agreements and key_of(table.measure or "") not in measures:
        is_named_otherwise = table.measure and "" not in measures
        if is_named_otherwise or not (is_linked or not table.labels):
            return f"their counts have different headings, and no figure in common. {IF_SAME}", not is_linked
    return None, True


def _years(table: FoundTable) -> set[str]:
    titles = [table.title, *(text for text in table.captions if not re.match(r"(?i)source|note", text))]
    return set(re.findall(YEAR, " ".join(titles)))


def _with_summed_sheets(tables: list[FoundTable], hints: Hints) -> list[FoundTable]:
    """Stack tables of one layout if one is the total of the others, as with sheets for men, women and persons."""
    alike = defaultdict(list)
    for table in tables:
        alike[(*table.labels, *table.figures)].append(table)
    result = list(tables)
    for own in alike.values():
        if len({table.title for table in own}) < max(len(own), 3) or not compare(own[0], own[1:]).disagreements:
            continue
        whole, column = _stacked(own)
        find_totals_under(whole, column, replace(hints, study=None))
        if whole.frame[column].has_nulls() and hints.study is None:
            whole.totals += own[0].totals
            whole.doubts += [doubt for table in own for doubt in TableSet([table]).every_doubt]
            result = [whole, *(table for table in result if not any(table is each for each in own))]
        elif whole.possible_totals or whole.frame[column].has_nulls():
            for table in own:
                table.doubts.append(
                    f"One of {whole.name} could be the total of the others. If so, put them in one table, with a "
                    f"column that tells them apart. If not, audit them with {APART}."
                )
    return result


def _stacked(tables: Sequence[FoundTable]) -> tuple[FoundTable, str]:
    first, titles = tables[0], [table.title for table in tables]
    frame = pl.concat([table.frame for table in tables], how="diagonal")
    lines = np.concatenate([table.sheet.lines for table in tables])
    sheet = replace(first.sheet, name=named_together([table.name for table in tables]), frame=frame, lines=lines)
    whole = FoundTable(sheet, list(first.labels), "", aside=first.aside, remarks=first.remarks)
    column = whole.add_label("sheet", pl.Series(np.repeat(titles, [len(table.frame) for table in tables])), 0)
    whole.unnamed = {*first.unnamed, column}
    return whole, column


def reading_in_words(groups: Sequence[TableSet], without_tables: Sequence[str]) -> Iterator[str]:
    """Yield paragraphs that say how each table was read and grouped."""
    for group in groups:
        for table in group.tables:
            yield " ".join(_table_in_words(table))
        if len(group.tables) > 1:
            yield _together_in_words(group)
        yield from group.remarks
    if without_tables:
        yield f"No table of counts was found in {named_together(without_tables)}."


def _table_in_words(table: FoundTable) -> Iterator[str]:
    if table.labels:
        yield f"In {table.name}, the labels are under {quoted(table.labels)}."
    else:
        yield f"{table.name} is one total."
    totals = defaultdict(list)
    for total in table.totals:
        totals[total["column"], REASONS.get(total["because"])].append(total["label"])
    each = [
        f'a blank under "{column}"' if reason is None else f'{quoted(dict.fromkeys(labels))} under "{column}"{reason}'
        for (column, reason), labels in totals.items()
    ]
    if each or table.labels:
        yield f"Taken as totals: {'; '.join(each) or 'nothing'}."
    if table.aside:
        yield f"Left aside and not used: {quoted(table.aside)}."
    yield from table.remarks


def _together_in_words(group: TableSet) -> str:
    names = [name for table in group.tables for name in table.labels]
    names += [name for table in group.tables for link in table.links for name in link.columns]
    shared = [name for name in dict.fromkeys(names) if names.count(name) > 1]
    matched = f"matched on {quoted(shared)}" if shared else "with no column of labels in common"
    return (
        f"{group.name} were audited together as counts of the same records, {matched}. If they count different things, "
        f"such as different years, audit them with {APART}."
    )
