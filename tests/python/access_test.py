"""Who gets in: uids, tokens, TLS and the config."""

import os
import re
import signal

import pytest
from grpc import StatusCode
from support import (
    PATIENCE,
    ROOT,
    Outcome,
    certificate,
    eventually,
    free_port,
    refusal,
    run_program,
)

from weft import v1

needs_root = pytest.mark.skipif(os.geteuid() != 0, reason="only root can call as other users")

LAB = f"""
admins: {{users: [{os.geteuid()}]}}
tenants:
  red: {{users: [61001], weight: 3, priority: urgent}}
  blue: {{users: [61002], groups: [daemon]}}
  sys: {{}}
"""
WAIT = 'tasks {await: "go"}'


def token_for(admin, tenant="", **fields):
    return admin.CreateToken(v1.CreateTokenRequest(tenant=tenant, **fields))


def as_user(daemon, uid):
    """The kernel records the effective uid of whoever connects."""
    daemon.directory.chmod(0o755)
    stub = daemon.stub()
    os.seteuid(uid)
    try:
        assert stub.is_serving()
    finally:
        os.seteuid(0)
    return stub


def reload(daemon, text):
    """Returns the log's verdict."""
    pattern = r"event=config_re(?:loaded|fused).*"
    before = len(re.findall(pattern, daemon.log()))
    daemon.write("weftd.yaml", text)
    daemon.process.send_signal(signal.SIGHUP)
    return eventually(lambda: re.findall(pattern, daemon.log())[before:])[0]


@pytest.fixture(scope="module")
def lab(start_module_daemon):
    return start_module_daemon(config=LAB)


def test_with_no_config_the_owner_is_the_one_tenant(cpu_daemon):
    status = cpu_daemon.stub().status()
    assert status.admin and not status.keeps_state
    assert [tenant.name for tenant in status.tenants] == [status.tenant]
    assert (cpu_daemon.directory / "weft.sock").stat().st_mode & 0o777 == 0o600
    assert cpu_daemon.stub(token_for(cpu_daemon.stub()).secret).status().tenant == status.tenant
    assert refusal(token_for, cpu_daemon.stub(), "red").code() == StatusCode.NOT_FOUND


@needs_root
def test_local_users_are_known_by_uid_or_group_and_the_rest_get_their_own_tenants(lab):
    stubs = {uid: as_user(lab, uid) for uid in (61001, 61002, 1, 2, 61003)}
    found = {uid: stub.status() for uid, stub in stubs.items()}
    assert [status.tenant for status in found.values()] == [
        "red", "blue", "blue", "bin", "uid-61003",
    ]  # fmt: skip
    assert not any(status.admin for status in found.values())
    (red,) = found[61001].tenants
    assert (red.name, red.weight, red.priority) == ("red", 3, "urgent")
    assert {"red", "blue", "bin"} < {tenant.name for tenant in lab.stub().status().tenants}


@needs_root
def test_an_unlisted_user_does_not_get_a_listed_tenant_of_the_same_name(lab):
    assert refusal(as_user(lab, 3).status).code() == StatusCode.PERMISSION_DENIED


@needs_root
def test_a_reload_moves_users_and_ends_the_calls_of_those_who_lost_their_place(start_daemon):
    daemon = start_daemon(config=LAB)
    stranger, red = as_user(daemon, 61003), as_user(daemon, 61001)
    sessions = [stub.OpenSession(v1.OpenSessionRequest()) for stub in (stranger, red)]
    for session in sessions:
        next(session)
    assert "reloaded" in reload(daemon, LAB.replace("61001", "61003") + "unlisted_users: refuse")
    for session in sessions:
        assert refusal(next, session).code() == StatusCode.PERMISSION_DENIED
    assert stranger.status().tenant == "red"
    assert "belongs to no tenant" in refusal(red.status).details()


