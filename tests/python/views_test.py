"""Slices, reshapes and transposes as operands, against NumPy."""

import numpy as np
import pytest

import weft

KERNELS = """
__global__ void add(float* y, const float* x, int n) {
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i < n) y[i] += x[i];
}
__global__ void halo(float* y, const float* x) { y[threadIdx.x] = x[int(threadIdx.x) - 1]; }
__global__ void scale(float* y, float a) { y[threadIdx.x] *= a; }
"""

VIEWS = [
    lambda x: x[:3],
    lambda x: x[1:, 2],
    lambda x: x[-1, ::2, 1:],
    lambda x: x[::-1, :, ::-2],
    lambda x: x[3:0:-2, ..., 4],
    lambda x: x.T,
    lambda x: x.transpose(1, 0, 2)[2:5],
    lambda x: x.reshape(-1, 10)[1::3],
    lambda x: x[:, 1:3].reshape(4, 10),
    lambda x: x.T.reshape(5, 24),
    lambda x: x[2, 3, 4],
    lambda x: x[2:2],
    lambda x: x[:100, -100:],
]


def numbers(*shape):
    return np.arange(np.prod(shape), dtype="f4").reshape(shape)


@pytest.mark.parametrize("view", VIEWS)
def test_a_view_has_numpys_values(gpu, view):
    values = numbers(4, 6, 5)
    np.testing.assert_array_equal(np.asarray(view(gpu.array(values))), view(values), strict=True)


@pytest.mark.parametrize("view", VIEWS)
def test_every_kind_of_task_changes_only_its_view(gpu, view):
    values = numbers(4, 6, 5)
    x, graph = gpu.array(values), gpu.graph()
    graph.module(source=KERNELS)
    part, at = view(x), np.asarray(view(np.arange(values.size).reshape(values.shape)))
    other = gpu.array(values.flat[at] + 1000)
    element = "v" + (f"({', '.join('ijk'[: part.ndim])})" if part.ndim else "")
    flat = values.reshape(-1)

    graph.for_each(f"{element} *= 2;", v=part, over=part)
    graph.kernel("add", [part, other, part.size], grid=1, block=128)
    graph.run().wait()
    flat[at] = 3 * flat[at] + 1000
    np.testing.assert_array_equal(x.numpy(), values)

    for task, result in ((lambda g: g.copy(other, part), other), (lambda g: g.fill(part, 7), 7)):
        graph = gpu.graph()
        task(graph)
        graph.run().wait()
        flat[at] = np.asarray(result)
        np.testing.assert_array_equal(x.numpy(), values)


def test_a_job_file_has_the_same_views(daemon):
    job = f"""
        modules: [{{source: '{" ".join(KERNELS.split())}'}}]
        data:
          x: {{dtype: f32, values: [1, 2, 3, 4, 5, 6]}}
          y: {{like: "x[:2]"}}
          A: {{dtype: f32, values: [[1, 2], [3, 4], [5, 6]]}}
          C: {{dtype: f32, shape: [3, 2], fill: 0}}
          R: {{like: A.T}}
        tasks:
          - {{kernel: add, grid: 1, block: 3, args: ["x[3:]", "x[:3]", 3]}}
          - {{kernel: halo, grid: 1, block: 2, args: [y, {{data: x, offset: 4}}]}}
          - {{call: gemm, args: {{a: "A[0:2, :]", b: "A[1:].T", c: "C[1:, :]"}}}}
          - {{copy: "x[::-1].reshape(2, 3)", to: R}}
          - {{for_each: "v(i) = -v(i);", over: "A[:, -1]", use: {{v: "A[:, -1]"}}}}
        outputs: [x, y, C, R, A]
    """
    assert daemon.run_job(job).outputs == {
        "x": [1, 2, 3, 5, 7, 9],
        "y": [5, 7],
        "C": [[0, 0], [11, 17], [25, 39]],
        "R": [[9, 7, 5], [3, 2, 1]],
        "A": [[1, -2], [3, -4], [5, -6]],
    }


