"""Least squares at a condition of 1e8, where the normal equations keep no digit."""

import numpy as np

import weft

ROWS, COLUMNS = 2000, 40

dice = np.random.default_rng(0)
u, v = (np.linalg.qr(dice.normal(size=(n, COLUMNS)))[0] for n in (ROWS, COLUMNS))
a = u * np.logspace(0, -8, COLUMNS) @ v.T
b = a @ dice.normal(size=COLUMNS)

with weft.local() as gpu:
    graph = gpu.graph()
    x = graph.data("x", "f64", COLUMNS)
    graph.call("lstsq", a=gpu.array(a), b=gpu.array(b), x=x)
    found = graph.run(outputs=x).wait()[x]

np.testing.assert_allclose(found, np.linalg.lstsq(a, b)[0], atol=1e-6)
print("ok")
