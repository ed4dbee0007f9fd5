"""`./dev compile-commands`: writes compile_commands.json at the root, for clangd.

Bazel compiles with GCC, so this module turns its commands into flags that Clang accepts. tidy.py
uses the same flags.
"""

import json
import subprocess
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path

from sources import CACHE, ROOT, find_sources, tool

INCLUDE_FLAGS = ("-iquote", "-isystem")
# tools/cc.bzl gives this flag to exactly the sources that get a precompiled header.
TAKES_PRECOMPILED = "-Winvalid-pch"
COMMON_HEADER = "tools/precompiled/common.h"


def bazel(*arguments: str) -> str:
    """Runs Bazel and returns its output. Its progress is shown only if it fails."""
    result = subprocess.run([ROOT / "dev", "bazel", *arguments], cwd=ROOT, capture_output=True)
    if result.returncode:
        print(result.stderr.decode(errors="replace"))
    result.check_returncode()
    return result.stdout.decode()


def package_of(source: str) -> str:
    directory = next(path for path in Path(source).parents if (ROOT / path / "BUILD").exists())
    return f"//{'/'.join(directory.parts)}:all"


def preprocessor_flags(arguments: Sequence[str], output_base: Path) -> Iterator[str]:
    """The flags of a GCC command that Clang needs, with paths that are valid from the root."""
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


def main() -> int:
    try:
        flags_by_source = compile_flags([f for f in find_sources([]).cpp if f.endswith(".cc")])
    except subprocess.CalledProcessError:
        return 1
    toolchain = toolchain_flags()
    commands = []
    for source, flags in sorted(flags_by_source.items()):
        # Clang can't read GCC's precompiled header, so it includes the header's text.
        forced = ["-include", str(ROOT / COMMON_HEADER)] if TAKES_PRECOMPILED in flags else []
        arguments = [tool("clang++-22"), *flags, *forced, *toolchain, "-c", source]
        commands.append({"directory": str(ROOT), "file": source, "arguments": arguments})
    database = ROOT / "compile_commands.json"
    database.write_text(json.dumps(commands, indent=1) + "\n")
    print(f"{database}: {len(commands)} sources")
    return 0


if __name__ == "__main__":
    sys.exit(main())
