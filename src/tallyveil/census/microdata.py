"""The columns of the Microdata Detail File (MDF) and of the Privacy-Protected Microdata File (PPMF).

Both reading and writing work on the *position* of each attribute's value in its preset.
"""

from collections.abc import Callable, Collection
from typing import NamedTuple

import numpy as np
import polars as pl

from tallyveil.arrays import Ints
from tallyveil.files.sheet import Sheet
from tallyveil.study.public import preset_settings

HOUSEHOLD_RELATIONS = 18
ALONE, MARRIED_TYPES, NO_RELATIVES = 18, 8, 4  # the first two are positions in hhtype; the last is a value of `kin`
GQ_CODES = [int(str(label).split()[1]) for label in preset_settings("dhc-persons")[0].attributes["relgq"][18:]]
GQ_CODES_OF_2010 = [702, 704, 706, 903, 904]


def _code(position: pl.Expr | int, width: int = 1) -> pl.Expr:
    return (pl.lit(position) if isinstance(position, int) else position).cast(pl.Int64).cast(pl.String).str.zfill(width)


def _where(condition: pl.Expr, then: pl.Expr | int, otherwise: pl.Expr | int) -> pl.Expr:
    return pl.when(condition).then(then).otherwise(otherwise)


ORIGIN = {"CENHISP": _code(pl.col("hispanic") + 1), "CENRACE": _code(pl.col("cenrace") + 1, 2)}
SEX_AND_AGE = {"QSEX": _code(pl.col("sex") + 1), "QAGE": _code(pl.col("age"))}


def _pl94_persons() -> dict[str, pl.Expr]:
    hhgq = pl.col("hhgq")
    kind = {"RTYPE": _code(_where(hhgq > 0, 5, 3)), "GQTYPE_PL": _code(hhgq)}
    return {"EPNUM": _code(pl.col("number")), **kind, "VOTING_AGE": _code(pl.col("votingage") + 1), **ORIGIN}


def _ddp_persons() -> dict[str, pl.Expr]:
    hhgq = pl.col("hhgq")
    kind = {"RTYPE": _code(_where(hhgq > 0, 5, 3)), "GQTYPE": _code(_where(hhgq > 0, 100 * hhgq + 1, 0), 3)}
    rest = {"CITIZEN": _code(2 - pl.col("citizen")), "LIVE_ALONE": _code(9)}
    return {"EPNUM": _code(999_999_999), **kind, "RELSHIP": _code(99), **SEX_AND_AGE, **ORIGIN, **rest}


def _dhc_persons() -> dict[str, pl.Expr]:
    relgq, codes = pl.col("relgq"), [0] * HOUSEHOLD_RELATIONS + GQ_CODES
    gq = relgq.replace_strict(range(len(codes)), codes)
    return {
        "EPNUM": _code(pl.col("number")),
        "RTYPE": _code(_where(gq > 0, 5, 3)),
        "GQTYPE": _code(gq, 3),
        "RELSHIP": _code(_where(gq > 0, _where(gq < 500, 37, 38), relgq.clip(1) + 19)),
        **SEX_AND_AGE,
        **ORIGIN,
        "LIVE_ALONE": _code(_where(gq > 0, 0, _where(relgq == 0, 1, 2))),
    }


def _pl94_units() -> dict[str, pl.Expr]:
    return {"RTYPE": _code(2), "HH_STATUS": _code(2 - pl.col("h1"))}


