from pathlib import Path

import numpy as np

from programs.program import Buffer, Entry, Group, Program, blocks


def runge_kutta(p: Program, n: int) -> Buffer:
    y, stage, slopes = p.fresh(p.random(n)), p.zeros(n), [p.zeros(n) for _ in range(4)]
    grid, h = blocks(n, 256), 0.1
    for _ in range(20):
        p.launch("slope", grid, 256, slopes[0], y, n)
        for number, step in enumerate((h / 2, h / 2, h)):
            p.launch("add_scaled", grid, 256, stage, y, slopes[number], step, n)
            p.launch("slope", grid, 256, slopes[number + 1], stage, n)
        p.launch("finish_step", grid, 256, y, *slopes, h, n)
    return y


def unsharp_mask(p: Program, n: int) -> Buffer:
    grey, across, blurred, detail, sharp = (p.zeros(n, n) for _ in range(5))
    pixels, grid, tiles = n * n, blocks(n * n, 256), (blocks(n, 16),) * 2
    p.launch("to_grey", grid, 256, grey, p.random(n, n, 3), pixels)
    p.launch("blur", tiles, (16, 16), across, grey, n, 1, 0)
    p.launch("blur", tiles, (16, 16), blurred, across, n, 0, 1)
    p.launch("add_scaled", grid, 256, detail, grey, blurred, -1.0, pixels)
    p.launch("add_scaled", grid, 256, sharp, grey, detail, 1.5, pixels)
    p.launch("clamp_to_unit", grid, 256, sharp, pixels)
    return sharp


def residual_layers(p: Program, rows: int) -> Buffer:
    width, words = 256, 5000
    x, after, branch = (p.zeros(rows, width) for _ in range(3))
    squares, tokens = p.zeros(rows), p.array(p.dice.integers(0, words, rows))
    p.launch("embed", rows, width, x, p.random(words, width), tokens, width)
    for _ in range(12):
        p.launch("mean_squares", rows, width, squares, x, width)
        p.launch("normalise", rows, width, branch, x, squares, p.random(width), width)
        p.launch("activate", rows, width, branch, rows * width)
        p.launch("add_scaled", rows, width, after, x, branch, 1.0, rows * width)
        x, after = after, x
    return x


def harris_corners(p: Program, n: int) -> Buffer:
    gx, gy, product, response = (p.zeros(n, n) for _ in range(4))
    sums, grid, tiles = [p.zeros(n, n) for _ in range(3)], blocks(n * n, 256), (blocks(n, 16),) * 2
    p.launch("gradients", tiles, (16, 16), gx, gy, p.random(n, n), n)
    for total, factors in zip(sums, ((gx, gx), (gy, gy), (gx, gy)), strict=True):
        p.launch("multiply", grid, 256, product, *factors, n * n)
        p.launch("sum_window", tiles, (16, 16), total, product, n, 1)
    p.launch("corner_response", grid, 256, response, *sums, n * n)
    return response


def leapfrog_on_a_mesh(p: Program, n: int) -> Buffer:
    each, grid, dt = 4, blocks(n, 128), 0.01
    neighbours = p.array((np.arange(n)[:, None] + p.dice.integers(-200, 200, (n, each))) % n)
    x, v, force = p.fresh(p.random(n)), p.fresh(p.random(n)), p.fresh(p.zeros(n))
    for _ in range(25):
        p.launch("kick", grid, 128, v, force, dt, n)
        p.launch("drift", grid, 128, x, v, dt, n)
        p.launch("spring_forces", grid, 128, force, x, neighbours, n, each)
        p.launch("kick", grid, 128, v, force, dt, n)
    return x


GROUP = Group(
    "pipelines",
    Path(__file__).with_suffix(".cu"),
    2,
    [
        Entry(runge_kutta, (3000, 300_000, 1 << 23)),
        Entry(unsharp_mask, (500, 2048, 6000)),
        Entry(residual_layers, (30, 2000, 65_536)),
        Entry(harris_corners, (600, 2000, 5000), is_held_out=True),
        Entry(leapfrog_on_a_mesh, (2000, 200_000, 6_000_000), is_held_out=True),
    ],
)
