"""Jobs as futures, and the client among threads, signals and forks."""

import asyncio
import concurrent.futures
import os
import shutil
import signal
import subprocess
import sys
import textwrap
import threading

import numpy as np
import pytest
from support import eventually, is_running

import weft


@pytest.fixture(autouse=True, params=["WEFT_SPIN_US=0", "WEFT_SPIN_US=2000", "WEFT_TRANSPORT=grpc"])
def transport(request, cpu_daemon, monkeypatch):
    """Rings on which a waiter sleeps, rings on which it spins, and gRPC."""
    monkeypatch.setenv(*request.param.split("="))


def counter(gpu, event=None):
    n, graph = gpu.zeros((), "i64"), gpu.graph()
    if event:
        graph.await_(event)
    graph.for_each("n += 1;", n=n.update())
    graph.output(n)
    return graph, n


def script(text, **options):
    return subprocess.Popen(
        [sys.executable, "-B", "-c", textwrap.dedent(text)],
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        **options,
    )


def test_a_read_comes_after_the_runs_before_it(gpu):
    graph, n = counter(gpu)
    jobs = [graph.run() for _ in range(600)]
    assert n.item() == 600
    assert not concurrent.futures.wait(jobs).not_done
    assert [job.result()[n] for job in jobs] == list(range(1, 601))


def test_threads_share_a_connection_and_a_graph(cpu):
    graph, n = counter(cpu)

    def work(seed):
        values = np.full(100_000, seed)
        assert (cpu.array(values).numpy() == values).all()
        return [int(graph.run().wait()[n]) for _ in range(25)]

    with concurrent.futures.ThreadPoolExecutor(8) as pool:
        assert sorted(sum(pool.map(work, range(8)), [])) == list(range(1, 201))


def test_a_timeout_leaves_the_job_and_a_signal_lets_it_go(cpu):
    graph, n = counter(cpu, "late")
    job = graph.run()
    with pytest.raises(concurrent.futures.TimeoutError):
        job.wait(0.01)
    eventually(lambda: job.info().state == weft.v1.WAITING)
    assert job.running()
    seen = concurrent.futures.Future()
    job.add_done_callback(lambda _: seen.set_result(graph.run().id and cpu.signal("late")))
    cpu.signal("late")
    seen.result(60)
    assert n.item() == 2
    assert not job.cancel()
    with pytest.raises(weft.DeadlineExceeded):
        cpu.await_("late", deadline=0.01)


def test_each_way_of_ending_has_its_exception(cpu):
    job = counter(cpu, "never")[0].run()
    assert job.cancel() and job.cancelled()
    with pytest.raises(weft.Cancelled):
        job.wait()
    with pytest.raises(weft.DeadlineExceeded):
        counter(cpu, "never")[0].run(deadline=0.01).wait()
    with pytest.raises(weft.InvalidArgument, match="not a parameter"):
        counter(cpu)[0].run({"a": 1}).wait()

    x, graph = cpu.array([[-1.0]]), cpu.graph()
    graph.call("potrf", a=x)
    job = graph.run()
    assert isinstance(job.exception(), weft.JobFailed)
    assert 'graph.call("potrf", a=x)' in str(job.exception())
    with pytest.raises(weft.FailedPrecondition) as failure:
        x.numpy()
    assert failure.value.job_id == job.id


def test_emits_arrive_while_the_job_runs_and_end_with_its_error(gpu):
    graph = gpu.graph()
    flag = graph.data("flag", "i32", fill=7)
    with graph.while_(flag, limit=2):
        graph.emit(flag)
        graph.await_("next")
    seen = []
    with pytest.raises(weft.JobFailed, match="limit"):
        for emit in graph.run().emits():
            seen.append((emit.name, emit.value))
            gpu.signal("next")
    assert seen == [("flag", 7)] * 2


def test_a_slow_reader_holds_its_job_back_but_may_wait_for_it(cpu, monkeypatch):
    monkeypatch.setattr(weft._job, "_EMIT_BACKLOG_BYTES", 1 << 20)
    graph = cpu.graph()
    x = graph.data("x", "uint8", 1 << 20, fill=1)
    graph.emit(x)
    graph.await_("rest")
    with graph.repeat(20):
        graph.emit(x)
    job = graph.run()
    emits = job.emits()
    next(emits)
    cpu.signal("rest")
    job.wait()
    assert sum(1 for _ in emits) == 20


def test_an_await_that_gives_up_has_taken_no_signal(cpu):
    for round_ in range(200):
        sender = threading.Timer(round_ * 1e-5, cpu.signal, ["close"])
        sender.start()
        try:
            cpu.await_("close", deadline=0.001)
        except weft.DeadlineExceeded:
            cpu.await_("close", deadline=30)
        sender.join()
    with pytest.raises(weft.DeadlineExceeded, match="no signal came"):
        cpu.await_("close", deadline=0)


def test_asyncio_awaits_iterates_and_cancels(cpu):
    async def main():
        graph, n = counter(cpu)
        graph.emit(n)
        assert [r[n] for r in await asyncio.gather(graph.run(), graph.run())] == [1, 2]
        assert [emit.value async for emit in graph.run()] == [3]
        stuck = counter(cpu, "never")[0].run()
        with pytest.raises(asyncio.TimeoutError):
            await asyncio.wait_for(stuck, 0.01)
        with pytest.raises(weft.Cancelled):
            await stuck

    asyncio.run(main())


