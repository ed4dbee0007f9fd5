"""The fuse pass gives the bits of the job without it, and the answers of NumPy."""

import json
import random

import numpy as np
import pytest

OFF = ("--no-pass", "fuse")
# Otherwise launches that aren't fused may be merged in other ways.
ALONE = ("--no-pass", "batch", "--no-pass", "chain")


def run(daemon, job, *flags):
    """The outputs, exactly, and the number of launches."""
    text = job if isinstance(job, str) else json.dumps(job)
    out = daemon.directory / "out"
    done = daemon.run_job(text, "--out", out, *ALONE, *flags)
    return {name: np.load(out / f"{name}.npy") for name in done.outputs}, done.stats["launches"]


def fused(daemon, job, *flags):
    outputs, launches = run(daemon, job, *flags)
    expected, _ = run(daemon, job, *OFF, *flags)
    for name, value in expected.items():
        assert outputs[name].tobytes() == value.tobytes(), name
    return outputs, launches


PIPELINE = """
sizes: {n: 1000, first: 0}
params: {a: {dtype: f32, value: 1.1}}
data:
  x: {dtype: f32, shape: [n], fill: 0}
  t: {like: x}
  u: {like: x}
  y: {dtype: f32, shape: [n], fill: 0}
  total: {dtype: f32}
  norm: {dtype: f32}
tasks:
  - {for_each: "x(i) = weft::uniform(1, i) - 0.5;", over: x, write: [x]}
  - {for_each: "t(i) = a * x(i);", over: [[first, n]], read: [x], write: [t]}
  - {for_each: "u(i) = t(i) + x(i);", over: [[first, n]], read: [t, x], write: [u]}
  - {for_each: "if (u(i) < 0) return; y(i) = u(i) * u(i);", over: [[first, n]],
     read: [u], update: [y]}
  - {for_each: "total.combine(y(i));", over: [[first, n]], read: [y], reduce: {total: sum}}
  - {for_each: "norm = sqrtf(total);", read: [total], write: [norm]}
outputs: [x, y, norm]
"""


# One block, several, whole tiles with a remainder, and tiles that aren't aligned for vectors.
@pytest.mark.parametrize(("n", "first"), [(7, 0), (1000, 0), (300_001, 0), (1_200_007, 3)])
def test_a_pipeline_its_sum_and_a_scalar_task_are_one_launch(daemon, n, first):
    outputs, launches = fused(daemon, PIPELINE, "--param", f"n={n}", "--param", f"first={first}")
    x = outputs["x"]
    u = np.float32(1.1) * x + x  # Rounded twice, which an FMA would not be.
    y = np.where((u < 0) | (np.arange(n) < first), 0, u * u)
    assert launches == (1 if first == 0 else 2)
    np.testing.assert_array_equal(outputs["y"], y)
    assert outputs["norm"] == pytest.approx(np.sqrt(y.sum(dtype="f8")), rel=1e-5)


def test_a_new_size_compiles_nothing(daemon):
    daemon.run_job(PIPELINE).ok()
    for n in (0, 1, 2_000_000):
        out = ("--out", daemon.directory / "out")
        assert daemon.run_job(PIPELINE, "--param", f"n={n}", *out).stats["kernels_compiled"] == 0


def test_temporaries_need_no_memory_even_in_a_loop(start_daemon, backend):
    job = """
    data:
      t: {dtype: i64, shape: [4000000]}
      u: {like: t}
      total: {dtype: i64}
    tasks:
      - repeat: 2
        tasks:
          - {for_each: "t(i) = i;", over: t, write: [t]}
          - {for_each: "u(i) = 2 * t(i);", over: t, read: [t], write: [u]}
          - {for_each: "total.combine(u(i));", over: t, read: [u], reduce: {total: sum}}
    outputs: [total]
    """
    small = start_daemon("--device-memory", "8MiB", backend=backend)
    assert small.run_job(job).outputs == {"total": 2 * 4_000_000 * 3_999_999}
    assert "bytes at once" in small.run_job(job, *OFF).last["error"]


