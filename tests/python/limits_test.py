"""The daemon's rows of docs/users/limits.md: past each, a cheap refusal that names it."""

import os
import queue
import socket
from contextlib import ExitStack, suppress
from itertools import chain

import grpc
import numpy as np
import pytest
from grpc import StatusCode
from process_use import costs_at_most, descriptors_for
from support import PATIENCE, Stub, error_of, eventually, free_port, graph, refusal
from tenants import config, tenant

from weft import v1

MIB = 1 << 20
X = 'data {name: "x" layout {dtype: I32 shape: 1}} '
# Of Graph.tasks, Task.after, Task.repeat, Repeat.tasks, Task.for_each and ForEach.operands.
TASKS, AFTER, REPEAT, BODY, FOR_EACH, OPERANDS = 5, 4, 13, 4, 6, 3


def field(number, content):
    """A message or a string, as it is on the wire."""
    size, length = len(content), b""
    while size >= 0x80:
        size, length = size >> 7, length + bytes([size & 0x7F | 0x80])
    return bytes([number << 3 | 2]) + length + bytes([size]) + content


def wire(content):
    return graph(content).SerializeToString()


def register(stub, graph_bytes):
    call = stub.channel.unary_unary("/weft.v1.Weft/RegisterGraph")
    return v1.GraphInfo.FromString(call(field(1, graph_bytes)))


def in_loops(depth):
    tasks = wire('tasks {signal: "e"}')[2:]
    for _ in range(depth):
        tasks = field(REPEAT, b"\x08\x01" + field(BODY, tasks))
    return field(TASKS, tasks)


def in_children(depth):
    return wire("tasks {graph {graph {" * depth + "}}}" * depth)


def readers(count):
    token = v1.Operand(data=v1.DataRef(name="t"), access=v1.Operand.READ).SerializeToString()
    task = field(FOR_EACH, field(OPERANDS, token) * count)
    return wire('data {name: "t" token: true}') + field(TASKS, task)


def bundle_uses(members, uses):
    names = [f"m{at}" for at in range(members)]
    data = [{"name": f"b.{name}", "layout": {"dtype": "U8"}} for name in names]
    child = {"data": [data[0], {"name": "b", "bundle": {"members": names[:1]}}]}
    use = wire({"tasks": [{"graph": {"graph": child, "bind": {"b": {"name": "b"}}}}]})
    return wire({"data": [*data, {"name": "b", "bundle": {"members": names}}]}) + use * uses


def shaped(layout, count=1, origin=""):
    return wire(
        " ".join(f'data {{name: "d{at}" layout {{{layout}}} {origin}}}' for at in range(count))
    )


def for_each(**fields):
    return v1.Graph(tasks=[v1.Task(for_each=v1.ForEach(**fields))]).SerializeToString()