def _ddp_households() -> dict[str, pl.Expr]:
    """Encode the households of the 2010 demonstration data. A row of size 0 is a vacant home."""
    kind, size, woman, elderly = map(pl.col, ("hhtype", "size", "hhsex", "elderly"))
    married, cohabiting, alone = kind < MARRIED_TYPES, kind.is_between(MARRIED_TYPES, ALONE - 1), kind == ALONE
    kin = _where(married, kind % 4, _where(alone, NO_RELATIVES, _where(cohabiting, kind - 8, kind - 19) % 5))
    same_sex, no_children = _where(married, kind // 4, (kind - 8) // 5), (kin > 2).cast(pl.Int64)
    single = 9 - 4 * woman + _where(alone, 0, _where(kin < 3, 1, kin - 1))
    occupied: dict[str, tuple[pl.Expr | int, int]] = {
        "TEN": (9, 1),
        "VACS": (0, 1),
        "HHSIZE": (size, 1),
        "HHT": (_where(married, 1, _where(kin < NO_RELATIVES, 2 + woman, 5 + 2 * woman - alone)), 1),
        "HHT2": (_where(married, 1 + no_children, _where(cohabiting, 3 + no_children, single)), 2),
        "CPLT": (_where(married | cohabiting, 1 + 2 * cohabiting + same_sex, 0), 1),
        "UPART": (_where(cohabiting, 2 + 2 * woman - same_sex, 5), 1),
        "MULTG": (_where(size > 2, pl.col("multi") + 1, 0), 1),
        "HHLDRAGE": (pl.col("hhage") + 1, 1),
        "HHSPAN": (pl.col("hisp") + 1, 1),
        "HHRACE": (pl.col("hhrace") + 1, 2),
        "PAOC": (kin.clip(0, 3) + 1, 1),
        "P18": (9, 1),
        **{f"P{age}": (elderly >= band, 1) for band, age in enumerate((60, 65, 75), 1)},
        "PAC": (9, 1),
        "HHSEX": (woman + 1, 1),
    }
    vacant = {"VACS": 9, "P18": 9, "PAC": 9}
    columns = {
        name: _code(_where(size > 0, code, vacant.get(name, 0)), width) for name, (code, width) in occupied.items()
    }
    return {"RTYPE": _code(2), "GQTYPE": _code(0, 3), **columns}


LAYOUTS: dict[str, Callable[[], dict[str, pl.Expr]]] = {
    "pl94-persons": _pl94_persons,
    "pl94-units": _pl94_units,
    "ddp2010-persons": _ddp_persons,
    "ddp2010-households": _ddp_households,
    "dhc-persons": _dhc_persons,
}


class AttributeSource(NamedTuple):
    """The columns from which one attribute is read, and the function that decodes them."""

    attribute: str
    preset: str
    columns: list[str]
    positions: Callable[[Sheet], Ints]


def _counted(attribute: str, preset: str, column: str, first: int = 1) -> AttributeSource:
    codes = range(first, first + len(preset_settings(preset)[0].attributes[attribute]))
    return AttributeSource(attribute, preset, [column], lambda sheet: sheet.values(column, codes))


def _read_hhgq(sheet: Sheet) -> Ints:
    codes = [0, *GQ_CODES, *GQ_CODES_OF_2010]
    return np.array([min(code // 100, 7) for code in codes], np.int64)[sheet.values("GQTYPE", codes)]


def _read_relgq(sheet: Sheet) -> Ints:
    gq = np.minimum(sheet.values("GQTYPE", [0, *GQ_CODES, *GQ_CODES_OF_2010]), len(GQ_CODES))
    relation, alone = sheet.values("RELSHIP", range(20, 39)) + 1, sheet.values("LIVE_ALONE", range(3)) == 1
    sheet.refuse((gq > 0) != (relation >= HOUSEHOLD_RELATIONS), "RELSHIP and GQTYPE disagree.")
    return np.where(gq > 0, HOUSEHOLD_RELATIONS - 1 + gq, relation - (alone & (relation == 1)))


def _read_hhtype(sheet: Sheet) -> Ints:
    couple, children, kind = (sheet.values(name, range(size)) for name, size in (("CPLT", 6), ("PAOC", 5), ("HHT", 8)))
    kin = np.where((children > 0) & (children < 4), children - 1, 3 + (kind > 3))
    first = np.array([ALONE + 1, 0, 4, 8, 13, ALONE + 1])[couple]
    return np.where((kind == 4) | (kind == 6), ALONE, first + kin)


def _elderly(columns: list[str]) -> AttributeSource:
    """Decode `elderly` from three columns, which say whether someone is at least 60, 65 and 75."""

    def positions(sheet: Sheet) -> Ints:
        return np.asarray(np.max([band * sheet.values(name, [0, 1]) for band, name in enumerate(columns, 1)], axis=0))

    return AttributeSource("elderly", "ddp2010-households", columns, positions)


def attribute_sources(headings: Collection[str], has_relationships: bool) -> list[AttributeSource]:
    """List the attributes that a file with these headings provides, in the order of their preset."""
    persons, homes = "ddp2010-persons", "ddp2010-households"
    status = "HHSTATUS" if "HHSTATUS" in headings else "HH_STATUS"
    occupancy, residence = [], [_counted("hhgq", persons, "GQTYPE_PL", 0)]
    # A file with HHSIZE is read as one of households. Its vacant homes are skipped, and must not be shown as 0.
    if "HHSIZE" not in headings:
        occupancy.append(AttributeSource("h1", "pl94-units", [status], lambda sheet: sheet.values(status, [2, 1])))
        if status not in headings:
            residence.append(AttributeSource("hhgq", persons, ["GQTYPE"], _read_hhgq))
    if has_relationships:
        residence.insert(0, AttributeSource("relgq", "dhc-persons", ["GQTYPE", "RELSHIP", "LIVE_ALONE"], _read_relgq))
    # The 2020 PPMF of homes puts a T before some names.
    choices = [
        occupancy,
        [_counted("hhsex", homes, "HHSEX")],
        [_counted("hhage", homes, name) for name in ("HHLDRAGE", "THHLDRAGE")],
        [_counted("hisp", homes, name) for name in ("HHSPAN", "THHSPAN")],
        [_counted("hhrace", homes, name) for name in ("HHRACE", "THHRACE")],
        [_counted("size", homes, "HHSIZE", 0)],
        [AttributeSource("hhtype", homes, ["CPLT", "PAOC", "HHT"], _read_hhtype)],
        [_elderly(["P60", "P65", "P75"]), _elderly(["TP60", "TP65", "TP75"])],
        [AttributeSource("multi", homes, ["MULTG"], lambda sheet: sheet.values("MULTG", range(3)) // 2)],
        residence,
        [_counted("sex", persons, "QSEX")],
        [_counted("age", persons, "QAGE", 0), _counted("votingage", "pl94-persons", "VOTING_AGE")],
        [_counted("hispanic", persons, "CENHISP")],
        [_counted("cenrace", persons, "CENRACE")],
        [AttributeSource("citizen", persons, ["CITIZEN"], lambda sheet: sheet.values("CITIZEN", [2, 1]))],
    ]
    usable = ([each for each in choice if set(each.columns) <= set(headings)] for choice in choices)
    return [choice[0] for choice in usable if choice]
