"""A job as its client sees it: a future, with emits on the way and outputs at the end."""

import asyncio
import codecs
import collections
import concurrent.futures
import contextlib
import functools
import itertools
import sys
import threading
import time
from collections.abc import AsyncIterator, Callable, Generator, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Protocol, TextIO

from numpy.typing import NDArray

from weft import _errors, v1
from weft._data import Data
from weft._footprint import Footprint
from weft._shared import Lease
from weft._threads import Condition, call_shielded
from weft._transport import Transport, check_not_forked, is_forked
from weft._unreported import JobRecord, LastWriters, take_earlier_failure
from weft._values import Assembler, DType, whole_value

# Reading a job's events pauses while this many bytes of emits are unconsumed. It resumes if the
# consumer takes no emit within the timeout, since the consumer may be waiting for a later event on
# the same stream.
_EMIT_BACKLOG_BYTES = 64 << 20
_EMIT_TIMEOUT_SECONDS = 1.0

# The daemon ends a worker whose job hasn't stopped after 5 s.
_CANCEL_TIMEOUT_SECONDS = 10.0

_RECHECK_SECONDS = 0.1

_SUCCEEDED = v1.SUCCEEDED
_PENDING = concurrent.futures._base.PENDING


class Emit(NamedTuple):
    """A value from an `emit` task."""

    name: str
    value: NDArray[Any]


class Result(Mapping[str, NDArray[Any]]):
    """A job's outputs, by their data or their names.

    Attributes:
      stats: counts of tasks, launches, bytes copied and so on.
      trace: the spans of its timeline, if it ran with trace=True.
    """

    _serialized_stats = b""

    def __init__(self, data_called: Callable[[str], str]) -> None:
        self._values: dict[str, NDArray[Any]] = {}
        self._data_called = data_called

    @functools.cached_property
    def stats(self) -> v1.JobStats:
        return v1.JobStats.FromString(self._serialized_stats)

    @functools.cached_property
    def trace(self) -> list[v1.Trace.Span]:
        return []

    def __getitem__(self, key: Data | str) -> NDArray[Any]:
        name = plain_name(key)
        if name not in self._values and isinstance(key, str):
            name = self._data_called(key)
        if name not in self._values:
            raise KeyError(f"{name} is not among the outputs, {list(self)}; see outputs= of run")
        return self._values[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._values)

    def __len__(self) -> int:
        return len(self._values)

    def __repr__(self) -> str:
        return f"<weft.Result {self._values}>"


def plain_name(key: Data | str) -> str:
    return key if isinstance(key, str) else key._label()


@dataclass
class JobContext:
    """What a job needs to know of its graph and of the options of its run."""

    data_called: Callable[[str], str] = str
    structs: tuple[DType, ...] = ()
    footprint: Footprint = Footprint([], {}, opaque=True)
    stdout: TextIO | None = None
    detached: bool = False
    # Kept alive until the job ends, since dropping them frees them in the daemon.
    keep_alive: list[object] = field(default_factory=list)
    # Called in order with the outputs of a job that succeeded. Each must be idempotent.
    output_hooks: list[Callable[[dict[str, NDArray[Any]]], None]] = field(default_factory=list)
    # Released once the hooks have run.
    leases: list[Lease] = field(default_factory=list)
    bound: Mapping[Any, Any] = field(default_factory=dict)  # The run's `bind`.


_ENDED = JobContext()
_ENDED_DETACHED = JobContext(detached=True)


class _Stream(Protocol):
    def read_for(self, job: "Job", timeout: float | None) -> None: ...


class _Graph(Protocol):
    def _check_may_wait(self, bind: Mapping[Any, Any]) -> None: ...


