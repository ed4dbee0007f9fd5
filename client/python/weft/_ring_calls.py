"""RPCs over ring channels. A channel carries one call at a time; closing it cancels the call."""

import os
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from weft import _errors, v1
from weft._ring_channel import FrameKind, RingChannel, rings_are_supported

# The calls that the daemon accepts over rings, with their response types.
RESPONSES: dict[str, Any] = {
    "DeclareData": v1.DataInfo,
    "Upload": v1.DataInfo,
    "Download": v1.ValueChunk,
    "FreeData": v1.FreeDataResponse,
    "RegisterGraph": v1.GraphInfo,
    "RemoveGraph": v1.RemoveGraphResponse,
    "Run": v1.JobEvents,
    "Submit": v1.JobEvents,
    "Signal": v1.SignalResponse,
}
_STREAM_REQUESTS = ("Upload", "Run")
_MAX_IDLE_LINKS = 4


class HungUp(Exception):
    """The channel closed in the middle of a call."""


def check_status(payload: bytes) -> None:
    if payload:
        raise _errors.from_message(v1.Error.FromString(payload))


class RingChannelPool:
    """A connection's channels: those that carry a call, and a few idle ones."""

    def __init__(self, address: str, token: str) -> None:
        wanted = address.startswith("unix:") and os.environ.get("WEFT_TRANSPORT") != "grpc"
        self._enabled = wanted and rings_are_supported()
        self._path = os.path.abspath(address.removeprefix("unix:")) + ".side"
        self._token = token
        self._lock = threading.Lock()
        self._idle: list[RingChannel] = []
        self._busy: set[RingChannel] = set()

    def open(self, method: str) -> RingChannel | None:
        """Starts a call on a free channel. None means that the caller must use gRPC instead."""
        if not self._enabled or method not in RESPONSES:
            return None
        try:
            channel = self._take_idle() or RingChannel(self._path, self._token)
        except OSError:
            return None
        with self._lock:
            self._busy.add(channel)
            if not self._enabled:
                channel.hang_up()
        channel.queue(FrameKind.OPEN, method.encode())
        return channel

    def _take_idle(self) -> RingChannel | None:
        with self._lock:
            while self._idle:
                channel = self._idle.pop()
                channel.read_socket()
                if not channel.hung_up:
                    return channel
                channel.close()
        return None

    def release(self, channel: RingChannel, *, reusable: bool) -> None:
        """Takes back a channel from `open`. It is `reusable` only if its call ended in full."""
        with self._lock:
            self._busy.discard(channel)
            if reusable and self._enabled and len(self._idle) < _MAX_IDLE_LINKS:
                self._idle.append(channel)
            else:
                channel.close()

    def close(self) -> None:
        with self._lock:
            self._enabled = False
            for channel in self._busy:
                channel.hang_up()
            while self._idle:
                self._idle.pop().close()


class RingCall:
    """A call that one thread makes from start to end."""

    def __init__(self, channel: RingChannel, method: str) -> None:
        self._channel, self._method = channel, method
        self.reusable = False  # Whether the channel can carry another call.

    def responses(self, request: Any) -> Iterator[Any]:
        """Sends the request, or each that it yields, and then gives the responses."""
        self._send(request if self._method in _STREAM_REQUESTS else [request])
        parse: Callable[[bytes], Any] = RESPONSES[self._method].FromString
        while (frame := self._receive())[0] == FrameKind.RESPONSE:
            yield parse(frame[1])
        self.reusable = not self._channel.unsent
        check_status(frame[1])

    def _send(self, requests: Iterable[Any]) -> None:
        channel = self._channel
        for request in requests:
            channel.queue(FrameKind.REQUEST, request.SerializeToString())
            if not self._flush():
                return
        if self._method in _STREAM_REQUESTS:
            channel.queue(FrameKind.NO_MORE_REQUESTS)
            self._flush()

    def _flush(self) -> bool:
        """Sends what is queued. Returns False if the daemon has already ended the call."""
        channel = self._channel
        while not channel.flush():
            if channel.hung_up:
                return False
            channel.wait()
        return not (self._method == "Upload" and channel.arrived())

    def _receive(self) -> tuple[int, bytes]:
        channel = self._channel
        while not (frame := channel.take()):
            if channel.hung_up and not channel.arrived():
                raise HungUp
            if not channel.poll(time.monotonic()) and channel.request_wakeup():
                channel.wait()
        return frame
