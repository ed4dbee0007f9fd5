"""Reporting the failures of jobs that nobody waits for.

A job that is refused, or is atomic and fails, leaves its arrays with their old values, which a read
would mistake for the job's result. So each array has a record of the last job that was to change
it, and each record points to the records of the jobs whose results its job read. A read, or a wait
for a later job, raises the earliest unreported failure among those records.

Records point only to jobs that are open or have an unreported failure, so they are usually few.
"""

import contextlib
import itertools
import threading
import time
import weakref
from collections.abc import Hashable, Iterable, Iterator
from typing import Protocol

from weft._errors import FailedPrecondition, NotFound
from weft._footprint import Uses

# How long to wait for a job's last event before asking the daemon for the job's state.
_EVENT_DELAY_SECONDS = 0.02

# Stands for the named arrays that an opaque graph may change.
_ANY_NAMED = object()

_numbers = itertools.count()


class OpenJob(Protocol):
    def _catch_up(self, deadline: float, *, work_is_done: bool) -> None:
        """If the job has ended in the daemon, waits until this client has seen it end."""


class JobRecord:
    """What later reads need to know of one job."""

    job: OpenJob | None = None  # Set while the job is open.
    failure: BaseException | None = None  # Set until the failure is reported.
    sources: Iterable["JobRecord"] = ()
    replaced: Iterable["JobRecord"] = ()  # Earlier writers, which count if this job fails.
    _reported = False

    def __init__(self, uses: Uses, origin: tuple[str, int], in_order: bool) -> None:
        self.number = next(_numbers)
        self.uses = uses
        self.origin = origin  # The file and line that started it.
        self.in_order = in_order  # Whether its events come in order with those of other such jobs.
        self.waiters = 0

    @contextlib.contextmanager
    def waited_for(self) -> Iterator[None]:
        """Marks the job as waited for. Its error then goes to the waiter, and not to a read."""
        self.waiters += 1
        try:
            yield
        finally:
            self.waiters -= 1

    def mark_reported(self) -> None:
        """Notes that the job's failure, present or future, needs no further report."""
        self._reported = True
        self.failure = None

    def end(self, failure: BaseException | None) -> None:
        if self.sources or (failure and self.replaced):
            earlier = [*self.sources, *(self.replaced if failure else ())]
            self.sources = [
                each for each in _reach(earlier, past_pending=False) if each.is_pending()
            ]
        self.replaced = ()
        self.failure = failure
        if self._reported:
            self.failure = None
        self.job = None

    def is_pending(self) -> bool:
        """Whether the job is still open, or has an unreported failure."""
        return self.job is not None or self.failure is not None


def _reach(records: Iterable[JobRecord], *, past_pending: bool) -> Iterator[JobRecord]:
    """Yields the records and their sources, each once.

    The search stops at a pending record, unless `past_pending` is set.
    """
    seen, stack = set(), list(records)
    while stack:
        if (record := stack.pop()) not in seen:
            seen.add(record)
            yield record
            if past_pending or not record.is_pending():
                stack += record.sources


def _take_failure(records: Iterable[JobRecord], *, skip_in_order: bool) -> BaseException | None:
    deadline = time.monotonic() + _EVENT_DELAY_SECONDS
    failed = []
    for record in _reach(records, past_pending=True):
        if (job := record.job) and not (skip_in_order and record.in_order):
            job._catch_up(deadline, work_is_done=False)
        if (failure := record.failure) and not record.waiters:
            failed.append((record.number, record, failure))
    if not failed:
        return None
    _, first, failure = min(failed)
    first.mark_reported()
    file, line = first.origin
    note = f'Nobody waited for the job with this error, which was started at "{file}", line {line}.'
    vars(failure)["__notes__"] = [note]  # What add_note does, from Python 3.11 on.
    return failure


def take_earlier_failure(record: JobRecord) -> BaseException | None:
    """Takes the unreported error, if any, of a job whose results this job read."""
    if not record.sources:
        return None
    return _take_failure(record.sources, skip_in_order=record.in_order)


class LastWriters:
    """For each array, the record of the connection's last job that was to change it."""

    def __init__(self) -> None:
        self._lock = threading.Lock()  # Held to change `_last`, except by `forget`.
        self._last: dict[Hashable, JobRecord] = {}
        # A job that began with `_last` empty. It is entered there only if anything else happens
        # before it has succeeded, which spares a loop of awaited jobs all the work.
        self._only: JobRecord | None = None
        # Detached jobs by id and time of submission, so that two Job objects for one job share a
        # record.
        self.detached: weakref.WeakValueDictionary[tuple[int, float], JobRecord] = (
            weakref.WeakValueDictionary()
        )

    def start(self, record: JobRecord, job: OpenJob) -> None:
        """Makes a new job the last writer of the arrays that it changes."""
        needs, changes, opaque = record.uses
        if not (needs or changes or opaque):
            return
        record.job = job
        with self._lock:
            if not (self._last or self._only):
                self._only = record
                return
            self._enter_only()
            named = [key for key in list(self._last) if isinstance(key, str)] if opaque else []
            record.sources = self._find([*needs, *named, *[_ANY_NAMED] * opaque])
            record.replaced = self._find(changes)
            self._enter(record)

    def _enter(self, record: JobRecord) -> None:
        _, changes, opaque = record.uses
        for array in (*changes, _ANY_NAMED) if opaque else changes:
            self._last[array] = record

    def _enter_only(self) -> None:
        if self._only:
            self._enter(self._only)
            self._only = None

    def _last_of(self, array: Hashable) -> JobRecord | None:
        with self._lock:
            self._enter_only()
            return self._last.get(array)

    def end(self, record: JobRecord, failure: BaseException | None) -> None:
        """Records the end of a job. This is idempotent."""
        if record.job is None:
            return
        with self._lock:
            if self._only is record and not failure:
                self._only = record.job = None
                return
            self._enter_only()
        record.end(failure)
        if not (record.failure or record.sources):
            self._drop(record, record.uses.changes)

    def forget(self, array: Hashable) -> None:
        """Drops the record of an array that is gone. This is safe in a finalizer."""
        self._last.pop(array, None)

    @contextlib.contextmanager
    def reading(self, array: Hashable) -> Iterator[None]:
        """Wraps a read of the array, and raises any unreported failure behind its value."""
        own, records = self._last_of(array), self._find([array])
        refusal = None
        try:
            yield
        except (FailedPrecondition, NotFound) as error:  # The job's own error says more.
            refusal = error
        if own and (job := own.job) and not (refusal or own.uses.opaque):
            job._catch_up(time.monotonic() + _EVENT_DELAY_SECONDS, work_is_done=True)
        if records and (failure := _take_failure(records, skip_in_order=False)):
            self._drop(own, [array])  # One error is enough, however many jobs failed.
            raise failure
        if refusal:
            raise refusal

    @contextlib.contextmanager
    def overwriting(self, array: Hashable) -> Iterator[None]:
        """Wraps a call that replaces or frees the array, which clears its earlier failures."""
        before = self._last_of(array)
        yield
        self._drop(before, [array])

    def _find(self, arrays: Iterable[Hashable]) -> set[JobRecord]:
        found = set()
        for array in arrays:
            if record := self._last.get(array):
                found.add(record)
            changeable = isinstance(array, str) and not array.endswith("@saved")
            if changeable and (record := self._last.get(_ANY_NAMED)):
                found.add(record)
        return found

    def _drop(self, record: JobRecord | None, arrays: Iterable[Hashable]) -> None:
        with self._lock:
            last = self._last
            for array in arrays:
                if last.get(array) is record:
                    last.pop(array, None)
