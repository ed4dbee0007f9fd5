"""What the benchmarks share: their flags, a stopwatch, and their rows."""

import argparse
import json
import os
import statistics
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

from report import Row

import weft

HERE = Path(__file__).resolve().parent


def parse_flags(description: str | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--quick", action="store_true", help="small sizes, to see that it runs")
    return parser.parse_args()


def runner(name: str) -> Path:
    """A program that Bazel builds in this directory."""
    programs = Path(os.environ.get("WEFT_PROGRAM_DIR", HERE.parent / "bazel-bin/programs"))
    return programs.parent / "bench" / name


def median_seconds(work: Callable[[], object], rounds: int = 5) -> float:
    """After a first round that isn't timed."""
    work()
    seconds = []
    for _ in range(rounds):
        start = time.perf_counter()
        work()
        seconds.append(time.perf_counter() - start)
    return statistics.median(seconds)


def run_until_tuned(graph: weft.Graph, **options: Any) -> float:
    """Returns how many seconds that took."""
    start = time.perf_counter()
    while graph.run(**options).wait().stats.tuning:
        pass
    return time.perf_counter() - start


def check(what: str, value: float, expected: float, tolerance: float) -> None:
    if not abs(value - expected) <= tolerance * abs(expected):
        sys.exit(f"{what} gives {value!r}, not {expected!r}")


def print_row(
    work: str, peer: str, weft_us: float, peer_us: float, figure_is: str, target: float | None
) -> None:
    """A row with no target says what a pass contributes."""
    row = Row(
        table="passes" if target is None else "speed",
        work=work,
        peer=peer,
        unit="us",
        weft=weft_us,
        peer_value=peer_us,
        figure=peer_us / weft_us,
        figure_is=figure_is,
        better="higher",
    )
    if target is not None:
        row["target"] = target
    print(json.dumps(row), flush=True)
