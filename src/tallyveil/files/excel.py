"""Read and write Excel workbooks.

Cells are read as text. An error cell keeps its name, such as #N/A, so that it is not mistaken for a blank. Text is
written as text, so codes keep their leading zeros and nothing runs as a formula.
"""

import re
from collections.abc import Iterable, Sequence
from datetime import date, datetime, time, timedelta
from io import BytesIO
from pathlib import Path
from typing import IO, Any, NamedTuple

import polars as pl
from python_calamine import CalamineError, CalamineSheet, CalamineWorkbook, CellError
lazy import xlsxwriter

from tallyveil.errors import InputError
from tallyveil.files.codes import THOUSANDS_OR_DECIMALS

LARGEST_WORKBOOK = 250 * 10**6  # bytes. A workbook is read whole, and takes many times its size in memory
DAY_ZERO = datetime(1899, 12, 31)
MOST_ROWS, MOST_COLUMNS, LONGEST_NAME = 2**20 - 1, 2**14, 31


class Worksheet(NamedTuple):
    cells: pl.DataFrame  # as text, starting at the sheet's first row
    typed: list[int]  # the columns in which every value like 9.125 is a number cell, so its point is decimal


def read_grids(path: Path) -> dict[str, Worksheet]:
    if path.stat().st_size > LARGEST_WORKBOOK:
        raise InputError(
            f"{path.name} is over {LARGEST_WORKBOOK // 10**6} MB, the limit for a workbook. Save it as CSV."
        )
    try:
        with CalamineWorkbook.from_path(path) as book:
            return {name: _grid(book.get_sheet_by_name(name, load_merged_cells=False)) for name in book.sheet_names}
    except (CalamineError, OSError) as error:
        raise InputError(f"{path.name} cannot be read as a workbook: {error}") from None


def _grid(sheet: CalamineSheet) -> Worksheet:
    above = [None] * (sheet.start[0] if sheet.start else 0)
    columns, typed = [], []
    for at, cells in enumerate(zip(*sheet.to_python(preserve_errors=True, empty_as_none=True), strict=True)):
        text = pl.Series(str(at), [*above, *map(_text, cells)], pl.String)
        in_doubt = text.str.strip_chars().str.contains(THOUSANDS_OR_DECIMALS).arg_true() - len(above)
        if not any(isinstance(cells[row], str) for row in in_doubt):
            typed.append(at)
        columns.append(text)
    return Worksheet(pl.DataFrame(columns), typed)


def _text(cell: object) -> str | None:
    """Format a cell as text. Do not change these forms: the ledger's fingerprints of a workbook depend on them."""
    if cell is None or isinstance(cell, str):
        return cell
    if isinstance(cell, float):
        return f"{cell:.9f}".rstrip("0").removesuffix(".")  # a formula's 0.30000000000000004 is 0.3
    if isinstance(cell, CellError):
        return cell.value
    if isinstance(cell, time):
        cell = datetime.combine(DAY_ZERO, cell)
    elif isinstance(cell, timedelta):
        cell = DAY_ZERO + cell
    if isinstance(cell, datetime):
        return cell.isoformat(" ", "milliseconds").removesuffix(".000")
    return f"{cell} 00:00:00" if isinstance(cell, date) else str(cell).lower()


def fits(rows: int, columns: int) -> bool:
    return rows <= MOST_ROWS and columns <= MOST_COLUMNS


def require_fits(table: pl.DataFrame) -> None:
    if not fits(*table.shape):
        raise InputError(
            f"The table has {table.height:,} rows and {table.width:,} columns, and a sheet holds {MOST_ROWS:,} and "
            f"{MOST_COLUMNS:,}. Save it as CSV or Parquet."
        )


def sheet_name(number: int, title: str) -> str:
    """Make a valid sheet name. The leading number keeps names distinct when they are truncated."""
    return re.sub(r"[\[\]:*?/\\']", " ", f"{number} {title}")[:LONGEST_NAME].strip()


def write_workbook(file: IO[bytes], sheets: Iterable[tuple[str, pl.DataFrame]], about: Sequence[str] = ()) -> None:
    """Write each table on its own sheet. The paragraphs in `about`, if any, go on a first sheet."""
    # Rows are not streamed through temporary files, as they may be confidential.
    with xlsxwriter.Workbook(
        content := BytesIO(), {"in_memory": True, "nan_inf_to_errors": True, "use_zip64": True}
    ) as book:
        heading = book.add_format({"bold": True, "text_wrap": True, "valign": "top", "bottom": 1})
        if about:
            sheet, wrapped = book.add_worksheet("About"), book.add_format({"text_wrap": True, "valign": "top"})
            sheet.set_column(0, 0, 110)
            for row, text in enumerate(about):
                sheet.write_string(row, 0, text, wrapped if row else heading)
        for name, table in sheets:
            _fill(book.add_worksheet(name), table, heading)
    file.write(content.getbuffer())  # written last, so that a full disk cannot leave the zip archive half closed


def _fill(sheet: Any, table: pl.DataFrame, heading: Any) -> None:
    sheet.freeze_panes(1, 0)
    for at, column in enumerate(table):
        is_number = column.dtype.is_numeric()
        values = column if is_number else column.cast(pl.String)
        longest = 0 if is_number else max(map(len, values.drop_nulls().unique()), default=0)
        sheet.set_column(at, at, min(max(longest, min(len(column.name), 20), 8) + 2, 50))
        sheet.write_string(0, at, column.name, heading)
        write = sheet.write_number if is_number else sheet.write_string
        for row, value in enumerate(values.to_list(), 1):
            if value is not None:
                write(row, at, value)
