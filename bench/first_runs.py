"""A first run with no compiled code in any cache, beside NVRTC, capture and instantiation by hand.

Each job is a group of the corpus, with all its programs at their small size. Both sides are timed
from their arrays on the host to the end of one run. The daemon has started, and so has the peer's
CUDA context.
"""

import json
import os
import tempfile
import time

import cupy
from corpus import FILES
from programs.by_hand import ByHand
from programs.in_weft import InWeft
from programs.program import Group, Program
from report import Row
from timing import parse_flags

import weft


def measure(group: Group) -> Row:
    program, source = Program(), group.source.read_text()
    results = [entry.write(program, entry.sizes[0]) for entry in group.entries]
    with (
        tempfile.TemporaryDirectory() as cache,
        weft.local("cuda:0", flags=["--cache-dir", cache]) as gpu,
    ):
        gpu.ones(1, "f32").numpy()
        start = time.perf_counter()
        ours = InWeft(gpu, program, source)
        ours.run()
        middle = time.perf_counter()
        theirs = ByHand(program, source)
        theirs.run()
        weft_ms, peer_ms = 1e3 * (middle - start), 1e3 * (time.perf_counter() - middle)
        for result in results:
            theirs.check(result, ours.values(result))
    row = Row(table="first runs", work=group.name, peer="by hand", unit="ms", target=1.3)
    row |= Row(weft=weft_ms, peer_value=peer_ms, figure=weft_ms / peer_ms)
    return row | Row(figure_is="times the time", better="lower")


def main() -> None:
    files = FILES[:1] if parse_flags(__doc__).quick else FILES
    os.environ["CUDA_CACHE_DISABLE"] = "1"
    cupy.cuda.Device().synchronize()
    for file in files:
        print(json.dumps(measure(file.GROUP)), flush=True)


if __name__ == "__main__":
    main()
