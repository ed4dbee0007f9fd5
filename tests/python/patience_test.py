"""The daemon ends a worker or a job that keeps others waiting, and no other."""

import re
import time
from pathlib import Path

import pytest
from support import eventually
from tenants import Started

from weft import v1


def start_loading(stub, seconds):
    source = f"""extern "C" unsigned sleep(unsigned);
        static const unsigned slept = sleep({seconds});"""
    task = {"for_each": {"body": "(void)slept;"}, "place": "host"}
    started = Started(stub, {"modules": [{"source": source}], "tasks": [task]}).until(v1.RUNNING)
    mappings = Path(f"/proc/{stub.status().worker_pid}/maps")
    eventually(lambda: re.search(r"/[0-9a-f]{32}\.so", mappings.read_text()))
    return started


@pytest.mark.parametrize("cancelled", ["waiting", "loading"])
def test_a_cancel_does_not_end_a_worker_that_is_loading_code_and_has_other_jobs(
    start_daemon, cancelled
):
    stub = start_daemon().stub()
    waiting = Started(stub, {"tasks": [{"await": "go"}]}).until(v1.WAITING)
    loading = start_loading(stub, seconds=7)
    victim, other = (waiting, loading) if cancelled == "waiting" else (loading, waiting)

    state = victim.cancel().state
    # A job that the worker is loading runs before the worker reads of its cancel.
    assert state == "CANCELLED" or (victim is loading and state == "SUCCEEDED")
    stub.Signal(v1.SignalRequest(event="go"))
    other.outcome().ok()
    assert stub.status().workers_replaced == 0


def test_a_cancel_ends_a_worker_that_is_loading_its_only_job(start_daemon):
    stub = start_daemon().stub()
    loading = start_loading(stub, seconds=50)
    assert loading.cancel().state == "CANCELLED"
    assert stub.status().workers_replaced == 1


def test_a_new_cycle_of_waits_gets_a_whole_second_to_be_signalled(start_daemon):
    stub = start_daemon().stub()
    graphs = [stub.register({"tasks": [{"await": a}, {"signal": b}]}) for a, b in ("ab", "ba")]
    earlier = Started(stub, {"tasks": [{"await": "other"}]}).until(v1.WAITING)
    time.sleep(0.7)

    began = time.monotonic()
    *_, last = stub.Run(iter([v1.RunRequest(graph_id=graph) for graph in graphs]))
    assert "cycle" in last.events[-1].finished.error.message and time.monotonic() - began >= 1
    assert earlier.info().state == v1.WAITING
