"""Suspending jobs: on request, at a stop, and when they hold memory while they wait."""

import os
import signal
import time

import grpc
import numpy as np
import pytest
from support import PATIENCE, eventually, refusal

import weft
from weft import v1

FOR_EVER = 10**12


@pytest.fixture
def daemon(start_daemon, tmp_path, backend):
    return start_daemon(state_dir=tmp_path / "state", backend=backend)


def restart(daemon, how=signal.SIGTERM):
    code = daemon.stop(how)
    assert code == (-how if how == signal.SIGKILL else 0), daemon.log()
    daemon.start()
    return weft.connect(daemon.address)


def until(job, state):
    eventually(lambda: job.info().state == state)


def add(graph, x, amount=1):
    names = {"a": amount} if isinstance(amount, weft.Variable) else {}
    graph.for_each(f"x(i) += {'a' if names else amount};", x=x.update(), over=x, **names)


def in_three_steps(gpu, x, **options):
    """Each pass waits for a signal in its middle, with work done on both sides."""
    graph = gpu.graph()
    own = graph.data("own", "i64", 3, fill=100)
    with graph.repeat(3) as step:
        add(graph, x)
        add(graph, own, step)
        graph.emit(own)
        graph.await_("go")
        graph.for_each("x(i) *= 2;", x=x.update(), over=x)
    graph.output(own)
    return graph.run(detached=True, **options)


def check_three_steps(daemon, job):
    outcome = daemon.stub().watch(job).ok()
    assert [value[0] for _, value in outcome.emits] == [100, 101, 103]
    assert outcome.outputs["own"].tolist() == [103] * 3
    assert daemon.stub().get("x").tolist() == [14, 22, 30]


@pytest.mark.parametrize("atomic", [False, True])
def test_a_job_goes_on_from_the_middle_of_a_pass_after_each_stop(daemon, atomic):
    gpu = weft.connect(daemon.address)
    job = in_three_steps(gpu, gpu.array([0, 1, 2], name="x"), atomic=atomic).id
    for _ in range(3):
        until(gpu.job(job), v1.WAITING)
        gpu.close()
        gpu = restart(daemon)
        gpu.signal("go")
    check_three_steps(daemon, job)


def test_a_job_that_was_suspended_on_request_outlasts_a_crash_and_waits_to_be_resumed(daemon):
    gpu = weft.connect(daemon.address)
    job = in_three_steps(gpu, gpu.array([0, 1, 2], name="x"))
    until(job, v1.WAITING)
    job.suspend()
    gpu.close()
    for how in (signal.SIGKILL, signal.SIGTERM):
        gpu = restart(daemon, how)
        assert gpu.job(job.id).info().state == v1.SUSPENDED
        assert gpu.stored("x@saved").numpy().tolist() == [0, 1, 2]
    for _ in range(3):
        gpu.signal("go")
    gpu.job(job.id).resume()
    check_three_steps(daemon, job.id)


def test_signals_that_a_job_has_yet_to_take_outlast_a_stop_once(daemon):
    gpu = weft.connect(daemon.address)
    job = in_three_steps(gpu, gpu.array([0, 1, 2], name="x"))
    until(job, v1.WAITING)
    job.suspend()
    for _ in range(3):
        gpu.signal("go")
    gpu = restart(daemon)
    gpu.job(job.id).resume()
    check_three_steps(daemon, job.id)
    with pytest.raises(weft.DeadlineExceeded):
        restart(daemon, signal.SIGKILL).await_("go", deadline=0.1)


def test_what_comes_after_a_suspended_job_waits_and_other_work_does_not(daemon):
    gpu, stub = weft.connect(daemon.address), daemon.stub()
    x, y = gpu.array([0, 1, 2], name="x"), gpu.array([5], name="y")
    job = in_three_steps(gpu, x)
    until(job, v1.WAITING)
    job.suspend()
    later, other = gpu.graph(), gpu.graph()
    add(later, x, 0)
    add(other, y)
    behind = later.run(detached=True)
    other.run().wait()
    assert y.numpy().tolist() == [6]
    assert f"job {job.id}" in stub.job(behind.id).waits_for
    for _ in range(3):
        gpu.signal("go")
    job.resume()
    behind.wait()
    check_three_steps(daemon, job.id)


