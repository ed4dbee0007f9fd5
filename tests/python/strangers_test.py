"""Callers without credentials cost the daemon little, however many, and keep nobody out."""

import socket
import struct
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress

import grpc
import numpy as np
import pytest
from process_use import costs_at_most, descriptors_for
from support import PATIENCE, certificate, eventually, free_port, refusal
from tenants import MIB

from weft import v1

CHECK, WATCH = "/grpc.health.v1.Health/Check", "/grpc.health.v1.Health/Watch"
REFLECT = "/grpc.reflection.v1alpha.ServerReflection/ServerReflectionInfo"
SERVING, SERVICE_UNKNOWN = b"\x08\x01", b"\x08\x03"


class Port:
    """A daemon's TCP port, with a tenant's token."""

    def __init__(self, start_daemon, directory, tls):
        self.number = free_port()
        self.ca, text = None, ""
        if tls:
            self.ca, key = certificate(directory, "server")
            text = f"tls: {{certificate: {self.ca}, key: {key}}}\n"
        self.daemon = start_daemon(config=f"{text}listen: ['127.0.0.1:{self.number}']")
        self.token = self.daemon.stub().CreateToken(v1.CreateTokenRequest()).secret
        self.stub(self.token).status()

    def stub(self, token=None):
        return self.daemon.stub(token, address=f"127.0.0.1:{self.number}", ca=self.ca)


@pytest.fixture(params=["plain", "tls"])
def port(request, start_daemon, tmp_path):
    return Port(start_daemon, tmp_path, tls=request.param == "tls")


@pytest.mark.unsanitized
def test_a_large_request_costs_little_on_any_service_compressed_or_not(port):
    def send(method, size, compression):
        call = port.stub().channel.stream_stream(method)
        with suppress(grpc.RpcError):
            return list(call(iter([bytes(size)]), compression=compression, timeout=PATIENCE))
        return []

    # The last is small enough, once it is compressed, to arrive whole.
    sizes = [(64 * MIB, grpc.Compression.NoCompression), (64 * MIB, grpc.Compression.Gzip)]
    sizes.append((24 * MIB, grpc.Compression.Deflate))
    methods = [CHECK, WATCH, REFLECT, "/weft.v1.Weft/RegisterGraph", "/no.Such/Method"]
    with costs_at_most(port.daemon, mib=12, seconds=10), ThreadPoolExecutor(15) as threads:
        answers = [threads.submit(send, method, *size) for method in methods for size in sizes]
        assert [answer.result() for answer in answers] == [[]] * 15
    assert port.stub().is_serving()


def frame(kind, flags, stream, payload):
    return struct.pack(">I", len(payload))[1:] + struct.pack(">BBI", kind, flags, stream) + payload


def opening_calls(method, count):
    """What an HTTP/2 client sends to start so many calls, whose requests never come."""
    fields = {":method": "POST", ":scheme": "http", ":path": method, ":authority": "weft"}
    fields |= {"content-type": "application/grpc", "te": "trailers"}
    headers = b"".join(
        b"\0" + bytes([len(key)]) + key.encode() + bytes([len(value)]) + value.encode()
        for key, value in fields.items()
    )
    start = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n" + frame(4, 0, 0, b"") + frame(4, 1, 0, b"")
    return start + b"".join(frame(1, 4, 2 * at + 1, headers) for at in range(count))


@pytest.mark.unsanitized
def test_a_crowd_costs_little_and_a_tenant_still_gets_in(start_daemon, tmp_path):
    port = Port(start_daemon, tmp_path, tls=False)
    session = port.stub(port.token).OpenSession(v1.OpenSessionRequest())
    next(session)
    floods = [opening_calls(method, 200) for method in (CHECK, WATCH, REFLECT, "/no.Such/Method")]
    with descriptors_for(1000), ExitStack() as stack, costs_at_most(port.daemon, 20, seconds=20):
        for at in range(400):
            connection = stack.enter_context(socket.create_connection(("127.0.0.1", port.number)))
            connection.sendall(floods[at % len(floods)])
        assert port.stub(port.token).status().sessions == 1
    assert not session.done()


def test_many_tenants_clients_may_connect_at_once(port):
    stubs = [port.stub(port.token) for _ in range(150)]
    calls = [stub.GetStatus.future(v1.GetStatusRequest()) for stub in stubs]
    assert all(call.result().version for call in calls)


def test_a_tenants_first_call_may_be_large(port):
    value = np.random.default_rng(1).integers(0, 256, 48 * MIB, "u1")
    stub = port.stub(port.token)
    stub.put("x", value)
    assert (stub.get("x") == value).all()


@pytest.mark.unsanitized
def test_a_connection_whose_token_is_revoked_is_a_strangers_again(port):
    made = port.daemon.stub().CreateToken(v1.CreateTokenRequest())
    stub = port.stub(made.secret)
    stub.status()
    port.daemon.stub().RevokeToken(v1.RevokeTokenRequest(id=made.id))
    with costs_at_most(port.daemon, mib=8, seconds=10):
        refusal(stub.channel.unary_unary(CHECK), bytes(64 * MIB))


def test_health_knows_its_services_and_tells_watchers_of_a_stop(start_daemon):
    daemon = start_daemon()
    stub = daemon.stub()
    check, watch = stub.channel.unary_unary(CHECK), stub.channel.unary_stream(WATCH)
    assert check(b"\x0a\x0cweft.v1.Weft") == SERVING
    assert refusal(check, b"\x0a\x01x").code() == grpc.StatusCode.NOT_FOUND
    padded = b"\x12\xe8\x07" + bytes(1000)  # An unknown field, so that it is worth compressing.
    assert check(padded, compression=grpc.Compression.Gzip) == SERVING
    assert next(watch(b"\x0a\x01x")) == SERVICE_UNKNOWN

    statuses = watch(b"")
    assert next(statuses) == SERVING
    endless = stub.start("""data {name: "n" layout {dtype: I64} fill {integer: 0}} outputs: "n"
        tasks {repeat {count: 1000000000000
            tasks {for_each {body: "n += 1;" operands {data {name: "n"} access: UPDATE}}}}}""")
    job = next(endless).events[0].job_id
    eventually(lambda: stub.job(job).state == v1.RUNNING)
    daemon.process.terminate()
    assert next(statuses) == b"\x08\x02"
    endless.cancel()
