"""The Python client with a daemon that has tenants and a disk, and that can go away."""

import concurrent.futures
import contextlib
import io
import os
import threading

import grpc
import numpy as np
import pytest
from relay import Relay
from support import certificate, eventually, free_port, run_program

import weft
from weft import v1


@pytest.fixture
def relay(start_daemon):
    with contextlib.closing(Relay(start_daemon())) as made:
        yield made


def adding(gpu, n):
    graph = gpu.graph()
    graph.for_each("n += by;", n=n.update(), by=graph.param("by", 1))
    graph.output(n)
    return graph


def test_a_call_that_a_stopping_daemon_cancels_finds_it_unavailable(tmp_path):
    class Stopping(grpc.GenericRpcHandler):
        def service(self, details):
            return grpc.stream_stream_rpc_method_handler(lambda _, context: context.cancel() or [])

    address = f"unix:{tmp_path}/s"
    server = grpc.server(concurrent.futures.ThreadPoolExecutor(2), [Stopping()])
    server.add_insecure_port(address)
    server.start()
    try:
        with pytest.raises(weft.Unavailable, match="has stopped"):
            weft.connect(address).status()
        assert "has stopped" in run_program("weft", "status", env={"WEFT_SERVER": address}).stderr
    finally:
        server.stop(None)


def test_a_watch_resumes_with_no_emit_lost_or_doubled(relay):
    with weft.connect(relay.address) as gpu:
        graph = gpu.graph()
        x = graph.data("x", "i64", 300_000)  # Several chunks, so a cut can fall inside a value.
        with graph.repeat(20) as step:
            graph.for_each("x(i) = 1000000 * step + i;", x=x.write(), step=step, over=x)
            graph.emit(x)
        job = graph.run(detached=True, outputs=[x])
        for step, (_, value) in enumerate(job.emits()):
            np.testing.assert_array_equal(value, 1000000 * step + np.arange(x.size))
            if step % 3 == 0:
                relay.cut()
        assert step == 19
        assert job.wait()[x][0] == 19000000


def test_a_submission_whose_answer_is_lost_runs_once(relay):
    with weft.connect(relay.address) as gpu:
        n = gpu.zeros((), "i64", name="n")
        relay.cut_before_answer_to = b"lost-answer"
        assert adding(gpu, n).run(detached=True, name="lost-answer").wait()[n] == 1
        assert relay.cut_before_answer_to is None
        assert n.item() == 1


@pytest.mark.parametrize("detached", [False, True])
def test_a_second_run_with_a_key_follows_the_first(cpu, detached):
    n = cpu.zeros((), "i64", name="keyed")
    graph, key = adding(cpu, n), f"once {detached}"
    first, second = (graph.run(idempotency_key=key, detached=detached) for _ in range(2))
    assert (first.wait()[n], second.wait()[n], n.item()) == (1, 1, 1)
    assert first.id == second.id


def test_what_is_kept_works_after_a_restart_and_the_rest_says_so(start_daemon, tmp_path):
    daemon = start_daemon(state_dir=tmp_path / "state")
    with weft.connect(daemon.address) as gpu:
        n, unnamed = gpu.zeros((), "i64", name="n"), gpu.array([1])
        graph = adding(gpu, n)
        named = graph.save("add")
        graph.run({"by": 5})
        n.save()
        assert n.info().saved
        stuck = gpu.graph()
        stuck.await_("never")
        attached, detached = stuck.run(), stuck.run(detached=True)
        eventually(lambda: detached.info().state == v1.WAITING)

        daemon.kill()
        with pytest.raises(weft.Unavailable):
            attached.wait()
        starter = threading.Timer(0.3, daemon.start)
        starter.start()
        assert graph.run().wait()[n] == 6
        starter.join()
        assert named.run({"by": 10}).wait()["n"] == 16
        assert gpu.named_graph("add").run(detached=True).wait()["n"] == 17
        with pytest.raises(weft.Interrupted):
            detached.wait()
        with pytest.raises(weft.Unavailable, match="was lost"):
            unnamed.numpy()
        named.remove()
        with pytest.raises(weft.NotFound):
            gpu.named_graph("add")


def test_a_watch_never_takes_a_new_daemons_job_for_its_own(start_daemon):
    daemon = start_daemon()
    with weft.connect(daemon.address) as gpu:
        stuck = gpu.graph()
        stuck.await_("never")
        job = stuck.run(detached=True)
        daemon.kill()
        daemon.start()
        assert daemon.stub().submit("", detached=True).id
        with pytest.raises(weft.Error, match=f"job {job.id}"):
            job.wait(60)


def test_a_watch_notices_a_new_daemon_that_comes_just_as_it_opens(start_daemon, monkeypatch):
    daemon = start_daemon()
    with weft.connect(daemon.address) as gpu:
        read, pid = gpu._watcher._read, daemon.pid

        def after_a_restart(*arguments):
            if daemon.pid == pid:
                daemon.kill()
                daemon.start()
                daemon.stub().submit("", detached=True)
            return read(*arguments)

        monkeypatch.setattr(gpu._watcher, "_read", after_a_restart)
        stuck = gpu.graph()
        stuck.await_("never")
        job = stuck.run(detached=True)
        with pytest.raises(weft.Error, match=f"job {job.id} was lost"):
            job.wait(60)


def test_patience_for_a_daemon_runs_out(start_daemon):
    daemon = start_daemon()
    with weft.connect(daemon.address, reconnect=0.2) as gpu:
        daemon.kill()
        for _ in range(2):
            with pytest.raises(weft.Unavailable, match=daemon.address):
                gpu.status()


