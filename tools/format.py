"""`./dev format [PATHS]`: rewrites sources in the project's style."""

import subprocess
import sys

from sources import ROOT, find_sources, tool


def main() -> int:
    sources = find_sources(sys.argv[1:])
    commands = [
        ([tool("clang-format"), "-i"], sources.cpp),
        ([tool("buildifier")], sources.starlark),
        ([tool("ruff"), "check", "-q", "--no-cache", "--select=I", "--fix"], sources.python),
        ([tool("ruff"), "format", "-q", "--no-cache"], sources.python),
    ]
    codes = [subprocess.call(command + files, cwd=ROOT) for command, files in commands if files]
    return int(any(codes))


if __name__ == "__main__":
    sys.exit(main())
