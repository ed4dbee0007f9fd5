"""The status page and the metrics."""

import base64
import contextlib
import html
import http.client
import json
import os
import re
import shutil
import socket
import ssl
import subprocess
import time
from pathlib import Path

import pytest
from support import PATIENCE, ROOT, certificate, eventually, free_port

from weft import v1

MARKUP = (
    "<img src=x onerror=\"document.title='hit'\"></text></svg><script>document.title='hit'</script>"
)

CONFIG = """
    admins: {{users: [{uid}], tenants: [monitoring]}}
    defaults: {{quotas: {{handles: 100}}}}
    tenants: {{monitoring: {{}}, imaging: {{weight: 4}}, solvers: {{}}, slow: {{quotas: {{request_rate: 1}}}}}}
    web: {{listen: "{host}:{port}"}}
"""  # noqa: E501

JOB = {
    "data": {"x": {"dtype": "i32", "shape": [1000]}, "y": {"like": "x"}, "z": {"like": "x"}},
    "tasks": [
        {"name": MARKUP, "fill": "x", "value": 1},
        {"name": "left", "copy": "x", "to": "y"},
        {"name": "right", "copy": "x", "to": "z"},
    ],
    "outputs": ["y", "z"],
}


def config(port, host="127.0.0.1"):
    return CONFIG.format(uid=os.getuid(), host=host, port=port)


class Site:
    def __init__(self, start):
        self.port = free_port()
        self.daemon = start(config=config(self.port))
        self.tokens = {
            name: self.token(name).secret for name in ("monitoring", "imaging", "solvers")
        }
        imaging = self.daemon.stub(self.tokens["imaging"])
        job = self.daemon.write("job.json", json.dumps(JOB))
        self.daemon.run_job(job, "--trace", "trace.json", token=self.tokens["imaging"]).ok()
        [done] = imaging.ListJobs(v1.ListJobsRequest()).jobs
        self.traced = done.id
        waiting = imaging.submit('tasks {await: "go"}', detached=True, name=MARKUP)
        eventually(lambda: imaging.job(waiting.id).state == v1.WAITING)
        self.daemon.stub(self.tokens["solvers"]).put("weights", [1.0, 2.0])

    def token(self, tenant):
        return self.daemon.stub().CreateToken(v1.CreateTokenRequest(tenant=tenant))

    def request(self, path, authorization=None, method="GET"):
        connection = http.client.HTTPConnection("127.0.0.1", self.port, timeout=60)
        headers = {"Authorization": authorization} if authorization else {}
        connection.request(method, path, headers=headers)
        response = connection.getresponse()
        return response.status, response.read().decode()

    def get(self, path, tenant):
        status, body = self.request(path, f"Bearer {self.tokens[tenant]}")
        assert status == 200, body
        return body

    def browse(self, path, tenant, profile):
        """The page's DOM, once Chromium has loaded it. WEFT_SCREENSHOTS names where pictures go."""
        if not shutil.which("chromium"):
            pytest.skip("needs chromium")
        pictures = Path(os.environ.get("WEFT_SCREENSHOTS", profile))
        picture = pictures / f"{tenant}{path.replace('/', '-')}.png"
        flags = [
            "--headless", "--no-sandbox", "--disable-gpu", "--no-proxy-server", "--dump-dom",
            "--disable-background-networking", "--disable-component-update", "--no-first-run",
            "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
            f"--user-data-dir={profile}", f"--screenshot={picture}", "--window-size=1200,900",
        ]  # fmt: skip
        url = f"http://me:{self.tokens[tenant]}@127.0.0.1:{self.port}{path}"
        done = subprocess.run(["chromium", *flags, url], capture_output=True, text=True, check=True)
        return done.stdout


@pytest.fixture(scope="module")
def site(start_module_daemon):
    return Site(start_module_daemon)


def samples(text):
    lines = (line.rpartition(" ") for line in text.splitlines() if not line.startswith("#"))
    return {name: float(value) for name, _, value in lines}


