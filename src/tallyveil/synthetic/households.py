"""Forming households. A block's ages are drawn first, so they follow its mix, and are then given relationships."""

import numpy as np
from numpy.typing import NDArray

from tallyveil.arrays import Floats, Ints
from tallyveil.jit import kernel

Persons = NDArray[np.int32]

# The columns for persons. RELATION is the position in the `relgq` of dhc-persons, and HOME that of the householder.
BLOCK, RELATION, SEX, AGE, HISPANIC, RACE, CITIZEN, HOME = range(8)
ALONE, HEAD, SPOUSE, PARTNER, SAME_SEX_SPOUSE, SAME_SEX_PARTNER, CHILD, ADOPTED, STEPCHILD, SIBLING = range(10)
PARENT, GRANDCHILD, PARENT_IN_LAW, CHILD_IN_LAW, RELATIVE, HOUSEMATE, FOSTER, STRANGER, FIRST_FACILITY = range(10, 19)

COUPLES, SAME_SEX, LIKE_THE_HEAD, SIBLINGS_TOGETHER = 0.56, 0.018, 0.88, 0.42
FOREIGN = np.array([0.015, 0.05, 0.01, 0.27, 0.1, 0.15, 0.04, 0.2, 0.15, 0.2, 0.15, 0.15, 0.28, 0.18])  # by group


@kernel
def form_households(sizes: Ints, bands: Floats, ages: Floats, groups: Floats, mixed: Floats, seed: int) -> Persons:
    """Draw `sizes` people in the blocks. Weights are cumulative: `bands` and `groups` by block, `ages` by band."""
    np.random.seed(seed)
    people, first = np.zeros((sizes.sum(), 8), np.int32), 0
    for block, size in enumerate(sizes):
        own, heads, count = people[first : first + size], np.empty(size, np.int64), 0
        for number in range(size):
            age = _pick(ages[_pick(bands[block])])
            if number == 0 and age < 18:
                age = _pick(ages[1])
            own[number, BLOCK], own[number, AGE], own[number, HOME] = block, age, -1
            own[number, SEX] = np.random.random() < 0.49 + 0.005 * max(age - 62, 0)
            if number and np.random.random() < _dependence(age):
                continue
            if count and own[heads[count - 1], RELATION] == ALONE and np.random.random() < COUPLES:
                _pair(own, number, heads[count - 1])
            else:
                own[number, HOME], heads[count] = number, number
                count += 1
        last = heads[0] if size else 0
        for number in range(size):
            if own[number, HOME] < 0:
                last = _add_dependant(own, number, heads[:count], last)
        for number in range(size):  # householders first, since the others take after them
            if own[number, HOME] == number:
                _give_origin(own[number], groups[block], mixed)
        for number in range(size):
            head = own[number, HOME]
            if head != number and np.random.random() < LIKE_THE_HEAD:
                own[number, HISPANIC], own[number, RACE] = own[head, HISPANIC], own[head, RACE]
                chance = 0.85 if own[number, AGE] < 18 else 0.3
                own[number, CITIZEN] = own[head, CITIZEN] or np.random.random() < chance
            elif head != number:
                _give_origin(own[number], groups[block], mixed)
        own[:, HOME] += first
        first += size
    return people


@kernel
def give_origins(people: Persons, groups: Floats, mixed: Floats, seed: int) -> None:
    np.random.seed(seed)
    for person in people:
        _give_origin(person, groups[person[BLOCK]], mixed)


@kernel
def _pick(cumulative: Floats) -> int:
    return int(np.searchsorted(cumulative, np.random.random() * cumulative[-1], side="right"))


@kernel
def _dependence(age: int) -> float:
    """Return the chance of living in someone else's household, other than as their partner."""
    return 1.0 if age < 18 else max(0.9 * 0.88 ** (age - 18), 0.11 if age < 80 else 0.18)


@kernel
def _pair(own: Persons, number: int, head: int) -> None:
    age, same = own[head, AGE], np.random.random() < SAME_SEX
    married = np.random.random() < min(0.93, 0.035 * (age - 12))
    own[number, AGE] = min(max(age + int(np.rint(min(max(np.random.normal(0, 4), -15), 15))), 18), 115)
    own[number, SEX] = own[head, SEX] if same else 1 - own[head, SEX]
    own[number, RELATION] = (SPOUSE if married else PARTNER) + 2 * same
    own[number, HOME], own[head, RELATION] = head, HEAD


@kernel
def _add_dependant(own: Persons, number: int, heads: Ints, last: int) -> int:
    """Look a few times for a householder of an age to be this person's parent. Return the one chosen."""
    age = own[number, AGE]
    head = last if np.random.random() < SIBLINGS_TOGETHER else heads[np.random.randint(len(heads))]
    for _ in range(8 if age < 18 else 3 if age < 35 else 0):
        if 18 <= own[head, AGE] - age <= 42 and (own[head, RELATION] == HEAD or np.random.random() < 0.4):
            break
        head = heads[np.random.randint(len(heads))]
    own[number, RELATION] = _relation(age, own[head, AGE] - age, np.random.random())
    own[number, HOME], own[head, RELATION] = head, HEAD
    return int(head)


@kernel
def _relation(age: int, younger_by: int, chance: float) -> int:
    if younger_by > 45 and age < 45:
        return GRANDCHILD if chance < 0.85 else RELATIVE
    if younger_by >= 17 and age < 90:
        if chance < 0.03:
            return FOSTER if age < 18 and chance < 0.005 else CHILD_IN_LAW if age >= 20 else RELATIVE
        return ADOPTED if chance < 0.05 else STEPCHILD if chance < 0.09 else CHILD
    if younger_by <= -17:
        return PARENT if chance < 0.6 else PARENT_IN_LAW if chance < 0.75 else RELATIVE
    if age < 15:
        return SIBLING if chance < 0.4 else RELATIVE
    return SIBLING if chance < 0.25 else HOUSEMATE if chance < 0.65 else STRANGER if chance < 0.85 else RELATIVE


@kernel
def _give_origin(person: Persons, groups: Floats, mixed: Floats) -> None:
    group = _pick(groups)
    hispanic, race = divmod(group, 7)
    person[HISPANIC], person[RACE] = hispanic, race if race < 6 else 6 + _pick(mixed[hispanic])
    person[CITIZEN] = np.random.random() > FOREIGN[group]
