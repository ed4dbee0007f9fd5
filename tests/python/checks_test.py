"""An index that only the run shows to be bad fails its job by name, and harms nothing else."""

import itertools
import random

import numpy as np
import pytest
from support import children

import weft

KERNELS = """
#define I (blockIdx.x * blockDim.x + threadIdx.x)
__global__ void gather(int* y, const int* x, const int* at) { y[I] = x[at[I]]; }
__global__ void scatter(int* y, const int* x, const int* at) { y[at[I]] = x[I]; }
__global__ void count(int* y, const int* x, const int* at) { atomicAdd(y + at[I], x[I]); }
__global__ void wide(int* y, const int* x, const int* at) {
  const int2 pair = reinterpret_cast<const int2*>(x)[at[I] / 2];
  y[I] = max(pair.x, pair.y);
}
__device__ __noinline__ void put(int* to, int value, int depth) {
  if (depth > 0) put(to, value, depth - 1), __threadfence(); else *to = value;
}
__global__ void called(int* y, const int* x, const int* at) { put(y + at[I], x[I], I); }
__global__ void tabled(int* y, const int* x, const int* at) {
  const int* tables[] = {x, at, x, at, x};
  y[I] = tables[2 * (x[I] % 3)][at[I]];
}
__global__ void either(int* y, const int* x, const int* at) {
  __shared__ int near[4];
  near[I] = x[I];
  __syncthreads();
  const int* volatile from = I % 2 ? x + at[I] : near + at[I];
  y[I] = *from;
}
struct Both { int* y; const int* x; };
__global__ void bundled(Both both, const int* at) { both.y[I] = both.x[at[I]]; }
__global__ void search(int* y, const int* x, const int* at) {
  int k = 0;
  while (x[k] != at[I] + 10) ++k;
  y[I] = x[k];
}
__global__ void if_asked(int* y, const int* asked) { if (*asked) y[I] = 1; }
"""
X = [10, 11, 12, 13]


def launch(gpu, name, y, x, at):
    graph = gpu.graph()
    graph.module(source=KERNELS)
    y, x = (graph.data(label, copy_of=array) for label, array in (("y", y), ("x", x)))
    at = graph.data("at", values=np.array(at, "i4"))
    args = [(y, x), at] if name == "bundled" else [y, x, at]
    graph.kernel(name, args=args, grid=1, block=4, name=name)
    return graph.run(outputs=[y]).wait()[y].tolist()


@pytest.mark.parametrize(
    "kernel, expected, problem",
    [
        ("gather", X[::-1], 'reads element {} of "x"'),
        ("scatter", X[::-1], 'writes element {} of "y"'),
        ("count", X[::-1], 'writes element {} of "y"'),
        ("wide", [13, 13, 11, 11], 'reads element {} of "x"'),
        ("called", X[::-1], 'writes element {} of "y"'),
        ("tabled", X[::-1], 'reads element {} of "x"'),
        ("either", X[::-1], 'reads element {} of "x"'),
        ("bundled", X[::-1], 'reads element {} of "x"'),
        ("search", X[::-1], 'reads element 4 of "x"'),
    ],
)
def test_a_kernel_gives_its_answer_or_names_the_bad_index(daemon, gpu, kernel, expected, problem):
    x, y = gpu.array(X, "i32"), gpu.zeros(4, "i32")
    assert launch(gpu, kernel, y, x, [3, 2, 1, 0]) == expected
    processes = children(daemon.pid)
    for bad in (4, -2):
        with pytest.raises(weft.JobFailed, match=f'"{kernel}" {problem.format(bad)}'):
            launch(gpu, kernel, y, x, [3, bad, 1, 0])
    assert launch(gpu, kernel, y, x, [3, 2, 1, 0]) == expected
    assert processes.keys() <= children(daemon.pid).keys()


