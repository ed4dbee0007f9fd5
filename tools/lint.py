"""`./dev lint [PATHS]`: runs every linter that has files to check."""

import subprocess
import sys
from collections.abc import Iterator, Sequence

from sources import CACHE, ROOT, find_sources, tool
from tally import Tally
from tidy import run_clang_tidy


def verdicts(paths: Sequence[str]) -> Iterator[tuple[str, bool]]:
    sources = find_sources(paths)
    typed = [file for file in sources.python if not file.startswith("tests/")]
    linters = [
        ("clang-format", ["--dry-run", "-Werror"], sources.cpp),
        # Weft doesn't depend on rules_cc, from which this warning would have cc_common loaded.
        (
            "buildifier",
            ["-mode=check", "-lint=warn", "-warnings=-native-cc-common"],
            sources.starlark,
        ),
        ("ruff check", ["--quiet", "--no-cache"], sources.python),
        ("ruff format", ["--quiet", "--no-cache", "--diff"], sources.python),
        ("shellcheck", ["--external-sources"], sources.shell),
        ("mypy", ["--no-error-summary", f"--cache-dir={CACHE}/mypy"], typed),
    ]
    for name, flags, files in linters:
        if files:
            program, *subcommand = name.split()
            yield name, subprocess.call([tool(program), *subcommand, *flags, *files], cwd=ROOT) == 0
    if compiled := [file for file in sources.cpp if file.endswith(".cc")]:
        yield "clang-tidy", run_clang_tidy(compiled)


def lint(paths: Sequence[str], tally: Tally) -> None:
    for name, passed in verdicts(paths):
        print(f"{name}: {'passed' if passed else 'FAILED'}", flush=True)
        if passed:
            tally.passed += 1
        else:
            tally.failures.append(name)


if __name__ == "__main__":
    total = Tally()
    lint(sys.argv[1:], total)
    sys.exit(total.report())
