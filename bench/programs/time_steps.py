from pathlib import Path

from programs.program import Buffer, Entry, Group, Program, blocks

STEPS = 100


def heat_with_a_copy_back(p: Program, n: int) -> Buffer:
    start = p.random(n, n)
    u, after = p.fresh(start), p.array(start.values)
    for _ in range(STEPS):
        p.launch("diffuse", (blocks(n, 16),) * 2, (16, 16), after, u, n, 0.2)
        p.copy(u, after)
    return u


def wave_in_3d(p: Program, n: int) -> Buffer:
    start = p.random(n, n, n)
    u, before = p.fresh(start), p.fresh(start)
    for _ in range(STEPS):
        p.launch("wave", (blocks(n, 32), blocks(n, 4), blocks(n, 2)), (32, 4, 2), before, u, n, 0.1)
        u, before = before, u
    return u


def reaction_and_diffusion(p: Program, n: int) -> Buffer:
    now, after = [p.fresh(p.random(n, n)) for _ in "uv"], [p.zeros(n, n) for _ in "uv"]
    for _ in range(STEPS):
        p.launch("react", (blocks(n, 32), blocks(n, 8)), (32, 8), *after, *now, n)
        now, after = after, now
    return now[0]


def electromagnetic_fields(p: Program, n: int) -> Buffer:
    ex, ey, hz = (p.fresh(p.random(n, n)) for _ in range(3))
    grid = (blocks(n, 32), blocks(n, 8))
    for _ in range(STEPS):
        p.launch("advance_electric", grid, (32, 8), ex, ey, hz, n)
        p.launch("advance_magnetic", grid, (32, 8), hz, ex, ey, n)
    return hz


def game_of_life(p: Program, width: int) -> Buffer:
    height = width * 3 // 4
    cells = p.fresh(p.array(p.dice.integers(0, 2, (height, width))))
    after, grid = p.zeros(height, width, dtype="i4"), (blocks(width, 16), blocks(height, 16))
    for _ in range(STEPS):
        p.launch("live", grid, (16, 16), after, cells, width, height)
        cells, after = after, cells
    return cells


GROUP = Group(
    "time steps",
    Path(__file__).with_suffix(".cu"),
    2,
    [
        Entry(heat_with_a_copy_back, (150, 1000, 4096)),
        Entry(wave_in_3d, (32, 100, 300)),
        Entry(reaction_and_diffusion, (128, 900, 3000)),
        Entry(electromagnetic_fields, (200, 1024, 3000), is_held_out=True),
        Entry(game_of_life, (160, 1200, 5000), is_held_out=True),
    ],
)
