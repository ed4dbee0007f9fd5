from pathlib import Path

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


GROUP = Group(
    "pipelines",
    Path(__file__).with_suffix(".cu"),
    2,
    [
        Entry(runge_kutta, (3000, 300_000, 1 << 23)),
        Entry(unsharp_mask, (500, 2048, 6000)),
        Entry(residual_layers, (30, 2000, 65_536)),
    ],
)
