"""The part of a connection that its arrays and graphs use."""

import threading
from collections.abc import Iterable, Iterator
from typing import Any

from weft import v1
from weft._errors import FailedPrecondition, NotFound
from weft._shared import SharedMemory
from weft._streams import RunStream, open_run_stream
from weft._transport import Transport, check_not_forked
from weft._unreported import LastWriters
from weft._watcher import Watcher


class BaseConnection:
    """The state that a connection shares with its arrays and graphs.

    It knows neither of those classes, so they can depend on it. `Connection` adds the public
    methods that make them.
    """

    def __init__(self, transport: Transport) -> None:
        self._transport = transport
        self._shared = SharedMemory(transport)
        self._watcher = Watcher(transport)
        self._writers = LastWriters()
        self._lent: set[tuple[int, str]] = set()  # The (thread id, array name) of each open loan.
        self._lock = threading.Lock()
        self._stream: RunStream | None = None

    def _list(self, method: str, request: Any, field: str) -> Iterator[Any]:
        while True:
            page = self._transport.call(method, request)
            yield from getattr(page, field)
            if not page.more:
                return
            request.after_id = getattr(page, field)[-1].id

    def _find_graph(self, name: str) -> v1.GraphInfo:
        info: v1.GraphInfo
        for info in self._list("ListGraphs", v1.ListGraphsRequest(), "graphs"):
            if name and info.name == name:
                return info
        raise NotFound(f'no graph is named "{name}"\n  list_graphs() gives those that there are')

    def _restore(self, name: str, handle: v1.DataHandle) -> None:
        self._check_not_lent([name])
        with self._writers.overwriting(name):
            self._flush()
            self._transport.call("RestoreData", v1.RestoreDataRequest(data=handle))

    def _run_stream(self) -> RunStream:
        """The current session's stream for runs, which is opened again after a failure."""
        session = self._transport.session()
        with self._lock:
            if not self._stream or self._stream.failure or self._stream.session is not session:
                self._stream = open_run_stream(self._transport, session)
            return self._stream

    def _flush(self) -> None:
        """Waits until the daemon has every run sent so far, so that later calls follow them."""
        self._transport.check_open()
        if self._stream:
            self._stream.flush()

    def _check_not_lent(self, names: Iterable[str]) -> None:
        """Raises if this thread has one of the arrays on loan, since waiting would deadlock."""
        check_not_forked()
        for name in names if self._lent else ():
            if (threading.get_ident(), name) in self._lent:
                raise FailedPrecondition(
                    f"{name} is on loan to this thread, so this would wait for ever\n"
                    "  end the `with` block of the loan first"
                )
