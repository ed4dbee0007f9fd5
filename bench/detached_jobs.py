"""What it costs Python to queue many detached jobs, which should grow only with their number.

They all wait behind one job that awaits an event. Each then adds one to a counter, and returns it.
"""

import json
import sys
import time

from report import Row
from timing import parse_flags

import weft


def seconds_to_queue(count: int) -> float:
    with weft.local(device_memory="1GiB") as gpu:
        n, gate, add = gpu.zeros((), "i64", name="n"), gpu.graph(), gpu.graph()
        gate.await_("go", path="p")
        gate.fill(n, 0, path="p")
        add.for_each("n += 1;", n=n.update())
        add.compile()
        gate.run(detached=True)
        began = time.perf_counter()
        jobs = [add.run(detached=True, outputs=[n]) for _ in range(count)]
        seconds = time.perf_counter() - began
        gpu.signal("go")
        if [job.wait()[n] for job in jobs] != list(range(1, count + 1)):
            sys.exit("the jobs didn't count in turn")
    return seconds


def main() -> None:
    for count in (20,) if parse_flags(__doc__).quick else (200, 2000):
        work = f"queueing {count:,} detached jobs from Python"
        row = Row(table="growth", work=work, figure=seconds_to_queue(count), figure_is="s")
        print(json.dumps(row), flush=True)


if __name__ == "__main__":
    main()
