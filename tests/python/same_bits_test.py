"""No pass changes a float's bits, or keeps a kernel from ending."""

import json
import random

import numpy as np
import pytest
from float_jobs import ROUNDED, SOURCE, product_and_sum

# Each leaves on only the pass that it is named for.
ONLY = {
    "none": ["fuse", "batch", "chain"],
    "fuse": ["batch", "chain"],
    "batch": ["fuse", "chain"],
    "chain": ["fuse", "batch"],
    "all": [],
}


def run(daemon, job, passes):
    """The outputs, exactly, and the number of launches."""
    flags = [word for name in ONLY[passes] for word in ("--no-pass", name)]
    out = daemon.directory / "out"
    done = daemon.run_job(job, "--out", out, "--deadline", "60", *flags)
    return {name: np.load(out / f"{name}.npy") for name in done.outputs}, done.stats["launches"]


@pytest.mark.parametrize(("passes", "launches"), [("none", 12), ("batch", 3), ("chain", 1)])
def test_a_product_that_the_ptx_rounds_stays_rounded(daemon, passes, launches):
    outputs, made = run(daemon, product_and_sum(), passes)
    assert (outputs["y"].tolist(), made) == (ROUNDED["y"], launches)


PTX = """
.version 8.0
.target sm_75
.address_size 64
.visible .entry offset(.param .u64 y, .param .u64 x, .param .f32 a, .param .f32 b, .param .u32 n) {
  .reg .u64 %y, %x; .reg .f32 %a, %b, %c;
  ld.param.u64 %y, [y]; ld.param.u64 %x, [x]; ld.param.f32 %a, [a]; ld.param.f32 %b, [b];
  ld.f32 %c, [%x];
  mul.f32 %a, %a, %b;
  add.f32 %c, %a, %c;
  st.f32 [%y], %c; st.f32 [%y+4], %c; st.f32 [%y+8], %c;
  ret;
}
"""


@pytest.mark.gpu
def test_it_stays_rounded_in_modules_for_nvcc_and_for_the_driver(start_daemon):
    daemon = start_daemon(backend="cuda")
    for module in (
        {"source": SOURCE, "compiler": "nvcc"},
        {"source": SOURCE, "compiler": "nvcc", "flags": ["--fmad=true"]},
        {"source": SOURCE, "compiler": "nvcc", "flags": ["--fmad=false"]},
        daemon.write("offset.ptx", PTX).name,
    ):
        assert daemon.run_job(product_and_sum(module)).outputs == ROUNDED, module


