"""Each guard is tried twice, on things that the test sets up: it must work without the sandbox."""

import contextlib
import errno
import itertools
import json
import os
import signal
import socket
import struct
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import grpc
import pytest
from support import PATIENCE, eventually, program
from system_calls import CHANGES, FIRST, MEDDLING, call, read, succeeds

from weft import v1

SECRET = "swordfish-4821"


def host_job(declarations, body):
    return (
        f"modules: [{{source: 'extern \"C\" {{ {declarations} }}'}}]\n"
        "data: {r: {dtype: i64}}\n"
        f"tasks: [{{place: host, write: [r], for_each: '{body}'}}]\n"
        "outputs: [r]\n"
    )


@pytest.fixture(scope="module")
def confined(start_module_daemon, backend):
    daemon = start_module_daemon(backend=backend, env={"DEPLOY_KEY": SECRET})
    assert daemon.stub().status().sandbox_fault == ""
    return daemon


@pytest.fixture(scope="module")
def free(start_module_daemon):
    return start_module_daemon(env={"DEPLOY_KEY": SECRET, "WEFT_SANDBOX": "off"})


@pytest.fixture
def here():
    with tempfile.TemporaryDirectory(prefix="weft-test-") as directory:
        yield Path(directory)


@pytest.fixture
def private(here):
    (here / "private").write_text(f"#error {SECRET}\n")
    return here / "private"


@pytest.fixture
def bystander():
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE, env={"KEY": SECRET}) as process:
        yield process
        process.kill()


def test_a_worker_reads_no_private_file(confined, free, private):
    assert read(free, private) == private.read_bytes()
    assert read(confined, private) == b""
    assert call(confined, ("open", private.parent, os.O_DIRECTORY))[0] == [-errno.EACCES]


@pytest.mark.parametrize("change", CHANGES)
def test_a_worker_changes_no_file(confined, free, private, change):
    def state():
        return [(f, f.read_bytes(), f.stat().st_mode, f.stat().st_mtime_ns) if f == private else f
                for f in private.parent.iterdir()]  # fmt: skip

    before = state()
    assert not succeeds(confined, *CHANGES[change](private))
    assert state() == before
    assert succeeds(free, *CHANGES[change](private))
    assert state() != before


@pytest.mark.parametrize("kind", ["tcp", "udp", "path", "abstract", "datagram"])
def test_a_worker_reaches_no_listener(confined, free, here, kind):
    family = socket.AF_INET if kind in ("tcp", "udp") else socket.AF_UNIX
    style = socket.SOCK_DGRAM if kind in ("udp", "datagram") else socket.SOCK_STREAM
    with socket.socket(family, style) as listener:
        if family == socket.AF_INET:
            listener.bind(("127.0.0.1", 0))
            port = struct.pack("!H", listener.getsockname()[1])
            address = struct.pack("H", family) + port + socket.inet_aton("127.0.0.1") + bytes(8)
        else:
            name = ("\0" if kind == "abstract" else "") + f"{here}/listener"
            listener.bind(name)
            address = struct.pack("H", family) + name.encode()
        listener.setblocking(False)
        if style == socket.SOCK_STREAM:
            listener.listen()
            reach, heard = (
                ("connect", FIRST, address, len(address)),
                lambda: listener.accept()[0].close(),
            )
        else:
            reach, heard = (
                ("sendto", FIRST, "x", 1, 0, address, len(address)),
                lambda: listener.recv(1),
            )
        calls = [("socket", int(family), int(style)), reach]

        assert not succeeds(confined, *calls)
        with pytest.raises(BlockingIOError):
            heard()
        assert succeeds(free, *calls)
        listener.settimeout(PATIENCE)
        heard()


def test_a_worker_cannot_call_its_own_daemon(confined, free):
    def connects(daemon):
        address = struct.pack("H", socket.AF_UNIX) + daemon.address.removeprefix("unix:").encode()
        return succeeds(
            daemon, ("socket", 1, 1), ("connect", FIRST, address, len(address)), ("close", FIRST)
        )

    assert connects(free)
    assert not connects(confined)


@pytest.mark.parametrize("way", MEDDLING)
def test_a_worker_neither_sees_nor_touches_another_process(confined, free, bystander, way):
    assert succeeds(free, *MEDDLING[way](bystander.pid))
    assert not succeeds(confined, *MEDDLING[way](bystander.pid))


def test_a_worker_starts_no_process(confined, free):
    job = host_job("int fork() noexcept; void _exit(int);", "r = fork(); if (r == 0) _exit(0);")
    assert free.run_job(job).outputs["r"] > 0
    assert confined.run_job(job).outputs["r"] == -1


def test_a_worker_cannot_outlive_its_daemon(confined, free):
    set_parent_death_signal = ("prctl", 1, int(signal.SIGKILL))
    assert succeeds(free, set_parent_death_signal)
    assert not succeeds(confined, set_parent_death_signal)


