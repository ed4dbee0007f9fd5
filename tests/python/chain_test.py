"""Chains and batches give what one launch a task gives, whatever their kernels get up to."""

import random

import numpy as np
import pytest

from weft import v1

N = 192
ALL_OFF = ["batch", "chain", "prune"]

# Each writes all of y, and most read what other threads and blocks wrote to x.
KERNELS = """
#define THREADS (blockDim.x * blockDim.y)
#define THREAD (threadIdx.y * blockDim.x + threadIdx.x)
#define BLOCK ((blockIdx.z * gridDim.y + blockIdx.y) * gridDim.x + blockIdx.x)
#define EACH(i) \\
  for (int i = BLOCK * THREADS + THREAD; i < 192; i += THREADS * gridDim.x * gridDim.y * gridDim.z)

__constant__ unsigned odd[4] = {3, 5, 7, 11};
__device__ __noinline__ unsigned scramble(unsigned x) { return x * odd[x % 4] + (x >> 9); }

__global__ void restricted(unsigned* __restrict__ y, const unsigned* __restrict__ x, unsigned c) {
  EACH(i) y[i] = x[191 - i] * 3 + __ldg(x + (i + 70) % 192) * 2 + c;
}
__global__ void calls(unsigned* y, const unsigned* x, unsigned c) {
  assert(x != y);
  EACH(i) y[i] = scramble(x[(i * 5 + c) % 192]) + x[i] + blockIdx.y + 7 * gridDim.z;
}
__global__ void rounds(unsigned* y, const unsigned* x, unsigned c) {
  EACH(i) {
    const float a = x[i] % 9973 * 0.37f, b = x[191 - i] % 991 * 1.01f, p = a * b;
    y[i] = x[i] + __float_as_uint(p + c) + __float_as_uint(p - a * a + sinf(b));
  }
}
__global__ void returns_early(unsigned* y, const unsigned* x, unsigned c) {
  if (THREAD % 3 != 0 || BLOCK != 0) return;
  for (int i = THREAD / 3; i < 192; i += (THREADS + 2) / 3) y[i] = x[(i + 1) % 192] + c;
}
__global__ void shares(unsigned* y, const unsigned* x, unsigned c) {
  __shared__ unsigned all[192];
  extern __shared__ unsigned first[];
  for (int i = THREAD; i < 192; i += THREADS) all[i] = x[i];
  if (THREAD == THREADS - 1) first[0] = x[0] + c;
  __syncthreads();
  EACH(i) y[i] = all[191 - i] + 2 * first[0];
}
__global__ void leaves_a_barrier(unsigned* y, const unsigned* x, unsigned c) {
  __shared__ unsigned all[192];
  if (THREAD >= 32) return;
  for (int i = THREAD; i < 192; i += 32) all[i] = x[i];
  __syncthreads();
  if (BLOCK == 0) for (int i = THREAD; i < 192; i += 32) y[i] = all[191 - i] + c;
}
"""
LOOPING = ["restricted", "calls", "rounds", "returns_early", "shares"]


def operand(data, tile, access, **more):
    return v1.Operand(data=v1.DataRef(name=data, tile=tile), access=access, **more)


def launch(name, target, source, grid=(1,), block=(64,)):
    arguments = [
        v1.Argument(operand=operand("a", [target], "WRITE")),
        v1.Argument(operand=operand("a", [source], "READ")),
        v1.Argument(parameter="c"),
    ]
    kernel = v1.Kernel(name=name, grid=grid, block=block, shared_bytes=4, arguments=arguments)
    return v1.Task(kernel=kernel, place="device:0")


def ring(width, tasks, **fields):
    """A graph over two rows of `width` tiles."""
    values = np.random.default_rng(0).integers(2**32, size=2 * width * N, dtype=np.uint32)
    layout = v1.Layout(dtype="U32", shape=[values.size], tile=[N])
    return v1.Graph(
        modules=[v1.Module(source=KERNELS)],
        parameters=[v1.Parameter(name="c", dtype="U32", value=v1.Scalar(integer=1))],
        data=[v1.Data(name="a", layout=layout, values=values.tobytes())],
        tasks=tasks,
        outputs=["a"],
        **fields,
    )


def levels(dice, names, width, steps, **shape):
    tasks = []
    for step in range(steps):
        source, target = step % 2 * width, (step + 1) % 2 * width
        for column, read in enumerate(dice.sample(range(width), width)):
            tasks.append(launch(dice.choice(names), target + column, source + read, **shape))
    return tasks


def launches_if_right(stub, graph):
    """Runs it with several parameters, and returns how many launches its plan has."""
    graph_id = stub.register(graph)
    for c in (1, 77, 77, 5):
        parameters = {"c": v1.Scalar(integer=c)}
        plain = stub.run(graph_id, parameters=parameters, disabled_passes=ALL_OFF).ok()
        merged = stub.run(graph_id, parameters=parameters).ok()
        for name, value in plain.outputs.items():
            np.testing.assert_array_equal(merged.outputs[name], value)
    assert merged.stats.graphs_built == 0
    return merged.stats.launches


