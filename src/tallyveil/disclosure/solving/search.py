"""Local search: mend a broken sum by one unit at a time, where that does least harm to the others.

It is quick and finds most solutions, but its failure proves nothing. A sum that stays broken weighs more and more,
which is what leads out of dead ends.
"""

from typing import NamedTuple

import numpy as np

from tallyveil.arrays import Bools, Floats, Ints
from tallyveil.disclosure.solving.system import UNLIMITED, Lists, System, lists
from tallyveil.jit import kernel

CHOICES, NEVER, LEANING = 24, 1e9, 0.3
PATIENCE = 100_000  # steps without a new best
BRIEF, TRIES, REACH = 40, 8, 200  # steps in a brief search; how many may fail, and how many are made, for one sum
ROUNDS = 3
STEPS, ATTEMPTS, LONGEST = 24, 200, 200  # of a search for a complement: its steps, their number, and a last resort
COSTLY = 1e5  # a sum that is freed only if nothing else will do
BROKEN, MOVES, CLOCK = range(3)


class Walk(NamedTuple):
    rows: Lists
    columns: Lists
    low: Ints
    high: Ints
    upper: Ints
    values: Ints
    sums: Ints
    wanted: Floats  # ties go to the move that brings an unknown toward this
    leaning: float  # or away from it, if this is negative
    cost: Floats  # of each unit by which a sum is broken
    weight: Floats  # the same, as it has grown
    broken: Ints  # a list of sums, and each one's place in it or -1
    place: Ints
    barred_until: Ints  # for each unknown and direction, so that a move is not undone at once
    moves: Ints  # each is 2 * unknown, plus 1 if it went up
    counters: Ints


def start_walk(system: System, values: Ints, wanted: Floats, steps: int, cost: Floats | None = None) -> Walk:
    """`values` is changed in place. No search may be longer than `steps`."""
    sums = system.sums
    cost = np.ones(len(sums)) if cost is None else cost
    return Walk(
        lists(sums.matrix),
        lists(system.columns),
        sums.low.copy(),
        sums.high.copy(),
        system.upper.copy(),
        values,
        sums.matrix @ values,
        wanted,
        LEANING,
        cost,
        cost.copy(),
        np.empty(len(sums), np.int64),
        np.full(len(sums), -1),
        np.zeros(2 * len(values), np.int64),
        np.empty(steps, np.int64),
        np.zeros(3, np.int64),
    )


@kernel
def mend(walk: Walk, rows: Ints, edges: Ints, steps: Ints, seed: int) -> None:
    """Search in each piece, whose sums are `rows[edges[n] : edges[n + 1]]`, for `steps[n]` moves."""
    np.random.seed(seed)
    for piece in range(len(steps)):
        _search(walk, rows[edges[piece] : edges[piece + 1]], steps[piece])


@kernel
def stretch(walk: Walk, lowest: Bools, highest: Bools, least: Ints, most: Ints) -> None:
    """From a solution, move the `lowest` sums down and the `highest` up, a unit at a time, by up to `REACH`.

    `least` and `most` are the extremes seen in any solution, and are kept up to date for every sum.
    """
    np.random.seed(0)
    trail = np.empty(BRIEF * REACH, np.int64)
    for direction, wanted in ((-1, lowest), (1, highest)):
        for row in range(len(wanted)):
            made, misses = 0, 0
            for _ in range(REACH if wanted[row] else 0):
                if misses == TRIES or (least[row] <= walk.low[row] if direction < 0 else most[row] >= walk.high[row]):
                    break
                if _force(walk, row, walk.sums[row] + direction, BRIEF):
                    misses += 1
                    _go_back(walk, 0)
                for move in walk.moves[: walk.counters[MOVES]]:
                    trail[made], made, misses = move, made + 1, 0
                    for other in _members(walk.columns, move >> 1):
                        total = walk.sums[other]
                        least[other], most[other] = min(least[other], total), max(most[other], total)
            for move in trail[:made][::-1]:
                _make(walk, move ^ 1)


def far_from(system: System, solution: Ints) -> Ints:
    """Another solution, if the search finds one, that shares as little as it can with this."""
    walk = start_walk(system, solution.copy(), solution.astype(float), BRIEF)._replace(leaning=-LEANING)
    for _ in range(ROUNDS):
        _leave(walk, solution)
    return walk.values


