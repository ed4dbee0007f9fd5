"""Calls to a daemon over gRPC or shared-memory rings, and the session that they belong to."""

import contextlib
import functools
import ipaddress
import os
import stat
import threading
import time
import urllib.parse
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, TypeVar

import grpc

from weft import _errors, v1
from weft._errors import Cancelled, Error, InvalidArgument, Unavailable
from weft._rings import HungUp, open_rings, responses_to
from weft._threads import SerialExecutor, call_shielded

T = TypeVar("T")

_CHANNEL_OPTIONS = [
    ("grpc.max_send_message_length", -1),
    ("grpc.use_local_subchannel_pool", 1),
    ("grpc.enable_http_proxy", 0),
    ("grpc.initial_reconnect_backoff_ms", 100),
    ("grpc.max_reconnect_backoff_ms", 1000),
    # Without pings, a call to a machine that has vanished would wait for ever. A server with gRPC's
    # defaults hangs up on a client that pings more than once in five minutes.
    ("grpc.keepalive_time_ms", 360_000),
    ("grpc.http2.max_pings_without_data", 0),
]
_FORKED = (
    "this process was forked from one that uses Weft, and gRPC doesn't survive that\n"
    '  start it with multiprocessing.get_context("spawn"), or fork before the first connection'
)

RETRY_SECONDS = 0.05
_SESSION_TIMEOUT_SECONDS = 1.0
_CLOSED = "the connection is closed"

_forked = False


def _note_fork() -> None:
    global _forked
    _forked = True


@functools.cache
def _watch_for_forks() -> None:
    os.register_at_fork(after_in_child=_note_fork)


def check_not_forked() -> None:
    """Raises in a process that was forked after its parent first connected."""
    if _forked:
        raise _errors.FailedPrecondition(_FORKED)


def is_forked() -> bool:
    return _forked


def find_address() -> str | None:
    """The daemon that the `weft` command would use."""
    if named := os.environ.get("WEFT_SERVER"):
        return named
    directories = ["/run/weft", os.environ.get("XDG_RUNTIME_DIR", "")]
    with contextlib.suppress(OSError):
        own = os.lstat(temporary := f"/tmp/weft-{os.geteuid()}")
        if stat.S_ISDIR(own.st_mode) and own.st_uid == os.geteuid() and not own.st_mode & 0o022:
            directories.append(temporary)
    sockets = (f"{directory}/weft.sock" for directory in directories if directory)
    return next((f"unix:{socket}" for socket in sockets if os.path.exists(socket)), None)


def _is_loopback(address: str) -> bool:
    host = address.rpartition(":")[0].strip("[]")
    try:
        return host == "localhost" or ipaddress.ip_address(host).is_loopback
    except ValueError:
        return False


class Endpoint:
    """Where a daemon is, and how to reach it. Paths are resolved and files read only once."""

    def __init__(
        self, address: str, ca: Path | None = None, identity: tuple[Path, Path] | None = None
    ) -> None:
        self.address = address
        self._target = address.removeprefix("plain:")
        self._options: list[tuple[str, int | str]] = [*_CHANNEL_OPTIONS]
        self._pems: tuple[bytes | None, ...] = ()
        if address.startswith("unix:"):
            path = os.fsencode(os.path.abspath(address.removeprefix("unix:")))
            self._target = f"unix:/{urllib.parse.quote(path.lstrip(b'/'))}"
            self._options.append(("grpc.default_authority", "localhost"))
        elif not address.rpartition(":")[2].isdigit():
            raise InvalidArgument(f'"{address}" is no address\n  write unix:PATH or HOST:PORT')
        elif not address.startswith("plain:") and (ca or identity or not _is_loopback(address)):
            chain, key = identity or (None, None)
            self._pems = tuple(file.read_bytes() if file else None for file in (ca, key, chain))

    def open_channel(self, api: Any = grpc) -> Any:
        """Opens a gRPC channel. `api` is `grpc` or `grpc.aio`."""
        _watch_for_forks()
        check_not_forked()
        if not self._pems:
            return api.insecure_channel(self._target, self._options)
        credentials = grpc.ssl_channel_credentials(*self._pems)
        return api.secure_channel(self._target, credentials, self._options)


class GrpcCall:
    """A gRPC call that is shielded from Ctrl-C.

    If gRPC's Python code is interrupted, it leaks locks and miscounts calls, and the channel hangs.
    """

    def __init__(self, begin: Callable[[], Any]) -> None:
        self._call = call_shielded(begin)

    def __iter__(self) -> "GrpcCall":
        return self

    def __next__(self) -> Any:
        return call_shielded(self._call.__next__)

    def result(self) -> Any:
        return call_shielded(self._call.result)

    def cancel(self) -> None:
        call_shielded(self._call.cancel)


class Session:
    """One session with the daemon. The ids of arrays and graphs are valid only within it."""

    def __init__(self, call: GrpcCall) -> None:
        self.id: int = next(call).id
        self.ended = False
        self._call = call
        self.watcher = threading.Thread(target=self._watch, name="weft-session", daemon=True)
        self.watcher.start()

    def _watch(self) -> None:
        with contextlib.suppress(grpc.RpcError):
            next(self._call, None)
        self.ended = True


