"""A kernel's batched and chained forms give what it gives, whichever compiler made its PTX."""

import random
import shutil
import subprocess

import numpy as np
import pytest

import weft

ALL_OFF = ["batch", "chain"]
GRIDS = [(2, 2, 2), (8, 1, 1), (1, 3, 2), (5, 1, 1)]

# `place` asks for its block in a function that isn't inlined, and `fields` reads every kind of
# argument, some of them past those that are held in registers.
SOURCE = """
struct Mixed { signed char c; unsigned char b; short s; float f; double d; int table[70]; };
__device__ __noinline__ int block_number() {
  return (blockIdx.z * gridDim.y + blockIdx.y) * gridDim.x + blockIdx.x;
}
extern "C" __global__ void place(long long* y, Mixed, short, float) {
  if (threadIdx.x == 0) y[block_number()] += 100 * blockIdx.z + 10 * blockIdx.y + gridDim.x;
}
extern "C" __global__ void fields(long long* y, Mixed m, short n, float scale) {
  const int block = (blockIdx.z * gridDim.y + blockIdx.y) * gridDim.x + blockIdx.x;
  if (threadIdx.x == 0) {
    y[block] += m.c + m.b + m.s + n + int(m.f * scale) + int(m.d) + m.table[69] + m.table[block];
  }
}
"""
FIELDS = (np.int8(-3), np.uint8(200), np.int16(-1000), np.float32(1.5), np.float64(70000.5))


def expected_by(name, grid, task):
    z, y, _ = np.unravel_index(np.arange(np.prod(grid)), grid[::-1])
    if name == "place":
        values = 100 * z + 10 * y + grid[0]
    else:
        values = -3 + 200 - 1000 - task + 3 + 70000 + 69 * task + task * np.arange(len(z))
    return np.pad(values, (0, 8 - len(z)))


def launches_of(gpu, module, name, passes_off):
    """Checks the result of three steps of four independent launches, and counts what ran."""
    arrays = [gpu.zeros(8, "int64") for _ in GRIDS]
    graph = gpu.graph()
    graph.module(**module)
    for _ in range(3):
        for task, (y, grid) in enumerate(zip(arrays, GRIDS, strict=True)):
            mixed = (*FIELDS, *(task * np.arange(70, dtype="i4")))
            args = [y.update(), mixed, np.int16(-task), np.float32(2)]
            graph.kernel(name, args=args, grid=grid, block=32, place="device:0")
    job = graph.run(no_pass=passes_off)
    job.wait()
    for task, (y, grid) in enumerate(zip(arrays, GRIDS, strict=True)):
        assert y.numpy().tolist() == (3 * expected_by(name, grid, task)).tolist()
    return job.wait().stats.launches


@pytest.fixture(params=["nvrtc", "nvcc", "ptx"])
def module(request, tmp_path):
    if request.param != "nvrtc" and not shutil.which("nvcc"):
        pytest.skip("needs nvcc")
    if request.param != "ptx":
        return {"source": SOURCE, "compiler": request.param}
    command = ["nvcc", "-ptx", "-lineinfo", "-arch=sm_75", "-o", tmp_path / "k.ptx"]
    (tmp_path / "k.cu").write_text(SOURCE)
    subprocess.run([*command, tmp_path / "k.cu"], check=True)
    return {"file": tmp_path / "k.ptx"}


@pytest.mark.parametrize("name", ["place", "fields"])
def test_each_row_of_a_batch_has_its_own_grid_and_arguments(gpu, module, name):
    assert launches_of(gpu, module, name, ALL_OFF) == 12
    assert launches_of(gpu, module, name, ["chain"]) == 3


def test_so_has_each_row_of_a_chain(gpu, module):
    assert launches_of(gpu, module, "fields", ["batch"]) == 3


EXACTLY_64 = """
.version 8.0
.target sm_75
.address_size 64
.visible .entry count(.param .u64 x) .reqntid 64 {
  .reg .u64 %x;
  ld.param.u64 %x, [x];
  red.add.u32 [%x], 1;
  ret;
}
"""