@kernel
def _leave(walk: Walk, origin: Ints) -> None:
    np.random.seed(0)
    for unknown in range(len(origin)):
        misses, upper = 0, walk.upper[unknown]
        for _ in range(REACH):
            if misses == TRIES or not 0 < walk.values[unknown] <= origin[unknown]:
                break
            _make(walk, 2 * unknown)
            walk.upper[unknown] = walk.values[unknown]
            if _search(walk, _members(walk.columns, unknown).astype(np.int64), BRIEF) or _gain(walk, origin) < 0:
                misses += 1
                _go_back(walk, 0)
                _make(walk, 2 * unknown + 1)
            walk.upper[unknown] = upper


@kernel
def _gain(walk: Walk, origin: Ints) -> int:
    """What the last search added to the L1 distance from `origin`."""
    gain, moves = 0, walk.moves[: walk.counters[MOVES]]
    for move in moves:
        gain += abs(walk.values[move >> 1] - origin[move >> 1])
        walk.values[move >> 1] -= 1 if move & 1 else -1
        gain -= abs(walk.values[move >> 1] - origin[move >> 1])
    for move in moves:
        walk.values[move >> 1] += 1 if move & 1 else -1
    return gain


@kernel
def raise_sums(walk: Walk, rows: Ints, rises: Ints, owners: Lists, differs: Bools, seed: int) -> None:
    """From a solution, find others in which these sums have risen so far, freeing the cheapest exact sums to allow it.

    A freed sum may take any value from 1 up. `differs` marks every sum that was seen to change. If there are `owners`
    of each unknown's records, then every record that is moved away has an owner of its own, with none in the sum.
    """
    np.random.seed(seed)
    origin, start, best = walk.values.copy(), walk.sums.copy(), np.empty(LONGEST, np.int64)
    highest = start.copy()
    for at, row in enumerate(rows):
        trail, moves = [0][:0], 0
        while max(highest[row], walk.sums[row]) < start[row] + rises[at]:
            moves = _cheapest_step(walk, row, 1, best, moves, trail, origin, owners)
            if not moves:
                break
            _free(walk, best[:moves], differs)
            for move in best[:moves]:
                _make(walk, move)
                trail.append(move)
        for move in trail if not len(owners.first) else trail[:0]:  # these records serve for other sums too
            for other in _members(walk.columns, move >> 1):
                highest[other] = max(highest[other], walk.sums[other])
        for move in trail[::-1]:
            _make(walk, move ^ 1)
        walk.counters[CLOCK] += ATTEMPTS * LONGEST  # which lifts every bar


@kernel
def vary_sums(walk: Walk, rows: Ints, differs: Bools, seed: int) -> None:
    """As `raise_sums`, but only until each of these sums has been seen to change, either way."""
    np.random.seed(seed)
    best, no_owners = np.empty(LONGEST, np.int64), Lists(walk.rows.first[:0], walk.rows.items[:0])
    for row in rows:
        for direction in (1, -1):
            if not differs[row] and walk.sums[row] + direction >= walk.low[row]:
                moves = _cheapest_step(walk, row, direction, best, 0, [0][:0], walk.values, no_owners)
                _free(walk, best[:moves], differs)


@kernel
def _cheapest_step(
    walk: Walk, row: int, direction: int, best: Ints, last: int, trail: list[int], origin: Ints, owners: Lists
) -> int:
    """Put in `best` the moves that shift this sum by 1 at least cost, and return their number, or 0.

    `best` starts with the `last` step's moves, which can often be made again.
    """
    cheapest, moves = NEVER, 0
    for attempt in range(ATTEMPTS):
        if attempt >= cheapest:  # the more it would cost, the longer it is worth looking
            break
        if last and not attempt:
            cost = _repeat(walk, best[:last])
        else:
            steps = LONGEST if COSTLY <= cheapest < NEVER and attempt % 2 else STEPS
            # The last attempt only adds a record, which takes from nobody.
            cost = _force(walk, row, walk.sums[row] + direction, steps if attempt < ATTEMPTS - 1 else 1)
        if cost < cheapest and not _empties_a_sum(walk) and _has_owners_to_spare(walk, row, trail, origin, owners):
            cheapest, moves = cost, walk.counters[MOVES]
            best[:moves] = walk.moves[:moves]
        _go_back(walk, 0)
    return moves


