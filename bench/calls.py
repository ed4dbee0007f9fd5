"""Weft's library calls, beside the same libraries called from one process.

Each side runs one call several times on data that is on the device, and waits once. The peer is the
faster of PyTorch and CuPy, both thin layers over cuBLAS, cuFFT and cuSOLVER, and PyTorch's calls
are replayed as a CUDA graph wherever they can be captured. For `select` it is CUB, in a replayed
graph. Weft's answer must match PyTorch's.
"""

import ctypes
import subprocess
import tempfile
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

import cupy
import numpy as np
import torch
from timing import median_seconds, parse_flags, print_row

import weft

CUB_SELECT = """
#include <cub/device/device_select.cuh>
extern "C" void Select(void* room, size_t bytes, float* x, bool* keep, float* y, int* count,
                       int n, cudaStream_t stream) {
  cub::DeviceSelect::Flagged(room, bytes, x, keep, y, count, n, stream);
}
"""
dice = np.random.default_rng(0)


@dataclass
class Case:
    work: str
    routine: str
    inputs: dict[str, Any]
    outputs: str  # The first of them is compared.
    in_torch: Callable[..., Any]
    in_cupy: Callable[..., Any] | None = None  # For a call that waits, and so can't be captured.
    options: dict[str, Any] = field(default_factory=dict)
    peer: str = "PyTorch's replayed graph"


def normal(*shape: int, dtype: str = "f4") -> Any:
    values = dice.standard_normal(shape, "f4")
    return (values + 1j * values[..., ::-1] if dtype[0] == "c" else values).astype(dtype)


def cub_select() -> Callable[..., Any]:
    with tempfile.TemporaryDirectory() as directory:
        command = f"nvcc -O3 -arch=native -shared -Xcompiler -fPIC -x cu - -o {directory}/cub.so"
        subprocess.run(command.split(), input=CUB_SELECT, text=True, check=True)
        library = ctypes.CDLL(f"{directory}/cub.so")
    room = torch.empty(1 << 24, dtype=torch.uint8, device="cuda")

    def select(x: Any, keep: Any) -> Any:
        y, count = torch.empty_like(x), torch.empty((), dtype=torch.int32, device="cuda")
        words = [room.data_ptr(), len(room), *(t.data_ptr() for t in (x, keep, y, count)), len(x)]
        library.Select(*map(ctypes.c_void_p, [*words, torch.cuda.current_stream().cuda_stream]))
        return count, y

    return select


