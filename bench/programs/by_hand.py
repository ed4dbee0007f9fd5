"""A program as a CUDA graph that is captured once and replayed, with no Weft in it."""

from typing import Any

import cupy
import numpy as np
from cuda.bindings import driver, nvrtc
from numpy.typing import NDArray

from programs.program import Buffer, Copy, DoWhile, Launch, Program, Step, Zero

_SET_CONDITION = """
extern "C" __device__ __cudart_builtin__ void cudaGraphSetConditional(unsigned long long, unsigned);
extern "C" __global__ void go_on(unsigned long long condition, const int* flag) {
  cudaGraphSetConditional(condition, *flag != 0);
}
"""


def _must(answer: tuple[Any, ...]) -> Any:
    if answer[0].value != 0:
        raise RuntimeError(answer[0])
    return answer[1] if len(answer) == 2 else answer[1:]


def _kernels_in(steps: list[Step]) -> set[str]:
    inner = (_kernels_in(step.body) for step in steps if isinstance(step, DoWhile))
    return {step.kernel for step in steps if isinstance(step, Launch)}.union(*inner)


def _compile(source: str, names: set[str]) -> dict[str, Any]:
    """CuPy's own compiler flushes denormals, which neither nvcc nor Weft does by default."""
    program = _must(nvrtc.nvrtcCreateProgram(source.encode(), b"program.cu", 0, [], []))
    for name in names:
        _must(nvrtc.nvrtcAddNameExpression(program, name.encode()))
    target = f"-arch=sm_{cupy.cuda.Device().compute_capability}"
    _must(nvrtc.nvrtcCompileProgram(program, 1, [target.encode()]))
    cubin = b" " * _must(nvrtc.nvrtcGetCUBINSize(program))
    _must(nvrtc.nvrtcGetCUBIN(program, cubin))
    module = cupy.cuda.Module()
    module.load(cubin)
    symbols = {name: _must(nvrtc.nvrtcGetLoweredName(program, name.encode())) for name in names}
    return {name: module.get_function(symbol.decode()) for name, symbol in symbols.items()}


class ByHand:
    def __init__(self, program: Program, source: str) -> None:
        self._go_on = cupy.RawKernel(_SET_CONDITION, "go_on")
        self._go_on.compile()
        self._kernels = _compile(source, _kernels_in(program.steps))
        self._arrays = {buffer: cupy.asarray(buffer.values) for buffer in program.buffers}
        self._stream = cupy.cuda.Stream(non_blocking=True)
        cupy.cuda.Device().synchronize()
        graph = _must(driver.cuGraphCreate(0))
        self._capture(program.steps, graph)
        self._executable = _must(driver.cuGraphInstantiate(graph, 0))

    def run(self) -> None:
        _must(driver.cuGraphLaunch(self._executable, self._stream.ptr))
        self._stream.synchronize()

    def values(self, buffer: Buffer) -> NDArray[Any]:
        return np.asarray(self._arrays[buffer].get())

    def check(self, buffer: Buffer, in_weft: NDArray[Any]) -> None:
        """Floats may differ a little, since this assembler fuses more multiplies and adds."""
        rounding = 1e-3 * np.abs(in_weft).max() * (in_weft.dtype.kind == "f")
        np.testing.assert_allclose(in_weft, self.values(buffer), rtol=0, atol=rounding)

    def _capture(self, steps: list[Step], graph: Any, *condition: Any) -> None:
        """`condition` is the handle and the flag of the loop whose body this is."""
        stream = cupy.cuda.Stream(non_blocking=True)
        relaxed = driver.CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_RELAXED
        _must(driver.cuStreamBeginCaptureToGraph(stream.ptr, graph, None, None, 0, relaxed))
        for step in steps:
            with stream:
                self._add(step, graph, stream)
        if condition:
            self._go_on((1,), (1,), condition, stream=stream)
        _must(driver.cuStreamEndCapture(stream.ptr))

    def _add(self, step: Step, graph: Any, stream: Any) -> None:
        match step:
            case Launch(kernel, grid, block, arguments):
                shape = (tuple(np.atleast_1d(extents).tolist()) for extents in (grid, block))
                self._kernels[kernel](*shape, tuple(map(self._argument, arguments)))
            case Copy(to, source):
                target = self._arrays[to]
                target.data.copy_from_device_async(self._arrays[source].data, target.nbytes, stream)
            case Zero(buffer):
                self._arrays[buffer].data.memset_async(0, buffer.values.nbytes, stream)
            case DoWhile():
                self._add_loop(step, graph, stream)

    def _argument(self, given: Buffer | float) -> Any:
        if isinstance(given, Buffer):
            return self._arrays[given]
        return np.int32(given) if isinstance(given, int) else np.float32(given)

    def _add_loop(self, loop: DoWhile, graph: Any, stream: Any) -> None:
        context, starts_true = _must(driver.cuCtxGetCurrent()), driver.CU_GRAPH_COND_ASSIGN_DEFAULT
        handle = _must(driver.cuGraphConditionalHandleCreate(graph, context, 1, starts_true))
        node = driver.CUgraphNodeParams()
        node.type = driver.CUgraphNodeType.CU_GRAPH_NODE_TYPE_CONDITIONAL
        node.conditional.handle, node.conditional.ctx, node.conditional.size = handle, context, 1
        node.conditional.type = driver.CUgraphConditionalNodeType.CU_GRAPH_COND_TYPE_WHILE
        after = _must(driver.cuStreamGetCaptureInfo(stream.ptr))[3]
        added = _must(driver.cuGraphAddNode(graph, after, None, len(after), node))
        replace = driver.CUstreamUpdateCaptureDependencies_flags.CU_STREAM_SET_CAPTURE_DEPENDENCIES
        _must(driver.cuStreamUpdateCaptureDependencies(stream.ptr, [added], None, 1, replace))
        body = node.conditional.phGraph_out[0]
        self._capture(loop.body, body, np.uint64(int(handle)), self._arrays[loop.flag])
