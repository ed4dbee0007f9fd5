"""Frames to and from a daemon on this machine, over rings in shared memory.

Python has no atomics, so this relies on x86-64: there an aligned word is loaded and stored whole,
and the only reordering is of a store with a later load, which `_fence` prevents.
"""

import collections
import contextlib
import enum
import math
import mmap
import os
import platform
import select
import socket
import sys
import threading
import time

_RING_BYTES = 256 << 10
_HEADER_BYTES = 8
_KIND_SHIFT = 56
_HANDSHAKE_SECONDS = 2

# A ring starts with these words, by index. A flag is the low half of its word.
_WRITTEN, _READ, _READER_SLEEPS, _WRITER_SLEEPS = 0, 16, 32, 48
_WORDS_BYTES = 512

# A reader first spins, then polls, then blocks. Each stage starts late enough that its wake-up
# latency adds at most about 1% to the wait.
_SPIN_SECONDS = 0.005
_POLL_SECONDS = 0.05
_POLL_INTERVAL_SECONDS = 25e-6
_PROCESSORS_TO_SPIN = 4


class FrameKind(enum.IntEnum):
    OPEN = 1
    REQUEST = 2
    LAST_REQUEST = 3
    NO_MORE_REQUESTS = 4
    RESPONSE = 5
    STATUS = 6


def rings_are_supported() -> bool:
    """Whether this platform has the memory ordering that the rings rely on."""
    here = (sys.implementation.name, sys.platform, platform.machine(), sys.maxsize)
    return here == ("cpython", "linux", "x86_64", 2**63 - 1)


def _fence() -> None:
    """A full memory barrier, since taking a lock executes a locked instruction."""
    threading.Lock().acquire()


def _spin_seconds() -> float:
    if (chosen := os.environ.get("WEFT_SPIN_US", "")).isdecimal():
        return int(chosen) / 1e6
    return _SPIN_SECONDS if len(os.sched_getaffinity(0)) >= _PROCESSORS_TO_SPIN else 0


class _Ring:
    def __init__(self, memory: memoryview) -> None:
        self.words = memory[:_WORDS_BYTES].cast("Q")
        self.bytes = memory[_WORDS_BYTES:]

    def get(self, position: int, count: int) -> bytes:
        start = position % _RING_BYTES
        first = bytes(self.bytes[start : start + count])
        return first if len(first) == count else first + self.bytes[: count - len(first)]

    def put(self, position: int, data: memoryview) -> None:
        start = position % _RING_BYTES
        first = min(len(data), _RING_BYTES - start)
        self.bytes[start : start + first] = data[:first]
        if first < len(data):
            self.bytes[: len(data) - first] = data[first:]


