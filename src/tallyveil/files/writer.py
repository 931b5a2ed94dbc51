"""Write result tables as CSV, Parquet or Excel."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO

import polars as pl

from tallyveil.errors import InputError, writing
from tallyveil.files.excel import require_fits, write_workbook
from tallyveil.files.publishing import full_disk_as_os_error, replacing

FORMULA = r"^[=+\-@\t\r]"
NUMBER = r"^[+-]?[0-9]+(\.[0-9]+)?$"


def require_table_name(path: Path) -> None:
    if not path.name.lower().endswith((".csv", ".csv.gz", ".parquet", ".xlsx")):
        raise InputError(f"{path}: the name must end in .csv, .csv.gz, .parquet or .xlsx.")


def require_writable(path: Path) -> None:
    """Check that a new table can be written here, so that a command can fail before it spends any budget."""
    require_table_name(path)
    with writing(path):
        path.touch(exist_ok=False)
    path.unlink()


@contextmanager
def opened(path: Path, *, confidential: bool) -> Iterator[IO[bytes]]:
    """Open a table's file for writing. An existing file is replaced only once the new one is complete."""
    require_table_name(path)
    with writing(path), full_disk_as_os_error(), replacing(path, private=confidential) as file:
        yield file


def write_text(path: Path, text: str, *, confidential: bool) -> None:
    with writing(path), replacing(path, private=confidential) as file:
        file.write(text.encode())


def write_table(table: pl.DataFrame, path: Path, *, confidential: bool) -> None:
    """Write CSV, gzipped CSV, Parquet or Excel, according to the file's suffix."""
    kind = path.suffix.lower()
    if kind == ".xlsx":
        require_fits(table)
    with opened(path, confidential=confidential) as file:
        if kind == ".parquet":
            table.write_parquet(file)
        elif kind == ".xlsx":
            write_workbook(file, [("Table", table)])
        else:
            write_csv(table, file, gzipped=kind == ".gz")


def write_csv(table: pl.DataFrame, file: IO[bytes], *, gzipped: bool = False) -> None:
    """Write CSV. To prevent CSV injection, text that a spreadsheet would run gets a leading apostrophe."""
    safe = pl.DataFrame(_as_text(column) if column.dtype == pl.String else column for column in table)
    safe.columns = _as_text(pl.Series(table.columns)).to_list()
    safe.write_csv(file, compression="gzip" if gzipped else "uncompressed")


def _as_text(column: pl.Series) -> pl.Series:
    distinct = column.unique()
    formulas = distinct.filter(distinct.str.contains(FORMULA) & ~distinct.str.contains(NUMBER))
    return column.replace(formulas, "'" + formulas) if len(formulas) else column