def test_a_long_chain_is_one_launch_and_gives_the_hosts_answer(daemon):
    graph = ring(1, levels(random.Random(0), ["restricted"], 1, 300))
    x = np.frombuffer(graph.data[0].values, np.uint32)[:N]
    for _ in range(300):
        x = x[::-1] * np.uint32(3) + np.roll(x, -70) * np.uint32(2) + np.uint32(1)

    job = daemon.stub().submit(graph).ok()

    assert job.stats.launches == 1
    np.testing.assert_array_equal(job.outputs["a"][:N], x)
    assert daemon.stub().submit(graph, disabled_passes=["chain"]).ok().stats.launches == 300


@pytest.mark.parametrize(
    ("width", "grid", "block", "launches"),
    [
        (1, (1,), (64,), 1),
        (1, (2, 2, 2), (5, 2), 1),
        (3, (1, 2), (33,), 1),
        (8, (1,), (256,), 1),
        (40, (1,), (64,), 120),
        (12, (3, 1, 2), (32,), 120),
    ],
)
def test_different_kernels_share_a_launch(daemon, width, grid, block, launches):
    tasks = levels(random.Random(width), LOOPING, width, 120, grid=grid, block=block)
    assert launches_if_right(daemon.stub(), ring(width, tasks)) == launches


def test_a_kernel_whose_threads_leave_a_barrier_still_ends(daemon):
    tasks = levels(random.Random(1), [*LOOPING, "leaves_a_barrier"], 2, 60)
    assert launches_if_right(daemon.stub(), ring(2, tasks)) < 60


@pytest.mark.parametrize("width", [1, 4, 16])
def test_chains_run_in_loops_and_from_the_device(daemon, backend, width):
    tasks = levels(random.Random(2), LOOPING, width, 20)
    loop = v1.Task(repeat=v1.Repeat(count=7, tasks=tasks))
    most = 1 if backend == "cpu" and width <= 8 else 20
    for graph in (ring(width, [loop]), ring(width, tasks, device_launch=True)):
        assert launches_if_right(daemon.stub(), graph) <= most


