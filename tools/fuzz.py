"""`./dev fuzz`: runs the fuzzers of tests/fuzz, one after another."""

import argparse
import io
import re
import subprocess
import sys
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

import numpy as np

from sources import CACHE, ROOT
from tally import Tally

PROGRAMS = ROOT / "bazel-asan-bin/tests/fuzz"
MOST_BYTES = 8192


def files(*patterns: str) -> list[Path]:
    return [path for pattern in patterns for path in sorted(ROOT.glob(pattern))]


def contents(*patterns: str) -> list[bytes]:
    return [path.read_bytes() for path in files(*patterns)]


def yaml_blocks(*patterns: str) -> list[bytes]:
    block = re.compile(rb"^```yaml\n(.*?)^```", re.MULTILINE | re.DOTALL)
    return [text for page in contents(*patterns) for text in block.findall(page)]


def jobs() -> list[bytes]:
    return contents("examples/*.yaml") + yaml_blocks("README.md", "docs/**/*.md")


def graphs() -> Iterator[bytes]:
    for job in jobs():
        command = [str(PROGRAMS / "graph_seed"), "/dev/stdin"]
        yield subprocess.run(command, input=job, capture_output=True).stdout
    for path in files("examples/*.yaml"):
        yield subprocess.run([PROGRAMS / "graph_seed", path], capture_output=True).stdout


def arrays() -> Iterator[bytes]:
    for dtype in ("?", "<i2", ">f8", "<c8", "V3", "i4,f4"):
        for version in ((1, 0), (2, 0), (3, 0)):
            saved = io.BytesIO()
            np.lib.format.write_array(saved, np.ones((2, 3), dtype).T, version)
            yield saved.getvalue()


def matrices() -> list[bytes]:
    return [
        b"%%MatrixMarket matrix " + text
        for text in (
            b"coordinate real general\n% note\n2 3 2\n1 1 0.5\n2 3 -1e3\n",
            b"coordinate complex hermitian\n2 2 1\n2 1 1 2\n",
            b"coordinate pattern symmetric\n3 3 1\n3 1\n",
            b"array integer skew-symmetric\n3 3\n1\n2\n3\n",
        )
    ]


def data_files() -> Iterator[bytes]:
    yield b'x;"y"\r\n1,5;2\r\n'
    header = b'{"w": {"dtype": "U8", "shape": [2], "data_offsets": [0, 2]}}'
    yield len(header).to_bytes(8, "little") + header + b"ab"
    saved = io.BytesIO()
    np.savez(saved, format=b"csr", shape=[1, 2], data=[1.0], indptr=[0, 1], indices=[1])
    yield saved.getvalue()


SEEDS: dict[str, Callable[[], Iterable[bytes]]] = {
    "job_file": jobs,
    "expression": lambda: [
        b"cdiv(x.extent(0), 16) % -a",
        b"A.tile(0, d + 1)",
        b"x[1:min(c, 2), :]",
    ],
    "data_file": data_files,
    "npy": arrays,
    "matrix_market": matrices,
    "config": lambda: contents("deploy/*.yaml") + yaml_blocks("docs/admins/tenants.md"),
    "graph": graphs,
    "module": lambda: contents("examples/*.cu", "server/compiler/testdata/*.cu"),
    "ptx": lambda: contents("tests/fuzz/testdata/*.ptx"),
    "ring": list,
    "worker_message": list,
}


def fuzz(name: str, seconds: int) -> bool:
    """Runs one fuzzer. Its corpus, and any failing input, stay in the cache directory."""
    corpus = CACHE / "fuzz" / name
    corpus.mkdir(parents=True, exist_ok=True)
    for number, seed in enumerate(SEEDS[name]()):
        (corpus / f"seed-{number}").write_bytes(seed)
    flags = [
        f"-max_total_time={seconds}",
        f"-max_len={MOST_BYTES}",
        f"-artifact_prefix={corpus}-",
        "-timeout=30",
        "-rss_limit_mb=4096",
        "-verbosity=0",
        "-print_funcs=0",
        "-print_final_stats=1",
    ]
    print(f"fuzzing {name}", flush=True)
    return not subprocess.call([PROGRAMS / name, corpus, *flags], cwd=ROOT / "examples")


def main() -> int:
    parser = argparse.ArgumentParser(prog="./dev fuzz", description=__doc__)
    parser.add_argument("names", nargs="*", help=f"of {', '.join(SEEDS)}; by default all")
    parser.add_argument("--seconds", type=int, default=60, help="for each; by default 60")
    options = parser.parse_args()
    if unknown := set(options.names) - set(SEEDS):
        parser.error(f"there is no fuzzer {', '.join(sorted(unknown))}")
    build = [str(ROOT / "dev"), "bazel", "build", "--config=asan", "//tests/fuzz:all"]
    if code := subprocess.call(build, cwd=ROOT):
        return code
    tally = Tally()
    for name in options.names or SEEDS:
        if fuzz(name, options.seconds):
            tally.passed += 1
        else:
            tally.failures.append(name)
    return tally.report()


if __name__ == "__main__":
    sys.exit(main())
