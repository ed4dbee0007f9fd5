"""Runs clang-tidy with Bazel's compile commands, skipping files that passed as they are."""

import functools
import hashlib
import json
import os
import re
import subprocess
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from sources import CACHE, ROOT, tool

INCLUDE = re.compile(rb'^\s*#\s*include\s*["<]([^">]+)', re.MULTILINE)
INCLUDE_FLAGS = ("-iquote", "-isystem")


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
        elif argument.startswith(("-D", "-std=")):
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
    flags = ["-w", "-nostdinc++", f"--sysroot={prefix}/x86_64-conda-linux-gnu/sysroot"]
    for directory in (prefix / "include", library, library / "x86_64-conda-linux-gnu"):
        flags += ["-isystem", str(directory)]
    return flags


@functools.cache
def read(path: Path) -> bytes:
    return path.read_bytes()


def fingerprint(source: str, flags: Sequence[str]) -> str:
    """Covers the settings, the pinned packages, the source and the project headers it reaches."""
    directories = [ROOT / d for f, d in zip(flags, flags[1:], strict=False) if f in INCLUDE_FLAGS]
    settings = (".clang-tidy", "environment.yml", "environment-lint.yml", "tools/tidy.py")
    files = [ROOT / source]
    for file in files:
        for name in INCLUDE.findall(read(file)):
            candidates = (directory / name.decode() for directory in [file.parent, *directories])
            header = next((path.resolve() for path in candidates if path.is_file()), None)
            if header and header not in files:
                files.append(header)
    digest = hashlib.sha256(repr([f for f in flags if not f.startswith("/")]).encode())
    for file in files + [ROOT / name for name in settings]:
        digest.update(hashlib.sha256(read(file)).digest())
    return digest.hexdigest()


def check(source: str, flags: Sequence[str]) -> bool:
    passed = CACHE / "tidy" / fingerprint(source, flags)
    if passed.exists():
        return True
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
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        return all(list(pool.map(check, flags, flags.values())))
