"""A Numba kernel's PTX runs as a task."""

import numpy as np
from numba import cuda, types

import weft


def square(y: types.CPointer, x: types.CPointer, n: int) -> None:
    i = cuda.grid(1)
    if i < n:
        y[i] = x[i] * x[i]


floats = types.CPointer(types.float32)
ptx, _ = cuda.compile_ptx(square, (floats, floats, types.int32))
name = ptx.partition(".entry ")[2].partition("(")[0]

with weft.local() as gpu:
    x, y = gpu.array(np.arange(1000, dtype="f4")), gpu.empty(1000, "f32")
    graph = gpu.graph()
    graph.module(ptx=ptx)
    graph.kernel(name, [y, x, x.size], grid=4, block=256)
    graph.run().wait()
    np.testing.assert_array_equal(y.numpy(), x.numpy() ** 2)
print("ok")
