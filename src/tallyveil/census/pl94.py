"""Read the redistricting (P.L. 94-171) summary file, in the layouts of 2010 and 2020."""

import re
import zipfile
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
import polars as pl

from tallyveil.arrays import Histograms, Ints
from tallyveil.census import geography
from tallyveil.census.redistricting import TYPE_CELLS, TYPES, by_origin, likely_ages, require_consistent, with_residence
from tallyveil.errors import InputError
from tallyveil.files.reader import read_headings, read_table
from tallyveil.files.sheet import Sheet

TABLES = {"P001": 71, "P002": 73, "P003": 71, "P004": 73, "H001": 3, "P005": 10}
SEGMENTS = {"1": ["P001", "P002"], "2": ["P003", "P004", "H001"], "3": ["P005"]}
BEFORE_THE_CELLS = ["FILEID", "STUSAB", "CHARITER", "CIFSN", "LOGRECNO"]
FILE_NAME = re.compile(r"([a-z]{2})(?:geo|0000([123]))\d{4}.*\.pl$", re.IGNORECASE)

# The geographic header's fields, counted from 1: the position in 2020, then the first character and width in 2010.
FIELDS = {
    "SUMLEV": (3, 9, 3),
    "LOGRECNO": (8, 19, 7),
    "STATE": (13, 28, 2),
    "COUNTY": (15, 30, 3),
    "COUSUB": (18, 37, 5),
    "PLACE": (30, 46, 5),
    "TRACT": (33, 55, 6),
    "BLOCK": (35, 62, 4),
    "AIANHH": (36, 77, 4),
    "CD": (63, 154, 2),
    "SLDU": (68, 156, 3),
    "SLDL": (73, 159, 3),
    "VTD": (78, 162, 6),
    "SDELM": (81, 184, 5),
    "SDSEC": (82, 189, 5),
    "SDUNI": (83, 194, 5),
}


class Redistricting(NamedTuple):
    geography: pl.DataFrame  # `block`, and the Bureau's columns
    persons: Histograms
    units: Ints  # [block, (vacant, occupied)]
    residents: Ints  # [block, major type of group quarters]
    has_types: bool


def cell_names(*tables: str) -> list[str]:
    return [f"{table}{cell:04}" for table in tables for cell in range(1, TABLES[table] + 1)]


def read_pl94(source: Path) -> Iterator[Redistricting]:
    """Yield the counts of each state in a zip or in a folder of files or zips. A flat table yields one result."""
    if not source.is_dir() and source.suffix.lower() != ".zip":
        yield _counted(*_flat(source))
        return
    states = _files(source)
    if not states:
        raise InputError(
            f"{source} holds no redistricting files, which are named like rigeo2020.pl and ri000012020.pl."
        )
    for state, files in sorted(states.items()):
        yield _counted(*_joined(state, files))


def _flat(path: Path) -> tuple[pl.DataFrame, dict[str, Ints]]:
    headings = read_headings(path, cell_names("H001"), "redistricting tables")
    codes, tables = (
        geography.code_columns(headings, path.name),
        [name for name in TABLES if name != "P005" or "P0050001" in headings],
    )
    others = [*geography.overlay_columns(headings), *({"SUMLEV"} & set(headings))]
    sheet = geography.with_block(read_table(path, [*codes, *others, *cell_names(*tables)], "tables"), codes)
    return _blocks(sheet).drop(cell_names(*tables)), _tables(sheet, tables)


def _files(source: Path) -> dict[str, dict[str, Path | zipfile.Path]]:
    """Index the files by state and then by segment, with "geo" for the geographic header."""
    found: list[Path | zipfile.Path] = [path for path in sorted(source.rglob("*")) if FILE_NAME.match(path.name)]
    for archive in [source] if not source.is_dir() else [] if found else sorted(source.glob("*.zip")):
        try:
            with zipfile.ZipFile(archive) as opened:
                found += [zipfile.Path(archive, name) for name in opened.namelist()]
        except (zipfile.BadZipFile, OSError) as error:
            raise InputError(f"{archive} cannot be read as a zip: {error}.") from None
    states: dict[str, dict[str, Path | zipfile.Path]] = {}
    for path in found:
        if match := FILE_NAME.match(path.name):
            other = states.setdefault(match[1].lower(), {}).setdefault(match[2] or "geo", path)
            if other is not path:
                raise InputError(f"{source} holds both {other.name} and {path.name}. Keep one year of each state.")
    return states