@pytest.mark.parametrize("rows", [5, 700])
# The remainder of an int may be negative, so that task is checked, and runs by itself.
@pytest.mark.parametrize("index, expected_launches", [("unsigned", 1), ("int", 2)])
def test_a_part_of_arrays_of_several_shapes_and_types_is_fused(
    daemon, rows, index, expected_launches
):
    job = f"""
    data:
      b: {{dtype: u8, shape: [{rows}, 510], fill: 9}}
      h: {{dtype: f16, shape: [{rows}, 503], fill: 1}}
      bins: {{dtype: i32, shape: [3]}}
    tasks:
      - {{for_each: "b(i, j) = i + 3 * j;", over: &part [[1, {rows}], [2, 503]], update: [b]}}
      - {{for_each: "h(i, j) += b(i, j) % 5;", over: *part, read: [b], update: [h]}}
      - {{for_each: "bins.combine({index}(h(i, j)) % 3, 1);", over: *part,
          read: [h], reduce: {{bins: sum}}}}
    outputs: [b, h, bins]
    """
    outputs, launches = fused(daemon, job)
    i, j = np.ogrid[1:rows, 2:503]
    b = np.full((rows, 510), 9, "u1")
    b[1:, 2:503] = (i + 3 * j) % 256
    h = np.ones((rows, 503), "f2")
    h[1:, 2:] += b[1:, 2:503] % 5
    assert launches == expected_launches
    np.testing.assert_array_equal(outputs["b"], b)
    np.testing.assert_array_equal(outputs["h"], h)
    np.testing.assert_array_equal(outputs["bins"], np.bincount(h[1:, 2:].astype(int).ravel() % 3))


def test_tasks_that_reach_a_neighbour_by_any_means_see_all_of_the_task_before(daemon):
    ways = [
        "y(i) = t(i + 1);",
        "y(i) = (&t(i))[1];",
        "y(i) = t.data()[i + 1];",
        "long long next = i + 1; { long long i = next; y(i - 1) = t(i); }",
        "y(i) = after(t(i));",
        "y(i) = NEXT(t);",
        "y(i) = [&](long long i) { return t(i); }(i + 1);",
    ]
    module = "__device__ int after(const int& v) { return (&v)[1]; }\n#define NEXT(a) a(i + 1)"
    job = {"modules": [{"source": module}], "data": {}, "tasks": [], "outputs": []}
    for number, way in enumerate(ways):
        t, y = f"t{number}", f"y{number}"
        job["data"] |= {name: {"dtype": "i32", "shape": [2001], "fill": 0} for name in (t, y)}
        job["tasks"] += [
            {"for_each": "t(i) = i;", "over": [2000], "update": {"t": t}},
            {"for_each": way, "over": [2000], "read": {"t": t}, "update": {"y": y}},
        ]
        job["outputs"].append(y)
    for way, y in zip(ways, run(daemon, job)[0].values(), strict=True):
        assert y.tolist() == [*range(1, 2000), 0, 0], way


def test_names_that_are_bound_to_the_same_data_are_not_fused(daemon):
    job = """
    data: {p: {stored: ring}, q: {stored: OTHER}, y: {like: p}}
    tasks:
      - {for_each: "p(i) = i; y(i) = 0;", over: p, write: [p, y]}
      - {for_each: "y(i) += q((i + 1) % 5000);", over: p, read: [q], update: [y]}
    outputs: [y]
    """
    for name in ("ring", "other"):
        daemon.stub().put(name, np.full(5000, 7, "i4"))
    outputs, launches = run(daemon, job.replace("OTHER", "other"))
    assert (launches, set(outputs["y"])) == (1, {7})
    outputs, launches = run(daemon, job.replace("OTHER", "ring"))
    assert (launches, outputs["y"].tolist()) == (2, [*range(1, 5000), 0])


@pytest.mark.parametrize("n", [10, 400_000])
def test_a_range_may_go_beyond_an_array_that_the_body_guards(daemon, n):
    job = f"""
    data: {{t: {{dtype: i32, shape: [5], fill: 0}}, y: {{dtype: i32, shape: [{n}]}}}}
    tasks:
      - {{for_each: "if (i < 5) t(i) += i;", over: y, update: [t]}}
      - {{for_each: "y(i) = i < 5 ? t(i) : -1;", over: y, read: [t], write: [y]}}
    outputs: [y]
    """
    assert run(daemon, job)[0]["y"].tolist() == [0, 1, 2, 3, 4] + [-1] * (n - 5)