@pytest.mark.parametrize(
    "body, problem",
    [
        ("y(i) = m(0, at(i));", 'reads index 3 in dimension 1 of "m", but .* extent 3'),
        ("m(at(i) - 4, i) = 1;", 'writes index -[14] in dimension 0 of "m"'),
        ("y(i) = m.data()[2 * at(i)];", 'reads element 6 of "m", but that has 6'),
        ("bins.combine(1, at(i), 1);", 'writes index 3 in dimension 1 of "bins"'),
        ("bins.combine(2 * at(i), 1);", 'writes element 6 of "bins"'),
    ],
)
def test_a_body_is_checked_in_each_dimension(gpu, body, problem):
    graph = gpu.graph()
    at = graph.data("at", values=np.array([0, 3], "i4"))
    y, m = graph.data("y", "i32", 2), graph.data("m", "i32", (2, 3), fill=1)
    bins = graph.data("bins", like=m)
    graph.for_each(body, bins=bins.reduce("sum"), over=at)
    with pytest.raises(weft.JobFailed, match=problem):
        graph.run(outputs=[m, bins, y][: 2 + body.startswith("y")]).wait()


def test_only_the_data_that_the_failed_job_writes_is_lost(gpu):
    arrays = [gpu.array(np.full(64, 7, "i4")) for _ in range(8)]
    y, at = arrays.pop(4), gpu.array(np.arange(-4096, 4096, dtype="i4"))
    graph = gpu.graph()
    graph.for_each("y(at(i)) = 1;", y=y, at=at, over=at)
    failing = graph.run()
    later = gpu.graph()
    later.for_each("z(i) = y(i);", y=y, z=arrays[0], over=y)
    behind = later.run()
    with pytest.raises(weft.JobFailed, match="writes element"):
        failing.wait()
    with pytest.raises(weft.Error, match="half written"):
        behind.wait()
    assert all((array.numpy() == 7).all() for array in arrays)


@pytest.mark.parametrize("emits", [False, True])
def test_a_loop_stops_soon_after_a_failed_check_and_emits_no_junk(gpu, emits):
    graph = gpu.graph()
    graph.data("x", values=np.arange(1, 6, dtype="i4"))
    t = graph.data("t", "i32", fill=0)
    with graph.repeat(10**12, index="step"):
        graph.for_each("t = x(step);")
        if emits:
            graph.emit(t)
    job, seen = graph.run(), []
    with pytest.raises(weft.JobFailed, match='reads element 5 of "x"'):
        seen.extend(int(emitted.value) for emitted in job.emits())
        job.wait()
    assert seen == [1, 2, 3, 4, 5] * emits


def test_a_store_to_frozen_data_fails_the_job_only_if_it_happens(gpu):
    y = gpu.array([7, 7, 7, 7], "i32")
    y.freeze()
    for how in (y, y.read()):
        graph = gpu.graph()
        graph.module(source=KERNELS)
        asked = graph.data("asked", "i32", 1)
        graph.kernel("if_asked", args=[how, asked], grid=1, block=4)
        graph.run(inputs={asked: [0]}).wait()
        with pytest.raises(weft.JobFailed, match="which is frozen"):
            graph.run(inputs={asked: [1]}).wait()
    graph = gpu.graph()
    graph.for_each("if (y(i) > limit) y(i) = 0;", y=y, limit=graph.param("limit", 9), over=y)
    graph.run().wait()
    with pytest.raises(weft.JobFailed, match="which is frozen"):
        graph.run({"limit": 1}).wait()
    assert y.numpy().tolist() == [7, 7, 7, 7]


def test_a_modules_variables_last_whether_or_not_its_kernel_needs_checks(gpu):
    source = """__device__ int calls;
        __global__ void step(int* y, const int* at, int indirect) {
          y[indirect ? *at : 0] = ++calls;
        }"""
    y, at, seen = gpu.zeros(1, "i32"), gpu.zeros(1, "i32"), []
    for indirect in (0, 1, 0):
        graph = gpu.graph()
        graph.module(source=source)
        graph.kernel("step", args=[y, at, indirect], grid=1, block=1, place="device:0")
        assert ("checked as it runs" in graph.explain()) == bool(indirect)
        graph.run().wait()
        seen.append(y.numpy()[0])
    assert seen == [1, 2, 3]