def test_a_task_may_name_data_twice(gpu):
    values = numbers(300)
    x, y, graph = gpu.array(values), gpu.array(values), gpu.graph()
    graph.module(source=KERNELS)
    graph.kernel("add", [x, x, 300], grid=2, block=256)
    graph.for_each("a(i) += b(i);", a=x, b=x, over=x)
    graph.for_each("a(i) += b(i);", a=y[1:], b=y[:-1], over=y[1:])
    graph.run().wait()
    np.testing.assert_array_equal(x.numpy(), 4 * values)
    values[1:] += values[:-1]
    np.testing.assert_array_equal(y.numpy(), values)


def test_an_index_outside_a_view_fails_though_it_is_inside_the_array(gpu):
    x, graph = gpu.array(numbers(8)), gpu.graph()
    graph.module(source=KERNELS)
    graph.kernel("scale", [x[:4], 2], grid=1, block=5)
    with pytest.raises(weft.Error, match=r"x\[0:4\]"):
        graph.run().wait()


def test_tasks_on_parts_that_dont_meet_share_a_launch(gpu):
    def launches(second):
        x, graph = gpu.array(numbers(128)), gpu.graph()
        graph.module(source=KERNELS)
        for part in (x[:64], x[second : second + 64]):
            graph.kernel("scale", [part, 2], grid=1, block=64)
        return graph.run(no_pass=["chain"]).wait().stats.launches

    assert (launches(64), launches(63)) == (1, 2)


def test_an_array_has_up_to_eight_dimensions(gpu):
    values = numbers(2, 1, 3, 2, 2, 1, 2, 3)
    x, graph = gpu.array(values), gpu.graph()
    y = graph.data("y", like=x.T)
    graph.for_each("x(i, 0, j, 1, 0, 0, k, l) = -1;", x=x, over=[2, 3, 2, 3])
    graph.call("transpose", x=x, y=y)
    values[:, 0, :, 1, 0, 0] = -1
    np.testing.assert_array_equal(graph.run(outputs=y).wait()[y], values.T)
    with pytest.raises(weft.InvalidArgument, match="8"):
        gpu.array(np.zeros((1,) * 9))


def test_a_view_is_a_flag_an_emit_a_reduction_and_a_childs_data(gpu):
    child = weft.Graph()
    u = child.data("u", "f32", 3)
    child.for_each("u(i) += 10 * i;", over=u)
    x, flags, graph = gpu.array(numbers(3, 4)), gpu.array([0, 1]), gpu.graph()
    for branch in (0, 1):
        with graph.if_(flags[branch]):
            graph.graph(child, bind={u: x[:, branch]})
    graph.for_each("t.combine(v(i));", v=x[:, 1], t=x[0, 3].reduce(), over=3)
    graph.emit(x[:, 1::2].T)
    assert [emit.value.tolist() for emit in graph.run().emits()] == [[[1, 15, 29], [48, 7, 11]]]


@pytest.mark.parametrize("shape", [(300, 1000), (3000, 96), (7, 40001)])
@pytest.mark.parametrize(("op", "dtype"), [("sum", "f32"), ("max", "f64"), ("sum", "i32")])
def test_reducing_along_each_axis(gpu, shape, op, dtype):
    a = gpu.array(np.random.default_rng(0).integers(-9, 9, shape), dtype)
    graph = gpu.graph()
    rows, columns = (graph.data(name, dtype, n) for name, n in zip("rc", shape, strict=True))
    graph.for_each("r.combine(i, a(i, j));", a=a, r=rows.reduce(op), over=a)
    graph.for_each("c.combine(j, a(i, j));", a=a, c=columns.reduce(op), over=a)
    result = graph.run(outputs=[rows, columns]).wait()
    for axis, reduced in enumerate((columns, rows)):
        np.testing.assert_array_equal(result[reduced], getattr(a.numpy(), op)(axis))


def test_a_bad_view_is_refused_where_it_is_made(cpu):
    x = cpu.zeros((4, 6), "f32")
    for bad in (lambda: x[4], lambda: x[0, 0, 0], lambda: x[[1, 2]]):
        with pytest.raises(IndexError):
            bad()
    for bad in (lambda: x.reshape(5, -1), lambda: x.transpose(0, 0), lambda: x[::0]):
        with pytest.raises(ValueError):
            bad()
