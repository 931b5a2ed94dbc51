"""The one reader of users' tables: CSV, gzipped CSV, Parquet, Excel and data frames."""

import csv
import io
import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import chain, islice
from os import PathLike
from pathlib import Path

import numpy as np
import polars as pl
import polars.selectors as cs
lazy import pandas  # optional, and loaded only by `to_pandas`

from tallyveil.errors import InputError
from tallyveil.files.excel import read_grids
from tallyveil.files.header import Header, Likely, continues, find_header
from tallyveil.files.sheet import Sheet
from tallyveil.files.text import read_pieces

type TableSource = str | PathLike[str] | pl.DataFrame | pl.LazyFrame | pandas.DataFrame

BATCH_ROWS, BATCH_CHARACTERS = 2**20, 2**25
WORKBOOKS = (".xlsx", ".xlsm", ".xls", ".ods")
SEPARATORS = ",;\t|"
HEADER_WITHIN = 30  # the header is sought in this many lines, which leaves room for a title and notes


def read_table(source: TableSource, columns: Sequence[str], role: str, *, unused: bool = False) -> Sheet:
    """Read `columns` as trimmed text, with blanks as nulls. Only rows that are wholly empty are left out.

    `role` names the table in errors. With `unused`, the other columns are kept too, since they may reveal a total row.
    """
    if isinstance(source, str | PathLike) and Path(source).is_dir():
        raise InputError(f"{source} is a folder. The {role} must be in one file.")
    sheets = list(read_batches(source, columns, role, unused=unused))
    return replace(
        sheets[0],
        frame=pl.concat(sheet.frame for sheet in sheets).rechunk(),
        unused=pl.concat(sheet.unused for sheet in sheets),
        lines=np.concatenate([sheet.lines for sheet in sheets]),
        is_whole=True,
    )


def read_batches(source: TableSource, columns: Sequence[str], role: str, *, unused: bool = False) -> Iterator[Sheet]:
    """Read like `read_table`, a batch of rows at a time. A folder is read as one table, file by file."""
    if isinstance(source, str | PathLike):
        sheets = _from_files(Path(source), columns, role)
    else:
        sheets = iter([_from_any_frame(source, columns, role, unused)])
    for sheet in sheets:
        yield sheet if unused else replace(sheet, unused=pl.DataFrame())


def read_headings(source: TableSource, likely: Sequence[str], role: str, *, as_written: bool = False) -> list[str]:
    """Return a table's headings, in UPPER_SNAKE_CASE or `as_written`, when its columns are not known in advance.

    The header is the row that has most of the `likely` names. The caller can then ask for an optional column that is
    misspelt, which is refused instead of being treated as absent.
    """
    headings = next(read_batches(source, Likely(likely), role)).headings
    return [heading if as_written else re.sub(r"\W+", "_", heading.upper()) for heading in headings]


def distinct_headings(
    source: TableSource, likely: Sequence[str], role: str, *, without: str | None = None
) -> list[str]:
    """List the headings that can be asked for, which are neither blank nor repeated, leaving out the one `without`."""
    headings, skipped = read_headings(source, likely, role, as_written=True), ("", (without or "").casefold())
    return [name for name in headings if name.casefold() not in skipped and headings.count(name) == 1]


def table_files(path: Path, role: str) -> list[Path]:
    """List the file itself, or every file under a folder except hidden ones and markers such as _SUCCESS."""
    if not path.is_dir():
        if not path.is_file():
            raise InputError(f"{path}: there is no such file. It should hold the {role}.")
        return [path]
    found = (file for file in sorted(path.rglob("*")) if file.is_file())
    if files := [file for file in found if not any(part[0] in "._" for part in file.relative_to(path).parts)]:
        return files
    raise InputError(f"{path} is an empty folder. It should hold the {role}.")


def to_pandas(frame: pl.DataFrame) -> pandas.DataFrame:
    """Convert a table to pandas. Unlike Polars' own method, this does not need PyArrow.

    Args:
        frame: A Polars data frame. Whole numbers with gaps become pandas' `Int64`, and so stay whole.

    Raises:
        ImportError: pandas is not installed.

    Examples:
        >>> tv.to_pandas(tv.Study.example().simulate().table("sex")).shape
        (2, 3)
    """

    def converted(column: pl.Series) -> pandas.Series:
        if column.has_nulls() and (column.dtype.is_integer() or column.dtype == pl.Boolean):
            return pandas.Series(column.to_list(), dtype="boolean" if column.dtype == pl.Boolean else "Int64")
        return pandas.Series(column.to_numpy(writable=True))

    return pandas.DataFrame({column.name: converted(column) for column in frame})


