"""A job that fails with nobody waiting for it is reported by whatever reads its data next."""

import asyncio
import concurrent.futures
import gc

import numpy as np
import pytest
from support import eventually

import weft
from weft import v1

TYPO = {"typo": 1}


@pytest.fixture(autouse=True, params=["WEFT_SPIN_US=2000", "WEFT_TRANSPORT=grpc"])
def transport(request, cpu_daemon, monkeypatch):
    monkeypatch.setenv(*request.param.split("="))


def raises_the_typo():
    return pytest.raises(weft.InvalidArgument, match="typo")


def adding(gpu, x, y):
    graph = gpu.graph()
    graph.for_each("y(i) += x(i);", x=x.read(), y=y.update(), over=y)
    return graph


def stuck(gpu, y, event="never"):
    """It sets y to 7, but only after the event."""
    graph = gpu.graph()
    graph.await_(event, path="p")
    graph.fill(y[:1], 7, path="p")
    return graph


def lent(gpu, y):
    with y.lend() as loan:
        return loan.numpy().copy()


def emitting(gpu, y):
    graph = gpu.graph()
    graph.emit(y)
    return graph.run()


def copied(gpu, y):
    graph = gpu.graph()
    return graph.run(outputs=[graph.data("copy", copy_of=y)]).wait()


async def awaited(job):
    return await job


async def first_emit(job):
    async for emit in job:
        return emit


def exception_of(job):
    if error := job.exception():
        raise error


READS = {
    "numpy": lambda gpu, y: y.numpy(),
    "into": lambda gpu, y: y.numpy(out=gpu.shared_array(1, "i64")),
    "asarray": lambda gpu, y: np.asarray(y),
    "item": lambda gpu, y: y.item(),
    "str": lambda gpu, y: str(y),
    "by name": lambda gpu, y: gpu.stored("y").numpy(),
    "lend": lent,
    "output": lambda gpu, y: gpu.graph().run(outputs=[y]).wait(),
    "detached output": lambda gpu, y: gpu.graph().run(outputs=[y], detached=True).wait(),
    "copy_of": copied,
    "exception": lambda gpu, y: exception_of(emitting(gpu, y)),
    "emits": lambda gpu, y: next(emitting(gpu, y).emits()),
    "await": lambda gpu, y: asyncio.run(awaited(emitting(gpu, y))),
    "async for": lambda gpu, y: asyncio.run(first_emit(emitting(gpu, y))),
}


@pytest.mark.parametrize("read", READS)
def test_each_way_of_reading_raises_a_refusal_once(cpu, read):
    x, y = cpu.array([1]), cpu.array([10], name="y")
    adding(cpu, x, y).run(TYPO)
    gc.collect()
    assert x.item() == 1
    with raises_the_typo() as raised:
        READS[read](cpu, y)
    assert __file__ in raised.value.__notes__[0]
    READS[read](cpu, y)
    assert y.item() == 10


def as_child(graph, x, y):
    child = weft.Graph()
    source, target = child.data("source", like=x), child.data("target", like=y)
    child.copy(source, to=target)
    graph.graph(child, bind={source: x, target: y})


def in_blocks(graph, x, y):
    with graph.repeat(2):
        with graph.if_(graph.data("flag", "bool", fill=False)):
            graph.emit(x)
        with graph.else_():
            graph.fill(y, 0)


def by_kernel(graph, x, y):
    graph.module(
        source="struct P { double* y; const double* x; }; __global__ void k(P p) { *p.y = *p.x; }"
    )
    graph.kernel("k", [(y.write(), x.read())], grid=1, block=1)


def in_bundles(graph, x, y):
    a, b = graph.bundle("a", m=x), graph.bundle("b", m=y)
    graph.for_each("b.m(0, 0) = a.m(0, 0);", a=a.read(), b=b.update())


WRITES = {
    "copy": lambda graph, x, y: graph.copy(x, to=y),
    "reduce": lambda graph, x, y: graph.for_each("", x=x.read(), y=y.reduce()),
    "gemm": lambda graph, x, y: graph.call("gemm", a=x, b=x, c=y),
    "trsm": lambda graph, x, y: graph.call("trsm", a=x, b=y),
    "kernel": by_kernel,
    "child": as_child,
    "blocks": in_blocks,
    "bundle": in_bundles,
}


@pytest.mark.parametrize("write", WRITES)
def test_each_way_of_writing_spoils_its_target_and_not_its_source(cpu, write):
    x, y, graph = cpu.array([[1.0]]), cpu.array([[2.0]]), cpu.graph()
    WRITES[write](graph, x, y)
    graph.run(TYPO)
    assert x.item() == 1
    with raises_the_typo():
        y.numpy()


def test_a_binding_takes_the_place_of_the_graphs_array(cpu):
    x, y, other = cpu.array([1]), cpu.array([10]), cpu.array([20])
    adding(cpu, x, y).run(TYPO, bind={y: other})
    assert y.item() == 10
    with raises_the_typo():
        other.numpy()


def test_a_named_graph_is_reported_whether_or_not_its_tasks_are_known(cpu):
    x, y = cpu.array([1], name="x"), cpu.array([10], name="y")
    adding(cpu, x, y).save("add").run(TYPO)
    assert x.item() == 1
    with raises_the_typo():
        y.numpy()
    cpu.named_graph("add").run(TYPO)
    with raises_the_typo():
        y.numpy()
    assert y.item() == 10


