"""Runs clang-tidy with Bazel's compile commands, skipping files unchanged since they passed."""

import functools
import hashlib
import os
import re
import subprocess
import threading
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from tempfile import TemporaryDirectory

from compile_commands import (
    COMMON_HEADER,
    INCLUDE_FLAGS,
    TAKES_PRECOMPILED,
    compile_flags,
    toolchain_flags,
)
from sources import CACHE, ROOT, tool

INCLUDE = re.compile(rb'^\s*#\s*include\s*["<]([^">]+)', re.MULTILINE)
# The further header to precompile for a source, by the first directory of one of its #includes.
HEAVY_HEADERS = {
    "google": "tools/precompiled/messages.h",
    "gmock": "gmock/gmock.h",
    "grpcpp": "grpcpp/grpcpp.h",
}


@functools.cache
def read(path: Path) -> bytes:
    return path.read_bytes()


def reached_files(source: str, flags: Sequence[str]) -> list[Path]:
    """The source, and the project's headers that it includes."""
    directories = [ROOT / d for f, d in zip(flags, flags[1:], strict=False) if f in INCLUDE_FLAGS]
    files = [ROOT / source]
    for file in files:
        for name in INCLUDE.findall(read(file)):
            candidates = (directory / name.decode() for directory in [file.parent, *directories])
            header = next((path.resolve() for path in candidates if path.is_file()), None)
            if header and header not in files:
                files.append(header)
    return files


def fingerprint(files: Sequence[Path], flags: Sequence[str]) -> str:
    """A hash of everything that clang-tidy's verdict on a source depends on."""
    settings = [".clang-tidy", "environment.yml", "environment-lint.yml"]
    settings += ["tools/compile_commands.py", "tools/tidy.py"]
    digest = hashlib.sha256(repr([f for f in flags if not f.startswith("/")]).encode())
    for file in [*files, *(ROOT / name for name in settings)]:
        digest.update(hashlib.sha256(read(file)).digest())
    return digest.hexdigest()


class PrecompiledHeaders:
    """Precompiles the libraries' headers, since parsing them is over half of a check's time."""

    def __init__(self, directory: Path) -> None:
        self._directory = directory
        self._lock = threading.Lock()

    def flags_for(self, files: Sequence[Path]) -> list[str]:
        names = {name.partition(b"/")[0] for file in files for name in INCLUDE.findall(read(file))}
        libraries = [library for library in HEAVY_HEADERS if library.encode() in names]
        built = self._directory / "-".join(["common", *libraries])
        with self._lock:
            if not built.exists():
                headers = [COMMON_HEADER]
                headers += [HEAVY_HEADERS[library] for library in libraries]
                header = built.with_suffix(".h")
                header.write_text("".join(f'#include "{name}"\n' for name in headers))
                flags = ["-std=c++23", "-DNDEBUG", "-fpch-instantiate-templates", "-iquote", "."]
                command = [tool("clang++-22"), *flags, *toolchain_flags(), str(header)]
                subprocess.run([*command, "-o", str(built)], cwd=ROOT, check=True)
        return ["-include-pch", str(built)]


def check(precompiled: PrecompiledHeaders, source: str, flags: Sequence[str]) -> bool:
    files = reached_files(source, flags)
    passed = CACHE / "tidy" / fingerprint(files, flags)
    if passed.exists():
        return True
    if TAKES_PRECOMPILED in flags:
        flags = [*flags, *precompiled.flags_for(files)]
    command = [tool("clang-tidy"), "--quiet", source, "--", *flags, *toolchain_flags()]
    result = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, errors="replace")
    if result.returncode:
        print(result.stdout + result.stderr, flush=True)
        return False
    passed.parent.mkdir(exist_ok=True)
    passed.touch()
    return True


def run_clang_tidy(sources: Sequence[str]) -> bool:
    """Checks the .cc files that Bazel compiles, and through them their headers."""
    try:
        flags = compile_flags(sources)
    except subprocess.CalledProcessError:
        return False
    with TemporaryDirectory() as scratch, ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        check_one = functools.partial(check, PrecompiledHeaders(Path(scratch)))
        return all(list(pool.map(check_one, flags, flags.values())))