@pytest.mark.parametrize("path", ["/", "/metrics", "/jobs/1"])
def test_nothing_is_shown_without_a_token_in_force(site, path):
    revoked = site.token("imaging")
    assert site.request("/", f"Bearer {revoked.secret}")[0] == 200
    site.daemon.stub().RevokeToken(v1.RevokeTokenRequest(id=revoked.id))
    for authorization in (None, "Bearer wrong", "Basic !", f"Bearer {revoked.secret}"):
        assert site.request(path, authorization)[0] == 401


def test_a_token_may_come_as_a_password(site):
    pair = base64.b64encode(f"anyone:{site.tokens['imaging']}".encode()).decode()
    assert site.request("/", f"Basic {pair}")[0] == 200


def test_only_a_form_is_posted(site):
    for path, method in [
        ("/", "POST"),
        ("/jobs/1", "POST"),
        ("/jobs/1/cancel/x", "GET"),
        ("/", "PUT"),
    ]:
        assert site.request(path, f"Bearer {site.tokens['imaging']}", method)[0] == 405


@pytest.mark.parametrize("caller", ["solvers", "monitoring"])
def test_a_job_is_cancelled_only_by_the_form_that_its_tenant_or_an_admin_was_given(
    start_daemon, caller
):
    site = Site(start_daemon)
    stub = site.daemon.stub(site.tokens["solvers"])
    job = stub.submit('tasks {await: "never"}', detached=True, name="doomed").id
    action = "/" + re.search(r'doomed.*?action="(.*?)"', site.get("/", caller))[1]
    key = re.search(r'action=".*?/cancel/(\w+)"', site.get("/", "imaging"))[1]

    def post(path, tenant):
        return site.request(path, f"Bearer {site.tokens[tenant]}", "POST")[0]

    assert post(action.rpartition("/")[0] + "/forged", caller) == 403
    assert post(f"/tenants/solvers/jobs/{job}/cancel/{key}", "imaging") == 403
    assert not stub.job(job).finished
    assert post(action, caller) == 303
    eventually(lambda: stub.job(job).state == v1.CANCELLED)


def test_requests_count_towards_the_rate(site):
    secret = site.token("slow").secret
    eventually(lambda: site.request("/metrics", f"Bearer {secret}")[0] == 429)


def test_a_tenant_sees_only_itself_and_an_admin_sees_all(site):
    for path in ("/", "/metrics"):
        assert "imaging" not in site.get(path, "solvers")
        assert "imaging" in site.get(path, "monitoring")
    assert "onerror" not in site.get("/", "solvers")
    assert "&lt;img src=x onerror" in site.get("/", "monitoring")
    for tenant in ("solvers", "monitoring"):
        assert site.request(f"/jobs/{site.traced}", f"Bearer {site.tokens[tenant]}")[0] == 404
    page = f"/tenants/imaging/jobs/{site.traced}"
    assert site.request(page, f"Bearer {site.tokens['solvers']}")[0] == 403
    assert 'href="../../../"' in site.get(page, "monitoring")


def test_metrics_count_what_tenants_did(site):
    def counted():  # A tenant that is slow to answer is shown as it last was.
        found = samples(site.get("/metrics", "monitoring"))
        waiting = found['weft_jobs{tenant="imaging",state="running"}']
        return waiting and found['weft_quota_use{tenant="solvers",quota="handles"}'] and found

    metrics = eventually(counted)
    assert metrics['weft_jobs_finished_total{tenant="imaging",state="succeeded"}'] == 1
    assert metrics['weft_jobs_finished_total{tenant="solvers",state="succeeded"}'] == 0
    assert metrics['weft_jobs{tenant="imaging",state="running"}'] == 1
    assert metrics['weft_tenant_memory_bytes{tenant="solvers",kind="host"}'] >= 16
    assert metrics['weft_quota_limit{tenant="solvers",quota="handles"}'] == 100
    assert metrics['weft_quota_use{tenant="solvers",quota="handles"}'] == 1
    assert metrics['weft_device_seconds_total{tenant="imaging"}'] > 0
    assert metrics['weft_device_healthy{place="device:0"}'] == 1


def test_promtool_accepts_the_metrics(site):
    if not shutil.which("promtool"):
        pytest.skip("needs promtool")
    text = site.get("/metrics", "monitoring")
    subprocess.run(["promtool", "check", "metrics"], input=text, text=True, check=True)


