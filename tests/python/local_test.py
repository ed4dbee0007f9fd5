"""The side socket, rings and shared memory, from a client that follows docs/users/local.md."""

import concurrent.futures
import contextlib
import mmap
import os
import socket
import struct
import time
from pathlib import Path

import grpc
import numpy as np
import pytest
from support import (
    PATIENCE,
    Outcome,
    error_of,
    eventually,
    free_port,
    graph,
    layout_of,
    named,
    refusal,
)

from weft import v1

RING_BYTES = 256 << 10
RING = 512 + RING_BYTES
OPEN, REQUEST, LAST_REQUEST, NO_MORE, RESPONSE, STATUS = range(1, 7)

needs_root = pytest.mark.skipif(os.geteuid() != 0, reason="only root can read weftd's mappings")

WAIT = 'tasks {await: "never"}'


def add_one(count, origin=""):
    return f"""
        data {{name: "x" layout {{dtype: I32 shape: {count}}} {origin}}} outputs: "x"
        tasks {{for_each {{body: "x(i) += 1;" over {{end: {count}}}
                           operands {{data {{name: "x"}} access: UPDATE}}}}}}"""


def side_socket(daemon):
    return daemon.address.removeprefix("unix:") + ".side"


def greet(path, greeting):
    """The connection, and the descriptor that answers the greeting, if one does."""
    side = socket.socket(socket.AF_UNIX)
    side.settimeout(PATIENCE)
    side.connect(path)
    side.sendall(greeting)
    with contextlib.suppress(ConnectionResetError):
        if descriptors := socket.recv_fds(side, 1, 1)[1]:
            return side, descriptors[0]
    side.close()
    return None, None


def ask_for_rings(daemon, token=""):
    return greet(side_socket(daemon), b"WFR1" + struct.pack("<I", len(token)) + token.encode())


