"""Each kind of task and declaration, from Python."""

import pickle
import sys

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import weft


def here():
    return sys._getframe(1).f_lineno


def test_a_parameter_holds_for_one_run(gpu):
    x = gpu.array(np.arange(1000, dtype="f4"))
    y = gpu.zeros(1000, "f4")
    graph = gpu.graph()
    a = graph.param("a", np.float32(2))
    graph.for_each("y(i) += a * x(i);", x=x.read(), y=y.update(), a=a, over=y)
    graph.run({"a": 3}).wait()
    graph.run({a: 5})
    graph.run()
    assert_array_equal(y.numpy(), 10 * np.arange(1000))

    other = gpu.ones(1000, "f4")
    for name in ("y", y):
        result = graph.run(bind={name: other}, outputs=[name], deadline=60).wait()
    assert_array_equal(result["y"], 1 + 4 * np.arange(1000))
    assert result.stats.tasks == 1
    assert y.numpy()[1] == 10


def test_numbers_reach_a_body_exactly_and_compile_once(gpu):
    def run(*numbers):
        graph = gpu.graph()
        out = graph.data("out", "f64", 7)
        graph.size("n", 11)
        graph.for_each(
            "out(0) = a; out(1) = b; out(2) = c; out(3) = d; out(4) = e; out(5) = f; out(6) = n;",
            out=out.write(),
            f=graph.param("other", 7),
            **dict(zip("abcde", numbers, strict=True)),
        )
        return graph.run(outputs=out).wait()[out].tolist(), graph.message().tasks[0].for_each.body

    first, body = run(-0.1, np.float32(-1.5), np.uint8(200), -(2**40), True)
    second, same_body = run(np.inf, np.float32(3), np.uint8(0), 1, False)
    assert first == [-0.1, -1.5, 200, -(2**40), 1, 7, 11]
    assert second == [np.inf, 3, 0, 1, 0, 7, 11]
    assert body == same_body


def test_loops_and_branches_nest(gpu):
    graph = gpu.graph()
    n = graph.data("n", "i64", fill=0)
    more = graph.data("more", "bool", fill=True)
    odd = graph.data("odd", "bool")
    with graph.repeat(graph.param("times", dtype="i64")) as outer, graph.repeat(2) as inner:
        graph.for_each("n += 10 * p + q;", n=n.update(), p=outer, q=inner)
    graph.emit(n)
    with graph.while_(more, limit=3, on_limit="stop", index="step"):
        graph.for_each("odd = step % 2;", odd=odd.write())
        with graph.if_(odd):
            graph.fill(n, 1)
        with graph.else_():
            graph.fill(n, 2)
        graph.emit(n)
    assert [(name, int(value)) for name, value in graph.run({"times": 3}).emits()] == [
        ("n", value) for value in (63, 2, 1, 2)
    ]


def test_slices_mean_what_they_do_in_numpy(gpu):
    want = np.arange(48, dtype="i4").reshape(6, 8)
    x = gpu.array(want)
    graph = gpu.graph()
    graph.copy(x[:-2], to=x[2:])
    want[2:] = want[:-2].copy()
    graph.fill(x[..., -1], graph.param("v", np.int32(-1)))
    want[..., -1] = -1
    graph.copy(x[0, :6], to=x[:, 0])
    want[:, 0] = want[0, :6].copy()
    graph.fill(x[4:2], 9)
    for over in (x[1:-1, 2:99], [range(1, 5), [2, 8]]):
        graph.for_each("x(i, j) *= 2;", x=x.update(), over=over)
        want[1:-1, 2:99] *= 2
    graph.run()
    assert_array_equal(x, want)
    for key in (np.s_[None], np.s_[6], np.s_[0, 0, 0]):
        with pytest.raises(IndexError):
            x[key]


def test_tiles_are_operands_of_calls_and_bodies(gpu):
    values = np.random.default_rng(2).random((5, 5))
    a = gpu.array(values, tile=(3, 3))
    c = gpu.zeros((5, 5), "f64", tile=(3, 3))
    assert (a.tiles, a.tile(-1, 0).shape) == ((2, 2), (2, 3))
    graph = gpu.graph()
    total = graph.data("total", "f64")
    for r, s in np.ndindex(c.tiles):
        for t in range(2):
            graph.call("gemm", a=a.tile(r, t), b=a.tile(s, t), c=c.tile(r, s), trans_b=True, beta=1)
        tile = c.tile(r, s)
        graph.for_each("t.combine(c(i, j));", c=tile.read(), t=total.reduce(), over=tile)
    graph.output(total)
    assert_allclose(graph.run().wait()[total], (values @ values.T).sum())
    assert_allclose(c, values @ values.T)
    for index in ((2, 0), (0,), (0, 0, 0)):
        with pytest.raises(IndexError, match=r"has \(2, 2\) tiles"):
            a.tile(*index)


