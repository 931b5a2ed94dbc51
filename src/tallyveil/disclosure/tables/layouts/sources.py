"""Files and data frames as plain rows of text, before anything is known about the tables in them."""

import csv
import io
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import islice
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

SAMPLE = 200  # lines, from which the separator is chosen


@dataclass(frozen=True)
class RawSheet:
    title: str  # the name of the sheet, or of the file without its ending
    rows: Sheet  # Its columns are named by their positions. Blank rows are kept, since they set tables apart.
    header: list[str] | None = None  # for data frames and Parquet, which have no titles or notes


def raw_sheets(sources: Sequence[TableSource]) -> Iterator[RawSheet]:
    """Every sheet of every workbook, and every other file or data frame."""
    paths = [Path(source) for source in sources if isinstance(source, str | PathLike)]
    names = [file.name for path in paths for file in table_files(path, "tables")]
    for number, source in enumerate(sources, 1):
        if not isinstance(source, str | PathLike):
            yield _with_header(_with_index(source), f"data frame {number}" if len(sources) > 1 else None)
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


def _with_index(frame: Any) -> Any:
    """A cross-tabulation by pandas keeps its labels in the index."""
    return frame.reset_index() if hasattr(frame, "reset_index") and any(frame.index.names) else frame


def _with_header(source: TableSource, name: str | None) -> RawSheet:
    headings = read_headings(source, [], "tables", as_written=True)
    sheet = read_table(source, headings, "tables")
    rows = replace(sheet, name=name or sheet.name, frame=_by_position(sheet.frame))
    return RawSheet(rows.name, rows, headings)


def _from_csv(path: Path, name: str) -> Sheet:
    """Titles, notes and several tables make rows of any length, which Polars would refuse."""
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
    width = max(map(len, rows), default=0)
    grid = pl.DataFrame({str(at): [row[at] if at < len(row) else "" for row in rows] for at in range(width)})
    return _as_sheet(name, "line", grid, lines[: len(grid)])


def _as_sheet(name: str, unit: str, grid: pl.DataFrame, lines: Sequence[int]) -> Sheet:
    text = _by_position(grid).select(pl.all().cast(pl.String).str.strip_chars().replace("", None))
    return Sheet(name, unit, text, np.array(lines, np.int64), ())


def _by_position(frame: pl.DataFrame) -> pl.DataFrame:
    return pl.DataFrame([column.alias(str(at)) for at, column in enumerate(frame)])
