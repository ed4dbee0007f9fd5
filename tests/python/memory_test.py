"""Quotas on memory, and more data than a device holds."""

import os
import signal
import subprocess
import sys
import threading
import time
from contextlib import contextmanager

import grpc
import pytest
from support import PATIENCE, error_of, eventually
from tenants import MIB, MODULE, Started, add, bump, config, holds, job, kernel, places, put, tenant

from weft import v1

EXHAUSTED = grpc.StatusCode.RESOURCE_EXHAUSTED.value[0]
HOST, DEVICE = "host", "device:0"


@pytest.fixture(scope="module")
def lab(start_module_daemon, backend):
    text = config(
        ada={},
        bob={},
        small={"device_memory": "4MiB"},
        lean={"host_memory": "4MiB"},
        both={"device_memory": "4MiB", "host_memory": "2MiB"},
    )
    return start_module_daemon("--device-memory", "16MiB", backend=backend, config=text)


@pytest.fixture
def join(lab):
    """Gives tenants, and frees their data afterwards."""
    stubs = []
    yield lambda name: stubs.append(tenant(lab, name)) or stubs[-1]
    for stub in stubs:
        for data in stub.ListData(v1.ListDataRequest()).data:
            stub.FreeData(v1.FreeDataRequest(data=v1.DataHandle(id=data.id)))


def load(stub, size, *names):
    for name in names:
        put(stub, name, size)
        bump(stub, name, size)


