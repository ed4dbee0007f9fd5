"""An admin's day: other tenants' jobs, logs, usage and its quota, and draining."""

import csv
import datetime
import io
import os
import re
import signal
import sqlite3
import subprocess
from contextlib import closing

import grpc
import pytest
from sharing_test import churn, job, repeat
from support import PATIENCE, Outcome, eventually, program, refusal

from weft import v1

CONFIG = f"""
    admins: {{users: [{os.getuid()}]}}
    tenants: {{ada: {{}}, bob: {{}}, idle: {{}}, capped: {{quotas: {{device_time: 1s/week}}}}}}
"""
ENDLESS = job(repeat(2**62, churn()))
SPEAKS = """
    data: {x: {dtype: i32, shape: [2], fill: 0}, at: {dtype: i32, fill: %d}}
    tasks:
      - {name: speak, for_each: 'printf("step \\x1b[2J%%d\\n", 7);'}
      - {name: reach, for_each: 'x(at) = 1;'}
"""


class Site:
    def __init__(self, daemon):
        self.daemon, self._tokens = daemon, {}

    def token(self, tenant):
        if tenant not in self._tokens:
            made = self.daemon.stub().CreateToken(v1.CreateTokenRequest(tenant=tenant))
            self._tokens[tenant] = made.secret
        return self._tokens[tenant]

    def stub(self, tenant):
        return self.daemon.stub(self.token(tenant))

    def weft(self, tenant, *words):
        return self.daemon.weft(*words, token=self.token(tenant))

    def start(self, tenant, content=ENDLESS, state=v1.RUNNING, **options):
        stub = self.stub(tenant)
        job_id = stub.submit(content, detached=True, **options).id
        eventually(lambda: stub.job(job_id).state == state)
        return job_id

    def usage(self, *words):
        rows = csv.DictReader(io.StringIO(self.daemon.weft("usage", "--csv", *words).ok().stdout))
        return list(rows)

    def seconds(self, tenant):
        return sum(float(row["device_seconds"]) for row in self.usage("--tenant", tenant))


@pytest.fixture
def site(start_daemon, tmp_path):
    return Site(start_daemon(config=CONFIG, state_dir=tmp_path / "state"))


def test_an_admin_lists_and_cancels_any_tenants_jobs(site):
    ids = {tenant: site.start(tenant, name=f"of-{tenant}") for tenant in ("ada", "bob")}
    admin = site.daemon.weft
    listed = admin("jobs", "--all", "--json").ok().lines
    assert [(row["tenant"], row["name"]) for row in listed] == [
        ("ada", "of-ada"),
        ("bob", "of-bob"),
    ]
    assert re.search(r"^TENANT +ID.*\nada .* running .* of-ada", admin("jobs", "--all").ok().stdout)
    assert [row["name"] for row in admin("jobs", "--tenant", "bob", "--json").lines] == ["of-bob"]
    assert admin("jobs", "--json").ok().lines == admin("jobs", "--tenant=idle", "--json").ok().lines
    assert re.search(r"jobs +2 running, 0 queued", admin("status").ok().stdout)

    assert admin("cancel", "--tenant", "ada", ids["ada"]).ok().stdout.endswith(" cancelled\n")
    assert "cancelled by an admin" in site.stub("ada").job(ids["ada"]).error.message
    assert site.stub("bob").job(ids["bob"]).state == v1.RUNNING
    assert re.search(r"event=cancel_by_admin tenant=ada job=\d+ by=", site.daemon.log())
    assert "misspelt" in admin("jobs", "--tenant", "misspelt").stderr


def test_nobody_else_sees_or_changes_another_tenants_jobs(site):
    job_id, bob = site.start("ada"), site.stub("bob")
    for call, request in [
        (bob.ListJobs, v1.ListJobsRequest(tenant="ada")),
        (bob.ListJobs, v1.ListJobsRequest(tenant="nobody")),
        (bob.GetJob, v1.GetJobRequest(tenant="ada", id=job_id)),
        (bob.GetJobLog, v1.GetJobLogRequest(tenant="ada", id=job_id)),
        (bob.CancelJob, v1.CancelJobRequest(tenant="ada", id=job_id)),
        (bob.ListUsage, v1.ListUsageRequest(tenant="ada")),
        (bob.Drain, v1.DrainRequest()),
    ]:
        assert refusal(call, request).code() == grpc.StatusCode.PERMISSION_DENIED
    eventually(lambda: site.seconds("ada") > 0)
    assert site.weft("bob", "jobs", "--all", "--json").ok().lines == []
    assert site.weft("bob", "usage", "--json").ok().lines == []
    assert site.stub("ada").job(job_id).state == v1.RUNNING


@pytest.mark.parametrize("command", ["run", "submit"])
def test_logs_show_what_a_finished_job_printed_and_its_error(site, command):
    site.weft("ada", command, site.daemon.write("speaks.yaml", SPEAKS % 5))
    (ended,) = eventually(
        lambda: [
            one for one in site.stub("ada").ListJobs(v1.ListJobsRequest()).jobs if one.finished
        ]
    )

    def check():
        own = site.weft("ada", "logs", ended.id).ok().stdout
        assert own.startswith(f"step \x1b[2J7\njob {ended.id} failed: ") and '"reach"' in own
        seen = site.daemon.weft("logs", "--tenant", "ada", ended.id).ok().stdout
        assert seen == own.replace("\x1b", " ")
        log = site.weft("ada", "logs", ended.id, "--json").ok().last
        assert (log["printed"], log["cut"], log["job"]["state"]) == (own[:11], False, "failed")

    check()
    if command == "submit":
        assert site.daemon.stop() == 0
        site.daemon.start()
        check()


