"""Tasks that declare nothing: their accesses, and the types of their arguments."""

import numpy as np
import pytest

import weft

KERNELS = """
template <typename T> __global__ void keep(double* y, T value) { *y = value; }
__global__ void twice(double* y, const double* x) { y[threadIdx.x] = 2 * x[threadIdx.x]; }
__device__ double scale(double a) { return 3 * a; }
"""


def test_a_job_file_needs_no_declarations(daemon):
    job = """
        modules:
          - source: |
              __global__ void axpy(float* y, const float* x, float a, int n, float b, short c) {
                if (threadIdx.x < n) y[threadIdx.x] += a * x[threadIdx.x] + b + c;
              }
        sizes: {n: 4}
        params: {a: {dtype: f64, value: 2}}
        data:
          x: {dtype: f32, values: [1, 2, 3, 4]}
          y: {like: x}
          A: {dtype: f32, shape: [8], tile: [4], fill: 10}
          c: {dtype: i64, fill: 100}
          t: {dtype: f32}
        tasks:
          - {for_each: "o(i) = f(i) + n;", over: y, use: {o: y, f: "A.tile(1)"}}
          - {for_each: "y(i) += a * x(i);", over: y}
          - {kernel: axpy, grid: 1, block: 32, args: [y, x, a, n - 1, 0.5, c]}
          - {for_each: "t.combine(y(i));", over: y, reduce: {t: sum}}
        outputs: [y, t]"""
    assert daemon.run_job(job).outputs == {"y": [118.5, 122.5, 126.5, 22], "t": 389.5}


def kept(gpu, cpp_type, make_argument, **params):
    graph = gpu.graph()
    graph.module(source=KERNELS)
    y = graph.data("y", "f64")
    graph.kernel(f"keep<{cpp_type}>", args=[y, make_argument(graph)], grid=1, block=1)
    return graph.run(params, outputs=[y]).wait()[y]


WAYS = {
    "number": lambda value: lambda graph: value.item(),
    "parameter": lambda value: lambda graph: graph.param("a", value),
    "data": lambda value: lambda graph: graph.data("a", values=value),
}


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize(
    "cpp_type, value",
    [
        ("int", np.int64(-(2**31))),
        ("unsigned char", np.int32(255)),
        ("long long", np.int8(-5)),
        ("float", np.int64(-3)),
        ("float", np.float64(0.5)),
        ("double", np.float32(0.25)),
        ("double", np.uint64(2**63)),
        ("bool", np.True_),
    ],
)
def test_an_argument_takes_the_type_of_its_parameter(gpu, way, cpp_type, value):
    assert kept(gpu, cpp_type, WAYS[way](value)) == value


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize(
    "cpp_type, value, problem",
    [
        ("int", np.int64(2**31), "doesn't fit i32"),
        ("unsigned char", np.int32(-1), "doesn't fit u8"),
        ("int", np.float64(0.5), "doesn't fit i32|is int, but the task passes f64"),
    ],
)
def test_an_argument_that_does_not_fit_is_refused(gpu, way, cpp_type, value, problem):
    with pytest.raises(weft.Error, match=problem):
        kept(gpu, cpp_type, WAYS[way](value))


def test_a_loops_index_can_be_a_kernels_int(gpu):
    def last_index(count, cpp_type):
        graph = gpu.graph()
        graph.module(source=KERNELS)
        y = graph.data("y", "f64")
        with graph.repeat(count) as step:
            graph.kernel(f"keep<{cpp_type}>", args=[y, step], grid=1, block=1)
        return graph.run(outputs=[y]).wait()[y]

    assert (last_index(5, "int"), last_index(256, "unsigned char")) == (4, 255)
    with pytest.raises(weft.Error, match=r"index of up to 256 .* doesn't fit u8"):
        last_index(257, "unsigned char")


def test_a_graph_with_other_numbers_is_not_taken_for_an_earlier_one(gpu):
    values = [kept(gpu, "float", lambda _, value=value: value) for value in (1.5, 2.5, 1.5, 2)]
    assert values == [1.5, 2.5, 1.5, 2]


def test_a_kernel_may_turn_out_to_work_in_place(gpu):
    x = gpu.array([1.0, 2.0])
    graph = gpu.graph()
    graph.module(source=KERNELS)
    graph.kernel("twice", args=[x, x], grid=1, block=2)
    graph.run().wait()
    assert x.numpy().tolist() == [2, 4]


