"""A stack with room for a million values, of which only the live ones move between places."""

import weft

CAPACITY, LIVE = 1_000_000, 1000

# The first element is the number of values, and they follow it.
MOVE_LIVE = """
__global__ void move_live(int* to, const int* from, long long count) {
  __shared__ int live;
  if (threadIdx.x == 0) live = from[0];
  __syncthreads();
  const long long i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i <= live && i < count) to[i] = from[i];
}
"""

with weft.local() as gpu:
    graph = gpu.graph()
    graph.module(source=MOVE_LIVE)
    graph.size("live", LIVE)
    graph.data("stack", "i32", 1 + CAPACITY, copy="move_live")
    total = graph.data("total", "i64")
    graph.for_each("stack(i) = i == 0 ? live : i;", over=1 + LIVE, place="host")
    graph.for_each("stack(i) *= 2;", over=[(1, 1 + LIVE)], place="device:0")
    graph.for_each(
        "total.combine(stack(i));", total=total.reduce(), over=[(1, 1 + LIVE)], place="host"
    )
    assert graph.run(outputs=total).wait()[total] == LIVE * (LIVE + 1)
print("ok")
