"""What counts as a save, and that nothing but a newer one or a delete loses it."""

import json
import os
import signal
import subprocess
import sys

import numpy as np
import pytest
from support import PATIENCE, eventually, named, refusal

import weft
from weft import v1

FOR_EVER = 10**12
MIB = 1 << 20


@pytest.fixture
def daemon(start_daemon, tmp_path, backend):
    return start_daemon(state_dir=tmp_path, backend=backend)


def with_quotas(**quotas):
    return json.dumps({"tenants": {"lab": {"users": [os.geteuid()], "quotas": quotas}}})


def restart(daemon, how=signal.SIGTERM):
    assert daemon.stop(how) == (-how if how == signal.SIGKILL else 0), daemon.log()
    daemon.start()
    return weft.connect(daemon.address)


def read(gpu, name):
    return gpu.stored(name).numpy().tolist()


def listed(gpu):
    return sorted(info.name for info in gpu.list_data())


def add(graph, x, amount=1):
    graph.for_each("x(i) += a;", x=x.update(), a=amount, over=x)
    return graph


def spoil(gpu, x):
    """Cancels a job in the middle of changing it."""
    graph = gpu.graph()
    add(graph, x)
    with graph.repeat(FOR_EVER):
        add(graph, x)
        graph.await_("never")
    job = graph.run()
    eventually(lambda: job.info().state == v1.WAITING)
    job.cancel()


@pytest.mark.parametrize("size", [3, 2 * MIB], ids=["small", "shared"])
def test_an_upload_outlasts_a_crash(daemon, size):
    gpu = weft.connect(daemon.address)
    gpu.array(np.arange(size), name="new")
    gpu.array(np.zeros(size, "i8"), name="set").set(np.arange(size) + 1)
    gpu = restart(daemon, signal.SIGKILL)
    assert np.array_equal(gpu.stored("new"), np.arange(size))
    assert np.array_equal(gpu.stored("set"), np.arange(size) + 1)


@pytest.mark.parametrize("options", [{"detached": True}, {"idempotency_key": "k", "atomic": True}])
def test_the_changes_of_a_job_on_disk_outlast_a_crash_once_it_has_succeeded(daemon, options):
    gpu = weft.connect(daemon.address)
    x, table = gpu.array([1, 2], name="x"), gpu.empty(3, "i32", tile=1, name="table")
    graph = add(gpu.graph(), x)
    graph.fill(table.tile(1), 9)
    graph.run(**options).wait()
    gpu = restart(daemon, signal.SIGKILL)
    assert read(gpu, "x") == read(gpu, "x@saved") == [2, 3]
    assert tile_of(gpu, "table", 1) == [9]


def tile_of(gpu, name, number):
    graph, tile = gpu.graph(), gpu.stored(name).tile(number)
    value = graph.data("value", like=tile)
    graph.copy(tile, to=value)
    return graph.run(outputs=[value]).wait()[value].tolist()


def test_the_saved_value_is_read_and_restored_straight_after_a_cancel(daemon):
    gpu = weft.connect(daemon.address)
    x = gpu.array([1, 2], name="x")
    assert listed(gpu) == ["x"]
    spoil(gpu, x)
    assert x.info().failure.message and x.info().has_saved_value
    assert listed(gpu) == ["x", "x@saved"] and read(gpu, "x@saved") == [1, 2]
    x.restore()
    assert x.info().saved and listed(gpu) == ["x"]
    assert read(restart(daemon, signal.SIGKILL), "x") == [1, 2]


def test_the_saved_value_can_only_be_read(daemon):
    gpu, stub = weft.connect(daemon.address), daemon.stub()
    gpu.array([1, 2], name="x")
    with pytest.raises(weft.Error, match="frozen"):
        add(gpu.graph(), gpu.stored("x@saved")).run().wait()
    assert "can only be read" in refusal(stub.put, "x@saved", [3, 4]).details()
    assert "can only be read" in refusal(stub.put, "y@saved", [3, 4]).details()
    assert read(gpu, "x@saved") == [1, 2]


