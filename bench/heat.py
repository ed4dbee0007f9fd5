"""The heat equation in f64 on the CPU back end, in microseconds a step.

Both sides set two grids and then go back and forth between them, on all cores. The peer is
solvers/heat_openmp.cc, built here with the flags that Weft gives the same compiler, at the better
of bound and unbound threads. Each time is the median of five runs, and the grids' sums must agree.
"""

import os
import subprocess
import tempfile

from timing import HERE, check, median_seconds, parse_flags, print_row

import weft

STEP = "to(i, j) = 0.25 * (u(i - 1, j) + u(i + 1, j) + u(i, j - 1) + u(i, j + 1));"


def time_openmp(program: str, n: int, steps: int) -> list[float]:
    """Its time, and the sum."""
    runs = (
        subprocess.check_output(
            [program, str(n), str(steps)], env={**os.environ, "OMP_PROC_BIND": bound}
        )
        for bound in ("true", "false")
    )
    return min([float(word) for word in printed.split()] for printed in runs)


def time_weft(cpu: weft.Connection, n: int, steps: int, expected: float) -> list[float]:
    """With fuse and without."""
    u, v = cpu.empty((n, n), "f8"), cpu.empty((n, n), "f8")
    graph = cpu.graph()
    for grid in (u, v):
        graph.for_each("u(i, j) = i == 0 ? 100 : 1;", over=grid, u=grid.write())
    with graph.repeat(steps // 2):
        for source, target in ((u, v), (v, u)):
            graph.for_each(STEP, over=[(1, n - 1)] * 2, u=source.read(), to=target.update())

    def timed(no_pass: list[str]) -> float:
        seconds = median_seconds(lambda: graph.run(no_pass=no_pass).wait())
        check("Weft", float(u.numpy().sum()), expected, 1e-9)
        return seconds / steps * 1e6

    return [timed([]), timed(["fuse"])]


def main() -> None:
    sizes = [(256, 20)] if parse_flags(__doc__).quick else [(1024, 2000), (4096, 60)]
    with tempfile.TemporaryDirectory() as directory, weft.local("cpu") as cpu:
        program = f"{directory}/heat_openmp"
        flags = ["-std=c++20", "-O3", "-march=native", "-ffp-contract=off", "-fopenmp"]
        source = str(HERE / "solvers/heat_openmp.cc")
        subprocess.check_call([os.environ.get("WEFT_CXX", "c++"), *flags, source, "-o", program])
        for n, steps in sizes:
            peer, expected = time_openmp(program, n, steps)
            fused, unfused = time_weft(cpu, n, steps, expected)
            work = f"CPU back end, heat equation, {n}², a step"
            print_row(work, "the same loop with OpenMP", fused, peer, "of the peer", 0.85)
            print_row(work, "Weft without fuse", fused, unfused, "times faster", None)


if __name__ == "__main__":
    main()
