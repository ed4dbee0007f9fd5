"""The costs that weft.ray adds to a run, for the model in docs/users/scaling.md.

It joins the Ray cluster that RAY_ADDRESS names, or else starts one of a single node. Latencies are
the best of several tries, and each result is checked.
"""

import json
import os
import sys
import time
from collections.abc import Callable

import numpy as np
import ray

import weft
import weft.ray


def adding_one(size: int) -> weft.Graph:
    graph = weft.Graph()
    x = graph.data("x", "f32", size)
    graph.for_each("x(i) += 1;", x=x.update(), over=x)
    graph.output(x)
    return graph


def best(action: Callable[[], object], tries: int) -> float:
    def once() -> float:
        start = time.perf_counter()
        action()
        return time.perf_counter() - start

    return min(once() for _ in range(tries))


def chained(cluster: weft.ray.Cluster, size: int, tries: int) -> float:
    """Seconds from asking for a run on a resident array until its output exists."""
    graph, arrays = adding_one(size), cluster.generate(lambda n: np.zeros(n, "f4"), [size])

    def step() -> None:
        arrays[0] = cluster.map(graph, [{"x": arrays[0]}])[0]["x"]
        ray.wait([arrays[0].ref], fetch_local=False)

    seconds = best(step, tries)
    assert (arrays[0].numpy() == tries).all()
    return seconds


def submitting(cluster: weft.ray.Cluster, runs: int) -> float:
    """Seconds of the driver's processor for each run, from submission to result."""
    graph = adding_one(1)
    start = time.process_time()
    results = cluster.map(graph, [{"x": [run]} for run in range(runs)])
    values = ray.get([result["x"].ref for result in results])
    seconds = time.process_time() - start
    assert np.concatenate(values).tolist() == list(range(1, runs + 1))
    return seconds / runs


def report(work: str, value: float, unit: str) -> None:
    print(json.dumps({"table": "ray", "work": work, "weft": value, "unit": unit}), flush=True)


def main() -> None:
    quick = "--quick" in sys.argv
    os.environ["RAY_USAGE_STATS_ENABLED"] = "0"
    if "RAY_ADDRESS" in os.environ:
        ray.init()
    else:  # Ray only counts GPUs, so this serves for the CPU back end too.
        ray.init(num_cpus=0, num_gpus=1, include_dashboard=False, object_store_memory=1 << 30)
    with weft.ray.Cluster() as cluster:
        latency = chained(cluster, 1, 5 if quick else 100)
        report("a run that waits for the one before", latency * 1e3, "ms")
        report(
            "the driver's work for a run", submitting(cluster, 10 if quick else 1000) * 1e3, "ms"
        )
        size = 1 << (20 if quick else 23)
        report(
            "keeping an output", 4 * size / chained(cluster, size, 3 if quick else 40) / 1e9, "GB/s"
        )


if __name__ == "__main__":
    main()