@kernel
def _repeat(walk: Walk, moves: Ints) -> float:
    """Make these moves, and return their cost."""
    walk.counters[MOVES], cost = 0, 0.0
    for move in moves:
        if not 0 <= walk.values[move >> 1] + (1 if move & 1 else -1) <= walk.upper[move >> 1]:
            return NEVER
        cost += _make(walk, move)
        walk.moves[walk.counters[MOVES]] = move
        walk.counters[MOVES] += 1
    return cost


@kernel
def _has_owners_to_spare(walk: Walk, row: int, trail: list[int], origin: Ints, owners: Lists) -> bool:
    """Whether every record taken so far can have an owner of its own. An unknown that has run out is barred."""
    if not len(owners.first):
        return True
    used, seen = {-1}, {-1}
    for unknown in _members(walk.rows, row):
        for owner in _members(owners, unknown):
            used.add(owner)
    for move in trail + list(walk.moves[: walk.counters[MOVES]]):
        unknown = move >> 1
        taken = 0 if unknown in seen else origin[unknown] - walk.values[unknown]
        seen.add(unknown)
        for owner in _members(owners, unknown):
            if taken <= 0:
                break
            taken -= owner not in used
            used.add(owner)
        if taken > 0:
            walk.barred_until[2 * unknown] = walk.counters[CLOCK] + ATTEMPTS * LONGEST
            return False
    return True


@kernel
def _empties_a_sum(walk: Walk) -> bool:
    for move in walk.moves[: walk.counters[MOVES]]:
        for row in _members(walk.columns, move >> 1):
            if walk.sums[row] == 0 and walk.low[row] > 0:
                return True
    return False


@kernel
def _free(walk: Walk, moves: Ints, differs: Bools) -> None:
    """Free every exact sum that these moves would change. `place` is borrowed to hold the changes."""
    for move in moves:
        for row in _members(walk.columns, move >> 1):
            walk.place[row] += 1 if move & 1 else -1
    for move in moves:
        for row in _members(walk.columns, move >> 1):
            if walk.place[row] != -1:
                differs[row], walk.place[row] = True, -1
                if walk.cost[row] < NEVER:
                    walk.low[row], walk.high[row], walk.cost[row], walk.weight[row] = 1, UNLIMITED, NEVER, NEVER


@kernel
def _force(walk: Walk, row: int, aim: int, steps: int) -> float:
    """Search with this sum held at `aim`. Return the cost of what is left broken."""
    was = walk.low[row], walk.high[row], walk.cost[row]
    walk.low[row], walk.high[row], walk.cost[row], walk.weight[row] = aim, aim, NEVER, NEVER
    cost = _search(walk, np.full(1, row, np.int64), steps)
    walk.low[row], walk.high[row], walk.cost[row] = was
    walk.weight[row] = walk.cost[row]
    return cost


@kernel
def _search(walk: Walk, rows: Ints, steps: int) -> float:
    """Start with these sums, which are all that may be broken. End at the best state seen, and return its cost."""
    walk.counters[MOVES], cost, last = 0, 0.0, -1
    for row in rows:
        cost += walk.cost[row] * _gap(walk, row, walk.sums[row])
        _note(walk, row)
    best, moves_to_best, best_step = cost, 0, 0
    for step in range(steps):
        if not walk.counters[BROKEN] or step - best_step > PATIENCE:
            break
        row = walk.broken[np.random.randint(walk.counters[BROKEN])]
        other = walk.broken[np.random.randint(walk.counters[BROKEN])]
        mine, theirs = (
            walk.weight[row] / len(_members(walk.rows, row)),
            walk.weight[other] / len(_members(walk.rows, other)),
        )
        if len(rows) == 1 and theirs > mine:  # in a brief search, a short sum has fewer wrong moves to offer
            row = other
        move, harm = _best_move(walk, row, last)
        walk.counters[CLOCK] += 1
        if harm >= 0:
            walk.weight[row] += walk.cost[row]
        if move >= 0 and (harm <= 0 or harm < walk.weight[row]):
            cost, last = cost + _make(walk, move), move >> 1
            walk.barred_until[move ^ 1] = walk.counters[CLOCK] + 2 + np.random.randint(6)
            walk.moves[walk.counters[MOVES]] = move
            walk.counters[MOVES] += 1
            if cost < best:
                best, moves_to_best, best_step = cost, walk.counters[MOVES], step
    for move in walk.moves[: walk.counters[MOVES]]:
        for row in _members(walk.columns, move >> 1):
            walk.weight[row] = walk.cost[row]
    _go_back(walk, moves_to_best)
    walk.counters[CLOCK] += 8
    return best