def test_another_tenants_ids_and_names_look_as_if_they_did_not_exist(lab):
    red, blue = (lab.stub(token_for(lab.stub(), name).secret) for name in ("red", "blue"))
    session = red.OpenSession(v1.OpenSessionRequest())
    session_id = next(session).id
    data = v1.DataHandle(id=red.put("secret", [1, 2]).id)
    module = red.AddModule(v1.AddModuleRequest(module=v1.Module(source=" "))).id
    graph = red.register(WAIT, name="mine")
    job = red.submit(WAIT, detached=True, idempotency_key="key").id

    for other in (blue, lab.stub()):
        for call, request in [
            (other.InspectData, v1.InspectDataRequest(data=data)),
            (other.FreeData, v1.FreeDataRequest(data=v1.DataHandle(name="secret"))),
            (other.RemoveModule, v1.RemoveModuleRequest(id=module)),
            (other.RemoveGraph, v1.RemoveGraphRequest(id=graph)),
            (other.GetJob, v1.GetJobRequest(id=job)),
            (other.CancelJob, v1.CancelJobRequest(id=job)),
            (other.DeclareData, v1.DeclareDataRequest(session_id=session_id)),
            (other.get, "secret"),
            (other.watch, job),
        ]:
            assert refusal(call, request).code() == StatusCode.NOT_FOUND
        assert other.run(graph).error.code == StatusCode.NOT_FOUND.value[0]
        assert not other.ListData(v1.ListDataRequest()).data
        assert not other.ListGraphs(v1.ListGraphsRequest()).graphs
        assert not other.ListJobs(v1.ListJobsRequest()).jobs
        other.Signal(v1.SignalRequest(event="go"))
        other.submit(WAIT, idempotency_key="key").ok()

    eventually(lambda: red.job(job).state == v1.WAITING)
    red.Signal(v1.SignalRequest(event="go"))
    red.watch(job).ok()


def test_only_an_admin_manages_another_tenants_tokens(lab):
    admin = lab.stub()
    reds, blues = token_for(admin, "red", note="laptop"), token_for(admin, "blue")
    red = lab.stub(reds.secret)
    assert not red.status().admin
    assert refusal(token_for, red, "blue").code() == StatusCode.PERMISSION_DENIED
    asked = refusal(red.ListTokens, v1.ListTokensRequest(tenant="blue"))
    assert asked.code() == StatusCode.PERMISSION_DENIED
    revoked = refusal(red.RevokeToken, v1.RevokeTokenRequest(id=blues.id))
    assert revoked.code() == StatusCode.NOT_FOUND
    own = red.ListTokens(v1.ListTokensRequest()).tokens
    assert {(token.tenant, token.secret) for token in own} == {("red", "")}
    assert (own[-1].id, own[-1].note) == (reds.id, "laptop")
    assert blues.id in {token.id for token in admin.ListTokens(v1.ListTokensRequest()).tokens}
    assert not lab.stub(token_for(admin).secret).status().admin


def test_revoking_a_token_ends_its_calls_and_the_tokens_made_with_it(lab):
    token, other = token_for(lab.stub(), "red"), token_for(lab.stub(), "red")
    stub = lab.stub(token.secret)
    child = lab.stub(token_for(stub).secret)
    session = child.OpenSession(v1.OpenSessionRequest())
    next(session)
    lab.stub().RevokeToken(v1.RevokeTokenRequest(id=token.id))
    assert refusal(next, session).code() == StatusCode.UNAUTHENTICATED
    for gone in (stub, child, lab.stub("weft_wrong")):
        assert refusal(gone.status).code() == StatusCode.UNAUTHENTICATED
    assert lab.stub(other.secret).status().tenant == "red"


def test_a_token_expires_in_the_middle_of_a_call(lab):
    stub = lab.stub(token_for(lab.stub(), "red", lifetime_seconds=1).secret)
    ended = refusal(stub.Await, v1.AwaitRequest(event="never"), timeout=PATIENCE)
    assert ended.code() == StatusCode.UNAUTHENTICATED
    assert refusal(token_for, lab.stub(), lifetime_seconds=-1).code() == StatusCode.INVALID_ARGUMENT