def workbook_grids(path: Path) -> dict[str, pl.DataFrame]:
    """Read each sheet of a workbook, by name, as a grid of text that starts at the sheet's first row."""
    return {name: grid.cells for name, grid in read_grids(path).items()}


def _from_files(source: Path, columns: Sequence[str], role: str) -> Iterator[Sheet]:
    files = table_files(source, role)
    for path in files:
        if path.suffix.lower() in WORKBOOKS:
            batches = iter([_from_workbook(path, columns)])
        else:
            batches = (_from_parquet if path.suffix.lower() == ".parquet" else _from_csv)(path, columns)
        name, with_decimals = str(path.relative_to(source.parent)), set[str]()
        for sheet in batches:
            with_decimals |= sheet.with_decimals
            yield replace(sheet, name=name, is_whole=sheet.is_whole and len(files) == 1, with_decimals=with_decimals)


def _from_parquet(path: Path, columns: Sequence[str]) -> Iterator[Sheet]:
    try:
        table = pl.scan_parquet(path, glob=False, hive_partitioning=False)
        rows = table.select(pl.len()).collect().item()
        for start in range(0, max(rows, 1), BATCH_ROWS):
            sheet = _from_frame(table.slice(start, BATCH_ROWS).collect(), columns, path.name, start + 1)
            yield replace(sheet, is_whole=rows <= BATCH_ROWS)
    except (pl.exceptions.PolarsError, OSError) as error:
        raise InputError(f"{path.name} cannot be read as Parquet: {error}") from None


def _from_any_frame(
    source: pl.DataFrame | pl.LazyFrame | pandas.DataFrame, columns: Sequence[str], role: str, unused: bool
) -> Sheet:
    name = f"the {role} data frame"
    if isinstance(source, pl.DataFrame | pl.LazyFrame):
        return _from_frame(source.lazy().collect(), columns, name)
    if not hasattr(source, "iloc"):
        raise InputError(f"The {role} must be a path or a data frame, not {type(source).__name__}.")
    headings = list(map(str, source.columns))
    used = Header(headings, [], len(columns)).locate(columns, name, "row").values()
    frame = pl.DataFrame(
        _from_pandas(own, unused or at in used).alias(str(at)) for at, (_, own) in enumerate(source.items())
    )
    return _from_frame(frame, columns, name, headings=headings)


def _from_pandas(values: pandas.Series, is_used: bool) -> pl.Series:
    """Convert a column through NumPy, because `polars.from_pandas` needs PyArrow for text."""
    if not is_used:  # an unused column only has to show which rows are empty
        is_empty = values.isna() | values.astype(object).isin([""])
        return pl.Series(np.where(is_empty, np.nan, 1.0))
    if values.dtype.kind in "iuf" and not values.hasnans:
        return pl.Series(values.to_numpy())
    typed = values.convert_dtypes()
    if typed.dtype.kind == "f":
        return pl.Series(typed.to_numpy(typed.dtype.numpy_dtype, na_value=np.nan))
    if typed.dtype == object:  # an object column may mix types
        typed = typed.map(str, na_action="ignore")
    return pl.Series(list(typed.astype("string").to_numpy(object, na_value=None)), dtype=pl.String)


def _from_frame(
    frame: pl.DataFrame, columns: Sequence[str], name: str, first: int = 1, headings: Sequence[str] = ()
) -> Sheet:
    # A column of codes with gaps often arrives as floats: 7.0 is the code 7.
    floats = cs.float().fill_nan(None).cast(pl.String).str.strip_suffix(".0")
    not_text = (cs.nested() | cs.binary() | cs.object() | cs.duration()).is_not_null()
    header = Header(headings or frame.columns, [], len(columns))
    positions = header.locate(columns, name, "row")
    sheet = _sheet(frame.with_columns(floats, not_text), columns, header, name, "row", first)
    return replace(sheet, with_decimals={column for column, at in positions.items() if frame[:, at].dtype.is_numeric()})


