"""Seeded random kernels give the same bits with the passes on and off, and on both back ends.

WEFT_RANDOM_KERNELS says how many to try.
"""

import os
import random

import numpy as np
import pytest

import weft

IN_A_MODULE = 20
MODULES = -(-int(os.environ.get("WEFT_RANDOM_KERNELS", "60")) // IN_A_MODULE)
THREADS = 192

# These work on the float `v` and the unsigned `u`, with operations that IEEE 754 defines exactly.
ANYWHERE = [
    "v = v * 0.{n}f + a * a - x[t] % 64 * a;",
    "v = sqrtf(fabsf(v)) + v / (2 + u % {n});",
    "v = double(v) * 0.{n} + c;",
    "u = u * 7{n} + x[u % 192] + blockIdx.x * gridDim.x;",
    "u ^= x[where[(t + {n}) % 192]] >> {n};",
    "u += __popc(u) + int(fminf(fabsf(v), 1e6f));",
    "atomicAdd(counts + u % 8, u);",
    "atomicMax(counts + 8 + where[t] % 8, u);",
]
TOGETHER = [
    "v += __shfl_xor_sync(~0U, v, {n}) / 4;",
    "u += __shfl_down_sync(~0U, u, {n}) + __ballot_sync(~0U, v > 0);",
    "s[threadIdx.x] = u; __syncthreads(); u += s[u % 64]; __syncthreads();",
    "u += __syncthreads_count(u % {n} == 0);",
]
HEADS = [
    "for (int n = c; n > 0; --n)",
    "if ((u >> {n}) % 3 == 0)",
    "for (int n = u % 4; n > 0; --n)",
]
KERNEL = """
__global__ void k{number}(unsigned* y, unsigned* counts, const unsigned* __restrict__ x,
                          const int* where, float a, int c) {{
  __shared__ unsigned s[64];
  const int t = blockIdx.x * 64 + threadIdx.x;
  unsigned u = x[191 - t];
  float v = u % 1000 * 0.01f;
  {together}
  if (u % {every} == 0) return;
  {apart}
  y[{target}] = u + __float_as_uint(v == v ? v : 0);
}}"""


def statements(dice, depth, *, together):
    """Only code that all threads run may synchronise."""
    text = []
    for _ in range(dice.randint(1, 3)):
        n = dice.randint(1, 31)
        if depth == 0 or dice.random() < 0.6:
            text.append(dice.choice(ANYWHERE + TOGETHER * together).format(n=n))
            continue
        head = dice.choice(HEADS)
        inner = statements(dice, depth - 1, together=together and head == HEADS[0])
        rolled = "\n#pragma unroll 1\n" if head.startswith("for") and dice.random() < 0.8 else ""
        text.append(f"{rolled}{head.format(n=n % 8)} {{ {inner} }}")
    return " ".join(text)


def results(gpu, seed, no_pass):
    dice, numbers = random.Random(seed), np.random.default_rng(seed)
    graph = gpu.graph()
    kernels = [
        KERNEL.format(
            number=number,
            together=statements(dice, 2, together=True),
            every=dice.choice([5, 1000]),
            apart=statements(dice, 1, together=False),
            target=dice.choice(["t", "where[t]"]),
        )
        for number in range(IN_A_MODULE)
    ]
    graph.module(source="".join(kernels))
    where = graph.data("where", values=numbers.permutation(THREADS).astype("i4"))
    last = [
        graph.data(f"x{side}", values=numbers.integers(0, 2**32, THREADS, "u4")) for side in (0, 1)
    ]
    outputs = []
    # Two chains, whose launches can be merged both across and along.
    for number in range(IN_A_MODULE):
        for side in (0, 1):
            y = graph.data(f"y{number}_{side}", "u32", THREADS, fill=number + 1)
            counts = graph.data(f"counts{number}_{side}", "u32", 16, fill=0)
            args = [y, counts, last[side], where, dice.uniform(-2, 2), dice.randint(0, 3)]
            graph.kernel(f"k{number}", args=args, grid=THREADS // 64, block=64)
            outputs += [y, counts]
            last[side] = y
    result = graph.run(outputs=outputs, no_pass=no_pass).wait()
    return {data.name: result[data].tolist() for data in outputs}


@pytest.fixture(scope="module")
def daemon(start_module_daemon, backend):
    daemon = start_module_daemon("--specialise", "always", backend=backend)
    yield daemon
    assert "not_specialised" not in daemon.log()


@pytest.mark.parametrize("seed", range(MODULES))
def test_passes_and_back_ends_change_no_bit(gpu, backend, cpu_daemon, seed):
    plain = results(gpu, seed, ["fuse", "specialise", "batch", "chain", "prune"])
    assert len(set(plain[f"y{IN_A_MODULE - 1}_0"])) > 1 or len(set(plain["y0_0"])) > 1
    for no_pass in ([], ["specialise"], ["merge"]):
        assert results(gpu, seed, no_pass) == plain
    if backend == "cuda":
        with weft.connect(cpu_daemon.address) as cpu:
            assert results(cpu, seed, []) == plain
