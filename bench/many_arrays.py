"""Many small named arrays on their way to the disk, and back.

Several threads upload them to a daemon with a state directory, where each upload is a save. Jobs
then change every array, so that the stop has to save them all again. A second daemon must give each
one's new value. The state directory is under TMPDIR, which should be on the disk to be measured.
"""

import json
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
from numpy.typing import NDArray
from report import Row
from timing import parse_flags

import weft

THREADS = 16
ELEMENTS = 4
ARRAYS_A_JOB = 100


def first_value(number: int) -> NDArray[np.int64]:
    return np.arange(ELEMENTS, dtype="i8") + ELEMENTS * number


def change(gpu: weft.Connection, arrays: list[weft.Array]) -> None:
    graph = gpu.graph()
    slots = [graph.data(f"x{number}", like=arrays[0]) for number in range(ARRAYS_A_JOB)]
    for x in slots:
        graph.for_each("x(i) = 3 * x(i) + 1;", x=x.update(), over=x)
    for at in range(0, len(arrays), ARRAYS_A_JOB):
        graph.run(bind=dict(zip(slots, arrays[at : at + ARRAYS_A_JOB], strict=True))).wait()


def report(work: str, began: float, target: float | None = None) -> None:
    seconds = time.perf_counter() - began
    row = Row(table="state", work=work, figure=seconds, figure_is="s", better="lower")
    if target is not None:
        row["target"] = target
    print(json.dumps(row), flush=True)


def main() -> None:
    count = 1000 if parse_flags(__doc__).quick else 40_000
    what = f"{count:,} small named arrays"
    with tempfile.TemporaryDirectory() as state, ThreadPoolExecutor(THREADS) as pool:
        with weft.local(state_dir=state) as gpu:
            began = time.perf_counter()
            arrays = list(pool.map(lambda n: gpu.array(first_value(n), name=f"a{n}"), range(count)))
            report(f"{what}: uploaded and saved, by {THREADS} threads", began)
            change(gpu, arrays)
            if any(data.saved for data in gpu.list_data()):
                sys.exit("some arrays needed no save at the stop")
            began = time.perf_counter()
        report(f"{what}: saved at a stop, after jobs changed them", began, target=10)

        began = time.perf_counter()
        with weft.local(state_dir=state) as gpu:
            found = len(gpu.list_data())
            report(f"{what}: listed by the next daemon", began)
            values = pool.map(lambda n: gpu.stored(f"a{n}").numpy(), range(count))
            right = sum(np.array_equal(x, 3 * first_value(n) + 1) for n, x in enumerate(values))
    if not found == right == count:
        sys.exit(f"of {what}, {found:,} came back, and {right:,} had the right value")


if __name__ == "__main__":
    main()