@kernel
def _go_back(walk: Walk, moves: int) -> None:
    """Undo all but so many moves, and forget which sums are broken."""
    while walk.counters[MOVES] > moves:
        walk.counters[MOVES] -= 1
        _make(walk, walk.moves[walk.counters[MOVES]] ^ 1)
    for row in walk.broken[: walk.counters[BROKEN]]:
        walk.place[row], walk.weight[row] = -1, walk.cost[row]
    walk.counters[BROKEN] = 0


@kernel
def _best_move(walk: Walk, row: int, last: int) -> tuple[int, float]:
    """Among a few unknowns of this sum. Those numbered near the last one moved are its neighbours."""
    members, is_up = _members(walk.rows, row), walk.sums[row] < walk.low[row]
    if not len(members):
        return -1, 0.0
    at, step = np.random.randint(len(members)), 1 if is_up else -1
    if len(members) > CHOICES and last >= 0 and np.random.random() < 0.7:
        at = max(0, int(np.searchsorted(members, last)) - np.random.randint(CHOICES))
    best, least_harm, best_score, seen = -1, 0.0, np.inf, 0
    for _ in range(len(members)):
        at = at + 1 if at + 1 < len(members) else 0
        unknown = members[at]
        value, move = walk.values[unknown], 2 * np.int64(unknown) + is_up
        if not 0 <= value + step <= walk.upper[unknown] or walk.barred_until[move] > walk.counters[CLOCK]:
            continue
        harm = 0.0
        for entry in range(walk.columns.first[unknown], walk.columns.first[unknown + 1]):
            other = walk.columns.items[entry]
            total = walk.sums[other]
            if is_up:
                harm += walk.weight[other] * (int(total >= walk.high[other]) - int(total < walk.low[other]))
            else:
                harm += walk.weight[other] * (int(total <= walk.low[other]) - int(total > walk.high[other]))
        score = harm + walk.leaning * min(max(step * (value - walk.wanted[unknown]), -1), 1)
        if score < best_score:
            best, least_harm, best_score = move, harm, score
        seen += 1
        if seen == CHOICES:
            break
    return best, least_harm


@kernel
def _make(walk: Walk, move: int) -> float:
    step, change = 1 if move & 1 else -1, 0.0
    walk.values[move >> 1] += step
    for row in _members(walk.columns, move >> 1):
        change += walk.cost[row] * (_gap(walk, row, walk.sums[row] + step) - _gap(walk, row, walk.sums[row]))
        walk.sums[row] += step
        _note(walk, row)
    return change


@kernel
def _note(walk: Walk, row: int) -> None:
    """Keep the list of broken sums up to date."""
    is_broken, at = _gap(walk, row, walk.sums[row]) > 0, walk.place[row]
    if is_broken and at < 0:
        walk.place[row], walk.broken[walk.counters[BROKEN]] = walk.counters[BROKEN], row
        walk.counters[BROKEN] += 1
    elif at >= 0 and not is_broken:
        walk.counters[BROKEN] -= 1
        other = walk.broken[walk.counters[BROKEN]]
        walk.broken[at], walk.place[other], walk.place[row] = other, at, -1


@kernel
def _gap(walk: Walk, row: int, total: int) -> int:
    return int(max(walk.low[row] - total, total - walk.high[row], 0))


@kernel
def _members(of: Lists, number: int) -> np.typing.NDArray[np.int32]:
    return of.items[of.first[number] : of.first[number + 1]]
