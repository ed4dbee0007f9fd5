"""Threads and locks that Ctrl-C can't leave stuck."""

import _thread
import logging
import os
import queue
import sys
import threading
from collections.abc import Callable
from typing import Any, TypeVar, cast

from weft._rings import give_way

T = TypeVar("T")


class Condition(_thread.RLock):  # type: ignore[misc]
    """A condition variable whose lock Ctrl-C can't leave held, or released too early.

    It is the lock itself, since a Python wrapper around the lock's methods could be interrupted.
    That also makes it cheap for as long as nobody waits.
    """

    sleepers: threading.Condition | None = None  # Made by the first wait.

    def wait(self, timeout: float | None = None) -> bool:
        give_way()
        self.sleepers = self.sleepers or threading.Condition(cast(Any, self))
        try:
            return self.sleepers.wait(timeout)
        finally:
            if not self._is_owned():  # type: ignore[attr-defined]
                self.acquire()

    def wait_for(self, predicate: Callable[[], T], timeout: float | None = None) -> T:
        return threading.Condition.wait_for(cast(Any, self), predicate, timeout)

    def notify_all(self) -> None:
        if self.sleepers:
            self.sleepers.notify_all()


class SerialExecutor:
    """Calls functions in order on its own thread, until it is given None.

    `put` is safe in a finalizer.
    """

    def __init__(self, name: str) -> None:
        self._queue: queue.SimpleQueue[Callable[[], object] | None] = queue.SimpleQueue()
        self.put = self._queue.put
        threading.Thread(target=self._serve, name=name, daemon=True).start()

    def wait(self) -> None:
        """Blocks until every function queued so far has returned."""
        done: queue.SimpleQueue[None] = queue.SimpleQueue()
        self.put(lambda: done.put(None))
        done.get()

    def _serve(self) -> None:
        while function := self._queue.get():
            try:
                function()
            except Exception:
                logging.getLogger("weft").exception("a callback raised an exception")
            del function


_idle_shields: list[SerialExecutor] = []
os.register_at_fork(after_in_child=_idle_shields.clear)  # A child has none of the threads.


def call_shielded(function: Callable[[], T]) -> T:
    """Calls `function` off the main thread, where no signal handler can interrupt it.

    Ctrl-C ends only the wait for its result.
    """
    # Other threads have stopped once the interpreter is finalizing.
    if threading.current_thread() is not threading.main_thread() or sys.is_finalizing():
        return function()
    give_way()
    shield = _idle_shields.pop() if _idle_shields else SerialExecutor("weft-shield")
    outcomes: queue.SimpleQueue[tuple[T] | BaseException] = queue.SimpleQueue()

    def call() -> None:
        outcome: tuple[T] | BaseException
        try:
            outcome = (function(),)
        except BaseException as error:
            outcome = error
        _idle_shields.append(shield)
        outcomes.put(outcome)

    shield.put(call)
    if isinstance(outcome := outcomes.get(), BaseException):
        raise outcome
    return outcome[0]
