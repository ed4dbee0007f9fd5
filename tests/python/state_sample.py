"""A state directory with one of each kind of stored thing, and what a daemon must make of it.

A crash and a stop leave different things, so it has a tenant for each: "lab" and, from format 2,
"stopped". docs/contributors/compatibility.md says how to write the sample of a new format.
"""

import json
import os
import shutil
import sqlite3
import subprocess
import sys
import tempfile
from contextlib import closing
from pathlib import Path

import grpc
import numpy as np
import pytest
from support import ROOT, Daemon, eventually, layout_of, named, refusal

from weft import v1

X = 'data {name: "x" stored {name: "x"}} '
Y = 'data {name: "y" layout {dtype: I32 shape: 1}} '
LONG_RUN = 300  # Enough tasks for a graph to keep them packed.
STRUCT = v1.Layout(dtype=v1.STRUCT, struct_name="Pair", struct_bytes=3, shape=[2])
TILED = v1.Layout(dtype=v1.I32, shape=[4], tile=[2])

# Each of its passes ends by waiting for a signal. It adds 3, 9, 18 and 30 to `sum`.
PASSES = """data {name: "sum" stored {name: "sum"}} data {name: "step" layout {dtype: I64}}
    data {name: "own" layout {dtype: I64} fill {integer: 0}} outputs: "sum"
    tasks {repeat {count: 4 index: "pass"
        tasks {path: "p" for_each {body: "own += step * (pass + 1); sum += own;"
            operands {data {name: "own"} access: UPDATE}
            operands {data {name: "sum"} access: UPDATE}
            operands {data {name: "step"} access: READ}}}
        tasks {path: "p" emit {name: "own"}} tasks {path: "p" await: "pass"}}}"""
# It first runs for long enough that the run_time quota counts some.
LATER = """data {name: "own" layout {dtype: I32}}
    tasks {path: "p" for_each {body: "unsigned n = 1; for (int k = 0; k < 1 << 29; ++k) "
                                     "n = 5 * n + (n >> 7);"
                                     "own = n == 12345 ? 5 : 4;"
                               operands {data {name: "own"} access: WRITE}}}
    tasks {path: "p" emit {name: "own"}} tasks {path: "p" await: "later"}
    tasks {path: "p" emit {name: "own"}}"""


def config(tenant):
    """It makes this user that tenant, and has the daemon leave the other alone."""
    policy = {"users": [os.geteuid()], "quotas": {"run_time": "1h"}}
    admins = {"users": [os.geteuid()]}
    return json.dumps({"unlisted_users": "refuse", "admins": admins, "tenants": {tenant: policy}})


def buf(*words, **options):
    with tempfile.TemporaryDirectory() as cache:
        return subprocess.run(
            [Path(os.environ["WEFT_LINT_ENV"], "bin/buf"), *words],
            env={**os.environ, "BUF_CACHE_DIR": cache},
            capture_output=True,
            **options,
        )


def stored_messages(directory=ROOT / "server/daemon/store"):
    """The descriptors of state.proto."""
    flags = ["--as-file-descriptor-set", "--exclude-source-info", "-o", "-"]
    return buf("build", *flags, cwd=directory, check=True).stdout


