"""The streams that carry jobs' events."""

import abc
import contextlib
import functools
import itertools
import os
import queue
import threading
import time

import grpc

from weft import v1
from weft._errors import Error, Unavailable
from weft._job import Job
from weft._ring_calls import HungUp, check_status
from weft._ring_channel import FrameKind, RingChannel
from weft._transport import Session, Transport, is_forked


class RunStream(abc.ABC):
    """Carries all the runs of a session, so they keep their order and can be pipelined."""

    def __init__(self, transport: Transport, session: Session) -> None:
        self.session = session
        self.failure: Error | None = None
        self._transport = transport
        self._lock = threading.Lock()
        self._jobs: dict[int, Job] = {}  # The open jobs by tag, in the order sent.
        self._tags = itertools.count(1)
        self._reader = threading.Thread(target=self._serve, name="weft-runs", daemon=True)
        self._reader.start()

    @abc.abstractmethod
    def send(self, request: v1.RunRequest, job: Job) -> None:
        """Queues a run, without waiting for the daemon. Its events are delivered to `job`."""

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

    def _deliver(self, batch: v1.JobEvents) -> None:
        for event in batch.events:
            if job := self._jobs.get(event.tag):
                job._handle_event(event)
                if event.HasField("finished"):
                    with self._lock:
                        del self._jobs[event.tag]
                elif job._is_ahead():
                    job._throttle()


class GrpcRunStream(RunStream):
    def __init__(self, transport: Transport, session: Session) -> None:
        self._requests: queue.SimpleQueue[v1.RunRequest | None] = queue.SimpleQueue()
        self._call = transport.start("Run", iter(self._requests.get, None))
        super().__init__(transport, session)

    def send(self, request: v1.RunRequest, job: Job) -> None:
        with self._lock:
            if self.failure:
                raise self.failure
            request.options.tag = tag = next(self._tags)
            self._jobs[tag] = job
            self._requests.put(request)

    def _read(self) -> None:
        for batch in self._call:
            self._deliver(batch)

    def _close(self) -> None:
        self._requests.put(None)
        self._call.cancel()


class RingRunStream(RunStream):
    """A run stream over a ring channel.

    Waking a thread can take longer than a job. So a sender writes to the ring itself, and a thread
    that waits for the only open job reads the ring itself for a while. The stream's own thread does
    the rest.
    """

    def __init__(self, transport: Transport, session: Session, channel: RingChannel) -> None:
        self._channel = channel  # `_lock` guards its sending side.
        self._reading = threading.Lock()  # Guards its receiving side. Take it before `_lock`.
        self._wakeup_fd = os.eventfd(0, os.EFD_CLOEXEC | os.EFD_NONBLOCK)
        super().__init__(transport, session)

    def send(self, request: v1.RunRequest, job: Job) -> None:
        request.options.tag = tag = next(self._tags)
        payload = request.SerializeToString()
        if self._channel.spin_seconds:
            job._context.read_events = functools.partial(self._read_for, tag)
        try:
            with self._lock:
                if self.failure:
                    raise self.failure
                self._channel.queue(FrameKind.REQUEST, payload)
                self._jobs[tag] = job
                self._channel.flush()
        except BaseException:
            self._wake_reader()
            raise

    def _wake_reader(self) -> None:
        with self._lock:
            if not self.failure:
                os.eventfd_write(self._wakeup_fd, 1)

    def _read_for(self, tag: int, seconds: float) -> None:
        """Reads a job's events on the thread that waits for the job.

        A signal can interrupt that thread anywhere. So a frame is consumed only after its delivery,
        and events that aren't safe to deliver twice are left to the stream's own thread.
        """
        if len(self._jobs) > 1 or self._reading.locked() or is_forked():
            return
        channel, began = self._channel, time.monotonic()
        nothing_left = False
        try:
            with self._reading:
                if self.failure:
                    return
                while tag in self._jobs and channel.poll(began, seconds):
                    frame = channel.peek()
                    if not frame or frame[0] != FrameKind.RESPONSE:
                        break
                    batch = v1.JobEvents.FromString(frame[1])
                    if not all(
                        event.tag == tag and _is_idempotent(event) for event in batch.events
                    ):
                        break
                    self._deliver(batch)
                    channel.skip(frame[1])
                nothing_left = channel.request_wakeup()
        finally:
            if not nothing_left:
                self._wake_reader()

    def _read(self) -> None:
        channel = self._channel
        while True:
            with self._lock:
                channel.flush()
            with self._reading:
                if frame := channel.take():
                    if frame[0] != FrameKind.RESPONSE:
                        return check_status(frame[1])
                    self._deliver(v1.JobEvents.FromString(frame[1]))
                if channel.arrived() or not channel.request_wakeup():
                    continue
            if channel.hung_up:
                raise HungUp
            channel.wait(self._wakeup_fd)
            with contextlib.suppress(BlockingIOError):
                os.eventfd_read(self._wakeup_fd)

    def _close(self) -> None:
        with self._reading:
            self._transport.rings.release(self._channel, reusable=False)
        os.close(self._wakeup_fd)


def _is_idempotent(event: v1.JobEvent) -> bool:
    kind = event.WhichOneof("kind")
    if kind == "output":
        return event.output.last and not event.output.offset
    return kind == "accepted" or (kind == "finished" and event.finished.state == v1.SUCCEEDED)


def open_run_stream(transport: Transport, session: Session) -> RunStream:
    if channel := transport.rings.open("Run"):
        return RingRunStream(transport, session, channel)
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
