"""Local search: repair one violated sum at a time, by the move of one unit that least harms the other sums.

It is fast and finds most solutions, but its failure proves nothing. It is a WalkSAT-style search on linear constraints
with a tabu list (Walser, 1997). A sum that stays violated gains weight, which leads out of local minima (the breakout
method of Morris, 1993).
"""

from typing import NamedTuple

import numpy as np

from tallyveil.arrays import Bools, Floats, Ints
from tallyveil.disclosure.solving.system import UNLIMITED, Lists, System, lists
from tallyveil.jit import kernel

CHOICES = 24  # the candidate moves that are compared at each step
BIAS = 0.3  # the weight of `Walk.target` in choosing among them
PATIENCE = 100_000  # A search stops after this many steps without a new best.
BRIEF = 40  # the steps in a brief search
TRIES, REACH = 8, 200  # For one sum or unknown, this many brief searches may fail in a row, and this many may be made.
ROUNDS = 3  # the passes that `far_from` makes over the unknowns
STEPS, LONGEST, ATTEMPTS = 24, 200, 200  # A search for complementary cells: its usual and longest length, and restarts.
COSTLY, NEVER = 1e5, 1e9  # the cost of a sum that is freed only as a last resort, and of one that must hold
BROKEN, MOVES, CLOCK = range(3)  # indices into `Walk.counters`


class Walk(NamedTuple):
    """The state of a search, as arrays that the kernels change in place."""

    rows: Lists  # the unknowns in each sum
    columns: Lists  # the sums that each unknown is in
    low: Ints
    high: Ints
    upper: Ints
    values: Ints
    sums: Ints
    target: Floats  # Ties go to the move that brings an unknown toward this.
    bias: float  # If this is negative, they go to the move away from the target.
    cost: Floats  # for each sum, the cost of violating it by one unit
    weight: Floats  # the cost, plus what it has gained while the sum stayed violated
    broken: Ints  # the list of violated sums
    place: Ints  # each sum's index in that list, or -1
    tabu_until: Ints  # for each move, the time until which it is forbidden, so that no move is undone at once
    moves: Ints  # the moves made, each coded as 2 * unknown, plus 1 if it went up
    counters: Ints


def start_walk(system: System, values: Ints, target: Floats, steps: int, cost: Floats | None = None) -> Walk:
    """Set up a search that changes `values` in place. No search on this walk may be longer than `steps`."""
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
        target,
        BIAS,
        cost,
        cost.copy(),
        np.empty(len(sums), np.int64),
        np.full(len(sums), -1),
        np.zeros(2 * len(values), np.int64),
        np.empty(steps, np.int64),
        np.zeros(3, np.int64),
    )


@kernel
def repair(walk: Walk, rows: Ints, edges: Ints, steps: Ints, seed: int) -> None:
    """Repair each piece `n`, whose sums are `rows[edges[n] : edges[n + 1]]`, in at most `steps[n]` steps."""
    np.random.seed(seed)
    for piece in range(len(steps)):
        _search(walk, rows[edges[piece] : edges[piece + 1]], steps[piece])


@kernel
def explore_ranges(walk: Walk, lowest: Bools, highest: Bools, least: Ints, most: Ints) -> None:
    """From a solution, push the `lowest` sums down and the `highest` up, one unit at a time, by up to `REACH`.

    `least` and `most` hold the extremes seen in any solution, and are updated for every sum.
    """
    np.random.seed(0)
    trail = np.empty(BRIEF * REACH, np.int64)
    for direction, wanted in ((-1, lowest), (1, highest)):
        for row in range(len(wanted)):
            made, misses = 0, 0
            for _ in range(REACH if wanted[row] else 0):
                if misses == TRIES or (least[row] <= walk.low[row] if direction < 0 else most[row] >= walk.high[row]):
                    break
                if _search_holding(walk, row, walk.sums[row] + direction, BRIEF):
                    misses += 1
                    _undo_to(walk, 0)
                for move in walk.moves[: walk.counters[MOVES]]:
                    trail[made], made, misses = move, made + 1, 0
                    for other in _members(walk.columns, move >> 1):
                        total = walk.sums[other]
                        least[other], most[other] = min(least[other], total), max(most[other], total)
            for move in trail[:made][::-1]:
                _apply(walk, move ^ 1)


