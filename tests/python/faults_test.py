"""Faults, atomic jobs, cancelling, and the lives of workers."""

import os
import resource
import signal
import threading
import time
from pathlib import Path

import grpc
import pytest
from support import Outcome, children, eventually, is_running, program
from tenants import Started, add, bump, config, holds, job, kernel, places, put, tenant

from weft import v1

DEADLINE_EXCEEDED = grpc.StatusCode.DEADLINE_EXCEEDED.value[0]


@pytest.fixture(scope="module")
def lab(start_module_daemon, backend):
    text = config(ada={}, bob={}, brief={"run_time": "1s"})
    return start_module_daemon("--device-memory", "1GiB", backend=backend, config=text)


@pytest.fixture
def ada(lab):
    stub = tenant(lab, "ada")
    for name in ("x", "y", "kept"):
        put(stub, name)
        bump(stub, name)
    return stub


def endless(*tasks):
    return {"repeat": {"count": 2**62, "tasks": tasks}}


def freeze(pid):
    os.kill(pid, signal.SIGSTOP)
    eventually(lambda: "State:\tT" in Path(f"/proc/{pid}/status").read_text())


def is_failed(stub, name):
    info = stub.InspectData(v1.InspectDataRequest(data=v1.DataHandle(name=name)))
    return info.HasField("failure")


def test_a_fault_fails_only_its_own_job_and_names_the_task(lab, ada):
    bob = tenant(lab, "bob")
    put(bob, "count")
    done, states = threading.Event(), []

    def work():
        graph = bob.register(job(["count"], add("count")))
        while not done.is_set():
            states.append(bob.run(graph).state)

    thread = threading.Thread(target=work)
    thread.start()
    try:
        eventually(lambda: states)
        failed = ada.submit(job(["x"], kernel("fault", "x", label="culprit")))
        after = bump(ada, "kept")
    finally:
        done.set()
        thread.join()

    assert (failed.state, failed.error.task) == ("FAILED", "culprit")
    assert "assert" in failed.error.message.lower()
    assert is_failed(ada, "x")
    assert after.stats.bytes_copied == 0
    assert holds(ada, "kept", 2)
    assert set(states) == {"SUCCEEDED"} and holds(bob, "count", len(states))
    assert lab.stub().is_serving()


def test_a_fault_in_one_of_many_reruns_of_one_launch_fails_that_run_and_no_earlier(ada):
    """On a GPU, one graph holds several of them."""
    module = {"source": "__global__ void count(int* x) { assert(++*x != 3015); }"}
    graph = ada.register(job(["x"], *[kernel("count", "x")] * 10, modules=[module]))

    events = ada.Run(iter([v1.RunRequest(graph_id=graph)] * 320))
    jobs = [e.finished for batch in events for e in batch.events if e.HasField("finished")]

    jobs.sort(key=lambda info: info.id)
    assert jobs[0].stats.launches == 1
    assert [info.state == v1.SUCCEEDED for info in jobs] == [True] * 301 + [False] * 19
    assert "assert" in jobs[301].error.message.lower()
    assert is_failed(ada, "x")


def test_check_finds_the_task_that_faults_among_many_and_inside_a_loop(ada):
    body = [add("x"), add("y"), kernel("fault", "x", label="culprit"), add("y"), add("x")]

    failed = ada.submit(job(["x", "y"], add("y"), {"repeat": {"count": 3, "tasks": body}}), check=1)

    assert (failed.state, failed.error.task) == ("FAILED", "culprit")
    assert 'task "culprit"' in failed.error.message


def test_an_atomic_job_that_faults_changes_nothing_even_past_a_signal(ada):
    tasks = [add("y"), {"signal": "half"}, add("y"), kernel("fault", "x")]

    assert ada.submit(job(["x", "y"], *tasks), atomic=True).state == "FAILED"

    assert places(ada, "x") == places(ada, "y") == ["device:0"]
    assert bump(ada, "y").stats.bytes_copied == 0
    assert holds(ada, "x", 1) and holds(ada, "y", 2)


def test_jobs_behind_a_cancelled_atomic_job_see_the_data_as_it_was(ada):
    put(ada, "x", value=10)
    atomic = Started(ada, job(["x", "y"], add("y"), endless(add("x"))), atomic=True)
    atomic.until(v1.RUNNING)
    behind = Started(ada, job(["x", "y"], add("x"), add("y")))

    assert atomic.cancel().state == "CANCELLED"

    behind.outcome().ok()
    assert holds(ada, "x", 11) and holds(ada, "y", 2)


