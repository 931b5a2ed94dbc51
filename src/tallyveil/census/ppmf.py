"""Read and write the Bureau's microdata files (PPMF and MDF), which have one row for each person or home."""

import json
from collections.abc import Iterable, Iterator, Sequence
from datetime import UTC, datetime
from os import PathLike
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import IO, Any

import numpy as np
import polars as pl

from tallyveil.arrays import Ints, histograms, row_sums
from tallyveil.census import geography
from tallyveil.census.microdata import LAYOUTS, AttributeSource, attribute_sources
from tallyveil.errors import InputError
from tallyveil.files.layout import AREAS, PUBLIC, RELEASE_FORMAT, SIMULATION, SIMULATION_NOTICE, STATEMENT, STUDY
from tallyveil.files.reader import WORKBOOKS, TableSource, read_batches, read_headings, read_table, table_files
from tallyveil.files.text import read_pieces
from tallyveil.releases.outputs import write_counts
from tallyveil.releases.tabulation.assignments import read_assignments
from tallyveil.releases.tabulation.chosen_areas import with_unassigned
from tallyveil.study.drafting.template import write_draft
from tallyveil.study.public import load_study, preset_settings
from tallyveil.study.schema import Schema

ROLE, ROWS_AT_ONCE = "microdata", 2**20
NOT_TEXT = (".parquet", *WORKBOOKS)
NOT_COUNTED = ("HH_STATUS", "HHSTATUS", "HHSIZE")  # 0 here marks group quarters, or a home with no household
BLOCK_PARTS = {"TABBLKST": (0, 2), "TABBLKCOU": (2, 3), "TABTRACTCE": (5, 6), "TABBLKGRPCE": (11, 1), "TABBLK": (11, 4)}
ONLY_LISTED = (
    "Blocks with nobody in them are not in the file. To tabulate them, list all blocks with --areas (in Python, areas)."
)


def import_ppmf(
    source: Path, folder: Path, assign: Sequence[str | PathLike[str]], areas: TableSource | None
) -> dict[str, Any]:
    """Import protected microdata as a release in `folder`."""
    found, counts, is_simulation = read_microdata(source)
    blocks = counts["block"].unique().cast(pl.String).str.zfill(15)
    if areas is not None:
        listed = read_table(areas, ["block"], "areas")
        listed.digits("block", 15)
        if len(strays := blocks.filter(~blocks.is_in(listed.unique("block").implode()))):
            raise InputError(
                f'{source.name} has records in block "{strays.min()!s}", which {listed.name} does not list.'
            )
        blocks = listed.frame["block"]
    assigned, presets = read_assignments(assign, blocks), [preset_settings(each.preset)[0] for each in found]
    attributes = {
        each.attribute: preset.attributes[each.attribute] for each, preset in zip(found, presets, strict=True)
    }
    recodes = (item for preset in presets for item in preset.as_written().get("recodes", {}).items())
    settings = {
        "title": source.name,
        **geography.plain_areas(AREAS, list(assigned)),
        "attributes": attributes,
        "recodes": {name: rule for name, rule in recodes if rule["of"] in attributes and name not in attributes},
    }
    released = folder / (SIMULATION if is_simulation else PUBLIC)
    released.mkdir(0o700 if is_simulation else 0o777)
    blocks.to_frame().with_columns(**assigned).write_parquet(released / AREAS)
    write_draft(released / STUDY, settings)
    study, notice = load_study(released), SIMULATION_NOTICE if is_simulation else None
    leaves = (
        study.codes.cast(pl.Int64).to_numpy().searchsorted(counts["block"].to_numpy())
    )  # the leaves are sorted by code
    cells, people = counts["cell"].to_numpy(), counts["count"].to_numpy().astype(np.int64)
    with TemporaryDirectory(dir=folder) as scratch:
        counted = histograms(leaves, cells, people, (study.tree.leaves, study.schema.size))
        write_counts(released, study, counted, {"notice": notice} if notice else {}, Path(scratch))
    statement = {
        "format": RELEASE_FORMAT,
        "title": source.name,
        "date": datetime.now(UTC).date().isoformat(),
        "imported": True,
        "simulation": is_simulation,
        "notice": notice,
        "estimator": None,
        "unit": {"one": presets[0].privacy.unit, "many": presets[0].privacy.units},
    }
    (released / STATEMENT).write_text(json.dumps(statement, indent=2), encoding="utf-8")
    notes = [f"Attributes: {', '.join(attributes)}."]
    if areas is None:
        notes.append(ONLY_LISTED)
    result = {"release": str(released), "blocks": len(blocks), "records": int(people.sum()), "notes": notes}
    return with_unassigned(result, study.areas.select("block", *assigned), row_sums(counted), presets[0].privacy.units)


