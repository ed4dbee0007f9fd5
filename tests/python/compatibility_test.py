"""What released clients and state directories rely on.

docs/contributors/compatibility.md says what to do when one of these fails.
"""

import mmap
import os
import shutil
import socket
import sqlite3
import struct
import threading
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest
import state_sample
from google.protobuf import descriptor_pb2, message_factory, unknown_fields
from state_sample import buf
from support import PATIENCE, ROOT, layout_of

from weft import v1

TESTDATA = Path(__file__).parent / "testdata"
SAMPLES = sorted(TESTDATA.glob("state-*-all"))
DATABASES = ["weft.db", "tenants/lab/state.db", "usage.db"]

needs_buf = pytest.mark.skipif("WEFT_LINT_ENV" not in os.environ, reason="needs buf")


def breaking_changes(protos):
    done = buf("breaking", "--against", TESTDATA / "released-api.binpb", cwd=protos, text=True)
    assert done.returncode == (100 if done.stdout else 0), done.stderr
    return done.stdout


def edited(source, file, old, new, copy):
    shutil.copytree(source, copy)
    text = (copy / file).read_text()
    assert old in text
    (copy / file).write_text(text.replace(old, new, 1))
    return copy


@needs_buf
def test_the_protos_break_nothing_that_was_released():
    assert breaking_changes(ROOT / "proto") == ""


@needs_buf
@pytest.mark.parametrize(
    ("file", "old", "new", "complaint"),
    [
        ("job", "uint64 tag = 5;", "", 'field "5" with name "tag" on message "RunOptions" was del'),
        ("job", "uint64 tag = 5;", "uint64 tag = 500;", 'field "5" with name "tag"'),
        ("job", "uint64 tag = 5;", "string tag = 5;", 'from "uint64" to "string"'),
        ("job", "uint64 tag = 5;", "uint64 label = 5;", 'from "tag" to "label"'),
        ("job", "uint64 tag = 5;", "repeated uint64 tag = 5;", "cardinality"),
        ("data", "F32 = 12;", "F32 = 120;", 'enum value "12"'),
        ("weft", "rpc Await(", "rpc Wait(", 'RPC "Await"'),
        ("weft", "returns (stream Session)", "returns (Session)", "server streaming"),
        ("job", "uint64 tag = 5;", "uint64 tag = 5; bool added = 500;", None),
    ],
)
def test_the_check_tells_a_breaking_change_from_an_addition(tmp_path, file, old, new, complaint):
    found = breaking_changes(
        edited(ROOT / "proto", f"weft/v1/{file}.proto", old, new, tmp_path / "p")
    )
    assert complaint in found if complaint else found == ""


def query(state, file, sql):
    with closing(sqlite3.connect(f"file:{state / file}?immutable=1", uri=True)) as database:
        return database.execute(sql).fetchall()


def format_of(state):
    """Its number, and its tables as SQLite understands them."""
    described = {}
    for file in DATABASES:
        tables = {}
        for (table,) in query(state, file, "SELECT name FROM sqlite_master WHERE type = 'table'"):
            pragmas = ("table_info", "foreign_key_list", "index_list")
            tables[table] = [query(state, file, f"PRAGMA {name}({table})") for name in pragmas]
        described[file] = query(state, file, "PRAGMA user_version")[0][0], tables
    return described


@pytest.fixture(scope="module")
def new_state(start_module_daemon, tmp_path_factory):
    state = tmp_path_factory.mktemp("state")
    daemon = start_module_daemon(config=state_sample.config("lab"), state_dir=state)
    daemon.stub().status()
    daemon.stop()
    return state


@pytest.fixture(scope="module")
def own_sample(new_state):
    """The sample of the format that the daemon says that it writes."""
    return TESTDATA / f"state-{format_of(new_state)['weft.db'][0]}-all"


def test_the_schema_is_that_of_its_formats_sample(new_state, own_sample):
    assert format_of(new_state) == format_of(own_sample)


@needs_buf
def test_the_stored_messages_are_those_of_its_formats_sample(own_sample):
    assert state_sample.stored_messages() == (own_sample / "state.binpb").read_bytes()


@needs_buf
def test_the_checks_notice_one_more_column_or_field(own_sample, tmp_path):
    store = edited(
        ROOT / "server/daemon/store", "state.proto", "= 6;", "= 6; bool a = 7;", tmp_path / "p"
    )
    assert state_sample.stored_messages(store) != (own_sample / "state.binpb").read_bytes()
    copy = shutil.copytree(own_sample, tmp_path / "state")
    with closing(sqlite3.connect(copy / DATABASES[1])) as database:
        database.execute("ALTER TABLE jobs ADD COLUMN added INTEGER")
    assert format_of(copy) != format_of(own_sample)