def test_atomic_jobs_that_succeed_mix_with_others_in_order(ada):
    graph = ada.register(job(["x"], add("x")))
    runs = [v1.RunRequest(graph_id=graph, options={"atomic": i % 3 != 0}) for i in range(30)]

    Outcome(ada.Run(iter(runs))).ok()

    assert holds(ada, "x", 31)


def test_a_queued_job_says_what_it_waits_for_and_can_be_cancelled_or_expire(ada):
    first = Started(ada, job(["x"], {"await": "go"}, add("x"))).until(v1.WAITING)
    second = Started(ada, job(["x"], add("x")))

    assert first.info().waits_for == 'event "go"'
    assert second.info().waits_for == f'job {first.id}, which uses data "x"'
    assert second.cancel().state == "CANCELLED"
    late = ada.submit(job(["x"], add("x")), deadline_seconds=0.1)
    assert (late.state, late.error.code) == ("FAILED", DEADLINE_EXCEEDED)

    ada.Signal(v1.SignalRequest(event="go"))
    first.outcome().ok()
    assert holds(ada, "x", 2)


def test_a_job_cancelled_between_segments_keeps_what_it_has_committed(ada):
    waiting = Started(ada, job(["x", "y"], add("x"), {"await": "never"}, add("y")))

    assert waiting.until(v1.WAITING).cancel().state == "CANCELLED"

    assert holds(ada, "x", 2) and holds(ada, "y", 1)


def test_a_cancel_and_a_deadline_stop_a_device_loop_and_keep_the_worker(ada):
    worker = ada.status().worker_pid

    running = Started(ada, job(["x"], endless(add("x")))).until(v1.RUNNING)
    assert running.cancel().state == "CANCELLED"
    late = ada.submit(job(["y"], endless(add("y"))), deadline_seconds=0.3)

    assert (late.state, late.error.code) == ("FAILED", DEADLINE_EXCEEDED)
    assert ada.status().worker_pid == worker


def test_a_job_that_will_not_stop_is_stopped_by_replacing_the_worker(ada, backend):
    worker = ada.status().worker_pid
    task = kernel("linger", "x")
    if backend == "cuda":
        # An endless kernel would hold up the GPU's other users, so here the worker is what hangs.
        task = add("x")
        freeze(worker)

    # A job that is still in weftd's queue at its deadline just ends.
    late = Started(ada, job(["x"], task), deadline_seconds=2).until(v1.RUNNING).outcome()

    assert (late.state, late.error.code) == ("FAILED", DEADLINE_EXCEEDED)
    assert not is_running(worker)
    assert bump(ada, "kept").stats.bytes_copied == 0


def test_a_frozen_worker_is_replaced_to_stop_a_job_whose_data_is_still_to_be_copied(ada):
    worker = ada.status().worker_pid
    put(ada, "x", value=7)
    freeze(worker)
    started = Started(ada, job(["x"], add("x")))
    eventually(lambda: "to be copied" in started.info().waits_for)

    assert started.cancel().state == "CANCELLED"
    assert not is_running(worker)
    assert holds(ada, "x", 7)


@pytest.mark.parametrize("was_short", [False, True])
def test_a_job_behind_a_long_kernel_is_cancelled_and_never_runs(ada, was_short):
    task = kernel("dawdle", "x")
    task["kernel"]["arguments"].append({"parameter": "ticks"})
    slow = job(["x"], task, parameters=[{"name": "ticks", "dtype": "I64"}])
    if was_short:
        ada.submit(slow, parameters={"ticks": v1.Scalar(integer=0)}).ok()
    first = Started(ada, slow, parameters={"ticks": v1.Scalar(integer=3 * 10**9)})
    first.until(v1.RUNNING)
    time.sleep(0.5 * was_short)  # Until it is plain that this run is not like the last.

    assert Started(ada, job(["x"], add("x"))).cancel().state == "CANCELLED"
    first.outcome().ok()
    assert list(ada.get("x")) == [2 + was_short, 1, 1, 1]