class Job(concurrent.futures.Future[Result]):
    """One run of a graph. `concurrent.futures.wait` and `as_completed` take it, as does `await`."""

    # A short job takes a few microseconds, and so would setting up all that a job may need. So
    # these start as the class's values, and the first three stand in for Future.__init__.
    _state = _PENDING
    _result = None
    _exception = None
    _earlier_failure: BaseException | None = None
    _stream: _Stream | None = None
    # `_changed` guards the members below.
    _id: int | None = None  # 0 if the job ended without an id.
    _ended = False
    _failure: BaseException | None = None
    _emit_bytes = 0
    _consumer_keeps_up = False
    _wakers: tuple[Callable[[], None], ...] = ()
    _cancel_wanted = False

    def __init__(
        self,
        transport: Transport,
        context: JobContext,
        writers: LastWriters,
        record: JobRecord,
        graph: _Graph | None = None,
    ) -> None:
        """Jobs may share a `context` that has no leases. `graph` is kept until the job ends."""
        self._condition = Condition()  # type: ignore[assignment]
        self._waiters = []
        self._done_callbacks: list[Any] = []
        self._changed = Condition()
        self._writers = writers
        self._record = record
        self._transport = transport
        self._context = context
        self._graph = graph
        self._outputs = Result(context.data_called)

    @functools.cached_property
    def _emits(self) -> collections.deque[Emit]:
        return collections.deque()

    @functools.cached_property
    def _assembler(self) -> Assembler:
        return Assembler(self._context.structs)

    @functools.cached_property
    def _printed(self) -> codecs.IncrementalDecoder:
        return codecs.getincrementaldecoder("utf-8")("replace")

    @property
    def id(self) -> int:
        """The job's id, which this waits for the daemon to assign. It is 0 for a refused job."""
        check_not_forked()
        with self._changed:
            self._changed.wait_for(lambda: self._id is not None)
            return self._id or 0

    def info(self) -> v1.JobInfo:
        """The job's present state in the daemon, and what it waits for."""
        info: v1.JobInfo = self._transport.call("GetJob", v1.GetJobRequest(id=self.id))
        return info

    def wait(self, timeout: float | None = None) -> Result:
        """Waits for the job to end and returns its outputs, or raises its error.

        Ctrl-C cancels the job, unless it is detached. A timeout raises TimeoutError, and leaves the
        job running. If the job used an array that an earlier job should have changed, and the
        earlier job failed with nobody waiting for it, this raises the earlier job's error.
        """
        record = self._record
        record.waiters += 1
        try:
            if not self._ended:
                timeout = self._read_events(timeout)
            outputs = self._result if self._result is not None else super().result(timeout)
        except KeyboardInterrupt:
            self._cancel_after_interrupt()
            raise
        except Exception as error:
            if error is self._failure or isinstance(error, concurrent.futures.CancelledError):
                record.mark_reported()
                raise self._failure or error from error.__cause__
            raise
        finally:
            record.waiters -= 1
        if record.sources or self._earlier_failure:
            self._check_earlier_jobs()
        return outputs

    def _read_events(self, timeout: float | None) -> float | None:
        """Begins a wait, and returns what is left of its timeout."""
        stream, graph = self._stream, self._graph
        if timeout is None:
            check_not_forked()
            if graph:
                graph._check_may_wait(self._context.bound)
            if stream:
                stream.read_for(self, None)
            return None
        began = time.monotonic()
        if stream and not is_forked():
            stream.read_for(self, timeout)
        return timeout - (time.monotonic() - began)

    def result(self, timeout: float | None = None) -> Result:
        """The same as `wait`."""
        return self.wait(timeout)

    def exception(self, timeout: float | None = None) -> BaseException | None:
        """Waits for the job to end, and returns the error that `wait` would raise, or None."""
        try:
            with self._record.waited_for():
                failure = super().exception(timeout)
                self._record.mark_reported()
        except concurrent.futures.CancelledError:
            self._record.mark_reported()
            raise
        return failure or self._find_earlier_failure()

    def suspend(self) -> v1.JobInfo:
        """Suspends the job until `resume`. The job must be detached or have an idempotency key.

        Returns once the job is SUSPENDED or has ended. Calls that wait for the job keep waiting,
        and so does later work that uses its data.
        """
        info: v1.JobInfo = self._transport.call("SuspendJob", v1.SuspendJobRequest(id=self.id))
        return info

    def resume(self) -> v1.JobInfo:
        """Lets a suspended job go on, and returns its state."""
        info: v1.JobInfo = self._transport.call("ResumeJob", v1.ResumeJobRequest(id=self.id))
        return info

    def cancel(self) -> bool:
        """Stops the job, even if it is running. Waits for its end, and returns `cancelled()`."""
        if not self.done():
            check_not_forked()
            self._ask_to_cancel()
            call_shielded(lambda: concurrent.futures.wait([self]))
        return self.cancelled()

    def running(self) -> bool:
        """Whether the daemon has accepted the job, and it hasn't ended. `info` says more."""
        return self._id is not None and not self.done()

    def add_done_callback(self, fn: Callable[[concurrent.futures.Future[Result]], object]) -> None:
        """Callbacks run in turn on a thread of the connection's, and may call Weft."""

        def hand_over(job: concurrent.futures.Future[Result]) -> None:
            if self._transport.closed:
                fn(job)
            else:
                self._transport.callbacks.put(lambda: fn(job))

        super().add_done_callback(fn if self.done() else hand_over)

    def emits(self) -> Iterator[Emit]:
        """Yields each emit once, in order, as it arrives. Then raises the job's error, if any."""
        check_not_forked()
        for number in itertools.count():
            with self._cancelled_by_interrupt(), self._changed:
                self._changed.wait_for(lambda: self._emits or self._ended)
                emit = self._next_emit()
            if emit is None:
                self.wait()
                return
            if number == 0:
                self._check_earlier_jobs()
            yield emit

    def __await__(self) -> Generator[Any, None, Result]:
        """Cancelling the awaiting task cancels the job, unless it is detached."""
        yield from self._until(lambda: False).__await__()
        return self.wait()

    async def __aiter__(self) -> AsyncIterator[Emit]:
        """`async for` gives what `emits` does."""
        for number in itertools.count():
            await self._until(lambda: bool(self._emits))
            with self._changed:
                emit = self._next_emit()
            if emit is not None:
                if number == 0:
                    self._check_earlier_jobs()
                yield emit
            elif self._ended:
                self.wait()
                return

    def __repr__(self) -> str:
        state = "pending"
        if self._ended:
            state = type(self._failure).__name__ if self._failure else "succeeded"
        return f"<weft.Job {self._id or '?'} {state}>"

    async def _until(self, ready: Callable[[], bool]) -> None:
        """Returns when the job has ended, or when `ready` is true after an emit."""
        loop, changed = asyncio.get_running_loop(), asyncio.Event()

        def wake() -> None:
            with contextlib.suppress(RuntimeError):  # The loop has closed.
                loop.call_soon_threadsafe(changed.set)

        while True:
            with self._changed:
                if self._ended or ready():
                    return
                changed.clear()
                self._wakers += (wake,)
            try:
                with self._record.waited_for():
                    await changed.wait()
            except asyncio.CancelledError:
                if not self._context.detached:
                    self._ask_to_cancel()
                raise

    @contextlib.contextmanager
    def _cancelled_by_interrupt(self) -> Iterator[None]:
        try:
            with self._record.waited_for():
                yield
        except KeyboardInterrupt:
            self._cancel_after_interrupt()
            raise

    def _cancel_after_interrupt(self) -> None:
        if not self._context.detached:
            cancel_all([self])

    def _find_earlier_failure(self) -> BaseException | None:
        if not self._earlier_failure and (failure := take_earlier_failure(self._record)):
            self._earlier_failure = failure
        return self._earlier_failure

    def _check_earlier_jobs(self) -> None:
        if failure := self._find_earlier_failure():
            raise failure

    def _catch_up(self, deadline: float, *, work_is_done: bool) -> None:
        """If the job has ended in the daemon, waits until this client has seen it end.

        Args:
          deadline: until this time, only wait for events, without asking the daemon.
          work_is_done: the job's tasks are known to be done, so RUNNING means that its result is
            being saved.
        """
        while self._id:
            with self._changed:
                if self._changed.wait_for(lambda: self._ended, deadline - time.monotonic()):
                    return
            try:
                info = self.info()
            except _errors.Error:
                return
            if not (info.finished or (work_is_done and info.state == v1.RUNNING)):
                return
            deadline = time.monotonic() + _RECHECK_SECONDS

    def _ask_to_cancel(self) -> None:
        self._record.mark_reported()
        with self._changed:
            self._cancel_wanted = True
            self._consumer_keeps_up = False
            self._changed.notify_all()
            if not self._id or self._ended:
                return

        def ask() -> None:
            # If the daemon is gone, or has forgotten the job, its stream says so.
            with contextlib.suppress(_errors.Error):
                self._transport.call("CancelJob", v1.CancelJobRequest(id=self._id or 0))

        call_shielded(threading.Thread(target=ask, name="weft-cancel", daemon=True).start)

    def _next_emit(self) -> Emit | None:
        if not self._emits:
            return None
        emit = self._emits.popleft()
        self._emit_bytes -= emit.value.nbytes + sys.getsizeof(emit)
        self._consumer_keeps_up = not self._cancel_wanted
        self._changed.notify_all()
        return emit

    def _notify(self) -> None:
        self._changed.notify_all()
        for wake in self._wakers:
            wake()
        self._wakers = ()

    def _handle_event(self, event: v1.JobEvent, kind: str | None) -> None:
        """Applies an event of the given kind. Called on the thread that reads the job's events."""
        if self._id is None and event.job_id:
            with self._changed:
                self._id = event.job_id
                self._changed.notify_all()
                if self._cancel_wanted:
                    self._ask_to_cancel()
        if kind == "finished":
            self._finish(event.finished)
        elif kind == "output":
            chunk = event.output
            if (value := whole_value(chunk)) is None:
                value = self._assembler.take(chunk)
            if value is not None:
                self._outputs._values[chunk.name] = value
        elif kind == "emit" and (value := self._assembler.take(event.emit)) is not None:
            self._add_emit(Emit(event.emit.name, value))
        elif kind == "printed":
            with contextlib.suppress(OSError, ValueError):  # The output file is closed, or full.
                text = self._printed.decode(event.printed)
                print(text, end="", file=self._context.stdout, flush=True)
        elif kind == "trace":
            self._outputs.trace.extend(event.trace.spans)

    def _finish(self, info: v1.JobInfo) -> None:
        # The message itself would keep all of its response alive.
        self._outputs._serialized_stats = info.stats.SerializeToString()
        if info.state == _SUCCEEDED:
            self._end(None)
        else:
            self._end(self._transport.unless_closed(_errors.from_job(info)))

    def _add_emit(self, emit: Emit) -> None:
        with self._changed:
            self._emits.append(emit)
            self._emit_bytes += emit.value.nbytes + sys.getsizeof(emit)
            self._notify()

    def _is_ahead(self) -> bool:
        """Whether emits are piling up for an active consumer, which calls for `_throttle`."""
        return self._consumer_keeps_up and self._emit_bytes > _EMIT_BACKLOG_BYTES

    def _throttle(self) -> None:
        """Blocks the reader of events until the consumer catches up, or stops taking emits."""
        with self._changed:
            while self._is_ahead():
                if not self._changed.wait(_EMIT_TIMEOUT_SECONDS):
                    self._consumer_keeps_up = False

    def _end(self, failure: BaseException | None) -> None:
        """Completes the future. If Ctrl-C interrupts this, calling it again finishes the work."""
        if self._state != _PENDING:
            return
        context = self._context
        if context.output_hooks and not failure:
            for finish in context.output_hooks:
                finish(self._outputs._values)
        self._context = _ENDED_DETACHED if context.detached else _ENDED
        self._graph = self._stream = None
        if context.leases and not failure:
            for lease in context.leases:
                lease.release()
        # An error caused by closing the connection doesn't mean that the job's arrays are stale.
        self._writers.end(self._record, None if self._transport.closed else failure)
        with self._changed:
            self._id = self._id or 0
            self._failure = failure
            self._ended = True
            if self._changed.sleepers or self._wakers:
                self._notify()
        if not failure:
            self.set_result(self._outputs)
        elif isinstance(failure, _errors.Cancelled):
            super().cancel()
            self.set_running_or_notify_cancel()
        else:
            self.set_exception(failure)


def cancel_all(jobs: list[Job]) -> None:
    """Cancels jobs after Ctrl-C, and waits a limited time for them.

    The limit is needed because the daemon may accept a job only after earlier ones have ended.
    """
    for job in reversed(jobs):
        job._ask_to_cancel()
    concurrent.futures.wait(jobs, _CANCEL_TIMEOUT_SECONDS)
