"""A table of text that remembers each row's line, so that an error can say where a value is wrong."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace

import numpy as np
import polars as pl

from tallyveil.arrays import Bools, Floats, Ints
from tallyveil.errors import InputError, suggestion
from tallyveil.files.codes import (
    THOUSANDS_OR_DECIMALS,
    WHOLE_NUMBER,
    CodeIndex,
    as_numbers,
    look_up,
    loosely,
    unify_unicode,
)
from tallyveil.files.damage import AS_DATES, DeclaredCodes, dates_among_bands, is_error

MAX_COUNT = 10**10


@dataclass(frozen=True)
class Sheet:
    name: str
    unit: str  # "line" or "row"
    frame: pl.DataFrame
    lines: Ints
    headings: tuple[str, ...]  # all of them, including the columns that were not asked for
    is_whole: bool = True  # False for one batch of a longer table
    unread: tuple[str, ...] = ()  # a workbook's other sheets
    unused: pl.DataFrame = field(default_factory=pl.DataFrame)  # the other columns if asked for, named by position
    # The columns in which a point is known to be a decimal point. All the batches of a file share this set.
    with_decimals: set[str] = field(default_factory=set)

    def with_columns(self, columns: Iterable[pl.Expr | pl.Series]) -> Sheet:
        return replace(self, frame=self.frame.with_columns(columns))

    def holds(self, condition: pl.Expr) -> Bools:
        return self.frame.select(condition).to_series().fill_null(False).to_numpy()

    def filter(self, condition: pl.Expr | Bools) -> Sheet:
        kept = self.holds(condition) if isinstance(condition, pl.Expr) else condition
        unused = self.unused.filter(kept) if self.unused.width else self.unused
        return replace(self, frame=self.frame.filter(kept), lines=self.lines[kept], unused=unused)

    def distinct(self, columns: Sequence[str]) -> tuple[Sheet, Ints]:
        """Return the first row of each combination of `columns`, and every row's index among those rows."""
        row = pl.col("*row")  # no column of a study has a star in its name
        numbered = self.frame.with_row_index("*row")
        first = numbered.select(row.first().over(columns) if columns else row * 0).to_series().to_numpy()
        is_first = first == np.arange(len(first))
        return replace(self.filter(is_first), is_whole=False), (np.cumsum(is_first) - 1)[first]

    def each_row[T](self, columns: Sequence[str], understand: Callable[..., T]) -> list[T]:
        """Call a function on each row's values, and add the row's place to any `InputError`."""
        found: list[T] = []
        try:
            for row in self.frame.select(columns).iter_rows():
                found.append(understand(*row))
        except InputError as error:
            raise InputError(f"{self.place(len(found))}: {error}") from None
        return found

    def place(self, row: int) -> str:
        return f"{self.name}, {self.unit} {self.lines[row]}"

    def refuse(self, wrong: Bools | pl.Series, cause: str | Callable[[int], str]) -> None:
        """Raise `InputError` for the first wrong row, if there is one, and say how many others are wrong."""
        if isinstance(wrong, pl.Series):
            wrong = wrong.fill_null(False).to_numpy()
        if not wrong.any():
            return
        row, others = int(wrong.argmax()), int(wrong.sum()) - 1
        message = f"{self.place(row)}: {cause if isinstance(cause, str) else cause(row)}"
        if others:
            number = f"{others:,}" if self.is_whole else f"At least {others:,}"
            message += f"\n{number} more {self.unit}{'s have' if others > 1 else ' has'} this kind of fault."
        raise InputError(message)

    def refuse_values(self, column: str, wrong: Bools | pl.Series, cause: str) -> None:
        self.refuse(wrong, lambda row: f'{column} is "{self.frame[column][row]}", {cause}')

    def refuse_errors(self, column: str) -> None:
        cause = "which is a spreadsheet's error and not a value. Mend the formula, or put the right value in its place."
        self.refuse_values(column, is_error(self.frame[column]), cause)

    def refuse_dates_among_bands(self, column: str) -> None:
        self.refuse_values(column, dates_among_bands(self.frame[column]), f"among codes like 15-19. {AS_DATES}")

    def filled(self, column: str) -> pl.Series:
        """Return a column, refusing blanks and spreadsheet errors."""
        values = self.frame[column]
        self.refuse(values.is_null(), f"{column} is blank.")
        self.refuse_errors(column)
        return values

    def unique(self, column: str) -> pl.Series:
        values = unify_unicode(self.filled(column))

        def repeated(row: int) -> str:
            first = self.lines[(values == values[row]).arg_true()[0]]
            return f'{column} "{values[row]}" is already on {self.unit} {first}. Each {column} needs its own code.'

        self.refuse(~values.is_first_distinct(), repeated)
        return values

    def digits(self, column: str, length: int) -> None:
        cause = f"and must have {length} digits. If a spreadsheet treated the codes as numbers, save them as text."
        self.refuse_values(column, ~self.filled(column).str.contains(f"^[0-9]{{{length}}}$"), cause)

    def spelled_one_way(self, column: str, within: Sequence[str] = (), what: str = "area") -> pl.Series:
        """Return a column, refusing two spellings of one code, which would split one thing in two."""
        self.refuse_errors(column)
        if not loosely(self.frame[column].drop_nulls().unique()).is_duplicated().any():
            return self.frame[column]
        values = unify_unicode(self.frame[column])
        alike = self.frame.select(*within, loosely(values))
        first = alike.with_row_index("count").select(pl.first("count").over(alike.columns)).to_series().to_numpy()
        self.refuse(
            values.ne_missing(values.gather(first)),
            lambda row: (
                f'{column} is "{values[row]}" here, but "{values[int(first[row])]}" on {self.unit} '
                f"{self.lines[first[row]]}. Spell one {what} one way, and two more differently."
            ),
        )
        return values

    def whole_numbers(self, column: str) -> Ints:
        text = self.filled(column)
        numbers = text.cast(pl.Int64, strict=False)
        if numbers.has_nulls():
            numbers = text.str.extract(WHOLE_NUMBER).cast(pl.Int64, strict=False)
        self.refuse_values(column, numbers.is_null(), "which is not a whole number in plain digits.")
        values = numbers.to_numpy()
        self.refuse(values < 0, lambda row: f"{column} is {values[row]}, and cannot be negative.")
        self.refuse(values > MAX_COUNT, lambda row: f"{column} is {values[row]}. The limit is {MAX_COUNT:,}.")
        return values

    def amounts(self, column: str, *, signed: bool = False) -> Floats:
        text = self.filled(column)
        values = as_numbers(text)
        advice = "Write it as 1234.5, with no unit and no mark for thousands."
        self.refuse_values(column, ~(abs(values) <= 1e15), f"which is not a number in plain digits. {advice}")
        self.refuse_unclear_points(column)
        self.refuse((values < 0) & (not signed), lambda row: f"{column} is {text[row]}, and cannot be negative.")
        return values

    def refuse_unclear_points(self, column: str, matters: Bools | bool = True, advice: str = "") -> None:
        """Refuse 9.500, which may mean 9500, unless the column is numeric or has a value like 9.5 or 0.125."""
        text = self.frame[column]
        if column in self.with_decimals or not text.str.contains(".", literal=True).any():
            return
        is_unclear = text.str.contains(THOUSANDS_OR_DECIMALS).fill_null(False)
        if (text.str.contains(r"^[+-]?\d*\.\d+([eE][+-]?\d+)?$") & ~is_unclear).any():
            self.with_decimals.add(column)
            return
        self.refuse(
            is_unclear.to_numpy() & matters,
            lambda row: (
                f'{column} is "{text[row]}", and nothing in the column shows whether that is {float(text[row]):g} or '
                f"{text[row].replace('.', '')}. Write thousands with no point. If these are decimals, "
                f"write one of them as {text[row]}0{advice}."
            ),
        )

    def amounts_with_gaps(self, column: str, missing: Sequence[str]) -> Floats:
        """Parse a column of numbers, giving NaN for a blank or one of the `missing` codes."""
        distinct = self.frame[column].drop_nulls().unique() if missing else pl.Series([], dtype=pl.String)
        codes = distinct.filter(loosely(distinct).is_in(loosely(pl.Series(missing, dtype=pl.String)).implode()))
        is_given, values = self.holds(~pl.col(column).is_in(codes.implode())), np.full(len(self.frame), np.nan)
        values[is_given] = self.filter(is_given).amounts(column, signed=True)
        return values

    def positions(self, column: str, declared: Sequence[str | int]) -> Ints:
        """Return the position of each row's value among the `declared` values, or -1."""
        labels, seen = pl.Series([str(label) for label in declared]), self.frame[column].unique().drop_nulls()
        exactly = look_up(seen, labels)
        found = np.where(exactly >= 0, exactly, look_up(loosely(seen), loosely(labels)))
        return np.append(found, -1)[look_up(self.frame[column], seen)]

    def values(self, column: str, declared: Sequence[str | int]) -> Ints:
        positions = self.positions(column, declared)
        self.refuse_undeclared(column, positions < 0, declared)
        return positions

    def refuse_undeclared(self, column: str, wrong: Bools, declared: Sequence[str | int]) -> None:
        if not wrong.any():
            return
        text = self.filter(wrong).filled(column)
        cause = DeclaredCodes(pl.Series(list(map(str, declared))), "The study").causes(text.head(1)).get(text[0])
        hint = f" {cause}" if cause else suggestion(text[0], declared)
        self.refuse_values(column, wrong, f"which the study does not declare.{hint}")

    def areas(self, column: str, index: CodeIndex) -> Ints:
        """Return the position of each row's area among the public codes, refusing any that is not listed."""
        positions = index.typed_positions(self.frame[column])
        if (positions < 0).any():
            text = self.filter(positions < 0).filled(column)
            cause = DeclaredCodes(index.codes, "The list").causes(text.head(1)).get(text[0], "")
            self.refuse(positions < 0, lambda _: f'{column} "{text[0]}" is not in the list of areas. {cause}'.strip())
        return positions
