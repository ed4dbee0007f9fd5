"""Real daemons for tests, and short ways to talk to them. The fixtures are in conftest.py."""

import atexit
import json
import os
import signal
import socket
import subprocess
import textwrap
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeVar

import grpc
import numpy as np
from google.protobuf import json_format, text_format
from google.protobuf.message import Message
from numpy.typing import ArrayLike, NDArray

from weft import v1

ROOT = Path(__file__).resolve().parents[2]
PATIENCE = 60.0  # Seconds. Only a broken test waits this long.

T = TypeVar("T")
M = TypeVar("M", bound=Message)
Word = str | int | Path

_DTYPES = {
    v1.BOOL: "?", v1.I8: "i1", v1.I16: "i2", v1.I32: "i4", v1.I64: "i8",
    v1.U8: "u1", v1.U16: "u2", v1.U32: "u4", v1.U64: "u8",
    v1.F16: "f2", v1.F32: "f4", v1.F64: "f8", v1.C64: "c8", v1.C128: "c16",
}  # fmt: skip


def program(name: str) -> Path:
    return Path(os.environ.get("WEFT_PROGRAM_DIR", ROOT / "bazel-bin/programs")).absolute() / name


def eventually(condition: Callable[[], T], timeout: float = PATIENCE) -> T:
    """The first true value that `condition` gives."""
    deadline = time.monotonic() + timeout
    while not (value := condition()):
        assert time.monotonic() < deadline, f"still false after {timeout} s"
        time.sleep(0.02)
    return value


def free_port() -> int:
    """It stays bound, so the kernel gives it to nobody else. A server's SO_REUSEADDR gets past."""
    holder = socket.socket()
    atexit.register(holder.close)
    holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    holder.bind(("127.0.0.1", 0))
    return int(holder.getsockname()[1])


def certificate(directory: Path, name: str, signer: str | None = None) -> tuple[Path, Path]:
    words = f"""openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 2
        -keyout {name}.key -out {name}.crt -subj /CN={name} -addext subjectAltName=IP:127.0.0.1"""
    if signer:
        words += f" -CA {signer}.crt -CAkey {signer}.key -addext basicConstraints=CA:FALSE"
    subprocess.run(words.split(), cwd=directory, check=True, capture_output=True)
    return directory / f"{name}.crt", directory / f"{name}.key"


def is_running(pid: int) -> bool:
    """False for a zombie too."""
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] != "Z"
    except (FileNotFoundError, ProcessLookupError):
        return False


def children(parent: int) -> dict[int, str]:
    """Those that are running, with their programs' names."""
    found = {}
    for pid in filter(str.isdigit, os.listdir("/proc")):
        with suppress(OSError):
            name, _, rest = Path(f"/proc/{pid}/stat").read_text().partition("(")[2].rpartition(")")
            state, its_parent = rest.split()[:2]
            if int(its_parent) == parent and state != "Z":
                found[int(pid)] = name
    return found


def message(kind: type[M], content: str | Mapping[str, Any] | M) -> M:
    """A message from protobuf's text format, or from a dict in its JSON form."""
    if isinstance(content, str):
        return text_format.Parse(content, kind())
    if isinstance(content, Mapping):
        return json_format.ParseDict(dict(content), kind())
    return content


def graph(content: str | Mapping[str, Any] | v1.Graph) -> v1.Graph:
    """For example:

    graph('''data {name: "x" layout {dtype: I32 shape: 3}} outputs: "x"
             tasks {for_each {body: "x(i) = i;" over {end: 3}
                              operands {data {name: "x"} access: WRITE}}}''')
    """
    return message(v1.Graph, content)


def named(name: str) -> v1.DataHandle:
    return v1.DataHandle(name=name)


def layout_of(array: NDArray[Any]) -> v1.Layout:
    dtype = next(code for code, name in _DTYPES.items() if array.dtype == name)
    return v1.Layout(dtype=dtype, shape=array.shape)


def values_of(chunks: Iterable[v1.ValueChunk]) -> list[tuple[str, NDArray[Any]]]:
    """The whole values among `chunks`, with their names."""
    values, parts = [], []
    for chunk in chunks:
        parts.append(chunk.data)
        if chunk.last:
            flat = np.frombuffer(b"".join(parts), _DTYPES[chunk.layout.dtype])
            values.append((chunk.name, flat.reshape(tuple(chunk.layout.shape))))
            parts = []
    return values


def refusal(call: Callable[..., Any], *args: Any, **options: Any) -> Any:
    """The grpc.RpcError that the call must raise."""
    try:
        call(*args, **options)
    except grpc.RpcError as error:
        return error
    raise AssertionError("the call was not refused")


