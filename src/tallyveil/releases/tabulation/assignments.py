"""Files that put each block in a district: the Bureau's block assignment files, and plans in their layout."""

import re
from collections.abc import Collection, Sequence
from os import PathLike
from pathlib import Path
from typing import NamedTuple

import polars as pl

from tallyveil.arrays import Bools
from tallyveil.errors import InputError
from tallyveil.files.reader import read_headings, read_table
from tallyveil.files.sheet import Sheet
from tallyveil.study.public import preset_settings
from tallyveil.study.validation import RESERVED

WHOLE_CODES = ("GEOCODE", "GEOID", "GEOID10", "GEOID20", "BLOCKID", "BLOCK")
STATE_DIGITS, COUNTY_DIGITS = 2, 5  # at the start of a block's code
ROLE = "block assignments"
# The overlay that each of the Bureau's files gives, by the end of its name.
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
BUREAU_FILE = re.compile(rf"BLOCKASSIGN_ST\d\d_[A-Z]{{2}}_({'|'.join(KINDS)}|SDELM|SDSEC)\b")
# Headings that only the Bureau uses. In most of its files the heading is just DISTRICT.
BUREAU_HEADINGS = {
    "AIANNHCE": "AIANNH",
    "PLACEFP": "INCPLACE_CDP",
    "COUSUBFP": "MCD",
    "CDFP": "CD",
    "SLDUST": "SLDU",
    "SLDLST": "SLDL",
}
NOT_THE_DISTRICT = {*WHOLE_CODES, "COUNTYFP", "COMPTYP", ""}
NO_VALUE = r"(?i)^(na|n/a|nan|null|none|-)$"
TOTAL_ROW = r"(?i)^\D*\btotals?\b\D*$"


class Overlay(NamedTuple):
    """A kind of area in the Bureau's own files."""

    columns: tuple[str, ...]  # of which the first that is filled counts
    width: int
    within: int  # how much of a block's code makes a code of this kind unique

    def unique_code(self, column: str) -> pl.Expr:
        """The code with its prefix. The Bureau fills the whole width with nines or Zs for "in none", which is null."""
        code = padded(column, self.width)
        is_in_none = code.is_in(["9" * self.width, "Z" * self.width])
        return pl.when(~is_in_none).then(pl.col("block").str.head(self.within) + code)


OVERLAYS = {
    "tribal_area": Overlay(("AIANHH", "AIANNH"), 4, 0),
    "place": Overlay(("PLACE",), 5, STATE_DIGITS),
    "county_subdivision": Overlay(("COUSUB",), 5, COUNTY_DIGITS),
    "congressional_district": Overlay(("CD", "CD116"), 2, STATE_DIGITS),
    "senate_district": Overlay(("SLDU", "SLDU18"), 3, STATE_DIGITS),
    "house_district": Overlay(("SLDL", "SLDL18"), 3, STATE_DIGITS),
    "voting_district": Overlay(("VTD",), 6, COUNTY_DIGITS),
    "school_district": Overlay(("SDUNI", "SDELM", "SDSEC"), 5, STATE_DIGITS),
}


def padded(column: str, width: int) -> pl.Expr:
    return pl.col(column).str.strip_suffix(".0").str.zfill(width)


class Assignment(NamedTuple):
    districts: pl.Series  # each block's district, in a series named as the overlay
    marked_none: Bools  # the blocks that the Bureau itself puts in no district


def read_assignments(files: Sequence[str | PathLike[str]], blocks: pl.Series) -> dict[str, pl.Series]:
    """Each block's district, by overlay. The files of several states make one overlay."""
    overlays: dict[str, pl.Series] = {}
    for path in map(Path, files):
        districts = read_assignment(path, blocks).districts
        name, earlier = districts.name, overlays.get(districts.name, districts)
        if name in _names_in_use():
            raise InputError(f'{path.name} would make an overlay "{name}", but that name is in use. Rename the file.')
        if len(twice := blocks.filter(districts != earlier)):
            raise InputError(
                f'{path.name} and an earlier file both make the overlay "{name}", and they disagree on block '
                f'"{twice[0]}". Give the files names that differ before the first dot.'
            )
        overlays[name] = districts.fill_null(earlier)
    return overlays


def read_assignment(path: Path, blocks: pl.Series, wanted: str | None = None) -> Assignment:
    """Read one file of assignments. If it has several columns of districts, `wanted` chooses one (or DISTRICT)."""
    sheet, block, column = _read_columns(path, wanted)
    listed, codes, name = sheet.unique(block), district_codes(sheet, column), _overlay_name(path)
    bureau = _bureau_overlay(path, sheet.headings, codes)
    covered = _covered_blocks(path.name, blocks, listed, must_be_whole=bureau is not None)
    assigned = pl.DataFrame({"block": blocks, "district": blocks.replace_strict(listed, codes, default=None)})
    if bureau:
        code = bureau.unique_code("district")
    else:
        within = OVERLAYS[name].within if name in OVERLAYS else STATE_DIGITS
        code = pl.col("block").str.head(within) + pl.col("district")
    districts = assigned.select(code.alias(name)).to_series()
    return Assignment(districts, (districts.is_null() & covered).to_numpy() & (bureau is not None))


