"""Kernels and calls at the edges of what CUDA allows."""

import numpy as np
import pytest

import weft


def run(connection, source, name, values, block=32, **launch):
    x = connection.array(np.asarray(values, "i4"))
    graph = connection.graph()
    graph.module(source=source)
    graph.kernel(name, args=[x.update()], grid=launch.pop("grid", 1), block=block, **launch)
    graph.run().wait()
    return x.numpy().tolist()


def test_kernels_may_have_the_names_of_cudas_functions(gpu):
    names = ["all", "max", "sin", "abs<5>", "plain"]
    graph = gpu.graph()
    graph.module(
        source="""
        __global__ void all(int* x) { *x += __all_sync(1, true); }
        __global__ void __launch_bounds__(32) max(int* x) { *x += max(1, 2); }
        __global__ void sin(int* x) { *x += 3 + sin(0.0); }
        template <int kAdded> __global__ void abs(int* x) { *x += abs(-kAdded); }
        __global__ void plain(int* x) { *x += 8; }"""
    )
    totals = [gpu.zeros(1, "i4") for _ in names]
    for name, total in 2 * list(zip(names, totals, strict=True)):
        graph.kernel(name, args=[total.update()], grid=1, block=1)
    graph.run().wait()
    assert [total.item() for total in totals] == [2, 4, 6, 10, 16]


def test_two_kernels_of_one_name_are_still_refused(gpu):
    source = "__global__ void max(int* x) {} __global__ void max(float* x) {}"
    with pytest.raises(weft.InvalidArgument, match='the kernel "max" or its symbols'):
        run(gpu, source, "max", [0])


def test_tiles_of_a_coalesced_group_go_by_rank(gpu):
    source = """
    #include <cooperative_groups.h>
    __global__ void k(int* x) {
      if (threadIdx.x % 2) return;
      namespace cg = cooperative_groups;
      const cg::coalesced_group tile = cg::tiled_partition(cg::coalesced_threads(), 4);
      x[threadIdx.x] = 100 * tile.size() + tile.shfl(threadIdx.x, 3);
    }"""
    assert run(gpu, source, "k", [0] * 16, block=16)[::2] == [406] * 4 + [414] * 4


def test_kernels_share_a_variable_however_it_is_declared(gpu):
    source = """
    template <typename Key, int kSize> struct Table { int values[kSize]; };
    __device__ Table<const char, sizeof(int)> table;
    __global__ void put(int* x) { table.values[0] = *x; }
    __global__ void get(int* x) { *x = table.values[0]; }"""
    given, taken = gpu.array([42], "i32"), gpu.zeros(1, "i32")
    graph = gpu.graph()
    graph.module(source=source)
    graph.call("scan", x=gpu.array([43], "i32"), y=given)
    graph.kernel("put", args=[given.read()], grid=1, block=1)
    graph.kernel("get", args=[taken.write()], grid=1, block=1)
    graph.run().wait()
    assert taken.item() == 43


def test_tasks_that_share_a_static_variable_run_in_order(gpu):
    first, second = gpu.zeros(1, "i32"), gpu.zeros(1, "i32")
    graph = gpu.graph()
    graph.call("scan", x=gpu.zeros(1, "i32"), y=first)
    for x in (first, second):
        graph.for_each("static int count; x(0) += ++count;", x=x.update())
    graph.run().wait()
    assert (first.item(), second.item()) == (1, 2)


def in_shared_memory(body, declaration="__shared__ int s[64];"):
    return f"""__global__ void k(int* x) {{
      {declaration} volatile int* v = s;
      const int t = threadIdx.x;
      s[t] = x[t]; s[t + 32] = 0;
      __syncthreads();
      {body}
      __syncthreads();
      x[t] = s[t];
    }}"""


@pytest.mark.parametrize(
    "body, declaration, expected",
    [
        (
            "v[t] += v[t + 2]; v[t] += v[t + 1];",
            "__shared__ int s[64];",
            [sum(range(t, min(t + 4, 32))) for t in range(32)],
        ),
        (
            "for (int d = 16; d; d /= 2) if (t < d) v[t] = max(v[t], v[t + d]);",
            "__shared__ int s[64];",
            [31, 31, 30, 31, 28, 29, 30, 31, *range(24, 32), *range(16, 32)],
        ),
        ("if (t > 0) v[t] += v[t - 1];", "extern __shared__ int s[];", [0, *range(1, 63, 2)]),
        ("v[t + 32] = t; s[t] = v[63 - t];", "__shared__ int s[64];", list(range(31, -1, -1))),
    ],
    ids=["unrolled", "loop", "scan", "exchange"],
)
def test_a_warp_moves_in_lockstep_through_volatile_memory(gpu, body, declaration, expected):
    assert run(gpu, in_shared_memory(body, declaration), "k", range(32), shared=256) == expected