def test_every_format_so_far_has_its_sample(own_sample):
    last = format_of(own_sample)["weft.db"][0]
    assert set(SAMPLES) == {TESTDATA / f"state-{number}-all" for number in range(1, last + 1)}


@pytest.mark.parametrize("sample", SAMPLES, ids=lambda sample: sample.name)
def test_a_sample_opens_whole_and_is_left_in_the_present_format(
    start_daemon, new_state, sample, tmp_path
):
    state = shutil.copytree(sample, tmp_path / "state")
    state_sample.check(start_daemon, state, sample)
    assert format_of(state) == format_of(new_state)


@needs_buf
def test_a_sample_that_is_written_today_reads_back_as_the_kept_one_does(start_daemon, tmp_path):
    state_sample.write(tmp_path / "sample")
    state = shutil.copytree(tmp_path / "sample", tmp_path / "state")
    state_sample.check(start_daemon, state, tmp_path / "sample")


def test_a_limit_of_0_that_format_1_stored_stays_0(start_daemon, tmp_path):
    loop = """data {name: "more" layout {dtype: I32} fill {integer: 1}} outputs: "more"
        tasks {repeat {count: 1 tasks {while_loop {flag {name: "more"} stop_at_limit: true
            tasks {for_each {body: "more = 0;" operands {data {name: "more"}}}}}}}}"""

    def flag_after_loop():
        stub = daemon.stub()
        (found,) = stub.ListGraphs(v1.ListGraphsRequest()).graphs
        return stub.run(found.id).outputs["more"].item()

    daemon = start_daemon(state_dir=tmp_path)
    daemon.stub().register(loop, name="loop")
    daemon.stop()
    daemon.start()
    assert flag_after_loop() == 0
    daemon.stop()
    # Format 1 has no has_default_limit, which is the last field of a source.
    (file,) = tmp_path.glob("tenants/*/state.db")
    with closing(sqlite3.connect(file)) as database, database:
        ((stored,),) = database.execute("SELECT graph FROM graphs")
        assert stored.endswith(b"\x40\x01")
        database.execute("UPDATE graphs SET graph = ?", [stored[:-1] + b"\0"])
    daemon.start()
    assert flag_after_loop() == 1


def fields_in_use(message):
    for field, value in message.ListFields():
        yield field.full_name
        if field.message_type:
            values = value.values() if field.message_type.GetOptions().map_entry else value
            for part in values if field.is_repeated else [value]:
                if hasattr(part, "ListFields"):
                    yield from fields_in_use(part)


def test_the_sample_uses_every_column_and_every_stored_field(own_sample):
    def column(sql, files="tenants/*/state.db"):
        return [row[0] for file in own_sample.glob(files) for row in query(own_sample, file, sql)]

    for file, (_, tables) in format_of(own_sample).items():
        for table, (columns, *_) in tables.items():
            for _, name, *_ in columns:
                sql = f"SELECT 1 FROM {table} WHERE {name} NOT IN (0, '', x'')"
                assert column(sql, file.replace("lab", "*")), f"{table}.{name}"

    assert set(column("SELECT stage FROM jobs")) == {0, 1, 2}
    assert set(column("SELECT suspended FROM progress")) == {0, 1}
    assert set(b"".join(column("SELECT pieces FROM drafts"))) == {0, 1, 2, 3}
    assert "" in column("SELECT name FROM drafts") and 0 in column("SELECT file FROM drafts")
    assert 0 in column("SELECT id FROM data") and any(own_sample.glob("**/*.changed.npy"))
    files = descriptor_pb2.FileDescriptorSet.FromString((own_sample / "state.binpb").read_bytes())
    kinds = message_factory.GetMessages(files.file)
    graphs, orders, progress = (
        [kinds[f"weft.state.{kind}"].FromString(row) for row in column(sql)]
        for kind, sql in [
            ("Graph", "SELECT graph FROM graphs"),
            ("Order", "SELECT content FROM orders"),
            ("Progress", "SELECT content FROM progress"),
        ]
    )
    used = {name for message in graphs + orders + progress for name in fields_in_use(message)}
    assert {field.full_name for kind in kinds.values() for field in kind.DESCRIPTOR.fields} <= used
    packed = unknown_fields.UnknownFieldSet(v1.Graph.FromString(graphs[0].source.graph))
    assert [field.field_number for field in packed] == [2**29 - 1]


