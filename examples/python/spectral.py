"""Flow in a periodic square, by a pseudo-spectral method, checked against NumPy."""

import numpy as np

import weft

N, STEPS, DT, VISCOSITY = 96, 50, 0.01, 0.01

start = np.random.default_rng(0).normal(size=(N, N))
kx, ky = np.fft.fftfreq(N, 1 / N)[:, None], np.fft.rfftfreq(N, 1 / N)
k2 = kx**2 + ky**2

with weft.local() as gpu:
    vorticity = gpu.array(start)
    graph = gpu.graph()
    graph.size("n", N)
    graph.param("dt", DT)
    graph.param("nu", VISCOSITY)
    w = graph.data("w", "c128", k2.shape)
    change = graph.data("change", like=w)
    # These are the velocity's two components, and the vorticity's two derivatives.
    spectra = graph.data("spectra", "c128", (4, *k2.shape))
    f = graph.data("f", "f64", (4, N, N))
    wave = "const double kx = i < n / 2 ? i : i - n, ky = j, k2 = kx * kx + ky * ky;"

    graph.call("rfft", x=vorticity, y=w, axes=(0, 1))
    with graph.repeat(STEPS):
        derivatives = """
            const auto turned = w(i, j) * weft::c128(0, 1);
            spectra(0, i, j) = turned * (ky / max(k2, 1.0));
            spectra(1, i, j) = turned * (-kx / max(k2, 1.0));
            spectra(2, i, j) = turned * kx;
            spectra(3, i, j) = turned * ky;"""
        graph.for_each(wave + derivatives, over=w)
        graph.call("irfft", x=spectra, y=f, axes=(1, 2))
        graph.for_each(
            "f(0, i, j) = f(0, i, j) * f(2, i, j) + f(1, i, j) * f(3, i, j);", over=(N, N)
        )
        graph.call("rfft", x=f[0], y=change, axes=(0, 1))
        advance = (
            "w(i, j) = (w(i, j) - change(i, j) * (9 * k2 < n * n ? dt : 0)) / (1 + dt * nu * k2);"
        )
        graph.for_each(wave + advance, over=w)
    graph.call("irfft", x=w, y=vorticity, axes=(0, 1))
    graph.run().wait()
    found = vorticity.numpy()

spectrum = np.fft.rfft2(start)
for _ in range(STEPS):
    factors = (ky / np.maximum(k2, 1), -kx / np.maximum(k2, 1), kx, ky)
    u, v, dx, dy = (np.fft.irfft2(1j * factor * spectrum) for factor in factors)
    advection = np.fft.rfft2(u * dx + v * dy) * (9 * k2 < N * N)
    spectrum = (spectrum - DT * advection) / (1 + DT * VISCOSITY * k2)
np.testing.assert_allclose(found, np.fft.irfft2(spectrum), atol=1e-12)
print("ok")
