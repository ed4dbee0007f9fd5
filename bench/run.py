"""Runs the benchmarks, prints their tables and writes their rows as JSON.

A benchmark is a program that prints one JSON object a row; see Row.
"""

import argparse
import json
import subprocess
import sys
from pathlib import Path

from report import Row, print_tables

HERE = Path(__file__).resolve().parent

# A name that ends in .py is a script here; any other is a program that Bazel builds here.
BENCHMARKS = [
    "corpus.py",
    "stencils.py",
    "first_runs.py",
    "stencil",
    "new_graphs",
    "growth.py",
    "elementwise.py",
    "conjugate_gradients.py",
    "heat.py",
    "checks.py",
    "calls.py",
    "array_programs.py",
    "tenancy.py",
    "transport/latency",
    "tiny_jobs.py",
    "transport/bandwidth",
    "python_build.py",
    "cholesky.py",
    "out_of_core.py",
    "faults.py",
    "many_arrays.py",
    "detached_jobs.py",
]


def command(name: str, programs: Path) -> list[str]:
    return [sys.executable, str(HERE / name)] if name.endswith(".py") else [str(programs / name)]


def main() -> int:
    parser = argparse.ArgumentParser(prog="./dev bench", description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"of {', '.join(BENCHMARKS)}")
    parser.add_argument("--quick", action="store_true", help="small sizes, to see that they run")
    parser.add_argument("--json", type=Path, default=Path("bench.json"), help="where rows go")
    parser.add_argument("--programs", type=Path, default=HERE, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if unknown := set(options.names) - set(BENCHMARKS):
        parser.error(f"no benchmark is named {', '.join(sorted(unknown))}")

    rows: list[Row] = []
    failed = []
    for name in options.names or BENCHMARKS:
        print(f"== {name}", file=sys.stderr, flush=True)
        arguments = command(name, options.programs) + ["--quick"] * options.quick
        result = subprocess.run(arguments, stdout=subprocess.PIPE, text=True)
        rows += [json.loads(line) for line in result.stdout.splitlines() if line.startswith("{")]
        options.json.write_text(json.dumps(rows, indent=1) + "\n")
        if result.returncode:
            failed.append(name)
    print_tables(rows)
    if failed:
        print(f"failed: {', '.join(failed)}", file=sys.stderr)
    return bool(failed)


if __name__ == "__main__":
    sys.exit(main())