def test_dependent_loops_and_reductions_are_chained_too(daemon, backend):
    def step(number):
        body = "y(i) = x(191 - i) * 3 + c + total;" if number % 2 else "total.combine(x(i));"
        own = (
            [operand("a", [(number // 2 + 1) % 2], "WRITE", name="y"), operand("total", [], "READ")]
            if number % 2
            else [operand("total", [], "REDUCE", op="sum", reset=True)]
        )
        operands = [operand("a", [number // 2 % 2], "READ", name="x"), *own]
        loop = v1.ForEach(body=body, over=[v1.Range(end=N)], operands=operands)
        return v1.Task(for_each=loop, place="device:0")

    graph = ring(1, [step(number) for number in range(40)])
    graph.data.add(name="total", layout=v1.Layout(dtype="U32"))
    assert launches_if_right(daemon.stub(), graph) <= (21 if backend == "cpu" else 40)


def test_arguments_of_every_size_reach_a_chained_kernel(daemon):
    source = """
    struct Mixed { signed char c; unsigned char u; short h; float f; double d; };
    __global__ void add(double* y, Mixed m, short s, float f, bool b, int i, long long l,
                        Mixed late) {
      *y = *y / 2 + m.c + m.u + m.h + m.f + m.d + s + f + b + i + l + late.c + late.h + late.f;
    }"""

    def value(dtype, number):
        kind = {"F": "real", "B": "boolean"}.get(dtype[0], "integer")
        return v1.Argument(value=v1.Argument.Value(dtype=dtype, value=v1.Scalar(**{kind: number})))

    fields = [("I8", -3), ("U8", 200), ("I16", -999), ("F32", 0.5), ("F64", 0.25)]
    others = [("I16", -7), ("F32", 1.5), ("BOOL", True), ("I32", -70000), ("I64", -(2**35))]
    mixed = v1.Argument(struct_value=v1.Argument.Struct(fields=[value(*one) for one in fields]))
    target = v1.Argument(operand=operand("y", [], "UPDATE"))
    arguments = [target, mixed, *(value(*one) for one in others), mixed]
    task = v1.Task(kernel=v1.Kernel(name="add", grid=[1], block=[1], arguments=arguments))
    y = v1.Data(name="y", layout=v1.Layout(dtype="F64"), fill=v1.Scalar(real=0))
    graph = v1.Graph(modules=[v1.Module(source=source)], data=[y], tasks=[task] * 8, outputs=["y"])

    job = daemon.stub().submit(graph).ok()

    assert job.stats.launches == 1
    added = sum(number for _, number in fields + others) - 3 - 999 + 0.5
    assert job.outputs["y"] == added * (2 - 2**-7)


def test_a_failed_assert_in_a_chain_names_its_own_task(cpu_daemon):
    tasks = levels(random.Random(3), ["restricted"], 1, 10)
    tasks.insert(5, launch("fails", 0, 1))
    tasks[5].name = "the culprit"
    graph = ring(1, tasks)
    fails = "__global__ void fails(unsigned*, const unsigned*, unsigned c) { assert(c == 0); }"
    graph.modules[0].source += fails

    job = cpu_daemon.stub().submit(graph)

    assert job.state == "FAILED"
    assert 'task "the culprit": ' in job.error.message


def test_small_copies_and_fills_of_any_shape_are_batched(daemon):
    dice = random.Random(4)
    graph = v1.Graph()
    expected = {}
    for number in range(60):
        dtype, code = dice.choice([(np.uint8, "U8"), (np.int16, "I16"), (np.float64, "F64")])
        shape = (dice.randint(1, 40), dice.randint(1, 150))
        value = np.random.default_rng(number).integers(100, size=shape).astype(dtype)
        layout = v1.Layout(dtype=code, shape=shape)
        source, target = f"from{number}", f"to{number}"
        graph.data.add(name=source, layout=layout, values=value.tobytes())
        graph.data.add(name=target, layout=layout, fill=v1.Scalar(integer=number))
        graph.outputs.append(target)
        box = [sorted(dice.sample(range(extent + 1), 2)) for extent in shape]
        ranges = [v1.Range(begin=begin, end=end) for begin, end in box]
        part = v1.Slice(data=v1.DataRef(name=target), ranges=ranges)
        inside = tuple(slice(*ends) for ends in box)
        expected[target] = np.full(shape, number, dtype)
        task = graph.tasks.add(place="device:0")
        if number % 2:
            whole = {"from": v1.Slice(data=v1.DataRef(name=source), ranges=ranges), "to": part}
            task.copy.CopyFrom(v1.Copy(**whole))
            expected[target][inside] = value[inside]
        else:
            task.fill.CopyFrom(v1.Fill(target=part, value=v1.Scalar(integer=101)))
            expected[target][inside] = 101

    outputs = daemon.stub().submit(graph).ok().outputs

    for name, value in expected.items():
        np.testing.assert_array_equal(outputs[name], value, name)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_small_library_calls_are_batched_and_follow_their_bindings(daemon, dtype):
    stub, count, rng = daemon.stub(), 6, np.random.default_rng(5)
    shapes = {"a": (5, 7), "b": (3, 7), "c": (5, 3), "x": (5,), "y": (7,), "l": (3, 3), "r": (4, 3)}
    graph = v1.Graph()

    def bind(prefix):
        arrays = {}
        for letter, shape in shapes.items():
            for number in range(count):
                value = rng.random(shape) + (3 * np.eye(3) if letter == "l" else 0)
                arrays[f"{letter}{number}"] = value.astype(dtype)
        for name, value in arrays.items():
            stub.put(prefix + name, value)
        return arrays

    def call(name, number, data, **others):
        task = graph.tasks.add(place="device:0", call=v1.Call(name=name))
        for key, letter in data.items():
            task.call.arguments[key].data.name = f"{letter}{number}"
        for key, value in others.items():
            if isinstance(value, str):
                task.call.arguments[key].word = value
            else:
                kind = "boolean" if isinstance(value, bool) else "real"
                setattr(task.call.arguments[key].scalar, kind, value)

    runs = {prefix: bind(prefix) for prefix in ("first_", "second_")}
    for name in runs["first_"]:
        graph.data.add(name=name, stored=v1.DataHandle(name="first_" + name))
    for number in range(count):
        call("gemm", number, {"a": "a", "b": "b", "c": "c"}, alpha=2.0, beta=0.5, trans_b=True)
        call("gemv", number, {"a": "a", "x": "x", "y": "y"}, beta=1.0, trans=True)
        call("trsm", number, {"a": "l", "b": "r"}, side="right", uplo="lower")
    graph_id = stub.register(graph)

    for prefix, arrays in runs.items():
        bindings = {name: v1.DataHandle(name=prefix + name) for name in arrays}
        assert stub.run(graph_id, bindings=bindings).ok().stats.launches == 3
        for number in range(count):
            a, b, c, x, y, lower, r = (arrays[f"{letter}{number}"] for letter in shapes)
            solved = r @ np.linalg.inv(np.tril(lower))
            for letter, value in {"c": 2 * a @ b.T + c / 2, "y": a.T @ x + y, "r": solved}.items():
                np.testing.assert_allclose(stub.get(f"{prefix}{letter}{number}"), value, atol=1e-5)


def test_launches_that_touch_little_of_a_large_array_are_chained(gpu):
    n, graph = 1000, gpu.graph()
    u = gpu.ones((n, 128), "f32")
    graph.module(
        source="""__global__ void sweep(float* u, int row) {
                    u[row * 128 + threadIdx.x] += u[(row - 1) * 128 + threadIdx.x];
                  }"""
    )
    for row in range(1, n):
        graph.kernel("sweep", [u, row], grid=1, block=128)
    assert graph.run().wait().stats.launches == 1
    assert u[:, 5].numpy().tolist() == list(range(1, n + 1))
