"""A tiny job from Python, there and back, beside the same job from C++.

The job is one kernel of one thread that counts its runs. The two clients take turns, and the median
of each one's medians counts.
"""

import json
import statistics

import numpy as np
from programs.in_weft import InWeft
from programs.program import Program
from report import Row
from timing import check, median_seconds, parse_flags, run_until_tuned, runner

import weft

SOURCE = "__global__ void count(int* runs) { *runs += 1; }"
TURNS = 5


def main() -> None:
    jobs = 100 if parse_flags(__doc__).quick else 5000
    program = Program()
    runs = program.array(np.zeros(1, "i4"))
    program.launch("count", 1, 1, runs)
    python_us, cpp_us = [], []
    with weft.local() as gpu:
        ours = InWeft(gpu, program, SOURCE)
        run_until_tuned(ours.graph)
        for _ in range(TURNS):
            before = ours.values(runs)[0]
            python_us.append(1e6 * median_seconds(lambda: ours.graph.run().wait(), jobs))
            check("the count of runs", ours.values(runs)[0], before + jobs + 1, 0)
            cpp_us.append(ours.time_from_cpp(runner("corpus_runner"), jobs))
    python, cpp = statistics.median(python_us), statistics.median(cpp_us)
    row = Row(table="speed", work="one tiny job from Python, there and back", peer="from C++")
    row |= Row(unit="us", weft=python, peer_value=cpp, figure=python / cpp, target=1.5)
    print(json.dumps(row | Row(figure_is="times the time", better="lower")))


if __name__ == "__main__":
    main()