def cases(large: bool, select: Callable[..., Any]) -> Iterator[Case]:
    n, side, axes = (2000, 4096, {"axes": (1, 2)}) if large else (100, 240, {"axes": (1, 2)})
    x, square = normal(side, side), f"{side}²"
    # Without a leading axis PyTorch would return a transposed array, which is other work.
    yield Case(f"rfft, {square}", "rfft", {"x": x[None]}, "y", torch.fft.rfft2, options=axes)
    half = {"x": np.fft.rfft2(x[None])}
    yield Case(f"irfft, {square}", "irfft", half, "y", torch.fft.irfft2, options=axes)
    edge = 256 if large else 30
    cube = {"x": normal(edge, edge, edge, dtype="c8")}
    yield Case(f"fft, {edge}³", "fft", cube, "y", torch.fft.fftn, options={"axes": (0, 1, 2)})
    yield Case(f"transpose, {square}", "transpose", {"x": x}, "y", lambda x: x.T.contiguous())
    flagged = {"x": x.ravel(), "keep": x.ravel() > 0}
    yield Case(f"select, {x.size:,}", "select", flagged, "count y", select, peer="CUB")

    pair = {name: normal(n, n, dtype="c8") for name in "ab"}
    yield Case(f"gemm, c64, {n}²", "gemm", pair, "c", torch.matmul)
    stacks = {name: normal(64, n // 4, n // 4) for name in "ab"}
    yield Case(f"gemm, 64 of {n // 4}²", "gemm", stacks, "c", torch.matmul)
    layer = {"bias": normal(side, dtype="f2"), "a": x.astype("f2"), "b": x.astype("f2") / 64}
    yield Case(f"gemm with a bias, f16, {square}", "gemm", layer, "c", torch.addmm)

    a, tall = normal(n, n, dtype="f8"), normal(2 * n, n // 2, dtype="f8")
    linalg, theirs, shape = torch.linalg, cupy.linalg, f"{2 * n} by {n // 2}"
    yield Case(f"solve, {n}²", "solve", {"a": a, "b": a[0]}, "x", linalg.solve_ex, theirs.solve)
    # PyTorch's own lstsq assumes full rank on a GPU, which NumPy's and Weft's don't.
    sides = {"a": tall, "b": tall[:, 0] + 1}
    yield Case(
        f"lstsq, {shape}", "lstsq", sides, "x", lambda a, b: linalg.pinv(a) @ b, theirs.lstsq
    )
    yield Case(f"qr, {shape}", "qr", {"a": tall}, "r q", lambda a: linalg.qr(a)[::-1], theirs.qr)
    yield Case(
        f"svd, {shape}", "svd", {"a": tall}, "s u vt",
        lambda a: [(f := linalg.svd(a, False)).S, f.U, f.Vh], lambda a: theirs.svd(a, False),
    )  # fmt: skip
    yield Case(f"eigh, {n}²", "eigh", {"a": a + a.T}, "w v", linalg.eigh, theirs.eigh)


def seconds_of(call: Callable[[], Any], times: int, capture: bool) -> float:
    def calls() -> None:
        for _ in range(times):
            call()

    replayed = torch.cuda.CUDAGraph()
    if capture:
        with torch.cuda.graph(replayed):
            calls()
    run = replayed.replay if capture else calls
    return median_seconds(lambda: (run(), torch.cuda.synchronize())) / times


def measure(gpu: weft.Connection, case: Case, times: int) -> None:
    tensors = [torch.tensor(values, device="cuda") for values in case.inputs.values()]
    results = case.in_torch(*tensors)
    results = [results] if isinstance(results, torch.Tensor) else results
    expected = [result.cpu().numpy() for result in results]
    outputs = [gpu.zeros(values.shape, values.dtype) for values in expected]
    arguments = {name: gpu.array(values) for name, values in case.inputs.items()}
    arguments |= dict(zip(case.outputs.split(), outputs, strict=False))
    graph = gpu.graph()
    for _ in range(times):
        graph.call(case.routine, **arguments, **case.options)
    # All but the last call would otherwise be dropped.
    ours = median_seconds(lambda: graph.run(no_pass=["prune"]).wait()) / times
    scale = np.abs(expected[0]).max() * (expected[0].dtype.kind != "i")
    np.testing.assert_allclose(outputs[0].numpy(), expected[0], atol=scale * 2e-3)

    peers = {
        case.peer if case.in_cupy is None else "PyTorch": seconds_of(
            lambda: case.in_torch(*tensors), times, case.in_cupy is None
        )
    }
    if (in_cupy := case.in_cupy) is not None:
        arrays = [cupy.asarray(values) for values in case.inputs.values()]
        peers["CuPy"] = seconds_of(lambda: in_cupy(*arrays), times, capture=False)
    peer = min(peers, key=peers.__getitem__)
    print_row(case.work, peer, ours * 1e6, peers[peer] * 1e6, "times the speed", 1 / 1.1)


def main() -> None:
    quick, select = parse_flags(__doc__).quick, cub_select()
    with weft.local("cuda:0") as gpu:
        for large in [False] if quick else [False, True]:
            for case in cases(large, select):
                measure(gpu, case, (1 if large else 30) if case.in_cupy else 50 if large else 1000)


if __name__ == "__main__":
    main()
