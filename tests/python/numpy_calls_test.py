"""Library calls, against the NumPy functions whose conventions they have."""

import numpy as np
import pytest

import weft

TYPES = ["f4", "f8", "c8", "c16"]
dice = np.random.default_rng(0)


def random(shape, dtype):
    values = dice.normal(size=shape) + 1j * dice.normal(size=shape)
    return np.asarray(values if np.dtype(dtype).kind == "c" else values.real, dtype)


def call(gpu, routine, results, **arguments):
    """`results` maps names to values that have the types and shapes wanted. It runs twice."""
    graph = gpu.graph()
    given = {k: v for k, v in arguments.items() if isinstance(v, np.ndarray)}
    arrays = {name: gpu.array(value) for name, value in given.items()}
    outputs = {k: graph.data(k, v.dtype, v.shape) for k, v in results.items()}
    graph.call(routine, **arguments | arrays | outputs, name="work")
    graph.run(outputs=outputs.values()).wait()
    result = graph.run(outputs=outputs.values()).wait()
    for name, array in arrays.items():
        np.testing.assert_array_equal(array.numpy(), given[name])
    return [result[name] for name in results]


def assert_close(found, expected, factor=300):
    scale = factor * np.finfo(found.dtype).eps * max(np.abs(expected).max(initial=0), 1)
    np.testing.assert_allclose(found, expected, atol=scale, rtol=0)


def adjoint(a):
    return a.conj().swapaxes(-1, -2)


@pytest.mark.parametrize("dtype", TYPES)
@pytest.mark.parametrize(
    ("left", "right"),
    [
        ((7, 5), (5, 9)), ((3, 7, 5), (3, 5, 9)), ((3, 7, 5), (5, 9)), ((7, 5), (4, 5, 9)),
        ((2, 1, 7, 5), (3, 5, 9)), ((5,), (3, 5, 9)), ((3, 7, 5), (5,)), ((5,), (5,)),
        ((0, 7, 5), (5, 9)), ((2, 7, 0), (0, 9)),
    ],
)  # fmt: skip
def test_gemm_is_matmul(gpu, dtype, left, right):
    a, b = random(left, dtype), random(right, dtype)
    assert_close(call(gpu, "gemm", {"c": a @ b}, a=a, b=b)[0], a @ b)


@pytest.mark.parametrize("dtype", ["f2", *TYPES])
@pytest.mark.parametrize("stack", [(), (3,)])
def test_gemm_adds_a_bias_to_each_row(gpu, dtype, stack):
    a, b, bias = random((*stack, 33, 16), dtype), random((24, 16), dtype), random(24, dtype)
    expected = 2 * a @ b.T + bias
    (c,) = call(gpu, "gemm", {"c": expected}, a=a, b=b, bias=bias, alpha=2, trans_b=True)
    assert_close(c, expected, 10)


@pytest.mark.parametrize("real", ["f4", "f8"])
@pytest.mark.parametrize(
    ("shape", "axes"),
    [
        ((30,), None), ((1,), None), ((6, 15), (0, 1)), ((6, 16), (0,)), ((6, 15), (1, 0)),
        ((3, 8, 10), (-2, -1)), ((4, 5, 6), (0, 1, 2)), ((4, 5, 6), (0, 2)), ((20, 6, 18), (1,)),
        ((2, 3, 4, 5), (0, 1, 2, 3)),
    ],
)  # fmt: skip
def test_transforms(gpu, real, shape, axes):
    x, z = random(shape, real), random(shape, np.result_type(real, "c8"))
    options, along = ({"axes": axes}, axes) if axes else ({}, (-1,))
    half = np.fft.rfftn(x, axes=along)
    lengths = [shape[axis] for axis in along]
    # Not every such spectrum is that of real data.
    any_half = random(half.shape, half.dtype)
    for routine, given, expected in (
        ("fft", z, np.fft.fftn(z, axes=along)),
        ("ifft", z, np.fft.ifftn(z, axes=along)),
        ("rfft", x, half),
        ("irfft", half, x),
        ("irfft", any_half, np.fft.irfftn(any_half, lengths, along)),
    ):
        assert_close(call(gpu, routine, {"y": expected}, x=given, **options)[0], expected)


