"""A wrong declaration gives the right answer, and a sure bad index is refused."""

import numpy as np
import pytest

import weft

KERNELS = """
#define I (blockIdx.x * blockDim.x + threadIdx.x)
__global__ void add_one(int* y) { y[I] += 1; }
__global__ void first(int* y, int n) { if (I < n) y[I] = 9; }
__global__ void strided(int* y, int n) { for (int i = I; i < n; i += 2) y[i] = 9; }
__global__ void maybe(int* y, int does) { if (does) y[I] = 9; }
__global__ void shifted(int* y, const int* x, int by) { y[I] = x[int(I) + by]; }
"""
NO_PASSES = ["fuse", "batch", "chain"]


def launch(gpu, name, *args, block=4):
    graph = gpu.graph()
    graph.module(source=KERNELS)
    numbers = [np.int32(arg) if isinstance(arg, int) else arg for arg in args]
    graph.kernel(name, args=numbers, grid=1, block=block)
    return graph.run().wait()


@pytest.mark.parametrize("no_pass", [[], NO_PASSES])
@pytest.mark.parametrize(
    "body, over, expected",
    [
        ("y(i) += 1;", [4], [8, 8, 8, 8]),
        ("y(i) = 1;", [[1, 3]], [7, 1, 1, 7]),
        ("if (i % 2) y(i) = 1;", [4], [7, 1, 7, 1]),
        ("if (i > 1) return; y(i) = 1;", [4], [1, 1, 7, 7]),
        ("t.combine(y(i)); y(i) = 0;", [4], [0, 0, 0, 0]),
    ],
)
def test_a_write_that_reads_or_leaves_a_gap_is_an_update(gpu, body, over, expected, no_pass):
    graph = gpu.graph()
    y, z = graph.data("y", "i32", 4, fill=7), graph.data("z", "i32", 4)
    t = graph.data("t", "i32")
    graph.for_each(body, y=y.write(), t=t.reduce("sum"), over=over)
    graph.for_each("z(i) = y(i);", z=z.write(), y=y.read(), over=z)
    result = graph.run(outputs=[z, t], no_pass=no_pass).wait()
    assert result[z].tolist() == expected
    assert result[t] == (28 if "combine" in body else 0)


def test_a_kernels_read_that_stores_is_an_update(gpu):
    y = gpu.array([7, 7, 7, 7], "i32")
    launch(gpu, "add_one", y.read())
    assert y.numpy().tolist() == [8, 8, 8, 8]
    y.freeze()
    launch(gpu, "maybe", y.read(), 0)
    with pytest.raises(weft.Error, match="frozen"):
        launch(gpu, "maybe", y.read(), 1)
    assert y.numpy().tolist() == [8, 8, 8, 8]


@pytest.mark.parametrize("kernel", ["first", "strided"])
def test_a_gap_in_data_with_no_value_has_zeros_and_never_stale_bytes(gpu, kernel):
    for _ in range(3):
        used = gpu.array(np.full(1000, 1234, "i4"))
        launch(gpu, "add_one", used.update())
        used.free()
        y = gpu.empty(1000, "i32")
        launch(gpu, kernel, y.write(), 3)
        assert y.numpy().tolist() == [9, 9, 9] + 997 * [0]


@pytest.mark.parametrize("counted_by", ["number", "parameter"])
def test_each_pass_of_a_loop_keeps_what_the_earlier_ones_wrote(gpu, counted_by):
    total = gpu.zeros((), "i32")
    graph = gpu.graph()
    y = graph.data("y", "i32", 4)
    with graph.repeat(3 if counted_by == "number" else graph.param("n", 3)) as step:
        graph.for_each("y(step) = step + 1;", y=y.write(), step=step)
        graph.for_each("t.combine(y(i));", t=total.reduce("sum"), y=y.read(), over=y)
    graph.run().wait()
    assert total.item() == 1 + 3 + 6


def test_a_write_that_surely_reads_data_with_no_value_is_refused(gpu):
    with pytest.raises(weft.Error, match="has no value yet"):
        launch(gpu, "add_one", gpu.empty(4, "i32").write())


def test_a_write_that_leaves_no_gap_fetches_nothing(gpu):
    def bytes_copied(count):
        y = gpu.array(np.ones(1024, "i4"))
        return launch(gpu, "first", y.write(), count, block=1024).stats.bytes_copied

    assert (bytes_copied(1024), bytes_copied(1023)) == (0, 4096)


def test_an_index_that_is_surely_outside_is_refused_and_changes_nothing(gpu):
    x, y = gpu.array([1, 2, 4, 8], "i32"), gpu.zeros(4, "i32")
    graph = gpu.graph()
    graph.for_each("y(i) = x(i + 1) - x(i);", y=y.write(), x=x.read(), over=y, name="slope")
    with pytest.raises(
        weft.InvalidArgument, match='"slope" reads element 4 .* i = 3, but that has 4'
    ):
        graph.run().wait()
    with pytest.raises(weft.InvalidArgument, match="reads element -1 of"):
        launch(gpu, "shifted", y.write(), x.read(), -1)
    with pytest.raises(weft.InvalidArgument, match="writes element 4 of"):
        launch(gpu, "first", y.write(), 6, block=32)
    assert y.numpy().tolist() == [0, 0, 0, 0]