def test_a_named_graph_can_be_a_child_but_not_hold_an_unnamed_array(cpu):
    child = cpu.graph()
    child.fill(child.data("u", "i32", 2), 7)
    graph, x = cpu.graph(), cpu.zeros(2, "i32")
    graph.graph(child.save("sevens"), bind={"u": x})
    assert graph.run(outputs=[x]).wait()[x].tolist() == [7, 7]
    with pytest.raises(weft.InvalidArgument, match="has no name"):
        graph.save("doomed")


def test_a_named_graphs_input_is_converted_or_must_say_its_type(cpu):
    graph = cpu.graph()
    graph.output(graph.data("x", "f64", 2))
    assert graph.save("echo").run(inputs={"x": [1, 2]}).wait()["x"].tolist() == [1, 2]
    found = cpu.named_graph("echo")
    assert found.run(inputs={"x": np.float64([3, 4])}).wait()["x"].tolist() == [3, 4]
    with pytest.raises(weft.InvalidArgument, match="declared type"):
        found.run(inputs={"x": [1, 2]})
    with pytest.raises(weft.InvalidArgument, match="i64"):
        found.run(inputs={"x": np.int64([1, 2])}).wait()


def test_an_atomic_job_that_fails_changes_nothing(gpu):
    x, graph = gpu.array([[4.0]]), gpu.graph()
    graph.fill(x, -1)
    graph.call("potrf", a=x)
    with pytest.raises(weft.JobFailed):
        graph.run(atomic=True).wait()
    assert x.item() == 4


def test_printf_reaches_stdout_or_a_given_file(gpu, capsys):
    graph = gpu.graph()
    graph.for_each('printf("%d°\\n", v);', v=graph.param("v", np.int32(1)))
    file = io.StringIO()
    graph.run().wait()
    graph.run({"v": 2}, stdout=file).wait()
    assert (capsys.readouterr().out, file.getvalue()) == ("1°\n", "2°\n")


def test_explaining_names_the_tasks_and_runs_nothing(cpu):
    graph, n = cpu.graph(), cpu.zeros((), "i64")
    graph.for_each("n += 1;", n=n.update(), name="count")
    assert "count" in graph.explain()
    assert graph.explain(format="dot").startswith("digraph")
    assert n.item() == 0


def test_a_trace_names_the_tasks(cpu):
    graph = cpu.graph()
    graph.for_each("n += 1;", n=cpu.zeros((), "i64").update(), name="count")
    assert "count" in [span.name for span in graph.run(trace=True).wait().trace]


def test_a_token_over_tls_makes_a_tenant_with_its_quota(start_daemon, tmp_path, monkeypatch):
    ca, _ = certificate(tmp_path, "ca")
    chain, key = certificate(tmp_path, "server", "ca")
    address = f"127.0.0.1:{free_port()}"
    config = f"""
        tls: {{certificate: {chain}, key: {key}, client_ca: {ca}}}
        admins: {{users: [{os.geteuid()}]}}
        tenants:
          guest: {{certificates: [arm], quotas: {{host_memory: 8MiB, device_memory: 8MiB}}}}
    """
    daemon = start_daemon("--listen", address, config=config)
    token = daemon.stub().CreateToken(v1.CreateTokenRequest(tenant="guest")).secret
    with pytest.raises(weft.Unauthenticated):
        weft.connect(address, ca=ca, token="wrong")
    with pytest.raises(weft.Unavailable):
        weft.connect(address, token=token)
    own, own_key = certificate(tmp_path, "arm", "ca")
    with weft.connect(address, ca=ca, certificate=own, key=own_key) as gpu:
        assert gpu.status().tenant == "guest"
        gpu.graph().run(detached=True).wait()
    monkeypatch.setenv("WEFT_TOKEN", token + "\n")
    monkeypatch.setenv("WEFT_CA", str(ca))
    with weft.connect(address) as gpu:
        assert gpu.status().tenant == "guest"
        gpu.graph().run(detached=True).wait()
        values = np.arange(300_000)
        np.testing.assert_array_equal(gpu.array(values), values)
        with pytest.raises(weft.ResourceExhausted) as refusal:
            gpu.array(np.zeros(32 << 20, "u1"))
        assert (refusal.value.quota, refusal.value.limit) == ("host_memory", 8 << 20)


def test_detached_jobs_share_one_thread_and_end_in_any_order(start_daemon):
    with weft.connect(start_daemon().address) as gpu:
        stuck, quick = gpu.graph(), gpu.graph()
        stuck.await_("go")
        x = quick.data("x", "i64")
        quick.fill(x, quick.param("n", 0))
        jobs = [stuck.run(detached=True)]
        threads = threading.active_count()
        jobs += [stuck.run(detached=True) for _ in range(300)]
        jobs += [gpu.job(job.id) for job in jobs]
        assert threading.active_count() <= threads + 2
        others = [quick.run({"n": n}, outputs=[x], detached=True) for n in range(20)]
        assert [job.wait()[x] for job in others] == list(range(20))
        assert not any(job.done() for job in jobs)
    assert all(job.cancelled() for job in jobs)


def test_a_detached_job_is_held_back_by_a_slow_reader_and_holds_up_no_other(cpu, monkeypatch):
    monkeypatch.setattr(weft._job, "_EMIT_BACKLOG_BYTES", 1 << 20)
    monkeypatch.setattr(weft._job, "_EMIT_TIMEOUT_SECONDS", 600)
    graph = cpu.graph()
    x = graph.data("x", "uint8", 1 << 20, fill=1)
    graph.emit(x)
    graph.await_("flood")
    with graph.repeat(20):
        graph.emit(x)
    job = graph.run(detached=True)
    emits = job.emits()
    next(emits)
    cpu.signal("flood")
    eventually(lambda: job.info().state == v1.SUCCEEDED)
    cpu.graph().run(detached=True).wait(60)
    assert not job.done()
    assert sum(1 for _ in emits) == 20