def fill(name, size):
    return {"fill": {"target": {"data": {"name": name}}, "value": {"integer": 1}}}, {
        "name": name,
        "layout": {"dtype": "I32", "shape": [size // 4]},
    }


def make_on_device(stub, name, size):
    task, data = fill(name, size)
    stub.DeclareData(v1.DeclareDataRequest(name=name, layout=data["layout"]))
    return stub.submit(job([name], task))


def test_a_task_past_the_device_quota_is_refused_with_the_limit_and_the_use(join):
    small = join("small")
    load(small, MIB, "x")

    refused = make_on_device(small, "big", 5 * MIB)

    assert (refused.state, refused.error.code) == ("REFUSED", EXHAUSTED)
    error = refused.error
    assert (error.quota, error.limit, error.use) == ("device_memory", 4 * MIB, MIB)
    assert "quota device_memory" in error.message
    make_on_device(join("ada"), "big", 5 * MIB).ok()


def test_within_its_quota_a_tenants_own_coldest_data_makes_way(join):
    small, ada = join("small"), join("ada")
    load(ada, MIB, "older")
    load(small, 3 * MIB // 2, "a", "b", "c")

    assert [places(small, name) for name in "abc"] == [[HOST], [DEVICE], [DEVICE]]
    assert places(ada, "older") == [DEVICE]
    assert small.status().devices[0].used_bytes <= 4 * MIB
    assert all(holds(small, name, 1) for name in "abc")


def test_a_rerun_keeps_its_data_warm(join):
    small = join("small")
    size = 3 * MIB // 2
    load(small, size, "a")
    again = small.register(job(["a"], add("a", size)))
    for _ in range(2):
        small.run(again).ok()
    load(small, size, "b")
    small.run(again).ok()

    load(small, size, "c")

    assert (places(small, "a"), places(small, "b")) == ([DEVICE], [HOST])


def test_an_upload_past_the_host_quota_is_refused_and_nothing_is_lost(join):
    lean = join("lean")
    put(lean, "x", 3 * MIB, 7)

    with pytest.raises(grpc.RpcError) as refusal:
        put(lean, "y", 2 * MIB)

    error = error_of(refusal.value)
    assert (error.code, error.quota) == (EXHAUSTED, "host_memory")
    assert (error.limit, error.use) == (4 * MIB, 3 * MIB)
    assert holds(lean, "x", 7)


def test_a_stale_host_instance_does_not_use_up_the_host_quota(join):
    lean = join("lean")
    load(lean, 3 * MIB, "x")

    put(lean, "y", 3 * MIB, 5)

    assert holds(lean, "y", 5)
    lean.FreeData(v1.FreeDataRequest(data=v1.DataHandle(name="y")))
    assert holds(lean, "x", 1)


def test_a_tenant_cannot_pass_its_host_quota_by_evicting_its_own_data(join):
    both = join("both")
    make_on_device(both, "a", 3 * MIB).ok()

    refused = make_on_device(both, "b", 3 * MIB)

    assert (refused.state, refused.error.quota) == ("REFUSED", "host_memory")
    assert places(both, "a") == [DEVICE]


def test_the_coldest_data_of_all_tenants_moves_to_the_host_and_returns(join):
    ada, bob = join("ada"), join("bob")
    load(bob, 5 * MIB, "b1")
    load(ada, 5 * MIB, "a1", "a2")
    bump(bob, "b1", 5 * MIB)

    load(bob, 5 * MIB, "b2")

    assert [places(ada, "a1"), places(ada, "a2")] == [[HOST], [DEVICE]]
    assert [places(bob, "b1"), places(bob, "b2")] == [[DEVICE], [DEVICE]]
    assert ada.status().devices[0].all_tenants_bytes == 15 * MIB
    assert bump(ada, "a1", 5 * MIB).stats.bytes_copied == 5 * MIB
    assert holds(ada, "a1", 2) and holds(ada, "a2", 1)
    assert holds(bob, "b1", 2) and holds(bob, "b2", 1)


def test_a_full_host_quota_does_not_let_a_tenant_keep_the_device(join):
    lean, ada = join("lean"), join("ada")
    make_on_device(lean, "x", 12 * MIB).ok()

    load(ada, 12 * MIB, "y")

    assert places(lean, "x") == [HOST]
    assert holds(lean, "x", 1)
    assert make_on_device(lean, "more", MIB).error.quota == "host_memory"


def test_busy_tenants_that_each_need_most_of_the_device_all_finish(join):
    size, runs = 10 * MIB, 30
    stubs = [join(name) for name in ("ada", "bob")]
    states = []

    def work(stub):
        put(stub, "x", size)
        graph = stub.register(job(["x"], add("x", size)))
        for batch in stub.Run(iter([v1.RunRequest(graph_id=graph)] * runs)):
            states.extend(e.finished.state for e in batch.events if e.HasField("finished"))

    threads = [threading.Thread(target=work, args=[stub]) for stub in stubs]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()

    assert states == [v1.SUCCEEDED] * 2 * runs
    assert all(holds(stub, "x", runs) for stub in stubs)


@contextmanager
def never_idle(stub, content):
    """Keeps many runs of a graph under way. Gives the states of those that have finished."""
    graph = stub.register(content)
    window, done = threading.Semaphore(64), threading.Event()
    states = []

    def requests():
        while window.acquire() and not done.is_set():
            yield v1.RunRequest(graph_id=graph)

    def work():
        for event in (event for batch in stub.Run(requests()) for event in batch.events):
            if event.HasField("finished"):
                states.append(event.finished.state)
                window.release()

    thread = threading.Thread(target=work)
    thread.start()
    try:
        eventually(lambda: states)
        yield states
    finally:
        done.set()
        thread.join()


def test_a_tenant_that_is_never_idle_still_makes_way(join):
    ada, bob = join("ada"), join("bob")
    size = 10 * MIB
    put(ada, "x", size)

    with never_idle(ada, job(["x"], add("x", size))) as states:
        load(bob, size, "y")

    assert set(states) == {v1.SUCCEEDED}
    assert holds(ada, "x", len(states)) and holds(bob, "y", 1)


def with_scratch(size):
    """Has no stored data. Its output is 2."""
    task, data = fill("scratch", size)
    first = {"data": {"name": "scratch"}, "ranges": [{"end": 1}]}
    copy = {"copy": {"from": first, "to": {"data": {"name": "out"}}}}
    return {
        "modules": [MODULE],
        "data": [data, {"name": "out", "layout": {"dtype": "I32", "shape": [1]}}],
        "tasks": [task, kernel("dawdle", "scratch", 5_000_000), copy],
        "outputs": ["out"],
    }


def test_a_tenants_endless_reruns_make_way_for_its_job_that_needs_their_scratch_memory(join):
    small = join("small")

    with never_idle(small, with_scratch(3 * MIB)) as states:
        other = Started(small, with_scratch(2 * MIB)).until(v1.SUCCEEDED)

    assert set(states) == {v1.SUCCEEDED}
    assert other.outcome().outputs["out"] == [2]


def test_a_job_waits_for_memory_that_cannot_move_and_says_so_while_small_ones_pass(join):
    ada, bob, small = join("ada"), join("bob"), join("small")
    size = 10 * MIB
    put(ada, "x", size)
    put(bob, "y", size)
    holder = Started(ada, job(["x"], add("x", size), {"await": "go"}, add("x", size)))
    holder.until(v1.WAITING)

    waiter = Started(bob, job(["y"], add("y", size)))
    eventually(lambda: waiter.info().waits_for == "memory on device:0")
    load(small, MIB, "z")
    ada.Signal(v1.SignalRequest(event="go"))

    holder.outcome().ok()
    waiter.outcome().ok()
    assert holds(ada, "x", 2) and holds(bob, "y", 1)


def test_a_job_whose_plan_fills_the_device_makes_do_with_what_a_neighbour_leaves(join):
    ada, bob = join("ada"), join("bob")
    put(ada, "x", 3 * MIB)
    holder = Started(ada, job(["x"], add("x", 3 * MIB), {"await": "go"}, add("x", 3 * MIB)))
    holder.until(v1.WAITING)
    names = [f"y{number}" for number in range(24)]
    for name in names:
        put(bob, name, MIB)

    Started(bob, job(names, *[add(name, MIB) for name in names * 2])).until(v1.SUCCEEDED)

    assert holder.info().state == v1.WAITING
    ada.Signal(v1.SignalRequest(event="go"))
    holder.outcome().ok()
    assert holds(ada, "x", 2) and all(holds(bob, name, 2) for name in names)


def test_a_tenants_later_jobs_stop_passing_one_that_has_long_waited_for_room(start_daemon):
    stub = start_daemon("--device-memory", "16MiB").stub()
    load(stub, 8 * MIB, "old")
    put(stub, "large", 12 * MIB)
    put(stub, "small", MIB)
    large = job(["large"], add("large", 12 * MIB))
    small = job(["small"], add("small", MIB))
    keeper = stub.status().keeper_pid

    os.kill(keeper, signal.SIGSTOP)
    try:
        first = Started(stub, large)
        eventually(lambda: first.info().waits_for == "memory on device:0")
        time.sleep(1.2)
        later = Started(stub, small)
        eventually(lambda: later.info().waits_for == "memory on device:0")
    finally:
        os.kill(keeper, signal.SIGCONT)

    first.outcome().ok()
    later.outcome().ok()
    assert holds(stub, "large", 1) and holds(stub, "small", 1) and holds(stub, "old", 1)


def module_job(body, source=""):
    return {
        "modules": [{"source": f"{source}\n__global__ void use(int* x) {{ {body} }}"}],
        "data": [{"name": "x", "layout": {"dtype": "I32"}, "fill": {"integer": 0}}],
        "tasks": [
            {
                "kernel": {
                    "name": "use",
                    "grid": [1],
                    "block": [1],
                    "arguments": [{"operand": {"data": {"name": "x"}, "access": "UPDATE"}}],
                }
            }
        ],
    }


def with_variable(size):
    return module_job("*x = ++table[*x];", f"__device__ char table[{size}];")


def test_a_modules_variables_count_towards_the_quota(join):
    small = join("small")

    refused = small.submit(with_variable(5 * MIB))
    assert (refused.state, refused.error.quota) == ("REFUSED", "device_memory")
    assert refused.error.use >= 5 * MIB

    load(small, 2 * MIB, "x")
    small.submit(with_variable(3 * MIB)).ok()
    eventually(lambda: places(small, "x") == [HOST])
    assert 3 * MIB <= small.status().devices[0].used_bytes <= 4 * MIB
    # A job that needs the room gets a worker without that module.
    bump(small, "x", 2 * MIB)
    assert holds(small, "x", 2)


def test_a_worker_whose_code_takes_memory_past_the_quota_is_ended(join, backend):
    small = join("small")
    load(small, MIB, "kept")
    if backend == "cuda":
        # The driver sets a stack of this size aside for every thread that the GPU can hold.
        body = "volatile int stack[2048]; stack[*x] = 1; *x = stack[*x + 1];"
    else:
        body = "char* p = (char*)malloc(1 << 29); memset(p, 1, 1 << 29); *x = *(volatile char*)p;"
    greedy = module_job(body)
    greedy["tasks"].append({"await": "never"})

    ended = small.submit(greedy, deadline_seconds=PATIENCE)

    assert (ended.state, ended.error.quota) == ("FAILED", "device_memory"), ended.error.message
    assert ended.error.use > ended.error.limit == 4 * MIB
    assert bump(small, "kept", MIB).stats.bytes_copied == 0


def test_the_plans_that_weft_caches_do_not_take_a_worker_past_the_quota(start_daemon, backend):
    stub = tenant(
        start_daemon(backend=backend, config=config(ada={"device_memory": "1MiB"})), "ada"
    )
    put(stub, "x", 1024)
    loop = {"repeat": {"count": 2, "tasks": [add("x", 1024)]}}
    runs = 0

    def register(number):
        # A fill of its own size makes each graph another one.
        task, data = fill("other", 4 * (number + 1))
        content = job(["x"], loop, task, loop, loop)
        return stub.register({**content, "data": [*content["data"], data]})

    def plans_built_by(graphs):
        nonlocal runs
        runs += len(graphs)
        return sum(stub.run(graph).ok().stats.plans_built for graph in graphs)

    graphs = [register(number) for number in range(300)]
    recent = graphs[-200:]  # Their plans fit a cache of the usual size, but not one of half that.
    assert plans_built_by(graphs) >= len(graphs)
    if backend == "cpu":
        # Plans are small here, so a leak stands in for the memory that the driver takes for them.
        # Its 160 MiB are enough to shrink the cache, and too little to end the worker.
        assert plans_built_by(recent) == 0
        leak = "char* p = (char*)malloc(5 << 25); memset(p, 1, 5 << 25); *x = *(volatile char*)p;"
        stub.submit(module_job(leak)).ok()

    # Once an audit has shrunk the cache, each plan is dropped before its graph runs again.
    eventually(lambda: plans_built_by(recent) == len(recent))

    assert stub.status().workers_replaced == 0
    assert holds(stub, "x", 6 * runs)


@pytest.mark.parametrize("cut_by", ["trace", "signals"])
def test_a_job_in_thousands_of_parts_does_not_take_a_worker_past_the_quota(
    start_daemon, backend, cut_by
):
    stub = tenant(
        start_daemon(backend=backend, config=config(ada={"device_memory": "1MiB"})), "ada"
    )
    put(stub, "x")
    parts = 4000  # Whose CUDA graphs would take 440 MiB together.
    part = [add("x"), {"signal": "done"}] if cut_by == "signals" else [add("x")]
    graph = stub.register(job(["x"], *part * parts))

    runs = [
        stub.run(graph, trace=cut_by == "trace", disabled_passes=["chain"]).ok() for _ in range(6)
    ]
    time.sleep(1)  # For the last audits.

    assert all(run.stats.launches >= parts for run in runs)
    assert stub.status().workers_replaced == 0
    assert holds(stub, "x", 6 * parts)


def test_a_lower_quota_takes_effect_at_a_reload(start_daemon, backend):
    daemon = start_daemon(backend=backend, config=config(ada={"device_memory": "8MiB"}))
    ada = tenant(daemon, "ada")
    load(ada, 3 * MIB, "a", "b")

    daemon.write("weftd.yaml", config(ada={"device_memory": "4MiB"}))
    daemon.process.send_signal(signal.SIGHUP)

    eventually(lambda: places(ada, "a") == [HOST])
    assert places(ada, "b") == [DEVICE]
    assert holds(ada, "a", 1)


def test_a_worker_that_does_not_let_go_of_a_slab_is_ended(start_daemon):
    # A cpu device's slabs cost nothing until they are touched.
    daemon = start_daemon(config=config(ada={}, bob={}))
    ada, bob = tenant(daemon, "ada"), tenant(daemon, "bob")
    size = ada.status().devices[0].memory_bytes // (5 * MIB) * 3 * MIB
    write = {"for_each": {"body": "x(0) = 1;", "operands": [{"data": {"name": "x"}, "access": 2}]}}
    large = {"data": [fill("x", size)[1]], "tasks": [write]}
    ada.submit(large).ok()
    os.kill(ada.status().worker_pid, signal.SIGSTOP)

    bob.submit(large).ok()

    assert ada.status().workers_replaced == 1
    assert "let go of memory" in daemon.log()


HOG = """
import sys, cupy
memory = cupy.cuda.alloc(int(sys.argv[1]))
print(flush=True)
sys.stdin.read()
"""


@pytest.mark.gpu
@pytest.mark.skipif("WEFT_TEST_WHOLE_GPU" not in os.environ, reason="fills the GPU")
def test_tenants_share_what_an_outside_program_leaves_free(start_daemon):
    pytest.importorskip("cupy")
    daemon = start_daemon(backend="cuda", config=config(ada={}, bob={}))
    ada, bob = tenant(daemon, "ada"), tenant(daemon, "bob")
    for stub in (ada, bob):
        load(stub, MIB, "small")
    before = ada.status().devices[0]
    taken = before.memory_bytes - 4096 * MIB
    size = 1024 * MIB

    with subprocess.Popen(
        [sys.executable, "-c", HOG, str(taken)], stdin=subprocess.PIPE, stdout=subprocess.PIPE
    ) as hog:
        hog.stdout.readline()
        for name in "abc":
            for stub in (ada, bob):
                make_on_device(stub, name, size).ok()
        during = ada.status().devices[0]
        assert places(ada, "a") == [HOST]
        assert places(bob, "c") == [DEVICE]
        for stub in (ada, bob):
            bump(stub, "a", size)
        hog.stdin.close()

    assert during.memory_bytes <= 4096 * MIB
    assert taken <= during.outside_bytes - before.outside_bytes <= taken + 1536 * MIB
    assert holds(ada, "a", 2)
    eventually(lambda: ada.status().devices[0].memory_bytes > taken)