def read_microdata(source: Path) -> tuple[list[AttributeSource], pl.DataFrame, bool]:
    """Read the file in batches. Return its attributes, its counts, and whether it is an exported simulation.

    The counts have the columns `block` (as a number), `cell` and `count`.
    """
    headings = read_headings(source, [name for names in geography.CODE_PARTS for name in names], ROLE)
    has_relationships = (
        "RELSHIP" in headings and "99" not in next(read_batches(source, ["RELSHIP"], ROLE)).frame["RELSHIP"]
    )
    codes, found = geography.code_columns(headings, source.name), attribute_sources(headings, has_relationships)
    if not found:
        raise InputError(f"{source.name} has none of the Bureau's columns for persons or homes, such as CENRACE.")
    shape = [len(preset_settings(each.preset)[0].attributes[each.attribute]) for each in found]
    columns, parts = list(dict.fromkeys(column for each in found for column in each.columns)), []
    for sheet in read_batches(source, codes + columns, ROLE):
        for column in set(NOT_COUNTED) & set(columns):
            sheet = sheet.filter(sheet.whole_numbers(column) > 0)
        blocks = geography.with_block(sheet, codes).frame["block"].cast(pl.Int64)
        cells = np.ravel_multi_index([each.positions(sheet) for each in found], shape)
        parts.append(pl.DataFrame({"block": blocks, "cell": cells}).group_by("block", "cell").len("count"))
    if (counts := pl.concat(parts)).is_empty():
        raise InputError(f"{source.name} holds no records.")
    above = (next(read_pieces(path, 100)) for path in table_files(source, ROLE) if path.suffix.lower() not in NOT_TEXT)
    return (found, counts, "NOTICE" in headings or any(text.startswith("# Confidential") for text in above))


def layout_for(schema: Schema) -> str:
    """Find the preset that has this schema's attributes."""

    def values(of: Schema) -> list[tuple[str, tuple[str | int, ...]]]:
        return [(attribute.name, attribute.labels) for attribute in of.attributes]

    if matches := [preset for preset in LAYOUTS if values(preset_settings(preset)[1]) == values(schema)]:
        return matches[0]
    raise InputError(f"The Bureau's layouts need the attributes of a preset: {', '.join(LAYOUTS)}.")


def write_microdata(
    file: IO[bytes],
    preset: str,
    batches: Iterable[tuple[pl.Series, Ints, Ints]],
    vintage: str | None,
    notice: str | None,
) -> int:
    """Write batches of (block, cell, count) as a PPMF of this `vintage`, or else an MDF. Return the number of rows."""
    schema, columns, written = preset_settings(preset)[1], LAYOUTS[preset](), 0
    place = {name: pl.col("block").str.slice(*span) for name, span in BLOCK_PARTS.items()}
    if vintage is None:
        kind = "MPD" if "EPNUM" in columns else "MUD"
        columns = {"SCHEMA_TYPE_CODE": pl.lit(kind), "SCHEMA_BUILD_ID": pl.lit("1.1.0"), **place, **columns}
        file.write(f"# {notice}\n".encode() if notice else b"")
    else:
        columns = {"VINTAGE": pl.lit(vintage), **place, **columns, **({"NOTICE": pl.lit(notice)} if notice else {})}
        columns.pop("EPNUM", None)
    numbered = {name: code for name, code in columns.items() if "number" in code.meta.root_names()}
    separator, header = "," if vintage else "|", True
    for blocks, cells, counts in batches:
        values = zip(schema.attributes, np.unravel_index(cells, schema.detailed.shape), strict=True)
        positions = pl.DataFrame({"block": blocks, "number": 0 * cells, **{v.name: at for v, at in values}})
        distinct = positions.select(**columns)
        for rows in _repeated(counts):
            people = distinct[rows].with_columns(number=written + 1 + pl.int_range(pl.len())).with_columns(**numbered)
            people.drop("number").write_csv(file, separator=separator, include_header=header)
            written, header = written + len(rows), False
    return written


def _repeated(counts: Ints) -> Iterator[Ints]:
    """Yield each row's index as many times as its count, in batches."""
    ends, total = counts.cumsum(), int(counts.sum())
    for start in range(0, max(total, 1), ROWS_AT_ONCE):
        yield ends.searchsorted(np.arange(start, min(start + ROWS_AT_ONCE, total)), side="right")
