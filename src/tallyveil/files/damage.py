"""Recognise spreadsheet damage: error values, codes turned into numbers or dates, and wrongly decoded letters."""

import re
from datetime import date, timedelta
from functools import cached_property
from itertools import combinations

import polars as pl

from tallyveil.files.codes import SHORTENED, folded, loosely

# Most error values end in ! or ? in every language. The rest are translations of #N/A, and the ### of a narrow column.
ERROR_VALUE = (
    r"(?i)^(#[¡¿]?\p{L}[\p{L}\p{M}\d/_. ]*[!?]|#\p{L}\s?[/.]\s?\p{L}\.?|#{3,}|Err:\s?\d{3}"
    r"|#(NA|NV|YOK|HIÁNYZIK|NENÍ_K_DISPOZICI|NEDOSTUPNÝ|GETTING_DATA|ERROR|DELETED))$"
)
MONTHS = ["jan(uary)?", "feb(ruary)?", "mar(ch)?", "apr(il)?", "may", "june?", "july?", "aug(ust)?", "sep(t|tember)?"]
MONTHS += ["oct(ober)?", "nov(ember)?", "dec(ember)?"]
MONTH = f"({'|'.join(MONTHS)})"
PART = r"(\d\d?|19\d\d|20\d\d)"
# These patterns are for folded text.
TAKEN_FOR_DATE = rf"^({PART}( ?[-/.:] ?{PART}){{1,2}}|{MONTH}[- ]?{PART}|{PART}[- ]?{MONTH})$"
SHOWN_AS_DATE = (
    r"^(\d{1,4}([-/.:] ?\d{1,4}){2}|\d\d?[-/. ]+\p{L}{3,9}\.?([-/. ]+\d{2,4})?|\p{L}{3,9}\.?[-/. ]+\d{1,4}(, \d{4})?"
    r"|(\d+[年月日]){2,3})([ t]\d\d?:\d\d.*| [ap]m)?$"
)
SERIAL, SERIAL_ZERO = r"^[1-6]\d{4}$", date(1899, 12, 30)  # a date as a serial number of days, from 1927 to 2091
BAND = r"^\d{1,3} ?- ?\d{1,3}$"
AS_NUMBERS = "A spreadsheet may have treated the codes as numbers: save them as text."
AS_DATES = "A spreadsheet may have treated the codes as dates: save them as text."


def is_error(text: pl.Series) -> pl.Series:
    """Mark spreadsheet error values. A quick test of the first characters spares most columns the full pattern."""
    could_be = (text.str.starts_with("#") | text.str.starts_with("Err:")).fill_null(False)
    return could_be & text.str.contains(ERROR_VALUE) if could_be.any() else could_be


def dates_among_bands(text: pl.Series) -> pl.Series:
    """Mark dates among bands, with no declared codes to go by. A spreadsheet keeps 15-19 but makes 5-9 a date."""
    dashed = folded(text.filter(text.str.contains("-", literal=True)))
    if not dashed.str.contains(BAND).any():
        return pl.repeat(False, len(text), eager=True)
    plain = folded(text)
    is_date = plain.str.contains(SHOWN_AS_DATE) & plain.str.contains(
        rf"\b{MONTH}\b|^\d.*\d{{4}}|^\d{{4}}|^\d\d-\p{{L}}{{3,4}}\b"
    )
    return is_date.fill_null(False)