class Transport:
    """Makes calls, over rings where possible and over gRPC otherwise.

    If the session is lost, the next call opens a new one once the daemon is back.
    """

    def __init__(self, endpoint: Endpoint, token: str | None, reconnect: float) -> None:
        self.endpoint = endpoint
        self.address = endpoint.address
        self.closed = False
        self.rings = open_rings(self.address, token or "")
        self._grpc_channel = endpoint.open_channel()
        self._stub = v1.Stub(self._grpc_channel)
        self.metadata = [("authorization", f"Bearer {token}")] if token else []
        self.reconnect = reconnect
        self._lock = threading.Lock()
        try:
            self._session = self._open_session()
        except BaseException:
            self._grpc_channel.close()
            raise
        self.cleanup = SerialExecutor("weft-cleanup")
        self.callbacks = SerialExecutor("weft-callbacks")

    def _open_session(self) -> Session:
        with self.errors():
            return Session(self.start("OpenSession", v1.OpenSessionRequest()))

    def check_open(self) -> None:
        check_not_forked()
        if self.closed:
            raise Cancelled(_CLOSED)

    def session(self) -> Session:
        """The live session, after opening a new one if the last has ended."""
        self.check_open()
        if self._session.ended:
            self.retrying(self._renew_session)
        return self._session

    def _renew_session(self) -> None:
        with self._lock:
            if self._session.ended:
                self._session = self._open_session()

    def retrying(self, attempt: Callable[[], T]) -> T:
        """Retries an idempotent call while the daemon is unavailable, for `reconnect` seconds."""
        deadline = None
        while True:
            try:
                return attempt()
            except Unavailable:
                deadline = deadline or time.monotonic() + self.reconnect
                if time.monotonic() >= deadline:
                    raise
            time.sleep(RETRY_SECONDS)

    def unless_closed(self, failure: Error) -> Error:
        """Returns `failure`, or Cancelled if the connection is closed.

        Closing ends the session, and a job's failure from that can arrive before its stream ends.
        """
        return Cancelled(_CLOSED) if self.closed else failure

    def error(self, failure: Exception) -> Error:
        """The exception to raise for a call that failed, over gRPC or over rings."""
        if self.closed:
            return Cancelled(_CLOSED)
        if isinstance(failure, HungUp):
            failure = Unavailable("it closed the connection")
        error = failure if isinstance(failure, Error) else _errors.from_call(failure)
        if isinstance(error, Unavailable):
            error.args = (f"the daemon at {self.address} is unavailable: {error}",)
            if error is failure:
                # Rings notice a daemon's exit before gRPC does. Waiting for gRPC keeps the next
                # call from using the dead session.
                self._session.watcher.join(_SESSION_TIMEOUT_SECONDS)
        return error

    @contextlib.contextmanager
    def errors(self) -> Iterator[None]:
        """Turns gRPC's errors in a `with` block into Weft's."""
        try:
            yield
        except grpc.RpcError as failure:
            raise self.error(failure) from None

    def start(self, method: str, request: object, **options: Any) -> GrpcCall:
        """Starts a call by gRPC."""
        return self._start(getattr(self._stub, method), request, **options)

    def start_runs(self, serialized: Iterator[bytes]) -> GrpcCall:
        """Starts a Run call by gRPC, with requests that are serialized already."""
        self.check_open()
        call = self._grpc_channel.stream_stream(
            "/weft.v1.Weft/Run", response_deserializer=v1.JobEvents.FromString
        )
        return self._start(call, serialized)

    def _start(self, call: Any, request: object, **options: Any) -> GrpcCall:
        self.check_open()
        begin = getattr(call, "future", call)
        try:
            return GrpcCall(lambda: begin(request, metadata=self.metadata, **options))
        except ValueError:  # What gRPC raises once another thread has closed the channel.
            self.check_open()
            raise

    def call(self, method: str, request: object, **options: Any) -> Any:
        """Makes a call that has one response. Ctrl-C cancels it."""
        self.session()
        return self._call(method, request, **options)

    def call_in(self, session: Session, method: str, request: object) -> Any:
        """As `call`, but fails if `session` has ended, since a new session may reuse its ids."""
        self.check_open()
        if session.ended:
            raise Unavailable(f"the session with the daemon at {self.address} has ended")
        return self._call(method, request)

    def _call(self, method: str, request: object, **options: Any) -> Any:
        with self._call_over_rings(method, request) as responses:
            if responses:
                (response,) = responses
                return response
        future = self.start(method, request, **options)
        try:
            with self.errors():
                return future.result()
        finally:
            future.cancel()

    @contextlib.contextmanager
    def stream(self, method: str, request: object) -> Iterator[Any]:
        """Gives the responses of a call, which is cancelled when the `with` block ends."""
        self.session()
        with self._call_over_rings(method, request) as responses:
            if responses:
                yield responses
                return
        call = self.start(method, request)
        try:
            with self.errors():
                yield call
        finally:
            call.cancel()

    @contextlib.contextmanager
    def _call_over_rings(self, method: str, request: object) -> Iterator[Iterator[Any] | None]:
        if not (self.rings and (call := self.rings.start(method))):
            yield None
            return

        def responses() -> Iterator[Any]:
            try:
                yield from responses_to(call, method, request)
            except (HungUp, Unavailable) as failure:
                raise self.error(failure) from None

        try:
            yield responses()
        finally:
            call.close()

    def release(self, session: Session, method: str, request: object) -> None:
        """Makes a call that frees something of `session`, and ignores any error."""
        with contextlib.suppress(Error):
            self.call_in(session, method, request)

    def release_later(self, session: Session, method: str, request: object) -> None:
        """As `release`, on the cleanup thread. This takes no lock, so it is safe in a finalizer."""
        self.cleanup.put(lambda: self.release(session, method, request))

    def close(self) -> None:
        self.closed = True
        if self.rings:
            self.rings.close()
        call_shielded(self._grpc_channel.close)
        self.cleanup.put(None)
