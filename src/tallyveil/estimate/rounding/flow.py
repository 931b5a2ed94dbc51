"""Minimum-cost circulation with convex costs, by successive shortest paths (Ahuja, Magnanti and Orlin, 1993).

Every arc starts at its own cheapest flow, which is optimal but leaves nodes out of balance. Each
surplus is then sent along a cheapest path to a deficit, which keeps it optimal. In rounding, few
nodes are out of balance and their paths are short, so this beats a general solver.
"""

import numpy as np

from tallyveil.arrays import Ints
from tallyveil.jit import kernel

# The columns of `arcs`. The cost is least at BEST. The first step above it costs UP, the first below
# it DOWN, and any further step FURTHER, which is at least as much.
TAIL, HEAD, LOW, HIGH, BEST, UP, DOWN, FURTHER = range(8)
BLOCKED = 2**61


@kernel
def circulate(arcs: Ints, demand: Ints) -> tuple[Ints, bool]:
    """Return the cheapest flow on each arc that meets every node's demand, and whether such a flow exists."""
    nodes = len(demand)
    flow = np.empty(len(arcs), np.int64)
    surplus = -demand
    for arc in range(len(arcs)):
        if arcs[arc, LOW] > arcs[arc, HIGH]:
            return flow, False
        flow[arc] = min(max(arcs[arc, BEST], arcs[arc, LOW]), arcs[arc, HIGH])
        surplus[arcs[arc, TAIL]] -= flow[arc]
        surplus[arcs[arc, HEAD]] += flow[arc]
    # A *move* is one more unit on an arc (2 * arc) or one fewer (2 * arc + 1). They are stored by node.
    first, move_at, slot_of, leads_to = _moves_by_node(arcs, nodes)
    cost = np.empty(len(move_at), np.int64)
    for move in range(len(move_at)):
        cost[slot_of[move]] = _next_steps(arcs, flow, move)[0]
    potential, distance = np.zeros(nodes, np.int64), np.full(nodes, BLOCKED)
    came_by, touched = np.empty(nodes, np.int64), np.empty(nodes, np.int64)
    heap = np.empty((len(move_at) + 1, 2), np.int64)
    for source in range(nodes):
        while surplus[source] > 0:
            sink = _search(source, surplus, first, leads_to, cost, potential, distance, came_by, touched, heap)
            if sink < 0:
                return flow, False
            amount, node = min(surplus[source], -surplus[sink]), sink
            while node != source:
                move = move_at[came_by[node]]
                amount, node = min(amount, _next_steps(arcs, flow, move)[1]), leads_to[slot_of[move ^ 1]]
            node = sink
            while node != source:
                move = move_at[came_by[node]]
                flow[move >> 1] += -amount if move & 1 else amount
                for changed in (move, move ^ 1):
                    cost[slot_of[changed]] = _next_steps(arcs, flow, changed)[0]
                node = leads_to[slot_of[move ^ 1]]
            surplus[source] -= amount
            surplus[sink] += amount
    return flow, surplus.min() == 0


@kernel
def _moves_by_node(arcs: Ints, nodes: int) -> tuple[Ints, Ints, Ints, Ints]:
    """Sort the moves by starting node. Return each node's first slot, the maps between slots and moves, and heads."""
    moves = 2 * len(arcs)
    first = np.zeros(nodes + 2, np.int64)
    for move in range(moves):
        first[arcs[move >> 1, move & 1] + 2] += 1
    for node in range(nodes):
        first[node + 2] += first[node + 1]
    move_at, slot_of, leads_to = (np.empty(moves, np.int64), np.empty(moves, np.int64), np.empty(moves, np.int64))
    for move in range(moves):
        start = arcs[move >> 1, move & 1]
        slot = first[start + 1]
        first[start + 1] += 1
        move_at[slot], slot_of[move], leads_to[slot] = move, slot, arcs[move >> 1, 1 - (move & 1)]
    return first, move_at, slot_of, leads_to


@kernel
def _next_steps(arcs: Ints, flow: Ints, move: int) -> tuple[int, int]:
    """Return what the move costs now, and how many times it can be made at that cost."""
    arc = move >> 1
    if move & 1:
        past, room, away, back = arcs[arc, BEST] - flow[arc], flow[arc] - arcs[arc, LOW], DOWN, UP
    else:
        past, room, away, back = flow[arc] - arcs[arc, BEST], arcs[arc, HIGH] - flow[arc], UP, DOWN
    if room == 0:
        return BLOCKED, 0
    if past > 0:
        return arcs[arc, FURTHER], room
    if past < -1:
        return -arcs[arc, FURTHER], min(room, -past - 1)
    return (arcs[arc, away], 1) if past == 0 else (-arcs[arc, back], 1)


@kernel
def _search(
    source: int,
    surplus: Ints,
    first: Ints,
    leads_to: Ints,
    cost: Ints,
    potential: Ints,
    distance: Ints,
    came_by: Ints,
    touched: Ints,
    heap: Ints,
) -> int:
    """Find the nearest deficit by Dijkstra's algorithm, or return -1. Potentials keep reduced costs non-negative."""
    distance[source], touched[0], count = 0, source, 1
    heap[0, 0], heap[0, 1], queued = 0, source, 1
    sink, nearest = -1, BLOCKED // 2
    while queued and heap[0, 0] < nearest:
        reach, node = heap[0, 0], heap[0, 1]
        queued -= 1
        _sift_down(heap, queued)
        if reach > distance[node]:
            continue
        for slot in range(first[node], first[node + 1]):
            other = leads_to[slot]
            through = reach + cost[slot] + potential[node] - potential[other]
            if through < min(nearest, distance[other]):
                if distance[other] == BLOCKED:
                    touched[count] = other
                    count += 1
                distance[other], came_by[other] = through, slot
                if surplus[other] < 0:
                    sink, nearest = other, through
                else:
                    _sift_up(heap, queued, through, other)
                    queued += 1
    for node in touched[:count]:
        potential[node] += min(0, distance[node] - nearest)
        distance[node] = BLOCKED
    return sink


@kernel
def _sift_up(heap: Ints, at: int, key: int, node: int) -> None:
    while at and heap[(at - 1) >> 1, 0] > key:
        above = (at - 1) >> 1
        heap[at, 0], heap[at, 1], at = heap[above, 0], heap[above, 1], above
    heap[at, 0], heap[at, 1] = key, node


@kernel
def _sift_down(heap: Ints, size: int) -> None:
    """Fill the top of the heap with the entry just past its end."""
    key, node, at = heap[size, 0], heap[size, 1], 0
    while 2 * at + 1 < size:
        below = 2 * at + 1
        below += heap[below + 1, 0] < heap[below, 0]
        if heap[below, 0] >= key:
            break
        heap[at, 0], heap[at, 1], at = heap[below, 0], heap[below, 1], below
    heap[at, 0], heap[at, 1] = key, node
