"""Connections to a daemon."""

import atexit
import contextlib
import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any, Protocol, TextIO, overload

import numpy as np
from numpy.typing import ArrayLike, NDArray

from weft import v1
from weft._array import Array, upload_new
from weft._base_connection import BaseConnection
from weft._errors import Error, InvalidArgument, Unavailable
from weft._footprint import Uses
from weft._foreign import DeviceArray, is_sparse, on_device
from weft._graph import Graph
from weft._job import Job, JobContext, cancel_all
from weft._modules import PathLike
from weft._programs import PrivateDaemon
from weft._runnable import NamedGraph
from weft._sparse import SparseMatrix, compressed_rows
from weft._transport import Endpoint, Transport, check_not_forked, find_address, is_forked
from weft._unreported import JobRecord
from weft._values import Extents, Layout, Number, TypeLike, decode, encode, to_dtype

# Larger arrays of one value are filled by a job, where they will be used.
_MAX_UPLOADED_FILL_BYTES = 1 << 20

# Below this a trip through the host is quicker than a loan.
_MIN_DEVICE_COPY_BYTES = 4 << 20


class _Sparse(Protocol):
    def tocsr(self) -> Any: ...


_open: set["Connection"] = set()


class Connection(BaseConnection):
    """A session with a daemon, from `connect` or `local`. Any number of threads may share it."""

    def __init__(self, transport: Transport, daemon: PrivateDaemon | None = None) -> None:
        super().__init__(transport)
        self._daemon = daemon
        _open.add(self)

    @property
    def address(self) -> str:
        """The daemon's address, as `connect`, `weft --server` and WEFT_SERVER take it."""
        return self._transport.address

    def graph(self, *, device_launch: bool = False) -> Graph:
        """A new, empty graph."""
        return Graph(self, device_launch=device_launch)

    @overload
    def array(
        self, value: ArrayLike, dtype: TypeLike | None = None, *, tile: Extents = (), name: str = ""
    ) -> Array: ...
    @overload
    def array(
        self, value: _Sparse, dtype: TypeLike | None = None, *, name: str = ""
    ) -> SparseMatrix: ...
    def array(
        self, value: Any, dtype: TypeLike | None = None, *, tile: Extents = (), name: str = ""
    ) -> Array | SparseMatrix:
        """Uploads values, of any order, strides or byte order.

        They may be NumPy's, PyTorch's, CuPy's or JAX's, on a GPU too, or a SciPy sparse matrix.

        Args:
          dtype: by default the values'. Floats are rounded to it; a value that doesn't fit is
            refused.
          tile: cuts it into tiles of these extents.
          name: keeps the array after this connection closes, replacing any array of that name. With
            --state-dir it is saved too. A call that is refused leaves the old array as it was.
        """
        if is_sparse(value):
            if tile:
                raise InvalidArgument("a sparse matrix has no tiles")
            # All are converted first, so that a value that doesn't fit replaces nothing.
            parts = {
                member: encode(part, dtype if member == "value" else None)
                for member, part in compressed_rows(value).items()
            }
            members = {
                member: upload_new(
                    self, part, Layout.of(element, part.shape), name and f"{name}.{member}"
                )
                for member, (element, part) in parts.items()
            }
            return SparseMatrix(name, members, value.shape)
        source = None if tile or name else on_device(value)
        if source and (copied := self._copy_on_device(source, dtype)):
            return copied
        element, array = encode(value, dtype)
        return upload_new(self, array, Layout.of(element, array.shape, tile), name)

    def _copy_on_device(self, source: DeviceArray, dtype: TypeLike | None) -> Array | None:
        """Returns None if the values must go through the host."""
        layout = Layout.of(source.dtype, source.shape)
        converts = dtype is not None and to_dtype(dtype) != layout.dtype
        if (
            converts
            or layout.nbytes < _MIN_DEVICE_COPY_BYTES
            or not self.address.startswith("unix:")
        ):
            return None
        array = self.zeros(layout.shape, layout.dtype)
        with array.lend() as loan:
            return array if loan._copy_from(source) else None

    def empty(
        self, shape: Extents, dtype: TypeLike, *, tile: Extents = (), name: str = ""
    ) -> Array:
        """An array with no value until a task writes it. `tile` and `name` are as for `array`."""
        layout = Layout.of(dtype, shape, tile)
        session = self._transport.session()
        request = v1.DeclareDataRequest(session_id=session.id, layout=layout.message())
        array = Array(self, session, self._transport.call("DeclareData", request), layout)
        return array._give_name(name) if name else array

    def full(
        self, shape: Extents, value: Number, dtype: TypeLike, *, tile: Extents = (), name: str = ""
    ) -> Array:
        """An array with one value in every element. `tile` and `name` are as for `array`."""
        layout = Layout.of(dtype, shape, tile)
        encoded = encode(value, layout.dtype)[1]
        # Only an upload replaces named data and saves it in one step.
        if layout.nbytes <= _MAX_UPLOADED_FILL_BYTES or (name and self.status().keeps_state):
            return upload_new(self, np.broadcast_to(encoded, layout.shape), layout, name)
        array, graph = self.empty(shape, dtype, tile=tile), self.graph()
        one: Any = decode(encoded, layout.dtype)
        graph.fill(array, one[()])
        try:
            graph.run().wait()
        except Error:
            array._discard()
            raise
        return array._give_name(name) if name else array

    def zeros(
        self, shape: Extents, dtype: TypeLike, *, tile: Extents = (), name: str = ""
    ) -> Array:
        """As `full`, with 0."""
        zero: Any = np.zeros((), to_dtype(dtype).numpy)
        return self.full(shape, zero, dtype, tile=tile, name=name)

    def ones(self, shape: Extents, dtype: TypeLike, *, tile: Extents = (), name: str = "") -> Array:
        """As `full`, with 1."""
        return self.full(shape, 1, dtype, tile=tile, name=name)

    def stored(self, name: str, dtype: TypeLike | None = None) -> Array:
        """Returns the array of this name.

        For an array of structs, `dtype` gives the fields; without it the elements are raw bytes.
        "NAME@saved" is the value that was saved last, and is read-only.
        """
        session = self._transport.session()
        info = self._transport.call(
            "InspectData", v1.InspectDataRequest(data=v1.DataHandle(name=name))
        )
        wanted = [] if dtype is None else [to_dtype(dtype)]
        layout = Layout.from_message(info.layout, wanted)
        if wanted and wanted != [layout.dtype]:
            raise InvalidArgument(f'"{name}" is {layout}, not {wanted[0].name}')
        return Array(self, session, info, layout)

    def restore(self, name: str, dtype: TypeLike | None = None) -> Array:
        """Takes named data back to its saved value, and returns it as `stored` does."""
        self._restore(name, v1.DataHandle(name=name))
        return self.stored(name, dtype)

    def shared_array(self, shape: Extents, dtype: TypeLike) -> NDArray[Any]:
        """Returns a NumPy array of zeros, in pinned memory that is shared with the daemon.

        The client makes no copy when the array, or a contiguous part of it, is used as a value, an
        input, an output or `out`. The daemon must be on this machine. The array counts as the
        tenant's host memory.
        """
        layout = Layout.of(to_dtype(dtype), shape)
        size = int(np.prod(layout.shape, dtype=object)) * layout.dtype.numpy.itemsize
        return self._shared.allocate(size).array(layout.shape, layout.dtype.numpy)

    def named_graph(self, name: str) -> NamedGraph:
        """A graph that `Graph.save` left in the daemon."""
        return NamedGraph(self, self._find_graph(name))

    def job(self, id: int, *, stdout: TextIO | None = None) -> Job:
        """Follows a job by its id. Only a detached job delivers its emits and outputs this way."""
        info = self._transport.call("GetJob", v1.GetJobRequest(id=id))
        record = self._writers.detached.get((info.id, info.submitted))
        record = record or JobRecord(Uses(), ("", 0), in_order=False)
        job = Job(self._transport, JobContext(stdout=stdout, detached=True), self._writers, record)
        self._watcher.follow(job, info)
        return job

    def signal(self, event: str) -> None:
        """Adds one to a named event, which the tenant's jobs and clients share."""
        self._transport.call("Signal", v1.SignalRequest(event=event))

    def await_(self, event: str, *, deadline: float | None = None) -> None:
        """Waits for one signal of the event and takes it, or raises DeadlineExceeded."""
        request = v1.AwaitRequest(event=event)
        if deadline is not None:
            request.deadline_seconds = max(deadline, 0.001)
        # The daemon enforces the deadline, since a client that gave up could lose a signal. The
        # call's own timeout only guards against a daemon that hangs.
        self._transport.call("Await", request, timeout=None if deadline is None else deadline + 10)

    def status(self) -> v1.DaemonStatus:
        """The daemon's devices, and this tenant's use of them."""
        status: v1.DaemonStatus = self._transport.call("GetStatus", v1.GetStatusRequest())
        return status

    def list_data(self) -> list[v1.DataInfo]:
        """The tenant's data."""
        return list(self._list("ListData", v1.ListDataRequest(), "data"))

    def list_graphs(self) -> list[v1.GraphInfo]:
        """The tenant's graphs."""
        return list(self._list("ListGraphs", v1.ListGraphsRequest(), "graphs"))

    def list_jobs(self) -> list[v1.JobInfo]:
        """The tenant's open jobs, and those that the daemon remembers."""
        self._flush()
        return list(self._list("ListJobs", v1.ListJobsRequest(), "jobs"))

    def close(self) -> None:
        """Ends the session, and stops a private daemon. Wait for your jobs first.

        Unnamed arrays are freed. Open jobs are cancelled, except detached jobs and started jobs
        that change named data. The call waits for a private daemon to save its data and exit,
        however long that takes, and raises DataLoss if the daemon couldn't save something.
        """
        if is_forked():
            return
        with self._lock:
            if self not in _open:
                return
            _open.discard(self)
        self._transport.close()
        if self._stream:
            self._stream.join()
        self._watcher.close()
        self._transport.callbacks.put(None)
        self._shared.shrink()
        if self._daemon:
            self._daemon.stop()

    def __enter__(self) -> "Connection":
        return self

    def __exit__(self, kind: object, error: object, traceback: object) -> None:
        try:
            if isinstance(error, KeyboardInterrupt) and self._stream and not is_forked():
                cancel_all(self._stream.open_jobs())
        finally:
            self.close()

    def __repr__(self) -> str:
        return f"<weft.Connection to {self.address}{', closed' if self._transport.closed else ''}>"

    def __reduce__(self) -> Any:
        raise TypeError("a connection stays in its process\n  pass its address, and connect there")


