"""The Python client over rings. client_jobs_test.py runs on both transports."""

import itertools
import linecache
import sys

import numpy as np
import pytest
from client_jobs_test import counter
from support import PATIENCE, eventually

import weft
from weft import _ring_channel

pytestmark = pytest.mark.skipif(
    not _ring_channel.rings_are_supported(), reason="needs CPython on x86-64"
)


def refuse_grpc(connection, monkeypatch):
    monkeypatch.setattr(connection._transport, "_stub", None)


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
    monkeypatch.setattr(_ring_channel.RingChannel, "__init__", None)
    with weft.connect(cpu_daemon.address) as gpu:
        graph, n = counter(gpu)
        assert graph.run().wait()[n] == 1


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


def test_ctrl_c_anywhere_in_a_waiters_reading_loses_and_doubles_nothing(cpu_daemon, monkeypatch):
    monkeypatch.setenv("WEFT_SPIN_US", "200000")
    with weft.connect(cpu_daemon.address) as gpu:
        graph, n = counter(gpu)
        big = graph.data("big", "i64", 1 << 16)  # It comes through leased memory.
        graph.for_each("big(i) = n;", big=big.write(), n=n.read(), over=big)
        graph.output(big)
        graph.run().wait()

        skipped = ("watch", "arrived", "__del__")

        def interrupt_at(line):
            lines = itertools.count()

            def trace(frame, event, _):
                if not frame.f_globals["__name__"].startswith("weft."):
                    return None
                # Python takes no signal between a `with` block and the release of its lock, and
                # the turns of the spin are all alike. A finalizer swallows the exception.
                text = linecache.getline(frame.f_code.co_filename, frame.f_lineno)
                counts = "with " not in text and frame.f_code.co_name not in skipped
                if event == "line" and counts and next(lines) == line:
                    raise KeyboardInterrupt
                return trace

            return trace

        interrupted = 0
        for line in range(250):
            job = graph.run()
            if read_events := job._context.read_events:
                sys.settrace(interrupt_at(line))
                try:
                    read_events(PATIENCE)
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
