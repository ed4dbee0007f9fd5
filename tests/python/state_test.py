"""What outlasts a daemon, and what happens when its disk lets it down."""

import os
import shutil
import signal
import socket
import sqlite3
import subprocess
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest
import support
from grpc import StatusCode
from support import PATIENCE, Outcome, eventually, named, refusal

from weft import v1

SAMPLE = Path(__file__).parent / "testdata/state-1"
ONE_TENANT = f"unlisted_users: refuse\ntenants: {{lab: {{users: [{os.geteuid()}]}}}}"

X = 'data {name: "x" stored {name: "x"}} '
WAIT = 'tasks {await: "go" path: "p"} '
ADD = """tasks {path: "p" for_each {body: "x(0) += 1;" operands {data {name: "x"} access: UPDATE}}}
         outputs: "x" """
# Holds x, without changing it, until the event comes.
HOLD = X + WAIT + 'tasks {path: "p" emit {name: "x"}}'


def save(stub, name):
    return stub.SaveData(v1.SaveDataRequest(data=named(name)))


def inspect(stub, name):
    return stub.InspectData(v1.InspectDataRequest(data=named(name)))


def restart(daemon, how=signal.SIGKILL):
    assert daemon.stop(how) == (-how if how == signal.SIGKILL else 0)
    daemon.start()
    return daemon.stub()


def start_waiting(stub, content, **options):
    job = stub.submit(content, detached=True, **options).id
    eventually(lambda: stub.job(job).state == v1.WAITING)
    return job


@pytest.fixture
def state(tmp_path):
    return tmp_path / "state"


@pytest.fixture
def kept(start_daemon, state, backend):
    return start_daemon(backend=backend, config=ONE_TENANT, state_dir=state)


def test_saving_needs_a_state_directory(cpu_daemon):
    cpu_daemon.stub().put("x", [1])
    assert "--state-dir" in refusal(save, cpu_daemon.stub(), "x").details()


def test_saved_data_outlasts_a_crash_as_files_that_numpy_reads(kept, state):
    stub = kept.stub()
    values = {
        "large": np.arange(3_000_000, dtype="f4").reshape(1000, 3000),
        "scalar": np.asarray(1 + 2j),
        "empty": np.zeros((0, 3), "i2"),
        "flags": np.asarray([True, False]),
    }
    ids = {name: stub.put_unsaved(name, value).id for name, value in values.items()}
    unsaved = stub.put_unsaved("unsaved", [1])
    assert not unsaved.saved and all(save(stub, name).saved for name in values)
    stub.FreezeData(v1.FreezeDataRequest(data=named("flags")))
    files = [np.load(path) for path in sorted(state.glob("tenants/lab/data/*"))]

    stub = restart(kept)

    for (name, value), file in zip(values.items(), files, strict=True):
        info = inspect(stub, name)
        assert info.has_value
        np.testing.assert_array_equal(stub.get(name), value, strict=True)
        np.testing.assert_array_equal(file, value, strict=True)
        assert (info.id, info.saved, info.frozen) == (ids[name], True, name == "flags")
    assert refusal(stub.get, "unsaved").code() == StatusCode.NOT_FOUND
    assert stub.put("new", [1]).id > unsaved.id


@pytest.mark.parametrize("change", ["job", "loan", "replacement"])
def test_data_that_changed_after_its_save_says_so_and_offers_the_saved_value(kept, change):
    stub = kept.stub()
    stub.put("x", [5])
    save(stub, "x")
    stub.submit(X + 'outputs: "x"').ok()
    assert inspect(stub, "x").saved
    if change == "job":
        stub.submit(X + ADD).ok()
    elif change == "loan":
        loan = stub.LendData(v1.LendDataRequest(data=named("x"), writable=True))
        stub.EndLoan(v1.EndLoanRequest(id=next(loan).id))
    else:
        stub.put_unsaved("x", [1.0, 2.0])
    assert not inspect(stub, "x").saved

    for how in (signal.SIGKILL, signal.SIGTERM):
        stub = restart(kept, how)
        assert "changed after its last save" in refusal(stub.get, "x").details()
        assert "changed after its last save" in stub.submit(X + ADD).error.message
        assert stub.get("x@saved") == [5]
        assert len(stub.ListData(v1.ListDataRequest()).data) == 2
    stub.put("x", [9])
    save(stub, "x")
    assert restart(kept).get("x") == [9]