def error_of(failure: Any) -> v1.Error:
    """The Error that a failed call, a grpc.RpcError, carries."""
    details = v1.StatusDetails.FromString(
        dict(failure.trailing_metadata())["grpc-status-details-bin"]
    )
    return v1.Error.FromString(details.details[0].value)


class Outcome:
    """One job's events, read to the end of their stream."""

    def __init__(self, stream: Iterable[v1.JobEvents]) -> None:
        self.events = [event for batch in stream for event in batch.events]
        last = self.events[-1]
        self.id = last.job_id
        self.info = last.finished  # Empty for a detached job that was only accepted.
        self.state = v1.JobState.Name(self.info.state)
        self.error = self.info.error
        self.stats = self.info.stats
        self.outputs = dict(values_of(e.output for e in self.events if e.HasField("output")))
        self.emits = values_of(e.emit for e in self.events if e.HasField("emit"))
        self.printed = b"".join(event.printed for event in self.events)

    def ok(self) -> "Outcome":
        assert self.state == "SUCCEEDED", f"{self.state}: {self.error.message}"
        return self


@dataclass
class Finished:
    """A run of the `weft` command. With --json, `last` is its last line."""

    code: int
    stdout: str
    stderr: str

    @property
    def lines(self) -> list[Any]:
        return [json.loads(line) for line in self.stdout.splitlines()]

    @property
    def last(self) -> Any:
        return self.lines[-1]

    @property
    def outputs(self) -> Any:
        return self.ok().last["outputs"]

    @property
    def stats(self) -> Any:
        return self.ok().last["stats"]

    @property
    def emits(self) -> list[tuple[str, Any]]:
        return [(line["emit"], line["value"]) for line in self.lines if "emit" in line]

    def ok(self) -> "Finished":
        assert self.code == 0, f"exit code {self.code}: {self.stderr}"
        return self


def run_program(name: str, *words: Word, env: Mapping[str, str] = {}, **options: Any) -> Finished:
    """Runs one of Weft's programs to its end. `env` adds to the environment."""
    done = subprocess.run(
        [program(name), *map(str, words)],
        env={**os.environ, **env},
        **{"capture_output": True, "text": True, "timeout": 2 * PATIENCE, **options},
    )
    return Finished(done.returncode, done.stdout, done.stderr)


class Stub(v1.Stub):
    """The raw calls, such as `stub.GetStatus(v1.GetStatusRequest())`, and a few shorthands."""

    def __init__(self, channel: Any, token: str | None) -> None:
        self.channel = channel
        metadata = [("authorization", f"Bearer {token}")] if token else []
        for name, call in vars(v1.Stub(channel)).items():
            setattr(self, name, self._with_metadata(call, metadata))

    @staticmethod
    def _with_metadata(call: Any, metadata: list[tuple[str, str]]) -> Any:
        def blocking(request: Any, **options: Any) -> Any:
            return call(request, **{"metadata": metadata, **options})

        def future(request: Any, **options: Any) -> Any:
            return call.future(request, **{"metadata": metadata, **options})

        blocking.future = future  # type: ignore[attr-defined]
        return blocking

    def status(self) -> v1.DaemonStatus:
        status: v1.DaemonStatus = self.GetStatus(v1.GetStatusRequest())
        return status

    def is_serving(self) -> bool:
        """What the standard health service says."""
        return bool(self.channel.unary_unary("/grpc.health.v1.Health/Check")(b"") == b"\x08\x01")

    def start(self, content: Any, **options: Any) -> Any:
        """Submits a graph, as `graph` takes it, with these RunOptions. Returns the open stream."""
        return self.Submit(v1.SubmitRequest(graph=graph(content), options=v1.RunOptions(**options)))

    def submit(self, content: Any, **options: Any) -> Outcome:
        """As `start`, and reads the stream to its end."""
        return Outcome(self.start(content, **options))

    def register(self, content: Any, **fields: Any) -> int:
        return int(self.RegisterGraph(v1.RegisterGraphRequest(graph=graph(content), **fields)).id)

    def run(self, graph_id: int, **options: Any) -> Outcome:
        request = v1.RunRequest(graph_id=graph_id, options=v1.RunOptions(**options))
        return Outcome(self.Run(iter([request])))

    def watch(self, job_id: int, after_sequence: int = 0) -> Outcome:
        return Outcome(self.WatchJob(v1.WatchJobRequest(id=job_id, after_sequence=after_sequence)))

    def job(self, job_id: int) -> v1.JobInfo:
        info: v1.JobInfo = self.GetJob(v1.GetJobRequest(id=job_id))
        return info

    def put(self, name: str, value: ArrayLike) -> v1.DataInfo:
        array = np.asarray(value)
        create = v1.DeclareDataRequest(name=name, layout=layout_of(array))
        info: v1.DataInfo = self.Upload(
            iter([v1.UploadRequest(create=create, chunk=array.tobytes())])
        )
        return info

    def put_unsaved(self, name: str, value: ArrayLike) -> v1.DataInfo:
        """As `put`, but by way of a session's data, so that it doesn't count as a save."""
        array = np.asarray(value)
        session = self.OpenSession(v1.OpenSessionRequest())
        create = v1.DeclareDataRequest(session_id=next(session).id, layout=layout_of(array))
        data = self.Upload(iter([v1.UploadRequest(create=create, chunk=array.tobytes())]))
        request = v1.NameDataRequest(data=v1.DataHandle(id=data.id), name=name)
        info: v1.DataInfo = self.NameData(request)
        session.cancel()
        return info

    def get(self, name: str) -> NDArray[Any]:
        return values_of(self.Download(v1.DownloadRequest(data=v1.DataHandle(name=name))))[0][1]


