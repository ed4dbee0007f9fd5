"""Long sums and complex functions, beside NumPy's."""

import numpy as np
import pytest


def as_f32(gpu, array):
    wide = gpu.empty(array.shape, "f32")
    graph = gpu.graph()
    graph.for_each(
        "wide.data()[i] = narrow.data()[i];" if array.shape else "wide = narrow;",
        narrow=array.read(),
        wide=wide.write(),
        **({"over": array.shape[0]} if array.shape else {}),
    )
    graph.run().wait()
    return wide.numpy()


# The loop makes a body that isn't fused.
@pytest.mark.parametrize("start", ["", "for (int once = 0; once < 1; ++once)"])
@pytest.mark.parametrize(
    ("dtype", "count", "term", "total"),
    [("bf16", 32769, 1, 32768), ("f16", 10_240_000, 2**-10, 10000), ("f16", 3000, 1, 3000)],
)
def test_a_sum_of_16_bit_floats_is_rounded_once(gpu, start, dtype, count, term, total):
    x = gpu.empty(count, dtype)
    scalar, bins = gpu.empty((), dtype), gpu.empty(2, dtype)
    graph = gpu.graph()
    graph.for_each(f"x(i) = {term};", x=x.write(), over=x)
    graph.for_each(f"{start} s.combine(x(i));", x=x.read(), s=scalar.reduce("sum"), over=x)
    graph.for_each(f"{start} s.combine(1, x(i));", x=x.read(), s=bins.reduce("sum"), over=x)
    graph.run().wait()
    assert as_f32(gpu, scalar) == total
    assert as_f32(gpu, bins).tolist() == [0, total]


def test_parts_of_a_16_bit_sum_may_pass_the_types_range(gpu):
    total = gpu.array(np.float16(1))
    graph = gpu.graph()
    graph.for_each("s.combine(i < 50000 ? 1024 : -1024);", s=total.reduce("sum"), over=100_000)
    graph.run().wait()
    assert total.item() == 1


def test_a_kernel_and_a_body_may_reduce_into_the_same_16_bit_data(gpu):
    total = gpu.array(np.float16([1]))
    graph = gpu.graph()
    graph.module(source="#include <cuda_fp16.h>\n__global__ void two(__half* s) { *s = 2.0f; }")
    for _ in range(2):
        graph.for_each("s.combine(0, 1);", s=total.reduce("sum"), over=10)
        graph.kernel("two", args=[total.reduce("sum")], grid=1, block=1)
    graph.run().wait()
    assert total.item() == 25


def test_one_index_may_add_more_terms_than_a_float_can_count(gpu):
    total = gpu.empty((), "f32")
    graph = gpu.graph()
    graph.for_each("for (int n = 0; n < 20000000; ++n) s.combine(1);", s=total.reduce("sum"))
    graph.run().wait()
    assert total.item() == 20_000_000


def test_a_long_scan_keeps_growing(gpu):
    x = np.ones(2**24 + 4096, "f4")
    y = gpu.empty(x.shape, "f32")
    graph = gpu.graph()
    graph.call("scan", x=gpu.array(x), y=y)
    graph.run().wait()
    assert y.numpy()[-1] == x.size


@pytest.mark.parametrize(
    ("expression", "function", "values"),
    [
        ("1.0f / z(i)", lambda z: 1 / z, [complex(np.inf, 0), 3e38 + 3e38j, 2 - 1j]),
        ("sqrt(z(i))", np.sqrt, [3e38, -3e38 + 3e38j, 1e-40, -4, complex(1, np.inf)]),
        ("exp(z(i))", np.exp, [100, 89 + 0.8j, -200 + 1j, 1j]),
        ("pow(z(i), 2)", lambda z: z**2, [1j, 0, 3 - 4j]),
        ("pow(z(i), -0.5)", lambda z: z ** np.float32(-0.5), [1j, -4, 3 - 4j]),
    ],
)
def test_complex_functions_agree_with_numpy_at_their_edges(gpu, expression, function, values):
    z = np.array(values, "c8")
    result = gpu.empty(z.shape, "c64")
    graph = gpu.graph()
    graph.for_each(f"r(i) = {expression};", z=gpu.array(z).read(), r=result.write(), over=result)
    graph.run().wait()
    with np.errstate(all="ignore"):
        expected = function(z.astype("c16")).astype("c8")
    np.testing.assert_allclose(result.numpy().view("f4"), expected.view("f4"), 1e-5, 1e-7)