def test_logs_say_when_text_is_no_longer_kept(site):
    stub = site.stub("ada")
    speak = {"for_each": {"body": 'for (int k = 0; k < 30000; ++k) printf("line %d\\n", k);'}}
    long = stub.submit({"tasks": [speak]}).ok().id
    log = stub.GetJobLog(v1.GetJobLogRequest(id=long))
    assert log.cut and log.printed.endswith(b"line 29999\n") and len(log.printed) >= 64 << 10
    graph = stub.register({"tasks": [{"for_each": {"body": 'printf("hello");'}}]})
    last = [stub.run(graph).ok().id for _ in range(64)][-1]
    assert stub.GetJobLog(v1.GetJobLogRequest(id=last)).printed == b"hello"
    gone = site.weft("ada", "logs", long).ok()
    assert gone.stdout == f"job {long} succeeded\n" and "no longer kept" in gone.stderr


def test_usage_is_by_tenant_device_and_job_and_outlasts_the_daemon(site):
    long = site.start("ada", name="=SUM(1,2)")
    eventually(lambda: site.seconds("ada") > 0.3)
    site.stub("ada").CancelJob(v1.CancelJobRequest(id=long))
    bob = site.stub("bob")
    graph = bob.register(job(churn()))
    for _ in range(5):
        bob.run(graph, name="short").ok()
    shown = {one.name: one.device_seconds for one in site.daemon.stub().status().tenants}

    rows = site.usage("--by", "day,device,job")
    today = datetime.datetime.now(datetime.UTC).date()
    assert {row["day"] for row in rows} <= {str(today), str(today - datetime.timedelta(1))}
    rows = site.usage("--by", "device,job")
    assert [list(row.values())[:-1] for row in rows if row["job_name"]] == [
        ["ada", "device:0", str(long), "'=SUM(1,2)", "1"],
        ["bob", "device:0", "", "short", "5"],
    ]
    for tenant in ("ada", "bob"):
        assert site.seconds(tenant) == pytest.approx(shown[tenant], abs=1e-3)
    assert re.match(r"TENANT +JOBS +DEVICE TIME\nada +1 ", site.daemon.weft("usage").ok().stdout)

    assert site.daemon.stop() == 0
    site.daemon.start()
    assert site.usage("--by", "device,job") == rows
    assert site.usage("--since", today + datetime.timedelta(2)) == []
    assert site.usage("--until", "2020-01") == []
    assert len(site.usage("--since", "2020-01-01")) == 2
    for bad in (["--since", "monday"], ["--by", "colour"], ["--csv", "--json"]):
        assert site.daemon.weft("usage", *bad).code == 2


def test_a_quota_of_device_time_ends_jobs_refuses_new_ones_and_lapses(site, tmp_path):
    outcome = site.stub("capped").submit(ENDLESS)
    assert (outcome.error.quota, outcome.error.limit) == ("device_time", 1)
    assert site.seconds("capped") >= 1
    assert re.search(r"capped +device_time .* 1(\.0)? s", site.weft("capped", "status").ok().stdout)
    assert site.stub("ada").submit(job(churn())).ok()

    for hours, is_refused in [(0, True), (6 * 24, True), (24, False)]:
        assert site.daemon.stop() == 0
        with closing(sqlite3.connect(tmp_path / "state/usage.db")) as database, database:
            database.execute("UPDATE usage SET hour = hour - ?", [hours])
        site.daemon.start()
        assert (site.stub("capped").submit(job(churn())).state == "REFUSED") == is_refused


def test_a_damaged_usage_file_is_reported_and_left_alone(site, tmp_path):
    assert site.daemon.stop() == 0
    (tmp_path / "state/usage.db").write_bytes(b"not a database" * 100)
    site.daemon.start()
    site.stub("ada").submit(job(churn())).ok()
    assert site.seconds("ada") > 0 and "event=usage_not_stored" in site.daemon.log()
    assert site.daemon.stop() == 0
    assert (tmp_path / "state/usage.db").read_bytes() == b"not a database" * 100


@pytest.mark.parametrize("text", ["200h", "200h/year", "0h/week", "/week"])
def test_a_bad_quota_of_device_time_is_refused(start_daemon, text):
    with pytest.raises(RuntimeError, match="200h/week"):
        start_daemon(config=f"defaults: {{quotas: {{device_time: {text}}}}}")


def test_a_drain_refuses_new_jobs_and_waits_for_the_running_ones(site):
    running = site.start("ada")
    parked = site.start("bob", 'tasks {await: "go"}', v1.WAITING)
    stub = site.stub("bob")
    words = [program("weft"), "drain", "--server", site.daemon.address]
    with subprocess.Popen(words, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as drain:
        try:
            eventually(lambda: stub.status().draining and not stub.is_serving())
            assert "weft drain --undo" in Outcome(stub.start(job(churn()))).error.message
            assert drain.poll() is None
            site.stub("ada").CancelJob(v1.CancelJobRequest(id=running))
            printed, notes = drain.communicate(timeout=PATIENCE)
        finally:
            drain.send_signal(signal.SIGKILL)
    assert (drain.returncode, printed) == (0, b"no job is running\n") and b"those: 1" in notes

    stub.Signal(v1.SignalRequest(event="go"))
    stub.watch(parked).ok()
    site.daemon.weft("drain", "--undo").ok()
    stub.submit(job(churn())).ok()
    eventually(stub.is_serving)