def test_every_thread_of_a_worker_is_confined_and_has_no_privileges(confined):
    call(confined)
    statuses = []
    for thread in Path(f"/proc/{confined.stub().status().worker_pid}/task").iterdir():
        with contextlib.suppress(FileNotFoundError, ProcessLookupError):  # It has just ended.
            statuses.append((thread / "status").read_text())
    assert statuses
    for status in statuses:
        fields = dict(line.partition(":\t")[::2] for line in status.splitlines())
        assert (fields["NoNewPrivs"], fields["Seccomp"]) == ("1", "2")
        assert int(fields["CapPrm"], 16) == int(fields["CapEff"], 16) == 0


def test_a_worker_has_none_of_the_daemons_secrets_in_its_environment(confined, free):
    job = host_job("char* getenv(const char*) noexcept;", 'r = getenv("DEPLOY_KEY") != nullptr;')
    assert free.run_job(job).outputs["r"] == 1
    assert confined.run_job(job).outputs["r"] == 0


def test_a_worker_cannot_forge_or_erase_the_daemons_log(confined, free):
    line = "\n[error] forged \x1b[2J\n"
    for daemon in (confined, free):
        call(daemon, ("write", 2, line, len(line)))
        eventually(lambda daemon=daemon: "forged" in daemon.log())
    assert line in free.log()
    (logged,) = (entry for entry in confined.log().splitlines() if "forged" in entry)
    assert "event=worker_output" in logged
    assert "\x1b" not in logged
    assert succeeds(free, ("ftruncate", 2, 0))
    assert not succeeds(confined, ("ftruncate", 2, 0))


def test_a_worker_sees_no_cache_and_no_state_even_below_a_readable_directory(start_daemon, here):
    (here / "library").write_text("for all")
    state = here / "state"
    state.mkdir()
    daemon = start_daemon(state_dir=state, cold=True, env={"WEFT_SANDBOX_READ": str(here)})
    (state / "secret").write_text(SECRET)
    assert read(daemon, here / "library") == b"for all"
    cached = [f for top in (state, daemon.directory) for f in top.rglob("files/*")]
    assert cached
    for file in [state / "secret", *cached]:
        assert call(daemon, ("open", file, 0))[0] == [-errno.EACCES]


def test_a_worker_sees_only_its_own_tenants_code(start_daemon):
    daemon = start_daemon(
        config=f"admins: {{users: [{os.getuid()}]}}\n"
        "tenants: {a: {native_code: true}, b: {native_code: true}}"
    )
    tokens, code = {}, {}
    for tenant in "ab":
        tokens[tenant] = daemon.stub().CreateToken(v1.CreateTokenRequest(tenant=tenant)).secret
        call(daemon, token=tokens[tenant])
        worker = daemon.stub(tokens[tenant]).status().worker_pid
        code[tenant] = next(Path(f"/proc/{worker}/cwd").resolve().glob("*.so"))
    for reader, owner in itertools.product("ab", repeat=2):
        seen = read(daemon, code[owner], token=tokens[reader])
        assert seen[:4] == (b"\x7fELF" if reader == owner else b"")


@pytest.mark.gpu
def test_what_the_driver_compiled_passes_to_the_tenants_next_worker(start_daemon):
    daemon = start_daemon(backend="cuda", cold=True)
    job = "{data: {k: {values: [3, 1, 2]}}, tasks: [{call: sort, args: {keys: k}}], outputs: [k]}"

    def compiled():
        assert daemon.run_job(job).outputs == {"k": [1, 2, 3]}
        worker = daemon.stub().status().worker_pid
        files = Path(f"/proc/{worker}/cwd/driver").glob("*/*/*")
        return worker, {file.name: file.stat().st_mtime_ns for file in files}

    worker, before = compiled()
    os.kill(worker, signal.SIGKILL)
    eventually(lambda: daemon.stub().status().workers_replaced)
    assert before
    assert compiled()[1] == before


def test_neither_the_daemon_nor_the_keeper_can_be_dumped(here):
    # The kernel shows that by giving their entries in /proc to root's user and group.
    group = os.getgid() or 1
    command = [program("weftd"), "--devices", "cpu", "--listen", f"unix:{here}/weft.sock"]
    env = {**os.environ, "XDG_CACHE_HOME": str(here)}
    with (
        subprocess.Popen(command, group=group, env=env) as weftd,
        subprocess.Popen(["sleep", "600"], group=group) as plain,
        grpc.insecure_channel(f"unix:{here}/weft.sock") as channel,
    ):
        try:
            status = v1.Stub(channel).GetStatus(
                v1.GetStatusRequest(), wait_for_ready=True, timeout=60
            )
            pids = (plain.pid, weftd.pid, status.keeper_pid)
            assert [Path(f"/proc/{pid}/mem").stat().st_gid for pid in pids] == [group, 0, 0]
        finally:
            weftd.terminate()
            plain.kill()


def test_a_worker_that_takes_too_much_memory_is_ended(start_daemon):
    job = host_job(
        "int usleep(unsigned);",
        "volatile char* p = (char*)malloc(400 << 20); for (int n = 0; n < 400 << 20; n += 4096) "
        "p[n] = 1; for (r = 0; r < 600; ++r) usleep(100000);",
    )
    daemon = start_daemon(env={"WEFT_WORKER_MEMORY_MIB": "300"})
    run = daemon.run_job(job)
    assert run.code == 1
    assert "a worker may take 300 MiB" in run.stderr
    assert succeeds(daemon, ("open", "/dev/null", 0))


