"""Calls to a daemon over rings in shared memory. client/python/native builds this module."""

class Call:
    """One call, whose messages are bytes. Dropping it before its end breaks it off."""

    def post(self, request: bytes, /) -> None:
        """Queues a request without waiting. Whoever reads the call sends what doesn't fit yet."""

    def write(self, request: bytes, /) -> bool:
        """Sends a request. Returns False if the daemon has begun to answer, or has gone."""

    def close_writes(self) -> None: ...
    def read(self) -> bytes | None:
        """Waits for the next response. Returns None after the last."""

    def status(self) -> bytes | None:
        """The serialized Error that ended it: empty for success, None if the channel broke."""

    def cancel(self) -> None:
        """Breaks off the call. Any thread may do so."""

    def close(self) -> None:
        """Frees the channel for another call. No other thread may be using this one."""

    def share_reading(self) -> None:
        """Lets a background thread and waiting threads take turns to read, by the methods below."""

    def read_in_background(self) -> bytes | None:
        """As `read`. No other thread reads until this one calls it again."""

    def peek(self, seconds: float, /) -> bytes | None:
        """Takes the turn to read, and returns the next response without consuming it.

        Returns None if another thread has the turn, or if no response comes in the given time or
        in 50 ms, or before a signal.
        """

    def accept(self) -> bool:
        """Call it before acting on what `peek` returned. False if the turn has been lost."""

    def skip(self) -> None:
        """Consumes the response that `peek` returned."""

    def leave(self) -> None:
        """Gives up the turn, if this thread has it."""

def give_way() -> None:
    """As `Call.leave`, unless this thread is between `accept` and `skip`."""

class Client:
    def __init__(self, side_socket: bytes, token: str, /) -> None: ...
    def start(self, method: str, /) -> Call | None:
        """Returns None if the call must go by gRPC."""

    def close(self) -> None:
        """Breaks off every call, and starts no more."""