def fill_lab(stub):
    """Returns the secret of a token."""
    stub.put("x", np.asarray([5], "i4"))
    stub.put("changed", [1])
    tiled = v1.Layout(dtype=v1.U8, shape=[3, 3], tile=[2, 2])
    for name, layout, size in [("tiled", tiled, 9), ("pairs", STRUCT, 6)]:
        create = v1.DeclareDataRequest(name=name, layout=layout)
        stub.Upload(iter([v1.UploadRequest(create=create, chunk=bytes(range(size)))]))
    for name in ("x", "changed", "tiled", "pairs"):
        stub.SaveData(v1.SaveDataRequest(data=named(name)))
    stub.FreezeData(v1.FreezeDataRequest(data=named("tiled")))
    stub.submit(
        'data {name: "c" stored {name: "changed"}} '
        'tasks {fill {target {data {name: "c"}} value {integer: 2}}}'
    ).ok()

    module = v1.Module(
        source='#include "six.h"\n__device__ inline int seven() { return six + ONE; }',
        headers=[v1.Module.Header(name="six.h", text="constexpr int six = 6;")],
        defines={"ONE": "1"},
    )
    module_id = stub.AddModule(v1.AddModuleRequest(module=module)).id
    child = stub.register(
        f"modules {{id: {module_id}}} {Y}"
        'tasks {for_each {body: "y(0) += seven();" operands {data {name: "y"} access: UPDATE}}}'
    )
    copy = 'tasks {copy {from {data {name: "x"}} to {data {name: "y"}}}} '
    call = f'tasks {{graph {{id: {child} bind {{key: "y" value {{name: "y"}}}}}}}} '
    emit = 'tasks {emit {name: "y"}} '
    main = stub.register(X + Y + copy + call + emit * LONG_RUN + 'outputs: "y"', name="main")
    stub.run(main, idempotency_key="finished", tag=9, name="first").ok()

    # It holds the one behind it in the queue, and changes nothing that is saved.
    hold = X + 'tasks {await: "never" path: "p"} tasks {path: "p" emit {name: "x"}}'
    holder = stub.submit(hold, detached=True).id
    eventually(lambda: stub.job(holder).state == v1.WAITING)
    set_x = (
        'parameters {name: "p" dtype: I32} tasks {fill {target {data {name: "x"}} parameter: "p"}}'
    )
    stub.submit(X + set_x + ' outputs: "x"', detached=True, parameters={"p": v1.Scalar(integer=20)})
    return stub.CreateToken(v1.CreateTokenRequest(note="lasting")).secret


def on_tile(name, tile, tasks):
    """A graph in whose `tasks` TILE stands for one tile of this data."""
    return f'data {{name: "t" stored {{name: "{name}"}}}} ' + tasks.replace(
        "TILE", f'{{data {{name: "t" tile: {tile}}}}}'
    )


def read_tile(stub, name, tile):
    copy = """data {name: "y" layout {dtype: I32 shape: 2}} outputs: "y"
        tasks {copy {from TILE to {data {name: "y"}}}}"""
    return stub.submit(on_tile(name, tile, copy))


def fill_stopped(stub):
    """Returns a session's call, which has to stay open until the stop."""
    fill = "tasks {fill {target TILE value {integer: 8}}}"
    endless = f"""data {{name: "go" layout {{dtype: BOOL}} fill {{boolean: true}}}}
        tasks {{while_loop {{flag {{name: "go"}} limit: 2 {fill}}}}}"""
    stub.DeclareData(v1.DeclareDataRequest(name="partly", layout=TILED))
    stub.submit(on_tile("partly", 1, fill)).ok()
    for name in ("spoilt", "deleted"):
        create = v1.DeclareDataRequest(name=name, layout=TILED)
        stub.Upload(
            iter([v1.UploadRequest(create=create, chunk=np.arange(4, dtype="i4").tobytes())])
        )
        assert stub.submit(on_tile(name, 0, endless)).state == "FAILED"
    stub.FreeData(v1.FreeDataRequest(data=named("deleted")))

    session = stub.OpenSession(v1.OpenSessionRequest())
    three = np.asarray(3)
    create = v1.DeclareDataRequest(session_id=next(session).id, layout=layout_of(three))
    uploaded = stub.Upload(iter([v1.UploadRequest(create=create, chunk=three.tobytes())]))
    step = v1.DataHandle(id=uploaded.id)
    stub.FreezeData(v1.FreezeDataRequest(data=step))
    stub.put("sum", 100)
    # By default a job with an await has an hour, and the sample is kept for good.
    options = {"detached": True, "deadline_seconds": 100 * 365 * 86400}
    paused = stub.submit(PASSES, name="paused", bindings={"step": step}, **options).id
    later = stub.submit(LATER, name="later", **options).id
    for _ in range(2):
        stub.Signal(v1.SignalRequest(event="pass"))
    for job, emits in [(paused, 3), (later, 1)]:
        watch = stub.WatchJob(v1.WatchJobRequest(id=job))
        assert any(event.sequence > emits for batch in watch for event in batch.events)
        watch.cancel()
        eventually(lambda: stub.job(job).state == v1.WAITING)  # noqa: B023
    assert stub.SuspendJob(v1.SuspendJobRequest(id=paused)).state == v1.SUSPENDED
    for _ in range(2):
        stub.Signal(v1.SignalRequest(event="pass"))
    return session