@pytest.mark.parametrize("dtype", TYPES)
@pytest.mark.parametrize("sides", [(20,), (20, 3), (4, 20, 2)])
def test_solve(gpu, dtype, sides):
    a, b = random((*sides[:-2], 20, 20), dtype), random(sides, dtype)
    a += 9 * np.eye(20, dtype=dtype)[::-1]
    assert_close(call(gpu, "solve", {"x": b}, a=a, b=b)[0], np.linalg.solve(a, b))


@pytest.mark.parametrize("dtype", TYPES)
@pytest.mark.parametrize(("m", "n", "rank"), [(30, 8, 8), (8, 30, 8), (12, 12, 12), (30, 8, 5)])
@pytest.mark.parametrize("columns", [(), (3,)])
def test_lstsq_gives_the_least_norm(gpu, dtype, m, n, rank, columns):
    a, b = random((m, n), dtype), random((m, *columns), dtype)
    if rank < min(m, n):
        a[:, rank:] = a[:, : n - rank]
    expected = np.linalg.lstsq(a, b)[0]
    assert_close(call(gpu, "lstsq", {"x": expected}, a=a, b=b)[0], expected, 3000)


@pytest.mark.parametrize("dtype", TYPES)
@pytest.mark.parametrize("shape", [(9, 5), (5, 9), (6, 6), (2, 7, 4)])
@pytest.mark.parametrize("full", [False, True])
def test_qr_and_svd(gpu, dtype, shape, full):
    a = random(shape, dtype)
    expected = np.linalg.qr(a, "complete" if full else "reduced")
    q, r = call(gpu, "qr", {"q": expected.Q, "r": expected.R}, a=a)
    assert_close(q @ r, a)
    assert_close(adjoint(q) @ q - np.eye(q.shape[-1], dtype=dtype), 0)
    assert_close(r, expected.R)
    assert_close(call(gpu, "qr", {"r": r}, a=a)[0], r)

    expected = np.linalg.svd(a, full)
    u, s, vt = call(gpu, "svd", {"u": expected.U, "s": expected.S, "vt": expected.Vh}, a=a)
    k = s.shape[-1]
    assert_close(s, expected.S)
    assert_close(u[..., :k] * s[..., None, :] @ vt[..., :k, :], a)
    for factor in (u, adjoint(vt)):
        assert_close(adjoint(factor) @ factor - np.eye(factor.shape[-1], dtype=dtype), 0)
    assert_close(call(gpu, "svd", {"s": s}, a=a)[0], s)


@pytest.mark.parametrize("rank", [0, 2])
@pytest.mark.parametrize("scale", [1e-150, 1, 1e150])
def test_svd_of_a_low_rank_has_orthogonal_factors(gpu, rank, scale):
    a = random((70, rank), "f8") @ random((rank, 40), "f8")
    expected = np.linalg.svd(a, full_matrices=False)
    u, s, vt = call(gpu, "svd", {"u": expected.U, "s": expected.S, "vt": expected.Vh}, a=a * scale)
    assert_close(u * (s / scale) @ vt, a)
    for factor in (u, vt.T):
        assert_close(factor.T @ factor, np.eye(40))


@pytest.mark.parametrize("dtype", TYPES)
@pytest.mark.parametrize("uplo", ["lower", "upper"])
@pytest.mark.parametrize("shape", [(12, 12), (3, 5, 5)])
def test_eigh_reads_one_triangle(gpu, dtype, uplo, shape):
    whole = random(shape, dtype)
    whole += adjoint(whole)
    a = (np.tril if uplo == "lower" else np.triu)(whole)
    expected = np.linalg.eigvalsh(whole)
    w, v = call(gpu, "eigh", {"w": expected, "v": a}, a=a, uplo=uplo)
    assert_close(w, expected)
    assert_close(v * w[..., None, :] @ adjoint(v), whole)
    assert_close(call(gpu, "eigh", {"w": w}, a=a, uplo=uplo)[0], w)