@pytest.mark.parametrize(
    "body, first",
    [
        (
            """for (int d = 16; d; d /= 2) {
                 const int later = v[t + d]; __syncwarp(); v[t] += later; __syncwarp(); }""",
            [496, 496, 495],
        ),
        ("v[t] += v[t + 1];", [1, 3, 5]),
        ("if (t == 0) v[32] = 7; v[t] = v[32];", [7, 7, 7]),
        ("if (t == 0) for (int i = 1; i < 32; ++i) v[0] += v[i];", [496, 1, 2]),
        (
            "while (atomicCAS(s + 32, 0, 1)) {} v[0] += t; __threadfence(); atomicExch(s + 32, 0);",
            [496, 1, 2],
        ),
        (
            """volatile int* seen = x; if (!seen[0]) seen[0] = 1;
               int a = 1, own[2] = {a, 2}; { int b, v[2]; v[0] = b = own[1]; s[t] = v[0]; }""",
            [2, 2, 2],
        ),
    ],
    ids=["syncwarp", "one statement", "broadcast", "one thread", "lock", "not shared"],
)
def test_on_the_cpu_other_uses_of_volatile_memory_run(cpu, body, first):
    assert run(cpu, in_shared_memory(body), "k", range(32))[:3] == first


@pytest.mark.parametrize("trans", [False, True])
@pytest.mark.parametrize(
    "row_start, column, cause",
    [
        ([0, 1, 2], [0, 2**31 - 1], "a column outside"),
        ([0, 1, 2], [-(2**31), 64], "a column outside"),
        ([0, 2**31 - 1, 2], [0, 1], "row_start must rise"),
        ([-(2**30), 1, 2**30], [0, 1], "row_start must rise"),
    ],
)
def test_a_malformed_sparse_matrix_harms_nothing_else(gpu, row_start, column, cause, trans):
    arrays = [gpu.ones(2, "f32") for _ in range(9)]
    y = arrays.pop(4)
    graph = gpu.graph()
    for array in (*arrays, y):
        graph.fill(array, 1)
    graph.run().wait()
    starts, columns = gpu.array(row_start, "i32"), gpu.array(column, "i32")
    graph = gpu.graph()
    a = graph.bundle("a", row_start=starts, column=columns, value=arrays[0])
    graph.call("spmv", a=a, x=arrays[1], y=y, trans=trans)
    with pytest.raises(weft.JobFailed, match=cause):
        graph.run().wait()
    assert [array.numpy().tolist() for array in arrays] == [[1, 1]] * 8
    starts.set([0, 1, 2])
    columns.set([1, 1])
    graph.run().wait()
    assert y.numpy().tolist() == ([0, 2] if trans else [1, 1])


@pytest.fixture
def whole_gpu(start_daemon):
    daemon = start_daemon(backend="cuda")
    if daemon.stub().status().devices[0].memory_bytes < 24 << 30:
        pytest.skip("needs 24 GiB of device memory")
    with weft.connect(daemon.address) as connection:
        yield connection


def count_wrong(graph, array, expected):
    wrong = graph.data("wrong", "i64")
    body = f"wrong.combine({expected} ? 0 : 1);"
    graph.for_each(body, x=array.read(), wrong=wrong.reduce("sum"), over=array)
    graph.output(wrong)
    return graph.run().wait()[wrong]


@pytest.mark.gpu
def test_fills_copies_loops_and_scans_reach_past_32_bits(whole_gpu):
    n = 2**32 + 1001
    graph = whole_gpu.graph()
    x, y = graph.data("x", "uint8", n), graph.data("y", "uint8", n)
    graph.fill(x, 3)
    graph.for_each("x(i) -= 2;", x=x.update(), over=x)
    graph.copy(x, to=y)
    graph.call("scan", x=y, y=x)
    assert count_wrong(graph, x, "x(i) == (i + 1) % 256") == 0


@pytest.mark.gpu
def test_strided_copies_and_ranges_of_two_dimensions_reach_past_32_bits(whole_gpu):
    graph = whole_gpu.graph()
    shape = (65539, 65543)
    x, y = graph.data("x", "uint8", shape), graph.data("y", "uint8", shape, fill=7)
    graph.for_each("x(i, j) = (i + 3 * j) % 251;", x=x.write(), over=x)
    graph.copy(x[:, 1:], to=y[:, : shape[1] - 1])
    expected = f"x(i, j) == (j == {shape[1] - 1} ? 7 : (i + 3 * j + 3) % 251)"
    assert count_wrong(graph, y, expected) == 0


@pytest.mark.gpu
def test_potrf_factorises_a_matrix_of_more_than_2_to_the_31_elements(whole_gpu):
    graph = whole_gpu.graph()
    a = graph.data("a", "f32", (46400, 46400))
    graph.for_each("a(i, j) = min(i, j) + 1;", a=a.write(), over=a)
    graph.call("potrf", a=a)
    assert count_wrong(graph, a, "x(i, j) == (j <= i ? 1 : i + 1)") == 0
