"""What Weft's checks of indices cost: plain kernels, beside the same ones with `unchecked`.

A job launches one kernel of checked_kernels.cu 20 times, on data that is already on the device, and
is awaited. The two sides take turns, and each side's median of 21 jobs counts. The data are small
whole numbers, so both sides must give NumPy's answer exactly. A size is a constant, unless the row
says that it is a parameter.
"""

import json
import statistics
import time
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from report import Row
from timing import HERE, parse_flags

import weft

LAUNCHES = 20
JOBS = 21


@dataclass
class Case:
    work: str
    kernel: str
    expected: np.ndarray  # The kernel's first argument, which starts as zeros.
    inputs: list[np.ndarray]
    size: int  # Its last argument.
    grid: tuple[int, ...]
    block: tuple[int, ...]
    size_is_parameter: bool = False


def cases(n: int) -> Iterator[Case]:
    dice = np.random.default_rng(n)
    a, b = dice.integers(0, 4, (2, n, n)).astype("f4")
    tiles = ((n + 15) // 16,) * 2
    relaxed = np.pad((a[1:-1, :-2] + a[1:-1, 2:] + a[:-2, 1:-1] + a[2:, 1:-1]) / 4, 1)
    for parameter in (False, True):
        size = f"{n}²" + ", a parameter" * parameter
        yield Case(
            f"naive product, {size}", "product", a @ b, [a, b], n, tiles, (16, 16), parameter
        )
        yield Case(f"stencil, {size}", "relax", relaxed, [a], n, tiles, (16, 16), parameter)

    count, x = n * n, a.ravel()
    blocks = ((count + 255) // 256,)
    at = dice.permutation(count).astype("i4")
    yield Case(f"gather, {count:,}", "gather", x[at], [x, at], count, blocks, (256,))
    keys = at % 4096
    bins = (np.bincount(keys, minlength=4096) * LAUNCHES).astype("i4")
    yield Case(f"histogram, {count:,}", "histogram", bins, [keys], count, (512,), (256,))
    columns = ((np.arange(count)[:, None] + [-n, -1, 0, 1, n]) % count).astype("i4")
    values = dice.integers(0, 4, columns.shape).astype("f4")
    matrix = [np.arange(count + 1, dtype="i4") * 5, columns.ravel(), values.ravel()]
    y = (values * x[columns]).sum(axis=1)
    work = f"CSR product, {count:,} rows"
    yield Case(work, "sparse_product", y, [*matrix, x], count, blocks, (256,))


def graph_of(gpu: weft.Connection, case: Case, unchecked: bool) -> weft.Graph:
    """It has been run once, and its answer checked."""
    result = gpu.array(np.zeros_like(case.expected))
    graph = gpu.graph()
    graph.module(source=(HERE / "checked_kernels.cu").read_text(), unchecked=unchecked)
    size = graph.param("size", case.size, dtype="i32") if case.size_is_parameter else case.size
    inputs = [gpu.array(values).read() for values in case.inputs]
    with graph.repeat(LAUNCHES):
        arguments = [result.update(), *inputs, size]
        graph.kernel(case.kernel, args=arguments, grid=case.grid, block=case.block)
    graph.run().wait()
    np.testing.assert_array_equal(result.numpy(), case.expected)
    return graph


def seconds_of(graph: weft.Graph) -> float:
    start = time.perf_counter()
    # The launches are all alike, and would otherwise merge into one.
    graph.run(no_pass=["specialise"]).wait()
    return time.perf_counter() - start


def print_ratio(row: Row, ratio: float, target: float) -> None:
    row |= Row(table="checks", peer="unchecked", figure=ratio, figure_is="times the time")
    print(json.dumps(row | Row(target=target, better="lower")), flush=True)


def main() -> None:
    quick = parse_flags(__doc__).quick
    ratios = []
    with weft.local(None if quick else "cuda:0") as gpu:
        for case in (case for n in ([40] if quick else [250, 2000]) for case in cases(n)):
            graphs = [graph_of(gpu, case, unchecked) for unchecked in (False, True)]
            rounds = [[seconds_of(graph) for graph in graphs] for _ in range(JOBS)]
            on, off = np.median(rounds, axis=0) / LAUNCHES * 1e6
            ratios.append(on / off)
            print_ratio(Row(work=case.work, unit="us", weft=on, peer_value=off), on / off, 1.1)
    print_ratio(Row(work="geometric mean"), statistics.geometric_mean(ratios), 1.03)


if __name__ == "__main__":
    main()