LARGE_STRUCT = 'dtype: STRUCT struct_name: "S" struct_bytes: 1048576'
LONG = "n" * 257
# What is sent; words of the refusal; the MiB that it may take.
GRAPHS = {
    "tasks": (lambda: field(TASKS, b"") * (2**23 + 1), "over 8388608 tasks", 64),
    "tasks in a loop": (
        lambda: field(TASKS, field(REPEAT, field(BODY, b"") * 2**25)),
        "over 8388608 tasks",
        192,
    ),
    "tasks that come packed": (
        lambda: b"\xfa\xff\xff\xff\x0f" + field(1, field(TASKS, b"") * 2**24)[1:],
        "over 8388608 tasks",
        96,
    ),
    "a list's entries": (
        lambda: field(TASKS, field(AFTER, b"") * (2**24 + 1)),
        "over 16777216 entries in one Task",
        96,
    ),
    "all entries": (
        lambda: field(4, field(2, field(2, bytes(2**24)))) * 9,
        "over 134217728 messages and entries",
        384,
    ),
    "loops": (lambda: in_loops(33), "over 32 deep", 32),
    "messages in messages": (lambda: in_loops(5000), "messages over 100 deep", 32),
    "child graphs": (lambda: in_children(17), "over 16 deep", 32),
    "operands": (lambda: readers(2**16 + 1), "over 65536 operands", 64),
    "members of bundles": (lambda: bundle_uses(4096, 50_000), "over 8388608 members", 192),
    "fills": (
        lambda: shaped(LARGE_STRUCT, 10_000, "fill {integer: 0}"),
        "fills have over 268435456 bytes",
        320,
    ),
    "modules": (lambda: wire('modules {source: " "}') * 4097, "over 4096 modules", 32),
    "a module's source": (
        lambda: field(1, field(1, b" " * (128 * MIB + 1))),
        "over 134217728 bytes of source",
        448,
    ),
    "a body": (lambda: for_each(body=";" * (MIB + 1)), "body of over 1048576 bytes", 32),
    "an operator": (
        lambda: wire({"operators": [{"name": "o", "identity": "0", "combine": " " * 2**16}]}),
        "over 65536 bytes of code",
        32,
    ),
    "arguments": (
        lambda: wire(
            'tasks {kernel {name: "k" grid: 1 block: 1' + " arguments {null: true}" * 4096 + "}}"
        ),
        "the most is 32760",
        32,
    ),
    "a task's name": (lambda: wire(f'tasks {{name: "{LONG}" signal: "e"}}'), "over 256 bytes", 32),
    "data's name": (lambda: wire(f'data {{name: "{LONG}" token: true}}'), "over 256 bytes", 32),
    "an event's name": (lambda: wire(f'tasks {{signal: "{LONG}"}}'), "over 256 bytes", 32),
    "dimensions": (
        lambda: shaped("dtype: U8 shape: [1, 1, 1, 1, 1, 1, 1, 1, 1]"),
        "the most is 8",
        32,
    ),
    "bytes": (lambda: shaped(f"dtype: F64 shape: {2**53 + 1}"), "2^56 bytes", 32),
    "bytes that wrap": (lambda: shaped(f"dtype: U8 shape: [{2**32}, {2**32}]"), "2^56 bytes", 32),
    "extents beside a 0": (
        lambda: shaped(f"dtype: U8 shape: [0, {2**62}, {2**62}]"),
        "2^56 bytes",
        32,
    ),
    "tiles": (lambda: shaped(f"dtype: U8 shape: {2**50} tile: 1"), "over 4194304 tiles", 32),
    "all tiles": (
        lambda: shaped(f"dtype: U8 shape: {2**22} tile: 1", 3),
        "over 8388608 arrays and tiles",
        32,
    ),
    "indices": (
        lambda: for_each(over=[v1.Range(begin=-(2**63), end=2**63 - 1)]),
        "2^62 indices",
        32,
    ),
}


@pytest.mark.unsanitized
@pytest.mark.parametrize("case", GRAPHS)
def test_a_graph_past_a_limit_is_refused_by_name_and_cheaply(start_daemon, case):
    make, words, mib = GRAPHS[case]
    daemon = start_daemon("--spare-workers", 0)
    stub, content = daemon.stub(), make()
    with costs_at_most(daemon, mib):
        assert words in error_of(refusal(register, stub, content)).message
    assert register(stub, b"").id


@pytest.mark.parametrize(
    "make", [lambda: in_loops(32), lambda: in_children(16), lambda: readers(2**16)]
)
def test_a_graph_at_a_limit_is_taken(cpu_daemon, make):
    assert register(cpu_daemon.stub(), make()).id


@pytest.mark.unsanitized
def test_a_graph_of_two_million_tasks_is_taken_in_under_a_kilobyte_each(start_daemon):
    daemon = start_daemon()
    task = wire('tasks {fill {target {data {name: "x"}} value {integer: 1}}}')
    with costs_at_most(daemon, mib=2048, seconds=30):
        assert register(daemon.stub(), wire(X) + task * 2**21).tasks == 2**21


