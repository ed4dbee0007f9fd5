"""Plain CUDA programs with their kernels unchanged, beside the same launches as a replayed graph.

The programs are in programs/, each at a small, a middle and a large size. Their data is already on
the device, checks are on, and each job is awaited. Weft is timed from C++ and from Python, once it
has tuned the job, and each side's median counts. Weft's result must have the same bits with its
passes on and off, and must match the peer's within rounding, since the peer's assembler fuses more
multiplies and adds.
"""

import json
import os
import statistics
import sys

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
from timing import median_seconds, parse_flags, runner

import weft

FILES = (short_launches, naive_kernels, time_steps, pipelines, loops_on_data, tuned_kernels)
PASSES = ("fuse", "unroll", "loops", "specialise", "batch", "chain", "prune")
JOBS = 21


def print_speed(row: Row, speed: float, peer: str = "replayed graph") -> None:
    row |= Row(table="corpus", peer=peer, figure=speed, figure_is="times the speed")
    print(json.dumps(row | Row(better="higher")), flush=True)


def measure(gpu: weft.Connection, group: Group, entry: Entry, size: int) -> tuple[float, float]:
    """Returns Weft's speed from C++ beside the peer, and from Python beside that."""
    program, source = Program(), group.source.read_text()
    result = entry.write(program, size)
    ours, theirs = InWeft(gpu, program, source), ByHand(program, source)
    ours.run(PASSES)
    plain = ours.values(result)
    tuning_seconds = ours.run_until_tuned()
    python_us, peer_us = (1e6 * median_seconds(side.run, JOBS) for side in (ours, theirs))
    np.testing.assert_array_equal(ours.values(result), plain)
    weft_us = ours.time_from_cpp(runner("corpus_runner"), JOBS)
    np.testing.assert_array_equal(ours.values(result), plain)
    rounding = 1e-3 * np.abs(plain).max() * (plain.dtype.kind == "f")
    np.testing.assert_allclose(plain, theirs.values(result), rtol=0, atol=rounding)
    ours.free()
    work = f"{entry.write.__name__.replace('_', ' ')}, {size:,}"
    print(f"{work}: {peer_us / weft_us:.2f} {weft_us:.0f} {peer_us:.0f} py {python_us:.0f} tuned in {tuning_seconds:.1f} s", file=sys.stderr)
    print_speed(Row(work=work, unit="us", weft=weft_us, peer_value=peer_us), peer_us / weft_us)
    return peer_us / weft_us, weft_us / python_us


def main() -> None:
    count = 1 if parse_flags(__doc__).quick else 3
    only = os.environ.get("ONLY", "")
    speeds = []
    with weft.local("cuda:0", flags=["--log-level", "debug"]) as gpu:
        for group in (file.GROUP for file in FILES):
            own = [measure(gpu, group, one, n) for one in group.entries for n in one.sizes[:count] if not only or any(w in f"{one.write.__name__}{n}" for w in only.split(","))]
            if not own: continue
            mean = statistics.geometric_mean(speed for speed, _ in own)
            print_speed(Row(work=group.name, target=group.target), mean)
            speeds += own
    from_cpp, from_python = map(statistics.geometric_mean, zip(*speeds, strict=True))
    print_speed(Row(work="all", target=2), from_cpp)
    print_speed(Row(work="all, from Python", target=0.95), from_python, "Weft from C++")


if __name__ == "__main__":
    main()
