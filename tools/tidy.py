"""Runs clang-tidy with Bazel's compile commands, skipping files that passed as they are."""

import functools
import hashlib
import json
import os
import re
import subprocess
import threading
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from tempfile import TemporaryDirectory

from sources import CACHE, ROOT, tool

INCLUDE = re.compile(rb'^\s*#\s*include\s*["<]([^">]+)', re.MULTILINE)
INCLUDE_FLAGS = ("-iquote", "-isystem")
TAKES_PRECOMPILED = "-Winvalid-pch"
# By the first directory of an #include.
HEAVY_HEADERS = {
    "google": "tools/precompiled/messages.h",
    "gmock": "gmock/gmock.h",
    "grpcpp": "grpcpp/grpcpp.h",
}


def bazel(*arguments: str) -> str:
    """Bazel's output. Its progress is shown only if it fails."""
    result = subprocess.run([ROOT / "dev", "bazel", *arguments], cwd=ROOT, capture_output=True)
    if result.returncode:
        print(result.stderr.decode(errors="replace"))
    result.check_returncode()
    return result.stdout.decode()


def package_of(source: str) -> str:
    directory = next(path for path in Path(source).parents if (ROOT / path / "BUILD").exists())
    return f"//{'/'.join(directory.parts)}:all"


def preprocessor_flags(arguments: Sequence[str], output_base: Path) -> Iterator[str]:
    """What clang needs of a GCC command, with paths that hold at the root."""
    for previous, argument in zip(arguments, arguments[1:], strict=False):
        if previous in INCLUDE_FLAGS:
            yield previous
            yield str(output_base / argument) if argument.startswith("external/") else argument
        elif argument.startswith(("-D", "-std=", TAKES_PRECOMPILED)):
            yield argument


def compile_flags(sources: Sequence[str]) -> dict[str, list[str]]:
    """The flags of each of `sources` that Bazel compiles. Also makes the generated headers."""
    packages = sorted({package_of(source) for source in sources})
    bazel("build", "--output_groups=compilation_prerequisites_INTERNAL_", *packages)
    query = f"mnemonic(CppCompile, {' + '.join(packages)})"
    graph = json.loads(bazel("aquery", "--output=jsonproto", "--noinclude_artifacts", query))
    output_base = (ROOT / "bazel-out").resolve().parents[2]
    flags = {}
    for action in graph.get("actions", []):
        arguments = action["arguments"]
        source = arguments[arguments.index("-c") + 1]
        if source in sources:
            flags[source] = list(preprocessor_flags(arguments, output_base))
    return flags


def toolchain_flags() -> list[str]:
    """Points clang at the headers that the environment's GCC finds by itself."""
    prefix = CACHE / "build"
    [library] = prefix.glob("lib/gcc/*/*/include/c++")
    # GCC gives the other warnings, but only Clang checks what each mutex guards.
    flags = ["-Wno-everything", "-Wthread-safety"]
    flags += ["-nostdinc++", f"--sysroot={prefix}/x86_64-conda-linux-gnu/sysroot"]
    for directory in (prefix / "include", library, library / "x86_64-conda-linux-gnu"):
        flags += ["-isystem", str(directory)]
    return flags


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
    settings = (".clang-tidy", "environment.yml", "environment-lint.yml", "tools/tidy.py")
    digest = hashlib.sha256(repr([f for f in flags if not f.startswith("/")]).encode())
    for file in [*files, *(ROOT / name for name in settings)]:
        digest.update(hashlib.sha256(read(file)).digest())
    return digest.hexdigest()


class PrecompiledHeaders:
    """Reading the libraries' headers anew would take more than half of the time."""

    def __init__(self, directory: Path) -> None:
        self._directory = directory
        self._lock = threading.Lock()

    def flags_for(self, files: Sequence[Path]) -> list[str]:
        names = {name.partition(b"/")[0] for file in files for name in INCLUDE.findall(read(file))}
        libraries = [library for library in HEAVY_HEADERS if library.encode() in names]
        built = self._directory / "-".join(["common", *libraries])
        with self._lock:
            if not built.exists():
                headers = ["tools/precompiled/common.h"]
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
