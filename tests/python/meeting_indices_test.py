"""Where a for_each's indices meet at one element, updates are atomic and conflicts are refused."""

import numpy as np
import pytest

import weft

COUNT = 60_000
X = np.arange(COUNT) % 7


@pytest.mark.parametrize(
    "dtype, update, expected",
    [
        ("i64", "T += x(i);", X.sum()),
        ("i32", "T -= x(i); T++;", COUNT - X.sum()),
        ("u32", "T = T + x(i);", X.sum()),
        ("i32", "for (int k = 0; k < x(i); ++k) ++T;", X.sum()),
        ("f32", "T += 0.5 * x(i);", X.sum() / 2),
        ("f64", "if (x(i) > 3) T += 1; else T -= 2;", np.where(X > 3, 1, -2).sum()),
        ("f32", "T = fmaxf(T, i);", COUNT - 1),
        ("i64", "if (i > T) T = i;", COUNT - 1),
        ("u32", "T |= 1 << x(i);", 127),
        ("u64", "if (i < 3000) T ^= i * i;", np.bitwise_xor.reduce(np.arange(3000) ** 2)),
        ("uint8", "if (i < 3000) T += 3;", 9000 % 256),
        ("i16", "if (i < 3000) T += 3;", 9000),
        ("f16", "if (i % 60 == 0) T += __half(1);", COUNT // 60),
        ("c64", "T += weft::c64(1, x(i));", complex(COUNT, X.sum())),
        ("c128", "T += weft::c128(x(i), -1);", complex(X.sum(), -COUNT)),
    ],
)
def test_an_update_is_atomic(gpu, dtype, update, expected):
    graph = gpu.graph()
    x = graph.data("x", values=X.astype("i4"))
    graph.data("one", "i32", COUNT, fill=1)
    total, bins = graph.data("total", dtype, fill=0), graph.data("bins", dtype, 3, fill=0)
    graph.for_each(update.replace("T", "total"), over=x)
    graph.for_each(update.replace("T", "bins(one(i))"), over=x)
    result = graph.run(outputs=[total, bins]).wait()
    assert (result[total], result[bins].tolist()) == (expected, [0, expected, 0])


def test_each_index_gets_its_own_value_of_a_counter(gpu):
    graph = gpu.graph()
    x = graph.data("x", values=X)
    count, kept = graph.data("count", "i32", fill=0), graph.data("kept", "i64", COUNT, fill=-1)
    graph.for_each("if (x(i) == 0) kept(count++) = i;", over=x)
    result = graph.run(outputs=[count, kept]).wait()
    assert sorted(result[kept][: result[count]]) == np.flatnonzero(X == 0).tolist()


def run(gpu, body, over):
    graph = gpu.graph()
    u, t = graph.data("u", values=np.arange(8.0)), graph.data("t", "f64", fill=0)
    graph.data("x", values=np.arange(8.0))
    graph.for_each(body, over=[over])
    result = graph.run(outputs=[u, t]).wait()
    return [*result[u].tolist(), result[t]]


@pytest.mark.parametrize(
    "body, over, problem",
    [
        ("u(i) = u(i - 1) + u(i + 1);", (1, 7), 'writes element . of "u" when i = ., and reads it'),
        ("u(i) += u(i - 1);", (1, 8), "and reads it when"),
        ("u(i) /= u(3);", (0, 8), 'writes element 3 of "u" when i = 3, and reads it'),
        ("t = x(i);", (0, 8), 'writes "t" when i = 0, and writes another value there'),
        ("u(i / 2) = i;", (0, 8), "another value"),
        ("double a = u(i); u(i) = u(7 - i); u(7 - i) = a;", (0, 8), "can't be made atomic"),
    ],
)
def test_a_certain_conflict_is_refused(gpu, body, over, problem):
    with pytest.raises(weft.InvalidArgument, match=problem):
        run(gpu, body, over)


@pytest.mark.parametrize(
    "body, over, expected",
    [
        ("t = 5;", (0, 8), [0, 1, 2, 3, 4, 5, 6, 7, 5]),
        ("if (i == 3) t = x(i);", (0, 8), [0, 1, 2, 3, 4, 5, 6, 7, 3]),
        ("if (x(i) == 6) t = i;", (0, 8), [0, 1, 2, 3, 4, 5, 6, 7, 6]),
        ("u(i / 2) = x(7 - i / 2);", (0, 8), [7, 6, 5, 4, 4, 5, 6, 7, 0]),
        ("if (i % 2) u(i) = u(i - 1) + u(i + 1);", (1, 7), [0, 2, 2, 6, 4, 10, 6, 7, 0]),
        ("double a = u(i); u(i) = u(7 - i); u(7 - i) = a;", (0, 4), [7, 6, 5, 4, 3, 2, 1, 0, 0]),
        ("u(i) += 1; u(i + 1) += 10;", (0, 7), [1, 12, 13, 14, 15, 16, 17, 17, 0]),
    ],
)
def test_indices_that_agree_or_never_meet_are_fine(gpu, body, over, expected):
    assert run(gpu, body, over) == expected