@dataclass
class Daemon:
    """A weftd, from the `start_daemon` fixture. It can be stopped and started again."""

    directory: Path  # For its socket, config and log, and for the test's own files.
    flags: Sequence[Word]
    env: Mapping[str, str]
    process: "subprocess.Popen[bytes]" = field(init=False)
    _lifeline: socket.socket | None = None
    _channels: list[Any] = field(default_factory=list)
    _jobs: int = 0

    @property
    def address(self) -> str:
        return f"unix:{self.directory}/weft.sock"

    @property
    def pid(self) -> int:
        return self.process.pid

    def log(self) -> str:
        """All that it has printed, over all of its starts."""
        return (self.directory / "weftd.log").read_text(errors="replace")

    def start(self) -> None:
        """Returns once it serves."""
        self._cut_lifeline()
        self._lifeline, theirs = socket.socketpair()
        with theirs, (self.directory / "weftd.log").open("ab") as log:
            self.process = subprocess.Popen(
                [program("weftd"), "--lifeline", str(theirs.fileno()), *map(str, self.flags)],
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                pass_fds=[theirs.fileno()],
                env={**os.environ, **self.env},
            )
        self._lifeline.settimeout(PATIENCE)
        if not self._lifeline.recv(1):
            raise RuntimeError(f"weftd exited with {self.process.wait()}: {self.log()}")

    def stop(self, how: int = signal.SIGTERM) -> int:
        """Sends a signal, and returns the exit code."""
        self.process.send_signal(how)
        return self.process.wait(PATIENCE)

    def kill(self) -> None:
        self.stop(signal.SIGKILL)

    def close(self) -> None:
        for channel in self._channels:
            channel.close()
        self._cut_lifeline()
        try:
            self.process.wait(10)
        except subprocess.TimeoutExpired:
            self.kill()

    def _cut_lifeline(self) -> None:
        if self._lifeline:
            self._lifeline.close()

    def stub(
        self,
        token: str | None = None,
        *,
        address: str | None = None,
        ca: Path | None = None,
        certificate: tuple[Path, Path] | None = None,
    ) -> Stub:
        """On a new connection. `ca` turns on TLS; `certificate` is the client's, with its key."""
        options = [
            ("grpc.use_local_subchannel_pool", 1),
            ("grpc.enable_http_proxy", 0),
            ("grpc.max_send_message_length", -1),
        ]
        if ca is None:
            channel = grpc.insecure_channel(address or self.address, options)
        else:
            chain, key = (path.read_bytes() for path in certificate) if certificate else (None,) * 2
            credentials = grpc.ssl_channel_credentials(ca.read_bytes(), key, chain)
            channel = grpc.secure_channel(address or self.address, credentials, options)
        self._channels.append(channel)
        return Stub(channel, token)

    def weft(self, *words: Word, token: str | None = None, **options: Any) -> Finished:
        """Runs the `weft` command against this daemon, in its directory."""
        env = {"WEFT_SERVER": self.address, **({"WEFT_TOKEN": token} if token else {})}
        env.update(options.pop("env", {}))
        return run_program("weft", *words, env=env, **{"cwd": self.directory, **options})

    def write(self, name: str, text: str) -> Path:
        """Makes a file in its directory, from text that may be indented."""
        (self.directory / name).write_text(textwrap.dedent(text))
        return self.directory / name

    def run_job(self, job: str | Path, *flags: Word, **options: Any) -> Finished:
        """`weft run --json`, of YAML text or of a file."""
        if isinstance(job, str):
            self._jobs += 1
            job = self.write(f"job{self._jobs}.yaml", job)
        return self.weft("run", job, "--json", *flags, **options)
