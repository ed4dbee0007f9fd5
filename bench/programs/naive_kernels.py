from pathlib import Path

from programs.program import Buffer, Entry, Group, Program, blocks


def matrix_product(p: Program, n: int) -> Buffer:
    c, grid = p.zeros(n, n), (blocks(n, 32), blocks(n, 8))
    p.launch("product", grid, (32, 8), c, p.random(n, n), p.random(n, n), n)
    return c


def normal_equations(p: Program, n: int) -> Buffer:
    a, between, y = p.random(n, n), p.zeros(n), p.zeros(n)
    p.zero(between)
    p.zero(y)
    p.launch("times_vector", blocks(n, 256), 256, between, a, p.random(n), n)
    p.launch("transposed_times_vector", blocks(n, 256), 256, y, a, between, n)
    return y


def distances_in_tiny_blocks(p: Program, n: int) -> Buffer:
    out = p.zeros(n)
    p.launch("distances", blocks(n, 16), 16, out, p.random(n, 2), n, 0.25, 0.5)
    return out


def potentials_in_few_blocks(p: Program, n: int) -> Buffer:
    phi = p.zeros(n)
    p.launch("potentials", blocks(n, 1024), 1024, phi, p.random(n, 3), p.random(n), n)
    return phi


def covariance(p: Program, n: int) -> Buffer:
    data, mean, c = p.fresh(p.random(n, n)), p.zeros(n), p.zeros(n, n)
    p.launch("column_means", blocks(n, 256), 256, mean, data, n, n)
    p.launch("subtract_means", (blocks(n, 32), blocks(n, 8)), (32, 8), data, mean, n, n)
    p.launch("covary", blocks(n, 256), 256, c, data, n, n)
    return c


def nearest_centres(p: Program, n: int) -> Buffer:
    label, k, features = p.zeros(n, dtype="i4"), 12, 20
    points, centres = p.random(n, features), p.random(k, features)
    p.launch("nearest_centre", blocks(n, 256), 256, label, points, centres, n, k, features)
    return label


GROUP = Group(
    "naive kernels",
    Path(__file__).with_suffix(".cu"),
    3,
    [
        Entry(matrix_product, (200, 700, 2048)),
        Entry(normal_equations, (1000, 4096, 10_000)),
        Entry(distances_in_tiny_blocks, (500_000, 4_000_000, 1 << 25)),
        Entry(potentials_in_few_blocks, (2000, 8192, 30_000)),
        Entry(covariance, (60, 200, 512), is_held_out=True),
        Entry(nearest_centres, (10_000, 500_000, 4_000_000), is_held_out=True),
    ],
)