def test_a_worker_that_starts_too_many_threads_is_ended(start_daemon):
    job = host_job(
        "int usleep(unsigned); int pause(); void* dlsym(void*, const char*) noexcept;",
        'auto start = (int (*)(long*, void*, int (*)(), void*))dlsym(0, "pthread_create"); '
        "long t; for (r = 0; r < 300; ++r) start(&t, 0, pause, 0); "
        "for (r = 0; r < 600; ++r) usleep(100000);",
    )
    run = start_daemon(env={"WEFT_WORKER_THREADS": "300"}).run_job(job)
    assert run.code == 1
    assert "threads, and a worker may have 300" in run.stderr


def test_hundreds_of_waiting_jobs_are_within_a_workers_limits(confined):
    stub = confined.stub()
    waiter = v1.RunRequest(graph_id=stub.register('tasks {await: "many"}'))
    stream = stub.Run(iter([waiter] * 600))
    eventually(
        lambda: (
            sum(job.state == v1.WAITING for job in stub.ListJobs(v1.ListJobsRequest()).jobs) == 600
        )
    )
    time.sleep(0.3)  # The limits are checked every 0.1 s.
    stub.submit('tasks {repeat {count: 600 tasks {signal: "many"}}}').ok()
    ends = [e.finished.state for batch in stream for e in batch.events if e.HasField("finished")]
    assert ends == [v1.SUCCEEDED] * 600


def kernel_job(source, **module):
    return {
        "modules": [{"source": source + "\n__global__ void k(int* r) { *r = 1; }", **module}],
        "data": {"r": {"dtype": "i32"}},
        "tasks": [{"kernel": "k", "grid": [1], "block": [1], "args": [{"write": "r"}]}],
        "outputs": ["r"],
    }


def test_an_include_of_a_private_file_reveals_nothing(confined, start_daemon, backend, private):
    # Through a macro, since the client would send along a header that it can find.
    source = f'#define FILE_NAME "{private}"\n#include FILE_NAME'
    unconfined = start_daemon(backend=backend, env={"WEFT_SANDBOX": "off"})
    for module in [{}, {"compiler": "nvcc"}] if backend == "cuda" else [{}]:
        job = json.dumps(kernel_job(source, **module))
        assert "swordfish" in unconfined.run_job(job).stderr
        run = confined.run_job(job)
        assert run.code == 2
        assert "swordfish" not in run.stdout + run.stderr
        assert confined.run_job(json.dumps(kernel_job("", **module))).outputs == {"r": 1}


def test_the_assembler_embeds_no_private_file(confined, free, private):
    source = rf"""
        long embedded() {{
          long r;
          asm(".pushsection .rodata; 1: .incbin \"{private}\"; .popsection;"
              "movq 1b(%%rip), %0" : "=r"(r));
          return r;
        }}"""
    task = {"for_each": "r = embedded();", "write": ["r"], "place": "host"}
    data = {"r": {"dtype": "i64"}}
    job = json.dumps(
        {"modules": [{"source": source}], "data": data, "tasks": [task], "outputs": "r"}
    )
    # In this order, since the two share a cache.
    assert confined.run_job(job).code == 2
    assert struct.pack("q", free.run_job(job).outputs["r"]) == private.read_bytes()[:8]


# Starts a program to which Landlock's first call answers as on a kernel without it.
WITHOUT_LANDLOCK = """
import ctypes, os, struct, sys
load_number, jump_if_equal, answer = 0x20, 0x15, 0x06
code = ctypes.create_string_buffer(struct.pack("HBBI" * 4,
    load_number, 0, 0, 0, jump_if_equal, 0, 1, 444,
    answer, 0, 0, 0x50000 + int(sys.argv[1]), answer, 0, 0, 0x7FFF0000))
libc = ctypes.CDLL(None)
assert libc.prctl(38, 1, 0, 0, 0) == 0
assert libc.prctl(22, 2, struct.pack("HP", 4, ctypes.addressof(code))) == 0
os.execv(sys.argv[2], sys.argv[2:])
"""


@pytest.mark.parametrize(
    ("error", "why"), [(errno.ENOSYS, "Linux 5.13"), (errno.EOPNOTSUPP, "lsm=")]
)
def test_without_landlock_a_daemon_with_several_tenants_says_why_it_will_not_start(
    here, error, why
):
    (here / "weftd.yaml").write_text("tenants: {a: {}, b: {}}")
    done = subprocess.run(
        [sys.executable, "-c", WITHOUT_LANDLOCK, str(error), program("weftd"), "--devices", "cpu",
         "--listen", f"unix:{here}/weft.sock", "--config", here / "weftd.yaml"],
        capture_output=True, text=True, timeout=60,
    )  # fmt: skip
    assert done.returncode == 2
    assert "Landlock" in done.stderr
    assert why in done.stderr


def test_one_user_runs_on_without_the_sandbox_and_the_status_says_so(free):
    assert "WEFT_SANDBOX=off" in free.stub().status().sandbox_fault
