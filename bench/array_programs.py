"""A spectral solver's step and a step of k-means beside `jax.jit`, and sums along each axis.

Each side runs its steps as one compiled loop, in f32, on data that is on the device, and waits
once. The sums are beside PyTorch's replayed graph. The two sides' answers must agree.
"""

import os
from typing import Any

os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"

import jax
import jax.numpy as jnp
import numpy as np
import torch
from calls import seconds_of
from timing import median_seconds, parse_flags, print_row

import weft

STEPS, DT, VISCOSITY = 20, 1e-3, 1e-2
dice = np.random.default_rng(0)


def compare(work: str, graph: weft.Graph, ours: weft.Array, step: Any, *given: Any) -> None:
    """`step` takes the state and the other arrays, and returns the next state."""
    loop = jax.jit(lambda x, *rest: jax.lax.fori_loop(0, STEPS, lambda _, x: step(x, *rest), x))
    arrays = [jax.device_put(values) for values in given]
    theirs = median_seconds(lambda: loop(*arrays).block_until_ready())
    seconds = median_seconds(lambda: graph.run().wait())
    expected = np.asarray(loop(*arrays))
    np.testing.assert_allclose(ours.numpy(), expected, atol=2e-3 * np.abs(expected).max())
    print_row(work, "jax.jit", seconds / STEPS * 1e6, theirs / STEPS * 1e6, "times the speed", 1)


def spectral(gpu: weft.Connection, n: int) -> None:
    start = np.fft.rfft2(dice.standard_normal((n, n), "f4"))

    def step(w: Any) -> Any:
        kx, ky = jnp.fft.fftfreq(n, 1 / n)[:, None], jnp.fft.rfftfreq(n, 1 / n)
        k2 = kx**2 + ky**2
        factors = (ky / jnp.maximum(k2, 1), -kx / jnp.maximum(k2, 1), kx, ky)
        u, v, dx, dy = (jnp.fft.irfft2(1j * factor * w) for factor in factors)
        return (w - DT * jnp.fft.rfft2(u * dx + v * dy) * (9 * k2 < n * n)) / (
            1 + DT * VISCOSITY * k2
        )

    w, graph = gpu.array(start), gpu.graph()
    graph.size("n", n)
    graph.param("dt", np.float32(DT))
    graph.param("nu", np.float32(VISCOSITY))
    change = graph.data("change", like=w)
    spectra, f = graph.data("spectra", "c64", (4, *w.shape)), graph.data("f", "f32", (4, n, n))
    wave = "const float kx = i < n / 2 ? i : i - n, ky = j, k2 = kx * kx + ky * ky;"
    derivatives = """
        const auto turned = w(i, j) * weft::c64(0, 1);
        spectra(0, i, j) = turned * (ky / max(k2, 1.f));
        spectra(1, i, j) = turned * (-kx / max(k2, 1.f));
        spectra(2, i, j) = turned * kx;
        spectra(3, i, j) = turned * ky;"""
    advance = "w(i, j) = (w(i, j) - change(i, j) * (9 * k2 < n * n ? dt : 0)) / (1 + dt * nu * k2);"
    graph.copy(gpu.array(start), w)
    with graph.repeat(STEPS):
        graph.for_each(wave + derivatives, w=w, over=w)
        graph.call("irfft", x=spectra, y=f, axes=(1, 2))
        graph.for_each(
            "f(0, i, j) = f(0, i, j) * f(2, i, j) + f(1, i, j) * f(3, i, j);", over=(n, n)
        )
        graph.call("rfft", x=f[0], y=change, axes=(0, 1))
        graph.for_each(wave + advance, w=w, over=w)
    compare(f"spectral step, {n}²", graph, w, step, start)