def test_a_kernel_takes_every_kind_of_argument(gpu, tmp_path):
    (tmp_path / "inc").mkdir()
    (tmp_path / "inc/pair.h").write_text('#include "../unit.h"\nstruct Pair { int n; int* p; };')
    (tmp_path / "unit.h").write_bytes(b"\xef\xbb\xbf#define UNIT \\\r\n 1\r\n")
    (tmp_path / "k.CU").write_text("""
        #include <pair.h>
        __constant__ int offset;
        template <class T> __global__ void mix(T* y, Pair pair, int a, short b, int* none) {
          y[blockIdx.x] = pair.p[pair.n] + a + b + offset + SCALE * UNIT + (none ? 1 : 0);
        }
    """)
    graph = gpu.graph()
    graph.module(tmp_path / "k.CU", include=[tmp_path / "inc"], define={"SCALE": 10000})
    y, x = graph.data("y", "i32", 2), graph.data("x", values=np.int32([0, 1]))
    arguments = [y.write(), (np.int32(1), x.read()), graph.param("a", np.int32(10))]
    graph.kernel(
        "mix<int>",
        args=[*arguments, np.int16(100), None],
        grid=[2],
        block=1,
        symbols={"offset": gpu.array(1000, "i32")},
    )
    assert graph.run(outputs=[y]).wait()[y].tolist() == [11111, 11111]


def test_bundles_operators_tokens_and_paths(gpu):
    graph = gpu.graph()
    s = graph.bundle(
        "S", row_start=np.int32([0, 1, 2]), column=np.int32([1, 0]), value=gpu.array([2.0, 3.0])
    )
    x = graph.data("x", copy_of=gpu.array([1.0, 10.0]))
    y, last = graph.data("y", like=x), graph.data("last", "f64", fill=5)
    graph.call("spmv", a=s, x=x, y=y, name="product", path=graph.path("p", place="device:1"))
    graph.for_each(
        "t.combine(y(i) * S.value(i));",
        t=last.reduce(graph.operator("last", identity="0", combine="b != 0 ? b : a"), reset=True),
        y=y.read(),
        S=s.read(),
        go=graph.token("go").write(),
        over=2,
        after="product",
        place="host",
    )
    result = graph.run(outputs=[y, last, s]).wait()
    assert (result[y].tolist(), result[last]) == ([20, 3], 9)
    assert result[s["column"]].tolist() == [1, 0]


def test_a_child_graph_is_bound_and_shares_arrays(gpu):
    total = gpu.zeros((), "f64")
    scale = weft.Graph()
    u = scale.data("u", "f64", 2)
    scale.for_each("u(i) *= by;", u=u.update(), by=scale.param("by", 2.0), over=u)
    scale = pickle.loads(pickle.dumps(scale))
    child = gpu.graph()
    v = child.data("v", like=u)
    child.for_each("t.combine(v(i));", t=total.reduce(), v=v.read(), over=v)

    graph = gpu.graph()
    x = gpu.array([1.0, 2.0])
    graph.graph(scale, bind={u: x})
    graph.graph(scale, bind={"u": x}, params={"by": 5})
    graph.graph(scale, bind={"u": x}, params={"by": graph.param("a", 10.0)})
    graph.graph(child, bind={v: x})
    assert graph.run(outputs=[total]).wait()[total] == 300


def test_adding_to_a_graph_after_a_run_counts_from_the_next(cpu):
    x, graph = cpu.zeros(2, "i32"), cpu.graph()
    graph.fill(x[0], 1)
    first = graph.run(outputs=[x])
    graph.fill(x[1], 2)
    assert graph.run(outputs=[x]).wait()[x].tolist() == [1, 2]
    assert first.wait()[x].tolist() == [1, 0]


