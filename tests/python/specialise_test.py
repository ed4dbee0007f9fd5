"""The passes that make kernels for one plan: specialise, reshape, overlap, merge and tile."""

import time

import numpy as np
import pytest

import weft

PASSES = ["specialise", "reshape", "overlap", "merge", "tile"]
KERNELS = r"""
#define THREAD const int i = blockIdx.x * blockDim.x + threadIdx.x; if (i >= n) return
__global__ void grow(unsigned* x, int n, int by) { THREAD; x[i] = 3 * x[i] + by; }
__global__ void reverse(unsigned* y, const unsigned* x, int n) { THREAD; y[i] = x[n - 1 - i] + i; }
__global__ void gather(unsigned* y, const unsigned* x, const int* from, int n) {
  THREAD;
  y[i] += x[from[i]];
}
__global__ void smooth(unsigned* y, const unsigned* x, int n) {
  const int j = blockIdx.x * blockDim.x + threadIdx.x, i = blockIdx.y * blockDim.y + threadIdx.y;
  if (i < n && j < n) y[i * n + j] = x[(i + 1) % n * n + j] + 3 * x[i * n + (j + n - 1) % n];
}
__global__ void add_first(unsigned* x) {
  __shared__ unsigned first;
  if (threadIdx.x == 0) first = x[blockIdx.x * blockDim.x];
  __syncthreads();
  x[blockIdx.x * blockDim.x + threadIdx.x] += first;
}
__global__ void product(float* c, const float* a, const float* b, int n) {
  const int j = blockIdx.x * blockDim.x + threadIdx.x, i = blockIdx.y * blockDim.y + threadIdx.y;
  if (i >= n || j >= n) return;
  for (int k = 0; k < n; ++k) c[i * n + j] += a[i * n + k] * b[k * n + j];
}
__global__ void waves(double* y, const float* x, int n) {
  THREAD;
  float table[9];
  for (int k = 0; k < 9; ++k) table[k] = sinf(x[i] * k * 1e6f);
  y[i] = pow(x[i] + 1.0, 1.7) + table[int(x[i] * 9)] + __half2float(__hmul(x[i], x[i]));
  if (i == 3) printf("%d of %d\n", i, n);
}
__global__ void take_turns(unsigned* x) { while (atomicAdd(x, 0) < blockIdx.x) {} atomicAdd(x, 1); }
__global__ void keep(unsigned long long* y, const unsigned* x) { *y = (unsigned long long)x; }
"""


@pytest.fixture(scope="module")
def daemon(start_module_daemon, backend):
    daemon = start_module_daemon("--specialise", "always", backend=backend)
    yield daemon
    assert "not_specialised" not in daemon.log()


def new_graph(gpu):
    graph = gpu.graph()
    graph.module(source="#include <cuda_fp16.h>\n" + KERNELS)
    return graph