def test_tokens_outlast_a_crash_as_hashes_and_revoked_ones_stay_revoked(start_daemon, tmp_path):
    daemon = start_daemon(config=LAB, state_dir=tmp_path)
    kept, revoked = token_for(daemon.stub(), "red"), token_for(daemon.stub(), "red")
    daemon.stub().RevokeToken(v1.RevokeTokenRequest(id=revoked.id))
    daemon.kill()
    stored = b"".join(path.read_bytes() for path in tmp_path.glob("weft.db*"))
    assert kept.id.encode() in stored
    assert kept.secret.encode() not in stored and kept.secret not in daemon.log()
    daemon.start()
    assert daemon.stub(kept.secret).status().tenant == "red"
    assert refusal(daemon.stub(revoked.secret).status).code() == StatusCode.UNAUTHENTICATED


def test_plain_tcp_needs_a_token_and_a_health_port_serves_nothing_else(start_daemon):
    plain, health = f"127.0.0.1:{free_port()}", f"127.0.0.1:{free_port()}"
    daemon = start_daemon("--listen", plain, "--listen", f"health:{health}")
    secret = token_for(daemon.stub()).secret
    assert refusal(daemon.stub(address=plain).status).code() == StatusCode.UNAUTHENTICATED
    assert daemon.stub(secret, address=plain).status().admin
    assert daemon.stub(address=plain).is_serving() and daemon.stub(address=health).is_serving()
    assert refusal(daemon.stub(secret, address=health).status).code() == StatusCode.UNIMPLEMENTED
    with pytest.raises(RuntimeError, match="the port is taken"):
        start_daemon("--listen", plain)


@pytest.mark.parametrize("host", ["0.0.0.0", "[::]"])
def test_plain_tcp_off_the_loopback_must_be_asked_for_by_name(host, tmp_path):
    refused = run_program("weftd", "--listen", f"{host}:7410")
    assert refused.code == 2 and f"plain:{host}:7410" in refused.stderr
    assert check(tmp_path, f"listen: ['{host}:7410']").code == 2
    check(tmp_path, f"listen: ['plain:{host}:7410']").ok()


def test_tls_admits_a_token_or_a_certificate_that_the_config_names(start_daemon, tmp_path):
    ca, _ = certificate(tmp_path, "ca")
    certificate(tmp_path, "server", "ca")
    address = f"127.0.0.1:{free_port()}"
    files = f"certificate: {tmp_path}/server.crt, key: {tmp_path}/server.key, client_ca: {ca}"
    config = LAB + f"  robot: {{certificates: [arm]}}\nlisten: ['{address}']\ntls: {{{files}}}"
    daemon = start_daemon(config=config)
    secret = token_for(daemon.stub(), "red").secret

    def remote(token=None, **options):
        return daemon.stub(token, address=address, ca=ca, **options)

    assert remote(secret).status().tenant == "red"
    assert remote(certificate=certificate(tmp_path, "arm", "ca")).status().tenant == "robot"
    files = {"WEFT_CA": "ca.crt", "WEFT_CERT": "arm.crt", "WEFT_KEY": "arm.key"}
    command = daemon.weft("status", "--json", "--server", address, env=files, cwd=tmp_path)
    assert command.ok().last["tenant"] == "robot"
    assert refusal(remote().status).code() == StatusCode.UNAUTHENTICATED
    unlisted = remote(certificate=certificate(tmp_path, "leg", "ca"))
    assert refusal(unlisted.status).code() == StatusCode.PERMISSION_DENIED
    self_signed = remote(certificate=certificate(tmp_path, "arm"))
    assert refusal(self_signed.status).code() in (
        StatusCode.UNAVAILABLE,
        StatusCode.UNAUTHENTICATED,
    )
    assert refusal(daemon.stub(secret, address=address).status).code() == StatusCode.UNAVAILABLE
    assert "can't use the tls key" in check(tmp_path, config.replace("server.key", "ca.key")).stderr


def check(directory, text):
    path = directory / "weft.yaml"
    path.write_bytes(text.encode())
    return run_program("weftd", "--config", path, "--check-config")


def test_the_shipped_config_gives_tenants_the_defaults_that_they_leave_out():
    lines = (
        run_program("weftd", "--config", ROOT / "deploy/weft.yaml", "--check-config").ok().stdout
    )
    overnight = lines.splitlines()[-1]
    assert overnight.startswith("overnight: weight=1 priority=low native_code=false")
    assert f"device_memory={20 << 30}" in overnight and "run_time" not in overnight