class Rings:
    """It rings after each frame and never sleeps, and stays within the rings' first lap."""

    def __init__(self, daemon, token=""):
        self.socket, descriptor = ask_for_rings(daemon, token)
        self.memory = mmap.mmap(descriptor, 2 * RING)
        os.close(descriptor)
        self.words = memoryview(self.memory).cast("Q")
        self.written = self.read = 0

    def publish(self, written):
        self.words[RING // 8] = written
        with contextlib.suppress(ConnectionError):
            self.socket.send(b"\0")

    def send(self, kind, payload=b"", size=None):
        frame = struct.pack("<Q", kind << 56 | (size or len(payload))) + payload
        at = RING + 512 + self.written
        self.memory[at : at + len(frame)] = frame
        self.written += len(frame)
        self.publish(self.written)

    def start(self, method, request):
        self.send(OPEN, method.encode())
        self.send(LAST_REQUEST, request.SerializeToString())

    def receive(self):
        eventually(lambda: self.words[0] > self.read)
        (header,) = struct.unpack_from("<Q", self.memory, 512 + self.read)
        start = 512 + self.read + 8
        self.read += 8 + header % 2**55
        return header >> 56, self.memory[start : 512 + self.read]

    def finish(self):
        """The call's responses, and its Error."""
        responses = []
        while (frame := self.receive())[0] == RESPONSE:
            responses.append(frame[1])
        assert frame[0] == STATUS
        return responses, v1.Error.FromString(frame[1])

    def signal(self):
        self.start("Signal", v1.SignalRequest(event="e"))
        return self.finish()[1]


class Shared:
    def __init__(self, stub, size):
        self.call = stub.ShareMemory(v1.ShareMemoryRequest(bytes=size))
        self.message = next(self.call)
        self.memory = self.claim(self.message.memory, size)

    @staticmethod
    def claim(claim, size):
        side, descriptor = greet(claim.socket, claim.claim)
        with side, open(descriptor, "rb+", buffering=0) as file:
            return mmap.mmap(file.fileno(), size)

    def ints(self, offset, count):
        return np.frombuffer(self.memory, np.int32, count, offset)

    def range(self, offset, count):
        return v1.SharedRange(memory_id=self.message.id, offset=offset, bytes=4 * count)


def why_refused(call, argument):
    return error_of(refusal(call, argument)).message


def ring_mappings(daemon):
    """Each worker has rings too, so this is steady only with no spares."""
    return Path(f"/proc/{daemon.pid}/maps").read_text().count("weft-rings")


def test_calls_follow_each_other_on_one_pair_of_rings(cpu_daemon):
    rings = Rings(cpu_daemon)
    for fill in (1, 20):
        job = graph(add_one(2, f"fill {{integer: {fill}}}"))
        rings.start("Submit", v1.SubmitRequest(graph=job))
        responses, error = rings.finish()
        assert error == v1.Error()
        assert list(Outcome(map(v1.JobEvents.FromString, responses)).outputs["x"]) == [fill + 1] * 2
    rings.start("FreeData", v1.FreeDataRequest(data=named("absent")))
    assert "absent" in rings.finish()[1].message


@needs_root
@pytest.mark.parametrize(("transport", "links"), [("", 1), ("grpc", 0)])
def test_the_command_line_takes_the_rings_by_itself(start_daemon, transport, links):
    daemon = start_daemon("--spare-workers", 0)
    stub = daemon.stub()
    stub.submit("").ok()
    before = ring_mappings(daemon)
    with concurrent.futures.ThreadPoolExecutor() as pool:
        job = "tasks: [{signal: started}, {await: go}]"
        run = pool.submit(daemon.run_job, job, env={"WEFT_TRANSPORT": transport})
        stub.Await(v1.AwaitRequest(event="started"), timeout=PATIENCE)
        during = ring_mappings(daemon)
        stub.Signal(v1.SignalRequest(event="go"))
        run.result().ok()
    assert during - before == links


@pytest.mark.parametrize(
    ("misstep", "words"),
    [
        (lambda rings: rings.publish(RING_BYTES + 1), "position is out of range"),
        (lambda rings: rings.send(OPEN, size=2**40), "over the limit"),
        (lambda rings: rings.send(99), "no known kind"),
        (lambda rings: rings.send(OPEN, b"GetStatus"), "only by gRPC"),
        (lambda rings: (rings.send(OPEN, b"Run"), rings.send(OPEN, b"Run")), "within a call"),
        (lambda rings: (rings.send(OPEN, b"Run"), rings.send(REQUEST, b"\xff")), "malformed"),
        (lambda rings: (rings.send(OPEN, b"Signal"), rings.send(NO_MORE)), "no request"),
    ],
)
def test_bad_bytes_in_the_rings_are_refused_and_harm_nobody_else(cpu_daemon, misstep, words):
    other, rings = Rings(cpu_daemon), Rings(cpu_daemon)
    misstep(rings)
    assert words in rings.finish()[1].message
    assert other.signal() == v1.Error()


@pytest.mark.parametrize(
    "greeting",
    [b"GET / HTTP/1.1\r\n\r\n", b"WFR1\xff\xff\xff\xff", b"WFC1\x02\0\0\0no", b"WFX1\0\0\0\0"],
)
def test_a_bad_greeting_gets_nothing(cpu_daemon, greeting):
    assert greet(side_socket(cpu_daemon), greeting) == (None, None)


@needs_root
def test_a_client_that_goes_leaves_nothing_behind(start_daemon):
    daemon = start_daemon("--spare-workers", 0)
    stub = daemon.stub()
    stub.submit("").ok()
    mappings, host_bytes = ring_mappings(daemon), stub.status().host_used_bytes
    rings, client = Rings(daemon), daemon.stub()
    shared = Shared(client, 8 << 20)
    rings.start("Submit", v1.SubmitRequest(graph=graph(WAIT)))
    job = v1.JobEvents.FromString(rings.receive()[1]).events[0].job_id
    assert stub.status().host_used_bytes >= host_bytes + len(shared.memory)

    rings.socket.close()
    client.channel.close()

    eventually(lambda: stub.job(job).state == v1.CANCELLED)
    eventually(lambda: ring_mappings(daemon) == mappings)
    eventually(lambda: stub.status().host_used_bytes < host_bytes + len(shared.memory))
    assert daemon.stop() == 0
    assert not Path(side_socket(daemon)).exists()


def test_an_idle_daemon_and_its_worker_sleep_and_wake_again(start_daemon):
    daemon = start_daemon(env={"WEFT_SPIN_US": "1000"})
    rings = Rings(daemon)
    rings.start("Submit", v1.SubmitRequest())
    assert rings.finish()[1] == v1.Error()
    pids = [daemon.pid, daemon.stub().status().worker_pid]

    def ticks():
        stats = (Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split() for pid in pids)
        return sum(int(fields[11]) + int(fields[12]) for fields in stats)

    def at_rest():
        before = ticks()
        time.sleep(0.5)
        return ticks() == before

    eventually(at_rest)
    rings.start("Submit", v1.SubmitRequest())
    assert rings.finish()[1] == v1.Error()


def test_rings_are_admitted_limited_and_revoked_as_grpc_is(start_daemon):
    daemon = start_daemon(
        config=f"""
        admins: {{users: [{os.getuid()}]}}
        tenants:
          own: {{users: [{os.getuid()}]}}
          other: {{}}
          slow: {{quotas: {{request_rate: 2}}}}
        """
    )
    admin = daemon.stub()
    other, slow = (admin.CreateToken(v1.CreateTokenRequest(tenant=t)) for t in ("other", "slow"))
    assert ask_for_rings(daemon, "not-a-token") == (None, None)

    limited = Rings(daemon, slow.secret)
    assert "request_rate" in {limited.signal().quota for _ in range(50)}

    admin.put("mine", np.int32([1]))
    rings = Rings(daemon, other.secret)
    rings.start("Download", v1.DownloadRequest(data=named("mine")))
    assert rings.finish()[1].code == grpc.StatusCode.NOT_FOUND.value[0]
    shared = Shared(admin, 4)
    theirs = daemon.stub(other.secret).submit(add_one(1), shared_inputs={"x": shared.range(0, 1)})
    assert "no shared memory" in theirs.error.message

    rings.start("Submit", v1.SubmitRequest(graph=graph(WAIT)))
    assert rings.receive()[0] == RESPONSE
    admin.RevokeToken(v1.RevokeTokenRequest(id=other.id))
    assert rings.finish()[1].code == grpc.StatusCode.UNAUTHENTICATED.value[0]
    assert rings.signal().code == grpc.StatusCode.UNAUTHENTICATED.value[0]


# The large and aligned ones go straight to a device.
SIZES = pytest.mark.parametrize(("count", "offset"), [(0, 0), (5, 4), (2 << 20, 256), (2 << 20, 4)])


@SIZES
def test_uploads_and_downloads_go_through_shared_memory(daemon, count, offset):
    stub = daemon.stub()
    shared = Shared(stub, offset + 4 * count + 4)
    values = shared.ints(offset, count)
    values[:] = np.arange(count)
    create = v1.DeclareDataRequest(name="x", layout=layout_of(values))
    stub.Upload(iter([v1.UploadRequest(create=create, shared=shared.range(offset, count))]))
    values[:] = -1
    stub.submit(add_one(count, 'stored {name: "x"}'), outputs={}).ok()

    (chunk,) = stub.Download(
        v1.DownloadRequest(data=named("x"), shared=shared.range(offset, count))
    )

    assert (chunk.layout, chunk.data, chunk.last) == (create.layout, b"", True)
    assert np.array_equal(values, np.arange(count) + 1)
    assert not any(shared.memory[:offset] + shared.memory[-4:])
    values[:] = -1
    assert np.array_equal(stub.get("x"), np.arange(count) + 1)


@SIZES
def test_each_run_reads_and_writes_its_own_shared_ranges(daemon, count, offset):
    stub = daemon.stub()
    shared = Shared(stub, offset + 12 * count + 4)
    first, second, third = (offset + 4 * count * place for place in range(3))
    shared.ints(first, count)[:] = np.arange(count)
    job = stub.register(add_one(count))
    for source, target in [(first, second), (second, third), (third, third)]:
        outcome = stub.run(
            job,
            shared_inputs={"x": shared.range(source, count)},
            shared_outputs={"x": shared.range(target, count)},
        ).ok()
        assert not any(event.output.data for event in outcome.events)
    for place, added in [(first, 0), (second, 1), (third, 3)]:
        assert np.array_equal(shared.ints(place, count), np.arange(count) + added)


def test_bad_shared_ranges_are_refused_by_their_cause(cpu_daemon):
    stub = cpu_daemon.stub()
    shared = Shared(stub, 16)
    job = stub.register(
        add_one(2) + 'data {name: "y" layout {dtype: I32 shape: 2} fill {integer: 1}}'
    )
    good = {"x": shared.range(0, 2)}
    for options, words in [
        ({"shared_inputs": {"x": shared.range(0, 3)}}, "has 12 bytes, but i32[2] takes 8"),
        ({"shared_inputs": {"x": shared.range(12, 2)}}, "but the memory has 16"),
        ({"shared_inputs": {"x": shared.range(2**64 - 4, 2)}}, "but the memory has 16"),
        ({"shared_inputs": {"x": v1.SharedRange(memory_id=999, bytes=8)}}, "no shared memory 999"),
        ({"shared_inputs": {"z": shared.range(0, 2)}}, "not an array of the graph"),
        ({"shared_inputs": good, "inputs": {"x": bytes(8)}}, "one or the other"),
        ({"shared_inputs": good, "detached": True}, "outlasts its client"),
        ({"shared_inputs": good, "shared_outputs": {"y": shared.range(8, 2)}}, "doesn't return"),
        (
            {
                "shared_inputs": good,
                "outputs": {"names": ["x", "y"]},
                "shared_outputs": good | {"y": shared.range(4, 2)},
            },
            "overlaps",
        ),
    ]:
        outcome = stub.run(job, **options)
        assert (outcome.state, words in outcome.error.message) == ("REFUSED", True), outcome.error

    stub.put("kept", np.int32([7, 8]))
    for requests, words in [
        ([{"data": named("kept"), "shared": shared.range(0, 1)}], "has 4 bytes"),
        ([{"data": named("kept"), "shared": good["x"]}, {"chunk": bytes(8)}], "mixes"),
    ]:
        messages = (v1.UploadRequest(**request) for request in requests)
        assert words in why_refused(stub.Upload, messages)
    assert list(stub.get("kept")) == [7, 8]
    huge = v1.ShareMemoryRequest(bytes=2**64 - 1)
    assert "no room" in why_refused(next, stub.ShareMemory(huge))


def test_a_claim_works_once_and_memory_lasts_as_long_as_its_call(cpu_daemon):
    stub = cpu_daemon.stub()
    shared = Shared(stub, 8)
    assert greet(shared.message.memory.socket, shared.message.memory.claim) == (None, None)
    job = stub.register(add_one(2))
    stub.run(job, shared_inputs={"x": shared.range(0, 2)}).ok()
    shared.call.cancel()
    eventually(lambda: stub.run(job, shared_inputs={"x": shared.range(0, 2)}).state == "REFUSED")


@pytest.mark.parametrize("place", ["", "host"])
def test_jobs_wait_for_a_loan_and_see_what_it_wrote(cpu_daemon, place):
    stub = cpu_daemon.stub()
    stub.put("lent", np.int32([1, 2]))
    call = stub.LendData(v1.LendDataRequest(data=named("lent"), place=place, writable=True))
    loan = next(call)
    values = np.frombuffer(Shared.claim(loan.slab, loan.slab_bytes), np.int32, 2)
    assert list(values) == [1, 2]
    job = stub.start(add_one(2, 'stored {name: "lent"}'))
    assert stub.job(next(job).events[0].job_id).state == v1.QUEUED
    values[0] = 10
    stub.EndLoan(v1.EndLoanRequest(id=loan.id))
    assert list(Outcome(job).outputs["x"]) == [11, 3]
    assert not list(call) and list(values) == [10, 2]
    assert "no loan" in why_refused(stub.EndLoan, v1.EndLoanRequest(id=loan.id))

    nowhere = v1.LendDataRequest(data=named("lent"), place="device:9")
    assert "no place" in why_refused(next, stub.LendData(nowhere))


def test_a_client_over_tcp_is_told_that_it_cannot_share_memory(start_daemon):
    address = f"127.0.0.1:{free_port()}"
    config = f"tenants: {{own: {{users: [{os.getuid()}]}}}}"
    daemon = start_daemon("--listen", address, config=config)
    stub = daemon.stub(daemon.stub().CreateToken(v1.CreateTokenRequest()).secret, address=address)
    assert "Unix socket" in why_refused(next, stub.ShareMemory(v1.ShareMemoryRequest(bytes=8)))
