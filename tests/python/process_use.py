"""What a daemon takes of the machine."""

import os
import re
import resource
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import pytest
from support import Daemon


def mebibytes(daemon: Daemon, key: str) -> float:
    """A figure of /proc/PID/status, such as VmHWM."""
    found = re.search(rf"{key}:\s*(\d+)", Path(f"/proc/{daemon.pid}/status").read_text())
    assert found
    return int(found[1]) / 1024


def usage(daemon: Daemon) -> tuple[float, float]:
    """The daemon's seconds of CPU so far, and its peak of memory in MiB."""
    times = Path(f"/proc/{daemon.pid}/stat").read_text().rpartition(")")[2].split()[11:13]
    return sum(map(int, times)) / os.sysconf("SC_CLK_TCK"), mebibytes(daemon, "VmHWM")


@contextmanager
def costs_at_most(daemon: Daemon, mib: float, seconds: float = 1) -> Iterator[None]:
    before = usage(daemon)
    yield
    after = usage(daemon)
    assert after[0] - before[0] <= seconds and after[1] - before[1] <= mib, (before, after)


@contextmanager
def descriptors_for(count: int) -> Iterator[None]:
    """Lets this process open as many files as it may, and skips the test if that is too few."""
    before = resource.getrlimit(resource.RLIMIT_NOFILE)
    if before[1] < count:
        pytest.skip(f"needs {count} descriptors")
    resource.setrlimit(resource.RLIMIT_NOFILE, (before[1], before[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, before)
