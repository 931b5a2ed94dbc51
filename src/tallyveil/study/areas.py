"""Read the public list of areas, and add the columns that the study derives from it."""

from dataclasses import replace
from itertools import pairwise
from pathlib import Path

import polars as pl

from tallyveil.errors import InputError
from tallyveil.files.codes import unify_unicode
from tallyveil.files.damage import AS_NUMBERS
from tallyveil.files.layout import AREAS, PROTECTION, STATEMENT
from tallyveil.files.reader import TableSource, read_table
from tallyveil.files.sheet import Sheet
from tallyveil.files.total_rows import refuse_totals
from tallyveil.study.settings import DerivedSettings, Settings

MOST_AREAS = 20_000_000


def code_columns(settings: Settings) -> list[str]:
    """List the columns of text that the file of areas must have."""
    declared = [*settings.areas.levels, *settings.areas.overlays, *settings.roles.names.values()]
    return list(dict.fromkeys(settings.derived[name].of if name in settings.derived else name for name in declared))


def number_columns(settings: Settings) -> list[str]:
    having = (column for rule in settings.regroup.values() for column in rule.having)
    return list(dict.fromkeys(filter(None, [settings.areas.size, *(rule.per for rule in settings.bounds), *having])))


def read_areas(settings: Settings, source: TableSource, *, is_accepted: bool = False) -> pl.DataFrame:
    """Read and check the areas. A list that `is_accepted` skips the search for totals, which depends on row order."""
    is_accepted = is_accepted or _is_stored(source)
    levels, text, numbers = settings.areas.levels, code_columns(settings), number_columns(settings)
    if both := {*text, *settings.derived} & set(numbers):
        raise InputError(f'The study uses "{min(both)}" both as a code and as a number.')
    sheet = read_table(source, text + numbers, "areas", unused=not is_accepted)
    if sheet.frame.is_empty():
        raise InputError(f"{sheet.name} lists no areas.")
    if len(sheet.lines) > MOST_AREAS:
        raise InputError(f"{sheet.name} lists {len(sheet.lines):,} areas. The limit is {MOST_AREAS:,}.")
    if not is_accepted:
        sheet = _without_damage(sheet, settings, text)
    sheet = sheet.with_columns(_without_point_zero(sheet.frame[column]) for column in text)
    if settings.areas.uneven:
        sheet = _filled_in(sheet, [level for level in levels if level in text])
    _refuse_blanks(sheet, [level for level in levels if level in text])
    sheet.unique(levels[-1])
    if settings.areas.digits:
        sheet.digits(levels[-1], settings.areas.digits)
    declared = [*levels, *settings.areas.overlays]
    sheet = sheet.with_columns(
        _derive(sheet, rule).alias(name) for name, rule in settings.derived.items() if name in declared
    )
    for depth, level in enumerate(levels[:-1]):
        sheet.filled(level)
        sheet.spelled_one_way(level, within=levels[:depth])
    for overlay in settings.areas.overlays:
        sheet.spelled_one_way(overlay)
    frame = sheet.frame.with_columns(pl.Series(column, sheet.whole_numbers(column)) for column in numbers)
    return frame.select(dict.fromkeys(declared + text + numbers).keys())


def _is_stored(source: TableSource) -> bool:
    """Say whether the list was stored with a release or protected tables. Such a list must open as it stands."""
    if not isinstance(source, Path) or source.name != AREAS:
        return False
    return any(source.with_name(name).exists() for name in (STATEMENT, PROTECTION))


def _without_damage(sheet: Sheet, settings: Settings, text: list[str]) -> Sheet:
    levels = [level for level in settings.areas.levels if level in text]
    names = [name for name in settings.roles.names.values() if name in text and name not in levels]
    overlays = [column for column in text if column not in levels + names]
    refuse_totals(replace(sheet, frame=sheet.frame.drop(overlays)), "an area", levels, names)
    for column in text:
        sheet.refuse_errors(column)
        sheet.refuse_dates_among_bands(column)
    return replace(sheet, unused=pl.DataFrame()).with_columns(unify_unicode(sheet.frame[column]) for column in text)


def _without_point_zero(codes: pl.Series) -> pl.Series:
    """Undo a spreadsheet's writing of the code 3 as 3.0. If only some codes end in .0, they are left alone."""
    first = codes.drop_nulls().head(1)
    is_float = first.str.ends_with(".0").any() and codes.str.contains(r"^[0-9]+\.0$").all()
    return codes.str.strip_suffix(".0") if is_float else codes


def _filled_in(sheet: Sheet, levels: list[str]) -> Sheet:
    """Fill the blanks of a branch that skips a level, or ends early, with the code of the level above."""
    for depth, (above, level) in enumerate(pairwise(levels), 1):
        is_namesake = pl.col(level).eq(pl.col(above)) & pl.col(level).has_nulls().over(levels[:depth])
        if len(rows := sheet.holds(is_namesake).nonzero()[0]):
            raise InputError(
                f"{sheet.place(rows[0])}: this {level} has its {above}'s code, which also stands for a blank {level} "
                "there. Give it a code of its own."
            )
        sheet = sheet.with_columns([pl.col(level).fill_null(pl.col(above))])
    return sheet


def _refuse_blanks(sheet: Sheet, levels: list[str]) -> None:
    blanks = sheet.frame.select(pl.col(levels).is_null()).to_numpy()

    def cause(row: int) -> str:
        depth = int(blanks[row].argmax())
        uneven = " If this branch has no such level, set uneven = true under [areas]." if depth else ""
        return f"{levels[depth]} is blank.{uneven}"

    sheet.refuse(blanks.sum(axis=1) > 0, cause)


def _derive(sheet: Sheet, rule: DerivedSettings) -> pl.Expr:
    source = pl.col(rule.of)
    if rule.prefix:
        codes = sheet.frame[rule.of]
        lengths = codes.str.len_chars()
        cause = f"is shorter than the others, so its first characters cannot name an area. {AS_NUMBERS}"
        sheet.refuse(lengths < lengths.max(), lambda row: f'{rule.of} "{codes[row]}" {cause}')
    code = source.str.head(rule.prefix) if rule.prefix else pl.lit(rule.filled) if rule.filled else source
    return pl.when(source.is_null()).then(pl.lit(rule.blank, pl.String)).otherwise(code)