class DeclaredCodes:
    """A column's declared codes, indexed by the forms that a spreadsheet could have turned them into."""

    def __init__(self, codes: pl.Series, holder: str) -> None:
        self._codes, self._holder = codes, holder

    def causes(self, strays: pl.Series) -> dict[str, str]:
        """Map each unmatched value that looks damaged to a sentence that says how."""
        strays, has = strays.drop_nulls().unique(), f"{self._holder} has"
        if strays.is_empty():
            return {}
        found = dict.fromkeys(strays.filter(strays.str.contains(rf"{SHORTENED}|^\d{{15}}0+$")), AS_NUMBERS)
        for stray, code in _pairs(strays, loosely(strays), self._by_spelling):
            found[stray] = f'{self._holder} spells it "{code}".'
        for stray, code in _pairs(strays, _without_misread_letters(strays), self._by_plain_letters):
            found[stray] = f'{has} "{code}". Its letters may have been saved in another encoding: save them as UTF-8.'
        for numbers in _numbers(strays):
            found |= {
                stray: f'{has} "{code}". {AS_NUMBERS}' for stray, code in _pairs(strays, numbers, self._by_number)
            }
        return found | self.dates(strays)

    def dates(self, strays: pl.Series) -> dict[str, str]:
        """Explain like `causes`, for dates only. A date in the codes' own format is undeclared, not damaged."""
        found = {}
        if self._by_parts:
            plain = folded(strays)
            could_be = plain.str.contains(f"{SHOWN_AS_DATE}|{SERIAL}") & ~_shape(plain).is_in(self._shapes.implode())
            for stray, text in zip(strays.filter(could_be), plain.filter(could_be), strict=True):
                if code := next(filter(None, map(self._by_parts.get, _readings(text))), None):
                    found[stray] = f'{self._holder} has "{code}". {AS_DATES}'
        return found

    @cached_property
    def _by_spelling(self) -> pl.DataFrame:
        return _keyed(self._codes, loosely(self._codes))

    @cached_property
    def _by_number(self) -> pl.DataFrame:
        return _keyed(self._codes, _numbers(self._codes)[0])

    @cached_property
    def _by_plain_letters(self) -> pl.DataFrame:
        accented = self._codes.filter(self._codes.str.len_bytes() > self._codes.str.len_chars())
        return _keyed(accented, _masked(accented.str.normalize("NFC"), r"[^\x00-\x7f]+"))

    @cached_property
    def _by_parts(self) -> dict[frozenset[int], str]:
        codes = self._codes.filter(self._codes.str.contains(f"(?i){TAKEN_FOR_DATE}"))
        return {_parts(code): code for code in codes}

    @cached_property
    def _shapes(self) -> pl.Series:
        return _shape(folded(pl.Series(list(self._by_parts.values())))).unique()


def _keyed(codes: pl.Series, keys: pl.Series) -> pl.DataFrame:
    return pl.DataFrame({"key": keys, "code": codes}).drop_nulls()


def _pairs(strays: pl.Series, keys: pl.Series, declared: pl.DataFrame) -> list[tuple[str, str]]:
    return _keyed(strays, keys).join(declared, on="key").drop("key").rows()


def _numbers(text: pl.Series) -> list[pl.Series]:
    """Parse the text twice: with a decimal comma, and with thousands separators. '011 and ="011" are unwrapped."""
    bare = text.str.strip_chars("'=\"%")
    scale = 1 + 99 * text.str.ends_with("%").cast(pl.Float64)
    forms = bare.str.replace(",", ".", literal=True), bare.str.replace_all(r"[,.\s](\d{3})\b", "$1")
    return [(form.cast(pl.Float64, strict=False) / scale).round(9).fill_nan(None) for form in forms]


def _without_misread_letters(text: pl.Series) -> pl.Series:
    """Mask wrongly decoded letters. Whatever the true encoding, they appear as ? or as Windows-1252 characters."""
    return _masked(text.replace("?", None), r"[?\u0080-\u02ff\u2013-\u2122\ufffd]+")


def _masked(text: pl.Series, letters: str) -> pl.Series:
    return text.str.replace_all(letters, "?").str.to_lowercase()


def _shape(text: pl.Series) -> pl.Series:
    return text.str.replace_all(r"\d{4}", "y").str.replace_all(r"\d+", "9").str.replace_all(r"\p{L}{3,}", "m")


def _parts(text: str) -> frozenset[int]:
    """Return the day, month and year as a set, since their order depends on the computer's locale."""
    return frozenset(int(digits) % 100 for digits in re.findall(r"\d+", text))


def _readings(text: str) -> list[frozenset[int]]:
    """List the parts of each code that could have become this date, fullest first. A month's name may be any month."""
    if re.fullmatch(SERIAL, text):
        text = str(SERIAL_ZERO + timedelta(int(text)))
    parts = _parts(text)
    wholes = [parts | {month} for month in _months(text)] or [parts]
    return [frozenset(some) for size in (3, 2, 1) for whole in wholes for some in combinations(whole, size)]


def _months(text: str) -> list[int]:
    """List the months that a name could mean in some language, with the English reading first."""
    if not (name := re.search(r"[^\W\d]{3}", text)):
        return []
    return sorted(range(1, 13), key=lambda month: not MONTHS[month - 1].startswith(name[0]))