def test_a_refusal_points_at_the_line_that_made_the_task(cpu):
    graph = cpu.graph()
    x = graph.data("x", "f32", 2)
    graph.copy(x, to=cpu.zeros(2, "f32"), name="early")
    line = here() - 1
    with pytest.raises(weft.Error, match="no value") as refusal:
        graph.run().wait()
    error = pickle.loads(pickle.dumps(refusal.value))
    assert (error.file, error.line, error.task, error.data) == (__file__, line, "early", "x")
    assert 'graph.copy(x, to=cpu.zeros(2, "f32"), name="early")' in str(error)


def test_a_compilers_error_points_into_the_body(gpu):
    graph = gpu.graph()
    graph.for_each(
        """
        int fine = 1;
        fine += misspelt;
        """
    )
    line = here() - 3
    with pytest.raises(weft.InvalidArgument, match=f"client_graphs_test.py:{line}.*misspelt"):
        graph.compile()


@pytest.mark.parametrize(
    ("mistake", "advice"),
    [
        (lambda g, x: g.for_each("", x=np.zeros(2)), "gpu.array"),
        (lambda g, x: g.for_each("", path=x.read()), "rename the operand"),
        (lambda g, x: g.for_each("", over=range(0, 4, 2)), "has a step"),
        (lambda g, x: g.for_each("", b=g.param("a", 1), a=x.read()), "hides"),
        (lambda g, x: g.call("fft", x=x.read()), "with no .read"),
        (lambda g, x: g.fill(x, 1, plce="host"), "no option 'plce'"),
        (lambda g, x: g.emit(weft.Graph().data("x", "f4")), "another graph"),
        (lambda g, x: g.data("x", "f4"), "already has"),
        (lambda g, x: g.else_(), "right after"),
        (lambda g, x: g.module("__global__ void k() {}"), "source=TEXT"),
        (lambda g, x: g.run(a=3), "parameters go in a dict"),
        (lambda g, x: g.run(inputs={x: [1, 2, 3]}), r"has the shape \(3,\)"),
        (lambda g, x: g.run(bind={x: np.zeros(2)}), "gpu.array"),
    ],
)
def test_a_mistake_is_named_at_once_and_adds_no_task(cpu, mistake, advice):
    graph = cpu.graph()
    with pytest.raises((TypeError, weft.InvalidArgument), match=advice):
        mistake(graph, graph.data("x", "f32", 2))
    assert not graph.message().tasks


def test_an_array_of_another_connection_is_refused(cpu, cpu_daemon):
    with weft.connect(cpu_daemon.address) as other, pytest.raises(ValueError, match="another"):
        cpu.graph().emit(other.array(1))


def test_a_graph_prints_a_line_for_each_thing():
    graph = weft.Graph()
    x = graph.data("x", "f32", 4, fill=0)
    with graph.repeat(3):
        graph.for_each("x(i) += a;", x=x.update(), a=graph.param("a", 0.5), over=x, name="add")
        graph.copy(x[:2], to=x[2:])
    graph.capture("sort_all", [x.update(), np.int64(4)])
    graph.await_("go")
    graph.output(x)
    assert repr(graph) == "<weft.Graph of 5 tasks and 1 data>"
    assert str(graph).splitlines() == [
        "param a: f64 = 0.5",
        "data x: f32[4] (fill)",
        "repeat 3:",
        '  for_each[0:4] "x(i) += a;", update x  # name add',
        "  copy x[0:2] to x[2:4]",
        "capture sort_all, update x",
        "await go",
        "outputs x",
    ]


def test_a_define_has_the_meaning_of_its_python_value(cpu):
    defines = {"A": True, "B": False, "C": np.True_, "D": None, "E": 7, "F": "True"}
    graph = cpu.graph()
    lines = [f"#if {name}\n{name},\n#else\n-1,\n#endif" for name in "ABCDE"]
    source = """constexpr int True = 9;
        __device__ int got(int i) { int all[] = {\n%s\nF}; return all[i]; }"""
    graph.module(source=source % "\n".join(lines), define=defines)
    y = graph.data("y", "i32", 6)
    graph.for_each("y(i) = got(i);", y=y.write(), over=y)
    assert graph.run(outputs=[y]).wait()[y].tolist() == [1, -1, 1, 1, 7, 9]
    graph.module(source="", define={"LOW": -np.inf, "ODD": np.float32("nan")})
    assert graph.message().modules[1].defines == {"LOW": "-INFINITY", "ODD": "NAN"}