def _from_workbook(path: Path, columns: Sequence[str]) -> Sheet:
    book = read_grids(path)
    grids = {name: grid.cells for name, grid in book.items()}
    headers = {name: find_header(grid.head(HEADER_WITHIN).rows(), columns) for name, grid in grids.items()}
    best = max(headers, key=lambda name: headers[name].rank)
    header, first = headers[best], len(headers[best].above) + 1
    positions = header.locate(columns, path.name, "row")
    for name in () if isinstance(columns, Likely) else sorted(grids.keys() - {best}):
        if continues(grids[best].slice(first), positions, grids[name], headers[name]):
            raise InputError(f'{path.name}: the sheet "{name}" seems to hold more of the table in "{best}". Keep one.')
    unread = tuple(name for name, grid in grids.items() if name != best and len(grid))
    sheet = _sheet(grids[best].slice(first), columns, header, path.name, "row", first + 1)
    typed = {column for column, at in positions.items() if at in book[best].typed}
    return replace(sheet, unread=unread, with_decimals=typed)


def _from_csv(path: Path, columns: Sequence[str]) -> Iterator[Sheet]:
    pieces = read_pieces(path, BATCH_CHARACTERS)
    text = next(pieces, "")
    is_whole = 4 * len(text) < BATCH_CHARACTERS  # a character takes up to four bytes
    if "\0" in text:
        raise InputError(f"{path.name} has bytes in it that are not text. Save it again as CSV.")
    top = list(islice(io.StringIO(text[: csv.field_size_limit()]), HEADER_WITHIN))
    headers = {
        separator: find_header([next(csv.reader([line], delimiter=separator), []) for line in top], columns)
        for separator in SEPARATORS
    }
    separator = max(headers, key=lambda separator: headers[separator].rank)
    header, above = headers[separator], len(headers[separator].above)
    header.locate(columns, path.name, "line")  # report a missing column before any malformed line
    # Each piece is parsed with the header line on top, because that sets how many values a row may have.
    for table in chain([text[sum(map(len, top[:above])) :]], map(top[above].__add__, pieces)):
        try:
            grid = pl.read_csv(table.encode(), separator=separator, has_header=False, infer_schema=False)
        except pl.exceptions.PolarsError:
            line, cause = _first_malformed(table, separator, len(header.headings))
            raise InputError(f"{path.name}, line {above + line}: {cause}") from None
        yield replace(_sheet(grid.slice(1), columns, header, path.name, "line", above + 2), is_whole=is_whole)
        above += table.count("\n") - 1


def _first_malformed(table: str, separator: str, width: int) -> tuple[int, str]:
    """Find the line that Polars refused, and the cause. Polars' own message gives no line number."""
    quoting = "a quotation mark is out of place. Put the whole value in quotes, and double any inside it."
    rows = csv.reader(io.StringIO(table), delimiter=separator, strict=True)
    line = 1
    try:
        for row in rows:
            if len(row) > width:
                return line, f'{len(row)} values stand under {width} headings. Quote any with a "{separator}" in it.'
            line = rows.line_num + 1
    except csv.Error:
        return line, quoting
    unpaired = (number for number, text in enumerate(io.StringIO(table), 1) if text.count('"') % 2)
    return next(unpaired, 1), quoting


def _sheet(body: pl.DataFrame, columns: Sequence[str], header: Header, name: str, unit: str, first: int) -> Sheet:
    """Make a `Sheet` of the rows under the header. `first` is the number of the first of them in the source."""
    positions, text = header.locate(columns, name, unit), pl.all().cast(pl.String)
    line = pl.int_range(pl.len(), dtype=pl.Int64) + first
    if unit == "line":  # a quoted value may span lines
        breaks = pl.sum_horizontal(text.str.count_matches("\n", literal=True))
        line = line + breaks.cum_sum() - breaks
    lines = body.select(line).to_series()
    body = body.select(text.str.strip_chars().replace("", None))
    filled = body.select(pl.any_horizontal(pl.all().is_not_null())).to_series()
    body = body.filter(filled)
    frame = body.select(pl.nth(at).alias(column) for column, at in positions.items())
    unused = body.select(pl.nth(at).alias(str(at)) for at in range(body.width) if at not in positions.values())
    sheet = Sheet(name, unit, frame, lines.filter(filled).to_numpy(), header.spelled_as(columns), unused=unused)
    # Concatenated files repeat the header, each time with its own byte-order mark.
    written = {column: header.headings[at].strip() for column, at in positions.items()}
    is_header = pl.all_horizontal(
        pl.col(column).eq_missing(own) | pl.col(column).eq_missing(f"\ufeff{own}") for column, own in written.items()
    )
    sheet.refuse(sheet.holds(is_header), "the header is repeated. Remove this one.")
    return sheet
