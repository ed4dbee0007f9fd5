"""Saved values, checkpoints, suspended jobs and stops, from Python and from the command."""

import asyncio
import concurrent.futures
import signal
import subprocess
import threading

import numpy as np
import pytest
from support import PATIENCE, Finished, eventually, program, run_program

import weft
from weft import v1

LARGE = 1 << 19  # Elements of an array that a job fills, where there is no state directory.

COUNTING = """
data: {u: {stored: u}}
tasks:
  - repeat: 3
    tasks: [{save: u}, {for_each: "u(i) += 1;", over: u, update: [u]}]
"""
HALTING = """
data: {a: {dtype: i32, fill: 1}, b: {dtype: i32, fill: 2}}
tasks: [{emit: a, path: p}, {await: go, path: p}, {emit: b, path: p}]
outputs: [b]
"""


@pytest.fixture
def keeper(start_daemon, tmp_path):
    return start_daemon(state_dir=tmp_path / "state")


@pytest.fixture
def kept(keeper):
    with weft.connect(keeper.address) as connection:
        yield connection


def add_one(gpu, u, graph=None):
    graph = graph or gpu.graph()
    graph.for_each("u(i) += 1;", u=u.update(), over=u)
    return graph


def halting(gpu, u):
    """It adds one to u and emits it, before and after the event `go`."""
    graph = add_one(gpu, u)
    graph.emit(u, path="p")
    graph.await_("go", path="p")
    graph.for_each("u(i) += 1;", u=u.update(), over=u, path="p")
    graph.emit(u)
    graph.output(u)
    return graph


def test_a_saved_value_is_read_as_of_the_last_save_and_can_be_restored(kept):
    u = kept.array([1, 2], name="u")
    saved, step = kept.stored("u@saved"), add_one(kept, u)
    copy = kept.graph()
    copy.output(saved)
    assert copy.run().wait()[saved].tolist() == [1, 2]
    step.run()
    u.save()
    step.run()
    assert (saved.numpy().tolist(), u.numpy().tolist()) == ([2, 3], [3, 4])
    assert copy.run().wait()[saved].tolist() == [2, 3]
    with pytest.raises(weft.FailedPrecondition):
        saved.set([0, 0])
    step.run()
    u.restore()
    step.run()
    assert u.numpy().tolist() == [3, 4]


def test_deleting_failed_data_leaves_its_saved_value_to_restore(kept):
    a, graph = kept.array([[-1.0]], name="a"), kept.graph()
    graph.call("potrf", a=a)
    assert isinstance(graph.run().exception(), weft.JobFailed)
    a.free()
    assert [data.name for data in kept.list_data()] == ["a@saved"]
    assert kept.restore("a").item() == -1
    a.free()
    assert kept.list_data() == []


def test_a_save_task_is_a_checkpoint(kept):
    u, graph = kept.array([0], name="u"), kept.graph()
    with graph.repeat(3):
        graph.save(u, name="checkpoint")
        add_one(kept, u, graph)
    assert "  save u  # name checkpoint" in str(graph).splitlines()
    graph.run().wait()
    assert (kept.stored("u@saved").item(), u.item()) == (2, 3)


def test_a_checkpoint_can_be_read_while_its_job_runs_and_after_it_fails(keeper, kept):
    u, graph = kept.array([0], name="u"), kept.graph()
    saved = kept.stored("u@saved")
    with graph.repeat(2**60):
        add_one(kept, u, graph)
        graph.save(u)
    job = graph.run()
    eventually(lambda: saved.item() > 1)
    keeper.weft("cancel", job.id).ok()
    last = saved.item()
    assert last > 1
    u.restore()
    assert u.item() == last


def test_a_save_task_needs_a_name_and_a_state_directory(kept, cpu):
    for gpu, name, why in ((kept, "", "name"), (cpu, "u", "state")):
        graph = gpu.graph()
        graph.save(gpu.array([0], name=name))
        with pytest.raises(weft.Error, match=why):
            graph.run().wait()


def test_a_save_does_not_hide_an_unwaited_refusal(kept):
    u = kept.array([0], name="u")
    add_one(kept, u).run({"typo": 1})
    with pytest.raises(weft.InvalidArgument, match="typo"):
        u.save()


