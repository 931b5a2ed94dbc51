"""Blocks and the areas that they lie in, from the Bureau's geographic columns."""

from collections.abc import Collection, Mapping
from typing import Any

import polars as pl

from tallyveil.errors import InputError
from tallyveil.study.sheet import Sheet
from tallyveil.study.study import preset_settings

# The parts of a block's code: the names that each goes by, and its width.
CODE_PARTS = {
    ("STATE", "TABBLKST"): 2,
    ("COUNTY", "TABBLKCOU"): 3,
    ("TRACT", "TABTRACTCE", "TABTRACT"): 6,
    ("BLOCK", "TABBLK"): 4,
}
WHOLE_CODES = ("GEOCODE", "GEOID", "GEOID10", "GEOID20", "BLOCKID", "BLOCK")
BLOCK_LEVELS = ["750", "101", "100"]

# For each overlay: its columns, of which the first that is filled counts; their width; and how much of a block's code
# makes them unique.
OVERLAYS = {
    "tribal_area": (("AIANHH", "AIANNH"), 4, 0),
    "place": (("PLACE",), 5, 2),
    "county_subdivision": (("COUSUB",), 5, 5),
    "congressional_district": (("CD", "CD116"), 2, 2),
    "senate_district": (("SLDU", "SLDU18"), 3, 2),
    "house_district": (("SLDL", "SLDL18"), 3, 2),
    "voting_district": (("VTD",), 6, 5),
    "school_district": (("SDUNI", "SDELM", "SDSEC"), 5, 2),
}
IN_NONE = r"^(9+|Z+)$"
TRIBAL_BRANCH = r"^([0-35-7]|4[0-8]|49[0-8]|9[0-4])"  # 0001-4989, 5000-7999 and 9000-9499
# Where the Bureau aimed at minor civil divisions, and not at places.
DIVISION_STATES = ["09", "23", "25", "26", "27", "33", "34", "36", "42", "44", "50", "55"]


def code_columns(headings: Collection[str], name: str) -> list[str]:
    """The columns that give a block's code: its four parts, or the whole."""
    parts = [next((column for column in names if column in headings), None) for names in CODE_PARTS]
    if all(parts):
        return list(filter(None, parts))
    if whole := [column for column in WHOLE_CODES if column in headings]:
        return whole[:1]
    raise InputError(f"{name} names no blocks. It needs STATE, COUNTY, TRACT and BLOCK, or GEOID.")


def overlay_columns(headings: Collection[str]) -> list[str]:
    return [column for columns, _, _ in OVERLAYS.values() for column in columns if column in headings]


def area_code(columns: list[str]) -> pl.Expr:
    """Parts have known widths, so zeros that a spreadsheet dropped can be put back. A tract has no block part."""
    if len(columns) == 1:
        return _padded(columns[0], 0).str.replace(r"^\d+US", "")
    parts = (_padded(column, width) for column, width in zip(columns, CODE_PARTS.values(), strict=True))
    return pl.concat_str(parts, ignore_nulls=True)


def _padded(column: str, width: int) -> pl.Expr:
    return pl.col(column).str.strip_suffix(".0").str.zfill(width)


def with_block(sheet: Sheet, columns: list[str]) -> Sheet:
    """The rows for blocks, each with its code in `block`."""
    if "SUMLEV" in sheet.frame.columns:
        sheet = sheet.filter(pl.col("SUMLEV").is_in(BLOCK_LEVELS))
    sheet = sheet.with_columns([area_code(columns).alias("block")])
    sheet.digits("block", 15)
    return sheet


def areas_of(frame: pl.DataFrame, assigned: Mapping[str, pl.Series]) -> pl.DataFrame:
    """`block`, the overlays that the presets need, and any others that the columns or the assignments give."""
    overlays = {
        name: pl.coalesce(
            *(overlay_code(_padded(column, width), within) for column in columns if column in frame),
            pl.lit(None, pl.String),
        )
        for name, (columns, width, within) in OVERLAYS.items()
    }
    areas = frame.select("block", **overlays).with_columns(**assigned)
    tribal = pl.when(pl.col("tribal_area").str.contains(TRIBAL_BRANCH)).then("tribal_area")
    by_division = pl.col("block").str.head(2).is_in(DIVISION_STATES)
    locality = pl.when(~by_division).then("place").when(tribal.is_null()).then("county_subdivision")
    areas = areas.with_columns(tribal_area=tribal, locality=locality)
    needed = ("tribal_area", "locality", "school_district")
    return areas.select(column for column in areas if column.name in needed or column.is_not_null().any())


def plain_areas(file: str, overlays: list[str]) -> dict[str, Any]:
    """The sections of a study whose levels are the ordinary ones, read from each block's code."""
    derived = preset_settings("ddp2010-persons")[0].as_written()["derived"]
    del derived["tract_group"]
    return {"areas": {"file": file, "levels": [*derived, "block"], "overlays": overlays}, "derived": derived}


def overlay_code(code: pl.Expr, within: int) -> pl.Expr:
    return pl.when(~code.str.contains(IN_NONE)).then(pl.col("block").str.head(within) + code)
