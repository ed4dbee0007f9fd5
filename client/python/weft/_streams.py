"""The streams that carry jobs' events."""

import abc
import itertools
import queue
import threading
import time
from collections.abc import Callable
from typing import TYPE_CHECKING

import grpc

from weft import v1
from weft._errors import Error, Unavailable
from weft._job import Job
from weft._rings import HungUp, check_ending
from weft._transport import Session, Transport, is_forked

if TYPE_CHECKING:
    from weft_rings import Call

# A thread that waits for a job reads its events for at most this long. After that, being woken by
# the stream's own thread adds under 1% to the wait.
_WAITER_READS_SECONDS = 0.05


class RunStream(abc.ABC):
    """Carries all the runs of a session, so they keep their order and can be pipelined."""

    def __init__(
        self, transport: Transport, session: Session, post: Callable[[bytes], None]
    ) -> None:
        """`post` queues a request. It is a built-in method, which Ctrl-C can't interrupt."""
        self.session = session
        self._post = post
        self.failure: Error | None = None
        self._transport = transport
        self._lock = threading.Lock()
        self._jobs: dict[int, Job] = {}  # The open jobs by tag, in the order sent.
        self._tags = itertools.count(1)
        self._next_tag = v1.RunRequest()
        self._reader = threading.Thread(target=self._serve, name="weft-runs", daemon=True)
        self._reader.start()

    def is_open(self) -> bool:
        """Whether this process can still send runs on it."""
        return not (self.failure or self.session.ended or self._transport.closed or is_forked())

    def send(self, request: bytes, job: Job) -> None:
        """Queues a serialized run without waiting for the daemon. Its events go to `job`."""
        job._stream = self
        with self._lock:
            if self.failure:
                raise self.failure
            self._next_tag.options.tag = tag = next(self._tags)
            request += self._next_tag.SerializeToString()  # Parsing joined messages merges them.
            # No signal handler runs between these two, so each open job has been sent.
            self._jobs[tag] = job
            self._post(request)

    def read_for(self, job: Job, timeout: float | None) -> None:
        """Reads events on this thread for a while, if that ends a wait for the job sooner."""
        return

    @abc.abstractmethod
    def _read(self) -> None:
        """Delivers events until the call ends."""

    @abc.abstractmethod
    def _close(self) -> None:
        """Ends the call. `failure` is already set."""

    def join(self) -> None:
        """Waits until every open job has been ended. Call it after closing the transport."""
        self._reader.join()

    def open_jobs(self) -> list[Job]:
        with self._lock:
            return list(self._jobs.values())

    def flush(self) -> None:
        """Waits until the daemon has every run sent so far, so that no later call overtakes one."""
        for job in self.open_jobs():
            _ = job.id

    def _serve(self) -> None:
        failure: Error = Unavailable(f"the daemon at {self._transport.address} has stopped")
        try:
            self._read()
        except (grpc.RpcError, HungUp, Error) as error:
            failure = self._transport.error(error)
        except Exception as error:  # Such as no memory for an output.
            failure = Error(f"the client couldn't take a job's events: {error!r}")
            failure.__cause__ = error
        with self._lock:
            self.failure = failure
        self._close()
        with self._lock:
            jobs, self._jobs = self._jobs, {}
        for job in jobs.values():
            job._end(failure)

    def _deliver(self, event: v1.JobEvent, kind: str | None) -> None:
        if job := self._jobs.get(tag := event.tag):
            job._handle_event(event, kind)
            if kind == "finished":
                with self._lock:
                    del self._jobs[tag]

    def _deliver_all(self, batch: v1.JobEvents) -> None:
        for event in batch.events:
            self._deliver(event, event.WhichOneof("kind"))
            if (job := self._jobs.get(event.tag)) and job._is_ahead():
                job._throttle()


class GrpcRunStream(RunStream):
    def __init__(self, transport: Transport, session: Session) -> None:
        self._requests: queue.SimpleQueue[bytes | None] = queue.SimpleQueue()
        self._call = transport.start_runs(iter(self._requests.get, None))
        super().__init__(transport, session, self._requests.put)

    def _read(self) -> None:
        for batch in self._call:
            self._deliver_all(batch)

    def _close(self) -> None:
        self._requests.put(None)
        self._call.cancel()


class RingRunStream(RunStream):
    """A run stream over rings.

    Waking a thread can take longer than a job. So a sender writes to the ring itself, and a thread
    that waits for a job reads the ring itself for a while. The stream's own thread does the rest.
    """

    def __init__(self, transport: Transport, session: Session, call: "Call") -> None:
        call.share_reading()
        self._call: Call | None = call
        super().__init__(transport, session, call.post)

    def read_for(self, job: Job, timeout: float | None) -> None:
        # A signal can interrupt this thread anywhere. So a response is consumed only after its
        # delivery, and events that aren't safe to deliver twice are left to the stream's thread.
        if not (call := self._call):
            return
        seconds = _WAITER_READS_SECONDS if timeout is None else min(timeout, _WAITER_READS_SECONDS)
        deadline = time.monotonic() + seconds
        try:
            while (response := call.peek(seconds)) is not None and call.accept():
                # A slice, since an iterator over the field would end with a slow exception.
                for event in _parse_events(response).events[:]:
                    kind = event.WhichOneof("kind")
                    if kind == "finished":
                        if event.finished.state != _SUCCEEDED:
                            return
                    elif kind != "accepted" and not (kind == "output" and _is_whole(event.output)):
                        return
                    self._deliver(event, kind)
                call.skip()
                if job._ended or (seconds := deadline - time.monotonic()) <= 0:
                    return
        finally:
            call.leave()

    def _read(self) -> None:
        assert self._call
        for response in iter(self._call.read_in_background, None):
            self._deliver_all(_parse_events(response))
        check_ending(self._call)

    def _close(self) -> None:
        assert self._call
        self._call.cancel()
        # A waiter may still be using the call, so its channel goes with the last reference.
        self._call = None
        del self._post


_parse_events = v1.JobEvents.FromString
_SUCCEEDED = v1.SUCCEEDED


def _is_whole(chunk: v1.ValueChunk) -> bool:
    return chunk.last and not chunk.offset


def open_run_stream(transport: Transport, session: Session) -> RunStream:
    if transport.rings and (call := transport.rings.start("Run")):
        return RingRunStream(transport, session, call)
    return GrpcRunStream(transport, session)


def start_detached(
    transport: Transport, method: str, request: v1.RunRequest | v1.SubmitRequest
) -> v1.JobEvent:
    """Sends a detached run, and returns the job's first event.

    The request has an idempotency key, so it is safe to retry.
    """

    def attempt() -> v1.JobEvent:
        with transport.stream(method, iter([request]) if method == "Run" else request) as batches:
            for batch in batches:
                first: v1.JobEvent = batch.events[0]
                return first
        raise Unavailable(f"the daemon at {transport.address} has stopped")

    return transport.retrying(attempt)