@pytest.mark.parametrize("keeps_state", [False, True])
def test_a_new_array_that_is_refused_leaves_the_old_one(start_daemon, tmp_path, keeps_state):
    daemon = start_daemon(
        config="defaults: {quotas: {device_memory: 16MiB, host_memory: 16MiB}}",
        state_dir=tmp_path / "state" if keeps_state else None,
    )
    with weft.connect(daemon.address) as gpu:
        x = gpu.array([1, 2], name="x")
        add_one(gpu, x).run()
        for make in (
            lambda: gpu.zeros(16 << 20, "f32", name="x"),
            lambda: gpu.full(16 << 20, 3, "f32", name="x"),
            lambda: gpu.array(np.zeros(16 << 20, "f4"), name="x"),
            lambda: gpu.empty((1 << 40, 1 << 40), "f32", name="x"),
            lambda: gpu.ones(LARGE, "f32", name="x" * 1000),
        ):
            with pytest.raises((weft.ResourceExhausted, weft.InvalidArgument)):
                make()
            assert x.numpy().tolist() == [2, 3]
        if keeps_state:
            assert gpu.stored("x@saved").numpy().tolist() == [1, 2]
        eventually(lambda: [data.name for data in gpu.list_data()] == ["x"])


def test_a_filled_array_replaces_the_old_one_and_outlasts_its_connection(cpu_daemon, cpu):
    with weft.connect(cpu_daemon.address) as first:
        first.array([1], name="filled")
        first.full(LARGE, 3, "i32", name="filled")
        first._transport.cleanup.wait()
    assert cpu.stored("filled").numpy().tolist() == [3] * LARGE


@pytest.mark.parametrize("transport", ["rings", "grpc"])
def test_a_filled_array_is_saved_and_an_empty_one_keeps_the_saved_value(
    keeper, monkeypatch, transport
):
    monkeypatch.setenv("WEFT_TRANSPORT", transport)
    if transport == "grpc":
        monkeypatch.setattr(weft._shared.SharedMemory, "borrow", lambda *_: None)
    with weft.connect(keeper.address) as gpu:
        assert gpu.full((LARGE + 1, 3), 2.5, "bf16", name="x").info().saved
        assert not gpu.empty(2, "i32", name="x").info().has_value
        keeper.kill()
    keeper.start()
    with weft.connect(keeper.address) as gpu:
        np.testing.assert_array_equal(gpu.restore("x"), np.full((LARGE + 1, 3), 2.5))


def test_waits_go_on_while_a_job_is_suspended(kept):
    u = kept.array([0], name="u")
    job = halting(kept, u).run(detached=True)
    eventually(lambda: job.info().state == v1.WAITING)
    assert job.suspend().state == v1.SUSPENDED
    kept.signal("go")
    with pytest.raises(concurrent.futures.TimeoutError):
        job.wait(0.2)
    assert job.running()
    assert [info.state for info in kept.list_jobs()] == [v1.SUSPENDED]

    async def resume_later():
        asyncio.get_running_loop().call_later(0.05, job.resume)
        return [emit.value.item() async for emit in job], (await job)[u].item()

    assert asyncio.run(resume_later()) == ([1, 2], 2)


def test_a_watch_follows_its_job_through_a_stop(keeper, kept):
    u = kept.array([0], name="u")
    job = halting(kept, u).run(detached=True)
    emits = job.emits()
    assert next(emits).value == [1]
    eventually(lambda: job.info().state == v1.WAITING)
    assert keeper.stop() == 0
    keeper.start()
    keeper.weft("signal", "go").ok()
    assert [emit.value.item() for emit in emits] == [2]
    assert (job.wait()[u].item(), u.item()) == (2, 2)


def test_the_command_reads_and_restores_a_checkpoint(keeper):
    def value_of(name):
        keeper.weft("data", "get", name, "got.npy").ok()
        return np.load(keeper.directory / "got.npy").tolist()

    keeper.stub().put("u", [10])
    keeper.run_job(COUNTING).ok()
    assert (value_of("u"), value_of("u@saved")) == ([13], [12])
    assert keeper.run_job("{data: {v: {copy_of: u@saved}}, outputs: [v]}").outputs == {"v": [12]}
    (listed,) = keeper.weft("data", "list", "--json").ok().lines
    assert (listed["saved"], listed["has_saved_value"]) == (False, True)
    assert "changed since its save" in keeper.weft("data", "list").ok().stdout
    assert keeper.weft("complete", "data", "get", "u@").ok().stdout == "u@saved\n"
    assert keeper.weft("data", "restore", "u", "--json").ok().last["saved"]
    assert value_of("u") == [12]
    missing = keeper.weft("data", "restore", "uu")
    assert missing.code == 2 and '"u"' in missing.stderr


