"""Arrays that the daemon keeps."""

import contextlib
import threading
import weakref
from collections.abc import Hashable, Iterator
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from weft import v1
from weft._base_connection import BaseConnection
from weft._data import Shaped
from weft._errors import Error, InvalidArgument, ResourceExhausted, Unavailable
from weft._loan import Loan, map_slab
from weft._origins import note_origin
from weft._transport import Session
from weft._values import Assembler, Layout, byte_view, decode, encode_as

_CHUNK_BYTES = 1 << 20
_MAX_PRINTED_BYTES = 64 << 20


def _chunks(value: NDArray[Any], stored: np.dtype[Any]) -> Iterator[bytes]:
    # One element is broadcast to the whole shape.
    if value.nbytes > _CHUNK_BYTES and not any(value.strides):
        one = bytes(byte_view(np.ascontiguousarray(value.flat[:1], stored)))
        count = max(1, _CHUNK_BYTES // len(one))
        return (one * min(count, value.size - at) for at in range(0, value.size, count))
    data = byte_view(np.ascontiguousarray(value, stored))
    return (bytes(data[at : at + _CHUNK_BYTES]) for at in range(0, len(data), _CHUNK_BYTES))


def upload(connection: BaseConnection, first: v1.UploadRequest, value: NDArray[Any]) -> v1.DataInfo:
    """Sends an array from `encode` to the target that `first` names."""
    transport, shared = connection._transport, connection._shared
    stored = value.dtype.newbyteorder("<")
    info: v1.DataInfo
    connection._flush()
    if place := shared.range_of(value):
        first.shared.CopyFrom(place)
        info = transport.call("Upload", iter([first]))
        return info
    if lease := shared.borrow(value.shape, stored):
        lease.array[...] = value
        first.shared.CopyFrom(lease.range)
        try:
            info = transport.call("Upload", iter([first]))
        except ResourceExhausted:  # The staging block itself may be over the quota.
            first.ClearField("shared")
            lease.release()
            shared.shrink()
        else:
            lease.release()
            return info
    chunks = _chunks(value, stored)

    def requests() -> Iterator[v1.UploadRequest]:
        first.chunk = next(chunks, b"")
        yield first
        for chunk in chunks:
            yield v1.UploadRequest(chunk=chunk)

    info = transport.call("Upload", requests())
    return info


def check_target(out: object, layout: Layout, what: str) -> None:
    """Raises unless `out` is a NumPy array that can receive a value of this layout."""
    fits = isinstance(out, np.ndarray) and out.shape == layout.shape and out.flags.writeable
    if not (fits and np.can_cast(layout.dtype.numpy, out.dtype, "equiv")):  # type: ignore[attr-defined]
        raise InvalidArgument(
            f"{what} is {layout}\n"
            f"  give a writable NumPy array of {layout.dtype.numpy} and the shape {layout.shape}"
        )


class Array(Shaped):
    """An array that the daemon keeps, and that jobs change in place.

    An array with a name stays until it is freed. An unnamed one is freed with its last reference,
    or when its connection closes. Each method takes effect after the jobs that were started before
    the call. If such a job should have changed the array, but failed with nobody waiting for it,
    the next read raises that job's error.
    """

    def __init__(
        self, connection: BaseConnection, session: Session, info: v1.DataInfo, layout: Layout
    ) -> None:
        super().__init__(info.name or f"array{info.id}", layout)
        self._connection = connection
        self._transport = connection._transport
        self._session = None if info.name else session
        self._key = v1.DataHandle(name=info.name) if info.name else v1.DataHandle(id=info.id)
        self._writers = connection._writers
        # Not the id, which a restarted daemon may reuse.
        self._identity: Hashable = info.name or object()
        if self._session:
            note_origin(self)
            request = v1.FreeDataRequest(data=self._key)
            release = self._transport.release_later
            self._finalizer = weakref.finalize(self, release, session, "FreeData", request)
            weakref.finalize(self, self._writers.forget, self._identity)

    def _give_name(self, name: str) -> "Array":
        """Gives this new array a name, atomically replacing any array that had the name.

        If the daemon refuses, this array is freed.
        """
        assert self._session
        self._connection._check_not_lent([name])
        with self._writers.overwriting(name):
            request = v1.NameDataRequest(data=self._flushed_handle(), name=name)
            self._finalizer.detach()  # A named array outlives this object.
            try:
                info = self._transport.call_in(self._session, "NameData", request)
            except Error:
                self._discard()
                raise
        return Array(self._connection, self._session, info, self._layout)

    def _discard(self) -> None:
        """Frees a new array after an error, whose traceback would otherwise keep it alive."""
        assert self._session
        self._transport.release(self._session, "FreeData", v1.FreeDataRequest(data=self._key))

    def _handle(self) -> v1.DataHandle:
        """The array's handle in requests. Raises if the array was lost with its session."""
        self._transport.check_open()
        if self._session and self._session.ended:
            raise Unavailable(
                f"{self.name} was lost with the connection to {self._transport.address}\n"
                "  give data a name to keep it, and save it to outlast the daemon"
            )
        return self._key

    def _flushed_handle(self) -> v1.DataHandle:
        """The handle for a call that must take effect after the jobs started so far."""
        self._connection._check_not_lent([self.name])
        handle = self._handle()
        self._connection._flush()
        return handle

    def numpy(self, out: NDArray[Any] | None = None) -> NDArray[Any]:
        """Downloads the value into a new NumPy array, or into `out`.

        If `out` is from `shared_array`, the daemon writes to it directly.
        """
        with self._writers.reading(self._identity):
            return self._download(out)

    def _download(self, out: NDArray[Any] | None) -> NDArray[Any]:
        request = v1.DownloadRequest(data=self._flushed_handle())
        shared, lease = self._connection._shared, None
        if out is not None:
            check_target(out, self._layout, self.name)
        place = shared.range_of(out) if out is not None and out.nbytes == self.nbytes else None
        if not place and (lease := shared.borrow(self.shape, self.element.stored)):
            place = lease.range
        if place:
            request.shared.CopyFrom(place)
        assembler, value = Assembler([self.element]), None
        with self._transport.stream("Download", request) as chunks:
            for chunk in chunks:
                self._check_layout(chunk.layout)
                value = out if place else assembler.take(chunk)
        if lease:
            value = decode(lease.array, self.element)
            value = value.copy() if out is None and value is lease.array else value
        assert value is not None
        if out is not None and value is not out:
            out[...] = value
        if lease:
            lease.release()
        return value if out is None else out

    def _check_layout(self, message: v1.Layout) -> None:
        found = Layout.from_message(message, [self.element])
        if (found.dtype, found.shape) != (self.element, self.shape):
            raise InvalidArgument(
                f'"{self.name}" was {self._layout}, but has been replaced by {found}\n'
                "  get it again with `stored`"
            )

    def _download_part(self, part: Shaped) -> NDArray[Any]:
        connection: Any = self._connection
        graph = connection.graph()
        copy = graph.data("part", like=part)
        graph.copy(part, copy)
        values: NDArray[Any] = graph.run(outputs=[copy]).result()[copy]
        return values

    def set(self, value: ArrayLike) -> None:
        """Atomically replaces the value with one of the same shape."""
        array = encode_as(value, self._layout, self.name)
        if not self._session:
            self._check_layout(self.info().layout)
        with self._writers.overwriting(self._identity):
            upload(self._connection, v1.UploadRequest(data=self._flushed_handle()), array)

    def lend(
        self, *, writable: bool = True, place: str = ""
    ) -> contextlib.AbstractContextManager[Loan]:
        """Lends it to PyTorch, CuPy or NumPy for a `with` block.

            with x.lend() as loan:
                torch.from_dlpack(loan).mul_(2)

        Jobs that use it wait until the block ends. What was written is then the array's value, or
        else the block's end raises. An exception that leaves the block of a writable loan leaves
        the array failed, as it may be half written. What was made from the loan must not be used
        afterwards. It needs the daemon's machine.

        Args:
          writable: with False, nothing that happens in the block changes the array.
          place: "host" or "device:N"; by default the first device.
        """
        return _lend(self, writable, place)

    def info(self) -> v1.DataInfo:
        """Whether it has a value, is frozen, failed or saved, and its state at each place."""
        info: v1.DataInfo = self._transport.call(
            "InspectData", v1.InspectDataRequest(data=self._handle())
        )
        return info

    def freeze(self) -> None:
        """Makes the array read-only from now on."""
        self._transport.call("FreezeData", v1.FreezeDataRequest(data=self._flushed_handle()))

    def save(self) -> None:
        """Returns when a named array's value is on disk. The daemon needs --state-dir."""
        with self._writers.reading(self._identity):
            self._transport.call("SaveData", v1.SaveDataRequest(data=self._flushed_handle()))

    def restore(self) -> None:
        """Takes a named array back to its saved value, which `stored("NAME@saved")` reads."""
        self._connection._restore(self.name, self._handle())

    def free(self) -> None:
        """Frees the array, and returns once earlier jobs are done with it and it is gone."""
        with self._writers.overwriting(self._identity):
            self._transport.call("FreeData", v1.FreeDataRequest(data=self._flushed_handle()))

    def __str__(self) -> str:
        """Waits for the value and shows it, unless the array is very large."""
        if self.nbytes > _MAX_PRINTED_BYTES:
            return repr(self)
        with self._writers.reading(self._identity):
            try:
                return f"{self.name}: {self._layout}\n{self._download(None)}"
            except Error as error:
                return f"{self.name}: {self._layout} ({str(error).splitlines()[0]})"

    def __reduce__(self) -> Any:
        raise TypeError(f"{self.name} stays in its daemon\n  pickle its .numpy(), or its name")


def upload_new(
    connection: BaseConnection, value: NDArray[Any], layout: Layout, name: str = ""
) -> Array:
    """Makes an array of a value from `encode`, in one call."""
    connection._check_not_lent([name])
    session = connection._transport.session()
    create = v1.DeclareDataRequest(
        name=name, session_id=0 if name else session.id, layout=layout.message()
    )
    with connection._writers.overwriting(name):
        info = upload(connection, v1.UploadRequest(create=create), value)
    return Array(connection, session, info, layout)


def check_owns(connection: BaseConnection, array: object) -> None:
    """Raises unless `array` is an Array of this connection."""
    if not isinstance(array, Array):
        raise TypeError(f"expected a weft.Array, not {type(array).__name__}\n  see gpu.array")
    if array._connection is not connection:
        raise InvalidArgument(
            f"{array.name} is of another connection\n  give it a name, and use `stored` here"
        )


@contextlib.contextmanager
def _lend(array: Array, writable: bool, place: str) -> Iterator[Loan]:
    if array.tiles:
        raise InvalidArgument(
            f"{array.name} is tiled, so it isn't one block of memory\n"
            "  copy it to an array without tiles, and lend that"
        )
    transport, session = array._transport, array._transport.session()
    lent, key = array._connection._lent, (threading.get_ident(), array.name)
    # Leaving this block cancels the call. If the loan hasn't ended by then, the array is marked as
    # failed.
    with contextlib.ExitStack() as call, contextlib.ExitStack() as unused:
        with array._writers.reading(array._identity):
            request = v1.LendDataRequest(
                data=array._flushed_handle(), place=place, writable=writable
            )
            responses = call.enter_context(transport.stream("LendData", request))
            with transport.errors():
                message = next(responses)
            end = v1.EndLoanRequest(id=message.id)
            unused.callback(transport.release, session, "EndLoan", end)
        array._check_layout(message.layout)
        mapping = map_slab(message, writable)
        loan = Loan(mapping, array._layout, message.cuda, writable)
        unused.pop_all()
        lent.add(key)
        dropped = None
        try:
            yield loan
        except GeneratorExit as leaving:  # Dropping a generator inside the block is no error.
            dropped = leaving
        finally:
            lent.discard(key)
            loan._mapping = None
            mapping.revoke()
        try:
            transport.call_in(session, "EndLoan", end)
        except Error as error:
            lost = ", so what was written may be lost" if writable else ""
            error.args = (f"the loan of {array.name} was cut short{lost}: {error}",)
            raise
        if dropped:
            raise dropped
