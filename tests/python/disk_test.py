"""The disk stays out of the way of jobs, and a sync that fails loses nothing."""

import ctypes
import os
import select
import struct

import grpc
import numpy as np
import pytest
from preload import build_library
from support import PATIENCE, Outcome
from tenants import config, tenant

from weft import v1

ADD = """data {name: "x" stored {name: "x"}} outputs: "x"
    tasks {for_each {body: "x(0) += 1;" operands {data {name: "x"} access: UPDATE}}}"""


def save(name):
    return v1.SaveDataRequest(data=v1.DataHandle(name=name))


class Watch:
    """Sees each time that a file in a tree is opened, read, written, made, moved or removed."""

    def __init__(self, tree):
        libc = ctypes.CDLL(None)
        self.events = os.fdopen(libc.inotify_init1(os.O_NONBLOCK), "rb", buffering=0)
        all_events = 0xFFF
        for directory in [tree, *(path for path in tree.rglob("*") if path.is_dir())]:
            assert libc.inotify_add_watch(self.events.fileno(), bytes(directory), all_events) >= 0

    def touched(self):
        """The names of the files, since the last time."""
        names, events = set(), self.events.readall() or b""
        while events:
            (length,) = struct.unpack_from("I", events, 12)
            names.add(events[16 : 16 + length].rstrip(b"\0").decode())
            events = events[16 + length :]
        # The size of each worker's "driver" directory is checked on a timer, whatever jobs do.
        return names - {"", "driver"}


def test_runs_never_touch_the_disk_but_for_one_mark_after_a_save(start_daemon, tmp_path):
    daemon = start_daemon("--spare-workers", 0, state_dir=tmp_path, cold=True)
    stub = daemon.stub()
    stub.put_unsaved("x", [0])
    graph = stub.register(ADD)
    stub.run(graph).ok()
    stub.SaveData(save("x"))
    watch = Watch(tmp_path)

    stub.run(graph).ok()
    assert watch.touched() == {"1.npy", "1.changed.npy", "data"}

    Outcome(stub.Run(iter([v1.RunRequest(graph_id=graph)] * 500))).ok()
    assert stub.submit(ADD).ok().outputs["x"] == [503]
    assert watch.touched() == set()

    stub.watch(stub.submit(ADD, detached=True).id).ok()
    assert "state.db-wal" in watch.touched()
    watch.events.close()


def test_saves_that_are_stuck_hold_up_no_job_and_no_other_tenants_save(start_daemon, tmp_path):
    daemon = start_daemon(config=config(slow={}, other={}), state_dir=tmp_path)
    slow, other = tenant(daemon, "slow"), tenant(daemon, "other")
    # Each save finds a pipe in place of its file, which takes 64 KiB and then no more.
    pipes = []
    for number in range(1, 33):
        draft = tmp_path / f"tenants/slow/data/{number}.npy.part"
        slow.put_unsaved(f"large{number}", np.zeros(1 << 20, "u1"))
        os.mkfifo(draft)
        pipes.append(os.open(draft, os.O_RDONLY | os.O_NONBLOCK))
    stuck = [slow.SaveData.future(save(f"large{number}")) for number in range(1, 33)]
    assert select.select(pipes, [], [], PATIENCE)[0]

    for stub in (other, slow):
        stub.put_unsaved("x", [1])
        assert stub.submit(ADD).ok().outputs["x"] == [2]
    assert other.SaveData(save("x"), timeout=PATIENCE).saved
    assert other.watch(other.submit(ADD, detached=True).id).ok().outputs["x"] == [3]

    assert not any(call.done() for call in stuck)
    daemon.kill()
    for pipe in pipes:
        os.close(pipe)


@pytest.mark.parametrize(("error", "words"), [("EIO", "Input/output"), ("EDQUOT", "disk is full")])
def test_a_save_whose_sync_fails_leaves_a_whole_value_after_a_crash(
    start_daemon, tmp_path, error, words
):
    trigger = tmp_path / "fail"
    library = build_library("failing_sync", tmp_path, ERROR=error, TRIGGER=f'"{trigger}"')
    daemon = start_daemon(state_dir=tmp_path / "state", env={"LD_PRELOAD": str(library)})
    stub = daemon.stub()
    stub.put("x", [1])
    stub.SaveData(save("x"))
    stub.submit(ADD).ok()

    trigger.touch()
    with pytest.raises(grpc.RpcError, match=words):
        stub.SaveData(save("x"))
    daemon.kill()
    trigger.unlink()
    daemon.start()

    assert daemon.stub().get("x@saved") in (1, 2)