@pytest.mark.unsanitized
def test_child_graphs_that_multiply_are_refused_before_any_is_inlined(start_daemon):
    daemon = start_daemon()
    stub = daemon.stub()
    child = register(stub, wire('tasks {signal: "e"}') * 100_000).id
    with costs_at_most(daemon, mib=32):
        failure = refusal(register, stub, wire(f"tasks {{graph {{id: {child}}}}}") * 10_000)
    assert "the most is 8388608" in failure.details()


def test_child_graphs_cannot_form_a_cycle(cpu_daemon):
    stub = cpu_daemon.stub()
    first = stub.register('tasks {signal: "e"}', name="a")
    itself = refusal(stub.register, f"tasks {{graph {{id: {first + 1}}}}}")
    assert itself.code() == StatusCode.NOT_FOUND
    # It takes the name of its own grandchild, and goes on containing the earlier one.
    second = stub.register(f"tasks {{graph {{id: {first}}}}}", name="b")
    assert (
        stub.run(stub.register(f"tasks {{graph {{id: {second}}}}}", name="a")).ok().stats.tasks == 1
    )


@pytest.mark.parametrize("method", ["Run", "Upload", "Submit", "Signal"])
def test_a_malformed_request_fails_its_call(cpu_daemon, method):
    call = cpu_daemon.stub().channel.stream_stream(f"/weft.v1.Weft/{method}")
    failure = refusal(list, call(iter([b"\xff"])))
    assert failure.code() == StatusCode.INVALID_ARGUMENT and "malformed" in failure.details()


def test_a_call_with_no_request_is_refused(cpu_daemon):
    call = cpu_daemon.stub().channel.stream_stream("/weft.v1.Weft/GetStatus")
    assert "no request" in refusal(list, call(iter([]))).details()


def test_a_stranger_is_refused_before_its_request_is_read(start_daemon):
    address = f"127.0.0.1:{free_port()}"
    channel = start_daemon("--listen", address).stub(address=address).channel
    withheld = queue.SimpleQueue()
    for method in vars(v1.Stub(channel)):
        call = channel.stream_stream(f"/weft.v1.Weft/{method}")
        failure = refusal(next, call(iter(withheld.get, None), timeout=PATIENCE))
        assert failure.code() == StatusCode.UNAUTHENTICATED
        withheld.put(None)


@pytest.mark.unsanitized
def test_a_port_for_health_takes_no_large_or_compressed_request(start_daemon):
    address = f"127.0.0.1:{free_port()}"
    daemon = start_daemon("--listen", f"health:{address}")
    check = daemon.stub(address=address).channel.unary_unary("/grpc.health.v1.Health/Check")
    with costs_at_most(daemon, mib=192):
        packed = refusal(check, bytes(8 * MIB), compression=grpc.Compression.Gzip)
        refusal(check, bytes(512 * MIB))
    assert packed.code() == StatusCode.UNIMPLEMENTED
    # gRPC ends other calls too, until it has dropped the large one's bytes.
    eventually(lambda: check.future(b"").exception() is None)


def test_reflection_takes_only_so_many_threads(start_daemon):
    daemon = start_daemon()
    channel = daemon.stub().channel
    path = "/grpc.reflection.v1alpha.ServerReflection/ServerReflectionInfo"
    with ExitStack() as stack:
        mine, other = map(stack.enter_context, socket.socketpair())
        calls = [channel.stream_stream(path)(iter(lambda: other.recv(1), b"")) for _ in range(40)]
        eventually(lambda: sum(call.done() for call in calls) >= 8)
        assert {call.code() for call in calls if call.done()} == {StatusCode.RESOURCE_EXHAUSTED}
        daemon.stub().status()
        mine.shutdown(socket.SHUT_WR)