@pytest.mark.parametrize("dtype", ["u1", "f2", "f4", "c8", "c16"])
@pytest.mark.parametrize(
    ("shape", "axes"), [((70, 131), ()), ((3, 40, 33), (0, 2, 1)), ((5, 6, 7, 2), (2, 0, 1, 3))]
)
def test_transpose(gpu, dtype, shape, axes):
    x = dice.integers(0, 200, shape).astype(dtype)
    expected = x.transpose(axes or None)
    (y,) = call(gpu, "transpose", {"y": expected}, x=x, **{"axes": axes} if axes else {})
    np.testing.assert_array_equal(y, expected)


@pytest.mark.parametrize("shape", [(0,), (1,), (100_003,), (5000, 3)])
@pytest.mark.parametrize(("dtype", "flag"), [("f4", "?"), ("u1", "i4"), ("c16", "i8")])
def test_select_keeps_the_order(gpu, shape, dtype, flag):
    x = dice.integers(0, 200, shape).astype(dtype)
    keep = (dice.integers(0, 3, shape[0]) << 8).astype(np.dtype(flag))
    y, count = call(gpu, "select", {"y": x, "count": np.int32(0)}, x=x, keep=keep)
    np.testing.assert_array_equal(y[:count], x[keep != 0])


@pytest.mark.parametrize("n", [4, 300])
def test_recorded_calls_work_after_each_of_those_that_wait(gpu, n):
    a = random((n, n), "f8")
    a = a @ a.T + n * np.eye(n)
    for routine, results in (
        ("svd", {"u": a, "s": a[0], "vt": a}),
        ("eigh", {"w": a[0], "v": a}),
        ("qr", {"q": a, "r": a}),
    ):
        call(gpu, routine, results, a=a)
        assert_close(call(gpu, "solve", {"x": a}, a=a, b=a)[0], np.eye(n))
        factor, graph = gpu.array(a), gpu.graph()
        graph.call("potrf", a=factor)
        graph.run().wait()
        assert_close(np.tril(factor.numpy()), np.linalg.cholesky(a))


def test_a_calls_result_may_be_its_input(gpu):
    values = random((40, 40), "f8")
    a, b, c, count, graph = *map(gpu.array, (values, values, values[0], 0)), gpu.graph()
    graph.call("gemm", a=a, b=a, c=a)
    graph.call("transpose", x=b, y=b)
    graph.call("select", x=c, keep=gpu.array(values[0] > 0), y=c, count=count)
    graph.run().wait()
    assert_close(a.numpy(), values @ values)
    np.testing.assert_array_equal(b.numpy(), values.T)
    np.testing.assert_array_equal(c[: count.item()], values[0][values[0] > 0])


ONES, NANS = np.ones((4, 4)), np.full((4, 4), np.nan)


@pytest.mark.parametrize(
    ("routine", "results", "arguments", "fault"),
    [
        ("solve", {"x": ONES}, {"a": ONES, "b": ONES}, "singular"),
        ("svd", {"s": ONES[0]}, {"a": NANS}, "converge"),
        ("lstsq", {"x": ONES}, {"a": NANS, "b": ONES}, "converge"),
        ("eigh", {"w": ONES[0]}, {"a": NANS}, "converge"),
        ("select", {"y": ONES[:3], "count": np.int32(0)}, {"x": ONES, "keep": ONES[0] > 0}, "room"),
    ],
)
def test_a_failure_names_its_task_and_cause(gpu, routine, results, arguments, fault):
    with pytest.raises(weft.JobFailed, match=f'"work".*{routine}.*{fault}'):
        call(gpu, routine, results, **arguments)


def test_a_size_past_32_bits_is_refused(cpu):
    graph = cpu.graph()
    a, b = graph.data("a", "f32", (50_000, 50_000), fill=1), graph.data("b", "f32", 50_000, fill=1)
    graph.call("solve", a=a, b=b, x=b)
    with pytest.raises(weft.Error, match="solve.*32"):
        graph.run().wait()
