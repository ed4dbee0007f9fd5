"""Clients that have nothing of Weft's but the files in proto/, or not even those."""

import json
import os
import re
import signal
import subprocess
import sys
import tempfile
from contextlib import suppress
from pathlib import Path

import pytest
from support import PATIENCE, ROOT, program

PROTOS = sorted(ROOT.glob("proto/weft/v1/*.proto"))


def tool(variable, path=""):
    if variable not in os.environ:
        pytest.skip(f"needs {variable}, which ./dev sets")
    return Path(os.environ[variable], path)


def documents(text):
    while text := text.lstrip():
        value, end = json.JSONDecoder().raw_decode(text)
        yield value
        text = text[end:]


def matches(actual, shown):
    if isinstance(shown, dict) and isinstance(actual, dict):
        return all(matches(actual.get(key), value) for key, value in shown.items())
    return actual == shown


def test_the_commands_of_the_api_page_print_what_it_shows():
    page = (ROOT / "docs/users/api.md").read_text()
    steps = re.findall(r"(?<!-->\n)```sh\n(.*?)```\n(?:\n```json\n(.*?)```)?", page, re.DOTALL)
    assert len(steps) >= 5
    path = f"{program('weftd').parent}:{tool('WEFT_GRPCURL').parent}:{os.environ['PATH']}"
    with tempfile.TemporaryDirectory(prefix="weft-test-") as directory:
        shell = subprocess.Popen(
            ["bash", "-e", "-o", "pipefail", "-c", "echo ----\n".join(step[0] for step in steps)],
            cwd=directory,
            env={**os.environ, "PATH": path},
            stdout=subprocess.PIPE,
            text=True,
            start_new_session=True,
        )
        try:
            printed = shell.communicate(timeout=PATIENCE)[0]
        finally:
            with suppress(ProcessLookupError):
                os.killpg(shell.pid, signal.SIGKILL)
    assert shell.returncode == 0
    for (_, shown), output in zip(steps, printed.split("----\n"), strict=True):
        messages = [m for batch in documents(output) for m in batch.get("events", [batch])]
        for expected in documents(shown):
            assert any(matches(message, expected) for message in messages), output


# It moves 20 MB each way, with gRPC's default limits.
CLIENT = """
import sys, grpc
from weft.v1 import data_pb2 as data, graph_pb2 as graph, weft_pb2 as api, weft_pb2_grpc
assert sys.modules["weft"].__file__ is None

stub = weft_pb2_grpc.WeftStub(grpc.insecure_channel(sys.argv[1]))
megabyte = bytes(range(250)) * 4000
layout = data.Layout(dtype=data.U8, shape=[20 * len(megabyte)])
first = api.UploadRequest(create=api.DeclareDataRequest(name="x", layout=layout))
stub.Upload(iter([first] + [api.UploadRequest(chunk=megabyte)] * 20))

x = graph.DataRef(name="x")
task = graph.ForEach(body="x(i) += 1;", over=[graph.Range(end=layout.shape[0])],
                     operands=[graph.Operand(data=x, access=graph.Operand.UPDATE)])
job = graph.Graph(data=[graph.Data(name="x", stored=data.DataHandle(name="x"))],
                  tasks=[graph.Task(for_each=task), graph.Task(emit=x)], outputs=["x"])
events = [event for batch in stub.Submit(api.SubmitRequest(graph=job)) for event in batch.events]
chunks = stub.Download(api.DownloadRequest(data=data.DataHandle(name="x")))
for value in ([e.emit for e in events], [e.output for e in events], chunks):
    print(b"".join(chunk.data for chunk in value) == bytes(range(1, 251)) * 80000)
"""


def protoc(*flags):
    environment = tool("WEFT_LINT_ENV")
    command = [environment / "bin/protoc", "-I", ROOT / "proto", "-I", environment / "include"]
    subprocess.run([*command, *flags, *PROTOS], check=True)


def test_stubs_from_the_protos_alone_run_a_large_job_with_default_limits(cpu_daemon, tmp_path):
    plugin = tool("WEFT_LINT_ENV", "bin/grpc_python_plugin")
    protoc(
        f"--plugin=protoc-gen-grpc={plugin}", f"--python_out={tmp_path}", f"--grpc_out={tmp_path}"
    )
    printed = subprocess.check_output(
        [sys.executable, "-E", "-c", CLIENT, cpu_daemon.address], cwd=tmp_path, text=True
    )
    assert printed.split() == ["True"] * 3


def test_the_protos_make_one_java_package_and_one_go_package(tmp_path):
    protoc(f"--java_out={tmp_path}")
    classes = list(tmp_path.rglob("*.java"))
    assert len({file.parent for file in classes}) == 1
    assert {"Graph", "SubmitRequest", "JobEvent"} <= {file.stem for file in classes}
    options = {tuple(re.findall(r'option go_package = "(.+;\w+)"', p.read_text())) for p in PROTOS}
    assert [len(found) for found in options] == [1]