def test_a_queued_job_can_be_suspended_and_keeps_its_sessions_data_over_a_stop(daemon, tmp_path):
    gpu = weft.connect(daemon.address)
    x = gpu.array([0, 1, 2], name="x")
    first = in_three_steps(gpu, x)
    graph = gpu.graph()
    graph.for_each("x(i) += s(i);", x=x.update(), s=gpu.array([100, 200, 300]).read(), over=x)
    second = graph.run(detached=True)
    second.suspend()
    until(first, v1.WAITING)
    gpu.close()
    gpu = restart(daemon)
    for _ in range(3):
        gpu.signal("go")
    gpu.job(first.id).wait()
    assert gpu.job(second.id).info().state == v1.SUSPENDED
    gpu.job(second.id).resume()
    assert gpu.stored("x").numpy().tolist() == [114, 222, 330]
    eventually(lambda: len(list(tmp_path.glob("state/tenants/*/data/*"))) == 1)


@pytest.mark.parametrize("restarts", [False, True])
def test_cancelling_a_suspended_job_fails_just_what_it_had_begun_to_change(daemon, restarts):
    gpu = weft.connect(daemon.address)
    x, later = gpu.array([0], name="x"), gpu.array([7], name="later")
    graph = gpu.graph()
    with graph.repeat(FOR_EVER):
        add(graph, x)
        graph.emit(x)
    add(graph, later)
    job = graph.run(detached=True)
    next(iter(job.emits()))
    job.suspend()
    if restarts:
        gpu = restart(daemon)
    gpu.job(job.id).cancel()
    with pytest.raises(weft.Error, match=f"job {job.id} may have left it half written"):
        gpu.stored("x").numpy()
    assert gpu.stored("later").numpy().tolist() == [7]
    gpu = restart(daemon, signal.SIGKILL)
    assert gpu.stored("x").info().failure.message
    assert gpu.restore("x").numpy().tolist() == [0]


def test_a_job_that_cannot_be_resumed_leaves_what_it_had_begun_failed(daemon):
    gpu = weft.connect(daemon.address)
    job = in_three_steps(gpu, gpu.array([0, 1, 2], name="x"), deadline=4)
    until(job, v1.WAITING)
    submitted = daemon.stub().job(job.id).submitted
    assert daemon.stop() == 0
    eventually(lambda: time.time() > submitted + 4)
    daemon.start()
    stub = daemon.stub()
    assert "suspended when the daemon ended" in stub.job(job.id).error.message
    assert "half written" in refusal(stub.get, "x").details()
    assert stub.get("x@saved").tolist() == [0, 1, 2]


def test_straight_line_work_is_suspended_between_its_tasks(daemon, backend):
    gpu = weft.connect(daemon.address)
    x = gpu.array(np.ones(1, "u8"), name="x")
    graph = gpu.graph()
    graph.signal("started")
    count = {"cpu": 30_000_000, "cuda": 10_000_000}[backend]
    for step in range(24):
        graph.for_each(
            f"for (int k = 0; k < {count}; ++k) x(i) = x(i) * x(i) + k;", x=x.update(), over=x
        )
        graph.copy(x, to=graph.data(f"between{step}", like=x))
    graph.run().wait()
    expected = x.numpy()
    gpu.await_("started")
    x.set([1])
    job = graph.run(detached=True)
    gpu.await_("started")
    job.suspend()
    assert job.info().state == v1.SUSPENDED
    gpu = restart(daemon)
    gpu.job(job.id).resume()
    assert gpu.stored("x").numpy() == expected