def test_an_unchecked_module_runs_as_declared(gpu):
    x, y, at = gpu.array(X, "i32"), gpu.zeros(4, "i32"), gpu.array([3, 2, 1, 0], "i32")

    def graph_with(*args):
        graph = gpu.graph()
        graph.module(source=KERNELS, unchecked=True)
        graph.kernel("gather", args=args, grid=1, block=2)
        return graph

    with pytest.raises(weft.InvalidArgument, match="gives no access"):
        graph_with(y, x, at).run().wait()
    graph = graph_with(y.write(), x.read(), at.read())
    assert "is opaque" in graph.explain()
    graph.run().wait()
    assert y.numpy().tolist() == [13, 12, 0, 0]


# Each is C++ and Python alike, for numbers that aren't negative.
INDICES = ["i", "i + p", "n - 1 - i", "2 * i", "i % 3 + p", "at(i)", "at(i) + p", "i * i", "i - p"]
GUARDS = ["1", "i < n", "i > 0", "at(i) < n", "i % 2"]


@pytest.mark.parametrize("seed", range(3))
def test_a_planted_mistake_gives_the_right_answer_or_an_error(gpu, seed):
    dice, outcomes = random.Random(seed), set()
    for as_kernel, _ in itertools.product([False, True], range(3)):
        guard, source, target = dice.choice(GUARDS), dice.choice(INDICES), dice.choice(INDICES)
        statement = f"if ({guard}) y({target}) += x({source});"
        kernel = f"""#define at(i) at[i]
            #define x(i) x[i]
            __global__ void k(long long* y, long long* x, long long* at, int n, int p) {{
              const int i = threadIdx.x;
              if ({guard}) atomicAdd((unsigned long long*)y + ({target}), x({source}));
            }}"""
        for _ in range(12):
            n, count, p = dice.randint(8, 40), dice.randint(1, 12), dice.randint(0, 2)
            at = [dice.randint(0, n) for _ in range(count)]
            expected, names = [5] * n, {"n": n, "p": p, "at": at.__getitem__}
            for names["i"] in range(count):
                if expected and eval(guard, names):
                    j, k = eval(target, names), eval(source, names)
                    if not (0 <= j < n and 0 <= k < n):
                        expected = None
                    else:
                        expected[j] += k + 1
            graph = gpu.graph()
            y, x = graph.data("y", "i64", n, fill=5), graph.data("x", values=np.arange(1, n + 1))
            at = graph.data("at", values=at)
            declared = dice.choice([y, y.write(), y.update(), y.read() if as_kernel else y])
            value = graph.param("p", p) if dice.random() < 0.3 else p
            if as_kernel:
                graph.module(source=kernel)
                graph.kernel("k", args=[declared, x, at, n, value], grid=1, block=count)
            else:
                graph.for_each(statement, y=declared, n=n, p=value, over=count)
            outcomes.add(expected is None)
            if expected is None:
                with pytest.raises(weft.Error, match=r"(reads|writes) element"):
                    graph.run(outputs=[y]).wait()
            else:
                assert graph.run(outputs=[y]).wait()[y].tolist() == expected, statement
    assert outcomes == {False, True}


@pytest.mark.parametrize("kind", ["kernel", "body", "loop"])
def test_each_runs_parameters_decide_whether_it_is_checked(gpu, kind):
    graph = gpu.graph()
    x = graph.data("x", values=np.arange(1, 5, dtype="i4"))
    total, n = graph.data("total", "i32", fill=0), graph.param("n", 4)
    if kind == "kernel":
        graph.module(
            source="__global__ void add(int* total, const int* x, int n) "
            "{ for (int k = 0; k < n; ++k) *total += x[k]; }"
        )
        graph.kernel("add", args=[total, x, n], grid=1, block=1)
    elif kind == "body":
        graph.for_each("for (int k = 0; k < n; ++k) total += x(k);", n=n)
    else:
        with graph.repeat(n, index="k"):
            graph.for_each("total += x(k);")
    for count in (4, 5, 2, 400, 4, 0):
        job = graph.run({"n": count}, outputs=[total])
        if count <= 4:
            assert job.wait()[total] == count * (count + 1) // 2
        else:
            with pytest.raises(weft.JobFailed, match='reads element 4 of "x"'):
                job.wait()
