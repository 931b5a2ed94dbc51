"""Match the codes of areas and values, however they were typed."""

from functools import cached_property

import numpy as np
import polars as pl

from tallyveil.arrays import Floats, Ints

# Spreadsheets write 3 as 3.0. Three zeros are refused, as 3.000 may mean three thousand.
WHOLE_NUMBER = r"^([+-]?[0-9]+)(?:\.0{1,2}|\.0{4,})?$"
SHORTENED = r"(?i)^[0-9]([.,][0-9]+)?E\+[0-9]+$"  # a long number that a spreadsheet put in scientific notation
THOUSANDS_OR_DECIMALS = r"^[+-]?[1-9][0-9]{0,2}\.[0-9]{3}$"  # 9.500 is nine and a half only in some countries
# A spreadsheet adds midnight to a date, and an apostrophe to text that looks like a formula.
AS_SAVED = r"^(?:(\d{4}-\d\d-\d\d) 00:00:00(?:\.0+)?$|'([=+@-]))"


def folded[Text: (pl.Series, pl.Expr)](text: Text) -> Text:
    """Normalise text for comparison, removing the differences that typing and spreadsheets introduce."""
    plain = text.str.normalize("NFKC").str.to_lowercase().str.replace_all(r"\s+", " ").str.strip_suffix(".")
    plain = plain.str.replace(AS_SAVED, "${1}${2}")
    return plain.str.extract(WHOLE_NUMBER).fill_null(plain)


def loosely[Text: (pl.Series, pl.Expr)](text: Text) -> Text:
    """Normalise like `folded`, and also drop a number's leading zeros."""
    return folded(text).str.replace(r"^0+([0-9]+)$", "$1")


def unify_unicode(text: pl.Series) -> pl.Series:
    """Where a value occurs in both composed and decomposed Unicode, use the form that came first throughout."""
    accented = text.filter(text.str.len_bytes() > text.str.len_chars()).unique(maintain_order=True)
    composed = accented.str.normalize("NFC")
    if not composed.is_duplicated().any():
        return text
    is_first = composed.is_first_distinct()
    return text.replace(accented, composed.replace(composed.filter(is_first), accented.filter(is_first)))


def as_numbers(text: pl.Series) -> Floats:
    """Parse numbers, giving NaN for other text. A comma is a decimal mark if it cannot be a thousands separator."""
    numbers = text.cast(pl.Float64, strict=False)
    if numbers.null_count() > text.null_count() and text.str.contains(",", literal=True).any():
        is_decimal = text.str.contains(r"^[+-]?\d+,\d+$") & ~text.str.contains(r"^[+-]?[1-9]\d{0,2},\d{3}$")
        numbers = text.str.replace(",", ".", literal=True).zip_with(is_decimal, text).cast(pl.Float64, strict=False)
    return numbers.fill_null(np.nan).to_numpy()


def look_up(text: pl.Series, keys: pl.Series) -> Ints:
    """Return each value's position among the keys, or -1. A duplicated key matches nothing."""
    at = keys.is_unique().arg_true()
    found = text.replace_strict(keys.gather(at), at, default=-1, return_dtype=pl.Int64)
    return found.fill_null(-1).to_numpy()


class CodeIndex:
    """An index of codes. It sorts them once, because each batch of a long file looks up millions of them."""

    def __init__(self, codes: pl.Series) -> None:
        self.codes, self._order = codes, codes.arg_sort().to_numpy().astype(np.int64)
        self._sorted = codes.gather(self._order)

    def positions(self, text: pl.Series) -> Ints:
        """Return each value's position among the codes, or -1."""
        lengths, values = text.rle().struct.unnest()  # files tend to list an area's rows together
        at = self._sorted.search_sorted(values).clip(upper_bound=len(self._sorted) - 1)
        found = self._sorted.gather(at).eq_missing(values).to_numpy()
        return np.where(found, self._order[at.to_numpy()], -1).repeat(lengths.to_numpy())

    def typed_positions(self, text: pl.Series) -> Ints:
        """Match like `positions`, but accept any letter case, and 3.0 for 3, where that is unambiguous."""
        found = self.positions(text)
        if (missed := found < 0).any():
            found[missed] = look_up(folded(text.filter(missed)), self._folded)
        return found

    @cached_property
    def _folded(self) -> pl.Series:
        return folded(self.codes)
