"""Data that coherence moves with a kernel of the user's."""

import numpy as np
import pytest

import weft

# The mark shows which moves it made.
MOVE = """
__global__ void move(int* to, const int* from, long long count) {
  long long i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i < count) to[i] = from[i] + (i == 0);
}
__global__ void wrong(float* to, const float* from, long long count) {}
"""


def test_the_kernel_makes_each_move_between_places(gpu):
    graph = gpu.graph()
    graph.module(source=MOVE)
    x, y = graph.data("x", "i32", 1000, copy="move"), graph.data("y", "i32", 1000)
    graph.for_each("x(i) = 10 * i;", over=x, place="host")
    graph.for_each("x(i) += 100;", over=x, place="device:0")
    graph.for_each("y(i) = x(i);", over=x, place="host")
    expected = 10 * np.arange(1000) + 100
    expected[0] += 2
    np.testing.assert_array_equal(graph.run(outputs=y).wait()[y], expected)


@pytest.mark.parametrize(("kernel", "fault"), [("wrong", "float"), ("missing", "missing")])
def test_a_kernel_that_doesnt_suit_is_refused(cpu, kernel, fault):
    graph = cpu.graph()
    graph.module(source=MOVE)
    graph.fill(graph.data("x", "i32", 4, copy=kernel), 1)
    with pytest.raises(weft.InvalidArgument, match=fault):
        graph.run().wait()
