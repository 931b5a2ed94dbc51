"""Block assignment files, which put each block of a state in a district."""

import re
from collections.abc import Sequence
from os import PathLike
from pathlib import Path

import polars as pl

from tallyveil.census.geography import OVERLAYS, overlay_code
from tallyveil.errors import InputError
from tallyveil.study.reader import read_batches, read_table

BLOCK = "BLOCKID"
KINDS = {
    "AIANNH": "tribal_area",
    "INCPLACE_CDP": "place",
    "MCD": "county_subdivision",
    "CD": "congressional_district",
    "SLDU": "senate_district",
    "SLDL": "house_district",
    "VTD": "voting_district",
    "SDUNI": "school_district",
}
NOT_THE_DISTRICT = {BLOCK, "COUNTYFP", "COMPTYP", ""}


def read_assignments(files: Sequence[str | PathLike[str]], blocks: pl.Series) -> dict[str, pl.Series]:
    """Each block's district, by overlay. The files of several states make one overlay."""
    overlays: dict[str, pl.Series] = {}
    for path in map(Path, files):
        kind = re.sub(r"^BLOCKASSIGN_ST\d\d_[A-Z]{2}_", "", path.name.partition(".")[0].upper())
        name = KINDS.get(kind) or re.sub(r"\W+", "_", kind.lower())
        districts = _districts(path, blocks, OVERLAYS[name][2] if name in OVERLAYS else 2)
        overlays[name] = districts.fill_null(overlays.get(name, districts)).alias(name)
    return overlays


def _districts(path: Path, blocks: pl.Series, within: int) -> pl.Series:
    headings = next(read_batches(path, [BLOCK], "block assignments")).headings
    others = [name for name in headings if name.upper() not in NOT_THE_DISTRICT]
    if len(others) != 1:
        raise InputError(f"{path.name} should have {BLOCK} and one column of districts. Beside it there are {others}.")
    sheet = read_table(path, [BLOCK, *others], "block assignments")
    sheet.digits(BLOCK, 15)
    codes, district = sheet.unique(BLOCK), sheet.spelled_one_way(others[0])
    covered = blocks.filter(blocks.str.head(2).is_in(codes.str.head(2).unique().implode()))
    if covered.is_empty():
        raise InputError(f"{path.name} assigns none of these blocks. Is it for another state?")
    if len(missing := covered.filter(~covered.is_in(codes.implode()))):
        raise InputError(
            f'{path.name} lacks {len(missing):,} of the blocks, such as "{missing[0]}". '
            "Blocks are drawn anew for each census: is the file from another one?"
        )
    assigned = pl.DataFrame({"block": blocks, "district": blocks.replace_strict(codes, district, default=None)})
    return assigned.select(overlay_code(pl.col("district"), within)).to_series()