def test_a_job_reads_the_saved_value_that_it_was_given_whatever_is_saved_later(daemon):
    gpu = weft.connect(daemon.address)
    x = gpu.array([1, 2], name="x")
    graph = gpu.graph()
    copy = graph.data("copy", like=x)
    graph.await_("go")
    graph.copy(gpu.stored("x@saved"), to=copy)
    job = graph.run(outputs=[copy], detached=True)
    eventually(lambda: job.info().state == v1.WAITING)
    x.set([3, 4])
    restart(daemon).signal("go")
    assert daemon.stub().watch(job.id).ok().outputs["copy"].tolist() == [1, 2]


def test_deleting_failed_data_leaves_its_saved_value_until_that_is_deleted(daemon, tmp_path):
    gpu = weft.connect(daemon.address)
    add(gpu.graph(), gpu.array([1, 2], name="x")).run().wait()
    gpu = restart(daemon, signal.SIGKILL)
    gpu.stored("x").free()
    gpu = restart(daemon)
    assert listed(gpu) == ["x@saved"] and read(gpu, "x@saved") == [1, 2]
    assert gpu.restore("x").numpy().tolist() == [1, 2]
    daemon.stub().FreeData(v1.FreeDataRequest(data=named("x@saved")))
    assert read(gpu, "x") == [1, 2] and not gpu.stored("x").info().has_saved_value
    gpu.stored("x").free()
    assert not list(tmp_path.glob("tenants/*/data/*"))
    assert listed(restart(daemon, signal.SIGKILL)) == []


def test_a_restore_brings_back_the_layout_that_was_saved(daemon):
    gpu = weft.connect(daemon.address)
    gpu.array([1, 2], name="x")
    gpu.empty((2, 2), "f32", name="x")
    gpu = restart(daemon)
    assert gpu.stored("x").shape == (2, 2) and read(gpu, "x@saved") == [1, 2]
    gpu.restore("x")
    assert read(restart(daemon, signal.SIGKILL), "x") == [1, 2]


def test_a_stop_keeps_each_tile_as_it_is_beside_the_saved_value(daemon):
    gpu = weft.connect(daemon.address)
    table = gpu.array([1, 2, 3], tile=1, name="table")
    add(gpu.graph(), table.tile(0), 10).run().wait()
    spoil(gpu, table.tile(1))
    for _ in range(2):
        gpu = restart(daemon)
        assert [tile_of(gpu, "table", number) for number in (0, 2)] == [[11], [3]]
        with pytest.raises(weft.Error, match="half written"):
            tile_of(gpu, "table", 1)
        assert read(gpu, "table@saved") == [1, 2, 3]
    graph = gpu.graph()
    graph.fill(gpu.stored("table").tile(1), 5)
    graph.run().wait()
    assert read(restart(daemon), "table@saved") == [11, 5, 3]


def test_a_save_task_is_on_disk_before_the_emit_that_follows_it(daemon):
    gpu = weft.connect(daemon.address)
    x, y = gpu.array([0], name="x"), gpu.array([0, 0], tile=1, name="y")
    graph = gpu.graph()
    with graph.repeat(FOR_EVER):
        add(add(graph, x), y.tile(1), 2)
        graph.save(x)
        graph.save(y)
        graph.emit(x)
        add(graph, x, 1000)
    seen = next(value[0] for _, value in graph.run().emits() if value[0] > 5000)
    gpu = restart(daemon, signal.SIGKILL)
    (saved,), (_, twice) = read(gpu, "x@saved"), read(gpu, "y@saved")
    assert saved >= seen and saved == twice // 2 * 1001 - 1000
    assert gpu.stored("x").info().failure.message


def test_data_that_a_job_saves_last_is_sound_after_a_crash(daemon):
    gpu = weft.connect(daemon.address)
    x = gpu.array([0], name="x")
    graph = add(gpu.graph(), x)
    graph.save(x)
    graph.run().wait()
    assert read(restart(daemon, signal.SIGKILL), "x") == [1]