def test_alerts_dashboard_and_docs_name_the_metrics_that_exist(site):
    served = set(re.findall(r"^weft_\w+", site.get("/metrics", "monitoring"), re.MULTILINE))

    def named(path):
        return set(re.findall(r"\bweft_\w+", (ROOT / path).read_text()))

    assert named("docs/admins/monitoring.md") == served
    assert set() < named("deploy/monitoring/alerts.yaml") <= served
    assert set() < named("deploy/monitoring/dashboard.json") <= served


def test_in_a_browser_markup_in_names_stays_text(site, tmp_path):
    overview = site.browse("/", "imaging", tmp_path)
    job = site.browse(f"/jobs/{site.traced}", "imaging", tmp_path)
    assert "<title>Weft</title>" in overview
    assert f"<title>Job {site.traced}</title>" in job
    for dom in (overview, job):
        assert "<img" not in dom
        assert "<script" not in dom
        assert html.escape(MARKUP, quote=False) in dom
    assert "<svg" in job
    assert 'class="critical"' in job


def test_an_admin_sees_every_tenant_in_a_browser(site, tmp_path):
    dom = site.browse("/", "monitoring", tmp_path)
    assert all(f"<td>{name}</td>" in dom for name in site.tokens)


def test_plain_http_is_refused_off_loopback(start_daemon):
    with pytest.raises(RuntimeError, match="in the clear"):
        start_daemon(config=config(free_port(), host="0.0.0.0"))


def test_with_tls_it_serves_https(start_daemon, tmp_path):
    port = free_port()
    ca, _ = certificate(tmp_path, "ca")
    chain, key = certificate(tmp_path, "server", "ca")
    tls = f"    tls: {{certificate: {chain}, key: {key}}}\n"
    daemon = start_daemon(config=config(port) + tls)
    secret = daemon.stub().CreateToken(v1.CreateTokenRequest(tenant="imaging")).secret
    context = ssl.create_default_context(cafile=ca)
    connection = http.client.HTTPSConnection("127.0.0.1", port, context=context)
    connection.request("GET", "/metrics", headers={"Authorization": f"Bearer {secret}"})
    assert b"weft_device_healthy" in connection.getresponse().read()


def test_a_renewed_certificate_is_served_without_a_restart(start_daemon, tmp_path):
    port, address = free_port(), f"127.0.0.1:{free_port()}"
    certificate(tmp_path, "old")
    ca, _ = certificate(tmp_path, "new")
    chain, key = certificate(tmp_path, "server", "old")
    tls = f"    tls: {{certificate: {chain}, key: {key}}}\n"
    daemon = start_daemon("--listen", address, config=config(port) + tls)
    certificate(tmp_path, "server", "new")

    def page_is_trusted():
        context = ssl.create_default_context(cafile=ca)
        page = http.client.HTTPSConnection("127.0.0.1", port, context=context)
        with contextlib.closing(page), contextlib.suppress(ssl.SSLCertVerificationError):
            page.connect()
            return True
        time.sleep(0.5)
        return False

    eventually(page_is_trusted)
    health = daemon.stub(address=address, ca=ca).channel.unary_unary("/grpc.health.v1.Health/Check")
    assert health(b"", wait_for_ready=True, timeout=PATIENCE) == b"\x08\x01"


def test_past_its_limits_it_says_which(start_daemon):
    port = free_port()
    start_daemon(config=config(port))

    def answer(request):
        """Read to its end, so that the connection no longer counts."""
        received = b""
        with socket.create_connection(("127.0.0.1", port), timeout=PATIENCE) as connection:
            connection.sendall(request)
            with contextlib.suppress(ConnectionResetError):
                while part := connection.recv(4096):
                    received += part
        return received.decode()

    assert "at most 8192 bytes" in answer(b"GET / HTTP/1.1\r\nA: ".ljust(8200, b"a"))
    with contextlib.ExitStack() as stack:

        def answer_after(idle):
            for _ in range(idle):
                stack.enter_context(socket.create_connection(("127.0.0.1", port)))
            return answer(b"GET / HTTP/1.1\r\n\r\n")

        assert "has 128 connections" in answer_after(128)
        assert answer_after(140) == ""
    eventually(lambda: "401" in answer(b"GET / HTTP/1.1\r\n\r\n"))