def test_the_command_suspends_and_resumes_and_its_watch_goes_on(keeper):
    job = keeper.weft("submit", keeper.write("job.yaml", HALTING)).ok().stdout.strip()
    words = [program("weft"), "watch", job, "--json", "--server", keeper.address]
    with subprocess.Popen(words, stdout=subprocess.PIPE, text=True) as watch:
        first = watch.stdout.readline()
        assert keeper.weft("suspend", job).ok().stdout == f"job {job} suspended\n"
        assert keeper.stop() == 0
        keeper.start()
        assert keeper.weft("jobs").ok().stdout.splitlines()[1].split()[1] == "suspended"
        keeper.weft("signal", "go").ok()
        assert keeper.weft("resume", job, "--json").ok().last["state"] != "suspended"
        watched = Finished(0, first + watch.communicate(timeout=PATIENCE)[0], "")
    assert (watched.emits, watched.outputs) == ([("a", 1), ("b", 2)], {"b": 2})
    assert keeper.weft("suspend", job).ok().stdout == f"job {job} had already ended: succeeded\n"
    assert keeper.weft("resume", 10**15).code == 2


def test_the_commands_watch_never_takes_a_new_daemons_job_for_its_own(start_daemon):
    daemon = start_daemon()
    job = daemon.weft("submit", daemon.write("job.yaml", HALTING)).ok().stdout.strip()
    words = [program("weft"), "watch", job, "--server", daemon.address]
    with subprocess.Popen(words, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as watch:
        watch.stdout.readline()
        watch.send_signal(signal.SIGSTOP)
        daemon.kill()
        daemon.start()
        assert daemon.stub().submit("", detached=True).id == int(job)
        watch.send_signal(signal.SIGCONT)
        assert b"was lost" in watch.communicate(timeout=PATIENCE)[1]


def test_closing_a_private_daemon_keeps_what_jobs_changed(tmp_path):
    with weft.local("cpu", state_dir=tmp_path) as gpu:
        add_one(gpu, gpu.array([1], name="u")).run().wait()
    with weft.local("cpu", state_dir=tmp_path) as gpu:
        assert gpu.stored("u").item() == 2


def test_closing_waits_for_a_slow_stop(tmp_path):
    gpu = weft.local("cpu", state_dir=tmp_path)
    add_one(gpu, gpu.array([1], name="u")).run().wait()
    process = gpu._daemon._process
    process.send_signal(signal.SIGSTOP)
    threading.Timer(22, process.send_signal, [signal.SIGCONT]).start()
    gpu.close()
    assert process.returncode == 0


def test_closing_raises_if_the_daemon_could_not_keep_something(tmp_path):
    (config := tmp_path / "weftd.yaml").write_text("defaults: {quotas: {disk: 1GiB}}")
    gpu = weft.local("cpu", state_dir=tmp_path / "state", flags=["--config", str(config)])
    graph = gpu.graph()
    graph.fill(gpu.empty(LARGE, "i64", name="too_large"), 1)
    graph.run().wait()
    config.write_text("defaults: {quotas: {disk: 1MiB}}")
    gpu._daemon._process.send_signal(signal.SIGHUP)
    eventually(lambda: 1 << 20 in [quota.limit for quota in gpu.status().tenants[0].quotas])
    with pytest.raises(weft.DataLoss, match="too_large"):
        gpu.close()
    gpu.close()


def test_a_private_daemons_bad_exit_is_an_error(tmp_path, monkeypatch):
    wrapper = tmp_path / "weftd"
    real = program("weftd")
    wrapper.write_text(f'#!/bin/sh\nWEFT_PROGRAM_DIR="{real.parent}" "{real}" "$@"\nexit 1\n')
    wrapper.chmod(0o700)
    (tmp_path / "weft").symlink_to(program("weft"))
    (tmp_path / "job.yaml").write_text("tasks: []")
    monkeypatch.setenv("WEFT_PROGRAM_DIR", str(tmp_path))
    with pytest.raises(weft.Unavailable, match="exit code 1"):
        weft.local("cpu").close()
    run = run_program("weft", "run", tmp_path / "job.yaml", "--local", "--devices", "cpu")
    assert run.code == 1 and "exit code 1" in run.stderr