def district_codes(sheet: Sheet, column: str) -> pl.Series:
    """The districts' codes. If they are numbers, R's NA is read as a blank and 9.0 as 9. Names stay as they are."""
    codes = sheet.spelled_one_way(column)
    given = pl.select(pl.when(~codes.str.contains(NO_VALUE)).then(codes)).to_series().alias(column)
    if given.str.contains(r"^[0-9]+\.0$").all():
        return given.str.strip_suffix(".0")
    return given if given.str.contains(r"\d").all() else codes


def without_total_row(sheet: Sheet, column: str, known: pl.Series) -> Sheet:
    """Leave out a last row that has a word such as Total in place of the code of an area."""
    is_last = pl.int_range(pl.len()) == pl.len() - 1
    is_total = is_last & pl.col(column).str.contains(TOTAL_ROW) & ~pl.col(column).is_in(known.implode())
    return sheet.filter(~sheet.holds(is_total))


def _read_columns(path: Path, wanted: str | None) -> tuple[Sheet, str, str]:
    """The file, and the headings of its blocks and of its districts."""
    headings = read_headings(path, WHOLE_CODES, ROLE, as_written=True)
    codes = [heading for heading in headings if heading.upper() in WHOLE_CODES]
    if not codes:
        raise InputError(f"{path.name} has no column BLOCKID or GEOID to name the blocks. Add a header with one.")
    others = [heading for heading in headings if heading.upper() not in NOT_THE_DISTRICT]
    others = [heading for heading in others if heading.casefold() == (wanted or "district").casefold()] or others
    if len(others) != 1:
        raise InputError(f"{path.name} should have one column of districts. Beside {codes[0]} there are {others}.")
    # BLOCK may be only the last part of a code, so any other heading for the blocks comes before it.
    block = min(codes, key=lambda heading: WHOLE_CODES.index(heading.upper()))
    sheet = without_total_row(read_table(path, [block, *others], ROLE), block, pl.Series(dtype=pl.String))
    sheet = sheet.with_columns([pl.col(block).str.strip_suffix(".0")])
    sheet.digits(block, 15)
    return sheet, block, others[0]


def _overlay_name(path: Path) -> str:
    stem = path.name.partition(".")[0].upper()
    kind = match[1] if (match := BUREAU_FILE.search(stem)) else re.sub(r"^BLOCKASSIGN_ST\d\d_[A-Z]{2}_", "", stem)
    return KINDS.get(kind) or re.sub(r"\W+", "_", kind.lower())


def _names_in_use() -> set[str]:
    """The names that the presets give to something other than an overlay from a file."""
    names = {*RESERVED, "", "block", "geocode", "locality"}
    for settings, _ in map(preset_settings, ("pl94-persons", "pl94-units", "dhc-persons")):
        names |= {*settings.derived, *settings.regroup, *settings.attributes, *settings.recodes}
        names |= {str(rule.per) for rule in settings.bounds}
    return names


def _bureau_overlay(path: Path, headings: Collection[str], codes: pl.Series) -> Overlay | None:
    """How to read the codes if this is one of the Bureau's own files, even a renamed one. Any other is a plain plan."""
    named = BUREAU_FILE.search(path.name.upper())
    kind = named[1] if named else BUREAU_HEADINGS.get(codes.name.upper())
    seen = codes.drop_nulls().unique()
    if not kind and seen.str.len_chars().n_unique() == 1 and seen.str.contains(r"\d|^Z+$").all():
        width = len(seen[0])
        if width == OVERLAYS["voting_district"].width and "COUNTYFP" in map(str.upper, headings):
            kind = "VTD"
        elif "Z" * width in seen:
            kind = {2: "CD", 3: "SLDL"}.get(width)
    # Elementary and secondary school districts, which are not among the KINDS, have codes like those of unified ones.
    return OVERLAYS[KINDS.get(kind, "school_district")] if kind else None


def _covered_blocks(name: str, blocks: pl.Series, listed: pl.Series, *, must_be_whole: bool) -> pl.Series:
    """Whether each block's state is in the file. A plan may leave blocks out, unless it has unknown ones too."""
    covered = _share_prefix(blocks, listed, STATE_DIGITS)
    if not covered.any():
        raise InputError(f"{name} assigns none of these blocks. Is it for another state?")
    missing = blocks.filter(covered & ~blocks.is_in(listed.implode()))
    unknown = _share_prefix(listed, missing, COUNTY_DIGITS) & ~listed.is_in(blocks.implode())
    if len(missing) and (must_be_whole or unknown.any() or len(missing) == covered.sum()):
        raise InputError(
            f'{name} lacks {len(missing):,} of the blocks, such as "{missing[0]}". '
            "Blocks are drawn anew for each census: is the file from another one?"
        )
    return covered


def _share_prefix(codes: pl.Series, others: pl.Series, digits: int) -> pl.Series:
    return codes.str.head(digits).is_in(others.str.head(digits).unique().implode())