def test_closing_ends_the_jobs_that_threads_wait_for(cpu):
    job = counter(cpu, "never")[0].run()
    threading.Timer(0.05, cpu.close).start()
    with pytest.raises(weft.Cancelled, match="closed"):
        job.wait()
    with pytest.raises(weft.Error, match="closed"):
        cpu.status()


def test_closing_is_the_cause_even_if_the_daemon_tells_first_of_the_session(cpu):
    job = counter(cpu, "never")[0].run()
    assert job.id
    cpu._transport.closed = True
    cpu._transport._session._call.cancel()
    with pytest.raises(weft.Cancelled, match="closed"):
        job.wait()


@pytest.mark.parametrize("wait", ["job.wait()", "list(job.emits())", "n.numpy()"])
def test_ctrl_c_cancels_even_a_job_that_changes_named_data(cpu, wait):
    process = script(f"""
        import signal, weft
        signal.signal(signal.SIGINT, signal.default_int_handler)
        with weft.connect("{cpu.address}") as gpu:
            n, graph = gpu.zeros((), "i64", name="spun"), gpu.graph()
            with graph.repeat(2**60):
                graph.for_each("n += 1;", n=n.update())
            job = graph.run()
            print(job.id, flush=True)
            {wait}
    """)
    job = cpu.job(int(process.stdout.readline()))
    eventually(lambda: job.info().state == weft.v1.RUNNING)
    process.send_signal(signal.SIGINT)
    assert "KeyboardInterrupt" in process.communicate()[1]
    with pytest.raises(weft.Cancelled):
        job.wait(60)


@pytest.mark.parametrize(
    "call", ["gpu.status()", "x.numpy()", "graph.run().wait()", "graph.run().cancel()"]
)
def test_ctrl_c_at_any_point_of_a_call_leaves_a_connection_that_works_and_closes(cpu, call):
    process = script(f"""
        import faulthandler, itertools, sys, weft

        def is_interrupted(point):
            points = itertools.count()

            # Python runs signal handlers as a function begins, and as a built-in one returns.
            def interrupt(frame, event, _):
                if event in ("call", "c_return") and next(points) == point:
                    raise KeyboardInterrupt

            try:
                sys.setprofile(interrupt)
                {call}
                sys.setprofile(None)
            except KeyboardInterrupt:
                pass
            return next(points) > point

        for point in itertools.count():
            faulthandler.dump_traceback_later(30, exit=True)
            with weft.connect("{cpu.address}") as gpu:
                x, graph = gpu.array([7]), gpu.graph()
                graph.run().wait()
                if not is_interrupted(point):
                    break
                graph.run().wait()
                assert x.numpy() == [7]
        print(point)
    """)
    points, errors = process.communicate()
    assert process.returncode == 0, errors
    assert int(points) > 10


def test_a_forked_child_is_told_what_to_do_and_harms_nothing():
    process = script("""
        import os, sys, weft
        gpu = weft.local("cpu")
        x = gpu.array([1, 2])
        if os.fork() == 0:
            for attempt in (x.numpy, gpu.graph().run, lambda: weft.connect(gpu.address)):
                try:
                    attempt()
                except weft.FailedPrecondition as error:
                    print("spawn" in str(error))
            sys.exit()
        print(os.wait()[1], x.numpy())
    """)
    assert process.communicate(timeout=60)[0].splitlines() == ["True"] * 3 + ["0 [1 2]"]


@pytest.mark.parametrize("end", ["gpu.close()", "pass", "os.kill(os.getpid(), 9)"])
def test_a_private_daemon_ends_with_its_client(end):
    process = script(f"""
        import os, weft
        gpu = weft.local(["cpu", "cpu"], device_memory="64MiB")
        print(len(gpu.status().devices), gpu.status().keeper_pid, gpu.address[5:], flush=True)
        gpu.graph().run().wait()
        {end}
    """)
    devices, keeper, socket = process.communicate(timeout=60)[0].split()
    assert devices == "2"
    eventually(lambda: not is_running(int(keeper)) and not os.path.exists(socket))
    if "kill" in end:
        shutil.rmtree(os.path.dirname(socket))
    assert not os.path.exists(os.path.dirname(socket))


def test_no_daemon_and_a_bad_flag_are_told_apart(tmp_path):
    with pytest.raises(weft.Unavailable, match="absent.sock"):
        weft.connect(tmp_path / "absent.sock")
    with pytest.raises(weft.InvalidArgument, match="abacus"):
        weft.local("abacus")


def test_a_detached_job_outlasts_its_connection(cpu_daemon, cpu):
    with weft.connect(cpu_daemon.address) as first:
        graph = first.graph()
        x = graph.data("x", "i32", 2)
        graph.emit(x)
        graph.await_("resume")
        job_id = graph.run(inputs={x: [1, 2]}, outputs=[x], detached=True).id
    job = cpu.job(job_id)
    cpu.signal("resume")
    assert [emit.value.tolist() for emit in job.emits()] == [[1, 2]]
    assert job.wait()["x"].tolist() == [1, 2]
