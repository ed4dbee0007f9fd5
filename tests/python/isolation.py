"""Runs an installed Weft as on a machine that has neither the checkout nor a CUDA toolkit."""

import os
import shutil
import subprocess

import pytest
from support import ROOT

NEEDS_HEADERS = """
modules:
  - source: |
      #include <cuComplex.h>
      #include <cuda_bf16.h>
      #include <cuda_fp16.h>
      #include <cub/warp/warp_reduce.cuh>
      __global__ void total(int* x) {
        __shared__ cub::WarpReduce<float>::TempStorage room;
        const float own = __half2float(threadIdx.x) + __bfloat162float(threadIdx.x);
        const float sum = cub::WarpReduce<float>(room).Sum(own);
        if (threadIdx.x == 0) *x = cuCabsf(make_cuComplex(0, sum));
      }
data: {x: {dtype: i32}}
tasks: [{kernel: total, grid: 1, block: 32, args: [{write: x}]}]
outputs: [x]
"""


def run_isolated(command, directory, keeps_python=False):
    """Runs it in a mount namespace where those, and ./dev's environments, are empty."""
    if subprocess.call(["unshare", "--map-root-user", "--mount", "true"]):
        pytest.skip("needs user namespaces")
    if not shutil.which("c++", path=os.defpath):
        pytest.skip("needs the system's C++ compiler")
    build = os.environ["WEFT_BUILD_ENV"]
    hidden = [ROOT, build if keeps_python else os.path.dirname(build), "/usr/local/cuda"]
    script = 3 * '[ ! -d "$1" ] || mount -t tmpfs none "$1" || exit; shift; ' + 'exec "$@"'
    done = subprocess.run(
        ["unshare", "--map-root-user", "--mount", "sh", "-c", script, "sh", *hidden, *command],
        cwd=directory,
        env={"PATH": os.defpath, "HOME": str(directory)},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr
    return done.stdout