def test_what_comes_after_cancelled_jobs_still_waits_for_the_job_before_them(ada):
    first = Started(ada, job(["x"], kernel("dawdle", "x", 2 * 10**9))).until(v1.RUNNING)
    behind = [Started(ada, job(["x"], add("x", size))) for size in (4, 8, 12)]
    for started in reversed(behind):
        assert started.cancel().state == "CANCELLED"

    assert list(ada.get("x")) == [2, 1, 1, 1]
    first.outcome().ok()


def test_a_killed_worker_fails_its_running_job_with_the_cause(ada):
    running = Started(ada, job(["x"], add("x"), {"await": "never"})).until(v1.WAITING)

    os.kill(ada.status().worker_pid, signal.SIGKILL)

    assert "killed by SIGKILL" in running.outcome().error.message
    assert holds(ada, "x", 2)


def test_a_worker_may_die_while_the_daemon_is_out_of_descriptors(start_daemon):
    daemon = start_daemon()
    stub = daemon.stub()
    put(stub, "x")
    running = Started(stub, job(["x"], add("x"), {"await": "never"})).until(v1.WAITING)
    worker = stub.status().worker_pid
    limits = resource.prlimit(daemon.pid, resource.RLIMIT_NOFILE)

    # poll() refuses more descriptors than the limit, so it can't be 0.
    resource.prlimit(daemon.pid, resource.RLIMIT_NOFILE, (8, limits[1]))
    os.kill(worker, signal.SIGKILL)
    assert "killed by SIGKILL" in running.outcome().error.message
    resource.prlimit(daemon.pid, resource.RLIMIT_NOFILE, limits)

    bump(stub, "x")
    assert holds(stub, "x", 2)


def test_run_time_counts_running_and_not_waiting(lab):
    brief = tenant(lab, "brief")
    put(brief, "x")
    put(brief, "y")
    waiting = Started(brief, job(["y"], {"await": "go"}, add("y"))).until(v1.WAITING)

    long = brief.submit(job(["x"], endless(add("x"))))

    assert (long.state, long.error.quota, long.error.limit) == ("FAILED", "run_time", 1)
    assert long.error.use > 1
    brief.Signal(v1.SignalRequest(event="go"))
    waiting.outcome().ok()


def workers_of(daemon):
    return {pid for pid, name in children(daemon.pid).items() if name == "weft-worker"}


def test_a_dead_worker_is_followed_by_a_spare_that_was_already_running(start_daemon):
    daemon = start_daemon("--spare-workers", 2)
    stub = daemon.stub()
    put(stub, "x")
    bump(stub, "x")
    worker = stub.status().worker_pid
    # Spares are started one by one, so once the second is there the first can be taken.
    spares = eventually(lambda: len(found := workers_of(daemon) - {worker}) == 2 and found)

    os.kill(worker, signal.SIGKILL)

    eventually(lambda: stub.status().worker_pid in spares)
    assert len(eventually(lambda: workers_of(daemon) - spares - {worker})) == 1


def test_an_idle_worker_is_ended_and_its_data_stays_on_the_device(start_daemon, backend):
    stub = start_daemon("--idle-worker-seconds", 1, backend=backend).stub()
    put(stub, "x")
    bump(stub, "x")

    eventually(lambda: stub.status().worker_pid == 0)

    assert stub.status().workers_replaced == 0
    assert bump(stub, "x").stats.bytes_copied == 0
    assert holds(stub, "x", 2)


@pytest.mark.parametrize("broken", ["weft-keeper", "weft-worker"])
def test_health_is_bad_while_the_device_cannot_be_used(start_daemon, tmp_path, broken):
    for path in program("weftd").parent.iterdir():
        (tmp_path / path.name).symlink_to(path.resolve())
    daemon = start_daemon(env={"WEFT_PROGRAM_DIR": str(tmp_path)})
    stub = daemon.stub()
    victims = eventually(lambda: [p for p, name in children(daemon.pid).items() if name == broken])
    assert stub.is_serving()

    (tmp_path / broken).unlink()
    for pid in victims:
        os.kill(pid, signal.SIGKILL)

    eventually(lambda: not stub.is_serving())
    eventually(lambda: broken in stub.status().devices[0].fault)
    (tmp_path / broken).symlink_to(program(broken).resolve())
    eventually(stub.is_serving)
    assert stub.status().devices[0].fault == ""