@pytest.mark.parametrize("n", [100, 70_000])
def test_the_folds_and_scalar_tasks_of_a_loop_cost_no_launch(daemon, n):
    job = f"""
    data:
      x: {{dtype: f64, shape: [{n}], fill: 1}}
      rr: {{dtype: f64, fill: 1}}
      old: {{dtype: f64}}
      scale: {{dtype: f64}}
      log: {{dtype: f64, shape: [6], fill: 0}}
      passes: {{dtype: i32, fill: 0}}
    tasks:
      - repeat: 6
        index: step
        tasks:
          - {{for_each: "x(i) += 1.0 / (i + 1);", over: x, update: [x]}}
          - {{for_each: "rr.combine(x(i) * x(i));", over: x,
              read: [x], reduce: {{rr: {{op: sum, reset: true}}}}}}
          - {{copy: rr, to: old}}
          - {{for_each: "scale = 1 / sqrt(old); log(step) = rr;",
              read: [old, rr], write: [scale], update: [log]}}
          - {{for_each: "x(i) *= scale;", over: x, read: [scale], update: [x]}}
          - {{for_each: "++passes;", update: [passes]}}
    outputs: [x, log, passes]
    """
    outputs, launches = fused(daemon, job)
    x, log = np.ones(n), []
    for _ in range(6):
        x += 1 / np.arange(1, n + 1)
        log.append(x @ x)
        x /= np.sqrt(log[-1])
    assert (launches, outputs["passes"]) == (2, 6)
    np.testing.assert_allclose(outputs["log"], log, rtol=1e-11)
    np.testing.assert_allclose(outputs["x"], x, rtol=1e-11)


def test_updates_that_share_only_a_scalar_are_fused_if_their_arrays_go_together(cpu_daemon):
    job = """
    data: {x: {dtype: i32, shape: [9], fill: 1}, y: {like: x, fill: 2}, a: {dtype: i32, fill: 3}}
    tasks:
      - {for_each: "x(i) *= a;", over: x, read: [a], update: [x]}
      - {for_each: "y(i) += a;", over: y, read: [a], update: [y]}
      - {for_each: "x(i) += Y;", over: [4], read: [y], update: [x]}
    outputs: [x]
    """
    for y, launches in (("y(i)", 2), ("y(0)", 3)):
        outputs, count = run(cpu_daemon, job.replace("Y", y))
        assert (outputs["x"].tolist(), count) == ([8] * 4 + [3] * 5, launches)


def test_an_error_names_its_own_task_among_fused_ones(cpu_daemon):
    job = """
    data: {t: {dtype: i32, shape: [4]}, u: {like: t}, y: {like: t}}
    tasks:
      - {name: first, for_each: "t(i) = 1;", over: t, write: [t]}
      - {name: second, for_each: "y(i) = t(i) + u(i);", over: t, read: [t, u], write: [y]}
    outputs: [y]
    """
    assert 'task "second" reads "u", which has no value' in cpu_daemon.run_job(job).last["error"]
    error = cpu_daemon.run_job(job.replace("u(i);", "v(i);")).last["error"]
    assert 'task "second"' in error
    assert "weft_" not in error


def random_expression(dice, leaves, depth):
    if depth == 0:
        return dice.choice(leaves)
    a, b, c = (random_expression(dice, leaves, dice.randrange(depth)) for _ in range(3))
    forms = [f"{a} * {b}", f"({a} * {b} + {c})", f"({a} - {b} * {c})", f"sin({a})", f"{a} * 0.3f"]
    return dice.choice([*forms, f"pow(fabs({a}), {b} - {b} + 2)", f"{a} / (2 + cos({b}))"])


@pytest.mark.parametrize("seed", range(4))
def test_random_float_pipelines_repeat_bit_for_bit(daemon, seed):
    dice = random.Random(seed)
    dtype, shape = dice.choice(["f32", "f64"]), dice.choice([[280_003], [531, 517]])
    at = "(i)" if len(shape) == 1 else "(i, j)"
    names = ["v0"]
    tasks = [{"for_each": f"v0{at} = weft::uniform(1, i, {at[-2]});", "write": ["v0"]}]
    data = {}
    for number in range(1, 10):
        value = random_expression(dice, [names[-1] + at, dice.choice(names) + at], 2)
        reads = [name for name in names if name in value]
        if number % 3 == 0:
            data[f"s{number}"] = {"dtype": dtype}
            task = {"for_each": f"s{number}.combine({value});", "reduce": {f"s{number}": "sum"}}
        else:
            names.append(f"v{number}")
            task = {"for_each": f"v{number}{at} = {value};", "write": [names[-1]]}
        tasks.append(task | {"read": reads})
    outputs = [*data, names[-1], dice.choice(names[:-1])]
    data |= {name: {"dtype": dtype, "shape": shape} for name in names}
    tasks = [task | {"over": "v0"} for task in tasks]
    job = {"data": data, "tasks": [{"repeat": 1, "tasks": tasks}], "outputs": outputs}
    assert fused(daemon, job)[1] < len(tasks) / 2