def test_a_config_as_windows_saves_it_means_the_same(tmp_path):
    text = "tenants:\n  a:\n    priority: low\n    quotas: {disk: 1.5GiB, run_time: 90s}\n"
    typed = text.replace("low", "Low").replace("1.5GiB", "1.5 gib").replace("90s", "90")
    saved = "\ufeff---\r\n" + typed.replace("\n", "\r\n\r\n")
    expected = f"a: weight=1 priority=low native_code=false disk={3 << 29} run_time=1m30s\n"
    assert check(tmp_path, text).stdout == check(tmp_path, saved).stdout == expected


@pytest.mark.parametrize(
    ("text", "problem"),
    [
        ("", "it is empty"),
        ("tenants: [", "not YAML"),
        ("{},", "not YAML"),
        pytest.param("[" * 100000, "nest too deep", id="deep"),
        ("#" * (2 << 20), "at most 1 MiB"),
        ("admins: {}\ntenant: {}", 'weft.yaml:2: the config has no key "tenant"; did you mean'),
        ("tenants: {a: {}, a: {}}", "given twice"),
        ("tenants: {../a: {}}", "can't name a tenant"),
        ("tenants: {a: {users: [x]}, b: {users: [x]}}", 'already among the users of "a"'),
        ("tenants:\n  a:\n    users: x, y", "give a list"),
        ("defaults: {weight: 0}", "weight can't be"),
        ("defaults: {weight: nan}", "weight can't be"),
        ("defaults: {priority: high}", "low or normal or urgent"),
        ("defaults: {quotas: {disk: 16G}}", "such as 512MiB"),
        ("defaults: {quotas: {handles: -1}}", "whole number"),
        ("defaults: {quotas: {run_time: }}", "needs one value"),
        ("admins: {tenants: [a]}", 'no tenant "a"'),
        ("tls: {key: k}", "both a certificate and a key"),
        ("tls: {key: k, certificate: c}", "No such file"),
        ("web: {listen: 80}", "HOST:PORT"),
    ],
    ids=lambda value: value[:24],
)
def test_a_bad_config_is_refused_with_its_cause(tmp_path, text, problem):
    refused = check(tmp_path, text)
    assert refused.code == 2 and problem in refused.stderr


def test_a_reload_applies_a_good_config_and_ignores_a_bad_one(start_daemon):
    daemon = start_daemon(config=LAB)
    red, blue = (daemon.stub(token_for(daemon.stub(), name).secret) for name in ("red", "blue"))
    stream = red.start(WAIT)
    assert blue.status().tenant == "blue"
    assert "much" in reload(daemon, LAB.replace("weight: 3", "weight: much"))
    assert red.status().tenants[0].weight == 3
    assert "reloaded" in reload(daemon, LAB.replace("weight: 3", "weight: 5").replace("blue", "b"))
    assert red.status().tenants[0].weight == 5
    assert refusal(blue.status).code() == StatusCode.PERMISSION_DENIED
    red.Signal(v1.SignalRequest(event="go"))
    Outcome(stream).ok()


def test_several_tenants_are_refused_without_a_sandbox(start_daemon):
    off = {"WEFT_SANDBOX": "off"}
    with pytest.raises(RuntimeError, match="no sandbox to keep them apart"):
        start_daemon(config=LAB, env=off)
    alone = f"unlisted_users: refuse\ntenants:\n  one: {{users: [{os.geteuid()}]}}\n"
    daemon = start_daemon(config=alone, env=off)
    assert daemon.stub().status().sandbox_fault
    assert "no sandbox" in reload(daemon, alone + "  two: {}")


def test_the_log_keeps_a_users_text_on_one_line(start_daemon):
    daemon = start_daemon("--log-level", "debug")
    job = daemon.stub().submit("", name='x"\nlevel=error event=forged').ok()
    line = eventually(lambda: re.search(r".*event=job_finished.*", daemon.log()))[0]
    assert f'job={job.id} name="x\\"\\nlevel=error event=forged" state=SUCCEEDED' in line