@pytest.mark.parametrize(
    ("data", "options", "cause"),
    [
        ("own", {}, "job's own data"),
        ("session", {}, "session's"),
        ("named", {"atomic": True}, "atomic"),
    ],
)
def test_a_save_task_that_cannot_work_is_refused_before_anything_runs(daemon, data, options, cause):
    gpu = weft.connect(daemon.address)
    x, graph = gpu.array([0], name="x"), gpu.graph()
    add(graph, x)
    with pytest.raises(weft.Error, match=cause):
        graph.save(
            {"own": graph.data("own", "i32", fill=1), "session": gpu.array([1]), "named": x}[data]
        )
        graph.run(**options).wait()
    assert daemon.stub().get("x").tolist() == [0]


def test_saved_data_is_used_under_any_quota_and_takes_no_memory_until_then(
    start_daemon, tmp_path, backend
):
    daemon = start_daemon(config=with_quotas(), state_dir=tmp_path, backend=backend)
    for number in range(4):
        daemon.stub().put(f"x{number}", np.full(MIB // 4, number))
    daemon.stub().put("large", np.arange(2 * MIB, dtype="i4")[: MIB // 2])
    daemon.write("weftd.yaml", with_quotas(host_memory="1MiB", disk="1MiB"))
    assert daemon.stop() == 0
    daemon.start()
    stub = daemon.stub()
    pieces = stub.InspectData(v1.InspectDataRequest(data=named("x0"))).pieces
    assert not any(instance.allocated for instance in pieces[0].instances)
    for number in [*range(4)] * 2:
        assert (stub.get(f"x{number}") == number).all() and (
            stub.get(f"x{number}@saved") == number
        ).all()
    stub.RestoreData(v1.RestoreDataRequest(data=named("large")))
    assert np.array_equal(stub.get("large"), np.arange(MIB // 2))


def test_a_job_loads_more_than_the_host_quota_straight_to_a_device(start_daemon, tmp_path, backend):
    daemon = start_daemon(
        config=with_quotas(host_memory="12MiB"), state_dir=tmp_path, backend=backend
    )
    gpu = weft.connect(daemon.address)
    for number in range(4):
        gpu.full(MIB, number, "i64", name=f"x{number}")
    gpu = restart(daemon)
    graph = gpu.graph()
    total = graph.data("total", "i64", fill=0)
    for number in range(4):
        x = gpu.stored(f"x{number}")
        graph.for_each("t.combine(x(i));", t=total.reduce("sum"), x=x.read(), over=x)
    assert graph.run(outputs=[total]).wait()[total] == 6 * MIB


def test_a_stop_that_cannot_keep_some_data_exits_with_1_and_keeps_the_rest(start_daemon, tmp_path):
    daemon = start_daemon(config=with_quotas(), state_dir=tmp_path)
    gpu = weft.connect(daemon.address)
    small, large = gpu.array([1], name="small"), gpu.empty(MIB, "i64", name="large")
    graph = add(gpu.graph(), small)
    graph.fill(large, 3)
    graph.run().wait()
    daemon.write("weftd.yaml", with_quotas(disk="1MiB"))
    daemon.process.send_signal(signal.SIGHUP)
    eventually(lambda: "reloaded" in daemon.log())
    assert daemon.stop() == 1
    assert "data_not_saved" in daemon.log()
    daemon.start()
    assert daemon.stub().get("small").tolist() == [2]
    assert "could not be saved" in refusal(daemon.stub().get, "large").details()


def waiting(gpu, x, **options):
    graph = gpu.graph()
    graph.await_("go")
    job = add(graph, x).run(**options)
    eventually(lambda: job.info().state == v1.WAITING)
    return job


@pytest.mark.parametrize("end", ["cancel", "worker", "daemon"])
def test_a_job_that_is_still_at_its_first_await_spoils_nothing(daemon, end):
    gpu = weft.connect(daemon.address)
    job = waiting(gpu, gpu.array([1, 2], name="x"), detached=True)
    if end == "cancel":
        job.cancel()
    elif end == "worker":
        os.kill(daemon.stub().status().worker_pid, signal.SIGKILL)
        assert daemon.stub().watch(job.id).state == "FAILED"
    else:
        restart(daemon, signal.SIGKILL)
    assert daemon.stub().get("x").tolist() == [1, 2]


def test_a_job_spoils_nothing_that_comes_after_where_it_was_stopped(daemon):
    gpu = weft.connect(daemon.address)
    x, in_loop, after = (gpu.array([1], name=name) for name in ("x", "in_loop", "after"))
    graph = gpu.graph()
    with graph.repeat(3):
        add(graph, x)
        graph.await_("never")
        graph.fill(in_loop, 2)
    job = add(graph, after).run()
    eventually(lambda: job.info().state == v1.WAITING)
    job.cancel()
    assert x.info().failure.message
    eventually(lambda: in_loop.info().saved and after.info().saved)
    assert daemon.stub().get("in_loop").tolist() == daemon.stub().get("after").tolist() == [1]


def test_an_atomic_job_that_a_crash_cuts_off_leaves_its_data_as_it_was(daemon):
    gpu = weft.connect(daemon.address)
    x = gpu.array([1], name="x")
    graph = add(gpu.graph(), x)
    graph.await_("go")
    job = graph.run(atomic=True)
    eventually(lambda: job.info().state == v1.WAITING)
    gpu = restart(daemon, signal.SIGKILL)
    assert read(gpu, "x") == [1]
    add(gpu.graph(), gpu.stored("x")).run(atomic=True).wait()
    assert restart(daemon, signal.SIGKILL).stored("x").info().failure.message


def test_refused_calls_leave_saved_data_as_it_was(start_daemon, tmp_path, backend):
    config = with_quotas(device_memory="16MiB", host_memory="16MiB", disk="2MiB")
    daemon = start_daemon(config=config, state_dir=tmp_path, backend=backend)
    gpu, stub = weft.connect(daemon.address), daemon.stub()
    x = gpu.array([1, 2], name="x")
    refusal(stub.put, "x", np.zeros(3 * MIB, "u1"))
    graph = add(gpu.graph(), x)
    with pytest.raises(weft.ResourceExhausted):
        graph.run(outputs=[graph.data("huge", "uint8", 64 * MIB, fill=1)]).wait()
    eventually(lambda: x.info().saved)
    assert read(restart(daemon, signal.SIGKILL), "x") == [1, 2]


BORROWER = """
import os, sys, weft
with weft.connect(sys.argv[1]).stored("x").lend(place="host") as loan:
    loan.numpy()[:1] = 9
    os.kill(os.getpid(), 9)
"""


def test_a_writable_loan_whose_client_dies_leaves_its_data_failed(daemon):
    daemon.stub().put("x", [1, 2])
    subprocess.run([sys.executable, "-c", BORROWER, daemon.address], timeout=PATIENCE, check=False)
    assert "on loan" in refusal(daemon.stub().get, "x").details()
    gpu = restart(daemon)
    assert gpu.stored("x").info().failure.message and read(gpu, "x@saved") == [1, 2]


def test_a_loan_that_has_ended_no_longer_reaches_the_array(daemon):
    gpu = weft.connect(daemon.address)
    x = gpu.array([1, 2], name="x")
    with x.lend(place="host") as loan:
        view = loan.numpy()
        view[0] = 5
    view[1] = -1
    add(gpu.graph(), x, 40).run().wait()
    assert x.numpy().tolist() == [45, 42] and 45 not in view


def test_a_loan_whose_token_is_revoked_changes_nothing_and_sees_nothing(daemon):
    gpu, stub = weft.connect(daemon.address), daemon.stub()
    x = gpu.array([1, 2], name="x")
    token = stub.CreateToken(v1.CreateTokenRequest())
    borrower = weft.connect(daemon.address, token=token.secret)
    with pytest.raises(weft.Error), borrower.stored("x").lend(place="host") as loan:
        view = loan.numpy()
        stub.RevokeToken(v1.RevokeTokenRequest(id=token.id))
        add(gpu.graph(), x, 40).run().wait(PATIENCE)
        assert view.tolist() == [1, 2]
        view[0] = -1
    assert x.numpy().tolist() == [41, 42]