def expression(dice, names, depth):
    if depth == 0:
        return dice.choice(names)
    left, right = (expression(dice, names, dice.randrange(depth // 2, depth)) for _ in "lr")
    return f"({left} {dice.choice('**+-')} {right})"


def arithmetic(dice, kind, dtype):
    """Ten pieces of random arithmetic, each on both tiles of an array of its own."""
    real = {"f32": "float", "f64": "double"}[dtype]
    values = [dice.uniform(-1, 1) for _ in range(64)]
    job = {
        "params": {name: {"dtype": dtype, "value": dice.uniform(-1, 1)} for name in "ab"},
        "data": {"x": {"dtype": dtype, "values": values}},
        "tasks": [],
        "outputs": [f"y{number}" for number in range(10)],
    }
    source = ""
    for name in job["outputs"]:
        job["data"][name] = {"dtype": dtype, "shape": [128], "tile": [64], "fill": 0.3}
        shared = expression(dice, ["a", "b", "x(i)"], 1)
        result = expression(dice, ["a", "b", "p", "p", "x(i)", "y(i)"], 3)
        body = f"const {real} p = {shared}; y(i) = {result};"
        for tile in (f"{name}.tile(0)", f"{name}.tile(1)"):
            loop = {"over": "x", "read": ["x"], "update": {"y": tile}}
            arguments = [{"update": tile}, {"read": "x"}, {"param": "a"}, {"param": "b"}]
            job["tasks"] += {
                "kernel": [{"kernel": name + "_step", "grid": 1, "block": 32, "args": arguments}],
                "loop": [{"for_each": f"for (int n = 0; n < 1 + i % 2; ++n) {{ {body} }}", **loop}],
                "simple": [{"for_each": text, **loop} for text in ("y(i) *= x(i);", body)],
            }[kind]
        source += f"""
        __global__ void {name}_step({real}* y, const {real}* x, {real} a, {real} b) {{
          for (int i = threadIdx.x; i < 64; i += blockDim.x) {{ {body.replace("(i)", "[i]")} }}
        }}"""
    if kind == "kernel":
        job["modules"] = [{"source": source}]
    return json.dumps(job)


@pytest.mark.parametrize("dtype", ["f32", "f64"])
@pytest.mark.parametrize("kind", ["kernel", "loop", "simple"])
def test_random_arithmetic_has_the_same_bits_under_each_pass(daemon, kind, dtype):
    job = arithmetic(random.Random(kind + dtype), kind, dtype)
    expected, unmerged = run(daemon, job, "none")
    for passes in ["batch", "chain", "all"] + ["fuse"] * (kind == "simple"):
        outputs, launches = run(daemon, job, passes)
        assert launches < unmerged, passes
        for name, value in expected.items():
            assert outputs[name].tobytes() == value.tobytes(), (passes, name)


# Each gives x[0], since all of x is the same. Only the first ten threads get to it.
WAITS = {
    "shuffle": "__shfl_sync(~0u, x[i], 0)",
    "ballot": "x[i] * __popc(__ballot_sync(~0u, true)) / 10",
    "warp_barrier": "(first = x[0], __syncwarp(), first)",
    "block_barrier": "(first = x[0], __syncthreads(), first)",
    "helper": "from_first_lane(x[i])",
}


@pytest.mark.parametrize(("wait", "block"), [*((wait, 32) for wait in WAITS), ("shuffle", 96)])
@pytest.mark.parametrize("width", [1, 2])
def test_threads_may_return_before_the_others_wait_for_their_warp(daemon, wait, block, width):
    source = f"""
    __device__ __noinline__ int from_first_lane(int x) {{ return __shfl_sync(~0u, x, 0); }}
    __global__ void triple(int* y, const int* x, int n) {{
      __shared__ int first;
      const int i = threadIdx.x;
      if (i >= n) return;
      y[i] = 2 * x[i] + {WAITS[wait]};
    }}"""

    def launch(target, source, tile):
        arguments = [{"write": f"{target}.tile({tile})"}, {"read": f"{source}.tile({tile})"}]
        return {"kernel": "triple", "grid": 1, "block": block, "args": [*arguments, {"i32": 10}]}

    array = {"dtype": "i32", "shape": [10 * width], "tile": [10], "fill": 1}
    both_ways = [launch(*names, tile) for names in ("yx", "xy") for tile in range(width)]
    job = {
        "modules": [{"source": source}],
        "data": {"x": array, "y": array},
        "tasks": both_ways * 5,
        "outputs": ["x"],
    }
    for passes in ("batch", "chain"):
        outputs, _ = run(daemon, json.dumps(job), passes)
        assert outputs["x"].tolist() == [3**10] * 10 * width, passes


def test_the_constants_of_the_standard_headers_have_their_values(daemon):
    single, double = np.finfo("f4"), np.finfo("f8")
    constants = {
        "-INFINITY": -np.inf,
        "HUGE_VAL": np.inf,
        "HUGE_VALF": np.inf,
        "NAN": np.nan,
        "FLT_MAX": single.max,
        "FLT_TRUE_MIN": single.smallest_subnormal,
        "DBL_EPSILON": double.eps,
        "DBL_TRUE_MIN": double.smallest_subnormal,
        "M_LOG10E": np.log10(np.e),
        "SCHAR_MIN": -128,
    }
    body = " ".join(f"x({at}) = {name};" for at, name in enumerate(constants))
    job = {
        "data": {"x": {"dtype": "f64", "shape": [len(constants)]}},
        "tasks": [{"for_each": body, "write": ["x"]}],
        "outputs": ["x"],
    }
    outputs, _ = run(daemon, json.dumps(job), "all")
    assert outputs["x"].tobytes() == np.array([*constants.values()], "f8").tobytes()