def over(n, block=64):
    return {"grid": -(-n // block), "block": block}


def counting(*shape):
    return np.arange(np.prod(shape), dtype="u4").reshape(shape)


def notes(graph, name, **options):
    lines = (line.strip() for line in graph.explain(**options).splitlines())
    return "\n".join(line for line in lines if line.startswith(f"{name}:"))


def in_threads(graph):
    n, expected = 100_003, counting(100_003)
    x = graph.data("x", values=expected)
    for by in range(40):
        graph.kernel("grow", [x, n, by * by], **over(n))
        expected = 3 * expected + by * by
    return expected


def in_blocks(graph):
    expected = counting(700, 64)
    x = graph.data("x", values=expected)
    for _ in range(6):
        graph.kernel("add_first", [x], grid=700, block=64)
        graph.kernel("grow", [x, expected.size, 1], grid=700, block=64)
        expected = 3 * (expected + expected[:, :1]) + 1
    return expected


def in_one_block(graph):
    n, expected = 300, counting(300)
    x, y = graph.data("x", values=expected), graph.data("y", "u32", n)
    for _ in range(20):
        graph.kernel("reverse", [y, x, n], **over(n))
        graph.copy(y, x)
        expected = expected[::-1] + counting(n)
    return expected


def in_tiles(graph, passes=21):
    n, expected = 130, counting(130, 130)
    x, y = graph.data("x", values=expected), graph.data("y", "u32", (n, n))
    with graph.repeat(passes):
        graph.kernel("smooth", [y, x, n], grid=(9, 9), block=(16, 16))
        graph.copy(y, x)
    for _ in range(passes):
        expected = np.roll(expected, -1, 0) + 3 * np.roll(expected, 1, 1)
    return expected


@pytest.mark.parametrize(
    ("write", "name", "note"),
    [
        (in_threads, "merge", "steps that meet only within a thread"),
        (in_blocks, "merge", "12 steps that meet only within a block as 1 launch"),
        (in_one_block, "merge", "41 small steps as 1 launch of one block"),
        (in_tiles, "tile", "runs 43 steps as"),
    ],
)
def test_launches_merge_and_each_pass_can_be_switched_off(gpu, write, name, note):
    graph = new_graph(gpu)
    expected = write(graph)
    assert note in notes(graph, name)
    assert notes(graph, "specialise")
    assert notes(graph, "overlap")
    launches = {}
    for no_pass in ["", *PASSES, "merge tile"]:
        result = graph.run(outputs=["x"], no_pass=no_pass.split()).wait()
        np.testing.assert_array_equal(result["x"], expected, no_pass)
        assert (result.stats.specialised_kernels == 0) == (no_pass == "specialise")
        assert not any(notes(graph, one, no_pass=[one]) for one in no_pass.split())
        launches[no_pass] = result.stats.launches
    assert launches[""] < launches["merge tile"] / 3


def test_the_names_of_batch_and_chain_switch_merge_off(gpu):
    graph = new_graph(gpu)
    in_threads(graph)
    assert not notes(graph, "merge", no_pass=["batch"])
    assert not notes(graph, "merge", no_pass=["chain"])


def grown(passes):
    factor = pow(3, passes, 2**33)
    return counting(100) * np.uint32(factor % 2**32) + np.uint32(factor // 2)


def test_a_loop_too_long_to_write_out_runs_many_passes_a_body(gpu):
    passes, graph = 20_011, new_graph(gpu)
    x = graph.data("x", values=counting(100))
    with graph.repeat(passes):
        graph.kernel("grow", [x, 100, 1], **over(100))
    np.testing.assert_array_equal(graph.run(outputs=[x]).wait()[x], grown(passes))
    assert "as 2 launches" in notes(graph, "merge")


def test_such_a_loop_is_suspended_and_resumed_at_the_right_pass(gpu, backend):
    # What is left after a resume runs a pass at a time, which is slow on a GPU.
    passes = 10_000_001 if backend == "cpu" else 1_000_001
    graph, x = new_graph(gpu), gpu.array(counting(100))
    graph.signal("begun")
    with graph.repeat(passes):
        graph.kernel("grow", [x, 100, 1], **over(100))
    graph.await_("end")
    job = graph.run(detached=True)
    gpu.await_("begun")
    time.sleep(0.002)
    job.suspend()
    job.resume()
    gpu.signal("end")
    job.wait()
    np.testing.assert_array_equal(x.numpy(), grown(passes))


@pytest.mark.parametrize("n", [37, 300])
def test_an_accumulator_in_memory_keeps_its_order(gpu, n):
    graph = new_graph(gpu)
    a, b, c = (
        graph.data(name, values=np.random.default_rng(n).random((n, n), "f4")) for name in "abc"
    )
    graph.kernel("product", [c, a, b, n], grid=(-(-n // 5), n), block=(5, 1))
    assert notes(graph, "reshape")
    plain = graph.run(outputs=[c], no_pass=["specialise"]).wait()
    np.testing.assert_array_equal(graph.run(outputs=[c]).wait()[c], plain[c])


def test_operands_that_are_the_same_data_stay_so(gpu):
    graph, n = new_graph(gpu), 40
    x = graph.data("x", values=counting(2 * n))
    graph.kernel("reverse", [x[n:], x[:n], n], **over(n))
    graph.kernel("reverse", [x[:n], x[n:], n], **over(n))
    result = graph.run(outputs=[x]).wait()
    assert result.stats.specialised_kernels > 0
    assert result[x].tolist() == [n - 1 + i for i in range(n)] + [n - 1] * n


def test_calls_tables_local_arrays_and_printing_are_kept(gpu, capfd):
    graph, n = new_graph(gpu), 500
    y = graph.data("y", "f64", n)
    graph.kernel(
        "waves", [y, graph.data("x", values=np.random.default_rng(0).random(n, "f4")), n], **over(n)
    )
    plain, result = (graph.run(outputs=[y], no_pass=off).wait() for off in (["specialise"], []))
    assert result.stats.specialised_kernels == 1
    np.testing.assert_array_equal(result[y], plain[y])
    assert "".join(capfd.readouterr()).count("3 of 500") == 2


def test_a_bad_index_in_a_merged_launch_names_its_task(gpu):
    graph, n = new_graph(gpu), 100
    x, y = (graph.data(name, values=counting(n)) for name in "xy")
    for step in range(12):
        places = np.arange(n, dtype="i4") + (step == 7)
        graph.kernel(
            "gather",
            [y, x, graph.data(f"from{step}", values=places), n],
            **over(n),
            name=f"step{step}",
        )
    assert "as 1 launch" in notes(graph, "merge")
    with pytest.raises(weft.Error, match=r'task "step7" reads element 100 of "x"'):
        graph.run(outputs=[y]).wait()


def test_parameters_and_other_arrays_need_no_new_kernels(gpu):
    graph, n = new_graph(gpu), 1000
    x, by = graph.data("x", "u32", n), graph.param("by", dtype="i32")
    with graph.repeat(3):
        graph.kernel("grow", [x, n, by], **over(n))
    for number in range(3):
        array = gpu.array(counting(n))
        result = graph.run({"by": number}, bind={"x": array}).wait()
        assert (result.stats.launches, result.stats.specialised_kernels) == (1, 1)
        np.testing.assert_array_equal(array.numpy(), 27 * counting(n) + 13 * number)


def test_code_that_could_tell_is_left_alone(gpu):
    graph = new_graph(gpu)
    x, y = graph.data("x", "u32", fill=0), graph.data("y", "u64")
    graph.kernel("take_turns", [x], grid=1, block=1)
    graph.kernel("keep", [y, x], grid=1, block=1)
    assert "talk through memory" in notes(graph, "specialise")
    assert "pointers can't be followed" in notes(graph, "specialise")
    assert graph.run().wait().stats.specialised_kernels == 0


def test_a_job_that_runs_again_is_tuned_on_a_gpu_and_only_there(start_daemon, backend):
    daemon = start_daemon(backend=backend, cold=True)
    for cache in ("cold", "warm"):
        with weft.connect(daemon.address) as gpu:
            graph = new_graph(gpu)
            expected, deadline, runs = in_tiles(graph), time.monotonic() + 120, []
            while not runs or runs[-1].tuning:
                result = graph.run(outputs=["x"]).wait()
                np.testing.assert_array_equal(result["x"], expected)
                runs.append(result.stats)
                assert time.monotonic() < deadline
        if cache == "cold":
            assert runs[0].specialised_kernels == 0
        else:
            assert len(runs) == 1
            assert (runs[0].specialised_kernels > 0) == (backend == "cuda")
        timed = sum(run.tuning and run.specialised_kernels > 0 for run in runs)
        assert (timed > 0) == (backend == "cuda" and cache == "cold")
        daemon.stop()
        daemon.start()


def test_a_long_job_is_specialised_before_its_only_run(start_daemon, backend):
    if backend != "cuda":
        pytest.skip("only a GPU specialises by default")
    with weft.connect(start_daemon(backend=backend, cold=True).address) as gpu:
        graph, passes = new_graph(gpu), 4_000_001
        x = graph.data("x", "u32", 64, fill=1)
        with graph.repeat(passes):
            graph.kernel("grow", [x, 64, 0], **over(64))
        result = graph.run(outputs=[x]).wait()
    assert result.stats.specialised_kernels > 0
    np.testing.assert_array_equal(result[x], pow(3, passes, 2**32))
