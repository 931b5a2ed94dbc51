"""The one reader of users' tables: CSV, gzipped CSV, Parquet, Excel and data frames."""

import csv
import io
from collections.abc import Iterable, Sequence
from itertools import islice
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, TypeAlias

import polars as pl
import polars.selectors as cs

from tallyveil.errors import InputError, suggestion
from tallyveil.study.sheet import Sheet
from tallyveil.study.text import read_text

if TYPE_CHECKING:
    import pandas

TableSource: TypeAlias = "str | PathLike[str] | pl.DataFrame | pl.LazyFrame | pandas.DataFrame"

SEPARATORS = ",;\t|"
HEADER_WITHIN = 30  # lines, which leaves room for a title and notes


def read_table(source: TableSource, columns: Sequence[str], role: str) -> Sheet:
    """These columns as trimmed text, blanks as nulls. Only rows with nothing in them are left out."""
    if not isinstance(source, str | PathLike):
        return _from_frame(_as_polars(source, role), columns, f"the {role} data frame")
    path = Path(source)
    if not path.is_file():
        raise InputError(f"{path}: there is no such file. It should hold the {role}.")
    if path.suffix.lower() in (".xlsx", ".xlsm", ".xls", ".ods"):
        return _from_workbook(path, columns)
    if path.suffix.lower() == ".parquet":
        try:
            return _from_frame(pl.read_parquet(path, glob=False), columns, path.name)
        except (pl.exceptions.PolarsError, OSError) as error:
            raise InputError(f"{path.name} cannot be read as Parquet: {error}") from None
    return _from_csv(path, columns)


def _as_polars(source: "pl.DataFrame | pl.LazyFrame | pandas.DataFrame", role: str) -> pl.DataFrame:
    if isinstance(source, pl.DataFrame | pl.LazyFrame):
        return source.lazy().collect()
    if not hasattr(source, "iloc"):
        raise InputError(f"The {role} must be a path or a data frame, not {type(source).__name__}.")
    # Through NumPy, because polars.from_pandas needs PyArrow for text.
    return pl.DataFrame(
        pl.Series(str(name), values.to_numpy())
        if values.dtype.kind in "iuf" and not values.hasnans
        else pl.Series(str(name), _pandas_text(values), pl.String)
        for name, values in source.items()
    )


def _pandas_text(values: "pandas.Series") -> list[str | None]:
    text = values.convert_dtypes().astype("string")
    return list(text.to_numpy(dtype=object, na_value=None))


def _from_frame(frame: pl.DataFrame, columns: Sequence[str], name: str) -> Sheet:
    # A column of codes with gaps often arrives as floats: 7.0 is the code 7.
    floats = cs.float().fill_nan(None).cast(pl.String).str.strip_suffix(".0")
    body = frame.with_columns(floats).with_columns((cs.nested() | cs.binary() | cs.object()).is_null())
    return _sheet(body, frame.columns, columns, name, "row", first=1)


def _from_workbook(path: Path, columns: Sequence[str]) -> Sheet:
    import fastexcel

    try:
        book = fastexcel.read_excel(path)
        grids = {
            name: book.load_sheet(name, header_row=None, skip_rows=0, dtypes="string").to_polars()
            for name in book.sheet_names
        }
    except fastexcel.FastExcelError as error:
        raise InputError(f"{path.name} cannot be read as a workbook: {error}") from None
    headers = {name: _best_header(grid.head(HEADER_WITHIN).rows(), columns) for name, grid in grids.items()}
    best = max(headers, key=lambda name: headers[name][0])
    rivals = [name for name in headers if headers[name][0] == len(columns)]
    if len(rivals) > 1:
        raise InputError(f"{path.name}: the sheets {', '.join(rivals)} all have the columns needed. Keep one.")
    _, above, header = headers[best]
    return _sheet(grids[best].slice(above + 1), header, columns, path.name, "row", first=above + 2)