def far_from(system: System, solution: Ints) -> Ints:
    """Search for a solution as far as possible from this one in L1. The result may be the same solution."""
    walk = start_walk(system, solution.copy(), solution.astype(float), BRIEF)._replace(bias=-BIAS)
    for _ in range(ROUNDS):
        _move_away(walk, solution)
    return walk.values


@kernel
def _move_away(walk: Walk, origin: Ints) -> None:
    np.random.seed(0)
    for unknown in range(len(origin)):
        misses, upper = 0, walk.upper[unknown]
        for _ in range(REACH):
            if misses == TRIES or not 0 < walk.values[unknown] <= origin[unknown]:
                break
            _apply(walk, 2 * unknown)
            walk.upper[unknown] = walk.values[unknown]
            if _search(walk, _members(walk.columns, unknown).astype(np.int64), BRIEF) or _gain(walk, origin) < 0:
                misses += 1
                _undo_to(walk, 0)
                _apply(walk, 2 * unknown + 1)
            walk.upper[unknown] = upper


@kernel
def _gain(walk: Walk, origin: Ints) -> int:
    """Return how much the last search added to the L1 distance from `origin`."""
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
    """Choose complementary suppressions: find solutions in which each of `rows` is higher by its `rises`.

    The cheapest exact sums are freed to allow this, and may then take any value from 1 up. `differs` marks every sum
    that was seen to change. If `owners` lists the privacy units behind each unknown, then every record that is moved
    must belong to a different unit, which has no record in the raised sum.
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
                _apply(walk, move)
                trail.append(move)
        for move in trail if not len(owners.first) else trail[:0]:  # These solutions also serve for other sums.
            for other in _members(walk.columns, move >> 1):
                highest[other] = max(highest[other], walk.sums[other])
        for move in trail[::-1]:
            _apply(walk, move ^ 1)
        walk.counters[CLOCK] += ATTEMPTS * LONGEST  # This clears the tabu list.


@kernel
def vary_sums(walk: Walk, rows: Ints, differs: Bools, seed: int) -> None:
    """Free sums as `raise_sums` does, but only until each of `rows` has been seen to change in either direction."""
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
    """Put in `best` the cheapest moves found that shift this sum by 1. Return their number, or 0 if there are none.

    On entry `best` holds the `last` moves of the previous step. They are tried first, since they often work again.
    """
    cheapest, moves = NEVER, 0
    for attempt in range(ATTEMPTS):
        if attempt >= cheapest:  # The higher the best cost, the more attempts are worthwhile.
            break
        if last and not attempt:
            cost = _repeat(walk, best[:last])
        else:
            steps = LONGEST if COSTLY <= cheapest < NEVER and attempt % 2 else STEPS
            # The last attempt makes one move. Adding a record needs no owner to give one up.
            cost = _search_holding(walk, row, walk.sums[row] + direction, steps if attempt < ATTEMPTS - 1 else 1)
        if cost < cheapest and not _empties_a_sum(walk) and _has_owners_to_spare(walk, row, trail, origin, owners):
            cheapest, moves = cost, walk.counters[MOVES]
            best[:moves] = walk.moves[:moves]
        _undo_to(walk, 0)
    return moves


@kernel
def _repeat(walk: Walk, moves: Ints) -> float:
    """Apply these moves and return their cost, or `NEVER` if one would take an unknown out of its bounds."""
    walk.counters[MOVES], cost = 0, 0.0
    for move in moves:
        if not 0 <= walk.values[move >> 1] + (1 if move & 1 else -1) <= walk.upper[move >> 1]:
            return NEVER
        cost += _apply(walk, move)
        walk.moves[walk.counters[MOVES]] = move
        walk.counters[MOVES] += 1
    return cost


@kernel
def _has_owners_to_spare(walk: Walk, row: int, trail: list[int], origin: Ints, owners: Lists) -> bool:
    """Return whether each record removed so far can have a distinct owner. An unknown that runs out becomes tabu."""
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
            walk.tabu_until[2 * unknown] = walk.counters[CLOCK] + ATTEMPTS * LONGEST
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
    """Free every exact sum that these moves would change. `walk.place` is scratch space for the net changes."""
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
def _search_holding(walk: Walk, row: int, aim: int, steps: int) -> float:
    """Search with this sum held at `aim`, and return the cost of the violations that remain."""
    was = walk.low[row], walk.high[row], walk.cost[row]
    walk.low[row], walk.high[row], walk.cost[row], walk.weight[row] = aim, aim, NEVER, NEVER
    cost = _search(walk, np.full(1, row, np.int64), steps)
    walk.low[row], walk.high[row], walk.cost[row] = was
    walk.weight[row] = walk.cost[row]
    return cost


@kernel
def _search(walk: Walk, rows: Ints, steps: int) -> float:
    """Search from a state in which only `rows` may be violated. End at the best state seen, and return its cost."""
    walk.counters[MOVES], cost, last = 0, 0.0, -1
    for row in rows:
        cost += walk.cost[row] * _violation(walk, row, walk.sums[row])
        _update_broken(walk, row)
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
        if len(rows) == 1 and theirs > mine:  # A brief search prefers a short sum, which has fewer wrong moves.
            row = other
        move, harm = _best_move(walk, row, last)
        walk.counters[CLOCK] += 1
        if harm >= 0:
            walk.weight[row] += walk.cost[row]
        if move >= 0 and (harm <= 0 or harm < walk.weight[row]):
            cost, last = cost + _apply(walk, move), move >> 1
            walk.tabu_until[move ^ 1] = walk.counters[CLOCK] + 2 + np.random.randint(6)
            walk.moves[walk.counters[MOVES]] = move
            walk.counters[MOVES] += 1
            if cost < best:
                best, moves_to_best, best_step = cost, walk.counters[MOVES], step
    for move in walk.moves[: walk.counters[MOVES]]:
        for row in _members(walk.columns, move >> 1):
            walk.weight[row] = walk.cost[row]
    _undo_to(walk, moves_to_best)
    walk.counters[CLOCK] += 8
    return best


@kernel
def _undo_to(walk: Walk, moves: int) -> None:
    """Undo all but the first `moves` moves, and clear the list of violated sums."""
    while walk.counters[MOVES] > moves:
        walk.counters[MOVES] -= 1
        _apply(walk, walk.moves[walk.counters[MOVES]] ^ 1)
    for row in walk.broken[: walk.counters[BROKEN]]:
        walk.place[row], walk.weight[row] = -1, walk.cost[row]
    walk.counters[BROKEN] = 0


@kernel
def _best_move(walk: Walk, row: int, last: int) -> tuple[int, float]:
    """Return the least harmful move among a sample of this sum's unknowns, and its harm.

    The sample usually starts near `last`, the unknown moved last, since unknowns with close indices are neighbours.
    """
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
        if not 0 <= value + step <= walk.upper[unknown] or walk.tabu_until[move] > walk.counters[CLOCK]:
            continue
        harm = 0.0
        for entry in range(walk.columns.first[unknown], walk.columns.first[unknown + 1]):
            other = walk.columns.items[entry]
            total = walk.sums[other]
            if is_up:
                harm += walk.weight[other] * (int(total >= walk.high[other]) - int(total < walk.low[other]))
            else:
                harm += walk.weight[other] * (int(total <= walk.low[other]) - int(total > walk.high[other]))
        score = harm + walk.bias * min(max(step * (value - walk.target[unknown]), -1), 1)
        if score < best_score:
            best, least_harm, best_score = move, harm, score
        seen += 1
        if seen == CHOICES:
            break
    return best, least_harm


@kernel
def _apply(walk: Walk, move: int) -> float:
    step, change = 1 if move & 1 else -1, 0.0
    walk.values[move >> 1] += step
    for row in _members(walk.columns, move >> 1):
        change += walk.cost[row] * (
            _violation(walk, row, walk.sums[row] + step) - _violation(walk, row, walk.sums[row])
        )
        walk.sums[row] += step
        _update_broken(walk, row)
    return change


@kernel
def _update_broken(walk: Walk, row: int) -> None:
    """Add this sum to the list of violated sums, or remove it, as its value requires."""
    is_broken, at = _violation(walk, row, walk.sums[row]) > 0, walk.place[row]
    if is_broken and at < 0:
        walk.place[row], walk.broken[walk.counters[BROKEN]] = walk.counters[BROKEN], row
        walk.counters[BROKEN] += 1
    elif at >= 0 and not is_broken:
        walk.counters[BROKEN] -= 1
        other = walk.broken[walk.counters[BROKEN]]
        walk.broken[at], walk.place[other], walk.place[row] = other, at, -1


@kernel
def _violation(walk: Walk, row: int, total: int) -> int:
    return int(max(walk.low[row] - total, total - walk.high[row], 0))


@kernel
def _members(of: Lists, number: int) -> np.typing.NDArray[np.int32]:
    return of.items[of.first[number] : of.first[number + 1]]
