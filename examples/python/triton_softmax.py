"""A Triton kernel's PTX runs as a task, between two of Weft's own."""

import numpy as np
import triton
import triton.language as tl
from triton.compiler import ASTSource

import weft

ROWS, COLUMNS = 512, 1000


@triton.jit  # type: ignore[untyped-decorator]
def softmax(y: tl.tensor, x: tl.tensor, columns: tl.tensor, BLOCK: tl.constexpr) -> None:
    lanes = tl.arange(0, BLOCK)
    at = tl.program_id(0) * columns + lanes
    row = tl.load(x + at, mask=lanes < columns, other=-float("inf"))
    weights = tl.exp(row - tl.max(row, axis=0))
    tl.store(y + at, weights / tl.sum(weights, axis=0), mask=lanes < columns)


signature = {"y": "*fp32", "x": "*fp32", "columns": "i32", "BLOCK": "constexpr"}
compiled = triton.compile(ASTSource(softmax, signature, {"BLOCK": triton.next_power_of_2(COLUMNS)}))
facts = compiled.metadata
# Triton adds a pointer for each kind of scratch memory that it knows. This kernel uses none.
scratch = [None for kind in ("global", "profile") if hasattr(facts, f"{kind}_scratch_size")]

with weft.local() as gpu:
    graph = gpu.graph()
    graph.module(ptx=compiled.asm["ptx"])
    x = graph.data("x", "f32", (ROWS, COLUMNS))
    y = graph.data("y", like=x)
    total = graph.data("total", "f64")

    graph.for_each("x(i, j) = weft::normal(1, i, j);", x=x, over=x)
    graph.kernel(
        facts.name,
        args=[y, x, COLUMNS, *scratch],
        grid=ROWS,
        block=32 * facts.num_warps,
        shared=facts.shared,
    )
    graph.for_each("total.combine(y(i, j));", y=y, total=total.reduce("sum"), over=y)
    result = graph.run(outputs=[x, y, total]).wait()

expected = np.exp(result[x].astype("f8"))
np.testing.assert_allclose(result[y], expected / expected.sum(axis=1, keepdims=True), rtol=1e-5)
np.testing.assert_allclose(result[total], ROWS, rtol=1e-5)
print("ok")