@atexit.register
def _close_all() -> None:
    with contextlib.ExitStack() as closing:  # Closes them all, even if one raises.
        for connection in list(_open):
            closing.callback(connection.close)


def _path(given: PathLike | None, variable: str) -> Path | None:
    named = given or os.environ.get(variable)
    return Path(named) if named else None


def connect(
    address: PathLike | None = None,
    *,
    token: str | None = None,
    ca: PathLike | None = None,
    certificate: PathLike | None = None,
    key: PathLike | None = None,
    reconnect: float = 30,
) -> Connection:
    """Connects to a daemon.

    Args:
      address: "unix:PATH", a socket's path, or "HOST:PORT". By default WEFT_SERVER, or else the
        machine's daemon. TCP has TLS, except to this machine with no `ca`, or as "plain:HOST:PORT".
      token: the tenant's secret; by default WEFT_TOKEN.
      ca: the PEM file of the daemon's CA; by default WEFT_CA, or else gRPC's default roots.
      certificate, key: the client's own PEM files; by default WEFT_CERT and WEFT_KEY.
      reconnect: for how many seconds a call waits for a daemon that has gone to come back.
    """
    named = os.fspath(address) if address else find_address()
    if not named:
        raise Unavailable(
            "no daemon is running\n"
            "  start weftd, name one with WEFT_SERVER, or start a private one with weft.local()"
        )
    if named.startswith(("/", ".")) or isinstance(address, os.PathLike):
        named = f"unix:{named}"
    chain, secret = _path(certificate, "WEFT_CERT"), _path(key, "WEFT_KEY")
    if bool(chain) != bool(secret):
        raise InvalidArgument("a client's certificate and its key go together\n  give both")
    token = (token or os.environ.get("WEFT_TOKEN", "")).removeprefix("\ufeff").strip()
    if not (token.isascii() and token.isprintable()):
        raise InvalidArgument("the token has characters that no token has\n  copy it again")
    identity = (chain, secret) if chain and secret else None
    return Connection(Transport(Endpoint(named, _path(ca, "WEFT_CA"), identity), token, reconnect))


def local(
    devices: str | Iterable[str] | None = None,
    *,
    device_memory: int | str | None = None,
    state_dir: PathLike | None = None,
    flags: Iterable[str] = (),
) -> Connection:
    """Starts a private daemon, which ends with the connection, and connects to it.

    Args:
      devices: such as "cuda:0,cuda:1" or "cpu,cpu". By default every GPU, else the CPU.
      device_memory: how much of each it may use, in bytes or such as "16GiB".
      state_dir: where it keeps saved data, named graphs and detached jobs.
      flags: further command-line arguments for weftd.
    """
    check_not_forked()
    if devices is not None and not isinstance(devices, str):
        devices = ",".join(devices)
    words = list(flags)
    settings = {"--devices": devices, "--device-memory": device_memory, "--state-dir": state_dir}
    for flag, value in settings.items():
        if value is not None:
            words += [flag, os.fspath(value) if isinstance(value, os.PathLike) else str(value)]
    daemon = PrivateDaemon(words)
    try:
        return Connection(Transport(Endpoint(daemon.address), None, reconnect=0), daemon)
    except BaseException:
        daemon.wait_for_exit()
        raise
