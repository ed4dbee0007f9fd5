"""Memory that the client shares with a daemon on its machine, so that bytes skip gRPC."""

import contextlib
import math
import mmap
import os
import socket
import threading
import time
from typing import Any

import numpy as np
from numpy.typing import NDArray

from weft import v1
from weft._errors import Error, FailedPrecondition, InvalidArgument, ResourceExhausted, Unavailable
from weft._transport import Session, Transport

# Below this size, sending the bytes in a message is as fast as staging them.
_MIN_STAGED_BYTES = 256 << 10
# Shared memory is pinned, and counts against the tenant's quota.
_MAX_IDLE_BYTES = 512 << 20
_MAX_BLOCKS = 32


def claim_descriptor(claim: v1.DescriptorClaim) -> int:
    """Fetches a file descriptor from the daemon's side socket."""
    try:
        with socket.socket(socket.AF_UNIX) as side:
            side.connect(claim.socket)
            side.sendall(claim.claim)
            descriptors = socket.recv_fds(side, 64, 1, socket.MSG_CMSG_CLOEXEC)[1]
    except ConnectionError as error:
        raise Unavailable(f"can't reach {claim.socket}: {error.strerror}") from None
    except OSError as error:
        raise FailedPrecondition(
            f"can't reach {claim.socket}: {error.strerror}\n"
            "  shared memory needs the daemon's machine, and its sockets' directory"
        ) from None
    if not descriptors:
        raise Unavailable("the daemon gave no descriptor for the memory")
    return descriptors[0]


def is_worth_staging(size: int) -> bool:
    return size >= _MIN_STAGED_BYTES


def address_of(array: NDArray[Any]) -> int:
    return int(array.__array_interface__["data"][0])


class Block(mmap.mmap):
    """Memory shared with the daemon, which frees it when the ShareMemory call ends.

    The block owns that call, and each array in the block keeps the block alive.
    """

    id: int
    address: int
    session: Session
    call: Any

    def array(self, shape: tuple[int, ...], dtype: np.dtype[Any]) -> NDArray[Any]:
        return np.ndarray(shape, dtype, self)


class SharedMemory:
    """A connection's blocks: those of `shared_array`, and a pool for staging other arrays."""

    def __init__(self, transport: Transport) -> None:
        self._transport = transport
        self._enabled = transport.address.startswith("unix:")
        self._lock = threading.Lock()
        self._idle: list[Block] = []
        # A semaphore made of a list, because Ctrl-C can't interrupt `pop` or `append`.
        self._permits = [None] * _MAX_BLOCKS

    def allocate(self, size: int) -> Block:
        session = self._transport.session()
        call = self._transport.start("ShareMemory", v1.ShareMemoryRequest(bytes=max(size, 1)))
        with self._transport.errors():
            memory = next(call)
        descriptor = claim_descriptor(memory.memory)
        try:
            block = Block(descriptor, memory.bytes)
        finally:
            os.close(descriptor)
        block.id, block.session, block.call = memory.id, session, call
        block.address = address_of(block.array((1,), np.dtype("u1")))
        return block

    def range_of(self, array: NDArray[Any]) -> v1.SharedRange | None:
        """The array's range of shared memory, or None if the daemon can't use it as it is."""
        base: object = array
        while isinstance(base, np.ndarray):
            base = base.base
        if not isinstance(base, Block) or base.session is not self._transport.session():
            return None
        if not (array.size and array.flags.c_contiguous and array.dtype.isnative):
            return None
        offset = address_of(array) - base.address
        return v1.SharedRange(memory_id=base.id, offset=offset, bytes=array.nbytes)

    def borrow(self, shape: tuple[int, ...], dtype: np.dtype[Any]) -> "Lease | None":
        """A staging block for one transfer, or None if the transfer is small or none is free."""
        size = math.prod(shape) * dtype.itemsize
        if not (is_worth_staging(size) and self._enabled):
            return None
        try:
            self._permits.pop()
        except IndexError:
            return None
        with self._lock:
            self._idle = [block for block in self._idle if not block.session.ended]
            block = min((b for b in self._idle if len(b) >= size), key=len, default=None)
            if block is not None:
                self._idle.remove(block)
        try:
            return Lease(self, block or self.allocate(size), shape, dtype)
        except Error as error:
            self._return_permit()
            self.shrink()
            self._enabled = isinstance(error, ResourceExhausted | Unavailable)
            return None

    def shrink(self) -> None:
        """Frees the idle blocks. Once it returns, they no longer count against the quota."""
        with self._lock:
            blocks, self._idle = self._idle, []
        for block in blocks:
            block.call.cancel()
        for block in blocks:
            while self._daemon_has(block):
                time.sleep(0.001)

    def _return_permit(self) -> None:
        self._permits.append(None)

    def _daemon_has(self, block: Block) -> bool:
        """Whether the daemon still holds the block.

        Cancelling a call has no reply, so this probes with a range past the block's end. The daemon
        answers InvalidArgument only while it knows the block.
        """
        if block.session.ended:
            return False
        request = v1.UploadRequest(
            create=v1.DeclareDataRequest(
                layout=v1.Layout(dtype=v1.U8), session_id=block.session.id
            ),
            shared=v1.SharedRange(memory_id=block.id, offset=len(block), bytes=1),
        )
        try:
            self._transport.call("Upload", iter([request]))
        except Error as error:
            return isinstance(error, InvalidArgument)
        return False

    def _keep(self, block: Block) -> None:
        with self._lock:
            self._idle.append(block)
            while len(self._idle) > _MAX_BLOCKS or sum(map(len, self._idle)) > _MAX_IDLE_BYTES:
                self._idle.pop(0)


class Lease:
    """The use of a staging block for one transfer.

    A block is reused only after `release`, since until then the daemon may still access it.
    """

    def __init__(
        self, memory: SharedMemory, block: Block, shape: tuple[int, ...], dtype: np.dtype[Any]
    ) -> None:
        self._memory, self._block = memory, block
        self.array = block.array(shape, dtype)
        self.range = v1.SharedRange(memory_id=block.id, bytes=self.array.nbytes)

    def release(self) -> None:
        self._memory._keep(self._block)

    def __del__(self) -> None:
        with contextlib.suppress(AttributeError):  # The interpreter is shutting down.
            self._memory._transport.cleanup.put(self._memory._return_permit)
