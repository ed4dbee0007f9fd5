"""The `weft` command, against real daemons."""

import contextlib
import json
import os
import pty
import signal
import subprocess

import numpy as np
import pytest
from relay import Relay
from support import PATIENCE, Finished, eventually, free_port, program, run_program

SQUARES = """
data: {x: {dtype: i32, shape: [3]}, n: {dtype: i32, fill: 5}}
tasks:
  - {emit: n}
  - {name: squares, for_each: "x(i) = i * i;", over: x, write: [x]}
outputs: [x, n]
"""
HALTING = """
data: {a: {dtype: i32, fill: 1}, b: {dtype: i32, fill: 2}}
tasks: [{emit: a, path: p}, {await: go, path: p}, {emit: b, path: p}]
outputs: [b]
"""
LAB = f"""
admins: {{users: [{os.getuid()}]}}
tenants:
  ada: {{weight: 2, priority: urgent, quotas: {{device_memory: 64MiB, queued_jobs: 5}}}}
  bob: {{}}
"""


def start_weft(daemon, *words, **options):
    return subprocess.Popen(
        [program("weft"), *map(str, words), "--server", daemon.address],
        cwd=daemon.directory,
        **{"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True, **options},
    )


def finish(process):
    stdout, stderr = process.communicate(timeout=PATIENCE)
    return Finished(process.returncode, stdout, stderr)


def submit(daemon, job, *flags):
    return int(daemon.weft("submit", daemon.write("job.yaml", job), *flags).ok().stdout)


def listed(daemon, job_id):
    return next(job for job in daemon.weft("jobs", "--json").ok().lines if job["id"] == job_id)


@pytest.fixture(scope="module")
def lab(start_module_daemon):
    return start_module_daemon(config=LAB)


def test_watching_a_submitted_job_prints_what_running_it_does(cpu_daemon):
    job_id = submit(cpu_daemon, SQUARES)
    watched = cpu_daemon.weft("watch", job_id, "--out", "results").ok()
    assert watched.stdout == cpu_daemon.weft("run", "job.yaml").ok().stdout
    assert watched.stdout == "emit n = 5\nx: i32[3] = [0, 1, 4]\nn = 5\n"
    assert np.load(cpu_daemon.directory / "results/x.npy").tolist() == [0, 1, 4]


def test_a_submitted_job_takes_a_large_file_along(cpu_daemon):
    np.save(cpu_daemon.directory / "big.npy", np.arange(100_000))
    job = """
        data: {x: {file: big.npy}, last: {dtype: i64, shape: [1]}}
        tasks: [{await: big, path: p}, {copy: "x[99999:100000]", to: last, path: p}]
        outputs: [last]"""
    job_id = submit(cpu_daemon, job)
    cpu_daemon.weft("signal", "big").ok()
    assert cpu_daemon.weft("watch", job_id, "--json").outputs == {"last": [99999]}


def test_a_waiting_job_is_listed_with_its_reason_and_can_be_cancelled(cpu_daemon):
    job_id = submit(cpu_daemon, "tasks: [{await: never}]", "--name", "night\x1b[2Jshift")
    eventually(lambda: "never" in listed(cpu_daemon, job_id)["waits_for"])
    row = cpu_daemon.weft("jobs").ok().stdout.splitlines()[-1]
    assert row.split()[:2] == [str(job_id), "waiting"]
    assert "night [2Jshift" in row

    assert cpu_daemon.weft("cancel", job_id).ok().stdout == f"job {job_id} cancelled\n"
    assert listed(cpu_daemon, job_id)["state"] == "cancelled"
    assert cpu_daemon.weft("watch", job_id).code == 1


def test_interrupting_a_watch_leaves_its_job_running(cpu_daemon):
    job_id = submit(cpu_daemon, HALTING)
    watch = start_weft(cpu_daemon, "watch", job_id)
    assert watch.stdout.readline() == "emit a = 1\n"
    watch.send_signal(signal.SIGINT)
    assert "goes on" in finish(watch).stderr
    cpu_daemon.weft("signal", "go").ok()
    assert cpu_daemon.weft("watch", job_id, "--json").outputs == {"b": 2}


def test_a_watch_resumes_over_a_broken_connection_with_no_event_twice(cpu_daemon):
    job_id = submit(cpu_daemon, HALTING)
    with contextlib.closing(Relay(cpu_daemon)) as relay:
        watch = start_weft(relay, "watch", job_id, env={**os.environ, "WEFT_TRANSPORT": "grpc"})
        assert watch.stdout.readline() == "emit a = 1\n"
        relay.cut()
        assert "waiting for it" in watch.stderr.readline()
        cpu_daemon.weft("signal", "go").ok()
        assert finish(watch).ok().stdout == "emit b = 2\nb = 2\n"


def test_a_watch_gives_up_on_a_daemon_that_stays_away(start_daemon):
    daemon = start_daemon()
    watch = start_weft(daemon, "watch", submit(daemon, HALTING), "--reconnect", "0.3")
    watch.stdout.readline()
    daemon.kill()
    assert finish(watch).code == 3


def test_a_key_starts_one_job_however_often_it_is_submitted(cpu_daemon):
    first = submit(cpu_daemon, SQUARES, "--key", "tuesday")
    assert submit(cpu_daemon, SQUARES, "--key", "tuesday") == first
    assert submit(cpu_daemon, SQUARES, "--key", "wednesday") != first


def test_an_atomic_job_that_fails_leaves_stored_data_as_it_was(cpu_daemon):
    cpu_daemon.stub().put("kept", np.int32(1))
    job = """
        data: {kept: {stored: kept}, more: {dtype: bool, fill: true}}
        tasks: [{while: more, limit: 2, tasks: [{fill: kept, value: 9}]}]"""
    assert cpu_daemon.run_job(job, "--atomic").code == 1
    assert cpu_daemon.stub().get("kept") == 1
    assert cpu_daemon.run_job(job).code == 1
    assert cpu_daemon.weft("data", "get", "kept", "kept.npy").code == 2


def test_saved_data_outlasts_a_killed_daemon(start_daemon, tmp_path):
    daemon = start_daemon(state_dir=tmp_path / "state")
    np.save(daemon.directory / "w.npy", np.arange(4))
    assert daemon.weft("data", "put", "w", "w.npy", "--json").ok().last["shape"] == [4]
    assert daemon.weft("data", "save", "w", "--json").ok().last["saved"]
    daemon.kill()
    daemon.start()
    assert daemon.weft("data", "get", "w", "back.npy", "--json").ok().last["bytes"] == 32
    assert np.load(daemon.directory / "back.npy").tolist() == [0, 1, 2, 3]


def test_validate_compiles_and_runs_nothing(cpu_daemon):
    cpu_daemon.stub().put("untouched", np.int32(1))
    good = cpu_daemon.write(
        "good.yaml", "data: {x: {stored: untouched}}\ntasks: [{fill: x, value: 2}]"
    )
    assert cpu_daemon.weft("validate", good, "--json").ok().last["state"] == "valid"
    assert cpu_daemon.stub().get("untouched") == 1

    bad = cpu_daemon.write("bad.yaml", "tasks:\n  - {for_each: 'oops;'}")
    refused = cpu_daemon.weft("validate", "bad.yaml")
    assert (refused.code, "bad.yaml:2" in refused.stderr) == (2, True)
    nowhere = {"WEFT_SERVER": f"unix:{cpu_daemon.directory}/none.sock"}
    assert (
        not run_program("weft", "validate", bad, "--offline", "--json", env=nowhere)
        .ok()
        .last["compiled"]
    )


def test_explain_names_the_tasks_in_each_format(cpu_daemon):
    job = cpu_daemon.write("job.yaml", SQUARES)
    assert "squares" in cpu_daemon.weft("explain", job).ok().stdout
    assert cpu_daemon.weft("explain", job, "--format", "dot").ok().stdout.startswith("digraph")
    assert cpu_daemon.weft("explain", job, "--out", "plan.SVG").ok().stdout == ""
    assert "<svg" in (cpu_daemon.directory / "plan.SVG").read_text()


def test_a_trace_has_each_task_and_no_two_spans_of_a_row_overlap(daemon):
    job = """
        data: {x: {dtype: i32, shape: [3]}, y: {like: x}}
        tasks:
          - {name: 'a "b"', for_each: "x(i) = i * i;", over: x, write: [x]}
          - {name: moved, copy: x, to: y}
        outputs: [y]"""
    daemon.run_job(job, "--trace", "trace.json").ok()
    events = json.loads((daemon.directory / "trace.json").read_text())["traceEvents"]
    processes = {e["pid"]: e["args"]["name"] for e in events if e["name"] == "process_name"}
    spans = sorted((e for e in events if e["ph"] == "X"), key=lambda e: (e["tid"], e["ts"]))
    assert {(processes[e["pid"]], e["name"]) for e in spans} >= {
        ("device:0", 'a "b"'),
        ("critical path", 'a "b"'),
    }
    for one, following in zip(spans, spans[1:], strict=False):
        assert one["tid"] != following["tid"] or one["ts"] + one["dur"] <= following["ts"] + 1e-6


def test_what_a_kernel_prints_is_shown_and_stays_within_json(daemon):
    job = daemon.write("job.yaml", r"""tasks: [{for_each: 'printf("say \"%d\"\nend", 7);'}]""")
    assert daemon.weft("run", job).ok().stdout == 'say "7"\nend\n'
    assert "".join(line.get("printed", "") for line in daemon.run_job(job).lines) == 'say "7"\nend'


def test_a_token_lets_its_tenant_in_until_it_is_revoked(lab):
    secret = (
        lab.weft("token", "create", "ada", "--note", "laptop", "--expires", "30d")
        .ok()
        .stdout.strip()
    )
    assert lab.weft("status", "--json", token=secret).ok().last["tenant"] == "ada"
    (token,) = lab.weft("token", "list", "ada", "--json").ok().lines
    assert token["expires"] - token["created"] == pytest.approx(30 * 86400, abs=2)
    table = lab.weft("token", "list").ok().stdout
    assert "laptop" in table
    assert secret not in table
    assert lab.weft("token", "create", "bob", token=secret).code == 3

    lab.weft("token", "revoke", token["id"]).ok()
    assert lab.weft("status", token=secret).code == 3
    assert lab.weft("run", lab.write("job.yaml", "tasks: []"), token=secret).code == 3


def test_status_and_top_show_tenants_and_quotas(lab):
    secret = lab.weft("token", "create", "--tenant", "ada", "--json").ok().last["secret"]
    lab.run_job("data: {x: {dtype: i8}}\ntasks: [{fill: x, value: 1}]", token=secret).ok()
    rows = [line.split() for line in lab.weft("status").ok().stdout.splitlines()]
    assert ["ada", "2", "urgent"] in [row[:3] for row in rows]
    assert ["ada", "device_memory", "64.0", "MiB"] in [row[:2] + row[-2:] for row in rows]

    samples = lab.weft("top", "--count", 2, "--interval", 0.05, "--json").ok().lines
    assert [sample["busy"]["ada"] for sample in samples] == [0, 0]
    top = start_weft(lab, "top")
    assert top.stdout.readline().startswith("device:0")
    top.send_signal(signal.SIGINT)
    assert finish(top).code == 0


def test_a_loopback_port_is_spoken_to_without_tls(start_daemon):
    address = f"127.0.0.1:{free_port()}"
    daemon = start_daemon("--listen", address, config=LAB)
    secret = daemon.weft("token", "create", "bob").ok().stdout.strip()
    for spelling in (address, f"plain:{address}"):
        assert (
            daemon.weft("status", "--json", "--server", spelling, token=secret).ok().last["tenant"]
            == "bob"
        )
    assert daemon.weft("status", "--server", address).code == 3


def test_doctor_finds_a_sound_daemon_sound(daemon):
    results = {
        (line["check"], line["result"]) for line in daemon.weft("doctor", "--json").ok().lines
    }
    assert {result for result in results if result[0] != "driver"} == {
        (check, "ok") for check in ("socket", "sandbox", "compiler", "libraries")
    }


def test_doctor_says_how_to_mend_each_fault(start_daemon):
    daemon = start_daemon(env={"WEFT_CXX": "no-such-compiler", "WEFT_SANDBOX": "off"})
    run = daemon.weft("doctor", "--json")
    found = {line["check"]: line for line in run.lines[:-1]}
    assert run.code == 1
    assert (found["compiler"]["result"], found["sandbox"]["result"]) == ("failed", "warning")
    assert "set WEFT_CXX" in found["compiler"]["text"]
    daemon.stop()
    run = daemon.weft("doctor")
    assert run.code == 3
    assert "check that weftd is running" in run.stdout


@pytest.mark.parametrize(
    ("words", "advice"),
    [
        ("stauts", 'did you mean "status"?'),
        ("data lst", 'did you mean "list"?'),
        ("run job.yaml --jsn", 'did you mean "--json"?'),
        ("run job.yaml --dedline=3", 'did you mean "--deadline"?'),
        ("data get wieghts w.npy", 'did you mean "weights"?'),
        ("watch -1", "isn't a job's id"),
        ("watch 987654", "987654"),
        ("cancel seven", "isn't a job's id"),
        ("token create --expires 30", "such as 90s"),
        ("explain job.yaml --format png", "text, dot, svg"),
        ("top --interval 0", "above 0"),
        ("run job.yaml --trace missing/trace.json", "can't write"),
    ],
)
def test_a_mistake_is_refused_with_what_to_do(cpu_daemon, words, advice):
    cpu_daemon.stub().put("weights", np.int32(1))
    cpu_daemon.write("job.yaml", "tasks: []")
    run = cpu_daemon.weft(*words.split(), "--json")
    assert run.code == 2
    assert advice in run.last["error"]


@pytest.mark.parametrize(
    ("line", "candidates"),
    [
        ("s", "submit suspend signal status schema"),
        ("data ''", "put get list save restore delete"),
        ("run --json --de", "--deadline --devices --device-memory"),
        ("explain job.yaml --format ''", "text dot svg"),
        ("data get com", "completed"),
        ("data get completed ''", ""),
    ],
)
def test_bash_completes_commands_flags_and_the_daemons_names(cpu_daemon, line, candidates):
    cpu_daemon.stub().put("completed", np.int32(1))
    script = f"""
        source <({program("weft")} completion bash)
        COMP_WORDS=({program("weft")} {line}); COMP_CWORD=$((${{#COMP_WORDS[@]}} - 1))
        _weft; echo "${{COMPREPLY[@]}}"
    """
    env = {**os.environ, "WEFT_SERVER": cpu_daemon.address}
    assert (
        subprocess.check_output(["bash", "-c", script], env=env, text=True).split()
        == candidates.split()
    )


def test_a_terminal_is_told_what_a_job_waits_for_and_is_left_clean(cpu_daemon):
    ours, theirs = pty.openpty()
    job = cpu_daemon.write("job.yaml", "tasks: [{await: shown}]")
    run = start_weft(cpu_daemon, "run", job, stderr=theirs, env={**os.environ, "TERM": "xterm"})
    shown = b""
    while b"shown" not in shown:
        shown += os.read(ours, 4096)
    cpu_daemon.weft("signal", "shown").ok()
    assert finish(run).code == 0
    os.write(theirs, b"$")
    while not shown.endswith(b"$"):
        shown += os.read(ours, 4096)
    assert shown.endswith(b"\r\x1b[K$")
    os.close(ours)
    os.close(theirs)


def test_the_command_and_the_daemon_tell_one_version(cpu_daemon):
    version = cpu_daemon.stub().status().version
    assert cpu_daemon.weft("--version").ok().stdout == version + "\n"