def test_a_change_that_is_queued_between_two_saves_is_marked(kept):
    stub = kept.stub()
    stub.put("x", [5])
    save(stub, "x")
    start_waiting(stub, HOLD)
    first = stub.submit(X + ADD, detached=True).id
    second = stub.submit(X + ADD + WAIT, detached=True).id
    pending = stub.SaveData.future(v1.SaveDataRequest(data=named("x")))
    stub.status()
    stub.Signal(v1.SignalRequest(event="go"))
    assert stub.watch(first).ok().outputs["x"] == [6]
    eventually(lambda: stub.job(second).state == v1.WAITING)
    assert not pending.done()
    stub = restart(kept)
    assert "changed after" in refusal(stub.get, "x").details() and stub.get("x@saved") == [6]


def test_freed_data_stays_freed(kept, state):
    stub = kept.stub()
    stub.put("x", [5])
    save(stub, "x")
    stub.FreeData(v1.FreeDataRequest(data=named("x")))
    assert not list(state.glob("tenants/lab/data/*"))
    assert refusal(restart(kept).get, "x").code() == StatusCode.NOT_FOUND


def test_a_named_graph_keeps_its_id_and_the_modules_and_children_that_were_removed(kept):
    stub = kept.stub()
    source = v1.Module(source="__device__ inline int seven() { return 7; }")
    used, spare = (stub.AddModule(v1.AddModuleRequest(module=source)).id for _ in range(2))
    y = 'data {name: "y" layout {dtype: I32 shape: 1}} '
    child = stub.register(
        f"modules {{id: {used}}} {y}"
        'tasks {for_each {body: "y(0) = seven();" operands {data {name: "y"} access: WRITE}}}'
    )
    call = f'tasks {{graph {{id: {child} bind {{key: "y" value {{name: "y"}}}}}}}} outputs: "y"'
    stub.put_unsaved("x", [1])
    stub.register("", name="main")
    main, reader = stub.register(y + call, name="main"), stub.register(X + ADD, name="reader")
    stub.RemoveGraph(v1.RemoveGraphRequest(id=stub.register("", name="removed")))
    stub.RemoveModule(v1.RemoveModuleRequest(id=used))

    stub = restart(kept)

    graphs = stub.ListGraphs(v1.ListGraphsRequest()).graphs
    assert [(graph.id, graph.name) for graph in graphs] == [(main, "main"), (reader, "reader")]
    assert stub.run(main).ok().outputs["y"] == [7]
    assert stub.run(child).state == stub.run(reader).state == "REFUSED"
    stub.put("x", [1])
    assert stub.run(reader).ok().outputs["x"] == [2]
    stub.RemoveModule(v1.RemoveModuleRequest(id=spare))
    assert refusal(stub.register, f"modules {{id: {used}}}").code() == StatusCode.NOT_FOUND


def test_after_a_crash_started_jobs_are_interrupted_and_queued_ones_run_or_fail(kept):
    stub = kept.stub()
    stub.put("x", [5])
    stub.put_unsaved("unsaved", [5])
    save(stub, "x")
    other = {"bindings": {"x": named("unsaved")}}
    started = start_waiting(stub, HOLD, name="holder")
    start_waiting(stub, HOLD, **other)
    queued = [stub.submit(X + ADD, detached=True).id for _ in range(2)]
    orphan = stub.submit(X + ADD, detached=True, **other).id
    assert stub.job(queued[0]).state == v1.QUEUED

    for _ in range(2):
        stub = restart(kept)
        assert (stub.job(started).state, stub.job(started).name) == (v1.INTERRUPTED, "holder")
        assert stub.watch(started, after_sequence=1).state == "INTERRUPTED"
        assert [stub.watch(job).ok().outputs["x"] for job in queued] == [6, 7]
        lost = stub.watch(orphan)
        assert lost.state == "FAILED" and '"unsaved"' in lost.error.message