@pytest.mark.unsanitized
def test_open_calls_have_a_limit_that_leaves_room_to_end_them(start_daemon):
    daemon = start_daemon(config=config(other={}))
    stub = daemon.stub()
    other = tenant(daemon, "other")
    stub.status()
    with costs_at_most(daemon, mib=640, seconds=30):
        waits = [stub.Await.future(v1.AwaitRequest(event="e")) for _ in range(2**14 + 10)]
        eventually(lambda: sum(wait.done() for wait in waits) >= 10)
    with costs_at_most(daemon, mib=16):
        failure = refusal(daemon.stub().ListJobs, v1.ListJobsRequest())
    assert failure.code() == StatusCode.RESOURCE_EXHAUSTED
    assert "16384 open calls" in failure.details()
    other.ListJobs(v1.ListJobsRequest())
    stub.status()
    stub.Signal(v1.SignalRequest(event="e"))
    eventually(lambda: stub.ListJobs.future(v1.ListJobsRequest()).exception() is None)


@pytest.mark.unsanitized
def test_tokens_and_shared_memories_have_limits(start_daemon, many_descriptors):
    daemon = start_daemon()
    stub = daemon.stub()
    for _ in range(1000):
        stub.CreateToken(v1.CreateTokenRequest())
    assert "has 1000 tokens" in refusal(stub.CreateToken, v1.CreateTokenRequest()).details()
    calls = [stub.ShareMemory(v1.ShareMemoryRequest(bytes=1)) for _ in range(4096)]
    assert all(next(call).id for call in calls)
    with costs_at_most(daemon, mib=16):
        failure = refusal(next, stub.ShareMemory(v1.ShareMemoryRequest(bytes=1)))
    assert "shares 4096 pieces" in failure.details()


@pytest.mark.unsanitized
def test_unread_responses_have_a_limit(start_daemon):
    daemon = start_daemon()
    stub = daemon.stub()
    large = 'data {name: "x" layout {dtype: U8 shape: 8000000} fill {integer: 1}} outputs: "x"'
    job = stub.submit(large, detached=True).id
    stub.watch(job).ok()
    # With a window that doesn't grow, what isn't read stays with the daemon.
    with grpc.insecure_channel(daemon.address, [("grpc.http2.bdp_probe", 0)]) as channel:
        lazy = Stub(channel, None)
        with costs_at_most(daemon, mib=1200, seconds=10):
            watches = [lazy.WatchJob(v1.WatchJobRequest(id=job)) for _ in range(1000)]
            eventually(lambda: sum(watch.done() for watch in watches) >= 1000 - 512)
        assert (
            "1073741824 bytes of responses unread" in next(w for w in watches if w.done()).details()
        )
        assert stub.job(job).state == v1.SUCCEEDED

    def watchable():
        try:
            return stub.watch(job).ok().outputs["x"].all()
        except grpc.RpcError:
            return False

    eventually(watchable)


@pytest.mark.unsanitized
@pytest.mark.parametrize("detached", [False, True])
def test_a_job_whose_emits_nobody_reads_waits_and_loses_none(start_daemon, detached):
    daemon = start_daemon()
    stub, other = daemon.stub(), daemon.stub()
    with costs_at_most(daemon, mib=256, seconds=10):
        stream = stub.start(zeros(1_000_000, emits=500), detached=detached)
        first = next(stream)
        job = first.events[0].job_id
        for _ in range(200):
            other.submit(zeros(1_000)).ok()
        assert stub.job(job).state == v1.RUNNING
        batches = stub.WatchJob(v1.WatchJobRequest(id=job)) if detached else chain([first], stream)
        assert sum(event.HasField("emit") for batch in batches for event in batch.events) == 500


@pytest.fixture
def many_descriptors():
    with descriptors_for(20_000):
        yield


def connect(stack, address):
    connection = stack.enter_context(
        socket.socket(socket.AF_UNIX if isinstance(address, str) else socket.AF_INET)
    )
    connection.connect(address)
    connection.settimeout(PATIENCE)
    return connection


