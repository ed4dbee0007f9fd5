"""Independent `while` loops, which run as one."""

import pytest

import weft

STARTS = [1, 6, 7, 27, 2, 97, 16, 9]


def steps_of(n):
    return 0 if n == 1 else 1 + steps_of(3 * n + 1 if n % 2 else n // 2)


def collatz(gpu, **loop):
    graph, counts = gpu.graph(), []
    for problem, start in enumerate(STARTS):
        n = graph.data(f"n{problem}", "i32", fill=start)
        more = graph.data(f"more{problem}", "bool", fill=start != 1)
        counts.append(graph.data(f"count{problem}", "i32", fill=0))
        with graph.while_(more, name=f"from {start}", **loop) as t:
            graph.for_each("n = n % 2 ? 3 * n + 1 : n / 2; c = t + 1;", n=n, c=counts[-1], t=t)
            graph.for_each("more = n != 1;", n=n, more=more)
    graph.output(*counts)
    return graph


@pytest.mark.parametrize("no_pass", [[], ["loops"], ["batch", "chain"], ["fuse"]])
def test_each_loop_ends_on_its_own_flag(gpu, no_pass):
    graph = collatz(gpu)
    assert list(graph.run(no_pass=no_pass).wait().values()) == [steps_of(n) for n in STARTS]
    assert ("side by side" in graph.explain(no_pass=no_pass)) == ("loops" not in no_pass)


def test_each_loop_keeps_to_its_limit(gpu):
    stopped = collatz(gpu, limit=17, on_limit="stop").run().wait()
    assert list(stopped.values()) == [min(steps_of(n), 17) for n in STARTS]
    assert not any(collatz(gpu, limit=0, on_limit="stop").run().wait().values())
    with pytest.raises(weft.JobFailed, match="from 97"):
        collatz(gpu, limit=112).run().wait()


def test_a_while_from_raw_stubs_has_a_limit_by_default(cpu_daemon):
    job = """data {name: "n" layout {dtype: I32} fill {integer: 500}} outputs: "n"
             tasks {while_loop {flag {name: "n"} tasks {for_each {body: "--n;"}}}}"""
    assert cpu_daemon.stub().submit(job).ok().outputs["n"] == 0