def test_later_jobs_pass_it_on_unless_they_overwrite_the_data(cpu):
    x, y, z = cpu.array([1]), cpu.array([10]), cpu.array([100])
    adding(cpu, x, y).run(TYPO)
    onward, clear = adding(cpu, y, z), cpu.graph()
    for _ in range(300):
        onward.run()
    clear.fill(y, 5)
    clear.run().wait()
    assert y.item() == 5
    with raises_the_typo():
        z.numpy()


def test_an_overwrite_that_is_refused_too_hides_nothing(cpu):
    x, y, clear = cpu.array([1]), cpu.array([10]), cpu.graph()
    adding(cpu, x, y).run(TYPO)
    clear.fill(y, 5)
    assert clear.run({"other": 1}).exception()
    with raises_the_typo():
        y.numpy()


def test_a_loop_of_refusals_is_one_error_for_each_array(cpu):
    x, y, z = cpu.array([1]), cpu.array([10]), cpu.empty(1, "i64")
    first, second = adding(cpu, x, y), adding(cpu, x, y)
    second.fill(z, 1)
    for graph in [first] * 100 + [second]:
        graph.run(TYPO)
    with raises_the_typo():
        y.numpy()
    assert y.item() == 10
    with raises_the_typo():  # It says more than that z has no value.
        z.numpy()


@pytest.mark.parametrize("options", [{}, {"detached": True}], ids=["attached", "detached"])
def test_a_failure_that_comes_late_and_leaves_the_old_value_is_raised(
    start_daemon, tmp_path, options
):
    with weft.connect(start_daemon(state_dir=tmp_path / "state").address) as gpu:
        y = gpu.array([10], name="y")
        graph = stuck(gpu, y)
        for _ in range(10):
            graph.run(atomic=True, deadline=0.02, **options)
            with pytest.raises(weft.DeadlineExceeded):
                y.numpy()
        assert y.item() == 10


def test_a_fault_raises_its_own_error_and_then_the_data_is_failed(cpu):
    x, graph = cpu.array([[-1.0]]), cpu.graph()
    graph.call("potrf", a=x, name="factor")
    graph.run()
    with pytest.raises(weft.JobFailed) as raised:
        x.numpy()
    assert raised.value.task == "factor"
    with pytest.raises(weft.FailedPrecondition):
        x.numpy()


def test_a_cancel_is_reported_only_if_somebody_else_asked_for_it(cpu_daemon, cpu):
    y = cpu.array([10])
    graph = stuck(cpu, y)
    graph.run(atomic=True).cancel()
    assert y.item() == 10
    cpu_daemon.stub().CancelJob(v1.CancelJobRequest(id=graph.run(atomic=True).id))
    with pytest.raises(weft.Cancelled):
        y.numpy()


def test_a_job_that_was_lost_with_its_daemon_is_reported(start_daemon, tmp_path):
    daemon = start_daemon(state_dir=tmp_path / "state")
    with weft.connect(daemon.address) as gpu:
        y = gpu.array([10], name="y")
        y.save()
        job = stuck(gpu, y).run(atomic=True)
        eventually(lambda: job.info().state == v1.WAITING)
        daemon.kill()
        eventually(job.done)
        daemon.start()
        with pytest.raises(weft.Unavailable):
            y.numpy()


def test_a_failure_that_was_heard_of_or_overwritten_is_not_raised_again(cpu):
    x, y = cpu.array([1]), cpu.array([10], name="y")
    graph = adding(cpu, x, y)
    refused, later = graph.run(TYPO), graph.run()
    concurrent.futures.wait([refused, later])
    with raises_the_typo():
        refused.wait()
    later.wait()
    assert graph.run(TYPO).exception()
    assert y.item() == 11
    graph.run(TYPO)
    y.set([20])
    assert y.item() == 20
    graph.run(TYPO)
    assert cpu.array([30], name="y").item() == 30
    job_id = stuck(cpu, y).run(atomic=True, deadline=0.02, detached=True).id
    assert isinstance(cpu.job(job_id).exception(), weft.DeadlineExceeded)
    assert y.item() == 30


def test_a_thread_that_waits_keeps_its_jobs_error_to_itself(cpu):
    y = cpu.array([10])
    job = stuck(cpu, y).run(atomic=True, deadline=0.5)
    with concurrent.futures.ThreadPoolExecutor() as pool:
        waiter = pool.submit(job.wait)
        assert y.item() == 10
        assert isinstance(waiter.exception(), weft.DeadlineExceeded)


def test_a_read_does_not_wait_for_a_job_that_cannot_change_the_array(cpu):
    x, y = cpu.array([1], name="x"), cpu.array([10], name="y")
    graph = stuck(cpu, y, "at last")
    graph.save("late")
    jobs = [graph.run(), cpu.named_graph("late").run()]
    assert x.item() == 1
    for job in jobs:
        cpu.signal("at last")
        job.wait()


def test_a_report_keeps_no_array_alive(start_daemon):
    with weft.connect(start_daemon().address) as gpu:
        x, y, z = (gpu.array([1]) for _ in range(3))
        adding(gpu, x, y).run(TYPO)
        adding(gpu, x, z).run(TYPO)
        with raises_the_typo():
            y.numpy()
        del x, y, z
        eventually(lambda: (gc.collect(), gpu.list_data())[1] == [])
