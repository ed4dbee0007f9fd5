from pathlib import Path

import numpy as np

from programs.program import Buffer, Entry, Group, Program, blocks


def breadth_first_search(p: Program, n: int) -> Buffer:
    degree, reach = 4, n // 50
    edges = p.array((np.arange(n)[:, None] + p.dice.integers(-reach, reach, (n, degree))) % n)
    depth = p.fresh(p.array(np.where(np.arange(n) < 4, 0, -1)))
    level, more = p.zeros(dtype="i4"), p.zeros(dtype="i4")
    p.zero(level)
    with p.do_while(more):
        p.zero(more)
        p.launch("visit_neighbours", blocks(n, 256), 256, depth, more, level, edges, n, degree)
        p.launch("next_level", 1, 1, level)
    return depth


def shortest_routes(p: Program, n: int) -> Buffer:
    start = np.full((n, n), 10**9)
    start[n // 2, n // 2] = 0
    length, shorter = p.fresh(p.array(start)), p.zeros(n, n, dtype="i4")
    cost, more = p.array(p.dice.integers(1, 9, (n, n))), p.zeros(dtype="i4")
    with p.do_while(more):
        p.zero(more)
        p.launch("relax_routes", (blocks(n, 16),) * 2, (16, 16), shorter, more, length, cost, n)
        p.copy(length, shorter)
    return length


def jacobi_to_a_tolerance(p: Program, n: int) -> Buffer:
    u, other, f, more = p.zeros(n), p.zeros(n), p.random(n), p.zeros(dtype="i4")
    p.zero(u)
    with p.do_while(more):
        p.zero(more)
        p.launch("jacobi", blocks(n, 256), 256, other, more, u, f, n)
        p.launch("jacobi", blocks(n, 256), 256, u, more, other, f, n)
    return u


def connected_components(p: Program, n: int) -> Buffer:
    first = p.dice.integers(0, n, 2 * n)
    second = np.minimum(first + p.dice.integers(1, n // 30, 2 * n), n - 1)
    label, more = p.fresh(p.array(np.arange(n))), p.zeros(dtype="i4")
    edges = p.array(first), p.array(second)
    with p.do_while(more):
        p.zero(more)
        p.launch("spread_labels", blocks(2 * n, 256), 256, label, more, *edges, 2 * n)
    return label


def cube_roots(p: Program, n: int) -> Buffer:
    target = p.array(1 + 1e9 * p.dice.random(n))
    x, more = p.fresh(target), p.zeros(dtype="i4")
    with p.do_while(more):
        p.zero(more)
        p.launch("newton_step", blocks(n, 256), 256, x, more, target, n)
    return x


GROUP = Group(
    "loops that end on data",
    Path(__file__).with_suffix(".cu"),
    1.2,
    [
        Entry(breadth_first_search, (5000, 200_000, 1 << 22)),
        Entry(shortest_routes, (64, 400, 1500)),
        Entry(jacobi_to_a_tolerance, (1000, 100_000, 1 << 23)),
        Entry(connected_components, (3000, 150_000, 3_000_000), is_held_out=True),
        Entry(cube_roots, (1500, 250_000, 10_000_000), is_held_out=True),
    ],
)