def test_a_local_or_a_function_may_have_the_name_of_data(gpu):
    graph = gpu.graph()
    graph.module(source=KERNELS)
    y = graph.data("y", "f64", 2)
    for name, shape in [("a", 2), ("sqrt", ()), ("scale", 2)]:
        graph.data(name, "f64", shape, tile=shape and 1)
    graph.for_each("double a = sqrt(4.0); y(i) = scale(a);", y=y.write(), over=y)
    assert graph.run(outputs=[y]).wait()[y].tolist() == [6, 6]


def test_data_with_no_value_is_refused_if_it_is_surely_read_and_otherwise_has_zeros(gpu):
    def run(body):
        graph = gpu.graph()
        graph.data("x", "i32", 4)
        y = graph.data("y", values=np.arange(4, dtype="i4"))
        graph.for_each(body, over=y)
        return graph.run(outputs=[y]).wait()[y].tolist()

    assert run("if (y(i) > 1) y(i) = x(i) - 1;") == [0, 1, -1, -1]
    with pytest.raises(weft.Error, match="has no value yet"):
        run("y(i) = x(y(i));")


@pytest.mark.parametrize("taken, expected", [(1, [5, 1, 5]), (0, [0, 1, 0])])
def test_zeros_never_replace_what_a_branch_has_written(gpu, taken, expected):
    graph = gpu.graph()
    y = graph.data("y", "i32", 3)
    with graph.if_(graph.data("flag", "i32", fill=taken)):
        graph.for_each("y(i) = 5;", over=y)
    graph.for_each("y(1) = 1;")
    assert graph.run(outputs=[y]).wait()[y].tolist() == expected


def test_explain_shows_what_was_inferred(cpu):
    graph = cpu.graph()
    for name in ("x", "y", "z", "w"):
        graph.data(name, "f32", 16, fill=1)
    graph.data("m", "f32", (16, 16), fill=1)
    graph.data("at", "i32", 16, fill=0)
    graph.for_each("y(i) = x(i - 1) + x(i + 1);", over=[(1, 15)])
    graph.for_each(
        "float s = 0; for (int k = 0; k < n; ++k) s += m(i, k) * x(k); z(i) = s;", n=16, over=16
    )
    graph.for_each("w(at(i)) += 1;", over=16)
    text = graph.explain()
    for line in [
        "task 0 reads (inferred) x: neighbourhood, within [0, 16)",
        "task 0 updates (inferred) y: one-to-one, within [1, 15)",
        "task 1 reads (inferred) m: slice, within [0, 256)",
        "task 1 reads (inferred) x: all",
        "task 1 writes (inferred) z: one-to-one, within [0, 16)",
        "task 2 updates (inferred) w: unknown; updates are atomic; checked as it runs",
    ]:
        assert f"  {line}\n" in text


@pytest.mark.parametrize("c", [0, 1])
def test_a_store_is_seen_after_a_loop_that_the_compiler_made_two_of(gpu, c):
    graph = gpu.graph()
    graph.module(
        source="""__global__ void k(unsigned* y, const unsigned* x, int c) {
          const int t = threadIdx.x;
          unsigned u = x[191 - t];
          float v = u % 1000 * 0.01f;
          #pragma unroll 1
          for (int n = u % 4; n > 0; --n) {
            #pragma unroll 1
            for (int m = c; m > 0; --m) v = sqrtf(fabsf(v)) + v / (2 + u % 9);
            u += __popc(u) + int(fminf(fabsf(v), 1e6f));
          }
          #pragma unroll 1
          for (int n = u % 4; n > 0; --n) {
            #pragma unroll 1
            for (int m = u % 4; m > 0; --m) {
              u ^= x[x[(t + 15) % 192]] >> 15;
              u = u * 78 + x[u % 192];
            }
            v = double(v) * 0.30 + c;
          }
          if (u % 1000 != 0) y[t] = u + __float_as_uint(v);
        }"""
    )
    x, y = graph.data("x", "u32", 192, fill=4), graph.data("y", "u32", 4, fill=0)
    graph.kernel("k", args=[y, x, c], grid=1, block=4)
    assert "task 0 updates (inferred) y" in graph.explain()
    assert graph.run(outputs=[y]).wait()[y].tolist() == [4 + np.float32(0.04).view("u4")] * 4