def test_a_watch_resumes_after_any_event_under_this_daemon_or_the_next(kept):
    stub = kept.stub()
    job = stub.submit(
        """data {name: "a" layout {dtype: U8 shape: 2500000} fill {integer: 3}} outputs: "a"
           data {name: "b" layout {dtype: U8} fill {integer: 4}}
           tasks {emit {name: "b"}} tasks {emit {name: "a"}}""",
        detached=True,
    ).id
    events = stub.watch(job).ok().events
    assert [event.sequence for event in events] == list(range(1, 10))
    for _ in range(2):
        for seen in range(len(events) + 1):
            stream = stub.WatchJob(v1.WatchJobRequest(id=job, after_sequence=seen))
            assert [event for batch in stream for event in batch.events] == events[seen:]
        stub = restart(kept)


def test_a_repeated_key_follows_the_first_job_under_this_daemon_or_the_next(kept):
    stub = kept.stub()
    stub.put("x", [5])
    broken = stub.start(X + WAIT + ADD, idempotency_key="k")
    job = next(broken).events[0].job_id
    broken.cancel()
    retry = stub.start(X + WAIT + ADD, idempotency_key="k", tag=4)
    stub.Signal(v1.SignalRequest(event="go"))
    again = Outcome(retry).ok()
    assert (again.id, again.outputs["x"], again.events[-1].tag) == (job, [6], 4)
    assert stub.run(stub.register(X + ADD), idempotency_key="k").ok().id == job

    stub = restart(kept, signal.SIGTERM)

    again = stub.submit(X + WAIT + ADD, idempotency_key="k").ok()
    assert (again.id, again.outputs["x"], stub.get("x")) == (job, [6], [6])
    assert stub.submit(X + ADD, idempotency_key="other").ok().id == job + 1


def test_the_history_is_bounded_on_disk_too(kept, state):
    stub = kept.stub()
    run = v1.RunRequest(graph_id=stub.register(""), options=v1.RunOptions(detached=True))
    events = Outcome(stub.Run(iter([run] * 1020))).events
    assert sum(event.finished.state == v1.SUCCEEDED for event in events) == 1020
    assert refusal(stub.job, events[0].job_id).code() == StatusCode.NOT_FOUND
    kept.stop()
    with closing(sqlite3.connect(state / "tenants/lab/state.db")) as database:
        for count in ("count(*) FROM jobs", "count(DISTINCT job) FROM events"):
            assert database.execute(f"SELECT {count}").fetchone() == (1000,)


LOOP = """data {name: "n" layout {dtype: I64} fill {integer: 0}} outputs: "n"
    tasks {repeat {count: 1000000000000
        tasks {for_each {body: "n += 1;" operands {data {name: "n"} access: UPDATE}}}}}"""