def write_usage(sample):
    """The sample's own daemons have one device, and the last of them is killed."""
    with tempfile.TemporaryDirectory() as scratch:
        daemon = Daemon(Path(scratch), [], {})
        daemon.flags = [
            *("--listen", daemon.address, "--devices", "cpu,cpu", "--state-dir", scratch),
            *("--config", daemon.write("weftd.yaml", config("departed"))),
        ]
        daemon.start()
        job = 'tasks {for_each {body: "printf(\\"\\");"} place: "device:1"}'
        stub = daemon.stub()
        stub.watch(stub.submit(job, detached=True, name="billed").id).ok()
        assert daemon.stop() == 0
        daemon.close()
        for old in sample.glob("usage.db*"):
            old.unlink()
        shutil.copy(Path(scratch, "usage.db"), sample)


def check_usage(daemon):
    keys = [v1.ListUsageRequest.DEVICE, v1.ListUsageRequest.JOB]
    (row,) = daemon.stub().ListUsage(v1.ListUsageRequest(tenant="departed", keys=keys)).rows
    assert (row.place, row.job_id, row.job_name, row.jobs) == ("device:1", 1, "billed", 1)
    assert row.device_seconds > 0


def write(sample):
    with tempfile.TemporaryDirectory() as scratch:
        daemon = Daemon(Path(scratch), [], {})
        daemon.flags = [
            *("--listen", daemon.address, "--devices", "cpu", "--state-dir", sample),
            *("--cache-dir", scratch, "--config", daemon.write("weftd.yaml", config("stopped"))),
        ]
        daemon.start()
        session = fill_stopped(daemon.stub())
        assert daemon.stop() == 0
        session.cancel()

        daemon.write("weftd.yaml", config("lab"))
        daemon.start()
        # Only a stop stores data that has no value.
        daemon.stub().DeclareData(v1.DeclareDataRequest(name="blank", layout=STRUCT))
        daemon.stop()
        daemon.start()
        lasting = fill_lab(daemon.stub())
        request = v1.CreateTokenRequest(note="made", lifetime_seconds=1e10)
        made = daemon.stub(lasting).CreateToken(request).secret
        daemon.kill()
        daemon.close()
    write_usage(sample)
    for file in list(sample.glob("**/*.db")):
        with closing(sqlite3.connect(file)) as database:
            database.execute("PRAGMA wal_checkpoint(TRUNCATE)")
    (sample / "lock").unlink()
    (sample / "token.txt").write_text(made + "\n")
    (sample / "state.binpb").write_bytes(stored_messages())


