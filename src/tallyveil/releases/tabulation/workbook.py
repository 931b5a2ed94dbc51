"""Every published table of a release in one workbook, with a note on the methods."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import product
from pathlib import Path

import polars as pl

from tallyveil.files.excel import fits, sheet_name, write_workbook
from tallyveil.files.writer import opened
from tallyveil.progress import progress_bar
from tallyveil.releases.release import Release
from tallyveil.releases.tabulation.chosen_areas import chosen_areas
from tallyveil.releases.tabulation.frames import TableRequest, make_table, published_tables
from tallyveil.report.wording import guarantee_in_words, totals_in_words
from tallyveil.study.schema import Table
from tallyveil.study.tree import IMPLIED_ROOT
lazy from tallyveil.releases.statement import Statement

USUAL_INTERVAL, MOST_VALUES = 0.9, 10_000_000
TOO_LARGE = "left out, as it is too large: tabulate it by itself"
RELIABILITY = (
    "Reliability is measured where the noise is small beside the count, and rough where it is from a quarter of the "
    "count to all of it. A modelled count was lost in the noise or not measured, and mostly shows what is typical."
)


def write_published(release: Release, path: Path, request: TableRequest, progress: bool) -> pl.DataFrame:
    """Write the workbook and return its list of contents. The smallest tables get the room first."""
    study, statement, wanted = release.study, release.statement, _wanted(release)
    level = request.interval or (USUAL_INTERVAL if release.has_intervals else None)
    areas = {kind: chosen_areas(study, study.schema.table("total"), kind, None).number for _, kind in wanted}
    room, figures = MOST_VALUES, (4 if level else 1) + (2 if request.unbiased else 0)
    made, unassigned = {}, {}
    with progress_bar("Tabulating", None, progress):
        for table, kind in sorted(wanted, key=lambda pair: pair[0].size * areas[pair[1]]):
            rows = table.size * areas[kind]
            wide = request.wide or rows * (figures + 1 + len(table.variables)) > room // 2 or not fits(rows, 1)
            if rows * figures <= room and (not wide or fits(areas[kind], table.size * figures + 10)):
                own = replace(
                    request, table=table.name, area=kind, interval=level, wide=wide, zeros=request.zeros or wide
                )
                made[table, kind], unassigned[kind] = make_table(release, own)
                room -= made[table, kind].height * made[table, kind].width
    rows_of_contents, sheets = [], list[tuple[str, pl.DataFrame]]()
    for table, kind in wanted:
        name = sheet_name(len(sheets) + 1, f"{table.name.replace('*', ' x ')}, {kind or 'all'}")
        rows_of_contents.append((name if (table, kind) in made else TOO_LARGE, table.name, kind or "the whole region"))
        if (table, kind) in made:
            sheets.append((name, made[table, kind]))
    contents = pl.DataFrame(rows_of_contents, ["sheet", "table", "area"], orient="row")
    about = [study.settings.title or "Untitled study", *_methods(statement, level)]
    for outside in filter(None, unassigned.values()):
        outside.log()
        about.append(outside.note)
    with progress_bar("Writing", None, progress), opened(path, confidential=bool(statement["notice"])) as file:
        write_workbook(file, [("Contents", contents), *sheets], about)
    return contents


def _wanted(release: Release) -> list[tuple[Table, str | None]]:
    """Each published table with each kind of area. None stands for the whole region."""
    study, settings = release.study, release.study.settings
    if release.is_protected_tables:
        return [(table, None if kind == IMPLIED_ROOT else kind) for table, kind in published_tables(release)]
    tables = dict.fromkeys(map(study.schema.table, ["total", *(settings.publish.tables or settings.attributes)]))
    kinds = settings.publish.areas or settings.areas.levels + settings.areas.overlays
    sizes: dict[str | None, int] = {kind: study.members(kind).shape[0] for kind in kinds}
    present = [kind for kind, size in sizes.items() if size]
    return list(product(tables, present if 1 in sizes.values() else [None, *present]))


def _methods(statement: Statement, level: float | None) -> Iterator[str]:
    yield from filter(None, [statement["notice"]])
    if "method" in statement:
        yield from (statement["rule"], statement["guarantee"], "A blank count was not published.")
        return
    if statement.get("imported"):
        yield "These counts were imported. How they were protected is not recorded here."
        return
    unit, link = statement["unit"], statement["link"] or {}
    yield (
        f"Counts of {unit['many']}, {'simulated' if statement['simulation'] else 'released'} on {statement['date']}. "
        f"To protect each {unit['one']}, random noise was added to the true tables. The noisy tables were then made "
        "into whole numbers that add up across all areas and tables."
    )
    if link.get("totals"):
        guarantee = totals_in_words([link["total"]] if link["total"] else link["totals"])
    else:
        guarantee = guarantee_in_words(link.get("total") or statement)
    yield f"The guarantee of a real release is differential privacy at {guarantee}."
    exact = [
        f"{rule['table']} for {'the whole region' if rule['areas'] == 1 else 'each ' + rule['level']}"
        for rule in statement["exact"]
    ]
    yield f"Published exactly, and so outside the guarantee: {'; '.join(exact)}." if exact else "No count is exact."
    if level:
        yield (
            f"From low to high is a {100 * level:g}% interval for the true count. It allows for the protection alone, "
            "and not for any error in the records."
        )
        yield RELIABILITY
    yield from statement["cautions"]
    yield (
        f"Made by tallyveil {statement['versions']['tallyveil']}, with the {statement['estimator']} estimator. "
        "The release's statement.html has the whole guarantee, and all that it does not cover."
    )