class ReleasedRings:
    """A client of the rings as they were released. It never spins, so each flag must do its job."""

    SIZE = 256 << 10
    WRITTEN, READ, READER_SLEEPS, WRITER_SLEEPS, BYTES = 0, 128, 256, 384, 512
    FROM_DAEMON, TO_DAEMON = 0, BYTES + SIZE

    def __init__(self, daemon):
        self.socket = socket.socket(socket.AF_UNIX)
        self.socket.settimeout(PATIENCE)
        self.socket.connect(daemon.address.removeprefix("unix:") + ".side")
        self.socket.sendall(b"WFR1\0\0\0\0")
        with open(socket.recv_fds(self.socket, 1, 1)[1][0], "rb+", buffering=0) as file:
            self.memory = mmap.mmap(file.fileno(), 2 * self.TO_DAEMON)
        self.positions = memoryview(self.memory).cast("Q")
        self.fence = threading.Lock()

    def position(self, offset):
        return self.positions[offset // 8]

    def wait(self, flag, available):
        while True:
            with self.fence:
                self.memory[flag] = 1
            with self.fence:
                if count := available():
                    return count
            assert self.socket.recv(64)

    def move(self, offset, count, their_flag):
        with self.fence:
            self.positions[offset // 8] += count
        with self.fence:
            if self.memory[their_flag]:
                self.memory[their_flag] = 0
                self.socket.send(b"\0")

    def held(self, ring):
        return self.position(ring + self.WRITTEN) - self.position(ring + self.READ)

    def send(self, kind, payload=b""):
        ring, left = self.TO_DAEMON, struct.pack("<Q", kind << 56 | len(payload)) + payload
        while left:
            room = self.wait(ring + self.WRITER_SLEEPS, lambda: self.SIZE - self.held(ring))
            at = self.position(ring + self.WRITTEN) % self.SIZE
            count = min(room, len(left), self.SIZE - at)
            self.memory[ring + self.BYTES + at : ring + self.BYTES + at + count] = left[:count]
            self.move(ring + self.WRITTEN, count, ring + self.READER_SLEEPS)
            left = left[count:]

    def take(self, size):
        ring, taken = self.FROM_DAEMON, b""
        while len(taken) < size:
            held = self.wait(ring + self.READER_SLEEPS, lambda: self.held(ring))
            at = self.position(ring + self.READ) % self.SIZE
            count = min(held, size - len(taken), self.SIZE - at)
            taken += self.memory[ring + self.BYTES + at : ring + self.BYTES + at + count]
            self.move(ring + self.READ, count, ring + self.WRITER_SLEEPS)
        return taken

    def call(self, method, *requests):
        """Its responses, as bytes. It must succeed."""
        self.send(1, method.encode())
        for request in requests:
            self.send(2 if len(requests) > 1 else 3, request.SerializeToString())
        if len(requests) > 1:
            self.send(4)
        responses = []
        while True:
            (header,) = struct.unpack("<Q", self.take(8))
            kind, payload = header >> 56, self.take(header % 2**56)
            if kind != 5:
                assert (kind, v1.Error.FromString(payload)) == (6, v1.Error())
                return responses
            responses.append(payload)


def test_a_released_client_makes_every_call_of_the_rings(cpu_daemon):
    rings = ReleasedRings(cpu_daemon)
    value, x = np.arange(500_000, dtype="i4"), v1.DataHandle(name="x")
    rings.call("DeclareData", v1.DeclareDataRequest(name="x", layout=layout_of(value)))
    rings.call("Upload", v1.UploadRequest(data=x), v1.UploadRequest(chunk=value.tobytes()))
    chunks = map(v1.ValueChunk.FromString, rings.call("Download", v1.DownloadRequest(data=x)))
    assert b"".join(chunk.data for chunk in chunks) == value.tobytes()
    rings.call("FreeData", v1.FreeDataRequest(data=x))

    waits = v1.Graph(tasks=[v1.Task(**{"await": "e"})])
    (info,) = rings.call("RegisterGraph", v1.RegisterGraphRequest(graph=waits))
    graph = v1.GraphInfo.FromString(info).id
    for method, request in [
        ("Run", v1.RunRequest(graph_id=graph)),
        ("Submit", v1.SubmitRequest(graph=waits)),
    ]:
        rings.call("Signal", v1.SignalRequest(event="e"))
        last = v1.JobEvents.FromString(rings.call(method, request)[-1]).events[-1]
        assert last.finished.state == v1.SUCCEEDED
    rings.call("RemoveGraph", v1.RemoveGraphRequest(id=graph))
    rings.socket.close()
