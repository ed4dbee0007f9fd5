"""Weft's programs: where they are, and a private daemon."""

import collections
import contextlib
import io
import os
import shutil
import socket
import subprocess
import sys
import tempfile
import threading
import weakref
from collections.abc import Iterable
from pathlib import Path

import weft_programs
from weft._errors import DataLoss, InvalidArgument, Unavailable

_REFUSED_EXIT_CODE = 2
_LAST_LINES = 5

_lifelines: weakref.WeakSet[socket.socket] = weakref.WeakSet()


def find_program(name: str) -> Path:
    if directory := os.environ.get("WEFT_PROGRAM_DIR"):
        return Path(directory, name).absolute()
    if (bundled := Path(weft_programs.BIN, name)).exists():
        return bundled
    if found := shutil.which(name):
        return Path(found)
    raise Unavailable(
        f"{name} is not installed\n"
        "  install all of Weft with pip, put it on PATH, or set WEFT_PROGRAM_DIR"
    )


def _close_lifelines() -> None:
    for lifeline in _lifelines:
        lifeline.close()


# A forked child mustn't keep its parent's daemon alive.
os.register_at_fork(after_in_child=_close_lifelines)


class PrivateDaemon:
    """A weftd that ends with this process, even after a crash.

    The daemon holds one end of a socket pair, the lifeline, and stops when the other end closes.
    """

    def __init__(self, flags: Iterable[str]) -> None:
        program = find_program("weftd")
        self._directory = Path(tempfile.mkdtemp(prefix="weft-"))
        if len(os.fsencode(self._directory)) > 80:  # A socket's path has at most 107 bytes.
            self._directory.rmdir()
            self._directory = Path(tempfile.mkdtemp(prefix="weft-", dir="/tmp"))
        self.address = f"unix:{self._directory}/weft.sock"
        self._lifeline, theirs = socket.socketpair()
        _lifelines.add(self._lifeline)
        words = ["--listen", self.address, "--lifeline", str(theirs.fileno()), *flags]
        if "--log-level" not in words:
            words += ["--log-level", "warn"]
        try:
            with theirs:
                # With the daemon in its own session, Ctrl-C reaches only the client, which then
                # cancels its job.
                self._process = subprocess.Popen(
                    [program, *words],
                    stdin=subprocess.DEVNULL,
                    stderr=subprocess.PIPE,
                    pass_fds=[theirs.fileno()],
                    start_new_session=True,
                    env=weft_programs.environment(),
                )
        except OSError as error:
            self._lifeline.close()
            self._directory.rmdir()
            raise Unavailable(f"can't start {program}: {error.strerror}") from None
        self._keeps_state = any(word.startswith("--state-dir") for word in words)
        self._startup_log: list[str] | None = []
        self._log_tail: collections.deque[str] = collections.deque(maxlen=_LAST_LINES)
        self._relay = threading.Thread(target=self._relay_log, name="weft-log", daemon=True)
        self._relay.start()
        try:
            serves = self._lifeline.recv(1)
        except BaseException:
            self.wait_for_exit()
            raise
        if not serves:
            self.wait_for_exit()
            refused = self._process.returncode == _REFUSED_EXIT_CODE
            startup_log = (
                "".join(self._startup_log).strip()
                or f"weftd exited with {self._process.returncode}"
            )
            raise (InvalidArgument if refused else Unavailable)(startup_log)
        early, self._startup_log = self._startup_log, None
        sys.stderr.write("".join(early))

    def _relay_log(self) -> None:
        """Copies the daemon's log to stderr. Start-up lines are kept for an error message."""
        assert self._process.stderr
        with io.TextIOWrapper(self._process.stderr, errors="replace") as log:
            for line in log:
                if (startup_log := self._startup_log) is not None:
                    startup_log.append(line)
                    continue
                self._log_tail.append(line)
                with contextlib.suppress(OSError, ValueError):
                    sys.stderr.write(line)

    def stop(self) -> None:
        """Stops the daemon and waits for it to save its data. Raises if it didn't exit cleanly."""
        if not (code := self.wait_for_exit()):
            return
        how = f"exit code {code}" if code > 0 else f"signal {-code}"
        problem = f"the private daemon didn't stop cleanly ({how})"
        log = "".join(f"\n  {line.rstrip()}" for line in list(self._log_tail))
        if self._keeps_state:
            raise DataLoss(f"{problem}, so changes to named data may be lost{log}")
        raise Unavailable(problem + log)

    def wait_for_exit(self) -> int:
        """As `stop`, but returns the exit code instead of raising."""
        self._lifeline.close()
        code = self._process.wait()
        self._relay.join(1)  # The daemon's child processes may still hold the pipe open.
        shutil.rmtree(self._directory, ignore_errors=True)
        return code
