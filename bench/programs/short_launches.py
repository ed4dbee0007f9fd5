from pathlib import Path

import numpy as np

from programs.program import Buffer, Entry, Group, Program, blocks


def gaussian_elimination(p: Program, n: int) -> Buffer:
    a, m = p.fresh(p.array(p.dice.random((n, n)) + n * np.eye(n))), p.zeros(n)
    for pivot in range(n - 1):
        rest = n - pivot
        p.launch("find_multipliers", blocks(rest - 1, 256), 256, m, a, n, pivot)
        grid = (blocks(rest, 16), blocks(rest - 1, 16))
        p.launch("subtract_rows", grid, (16, 16), a, m, n, pivot)
    return a


def forward_substitution(p: Program, n: int) -> Buffer:
    lower = p.array(np.tril(p.dice.random((n, n))) + n * np.eye(n))
    b, x = p.fresh(p.random(n)), p.zeros(n)
    for known in range(n):
        p.launch("substitute", blocks(n - known, 256), 256, x, b, lower, n, known)
    return x


def sequence_alignment(p: Program, n: int) -> Buffer:
    s, t = (p.array(p.dice.integers(0, 4, n)) for _ in range(2))
    score = p.array(-np.add.outer(np.arange(n + 1), np.arange(n + 1)))
    for diagonal in range(2, 2 * n + 1):
        cells = min(diagonal - 1, 2 * n + 1 - diagonal)
        p.launch("align_diagonal", blocks(cells, 128), 128, score, s, t, n, diagonal)
    return score


def sweep_of_rows(p: Program, n: int) -> Buffer:
    u, weight = p.fresh(p.random(n, n)), p.random(n, n)
    for row in range(1, n):
        p.launch("sweep_row", blocks(n, 256), 256, u, weight, n, row)
    return u


def bitonic_sort(p: Program, n: int) -> Buffer:
    keys, bits = p.fresh(p.random(n)), n.bit_length() - 1
    for run in range(1, bits + 1):
        for apart in reversed(range(run)):
            p.launch("bitonic_exchange", n // 256, 256, keys, 1 << apart, 1 << run)
    return keys


def cheapest_descent(p: Program, width: int) -> Buffer:
    rows = 500
    wall = p.array(p.dice.integers(0, 10, (rows, width)))
    before, after = p.zeros(width, dtype="i4"), p.zeros(width, dtype="i4")
    p.zero(before)
    for row in range(rows):
        p.launch("descend_row", blocks(width, 256), 256, after, before, wall, width, row)
        before, after = after, before
    return before


GROUP = Group(
    "short dependent launches",
    Path(__file__).with_suffix(".cu"),
    2.5,
    [
        Entry(gaussian_elimination, (100, 400, 1500)),
        Entry(forward_substitution, (200, 1000, 4096)),
        Entry(sequence_alignment, (120, 700, 2048)),
        Entry(sweep_of_rows, (256, 1000, 3000)),
        Entry(bitonic_sort, (1 << 11, 1 << 16, 1 << 22), is_held_out=True),
        Entry(cheapest_descent, (900, 10_000, 100_000), is_held_out=True),
    ],
)