def test_a_launch_that_its_ptx_refuses_is_refused_in_a_batch_or_a_chain_too(start_daemon, backend):
    with weft.connect(start_daemon(backend=backend).address) as gpu:

        def total(block, more_args=()):
            arrays = [gpu.zeros(1, "i4") for _ in range(4)]
            graph = gpu.graph()
            graph.module(ptx=EXACTLY_64)
            for x in 3 * arrays:
                graph.kernel("count", args=[x.update(), *more_args], grid=1, block=block)
            job = graph.run()
            job.wait()
            return sum(x.item() for x in arrays), job.wait().stats.launches

        assert total(64) == (12 * 64, 1)
        for wrong in ((32,), (64, [np.int32(1)])):
            with pytest.raises(weft.Error):
                total(*wrong)


def statements(dice, depth, is_uniform):
    """Random code on the float `v` and the unsigned `u`. Only uniform code synchronises."""
    condition = f"(u >> {dice.randrange(8)}) % {dice.randrange(2, 5)} == 0"
    choices = [
        lambda: f"v = v * {dice.uniform(-1, 1):.3f}f + a * b - x[t] % 64 * b;",
        lambda: f"v += {dice.choice(['sinf', 'fabsf', 'tanhf'])}(v) * a;",
        lambda: f"u = u * {dice.randrange(3, 99, 2)} + x[u % 256] + blockIdx.y * gridDim.x;",
        lambda: "atomicAdd(y + 256 + u % 8, u);",
    ]
    if is_uniform:
        choices += [
            lambda: f"v += __shfl_xor_sync(~0U, v, {dice.randrange(1, 32)});",
            lambda: "u += __ballot_sync(~0U, v > 0);",
            lambda: "s[threadIdx.x] = u; __syncthreads(); u += s[u % 64]; __syncthreads();",
        ]
    if depth > 0:
        choices += [
            lambda: f"if ({condition}) {{ {statements(dice, depth - 1, False)} }}",
            lambda: f"for (int n = u % 4; n > 0; --n) {{ {statements(dice, depth - 1, False)} }}",
            lambda: f"for (int n = c; n > 0; --n) {{ {statements(dice, depth - 1, is_uniform)} }}",
        ]
    return " ".join(dice.choice(choices)() for _ in range(dice.randrange(1, 5)))


def random_kernel(dice, name):
    # Whole warps may leave before a barrier, and any thread after the last.
    early = "if (threadIdx.x >= 32) return; " if dice.random() < 0.3 else ""
    return f"""
    __global__ void {name}(unsigned* y, const unsigned* __restrict__ x, float a, float b, int c) {{
      __shared__ unsigned s[64];
      const int t = (blockIdx.y * gridDim.x + blockIdx.x) * 64 + threadIdx.x;
      unsigned u = x[255 - t];
      float v = u % 1000 * 0.01f;
      s[threadIdx.x] = u;
      __syncthreads();
      {early}{statements(dice, 2, True)}
      if (u % 5 == 0) return;
      {statements(dice, 1, False)}
      y[t] = u + __float_as_uint(v == v ? v : 0);
    }}"""


@pytest.mark.parametrize("seed", range(3))
def test_random_kernels_give_the_same_bits_with_any_passes(gpu, backend, seed):
    dice = random.Random(seed)
    names = [f"k{number}" for number in range(30 if backend == "cuda" else 6)]
    graph = gpu.graph()
    graph.module(source="".join(random_kernel(dice, name) for name in names))
    start = gpu.array(np.random.default_rng(seed).integers(0, 2**32, 264, "u4"))
    outputs = []
    for name in names:
        for grid in dice.sample([(4, 1), (2, 2), (1, 3), (3, 1)], 3):
            x = start
            for _ in range(2):
                y = graph.data(f"y{len(outputs)}", "u4", 264, fill=0)
                scalars = [np.float32(dice.uniform(-1, 1)) for _ in "ab"] + [np.int32(2)]
                graph.kernel(name, args=[y.update(), x.read(), *scalars], grid=grid, block=64)
                outputs.append(x := y)

    jobs = [graph.run(outputs=outputs, no_pass=off) for off in (ALL_OFF, ["chain"], ["batch"], [])]
    plain, *others = ([job.wait()[y].tobytes() for y in outputs] for job in jobs)
    assert others == 3 * [plain]
    assert len(set(plain)) > len(plain) / 2
    alone, *merged = (job.wait().stats.launches for job in jobs)
    assert max(merged) < alone, merged
