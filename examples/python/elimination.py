"""Gauss-Jordan elimination as one loop, whose slices and grids shrink with its index."""

import numpy as np

import weft

N = 150

ELIMINATE = """
__global__ void eliminate(double* a, const double* factors, int n, int pivot) {
  const int row = blockIdx.y, column = pivot + 1 + blockIdx.x * blockDim.x + threadIdx.x;
  if (row == pivot || column > n) return;
  a[row * (n + 1) + column] -= factors[row] * a[pivot * (n + 1) + column];
}
"""

dice = np.random.default_rng(0)
matrix, sides = dice.normal(size=(N, N)) + N * np.eye(N), dice.normal(size=N)

with weft.local() as gpu:
    a = gpu.array(np.column_stack([matrix, sides]))
    graph = gpu.graph()
    graph.module(source=ELIMINATE)
    f = graph.data("f", "f64", N)
    with graph.repeat(N) as t:
        graph.for_each("f(i) = column(i) / column(t);", column=a[:, t], t=t, over=f)
        graph.kernel("eliminate", [a, f, N, t], grid=(weft.cdiv(N - t, 64), N), block=64)
    graph.for_each("x(i) /= diagonal(i);", x=a[:, N], diagonal=a.reshape(-1)[:: N + 2], over=N)
    graph.run().wait()
    np.testing.assert_allclose(a[:, N], np.linalg.solve(matrix, sides), atol=1e-13)
print("ok")
