"""The Python client over rings. client_jobs_test.py runs on both transports."""

import concurrent.futures
import itertools
import linecache
import os
import re
import signal
import subprocess
import sys
import textwrap
import threading
from pathlib import Path

import numpy as np
import pytest
from client_jobs_test import counter, script
from support import PATIENCE, eventually

import weft
from weft import v1

weft_rings = pytest.importorskip("weft_rings")


def refuse_grpc(connection, monkeypatch):
    monkeypatch.setattr(connection._transport, "_start", None)


def test_jobs_and_arrays_need_no_grpc_call(cpu, monkeypatch):
    refuse_grpc(cpu, monkeypatch)
    graph, n = counter(cpu, "go")
    job = graph.run()
    cpu.signal("go")
    assert job.wait()[n] == n.item() == 1
    n.free()
    with pytest.raises(weft.NotFound):
        n.item()


def test_the_transport_can_be_chosen(cpu_daemon, monkeypatch):
    monkeypatch.setenv("WEFT_TRANSPORT", "grpc")
    monkeypatch.setattr(weft_rings, "Client", None)
    with weft.connect(cpu_daemon.address) as gpu:
        graph, n = counter(gpu)
        assert graph.run().wait()[n] == 1


def test_a_client_without_the_extension_uses_grpc(cpu_daemon, monkeypatch):
    monkeypatch.setattr(weft._rings, "weft_rings", None)
    with weft.connect(cpu_daemon.address) as gpu:
        graph, n = counter(gpu)
        assert graph.run().wait()[n] == 1


@pytest.mark.skipif("WEFT_BUILD_ENV" not in os.environ, reason="needs ./dev")
@pytest.mark.parametrize("python", ["3.10", "3.11", "3.12"])
def test_each_python_has_an_extension_that_makes_calls(cpu_daemon, python):
    code = f"""
        import weft_rings
        client = weft_rings.Client({os.fsencode(cpu_daemon.address[5:] + ".side")}, "")
        call = client.start("Signal")
        call.write({v1.SignalRequest(event="e").SerializeToString()})
        print(call.read(), call.read(), call.status(), client.start("GetStatus"))
    """
    program = Path(os.environ["WEFT_BUILD_ENV"]).parent / f"python{python}/bin/python"
    assert subprocess.check_output([program, "-c", textwrap.dedent(code)]) == b"b'' None b'' None\n"


def test_the_extension_needs_no_library_that_python_may_have_an_older_one_of():
    needed = subprocess.check_output(["ldd", weft_rings.__file__], text=True)
    assert "libc.so" in needed
    assert not re.search(r"stdc\+\+|absl|protobuf", needed)


def test_a_process_exits_cleanly_while_its_threads_wait(cpu_daemon):
    process = script(f"""
        import threading, time, weft
        gpu = weft.connect("{cpu_daemon.address}")
        weft._connection._open.clear()  # So that nothing closes it at the exit.
        graph = gpu.graph()
        graph.for_each("n = 1;", n=gpu.zeros((), "i64"))
        def work():
            while True:
                graph.run().wait()
        for _ in range(3):
            threading.Thread(target=work, daemon=True).start()
        graph.run().wait()
        time.sleep(0.1)
        class Slow:
            def __del__(self, sleep=time.sleep):
                sleep(0.2)
        slow = Slow()
    """)
    assert (process.communicate(timeout=PATIENCE)[1], process.returncode) == ("", 0)


def test_threads_that_share_the_reading_each_get_their_own_results(cpu):
    graph = cpu.graph()
    y = graph.data("y", "f64")
    graph.for_each("y = 2 * x;", y=y, x=graph.param("x", 0.0))
    graph.output(y)

    def work(first):
        for x in range(first, first + 500):
            job = graph.run({"x": float(x)})
            if x % 3 == 0:
                concurrent.futures.wait([job], PATIENCE)
            assert job.wait(PATIENCE)[y] == 2 * x

    with concurrent.futures.ThreadPoolExecutor(4) as pool:
        list(pool.map(work, range(0, 4000, 1000)))


@pytest.mark.timeout(PATIENCE)
def test_a_signal_handler_can_cancel_the_job_that_its_thread_waits_for(cpu):
    graph, _ = counter(cpu, "never")
    job = graph.run()
    before = signal.signal(signal.SIGUSR1, lambda *_: job.cancel())
    try:
        threading.Timer(0.01, os.kill, [os.getpid(), signal.SIGUSR1]).start()
        with pytest.raises(weft.Cancelled):
            job.wait(PATIENCE)
    finally:
        signal.signal(signal.SIGUSR1, before)


def test_messages_larger_than_the_rings_pass_both_ways_at_once(cpu, monkeypatch):
    refuse_grpc(cpu, monkeypatch)
    monkeypatch.setattr(weft._shared, "_MIN_STAGED_BYTES", 1 << 40)
    values = np.arange(700_001, dtype="i4")
    np.testing.assert_array_equal(cpu.array(values).numpy(), values)
    graph = cpu.graph()
    x = graph.data("x", "i32", values.size)
    graph.for_each("x(i) += 1;", x=x.update(), over=x)
    jobs = [graph.run(inputs={x: values + run}, outputs=[x]) for run in range(6)]
    for run, job in enumerate(jobs):
        np.testing.assert_array_equal(job.wait(PATIENCE)[x], values + run + 1)


def test_an_upload_that_is_refused_early_leaves_its_channel_usable(cpu, monkeypatch):
    monkeypatch.setattr(weft._shared, "_MIN_STAGED_BYTES", 1 << 40)
    x = cpu.empty(1 << 20, "i32")
    x.free()
    with pytest.raises(weft.NotFound):
        x.set(np.zeros(1 << 20, "i4"))
    assert cpu.array([1, 2]).numpy().tolist() == [1, 2]


def test_ctrl_c_anywhere_in_a_waiters_reading_loses_and_doubles_nothing(cpu_daemon):
    with weft.connect(cpu_daemon.address) as gpu:
        graph, n = counter(gpu)
        big = graph.data("big", "i64", 1 << 16)  # It comes through leased memory.
        graph.for_each("big(i) = n;", big=big.write(), n=n.read(), over=big)
        graph.output(big)
        graph.run().wait()

        def interrupt_at(line):
            lines = itertools.count()

            def trace(frame, event, _):
                if not frame.f_globals["__name__"].startswith("weft."):
                    return None
                # Python takes no signal between a `with` block and the release of its lock, nor
                # before the first call of a `finally` block. A finalizer swallows the exception.
                text = linecache.getline(frame.f_code.co_filename, frame.f_lineno)
                counts = (
                    not re.search(r"with |\.leave\(", text) and frame.f_code.co_name != "__del__"
                )
                if event == "line" and counts and next(lines) == line:
                    raise KeyboardInterrupt
                return trace

            return trace

        interrupted = 0
        for line in range(250):
            job = graph.run()
            if stream := job._stream:
                sys.settrace(interrupt_at(line))
                try:
                    stream.read_for(job, PATIENCE)
                except KeyboardInterrupt:
                    interrupted += 1
                finally:
                    sys.settrace(None)
            result = job.wait(PATIENCE)
            assert result[n] == line + 2
            assert (result[big] == line + 2).all()
            idle = list(gpu._shared._idle)
            assert len(set(map(id, idle))) == len(idle)
        assert interrupted > 0
        eventually(lambda: not gpu._stream.open_jobs())
