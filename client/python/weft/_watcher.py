"""Following detached jobs. One thread serves all of a process's, however many there are.

gRPC's blocking calls would need a thread for each stream, so this uses its asyncio calls.
"""

import asyncio
import contextlib
import functools
import threading
import time
import weakref
from typing import Any

import grpc

from weft import v1
from weft._errors import Cancelled, Error, Unavailable
from weft._job import Job
from weft._threads import call_shielded
from weft._transport import RETRY_SECONDS, Transport

_RELEASE_SECONDS = 0.1

_loop_lock = threading.Lock()


def _log_error(loop: asyncio.AbstractEventLoop, context: dict[str, Any]) -> None:
    # If the program uses grpc.aio too, gRPC wakes both loops, and the later one finds nothing.
    if not isinstance(context.get("exception"), BlockingIOError):
        loop.default_exception_handler(context)


@functools.cache
def _start_loop() -> asyncio.AbstractEventLoop:
    loop = asyncio.new_event_loop()
    loop.set_exception_handler(_log_error)
    threading.Thread(target=loop.run_forever, name="weft-watch", daemon=True).start()
    return loop


def _loop() -> asyncio.AbstractEventLoop:
    """The process's one event loop. gRPC wakes every loop that uses it for each event."""
    with _loop_lock:
        return _start_loop()


def _check_same(found: v1.JobInfo, followed: v1.JobInfo) -> None:
    """Raises if the id now means another job, as after a restart without a state directory."""
    if found.submitted != followed.submitted:
        raise Error(f"job {followed.id} was lost when its daemon ended\n  use weftd --state-dir")


class Watcher:
    """Follows a connection's jobs to their ends, across lost connections and restarts."""

    def __init__(self, transport: Transport) -> None:
        self._transport = transport
        self._used = False
        # Only the loop's thread uses the members below.
        self._channel: Any = None
        self._stub: Any = None
        self._tasks: set[asyncio.Task[None]] = set()
        self._calls: weakref.WeakSet[Any] = weakref.WeakSet()
        self._probing = asyncio.Lock()  # Only one task at a time probes an absent daemon.

    def follow(self, job: Job, info: v1.JobInfo) -> None:
        job._id = info.id
        self._used = True
        call_shielded(lambda: _loop().call_soon_threadsafe(self._start, job, info))

    def close(self) -> None:
        """Waits until every followed job has been ended. Call it after closing the transport."""
        if self._used:
            call_shielded(lambda: asyncio.run_coroutine_threadsafe(self._close(), _loop()).result())

    def _start(self, job: Job, info: v1.JobInfo) -> None:
        def end(task: asyncio.Task[None]) -> None:
            self._tasks.discard(task)
            job._end(
                self._transport.unless_closed(Cancelled()) if task.cancelled() else task.exception()
            )

        task = asyncio.create_task(self._follow(job, info))
        self._tasks.add(task)
        task.add_done_callback(end)

    async def _close(self) -> None:
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)
        # The socket stays open until gRPC lets go of the last call, and gRPC complains on stderr if
        # a private daemon stops before that.
        deadline = time.monotonic() + _RELEASE_SECONDS
        while self._calls and time.monotonic() < deadline:
            await asyncio.sleep(0.001)
        if self._channel:
            await self._channel.close()
        self._channel = self._stub = None

    async def _follow(self, job: Job, info: v1.JobInfo) -> None:
        self._transport.check_open()
        if not self._channel:
            self._channel = self._transport.endpoint.open_channel(grpc.aio)
            self._stub = v1.Stub(self._channel)
        request = v1.WatchJobRequest(id=info.id)
        while True:
            # A daemon that stops cancels its calls.
            with contextlib.suppress(Unavailable, Cancelled):
                await self._read(job, info, request)
            if job.done():
                return
            await self._await_daemon(info)

    async def _read(self, job: Job, info: v1.JobInfo, request: v1.WatchJobRequest) -> None:
        """Delivers the job's events, advancing `request.after_sequence` so a retry resumes."""
        call = self._stub.WatchJob(request, metadata=self._transport.metadata)
        self._calls.add(call)
        try:
            with self._transport.errors():
                checked = False
                while not job.done() and (batch := await call.read()) is not grpc.aio.EOF:
                    # The stream may have reached a restarted daemon that has reused the id.
                    # Checking costs a call, so it is put off until an event carries data. The final
                    # event has the job's info, and needs no call.
                    last = batch.events[-1]
                    if last.HasField("finished"):
                        _check_same(last.finished, info)
                    elif not (checked or last.HasField("accepted")):
                        _check_same(await self._get(info.id), info)
                        checked = True
                    for event in batch.events:
                        request.after_sequence = event.sequence or request.after_sequence
                        job._handle_event(event, event.WhichOneof("kind"))
                    if job._is_ahead():
                        await asyncio.to_thread(job._throttle)
        finally:
            call.cancel()

    async def _await_daemon(self, info: v1.JobInfo) -> None:
        deadline = time.monotonic() + self._transport.reconnect
        await asyncio.sleep(RETRY_SECONDS)
        async with self._probing:
            while True:
                try:
                    return _check_same(await self._get(info.id), info)
                except (Unavailable, Cancelled):
                    if self._transport.closed or time.monotonic() >= deadline:
                        raise
                await asyncio.sleep(RETRY_SECONDS)

    async def _get(self, job_id: int) -> v1.JobInfo:
        request = v1.GetJobRequest(id=job_id)
        with self._transport.errors():
            found: v1.JobInfo = await self._stub.GetJob(request, metadata=self._transport.metadata)
        return found
