"""Plain CUDA programs with their kernels unchanged, beside the same launches as a replayed graph.

The programs are in programs/, each at a small, a middle and a large size. Their data is already on
the device, checks are on, and each job is awaited. Weft is timed from C++ and from Python, once it
has tuned the job, and each side's median counts. Weft's result must have the same bits with its
passes on and off, and must match the peer's within rounding. A star marks a program that was
written after the passes.
"""

import json
import statistics
from typing import NamedTuple

import numpy as np
from programs import (
    loops_on_data,
    naive_kernels,
    pipelines,
    short_launches,
    time_steps,
    tuned_kernels,
)
from programs.by_hand import ByHand
from programs.in_weft import InWeft
from programs.program import Entry, Group, Program
from report import Row
from timing import median_seconds, parse_flags, run_until_tuned, runner

import weft

FILES = (short_launches, naive_kernels, time_steps, pipelines, loops_on_data, tuned_kernels)
PASSES = ("fuse", "unroll", "loops", "specialise", "batch", "chain", "prune")
JOBS = 21


class Timed(NamedTuple):
    weft_us: float
    python_us: float
    peer_us: float
    tuning_seconds: float
    is_held_out: bool

    @property
    def speed(self) -> float:
        return self.peer_us / self.weft_us


def print_speed(row: Row, speed: float, peer: str = "replayed graph") -> None:
    row |= Row(table="corpus", peer=peer, figure=speed, figure_is="times the speed")
    print(json.dumps(row | Row(better="higher")), flush=True)


def print_mean(row: Row, rows: list[Timed]) -> None:
    print_speed(row, statistics.geometric_mean(one.speed for one in rows))


def measure(gpu: weft.Connection, group: Group, entry: Entry, size: int) -> Timed:
    program, source = Program(), group.source.read_text()
    result = entry.write(program, size)
    ours, theirs = InWeft(gpu, program, source), ByHand(program, source)
    ours.run(PASSES)
    plain = ours.values(result)
    tuning_seconds = run_until_tuned(ours.graph)
    python_us, peer_us = (1e6 * median_seconds(side.run, JOBS) for side in (ours, theirs))
    np.testing.assert_array_equal(ours.values(result), plain)
    weft_us = ours.time_from_cpp(runner("corpus_runner"), JOBS)
    np.testing.assert_array_equal(ours.values(result), plain)
    theirs.check(result, plain)
    ours.free()
    work = f"{entry.write.__name__.replace('_', ' ')}, {size:,}" + " *" * entry.is_held_out
    print_speed(Row(work=work, unit="us", weft=weft_us, peer_value=peer_us), peer_us / weft_us)
    return Timed(weft_us, python_us, peer_us, tuning_seconds, entry.is_held_out)


def main() -> None:
    flags = parse_flags(__doc__)
    rows: list[Timed] = []
    with weft.local("cuda:0") as gpu:
        for group in (file.GROUP for file in FILES):
            own = [
                measure(gpu, group, entry, size)
                for entry in group.entries
                for size in entry.sizes[: 1 if flags.quick else 3]
            ]
            print_mean(Row(work=group.name, target=group.target), own)
            rows += own
    print_mean(Row(work="all", target=2), rows)
    print_mean(Row(work="written after the passes"), [row for row in rows if row.is_held_out])
    worst = min(row.speed for row in rows if row.peer_us > 100)
    print_speed(Row(work="the worst job of over 100 µs", target=0.95), worst)
    from_python = statistics.geometric_mean(row.weft_us / row.python_us for row in rows)
    print_speed(Row(work="all, from Python", target=0.95), from_python, "Weft from C++")
    longest = max(row.tuning_seconds for row in rows)
    row = Row(table="corpus", work="the longest time to full speed", peer="", target=5)
    print(json.dumps(row | Row(figure=longest, figure_is="seconds", better="lower")))


if __name__ == "__main__":
    main()
