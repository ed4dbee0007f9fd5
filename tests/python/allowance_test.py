"""The quotas and privileges that are counted in front of the engine."""

import os
import signal

import grpc
import numpy as np
import pytest
from support import Outcome, error_of, eventually, refusal

from weft import v1

CONFIG = f"""
admins: {{users: [{os.geteuid()}]}}
tenants:
  jobs: {{quotas: {{queued_jobs: 2}}}}
  handles: {{quotas: {{handles: 4}}}}
  rate: {{quotas: {{request_rate: 0.001}}}}
  stream: {{quotas: {{request_rate: 2}}}}
  compile: {{quotas: {{compile_time: 1ms}}}}
  disk: {{quotas: {{disk: 1MiB}}}}
  kernels: {{quotas: {{disk: 1kB}}}}
  time: {{quotas: {{run_time: 50ms}}}}
  plain: {{}}
  native: {{native_code: true}}
"""
WAIT = 'tasks {await: "go"}'
KERNEL = """data {name: "x" layout {dtype: I32 shape: 1}} outputs: "x"
    tasks {name: "t" %s for_each {body: "x(0) = 7;" operands {data {name: "x"} access: WRITE}}}"""


@pytest.fixture(scope="module")
def tenant(start_module_daemon, tmp_path_factory):
    daemon = start_module_daemon(config=CONFIG, state_dir=tmp_path_factory.mktemp("s"), cold=True)
    admin = daemon.stub()
    return lambda name: daemon.stub(admin.CreateToken(v1.CreateTokenRequest(tenant=name)).secret)


def error(call, *args, **options):
    return error_of(refusal(call, *args, **options))


def quota(found):
    assert found.code == grpc.StatusCode.RESOURCE_EXHAUSTED.value[0], found.message
    return found.quota, found.limit, found.use


def test_a_job_past_the_quota_is_refused_until_one_finishes(tenant):
    stub = tenant("jobs")
    first = stub.submit(WAIT, detached=True, name="first").id
    stub.submit(WAIT, detached=True)
    refused = stub.submit("")
    assert refused.state == "REFUSED" and quota(refused.error) == ("queued_jobs", 2, 2)
    tenant("plain").submit("").ok()
    assert [(q.name, q.limit, q.use) for q in stub.status().tenants[0].quotas] == [
        ("queued_jobs", 2, 2)
    ]
    eventually(lambda: "go" in stub.job(first).waits_for)
    info = stub.CancelJob(v1.CancelJobRequest(id=first))
    assert (info.name, info.detached) == ("first", True) and 0 < info.submitted <= info.finished
    stub.submit("").ok()


def test_sessions_data_modules_and_graphs_count_as_handles(tenant):
    stub = tenant("handles")
    module = v1.AddModuleRequest(module=v1.Module(source=" "))
    session = stub.OpenSession(v1.OpenSessionRequest())
    next(session)
    stub.put("x", [1])
    stub.AddModule(module)
    stub.register("", name="g")
    for call, request in [
        (next, stub.OpenSession(v1.OpenSessionRequest())),
        (lambda name: stub.put(name, [1]), "y"),
        (stub.AddModule, module),
        (stub.register, ""),
    ]:
        assert quota(error(call, request)) == ("handles", 4, 4)
    stub.put("x", [2])
    graph = stub.register("", name="g")
    stub.RemoveGraph(v1.RemoveGraphRequest(id=graph))
    stub.put("y", [1])


def test_calls_past_the_rate_are_refused_but_a_cancel_is_not(tenant):
    stub = tenant("rate")
    job = stub.submit(WAIT, detached=True).id
    name, limit, use = quota(error(stub.status))
    assert (name, limit) == ("request_rate", 0.001) and use > limit
    assert stub.CancelJob(v1.CancelJobRequest(id=job)).state == v1.CANCELLED


