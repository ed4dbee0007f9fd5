"""A bitonic sort, whose kernel is given the same array as its input and its output."""

import numpy as np

import weft

BITS = 14

EXCHANGE = """
__global__ void exchange(float* to, const float* from, int stage, int bit) {
  const unsigned i = blockIdx.x * blockDim.x + threadIdx.x, partner = i ^ 1U << bit;
  if (partner < i) return;
  const float a = from[i], b = from[partner];
  const bool falls = i >> (stage + 1) & 1;
  to[i] = falls ? fmaxf(a, b) : fminf(a, b);
  to[partner] = falls ? fminf(a, b) : fmaxf(a, b);
}
"""

values = np.random.default_rng(0).normal(size=2**BITS).astype("f4")
with weft.local() as gpu:
    x = gpu.array(values)
    graph = gpu.graph()
    graph.module(source=EXCHANGE)
    with graph.repeat(BITS) as stage, graph.repeat(stage + 1) as step:
        graph.kernel("exchange", [x, x, stage, stage - step], grid=x.size // 256, block=256)
    graph.run().wait()
    np.testing.assert_array_equal(x.numpy(), np.sort(values))
print("ok")
