"""The meaning of each cell in the person tables of the 2010 Summary File 1."""

from collections.abc import Mapping
from functools import cache
from typing import Any

from tallyveil.study.public import preset_settings

type Cell = Mapping[str, str | int]  # a value for each of some attributes and recodes

AGE_BANDS = [0, 5, 10, 15, 18, 20, 21, 22, 25, 30, 35, 40, 45, 50, 55, 60, 62, 65, 67, 70, 75, 80, 85]
AGE_YEARS = [*range(101), 105, 110]
SEXES, RACES = ["male", "female"], "WBIANS"
RACE7 = ["white", "black", "aian", "asian", "nhpi", "other", "two or more"]


def sf1_schema() -> dict[str, Any]:
    """Return the attributes and recodes as sections of a study file."""
    preset = preset_settings("pl94-persons")[0].as_written()
    races = preset["attributes"]["cenrace"]

    def yes(of: str, values: list[Any]) -> dict[str, Any]:
        return {"of": of, "groups": {"yes": values}, "rest": "no"}

    attributes: dict[str, Any] = {"sex": SEXES, "age": {"from": 0, "to": 115}}
    attributes |= {name: preset["attributes"][name] for name in ("hispanic", "cenrace", "hhgq")}
    recodes = {
        "age_band": {"of": "age", "starts": AGE_BANDS},
        "age_year": {"of": "age", "starts": AGE_YEARS},
        "age3": {"of": "age", "starts": [0, 18, 65]},
        "votingage": {"of": "age", "groups": {"under 18": {"from": 0, "to": 17}}, "rest": "18+"},
        "under_20": yes("age", list(range(20))),
        "one_race": yes("cenrace", list(RACES)),
        "races": {"of": "cenrace", "groups": {str(n): [race for race in races if len(race) == n] for n in range(1, 7)}},
        **{
            f"any_{name}": yes("cenrace", [race for race in races if letter in race])
            for letter, name in zip(RACES, RACE7, strict=False)
        },
        "in_group_quarters": yes("hhgq", attributes["hhgq"][1:]),
        **preset["recodes"],
    }
    return {"attributes": attributes, "recodes": recodes}


@cache
def sf1_cells() -> dict[str, Cell]:
    """Map each cell's name, such as P012A003, to its values. Race tallies are left out, as they do not count people."""
    attributes = preset_settings("pl94-persons")[0].attributes
    race = _race(attributes["cenrace"])
    origin: list[Cell] = [{}, {"hispanic": "yes"}, *_within({"hispanic": "no"}, race)]
    seven: list[Cell] = [{}, *({"race7": name} for name in RACE7)]
    tallied = [None, *({f"any_{name}": "yes"} for name in RACE7[:6])]
    by_age = [{}, *(cell for age in (0, 18, 65) for cell in _within({"age3": age}, _quarters(attributes["hhgq"])))]
    tables: dict[str, list[Any]] = {
        "P001": [{}],
        "P005": [{}, *_within({"hispanic": "no"}, seven), *_within({"hispanic": "yes"}, seven)],
        "P006": tallied,
        "P007": [None, *(cell and {**cell, "hispanic": answer} for answer in ("no", "yes") for cell in tallied)],
        "P008": race,
        "P009": origin,
        "P010": _within({"votingage": "18+"}, race),
        "P011": _within({"votingage": "18+"}, origin),
        "P014": _within({"under_20": "yes"}, _by_sex([{}, *({"age": age} for age in range(20))])),
        "P043": _within({"in_group_quarters": "yes"}, _by_sex(by_age)),
    }
    letters: list[Cell] = [*seven[1:], {"hispanic": "yes"}, *_within({"hispanic": "no"}, seven[1:])]
    for table, recode, starts in (("P012", "age_band", AGE_BANDS), ("PCT012", "age_year", AGE_YEARS)):
        tables[table] = _by_sex([{}, *({recode: start} for start in starts)])
        tables |= {
            table + letter: _within(who, tables[table]) for letter, who in zip("ABCDEFGHIJKLMNO", letters, strict=True)
        }
    return {
        f"{table}{number:0{3 if table[-1].isalpha() else 4}}": cell
        for table, cells in tables.items()
        for number, cell in enumerate(cells, 1)
        if cell is not None
    }


def _within(who: Cell, cells: list[Cell]) -> list[Cell]:
    return [{**who, **cell} for cell in cells]


def _by_sex(cells: list[Cell]) -> list[Cell]:
    return [{}, *(cell for sex in SEXES for cell in _within({"sex": sex}, cells))]


def _race(races: list[str | int]) -> list[Cell]:
    cells: list[Cell] = [{}, {"one_race": "yes"}, *({"cenrace": race} for race in races[:6]), {"one_race": "no"}]
    for size in range(2, 7):
        cells += [{"races": str(size)}, *({"cenrace": race} for race in races if len(str(race)) == size)]
    return cells


def _quarters(types: list[str | int]) -> list[Cell]:
    each: list[Cell] = [{"hhgq": kind} for kind in types[1:]]
    return [{}, {"hhinstlevels": "institutional"}, *each[:4], {"hhinstlevels": "noninstitutional"}, *each[4:]]
