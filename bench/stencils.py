"""A 2-D stencil as for_each tasks in a repeat, beside a replayed graph that swaps its arrays.

Times are in microseconds a step, in f32, once Weft has tuned the job. The results must match.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from programs.by_hand import ByHand
from programs.program import Program, blocks
from timing import median_seconds, parse_flags, print_row, run_until_tuned

import weft

STEP = "to(i, j) = 0.25f * (u(i - 1, j) + u(i + 1, j) + u(i, j - 1) + u(i, j + 1));"
KERNEL = """
__global__ void step(float* __restrict__ to, const float* __restrict__ u, int n) {
  const int j = blockIdx.x * blockDim.x + threadIdx.x, i = blockIdx.y * blockDim.y + threadIdx.y;
  if (i < 1 || j < 1 || i >= n - 1 || j >= n - 1) return;
  const int at = i * n + j;
  to[at] = 0.25f * (u[at - n] + u[at + n] + u[at - 1] + u[at + 1]);
}
"""
BLOCKS = ((32, 8), (64, 4), (128, 2), (256, 1))


def steps_for(n: int) -> int:
    return 2000 if n < 2000 else 400 if n < 4000 else 100


def by_hand(start: NDArray[Any], block: tuple[int, int]) -> tuple[float, NDArray[Any]]:
    program, n = Program(), len(start)
    u, v = program.array(start), program.array(start)
    for _ in range(steps_for(len(start))):
        program.launch("step", (blocks(n, block[0]), blocks(n, block[1])), block, v, u, n)
        u, v = v, u
    peer = ByHand(program, KERNEL)
    peer.run()
    result = peer.values(u)
    return median_seconds(peer.run) * 1e6 / steps_for(len(start)), result


def in_weft(gpu: weft.Connection, start: NDArray[Any], expected: NDArray[Any], style: str) -> float:
    u, v, graph = gpu.array(start), gpu.array(start), gpu.graph()
    inside = [(1, len(start) - 1)] * 2

    def add_two_steps() -> None:
        for source, target in ((u, v), (u, v) if style == "a copy back" else (v, u)):
            graph.for_each(STEP, over=inside, u=source, to=target)
            if style == "a copy back":
                graph.copy(v, u)

    if style == "written out":
        for _ in range(steps_for(len(start)) // 2):
            add_two_steps()
    else:
        with graph.repeat(steps_for(len(start)) // 2):
            add_two_steps()
    run_until_tuned(graph)
    seconds = median_seconds(lambda: graph.run().wait(), 11)
    u.set(start)
    graph.run().wait()
    np.testing.assert_array_equal(u.numpy(), expected)
    return seconds * 1e6 / steps_for(len(start))


def main() -> None:
    sizes = [128] if parse_flags(__doc__).quick else [128, 512, 1000, 2048, 8192]
    with weft.local("cuda:0") as gpu:
        for n in sizes:
            start = np.random.default_rng(0).random((n, n), "f4")
            peer, expected = min((by_hand(start, one) for one in BLOCKS), key=lambda run: run[0])
            styles = ("a swap", "a copy back", "written out")
            swap, copy, written = (in_weft(gpu, start, expected, style) for style in styles)
            for style, ours in zip(styles, (swap, copy), strict=False):
                print_row(
                    f"stencil with {style}, {n}²", "replayed graph", ours, peer, "times faster", 3
                )
            print_row(
                f"stencil in a repeat, {n}²",
                "Weft, written out",
                swap,
                written,
                "times the speed",
                1,
            )


if __name__ == "__main__":
    main()