def _joined(state: str, files: dict[str, Path | zipfile.Path]) -> tuple[pl.DataFrame, dict[str, Ints]]:
    if "geo" not in files:
        raise InputError(f"The geographic header, {state}geo….pl, is missing.")
    lines = _lines(files["geo"])
    is_2020 = bool(lines.frame["line"].head(1).str.contains("|", literal=True).any())
    line = pl.col("line").str
    if is_2020:
        fields = {name: line.split("|").list.get(at - 1, null_on_oob=True) for name, (at, _, _) in FIELDS.items()}
    else:
        fields = {name: line.slice(first - 1, width) for name, (_, first, width) in FIELDS.items()}
    lines = lines.with_columns(field.str.strip_chars().replace("", None).alias(name) for name, field in fields.items())
    header = geography.with_block(lines, ["STATE", "COUNTY", "TRACT", "BLOCK"])
    tables: dict[str, Ints] = {}
    for number, names in list(SEGMENTS.items())[: 3 if is_2020 else 2]:
        if number not in files:
            raise InputError(f"Segment {number}, {state}0000{number}….pl, is missing.")
        segment = _segment(_lines(files[number]), BEFORE_THE_CELLS + cell_names(*names), "|" if is_2020 else ",")
        rows = _rows_of(header, segment)
        tables |= {name: cells[rows] for name, cells in _tables(segment, names).items()}
    return _blocks(header).drop("line"), tables


def _rows_of(header: Sheet, segment: Sheet) -> Ints:
    segment.unique("LOGRECNO")
    wanted, numbers = (pl.Series(sheet.whole_numbers("LOGRECNO")) for sheet in (header, segment))
    rows = wanted.replace_strict(numbers, np.arange(len(numbers)), default=-1, return_dtype=pl.Int64).to_numpy()
    header.refuse(rows < 0, f"this block is not in {segment.name}. Is that file cut short?")
    return rows


def _lines(path: Path | zipfile.Path) -> Sheet:
    try:
        # Only digits are used, and Latin-1 keeps each byte in its place, whatever the names are written in.
        text = path.read_bytes().removeprefix(b"\xef\xbb\xbf").decode("latin-1")
    except (zipfile.BadZipFile, zlib.error, OSError) as error:
        raise InputError(f"{path.name} cannot be read: {error}.") from None
    lines = pl.Series("line", re.split(r"\r\n?|\n", text))
    sheet = Sheet(path.name, "line", lines.to_frame(), np.arange(1, len(lines) + 1), ())
    return sheet.filter(pl.col("line").str.strip_chars() != "")


def _segment(sheet: Sheet, columns: list[str], separator: str) -> Sheet:
    widths = sheet.frame["line"].str.count_matches(separator, literal=True) + 1
    sheet.refuse(widths != len(columns), lambda row: f"there are {widths[row]} fields, not {len(columns)}.")
    fields = sheet.frame["line"].str.split_exact(separator, len(columns) - 1).struct.rename_fields(columns)
    return sheet.with_columns(fields.struct.unnest())


def _blocks(sheet: Sheet) -> pl.DataFrame:
    if sheet.unique("block").is_empty():
        raise InputError(f"{sheet.name} lists no blocks.")
    return sheet.frame


def _tables(sheet: Sheet, tables: list[str]) -> dict[str, Ints]:
    return {table: np.column_stack(list(map(sheet.whole_numbers, cell_names(table)))) for table in tables}


def _counted(frame: pl.DataFrame, tables: dict[str, Ints]) -> Redistricting:
    blocks, (homes, occupied, vacant) = frame["block"], tables["H001"].T
    everyone = by_origin(blocks, tables["P001"], tables["P002"], "P1 and P2")
    adults = by_origin(blocks, tables["P003"], tables["P004"], "P3 and P4")
    require_consistent(blocks, (adults > everyone).any(axis=1) | (occupied + vacant != homes), "P1 to P4 and H1")
    people = np.stack([everyone - adults, adults], axis=1)
    residents = np.zeros((len(blocks), TYPES), np.int64)
    if "P005" in tables:
        residents = tables["P005"][:, TYPE_CELLS]
        in_quarters = residents.sum(axis=1)
        wrong = (in_quarters != tables["P005"][:, 0]) | ((homes == 0) & (in_quarters < everyone.sum(axis=1)))
        require_consistent(blocks, wrong, "P1, P5 and H1")
    else:
        residents[:, -1] = everyone.sum(axis=1) * (occupied == 0)
    persons = with_residence(blocks, people, likely_ages(residents, people.sum(axis=2)), "P1, P3 and P5")
    return Redistricting(frame, persons, np.column_stack([vacant, occupied]), residents, "P005" in tables)
