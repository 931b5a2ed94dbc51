"""Read files and data frames as plain rows of text, before anything is known about the tables in them."""

import csv
import io
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import islice, zip_longest
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from tallyveil.disclosure.tables.entries import is_figure
from tallyveil.errors import InputError
from tallyveil.files.reader import (
    SEPARATORS,
    WORKBOOKS,
    TableSource,
    read_headings,
    read_table,
    table_files,
    workbook_grids,
)
from tallyveil.files.sheet import Sheet
from tallyveil.files.text import read_text

SAMPLE = 200  # the number of lines from which a CSV file's separator is guessed


@dataclass(frozen=True)
class RawSheet:
    title: str  # the name of the sheet, or of the file without its extension
    rows: Sheet  # Its columns are named by their positions. Blank rows are kept, since they set tables apart.
    header: list[str] | None = None  # Only data frames and Parquet files, which have no titles or notes, have one.


def raw_sheets(sources: Sequence[TableSource]) -> Iterator[RawSheet]:
    """Yield every sheet of every workbook, and every other file or data frame."""
    paths = [Path(source) for source in sources if isinstance(source, str | PathLike)]
    names = [file.name for path in paths for file in table_files(path, "tables")]
    for number, source in enumerate(sources, 1):
        if not isinstance(source, str | PathLike):
            frame: Any = source
            if hasattr(frame, "reset_index") and any(frame.index.names):  # A pandas crosstab has labels in its index.
                frame = frame.reset_index()
            yield _with_header(frame, f"data frame {number}" if len(sources) > 1 else None)
            continue
        for path in table_files(Path(source), "tables"):
            name = path.name if names.count(path.name) == 1 else str(path)
            if path.suffix.lower() in WORKBOOKS:
                for title, grid in workbook_grids(path).items():
                    yield RawSheet(title, _as_sheet(f'{name}, sheet "{title}"', "row", grid, range(1, len(grid) + 1)))
            elif path.suffix.lower() == ".parquet":
                yield _with_header(path, name)
            else:
                yield RawSheet(name.removesuffix(path.suffix), _from_csv(path, name))


def _with_header(source: TableSource, name: str | None) -> RawSheet:
    headings = read_headings(source, [], "tables", as_written=True)
    sheet = read_table(source, headings, "tables")
    rows = replace(sheet, name=name or sheet.name, frame=_by_position(sheet.frame))
    return RawSheet(rows.name, rows, headings)


def _from_csv(path: Path, name: str) -> Sheet:
    """Read with the `csv` module, since titles, notes and stacked tables make ragged rows that Polars refuses."""
    text = read_text(path)
    if "\0" in text:
        raise InputError(f"{name} is not text, a workbook or Parquet. Save it as CSV.")
    top = list(islice(io.StringIO(text), SAMPLE))

    def figures_and_cells(separator: str) -> tuple[int, int]:
        cells = [cell.strip() for line in top for cell in line.replace('"', "").split(separator)]
        return int(is_figure(pl.Series(cells, dtype=pl.String)).sum()), len(cells)

    def is_used(separator: str) -> bool:
        return any(separator in unquoted for line in top for unquoted in line.split('"')[::2])

    separator = max(filter(is_used, SEPARATORS), key=figures_and_cells, default=",")
    reader, rows, lines = csv.reader(io.StringIO(text), delimiter=separator, strict=True), [], [1]
    try:
        for row in reader:
            rows.append(row)
            lines.append(reader.line_num + 1)
    except csv.Error:
        raise InputError(
            f"{name}, line {lines[-1]}: a quotation mark is out of place. "
            "Put the whole value in quotes, and double any inside it."
        ) from None
    grid = pl.DataFrame({str(at): column for at, column in enumerate(zip_longest(*rows, fillvalue=""))})
    return _as_sheet(name, "line", grid, lines[: len(grid)])


def _as_sheet(name: str, unit: str, grid: pl.DataFrame, lines: Sequence[int]) -> Sheet:
    text = _by_position(grid).select(pl.all().cast(pl.String).str.strip_chars().replace("", None))
    return Sheet(name, unit, text, np.array(lines, np.int64), ())


def _by_position(frame: pl.DataFrame) -> pl.DataFrame:
    return pl.DataFrame([column.alias(str(at)) for at, column in enumerate(frame)])