def check_lab(daemon, sample):
    stub = daemon.stub((sample / "token.txt").read_text().strip())
    data = {info.name: info for info in stub.ListData(v1.ListDataRequest()).data}
    assert data["tiled"].frozen and list(data["tiled"].layout.tile) == [2, 2]
    assert stub.get("tiled").tolist() == [[0, 1, 2], [3, 4, 5], [6, 7, 8]]
    assert next(stub.Download(v1.DownloadRequest(data=named("pairs")))).data == bytes(range(6))
    assert data["blank"].layout == STRUCT and not data["blank"].has_value
    assert "changed after" in data["changed"].failure.message and stub.get("changed@saved") == [1]

    finished, interrupted, queued = stub.ListJobs(v1.ListJobsRequest()).jobs
    first = stub.watch(finished.id).ok()
    assert (finished.name, first.events[-1].tag, first.outputs["y"]) == ("first", 9, [12])
    assert stub.submit("", idempotency_key="finished").ok().id == finished.id
    assert interrupted.state == v1.INTERRUPTED
    assert stub.watch(queued.id).ok().outputs["x"] == [20]
    (graph,) = stub.ListGraphs(v1.ListGraphsRequest()).graphs
    again = stub.run(graph.id).ok()
    assert (graph.name, again.outputs["y"]) == ("main", [27])
    assert len(first.emits) == len(again.emits) == LONG_RUN
    assert stub.put("new", [1]).id > max(info.id for info in data.values())

    with closing(
        sqlite3.connect(f"file:{sample}/tenants/lab/state.db?immutable=1", uri=True)
    ) as db:
        (module,) = db.execute("SELECT id FROM modules").fetchone()
    stub.RemoveModule(v1.RemoveModuleRequest(id=module))
    lasting, made = stub.ListTokens(v1.ListTokensRequest()).tokens
    assert (lasting.note, lasting.expires, round(made.expires - made.created)) == (
        "lasting",
        0,
        1e10,
    )
    daemon.stub().RevokeToken(v1.RevokeTokenRequest(id=lasting.id))
    with pytest.raises(grpc.RpcError, match="revoked"):
        stub.status()


def check_stopped(daemon, _sample):
    stub = daemon.stub()
    data = {info.name: info for info in stub.ListData(v1.ListDataRequest()).data}
    assert set(data) == {"partly", "spoilt", "spoilt@saved", "deleted@saved", "sum"}
    assert data["partly"].layout == TILED and not data["partly"].has_saved_value
    assert "no value" in read_tile(stub, "partly", 0).error.message
    assert read_tile(stub, "partly", 1).ok().outputs["y"].tolist() == [8, 8]
    assert "limit" in data["spoilt"].failure.message
    assert "is failed" in read_tile(stub, "spoilt", 0).error.message
    assert read_tile(stub, "spoilt", 1).ok().outputs["y"].tolist() == [2, 3]
    for name in ("spoilt", "deleted"):
        assert stub.get(name + "@saved").tolist() == [0, 1, 2, 3]
        assert stub.RestoreData(v1.RestoreDataRequest(data=named(name))).layout == TILED
        assert stub.get(name).tolist() == [0, 1, 2, 3]

    jobs = {job.name: job for job in stub.ListJobs(v1.ListJobsRequest()).jobs}
    assert jobs["paused"].state == v1.SUSPENDED and stub.get("sum@saved") == 100
    # The two signals that it still needs are in the sample, and no more.
    stub.ResumeJob(v1.ResumeJobRequest(id=jobs["paused"].id))
    paused = stub.watch(jobs["paused"].id).ok()
    assert [value for _, value in paused.emits] == [3, 9, 18, 30]
    assert [event.sequence for event in paused.events] == list(range(1, 8))
    assert paused.outputs["sum"] == stub.get("sum") == stub.get("sum@saved") == 160
    spare = refusal(stub.Await, v1.AwaitRequest(event="pass", deadline_seconds=0.01))
    assert spare.code() == grpc.StatusCode.DEADLINE_EXCEEDED
    stub.Signal(v1.SignalRequest(event="later"))
    assert stub.watch(jobs["later"].id).ok().emits == [("own", 4), ("own", 4)]


def check(start_daemon, state, sample):
    """`state` is a copy of the sample."""
    for tenant in sorted(path.name for path in sample.glob("tenants/*")):
        daemon = start_daemon(config=config(tenant), state_dir=state)
        {"lab": check_lab, "stopped": check_stopped}[tenant](daemon, sample)
        if (sample / "usage.db").exists():
            check_usage(daemon)
        assert daemon.stop() == 0


if __name__ == "__main__":
    write(Path(sys.argv[1]).absolute())