def k_means(gpu: weft.Connection, count: int, dimensions: int, clusters: int) -> None:
    points = dice.standard_normal((count, dimensions), "f4")
    points += 8 * dice.standard_normal((clusters, dimensions), "f4")[np.arange(count) % clusters]

    def by_differences(centres: Any, x: Any) -> Any:
        return ((x[:, None] - centres) ** 2).sum(2)

    def by_product(centres: Any, x: Any) -> Any:
        return (centres**2).sum(1) - 2 * jnp.matmul(x, centres.T, precision="highest")

    def step_with(distances: Any, scatters: bool) -> Any:
        def step(centres: Any, x: Any) -> Any:
            label = distances(centres, x).argmin(1)
            if scatters:
                sizes = jnp.bincount(label, length=clusters)
                return jax.ops.segment_sum(x, label, clusters) / sizes[:, None]
            members = jax.nn.one_hot(label, clusters)
            return jnp.matmul(members.T, x, precision="highest") / members.sum(0)[:, None]

        return step

    on_device = jax.device_put((points[:clusters], points))
    steps = [jax.jit(step_with(d, s)) for d in (by_differences, by_product) for s in (False, True)]
    best = min(steps, key=lambda step: median_seconds(lambda: step(*on_device).block_until_ready()))

    x, centres, graph = gpu.array(points), gpu.array(points[:clusters]), gpu.graph()
    sums, sizes = graph.data("sums", like=centres), graph.data("sizes", "i32", clusters)
    assign = f"""
        float point[{dimensions}], least = INFINITY;
        int best = 0;
        for (int d = 0; d < {dimensions}; ++d) point[d] = x(i, d);
        for (int c = 0; c < {clusters}; ++c) {{
          float distance = 0;
          for (int d = 0; d < {dimensions}; ++d) {{
            const float apart = point[d] - centres(c, d);
            distance = fmaf(apart, apart, distance);
          }}
          if (distance < least) least = distance, best = c;
        }}
        sizes.combine(best, 1);
        for (int d = 0; d < {dimensions}; ++d) sums.combine(best, d, point[d]);"""
    graph.copy(x[:clusters], centres)
    with graph.repeat(STEPS):
        totals = {each.name: each.reduce(reset=True) for each in (sums, sizes)}
        graph.for_each(assign, x=x, centres=centres, over=count, **totals)
        graph.for_each("c(i, j) = sums(i, j) / sizes(i);", c=centres, over=centres)
    work = f"k-means step, {count:,} points of {dimensions}, {clusters} clusters"
    compare(work, graph, centres, best, points[:clusters], points)


def sums(gpu: weft.Connection, shape: tuple[int, int], axis: int) -> None:
    values = dice.integers(-3, 4, shape, "i1").astype("f4")
    a, total, graph = gpu.array(values), gpu.zeros(shape[1 - axis], "f32"), gpu.graph()
    with graph.repeat(STEPS):
        body = f"t.combine({'ji'[axis]}, a(i, j));"
        graph.for_each(body, a=a, t=total.reduce(reset=True), over=a)
    ours = median_seconds(lambda: graph.run().wait()) / STEPS
    np.testing.assert_array_equal(total.numpy(), values.sum(axis))
    tensor = torch.tensor(values, device="cuda")
    theirs = seconds_of(lambda: tensor.sum(axis), STEPS, capture=True)
    work = f"sum along axis {axis} of {shape[0]:,} by {shape[1]:,}"
    print_row(work, "PyTorch's replayed graph", ours * 1e6, theirs * 1e6, "times the speed", 0.8)


def main() -> None:
    quick = parse_flags(__doc__).quick
    with weft.local("cuda:0") as gpu:
        for n in [64] if quick else [250, 2048]:
            spectral(gpu, n)
        for sizes in [(2000, 4, 8)] if quick else [(50_000, 4, 10), (2_000_000, 16, 64)]:
            k_means(gpu, *sizes)
        shapes = [(8192, 8192), (20_000, 3000), (9000, 7001), (2_000_000, 30)]
        for shape in [(100, 100)] if quick else shapes:
            for axis in (0, 1):
                sums(gpu, shape, axis)


if __name__ == "__main__":
    main()
