"""A tenant that takes all that it can get is refused by name, and leaves room for the others."""

import itertools
import os
import resource
import shutil
import signal
import subprocess

import grpc
import numpy as np
import pytest
from process_use import costs_at_most, mebibytes
from support import Outcome, Stub, error_of, eventually, graph, named, refusal
from tenants import MIB, add, bump, config, holds, job, put, tenant

import weft
from weft import v1

SMALL = {"daemon_memory": "64MiB"}


def connect(daemon, name):
    token = daemon.stub().CreateToken(v1.CreateTokenRequest(tenant=name)).secret
    return weft.connect(daemon.address, token=token)


def works(stub):
    put(stub, "proof", value=6)
    bump(stub, "proof")
    return holds(stub, "proof", 7)


def take_all(take, smallest):
    """Calls `take` with ever smaller sizes. Returns the sum that it got, and the last refusal."""
    total, size, last = 0, 1 << 46, None
    while size >= smallest:
        try:
            take(size)
            total += size
        except grpc.RpcError as error:
            size, last = size // 2, error_of(error)
    return total, last


def share_all(stub, calls):
    """Shared memory that nobody touches counts in full, but takes none of the machine's."""

    def share(size):
        calls.append(stub.ShareMemory(v1.ShareMemoryRequest(bytes=size)))
        next(calls[-1])

    return take_all(share, smallest=64 << 10)


def declare(stub, name, size, tile=()):
    layout = v1.Layout(dtype=v1.U8, shape=[size], tile=tile)
    return stub.DeclareData(v1.DeclareDataRequest(name=name, layout=layout))


def test_by_default_each_tenant_gets_half_of_the_host_memory_that_is_left(start_daemon):
    calls = []
    whole, _ = share_all(start_daemon().stub(), calls)
    daemon = start_daemon(config=config(a={}, b={}, c={}, d={}))
    for number, name in enumerate("abc", 1):
        total, why = share_all(tenant(daemon, name), calls)
        assert why.quota == "host_memory"
        assert total == pytest.approx(whole / 2**number, rel=0.15)
    assert works(tenant(daemon, "d"))


@pytest.mark.parametrize(
    "text",
    [
        f"{{unlisted_users: refuse, tenants: {{only: {{users: [{os.getuid()}]}}}}}}",
        "defaults: {quotas: {host_memory: unlimited}}",
    ],
)
def test_a_tenant_that_is_alone_or_unlimited_gets_all_of_the_host(start_daemon, text):
    calls = []
    whole, _ = share_all(start_daemon().stub(), calls)
    assert share_all(start_daemon(config=text).stub(), calls)[0] == whole


def test_a_reload_that_adds_a_neighbour_brings_the_default_limits(start_daemon):
    alone = f"{{unlisted_users: refuse, tenants: {{a: {{users: [{os.getuid()}]}}}}}}"
    daemon = start_daemon(config=alone)
    stub = daemon.stub()
    stub.status()
    daemon.write("weftd.yaml", alone.replace("refuse", "admit"))
    daemon.process.send_signal(signal.SIGHUP)
    eventually(lambda: "config_reloaded" in daemon.log())
    assert share_all(stub, [])[1].quota == "host_memory"


def test_loans_leave_half_of_a_device_to_the_others(start_daemon):
    daemon = start_daemon("--device-memory", "64MiB", config=config(a={}, b={}))
    a, loans = tenant(daemon, "a"), []
    with pytest.raises(grpc.RpcError) as caught:
        for number in range(8):
            put(a, f"x{number}", 8 * MIB)
            loans.append(a.LendData(v1.LendDataRequest(data=named(f"x{number}"))))
            next(loans[-1])
    assert error_of(caught.value).quota == "device_memory" and number == 4
    b = tenant(daemon, "b")
    put(b, "y", 24 * MIB)
    bump(b, "y", 24 * MIB)
    assert holds(b, "y", 1)


