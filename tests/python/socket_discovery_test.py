"""The Python client needs no C++, so it has its own copy of the rules in base/socket_path.cc.

Both copies search a temporary directory that stands for "/", and neither connects to anything.
"""

import os
import subprocess

import pytest
from support import ROOT

from weft._transport import find_address

SYSTEM, RUNTIME, TEMPORARY = "/run/weft", "/runtime", f"/tmp/weft-{os.geteuid()}"


@pytest.fixture(scope="module")
def finder(tmp_path_factory):
    program = tmp_path_factory.mktemp("finder") / "find_socket"
    sources = [ROOT / "tests/python/testdata/find_socket.cpp", ROOT / "base/socket_path.cc"]
    flags = ["-std=c++17", "-static-libstdc++", "-iquote", ROOT, "-o", program]
    subprocess.run([os.environ.get("WEFT_CXX", "c++"), *flags, *sources], check=True)
    return program


@pytest.mark.parametrize(
    ("modes", "runtime", "expected"),
    [
        ({}, RUNTIME, None),
        ({SYSTEM: 0o755, RUNTIME: 0o700, TEMPORARY: 0o700}, RUNTIME, SYSTEM),
        ({RUNTIME: 0o700, TEMPORARY: 0o700}, RUNTIME, RUNTIME),
        ({RUNTIME: 0o700, TEMPORARY: 0o700}, None, TEMPORARY),
        ({"/": 0o700, TEMPORARY: 0o700}, "", TEMPORARY),
        ({TEMPORARY: 0o755}, RUNTIME, TEMPORARY),
        ({TEMPORARY: 0o770}, RUNTIME, None),
        ({TEMPORARY: 0o707}, RUNTIME, None),
        ({RUNTIME: 0o700, TEMPORARY: "a link to RUNTIME"}, None, None),
    ],
)
def test_python_and_cpp_choose_the_same_socket(
    finder, tmp_path, monkeypatch, modes, runtime, expected
):
    (tmp_path / "tmp").mkdir()
    for name, mode in modes.items():
        directory = tmp_path / name.lstrip("/")
        if isinstance(mode, str):
            directory.symlink_to(f"{tmp_path}{RUNTIME}")
            continue
        directory.mkdir(parents=True, exist_ok=True)
        directory.chmod(mode)
        (directory / "weft.sock").touch()
    monkeypatch.delenv("WEFT_SERVER", raising=False)
    monkeypatch.delenv("XDG_RUNTIME_DIR", raising=False)
    if runtime is not None:
        monkeypatch.setenv("XDG_RUNTIME_DIR", runtime)

    printed = subprocess.check_output([finder, tmp_path], text=True)
    in_cpp = printed.replace(str(tmp_path), "") or None
    lstat, exists = os.lstat, os.path.exists
    with monkeypatch.context() as patch:
        patch.setattr(os, "lstat", lambda path: lstat(f"{tmp_path}{path}"))
        patch.setattr(os.path, "exists", lambda path: exists(f"{tmp_path}{path}"))
        in_python = find_address()

    assert in_cpp == in_python == (expected and f"unix:{expected}/weft.sock")
