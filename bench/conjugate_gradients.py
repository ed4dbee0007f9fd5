"""Conjugate gradients on the 2-D Poisson problem in f64, in microseconds an iteration.

Every side runs a fixed number of iterations from x = 0, and tests the residual in each. Weft's job
is the textbook's eight statements, a task each, in a `while`. CuPy's `cg` gets the faster of a CSR
matrix and the same stencil as a kernel. The hand-built graph is
solvers/conjugate_gradients_graph.cu, at the best of six grids. Each time is the median of whole
solves, and the residuals must agree.
"""

import subprocess

import cupy
import cupyx.scipy.sparse as sparse
from cupyx.scipy.sparse import linalg
from timing import check, median_seconds, parse_flags, print_row, run_until_tuned, runner

import weft

STENCIL = """
    ap(i, j) = 4 * p(i, j) - (i > 0 ? p(i - 1, j) : 0) - (i < n - 1 ? p(i + 1, j) : 0) -
               (j > 0 ? p(i, j - 1) : 0) - (j < n - 1 ? p(i, j + 1) : 0);
"""
CUPY_STENCIL = """
    const int row = int(i) / n, column = int(i) % n;
    ap = 4 * p[i] - (row > 0 ? p[i - n] : 0) - (row < n - 1 ? p[i + n] : 0) -
         (column > 0 ? p[i - 1] : 0) - (column < n - 1 ? p[i + 1] : 0);
"""


def solver(gpu: weft.Connection, n: int, iterations: int) -> weft.Graph:
    graph = gpu.graph()
    over = [graph.size("n", n), n]
    x, r, p, ap = (graph.data(name, "f8", over) for name in ("x", "r", "p", "ap"))
    rr, new, pap, alpha, beta = (
        graph.data(name, "f8") for name in ("rr", "new_rr", "pap", "alpha", "beta")
    )
    more = graph.data("more", "bool", fill=True)
    each = graph.for_each
    each(
        "x(i, j) = 0; r(i, j) = p(i, j) = 1 + (i * n + j) % 7; rr.combine(r(i, j) * r(i, j));",
        over=over, x=x.write(), r=r.write(), p=p.write(), rr=rr.reduce(),
    )  # fmt: skip
    with graph.while_(more, limit=iterations, on_limit="stop"):
        each(STENCIL, over=over, p=p.read(), ap=ap.write())
        body = "s.combine(p(i, j) * ap(i, j));"
        each(body, over=over, p=p.read(), ap=ap.read(), s=pap.reduce(reset=True))
        each("alpha = rr / pap;", rr=rr.read(), pap=pap.read(), alpha=alpha.write())
        each("x(i, j) += a * p(i, j);", over=over, x=x.update(), a=alpha.read(), p=p.read())
        each("r(i, j) -= a * ap(i, j);", over=over, r=r.update(), a=alpha.read(), ap=ap.read())
        each("s.combine(r(i, j) * r(i, j));", over=over, r=r.read(), s=new.reduce(reset=True))
        body = "beta = s / rr; rr = s; more = s > 0;"
        each(body, s=new.read(), rr=rr.update(), beta=beta.write(), more=more.write())
        body = "p(i, j) = r(i, j) + b * p(i, j);"
        each(body, over=over, p=p.update(), r=r.read(), b=beta.read())
    graph.output(rr)
    return graph


def time_weft(graph: weft.Graph, no_pass: list[str], expected: float) -> float:
    def solve() -> None:
        check("Weft", float(graph.run(no_pass=no_pass).wait()["rr"]), expected, 1e-3)

    run_until_tuned(graph, no_pass=no_pass)
    return median_seconds(solve)


def time_cupy(n: int, iterations: int, expected: float) -> float:
    one = cupy.ones(n)
    line = sparse.diags([-one[1:], 2 * one, -one[1:]], [-1, 0, 1])
    matrix = (sparse.kron(line, sparse.eye(n)) + sparse.kron(sparse.eye(n), line)).tocsr()
    stencil = cupy.ElementwiseKernel("raw float64 p, int32 n", "float64 ap", CUPY_STENCIL, "apply")
    free = linalg.LinearOperator(matrix.shape, lambda p: stencil(p, n, size=n * n), dtype="f8")
    b = 1.0 + cupy.arange(n * n) % 7

    def timed(operator: object) -> float:
        def solve() -> None:
            x, _ = linalg.cg(operator, b, rtol=0, atol=1e-300, maxiter=iterations)
            r = b - matrix @ x
            check("CuPy", float(r @ r), expected, 1e-3)

        return median_seconds(solve, rounds=3)

    return min(timed(matrix), timed(free))


def main() -> None:
    iterations = 20 if parse_flags(__doc__).quick else 300
    by_hand_program = str(runner("solvers/conjugate_gradients_graph"))
    with weft.local("cuda:0", device_memory="2GiB") as gpu:
        for n, target in ((256, 5), (2048, 1.2)):
            command = [by_hand_program, str(n), str(iterations)]
            by_hand, residual = map(float, subprocess.check_output(command).split())
            scale = 1e6 / iterations
            in_cupy = scale * time_cupy(n, iterations, residual)
            graph = solver(gpu, n, iterations)
            fused = scale * time_weft(graph, [], residual)
            unfused = scale * time_weft(graph, ["fuse"], residual)

            work = f"conjugate gradients, 2-D Poisson, {n}², an iteration"
            print_row(work, "CuPy's cg", fused, in_cupy, "times faster", target)
            peer = "hand-fused kernels in a hand-built graph"
            print_row(work, peer, fused, by_hand, "times faster", 1)
            print_row(work, "Weft without fuse", fused, unfused, "times faster", None)


if __name__ == "__main__":
    main()
