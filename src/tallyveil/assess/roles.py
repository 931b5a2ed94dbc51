"""The roles of a study's attributes, such as age and sex: as `[roles]` declares, or else guessed from their names."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from tallyveil.arrays import Floats
from tallyveil.study.fields import Where
from tallyveil.study.public import PublicStudy
from tallyveil.study.rules import describe_where
from tallyveil.study.schema import Variable

MOST_GROUPS, ADULT = 12, 18


@dataclass(frozen=True)
class Roles:
    ordered: list[Variable]
    sex: Variable | None
    group: Variable | None
    children: Where | None
    in_households: Where
    occupied: Where | None

    def in_words(self, units: str) -> list[str]:
        named: dict[str, Sequence[Variable | None]] = {
            "Ordered": self.ordered,
            "Sex": [self.sex],
            "Group": [self.group],
        }
        conditions = {"Children": self.children, "Household residents": self.in_households, "Occupied": self.occupied}
        return [
            *(f"{role}: {', '.join(v.name for v in variables if v) or 'none'}" for role, variables in named.items()),
            *(f"{role}: {describe_where(where, units)}" for role, where in conditions.items() if where),
        ]


def roles_of(study: PublicStudy) -> Roles:
    given, schema = study.settings.roles, study.schema
    variables = schema.attributes + schema.recodes

    def called(pattern: str, most: int = 10**9) -> Variable | None:
        return next((v for v in variables if re.search(pattern, v.name.casefold()) and len(v.labels) <= most), None)

    def having(label: str) -> Where | None:
        name = next((v.name for v in variables if label in v.labels), None)
        return {name: [label]} if name else None

    age = called(r"^age(_?(band|group)s?)?$")
    ordered = list(map(schema.variable, given.ordered)) or ([age] if age else [])
    sex = schema.variable(given.sex) if given.sex else called(r"sex$|gender", 4)
    taken = {variable.axis for variable in (*ordered, sex) if variable}
    spare = (v for v in variables if v.axis not in taken and 1 < len(v.labels) <= MOST_GROUPS)
    group = schema.variable(given.group) if given.group else called("race|ethnic", MOST_GROUPS) or next(spare, None)
    by_age: Where | None = None
    if age and (starts := numbers_in(age)) is not None and ADULT in starts[1:]:
        by_age = {age.name: list(age.labels[: int(np.searchsorted(starts, ADULT))])}
    return Roles(
        ordered,
        sex,
        group,
        given.children or having("under 18") or by_age,
        given.in_households or having("household") or {},
        given.occupied or having("occupied"),
    )


def numbers_in(variable: Variable) -> Floats | None:
    """Parse each label's leading number, such as 15 from "15-17". Return None unless all have one and they rise."""
    found = [re.match(r"-?\d+", str(label)) for label in variable.labels]
    numbers = np.array([float(match[0]) for match in found if match])
    return numbers if all(found) and (np.diff(numbers) > 0).all() else None


def scale(variable: Variable) -> Floats:
    """Place each value on an axis: at its leading number if it has one, and otherwise at its index."""
    numbers = numbers_in(variable)
    return np.arange(len(variable.labels), dtype=float) if numbers is None else numbers
