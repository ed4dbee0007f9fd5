"""Particles that are born and die, in arrays of a fixed capacity, checked against NumPy."""

import numpy as np

import weft

CAPACITY, BIRTHS, STEPS, DT = 20_000, 500, 60, 1 / 32

with weft.local() as gpu:
    particles = gpu.zeros((CAPACITY, 2), "f64")  # Each row is a height and a speed.
    count = gpu.zeros((), "i32")
    graph = gpu.graph()
    alive = graph.data("alive", "bool", CAPACITY, fill=False)
    with graph.repeat(STEPS) as step:
        born = particles[count : count + BIRTHS]
        graph.for_each(
            "p(i, 0) = 0; p(i, 1) = (i * 7 + t) % 64 / 8.0;", p=born, t=step, over=BIRTHS
        )
        everyone = count + BIRTHS
        move = "p(i, 1) -= 10 * dt; p(i, 0) += p(i, 1) * dt; alive(i) = p(i, 0) > 0;"
        graph.for_each(move, p=particles, dt=DT, over=[everyone])
        graph.call(
            "select", x=particles[:everyone], keep=alive[:everyone], y=particles, count=count
        )
    graph.run().wait()
    found = np.asarray(particles[: count.item()])

expected = np.zeros((0, 2))
for t in range(STEPS):
    speeds = (np.arange(BIRTHS) * 7 + t) % 64 / 8
    expected = np.vstack([expected, np.column_stack([0 * speeds, speeds])])
    expected[:, 1] -= 10 * DT
    expected[:, 0] += expected[:, 1] * DT
    expected = expected[expected[:, 0] > 0]
np.testing.assert_array_equal(found, expected)
print("ok")