def test_a_drain_refuses_new_jobs_lets_running_ones_finish_and_saves_named_data(kept):
    stub = kept.stub()
    stub.put("x", [5])
    stub.DeclareData(v1.DeclareDataRequest(name="declared", layout=v1.Layout(dtype=v1.F32)))
    endless = stub.submit(LOOP, detached=True).id
    eventually(lambda: stub.job(endless).state == v1.RUNNING)
    # The drain waits only for a job that somebody is waiting for.
    watch = stub.WatchJob(v1.WatchJobRequest(id=endless))
    next(watch)
    running = stub.start(X + WAIT + ADD)
    job = next(running).events[0].job_id
    eventually(lambda: stub.job(job).state == v1.WAITING)
    queued = stub.submit(X + ADD, detached=True).id

    kept.process.send_signal(signal.SIGTERM)
    eventually(lambda: not stub.is_serving())

    assert stub.status().draining
    assert stub.submit("").error.code == StatusCode.UNAVAILABLE.value[0]
    assert refusal(stub.put, "x", [0]).code() == StatusCode.UNAVAILABLE
    stub.Signal(v1.SignalRequest(event="go"))
    assert Outcome(running).ok().outputs["x"] == [6]
    assert stub.job(queued).state == v1.QUEUED
    stub = restart(kept, signal.SIGTERM)
    eventually(lambda: stub.job(endless).state == v1.RUNNING)
    assert stub.watch(queued).ok().outputs["x"] == [7]
    assert not inspect(stub, "declared").has_value


def test_a_drain_ends_at_its_deadline(start_daemon, state):
    daemon = start_daemon("--drain-seconds", "0.1", state_dir=state)
    stub = daemon.stub()
    stream = stub.start(LOOP)
    job = next(stream).events[0].job_id
    eventually(lambda: stub.job(job).state == v1.RUNNING)
    assert daemon.stop() == 0
    assert refusal(list, stream).code() == StatusCode.UNAVAILABLE


def test_systemd_hears_of_readiness_life_and_the_end(start_daemon, tmp_path):
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as systemd:
        name = f"weft-test-{os.getpid()}"
        systemd.bind("\0" + name)
        systemd.settimeout(PATIENCE)
        daemon = start_daemon(env={"NOTIFY_SOCKET": "@" + name, "WATCHDOG_USEC": "2000000"})
        assert [systemd.recv(99) for _ in range(3)] == [b"READY=1", b"WATCHDOG=1", b"WATCHDOG=1"]
        daemon.stop()
        eventually(lambda: systemd.recv(99) == b"STOPPING=1")


def test_a_second_daemon_and_a_newer_format_are_refused(kept, start_daemon, state):
    with pytest.raises(RuntimeError, match="another daemon is using it"):
        start_daemon(state_dir=state)
    assert kept.stub().status().keeps_state
    kept.stop()
    with closing(sqlite3.connect(state / "weft.db")) as database:
        database.execute("PRAGMA user_version = 3")
    with pytest.raises(RuntimeError, match="has format 3"):
        kept.start()


def test_a_damaged_file_fails_only_its_own_data(kept, state):
    stub = kept.stub()
    for name in ("flipped", "cut", "missing", "whole"):
        stub.put(name, [1, 2, 3])
        save(stub, name)
    kept.stop()
    flipped, cut, missing, _ = sorted(state.glob("tenants/lab/data/*"))
    good = flipped.read_bytes()
    flipped.write_bytes(good[:-1] + b"\x01")
    cut.write_bytes(good[:-1])
    missing.unlink()
    kept.start()
    stub = kept.stub()
    for name, file in {"flipped": flipped, "cut": cut, "missing": missing}.items():
        assert f"{file} is damaged" in refusal(stub.get, name).details()
    assert list(stub.get("whole")) == [1, 2, 3]
    flipped.write_bytes(good)
    assert list(restart(kept, signal.SIGTERM).get("flipped")) == [1, 2, 3]


def test_damaged_databases_leave_the_daemon_usable_and_the_saved_files_alone(kept, state):
    kept.stub().put("x", [5])
    kept.stop()
    for database in ("weft.db", "tenants/lab/state.db"):
        (state / database).write_bytes(b"rubbish" * 1000)
    kept.start()
    stub = kept.stub()
    assert "state.db is damaged" in refusal(stub.put, "x", [1]).details()
    stub.put_unsaved("x", [1])
    assert stub.submit(X + ADD).ok().outputs["x"] == [2]
    assert "state.db is damaged" in refusal(save, stub, "x").details()
    assert "state.db is damaged" in stub.submit("", detached=True).error.message
    assert "weft.db is damaged" in refusal(stub.CreateToken, v1.CreateTokenRequest()).details()
    assert kept.stop() == 1
    (state / "tenants/lab/state.db").unlink()
    kept.start()
    kept.stub().submit("", detached=True)
    assert [np.load(path) for path in state.glob("tenants/lab/lost-*/*")] == [[5]]