def _from_csv(path: Path, columns: Sequence[str]) -> Sheet:
    text = read_text(path)
    if "\0" in text:
        raise InputError(f"{path.name} is not UTF-8 text. Save it as UTF-8.")
    top = [line[: csv.field_size_limit()] for line in islice(io.StringIO(text[:2_000_000]), HEADER_WITHIN)]
    headers = {
        separator: _best_header((next(csv.reader([line], delimiter=separator), []) for line in top), columns)
        for separator in SEPARATORS
    }
    separator = max(headers, key=lambda separator: headers[separator][0])
    _, above, header = headers[separator]
    _positions(header, columns, path.name)
    table = text[sum(map(len, top[:above])) :]
    try:
        grid = pl.read_csv(table.encode(), separator=separator, has_header=False, infer_schema=False)
    except pl.exceptions.PolarsError:
        line, cause = _first_malformed(table, separator, len(header))
        raise InputError(f"{path.name}, line {above + line}: {cause}") from None
    return _sheet(grid.slice(1), header, columns, path.name, "line", first=above + 2)


def _first_malformed(table: str, separator: str, width: int) -> tuple[int, str]:
    """Find the line that Polars refused, as its own message names none."""
    quoting = "a quotation mark is out of place. Put the whole value in quotes, and double any inside it."
    rows = csv.reader(io.StringIO(table), delimiter=separator, strict=True)
    line = 1
    try:
        for row in rows:
            if len(row) > width:
                return (line, f'{len(row)} values stand under {width} headings. Quote any with a "{separator}" in it.')
            line = rows.line_num + 1
    except csv.Error:
        return line, quoting
    unpaired = (number for number, text in enumerate(io.StringIO(table), 1) if text.count('"') % 2)
    return next(unpaired, 1), quoting


def _folded(heading: str | None) -> str:
    return (heading or "").strip().casefold()


def _best_header(rows: Iterable[Sequence[str | None]], columns: Sequence[str]) -> tuple[int, int, list[str]]:
    """The first row that names the most columns: how many it names, its position and its headings."""
    best: tuple[int, int, list[str]] = (0, 0, [])
    for position, row in enumerate(rows):
        headings = set(map(_folded, row))
        named = sum(_folded(column) in headings for column in columns)
        if named > best[0] or not any(best[2]):
            best = (named, position, [heading or "" for heading in row])
    return best


def _positions(header: Sequence[str], columns: Sequence[str], name: str) -> dict[str, int]:
    if not any(header):
        raise InputError(f"{name} is empty.")
    positions = {}
    for column in columns:
        matches = [at for at, heading in enumerate(header) if heading.strip() == column]
        matches = matches or [at for at, heading in enumerate(header) if _folded(heading) == _folded(column)]
        if not matches:
            others = [heading for heading in header if heading and heading not in columns]
            raise InputError(f'{name}: the header has no column "{column}".{suggestion(column, others)}')
        if len(matches) > 1:
            raise InputError(f'{name}: the header has {len(matches)} columns called "{column}". Keep one.')
        positions[column] = matches[0]
    return positions


def _sheet(
    body: pl.DataFrame, header: Sequence[str], columns: Sequence[str], name: str, unit: str, first: int
) -> Sheet:
    positions = _positions(header, columns, name)
    text = pl.all().cast(pl.String)
    line = pl.int_range(pl.len(), dtype=pl.Int64) + first
    if unit == "line":  # a quoted value may span lines
        breaks = pl.sum_horizontal(text.str.count_matches("\n", literal=True))
        line = line + breaks.cum_sum() - breaks
    lines = body.select(line).to_series()
    body = body.select(text.str.strip_chars().replace("", None))
    filled = body.select(pl.any_horizontal(pl.all().is_not_null())).to_series()
    frame = body.filter(filled).select(pl.nth(at).alias(column) for column, at in positions.items())
    sheet = Sheet(name, unit, frame, lines.filter(filled).to_numpy(), tuple(heading.strip() for heading in header))
    is_header = pl.all_horizontal(pl.col(column).eq_missing(header[at].strip()) for column, at in positions.items())
    sheet.refuse(frame.select(is_header).to_series().to_numpy(), lambda _: "the header is repeated. Remove this one.")
    return sheet
