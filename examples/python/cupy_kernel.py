"""A CuPy kernel's PTX runs as a task, on a CuPy array."""

import cupy
import numpy as np
from cupy.cuda import nvrtc

import weft

cube = cupy.RawKernel(
    """extern "C" __global__ void cube(float* x, int n) {
         const int i = blockIdx.x * blockDim.x + threadIdx.x;
         if (i < n) x[i] *= x[i] * x[i];
       }""",
    "cube",
)
program = nvrtc.createProgram(cube.code, "cube.cu", [], [])
nvrtc.compileProgram(program, list(cube.options))

with weft.local() as gpu:
    x = gpu.array(cupy.arange(200, dtype="f4"))
    graph = gpu.graph()
    graph.module(ptx=nvrtc.getPTX(program).decode())
    graph.kernel(cube.name, [x, x.size], grid=1, block=256)
    graph.run().wait()
    np.testing.assert_array_equal(x.numpy(), np.arange(200) ** 3)
print("ok")