def test_a_full_disk_refuses_what_needs_it_and_keeps_the_earlier_save(
    start_daemon, state, kernel_cache, monkeypatch
):
    state.mkdir()
    mount = f"mount -t tmpfs -o size=2m weft {state}"
    if subprocess.run(["unshare", "-m", "sh", "-c", mount], capture_output=True).returncode != 0:
        pytest.skip("needs a mount namespace, for a small disk")
    wrapper = state.parent / "weftd"
    weftd = support.program("weftd")
    wrapper.write_text(f'#!/bin/sh\nexec unshare -m sh -c \'{mount} && exec {weftd} "$@"\' - "$@"')
    wrapper.chmod(0o755)
    monkeypatch.setattr(support, "program", lambda name: wrapper)
    daemon = start_daemon(
        "--state-dir", state, "--cache-dir", kernel_cache / "weft", config=ONE_TENANT
    )
    stub = daemon.stub()
    stub.put("x", [5])
    save(stub, "x")
    big = np.zeros(3 << 20, "u1")
    assert "disk is full" in refusal(stub.put, "x", big).details()
    stub.put_unsaved("big", big)

    failure = refusal(save, stub, "big")
    assert failure.code() == StatusCode.RESOURCE_EXHAUSTED and "disk is full" in failure.details()
    content = 'data {name: "a" layout {dtype: U8 shape: 3145728}}'
    refused = stub.submit(content, detached=True, inputs={"a": big.tobytes()})
    assert refused.state == "REFUSED" and "disk is full" in refused.error.message
    eventually(lambda: not stub.ListJobs(v1.ListJobsRequest()).jobs)
    assert inspect(stub, "x").saved
    assert stub.submit(X + ADD).ok().outputs["x"] == [6]
    assert save(stub, "x").saved

    fill = """data {name: "big" stored {name: "big"}}
        tasks {fill {target {data {name: "big"}} value {integer: 1}}}"""
    failed = stub.watch(stub.submit(fill, detached=True).id)
    assert failed.state == "FAILED" and "could not be saved" in failed.error.message
    checkpoint = stub.submit(fill + ' tasks {save {name: "big"}}')
    assert checkpoint.state == "FAILED" and "disk is full" in checkpoint.error.message
    assert stub.get("big").all()
    assert daemon.stop() == 1


def test_the_stored_sample_of_format_1_opens(start_daemon, state):
    shutil.copytree(SAMPLE, state)
    daemon = start_daemon(config=ONE_TENANT, state_dir=state)
    stub = daemon.stub((SAMPLE / "token.txt").read_text().strip())

    tiled = inspect(stub, "tiled")
    assert tiled.frozen and list(tiled.layout.tile) == [2, 2]
    assert stub.get("tiled").tolist() == [[0, 1, 2], [3, 4, 5], [6, 7, 8]]
    assert "changed after" in inspect(stub, "changed").failure.message
    assert stub.get("changed@saved") == [1]
    finished, interrupted, queued = stub.ListJobs(v1.ListJobsRequest()).jobs
    assert stub.submit("", idempotency_key="finished").ok().id == finished.id
    assert stub.watch(finished.id).outputs["x"] == [12]
    assert interrupted.state == v1.INTERRUPTED
    assert stub.watch(queued.id).ok().outputs["x"] == [19]
    (graph,) = stub.ListGraphs(v1.ListGraphsRequest()).graphs
    assert graph.name == "add" and stub.run(graph.id).ok().outputs["x"] == [26]
    stub.RemoveModule(v1.RemoveModuleRequest(id=1))