class RingChannel:
    """A pair of rings, with a socket for wake-ups and for noticing a hang-up.

    One thread may send while another receives. Only `wait` and `poll` block.

    The positions are kept only in the rings, and each moves by a single store. So the channel stays
    consistent after a KeyboardInterrupt in `queue`, `flush`, `peek` or `skip`.
    """

    def __init__(self, side_socket: str, token: str) -> None:
        """Raises OSError if the daemon offers no rings."""
        self.socket = socket.socket(socket.AF_UNIX)
        try:
            self._memory = self._handshake(side_socket, token.encode())
        except BaseException:
            self.socket.close()
            raise
        whole = memoryview(self._memory)
        self._in, self._out = _Ring(whole[: len(whole) // 2]), _Ring(whole[len(whole) // 2 :])
        self.spin_seconds = _spin_seconds()
        self.hung_up = False
        # The frames that aren't fully written, each with its position in the stream.
        self.unsent: collections.deque[tuple[int, bytes]] = collections.deque()
        self._partial = bytearray()  # The bytes so far of an incomplete frame.

    def _handshake(self, path: str, token: bytes) -> mmap.mmap:
        self.socket.settimeout(_HANDSHAKE_SECONDS)
        self.socket.connect(path)
        self.socket.sendall(b"WFR1" + len(token).to_bytes(4, "little") + token, socket.MSG_NOSIGNAL)
        descriptors = socket.recv_fds(self.socket, 1, 1, socket.MSG_CMSG_CLOEXEC)[1]
        self.socket.setblocking(False)
        if not descriptors:
            raise ConnectionRefusedError
        try:
            return mmap.mmap(descriptors[0], 2 * (_WORDS_BYTES + _RING_BYTES))
        finally:
            os.close(descriptors[0])

    def hang_up(self) -> None:
        """Makes the daemon cancel the call, and `wait` return. Any thread may call this."""
        with contextlib.suppress(OSError):
            self.socket.shutdown(socket.SHUT_RDWR)

    def close(self) -> None:
        self.hang_up()  # A forked child may have the descriptor too.
        self.socket.close()
        self.unsent.clear()
        for ring in (self._in, self._out):
            ring.words.release()
            ring.bytes.release()
        with contextlib.suppress(BufferError):  # A traceback may still hold a view.
            self._memory.close()

    def queue(self, kind: FrameKind, payload: bytes = b"") -> None:
        header = (kind << _KIND_SHIFT | len(payload)).to_bytes(_HEADER_BYTES, "little")
        position, last = self.unsent[-1] if self.unsent else (self._out.words[_WRITTEN], b"")
        self.unsent.append((position + len(last), header + payload))

    def flush(self) -> bool:
        """Writes queued frames, and returns whether all fit.

        If they didn't, the socket becomes readable when the ring has room again.
        """
        self._write_some()
        if self.unsent:
            self._out.words[_WRITER_SLEEPS] = 1
            _fence()
            self._write_some()
        return not self.unsent

    def _write_some(self) -> None:
        words = self._out.words
        while self.unsent:
            position, frame = self.unsent[0]
            written = words[_WRITTEN]
            sent, room = written - position, _RING_BYTES - (written - words[_READ])
            part = memoryview(frame)[sent : sent + room]
            self._out.put(written, part)
            words[_WRITTEN] = written + len(part)
            self._wake_daemon(words, _READER_SLEEPS)
            if sent + len(part) < len(frame):
                return
            self.unsent.popleft()

    def _wake_daemon(self, words: memoryview, flag: int) -> None:
        _fence()
        if words[flag]:
            # Errors are harmless: a full socket is readable already, and a closed one has no reader
            # to wake.
            with contextlib.suppress(OSError):
                try:
                    words[flag] = 0
                finally:
                    self.socket.send(b"\0", socket.MSG_NOSIGNAL)

    def arrived(self) -> int:
        """The number of unread bytes in the incoming ring."""
        return self._in.words[_WRITTEN] - self._in.words[_READ]

    def peek(self) -> tuple[int, bytes] | None:
        """The next frame's kind and payload, if all of it is in the ring. It isn't consumed."""
        arrived, read = self.arrived(), self._in.words[_READ]
        if self._partial or arrived < _HEADER_BYTES:
            return None
        kind, size = _parse_header(self._in.get(read, _HEADER_BYTES))
        if arrived < _HEADER_BYTES + size:
            return None
        return kind, self._in.get(read + _HEADER_BYTES, size)

    def skip(self, payload: bytes) -> None:
        """Consumes the frame that `peek` returned."""
        self._advance(_HEADER_BYTES + len(payload))

    def take(self) -> tuple[int, bytes] | None:
        """Consumes the next frame and returns its kind and payload, or None if it is incomplete."""
        if frame := self.peek():
            self.skip(frame[1])
            return frame
        if not self._gather(_HEADER_BYTES):
            return None
        kind, size = _parse_header(self._partial[:_HEADER_BYTES])
        if not self._gather(_HEADER_BYTES + size):
            return None
        whole, self._partial = self._partial, bytearray()
        return kind, bytes(memoryview(whole)[_HEADER_BYTES:])

    def _gather(self, size: int) -> bool:
        if (count := min(size - len(self._partial), self.arrived())) > 0:
            self._partial += self._in.get(self._in.words[_READ], count)
            self._advance(count)
        return len(self._partial) >= size

    def _advance(self, count: int) -> None:
        self._in.words[_READ] += count
        self._wake_daemon(self._in.words, _WRITER_SLEEPS)

    def poll(self, began: float, seconds: float = math.inf) -> bool:
        """Spins, then polls with short sleeps, and returns whether bytes arrived.

        This turns wake-ups off, so call `request_wakeup` before `wait`.
        """
        self._in.words[_READER_SLEEPS] = 0
        timeout = min(seconds, self.spin_seconds and self.spin_seconds + _POLL_SECONDS)
        while not self.arrived():
            waited = time.monotonic() - began
            if waited >= timeout:
                return False
            if waited < self.spin_seconds:
                os.sched_yield()
                select.select((), (), (), 0)  # Releases the GIL.
            else:
                time.sleep(_POLL_INTERVAL_SECONDS)
        return True

    def request_wakeup(self) -> bool:
        """Asks the daemon to signal the socket when it writes. False if bytes are here already."""
        self._in.words[_READER_SLEEPS] = 1
        _fence()
        return not self.arrived()

    def wait(self, *others: int) -> None:
        """Blocks until the socket, or one of the other descriptors, is readable."""
        watched = select.poll()
        for descriptor in (self.socket.fileno(), *others):
            watched.register(descriptor, select.POLLIN)
        watched.poll()
        self.read_socket()

    def read_socket(self) -> None:
        """Drains wake-ups and notices a hang-up. Frames sent before that can still be taken."""
        try:
            while self.socket.recv(4096):
                pass
        except BlockingIOError:
            return
        except ConnectionError:
            pass
        self.hung_up = True


def _parse_header(header: bytes | bytearray) -> tuple[int, int]:
    return divmod(int.from_bytes(header, "little"), 1 << _KIND_SHIFT)