def test_named_data_reserves_disk_and_leaves_room_for_the_others(start_daemon, tmp_path):
    daemon = start_daemon(config=config(a={}, b={}), state_dir=tmp_path)
    a, names = tenant(daemon, "a"), []

    def name(size):
        names.append(declare(a, f"x{len(names)}", size).name)

    total, why = take_all(name, smallest=MIB)
    # Half of the disk, with room for two copies of each.
    assert why.quota == "disk"
    assert total == pytest.approx(shutil.disk_usage(tmp_path).free / 4, rel=0.15)

    b = tenant(daemon, "b")
    put(b, "y", MIB, value=3)
    assert b.SaveData(v1.SaveDataRequest(data=named("y"))).saved
    assert error_of(refusal(declare, a, "more", total // 2)).quota == "disk"
    for each in names:
        a.FreeData(v1.FreeDataRequest(data=named(each)))
    declare(a, "more", total // 2)


def test_data_is_refused_a_name_that_its_disk_quota_could_not_keep(start_daemon, tmp_path):
    stub = start_daemon(config="defaults: {quotas: {disk: 10MB}}", state_dir=tmp_path).stub()
    declare(stub, "a", 6_000_000)
    why = error_of(refusal(declare, stub, "b", 6_000_000))
    assert (why.quota, why.limit, why.data) == ("disk", 10_000_000, "b")
    stub.put("a", np.ones(7_000_000, "u1"))  # What it replaces doesn't count.


@pytest.mark.unsanitized
def test_the_tiles_of_stored_data_count_as_the_daemons_memory(start_daemon):
    daemon = start_daemon(config=config(a=SMALL, b={}))
    a = tenant(daemon, "a")
    with costs_at_most(daemon, mib=64, seconds=10), pytest.raises(grpc.RpcError) as caught:
        for number in range(100):
            declare(a, f"x{number}", 50_000, tile=[1])
    assert error_of(caught.value).quota == "daemon_memory" and number > 0
    a.FreeData(v1.FreeDataRequest(data=named("x0")))
    declare(a, "again", 50_000, tile=[1])
    assert works(tenant(daemon, "b"))


def copies(source, target, count):
    """A job that copies back and forth between two arrays with these layouts."""
    there = 'tasks {copy {from {data {name: "p"}} to {data {name: "q"}}}}'
    back = 'tasks {copy {from {data {name: "q"}} to {data {name: "p"}}}}'
    return f"""data {{name: "p" layout {{dtype: U8 {source}}} fill {{integer: 1}}}}
        data {{name: "q" layout {{dtype: U8 {target}}}}} {(there + back) * count}"""


LARGE_PLANS = {
    "many tiles": copies("shape: 4000000 tile: 1", "shape: 4000000 tile: 1", 1),
    "many tasks": copies("shape: 20000 tile: 1", "shape: 20000 tile: 1", 500),
    "tiles that cross": copies(
        "shape: [4096, 4096] tile: [1, 4096]", "shape: [4096, 4096] tile: [4096, 1]", 1
    ),
}


@pytest.mark.unsanitized
@pytest.mark.parametrize("case", LARGE_PLANS)
def test_a_plan_that_outgrows_the_quota_refuses_its_job(start_daemon, case):
    daemon = start_daemon(config=config(a=SMALL))
    a = tenant(daemon, "a")
    with costs_at_most(daemon, mib=128, seconds=20):
        assert a.submit(LARGE_PLANS[case]).error.quota == "daemon_memory"
        explain = a.Explain(v1.ExplainRequest(graph=graph(LARGE_PLANS[case])))
        assert error_of(refusal(list, explain)).quota == "daemon_memory"
    assert works(a)


@pytest.mark.unsanitized
def test_when_the_system_refuses_memory_one_job_fails(start_daemon):
    daemon = start_daemon()
    stub = daemon.stub()
    assert works(stub)
    # The daemon sized its limits when it started, so it finds this one only by running into it.
    limit = int((mebibytes(daemon, "VmData") + 256) * MIB)
    resource.prlimit(daemon.pid, resource.RLIMIT_DATA, (limit, limit))
    for case in LARGE_PLANS.values():
        assert stub.submit(case).error.code == grpc.StatusCode.RESOURCE_EXHAUSTED.value[0]
    failure = refusal(declare, stub, "tiled", 4_000_000, tile=[1])
    assert failure.code() == grpc.StatusCode.RESOURCE_EXHAUSTED
    assert works(stub)


@pytest.mark.unsanitized
def test_unread_downloads_of_tiled_data_count(start_daemon):
    daemon = start_daemon(config="defaults: {quotas: {daemon_memory: 64MiB}}")
    stub = daemon.stub()
    layout = v1.Layout(dtype=v1.U8, shape=[150_000 * 64], tile=[64])
    create = v1.DeclareDataRequest(name="x", layout=layout)
    stub.Upload(iter([v1.UploadRequest(create=create, chunk=bytes(150_000 * 64))]))
    # With a window that doesn't grow, a download that isn't read stays open.
    with grpc.insecure_channel(daemon.address, [("grpc.http2.bdp_probe", 0)]) as channel:
        lazy = Stub(channel, None)
        with costs_at_most(daemon, mib=128, seconds=20):
            calls = [lazy.Download(v1.DownloadRequest(data=named("x"))) for _ in range(200)]
            eventually(lambda: sum(call.done() for call in calls) >= 150)
        assert {error_of(call).quota for call in calls if call.done()} == {"daemon_memory"}


@pytest.mark.unsanitized
def test_child_graphs_that_outgrow_the_quota_are_refused_as_they_are_inlined(start_daemon):
    daemon = start_daemon(config=config(a=SMALL))
    a = tenant(daemon, "a")
    child = a.register('tasks {signal: "e"}' * 2000)
    with costs_at_most(daemon, mib=192, seconds=10):
        failure = refusal(a.register, f"tasks {{graph {{id: {child}}}}}" * 4000)
    assert error_of(failure).quota == "daemon_memory"


EMPTY_DATA = b"\x0a\x80\xa4\xe8\x03" + b"\x22\x00" * 4_000_000  # A request's graph.
LARGE_REQUESTS = {
    "plain": (lambda: bytes(400 * MIB), grpc.Compression.NoCompression),
    "gzip": (lambda: bytes(400 * MIB), grpc.Compression.Gzip),
    "deflate": (lambda: bytes(400 * MIB), grpc.Compression.Deflate),
    "large once parsed": (lambda: EMPTY_DATA, grpc.Compression.NoCompression),
}


@pytest.mark.unsanitized
@pytest.mark.parametrize("case", LARGE_REQUESTS)
def test_a_request_that_outgrows_the_quota_fails_alone(start_daemon, case):
    make, compression = LARGE_REQUESTS[case]
    daemon = start_daemon(config="defaults: {quotas: {daemon_memory: 64MiB}}")
    stub = daemon.stub()
    session = stub.OpenSession(v1.OpenSessionRequest())
    next(session)
    call = stub.channel.unary_unary("/weft.v1.Weft/RegisterGraph")
    with costs_at_most(daemon, mib=128, seconds=10):
        assert error_of(refusal(call, make(), compression=compression)).quota == "daemon_memory"
    assert works(stub) and not session.done()


@pytest.mark.parametrize("compression", [grpc.Compression.Gzip, grpc.Compression.Deflate])
def test_a_compressed_request_within_the_quota_arrives_whole(cpu_daemon, compression):
    stub, value = cpu_daemon.stub(), np.arange(MIB, dtype="i4") % 1000
    create = v1.DeclareDataRequest(name="packed", layout=v1.Layout(dtype=v1.I32, shape=[MIB]))
    request = v1.UploadRequest(create=create, chunk=value.tobytes())
    stub.Upload(iter([request]), compression=compression)
    assert (stub.get("packed") == value).all()


@pytest.mark.unsanitized
def test_a_request_on_the_rings_counts_too(start_daemon):
    daemon = start_daemon(config="defaults: {quotas: {daemon_memory: 64MiB}}")
    source = "//" + " " * (120 * MIB)
    module = daemon.write("large.cu", source)
    with costs_at_most(daemon, mib=128, seconds=10):
        refused = daemon.run_job(f"{{modules: [{module.name}], tasks: []}}")
    assert refused.code != 0 and "daemon_memory" in refused.stdout + refused.stderr
    assert works(daemon.stub())


INPUT = 'data {name: "x" layout {dtype: U8 shape: 4000000}} '


@pytest.mark.unsanitized
def test_the_inputs_of_queued_jobs_count(start_daemon):
    daemon = start_daemon(config=config(a=SMALL))
    a = tenant(daemon, "a")
    put(a, "gate")
    blocked = a.register(
        INPUT + 'data {name: "g" stored {name: "gate"}} tasks {await: "go"} '
        'tasks {fill {target {data {name: "g"}} value {integer: 1}}}'
    )
    request = v1.RunRequest(graph_id=blocked, options=v1.RunOptions(inputs={"x": bytes(4_000_000)}))
    streams = []
    with costs_at_most(daemon, mib=160, seconds=10), pytest.raises(grpc.RpcError) as caught:
        for _ in range(100):
            streams.append(a.Run(iter([request])))
            next(streams[-1])
    assert error_of(caught.value).quota == "daemon_memory" and len(streams) > 10


@pytest.mark.unsanitized
def test_a_stream_of_large_jobs_slows_down_rather_than_pass_the_quota(start_daemon):
    a = tenant(start_daemon(config=config(a=SMALL)), "a")
    slow = a.register(
        INPUT + 'tasks {repeat {count: 20 tasks {for_each {body: "x(i) += 1;" over {end: 4000000} '
        'operands {data {name: "x"} access: UPDATE}}}}}'
    )
    request = v1.RunRequest(graph_id=slow, options=v1.RunOptions(inputs={"x": bytes(4_000_000)}))
    events = Outcome(a.Run(iter([request] * 60))).events
    assert [e.finished.state for e in events if e.HasField("finished")] == [v1.SUCCEEDED] * 60


@pytest.mark.unsanitized
def test_emits_that_nobody_reads_count(start_daemon):
    daemon = start_daemon(config=config(a=SMALL))
    a = tenant(daemon, "a")
    talker = a.register("""data {name: "x" layout {dtype: U8 shape: 1000000} fill {integer: 0}}
        tasks {await: "go"} tasks {repeat {count: 60 tasks {emit {name: "x"}}}}""")
    request = v1.SubmitRequest(
        graph=graph(f"tasks {{graph {{id: {talker}}}}}"), options=v1.RunOptions(detached=True)
    )
    jobs = [Outcome(a.Submit(request)).id for _ in range(10)]
    with costs_at_most(daemon, mib=256, seconds=10):
        for _ in jobs:
            a.Signal(v1.SignalRequest(event="go"))
        eventually(lambda: all(a.job(each).finished for each in jobs))
    assert {a.job(each).error.quota for each in jobs} - {""} == {"daemon_memory"}
    for each in jobs:
        a.watch(each)
    assert works(a)


def hold_descriptors(stub, calls):
    with pytest.raises(grpc.RpcError) as caught:
        for _ in range(4096):
            calls.append(stub.ShareMemory(v1.ShareMemoryRequest(bytes=1)))
            next(calls[-1])
    return error_of(caught.value)


def test_descriptors_have_a_quota(start_daemon):
    a, calls = tenant(start_daemon(config=config(a={"descriptors": 40})), "a"), []
    put(a, "x")
    why = hold_descriptors(a, calls)
    assert (why.quota, why.limit) == ("descriptors", 40)
    loan = a.LendData(v1.LendDataRequest(data=named("x")))
    assert error_of(refusal(next, loan)).quota == "descriptors"
    assert [(q.name, q.use > 30) for q in a.status().tenants[0].quotas] == [("descriptors", True)]


@pytest.mark.skipif(not shutil.which("prlimit"), reason="needs prlimit")
def test_by_default_a_tenant_leaves_descriptors_for_the_others(start_daemon, monkeypatch):
    start = subprocess.Popen
    with monkeypatch.context() as patch:
        patch.setattr(
            subprocess, "Popen", lambda words, **k: start(["prlimit", "--nofile=1024", *words], **k)
        )
        daemon = start_daemon(config=config(a={}, b={}, c={}))
    calls = []
    for name in "ab":
        assert hold_descriptors(tenant(daemon, name), calls).quota == "descriptors"
    with connect(daemon, "c") as c:
        x = c.array([1, 2, 3])
        with x.lend(place="host"):
            pass
    assert works(tenant(daemon, "c"))


def test_when_the_system_refuses_descriptors_requests_fail_and_later_ones_work(
    start_daemon, tmp_path
):
    names = [f"t{spare}" for spare in range(0, 48, 2)]
    daemon = start_daemon(config=config(**{name: {} for name in names}), state_dir=tmp_path)
    stubs = [tenant(daemon, name) for name in names]
    assert all(stub.is_serving() for stub in stubs)
    before = resource.prlimit(daemon.pid, resource.RLIMIT_NOFILE)
    failures = 0
    for name, stub in zip(names, stubs, strict=True):
        open_now = {int(number) for number in os.listdir(f"/proc/{daemon.pid}/fd")}
        unused = [number for number in range(max(open_now) + 50) if number not in open_now]
        resource.prlimit(daemon.pid, resource.RLIMIT_NOFILE, (unused[int(name[1:])], before[1]))
        try:
            put(stub, "x")
            failures += stub.submit(job(["x"], add("x"))).state != "SUCCEEDED"
        except grpc.RpcError:
            failures += 1
        resource.prlimit(daemon.pid, resource.RLIMIT_NOFILE, before)
    assert failures > 0
    for stub in stubs[::4]:
        assert works(stub) and stub.SaveData(v1.SaveDataRequest(data=named("proof"))).saved


def test_a_stop_keeps_named_data_though_a_neighbour_has_reserved_the_rest(start_daemon, tmp_path):
    daemon = start_daemon(config=config(a={}, b={"disk": "unlimited"}), state_dir=tmp_path)
    a, b = tenant(daemon, "a"), tenant(daemon, "b")
    a.AddModule(v1.AddModuleRequest(module=v1.Module(source=" " * 8 * MIB)))
    declare(a, "x", 4 * MIB)
    a.submit("""data {name: "x" stored {name: "x"}}
        tasks {fill {target {data {name: "x"}} value {integer: 5}}}""").ok()
    names = (f"y{number}" for number in itertools.count())
    take_all(lambda size: declare(b, next(names), size), smallest=MIB // 4)
    assert error_of(refusal(declare, a, "more", 1 << 30)).quota == "disk"

    assert daemon.stop() == 0
    daemon.start()
    assert holds(tenant(daemon, "a"), "x", 5)
