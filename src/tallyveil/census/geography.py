"""Derive blocks, and the areas that they lie in, from the Bureau's geographic columns."""

from collections.abc import Collection, Mapping
from typing import Any

import polars as pl

from tallyveil.errors import InputError
from tallyveil.files.sheet import Sheet
from tallyveil.releases.tabulation.assignments import OVERLAYS, STATE_DIGITS, WHOLE_CODES, padded
from tallyveil.study.public import preset_settings

# The parts of a block's code: the names that each goes by, and its width.
CODE_PARTS = {
    ("STATE", "TABBLKST"): 2,
    ("COUNTY", "TABBLKCOU"): 3,
    ("TRACT", "TABTRACTCE", "TABTRACT"): 6,
    ("BLOCK", "TABBLK"): 4,
}
BLOCK_LEVELS = ["750", "101", "100"]  # the summary levels of blocks
# The codes of the tribal areas that have their own branch of the Bureau's geographic spine.
TRIBAL_BRANCH = r"^([0-35-7]|4[0-8]|49[0-8]|9[0-4])"  # 0001-4989, 5000-7999 and 9000-9499
# In these states the Bureau optimised its spine for minor civil divisions, not for places.
DIVISION_STATES = ["09", "23", "25", "26", "27", "33", "34", "36", "42", "44", "50", "55"]


def code_columns(headings: Collection[str], name: str) -> list[str]:
    """Find the columns that give a block's code, either in four parts or whole."""
    parts = [next((column for column in names if column in headings), None) for names in CODE_PARTS]
    if all(parts):
        return list(filter(None, parts))
    if whole := [column for column in WHOLE_CODES if column in headings]:
        return whole[:1]
    raise InputError(f"{name} names no blocks. It needs STATE, COUNTY, TRACT and BLOCK, or GEOID.")


def overlay_columns(headings: Collection[str]) -> list[str]:
    return [column for overlay in OVERLAYS.values() for column in overlay.columns if column in headings]


def area_code(columns: list[str]) -> pl.Expr:
    """Assemble an area's code, restoring the zeros that a spreadsheet dropped from its parts. A tract has no block."""
    if len(columns) == 1:
        return padded(columns[0], 0).str.replace(r"^\d+US", "")
    parts = (padded(column, width) for column, width in zip(columns, CODE_PARTS.values(), strict=True))
    return pl.concat_str(parts, ignore_nulls=True)


def with_block(sheet: Sheet, columns: list[str]) -> Sheet:
    """Keep the rows that are blocks, and put each one's code in the column `block`."""
    if "SUMLEV" in sheet.frame.columns:
        sheet = sheet.filter(pl.col("SUMLEV").is_in(BLOCK_LEVELS))
    sheet = sheet.with_columns([area_code(columns).alias("block")])
    sheet.digits("block", 15)
    return sheet


def areas_of(frame: pl.DataFrame, assigned: Mapping[str, pl.Series]) -> pl.DataFrame:
    """Make the list of areas: `block`, the overlays that the presets need, and any others that the source gives."""
    overlays = {
        name: pl.coalesce(
            *(overlay.unique_code(column) for column in overlay.columns if column in frame),
            pl.lit(None, pl.String),
        )
        for name, overlay in OVERLAYS.items()
    }
    areas = frame.select("block", **overlays).with_columns(**assigned)
    tribal = pl.when(pl.col("tribal_area").str.contains(TRIBAL_BRANCH)).then("tribal_area")
    by_division = pl.col("block").str.head(STATE_DIGITS).is_in(DIVISION_STATES)
    locality = pl.when(~by_division).then("place").when(tribal.is_null()).then("county_subdivision")
    areas = areas.with_columns(tribal_area=tribal, locality=locality)
    needed = ("tribal_area", "locality", "school_district", *assigned)
    return areas.select(column for column in areas if column.name in needed or column.is_not_null().any())


def plain_areas(file: str, overlays: list[str]) -> dict[str, Any]:
    """Return the study sections for the standard census levels, which are derived from each block's code."""
    derived = preset_settings("ddp2010-persons")[0].as_written()["derived"]
    del derived["tract_group"]
    return {"areas": {"file": file, "levels": [*derived, "block"], "overlays": overlays}, "derived": derived}