def test_each_request_of_a_stream_counts_towards_the_rate(tenant):
    stub = tenant("stream")
    requests = [v1.RunRequest(graph_id=stub.register(""))] * 1000
    ends = [e.finished for e in Outcome(stub.Run(iter(requests))).events if e.HasField("finished")]
    assert len(ends) == 1000 and v1.SUCCEEDED in {end.state for end in ends}
    assert {end.error.quota for end in ends if end.state == v1.REFUSED} == {"request_rate"}


def test_a_compilation_past_its_time_is_ended(tenant):
    name, limit, use = quota(error(tenant("compile").register, KERNEL % ""))
    assert (name, limit) == ("compile_time", 0.001) and use >= limit


def test_saved_data_counts_towards_the_disk_and_a_second_save_replaces_the_first(tenant):
    stub = tenant("disk")
    value = np.zeros(600_000, "u1")
    a = v1.DataHandle(id=stub.put("a", value).id)
    for _ in range(2):
        stub.SaveData(v1.SaveDataRequest(data=a))
    assert 600_000 < stub.status().tenants[0].quotas[0].use < 601_000
    assert quota(error(stub.put, "b", value))[:2] == ("disk", 1 << 20)
    stub.FreeData(v1.FreeDataRequest(data=a))
    b = v1.DataHandle(id=stub.put("b", value).id)
    assert stub.SaveData(v1.SaveDataRequest(data=b)).saved
    big = 'data {name: "x" layout {dtype: U8 shape: 2000000} fill {integer: 1}} outputs: "x"'
    assert quota(stub.submit(big, detached=True).error)[0] == "disk"


def test_compiled_kernels_count_towards_the_disk_and_refused_ones_are_not_kept(tenant):
    stub = tenant("kernels")
    assert quota(error(stub.register, KERNEL % ""))[:2] == ("disk", 1000)
    assert stub.status().tenants[0].quotas[0].use == 0


def test_native_code_needs_the_privilege(tenant):
    stub = tenant("plain")
    on_host = KERNEL % 'place: "host"'
    library = v1.Module(library=b"\x7fELF")
    assert error(stub.register, on_host).task == "t"
    for call, request in [
        (stub.submit, on_host),
        (stub.register, f"tasks {{graph {{graph {{{on_host}}}}}}}"),
        (stub.register, 'modules {library: "x"} tasks {capture {function: "f"}}'),
        (stub.register, v1.Graph(modules=[library])),
        (stub.AddModule, v1.AddModuleRequest(module=library)),
    ]:
        refused = error(call, request)
        assert refused.code == grpc.StatusCode.PERMISSION_DENIED.value[0], refused.message
        assert "native_code" in refused.message
    assert tenant("native").submit(on_host).ok().outputs["x"] == [7]


def test_a_graph_stops_running_when_its_tenant_loses_the_privilege(start_daemon):
    daemon = start_daemon(config="defaults: {native_code: true}")
    stub = daemon.stub()
    graph = stub.register(KERNEL % 'place: "host"')
    stub.run(graph).ok()
    daemon.write("weftd.yaml", "defaults: {native_code: false}")
    daemon.process.send_signal(signal.SIGHUP)
    eventually(lambda: "config_reloaded" in daemon.log())
    assert "native_code" in stub.run(graph).error.message


def test_a_job_past_its_run_time_is_ended(tenant):
    endless = """data {name: "n" layout {dtype: I64} fill {integer: 0}} outputs: "n"
        tasks {repeat {count: 1000000000000
            tasks {for_each {body: "n += 1;" operands {data {name: "n"} access: UPDATE}}}}}"""
    name, limit, use = quota(tenant("time").submit(endless).error)
    assert (name, limit) == ("run_time", 0.05) and use >= limit


def test_a_tenant_never_gets_another_tenants_compiled_kernels(tenant):
    for name in ("plain", "disk"):
        assert tenant(name).submit(KERNEL % "").ok().stats.kernels_compiled == 1
