from pathlib import Path

from programs.program import Buffer, Entry, Group, Program, blocks


def tiled_product(p: Program, n: int) -> Buffer:
    c = p.zeros(n, n)
    p.launch("tiled_product", (n // 32,) * 2, (32, 8), c, p.random(n, n), p.random(n, n), n)
    return c


def sum_in_two_stages(p: Program, n: int) -> Buffer:
    partials, total = p.zeros(1024), p.zeros(1)
    p.launch("sum_vectors", 1024, 256, partials, p.random(n), n // 4)
    p.launch("sum_vectors", 1, 256, total, partials, 256)
    return total


def tiled_transpose(p: Program, n: int) -> Buffer:
    out = p.zeros(n, n)
    p.launch("tiled_transpose", (blocks(n, 32),) * 2, (32, 8), out, p.random(n, n), n)
    return out


def tiled_gravity(p: Program, n: int) -> Buffer:
    force = p.zeros(n, 4)
    p.launch("tiled_forces", n // 256, 256, force, p.random(n, 4), n)
    return force


def histogram(p: Program, n: int) -> Buffer:
    bins = p.zeros(256, dtype="i4")
    p.zero(bins)
    p.launch("count_bytes", 1024, 256, bins, p.array(p.dice.integers(0, 2**31, n)), n)
    return bins


GROUP = Group(
    "well-tuned kernels",
    Path(__file__).with_suffix(".cu"),
    0.98,
    [
        Entry(tiled_product, (320, 1024, 4000)),
        Entry(sum_in_two_stages, (1_000_000, 30_000_000, 1 << 28)),
        Entry(tiled_transpose, (1000, 4096, 14_000)),
        Entry(tiled_gravity, (2560, 33_792, 131_072), is_held_out=True),
        Entry(histogram, (2_000_000, 20_000_000, 100_000_000), is_held_out=True),
    ],
)
