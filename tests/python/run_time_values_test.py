"""Parameters, loops' indices and scalar data in arguments, grids, slices and ranges."""

import numpy as np
import pytest

import weft

KERNELS = """
__global__ void add(int* y, int n, int value) {
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i < n) y[i] += value;
}
__global__ void blocks(int* y) { *y = gridDim.x; }
__global__ void real(float* y, float value) { *y = value; }
__constant__ int weights[2];
__global__ void weigh(int* y) { *y += weights[0] + weights[1]; }
"""


@pytest.fixture
def graph(gpu):
    graph = gpu.graph()
    graph.module(source=KERNELS)
    return graph


@pytest.mark.parametrize("no_pass", [[], ["unroll"]])
def test_a_loops_index_stands_in_a_grid_a_slice_and_an_argument(gpu, graph, no_pass):
    n, a = 20, gpu.zeros((20, 20), "i32")
    with graph.repeat(n) as t:
        graph.kernel("add", [a[t, t:], n - t, t + 1], grid=weft.cdiv(n - t, 8), block=8)
    graph.run(no_pass=no_pass).wait()
    np.testing.assert_array_equal(a.numpy(), np.triu(np.arange(1, 21)[:, None].repeat(20, 1)))


def test_a_job_file_has_the_same_expressions(daemon):
    job = f"""
        modules: [{{source: '{" ".join(KERNELS.split())}'}}]
        params: {{n: {{dtype: i32, value: 3}}}}
        data:
          A: {{dtype: i32, shape: [3, 3], fill: 0}}
          count: {{dtype: i32, values: 2}}
          p: {{dtype: i32, shape: [4], fill: 0}}
        tasks:
          - repeat: n - 1
            index: t
            tasks:
              - {{kernel: add, grid: "cdiv(n - t, 2)", block: 2,
                  args: ["A[t, :]", n - t, t + count]}}
          - {{for_each: "p(i) += 1;", over: [count]}}
          - {{for_each: "p(i) += 10;", over: [[count - 1, n]]}}
        outputs: [A, p]
    """
    assert daemon.run_job(job).outputs == {
        "A": [[2, 2, 2], [3, 3, 0], [0, 0, 0]],
        "p": [1, 11, 10, 0],
    }


def test_a_new_count_builds_nothing(gpu, graph):
    x, seen = gpu.zeros(1000, "i32"), gpu.zeros((), "i32")
    n = graph.param("n", dtype="i32")
    graph.kernel("add", [x[:n], n, 1], grid=weft.cdiv(n, 64), block=64)
    graph.kernel("blocks", [seen], grid=weft.maximum(n // 100, 1), block=1)
    graph.for_each("x(i) += 100;", x=x, over=[(n // 2, n)])
    expected = np.zeros(1000, "i4")
    for run, count in enumerate([10, 1000, 0, 333]):
        stats = graph.run({"n": count}).wait().stats
        expected[:count] += 1
        expected[count // 2 : count] += 100
        np.testing.assert_array_equal(x.numpy(), expected)
        assert seen.item() == max(count // 100, 1)
        assert run == 0 or (stats.plans_built, stats.graphs_built) == (0, 0)


def test_scalar_data_counts_as_it_is_when_the_task_starts(gpu, graph):
    x, count = gpu.zeros(40, "i32"), gpu.array(np.int32(1))
    with graph.repeat(5):
        graph.for_each("count *= 2;", count=count)
        graph.kernel("add", [x[count : count + 3], 3, count - 1], grid=1, block=4)
        graph.kernel("add", [x, count, 100], grid=weft.cdiv(count, 4), block=4)
        graph.for_each("x(i) += twice;", x=x, twice=np.int64(2) * count, over=[count])
    graph.run().wait()
    expected = np.zeros(40, "i4")
    for n in (2, 4, 8, 16, 32):
        expected[n : n + 3] += n - 1
        expected[:n] += 100 + 2 * n
    np.testing.assert_array_equal(x.numpy(), expected)


def test_a_batchs_size_may_change(gpu):
    dice = np.random.default_rng(0)
    a, w = dice.integers(0, 9, (50, 8)).astype("f4"), dice.integers(0, 9, (8, 6)).astype("f4")
    out, graph = gpu.zeros((50, 6), "f32"), gpu.graph()
    batch = graph.param("batch", dtype="i32")
    graph.fill(out, 0)
    graph.call("gemm", a=gpu.array(a)[:batch], b=gpu.array(w), c=out[:batch])
    for size in (50, 1, 0, 17):
        graph.run({"batch": size}).wait()
        np.testing.assert_array_equal(out.numpy(), (a @ w) * (np.arange(50) < size)[:, None])


def test_inner_loops_count_by_outer_ones(gpu, graph):
    x = gpu.zeros((5, 5), "i32")
    with graph.repeat(5) as i, graph.repeat(i) as j:
        graph.kernel("add", [x[i, j], 1, (j - i) % 3 + (j - i) // 2], grid=1, block=1)
    graph.run().wait()
    i, j = np.indices((5, 5))
    np.testing.assert_array_equal(x.numpy(), np.tril((j - i) % 3 + (j - i) // 2, -1))


@pytest.mark.parametrize(
    ("task", "n", "fault"),
    [
        (lambda g, x, n: g.fill(x[:n], 1), 9, "the end 9 in dimension 0 of .x. is not from 0 to 8"),
        (lambda g, x, n: g.fill(x[n], 1), -1, "the index -1"),
        (lambda g, x, n: g.fill(x[8 // n], 1), 0, "zero"),
        (lambda g, x, n: g.for_each("x(i) = 1;", x=x, over=[n]), 9, 'element 8 of "x"'),
        (lambda g, x, n: g.kernel("add", [x, 8, n * n], grid=1, block=8), 2**16, "i32"),
        (lambda g, x, n: g.kernel("blocks", [x], grid=n - 5, block=1), 1, "grid"),
    ],
)
@pytest.mark.parametrize("is_data", [False, True])
def test_a_value_that_doesnt_suit_fails_the_job(gpu, graph, task, n, fault, is_data):
    x = gpu.zeros(8, "i32")
    task(graph, x, gpu.array(n) if is_data else graph.param("n", n))
    with pytest.raises(weft.Error, match=fault):
        graph.run().wait()


def test_a_quotient_doesnt_go_to_a_float(cpu_daemon):
    job = f"""
        modules: [{{source: '{" ".join(KERNELS.split())}'}}]
        data: {{y: {{dtype: f32}}}}
        tasks: [{{kernel: real, grid: 1, block: 1, args: [y, VALUE]}}]
        outputs: [y]
    """
    assert cpu_daemon.run_job(job.replace("VALUE", "6 / 3")).outputs == {"y": 2}
    assert "drop the fraction" in cpu_daemon.run_job(job.replace("VALUE", "1 / 3")).stderr


@pytest.mark.parametrize(("changes", "sets", "total"), [(False, 1, 12), (True, 4, 206)])
def test_a_constant_is_set_once_unless_its_source_changes(gpu, graph, changes, sets, total):
    y, w = gpu.zeros((), "i32"), gpu.array(np.int32([1, 2]))
    for launch in range(4):
        if changes and launch == 2:
            graph.fill(w, 50)
        graph.kernel("weigh", [y], grid=1, block=1, symbols={"weights": w})
    assert graph.explain().count("set a module's variable") == sets
    graph.run().wait()
    assert y.item() == total