def test_a_job_whose_emits_nobody_takes_is_suspended_with_each_of_them_once(daemon):
    gpu, stub = weft.connect(daemon.address), daemon.stub()
    graph = gpu.graph()
    big = graph.data("big", "i32", 1 << 20, fill=0)
    with graph.repeat(24):
        add(graph, big)
        graph.emit(big)
    job = stub.submit(graph.message(), detached=True).id
    stream = stub.WatchJob(v1.WatchJobRequest(id=job))
    eventually(lambda: any(event.HasField("emit") for event in next(stream).events))
    stream.cancel()
    restart(daemon)
    assert [value[-1] for _, value in daemon.stub().watch(job).ok().emits] == list(range(1, 25))


COUNTER = "__device__ int counted = 0;"


def counting(gpu, x):
    graph = gpu.graph()
    graph.module(source=COUNTER)
    graph.for_each("counted = 41;")
    add(graph, x)
    graph.await_("go")
    graph.for_each("x(0) = counted + 1;", x=x.update())
    return graph


def test_a_job_with_values_in_a_modules_variables_is_never_resumed_without_them(
    start_daemon, tmp_path, backend
):
    daemon = start_daemon("--suspend-seconds", 0.2, state_dir=tmp_path, backend=backend)
    gpu = weft.connect(daemon.address)
    job = counting(gpu, gpu.array([0], name="x")).run(detached=True)
    until(job, v1.WAITING)
    with pytest.raises(weft.FailedPrecondition, match="module's variables"):
        job.suspend()
    assert daemon.stop() == 1
    daemon.start()
    assert daemon.stub().job(job.id).state == v1.INTERRUPTED
    assert daemon.stub().get("x").tolist() == [1]


def test_only_a_job_that_outlasts_its_client_can_be_suspended(daemon):
    gpu = weft.connect(daemon.address)
    graph = gpu.graph()
    graph.await_("go")
    job = graph.run()
    until(job, v1.WAITING)
    error = refusal(daemon.stub().SuspendJob, v1.SuspendJobRequest(id=job.info().id))
    assert error.code() == grpc.StatusCode.FAILED_PRECONDITION and "detached" in error.details()
    gpu.signal("go")
    job.wait()


TWO_TENANTS = "{defaults: {quotas: {device_memory: 60MiB}}, tenants: {a: {}, b: {}}}"
MOST_OF_THE_DEVICE = 14 << 20


@pytest.mark.parametrize("holder", ["stored", "own", "variables", "emits"])
def test_a_job_that_waits_for_a_client_leaves_the_device_to_others(start_daemon, backend, holder):
    config = TWO_TENANTS.replace("{defaults", f"{{admins: {{users: [{os.geteuid()}]}}, defaults")
    daemon = start_daemon("--device-memory", "64MiB", config=config, backend=backend)
    tokens = [daemon.stub().CreateToken(v1.CreateTokenRequest(tenant=name)).secret for name in "ab"]
    a, b = (weft.connect(daemon.address, token=token) for token in tokens)
    x = a.zeros(MOST_OF_THE_DEVICE, "i32") if holder != "own" else a.zeros(1, "i32")
    graph = counting(a, x) if holder == "variables" else a.graph()
    if holder != "variables":
        data = graph.data("own", "i32", MOST_OF_THE_DEVICE, fill=0) if holder == "own" else x
        add(graph, data, 20)
        if holder == "emits":
            small = graph.data("small", "i32", 1 << 18, fill=3)
            with graph.repeat(200):
                graph.emit(small)
        else:
            graph.await_("go")
        add(graph, data, 22)
        if holder == "own":
            graph.copy(data[:1], to=x)
    stub = daemon.stub(tokens[0])
    waiting = stub.submit(graph.message(), detached=True).id
    eventually(lambda: stub.job(waiting).state == (v1.RUNNING if holder == "emits" else v1.WAITING))

    other = b.graph()
    y = other.data("y", "i32", 4 << 20, fill=1)
    add(other, y)
    other.output(y)
    assert (other.run().wait(PATIENCE)[y] == 2).all()

    a.signal("go")
    outcome = stub.watch(waiting).ok()
    assert len(outcome.emits) == (200 if holder == "emits" else 0)
    assert x.numpy()[0] == 42