@pytest.mark.unsanitized
def test_a_tenants_connections_past_the_limit_are_closed(start_daemon, many_descriptors):
    daemon = start_daemon()
    address = daemon.address.removeprefix("unix:")

    def is_served(stack):
        connection = connect(stack, address)
        try:
            connection.sendall(b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n\0\0\0\4\0\0\0\0\0")
            return connection.recv(1) != b""
        except ConnectionError:
            return False

    with ExitStack() as stack, costs_at_most(daemon, mib=512, seconds=30):
        assert [is_served(stack) for _ in range(4100)] == [True] * 4096 + [False] * 4
    with ExitStack() as stack:
        eventually(lambda: is_served(stack))


@pytest.mark.unsanitized
def test_past_its_pairs_of_rings_a_tenant_is_served_by_grpc(start_daemon):
    daemon = start_daemon()

    def gets_rings(stack):
        side = connect(stack, daemon.address.removeprefix("unix:") + ".side")
        side.sendall(b"WFR1\0\0\0\0")
        descriptors = socket.recv_fds(side, 1, 1)[1]
        for descriptor in descriptors:
            os.close(descriptor)
        return bool(descriptors)

    with ExitStack() as stack, costs_at_most(daemon, mib=192, seconds=10):
        assert [gets_rings(stack) for _ in range(260)] == [True] * 256 + [False] * 4
        daemon.run_job("tasks: []").ok()


@pytest.mark.unsanitized
def test_tenants_past_the_limit_are_refused_and_the_others_go_on(start_daemon, many_descriptors):
    daemon = start_daemon(config=config(**{f"t{at}": {} for at in range(1024)}))
    stub = daemon.stub()

    def call_as(name):
        secret = stub.CreateToken(v1.CreateTokenRequest(tenant=name)).secret
        return stub.ListJobs(v1.ListJobsRequest(), metadata=[("authorization", f"Bearer {secret}")])

    with costs_at_most(daemon, mib=1024, seconds=30):
        for at in range(1023):  # The admin's is one too.
            call_as(f"t{at}")
    with costs_at_most(daemon, mib=16):
        assert "has 1024 tenants" in refusal(call_as, "t1023").details()
    call_as("t0")


@pytest.mark.unsanitized
def test_tokens_that_fit_no_response_are_listed_by_tenant(start_daemon):
    names = [f"t{at}" for at in range(15)]
    stub = start_daemon(config=config(**{name: {} for name in names})).stub()
    for name in names:
        request = v1.CreateTokenRequest(tenant=name, note="n" * 256)
        for made in [stub.CreateToken.future(request) for _ in range(1000)]:
            made.result()
    assert "one tenant's at a time" in refusal(stub.ListTokens, v1.ListTokensRequest()).details()
    assert len(stub.ListTokens(v1.ListTokensRequest(tenant="t0")).tokens) == 1000


def test_connections_that_say_nothing_are_closed(start_daemon):
    port, page = free_port(), free_port()
    daemon = start_daemon(
        "--listen", f"127.0.0.1:{port}", config=f"web: {{listen: '127.0.0.1:{page}'}}"
    )
    path = daemon.address.removeprefix("unix:")
    with ExitStack() as stack:
        addresses = [path + ".side", ("127.0.0.1", port), ("127.0.0.1", page)]
        for connection in [connect(stack, address) for address in addresses]:
            with suppress(ConnectionError):
                while connection.recv(4096):  # It raises TimeoutError if it stays open.
                    pass
    daemon.stub().status()


def test_graphs_modules_and_signals_share_one_quota_of_the_daemons_memory(start_daemon):
    daemon = start_daemon(config="defaults: {quotas: {daemon_memory: 4MB}}")
    stub = daemon.stub()

    def signals(prefix, count):
        return {"tasks": [{"signal": f"{prefix}{at}".ljust(200, "_")} for at in range(count)]}

    def is_refused(call, *args):
        return error_of(refusal(call, *args)).quota == "daemon_memory"

    def use():
        return stub.status().tenants[0].quotas[0].use

    assert is_refused(stub.register, signals("a", 10_000)) and use() == 0
    assert is_refused(stub.AddModule, v1.AddModuleRequest(module=v1.Module(source=" " * 4 * MIB)))

    # A removed graph counts for as long as a job has it, but not while only a cache does.
    waiter = stub.register({"tasks": [{"await": "go"}, *signals("b", 4000)["tasks"]]})
    stream = stub.Run(iter([v1.RunRequest(graph_id=waiter)]))
    job = next(stream).events[0].job_id
    stub.RemoveGraph(v1.RemoveGraphRequest(id=waiter))
    assert is_refused(stub.register, signals("c", 4000))
    stub.CancelJob(v1.CancelJobRequest(id=job))
    stub.RemoveGraph(v1.RemoveGraphRequest(id=stub.register(signals("c", 4000))))

    with pytest.raises(grpc.RpcError) as caught:
        for at in range(20):
            stub.submit(signals(f"d{at}-", 1000)).ok()
    assert error_of(caught.value).quota == "daemon_memory"
    with pytest.raises(grpc.RpcError) as caught:
        for at in range(10_000):
            stub.Signal(v1.SignalRequest(event=f"e{at}".ljust(250, "_")))
    assert error_of(caught.value).quota == "daemon_memory"
    known = "e0".ljust(250, "_")
    stub.Signal(v1.SignalRequest(event=known))
    full = use()
    for _ in range(2):
        stub.Await(v1.AwaitRequest(event=known))
    assert use() < full


def test_a_client_may_ping_as_often_as_it_likes(cpu_daemon):
    ping, ack = (b"\0\0\x08\x06" + bytes([flag]) + bytes(12) for flag in (0, 1))
    with ExitStack() as stack:
        connection = connect(stack, cpu_daemon.address.removeprefix("unix:"))
        connection.sendall(b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n\0\0\0\4\0\0\0\0\0")
        heard = b""
        for count in range(1, 11):
            connection.sendall(ping)
            while heard.count(ack) < count:
                more = connection.recv(4096)
                assert more, heard
                heard += more


def zeros(size, emits=0):
    return f"""data {{name: "x" layout {{dtype: U8 shape: {size}}} fill {{integer: 0}}}}
        outputs: "x" tasks {{repeat {{count: {emits} tasks {{emit {{name: "x"}}}}}}}}"""


def test_all_that_a_tenant_keeps_on_disk_shares_one_quota(start_daemon, tmp_path):
    daemon = start_daemon(config="defaults: {quotas: {disk: 10MB}}", state_dir=tmp_path, cold=True)
    stub = daemon.stub()

    def save(name):
        stub.put(name, np.zeros(4_000_000, "u1"))
        return stub.SaveData(v1.SaveDataRequest(data=v1.DataHandle(name=name)))

    def finish(content):
        job = stub.submit(content, detached=True).id
        eventually(lambda: stub.job(job).state == v1.SUCCEEDED)
        return job

    def remembered():
        return [job.id for job in stub.ListJobs(v1.ListJobsRequest()).jobs]

    def use():
        return stub.status().tenants[0].quotas[0].use // 1_000_000

    save("a")
    unwatched, watched = finish(zeros(2_000_000)), finish(zeros(2_000_000))
    stub.watch(watched)
    assert use() == 8

    waiting = stub.submit(zeros(3_000_000) + 'tasks {await: "go"}', detached=True).id
    assert (remembered(), use()) == ([unwatched, waiting], 9)
    # With every result gone these still wouldn't fit, so none goes.
    assert error_of(refusal(save, "b")).quota == "disk"
    assert stub.submit(zeros(4_000_000), detached=True).error.quota == "disk"
    assert remembered() == [unwatched, waiting]

    stub.CancelJob(v1.CancelJobRequest(id=waiting))
    assert use() == 6
    talker = finish(zeros(1_000_000, emits=20))
    assert len(stub.watch(talker).emits) == 20 and "result_not_stored" in daemon.log()
    daemon.kill()
    assert sum(file.stat().st_size for file in tmp_path.glob("tenants/**/*.*")) < 10_000_000
    daemon.start()
    stub = daemon.stub()
    assert use() == 6
